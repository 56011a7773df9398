//! Finds a value of a Parquet file that a folder would hide. Under `year=2026/`, a lake's readers give 2026 for the column
//! `year`, in any case, whatever the file holds.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::percent_decode_str;
use tidepoll_base::error::Error;
use tidepoll_record::{Batch, Cell};
use tidepoll_value::Number;
use tidepoll_volume::path;

use super::name_parts::NULL_NAME;
use super::naming::Subject;
use super::options::SinkOptions;

/// The first of `records` that has another value in one of the `columns` than a folder of that name gives it.
pub fn first_hidden<'c>(
    options: &SinkOptions,
    columns: impl Iterator<Item = &'c str>,
    batch: &Batch,
    records: Range<usize>,
    origin: &str,
) -> Option<(usize, Error)> {
    let (namer, whole_path) =
        (&options.namer, |name: &[u8]| path::text(&path::join(options.volume.root(), name)).into_owned());
    let names: Vec<String> = named_folders(&whole_path(&namer.sample())).map(|(name, _)| name.to_lowercase()).collect();
    if names.is_empty() {
        return None;
    }
    let is_at_risk = |column: &&str| {
        names.contains(&column.to_lowercase()) && !namer.folder_fields().iter().any(|own| own == column)
    };
    let at_risk: Vec<&str> = columns.filter(is_at_risk).collect();
    let (mut partition, is_table) = (String::new(), batch.is_from_table());
    records.take_while(|_| !at_risk.is_empty()).find_map(|index| {
        let record = batch.record(index);
        // A record that names no file is refused in its turn.
        namer.partition(record, &mut partition).ok()?;
        let file = whole_path(
            &namer.name(&Subject::Records { origin: origin.into(), is_table, partition: partition.clone() }, 0),
        );
        named_folders(&file).find_map(|(name, value)| {
            let is_hidden = |column: &&&str| {
                column.to_lowercase() == name.to_lowercase()
                    && record.field(column).is_some_and(|cell| !is_same(&cell, &value))
            };
            at_risk.iter().find(is_hidden).map(|column| (index, hidden(name, column)))
        })
    })
}

/// The folders of `file` that are spelled `NAME=VALUE`.
fn named_folders(file: &str) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    let pairs = file.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    pairs.map(|(name, value)| (name, percent_decode_str(value).decode_utf8_lossy()))
}

fn is_same(cell: &Cell<'_>, value: &str) -> bool {
    match cell {
        Cell::Number(digits) => {
            Number::parse(value).is_some_and(|value| value.compare(&Number::from_json(digits)).is_eq())
        }
        _ => cell.as_text().filter(|text| !text.is_empty()).unwrap_or(NULL_NAME) == value,
    }
}

fn hidden(folder: &str, field: &str) -> Error {
    Error::needs_person(format!(
        "the folder {folder}=… has another value than the field {field:?}, and would hide that from a lake's readers"
    ))
    .with_help(format!(
        "give the folder another name, such as {folder}_part=, or rename the field with a `fields` transform"
    ))
}
