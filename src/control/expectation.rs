//! What the state remembers for `expect`, so that a restart neither resets the clock nor repeats an alert.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_config::Expect;
use tidepoll_store::{Durability, Txn, keys};

use crate::state::JobState;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Expectation {
    /// When `expect` was first seen. It stands in for the last delivery until there is one.
    pub since: DateTime<Utc>,
    /// Whether `late` has been announced, and `recovered` not yet.
    pub is_announced: bool,
    /// Whether `since` is the start of a watch under `after` or `file`.
    #[serde(default)]
    pub is_strict: bool,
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

    /// The last arrival that counts, and when the job turns late.
    pub async fn standing(
        &self,
        job: &JobState,
        expect: &Expect,
        last_delivery: Option<DateTime<Utc>>,
    ) -> Result<Standing> {
        let arrived: Option<DateTime<Utc>> = job.scope().load(keys::ARRIVED).await?;
        if !expect.is_strict() {
            let last = arrived.max(last_delivery);
            return Ok(Standing { last, deadline: expect.deadline(last.unwrap_or(self.since), last.is_some()) });
        }
        let met: Option<DateTime<Utc>> = job.scope().load(keys::DEADLINE_MET).await?;
        let settled = arrived.max(met).map_or(self.since, |settled| settled.max(self.since));
        Ok(Standing { last: arrived, deadline: expect.deadline(settled, true).filter(|_| self.is_strict) })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub last: Option<DateTime<Utc>>,
    pub deadline: Option<DateTime<Utc>>,
}

impl Standing {
    /// What to say of the job, if it is late.
    pub fn lateness(&self) -> Option<String> {
        self.deadline.filter(|deadline| *deadline <= Utc::now()).map(|deadline| describe_late(deadline, self.last))
    }
}

fn describe_late(deadline: DateTime<Utc>, last_delivery: Option<DateTime<Utc>>) -> String {
    let shown = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let last = last_delivery
        .map_or_else(|| "there has been none".to_owned(), |time| format!("the last was at {}", shown(time)));
    format!("a delivery was expected by {}, but {last}", shown(deadline))
}
