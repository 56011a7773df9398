//! What the `[[alert]]` sinks are told. An alert is put in the outbox in the commit of what it tells of.

use chrono::Utc;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::numbered;
use tidepoll_store::{Scope, Txn, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Blocked,
    Failing,
    Late,
    Recovered,
    DeadLetters,
    Audit,
}

impl Event {
    pub const ALL: [Self; 6] =
        [Self::Blocked, Self::Failing, Self::Late, Self::Recovered, Self::DeadLetters, Self::Audit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Failing => "failing",
            Self::Late => "late",
            Self::Recovered => "recovered",
            Self::DeadLetters => "dead-letters",
            Self::Audit => "audit",
        }
    }
}

/// Puts an alert in the outbox, in the job's scope.
pub fn add_alert(job: &str, event: Event, message: &str, txn: &mut Txn) -> Result<()> {
    let at = Utc::now();
    let alert = serde_json::json!({ "job": job, "event": event, "message": message, "at": at });
    let mut number = at.timestamp_nanos_opt().unwrap_or_default().unsigned_abs();
    // A coarse clock gives two alerts of one commit the same time.
    while txn.value(&numbered(keys::ALERT_OUTBOX, number)).is_some() {
        number += 1;
    }
    txn.put(numbered(keys::ALERT_OUTBOX, number), serde_json::to_vec(&alert).map_err(std::io::Error::from)?);
    Ok(())
}

/// Adds one alert for the dead letters since the last. They are counted in their own commits, so a crash loses no alert.
pub(super) async fn announce_letters(job: &str, scope: &Scope, txn: &mut Txn) -> Result<()> {
    let records = match scope.count(keys::UNANNOUNCED_LETTERS).await? {
        0 => return Ok(()),
        1 => "1 record became a dead letter".to_owned(),
        count => format!("{count} records became dead letters"),
    };
    txn.delete(keys::UNANNOUNCED_LETTERS);
    add_alert(job, Event::DeadLetters, &format!("{records}; see `tidepoll dead-letters list {job}`"), txn)
}
