//! The two ends of an audit, which reads all of a source and all of its copy.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidepoll_base::error::Result;
use tidepoll_record::Batch;

use super::channel::Channel;
use super::source::Chunk;

pub struct AuditedPage {
    pub chunk: Chunk,
    /// The keys of the rows that cannot be read.
    pub unreadable: Vec<String>,
}

#[async_trait]
pub trait AuditedSource: Send {
    /// About how many rows it has.
    fn rows(&self) -> u64;

    /// Whether a condition leaves some of its table's rows out. It is known after the first page.
    fn is_partial(&self) -> bool;

    /// Whether it has just been emptied, so that a later poll deletes the copy's rows. It is asked after the last page.
    async fn holds_deletes(&self) -> Result<bool>;

    /// The first page has no rows, and only shows the columns.
    async fn next(&mut self) -> Result<Option<AuditedPage>>;

    /// For each record of the last page: whether it has changed since the last poll, or since it was read here.
    async fn pending(&mut self) -> Result<Vec<bool>>;
}

/// What an audit fixes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repairs {
    Nothing,
    /// Those that a key finds.
    Rows,
    /// Also a table without a key, which is replaced whole.
    Tables,
}

/// Who else may write to a sink's table.
pub struct Company<'a> {
    /// The audited job, by its state's name.
    pub job: &'a str,
    /// Where each other sink writes, and its job.
    pub others: &'a [(String, Channel)],
}

/// A target, before it is compared.
pub struct Opened {
    pub rows: u64,
    /// Without one, its rows are compared whole, and a repair replaces them all.
    pub has_key: bool,
}

/// An audit is `open`, `compare` for each batch, then `extras` to the end. With a key, `repair` may come after either.
/// Without one, `stage` may follow each `compare`, and `replace` the last.
#[async_trait]
pub trait AuditedSink: Send {
    /// Takes note of the rows that the target has now.
    async fn open(&mut self, sample: &Batch, company: &Company<'_>) -> Result<Opened>;

    /// Why the target's extra rows may be another's, and what to do. `is_partial`: the job copies only some of its
    /// source's rows.
    fn why_not_to_delete(&self, is_partial: bool) -> Option<String>;

    /// The records that the target does not have as they are, by their index.
    async fn compare(&mut self, batch: &Batch) -> Result<Vec<(usize, Mismatch)>>;

    /// Deletes for some of the rows that `open` found and `compare` was not given. `None` when there are no more.
    async fn extras(&mut self) -> Result<Option<Batch>>;

    /// Writes records or deletes as the job's sink would, and commits them.
    async fn repair(&mut self, batch: Arc<Batch>) -> Result<()>;

    /// Without a key: how many rows no record has matched.
    fn unmatched(&self) -> u64;

    /// Writes records that are to take the place of all rows. Nothing is changed unless `replace` follows.
    async fn stage(&mut self, batch: Arc<Batch>) -> Result<()>;

    /// Commits what is staged in place of all rows. `sample` is that of `open`.
    async fn replace(&mut self, sample: &Batch) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MismatchKind {
    Missing,
    Extra,
    Different,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// The key's fields, or the source's key as text if the row is a bad record. Null for a table without a key.
    pub key: Value,
    pub kind: MismatchKind,
    /// The columns that differ.
    pub columns: Vec<String>,
}

/// What an audit found at one sink.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Audited {
    pub job: String,
    pub sink: String,
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    /// Whether the audit ran, and left no fault.
    #[serde(default)]
    pub ok: bool,
    /// Why the audit could not run. The counts are then those of the last one that could.
    #[serde(default)]
    pub error: Option<String>,
    pub source_rows: u64,
    pub target_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Rows that are missing or different only because they have changed since the last poll of a job that is well.
    pub pending: u64,
    /// Whether a repair has fixed those rows, as a further audit has shown.
    pub repaired: bool,
    /// Why faults remain, and what to do about them.
    #[serde(default)]
    pub help: Option<String>,
    /// Up to 100. A status has none.
    pub examples: Vec<Mismatch>,
}

impl Audited {
    pub fn faults(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    /// The same report, with its faults counted as rows that wait for a poll.
    #[must_use]
    pub fn into_pending(self) -> Self {
        let pending = self.pending + self.faults();
        Self { missing: 0, extra: 0, different: 0, pending, examples: Vec::new(), ..self }
    }
}
