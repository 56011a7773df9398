//! Reads a cell as a value of a stored type. A type holds a value only if that reads back the same.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, NaiveDate, NaiveDateTime};
use tidepoll_record::{Cell, Kind, json};
use tidepoll_value::time::Form;
use tidepoll_value::{Decimal, Digits, Time};

use super::stored::ParquetType;

impl ParquetType {
    /// `is_declared` says that the cell's own column has this type. Only then is text read as a number or as bytes.
    pub fn holds(&self, cell: &Cell<'_>, is_declared: bool) -> bool {
        let Some(text) = cell.as_text() else { return true };
        let is_number = cell.kind() == Kind::Number;
        match (self, cell) {
            (Self::Text | Self::Json, _) | (Self::Bool, Cell::Bool(_)) => true,
            // SQLite stores its booleans as numbers.
            (Self::Bool, _) => is_declared && matches!(text, "true" | "false" | "1" | "0"),
            (Self::Float | Self::Double, _) if is_declared => text.parse::<f64>().is_ok(),
            (Self::Float | Self::Double, _) if !is_number => matches!(text, "NaN" | "Infinity" | "-Infinity"),
            (Self::Float, _) => text.parse().is_ok_and(|float: f32| is_same_number(&format!("{float:e}"), text)),
            (Self::Double, _) => is_exact_double(text),
            (Self::Integer { .. } | Self::Decimal { .. }, _) => {
                (is_number || is_declared) && self.integer(text).is_some()
            }
            (Self::Date | Self::Timestamp { .. } | Self::UtcClock, _) => self.integer(text).is_some(),
            (Self::Bytes, _) => is_declared && STANDARD.decode(text).is_ok(),
            (Self::List(item), Cell::Json(list)) => {
                json::each_item(list).is_some_and(|mut items| items.all(|cell| item.holds(&cell, is_declared)))
            }
            (Self::Map(key, item), Cell::Json(map)) => json::each_member(map).is_some_and(|mut entries| {
                entries.all(|(name, cell)| key.holds(&Cell::Text(name), is_declared) && item.holds(&cell, is_declared))
            }),
            (Self::Struct(members), Cell::Json(object)) => json::each_member(object).is_some_and(|given| {
                given.enumerate().all(|(index, (name, cell))| {
                    member_named(members, &name, index).is_some_and(|at| members[at].1.holds(&cell, is_declared))
                })
            }),
            (Self::List(_) | Self::Map(..) | Self::Struct(_), _) => false,
        }
    }

    /// The integer that stands for `text` in a column of integers, decimals, dates or timestamps.
    #[inline]
    pub fn integer(&self, text: &str) -> Option<i128> {
        match *self {
            Self::Integer { bits, is_signed } => {
                let range = if is_signed { -(1_i128 << (bits - 1))..1 << (bits - 1) } else { 0..1 << bits };
                unscaled(text, 0).filter(|integer| range.contains(integer))
            }
            Self::Decimal { precision, scale } => {
                unscaled(text, scale).filter(|digits| digits.unsigned_abs() < 10_u128.pow(precision.into()))
            }
            Self::Date => Some(text.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
            Self::Timestamp { is_utc } => micros(text, is_utc).map(i128::from),
            Self::UtcClock => micros(text, true).map(i128::from),
            _ => None,
        }
    }
}

/// The place of a struct's member, which is most `likely` that in the object at hand.
pub fn member_named<T>(members: &[(String, T)], name: &str, likely: usize) -> Option<usize> {
    let is_it = |(own, _): &(String, T)| own == name;
    if members.get(likely).is_some_and(is_it) { Some(likely) } else { members.iter().position(is_it) }
}

fn micros(text: &str, is_utc: bool) -> Option<i64> {
    // `Time` is quicker, but leaves out digits past the microsecond, and knows only the years 1 to 9999.
    if text.len() <= "2026-03-01T08:00:00.000000".len() + usize::from(is_utc)
        && matches!(text.as_bytes().get(10..17), Some([b'T', _, _, b':', _, _, b':']))
        && let Ok(Some(time)) = Time::parse(text)
    {
        return (matches!(time.form, Form::Utc) == is_utc).then_some(time.micros);
    }
    let time = match is_utc {
        true => DateTime::parse_from_rfc3339(text).ok()?.to_utc(),
        false => text.parse::<NaiveDateTime>().ok()?.and_utc(),
    };
    time.timestamp_subsec_nanos().is_multiple_of(1000).then(|| time.timestamp_micros())
}

#[inline]
fn unscaled(number: &str, scale: u8) -> Option<i128> {
    if let Some(short) = Decimal::of_short(number.as_bytes())
        && let Some(zeros) = u32::from(scale).checked_sub(short.scale)
    {
        return if zeros == 0 { Some(short.digits) } else { short.digits.checked_mul(10_i128.pow(zeros)) };
    }
    let (digits, exponent) = significant(number)?;
    let factor = 10_i128.checked_pow(u32::try_from(exponent + i64::from(scale)).ok()?)?;
    let size = if digits.is_empty() { 0 } else { digits.parse::<i128>().ok()?.checked_mul(factor)? };
    Some(if number.starts_with('-') { -size } else { size })
}

/// A number's digits without the zeros at either end, and the power of ten of the last.
pub fn significant(number: &str) -> Option<(String, i64)> {
    let digits = Digits::of(number).filter(|digits| i32::try_from(digits.power()).is_ok())?;
    Some(digits.significant().zip(digits.places()).map(|((_, all), places)| (all, -places)).unwrap_or_default())
}

fn is_same_number(one: &str, other: &str) -> bool {
    Digits::of(one).zip(Digits::of(other)).is_some_and(|(one, other)| one.compare(other).is_eq())
}

/// False if the number would read back as another.
pub fn is_exact_double(number: &str) -> bool {
    let is_short = number.len() <= 15 && !number.contains(['e', 'E']);
    number.parse().is_ok_and(|double: f64| is_short || is_same_number(&format!("{double:e}"), number))
}
