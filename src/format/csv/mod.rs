//! Reads CSV. A row becomes a record only if each of its cells has a column, so no value is dropped
//! or shifted.

mod fast;
pub mod options;
mod row;
mod sniff;
pub mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use options::CsvOptions;
use row::{Dialect, RawCell, Row, is_blank};
pub use sniff::sniff;

use super::parser::{self, Parsed, Parser, Passed, Step, View, line_breaks, past_line_end, too_large};
use super::{MAX_COLUMNS, ReadOptions};
use crate::error::{Error, Result};
use crate::format::settings::Ragged;
use crate::record::Schema;

/// Stored in the state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub dialect: Dialect,
    names: Vec<String>,
    /// How many cells a row has. Those past `names` are empty: the rows end in delimiters.
    width: usize,
    /// How many cells the header has. A value in one that it left unnamed adds that column.
    header_width: usize,
}

pub struct CsvParser {
    layout: Layout,
    stored: Arc<parser::Layout>,
    schema: Arc<Schema>,
    options: Arc<ReadOptions>,
    cells: Vec<RawCell>,
    passing: Passing,
}

/// Where in a row `pass` stands.
#[derive(Clone, Copy, PartialEq)]
enum Passing {
    CellStart,
    Bare,
    Quoted,
    AfterQuote,
    Escaped { quoted: bool },
}

enum Fit {
    Yes,
    /// Once there are so many columns.
    Wider(usize),
    No(Error),
}

impl CsvParser {
    pub fn new(mut layout: Layout, options: Arc<ReadOptions>) -> Self {
        layout.dialect = options.csv.over(layout.dialect);
        Self {
            stored: Arc::new(parser::Layout::Csv(layout.clone())),
            schema: Schema::new(layout.names.clone()),
            layout,
            options,
            cells: Vec::new(),
            passing: Passing::CellStart,
        }
    }

    fn fit(&self) -> Fit {
        let (Layout { names, width, header_width, .. }, ragged) = (&self.layout, self.options.csv.ragged);
        let count = self.cells.len();
        let filled = self.cells.iter().rposition(|cell| !cell.range.is_empty()).map_or(0, |last| last + 1);
        if count > MAX_COLUMNS {
            return Fit::No(too_many_columns());
        }
        let too_long =
            ragged != Ragged::Keep && (filled > *header_width || (count > *width && ragged == Ragged::Error));
        if too_long || (count < names.len() && ragged == Ragged::Error) {
            let fields = if count == 1 { "field" } else { "fields" };
            let against = if self.options.csv.header == Some(false) { "a row should have" } else { "the header has" };
            let setting = if too_long { "keep" } else { "pad" };
            return Fit::No(
                Error::bad_record(format!("{count} {fields}, but {against} {header_width}"))
                    .with_help(format!("mend the line, or set ragged = \"{setting}\" under [source.csv]")),
            );
        }
        if filled > names.len() { Fit::Wider(filled) } else { Fit::Yes }
    }

    fn widen(&mut self, columns: usize) {
        let mut layout = self.layout.clone();
        layout.names.resize(columns, String::new());
        layout.names = unique_names(layout.names);
        layout.width = layout.width.max(columns);
        *self = Self::new(layout, Arc::clone(&self.options));
    }

    fn push(&self, text: &str, out: &mut Parsed) {
        for column in 0..self.layout.names.len() {
            match self.cells.get(column) {
                Some(cell) if cell.escaped => {
                    let start = out.rewritten.len();
                    self.layout.dialect.unescape(text, cell, &mut out.rewritten);
                    out.push_rewritten(start);
                }
                Some(cell) => out.push(cell.range.clone()),
                None => out.push(0..0),
            }
        }
    }

    /// The end of the row at `start`, and what is wrong with its quotes. Its cells go to `self.cells`.
    fn split(&mut self, view: View<'_>, start: usize) -> Option<(usize, Option<Error>)> {
        let dialect = self.layout.dialect;
        let (end, fault) = match dialect.split(view, start, &mut self.cells) {
            Row::Whole(next) => return Some((next, None)),
            Row::Partial => return None,
            Row::Unclosed => (view.text.len(), "a quote is never closed"),
            Row::Stray(at) => (view.line(at)?.1, "text follows a closing quote"),
        };
        let error = Error::bad_record(fault).with_help(
            "double each quote inside a quoted cell; or, under [source.csv], set escape = '\\' or quote = \"\"",
        );
        // One stray quote must not take good rows with it: if the next line is a row, reading goes on there.
        let second = view.line(start)?.1;
        if second < end {
            let line = View { text: &view.text[..view.line(second)?.1], last: true };
            if matches!(dialect.split(line, second, &mut self.cells), Row::Whole(_))
                && self.cells.len() == self.layout.width
            {
                return Some((second, Some(error)));
            }
        }
        Some((end, Some(error)))
    }

    /// The end of the first row from `at` on that is not blank.
    fn next_filled(&mut self, view: View<'_>, mut at: usize) -> Option<usize> {
        loop {
            let (next, fault) = self.split(view, at)?;
            if fault.is_some() || !is_blank(view.text, &self.cells) {
                return Some(next);
            }
            at = next;
        }
    }

    /// `view` is all that follows the last record.
    fn check_footer(&mut self, view: View<'_>, count: u64) -> Result<Step> {
        let (mut footer, mut at) = (Vec::new(), 0);
        while let Some(next) = self.next_filled(view, at) {
            footer.extend(self.cells.iter().map(|cell| self.layout.dialect.value(view.text, cell)));
            at = next;
        }
        let Some(check) = &self.options.csv.footer_check else { return Ok(Step::More) };
        let input = serde_json::json!({ "footer": footer, "count": count }).to_string();
        let cause = match check.run(&input, &[]) {
            Ok(answers) if !answers.is_empty() && answers.iter().all(|answer| answer == "true") => {
                return Ok(Step::More);
            }
            Ok(_) => "it is not true".to_owned(),
            Err(error) => error.message().to_owned(),
        };
        let shown = parser::excerpt(view.text.trim());
        Err(Error::bad_record(format!("footer_check fails for the footer {shown} after {count} records: {cause}"))
            .with_help("the file may be cut short: have it sent again"))
    }
}

