//! A sink in the state that takes each source file or poll as one *set*: all the records that there are.
//!
//! Nothing that it stores counts until the engine commits the transaction that `finish` gives. A set that does not get that far
//! is read again from its start.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::{Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::source::FileOrder;
use crate::state::carried::ReadOrder;
use crate::state::results::Destination;

#[async_trait]
pub trait SetSink: Send + Sync {
    /// The set before it has been committed, or given up.
    async fn begin(&self, start: SetStart) -> Result<Box<dyn SetIntake>>;
}

pub struct SetStart {
    /// The job's scope, fenced.
    pub job: Scope,
    /// The name that the sink's state is kept under.
    pub name: String,
    pub generation: u64,
    pub kind: SetKind,
    /// The file's relative path, or the name of the table or endpoint. `None` for a poll that has given nothing.
    pub item: Option<String>,
    pub read_at: ReadOrder,
    pub keeps_bad_records: bool,
    /// Whether a dead letter holds back the later records of its ordering key.
    pub has_ordering_key: bool,
}

#[derive(PartialEq, Eq)]
pub enum SetKind {
    File(Option<FileOrder>),
    Poll,
    /// Dead letters that are replayed. They belong to an earlier set.
    Replays,
}

/// `add` for each batch, and then `finish`. No future of these is dropped before its end.
#[async_trait]
pub trait SetIntake: Send {
    /// For a replayed record: whether a later set has come since it was read. `file` is the one that it came from, if any.
    fn is_outdated(&self, file: Option<&str>, read_at: ReadOrder) -> bool;

    /// For `trace`: where the record `index` goes.
    fn destination(&self, batch: &Batch, index: usize) -> Destination;

    async fn add(&mut self, part: SetPart) -> Result<()>;

    /// `is_complete` says that `add` has seen every record of the file or poll. The transaction is in the job's scope. There
    /// is none if `stop` was cancelled meanwhile.
    async fn finish(self: Box<Self>, is_complete: bool, stop: CancellationToken) -> Result<Option<Txn>>;
}

pub struct SetPart {
    /// As the source gave it.
    pub read: Arc<Batch>,
    /// What the transforms made of `read`.
    pub batch: Arc<Batch>,
    pub origin: Arc<str>,
    /// The records of the set: each as its index in `read` and in `batch`.
    pub good: Vec<(usize, usize)>,
    /// The records of `read` that are dead letters, each with its reason, or that wait behind one.
    pub bad: Vec<(usize, Option<Error>)>,
}
