//! What a SQL source keeps in the state.

use serde::{Deserialize, Serialize};

use super::mark::Scale;
use crate::database::Value;

/// A `Settled`. Once it is there, it changes only with what has succeeded.
pub const SETTLED: &[u8] = b"settled";
/// A `Window`. It holds only observations, so the source commits it at once.
pub const WINDOW: &[u8] = b"window";
/// Followed by the mark's order and the row's id: a `Seen` for each delivered row that is not settled.
pub const SEEN: &[u8] = b"seen/";
/// Followed by the row's id and version: an `Owed` for each row that is yet to be deleted.
pub const OWED: &[u8] = b"owed/";
/// The `Edge` up to which the seen map of an opaque watermark has been trimmed.
pub const SWEPT: &[u8] = b"swept";
/// The `Option<Value>` that `start_after = "now"` stood for.
pub const FIRST_NOW: &[u8] = b"now";

/// Where a scan starts, in the order of (watermark, key).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edge {
    Start,
    /// At the first row with this mark.
    From(Value),
    /// After all rows that start with these values.
    After(Vec<Value>),
}

impl Edge {
    pub fn first(&self) -> Option<&Value> {
        match self {
            Self::Start => None,
            Self::From(mark) => Some(mark),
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
    /// Counts the row's changes under one mark, so that a change back is a new version too.
    pub serial: u32,
    /// It was there at a reset to `now`, and so was never delivered.
    pub skipped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owed {
    pub key: Vec<Value>,
    pub mark: Vec<u8>,
    pub print: Print,
    pub size_bytes: usize,
}
