//! Where records go. Retries, ordering and dead letters live in the engine, not here.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, PartialCopy, Record};
use tidepoll_store::{Scope, Txn};

use super::sets::SetSink;
use super::source::{FileStart, Partition};
use super::table_context::TableContext;
use crate::state::results::Destination;

/// In a sink's scope: the number of the last file of its `series`.
pub const SEQ: &[u8] = b"seq";

pub struct Built {
    /// The sink's name unless the job gives one: its type and target, such as `file:out` or
    /// `sql:orders`. State is kept under it, so it leaves out the host, credentials and any query string.
    pub default_name: String,
    pub sink: Sink,
}

pub enum Sink {
    /// Exactly-once: nothing is visible until a commit is published.
    ExactlyOnce(Box<dyn ExactlyOnceSink>),
    /// At-least-once: a request that has been answered is done.
    AtLeastOnce(Box<dyn AtLeastOnceSink>),
    /// In the state: it takes each file or poll as a whole.
    Sets(Box<dyn SetSink>),
}

impl Sink {
    pub fn as_table(&mut self) -> Option<&mut dyn TableTarget> {
        if let Self::ExactlyOnce(sink) = self { sink.as_table() } else { None }
    }

    pub fn as_folder(&mut self) -> Option<&mut dyn FolderTarget> {
        if let Self::ExactlyOnce(sink) = self { sink.as_folder() } else { None }
    }

    /// As `Emptiable::writes_empty`.
    pub fn writes_empty(&mut self) -> bool {
        let Self::ExactlyOnce(sink) = self else { return false };
        sink.as_emptiable().is_some_and(|sink| sink.writes_empty())
    }

    /// For `check --connect`: reaches the target, delivers nothing, and gives warnings.
    pub async fn check(&mut self) -> Result<Vec<String>> {
        match self {
            Self::ExactlyOnce(sink) => sink.check().await,
            Self::AtLeastOnce(sink) => sink.check().await,
            Self::Sets(_) => Ok(Vec::new()),
        }
    }
}

/// `recover` comes first, and again after any error. Then each commit is some `write`s and `cut`s,
/// `prepare`, the engine's synced intent, and `publish`. The process may die between any two of them.
/// No future of these methods is dropped before its end, unless the process is.
#[async_trait]
pub trait ExactlyOnceSink: Send {
    /// Settles `recovery.intent` and says whether it has landed; false if there is none. A sink that
    /// can finish the commit does so. Then it throws away whatever this owner or an earlier one staged
    /// without an intent, and never what a later epoch staged.
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool>;

    /// How it would land `batch`. A replayed dead letter comes in a batch of documents.
    fn landing(&self, _batch: &Batch) -> Landing {
        Landing::default()
    }

    /// Comes before each batch.
    fn expect(&mut self, _batch: Expected) {}

    /// Comes before each batch: where its records stand in a source that has partitions.
    fn expect_partition(&mut self, _partition: Option<&Partition>) {}

    /// Shows the batch that comes now, and then those that have been read after it, so that workers can start on them. None is
    /// sure to be written.
    fn foresee(&mut self, _batches: &[Arc<Batch>]) {}

    /// Stages `records` in order, and stops early at a bad record or when a file is full. Unless it
    /// rejects one or is then `Full`, it takes at least one record. A `raw` file's parts come with an empty range until
    /// the last.
    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written>;

    /// Comes before `cut` if what has ended is a file or request, and not only the poll.
    fn expect_boundary(&mut self) {}

    /// A source file, request or poll has ended. May be called with nothing staged.
    async fn cut(&mut self) -> Result<()> {
        Ok(())
    }

    /// Comes in place of `write` for a batch without records, which may still describe its columns and its table.
    /// `was_filtered` says that the source gave records, and the transforms left none.
    async fn write_none(&mut self, _batch: &Batch, _was_filtered: bool) -> Result<()> {
        Ok(())
    }

    fn readiness(&self) -> Readiness;

    /// If each commit costs its target so much that the daemon should wait after a poll that has made one: how long.
    fn commit_every(&self) -> Option<std::time::Duration> {
        None
    }

