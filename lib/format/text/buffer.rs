//! The part of a file's text that is in memory, and the place of its start.

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::mem;

use tidepoll_base::error::Result;

use super::blocks::Blocks;
use super::decode::{Flaw, Text};
use super::framing::Framing;
use super::options::TextOptions;
use super::parser::{Parsed, Parser, View};
use crate::bookmark::{Place, Storage};

const FIRST_BLOCK_BYTES: usize = 4 * 1024;
/// At the end of a file these are no text: DOS ends one with Ctrl-Z, and block transfers fill it with NUL.
const PADDING: [char; 2] = ['\0', '\x1a'];

pub struct TextBuffer {
    pub source: Text,
    pub place: Place,
    buffer: String,
    /// Where `place` is in the buffer.
    start: usize,
    /// Bytes at or after `place` that could not be decoded, in order.
    flaws: VecDeque<Flaw>,
    /// Starts small, so that a tiny file costs little.
    block_bytes: usize,
    max_block_bytes: usize,
    growing: bool,
    /// Once the file has proved large: all further text comes through these.
    blocks: Option<Box<Blocks>>,
}

impl TextBuffer {
    pub fn new(source: Text, place: Place, options: &TextOptions) -> Self {
        let (buffer, flaws) = Default::default();
        let (max_block_bytes, growing) = (options.block_bytes, options.growing);
        Self {
            source,
            place,
            buffer,
            start: 0,
            flaws,
            block_bytes: FIRST_BLOCK_BYTES.min(max_block_bytes),
            max_block_bytes,
            growing,
            blocks: None,
        }
    }

    pub fn text(&self) -> &str {
        &self.buffer[self.start..]
    }

    /// Without what is padding, unless text follows it.
    pub fn unpadded(&self) -> &str {
        self.text().trim_end_matches(PADDING)
    }

    pub fn view(&self) -> View<'_> {
        let (text, last) = (self.unpadded(), self.has_ended() && !self.growing);
        // The LF of a CR LF may be yet to come.
        View { text: if last { text } else { text.trim_end_matches('\r') }, last }
    }

    fn has_ended(&self) -> bool {
        self.blocks.as_ref().map_or_else(|| self.source.has_ended(), |blocks| blocks.given.has_ended)
    }

    /// As far as the text that has been in memory shows it.
    pub fn storage(&self) -> Storage {
        self.blocks.as_ref().map_or_else(|| self.source.storage(), |blocks| blocks.given.storage.clone())
    }

    /// Has the text from here on parsed ahead, by copies of `parser` and within the limits of `out`, whose spans they may take.
    pub fn parse_ahead(&mut self, parser: Box<dyn Parser>, out: Parsed) {
        match &mut self.blocks {
            Some(blocks) => (blocks.parser, blocks.spare.1) = (parser, out.spans),
            None => {
                let offset = self.place.offset + self.text().len() as u64;
                self.blocks = Some(Box::new(Blocks::new(&self.source, offset, parser, out, self.max_block_bytes)));
            }
        }
    }

    /// The records that `parser` would find in the first `length` bytes of the view, if they have been parsed ahead.
    pub fn take_parsed(&mut self, parser: &dyn Parser, length: usize, last: bool) -> Option<Parsed> {
        let view = View { text: &self.buffer[self.start..][..length], last };
        Some(self.blocks.as_mut()?.take_parsed(parser, view, self.place.offset)?.starting_on(self.place.line))
    }

    /// Reads more. False if the file has no more to give.
    pub fn extend(&mut self) -> Result<bool> {
        if self.has_ended() {
            return Ok(false);
        }
        self.buffer.drain(..mem::take(&mut self.start));
        // Growing in proportion keeps the repeated parsing of a long record linear.
        if let Some(blocks) = &mut self.blocks {
            let least = self.buffer.len() + self.buffer.len() / 2;
            while self.buffer.len() <= least && !blocks.given.has_ended {
                blocks.append(&mut self.source, &mut self.buffer, &mut self.flaws)?;
            }
            return Ok(true);
        }
        let wanted = self.block_bytes.max(self.buffer.len() / 2);
        self.block_bytes = (self.block_bytes * 4).min(self.max_block_bytes);
        self.source.append(&mut self.buffer, wanted, self.place.offset, &mut self.flaws)?;
        Ok(true)
    }

    /// Reads until so many bytes are in memory, or the file ends.
    pub fn extend_to(&mut self, bytes: usize) -> Result<()> {
        while self.text().len() < bytes && self.extend()? {}
        Ok(())
    }

    pub fn skip(&mut self, length: usize) {
        self.skip_lines(length, Framing::LineEnds);
    }

    /// As `skip`, where `framing` says what a line is.
    pub fn skip_lines(&mut self, length: usize, framing: Framing) {
        let skipped = &self.text()[..length];
        self.advance(self.place.after(skipped.as_bytes(), self.place.line + framing.count(skipped)), length);
    }

    fn advance(&mut self, place: Place, length: usize) {
        self.place = place;
        self.start += length;
        while self.flaws.pop_front_if(|flaw| flaw.offset < place.offset).is_some() {}
    }

    /// Moves past `length` bytes that end on `line`, and gives them. Most of a buffer is handed over
    /// rather than copied, and `spare` takes its place.
    pub fn take(&mut self, length: usize, line: u64, mut spare: String) -> String {
        let whole = self.start == 0 && length >= self.buffer.len() / 2 && self.buffer.capacity() <= length * 4;
        self.advance(self.place.after(&self.text().as_bytes()[..length], line), length);
        if !whole {
            spare.push_str(&self.buffer[self.start - length..self.start]);
            return spare;
        }
        spare.push_str(&self.buffer[length..]);
        self.buffer.truncate(mem::take(&mut self.start));
        mem::replace(&mut self.buffer, spare)
    }

    /// The first byte that could not be decoded, and its position in `text`.
    pub fn first_flaw(&self) -> Option<(usize, u8)> {
        self.flaws.front().map(|flaw| ((flaw.offset - self.place.offset) as usize, flaw.byte))
    }

    /// The first `length` bytes, with each that could not be decoded spelled as `\xE9`.
    pub fn raw(&self, length: usize) -> String {
        let (text, mut raw, mut from) = (&self.text()[..length], String::new(), 0);
        for flaw in self.flaws.iter().take_while(|flaw| flaw.offset - self.place.offset < length as u64) {
            let at = (flaw.offset - self.place.offset) as usize;
            let _ = write!(raw, "{}\\x{:02X}", &text[from..at], flaw.byte);
            from = at + 1;
        }
        raw + text[from..].trim_end_matches(['\r', '\n'])
    }
}
