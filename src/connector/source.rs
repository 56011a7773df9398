//! Where records come from.
//!
//! A source keeps no progress of its own between polls. With everything that it reads it hands over
//! the change to its state that would stand for success, and the engine commits that change only once
//! all that was read up to there has succeeded. Each poll starts again from what the state holds.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Percent;
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::{Scope, Txn};
use tokio::sync::Notify;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::table_context::Refill;
use crate::state::carried::{Carried, Change, RowVersion};
use crate::state::results::ResultId;

/// A poll is `open`, `read` until the end or a failure, `release`, `close`.
///
/// Keys in a source's `Scope` and in its transactions are its own, except `watermark` and `notice/`.
/// A reset empties that scope. Between polls a source may keep connections, but no thread or buffer.
#[async_trait]
pub trait Source: Send {
    /// What the state belongs to, in words, such as `table public.orders by id`. It leaves out the
    /// host, credentials and filters. `None` if the state means nothing to another source.
    fn fingerprint(&self) -> Option<String>;

    /// Whether records are taken as they come, whatever the schedule. After `Read::End`, such a
    /// source can be read again in the same poll, and then gives what has come since.
    fn is_live(&self) -> bool {
        false
    }

    /// Comes before any poll, if the job sets that key.
    fn set_max_bad(&mut self, _max_bad: MaxBad) -> Result<()> {
        Err(Error::setting("max_bad", "`max_bad` holds back whole files, and this source gives none")
            .with_help("remove it"))
    }

    /// Called once for every job that is loaded, even one that will not run, before any job polls.
    async fn register(&mut self, _state: &Scope) -> Result<()> {
        Ok(())
    }

    /// Called once by the daemon, never by `--once`. Until it is dropped, the source calls
    /// `wake.notify_one()` whenever there may be something new.
    fn watch(&mut self, _wake: Arc<Notify>) {}

    /// How a sink can get the rows again that it has had.
    fn refill(&self) -> Refill {
        Refill::Never
    }

    /// Before each poll: the load that sinks wait for. The source gives all its rows, as repeats unless they are news, and
    /// then stores the number under `keys::LOADED` as progress.
    fn set_load(&mut self, _load: Option<u64>) {}

    /// After a poll: whether it has left something out that had to wait until the rest had succeeded.
    fn has_more(&self) -> bool {
        false
    }

    /// After a poll that it ended with an error: whether it has parts that did not fail, and should keep to the schedule.
    fn has_failed_in_part(&self) -> bool {
        false
    }

    /// Before each poll: whether each boundary must be committed before what follows is written, so that a failure shows which
    /// request has caused it.
    fn commits_each_request(&self) -> bool {
        false
    }

    /// Before each poll: whether that is only a retry of the parts that failed, and may leave out the others.
    fn set_retry(&mut self, _is_retry: bool) {}

    /// Starts a poll from what `state` holds. `state` is valid until `close`.
    async fn open(&mut self, state: &Scope, partial: Option<PartialCopy>) -> Result<()>;

    /// Its future may be dropped at any point; only `release` and `close` follow then.
    async fn read(&mut self) -> Result<Read>;

    /// Deletes, moves or acknowledges what the state says has succeeded, leftovers of a crash included.
    /// Called at the end of every poll, failed or not, and between reads when the state has advanced;
    /// a source that is busy with a file may leave it until later.
    async fn release(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the poll. `failure` is why not all that was read has succeeded, if that is known.
    async fn close(&mut self, _failure: Option<&Error>) {}

    /// For a watermark that is a time: no row before this, in microseconds since 1970, can appear after the last poll.
    /// `i64::MIN` if that poll could not tell.
    fn settled_micros(&self) -> Option<i64> {
        None
    }

    /// For the source of a stateful stage, before each poll.
    fn set_upstream(&mut self, _upstream: Upstream) {}

    /// Beside `set_upstream`, for each of the job's sources before the stage: its own `settled_micros`.
    fn set_settled(&mut self, _source: &str, _micros: Option<i64>) {}

    /// For `redeliver`, between polls: all of one file (by relative path) or row (by key), as it is now. One that is
    /// not there, or is larger than `Afresh::MAX_BYTES`, is an error of class `Invalid`. `state` is only to be read.
    async fn read_afresh(&mut self, _state: &Scope, _item: &str) -> Result<Afresh> {
        Err(Error::invalid("only a file, by its relative path, or a row, by its key, can be delivered again"))
    }

    /// For the source of a stateful stage: the advice for a bad record that it gives, if it has its own.
    fn way_out(&self) -> Option<&'static str> {
        None
    }

    /// How much of this poll has been read, from 0 to 1, if that is known.
    fn fraction_read(&self) -> Option<f64> {
        None
    }
}

/// What an operator asks of a job's source. None of it is part of a poll, or changes the state.
#[async_trait]
pub trait Operable: Source {
    /// The whole content of the source's scope after a reset. A value that makes no sense for this
    /// source is an error of class `Invalid`. `state` is only to be read.
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn>;

    /// How much would be delivered after that reset, if that can be told.
    async fn count_after(&mut self, _state: &Scope, _to: &ResetTo) -> Result<Option<Amount>> {
        Ok(None)
    }