    /// Makes all the staged records ready to be published as commit `number`, ending an open file but
    /// leaving out an unfinished `raw` one. What it adds to `txn`, in its own scope, is applied once
    /// the commit has landed. Gives the receipt for `publish` and `recover`, or `None` if `txn` is the
    /// whole commit. `number` is one more than that of the last commit with a receipt that landed.
    async fn prepare(&mut self, number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>>;

    /// Makes the commit visible, durably.
    async fn publish(&mut self, receipt: &[u8]) -> Result<()>;

    /// After an error, lets go of connections, transactions and buffers. It must leave prepared files
    /// alone, because their intent may have been stored.
    async fn abandon(&mut self);

    /// The poll is over: frees threads and buffers.
    fn rest(&mut self) {}

    async fn check(&mut self) -> Result<Vec<String>>;

    /// What old records would do to the target if they came again.
    fn redelivery(&self) -> RedeliveryEffect {
        RedeliveryEffect::Adds
    }

    /// For a stage, in a job that traces: where each of the records at `indexes` has gone, or `None` for one that it left
    /// out. `is_new` says that the last `write` took them, and not an earlier pass. A real sink gives nothing.
    fn destinations(&self, _batch: &Batch, _indexes: &[usize], _is_new: bool) -> Vec<Option<Destination>> {
        Vec::new()
    }

    fn as_table(&mut self) -> Option<&mut dyn TableTarget> {
        None
    }

    fn as_folder(&mut self) -> Option<&mut dyn FolderTarget> {
        None
    }

    fn as_emptiable(&mut self) -> Option<&mut dyn Emptiable> {
        None
    }
}

/// What a sink that writes to a table adds to the protocol. It may ask for a load.
#[async_trait]
pub trait TableTarget: Send {
    /// Comes before each poll.
    fn set_context(&mut self, context: TableContext);

    /// Comes now and then after a pass: looks whether the table needs a load. Where there is none to be had, it gives the
    /// error that blocks the sink.
    async fn watch(&mut self) -> Result<Option<Error>>;

    /// Whether it must lose the rows that the transforms drop.
    fn is_mirror(&self) -> bool;

    /// The field that says which of two records is the newer, whichever was read first.
    fn version_field(&self) -> Option<&str> {
        None
    }

    /// For `check --connect`: what it would make of the source's first records. It writes none of them.
    async fn check_records(&mut self, sample: &Batch) -> Result<Vec<String>>;
}

/// A sink that may have to learn that there are no records: one that writes files, or a stage before such a one.
#[async_trait]
pub trait Emptiable: Send {
    /// Whether a poll that has given it no record ends with `write_empty`, and a commit.
    fn writes_empty(&self) -> bool;

    async fn write_empty(&mut self) -> Result<()>;

    /// Whether each source file takes the place of an earlier one's output.
    fn keeps_snapshot_of_files(&self) -> bool;

    /// If so, comes after the `cut` of a file that has given it no record. `may_be_routed` says that such a file may be one
    /// for another sink, or one that a filter keeps out.
    async fn empty_snapshot(&mut self, origin: &str, may_be_routed: bool) -> Result<()>;
}

/// What a sink that writes files adds to the protocol.
pub trait FolderTarget: Send {
    /// `None` unless its files take the place of earlier ones, and must hold all of their source file or poll.
    fn snapshots(&self) -> Option<Snapshots>;

    /// Whether the records of several requests may go into one file.
    fn joins_requests(&self) -> bool;

    /// After `prepare`: the files of that commit, each as the origin of its records and its name.
    fn take_outputs(&mut self) -> Vec<(String, String)>;

    /// The `raw` file of which it has a part.
    fn partial_copy(&self) -> Option<PartialCopy>;
}

/// What a sink's files are snapshots of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Snapshots {
    Polls,
    /// Any source file takes the place of the one before it.
    LatestFile,
    /// They are named after their source files.
    EachFile,
}

#[derive(Default)]
pub struct Landing {
    /// Of the source file or poll that begins with the batch.
    pub wholeness: Wholeness,
    /// The fields by which a record takes the place of an earlier one, if it does.
    pub key_fields: Vec<String>,
    /// Whether a fixed record would be counted beside its earlier version, in a result that shows neither.
    pub counts_records: bool,
}

/// What the engine knows of the batch that comes next.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    /// What is written until the next `cut` is not all of its source file: the rest came earlier, or this is a replay.
    /// It must not take the place of an earlier output.
    pub is_fragment: bool,
    /// Someone has asked for its records again.
    pub is_redelivered: bool,
    /// Records that the source gives again may be dropped, as by `dedupe`, or overtake others, as under `ordering_key`.
    pub drops_or_reorders: bool,
    /// Whether it begins a file, with no record left out because the sink has it.
    pub file_start: Option<FileStart>,
}

