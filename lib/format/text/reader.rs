//! Drives a parser over a file of text, and keeps the place.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Result};
use tidepoll_record::{Batch, Cells, FieldType};

use super::buffer::TextBuffer;
use super::decode::Text;
use super::framing::Framing;
use super::options::TextOptions;
use super::parser::{Parsed, Parser, Passed, Step, View};
use crate::bookmark::{Bookmark, Layout, Place};
use crate::input::Input;
use crate::limits::too_large;
use crate::reading::{Bookmarks, FormatReader, Piece};
use crate::unpack::Stream;

const MAX_BATCH_RECORDS: usize = 16 * 1024;
/// So many blocks are read before the workers are asked, which keeps small files off them.
const SERIAL_BLOCKS: usize = 2;
const MAX_HANDED_OUT: usize = 64;
/// How much is kept of a record that is too large.
const EXCERPT_BYTES: usize = 64 * 1024;
/// Padding is held until the file is known to end with it.
const MAX_PADDING_BYTES: usize = 16 << 20;

pub struct TextReader {
    buffer: TextBuffer,
    /// `None` if there is nothing more to parse.
    parser: Option<Box<dyn Parser>>,
    options: TextOptions,
    given: Bookmark,
    /// Where in the text this reader started.
    first_offset: u64,
    resumed: bool,
    lacked_records: bool,
    title_lines: Option<Arc<[String]>>,
    /// Full batches, oldest first. Their memory is used again, which saves the page faults of fresh memory.
    handed_out: VecDeque<Arc<Cells>>,
    spare: Cells,
    /// The offset at which `show_up_to` stops.
    until: u64,
}

impl FormatReader for TextReader {
    fn next_piece(&mut self) -> Result<Option<Piece>> {
        let Some(mut parser) = self.parser.take() else { return Ok(None) };
        let piece = self.parse(parser.as_mut()).map_err(|error| match error.class() {
            Class::BadRecord => error.at_public(format_args!("line {}", self.buffer.place.line)),
            _ => error,
        });
        self.lacked_records = parser.lacked_records();
        if !matches!(piece, Ok(None)) {
            self.parser = Some(parser);
        }
        piece
    }

    fn bookmark(&self) -> Bookmark {
        self.given.clone()
    }

    fn resumed(&self) -> bool {
        self.resumed
    }

    fn title_lines(&self) -> Option<Arc<[String]>> {
        self.title_lines.clone()
    }

    fn lacked_records(&self) -> bool {
        self.lacked_records
    }
}

impl TextReader {
    /// `buffer` stands where `parser` starts, which is at `given`.
    pub fn new(
        buffer: TextBuffer,
        parser: Option<Box<dyn Parser>>,
        given: Bookmark,
        title_lines: Option<Arc<[String]>>,
        options: &TextOptions,
    ) -> Self {
        let (resumed, options) = (given.layout.is_some(), options.clone());
        let (handed_out, spare) = Default::default();
        Self {
            first_offset: buffer.place.offset,
            buffer,
            parser,
            options,
            given,
            resumed,
            lacked_records: false,
            title_lines,
            handed_out,
            spare,
            until: u64::MAX,
        }
    }

    /// Shows `parser` all that comes before `offset`, so that it knows what that adds up to. The records are dropped.
    pub fn show_up_to(mut self, parser: &mut dyn Parser, offset: u64) -> Result<()> {
        self.until = offset;
        while self.parse(parser)?.is_some() {}
        Ok(())
    }