    /// Comes before `explain`: the whole name of an item for which a person has given a short one.
    async fn full_name(&mut self, _state: &Scope, item: &str) -> Result<String> {
        Ok(item.to_owned())
    }

    /// Why a file (by relative path) or row (by key) was or was not delivered.
    async fn explain(&mut self, _state: &Scope, _item: &str) -> Result<Explanation> {
        Err(Error::invalid("only a file, by its relative path, or a row, by its key, can be explained"))
    }

    /// For `check --connect`: reaches the source, changes nothing, and gives warnings.
    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// How far the pipelines before a stateful stage's source have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstream {
    Unfinished,
    /// All that the job's sources before it have is committed in the stage.
    AtRest {
        /// The lowest, of those sources that have one.
        settled_micros: Option<i64>,
    },
}

pub enum Read {
    Records(Chunk),
    /// A record, or a whole file, that cannot be read. Under `on_error = "block"` the poll ends here.
    Bad(Unreadable),
    /// A change to commit once all before it has succeeded.
    Progress(Txn),
    /// The end of a source file or request: file sinks end their file and groups are complete.
    /// `stream` names the `Naming::Stream` that is finished, if there is one.
    Boundary {
        progress: Txn,
        stream: Option<u128>,
    },
    /// Nothing more for now.
    End,
}

#[derive(Clone)]
pub struct Chunk {
    pub batch: Arc<Batch>,
    /// The file's relative path, or the name of the table, queue or endpoint.
    pub origin: Arc<str>,
    pub positions: Arc<dyn Positions>,
}

impl Chunk {
    /// Whether its records are no news, and only for the sinks that wait for a load.
    pub fn is_repeat(&self) -> bool {
        self.positions.arrival() == Arrival::Repeated
    }

    /// `$meta.above`, as JSON.
    pub fn above(&self, index: usize) -> Option<&Arc<str>> {
        self.batch.above(index).or_else(|| self.positions.carried(index)?.above.as_ref())
    }

    /// `$meta.mail`, as JSON.
    pub fn mail(&self, index: usize) -> Option<&Arc<str>> {
        self.positions.mail().or_else(|| self.positions.carried(index)?.mail.as_ref())
    }

    /// Covers a source record's identity and its version. A replay has a new one.
    pub fn record_id(&self, index: usize) -> u128 {
        let (name, version, ordinal, content) = match self.positions.name(&self.batch, index) {
            Naming::Stream { stream, version, ordinal } => {
                (stream, version, ordinal, self.batch.record(index).content_hash())
            }
            Naming::Row { key, version } => (key, version, 0, 0),
        };
        hash_of_parts(&[&name.to_be_bytes(), &version.to_be_bytes(), &ordinal.to_be_bytes(), &content.to_be_bytes()])
    }

    /// The `record_id` that it had before it became a dead letter, if it is one.
    pub fn first_id(&self, index: usize) -> u128 {
        self.positions.carried(index).and_then(|carried| carried.first_id).unwrap_or_else(|| self.record_id(index))
    }

    /// Tells the source's record from any other, the same way on every read and in its dead letters, even after its file has
    /// been fixed further down. 0 for a sink's dead letter that was stored without one.
    pub fn source_hash(&self, index: usize) -> u64 {
        if let Some(kept) = self.positions.carried(index).and_then(|carried| carried.source_hash) {
            return kept;
        }
        let (name, place, content) = match self.positions.name(&self.batch, index) {
            _ if matches!(self.positions.arrival(), Arrival::ForOneSink | Arrival::Transformed) => return 0,
            Naming::Stream { stream, ordinal, .. } => (stream, ordinal, self.batch.record(index).content_hash()),
            Naming::Row { key, version } => (key, 0, version),
        };
        xxh3_64_with_seed(&name.wrapping_add(place.into()).to_be_bytes(), content)
    }

    /// The row of the job's source that a record is, or was made of before it waited in the state.
    pub fn row(&self, index: usize) -> Option<RowVersion> {
        match self.positions.name(&self.batch, index) {
            Naming::Row { key, version } => Some(RowVersion { key, version }),
            Naming::Stream { .. } => match self.positions.change(index) {
                Some(change) => Some(RowVersion { key: change.key.into(), version: change.set }),
                None => self.positions.carried(index)?.row,
            },
        }
    }
}

pub struct Afresh {
    pub origin: Arc<str>,
    pub is_row: bool,
    /// `$meta.mail`, as JSON.
    pub mail: Option<Arc<str>>,
    pub batches: Vec<Batch>,
    pub unreadable: Vec<Unreadable>,
}

impl Afresh {
    pub const MAX_BYTES: usize = 256 << 20;
}

pub struct Unreadable {
    pub origin: Arc<str>,
    pub line: Option<u64>,
    /// What `explain` would be asked for: the file's relative path, or the row's key.
    pub item: String,
    pub raw: Option<String>,
    /// Of class `BadRecord`. The engine adds the origin and the line.
    pub error: Error,
    /// The result of a stored stage that could not be computed, in a job that traces.
    pub result: Option<ResultId>,
    /// Moves past it. Committed together with its dead letter.
    pub progress: Txn,
}

