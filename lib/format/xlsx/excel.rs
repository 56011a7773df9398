//! The rows of an xlsx file, cell by cell, and of an xls file, which is held whole.

use std::collections::HashSet;
use std::io::{BufReader, Cursor, Read};

use calamine::{Data, DataRef, ExcelDateTime, Reader, Sheet, SheetType, SheetVisible, Xls, XlsError, Xlsx, XlsxError};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Kind;

use super::merged::Merged;
use super::number_format::{remove_units, shows_number};
use super::parts::{SheetPart, WrittenValues};
use super::rows::{
    FIRST_INEXACT, RowRun, RowWriter, SheetEntry, UNCALCULATED, choose, clock, number, unreadable, written_number,
};
use crate::producer::Outlet;
use crate::seekable::Seekable;
use crate::settings::SheetChoice;
use crate::zip::Archive;

const DAY_SECONDS: f64 = 86_400.0;
/// The last day of the year 9999.
const LAST_DAY: f64 = 2_958_465.0;
const MAX_UNCOMPUTED: usize = 4 << 20;

fn entries(sheets: &[Sheet]) -> Vec<SheetEntry> {
    sheets
        .iter()
        .map(|sheet| SheetEntry { name: sheet.name.clone(), is_visible: sheet.visible == SheetVisible::Visible })
        .collect()
}

pub fn read_xlsx(archive: &Archive, choice: Option<&SheetChoice>, outlet: &Outlet<RowRun>) -> Result<()> {
    let mut book = Xlsx::new(BufReader::new(archive.file.at(0))).map_err(unreadable)?;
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
    let part = SheetPart::find(archive, index)?;
    let uncalculated = uncalculated_formulas(&mut book, name, part.awaits_calculation)?;
    let mut merged = Merged::new(match part.may_have_merged_cells(archive)? {
        true => book.merge_cells_by_sheet_name(name).map_err(unreadable)?,
        false => Vec::new(),
    });
    archive.with_content(part.member, |xml| {
        let (mut written, mut ordinal) = (WrittenValues::new(xml), 0);
        let mut cells = book.worksheet_cells_reader(name).map_err(unreadable)?;
        while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(unreadable)? {
            let (row, column) = cell.get_position();
            let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
            let pattern = format.map(|format| format.format_code.as_str());
            let data = match cell.get_value() {
                DataRef::DateTime(time) if pattern.is_some_and(shows_number) => Data::Float(time.as_f64()),
                data => data.clone().into(),
            };
            ordinal += 1;
            let content = match data {
                _ if merged.covers(row, column) => continue,
                _ if uncalculated.binary_search(&(row, column)).is_ok() => UNCALCULATED,
                Data::Float(float) if float.abs() >= FIRST_INEXACT => written_number(float, &written.get(ordinal)?),
                data => value(data, pattern),
            };
            rows.push(row.into(), column, content)?;
        }
        Ok(())
    })?;
    rows.finish()
}

/// Where they are, in the sheet's order. A program that writes formulas may leave their values to the spreadsheet, and
/// store none, or 0. calamine gives a cell's formula or its style, not both, so this is a pass of its own. It also
/// finds damage before any row is given.
fn uncalculated_formulas(
    book: &mut Xlsx<BufReader<Seekable>>,
    sheet: &str,
    awaits_calculation: bool,
) -> Result<Vec<(u32, u32)>> {
    // Each with whether it has a 0. In a column where another formula has a real result, so is that 0.
    let (mut doubtful, mut calculated_columns) = (Vec::new(), HashSet::new());
    let mut cells = book.worksheet_cells_reader(sheet).map_err(unreadable)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(unreadable)? {
        let is_zero = match &cell.value {
            DataRef::Float(float) => *float == 0.0,
            DataRef::DateTime(time) => time.as_f64() == 0.0,
            _ => false,
        };
        match cell.formula {
            Some(_) if cell.value == DataRef::Empty => doubtful.push((cell.pos, false)),
            Some(_) if !awaits_calculation || calculated_columns.contains(&cell.pos.1) => {}
            Some(_) if is_zero => doubtful.push((cell.pos, true)),
            Some(_) => drop(calculated_columns.insert(cell.pos.1)),
            None => {}
        }
        if doubtful.len() > MAX_UNCOMPUTED {
            return Err(Error::bad_record("its formulas have no stored values")
                .with_help("open it in a spreadsheet, and save it"));
        }
    }
    doubtful.retain(|((_, column), is_zero)| !is_zero || !calculated_columns.contains(column));
    Ok(doubtful.into_iter().map(|(position, _)| position).collect())
}

pub fn read_xls(file: Seekable, choice: Option<&SheetChoice>, outlet: &Outlet<RowRun>) -> Result<()> {
    let encrypted = || Error::bad_record("the workbook is encrypted").with_help("have it saved without a password");
    // An encrypted xlsx file is stored as an xls file is.
    if matches!(Xlsx::new(BufReader::new(file.at(0))), Err(XlsxError::Password)) {
        return Err(encrypted());
    }
    let mut bytes = Vec::new();
    file.at(0).read_to_end(&mut bytes).map_err(unreadable)?;
    remove_units(&mut bytes);
    let mut book = Xls::new(Cursor::new(bytes)).map_err(|error| match error {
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
    let mut merged = Merged::new(book.merge_cells_by_sheet_name(&sheets[index].name).map_err(unreadable)?);
    // A program that does not calculate stores empty text for every formula, even for one that cannot give that.
    let formulas = book.worksheet_formula(&sheets[index].name).map_err(unreadable)?;
    let (formulas_top, formulas_left) = formulas.start().unwrap_or_default();
    let is_blank = |(row, column, _): (usize, usize, &String)| {
        let data = range.get_value((formulas_top + row as u32, formulas_left + column as u32));
        matches!(data, Some(Data::String(text)) if text.is_empty())
    };
    let is_uncalculated =
        formulas.used_cells().all(is_blank) && formulas.used_cells().any(|(.., text)| !text.contains("\"\""));
    for (row, column, data) in range.used_cells() {
        let pattern = timed.contains(&column).then_some("h:mm");
        let (row, column) = (top + row as u32, left + column as u32);
        let content = match formulas.get_value((row, column)) {
            _ if merged.covers(row, column) => continue,
            Some(formula) if is_uncalculated && !formula.is_empty() => UNCALCULATED,
            _ => value(data.clone(), pattern),
        };
        rows.push(row.into(), column, content)?;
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
