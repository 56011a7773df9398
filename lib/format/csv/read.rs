//! Reads CSV. A row becomes a record only if each of its cells has a column, so no value is dropped
//! or shifted.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Schema;

use super::options::CsvOptions;
use super::row::{RawCell, Row, is_blank, is_filler};
use super::{cut, fast};
use crate::bookmark::{CsvLayout, Dialect, Layout};
use crate::expected_columns::unnamed_value;
use crate::footer::Ending;
use crate::header::{self, MAX_TITLE_ROWS, unique_names};
use crate::limits::{MAX_COLUMNS, too_large, too_many_columns};
use crate::settings::Ragged;
use crate::shape::is_row_of_totals;
use crate::tally::Tally;
use crate::text::parser::{Parsed, Parser, Passed, Step, View, line_breaks, past_line_end};

#[derive(Clone)]
pub struct CsvParser {
    layout: CsvLayout,
    stored: Arc<Layout>,
    schema: Arc<Schema>,
    options: Arc<CsvOptions>,
    cells: Vec<RawCell>,
    passing: Passing,
    /// A file that is still growing has no last row.
    is_growing: bool,
    tally: Tally,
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
    pub fn new(mut layout: CsvLayout, options: Arc<CsvOptions>, is_growing: bool) -> Self {
        layout.dialect = options.over(layout.dialect);
        Self {
            stored: Arc::new(Layout::Csv(layout.clone())),
            schema: Schema::new(options.field_names(&layout.names)),
            tally: options.footer.tally.clone(),
            layout,
            options,
            cells: Vec::new(),
            passing: Passing::CellStart,
            is_growing,
        }
    }

    /// `header_line` is the row's line, if it may be the real header, below lines that were taken for one.
    fn fit(&self, header_line: impl FnOnce() -> Option<u64>) -> Fit {
        let (CsvLayout { names, width, header_width, .. }, ragged) = (&self.layout, self.options.ragged);
        let count = self.cells.len();
        let filled = self.cells.iter().rposition(|cell| !cell.range.is_empty()).map_or(0, |last| last + 1);
        if count > MAX_COLUMNS {
            return Fit::No(too_many_columns());
        }
        let too_long =
            ragged != Ragged::Keep && (filled > *header_width || (count > *width && ragged == Ragged::Error));
        if too_long || (count < names.len() && ragged == Ragged::Error) {
            let fields = if count == 1 { "field" } else { "fields" };
            let against = if self.options.header == Some(false) { "a row should have" } else { "the header has" };
            let setting = if too_long { "keep" } else { "pad" };
            let usual = format!("fix the line, or set ragged = \"{setting}\" under [source.csv]");
            let help = match header_line() {
                Some(line) => format!("if this line is the header, set skip_rows = {}; if not, {usual}", line - 1),
                None => usual,
            };
            return Fit::No(
                Error::bad_record(format!("{count} {fields}, but {against} {header_width}")).public().with_help(help),
            );
        }
        match filled > names.len() {
            true if self.options.expected.is_some() => Fit::No(unnamed_value(filled)),
            true => Fit::Wider(filled),
            false => Fit::Yes,
        }
    }

    fn widen(&mut self, columns: usize) {
        let mut layout = self.layout.clone();
        layout.names.resize(columns, String::new());
        layout.names = unique_names(layout.names);
        layout.width = layout.width.max(columns);
        let tally = std::mem::take(&mut self.tally);
        *self = Self { tally, ..Self::new(layout, Arc::clone(&self.options), self.is_growing) };
    }

    /// Adds the cells in the columns `amounts` of the row that was split last.
    fn add_up(&mut self, text: &str, amounts: &[usize]) -> Result<()> {
        let (dialect, cells) = (self.layout.dialect, &self.cells);
        let amount = |(total, column): (usize, &usize)| Some((total, dialect.value(text, cells.get(*column)?)));
        self.tally.add(amounts.iter().enumerate().filter_map(amount))
    }

