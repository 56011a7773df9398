//! Writes a workbook of one sheet: a header row, and a row for each record.
//!
//! Records are checked as they come, and wait as plain bytes with the caller. The workbook is made of those at the end. So
//! thousands of files can be open at once, and the header can still gain a column.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use chrono_tz::Tz;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, FieldType, Kind, Record, Schema, TextType};

use super::cells::{SheetCell, Shown};
use crate::writing::{Encoded, Stop};

/// Excel's rows, less the header.
pub const MAX_SHEET_RECORDS: u32 = (1 << 20) - 1;
const MAX_SHEET_COLUMNS: usize = 1 << 14;
/// In UTF-16's units.
const MAX_CELL_CHARS: usize = 32_767;
/// A column is as wide as its longest value, up to this many characters.
const MAX_WIDTH: usize = 60;
/// A waiting byte gives at most about 16 bytes of XML. Past 4 GiB of that, the zip file needs a form that not every program reads.
const LARGE_BYTES: u64 = 240 << 20;
/// Several times as fast as the default, for a file that is a little larger.
const ZIP_LEVEL: u8 = 2;

pub struct SheetWriter {
    zone: Tz,
    /// The columns of the first batch, if that is a table. They are shared, since thousands of files may be open at once.
    table: Option<Arc<Schema>>,
    /// The columns after those.
    added: Vec<String>,
    /// Of all the columns, once a record has come that is not of `table`.
    positions: HashMap<String, u16>,
    records: u32,
    waiting_bytes: u64,
}

impl SheetWriter {
    /// Times with an offset are shown in `zone`.
    pub fn new(zone: Tz) -> Self {
        Self { zone, table: None, added: Vec::new(), positions: HashMap::new(), records: 0, waiting_bytes: 0 }
    }

    /// Names the columns of a file that has no record yet, if a sheet can have them.
    pub fn set_columns(&mut self, schema: &Arc<Schema>) {
        let fits = schema.names().len() <= MAX_SHEET_COLUMNS && !schema.names().iter().any(|name| is_too_long(name));
        (self.table, self.positions) = (fits.then(|| Arc::clone(schema)), HashMap::new());
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.table.iter().flat_map(|table| table.names()).chain(&self.added)
    }

    /// Appends the records to `out`, in the form that `finish` takes.
    pub fn encode(&mut self, batch: &Batch, records: Range<usize>, out: &mut Vec<u8>) -> Encoded {
        if self.records == 0 {
            (self.table, self.positions) = (None, HashMap::new());
            if let Some(schema) = batch.schema() {
                self.set_columns(schema);
            }
        }
        let is_own = |schema: &&Arc<Schema>| {
            self.table.as_ref().is_some_and(|own| Arc::ptr_eq(own, schema) || own.names() == schema.names())
        };
        let table = batch.schema().filter(is_own);
        let mut encoded = Encoded { taken: 0, stop: None };
        for record in records.map(|index| batch.record(index)) {
            let start = out.len();
            let outcome = match table {
                _ if self.records == MAX_SHEET_RECORDS => Err(Stop::FileFull),
                Some(schema) => schema.names().iter().enumerate().try_for_each(|(column, name)| {
                    let text_type = schema.field_type(column).text_type();
                    self.store(name, column as u16, record.kind_and_text(column), text_type, out)
                }),
                None => self.store_by_name(batch, record, out),
            };
            if let Err(stop) = outcome {
                out.truncate(start);
                encoded.stop = Some(stop);
                break;
            }
            SheetCell::end_row(out);
            self.waiting_bytes += (out.len() - start) as u64;
            self.records += 1;
            encoded.taken += 1;
        }
        encoded
    }

    fn store(
        &self,
        name: &str,
        column: u16,
        (kind, text): (Kind, &str),
        text_type: TextType,
        out: &mut Vec<u8>,
    ) -> Result<(), Stop> {
        if is_too_long(text) {
            let why = format!("the field {name:?} has more than the {MAX_CELL_CHARS} characters that a cell can hold");
            return Err(rejected(why, "shorten it with a `map`, or write CSV"));
        }
        if let Some(cell) = SheetCell::of(kind, text, text_type, self.zone) {
            cell.store(column, out);
        }
        Ok(())
    }

