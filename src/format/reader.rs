//! Drives a parser over a file and keeps the place. Every record is given exactly once, as good or
//! as bad, and the same way however the bytes arrive.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::bookmark::{Bookmark, Bookmarks, Place};
use super::parser::{Layout, Parsed, Parser, Passed, Step, View, too_large};
use super::text::Text;
use super::window::Window;
use super::{Input, ReadOptions, csv, detect};
use crate::error::{Class, Error, Result};
use crate::record::{Batch, Cells};

const MAX_BATCH_RECORDS: usize = 16 * 1024;
const MAX_HANDED_OUT: usize = 64;
/// How much is kept of a record that is too large.
const EXCERPT_BYTES: usize = 64 * 1024;

pub enum Start {
    Beginning,
    /// If the file is not known to be `unchanged`, what comes before the bookmark is checked first.
    Resume {
        bookmark: Bookmark,
        unchanged: bool,
    },
}

pub enum Piece {
    /// `first` is the first record's ordinal in the file, from 0. Bad records count too.
    Records { batch: Batch, first: u64, bookmarks: Bookmarks },
    /// One bad record. Reading can go on after it.
    Bad { line: u64, raw: String, error: Error, after: Bookmark },
}

/// An error of class `BadRecord` from a reader means that the rest of the file cannot be read.
pub struct Reader {
    window: Window,
    /// `None` if the file holds nothing to parse.
    parser: Option<Box<dyn Parser>>,
    options: Arc<ReadOptions>,
    given: Bookmark,
    resumed: bool,
    /// Full batches, oldest first. Their memory is used again, which saves the page faults of fresh memory.
    handed_out: VecDeque<Arc<Cells>>,
    spare: Cells,
    /// Outlives the stream, which may rely on it.
    _input: Box<dyn Input>,
}

impl Reader {
    /// `name` hints at the format and names the file in logs; errors do not repeat it.
    pub fn open(mut input: Box<dyn Input>, name: &str, options: &Arc<ReadOptions>, start: Start) -> Result<Self> {
        let options = Arc::clone(options);
        let mut given = Bookmark::beginning();
        if let Start::Resume { bookmark, unchanged } = start
            && let Some(layout) = &bookmark.layout
            && let Some(window) = reach(input.as_mut(), name, &options, &bookmark, unchanged)?
        {
            let parser = Some(detect::parser(layout, &options));
            return Ok(Self {
                window,
                parser,
                options,
                given: bookmark,
                resumed: true,
                handed_out: VecDeque::new(),
                spare: Cells::default(),
                _input: input,
            });
        }
        let text = Text::open(input.as_mut(), name, &options, None)?;
        let mut window = Window::new(text, Place::START, &options);
        let parser = detect::layout(&mut window, name, &options)?.map(|layout| detect::parser(&layout, &options));
        given.storage = window.source.storage();
        Ok(Self {
            window,
            parser,
            options,
            given,
            resumed: false,
            handed_out: VecDeque::new(),
            spare: Cells::default(),
            _input: input,
        })
    }

    /// False if it starts from the beginning, as it does when the file differs before the bookmark.
    pub fn resumed(&self) -> bool {
        self.resumed
    }

    /// The place after all that has been given.
    pub fn bookmark(&self) -> Bookmark {
        self.given.clone()
    }

