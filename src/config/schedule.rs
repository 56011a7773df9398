//! When a job polls, and by when it should have delivered.
//! A cron time is always worked out in the job's own zone, so it follows daylight saving time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use chrono_tz::Tz;
use croner::parser::{CronParser, FixedTimeRule};

use super::values::parse_period;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub enum Schedule {
    /// The first poll is at the start.
    Every(Duration),
    Cron(Cron),
    Manual,
}

impl Schedule {
    pub fn parse(text: &str, zone: Tz) -> Result<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("manual") {
            return Ok(Self::Manual);
        }
        match parse_period(text) {
            Some(period) if period >= Duration::from_millis(1) => Ok(Self::Every(period)),
            Some(_) => Err(Error::invalid("the interval between polls must be at least 1ms")),
            None if text.starts_with('@') || text.contains('*') || text.split_whitespace().count() > 3 => {
                Cron::parse(text, zone).map(Self::Cron)
            }
            None => Err(Error::invalid(format!("\"{text}\" is not a schedule")).with_help(
                "write an interval such as \"5s\", a cron expression such as \"30 2 * * *\", or \"manual\"",
            )),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every(period) => write!(out, "every {}", humantime::format_duration(*period)),
            Self::Cron(cron) => cron.fmt(out),
            Self::Manual => out.write_str("manual"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cron {
    text: String,
    pattern: Arc<croner::Cron>,
    zone: Tz,
}

impl Cron {
    pub fn parse(text: &str, zone: Tz) -> Result<Self> {
        let parser = CronParser::builder()
            .alternative_weekdays(text.contains('?'))
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let pattern = parser.parse(text).map_err(|error| {
            Error::invalid(format!("\"{text}\" is not a cron expression: {error}"))
                .with_help("its fields are [second] minute hour day month weekday [year]")
        })?;
        // One whose years have passed stays valid, or a daemon would one day refuse its own jobs.
        let now = Utc::now().trunc_subsecs(0).with_timezone(&zone);
        if pattern.find_next_occurrence(&now, true).is_err() && pattern.find_previous_occurrence(&now, true).is_err() {
            return Err(Error::invalid(format!("\"{text}\" names a day that never comes")));
        }
        Ok(Self { text: text.trim().to_owned(), pattern: Arc::new(pattern), zone })
    }

    /// The first time strictly after `time`.
    pub fn after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let start = time.trunc_subsecs(0).with_timezone(&self.zone);
        self.pattern.find_next_occurrence(&start, false).ok().map(|next| next.to_utc())
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.text, self.zone)
    }
}

/// How often a job is expected to deliver.
#[derive(Clone, Debug)]
pub enum Expect {
    Every(Duration),
    /// Something is due between each of these times and the one before it.
    By(Cron),
}

impl Expect {
    /// When the job turns late, unless it delivers. `since` is its last delivery or, if there was
    /// none (`delivered` is false), the time from which it has been watched.
    pub fn deadline(&self, since: DateTime<Utc>, delivered: bool) -> Option<DateTime<Utc>> {
        match self {
            Self::Every(period) => since.checked_add_signed(chrono::Duration::from_std(*period).ok()?),
            // A delivery meets the first time that follows it.
            Self::By(cron) if delivered => cron.after(cron.after(since)?),
            Self::By(cron) => cron.after(since),
        }
    }
}

/// The zone of this machine: `TZ`, else the system's setting, else UTC.
pub fn host_zone() -> Tz {
    let named = |name: String| name.trim_start_matches(':').rsplit("zoneinfo/").next()?.parse().ok();
    let from_system = || iana_time_zone::get_timezone().ok().and_then(named);
    std::env::var("TZ").ok().and_then(named).or_else(from_system).unwrap_or(Tz::UTC)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    fn runs(cron: &str, zone: Tz, from: &str, count: usize) -> Vec<String> {
        let cron = Cron::parse(cron, zone).unwrap();
        std::iter::successors(cron.after(time(from)), |last| cron.after(*last))
            .take(count)
            .map(|run| run.with_timezone(&zone).format("%a %d %H:%M%:z").to_string())
            .collect()
    }

    #[test]
    fn a_daily_time_that_the_clocks_skip_runs_once_after_the_gap() {
        let got = runs("30 2 * * *", Tz::Europe__Berlin, "2026-03-27T12:00:00Z", 3);
        assert_eq!(got, ["Sat 28 02:30+01:00", "Sun 29 03:00+02:00", "Mon 30 02:30+02:00"]);
    }

    #[test]
    fn a_daily_time_that_the_clocks_repeat_runs_once() {
        let got = runs("30 2,14 * * *", Tz::Europe__Berlin, "2026-10-24T20:00:00Z", 3);
        assert_eq!(got, ["Sun 25 02:30+02:00", "Sun 25 14:30+01:00", "Mon 26 02:30+01:00"]);
        // Also for a daemon that starts within the second pass.
        assert_eq!(runs("30 2 * * *", Tz::Europe__Berlin, "2026-10-25T01:10:00Z", 1), ["Mon 26 02:30+01:00"]);
    }

    #[test]
    fn a_frequent_cron_keeps_its_pace_through_the_repeated_hour() {
        let got = runs("*/30 * * * *", Tz::Australia__Sydney, "2026-04-04T15:10:00Z", 4);
        assert_eq!(got, ["Sun 05 02:30+11:00", "Sun 05 02:00+10:00", "Sun 05 02:30+10:00", "Sun 05 03:00+10:00"]);
    }

    #[test]
    fn a_question_mark_means_that_weekdays_count_as_in_quartz() {
        assert_eq!(runs("0 0 9 ? * 2", Tz::UTC, "2026-06-03T00:00:00Z", 1), ["Mon 08 09:00+00:00"]);
        assert_eq!(runs("0 0 9 * * 2", Tz::UTC, "2026-06-03T00:00:00Z", 1), ["Tue 09 09:00+00:00"]);
        assert_eq!(runs("0 15 10 ? * 6L 2026", Tz::UTC, "2026-06-03T00:00:00Z", 1), ["Fri 26 10:15+00:00"]);
    }

    #[test]
    fn either_day_field_is_enough() {
        let got = runs("0 0 10 * MON", Tz::UTC, "2026-06-03T00:00:00Z", 2);
        assert_eq!(got, ["Mon 08 00:00+00:00", "Wed 10 00:00+00:00"]);
    }

    #[test]
    fn a_schedule_that_cannot_work_is_refused() {
        for text in ["soon", "0s", "5", "* * *", "61 * * * *", "0 0 30 2 *", "@reboot", ""] {
            assert!(Schedule::parse(text, Tz::UTC).is_err(), "{text}");
        }
        for text in ["50ms", "1h 30m", "Manual", "@daily", "0 0/5 * * * ?", "0 0 0 1 1 ? 2001"] {
            assert!(Schedule::parse(text, Tz::UTC).is_ok(), "{text}");
        }
    }

    #[test]
    fn a_delivery_meets_the_next_expected_time_only() {
        let expect = Expect::By(Cron::parse("0 7 * * MON-FRI", Tz::UTC).unwrap());
        let friday_early = time("2026-06-05T06:00:00Z");
        assert_eq!(expect.deadline(friday_early, true), Some(time("2026-06-08T07:00:00Z")));
        assert_eq!(expect.deadline(friday_early, false), Some(time("2026-06-05T07:00:00Z")));
    }
}
