//! How far a job's comparisons have come, and when the next is due.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::connector::comparison::Compared;
use crate::connector::sql::source::settings::When;
use crate::connector::sql::source::stored::Edge;

/// A `Progress`.
pub const PROGRESS: &[u8] = b"comparison";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Of the rows' hashes.
    pub seed: u64,
    /// The first comparison only takes note of the rows, because they were delivered or skipped before it.
    pub is_silent: bool,
    /// How many have ended.
    pub ended: u64,
    /// The hash of the columns' names when the last one began.
    pub columns: u64,
    /// How many requests and allowances have been used.
    pub requests: u64,
    pub allowances: u64,
    /// Names the latest walk. One that starts over is another.
    pub walk: u64,
    pub cursor: Option<WalkCursor>,
    /// The seconds and the rows of the last few comparisons.
    #[serde(default)]
    pub recent: Vec<(f64, u64)>,
    /// How much the last one read, if that is known.
    #[serde(default)]
    pub read_bytes: Option<u64>,
}

const RECENT_COMPARISONS: usize = 4;

impl Progress {
    /// The next comparison is due at once, and begins anew.
    pub fn make_due(&mut self) {
        self.columns = 0;
    }

    pub fn note_time(&mut self, compared: &Compared) {
        if self.recent.is_empty() {
            // Stands in for earlier comparisons: what a slow server would need for so many rows.
            self.recent.push((0.02 + compared.rows as f64 * 20e-6, compared.rows));
        }
        self.recent.push((compared.seconds, compared.rows));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_COMPARISONS));
    }

    /// How many seconds of work a comparison is. No server says how long a query has waited for a lock, so this goes by
    /// the fastest of the last few, scaled up if the table has grown since.
    pub fn work_seconds(&self, last: &Compared) -> f64 {
        let scaled =
            |(seconds, rows): &(f64, u64)| seconds * (last.rows.max(1000) as f64 / (*rows).max(1000) as f64).max(1.0);
        self.recent.iter().map(scaled).fold(last.seconds, f64::min)
    }
}

/// A comparison that is under way.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WalkCursor {
    /// The next block and where its range starts. `None` once only the deletes are left.
    pub next: Option<(u64, Edge)>,
    /// At least as many rows as the sinks had when it began, if that is known.
    pub rows_before: Option<u64>,
    pub rows: u64,
    pub changed: u64,
    pub seconds: f64,
    #[serde(default)]
    pub read_bytes: u64,
    /// The load that it serves, by also giving the rows that have not changed.
    #[serde(default)]
    pub load: Option<u64>,
}

impl When {
    pub fn is_due(&self, last: &Compared, work_seconds: f64, now: DateTime<Utc>) -> bool {
        let after = |wait: Option<TimeDelta>| wait.and_then(|wait| last.at.checked_add_signed(wait));
        let next = match self {
            Self::Auto => after(TimeDelta::try_milliseconds((work_seconds * 99_000.0) as i64)),
            Self::Every(period) => after(TimeDelta::from_std(*period).ok()),
            Self::Cron(cron) => cron.after(last.at),
        };
        // The clock may have been set back.
        now < last.at || next.is_some_and(|next| next <= now)
    }
}
