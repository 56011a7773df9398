//! How two watermarks from an API compare: as numbers with every digit, else as times, else as text.

use std::cmp::Ordering;

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};

pub fn compare(a: &str, b: &str) -> Ordering {
    if let (Some(a), Some(b)) = (Number::parse(a), Number::parse(b)) {
        let size = (a.exponent, &a.digits).cmp(&(b.exponent, &b.digits));
        return a.sign.cmp(&b.sign).then(if a.sign < 0 { size.reverse() } else { size });
    }
    match time(a).zip(time(b)) {
        Some(((a, _), (b, _))) => a.cmp(&b),
        None => a.cmp(b),
    }
}

/// Whether it makes sense to compare the two: both are numbers, both times, or both neither.
pub fn alike(a: &str, b: &str) -> bool {
    let kind = |text| (Number::parse(text).is_some(), time(text).is_some());
    kind(a) == kind(b)
}

pub fn is_plain_text(value: &str) -> bool {
    alike(value, "")
}

/// Whether `value` is a higher watermark than `mark`. Stray text such as "unknown" never beats a number or a time.
pub fn follows(value: &str, mark: &str) -> bool {
    if alike(value, mark) { compare(value, mark).is_gt() } else { is_plain_text(mark) }
}

/// A watermark from the future would hide every record up to then.
pub fn is_future(value: &str, now: DateTime<Utc>) -> bool {
    // No zone is more than 14 hours ahead of UTC.
    time(value).is_some_and(|(time, zoned)| time > now + TimeDelta::hours(if zoned { 0 } else { 14 }))
}

/// The time, taken as UTC unless it has a zone, and whether it has one.
fn time(text: &str) -> Option<(DateTime<Utc>, bool)> {
    let zoned = text.parse::<DateTime<Utc>>().or_else(|_| DateTime::parse_from_rfc2822(text).map(|time| time.to_utc()));
    if let Ok(time) = zoned {
        return Some((time, true));
    }
    let plain = text.replacen(' ', "T", 1).parse::<NaiveDateTime>();
    Some((plain.or_else(|_| text.parse::<NaiveDate>().map(NaiveDateTime::from)).ok()?.and_utc(), false))
}

/// `sign` × 0.`digits` × 10^`exponent`, with no zero at either end of the digits.
struct Number {
    sign: i8,
    exponent: i64,
    digits: String,
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if whole.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        let exponent = i64::from(power.parse::<i16>().ok()?) + significant.len() as i64 - fraction.len() as i64;
        Some(match significant.trim_end_matches('0') {
            "" => Self { sign: 0, exponent: 0, digits: String::new() },
            digits => Self { sign, exponent, digits: digits.to_owned() },
        })
    }
}

#[cfg(test)]
#[path = "tests/order.rs"]
mod tests;
