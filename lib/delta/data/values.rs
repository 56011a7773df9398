//! Values as they are compared, and as the log spells a partition's.

use std::borrow::Cow;

use chrono::DateTime;
use tidepoll_format::parquet::ParquetType;
use tidepoll_record::{Cell, json};

/// Whether `comparable` gives bytes that sort as the values do.
pub fn is_ordered(kind: &ParquetType) -> bool {
    use ParquetType::{Date, Decimal, Integer, Text, Timestamp};
    matches!(kind, Integer { .. } | Decimal { .. } | Date | Timestamp { .. } | Text)
}

/// Appends bytes that are the same for every spelling of a value. `None` if the type has no such value, or it is null.
#[inline]
pub fn comparable(kind: &ParquetType, cell: &Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
    let text = cell.as_text()?;
    let float = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_be_bytes();
    match kind {
        ParquetType::Text | ParquetType::Bytes => out.extend_from_slice(text.as_bytes()),
        ParquetType::Bool => out.push(kind.holds(cell, true).then_some(u8::from(matches!(text, "true" | "1")))?),
        ParquetType::Float => out.extend(float(text.parse::<f32>().ok()?.into())),
        ParquetType::Double => out.extend(float(text.parse().ok()?)),
        ParquetType::List(item) => json::each_item(text)?.try_for_each(|cell| delimited(item, &cell, out))?,
        ParquetType::Map(key, item) => json::each_member(text)?.try_for_each(|(name, cell)| {
            delimited(key, &Cell::Text(name), out)?;
            delimited(item, &cell, out)
        })?,
        ParquetType::Struct(members) => {
            let given = json::members(text)?;
            for (name, member) in members {
                delimited(
                    member,
                    given.iter().find(|(own, _)| own == name).map_or(&Cell::Null, |(_, cell)| cell),
                    out,
                )?;
            }
        }
        _ => out.extend((kind.integer(text)? ^ i128::MIN).to_be_bytes()),
    }
    Some(())
}

/// As `comparable`, for one of several values, which may be null.
#[inline]
pub fn delimited(kind: &ParquetType, cell: &Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    if *cell != Cell::Null {
        comparable(kind, cell, out)?;
        out.push(1);
    }
    out.extend(((out.len() - start) as u32).to_be_bytes());
    Some(())
}

pub fn can_partition(kind: &ParquetType) -> bool {
    is_ordered(kind) || *kind == ParquetType::Bool
}

/// Of a value that fits its type. Equal values get one spelling.
pub fn partition_text<'a>(kind: &ParquetType, text: &'a str) -> Option<Cow<'a, str>> {
    Some(match *kind {
        ParquetType::Bool => if matches!(text, "true" | "1") { "true" } else { "false" }.into(),
        ParquetType::Integer { .. } | ParquetType::Decimal { scale: 0, .. } => kind.integer(text)?.to_string().into(),
        ParquetType::Decimal { scale, .. } => {
            let (value, one, places) = (kind.integer(text)?, 10_u128.pow(scale.into()), usize::from(scale));
            let (sign, size) = (if value < 0 { "-" } else { "" }, value.unsigned_abs());
            format!("{sign}{}.{:0places$}", size / one, size % one).into()
        }
        ParquetType::Date if text.len() != 10 => text.parse::<chrono::NaiveDate>().ok()?.to_string().into(),
        ParquetType::Timestamp { is_utc } => {
            let time = DateTime::from_timestamp_micros(kind.integer(text)?.try_into().ok()?)?;
            time.format(if is_utc { "%Y-%m-%dT%H:%M:%S%.6fZ" } else { "%Y-%m-%d %H:%M:%S%.6f" }).to_string().into()
        }
        _ => text.into(),
    })
}

/// A stored time, or a date, as a column of timestamps spells it. Spark's files and partitions do not tell a zone.
pub fn as_timestamp(text: &str, is_utc: bool) -> String {
    let has_offset = text.get(19..).is_some_and(|rest| rest.contains(['+', '-']));
    let midnight = if text.len() == 10 { "T00:00:00" } else { "" };
    let zone = if is_utc && !has_offset { "Z" } else { "" };
    format!("{}{midnight}{zone}", text.trim_end_matches('Z').replacen(' ', "T", 1))
}
