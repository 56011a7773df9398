//! The values of a watermark column: how they are read from people, and how they sort.

use chrono::{NaiveDateTime, TimeDelta, Timelike};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::values::{iso, number, parse_time, unhex};
use tidepoll_database::{Type, Value};
use tidepoll_record::Kind;
use tidepoll_store::codec::pack;
use tidepoll_value::Digits;
use tidepoll_value::iso::without_last_zeros;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scale {
    Number,
    Time,
    Bytes,
    /// Only the server knows the order: text under a collation, a UUID, and the like.
    Opaque,
}

impl Scale {
    pub fn of(kind: &Type) -> Option<Self> {
        match kind {
            Type::Number | Type::Float | Type::Single => Some(Self::Number),
            Type::Date | Type::Timestamp | Type::Zoned => Some(Self::Time),
            Type::Bytes => Some(Self::Bytes),
            Type::Text | Type::Other => Some(Self::Opaque),
            Type::Bool | Type::Json | Type::Array(..) => None,
        }
    }

    /// For SQLite, whose columns say little.
    pub fn like(sample: &Value) -> Self {
        match sample {
            Value::Number(_) => Self::Number,
            Value::Bytes(_) => Self::Bytes,
            Value::Text(text) if text.get(4..5) == Some("-") && parse_time(text).is_some() => Self::Time,
            _ => Self::Opaque,
        }
    }

    /// Bytes that no other value's start with. Unless the scale is opaque, they sort as the values do.
    pub fn order(self, value: &Value) -> Vec<u8> {
        match (self, value) {
            (Self::Number, Value::Number(text)) => order_number(text),
            (Self::Time, Value::Text(text)) => order_time(text),
            (Self::Bytes, Value::Bytes(_)) => [value.to_string().as_bytes(), &[0]].concat(),
            (Self::Opaque, _) => pack(value),
            // NaN and infinity.
            _ => [&[if value.to_string().starts_with('-') { 0 } else { 4 }][..], &pack(value)].concat(),
        }
    }

    /// Reads `start_after`, the value of a reset, or a part of a key.
    pub fn parse(self, text: &str, kind: &Type) -> Result<Value> {
        let wrong = |wanted| Error::invalid(format!("\"{text}\" is not {wanted}"));
        let mut spelled = String::new();
        match self {
            Self::Opaque => Ok(Value::Text(text.to_owned())),
            Self::Number if number(text.trim(), &mut spelled) == Kind::Number => Ok(Value::Number(spelled)),
            Self::Number => Err(wrong("a number")),
            Self::Bytes => {
                text.strip_prefix("0x").and_then(unhex).map(Value::Bytes).ok_or_else(|| wrong("bytes such as 0x07d1"))
            }
            Self::Time => match parse_time(text.trim()) {
                Some((time, _)) => Ok(time_value(time, kind)),
                None => Err(wrong("a time such as 2026-03-01T09:00:00")),
            },
        }
    }
}

pub fn time_value(time: NaiveDateTime, kind: &Type) -> Value {
    Value::Text(match kind {
        Type::Date => time.date().to_string(),
        Type::Zoned => iso(time) + "Z",
        _ => iso(time),
    })
}

/// When the clock has left `value` behind, even for a writer that cuts its times to seconds, hours or days.
pub fn end_of_tie(value: &Value) -> Option<NaiveDateTime> {
    let (time, _) = parse_time(&value.to_string())?;
    time.checked_add_signed(match (time.num_seconds_from_midnight(), time.second(), time.nanosecond()) {
        (0, _, 0) => TimeDelta::days(1),
        (_, 0, 0) => TimeDelta::hours(1),
        _ => TimeDelta::seconds(1),
    })
}

/// The sign, the power of ten, then the digits. A negative number's bytes are inverted.
fn order_number(text: &str) -> Vec<u8> {
    let Some((power, digits)) = Digits::of(text).and_then(Digits::significant) else { return vec![2] };
    let power = power.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let power = (power.cast_unsigned() ^ (1 << 31)).to_be_bytes();
    let mut bytes = [&[3][..], &power, digits.as_bytes(), &[0]].concat();
    if text.starts_with('-') {
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
        bytes[0] = 1;
    }
    bytes
}

fn order_time(text: &str) -> Vec<u8> {
    let text = without_last_zeros(text.trim_end_matches('Z'));
    let era = match text.as_bytes() {
        [b'-', ..] => 0,
        [.., b'B', b'C'] => 1,
        [_, _, _, _, b'-', ..] => 2,
        _ => 3,
    };
    [&[era], text.as_bytes(), &[0]].concat()
}

#[cfg(test)]
#[path = "tests/scale.rs"]
mod tests;