    /// A record that is refused adds no column.
    fn store_by_name(&mut self, batch: &Batch, record: Record<'_>, out: &mut Vec<u8>) -> Result<(), Stop> {
        let Some(fields) = record.fields() else {
            let why = "only an object can be a row of a workbook".into();
            return Err(rejected(why, "name the value with a `map`: {value: .}"));
        };
        if fields.len() > MAX_SHEET_COLUMNS {
            let why = format!("the record has more fields than the {MAX_SHEET_COLUMNS} columns of a sheet");
            return Err(rejected(why, "drop some with a `fields` transform, or write CSV"));
        }
        if self.positions.is_empty() {
            self.positions = self.names().cloned().zip(0..).collect();
        }
        let known = self.added.len();
        let outcome = fields.iter().try_for_each(|(name, cell)| {
            let column = self.positions.get(&**name).copied().map_or_else(|| self.add_column(name), Ok)?;
            let text_type = batch.field_type(name).map_or(TextType::String, FieldType::text_type);
            self.store(name, column, (cell.kind(), cell.as_text().unwrap_or("")), text_type, out)
        });
        if outcome.is_err() {
            for name in self.added.drain(known..) {
                self.positions.remove(&name);
            }
        }
        outcome
    }

    fn add_column(&mut self, name: &str) -> Result<u16, Stop> {
        let column = self.table.as_ref().map_or(0, |table| table.names().len()) + self.added.len();
        if is_too_long(name) {
            let why = format!("a field's name has more than the {MAX_CELL_CHARS} characters that a cell can hold");
            return Err(rejected(why, "rename it with a `map`, or write CSV"));
        }
        if column == MAX_SHEET_COLUMNS {
            return Err(Stop::FileFull);
        }
        self.added.push(name.to_owned());
        self.positions.insert(name.to_owned(), column as u16);
        Ok(column as u16)
    }

    /// Makes the workbook. `rows` is all that `encode` has given. The sheet passes through a temporary file.
    pub fn finish(self, rows: impl Read, out: impl Write + Send) -> Result<()> {
        let mut workbook = Workbook::new();
        workbook.set_zip_compression_level(ZIP_LEVEL).use_zip_large_file(self.waiting_bytes > LARGE_BYTES);
        let filled = workbook.add_worksheet_with_constant_memory().and_then(|sheet| self.fill(sheet, rows));
        filled.and_then(|()| workbook.save_to_writer(out)).map_err(|error| {
            Error::outage(format!("cannot make a workbook in {}: {error}", std::env::temp_dir().display()))
                .with_help("make room there, or point TMPDIR at another folder")
        })
    }

    fn fill(&self, sheet: &mut Worksheet, rows: impl Read) -> Result<(), XlsxError> {
        let number_format = |code| Format::new().set_num_format(Shown(code).number_format());
        let number_formats: Vec<Format> = (0..Shown::COUNT).map(number_format).collect();
        // Text is stored as text. The prefix keeps it so when someone edits the cell.
        let (heading, prefixed) = (Format::new().set_bold().set_quote_prefix(), Format::new().set_quote_prefix());
        let mut widths = Vec::new();
        for (name, column) in self.names().zip(0..) {
            sheet.write_string_with_format(0, column, name, &heading)?;
            widths.push(name.len());
        }
        let (mut rows, mut buffer) = (BufReader::with_capacity(1 << 16, rows), Vec::new());
        for row in 1..=self.records {
            let mut is_empty = true;
            while let Some((column, cell)) = SheetCell::load(&mut rows, &mut buffer)? {
                let width = match cell {
                    SheetCell::Text(text) if text.starts_with(['=', '+', '-', '@']) => {
                        sheet.write_string_with_format(row, column, text, &prefixed).map(|_| text.len())
                    }
                    SheetCell::Text(text) => sheet.write_string(row, column, text).map(|_| text.len()),
                    SheetCell::Bool(truth) => sheet.write_boolean(row, column, truth).map(|_| "FALSE".len()),
                    SheetCell::Number(number, Shown::GENERAL, chars) => {
                        sheet.write_number(row, column, number).map(|_| chars.into())
                    }
                    SheetCell::Number(number, Shown(code), chars) => {
                        let format = &number_formats[usize::from(code)];
                        sheet.write_number_with_format(row, column, number, format).map(|_| chars.into())
                    }
                }?;
                let widest = &mut widths[usize::from(column)];
                (*widest, is_empty) = (width.max(*widest), false);
            }
            // A sheet has a row only if that has a cell.
            if is_empty {
                sheet.write_blank(row, 0, &prefixed)?;
            }
        }
        for (width, column) in widths.into_iter().zip(0..) {
            sheet.set_column_width(column, (width.min(MAX_WIDTH) + 2) as f64)?;
        }
        sheet.set_freeze_panes(1, 0).map(drop)
    }
}

fn is_too_long(text: &str) -> bool {
    text.len() > MAX_CELL_CHARS && text.encode_utf16().nth(MAX_CELL_CHARS).is_some()
}

fn rejected(why: String, help: &str) -> Stop {
    Stop::Rejected(Error::bad_record(why).with_help(help))
}
