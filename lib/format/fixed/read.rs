//! Reads `fixed`. Each line is a record, or has another layout, and is then kept for `$meta.above` and `footer_check`.
//!
//! A line counts once, when it is taken or refused. A bookmark holds nothing of what the lines before it came to, so a
//! reader that resumes shows them to its parser again.

use std::fmt::Write as _;
use std::mem;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Schema;

use super::columns::Cut;
use super::options::FixedOptions;
use super::padding::{check_padding, is_blank, without_joint};
use crate::bookmark::Layout;
use crate::footer::Ending;
use crate::limits::{excerpt, too_large};
use crate::tally::Tally;
use crate::text::framing::Framing;
use crate::text::parser::{Parsed, Parser, Passed, Step, View, pass_line};

pub struct FixedParser {
    options: Arc<FixedOptions>,
    framing: Framing,
    /// As in `Layout::FixedPadded`.
    padded_length: Option<usize>,
    cut: Cut,
    tally: Tally,
    /// For each layout, how many lines have had it, bad ones included.
    counts: Vec<u64>,
    /// For each layout that is no record, its latest line as JSON. `None` also if that line was bad.
    latest: Vec<Option<String>>,
    /// `latest` as one object, unless it has changed since the last record.
    above: Option<Arc<str>>,
    /// So many bytes behind the last run of records have been taken already.
    taken_ahead: usize,
}

/// One that is not blank.
struct Line<'a> {
    text: &'a str,
    /// Where it stands in the view.
    at: usize,
    /// Whether the file may have been cut short inside it.
    is_open: bool,
}

impl FixedParser {
    pub fn new(options: Arc<FixedOptions>, framing: Framing) -> Self {
        let (tally, layouts) = (options.footer.tally.clone(), options.layouts.len());
        let (counts, latest) = (vec![0; layouts], vec![None; layouts]);
        let (padded_length, cut) = (None, Cut::default());
        Self { options, framing, padded_length, cut, tally, counts, latest, above: None, taken_ahead: 0 }
    }

    pub fn padded_to(self, length: usize) -> Self {
        Self { padded_length: Some(length), ..self }
    }

    /// Says whether it is a record, whose cells are then in `out`. After an error nothing has changed.
    fn take(&mut self, options: &FixedOptions, line: &Line<'_>, out: &mut Parsed) -> Result<bool> {
        let Line { text, at, is_open } = *line;
        if text.len() > out.max_record_bytes {
            return Err(too_large(out.max_record_bytes));
        }
        options.length.map_or(Ok(()), |length| check_length(text, length))?;
        let index = options.layout_of(text).ok_or_else(|| fits_no_layout(text))?;
        let layout = &options.layouts[index];
        if !layout.is_record && out.flaw.is_some_and(|flaw| flaw < at + text.len()) {
            return Err(Error::bad_record("it holds a byte that is not of the file's encoding"));
        }
        // A header may rightly be shorter than the records.
        if let Some(length) = self.padded_length.filter(|length| layout.is_record || text.len() == *length) {
            check_padding(text, length)?;
        }
        // `starts` tells a short line from a title, and a line end or the check tells it from one that was cut short.
        let may_end_early = options.has_layouts && (!is_open || options.footer.has_check());
        layout.columns.cut(text, may_end_early, &mut self.cut)?;
        if !layout.amounts.is_empty() {
            let cells = &self.cut.cells;
            self.tally.add(layout.amounts.iter().map(|&(total, column)| (total, &text[cells[column].clone()])))?;
        }
        self.counts[index] += 1;
        if !layout.is_record {
            let json = self.latest[index].get_or_insert_default();
            json.clear();
            layout.columns.write_json(text, &self.cut, json);
            self.above = None;
            return Ok(false);
        }
        if options.has_layouts {
            let above = self.above.get_or_insert_with(|| {
                format!("{{{}}}", members(options, &self.latest).trim_start_matches(',')).into()
            });
            out.above.push(out.ends.len(), above);
        }
        if options.schema.is_some() {
            self.cut.cells.iter().for_each(|cell| out.push(at + cell.start..at + cell.end));
        } else {
            let start = out.rewritten.len();
            layout.columns.write_json(text, &self.cut, &mut out.rewritten);
            out.push_rewritten(start);
        }
        Ok(true)
    }

    /// The records below a bad header must not be taken for those of the header before it.
    fn refuse(&mut self, text: &str, number: u64, error: &Error) {
        let own = self.options.layout_of(text);
        if let Some(index) = own {
            self.counts[index] += 1;
        }
        // An editor may have indented the header, or put it in quotes.
        let tidied = text.trim_start_matches(|sign: char| sign.is_whitespace() || matches!(sign, '"' | '\'' | '\0'));
        if let Some(index) = own.or_else(|| self.options.layout_of(tidied)) {
            (self.latest[index], self.above) = (None, None);
        }
        self.tally.note_bad(number, error);
    }

