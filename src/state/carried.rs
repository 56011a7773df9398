//! What a record that waits in the state needs later, besides its fields.

use serde::{Deserialize, Serialize};
use tidepoll_record::{Batch, Description, DocumentBuilder, Record};

use super::results::ResultId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Carried {
    /// `$meta.reply`, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// `$meta.above`, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<std::sync::Arc<str>>,
    /// `$meta.mail`, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<std::sync::Arc<str>>,
    /// What the followers of the sink that stopped it get, if that sink's own transforms changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_followers: Option<StoredRecord>,
    /// When a dead letter's record was first read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_at: Option<ReadOrder>,
    /// Whether it was read afresh for `redeliver`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_redelivered: bool,
    /// The row of the job's source that it was made of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<RowVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// The result of a stored stage that it is, for `trace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<ResultId>,
    /// For a dead letter: tells the record that it was made of from any other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_hash: Option<u64>,
    /// For a dead letter: its `$meta.id` when it was first read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_id: Option<u128>,
    /// For a dead letter that has been through its transforms: each step that passed it, and under which key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub step_keys: Vec<(String, u128)>,
    /// For a dead letter: the id of each mask that it has passed. Unless it has been through all its transforms, it is as
    /// the last of those left it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<u64>,
    /// For such a letter: the hash of its ordering key, whose field may have gone before the mask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordering_key: Option<u64>,
    /// The step that last dropped it for a record that then failed. The steps before that one have counted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deferred_by: Option<String>,
    /// How often a step has dropped it for a record that then failed.
    #[serde(skip_serializing_if = "is_zero")]
    pub turns: u8,
}

fn is_zero(count: &u8) -> bool {
    *count == 0
}

/// What `changes` has found out about a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// Hashes of its key and its content.
    pub key: u64,
    pub content: u64,
    /// The number of the set that gave it.
    pub set: u64,
    /// Whether it has been a dead letter, or has waited behind one.
    pub was_stopped: bool,
}

/// It is packed into the state, so a new variant goes at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    Added,
    Changed,
    Deleted,
    /// It has no key, or that of an earlier record, and becomes a dead letter.
    Bad,
}

impl ChangeKind {
    /// `$meta.change`
    pub fn word(self) -> Option<&'static str> {
        match self {
            Self::Added => Some("added"),
            Self::Changed => Some("changed"),
            Self::Deleted => Some("deleted"),
            Self::Bad => None,
        }
    }
}

/// Hashes of a row's key, and of its content when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowVersion {
    pub key: u128,
    pub version: u64,
}

/// Rises with each record that a job reads, whatever the clock does. Fields compare in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReadOrder {
    /// The fence's.
    pub turn: u64,
    /// Counts the passes of that turn.
    pub pass: u64,
    pub place: u64,
}

/// A record that is stored by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredRecord {
    pub json: String,
    pub form: Form,
}

impl StoredRecord {
    pub fn of(batch: &Batch, index: usize) -> Self {
        Self { json: batch.record(index).to_json(), form: Form::of(batch, index) }
    }
}

/// What a record's JSON leaves out: its types, its table, and whether it is a delete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Form {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<Description>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub json_nulls: Vec<usize>,
}

impl Form {
    pub fn of(batch: &Batch, index: usize) -> Self {
        let description = Description::of(batch);
        Self { json_nulls: json_nulls(description.as_ref(), batch.record(index)), description }
    }
}

pub fn json_nulls(description: Option<&Description>, record: Record<'_>) -> Vec<usize> {
    description.map(|description| description.json_nulls(record).collect()).unwrap_or_default()
}

/// The batch that stored records once were. Each is its JSON, and the columns that hold JSON's `null`.
pub fn restore<'a>(description: Option<&Description>, records: impl Iterator<Item = (String, &'a [usize])>) -> Batch {
    let (mut documents, mut nulls) = (DocumentBuilder::default(), Vec::new());
    for (index, (json, columns)) in records.enumerate() {
        documents.push(&json);
        nulls.extend(columns.iter().map(|&column| (index, column)));
    }
    match description {
        Some(description) => description.restore(documents.finish(), &nulls),
        None => documents.finish(),
    }
}
