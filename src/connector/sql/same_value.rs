//! Tells whether a table holds the value that a sink would give it, however each is spelled: `1.50` is `1.5`.
//!
//! Both are brought to one spelling, which only serves to compare and to hash. `None` is NULL.

use chrono::{NaiveDateTime, TimeDelta, Timelike};
use tidepoll_database::values::{decode_text, hex, iso, number, parse_time};
use tidepoll_database::write::convert::Given;
use tidepoll_database::write::destination::{Destination, TargetColumn};
use tidepoll_database::write::exact::rounded;
use tidepoll_database::write::quirk::Quirk;
use tidepoll_database::{Raw, Type, Value};
use tidepoll_record::{Cell, DataType, Kind, json};
use tidepoll_value::iso::{parse_clock, without_last_zeros};

use super::source::scale::Scale;

/// What a database does with the decimals of a second that a column lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExtraDigits {
    Cut,
    Rounded,
    /// To the microsecond as a float, which takes a tie either way.
    RoundedAsFloat,
}

/// Spells the values of one column.
#[derive(Clone, Copy)]
pub struct Speller<'a> {
    column: &'a TargetColumn,
    extra_digits: ExtraDigits,
}

impl<'a> Speller<'a> {
    pub fn of(destination: &'a Destination, column: usize) -> Self {
        let extra_digits = match destination.database {
            _ if destination.capacity.cuts_seconds => ExtraDigits::Cut,
            "postgres" => ExtraDigits::RoundedAsFloat,
            _ => ExtraDigits::Rounded,
        };
        Self { column: &destination.columns[column], extra_digits }
    }

    pub fn given(self, given: &Given<'_>) -> Option<String> {
        Some(match given {
            Given::Null => return None,
            Given::Bytes(bytes) => self.bytes(bytes),
            Given::Number(number) if self.column.habits.keeps_any_type => exact(number),
            Given::Text(text) | Given::Number(text) => self.text(text),
        })
    }

    pub fn stored(self, raw: Raw<'_>) -> Option<String> {
        let (is_bytes, keeps_any_type) = (self.column.declared.kind == Type::Bytes, self.column.habits.keeps_any_type);
        Some(match raw {
            Raw::Null => return None,
            Raw::Blob(bytes) => self.bytes(bytes),
            Raw::Number(number) if keeps_any_type => exact(&String::from_utf8_lossy(number)),
            // PostgreSQL has spelled them as `bytes` does.
            Raw::Text(spelled) if is_bytes && !keeps_any_type => String::from_utf8_lossy(spelled).into_owned(),
            Raw::Text(text) | Raw::Number(text) => self.text(&String::from_utf8_lossy(text)),
        })
    }

    fn bytes(self, bytes: &[u8]) -> String {
        let length = if let Some(Quirk::PadsBytes(length)) = self.column.habits.quirk { length } else { 0 };
        format!("\\x{}{}", hex(bytes), "00".repeat(length.saturating_sub(bytes.len())))
    }

    fn text(self, text: &str) -> String {
        let (declared, habits) = (&self.column.declared, self.column.habits);
        match (&declared.column_type.data, &declared.kind) {
            (_, Type::Bytes) if !habits.keeps_any_type => self.bytes(text.as_bytes()),
            (DataType::Text { .. }, _) if matches!(habits.quirk, Some(Quirk::PadsText | Quirk::TrimsText)) => {
                text.trim_end_matches(' ').to_owned()
            }
            _ if declared.spelling == "money" => {
                scalar(&text.replace(['$', ','], ""), &DataType::Decimal(Some((19, 2))), self.extra_digits)
            }
            (DataType::Array(item), kind) => {
                let mut items = String::new();
                let is_list = decode_text(text, kind, &mut items) == Kind::Json && is_json(&items);
                if is_list { self.items(&Cell::Json(&items), item) } else { text.to_owned() }
            }
            // SQLite keeps a time's text, so two spellings are two keys.
            (DataType::Any, Type::Timestamp) if !self.column.is_key && parse_time(text).is_some() => {
                scalar(text, &DataType::Timestamp { digits: 9 }, self.extra_digits)
            }
            (DataType::Any, _) if habits.has_only_64_bits => exact(text),
            (data, _) => scalar(text, data, self.extra_digits),
        }
    }

    fn items(self, cell: &Cell<'_>, item: &DataType) -> String {
        match cell {
            _ if *item == DataType::Json => nested(cell),
            Cell::Json(items) => {
                let items = json::each_item(items).into_iter().flatten().map(|cell| self.items(&cell, item));
                format!("{:?}", items.collect::<Vec<_>>())
            }
            _ => format!("{:?}", cell.as_text().map(|text| scalar(text, item, self.extra_digits))),
        }
    }
}

