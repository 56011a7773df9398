//! What the log says of a file's values, so that readers can pass it over. A bound that is too tight would hide rows, so
//! one that a reader may round is left out.

use chrono::{DateTime, Datelike};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidepoll_format::parquet::{Bounds, ParquetType};
use tidepoll_record::Cell;

use super::values::{as_timestamp, comparable, is_ordered};
use crate::log::actions::Add;
use crate::shape::Column;

/// As other writers do.
const DESCRIBED_COLUMNS: usize = 32;
const MAX_TEXT_BYTES: usize = 256;
/// A reader may take a decimal for a float.
const MAX_DIGITS: usize = 15;

pub fn key_of(kind: &ParquetType, text: &str) -> Option<Vec<u8>> {
    let mut key = Vec::new();
    comparable(kind, &Cell::text(text), &mut key).map(|()| key)
}

/// `groups` has the bounds of each row group.
pub fn describe(columns: &[Column], groups: &[Vec<Bounds>], rows: u64) -> String {
    let (mut least, mut most, mut nulls) = (Map::new(), Map::new(), Map::new());
    for column in columns.iter().take(DESCRIBED_COLUMNS).filter(|column| !column.kind.is_nested()) {
        let own = || groups.iter().flatten().filter(|bounds| bounds.column.as_ref() == Some(&column.name));
        if let Some(count) = own().map(|bounds| bounds.nulls).sum::<Option<u64>>() {
            nulls.insert(column.name.clone(), count.into());
        }
        let keyed = |text: &String| Some((key_of(&column.kind, text)?, text.clone()));
        let range = |bounds: &Bounds| bounds.range.as_ref().and_then(|(low, high)| keyed(low).zip(keyed(high)));
        let ranges: Option<Vec<_>> = own().filter(|bounds| bounds.has_values).map(range).collect();
        let spelled = ranges.and_then(|ranges| {
            let (low, high) = (ranges.iter().map(|(low, _)| low).min()?, ranges.iter().map(|(_, high)| high).max()?);
            spell(&column.kind, &low.1, false).zip(spell(&column.kind, &high.1, true))
        });
        if let Some((low, high)) = spelled {
            least.insert(column.name.clone(), low);
            most.insert(column.name.clone(), high);
        }
    }
    json!({"numRecords": rows, "minValues": least, "maxValues": most, "nullCount": nulls}).to_string()
}

fn spell(kind: &ParquetType, text: &str, is_upper: bool) -> Option<Value> {
    match *kind {
        ParquetType::Integer { .. } => text.parse().ok(),
        ParquetType::Decimal { scale, .. } => {
            let short = if scale > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { text };
            short.parse().ok().filter(|_| short.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS)
        }
        ParquetType::Date => (text.len() == 10).then(|| text.into()),
        ParquetType::Text => (text.len() <= MAX_TEXT_BYTES).then(|| text.into()),
        // Readers keep only milliseconds.
        ParquetType::Timestamp { is_utc } => {
            let millis = (kind.integer(text)? + if is_upper { 999 } else { 0 }).div_euclid(1000);
            let time = DateTime::from_timestamp_millis(millis.try_into().ok()?)
                .filter(|it| (1..=9999).contains(&it.year()))?;
            Some(format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if is_utc { "Z" } else { "" }).into())
        }
        _ => None,
    }
}

/// For a file with a deletion vector, whose bounds may be those of rows that are gone.
pub fn widened(add: &Add, rows: u64) -> String {
    let mut statistics: Map<String, Value> =
        add.stats.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    statistics.insert("numRecords".into(), rows.into());
    statistics.insert("tightBounds".into(), false.into());
    Value::Object(statistics).to_string()
}

/// Of the file, deleted or not.
pub fn rows_of(add: &Add) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Count {
        num_records: u64,
    }
    serde_json::from_str::<Count>(add.stats.as_deref()?).ok().map(|count| count.num_records)
}

/// For each column: two keys between which all its values lie, whoever has written the file.
pub fn ranges(add: &Add, columns: &[Column]) -> Vec<Option<(Vec<u8>, Vec<u8>)>> {
    let statistics: Value = add.stats.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let range = |column: &Column| {
        let kind = Some(&column.kind).filter(|kind| is_ordered(kind))?;
        if let Some(value) = add.partition_values.get(&column.name) {
            let key = match *kind {
                ParquetType::Timestamp { is_utc } => key_of(kind, &as_timestamp(value.as_ref()?, is_utc))?,
                _ => key_of(kind, value.as_ref()?)?,
            };
            return Some((key.clone(), key));
        }
        let [low, high] = ["minValues", "maxValues"].map(|side| match (&statistics[side][&column.name], kind) {
            (Value::Number(number), ParquetType::Integer { .. }) => key_of(kind, &number.to_string()),
            (Value::String(text), ParquetType::Text | ParquetType::Date) => key_of(kind, text),
            _ => None,
        });
        // Some writers cut a long text short.
        Some((low?, [high?, vec![0xff]].concat()))
    };
    columns.iter().map(range).collect()
}
