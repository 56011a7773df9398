//! A sheet's rows, whatever kind of workbook it is in, and the choice of that sheet.

use std::mem;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Kind;

use crate::limits::{MAX_COLUMNS, too_many_columns};
use crate::producer::Outlet;
use crate::seekable::damaged;
use crate::settings::SheetChoice;

const RUN_BYTES: usize = 256 * 1024;
/// Far above what a spreadsheet allows in practice.
const MAX_ROW_BYTES: usize = 64 << 20;
/// From here on, a float cannot hold every whole number.
pub const FIRST_INEXACT: f64 = (1_u64 << 53) as f64;
/// The content of a cell whose formula nobody calculated.
pub const UNCALCULATED: (Kind, String) = (Kind::Null, String::new());

pub fn unreadable(cause: impl std::fmt::Display) -> Error {
    damaged("workbook", cause)
}

#[derive(Clone)]
pub struct SheetCell {
    /// From 0.
    pub column: u32,
    /// Null if the value is not known: with no text for a formula that nobody calculated, and else for a number that
    /// has lost digits.
    pub kind: Kind,
    pub text: String,
}

/// A row that is not blank.
#[derive(Clone, Default)]
pub struct SheetRow {
    /// From 1.
    pub number: u64,
    /// Those that are not empty, from left to right.
    pub cells: Vec<SheetCell>,
}

impl SheetRow {
    /// The cells with tabs between them, as a spreadsheet copies them.
    pub fn text(&self) -> String {
        self.cells.iter().map(|cell| cell.text.as_str()).collect::<Vec<_>>().join("\t")
    }
}

/// The first one comes before any row, and has none.
pub struct RowRun {
    pub sheet: String,
    pub rows: Vec<SheetRow>,
}

/// Gathers cells into runs of rows.
pub struct RowWriter<'a> {
    outlet: &'a Outlet<RowRun>,
    sheet: &'a str,
    rows: Vec<SheetRow>,
    row: SheetRow,
    bytes: usize,
}

impl<'a> RowWriter<'a> {
    pub fn start(outlet: &'a Outlet<RowRun>, sheet: &'a str) -> Result<Self> {
        let mut writer = Self { outlet, sheet, rows: Vec::new(), row: SheetRow::default(), bytes: 0 };
        writer.give().map(|()| writer)
    }

    /// `row` and `column` count from 0.
    pub fn push(&mut self, row: u64, column: u32, (kind, text): (Kind, String)) -> Result<()> {
        if kind == Kind::Text && text.is_empty() {
            return Ok(());
        }
        if (row + 1, Some(column)) <= (self.row.number, self.row.cells.last().map(|cell| cell.column)) {
            return Err(Error::bad_record(format!("row {}: its cells are out of order", row + 1))
                .with_help("open the workbook in a spreadsheet, and save it again"));
        }
        if row + 1 > self.row.number {
            self.end_row()?;
            self.row.number = row + 1;
        }
        self.bytes += text.len() + size_of::<SheetCell>();
        if column as usize >= MAX_COLUMNS {
            return Err(too_many_columns()
                .with_help("delete the cells that far right")
                .at_public(format_args!("row {}", row + 1)));
        }
        if self.bytes > MAX_ROW_BYTES {
            return Err(Error::bad_record(format!("row {} has more than {} MiB", row + 1, MAX_ROW_BYTES >> 20)));
        }
        self.row.cells.push(SheetCell { column, kind, text });
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        let row = mem::take(&mut self.row);
        if row.cells.iter().any(|cell| cell.kind != Kind::Text || !cell.text.trim().is_empty()) {
            self.rows.push(row);
        }
        if self.bytes >= RUN_BYTES { self.give() } else { Ok(()) }
    }

    fn give(&mut self) -> Result<()> {
        self.bytes = 0;
        self.outlet.give(RowRun { sheet: self.sheet.to_owned(), rows: mem::take(&mut self.rows) })
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_row()?;
        self.give()
    }
}

pub struct SheetEntry {
    pub name: String,
    pub is_visible: bool,
}

/// The index of the sheet to read. `None` if the workbook has no data.
pub fn choose(
    sheets: &[SheetEntry],
    choice: Option<&SheetChoice>,
    mut has_data: impl FnMut(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let refuse = |message: String, indexes: &[usize]| {
        let names: Vec<String> = indexes.iter().take(30).map(|index| format!("{:?}", sheets[*index].name)).collect();
        Error::bad_record(format!("{message}: {}", names.join(", ")))
            .with_help("set `sheet` to a name, or to a position from 1")
    };
    let all: Vec<usize> = (0..sheets.len()).collect();
    let named = |is_alike: &dyn Fn(&str) -> bool| sheets.iter().position(|sheet| is_alike(&sheet.name));
    match choice {
        Some(SheetChoice::Name(name)) => named(&|known| known == name)
            .or_else(|| named(&|known| known.trim().to_lowercase() == name.trim().to_lowercase()))
            .map(Some)
            .ok_or_else(|| refuse(format!("there is no sheet {name:?}, only"), &all)),
        Some(SheetChoice::Position(position)) if (1..=sheets.len()).contains(position) => Ok(Some(position - 1)),
        Some(SheetChoice::Position(position)) => Err(refuse(format!("there is no sheet {position}, only"), &all)),
        None => {
            for visible in [true, false] {
                let mut filled = Vec::new();
                for index in all.iter().copied().filter(|index| sheets[*index].is_visible == visible) {
                    filled.extend(has_data(index)?.then_some(index));
                }
                match filled[..] {
                    [] => {}
                    [only] if visible => return Ok(Some(only)),
                    _ if visible => return Err(refuse("several sheets have data".into(), &filled)),
                    _ => return Err(refuse("only hidden sheets have data".into(), &filled)),
                }
            }
            Ok(None)
        }
    }
}

/// `value` is the float nearest to the number that is `written`. A whole number keeps all its digits.
pub fn written_number(value: f64, written: &str) -> (Kind, String) {
    match written.trim().trim_end_matches(".0").parse::<i128>() {
        Ok(whole) => (Kind::Number, whole.to_string()),
        Err(_) => number(value),
    }
}

pub fn number(value: f64) -> (Kind, String) {
    // Such as 1.79001234567890E+18, which is what a spreadsheet makes of an ID. A round figure has lost nothing.
    let is_cut =
        || (FIRST_INEXACT..1e21).contains(&value.abs()) && value.abs().to_string().trim_end_matches('0').len() > 11;
    match value {
        _ if is_cut() => (Kind::Null, value.to_string()),
        _ if !value.is_finite() => (Kind::Text, value.to_string()),
        _ if value != 0.0 && !(1e-9..1e21).contains(&value.abs()) => (Kind::Number, format!("{value:e}")),
        _ => (Kind::Number, (value + 0.0).to_string()),
    }
}

/// A time of day, or a duration, whose hours may pass 23.
pub fn clock(seconds: f64) -> String {
    let (sign, millis) = (if seconds < 0.0 { "-" } else { "" }, (seconds.abs() * 1000.0).round() as u64);
    let text = format!(
        "{sign}{:02}:{:02}:{:02}.{:03}",
        millis / 3_600_000,
        millis / 60_000 % 60,
        millis / 1000 % 60,
        millis % 1000
    );
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
