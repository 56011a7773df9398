//! The rows of an xlsx file, cell by cell, and of an xls file, which is held whole.

use std::collections::HashSet;
use std::io::BufReader;

use calamine::{Data, DataRef, ExcelDateTime, Reader, Sheet, SheetType, SheetVisible, Xls, XlsError, Xlsx, XlsxError};

use super::rows::{RowRun, RowWriter, SheetEntry, choose, clock, number};
use crate::error::{Error, Result};
use crate::format::producer::Outlet;
use crate::format::seekable::{Seekable, damaged};
use crate::format::settings::SheetChoice;
use crate::record::Kind;

const DAY_SECONDS: f64 = 86_400.0;
/// The last day of the year 9999.
const LAST_DAY: f64 = 2_958_465.0;
const MAX_UNCOMPUTED: usize = 4 << 20;

fn unreadable(error: impl std::fmt::Display) -> Error {
    damaged("workbook", error)
}

fn entries(sheets: &[Sheet]) -> Vec<SheetEntry> {
    sheets
        .iter()
        .map(|sheet| SheetEntry { name: sheet.name.clone(), is_visible: sheet.visible == SheetVisible::Visible })
        .collect()
}

pub fn read_xlsx(file: Seekable, choice: Option<&SheetChoice>, outlet: &Outlet<RowRun>) -> Result<()> {
    let mut book = Xlsx::new(BufReader::new(file)).map_err(unreadable)?;
    let sheets = book.sheets_metadata().to_vec();
    let has_data = |index: usize| {
        if sheets[index].typ != SheetType::WorkSheet {
            return Ok(false);
        }
        let mut cells = book.worksheet_cells_reader(&sheets[index].name).map_err(unreadable)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(unreadable)? {
            if cell.formula.is_some() || !value(cell.value.into(), None).1.trim().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    };
    let Some(index) = choose(&entries(&sheets), choice, has_data)? else { return Ok(()) };
    let name = &sheets[index].name;
    let mut rows = RowWriter::start(outlet, name)?;

    // A program that writes formulas may leave their values to the spreadsheet. They would pass for empty cells,
    // and calamine gives a cell's formula or its style, not both. This pass also finds damage before any row is given.
    let mut uncomputed = Vec::new();
    {
        let mut cells = book.worksheet_cells_reader(name).map_err(unreadable)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(unreadable)? {
            uncomputed.extend((cell.formula.is_some() && cell.value == DataRef::Empty).then_some(cell.pos));
            if uncomputed.len() > MAX_UNCOMPUTED {
                return Err(Error::bad_record("its formulas have no stored values")
                    .with_help("open it in a spreadsheet, and save it"));
            }
        }
    }
    let mut cells = book.worksheet_cells_reader(name).map_err(unreadable)?;
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(unreadable)? {
        let (row, column) = cell.get_position();
        let pattern = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        let content = match cell.get_value() {
            DataRef::Empty if uncomputed.binary_search(&(row, column)).is_ok() => (Kind::Null, String::new()),
            data => value(data.clone().into(), pattern.map(|pattern| pattern.format_code.as_str())),
        };
        rows.push(row.into(), column, content)?;
    }
    rows.finish()
}

pub fn read_xls(file: Seekable, choice: Option<&SheetChoice>, outlet: &Outlet<RowRun>) -> Result<()> {
    let encrypted = || Error::bad_record("the workbook is encrypted").with_help("have it saved without a password");
    // An encrypted xlsx file is stored as an xls file is.
    if matches!(Xlsx::new(BufReader::new(file.at(0))), Err(XlsxError::Password)) {
        return Err(encrypted());
    }
    let mut book = Xls::new(BufReader::new(file.at(0))).map_err(|error| match error {
        XlsError::Password => encrypted(),
        _ => unreadable(error)
            .with_help("have it sent again; if it is another Office document, leave it out with `exclude`"),
    })?;
    let sheets = book.sheets_metadata().to_vec();
    let has_data = |index: usize| {
        let is_filled = |(.., data): (usize, usize, &Data)| !value(data.clone(), None).1.trim().is_empty();
        Ok(sheets[index].typ == SheetType::WorkSheet
            && book.worksheet_range(&sheets[index].name).map_err(unreadable)?.used_cells().any(is_filled))
    };
    let Some(index) = choose(&entries(&sheets), choice, has_data)? else { return Ok(()) };
    let mut rows = RowWriter::start(outlet, &sheets[index].name)?;
    let range = book.worksheet_range(&sheets[index].name).map_err(unreadable)?;
    let (top, left) = range.start().unwrap_or_default();
    // calamine gives no number formats here, so a midnight is known by the other times in its column.
    let has_time =
        |data: &Data| matches!(data, Data::DateTime(time) if time.as_f64() > 1.0 && time.as_f64().fract() > 0.0);
    let timed: HashSet<usize> =
        range.used_cells().filter(|(.., data)| has_time(data)).map(|(_, column, _)| column).collect();
    for (row, column, data) in range.used_cells() {
        let pattern = timed.contains(&column).then_some("h:mm");
        rows.push(u64::from(top) + row as u64, left + column as u32, value(data.clone(), pattern))?;
    }
    rows.finish()
}

/// `pattern` is the cell's number format, where that is known.
fn value(data: Data, pattern: Option<&str>) -> (Kind, String) {
    match data {
        Data::Empty => (Kind::Text, String::new()),
        Data::Int(int) => (Kind::Number, int.to_string()),
        Data::Float(float) => number(float),
        Data::Bool(truth) => (Kind::Bool, truth.to_string()),
        Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => (Kind::Text, text),
        Data::Error(error) => (Kind::Text, error.to_string()),
        Data::DateTime(time) => date_or_time(&time, pattern.unwrap_or("")),
    }
}

/// A time that the pattern hides is kept, and so is a midnight that it shows.
fn date_or_time(time: &ExcelDateTime, pattern: &str) -> (Kind, String) {
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        return (Kind::Text, clock(days * DAY_SECONDS));
    }
    if !(0.0..LAST_DAY + 1.0).contains(&days) {
        return number(days);
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let seconds = f64::from(hour) * 3600.0 + f64::from(minute) * 60.0 + f64::from(second) + f64::from(milli) / 1000.0;
    let date = format!("{year:04}-{month:02}-{day:02}");
    (Kind::Text, if seconds > 0.0 || pattern.contains(':') { format!("{date}T{}", clock(seconds)) } else { date })
}
