//! Brings a state of an earlier format to this release's, in place and in bounded memory.
//!
//! The first commit raises the format, so that no earlier release opens the state again, moves every fence, and leaves a note
//! for each format that is still to be rewritten. Each later commit rewrites a page of entries and notes how far it came, under
//! a guard on that note. So the work goes on after a crash, nodes may do it side by side, and no entry is rewritten twice.
//! No job runs until the notes are gone.

mod format_1;
mod format_2;
mod format_2_windows;
mod key_parts;

use tidepoll_base::error::{Class, Result};
use tidepoll_store::codec::{decode, pack, unpack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::version::FORMAT_VERSION;
use crate::failpoint;

const PAGE_ENTRIES: usize = 4096;

#[derive(Clone, Copy)]
enum OldFormat {
    One = 1,
    Two = 2,
}

impl OldFormat {
    const ALL: [Self; 2] = [Self::One, Self::Two];

    /// While its entries are being rewritten, this holds the first key that has not been reached.
    fn note(self) -> &'static [u8] {
        match self {
            Self::One => b"format-migrating",
            Self::Two => b"format-migrating-2",
        }
    }

    /// Adds to `txn` what takes the place of an entry in the next format.
    async fn rewrite(self, root: &Scope, key: &[u8], value: &[u8], txn: &mut Txn) -> Result<()> {
        match self {
            Self::One => {
                if let Some(new) = format_1::entry(key, value) {
                    txn.put(key, new);
                }
                Ok(())
            }
            Self::Two => format_2::rewrite(root, key, value, txn).await,
        }
    }
}

/// `format` is the one that the state was found with.
pub async fn finish(root: &Scope, format: u32) -> Result<()> {
    if format < FORMAT_VERSION {
        tracing::info!("migrating the state from format {format} to {FORMAT_VERSION}");
        let txn = first_step(root, format).await?;
        commit_unless_overtaken(&root.guarded(keys::FORMAT, Some(format.to_string().into())), txn).await?;
    }
    for old in OldFormat::ALL {
        while let Some(start) = root.get(old.note()).await? {
            failpoint::reach("migrating");
            let page = root.scan(&KeyRange { start: start.clone(), ..KeyRange::prefix([]) }, PAGE_ENTRIES).await?;
            let mut txn = Txn::default();
            match page.last() {
                Some((last, _)) => txn.put(old.note(), KeyRange::prefix([]).after(last).start),
                None => txn.delete(old.note()),
            }
            for (key, value) in &page {
                old.rewrite(root, key, value, &mut txn).await?;
            }
            commit_unless_overtaken(&root.guarded(old.note(), Some(start)), txn).await?;
        }
    }
    Ok(())
}

async fn first_step(root: &Scope, format: u32) -> Result<Txn> {
    let mut txn = Txn::default();
    txn.put(keys::FORMAT, FORMAT_VERSION.to_string());
    for old in OldFormat::ALL.into_iter().filter(|old| *old as u32 >= format) {
        txn.put(old.note(), []);
    }
    txn.clear(KeyRange::prefix(keys::CLUSTER));
    // A poll on a node that is still running ends at its next look at the fence, before it reads a new entry.
    for (name, _) in root.nested(keys::CATALOG).all(KeyRange::prefix([])).await? {
        let key = [&keys::job(&String::from_utf8_lossy(&name)), keys::FENCE].concat();
        let Some(fence) = root.get(&key).await? else { continue };
        let moved = |fence: format_1::Fence| format_1::Fence { turn: fence.turn + 1, ..fence };
        if format == 1 {
            if let Ok(fence) = unpack(&fence) {
                txn.put(key, pack(&moved(fence)));
            }
        } else if let Ok(fence) = decode(&fence) {
            txn.save(key, &moved(fence));
        }
    }
    Ok(txn)
}

async fn commit_unless_overtaken(guarded: &Scope, txn: Txn) -> Result<()> {
    match guarded.commit(txn, Durability::Synced).await {
        Err(error) if error.class() == Class::Superseded => Ok(()),
        result => result,
    }
}
