//! Reads a large file in blocks that are cut where a record seems to end, and has the workers parse them ahead of the reader.
//!
//! A cut is only a guess, since a line break may stand inside quotes. So the reader takes what a worker has parsed only when
//! it is about to parse that very text itself, and otherwise does. The cuts depend on the file alone, so the batches are the
//! same however many blocks were parsed ahead.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_base::workers::{self, Reservation, Task};
use tidepoll_record::{Batch, Schema, Span};

use super::decode::{Flaw, Text};
use super::parser::{Parsed, Parser, Step, View};
use crate::bookmark::Storage;

/// One thread reads and decodes, which keeps no more workers than this busy.
const MAX_BLOCKS_AHEAD: usize = 6;
/// How much text is read ahead for each worker.
const WORKER_TEXT_BYTES: usize = Batch::TARGET_BYTES / 2;
/// How far from a block's end a cut is looked for.
const CUT_BYTES: usize = 64 * 1024;
/// A worker leaves the rest of a block to the reader after so many steps, or once its cells take this much memory.
const MAX_STEPS: usize = 256;
const MAX_PARSED_BYTES: usize = 2 * Batch::TARGET_BYTES;

pub struct Blocks {
    /// Stands where the reader last asked for more. The workers get copies.
    pub parser: Box<dyn Parser>,
    /// Empty, and with the reader's limits.
    limits: Parsed,
    block_bytes: usize,
    /// What has been read beyond the last cut, and its offset in the file's text.
    rest: (String, u64),
    /// Whether the last cut seems to be the end of a record.
    is_at_record: bool,
    ahead: VecDeque<Block>,
    /// What is known of the file at the end of the last block that was given. The source has read further.
    pub given: Progress,
    /// What a worker has made of that block.
    parsed: ParsedBlock,
    /// Memory for the next block to use again.
    pub spare: (String, Vec<Span>),
}

#[derive(Clone)]
pub struct Progress {
    pub storage: Storage,
    pub has_ended: bool,
}

struct Block {
    content: Content,
    /// Or why the file could not be read further.
    progress: Result<Progress>,
}

enum Content {
    Plain(String),
    Parsing(Task<(String, ParsedBlock, Reservation)>),
}

#[derive(Default)]
struct ParsedBlock {
    /// Runs of records, each with the offset in the file's text at which it starts. Their lines are counted from 0.
    runs: VecDeque<(u64, Parsed)>,
    end: u64,
    schema: Option<Arc<Schema>>,
}

impl Progress {
    fn of(source: &Text) -> Self {
        Self { storage: source.storage(), has_ended: source.has_ended() }
    }
}

impl Blocks {
    /// `source` has given the text up to `offset`.
    pub fn new(source: &Text, offset: u64, parser: Box<dyn Parser>, limits: Parsed, block_bytes: usize) -> Self {
        Self {
            parser,
            limits,
            block_bytes,
            rest: (String::new(), offset),
            is_at_record: false,
            ahead: VecDeque::new(),
            given: Progress::of(source),
            parsed: ParsedBlock::default(),
            spare: Default::default(),
        }
    }

    /// Appends the next block to `text`.
    pub fn append(&mut self, source: &mut Text, text: &mut String, flaws: &mut VecDeque<Flaw>) -> Result<()> {
        let block = self.ahead.pop_front().unwrap_or_else(|| self.read(source, flaws, None));
        let most_ahead = (workers::count() * WORKER_TEXT_BYTES / self.block_bytes).min(MAX_BLOCKS_AHEAD);
        // Two at a time, so that a slow server does not hold up the block at hand for long.
        for _ in 0..2 {
            let has_failed = self.ahead.back().unwrap_or(&block).progress.is_err();
            // There is a limit on the flaws in memory, which reading ahead must not bring nearer.
            let may_read = !has_failed && !source.has_ended() && flaws.is_empty();
            if may_read
                && self.ahead.len() < most_ahead
                && let Some(room) = Reservation::try_new(2 * self.block_bytes)
            {
                let next = self.read(source, flaws, Some(room));
                self.ahead.push_back(next);
            }
        }
        let mut more = match block.content {
            Content::Plain(more) => more,
            Content::Parsing(task) => {
                // Rather than idle while a worker finishes this block, parse a later one.
                for later in self.ahead.iter().take_while(|_| !task.run_here() && !task.is_done()) {
                    if let Content::Parsing(later) = &later.content {
                        later.run_here();
                    }
                }
                let (more, parsed, _room) = task.wait();
                self.parsed = parsed;
                more
            }
        };
        if text.is_empty() {
            mem::swap(text, &mut more);
        } else {
            text.push_str(&more);
            more.clear();
        }
        self.spare.0 = more;
        block.progress.map(|progress| self.given = progress)
    }

