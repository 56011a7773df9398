//! Spells Parquet's values as the SQL source spells a database's.

use std::io::Write as _;

use chrono::{Datelike, NaiveDate};
use tidepoll_record::Kind;

const DAY_SECONDS: i64 = 86_400;

#[inline]
pub fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) -> Kind {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    Kind::Number
}

pub fn float<T: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(value: T, out: &mut Vec<u8>) -> Kind {
    let wide: f64 = value.into();
    let _ = match wide {
        _ if wide.is_nan() => out.write_all(b"NaN"),
        _ if wide.is_infinite() => write!(out, "{}Infinity", if wide < 0.0 { "-" } else { "" }),
        _ if wide == 0.0 || (1e-9..1e21).contains(&wide.abs()) => write!(out, "{value}"),
        _ => write!(out, "{value:e}"),
    };
    if wide.is_finite() { Kind::Number } else { Kind::Text }
}

/// As `float`, but quicker for a number of few digits, such as an amount of money.
#[inline]
pub fn double(value: f64, out: &mut Vec<u8>) -> Kind {
    // No two decimals of up to 15 digits are read as the same double, so one that gives `value` is its shortest spelling.
    let millionths = (value.abs() * 1e6 + 0.5) as i64;
    if !(1..1_000_000_000_000_000).contains(&millionths) || millionths as f64 / 1e6 != value.abs() {
        return float(value, out);
    }
    out.extend((value < 0.0).then_some(b'-'));
    integer(millionths / 1_000_000, out);
    fraction(millionths.cast_unsigned() % 1_000_000, 6, out);
    Kind::Number
}

/// The point and so many `digits`, without the zeros at the end.
#[inline]
fn fraction(value: u64, digits: u32, out: &mut Vec<u8>) {
    if value > 0 {
        let point = out.len();
        integer(value + 10_u64.pow(digits), out);
        out[point] = b'.';
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub fn half_float(bits: u16, out: &mut Vec<u8>) -> Kind {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f32::from(bits & 1023) / 1024.0);
    let size = match exponent {
        0 => fraction * 2_f32.powi(-14),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1.0 + fraction) * 2_f32.powi(exponent - 15),
    };
    float(if bits >> 15 == 1 { -size } else { size }, out)
}

pub fn decimal(unscaled: i128, scale: usize, out: &mut Vec<u8>) -> Kind {
    with_point(unscaled < 0, itoa::Buffer::new().format(unscaled.unsigned_abs()), scale, out)
}

/// Of a number in two's complement, the highest byte first.
pub fn wide_decimal(bytes: &[u8], scale: usize, out: &mut Vec<u8>) -> Kind {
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

fn with_point(is_negative: bool, digits: &str, scale: usize, out: &mut Vec<u8>) -> Kind {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend(is_negative.then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
        out.extend_from_slice(fraction.as_bytes());
    }
    Kind::Number
}

#[inline]
fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8]
}

/// False if the day is beyond the calendar, which is how databases store `infinity`.
pub fn date(days: i64, out: &mut Vec<u8>) -> bool {
    let Some(date) = days.try_into().ok().and_then(NaiveDate::from_epoch_days) else {
        out.extend_from_slice(if days < 0 { "-infinity" } else { "infinity" }.as_bytes());
        return false;
    };
    match u32::try_from(date.year()) {
        Ok(year @ ..10_000) => {
            let [[a, b], [c, d], [e, f], [g, h]] = [year / 100, year, date.month(), date.day()].map(two_digits);
            out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
        }
        _ => out.extend_from_slice(date.to_string().as_bytes()),
    }
    true
}

/// `ticks` since midnight, of which a second has ten to the power of `digits`.
pub fn time(ticks: u64, digits: u32, out: &mut Vec<u8>) {
    let (seconds, rest) = (ticks / 10_u64.pow(digits), ticks % 10_u64.pow(digits));
    let [[a, b], [c, d], [e, f]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|it| two_digits(it as u32));
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    fraction(rest, digits, out);
}

/// The days since 1970, and the ticks since midnight.
#[inline]
pub fn split_day(ticks: i64, digits: u32) -> (i64, u64) {
    let day = DAY_SECONDS * 10_i64.pow(digits);
    (ticks.div_euclid(day), ticks.rem_euclid(day) as u64)
}

pub fn day_and_time(days: i64, ticks: u64, digits: u32, is_utc: bool, out: &mut Vec<u8>) {
    if date(days, out) {
        out.push(b'T');
        time(ticks, digits, out);
        out.extend(is_utc.then_some(b'Z'));
    }
}

pub fn uuid(bytes: &[u8], out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
}

/// As ISO 8601 has it, in seconds, of which `ticks` has so many `digits` after the point.
pub fn duration(ticks: i64, digits: u32, out: &mut Vec<u8>) {
    let (size, second) = (ticks.unsigned_abs(), 10_u64.pow(digits));
    let _ = write!(out, "PT{}{}", if ticks < 0 { "-" } else { "" }, size / second);
    fraction(size % second, digits, out);
    out.push(b'S');
}

/// Months, days and milliseconds, as an ISO 8601 duration.
pub fn interval(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [months, days, millis] = <[[u8; 4]; 3]>::try_from(bytes.as_chunks::<4>().0).ok()?.map(u32::from_le_bytes);
    write!(out, "P{months}M{days}DT{}S", f64::from(millis) / 1000.0).ok()
}
