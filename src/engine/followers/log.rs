//! How the records that followers still lack are stored, in the scope of their pipeline.
//!
//! Entries are numbered from 1, without gaps, and a block is stored under the number of its last. One beyond
//! `LAST_ADDED` belongs to a commit that has not landed.

use serde::{Deserialize, Serialize};
use tidepoll_record::{Description, FilePart};
use tidepoll_store::KeyRange;
use tidepoll_store::codec::numbered;

use crate::stage::HELD_RECORDS;
use crate::state::carried::Carried;

/// The number of the last entry that the leader has succeeded with.
pub const LAST_ADDED: &[u8] = b"last-added";
/// The number of the last entry that all its followers have.
pub const LAST_REMOVED: &[u8] = b"last-removed";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogBlock {
    pub origin: String,
    pub description: Option<Description>,
    /// A `raw` file, whole. The one entry then only describes it.
    pub file: Option<FilePart>,
    pub entries: Vec<LogEntry>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogEntry {
    /// As JSON, as it was before the leader's own transforms.
    pub record: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub json_nulls: Vec<usize>,
    pub line: Option<u64>,
    /// A row's key.
    pub item: Option<String>,
    pub carried: Carried,
}

pub fn key(number: u64) -> Vec<u8> {
    numbered(HELD_RECORDS, number)
}

/// The blocks that end after the entry `after`, and no later than `last`.
pub fn range(after: u64, last: u64) -> KeyRange {
    KeyRange::new(key(after + 1), key(last.saturating_add(1)))
}
