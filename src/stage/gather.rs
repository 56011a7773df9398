//! How a stateful stage takes a whole file or poll in the pass that reads it, and stores nothing of it.
//!
//! That is only for input which is read again from its start until all of it has succeeded. The same input must give the
//! same results, in the same order.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Record};
use tidepoll_store::Scope;

/// For each file or poll, which is a *set*: `begin`, `add` for each batch, `finish`, and `next` until there is no more.
#[async_trait]
pub trait Gather: Send + Sync {
    /// Whether the stage's scope holds the start of a set. The rest must then be stored too, to join it.
    async fn has_stored_start(&self, state: &Scope) -> Result<bool>;

    /// Why each record of `batch` is a bad record, if they are.
    fn refusal(&self, batch: &Batch) -> Option<Error>;

    /// The key of the result that `record` goes into, as `ResultBatch::keys` has it.
    fn key_of(&self, record: Record<'_>) -> u64;

    fn begin(&self) -> Box<dyn Gathering>;
}

#[async_trait]
pub trait Gathering: Send {
    async fn add(&mut self, members: Members) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<Box<dyn SetResults>>;
}

/// Records of a set.
pub struct Members {
    pub batch: Arc<Batch>,
    /// The files of an archive are one set, but no result has records of two of them.
    pub origin: Arc<str>,
    /// The index of each in `batch`, and its line in the source if it has one.
    pub picked: Vec<(usize, Option<u64>)>,
}

#[async_trait]
pub trait SetResults: Send {
    /// Never gives an empty batch. Its future may be dropped, and it is then not called again.
    async fn next(&mut self) -> Result<Option<ResultBatch>>;
}

pub struct ResultBatch {
    pub batch: Batch,
    pub origin: Arc<str>,
    /// For each result, a hash that tells it from the others of its origin, and that stays when its records are fixed.
    pub keys: Vec<u64>,
}
