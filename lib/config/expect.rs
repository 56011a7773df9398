//! By when a job should have delivered, and what counts for that.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use globset::{GlobBuilder, GlobMatcher};
use tidepoll_base::error::{Error, Result};

use super::schedule::{Cron, start_of_day};
use super::settings::ExpectSettings;

#[derive(Clone, Debug)]
pub enum Expect {
    /// The time on holidays, which are days in `zone`, does not count towards `period`.
    Every { period: Duration, zone: Tz, holidays: Arc<BTreeSet<NaiveDate>> },
    /// Something is due between each of these times and the one before it.
    By(Cron),
    /// As `By`, but only some arrivals count.
    Strictly { by: Cron, after: Option<Duration>, file: Option<String> },
}

/// What an arrival is good for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answered {
    /// Whether it makes up for the deadlines before it.
    pub past: bool,
    /// The deadline ahead, if it meets that.
    pub next: Option<DateTime<Utc>>,
}

impl Expect {
    pub fn new(ExpectSettings { every, by, after, file }: ExpectSettings, zone: Tz) -> Result<Self> {
        let after = after.map(|after| after.0);
        for (key, period) in [("every", every.map(|every| every.0)), ("after", after)] {
            if period.is_some_and(|period| period.is_zero()) {
                return Err(Error::setting(&format!("expect.{key}"), format!("`{key}` must be longer than 0s")));
            }
        }
        file.iter().try_for_each(|file| matcher(file, NaiveDateTime::default()).map(drop))?;
        let is_strict = after.is_some() || file.is_some();
        match (every, by) {
            (Some(_), None) if is_strict => {
                Err(Error::setting("expect", "`after` and `file` go with `by`, not with `every`"))
            }
            (Some(every), None) => Ok(Self::Every { period: every.0, zone, holidays: Arc::default() }),
            (None, Some(by)) => {
                let by = Cron::parse(&by, zone).map_err(|error| error.under("expect.by"))?;
                Ok(if is_strict { Self::Strictly { by, after, file } } else { Self::By(by) })
            }
            _ => Err(Error::setting("expect", "`expect` takes either `every` or `by`")
                .with_help("write expect = { every = \"26h\" } or expect = { by = \"0 7 * * MON-FRI\" }")),
        }
    }

    pub fn set_holidays(&mut self, days: Arc<BTreeSet<NaiveDate>>) {
        match self {
            Self::Every { holidays, .. } => *holidays = days,
            Self::By(by) | Self::Strictly { by, .. } => by.set_holidays(days),
        }
    }

    pub fn is_strict(&self) -> bool {
        matches!(self, Self::Strictly { .. })
    }

    /// When the job turns late, unless something arrives. `since` is the last arrival or, if there was none
    /// (`has_arrived` is false), the time from which the job has been watched.
    pub fn deadline(&self, since: DateTime<Utc>, has_arrived: bool) -> Option<DateTime<Utc>> {
        match self {
            Self::Every { period, zone, holidays } => {
                let mut deadline = since.checked_add_signed(TimeDelta::from_std(*period).ok()?)?;
                let span = |day: &NaiveDate| start_of_day(*day, *zone).zip(start_of_day(day.succ_opt()?, *zone));
                for (start, end) in holidays.range(since.with_timezone(zone).date_naive()..).filter_map(span) {
                    if start.to_utc() > deadline {
                        break;
                    }
                    deadline = deadline.checked_add_signed(end.to_utc() - start.to_utc().max(since))?;
                }
                Some(deadline)
            }
            // A delivery meets the first time that follows it.
            Self::By(cron) if has_arrived => cron.after(cron.after(since)?),
            Self::By(by) | Self::Strictly { by, .. } => by.after(since),
        }
    }

    /// `name` is that of a whole file, and `None` for any other delivery.
    pub fn answered_by(&self, name: Option<&str>, at: DateTime<Utc>) -> Answered {
        let Self::Strictly { by, after, file } = self else { return Answered { past: name.is_some(), next: None } };
        let is_for = |deadline: &DateTime<Utc>| {
            file.as_ref().is_none_or(|file| {
                let glob = matcher(file, by.wall_clock(*deadline));
                let (Ok(glob), Some(name)) = (glob, name) else { return false };
                glob.is_match(if glob.glob().glob().contains('/') {
                    name
                } else {
                    name.rsplit('/').next().unwrap_or(name)
                })
            })
        };
        let is_near =
            |next: &DateTime<Utc>| after.is_none_or(|after| (*next - at).to_std().is_ok_and(|left| left <= after));
        Answered { past: by.until(at).as_ref().is_some_and(is_for), next: by.after(at).filter(is_near).filter(is_for) }
    }
}

/// The shift of a `{date}`, such as `-1d` or `+2h`.
pub fn parse_shift(text: &str) -> Option<TimeDelta> {
    let units = [('m', 1), ('h', 60), ('d', 24 * 60), ('w', 7 * 24 * 60)];
    let (count, minutes) = units.into_iter().find_map(|(unit, minutes)| Some((text.strip_suffix(unit)?, minutes)))?;
    let count: i16 = count.parse().ok().filter(|_| count.starts_with(['+', '-']))?;
    Some(TimeDelta::minutes(i64::from(count) * minutes))
}

/// Fills each `{date…}`. Other braces list a glob's alternatives, as in `{csv,txt}`. `None` if a slot makes no sense.
fn with_dates(file: &str, deadline: NaiveDateTime) -> Option<String> {
    let (mut filled, mut rest) = (String::new(), file);
    while let Some((before, tail)) = rest.split_once('{') {
        filled.push_str(before);
        let slot = tail.split_once('}').map_or(tail, |(slot, _)| slot);
        let (name, pattern) = slot.split_once(':').unwrap_or((slot, "%Y-%m-%d"));
        if name.contains([',', '{']) {
            filled.push('{');
            rest = tail;
            continue;
        }
        let shift = name.strip_prefix("date").filter(|_| !pattern.is_empty())?;
        let shift = if shift.is_empty() { TimeDelta::zero() } else { parse_shift(shift)? };
        write!(filled, "{}", (deadline + shift).format(pattern)).ok()?;
        rest = tail[slot.len()..].strip_prefix('}')?;
    }
    Some(filled + rest)
}

fn matcher(file: &str, deadline: NaiveDateTime) -> Result<GlobMatcher> {
    let filled = with_dates(file, deadline).ok_or_else(|| {
        Error::setting("expect.file", format!("\"{file}\" has braces that are neither a date nor a list"))
            .with_help("it may hold {date}, {date:%Y%m%d}, {date-1d:%Y%m%d}, and alternatives such as {csv,txt}")
    })?;
    let glob = GlobBuilder::new(&filled).literal_separator(true).case_insensitive(true).build();
    let glob =
        glob.map_err(|error| Error::setting("expect.file", format!("\"{file}\" is not a glob: {}", error.kind())))?;
    Ok(glob.compile_matcher())
}

#[cfg(test)]
#[path = "tests/expect.rs"]
mod tests;
