//! Lets a stage store changes that it has no memory for, and take them back if their file or poll does not reach its end.
//!
//! Before a key is first changed, what it held is copied under `before/`. The commit at the end removes the copies. Putting
//! them back can be repeated after a crash at any point.

use tidepoll_base::error::Result;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

/// Followed by a key. The value is empty if the key had none, and else `HAD_VALUE` and that value.
const BEFORE: &[u8] = b"before/";
const HAD_VALUE: u8 = 1;
/// There for as long as any copy is.
const PENDING: &[u8] = b"undo-pending";

/// Commits `changes`, but only for now.
pub async fn apply(state: &Scope, changes: Txn) -> Result<()> {
    for range in &changes.cleared {
        let mut pages = state.pages(range.clone());
        while let Some(page) = pages.next().await? {
            keep_copies(state, page.into_iter().map(|(key, value)| (key, Some(value))).collect()).await?;
        }
    }
    let keys: Vec<&Vec<u8>> = changes.writes.keys().collect();
    for keys in keys.chunks(4096) {
        let keys: Vec<Vec<u8>> = keys.iter().map(|key| key.to_vec()).collect();
        let values = state.get_many(keys.clone()).await?;
        keep_copies(state, keys.into_iter().zip(values).collect()).await?;
    }
    state.commit(changes, Durability::Logged).await
}

async fn keep_copies(state: &Scope, entries: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> Result<()> {
    let places: Vec<Vec<u8>> = entries.iter().map(|(key, _)| [BEFORE, key].concat()).collect();
    let (earlier, mut txn) = (state.get_many(places.clone()).await?, Txn::default());
    for ((place, (_, value)), _) in places.into_iter().zip(entries).zip(earlier).filter(|(_, copy)| copy.is_none()) {
        txn.put(place, value.map(|value| [&[HAD_VALUE], value.as_slice()].concat()).unwrap_or_default());
    }
    txn.put(PENDING, []);
    state.commit(txn, Durability::Logged).await
}

/// Adds to `txn` that all which `apply` has committed stays.
pub fn make_final(txn: &mut Txn) {
    txn.clear(KeyRange::prefix(BEFORE));
    txn.delete(PENDING);
}

/// Whether the state holds changes that are neither final nor taken back.
pub async fn is_pending(state: &Scope) -> Result<bool> {
    Ok(state.get(PENDING).await?.is_some())
}

pub async fn take_back(state: &Scope) -> Result<()> {
    if !is_pending(state).await? {
        return Ok(());
    }
    let mut pages = state.pages(KeyRange::prefix(BEFORE));
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (place, copy) in page {
            match copy.split_first() {
                Some((_, value)) => txn.put(&place[BEFORE.len()..], value),
                None => txn.delete(&place[BEFORE.len()..]),
            }
        }
        state.commit(txn, Durability::Logged).await?;
    }
    let mut txn = Txn::default();
    make_final(&mut txn);
    state.commit(txn, Durability::Logged).await
}
