//! How two watermarks from an API compare: as numbers with every digit, else as times, else as text.

use std::cmp::Ordering;

use chrono::{DateTime, TimeDelta, Utc};
use tidepoll_value::{Digits, iso};

pub fn compare(a: &str, b: &str) -> Ordering {
    if let (Some(a), Some(b)) = (number(a), number(b)) {
        return a.compare(b);
    }
    match time(a).zip(time(b)) {
        Some(((a, _), (b, _))) => a.cmp(&b),
        None => a.cmp(b),
    }
}

/// Whether it makes sense to compare the two: both are numbers, both times, or both neither.
pub fn alike(a: &str, b: &str) -> bool {
    let kind = |text| (number(text).is_some(), time(text).is_some());
    kind(a) == kind(b)
}

pub fn is_plain_text(value: &str) -> bool {
    alike(value, "")
}

/// Whether `value` is a higher watermark than `mark`. Stray text such as "unknown" never beats a number or a time.
pub fn follows(value: &str, mark: &str) -> bool {
    if alike(value, mark) { compare(value, mark).is_gt() } else { is_plain_text(mark) }
}

pub fn is_zoned_time(value: &str) -> bool {
    number(value).is_none() && time(value).is_some_and(|(_, zoned)| zoned)
}

/// A watermark from the future would hide every record up to then.
pub fn is_future(value: &str, now: DateTime<Utc>) -> bool {
    // No zone is more than 14 hours ahead of UTC.
    time(value).is_some_and(|(time, zoned)| time > now + TimeDelta::hours(if zoned { 0 } else { 14 }))
}

/// The time, taken as UTC unless it has a zone, and whether it has one.
fn time(text: &str) -> Option<(DateTime<Utc>, bool)> {
    let of_mail = || Some((DateTime::parse_from_rfc2822(text).ok()?.to_utc(), true));
    iso::parse_loosely(text)
        .map(iso::IsoTime::in_utc)
        .map(|(time, has_zone)| (time.and_utc(), has_zone))
        .or_else(of_mail)
}

/// An ID such as `+4930123` or `12e45678` is none.
fn number(text: &str) -> Option<Digits<'_>> {
    Digits::of(text).filter(|it| !text.starts_with('+') && !it.whole.is_empty() && i16::try_from(it.power()).is_ok())
}

#[cfg(test)]
#[path = "tests/order.rs"]
mod tests;
