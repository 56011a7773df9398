//! Spells Parquet's values as the SQL source spells a database's.

use std::fmt::Write as _;

use chrono::{Datelike, NaiveDate};
use tidepoll_record::Kind;

const DAY_SECONDS: i64 = 86_400;

pub fn integer(value: impl itoa::Integer, out: &mut String) -> Kind {
    out.push_str(itoa::Buffer::new().format(value));
    Kind::Number
}

pub fn float<T: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(value: T, out: &mut String) -> Kind {
    let wide: f64 = value.into();
    let _ = match wide {
        _ if wide.is_nan() => out.write_str("NaN"),
        _ if wide.is_infinite() => out.write_str(if wide < 0.0 { "-Infinity" } else { "Infinity" }),
        _ if wide == 0.0 || (1e-9..1e21).contains(&wide.abs()) => write!(out, "{value}"),
        _ => write!(out, "{value:e}"),
    };
    if wide.is_finite() { Kind::Number } else { Kind::Text }
}

pub fn half_float(bits: u16, out: &mut String) -> Kind {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f32::from(bits & 1023) / 1024.0);
    let size = match exponent {
        0 => fraction * 2_f32.powi(-14),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1.0 + fraction) * 2_f32.powi(exponent - 15),
    };
    float(if bits >> 15 == 1 { -size } else { size }, out)
}

pub fn decimal(unscaled: i128, scale: usize, out: &mut String) -> Kind {
    with_point(unscaled < 0, itoa::Buffer::new().format(unscaled.unsigned_abs()), scale, out)
}

/// Of a number in two's complement, the highest byte first.
pub fn wide_decimal(bytes: &[u8], scale: usize, out: &mut String) -> Kind {
    let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
    if bytes.len() <= 16 {
        return decimal(
            bytes.iter().fold(-i128::from(is_negative), |value, byte| value << 8 | i128::from(*byte)),
            scale,
            out,
        );
    }
    // The lowest digit first.
    let mut digits = vec![0_u32];
    let mut multiply_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            (*digit, carry) = ((*digit * factor + carry) % 10, (*digit * factor + carry) / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    };
    bytes.iter().for_each(|byte| multiply_add(256, u32::from(if is_negative { !byte } else { *byte })));
    multiply_add(1, is_negative.into());
    let digits: String = digits.iter().rev().filter_map(|digit| char::from_digit(*digit, 10)).collect();
    with_point(is_negative, &digits, scale, out)
}

fn with_point(is_negative: bool, digits: &str, scale: usize, out: &mut String) -> Kind {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend(is_negative.then_some('-'));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
    Kind::Number
}

fn two_digits(before: &str, value: u32, out: &mut String) {
    out.push_str(before);
    out.push(char::from(b'0' + (value / 10 % 10) as u8));
    out.push(char::from(b'0' + (value % 10) as u8));
}

/// False if the day is beyond the calendar, which is how databases store `infinity`.
pub fn date(days: i64, out: &mut String) -> bool {
    let Some(date) = days.try_into().ok().and_then(NaiveDate::from_epoch_days) else {
        out.push_str(if days < 0 { "-infinity" } else { "infinity" });
        return false;
    };
    match u32::try_from(date.year()) {
        Ok(year @ ..10_000) => {
            two_digits("", year / 100, out);
            two_digits("", year, out);
            two_digits("-", date.month(), out);
            two_digits("-", date.day(), out);
        }
        _ => out.push_str(&date.to_string()),
    }
    true
}

/// `ticks` since midnight, of which a second has ten to the power of `digits`.
pub fn time(ticks: u64, digits: u32, out: &mut String) {
    let (seconds, fraction) = (ticks / 10_u64.pow(digits), ticks % 10_u64.pow(digits));
    two_digits("", (seconds / 3600) as u32, out);
    two_digits(":", (seconds / 60 % 60) as u32, out);
    two_digits(":", (seconds % 60) as u32, out);
    if fraction > 0 {
        out.push('.');
        out.push_str(itoa::Buffer::new().format(fraction + 10_u64.pow(digits))[1..].trim_end_matches('0'));
    }
}

/// The days since 1970, and the ticks since midnight.
pub fn split_day(ticks: i64, digits: u32) -> (i64, u64) {
    let day = DAY_SECONDS * 10_i64.pow(digits);
    (ticks.div_euclid(day), ticks.rem_euclid(day) as u64)
}

pub fn day_and_time(days: i64, ticks: u64, digits: u32, is_utc: bool, out: &mut String) {
    if date(days, out) {
        out.push('T');
        time(ticks, digits, out);
        out.extend(is_utc.then_some('Z'));
    }
}

pub fn uuid(bytes: &[u8], out: &mut String) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
}

/// As ISO 8601 has it, in seconds, of which `ticks` has so many `digits` after the point.
pub fn duration(ticks: i64, digits: usize, out: &mut String) {
    out.push_str("PT");
    decimal(ticks.into(), digits, out);
    if digits > 0 {
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
    }
    out.push('S');
}

/// Months, days and milliseconds, as an ISO 8601 duration.
pub fn interval(bytes: &[u8], out: &mut String) -> Option<()> {
    let [months, days, millis] = <[[u8; 4]; 3]>::try_from(bytes.as_chunks::<4>().0).ok()?.map(u32::from_le_bytes);
    write!(out, "P{months}M{days}DT{}S", f64::from(millis) / 1000.0).ok()
}
