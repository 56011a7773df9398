//! What a format's parser does: it is shown text, and says what the start of that text is.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::vector::ByteSet;
use tidepoll_record::{Above, Batch, Schema, Span};

use crate::bookmark::Layout;

/// The text from the parser's place on. Unless it is the `last`, it never ends in a CR.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub text: &'a str,
    /// Nothing follows it in the file.
    pub last: bool,
}

pub enum Step {
    /// There are records in `Parsed`. The parser's layout holds for the place after each of them.
    Records,
    /// So many bytes are not part of any record.
    Skip(usize),
    /// The text starts with a bad record of this length.
    Bad(usize, Error),
    /// Nothing can be said without more text. For the `last` view it means that the file is done.
    More,
}

/// How far a view takes a record that is too large to hold.
pub enum Passed {
    Part(usize),
    End(usize),
}

/// An `Err` means that the file cannot be read past the start of the view.
pub trait Parser: Send {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step>;

    /// Passes over the record that `parse` wanted more of, one view at a time.
    fn pass(&mut self, view: View<'_>) -> Result<Passed>;

    fn layout(&self) -> Arc<Layout>;

    /// `None` if the records are documents.
    fn schema(&self) -> Option<Arc<Schema>> {
        None
    }

    /// The characters in a line, if the file has no line ends between them.
    fn block_length(&self) -> Option<usize> {
        None
    }

    /// A copy for a worker, if a run of records depends on nothing that comes before it but `schema`.
    fn for_block(&self) -> Option<Box<dyn Parser>> {
        None
    }

    /// For `text` that starts anywhere: the place after a line feed at which its last whole record probably ends.
    fn guess_last_end(&self, text: &str) -> Option<usize> {
        text.rfind('\n').map(|at| at + 1)
    }

    /// As `FormatReader::lacked_records`.
    fn lacked_records(&self) -> bool {
        false
    }
}

/// A run of records, as spans of the view that they were read from.
pub struct Parsed {
    pub spans: Vec<Span>,
    /// The cells that do not stand in the view as they are, and the indexes of their spans.
    pub rewritten: String,
    pub rewritten_spans: Vec<usize>,
    pub ends: Vec<u32>,
    pub lines: Vec<u64>,
    pub above: Above,
    /// Where the first byte of the view stands that could not be decoded.
    pub flaw: Option<usize>,
    /// The line on which the last record ended.
    pub line: u64,
    /// How many records of the file came before these.
    pub before: u64,
    pub max_records: usize,
    pub max_record_bytes: usize,
    /// The most memory for `spans` and `rewritten`.
    pub max_cell_bytes: usize,
}

impl Parsed {
    pub fn new(line: u64, before: u64, max_records: usize, max_record_bytes: usize) -> Self {
        let (spans, rewritten, rewritten_spans, ends, lines) = Default::default();
        let max_cell_bytes = Batch::TARGET_BYTES;
        Self {
            spans,
            rewritten,
            rewritten_spans,
            ends,
            lines,
            above: Above::default(),
            flaw: None,
            line,
            before,
            max_records,
            max_record_bytes,
            max_cell_bytes,
        }
    }

    /// An empty one for text whose place in the file is not known, though it is far from the start.
    pub fn with_same_limits(&self) -> Self {
        Self { max_cell_bytes: self.max_cell_bytes, ..Self::new(0, u64::MAX, self.max_records, self.max_record_bytes) }
    }

    /// For one whose lines were counted from 0: it starts on `line`.
    pub fn starting_on(mut self, line: u64) -> Self {
        self.lines.iter_mut().for_each(|own| *own += line);
        self.line += line;
        self
    }

    #[inline]
    pub fn cell_bytes(&self) -> usize {
        self.spans.len() * size_of::<Span>() + self.rewritten.len() + self.above.size_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.ends.len() >= self.max_records || self.cell_bytes() >= self.max_cell_bytes
    }

    /// Where the last record ended.
    pub fn end(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    #[inline]
    pub fn push(&mut self, cell: Range<usize>) {
        self.spans.push(Span { start: cell.start as u32, end: cell.end as u32 });
    }

    /// Adds a cell that is all of `rewritten` from `start` on.
    pub fn push_rewritten(&mut self, start: usize) {
        self.rewritten_spans.push(self.spans.len());
        self.push(start..self.rewritten.len());
    }

    /// Keeps only the first `count` cells.
    pub fn truncate(&mut self, count: usize) {
        while let Some(index) = self.rewritten_spans.pop_if(|index| *index >= count) {
            self.rewritten.truncate(self.spans[index].start as usize);
        }
        self.spans.truncate(count);
    }

    /// Ends a record that starts on the line where the last one ended, and holds so many line `breaks`.
    #[inline]
    pub fn end_row(&mut self, end: usize, breaks: u64) {
        self.lines.push(self.line);
        self.ends.push(end as u32);
        self.line += breaks;
    }

    /// Takes back the last record, which has so many `cells` and was read from `text`.
    pub fn take_back(&mut self, text: &str, cells: usize) {
        let end = self.end();
        self.ends.pop();
        self.lines.pop();
        self.truncate(self.spans.len() - cells);
        self.line -= line_breaks(&text.as_bytes()[self.end()..end]);
    }

    pub fn end_record(&mut self, text: &str, record: Range<usize>) {
        self.line += line_breaks(&text.as_bytes()[self.end()..record.start]);
        self.end_row(record.end, line_breaks(&text.as_bytes()[record]));
    }

    /// What to say on meeting something at `at` that is not a good record. What comes before it is
    /// given first, and `step` is taken only once the thing is at the start of the view.
    pub fn stop_at(&self, at: usize, step: impl FnOnce() -> Result<Step>) -> Result<Step> {
        match at {
            _ if !self.is_empty() => Ok(Step::Records),
            0 => step(),
            _ => Ok(Step::Skip(at)),
        }
    }
}

pub const LINE_ENDS: ByteSet<2> = ByteSet::of(*b"\n\r");

/// LF, CR LF and a lone CR each count once.
pub fn line_breaks(text: &[u8]) -> u64 {
    let (mut breaks, mut from) = (0, 0);
    while let Some(at) = LINE_ENDS.find(text, from) {
        breaks += 1;
        from = past_line_end(text, at);
    }
    breaks
}

#[inline]
pub fn past_line_end(text: &[u8], at: usize) -> usize {
    at + 1 + usize::from(text[at] == b'\r' && text.get(at + 1) == Some(&b'\n'))
}

impl View<'_> {
    /// Where the line that holds `from` ends, and where the next one starts. `None` if it is not complete.
    #[inline]
    pub fn line(self, from: usize) -> Option<(usize, usize)> {
        let bytes = self.text.as_bytes();
        match LINE_ENDS.find(bytes, from) {
            Some(end) => Some((end, past_line_end(bytes, end))),
            None => (self.last && from < bytes.len()).then_some((bytes.len(), bytes.len())),
        }
    }
}

/// `Parser::pass` for a format with one record a line.
pub fn pass_line(view: View<'_>) -> Passed {
    match view.line(0) {
        Some((_, next)) => Passed::End(next),
        None if view.last => Passed::End(0),
        None => Passed::Part(view.text.len()),
    }
}