/// Whether two texts are one value as JSON.
pub fn is_same_json(one: &str, other: &str) -> bool {
    let spelled = |text| scalar(text, &DataType::Json, ExtraDigits::Cut);
    spelled(one) == spelled(other)
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn scalar(text: &str, data: &DataType, extra_digits: ExtraDigits) -> String {
    let is_among = |words: [&str; 5]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    let spelled = match *data {
        DataType::Bool if is_among(["t", "true", "y", "yes", "on"]) => Some(exact("1")),
        DataType::Bool if is_among(["f", "false", "n", "no", "off"]) => Some(exact("0")),
        DataType::Decimal(Some((_, scale))) => Some(exact(rounded(text, scale.into()).as_deref().unwrap_or(text))),
        DataType::Bool | DataType::Integer { .. } | DataType::Decimal(None) => Some(exact(text)),
        // The sum makes -0 into 0.
        DataType::Float { bits: 32 } => text.trim().parse::<f32>().ok().map(|float| format!("{:e}", float + 0.0)),
        DataType::Float { .. } => text.trim().parse::<f64>().ok().map(|float| format!("{:e}", float + 0.0)),
        DataType::Date => parse_time(text).map(|(time, _)| time.date().to_string()),
        DataType::Timestamp { digits } | DataType::Zoned { digits } => Some(match parse_time(text) {
            Some((time, _)) => iso(with_digits(time, digits, extra_digits)),
            None => without_last_zeros(text).replacen('T', " ", 1),
        }),
        DataType::Time { digits } => Some(match parse_clock(text) {
            Some(time) => with_digits(NaiveDateTime::new(Default::default(), time), digits, extra_digits).to_string(),
            None => without_last_zeros(text).to_owned(),
        }),
        DataType::Uuid => Some(text.replace(['-', '{', '}'], "").to_ascii_lowercase()),
        DataType::Json if is_json(text) => json::cell(text.trim()).map(|cell| nested(&cell)),
        DataType::Text { max_chars: Some(most) } if text.ends_with(' ') => {
            let (kept, over) = text.split_at(text.char_indices().nth(most as usize).map_or(text.len(), |(at, _)| at));
            over.bytes().all(|byte| byte == b' ').then(|| kept.to_owned())
        }
        _ => None,
    };
    spelled.unwrap_or_else(|| text.to_owned())
}

/// The time as a column with so many decimals of a second keeps it.
fn with_digits(time: NaiveDateTime, digits: u8, extra_digits: ExtraDigits) -> NaiveDateTime {
    let (nanos, unit) = (i64::from(time.nanosecond()), 10_i64.pow(9_u32.saturating_sub(digits.into())));
    let kept = match extra_digits {
        ExtraDigits::Cut => nanos,
        ExtraDigits::Rounded => nanos + unit / 2,
        ExtraDigits::RoundedAsFloat => (nanos as f64 / 1e9 * 1e6).round_ties_even() as i64 * 1000 + unit / 2,
    };
    time.checked_add_signed(TimeDelta::nanoseconds(kept / unit * unit - nanos)).unwrap_or(time)
}

/// What is no number stays as it is.
fn exact(text: &str) -> String {
    let mut spelled = String::new();
    if number(text.trim(), &mut spelled) == Kind::Number {
        format!("#{}", hex(&Scale::Number.order(&Value::Number(spelled))))
    } else {
        text.to_owned()
    }
}

/// JSON with its members in order.
fn nested(cell: &Cell<'_>) -> String {
    match cell {
        Cell::Json(object) if object.starts_with('{') => {
            let members = json::members(object).unwrap_or_default();
            let mut members: Vec<String> =
                members.iter().map(|(name, cell)| format!("{name:?}:{}", nested(cell))).collect();
            members.sort();
            format!("{{{}}}", members.join(","))
        }
        Cell::Json(items) => {
            let items: Vec<String> = json::each_item(items).into_iter().flatten().map(|item| nested(&item)).collect();
            format!("[{}]", items.join(","))
        }
        Cell::Number(number) => exact(number),
        Cell::Text(text) => format!("{text:?}"),
        Cell::Null | Cell::Bool(_) => cell.as_text().unwrap_or("null").to_owned(),
    }
}

#[cfg(test)]
#[path = "tests/same_value.rs"]
mod tests;
