//! The length of an interval that is written as text, to compare it. As in PostgreSQL, a month counts as 30 days.

use crate::time::{DAY, Interval, nanos_of_day};

const DAY_NANOS: i128 = DAY as i128 * 1000;
/// Keeps every sum of lengths within an `i128`.
const MAX_BYTES: usize = 200;

impl Interval {
    /// Its length in nanoseconds.
    pub fn span(self) -> i128 {
        i128::from(self.months) * 30 * DAY_NANOS + i128::from(self.micros) * 1000
    }
}

/// In nanoseconds. It reads PostgreSQL's `1 year 2 mons -3 days +04:05:06`, standard SQL's `1-2` and `-3 04:05:06`, ISO 8601's
/// `P1DT2H`, and what people write, such as `90 minutes` or `1h30m`.
pub(crate) fn nanos_of_interval(text: &str) -> Option<i128> {
    let text = Some(text.trim()).filter(|text| (1..=MAX_BYTES).contains(&text.len()))?;
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    if unsigned == "infinity" {
        return Some(sign * i128::MAX);
    } else if let Some(iso) = unsigned.strip_prefix('P').filter(|iso| !iso.is_empty()) {
        let (date, time) = iso.split_once('T').unwrap_or((iso, ""));
        return Some(sign * (sum(date, "month")? + sum(time, "minute")?));
    }
    standard(unsigned).map(|nanos| sign * nanos).or_else(|| sum(text, "minute"))
}

/// Years and months, or days and a time.
fn standard(text: &str) -> Option<i128> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(i128::from);
    match (text.split_once('-'), text.split_once(' ')) {
        (Some((years, months)), _) => {
            Some((number(years)? * 12 + number(months).filter(|n| *n < 12)?) * 30 * DAY_NANOS)
        }
        (_, Some((days, time))) => Some(number(days)? * DAY_NANOS + clock(time)?),
        _ => None,
    }
}

/// Hours, minutes and perhaps seconds, without a sign. There may be any number of hours.
fn clock(text: &str) -> Option<i128> {
    let (hours, rest) = text.split_once(':')?;
    let rest = Some(rest).filter(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)))?;
    Some(i128::from(hours.parse::<u64>().ok()?) * (DAY_NANOS / 24) + nanos_of_day(&format!("0:{rest}"))?)
}

/// Of amounts with their units, and times. `m` is the unit that the letter M stands for.
fn sum(mut rest: &str, m: &str) -> Option<i128> {
    let mut total = 0;
    while !rest.is_empty() {
        let (sign, unsigned) = rest.strip_prefix('-').map_or((1, rest.trim_start_matches('+')), |rest| (-1, rest));
        let (amount, after) = split_run(unsigned, |sign| sign.is_ascii_digit() || ".:".contains(sign));
        let (unit, after) = split_run(after.trim_start(), |sign| sign.is_ascii_alphabetic());
        total += sign * if unit.is_empty() { clock(amount)? } else { times(amount, unit_nanos(unit, m)?)? };
        rest = after.trim_start_matches([' ', ',']);
    }
    Some(total)
}

fn split_run(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|sign| !belongs(sign)).unwrap_or(text.len()))
}

fn unit_nanos(name: &str, m: &str) -> Option<i128> {
    let name = name.to_ascii_lowercase();
    let name = match name.as_str() {
        "y" => "year",
        "mon" | "mons" => "month",
        "w" => "week",
        "d" => "day",
        "h" | "hr" | "hrs" => "hour",
        "m" => m,
        "s" => "second",
        "ms" => "millisecond",
        "us" => "microsecond",
        long => long,
    };
    Interval::unit(name).map(Interval::span)
}

/// `amount` may have up to nine decimals.
fn times(amount: &str, unit_nanos: i128) -> Option<i128> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let digits: u64 = [whole, fraction].concat().parse().ok().filter(|_| fraction.len() <= 9)?;
    Some(i128::from(digits) * unit_nanos / 10_i128.pow(fraction.len() as u32))
}
