//! Dates and times as people type them, to ISO 8601. Day and month are never guessed.

use std::fmt::Write as _;

use chrono::format::{self, Item, Parsed, StrftimeItems};
use chrono::{Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Weekday};

use crate::error::{Refusal, ValueError};
use crate::iso::{PlainDate, PlainTime};

const NOT_A_DATE: Refusal = Refusal("is not a date", "fix the value, or give its pattern, such as \"date:%d.%m.%Y\"");
const NOT_A_TIME: Refusal = Refusal(
    "has a time or a zone that cannot be read",
    "fix the value, or give its pattern, such as \"timestamp:%d.%m.%Y %H:%M\"",
);
const AMBIGUOUS: Refusal = Refusal(
    "could have the day or the month first",
    "give its pattern, such as \"date:%d/%m/%Y\" or \"date:%m/%d/%Y\"",
);
const SHORT_YEAR: Refusal =
    Refusal("has no year of four digits", "give its pattern with %y, such as \"date:%d.%m.%y\"");

#[derive(Clone)]
pub struct Pattern(Vec<Item<'static>>);

struct Moment {
    local: NaiveDateTime,
    /// How many digits of a second were given.
    precision: usize,
    offset_seconds: Option<i32>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, ValueError> {
        let invalid = |cause: &str| {
            ValueError::new(format!("the pattern {pattern:?} {cause}"))
                .with_help("write %Y for the year, %m the month, %d the day, and %H:%M:%S the time")
        };
        if pattern.contains("%Z") {
            return Err(invalid("has %Z, but a zone's name does not say its offset; use %z"));
        }
        let items = StrftimeItems::new(pattern).parse_to_owned().map_err(|_| invalid("cannot be read"))?;
        let (pattern, mut sample) = (Self(items), String::new());
        let moment = chrono::DateTime::UNIX_EPOCH + TimeDelta::days(20_513);
        // Some fields can only be parsed, and then there is no sample to try.
        let has_sample = write!(sample, "{}", moment.format_with_items(pattern.0.iter())).is_ok();
        if has_sample && pattern.read(&sample).is_none() {
            return Err(invalid("does not give a whole date"));
        }
        Ok(pattern)
    }

    fn read(&self, text: &str) -> Option<Moment> {
        let mut parsed = Parsed::new();
        format::parse(&mut parsed, text, self.0.iter()).ok()?;
        if parsed.timestamp().is_none() && parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        if parsed.timestamp().is_none() && parsed.minute().is_none() {
            parsed.set_minute(0).ok()?;
        }
        let offset_seconds = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = parsed.to_naive_datetime_with_offset(offset_seconds.unwrap_or(0)).ok()?;
        let precision = (0..9).step_by(3).find(|digits| local.nanosecond() % 10_u32.pow(9 - digits) == 0).unwrap_or(9);
        // %Y would take "26" for the year 26.
        (1000..=9999).contains(&local.year()).then_some(Moment { local, precision: precision as usize, offset_seconds })
    }
}

pub fn date(text: &str, pattern: Option<&Pattern>, out: &mut String) -> Result<(), Refusal> {
    if pattern.is_none() && is_plain_date(text) {
        out.push_str(text);
        return Ok(());
    }
    let moment = read(text, pattern)?;
    if pattern.is_none() && moment.local.time() != NaiveTime::MIN {
        return Err(Refusal(
            "has a time of day",
            "cast it to timestamp, or give a pattern for the date that includes the time",
        ));
    }
    let _ = write!(out, "{:?}", moment.local.date());
    Ok(())
}

/// In UTC with `Z` if the text has a zone, and as it is if not.
pub fn timestamp(text: &str, pattern: Option<&Pattern>, out: &mut String) -> Result<(), Refusal> {
    if pattern.is_none() && is_iso_timestamp(text) {
        out.extend([&text[..10], "T", &text[11..]]);
        return Ok(());
    }
    let Moment { local, precision, offset_seconds } = read(text, pattern)?;
    let shifted = local.checked_sub_signed(TimeDelta::seconds(offset_seconds.unwrap_or(0).into())).ok_or(NOT_A_TIME)?;
    let _ = write!(out, "{:?}", shifted.with_nanosecond(0).ok_or(NOT_A_TIME)?);
    if precision > 0 {
        let _ = write!(out, ".{:0precision$}", shifted.nanosecond() % 1_000_000_000 / 10_u32.pow(9 - precision as u32));
    }
    out.extend(offset_seconds.map(|_| 'Z'));
    Ok(())
}

#[inline]
pub fn is_plain_date(text: &str) -> bool {
    PlainDate::read(text.as_bytes()).is_some()
}

#[inline]
pub fn is_plain_timestamp(text: &str) -> bool {
    is_iso_timestamp(text) && text.as_bytes()[10] == b'T'
}

/// Whether `text` is as it would be written, but perhaps for a space before the time.
#[inline]
fn is_iso_timestamp(text: &str) -> bool {
    matches!(PlainTime::read(text.as_bytes()), Some((_, b"" | b"Z")))
}

fn read(text: &str, pattern: Option<&Pattern>) -> Result<Moment, Refusal> {
    let Some(pattern) = pattern else { return read_freely(text) };
    pattern.read(text).ok_or(Refusal("does not fit the pattern, or is no real date", "fix the value or the pattern"))
}

fn read_freely(text: &str) -> Result<Moment, Refusal> {
    let Some(colon) = text.find(':') else {
        return Ok(Moment { local: day(text)?.into(), precision: 0, offset_seconds: None });
    };
    let before = text[..colon].trim_end_matches(|character: char| character.is_ascii_digit());
    let date = before.trim_end().trim_end_matches(" at");
    let date =
        date.strip_suffix(['T', 't']).filter(|date| date.ends_with(|last: char| last.is_ascii_digit())).unwrap_or(date);
    let date = day(date)?;
    let (time, precision, offset_seconds) = time_of_day(&text[before.len()..]).ok_or(NOT_A_TIME)?;
    Ok(Moment { local: date.and_time(time), precision, offset_seconds })
}

fn day(text: &str) -> Result<NaiveDate, Refusal> {
    if let Some(date) = PlainDate::read(text.as_bytes()).and_then(PlainDate::civil) {
        return Ok(date);
    }
    let (mut numbers, mut named_month) = (Vec::with_capacity(3), None);
    for word in text.split([' ', '\u{a0}', '-', '/', '.', ',', '年', '月', '日']).filter(|word| !word.is_empty()) {
        let digits = ["st", "nd", "rd", "th"].iter().find_map(|ending| word.strip_suffix(ending)).unwrap_or(word);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            numbers.push(digits);
        } else if word.parse::<Weekday>().is_err() && word != "of" {
            let month: Month =
                if word.eq_ignore_ascii_case("sept") { "sep" } else { word }.parse().map_err(|_| NOT_A_DATE)?;
            if named_month.replace(month.number_from_month()).is_some() {
                return Err(NOT_A_DATE);
            }
        }
    }
    let number = |digits: &str| digits.parse::<u32>().map_err(|_| NOT_A_DATE);
    let (year, month, day) = match (named_month, &numbers[..]) {
        (Some(month), [year, day] | [day, year]) if year.len() == 4 => (*year, month, number(day)?),
        (None, [year, month, day]) if year.len() == 4 => (*year, number(month)?, number(day)?),
        (None, [packed]) if packed.len() == 8 && ["19", "20"].contains(&&packed[..2]) => {
            (&packed[..4], number(&packed[4..6])?, number(&packed[6..])?)
        }
        (None, [first, second, year]) if year.len() == 4 => match (number(first)?, number(second)?) {
            (first @ 1..=12, second @ 1..=12) if first != second => return Err(AMBIGUOUS),
            (first, second) => (*year, first.min(second), first.max(second)),
        },
        (Some(_), [_, _]) | (None, [_, _, _]) => return Err(SHORT_YEAR),
        _ => return Err(NOT_A_DATE),
    };
    NaiveDate::from_ymd_opt(number(year)?.cast_signed(), month, day).ok_or(NOT_A_DATE)
}

