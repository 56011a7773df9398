//! What `changes` keeps in its scope, besides the `last_set`.
//!
//! Sets are numbered. Whatever stands under the number `Head::next_set` or a later one was never committed, and does not count.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_store::codec::{damaged, numbered, pack, trailing_number, unpack};
use tidepoll_store::{KeyRange, Scope};

use super::rows::RowForm;
use crate::connector::source::FileOrder;
use crate::stage::HELD_RECORDS;
use crate::stage::stored::{Standing, StoredStage};
use crate::state::carried::{ChangeKind, ReadOrder};
use crate::state::history::RecordOutcome;
use crate::state::results::{Destination, Place};

pub const HEAD: &[u8] = b"changes-head";
/// By set whose changes have not all been delivered: its file, table or endpoint.
pub const WAITING: &[u8] = b"waiting-set/";
/// The key of the first block, and how many of its changes have succeeded.
pub const CURSOR: &[u8] = b"changes-cursor";
/// The number of a set's last block, which is empty.
pub const END_OF_SET: u64 = u64::MAX;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    pub next_set: u64,
    /// The job's, at the last set.
    pub generation: u64,
    /// The key's fields, in lower case.
    pub key: Vec<String>,
    /// How many keys the last set has.
    pub keys: u64,
    /// How often someone had said `trigger --allow-deletes` by the last set.
    pub allowances: u64,
    /// The last set's file, table or endpoint.
    pub item: String,
    pub file_order: Option<FileOrder>,
    /// When its first record was read.
    pub read_at: ReadOrder,
    pub delete_shape: DeleteShape,
}

/// How a delete is spelled: as the key was in the last record that had one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeleteShape {
    pub form: RowForm,
    /// For each field of the key, the names that lead to it.
    pub paths: Vec<Vec<String>>,
}

/// Changes that wait for the sinks.
#[derive(Serialize, Deserialize)]
pub struct Block {
    pub form: RowForm,
    /// The ordinal of its first change in its set.
    pub first: u64,
    /// A packed `StoredChange` for each row.
    changes: Bytes,
    /// Compressed.
    rows: Bytes,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredChange {
    /// `None` for one that a fix has withdrawn.
    pub kind: Option<ChangeKind>,
    /// Hashes, as in `Change`.
    pub key: u64,
    pub content: u64,
}

impl Block {
    pub fn new(form: RowForm, first: u64, changes: &[StoredChange], rows: &[u8]) -> Self {
        Self { form, first, changes: pack(changes).into(), rows: lz4_flex::compress_prepend_size(rows).into() }
    }

    pub fn changes(&self) -> Result<Vec<StoredChange>> {
        unpack(&self.changes)
    }

    pub fn set_changes(&mut self, changes: &[StoredChange]) {
        self.changes = pack(changes).into();
    }

    pub fn batch(&self) -> Result<Batch> {
        self.form.decode(&lz4_flex::decompress_size_prepended(&self.rows).map_err(damaged)?)
    }
}

pub fn block_key(set: u64, block: u64) -> Vec<u8> {
    numbered(&numbered(HELD_RECORDS, set), block)
}

/// The set and the number of the block with this key.
pub fn place_of(key: &[u8]) -> Result<(u64, u64)> {
    Ok((trailing_number(&key[..key.len().saturating_sub(8)])?, trailing_number(key)?))
}

pub fn blocks_of(sets: std::ops::Range<u64>) -> KeyRange {
    KeyRange::new(numbered(HELD_RECORDS, sets.start), numbered(HELD_RECORDS, sets.end))
}

pub struct StoredChanges;

#[async_trait]
impl StoredStage for StoredChanges {
    fn kind(&self) -> &'static str {
        "changes"
    }

    async fn holds(&self, state: &Scope, _: u64, item: Option<&str>) -> Result<Option<&'static str>> {
        let mut sets = state.pages(KeyRange::prefix(WAITING));
        while let Some(page) = sets.next().await? {
            if page.iter().any(|(_, own)| item.is_none_or(|item| own == item.as_bytes())) {
                return Ok(Some("changes wait for a sink"));
            }
        }
        Ok(None)
    }

    async fn standing(&self, state: &Scope, _: u64, destination: &Destination) -> Result<Option<Standing>> {
        let Place::Snapshot(set) = destination.place else { return Ok(None) };
        let is_waiting = state.get(&numbered(WAITING, set.cast_unsigned())).await?.is_some();
        let outcome = if is_waiting { RecordOutcome::Waiting } else { RecordOutcome::Filtered };
        Ok(Some(Standing { outcome, edges: None }))
    }
}
