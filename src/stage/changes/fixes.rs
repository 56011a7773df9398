//! Lets a fix at the source reach a change that blocks the job, although that change waits in the state.
//!
//! After a change has been refused, a later version of the same file, or a later poll, withdraws the waiting changes of the
//! first set whose keys it changes again. So no key ends with anything but its latest change. It can be repeated after a crash.

use std::collections::HashSet;
use std::ops::Range;

use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, trailing_number};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::stored::{self, Block, END_OF_SET, StoredChange, WAITING};
use crate::state::carried::ChangeKind;

/// There if the last pass was blocked by a bad record.
const REFUSED: &[u8] = b"change-refused";
/// The most later changes that are looked at.
const MAX_KEYS: usize = 3_000_000;
/// The most later sets.
const MAX_SETS: usize = 4096;

pub async fn note_refusal(state: &Scope) -> Result<()> {
    let mut txn = Txn::default();
    txn.put(REFUSED, []);
    state.commit(txn, Durability::Logged).await
}

/// `cursor` is as `CURSOR` has it.
pub async fn apply(state: &Scope, cursor: Option<&(Vec<u8>, usize)>) -> Result<()> {
    if state.get(REFUSED).await?.is_none() {
        return Ok(());
    }
    let waiting = state.scan(&KeyRange::prefix(WAITING), MAX_SETS).await?;
    if let Some([(first, _), .., (last, _)]) = waiting.chunk_by(|one, next| one.1 == next.1).next() {
        withdraw(state, trailing_number(first)?, trailing_number(last)?, cursor).await?;
    }
    let mut txn = Txn::default();
    txn.delete(REFUSED);
    state.commit(txn, Durability::Logged).await
}

async fn withdraw(state: &Scope, first: u64, last: u64, cursor: Option<&(Vec<u8>, usize)>) -> Result<()> {
    let (mut later, mut never_added) = (HashSet::new(), HashSet::new());
    let is_change = |change: &StoredChange| change.kind.is_some_and(|kind| kind != ChangeKind::Bad);
    edit(state, first + 1..last + 1, None, |change| {
        if is_change(change) && later.len() < MAX_KEYS {
            later.insert(change.key);
        }
    })
    .await?;
    let mut withdrawn = 0;
    edit(state, first..first + 1, cursor, |change| {
        if is_change(change) && later.contains(&change.key) {
            withdrawn += 1;
            never_added.extend((change.kind.take() == Some(ChangeKind::Added)).then_some(change.key));
        }
    })
    .await?;
    if withdrawn > 0 {
        tracing::warn!(
            "withdrew {withdrawn} changes of a snapshot that blocked the job, as a later version changes their keys again"
        );
    }
    if never_added.is_empty() {
        return Ok(());
    }
    edit(state, first + 1..last + 1, None, |change| {
        if is_change(change) && never_added.remove(&change.key) && change.kind == Some(ChangeKind::Changed) {
            change.kind = Some(ChangeKind::Added);
        }
    })
    .await
}

/// Gives `visit` each waiting change of `sets` in order, and stores the kinds that it alters.
async fn edit(
    state: &Scope,
    sets: Range<u64>,
    cursor: Option<&(Vec<u8>, usize)>,
    mut visit: impl FnMut(&mut StoredChange),
) -> Result<()> {
    let mut pages = state.pages(stored::blocks_of(sets));
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (key, value) in page {
            if stored::place_of(&key)?.1 == END_OF_SET {
                continue;
            }
            let (mut block, mut is_altered) = (decode::<Block>(&value)?, false);
            let (mut changes, done) =
                (block.changes()?, cursor.filter(|(own, _)| *own == key).map_or(0, |(_, done)| *done));
            for change in changes.iter_mut().skip(done) {
                let kind = change.kind;
                visit(change);
                is_altered |= change.kind != kind;
            }
            if is_altered {
                block.set_changes(&changes);
                txn.save(key, &block);
            }
        }
        state.commit(txn, Durability::Logged).await?;
    }
    Ok(())
}
