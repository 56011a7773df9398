//! When a job's schedule next wants a poll. However many times were missed, they become one poll.

use std::sync::LazyLock;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::config::{Cron, Schedule};

/// A clock that is set back by less than this repeats no cron time.
const CLOCK_SLACK: Duration = Duration::from_secs(3600);

/// Jobs on an interval of a second or more wake on a shared beat, since many polls at once cost far less than
/// each alone.
const BEAT: Duration = Duration::from_millis(50);
static FIRST_BEAT: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The first cron time that no poll has served yet. It is kept in the state, so that a time which
/// passes while no daemon runs is made up, and one that was served is not served again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appointment {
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
    pub fn new(schedule: &Schedule, kept: Option<&Appointment>, now: DateTime<Utc>) -> Self {
        match schedule {
            Schedule::Every(period) => Self::Every { period: *period, next: Instant::now() },
            Schedule::Cron(cron) => {
                let kept = kept.filter(|kept| kept.cron == cron.to_string()).and_then(|kept| kept.at);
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
            // A time that was set under a clock that ran far ahead must not silence the job until then.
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

    pub fn appointment(&self) -> Option<Appointment> {
        if let Self::Cron { cron, next } = self {
            Some(Appointment { cron: cron.to_string(), at: *next })
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(text: &str) -> Schedule {
        Schedule::parse(text, chrono_tz::Europe::Berlin).unwrap()
    }

    fn time(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn an_interval_polls_at_the_start_keeps_its_pace_and_folds_missed_ticks() {
        let (mut timetable, start) = (Timetable::new(&schedule("10s"), None, Utc::now()), Instant::now());
        let mut polls = Vec::new();
        for seconds in [0, 9, 2, 9, 45, 0, 10] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            if timetable.take_due(Utc::now()) {
                polls.push(start.elapsed().as_secs());
            }
        }
        assert_eq!(polls, [0, 11, 20, 65, 75]);
    }

    #[tokio::test(start_paused = true)]
    async fn jobs_that_start_apart_wake_together_and_never_early() {
        tokio::time::advance(FIRST_BEAT.duration_since(Instant::now())).await;
        let mut wakes = std::collections::BTreeSet::new();
        for _ in 0..100 {
            tokio::time::advance(Duration::from_millis(1)).await;
            let [slow, quick] = ["1s", "70ms"].map(|period| {
                let mut timetable = Timetable::new(&schedule(period), None, Utc::now());
                assert!(timetable.take_due(Utc::now()));
                timetable.next_instant().unwrap() - Instant::now()
            });
            assert!((1000..1050).contains(&slow.as_millis()) && quick.as_millis() == 70, "{slow:?} {quick:?}");
            wakes.insert(Instant::now() + slow);
        }
        assert!(wakes.len() <= 3, "{wakes:?}");
    }

    #[test]
    fn days_without_a_daemon_become_one_poll() {
        let daily = schedule("30 2 * * *");
        let mut first = Timetable::new(&daily, None, time("2026-06-01T12:00:00Z"));
        assert!(!first.take_due(time("2026-06-01T12:00:00Z")));

        let back = time("2026-06-05T09:00:00Z");
        let mut second = Timetable::new(&daily, first.appointment().as_ref(), back);
        assert_eq!((second.take_due(back), second.take_due(back)), (true, false));
        assert!(!Timetable::new(&daily, second.appointment().as_ref(), back).take_due(back));
        assert!(!Timetable::new(&schedule("0 3 * * *"), first.appointment().as_ref(), back).take_due(back));
    }

    #[test]
    fn a_daily_job_runs_once_a_day_through_both_clock_changes_and_restarts() {
        let (daily, mut kept, mut polls) = (schedule("30 2 * * *"), None, 0);
        for step in 0..365 * 72 {
            let now = time("2026-01-01T00:00:00Z") + Duration::from_secs(step * 1200);
            let mut timetable = Timetable::new(&daily, kept.as_ref(), now);
            polls += u32::from(timetable.take_due(now));
            kept = timetable.appointment();
        }
        assert_eq!(polls, 365);
    }

    #[test]
    fn a_clock_that_ran_years_ahead_does_not_silence_the_job() {
        let daily = schedule("30 2 * * *");
        let kept = Timetable::new(&daily, None, time("2036-06-01T12:00:00Z")).appointment();
        let mut mended = Timetable::new(&daily, kept.as_ref(), time("2026-06-01T12:00:00Z"));
        assert!(!mended.take_due(time("2026-06-01T12:00:00Z")));
        assert_eq!(mended.next_time(), Some(time("2026-06-02T00:30:00Z")));
    }
}
