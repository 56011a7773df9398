//! Writes CSV. Every value lands under its own name, and none can run as a formula.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::{Appender, ByteSet, Stretch};
use tidepoll_record::{Batch, Cell, Kind, Record, Schema, json};

use super::options::{character, columns};
use crate::limits::MAX_COLUMNS;
use crate::settings::CsvWriting;
use crate::writing::{Stop, Writer, line_end};

#[derive(Clone)]
pub struct CsvStyle {
    delimiter: u8,
    header: bool,
    columns: Option<Arc<Schema>>,
    escape_formulas: bool,
    line_end: &'static [u8],
    bom: bool,
}

impl CsvStyle {
    pub fn new(config: &CsvWriting) -> Result<Self> {
        let delimiter = config.delimiter.as_deref().map_or(Ok(b','), |text| character("delimiter", text))?;
        if matches!(delimiter, b'"' | b'\'') {
            return Err(Error::setting("delimiter", "a quote cannot be the delimiter"));
        }
        Ok(Self {
            delimiter,
            header: config.header.unwrap_or(true),
            columns: config.columns.as_deref().map(columns).transpose()?.map(Schema::new),
            escape_formulas: config.escape_formulas.unwrap_or(true),
            line_end: line_end(config.crlf),
            bom: config.bom,
        })
    }

    /// Appends a cell and a delimiter.
    #[inline(always)]
    fn cell(&self, kind: Kind, text: Stretch<'_>, out: &mut Appender<'_>) {
        // A spreadsheet may split at a semicolon or tab whatever our delimiter is, so those are quoted too.
        let quoted = text.has_any(ByteSet { equal: [self.delimiter, b'"', b',', b';'], below: b' ' });
        let guarded = self.escape_formulas && kind == Kind::Text && is_formula(text.bytes(), self.bom);
        if quoted || guarded {
            out.with_vec(|out| write_protected(text.bytes(), quoted, guarded, out));
        } else {
            out.push(text);
        }
        out.put(&[self.delimiter], 1);
    }

    /// Turns the last delimiter of the row at `start` into a line end.
    #[inline]
    fn end_row(&self, start: usize, out: &mut Vec<u8>) {
        out.pop();
        // A reader skips a row with nothing in it, unless a cell is quoted.
        if out[start..].iter().all(|byte| *byte == self.delimiter || *byte == b' ') {
            let first_cell = out[start..].iter().take_while(|byte| **byte != self.delimiter).count();
            out.insert(start + first_cell, b'"');
            out.insert(start, b'"');
        }
        out.extend_from_slice(self.line_end);
    }
}

#[inline(never)]
fn write_protected(text: &[u8], quoted: bool, guarded: bool, out: &mut Vec<u8>) {
    out.extend(quoted.then_some(b'"'));
    out.extend(guarded.then_some(b'\''));
    for part in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(part);
        out.extend(part.last().filter(|byte| **byte == b'"'));
    }
    out.extend(quoted.then_some(b'"'));
}

/// A signed number, or a sign alone, is no formula. Nor can a phone number call a function, so it is left as it is,
/// unless the file `is_for_excel`, which would calculate it.
#[inline(always)]
fn is_formula(text: &[u8], is_for_excel: bool) -> bool {
    if text.first().is_none_or(|first| *first > b'@' || first.is_ascii_digit()) {
        return false;
    }
    let is_number = |text: &[u8]| {
        let is_plain = text.iter().all(|byte| byte.is_ascii_digit() || b".,%".contains(byte));
        is_plain || (text[0].is_ascii_digit() && str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok()))
    };
    let is_phone_number = |text: &[u8]| text.iter().all(|byte| byte.is_ascii_digit() || b" +-().".contains(byte));
    match text.trim_ascii_start() {
        _ if matches!(text[0], b'\t' | b'\r') => true,
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', rest @ ..] => !is_number(rest) && (is_for_excel || !is_phone_number(rest)),
        _ => false,
    }
}

pub struct CsvWriter {
    style: CsvStyle,
    /// Shared with the batch that gave it, since thousands of files may be open at once.
    header: Arc<Schema>,
    /// Of the header's names, once a record has come with other fields.
    positions: OnceCell<HashMap<String, usize>>,
    /// The header has been written, or was given, so no column can be added.
    is_fixed: bool,
    batch_matches: bool,
}

/// Documents often leave fields out, so their header takes those of all that are at hand.
fn header_of(batch: &Batch, records: Range<usize>) -> Arc<Schema> {
    let (mut seen, documents) = (HashSet::new(), records.filter_map(|index| batch.record(index).document()));
    match batch.schema() {
        Some(schema) if schema.names().len() <= MAX_COLUMNS => Arc::clone(schema),
        Some(schema) => Schema::new(schema.names()[..MAX_COLUMNS].to_vec()),
        None => {
            let names = documents.filter_map(json::each_member).flatten().map(|(name, _)| name);
            Schema::new(names.filter(|name| seen.insert(name.clone())).take(MAX_COLUMNS).map(Cow::into_owned).collect())
        }
    }
}

