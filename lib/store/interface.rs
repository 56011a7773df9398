//! The ordered map of bytes that holds all state.

use async_trait::async_trait;
use tidepoll_base::error::{Class, Error, Result};
use tokio::sync::mpsc;

use super::{KeyRange, Txn};

pub type Entry = (Vec<u8>, Vec<u8>);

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
