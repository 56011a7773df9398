//! Records as bytes, for the temporary file and the state, so the spelling must not change between releases.
//!
//! A row is its line in 8 bytes, or 0, and then its cells. A document is one cell. A cell is a byte with its kind and its length,
//! 4 more bytes if it is long, and its text.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::{Appender, Stretch};
use tidepoll_record::{Batch, Cells, FieldType, Kind, Record, Schema, SourceTable};
use tidepoll_store::codec::damaged;

const KINDS: [Kind; 5] = [Kind::Null, Kind::Bool, Kind::Number, Kind::Text, Kind::Json];
const KIND_BITS: u8 = 3;
/// The length that stands for itself and all longer ones.
const LONG: usize = 31;

#[inline(always)]
pub fn code_of(kind: Kind) -> u8 {
    match kind {
        Kind::Null => 0,
        Kind::Bool => 1,
        Kind::Number => 2,
        Kind::Text => 3,
        Kind::Json => 4,
    }
}

#[inline(always)]
pub fn kind_of(code: u8) -> Kind {
    KINDS.get(usize::from(code)).copied().unwrap_or(Kind::Text)
}

/// What the bytes of some rows leave out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowForm {
    pub origin: String,
    pub title_lines: Option<Arc<[String]>>,
    /// `None` for documents.
    pub columns: Option<Vec<(String, FieldType)>>,
    pub may_lack_fields: bool,
    /// Of documents.
    pub record_type: FieldType,
    pub table: SourceTable,
    pub is_deletes: bool,
}

impl RowForm {
    /// Of the records of `batch`, whose key is the fields `key`. `read` is what the source gave.
    pub fn of(batch: &Batch, read: &Batch, origin: &str, key: Vec<String>) -> Self {
        let (source, schema) = (batch.source_table(), batch.schema());
        let table = SourceTable {
            schema: source.and_then(|source| source.schema.clone()),
            name: source.map(|source| source.name.clone()).unwrap_or_default(),
            place: source.map(|source| source.place.clone()).unwrap_or_default(),
            compared_key: key.clone(),
            key,
            is_reshaped: schema.is_none(),
            is_only_key: source.is_none(),
            ..SourceTable::default()
        };
        Self {
            origin: origin.to_owned(),
            title_lines: read.title_lines().cloned(),
            columns: schema.map(|schema| schema.fields().collect()),
            may_lack_fields: schema.is_some_and(|schema| schema.may_lack_fields()),
            record_type: if schema.is_some() { FieldType::Json } else { batch.record_type() },
            table,
            is_deletes: false,
        }
    }

    fn width(&self) -> usize {
        self.columns.as_ref().map_or(1, Vec::len)
    }

    /// Takes the first row off `rows`.
    pub fn take_row<'a>(&self, rows: &mut &'a [u8]) -> Result<&'a [u8]> {
        let all = *rows;
        take_line(rows)?;
        for _ in 0..self.width() {
            take_cell(rows)?;
        }
        Ok(&all[..all.len() - rows.len()])
    }

    pub fn decode(&self, mut rows: &[u8]) -> Result<Batch> {
        let (mut cells, mut lines) =
            (Cells { arena: String::with_capacity(rows.len()), ..Cells::default() }, Vec::new());
        while !rows.is_empty() {
            lines.push(take_line(&mut rows)?);
            for _ in 0..self.width() {
                let (kind, text) = take_cell(&mut rows)?;
                let text = std::str::from_utf8(text).map_err(damaged)?;
                cells.push_with(kind, |arena| arena.push_str(text));
            }
        }
        let table = Some(Arc::new(self.table.clone()));
        let batch = match &self.columns {
            Some(columns) => {
                let none =
                    if self.may_lack_fields { Schema::of_messages(vec![], vec![], None) } else { Schema::new(vec![]) };
                Batch::table(none.derive(columns.iter().cloned(), table), cells, lines.len())
            }
            None => Batch::documents(cells).with_record_type(self.record_type.clone()).with_source_table(table),
        };
        if lines.contains(&0) {
            lines.clear();
        }
        let batch = batch.with_lines(lines).with_title_lines(self.title_lines.clone());
        Ok(if self.is_deletes { batch.into_deletes() } else { batch })
    }
}

#[inline]
pub fn push_row(record: Record<'_>, line: Option<u64>, out: &mut Appender<'_>) {
    push_line(line, out);
    if let Some(document) = record.document() {
        return push_cell(Kind::Json, Stretch::new(document), out);
    }
    for (column, (kind, text)) in record.stored_cells().enumerate() {
        // The text of a null tells JSON's from SQL's.
        push_cell(kind, if kind == Kind::Null { Stretch::new(record.kind_and_text(column).1) } else { text }, out);
    }
}

#[inline(always)]
pub fn push_line(line: Option<u64>, out: &mut Appender<'_>) {
    out.put(&line.unwrap_or(0).to_le_bytes(), 8);
}

#[inline(always)]
pub fn push_cell(kind: Kind, text: Stretch<'_>, out: &mut Appender<'_>) {
    let length = text.bytes().len();
    let [a, b, c, d] = (length as u32).to_le_bytes();
    let first = (length.min(LONG) as u8) << KIND_BITS | code_of(kind);
    out.put(&[first, a, b, c, d], if length < LONG { 1 } else { 5 });
    out.push(text);
}

#[inline]
fn take_line(rows: &mut &[u8]) -> Result<u64> {
    take_bytes(rows).map(u64::from_le_bytes)
}

#[inline]
fn take_cell<'a>(rows: &mut &'a [u8]) -> Result<(Kind, &'a [u8])> {
    let [first] = take_bytes(rows)?;
    let length = match usize::from(first >> KIND_BITS) {
        LONG => u32::from_le_bytes(take_bytes(rows)?) as usize,
        length => length,
    };
    Ok((kind_of(first & ((1 << KIND_BITS) - 1)), take_slice(rows, length)?))
}

#[inline(always)]
pub fn take_bytes<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
    *bytes = rest;
    Ok(*first)
}

#[inline(always)]
pub fn take_slice<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(cut_short)
}

#[cold]
fn cut_short() -> Error {
    damaged("a block of `changes` is cut short")
}