/// The time, the number of digits in its fraction of a second, and its offset.
pub fn time_of_day(text: &str) -> Option<(NaiveTime, usize, Option<i32>)> {
    let (clock, rest) =
        text.split_at(text.find(|character: char| !"0123456789:.,".contains(character)).unwrap_or(text.len()));
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let mut parts = clock.split(':').map(|part| part.parse::<u32>().ok().filter(|_| part.len() <= 2));
    let (mut hour, minute, second) = (parts.next()??, parts.next()??, parts.next());
    if parts.next().is_some() || fraction.len() > 9 || (second.is_none() && !fraction.is_empty()) {
        return None;
    }
    let nanoseconds =
        if fraction.is_empty() { 0 } else { fraction.parse::<u32>().ok()? * 10_u32.pow(9 - fraction.len() as u32) };

    let mut rest = rest.trim();
    for (name, start) in [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)] {
        if rest.get(..name.len()).is_some_and(|found| found.eq_ignore_ascii_case(name)) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + start)?;
            rest = rest[name.len()..].trim_start();
            break;
        }
    }
    let offset_seconds = if rest.is_empty() { None } else { Some(offset(rest)?) };
    Some((
        NaiveTime::from_hms_nano_opt(hour, minute, second.unwrap_or(Some(0))?, nanoseconds)?,
        fraction.len(),
        offset_seconds,
    ))
}

/// Names such as CST are left out, since each stands for several zones.
fn offset(zone: &str) -> Option<i32> {
    let zone = ["Z", "z", "UTC", "GMT"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    let Some(digits) = zone.strip_prefix(['+', '-']) else { return zone.is_empty().then_some(0) };
    let packed = || digits.split_at_checked(2).filter(|_| digits.len() == 4);
    let (hours, minutes) = digits.split_once(':').or_else(packed).unwrap_or((digits, "0"));
    let (hours, minutes) = (i32::from(hours.parse::<u8>().ok()?), i32::from(minutes.parse::<u8>().ok()?));
    (hours < 24 && minutes < 60).then_some((hours * 60 + minutes) * if zone.starts_with('-') { -60 } else { 60 })
}