impl CsvWriter {
    pub fn new(style: CsvStyle) -> Self {
        let header = style.columns.clone().unwrap_or_else(|| Schema::new(Vec::new()));
        Self { is_fixed: !header.names().is_empty(), style, header, positions: OnceCell::new(), batch_matches: false }
    }

    fn start(&self, out: &mut Vec<u8>) {
        if self.style.bom {
            out.extend_from_slice("\u{feff}".as_bytes());
        }
        if self.style.header && !self.header.names().is_empty() {
            let start = out.len();
            for name in self.header.names() {
                self.style.cell(Kind::Text, Stretch::new(name), &mut Appender::new(out));
            }
            self.style.end_row(start, out);
        }
    }

    /// False if the document's members are not exactly the columns, in order.
    fn in_order(&self, document: &str, out: &mut Vec<u8>) -> bool {
        let mut out = Appender::new(out);
        self.header.each_value_of(document, |cell| {
            self.style.cell(cell.kind(), Stretch::part_of(document, cell.as_text().unwrap_or("")), &mut out);
        })
    }

    fn by_name(&self, record: Record<'_>, first: bool, out: &mut Vec<u8>) -> Result<(), Stop> {
        let reject = |message: String, help: &str| Err(Stop::Rejected(Error::bad_record(message).with_help(help)));
        let Some(fields) = record.fields() else {
            return reject("only an object can be a row of CSV".into(), "name the value with a `map`: {value: .}");
        };
        let positions = self.positions.get_or_init(|| self.header.names().iter().cloned().zip(0..).collect());
        let mut row = vec![Cell::Null; self.header.names().len()];
        for (name, cell) in fields {
            match positions.get(&*name) {
                Some(&column) => row[column] = cell,
                None if self.style.columns.is_some() => {
                    let help = "add it to `columns`, or drop it with a `fields` transform";
                    return reject(format!("the field {name:?} is not one of the CSV's `columns`"), help);
                }
                None if first => {
                    return reject(format!("the row has more than {MAX_COLUMNS} columns"), "write it as JSON");
                }
                None => return Err(Stop::FileFull),
            }
        }
        let mut out = Appender::new(out);
        row.iter().for_each(|cell| self.style.cell(cell.kind(), Stretch::new(cell.as_text().unwrap_or("")), &mut out));
        Ok(())
    }
}

impl Writer for CsvWriter {
    fn prepare(&mut self, batch: &Batch, records: Range<usize>) {
        if !self.is_fixed {
            (self.header, self.positions) = (header_of(batch, records), OnceCell::new());
        }
        self.batch_matches = batch.schema().is_some_and(|schema| schema.names() == self.header.names());
    }

    fn record(&mut self, record: Record<'_>, first: bool, out: &mut Vec<u8>) -> Result<(), Stop> {
        if first {
            self.start(out);
        }
        let start = out.len();
        if self.batch_matches {
            let mut out = Appender::new(out);
            for (kind, text) in record.stored_cells() {
                self.style.cell(kind, text, &mut out);
            }
        } else if !record.document().is_some_and(|document| self.in_order(document, out)) {
            out.truncate(start);
            self.by_name(record, first, out)?;
        }
        if self.header.names().is_empty() {
            let error = Error::bad_record("a record without fields cannot be a row of CSV");
            return Err(Stop::Rejected(error.with_help("drop it with a `filter`, or set `columns`")));
        }
        self.style.end_row(start, out);
        self.is_fixed = true;
        Ok(())
    }

    fn for_batch(&self) -> Option<Box<dyn Writer>> {
        let (style, header) = (self.style.clone(), Arc::clone(&self.header));
        self.batch_matches.then(|| Box::new(Self { style, header, positions: OnceCell::new(), ..*self }) as _)
    }

    fn set_columns(&mut self, names: &[String]) {
        if !self.is_fixed {
            (self.header, self.is_fixed) = (Schema::new(names.to_vec()), true);
        }
    }

    fn nested_line(&self, json: &str, out: &mut Vec<u8>) -> Result<()> {
        let cells: Vec<Cell<'_>> = json::each_item(json).into_iter().flatten().collect();
        if cells.is_empty() {
            return Err(Error::bad_record("it gives an object or an empty list, and not text or a list of cells"));
        }
        let start = out.len();
        for cell in cells {
            self.style.cell(cell.kind(), Stretch::new(cell.as_text().unwrap_or("")), &mut Appender::new(out));
        }
        self.style.end_row(start, out);
        Ok(())
    }

    fn ending(&self, is_empty: bool) -> Vec<u8> {
        let mut out = Vec::new();
        if is_empty && self.is_fixed {
            self.start(&mut out);
        }
        out
    }
}
