//! Times and intervals, to the microsecond. A time without a zone is placed as if it were in UTC.

use std::fmt;

use chrono::{DateTime, Datelike, Months, NaiveDateTime, Timelike};
use serde::{Deserialize, Serialize};

use crate::error::{Result, ValueError};
use crate::iso::PlainTime;
use crate::read;

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The years 1 to 9999.
const VALID: std::ops::Range<i64> = -719_162 * DAY..2_932_897 * DAY;

/// Open windows store it without names, so its fields must stay as they are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Time {
    /// Since 1970.
    pub micros: i64,
    pub form: Form,
    /// The fewest digits of a second to write.
    digits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Date,
    Local,
    Utc,
}

/// One of the two is zero, since a month has no fixed length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub micros: i64,
}

fn out_of_range() -> ValueError {
    ValueError::new("a time falls outside the years 1 to 9999")
}

impl Time {
    pub fn new(micros: i64, form: Form) -> Self {
        Self { micros, form, digits: 0 }
    }

    /// Reads what `read::timestamp` reads. `None` for empty text.
    #[inline]
    pub fn parse(text: &str) -> Result<Option<Self>> {
        match Self::from_iso(text.as_bytes()) {
            Some((time, _)) => Ok(Some(time)),
            None => Ok(Self::parse_freely(text)?.map(|(time, _)| time)),
        }
    }

    fn parse_freely(written: &str) -> Result<Option<(Self, u32)>> {
        let (text, mut iso) = (read::unwrapped(written), String::new());
        if text.is_empty() {
            return Ok(None);
        }
        read::timestamp(text, None, &mut iso)?;
        Self::from_iso(iso.as_bytes()).map(Some).ok_or_else(out_of_range)
    }

    /// With the nanoseconds that it leaves out.
    #[inline]
    fn from_iso(text: &[u8]) -> Option<(Self, u32)> {
        let (time, form) = match PlainTime::read(text)? {
            (time, b"") => (time, Form::Local),
            (time, b"Z") => (time, Form::Utc),
            _ => return None,
        };
        let micros = time.micros_since_1970();
        VALID.contains(&micros).then_some((Self { micros, form, digits: time.digits.min(6) }, time.nanos % 1000))
    }

    pub fn civil(self) -> NaiveDateTime {
        DateTime::from_timestamp_micros(self.micros).unwrap_or_default().naive_utc()
    }

    pub fn plus(self, interval: Interval) -> Result<Self> {
        let (civil, months) = (self.civil(), Months::new(interval.months.unsigned_abs()));
        let moved =
            if interval.months < 0 { civil.checked_sub_months(months) } else { civil.checked_add_months(months) };
        let micros = moved.and_then(|moved| moved.and_utc().timestamp_micros().checked_add(interval.micros));
        let form = if self.form == Form::Date && interval.micros % DAY != 0 { Form::Local } else { self.form };
        Ok(Self { micros: micros.filter(|micros| VALID.contains(micros)).ok_or_else(out_of_range)?, form, ..self })
    }

    /// The last multiple of `size`, counted from 1970, that is not later. `size` is positive.
    #[inline]
    pub fn floor(self, size: Interval) -> Result<Self> {
        if size.months == 0 {
            return Ok(Self::new(self.micros - self.micros.rem_euclid(size.micros), self.form));
        }
        let civil = self.civil();
        let months = (civil.year() - 1970) * 12 + civil.month0().cast_signed();
        Self::new(0, self.form).plus(Interval { months: months - months.rem_euclid(size.months), micros: 0 })
    }
}

/// The place in time of a date or a timestamp, to compare it. It also reads the start of one, such as `2026-03`, and what
/// databases write for a time before or after all others.
pub(crate) fn nanos_since_1970(text: &str) -> Option<i128> {
    const START_OF_YEAR: [u8; 19] = *b"0000-01-01T00:00:00";
    let completed = || {
        let mut whole = START_OF_YEAR;
        matches!(text.len(), 4 | 7 | 10 | 13 | 16).then(|| whole[..text.len()].copy_from_slice(text.as_bytes()))?;
        Time::from_iso(&whole)
    };
    match Time::from_iso(text.as_bytes()).or_else(completed).or_else(|| Time::parse_freely(text).ok()?) {
        Some((time, nanos)) => Some(i128::from(time.micros) * 1000 + i128::from(nanos)),
        None if text == "infinity" => Some(i128::MAX),
        None if text == "-infinity" || text.starts_with("0000-00-00") => Some(i128::MIN),
        None => None,
    }
}

