//! When a job polls.
//! A cron time is always worked out in the job's own zone, so it follows daylight saving time.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, SubsecRound, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::parser::{CronParser, FixedTimeRule};
use tidepoll_base::error::{Error, Result};

use super::values::parse_period;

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
            Self::Cron(cron) if cron.has_holidays() => write!(out, "{cron}, except on holidays"),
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
    /// Days in `zone` on which it has no times.
    holidays: Option<Arc<BTreeSet<NaiveDate>>>,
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
        Ok(Self { text: text.trim().to_owned(), pattern: Arc::new(pattern), zone, holidays: None })
    }

    pub fn set_holidays(&mut self, days: Arc<BTreeSet<NaiveDate>>) {
        self.holidays = Some(days);
    }

    pub fn has_holidays(&self) -> bool {
        self.holidays.is_some()
    }

    /// The first time strictly after `time`.
    pub fn after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let mut start = time.trunc_subsecs(0).with_timezone(&self.zone);
        loop {
            let next = self.pattern.find_next_occurrence(&start, false).ok()?;
            if !self.is_holiday(next.date_naive()) {
                return Some(next.to_utc());
            }
            start = self.last_second_before(next.date_naive().succ_opt()?)?.max(next);
        }
    }

    /// The last time up to and with `time`.
    pub fn until(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let mut start = time.trunc_subsecs(0).with_timezone(&self.zone);
        loop {
            let last = self.pattern.find_previous_occurrence(&start, true).ok()?;
            if !self.is_holiday(last.date_naive()) {
                return Some(last.to_utc());
            }
            start = self.last_second_before(last.date_naive())?;
        }
    }

    fn is_holiday(&self, day: NaiveDate) -> bool {
        self.holidays.as_ref().is_some_and(|days| days.contains(&day))
    }

    fn last_second_before(&self, day: NaiveDate) -> Option<DateTime<Tz>> {
        Some(start_of_day(day, self.zone)? - TimeDelta::seconds(1))
    }

    pub fn wall_clock(&self, time: DateTime<Utc>) -> chrono::NaiveDateTime {
        time.with_timezone(&self.zone).naive_local()
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.text, self.zone)
    }
}

/// Where daylight saving time begins at midnight, a day starts at a later hour.
pub(crate) fn start_of_day(day: NaiveDate, zone: Tz) -> Option<DateTime<Tz>> {
    (0..24).find_map(|hour| day.and_hms_opt(hour, 0, 0)?.and_local_timezone(zone).earliest())
}

/// The zone of this machine: `TZ`, else the system's setting, else UTC.
pub fn host_zone() -> Tz {
    let named = |name: String| name.trim_start_matches(':').rsplit("zoneinfo/").next()?.parse().ok();
    let from_system = || iana_time_zone::get_timezone().ok().and_then(named);
    std::env::var("TZ").ok().and_then(named).or_else(from_system).unwrap_or(Tz::UTC)
}

#[cfg(test)]
#[path = "tests/schedule.rs"]
mod tests;