    fn parse(&mut self, parser: &mut dyn Parser) -> Result<Option<Piece>> {
        let limit = self.options.max_record_bytes;
        // Records are parsed in runs up to a flaw, and the one that reaches it alone.
        let (mut alone, framing) = (false, framing_of(parser));
        while self.buffer.place.offset < self.until {
            let whole = self.buffer.view();
            let flaw = self.buffer.first_flaw().filter(|(at, _)| *at < whole.text.len());
            let view = match flaw {
                Some((at, _)) if !alone => View { text: &whole.text[..at], last: false },
                _ => whole,
            };
            let (length, last) = (view.text.len(), view.last);
            if !alone && let Some(out) = self.buffer.take_parsed(parser, length, last) {
                return Ok(Some(self.records(parser, out)));
            }
            let may_pass_end = self.buffer.place.offset + length as u64 > self.until;
            let mut out = self.new_parsed(if alone || may_pass_end { 1 } else { MAX_BATCH_RECORDS });
            out.flaw = flaw.map(|(at, _)| at);
            let step = parser.parse(View { text: &self.buffer.text()[..length], last }, &mut out)?;
            if !matches!(step, Step::Records) || flaw.is_some_and(|(at, _)| at < out.end()) {
                out.spans.clear();
                self.spare.spans = mem::take(&mut out.spans);
            }
            let (length, error) = match step {
                Step::Skip(length) => {
                    self.buffer.skip_lines(length, framing);
                    alone = false;
                    continue;
                }
                Step::Records => match flaw.filter(|(at, _)| *at < out.end()) {
                    Some((_, byte)) => (out.end(), self.buffer.source.undecodable(byte)),
                    None => return Ok(Some(self.records(parser, out))),
                },
                Step::Bad(length, error) => match flaw.filter(|(at, _)| *at < length) {
                    Some((_, byte)) => (length, self.buffer.source.undecodable(byte)),
                    None => (length, error),
                },
                Step::More if flaw.is_some() && !alone => {
                    alone = true;
                    continue;
                }
                // A parser may look a little past a record, so it is given some slack.
                Step::More if self.buffer.view().text.len() > limit + EXCERPT_BYTES => {
                    return self.pass_oversized(parser);
                }
                Step::More if self.buffer.text().len() > limit * 2 + MAX_PADDING_BYTES => return Err(too_large(limit)),
                Step::More if self.extend(parser)? => continue,
                Step::More => return Ok(None),
            };
            let (line, raw) = (self.buffer.place.line, self.buffer.raw(length));
            self.buffer.skip_lines(length, framing);
            return Ok(Some(Piece::Bad {
                line,
                raw,
                is_excerpt: false,
                error,
                after: self.advance_bookmark(parser, 1),
            }));
        }
        Ok(None)
    }

    fn new_parsed(&mut self, max_records: usize) -> Parsed {
        let mut out =
            Parsed::new(self.buffer.place.line, self.given.records, max_records, self.options.max_record_bytes);
        out.max_cell_bytes = out.max_cell_bytes.max(self.options.block_bytes);
        out.spans = mem::take(&mut self.spare.spans);
        out
    }

    /// Reads more. False if the file has no more to give.
    fn extend(&mut self, parser: &dyn Parser) -> Result<bool> {
        let is_large =
            self.buffer.place.offset - self.first_offset >= (SERIAL_BLOCKS * self.options.block_bytes) as u64;
        if is_large && let Some(parser) = parser.for_block() {
            let out = self.new_parsed(MAX_BATCH_RECORDS);
            self.buffer.parse_ahead(parser, out);
        }
        self.buffer.extend()
    }

    fn records(&mut self, parser: &dyn Parser, mut out: Parsed) -> Piece {
        let (start, first, count) = (self.buffer.place, self.given.records, out.ends.len());
        let is_full = (self.options.block_bytes / 2..self.options.block_bytes * 2).contains(&out.end());
        let spare = if is_full {
            mem::take(&mut self.spare.arena)
        } else {
            out.spans.shrink_to_fit();
            String::new()
        };
        let mut arena = self.buffer.take(out.end(), out.line, spare);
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
            None if matches!(
                *parser.layout(),
                Layout::Xml(_) | Layout::Fixed | Layout::FixedBlocks | Layout::FixedPadded(_)
            ) =>
            {
                Batch::documents(Arc::clone(&cells)).with_record_type(FieldType::Untyped)
            }
            None => Batch::documents(Arc::clone(&cells)),
        };
        let (last, ends, framing) = (self.advance_bookmark(parser, count), out.ends, framing_of(parser));
        // Each place is worked out from the one before, or asking for all would cost the square of their number.
        let latest = Mutex::new((0, start));
        let bookmarks = Bookmarks::new(move |index| {
            let mut bookmark = last.clone();
            if index + 1 < count {
                let (end, mut latest) = (ends[index] as usize, latest.lock());
                let (from, place) = if latest.0 <= end { *latest } else { (0, start) };
                // The arena starts with the text that the records were read from.
                let text = &cells.arena[from..end];
                bookmark.records = first + index as u64 + 1;
                bookmark.place = place.after(text.as_bytes(), place.line + framing.count(text));
                *latest = (end, bookmark.place);
            }
            bookmark
        });
        Piece::Records { batch: batch.with_lines(out.lines).with_above(out.above), first, bookmarks }
    }

    fn recycle(&mut self, newest: &Arc<Cells>) {
        let is_crowded = self.handed_out.len() >= MAX_HANDED_OUT;
        let oldest = self.handed_out.pop_front_if(|oldest| is_crowded || Arc::strong_count(oldest) == 1);
        self.spare = oldest.and_then(Arc::into_inner).unwrap_or_default();
        self.spare.arena.clear();
        self.spare.spans.clear();
        self.handed_out.push_back(Arc::clone(newest));
    }

    fn pass_oversized(&mut self, parser: &mut dyn Parser) -> Result<Option<Piece>> {
        let line = self.buffer.place.line;
        let raw = self.buffer.raw(self.buffer.text().floor_char_boundary(EXCERPT_BYTES)) + "…";
        let error = too_large(self.options.max_record_bytes);
        loop {
            match parser.pass(self.buffer.view()) {
                Ok(Passed::End(length)) => {
                    self.buffer.skip(length);
                    return Ok(Some(Piece::Bad {
                        line,
                        raw,
                        is_excerpt: true,
                        error,
                        after: self.advance_bookmark(parser, 1),
                    }));
                }
                Ok(Passed::Part(length)) => self.buffer.skip(length),
                Err(cause) => {
                    self.buffer.place.line = line;
                    return Err(cause.at(error.message()));
                }
            }
            if self.buffer.text().len() > self.options.max_record_bytes * 2 + MAX_PADDING_BYTES {
                return Err(error);
            }
            if !self.buffer.extend()? {
                self.buffer.place.line = line;
                return if self.options.growing { Ok(None) } else { Err(error) };
            }
        }
    }

    fn advance_bookmark(&mut self, parser: &dyn Parser, records: usize) -> Bookmark {
        self.given = Bookmark {
            place: self.buffer.place,
            records: self.given.records + records as u64,
            storage: self.buffer.storage(),
            layout: Some(match &self.title_lines {
                Some(lines) => Arc::new(Layout::Titled { lines: Arc::clone(lines), layout: parser.layout() }),
                None => parser.layout(),
            }),
        };
        self.given.clone()
    }
}