/// The place in its day of a time of day, to compare it. MySQL's may be negative, or past 24 hours.
pub(crate) fn nanos_of_day(text: &str) -> Option<i128> {
    let nanos = |text: &str| {
        let (time, _, offset_seconds) = read::time_of_day(text)?;
        let seconds = i128::from(time.num_seconds_from_midnight()) - i128::from(offset_seconds.unwrap_or(0));
        Some(seconds * 1_000_000_000 + i128::from(time.nanosecond()))
    };
    nanos(text).or_else(|| {
        let (hours, rest) = text.trim_start_matches('-').split_once(':')?;
        let size = i128::from(hours.parse::<u16>().ok()?) * 3_600_000_000_000 + nanos(&format!("0:{rest}"))?;
        Some(if text.starts_with('-') { -size } else { size })
    })
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let civil = self.civil();
        let (year, mut text) = (civil.year().unsigned_abs(), *b"0000-00-00T00:00:00");
        let pairs = [year / 100, year, civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
        for (at, pair) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(pairs) {
            text[at..at + 2].copy_from_slice(&[b'0' + (pair / 10 % 10) as u8, b'0' + (pair % 10) as u8]);
        }
        let text = str::from_utf8(&text).map_err(|_| fmt::Error)?;
        // A window's edge can lie outside the years of four digits.
        match VALID.contains(&self.micros) {
            true => out.write_str(&text[..10])?,
            false => write!(out, "{:?}", civil.date())?,
        }
        if self.form == Form::Date {
            return Ok(());
        }
        out.write_str(&text[10..])?;
        let fraction = self.micros.rem_euclid(SECOND);
        let holds_it = |digits: &u8| *digits >= self.digits && fraction % 10_i64.pow(6 - u32::from(*digits)) == 0;
        let digits = [self.digits, 3].into_iter().find(holds_it).unwrap_or(6);
        if digits > 0 {
            write!(out, ".{:01$}", fraction / 10_i64.pow(6 - u32::from(digits)), usize::from(digits))?;
        }
        out.write_str(if self.form == Form::Utc { "Z" } else { "" })
    }
}

impl Interval {
    pub const UNITS: &str = "MILLISECOND, SECOND, MINUTE, HOUR, DAY, WEEK, MONTH, QUARTER or YEAR";

    pub fn of_micros(micros: i64) -> Self {
        Self { months: 0, micros }
    }

    /// One of the unit with this name, in any case, singular or plural.
    pub fn unit(name: &str) -> Option<Self> {
        let (months, micros) = match name.to_ascii_lowercase().trim_end_matches('s') {
            "microsecond" => (0, 1),
            "millisecond" => (0, 1000),
            "second" | "sec" => (0, SECOND),
            "minute" | "min" => (0, 60 * SECOND),
            "hour" => (0, 3600 * SECOND),
            "day" => (0, DAY),
            "week" => (0, 7 * DAY),
            "month" => (1, 0),
            "quarter" => (3, 0),
            "year" => (12, 0),
            _ => return None,
        };
        Some(Self { months, micros })
    }

    pub fn times(self, factor: f64) -> Result<Self> {
        let months = f64::from(self.months) * factor;
        if months.fract() != 0.0 {
            return Err(ValueError::new("an interval cannot hold part of a month"));
        }
        let micros = match factor.fract() == 0.0 {
            true => self.micros.saturating_mul(factor as i64),
            false => (self.micros as f64 * factor).round() as i64,
        };
        Self { months: months as i32, micros }.checked()
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        Self { months: self.months + other.months, micros: self.micros + other.micros }.checked()
    }

    #[must_use]
    pub fn negated(self) -> Self {
        Self { months: -self.months, micros: -self.micros }
    }

    pub fn is_positive(self) -> bool {
        self.months > 0 || self.micros > 0
    }

    fn checked(self) -> Result<Self> {
        if self.months != 0 && self.micros != 0 {
            return Err(ValueError::new("an interval holds either months or days and less, not both"));
        }
        if self.months.unsigned_abs() > 120_000 || self.micros.unsigned_abs() > (VALID.end - VALID.start).unsigned_abs()
        {
            return Err(ValueError::new("an interval is longer than 10,000 years"));
        }
        Ok(self)
    }
}

/// As an ISO 8601 duration.
impl fmt::Display for Interval {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.months {
            0 if self.micros == 0 => out.write_str("PT0S"),
            0 => chrono::TimeDelta::microseconds(self.micros).fmt(out),
            months => write!(out, "{}P{}M", if months < 0 { "-" } else { "" }, months.abs()),
        }
    }
}
