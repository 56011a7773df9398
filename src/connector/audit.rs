//! The two ends of an audit, which reads all of a source and all of its copy.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::source::Chunk;
use crate::error::Result;
use crate::record::Batch;

pub struct AuditedPage {
    pub chunk: Chunk,
    /// The keys of the rows that cannot be read.
    pub unreadable: Vec<String>,
}

#[async_trait]
pub trait AuditedSource: Send {
    /// About how many rows it has.
    fn rows(&self) -> u64;

    /// The first page has no rows, and only shows the columns.
    async fn next(&mut self) -> Result<Option<AuditedPage>>;

    /// For each record of the last page: whether it has changed since the last poll, or since it was read here.
    async fn pending(&mut self) -> Result<Vec<bool>>;
}

/// An audit is `open`, `compare` for each batch, then `extras` to the end. `repair` may come after either.
#[async_trait]
pub trait AuditedSink: Send {
    /// Takes note of the rows that the target has now, and counts them. `None` if it has no key for such records.
    async fn open(&mut self, sample: &Batch) -> Result<Option<u64>>;

    /// The records that the target does not have as they are, by their index.
    async fn compare(&mut self, batch: &Batch) -> Result<Vec<(usize, Mismatch)>>;

    /// Deletes for some of the rows that `open` found and `compare` was not given. `None` when there are no more.
    async fn extras(&mut self) -> Result<Option<Batch>>;

    /// Writes records or deletes as the job's sink would, and commits them.
    async fn repair(&mut self, batch: Arc<Batch>) -> Result<()>;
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
    /// The key's fields, or the source's key as text if the row is a bad record.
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
    pub source_rows: u64,
    pub target_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Rows that are missing or different only because they have changed since the last poll.
    pub pending: u64,
    /// Whether a repair has fixed those rows, as a further audit has shown.
    pub repaired: bool,
    /// Up to 100. A status has none.
    pub examples: Vec<Mismatch>,
}

impl Audited {
    pub fn faults(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}
