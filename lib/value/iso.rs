//! Times as programs write them: ISO 8601, to the nanosecond. For times as people type them, see `read`.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike, Utc};

/// A date that exists, read from the like of `2026-03-01`.
#[derive(Clone, Copy)]
pub struct PlainDate {
    pub year: u32,
    month: u32,
    day: u32,
}

/// A time that exists, read from the like of `2026-03-01T12:00:00.5`. Nearly all times are spelled so.
#[derive(Clone, Copy)]
pub struct PlainTime {
    pub date: PlainDate,
    second_of_day: u32,
    pub nanos: u32,
    /// How many digits of a second were given.
    pub digits: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsoTime {
    /// A date stands for its midnight.
    Local(NaiveDateTime),
    Zoned(DateTime<FixedOffset>),
}

/// Two digits, or 100 if they are not.
#[inline(always)]
fn pair(text: &[u8], at: usize) -> u32 {
    let (tens, ones) = (u32::from(text[at].wrapping_sub(b'0')), u32::from(text[at + 1].wrapping_sub(b'0')));
    if tens < 10 && ones < 10 { tens * 10 + ones } else { 100 }
}

impl PlainDate {
    #[inline(always)]
    pub fn read(text: &[u8]) -> Option<Self> {
        let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
        let (century, year) = (pair(text, 0), pair(text, 2));
        let date = Self { year: century * 100 + year, month: pair(text, 5), day: pair(text, 8) };
        let is_in_any_year = (1..=12).contains(&date.month) && (1..=28).contains(&date.day);
        (century.max(year) < 100 && (is_in_any_year || date.civil().is_some())).then_some(date)
    }

    #[inline]
    pub(crate) fn civil(self) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt(self.year.cast_signed(), self.month, self.day)
    }

    #[inline]
    pub fn days_since_1970(self) -> i32 {
        self.civil().map_or(0, |date| date.to_epoch_days())
    }
}

impl PlainTime {
    /// A space may stand for the `T`. Comes with the rest of `text`, such as a zone.
    #[inline(always)]
    pub fn read(text: &[u8]) -> Option<(Self, &[u8])> {
        let (head, mut rest) = text.split_first_chunk::<19>()?;
        let [.., b'T' | b' ', _, _, b':', _, _, b':', _, _] = head else { return None };
        let (hour, minute, second) = (pair(head, 11), pair(head, 14), pair(head, 17));
        let date = PlainDate::read(&head[..10]).filter(|_| hour < 24 && minute.max(second) < 60)?;
        let mut time = Self { date, second_of_day: (hour * 60 + minute) * 60 + second, nanos: 0, digits: 0 };
        if let [b'.', after @ ..] = rest {
            let count = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
            time.digits = (1..=9).contains(&count).then_some(count as u8)?;
            let fraction = after[..count].iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
            (time.nanos, rest) = (fraction * 10_u32.pow(9 - count as u32), &after[count..]);
        }
        Some((time, rest))
    }

    /// As if it were in UTC. Further digits are cut off.
    #[inline]
    pub fn micros_since_1970(self) -> i64 {
        let seconds = i64::from(self.date.days_since_1970()) * 86_400 + i64::from(self.second_of_day);
        seconds * 1_000_000 + i64::from(self.nanos / 1000)
    }

    fn civil(self) -> Option<NaiveDateTime> {
        Some(
            self.date.civil()?.and_time(NaiveTime::from_num_seconds_from_midnight_opt(self.second_of_day, self.nanos)?),
        )
    }
}

/// The seconds east of UTC of a zone that is `Z`, or the like of `+05:30`.
#[inline]
pub fn plain_offset(zone: &[u8]) -> Option<i32> {
    match zone {
        b"Z" => Some(0),
        [sign @ (b'+' | b'-'), _, _, b':', _, _] => {
            let (hours, minutes) = (pair(zone, 1), pair(zone, 4));
            let size = (hours < 24 && minutes < 60).then(|| (hours * 60 + minutes).cast_signed() * 60)?;
            Some(if *sign == b'-' { -size } else { size })
        }
        _ => None,
    }
}

/// Reads a date, or a time with `T` or a space. The seconds and the offset may be left out.
pub fn parse(text: &str) -> Option<IsoTime> {
    parse_plain(text).or_else(|| parse_any(text))
}

fn parse_plain(text: &str) -> Option<IsoTime> {
    let (time, zone) = PlainTime::read(text.as_bytes())?;
    if zone.is_empty() {
        return time.civil().map(IsoTime::Local);
    }
    time.civil()?.and_local_timezone(FixedOffset::east_opt(plain_offset(zone)?)?).single().map(IsoTime::Zoned)
}

pub(crate) fn parse_any(text: &str) -> Option<IsoTime> {
    if let Ok(date) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
        return Some(IsoTime::Local(date.into()));
    }
    let (date, clock) = text.split_once([' ', 'T', 't'])?;
    let text = format!("{date}T{}", clock.replace(' ', ""));
    ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"].into_iter().find_map(|format| {
        let zoned = DateTime::parse_from_str(&text, &format!("{format}%#z")).map(IsoTime::Zoned);
        zoned.or_else(|_| NaiveDateTime::parse_from_str(&text, format).map(IsoTime::Local)).ok()
    })
}

/// As `parse`, for text that no database wrote: it may have space around it, and end in `UTC`.
pub fn parse_loosely(text: &str) -> Option<IsoTime> {
    let text = text.trim();
    match text.split_at_checked(text.len().saturating_sub(3)) {
        Some((time, zone)) if zone.eq_ignore_ascii_case("UTC") => parse(&format!("{time}Z")),
        _ => parse(text),
    }
}

/// As `parse`. A time with an offset is turned to UTC, and says so.
pub fn parse_in_utc(text: &str) -> Option<(NaiveDateTime, bool)> {
    parse(text).map(IsoTime::in_utc)
}

/// A time of day without a zone. The seconds may be left out.
pub fn parse_clock(text: &str) -> Option<NaiveTime> {
    ["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok())
}

impl IsoTime {
    /// With whether it had a zone.
    pub fn in_utc(self) -> (NaiveDateTime, bool) {
        match self {
            Self::Local(time) => (time, false),
            Self::Zoned(time) => (time.naive_utc(), true),
        }
    }

    /// A time without an offset is the first with that reading in `zone`. `None` if its clocks skip it.
    pub fn placed_in(self, zone: impl TimeZone) -> Option<DateTime<Utc>> {
        match self {
            Self::Local(time) => Some(time.and_local_timezone(zone).earliest()?.to_utc()),
            Self::Zoned(time) => Some(time.to_utc()),
        }
    }
}

/// With no zone, and no zeros at the end of the fraction.
pub fn spell(time: NaiveDateTime) -> String {
    let fraction = format!(".{:09}", time.nanosecond());
    format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S"), without_last_zeros(&fraction))
}

/// Of a time that ends in its seconds, or in their fraction.
pub fn without_last_zeros(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}