    /// The first line from `at` on that is not blank: its text, and the start of the next.
    fn filled_line<'a>(&self, view: View<'a>, mut at: usize) -> Option<(&'a str, usize)> {
        loop {
            let (end, next) = self.framing.line(view, at)?;
            let text = without_joint(&view.text[at..end]);
            if !is_blank(text) {
                return Some((text, next));
            }
            at = next;
        }
    }

    /// `view` is the footer, and follows so many `records`.
    fn check_end(&self, view: View<'_>, records: u64) -> Result<()> {
        let (options, tally) = (&*self.options, &self.tally);
        let lines = std::iter::successors(self.filled_line(view, 0), |(_, next)| self.filled_line(view, *next));
        let footer: Vec<&str> = lines.map(|(text, _)| text).collect();
        if !options.has_layouts {
            return options.footer.verify(&footer, &Ending::of_table(view.text, records, tally));
        }
        let counted = || options.layouts.iter().zip(self.counts.iter().copied());
        let counts = serde_json::Value::from_iter(counted().map(|(layout, count)| (layout.name.as_str(), count)));
        let members = format!(r#","counts":{counts}{}"#, members(options, &self.latest));
        let count: u64 = counted().filter(|(layout, _)| layout.is_record).map(|(_, count)| count).sum();
        let absent = counted().filter(|(layout, count)| *count == 0 && !layout.is_record && layout.columns.width > 0);
        let described = match Vec::from_iter(absent.map(|(layout, _)| format!("{:?}", layout.name))).join(" or ") {
            absent if absent.is_empty() => "for the file".to_owned(),
            absent => format!("for the file, which has no {absent} line,"),
        };
        options.footer.verify(&footer, &Ending { count, tally, members: &members, described })
    }

    /// Whether `line` is all of the file, and too long for one record.
    fn is_run_together(&self, view: View<'_>, line: &Line<'_>, next: usize, out: &Parsed) -> bool {
        let options = &self.options;
        (view.last && next == view.text.len() && out.before == 0 && line.at == 0 && options.length.is_none())
            && (if options.has_layouts { out.line == 1 } else { line.is_open })
            && line.text.trim_end().chars().count() > options.width() * 2
    }
}

/// The layouts that have a `latest` line, as members of a JSON object, each with a comma before it.
fn members(options: &FixedOptions, latest: &[Option<String>]) -> String {
    let mut members = String::new();
    for (layout, json) in options.layouts.iter().zip(latest) {
        if let Some(json) = json {
            let _ = write!(members, ",{}:{json}", serde_json::json!(layout.name));
        }
    }
    members
}

fn check_length(line: &str, length: usize) -> Result<()> {
    let found = if line.is_ascii() { line.len() } else { line.chars().count() };
    if found == length {
        return Ok(());
    }
    check_padding(line, length)?;
    let help = match found < length {
        true => "fix the line; if the spaces at the end of each line have been dropped, remove `length`",
        false => "fix the line, or check `length` and `encoding`",
    };
    Err(Error::bad_record(format!("the line has {found} characters, but `length` is {length}")).with_help(help))
}

fn fits_no_layout(line: &str) -> Error {
    Error::bad_record(format!("the line fits no layout: it is {}", excerpt(line)))
        .with_help("fix the line, or add a layout whose `starts` fits it; one without `columns` leaves such lines out")
}

impl Parser for FixedParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        if self.taken_ahead > 0 {
            return Ok(Step::Skip(mem::take(&mut self.taken_ahead)));
        }
        let (options, framing) = (Arc::clone(&self.options), self.framing);
        // Stays as many lines ahead as the footer has: a line is taken only if that many more follow it.
        let mut ahead = (0..options.footer.rows).try_fold(0, |at, _| Some(self.filled_line(view, at)?.1));
        let (mut at, mut number) = (0, out.line);
        while let Some((end, next)) = framing.line(view, at).filter(|_| !out.is_full()) {
            let text = without_joint(&view.text[at..end]);
            let line = Line { text, at: end - text.len(), is_open: end == next };
            let lines = u64::from(if framing == Framing::LineEnds { next > end } else { end > at });
            if !is_blank(line.text) {
                if options.footer.rows > 0 {
                    ahead = ahead.and_then(|ahead| Some(self.filled_line(view, ahead)?.1));
                }
                if ahead.is_none() {
                    break;
                }
                if self.is_run_together(view, &line, next, out) {
                    return Err(FixedOptions::one_long_line());
                }
                match self.take(&options, &line, out) {
                    Ok(true) => {
                        out.line = number;
                        out.end_row(next, lines);
                    }
                    Ok(false) => {}
                    Err(_) if !out.is_empty() => break,
                    Err(error) => {
                        self.refuse(line.text, number, &error);
                        return Ok(Step::Bad(next, error));
                    }
                }
            }
            if out.is_empty() {
                return Ok(Step::Skip(next));
            }
            (at, number) = (next, number + lines);
        }
        if !out.is_empty() {
            self.taken_ahead = at - out.end();
            return Ok(Step::Records);
        }
        if view.last {
            self.check_end(view, out.before)?;
        }
        Ok(Step::More)
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        Ok(pass_line(view))
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(match self.framing {
            Framing::LineEnds => self.padded_length.map_or(Layout::Fixed, Layout::FixedPadded),
            Framing::Blocks(_) => Layout::FixedBlocks,
        })
    }

    fn schema(&self) -> Option<Arc<Schema>> {
        self.options.schema.clone()
    }

    fn block_length(&self) -> Option<usize> {
        self.options.length.filter(|_| self.framing != Framing::LineEnds)
    }
}
