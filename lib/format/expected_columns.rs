//! `expect_columns`: the names that a header must have, in any order and case.

use std::collections::{HashMap, HashSet};

use tidepoll_base::error::{Error, Result};

use super::header::{MAX_TITLE_ROWS, Sample};
use super::limits::MAX_COLUMNS;
use super::settings::{CsvReading, Ragged};
use super::shape::shape;

const KEY: &str = "expect_columns";
/// How many names a message lists, and how many bytes of each.
const SHOWN: usize = 100;

pub struct ExpectedColumns {
    names: Vec<String>,
    /// By `folded` name.
    places: HashMap<String, usize>,
}

impl ExpectedColumns {
    pub fn new(config: &CsvReading) -> Result<Option<Self>> {
        let Some(listed) = &config.expect_columns else { return Ok(None) };
        let names: Vec<String> = listed.iter().map(|name| name.trim().to_owned()).collect();
        let places: HashMap<String, usize> = names.iter().map(|name| folded(name)).zip(0..).collect();
        let why = match () {
            () if names.is_empty() || names.len() > MAX_COLUMNS => format!("must list from 1 to {MAX_COLUMNS} names"),
            () if places.contains_key("") => "lists an empty name".into(),
            () if places.len() < names.len() => "lists a name twice, perhaps in another case".into(),
            () if config.columns.is_some() => "and `columns` both name the columns, so set only one".into(),
            () if config.header == Some(false) => "needs a header, and `header` is false".into(),
            () if config.ragged == Ragged::Keep => "allows no other column, and ragged = \"keep\" adds some".into(),
            () => return Ok(Some(Self { names, places })),
        };
        Err(Error::setting(KEY, format!("`{KEY}` {why}")))
    }

    /// The row that has just these names, if it is the header that was `found` or nothing above it could be a record.
    pub fn header_among(&self, rows: &[Sample<'_>], found: usize) -> Option<usize> {
        let is_header = |index: &usize| {
            let names = rows[*index].cells.iter().map(|cell| cell.trim()).filter(|name| !name.is_empty());
            self.check(&names.collect::<Vec<_>>()).is_ok()
        };
        let first = (0..rows.len().min(MAX_TITLE_ROWS + 1)).find(is_header)?;
        let is_title = |row: &Sample<'_>| row.filled() == 1 && self.names.len() > 1;
        (first <= found || rows[..first].iter().all(is_title)).then_some(first)
    }

    pub fn check(&self, header: &[impl AsRef<str>]) -> Result<()> {
        let mut seen = HashSet::new();
        let is_new = |name: &&str| !self.places.get(&folded(name)).is_some_and(|place| seen.insert(*place));
        let mut new: Vec<&str> = header.iter().map(AsRef::as_ref).filter(is_new).collect();
        let places = (0..self.names.len()).filter(|place| !seen.contains(place));
        let missing: Vec<&str> = places.map(|place| self.names[place].as_str()).collect();
        // A record's values must not reach the log.
        let is_record = seen.is_empty() && new.iter().any(|name| shape(name).is_value());
        if is_record {
            new.clear();
        }
        let lists = [("missing", missing), ("new", new)];
        let lists: Vec<String> =
            lists.iter().filter(|(_, names)| !names.is_empty()).map(|(what, names)| list(what, names)).collect();
        if lists.is_empty() {
            return Ok(());
        }
        let fault = if is_record || header.is_empty() { "there is no header with" } else { "the header differs from" };
        Err(Error::bad_record(format!("{fault} `{KEY}`: {}", lists.join("; "))).with_public_cause(format!("{fault} `{KEY}`")).with_help(format!(
            "have the file sent with the agreed columns, or change `{KEY}`; if the header comes later, set `skip_rows`"
        )))
    }

    /// The header's names as the job spells them, so that its transforms and sinks find their fields.
    pub fn respell(&self, header: &[String]) -> Vec<String> {
        if self.check(header).is_err() {
            return header.to_vec();
        }
        header.iter().map(|name| self.names[self.places[&folded(name)]].clone()).collect()
    }
}

/// For a row below the header. `column` counts from 1.
pub fn unnamed_value(column: usize) -> Error {
    Error::bad_record(format!("column {column} has a value, but no name in `{KEY}`"))
}

/// For a file that is neither CSV nor a workbook.
pub fn no_header() -> Error {
    Error::bad_record(format!("`{KEY}` needs a header, and this is neither a CSV file nor a workbook"))
        .with_help("have the file sent in the agreed format, or leave it out with `exclude` or `members`")
}

fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

fn list(what: &str, names: &[&str]) -> String {
    let shown = names.iter().take(SHOWN).map(|name| format!("{:?}", &name[..name.floor_char_boundary(SHOWN)]));
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    format!("{what} {}{more}", shown.collect::<Vec<_>>().join(", "))
}