    /// For the bad row from `at` to `next`.
    fn refuse(&mut self, at: usize, next: usize, error: Error, out: &Parsed) -> Result<Step> {
        out.stop_at(at, || {
            self.tally.note_bad(out.line, &error);
            Ok(Step::Bad(next, error))
        })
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

    /// Those who write tabs or bars seldom quote, and values seldom hold either.
    fn doubts_quotes(&self) -> bool {
        self.options.quote.is_none()
            && matches!(self.layout.dialect.delimiter, b'\t' | b'|')
            && self.layout.dialect.long_delimiter.is_none()
            && self.layout.width > 1
    }

    /// Whether a row has several lines, each of which would be a row if quotes meant nothing.
    fn swallows_rows(&self, row: &str) -> bool {
        let lines = || row.split(['\n', '\r']).filter(|line| !line.is_empty());
        let is_row = |line: &str| line.split(char::from(self.layout.dialect.delimiter)).count() == self.layout.width;
        self.doubts_quotes()
            && self.cells.iter().any(|cell| cell.quoted)
            && lines().nth(1).is_some()
            && lines().all(is_row)
    }

    /// The end of the row at `start`, and what is wrong with its quotes. Its cells go to `self.cells`.
    fn split(&mut self, view: View<'_>, start: usize) -> Option<(usize, Option<Error>)> {
        let dialect = self.layout.dialect;
        let (end, fault) = match dialect.split(view, start, &mut self.cells) {
            Row::Whole(next) if self.swallows_rows(&view.text[start..next]) => {
                let error = Error::bad_record("a quote opens a cell that would swallow the rows below it").public().with_help(
                    "under [source.csv], set quote = \"\" if quotes are ordinary characters, or quote = '\"' if the cell does span these lines",
                );
                return Some((view.line(start)?.1, Some(error)));
            }
            Row::Whole(next) => return Some((next, None)),
            Row::Partial => return None,
            Row::Unclosed => (view.text.len(), "a quote is never closed"),
            Row::Stray(at) => (view.line(at)?.1, "text follows a closing quote"),
        };
        let error = Error::bad_record(fault).public().with_help(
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

    /// Whether the row that was split last is the header again, as where files were joined.
    fn repeats_header(&self, text: &str) -> bool {
        let names = &self.layout.names;
        let mut cells = self.cells.iter().map(|cell| &text[cell.range.clone()]);
        // A byte order mark before the first name keeps its quotes from being taken off.
        let is_first = |cell: &str| cell.trim_matches(['\u{feff}', '"']) == names[0];
        names.len() > 1
            && cells.next().is_some_and(is_first)
            && names[1..].iter().all(|name| cells.next() == Some(name.as_str()))
            && cells.all(str::is_empty)
    }

    /// Whether the last record in `out` looks like totals, and only blank rows follow it in the view.
    fn ends_with_totals(&mut self, view: View<'_>, out: &Parsed) -> bool {
        let dialect = self.layout.dialect;
        let is_nothing = |byte: u8| is_filler(byte) || matches!(byte, b'\r' | b'\n') || byte == dialect.delimiter;
        let may_be_last = self.options.refuses_totals && !self.is_growing && !out.is_empty();
        if !may_be_last || !view.text[out.end()..].bytes().all(is_nothing) {
            return false;
        }
        let start = out.ends.iter().rev().nth(1).map_or(0, |end| *end as usize);
        self.next_filled(view, start).is_some()
            && is_row_of_totals(&self.cells.iter().map(|cell| dialect.value(view.text, cell)).collect::<Vec<_>>())
    }

    /// `view` is all that follows the last record.
    fn check_footer(&mut self, view: View<'_>, count: u64) -> Result<Step> {
        let (mut footer, mut at) = (Vec::new(), 0);
        while let Some(next) = self.next_filled(view, at) {
            footer.extend(self.cells.iter().map(|cell| self.layout.dialect.value(view.text, cell)));
            at = next;
        }
        self.options.footer.verify(&footer, &Ending::of_table(view.text, count, &self.tally)).map(|()| Step::More)
    }
}

impl Parser for CsvParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let (dialect, footer_rows) = (self.layout.dialect, self.options.footer.rows);
        let amounts = self.tally.find_in(self.schema.names())?;
        let is_ordinary = footer_rows == 0
            && amounts.is_empty()
            && !dialect.trim
            && dialect.escape.is_none()
            && dialect.long_delimiter.or(dialect.comment).is_none();
        let fast_quote = dialect.quote.filter(|_| is_ordinary && self.layout.width == self.layout.names.len());
        // Stays `footer_rows` rows ahead: a row is a record only if that many more follow it.
        let mut ahead = (0..footer_rows).try_fold(0, |at, _| self.next_filled(view, at));
        let mut at = 0;
        while !out.is_full() {
            if let Some(quote) = fast_quote.filter(|_| at == out.end()) {
                at = fast::rows(view.text, at, dialect.delimiter, quote, &self.layout.names, self.doubts_quotes(), out);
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
            if fault.is_none() && self.repeats_header(view.text) {
                if out.is_empty() {
                    return Ok(Step::Skip(next));
                }
                // The batch ends here, so that only blank rows lie between its records.
                break;
            }
            let length = view.text[at..next].trim_end_matches(['\r', '\n']).len();
            let oversized = (length > out.max_record_bytes).then(|| too_large(out.max_record_bytes));
            let header_line = || {
                let names = self.cells.iter().map(|cell| &view.text[cell.range.clone()]);
                (out.before < MAX_TITLE_ROWS as u64 && header::may_be_names(names)).then_some(out.line)
            };
            match fault.or(oversized).map_or_else(|| self.fit(header_line), Fit::No) {
                Fit::Yes => {}
                Fit::Wider(_) if !out.is_empty() => break,
                Fit::Wider(columns) => {
                    self.widen(columns);
                    return Ok(Step::Skip(0));
                }
                Fit::No(error) => return self.refuse(at, next, error, out),
            }
            if let Err(error) = self.add_up(view.text, &amounts) {
                return self.refuse(at, next, error, out);
            }
            self.push(view.text, out);
            out.line += line_breaks(&view.text.as_bytes()[out.end()..at]);
            out.end_row(next, line_breaks(&view.text.as_bytes()[at..next]));
            at = next;
        }
        if self.ends_with_totals(view, out) {
            let end = out.end();
            out.take_back(view.text, self.layout.names.len());
            // Until the file ends, a record may yet follow.
            return out
                .stop_at(0, || Ok(if view.last { Step::Bad(end, header::unexpected_totals()) } else { Step::More }));
        }
        out.stop_at(at, || if view.last { self.check_footer(view, out.before) } else { Ok(Step::More) })
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        let dialect @ Dialect { quote, escape, trim, .. } = self.layout.dialect;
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
                _ if dialect.delimits(bytes, at) => {
                    at += dialect.delimiter_bytes() - 1;
                    Passing::CellStart
                }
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

    fn layout(&self) -> Arc<Layout> {
        Arc::clone(&self.stored)
    }

    fn schema(&self) -> Option<Arc<Schema>> {
        Some(Arc::clone(&self.schema))
    }

    /// The rows that may be a footer are held back at the end of each block, so the next would never start at its cut.
    /// Totals need one parser to see every row.
    fn for_block(&self) -> Option<Box<dyn Parser>> {
        (self.options.footer.rows == 0 && !self.options.footer.has_totals()).then(|| Box::new(self.clone()) as _)
    }

    fn guess_last_end(&self, text: &str) -> Option<usize> {
        cut::guess_last_end(text.as_bytes(), self.layout.dialect.delimiter, self.layout.dialect.quote)
    }
}
