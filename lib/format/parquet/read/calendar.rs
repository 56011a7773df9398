//! Spark's old calendar. Before version 3, and since then on request, Spark counts early days as the Julian calendar
//! does, and says so in the file's metadata.

use chrono::NaiveDate;

/// 1582-10-15, the first day of the Gregorian calendar, counted from 1970-01-01.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01. Before it, a time is also shifted by an offset that depends on the writer's zone.
const FIRST_UNSHIFTED_DAY: i64 = -25_567;
/// The Julian 0000-03-01.
const JULIAN_ORIGIN: i64 = -719_470;

#[derive(Clone, Copy)]
pub struct OldCalendar {
    is_utc: bool,
}

impl OldCalendar {
    /// `None` if the file's dates and times, or else those of the type INT96, are Gregorian throughout.
    pub fn of<'a>(metadata: impl Fn(&str) -> Option<&'a str>, is_int96: bool) -> Option<Self> {
        let (mark, first_new_version) = match is_int96 {
            true => ("org.apache.spark.legacyINT96", (3, 1)),
            false => ("org.apache.spark.legacyDateTime", (3, 0)),
        };
        let mut version = metadata("org.apache.spark.version").unwrap_or("").split('.').map(str::parse::<u32>);
        let is_old =
            matches!((version.next(), version.next()), (Some(Ok(a)), Some(Ok(b))) if (a, b) < first_new_version);
        let is_utc = matches!(metadata("org.apache.spark.timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z"));
        (is_old || metadata(mark).is_some()).then_some(Self { is_utc })
    }

    /// The day of a time. `None` if it cannot be known.
    pub fn day_of_time(self, days: i64) -> Option<i64> {
        gregorian_day(days).filter(|_| self.is_utc || days >= FIRST_UNSHIFTED_DAY)
    }
}

/// The day that has the same date in today's calendar. `None` for a leap day that only the Julian one has.
pub fn gregorian_day(days: i64) -> Option<i64> {
    if days >= FIRST_GREGORIAN_DAY {
        return Some(days);
    }
    // These years start in March, so that the leap day is the last.
    let quarters = (days - JULIAN_ORIGIN) * 4 + 3;
    let (year, day_of_year) = (quarters.div_euclid(1461), quarters.rem_euclid(1461) / 4);
    let month = (day_of_year * 5 + 2) / 153;
    let day = day_of_year - (month * 153 + 2) / 5 + 1;
    let date = NaiveDate::from_ymd_opt((year + month / 10).try_into().ok()?, (month as u32 + 2) % 12 + 1, day as u32)?;
    Some(date.to_epoch_days().into())
}