pub struct Recovery<'a> {
    /// The sink's own scope, which a reset leaves alone. Valid until the next `recover`. It does not yet
    /// hold the `txn` of `intent`; the engine applies that if the answer is true.
    pub state: &'a Scope,
    pub owner: &'a Owner,
    /// The number of the last commit that is known to have landed; 0 if none has.
    pub landed: u64,
    /// The receipt of commit `landed + 1`, if it was stored and may or may not have been published.
    pub intent: Option<&'a [u8]>,
}

/// Who writes. `state`, `job` and `sink` together are unique, and stay the same for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The state's UUID.
    pub state: String,
    /// The name that the job had when its state was made, which `state rename` keeps, and a random part.
    pub job: String,
    pub sink: String,
    /// Rises when another node takes the job over. It does not change under a RocksDB state.
    pub epoch: u64,
    /// Whether the state is a cluster's, so that another node may have to finish this one's commits.
    pub clustered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedeliveryEffect {
    Adds,
    /// They take the place of the rows with their keys, which may be newer.
    ReplacesRows,
    /// What would go wrong.
    Harms(&'static str),
}

pub struct Written {
    /// How many records were staged, from the start of the range.
    pub taken: usize,
    /// Why the record after those is bad. What was staged before it is still staged.
    pub rejected: Option<Error>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wholeness {
    /// In any number of commits.
    #[default]
    Parts,
    /// In the one commit that follows `cut`. If the poll ends before that, the sink is abandoned and recovers.
    Whole,
    /// As `Whole`, and the source must give all of it again if it gives any, or the rest would pass for all there is.
    Snapshot,
    /// As `Whole`, and in the place of all that came before. If it is read again, the sink gets all of it again.
    Replacing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// A commit now would cut a file short, so the engine makes one only if it must.
    Open,
    /// The engine commits when it sees fit: within about a second, and at once when it is idle.
    Ready,
    /// The sink wants a commit before any further write.
    Full,
}

#[async_trait]
pub trait AtLeastOnceSink: Send + Sync {
    fn limits(&self) -> Limits;

    /// Comes once, before all else, if the job has an `ordering_key`.
    fn set_ordering_key(&mut self, _field: &str) {}

    /// Comes before each `send`, and does any waiting for a rate limit. Its future is dropped when the job stops.
    async fn wait_for_rate_limit(&self) {}

    /// Delivers the request, or fails as a whole. After a `BadRecord` error the engine sends the records
    /// again in smaller requests, to find the one at fault. Up to `concurrency` calls run side by side.
    async fn send(&self, request: &Request) -> Result<Answer>;

    /// Whether an answer may accept some records of a request and refuse others.
    fn judges_records(&self) -> bool {
        false
    }

    /// The poll is over.
    async fn rest(&self) -> Result<()> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<String>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most records in one request.
    pub batch_size: usize,
    /// Whether a request waits a moment to be filled, and is put together the same way after a crash
    /// so that its key stays the same.
    pub whole_batches: bool,
    /// Whether the sink uses the keys. If not, they are all zero and cost nothing.
    pub keyed: bool,
    /// Whether requests may run side by side.
    pub concurrent: bool,
}

/// At least one record, in source order. A `raw` file comes whole, as a single `FilePart`.
pub struct Request {
    pub members: Vec<Member>,
    /// The idempotency key: the same for a retry, and different after a reset or a replay.
    pub key: u128,
}

/// What the target said of a request that it took.
#[derive(Debug)]
pub enum Answer {
    /// Every record has succeeded.
    Accepted,
    /// For each member, in order: its item of the reply as JSON, or why it is a bad record, or the outage after which to send it again.
    Each(Vec<Result<Arc<str>>>),
    /// Why it is unknown what became of the records. Only a person may have them sent again.
    Unreadable(Error),
}

#[derive(Clone)]
pub struct Member {
    pub batch: Arc<Batch>,
    pub index: usize,
    /// This record's own idempotency key.
    pub key: u128,
}

impl Member {
    pub fn record(&self) -> Record<'_> {
        self.batch.record(self.index)
    }
}
