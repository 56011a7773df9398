//! When a table has lost too many rows to be believed. A comparison and a sink that replaces its rows go by the same rules.

use chrono::{DateTime, TimeDelta, Utc};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Scope, Txn};

/// Up to this many deletes never block.
pub const FREE_DELETES: u64 = 100;
pub const DEFAULT_MAX_DELETES_PERCENT: f64 = 50.0;
/// A small table is often emptied only to be filled again.
const EMPTY_FOR: TimeDelta = TimeDelta::minutes(10);

/// Reads the key `max_deletes`.
pub fn percent(text: &str) -> Result<f64> {
    let share = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    share.filter(|share| (0.0..=100.0).contains(share)).ok_or_else(|| {
        Error::setting("max_deletes", format!("\"{text}\" is not a share"))
            .with_help("write it as \"50%\", from 0% to 100%")
    })
}

pub fn is_too_many(count: u64, of: u64, most_percent: f64) -> bool {
    count > FREE_DELETES && count as f64 * 100.0 > of as f64 * most_percent
}

/// A time in the future counts too, since a clock that was set back would hold the deletes for as long.
pub fn has_stayed_empty(since: DateTime<Utc>) -> bool {
    (Utc::now() - since).abs() >= EMPTY_FOR
}

/// For a table that is empty now: whether it has been for too short a time to empty its copy. The first call stores the
/// time under `key`, which the caller deletes when the table has rows again or its copy has been emptied.
pub async fn is_newly_empty(state: &Scope, key: &[u8]) -> Result<bool> {
    if let Some(since) = state.load(key).await? {
        return Ok(!has_stayed_empty(since));
    }
    let mut txn = Txn::default();
    txn.save(key, &Utc::now());
    state.commit(txn, Durability::Logged).await.map(|()| true)
}

pub fn pending_notice(origin: &str, rows: u64, job: &str) -> String {
    format!(
        "{origin} is empty; deleting the rows that it had ({rows}) is pending until it has stayed empty for ten minutes, \
         or until `tidepoll trigger {job} --allow-deletes`"
    )
}

#[cfg(test)]
#[path = "tests/shrinking.rs"]
mod tests;
