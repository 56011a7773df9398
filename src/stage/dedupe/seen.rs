//! The keys that `dedupe` remembers, and the log by which changes that never became final are taken back.

use std::fmt;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{numbered, pack, unpack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use crate::stage::keyed::{self, Key, Keyed, KeyedValue};

/// The job's, when the keys were seen.
const GENERATION: &[u8] = b"generation";
/// Lists of `Change`s that are not final, the newest first.
const UNDO: &[u8] = b"undo/";
/// The key of one such list, and how many changes at its start are final.
const FINAL: &[u8] = b"undo-final";

/// The record that a key was counted for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Seen {
    /// When it came. The key expires by this time, so a new `keep_for` counts for old keys too.
    pub at_micros: Option<i64>,
    /// Of its source record, or 0 if that is not known.
    pub source_hash: u64,
    /// It was counted as a replay for one sink, and the source may still give it for the others.
    pub is_ahead: bool,
}

impl Seen {
    /// Has expired, and so is removed before long.
    pub const FORGOTTEN: Self = Self { at_micros: Some(i64::MIN), source_hash: 0, is_ahead: false };
}

impl KeyedValue for Seen {
    fn expiry(&self) -> Option<i64> {
        self.at_micros
    }
}

/// A stored value may end after the time.
impl<'de> Deserialize<'de> for Seen {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;
        impl<'de> Visitor<'de> for Fields {
            type Value = Seen;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a time, and perhaps more")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Seen, A::Error> {
                let at_micros = fields.next_element::<Option<i64>>()?.flatten();
                let source_hash = fields.next_element().ok().flatten().unwrap_or(0);
                Ok(Seen { at_micros, source_hash, is_ahead: fields.next_element().ok().flatten().unwrap_or(false) })
            }
        }
        deserializer.deserialize_tuple(3, Fields)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Change {
    pub key: Key,
    pub old: Seen,
    pub new: Seen,
}

/// The list of the `number`th batch of a pass.
#[derive(Clone, Copy)]
pub struct UndoList {
    pub number: u64,
}

impl UndoList {
    fn key(self) -> Vec<u8> {
        numbered(UNDO, u64::MAX - self.number)
    }

    pub fn write(self, changes: &[Change], txn: &mut Txn) {
        txn.put(self.key(), pack(changes));
    }

    /// Makes the first `count` of its `total` changes final.
    pub fn make_final(self, count: usize, total: usize, txn: &mut Txn) {
        if count < total {
            txn.put(FINAL, pack(&(self.key(), count)));
        } else {
            txn.delete(self.key());
        }
    }

    /// Has its change `index` taken back all the same.
    pub fn except(self, index: usize, change: Change, txn: &mut Txn) {
        txn.put(numbered(&self.key(), index as u64), pack([change].as_slice()));
    }
}

/// Takes back all that is not final, or everything after a reset. It can be repeated after a crash at any point.
pub async fn roll_back(state: &Scope, seen: &mut Keyed<Seen>, generation: u64) -> Result<()> {
    if state.load(GENERATION).await? != Some(generation) {
        let mut txn = Txn::default();
        keyed::clear(&mut txn);
        txn.clear(KeyRange::prefix(UNDO));
        txn.delete(FINAL);
        txn.save(GENERATION, &generation);
        return state.commit(txn, Durability::Logged).await;
    }
    let made_final: Option<(Vec<u8>, usize)> = state.get(FINAL).await?.as_deref().map(unpack).transpose()?;
    let mut lists = state.pages(KeyRange::prefix(UNDO));
    while let Some(page) = lists.next().await? {
        for (list, value) in page {
            let skipped = made_final.as_ref().filter(|(key, _)| *key == list).map_or(0, |(_, count)| *count);
            let changes: Vec<Change> = unpack(&value)?;
            seen.load(state, changes.iter().map(|change| change.key).collect()).await?;
            for change in changes.iter().skip(skipped).rev() {
                // After a change that is taken back by itself, a later one of its key may be final.
                let now = *seen.get(change.key);
                if now == change.new || (now.at_micros.is_none() && change.new == Seen::FORGOTTEN) {
                    *seen.change(change.key) =
                        if change.old.at_micros.is_some() { change.old } else { Seen::FORGOTTEN };
                }
            }
            let mut txn = Txn::default();
            seen.store(state, i64::MIN, &mut txn, |_, _| {}).await?;
            txn.delete(list);
            state.commit(txn, Durability::Logged).await?;
        }
    }
    let mut txn = Txn::default();
    if made_final.is_some() {
        txn.delete(FINAL);
    }
    state.commit(txn, Durability::Logged).await
}
