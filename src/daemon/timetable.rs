//! When a job's schedule next wants a poll. However many times were missed, they become one poll.

use std::sync::LazyLock;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_config::{Cron, Schedule};
use tokio::time::Instant;

/// A clock that is set back by less than this repeats no cron time. After a larger step, the cron follows the clock.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// Jobs on an interval of a second or more wake on a services beat, since many polls at once cost far less than
/// each alone.
const BEAT: Duration = Duration::from_millis(50);
static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The first cron time that no poll has served yet. It is kept in the state, so that a time which
/// passes while no daemon runs is made up, and one that was served is not served again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextCronTime {
    /// With its zone. Another cron starts afresh.
    cron: String,
    at: Option<DateTime<Utc>>,
}

pub enum Timetable {
    Every { period: Duration, next: Instant },
    Cron { cron: Cron, next: Option<DateTime<Utc>> },
    Manual,
}

impl Timetable {
    pub fn new(schedule: &Schedule, kept: Option<&NextCronTime>, now: DateTime<Utc>) -> Self {
        match schedule {
            Schedule::Every(period) => Self::Every { period: *period, next: Instant::now() },
            Schedule::Cron(cron) => {
                let kept = kept.filter(|kept| kept.cron == cron.to_string()).and_then(|kept| kept.at);
                // The holidays may have changed since that time was stored.
                let revised = |at: DateTime<Utc>| cron.after((at - Duration::from_secs(1)).min(now));
                let kept = if cron.has_holidays() { kept.and_then(revised) } else { kept };
                Self::Cron { cron: cron.clone(), next: kept.or_else(|| cron.after(now)) }
            }
            Schedule::Manual => Self::Manual,
        }
    }

    /// Whether a poll is due. If so, the timetable moves on.
    pub fn take_due(&mut self, now: DateTime<Utc>) -> bool {
        match self {
            Self::Every { period, next } if *next <= Instant::now() => {
                *next = Some(*next + *period).filter(|next| *next > Instant::now()).unwrap_or(Instant::now() + *period);
            }
            Self::Cron { cron, next } if next.is_some_and(|next| next <= now) => *next = cron.after(now),
            // A time that was set under a clock that ran ahead must not silence the job until then.
            Self::Cron { cron, next }
                if cron.after(now + CLOCK_SLACK).zip(*next).is_some_and(|(sane, next)| next > sane) =>
            {
                *next = cron.after(now);
                return false;
            }
            _ => return false,
        }
        true
    }

    pub fn next_instant(&self) -> Option<Instant> {
        let Self::Every { period, next } = self else { return None };
        let past_beat = Duration::from_nanos_u128(next.duration_since(*FIRST_BEAT).as_nanos() % BEAT.as_nanos());
        Some(if period.as_secs() == 0 || past_beat.is_zero() { *next } else { *next + (BEAT - past_beat) })
    }

    pub fn next_time(&self) -> Option<DateTime<Utc>> {
        if let Self::Cron { next, .. } = self { *next } else { None }
    }

    pub fn next_cron_time(&self) -> Option<NextCronTime> {
        if let Self::Cron { cron, next } = self {
            Some(NextCronTime { cron: cron.to_string(), at: *next })
        } else {
            None
        }
    }
}

#[cfg(test)]
#[path = "tests/timetable.rs"]
mod tests;
