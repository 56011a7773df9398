//! What the state remembers for `expect`, so that a restart neither resets the clock nor repeats an alert.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use crate::config::Expect;
use crate::error::Result;
use crate::state::{Durability, JobState, Txn, keys};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Expectation {
    /// When `expect` was first seen. It stands in for the last delivery until there is one.
    pub since: DateTime<Utc>,
    /// Whether `late` has been announced, and `recovered` not yet.
    pub is_announced: bool,
}

impl Expectation {
    pub async fn load(job: &JobState) -> Result<Option<Self>> {
        job.scope().load(keys::EXPECTATION).await
    }

    pub async fn store(&self, job: &JobState) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(keys::EXPECTATION, self);
        job.scope().commit(txn, Durability::Logged).await
    }

    pub fn deadline(&self, expect: &Expect, last_delivery: Option<DateTime<Utc>>) -> Option<DateTime<Utc>> {
        expect.deadline(last_delivery.unwrap_or(self.since), last_delivery.is_some())
    }
}

pub fn describe_late(deadline: DateTime<Utc>, last_delivery: Option<DateTime<Utc>>) -> String {
    let shown = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let last = last_delivery
        .map_or_else(|| "there has been none".to_owned(), |time| format!("the last was at {}", shown(time)));
    format!("a delivery was expected by {}, but {last}", shown(deadline))
}