    /// The place before the first record, once the header has been read.
    #[cfg(test)]
    pub(super) fn first_place(mut self) -> Option<Bookmark> {
        let parser = self.parser.take()?;
        Some(self.mark(parser.as_ref(), 0))
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>> {
        let Some(mut parser) = self.parser.take() else { return Ok(None) };
        let piece = self.parse(parser.as_mut()).map_err(|error| match error.class() {
            Class::BadRecord => error.at(format_args!("line {}", self.window.place.line)),
            _ => error,
        });
        if !matches!(piece, Ok(None)) {
            self.parser = Some(parser);
        }
        piece
    }

    fn parse(&mut self, parser: &mut dyn Parser) -> Result<Option<Piece>> {
        let limit = self.options.max_record_bytes;
        // Records are parsed in runs up to a flaw, and the one that reaches it alone.
        let mut alone = false;
        loop {
            let whole = self.window.view();
            let flaw = self.window.first_flaw().filter(|(at, _)| *at < whole.text.len());
            let view = match flaw {
                Some((at, _)) if !alone => View { text: &whole.text[..at], last: false },
                _ => whole,
            };
            let max_records = if alone { 1 } else { MAX_BATCH_RECORDS };
            let mut out = Parsed::new(self.window.place.line, self.given.records, max_records, limit);
            out.max_cell_bytes = out.max_cell_bytes.max(self.options.block_bytes);
            out.spans = mem::take(&mut self.spare.spans);
            let step = parser.parse(view, &mut out)?;
            if !matches!(step, Step::Records) || flaw.is_some_and(|(at, _)| at < out.end()) {
                out.spans.clear();
                self.spare.spans = mem::take(&mut out.spans);
            }
            let (length, error) = match step {
                Step::Skip(length) => {
                    self.window.skip(length);
                    alone = false;
                    continue;
                }
                Step::Records => match flaw.filter(|(at, _)| *at < out.end()) {
                    Some((_, byte)) => (out.end(), self.window.source.undecodable(byte)),
                    None => return Ok(Some(self.records(parser, out))),
                },
                Step::Bad(length, error) => match flaw.filter(|(at, _)| *at < length) {
                    Some((_, byte)) => (length, self.window.source.undecodable(byte)),
                    None => (length, error),
                },
                Step::More if flaw.is_some() && !alone => {
                    alone = true;
                    continue;
                }
                // A parser may look a little past a record, so it is given some slack.
                Step::More if self.window.text().len() > limit + EXCERPT_BYTES => return self.pass_oversized(parser),
                Step::More if self.window.extend()? => continue,
                Step::More => return Ok(None),
            };
            let (line, raw) = (self.window.place.line, self.window.raw(length));
            self.window.skip(length);
            return Ok(Some(Piece::Bad { line, raw, error, after: self.mark(parser, 1) }));
        }
    }

    fn records(&mut self, parser: &dyn Parser, mut out: Parsed) -> Piece {
        let (start, first, count) = (self.window.place, self.given.records, out.ends.len());
        let is_full = (self.options.block_bytes / 2..self.options.block_bytes * 2).contains(&out.end());
        let spare = if is_full {
            mem::take(&mut self.spare.arena)
        } else {
            out.spans.shrink_to_fit();
            String::new()
        };
        let mut arena = self.window.take(out.end(), out.line, spare);
        let shift = arena.len() as u32;
        arena.reserve_exact(out.rewritten.len());
        arena.push_str(&out.rewritten);
        for &index in &out.rewritten_spans {
            out.spans[index].start += shift;
            out.spans[index].end += shift;
        }
        let cells = Arc::new(Cells { arena, spans: out.spans, kinds: Vec::new() });
        if is_full {
            self.recycle(&cells);
        }
        let batch = match parser.schema() {
            Some(schema) => Batch::table(schema, Arc::clone(&cells), count),
            None => Batch::documents(Arc::clone(&cells)),
        };
        let bookmarks = Bookmarks { start, last: self.mark(parser, count), cells, ends: out.ends };
        let batch = batch.with_lines(out.lines);
        self.warn_of_totals(&batch);
        Piece::Records { batch, first, bookmarks }
    }

    fn recycle(&mut self, newest: &Arc<Cells>) {
        let is_crowded = self.handed_out.len() >= MAX_HANDED_OUT;
        let oldest = self.handed_out.pop_front_if(|oldest| is_crowded || Arc::strong_count(oldest) == 1);
        self.spare = oldest.and_then(Arc::into_inner).unwrap_or_default();
        self.spare.arena.clear();
        self.spare.spans.clear();
        self.handed_out.push_back(Arc::clone(newest));
    }

    /// A row of totals is delivered like any other, since it may be wanted.
    fn warn_of_totals(&self, batch: &Batch) {
        let (rest, last) = (self.window.view(), batch.len() - 1);
        if rest.last
            && self.options.csv.footer_rows == 0
            && rest.text.bytes().all(|byte| !byte.is_ascii_alphanumeric())
            && batch.record(last).cell(0).as_text().is_some_and(csv::is_label_of_totals)
        {
            tracing::warn!(
                file = self.window.source.name(),
                line = batch.line(last),
                "the last row looks like totals, and is delivered as a record; `skip_footer = 1` under [source.csv] leaves it out"
            );
        }
    }

    fn pass_oversized(&mut self, parser: &mut dyn Parser) -> Result<Option<Piece>> {
        let line = self.window.place.line;
        let raw = self.window.raw(self.window.text().floor_char_boundary(EXCERPT_BYTES)) + "…";
        let error = too_large(self.options.max_record_bytes);
        loop {
            match parser.pass(self.window.view()) {
                Ok(Passed::End(length)) => {
                    self.window.skip(length);
                    return Ok(Some(Piece::Bad { line, raw, error, after: self.mark(parser, 1) }));
                }
                Ok(Passed::Part(length)) => self.window.skip(length),
                Err(cause) => {
                    self.window.place.line = line;
                    return Err(cause.at(error.message()));
                }
            }
            if !self.window.extend()? {
                self.window.place.line = line;
                return if self.options.growing { Ok(None) } else { Err(error) };
            }
        }
    }

    fn mark(&mut self, parser: &dyn Parser, records: usize) -> Bookmark {
        self.given = Bookmark {
            place: self.window.place,
            records: self.given.records + records as u64,
            storage: self.window.source.storage(),
            layout: Some(parser.layout()),
        };
        self.given.clone()
    }
}

/// A window at the bookmark. `None` if the file no longer holds what came before it.
fn reach(
    input: &mut dyn Input,
    name: &str,
    options: &ReadOptions,
    bookmark: &Bookmark,
    unchanged: bool,
) -> Result<Option<Window>> {
    let place = bookmark.place;
    if unchanged && let Some(text) = Text::open_at(input, name, options, &bookmark.storage, place.offset)? {
        return Ok(Some(Window::new(text, place, options)));
    }
    let text = Text::open(input, name, options, Some(&bookmark.storage))?;
    let mut window = Window::new(text, Place::START, options);
    let mut before = b'\n';
    while window.place.offset < place.offset {
        window.extend_to(1)?;
        let text = window.text();
        let length = usize::try_from(place.offset - window.place.offset).unwrap_or(usize::MAX).min(text.len());
        if length == 0 || !text.is_char_boundary(length) {
            return Ok(None);
        }
        before = text.as_bytes()[length - 1];
        window.skip(length);
    }
    if window.place.checksum != place.checksum {
        return Ok(None);
    }
    window.place = place;
    window.extend_to(2)?;

    // The last record may have been ended by the end of the file. If it has grown since, it differs.
    let by_line = matches!(bookmark.layout.as_deref(), Some(Layout::Csv(_) | Layout::JsonLines | Layout::Lines));
    match (before, window.text().as_bytes()) {
        (b'\r', [b'\n', ..]) => {
            window.skip(1);
            window.place.line = place.line;
        }
        (b'\n' | b'\r', _) | (_, []) => {}
        (_, [b'\r', b'\n', ..]) if by_line => window.skip(2),
        (_, [b'\r' | b'\n', ..]) if by_line => window.skip(1),
        (b'0'..=b'9', [b'0'..=b'9' | b'.' | b'e' | b'E', ..]) => return Ok(None),
        _ if by_line => return Ok(None),
        _ => {}
    }
    Ok(Some(window))
}
