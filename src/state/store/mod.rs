//! The ordered map of bytes that holds all state.

#[cfg(test)]
mod conformance;
#[cfg(test)]
pub mod memory;
pub(super) mod postgres;
pub(super) mod rocks;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Txn;
use crate::error::{Class, Error, Result};

pub type Entry = (Vec<u8>, Vec<u8>);

/// The keys from `start` up to, but without, `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

impl KeyRange {
    pub fn new(start: impl Into<Vec<u8>>, end: impl Into<Vec<u8>>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// The keys that start with `prefix`. In every scope, keys start with an ASCII name, so the empty
    /// prefix ends at 0xff.
    pub fn prefix(prefix: impl Into<Vec<u8>>) -> Self {
        let start = prefix.into();
        let end = match start.iter().rposition(|&byte| byte != 0xff) {
            Some(last) => [&start[..last], &[start[last] + 1]].concat(),
            None => vec![0xff],
        };
        Self { start, end }
    }

    /// The rest of the range, after `key`.
    #[must_use]
    pub fn after(self, key: &[u8]) -> Self {
        Self { start: [key, &[0]].concat(), end: self.end }
    }

    #[must_use]
    pub fn under(&self, prefix: &[u8]) -> Self {
        Self { start: [prefix, &self.start].concat(), end: [prefix, &self.end].concat() }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.start.as_slice() <= key && key < self.end.as_slice()
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}

/// Lets a commit through only while `key` holds `expected`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    pub key: Vec<u8>,
    pub expected: Option<Vec<u8>>,
}

impl Guard {
    pub fn refusal() -> Error {
        Error::new(Class::Superseded, "the job's state was changed by a reset or by another owner")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives `kill -9`. A loss of power may undo it, along with every later commit.
    Logged,
    /// Survives a loss of power, as does every commit before it. Nobody sees it until then.
    Synced,
}

/// A scan stops early, after at least one entry, once it has gathered this much.
pub const SCAN_BYTES: usize = 1024 * 1024;

#[async_trait]
pub trait Store: Send + Sync {
    /// The value of each key, in the order asked.
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>>;

    /// The first entries of `range` in key order: at most `limit`, and fewer if they pass `SCAN_BYTES`.
    /// Only an empty answer means that the range holds nothing more.
    async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>>;

    /// Applies all of `txn` or none of it. If `guard` does not hold, the error's class is `Superseded`.
    /// After an outage it is unknown whether the commit was applied.
    async fn commit(&self, txn: Txn, guard: Option<&Guard>, durability: Durability) -> Result<()>;

    /// Sends every entry as of one moment, in key order. Stops early if nobody listens.
    async fn snapshot(&self, pages: mpsc::Sender<Vec<Entry>>) -> Result<()>;
}