    /// With `room`, a worker starts on it.
    fn read(&mut self, source: &mut Text, flaws: &mut VecDeque<Flaw>, room: Option<Reservation>) -> Block {
        let (mut text, start) = (mem::take(&mut self.spare.0), self.rest.1);
        text.push_str(&mem::take(&mut self.rest.0));
        let progress = source.append(&mut text, self.block_bytes, start, flaws).map(|()| Progress::of(source));
        let from = text.floor_char_boundary(text.len().saturating_sub(CUT_BYTES));
        let goes_on = progress.as_ref().is_ok_and(|progress| !progress.has_ended);
        let cut = self.parser.guess_last_end(&text[from..]).filter(|_| goes_on).map(|end| from + end);
        let length = cut.unwrap_or(text.len());
        self.rest = (text.split_off(length), start + length as u64);

        let is_whole = mem::replace(&mut self.is_at_record, cut.is_some()) && cut.is_some();
        let Some((mut room, parser)) = room.filter(|_| is_whole).zip(self.parser.for_block()) else {
            return Block { content: Content::Plain(text), progress };
        };
        let first = Parsed { spans: mem::take(&mut self.spare.1), ..self.limits.with_same_limits() };
        let task = workers::spawn(move || {
            let parsed = ParsedBlock::of(&text, start, parser, first);
            room.resize(text.len() + parsed.size_bytes());
            (text, parsed, room)
        });
        Block { content: Content::Parsing(task), progress }
    }

    /// The records that `parser` would find in `view`, which starts at `offset`, if a worker has found them.
    pub fn take_parsed(&mut self, parser: &dyn Parser, view: View<'_>, offset: u64) -> Option<Parsed> {
        let ParsedBlock { runs, end, schema } = &mut self.parsed;
        while runs.pop_front_if(|(start, _)| *start < offset).is_some() {}
        let has_same_columns = parser.schema().as_ref().map(Arc::as_ptr) == schema.as_ref().map(Arc::as_ptr);
        let is_same = has_same_columns && !view.last && offset + view.text.len() as u64 == *end;
        runs.pop_front_if(|(start, _)| is_same && *start == offset).map(|(_, run)| run)
    }
}

impl ParsedBlock {
    /// `out` takes the first run. All that is not a good record is left for the reader to find again.
    fn of(text: &str, start: u64, mut parser: Box<dyn Parser>, mut out: Parsed) -> Self {
        let mut block = Self { runs: VecDeque::new(), end: start + text.len() as u64, schema: parser.schema() };
        let mut at = 0;
        for _ in 0..MAX_STEPS {
            let fresh = out.with_same_limits();
            at += match parser.parse(View { text: &text[at..], last: false }, &mut out) {
                Ok(Step::Records) => {
                    let length = out.end();
                    block.runs.push_back((start + at as u64, out));
                    length
                }
                // A step of no length has changed the columns.
                Ok(Step::Skip(length @ 1..) | Step::Bad(length, _)) => length,
                Ok(Step::Skip(0) | Step::More) | Err(_) => break,
            };
            if at == text.len() || block.size_bytes() >= MAX_PARSED_BYTES {
                break;
            }
            out = fresh;
        }
        block
    }

    fn size_bytes(&self) -> usize {
        self.runs.iter().map(|(_, run)| run.cell_bytes()).sum()
    }
}
