//! Brings a state of an earlier format to this release's, in place and in bounded memory.
//!
//! The first commit raises the format, so that no earlier release opens the state again, and moves every fence. Each
//! later one rewrites a page of entries and notes how far it came, under a guard on that note. So the work goes on
//! after a crash, nodes may do it side by side, and no entry is rewritten twice. No job runs until the note is gone.

mod format_1;

use tidepoll_base::error::{Class, Result};
use tidepoll_store::codec::{pack, unpack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::version::FORMAT_VERSION;
use crate::failpoint;

/// A whole entry's value in this release's format. `None` if it stays as it is.
pub fn value(format: u32, key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    (format == 1).then(|| format_1::entry(key, value)).flatten()
}

/// `format` is the one that the state was found with.
pub async fn finish(root: &Scope, format: u32) -> Result<()> {
    if format < FORMAT_VERSION {
        tracing::info!("migrating the state from format {format} to {FORMAT_VERSION}");
        commit_unless_overtaken(&root.guarded(keys::FORMAT, Some(format.to_string().into())), first_step(root).await?)
            .await?;
    }
    while let Some(start) = root.get(keys::MIGRATING).await? {
        failpoint::reach("migrating");
        let page = root.scan(&KeyRange { start: start.clone(), ..KeyRange::prefix([]) }, 4096).await?;
        let mut txn = Txn::default();
        match page.last() {
            Some((last, _)) => txn.put(keys::MIGRATING, KeyRange::prefix([]).after(last).start),
            None => txn.delete(keys::MIGRATING),
        }
        for (key, old) in page {
            format_1::entry(&key, &old).into_iter().for_each(|new| txn.put(key.as_slice(), new));
        }
        commit_unless_overtaken(&root.guarded(keys::MIGRATING, Some(start)), txn).await?;
    }
    Ok(())
}

async fn first_step(root: &Scope) -> Result<Txn> {
    let mut txn = Txn::default();
    txn.put(keys::FORMAT, FORMAT_VERSION.to_string());
    txn.put(keys::MIGRATING, []);
    txn.clear(KeyRange::prefix(keys::CLUSTER));
    // A poll on a node that is still running ends at its next look at the fence, before it reads a new entry.
    for (name, _) in root.nested(keys::CATALOG).all(KeyRange::prefix([])).await? {
        let key = [&keys::job(&String::from_utf8_lossy(&name)), keys::FENCE].concat();
        if let Some(Ok(fence)) = root.get(&key).await?.map(|fence| unpack::<format_1::Fence>(&fence)) {
            txn.put(key, pack(&format_1::Fence { turn: fence.turn + 1, ..fence }));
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