impl Parser for CsvParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let (dialect, footer_rows) = (self.layout.dialect, self.options.csv.footer_rows);
        let is_ordinary = footer_rows == 0 && !dialect.trim && dialect.escape.is_none();
        let fast_quote = dialect.quote.filter(|_| is_ordinary && self.layout.width == self.layout.names.len());
        // Stays `footer_rows` rows ahead: a row is a record only if that many more follow it.
        let mut ahead = (0..footer_rows).try_fold(0, |at, _| self.next_filled(view, at));
        let mut at = 0;
        while !out.is_full() {
            if let Some(quote) = fast_quote.filter(|_| at == out.end()) {
                at = fast::rows(view.text, at, dialect.delimiter, quote, self.layout.width, out);
                if out.is_full() {
                    break;
                }
            }
            let Some((next, fault)) = self.split(view, at) else { break };
            if fault.is_none() && is_blank(view.text, &self.cells) {
                if out.is_empty() {
                    return Ok(Step::Skip(next));
                }
                at = next;
                continue;
            }
            if footer_rows > 0 {
                let cells = std::mem::take(&mut self.cells);
                ahead = ahead.and_then(|ahead| self.next_filled(view, ahead));
                self.cells = cells;
                if ahead.is_none() {
                    break;
                }
            }
            let length = view.text[at..next].trim_end_matches(['\r', '\n']).len();
            let oversized = (length > out.max_record_bytes).then(|| too_large(out.max_record_bytes));
            match fault.or(oversized).map_or_else(|| self.fit(), Fit::No) {
                Fit::Yes => {}
                Fit::Wider(_) if !out.is_empty() => break,
                Fit::Wider(columns) => {
                    self.widen(columns);
                    return Ok(Step::Skip(0));
                }
                Fit::No(error) => return out.stop_at(at, || Ok(Step::Bad(next, error))),
            }
            self.push(view.text, out);
            out.line += line_breaks(&view.text.as_bytes()[out.end()..at]);
            out.end_row(next, line_breaks(&view.text.as_bytes()[at..next]));
            at = next;
        }
        out.stop_at(at, || if view.last { self.check_footer(view, out.before) } else { Ok(Step::More) })
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        let Dialect { delimiter, quote, escape, trim } = self.layout.dialect;
        let bytes = view.text.as_bytes();
        let unclosed = || Error::bad_record("a quote in it is never closed").with_help("close or remove that quote");
        let mut at = 0;
        while at < bytes.len() {
            if let (Passing::Quoted, Some(quote)) = (self.passing, quote) {
                let Some(found) = memchr::memchr2(quote, escape.unwrap_or(quote), &bytes[at..]) else { break };
                at += found;
            }
            let byte = bytes[at];
            self.passing = match self.passing {
                Passing::Escaped { quoted: true } => Passing::Quoted,
                Passing::Escaped { quoted: false } => Passing::Bare,
                state if Some(byte) == escape => Passing::Escaped { quoted: state == Passing::Quoted },
                Passing::Quoted => Passing::AfterQuote,
                Passing::CellStart | Passing::AfterQuote if Some(byte) == quote => Passing::Quoted,
                _ if byte == delimiter => Passing::CellStart,
                _ if byte == b'\n' || byte == b'\r' => {
                    self.passing = Passing::CellStart;
                    return Ok(Passed::End(past_line_end(bytes, at)));
                }
                Passing::CellStart if trim && byte == b' ' => Passing::CellStart,
                Passing::AfterQuote if byte != b' ' => return Err(unclosed()),
                _ => Passing::Bare,
            };
            at += 1;
        }
        match self.passing {
            _ if !view.last => Ok(Passed::Part(bytes.len())),
            Passing::Quoted => Err(unclosed()),
            _ => Ok(Passed::End(bytes.len())),
        }
    }

    fn layout(&self) -> Arc<parser::Layout> {
        Arc::clone(&self.stored)
    }

    fn schema(&self) -> Option<Arc<Schema>> {
        Some(Arc::clone(&self.schema))
    }
}

pub fn is_label_of_totals(cell: &str) -> bool {
    let label = cell.trim().trim_end_matches(':');
    ["total", "totals", "grand total", "sum", "summe", "gesamt"].iter().any(|known| known.eq_ignore_ascii_case(label))
}

fn too_many_columns() -> Error {
    Error::bad_record(format!("the row has more than {MAX_COLUMNS} columns"))
        .with_help("check the file's line ends, and `delimiter`")
}

/// An empty name becomes `column_N` and a repeated one `name_N`, never taking a name that the file uses.
fn unique_names(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut uses: HashMap<String, usize> = HashMap::new();
    let unique = |(column, name): (usize, String)| {
        let is_own = !name.is_empty();
        let base = if is_own { name } else { format!("column_{}", column + 1) };
        if !is_own && taken.insert(base.clone()) {
            return base;
        }
        let count = uses.entry(base.clone()).or_default();
        if is_own && *count == 0 {
            *count = 1;
            return base;
        }
        (2.max(*count)..)
            .map(|number| (number, format!("{base}_{number}")))
            .find(|(_, name)| taken.insert(name.clone()))
            .map_or(base.clone(), |(number, name)| {
                *count = if is_own { number } else { *count };
                name
            })
    };
    names.into_iter().enumerate().map(unique).collect()
}