/// Where the records of one chunk stand in their source.
pub trait Positions: Send + Sync {
    /// Adds to `txn` that `records` have succeeded. Calls come in order, without gaps or overlaps and
    /// never with an empty range. The engine holds `txn` in memory until the sinks commit, and forces
    /// a commit when it passes a few MiB.
    fn advance(&self, batch: &Batch, records: Range<usize>, txn: &mut Txn);

    /// Names a record the same way on every read. Called only when a name is needed.
    fn name(&self, batch: &Batch, index: usize) -> Naming;

    /// What `explain` would be asked for, if that is not the origin: a row's key.
    fn item(&self, _batch: &Batch, _index: usize) -> Option<String> {
        None
    }

    /// For a record that has waited in the state: what it brings with it.
    fn carried(&self, _index: usize) -> Option<&Carried> {
        None
    }

    /// Which result of a stored stage the record is, if that is known.
    fn result(&self, index: usize) -> Option<ResultId> {
        self.carried(index)?.result
    }

    /// For a record that comes from `changes`.
    fn change(&self, index: usize) -> Option<Change> {
        self.carried(index)?.change
    }

    /// For an attachment: `$meta.mail`, as JSON.
    fn mail(&self) -> Option<&Arc<str>> {
        None
    }

    /// For a file: what its source puts it in order by.
    fn file_order(&self) -> Option<FileOrder> {
        None
    }

    fn arrival(&self) -> Arrival {
        Arrival::New
    }

    /// For the first chunk that a poll reads of a file.
    fn file_start(&self) -> Option<FileStart> {
        None
    }

    /// For a chunk without records: whether its file may have had some for another sink, or for a filter before a stage.
    fn may_be_routed(&self) -> bool {
        false
    }

    fn partition(&self) -> Option<&Partition> {
        None
    }

    /// For a file: changes when it is fixed, as its `Naming` does not.
    fn stamp(&self) -> u64 {
        0
    }
}

/// The part of a source that a chunk comes from, where order holds only within each part.
#[derive(Clone, Debug)]
pub struct Partition {
    pub number: i32,
    /// All that the job reads, in order, each with whether more of its records are known to follow the chunk.
    pub all: Vec<(i32, bool)>,
}

/// Times are in nanoseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FileOrder {
    Name(Vec<u8>),
    Modified(i64),
    Created(i64),
    /// By `sequence`, which itself holds back a file that is out of turn.
    Numbered,
}

impl FileOrder {
    /// False if the two go by different things.
    pub fn is_before(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self < other
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileStart {
    New,
    /// The source has been at this file before, and goes back to its start. It may have been fixed, or have other content.
    Again,
    /// It goes on where it stopped, and all before that is unchanged.
    Resumed,
}

/// Why the records of a chunk are on their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// No sink has had them.
    New,
    /// Someone has asked for them again.
    Redelivered,
    /// They fill a sink's new copy, and the other sinks have them already.
    Repeated,
    /// They are replayed for one sink, as they were read.
    ForOneSink,
    /// They are replayed for one sink, as its transforms had made them.
    Transformed,
}

/// How the engine recognises a record that a sink already has, and makes its idempotency key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// The nth record of a file or queue. Ordinals rise within a chunk. `stream` stays the
    /// same when a file is fixed; `version` differs when the same place is delivered again on purpose,
    /// as for a new file under an old name. The engine adds the record's content to both.
    Stream { stream: u128, version: u64, ordinal: u64 },
    /// A row that a second read may give elsewhere, changed, or not at all. `version` covers its content.
    Row { key: u128, version: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResetTo {
    /// Back to `start_after`, or the beginning.
    Start,
    /// Skip all that exists.
    Now,
    /// Everything after this value is delivered.
    Value(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Amount {
    pub count: u64,
    /// `"files"`, `"rows"` or `"messages"`.
    pub unit: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub verdict: Verdict,
    /// Names the setting or the cause.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Delivered,
    Pending,
    Skipped,
    Failed,
    Absent,
    /// The state does not tell.
    Unknown,
}

/// What a source needs to hold a file against the job's `max_bad`, before it gives any of its records.
pub struct MaxBad {
    pub most: Percent,
    pub trial: Box<dyn Trial>,
}

/// The job's transforms, run for their verdicts alone.
#[async_trait]
pub trait Trial: Send {
    /// The records of `chunk` that they reject, by index and in order. An `Err` is no record's fault.
    async fn rejected(&mut self, chunk: Chunk) -> Result<Vec<(usize, Error)>>;
}

/// The hash of `parts` one after another, which have at most 64 bytes in all.
#[inline]
pub fn hash_of_parts(parts: &[&[u8]]) -> u128 {
    let (mut bytes, mut end) = ([0; 64], 0);
    for part in parts {
        bytes[end..end + part.len()].copy_from_slice(part);
        end += part.len();
    }
    xxh3_128(&bytes[..end])
}

/// In the help of a bad record that holds back the records before it too, of which the engine would say that they are delivered.
pub const HELD_BACK: &str = "nothing new has landed: `atomic` holds back the whole";
