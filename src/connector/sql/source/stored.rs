//! What a SQL source keeps in the state.

use serde::{Deserialize, Serialize};
use tidepoll_database::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::scale::Scale;

/// A `Settled`. Once it is there, it changes only with what has succeeded.
pub const SETTLED: &[u8] = b"settled";
/// A `Settling`. It holds only observations, so the source commits it at once.
pub const SETTLING: &[u8] = b"window";
/// Followed by the watermark's order and the row's id: a `Seen` for each delivered row that is not settled.
pub const SEEN: &[u8] = b"seen/";
/// Followed by the row's id and version: an `Owed` for each row that is yet to be deleted.
pub const OWED: &[u8] = b"owed/";
/// The `Edge` up to which the seen map of an opaque watermark has been trimmed.
pub const SWEPT: &[u8] = b"swept";
/// The `Option<Value>` that `start_after = "now"` stood for.
pub const FIRST_NOW: &[u8] = b"now";
/// A sample of the rows, by which IDs that are handed out again are noticed.
pub const SAMPLE: &[u8] = b"sample";
/// A `SkippedRows`.
pub const SKIPPED: &[u8] = b"skipped";
/// Followed by a number: a block of its hashes.
pub const SKIPPED_ROWS: &[u8] = b"skipped/";
/// The digests of an `UnchangedRows`. Whatever takes entries out of the seen map above the edge deletes it.
pub const UNCHANGED: &[u8] = b"unchanged";
/// Of a table without a key: a hash of its rows in order, and how many of them have succeeded.
pub const WHOLE_SENT: &[u8] = b"whole-sent";

/// Where a scan starts, in the order of (watermark, key).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edge {
    Start,
    /// At the first row with this watermark.
    From(Value),
    /// After all rows that start with these values.
    After(Vec<Value>),
}

impl Edge {
    pub fn first(&self) -> Option<&Value> {
        match self {
            Self::Start => None,
            Self::From(watermark) => Some(watermark),
            Self::After(values) => values.first(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    /// Every row before it has succeeded, and no other can appear there.
    pub edge: Edge,
    pub scale: Option<Scale>,
    /// The columns that `edge` and the ids of the seen map were made from.
    pub key: Vec<String>,
    /// What `:watermark` stands for. It lies before `edge`, so that a query's `>` loses no tie.
    pub bound: Option<Value>,
    /// Where `start_after` or a reset put the start.
    pub floor: Option<Value>,
    /// No scan has yet come to the end of the rows.
    pub is_backfill: bool,
    /// Counts the scans that start from the beginning, whose rows are new even if they look the same.
    pub pass: u64,
}

/// Tells whether a row has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Print {
    pub whole: u64,
    /// For each column, four bytes of its name's hash and four of its value's.
    pub columns: Vec<[u8; 8]>,
}

impl Print {
    pub fn name(column: &str) -> [u8; 4] {
        (xxh3_64(column.as_bytes()) as u32).to_be_bytes()
    }

    /// After a column was added or dropped, only those that both prints have are compared.
    pub fn matches(&self, other: &Self) -> bool {
        let names = |print: &'_ Self| {
            print.columns.iter().map(|column| *column.first_chunk().unwrap_or(&[0; 4])).collect::<Vec<_>>()
        };
        self == other
            || (names(self) != names(other)
                && self
                    .columns
                    .iter()
                    .all(|ours| other.columns.iter().all(|theirs| ours[..4] != theirs[..4] || ours == theirs)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub print: Print,
    /// Counts the row's changes under one watermark, so that a change back is a new version too.
    pub serial: u32,
    /// It was there at a reset to `now`, and so was never delivered.
    pub skipped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owed {
    pub key: Vec<Value>,
    #[serde(rename = "mark")]
    pub watermark: Vec<u8>,
    pub print: Print,
    pub size_bytes: usize,
}
