//! A job's latest backfill. People write its request, and the job's owner writes its report.
//!
//! It reads as one more source of the job, whose generation is the request's number.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, Txn, keys};

use super::JobState;

/// The name of its source. No job file can give it.
pub const SOURCE: &str = "(backfill)";
/// In that source's scope: how many records have succeeded.
pub const DELIVERED: &[u8] = b"~delivered";
const REQUEST: &[u8] = b"backfill";
const REPORT: &[u8] = b"backfill-report";

/// That source's scope, in the job's.
pub fn source_prefix() -> Vec<u8> {
    keys::of_source(SOURCE, keys::SOURCE)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillRequest {
    /// Counts the job's backfills.
    pub number: u64,
    pub from: String,
    pub to: String,
    pub sink: Option<String>,
    pub who: String,
    pub at: DateTime<Utc>,
    /// The fingerprint of the job's source at the time.
    pub fingerprint: Option<String>,
    /// The labels of the sinks that write by key, and whose keys were found to name one record of the source each.
    pub keyed_sinks: Vec<String>,
    pub is_cancelled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BackfillReport {
    pub number: u64,
    /// How many turns have ended.
    pub turns: u64,
    pub delivered: u64,
    pub dead_letters: u64,
    /// What stopped the last turn or, once it has ended, the backfill.
    pub failure: Option<BackfillFailure>,
    pub ended: Option<DateTime<Utc>>,
    /// Whether the `[[alert]]` sinks have been told of `failure`.
    pub is_announced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillFailure {
    pub is_outage: bool,
    pub message: String,
    /// What a viewer is told in place of `message`.
    #[serde(default)]
    pub public_message: Option<String>,
    pub help: Option<String>,
}

impl BackfillReport {
    /// In the job's scope.
    pub fn save(&self, txn: &mut Txn) {
        txn.save(REPORT, self);
    }
}

pub struct StoredBackfill {
    pub request: BackfillRequest,
    /// `None` until the job has begun it.
    pub report: Option<BackfillReport>,
    /// The request as it is stored.
    bytes: Vec<u8>,
}

impl StoredBackfill {
    /// Whether the job has nothing more to do for it.
    pub fn has_ended(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.ended.is_some())
    }

    pub fn is_under_way(&self) -> bool {
        !self.has_ended() && !self.request.is_cancelled
    }
}

impl JobState {
    pub async fn backfill(&self) -> Result<Option<StoredBackfill>> {
        let mut values = self.scope.get_many([REQUEST, REPORT]).await?.into_iter();
        let Some(bytes) = values.next().flatten() else { return Ok(None) };
        let request: BackfillRequest = decode(&bytes)?;
        let report: Option<BackfillReport> = values.next().flatten().as_deref().map(decode).transpose()?;
        Ok(Some(StoredBackfill { report: report.filter(|report| report.number == request.number), request, bytes }))
    }

    /// Stores `request` durably in the place of `earlier`. False if someone has changed that meanwhile.
    pub async fn ask_for_backfill(&self, earlier: Option<&StoredBackfill>, request: &BackfillRequest) -> Result<bool> {
        let mut txn = Txn::default();
        txn.save(REQUEST, request);
        let scope = self.scope.guarded(REQUEST, earlier.map(|earlier| earlier.bytes.clone()));
        match scope.commit(txn, Durability::Synced).await {
            Err(error) if error.class() == Class::Superseded => Ok(false),
            result => result.map(|()| true),
        }
    }
}