fn framing_of(parser: &dyn Parser) -> Framing {
    parser.block_length().map_or(Framing::LineEnds, Framing::Blocks)
}

/// A buffer at the bookmark of an unchanged file, if it can be opened there.
pub fn jump(
    input: &mut dyn Input,
    name: &str,
    options: &TextOptions,
    bookmark: &Bookmark,
) -> Result<Option<TextBuffer>> {
    let text = Text::open_at(input, name, options, &bookmark.storage, bookmark.place.offset)?;
    Ok(text.map(|text| TextBuffer::new(text, bookmark.place, options)))
}

/// Reads up to the bookmark. `None` if the file no longer holds what came before it.
pub fn reach(stream: Stream, name: &str, options: &TextOptions, bookmark: &Bookmark) -> Result<Option<TextBuffer>> {
    let place = bookmark.place;
    let text = Text::open(stream, name, options, Some(&bookmark.storage))?;
    let mut buffer = TextBuffer::new(text, Place::START, options);
    let mut before = b'\n';
    while buffer.place.offset < place.offset {
        buffer.extend_to(1)?;
        let text = buffer.text();
        let length = usize::try_from(place.offset - buffer.place.offset).unwrap_or(usize::MAX).min(text.len());
        if length == 0 || !text.is_char_boundary(length) {
            return Ok(None);
        }
        before = text.as_bytes()[length - 1];
        buffer.skip(length);
    }
    if buffer.place.checksum != place.checksum {
        return Ok(None);
    }
    buffer.place = place;
    buffer.extend_to(2)?;

    if matches!(bookmark.text_layout(), Some((Layout::FixedBlocks, _))) {
        return Ok(Some(buffer));
    }
    // The last record may have been ended by the end of the file. If it has grown since, it differs.
    let by_line = matches!(
        bookmark.text_layout(),
        Some((Layout::Csv(_) | Layout::JsonLines | Layout::Lines | Layout::Fixed | Layout::FixedPadded(_), _))
    );
    match (before, buffer.unpadded().as_bytes()) {
        (b'\r', [b'\n', ..]) => {
            buffer.skip(1);
            buffer.place.line = place.line;
        }
        (b'\n' | b'\r', _) | (_, []) => {}
        (_, [b'\r', b'\n', ..]) if by_line => buffer.skip(2),
        (_, [b'\r' | b'\n', ..]) if by_line => buffer.skip(1),
        (b'0'..=b'9', [b'0'..=b'9' | b'.' | b'e' | b'E', ..]) => return Ok(None),
        _ if by_line => return Ok(None),
        _ => {}
    }
    Ok(Some(buffer))
}
