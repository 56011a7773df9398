//! Merges the runs of a set into whole groups, with one block of each run in memory.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use tidepoll_base::error::Result;
use tidepoll_record::{Batch, DocumentBuilder, FieldType};

use super::block::{self, compare};
use super::shape::Shape;

/// The blocks of one run, wherever they are kept.
pub trait RunBlocks: Send {
    /// The next one, unpacked.
    fn next(&mut self) -> impl Future<Output = Result<Option<String>>> + Send;
}

pub struct Merge<B> {
    runs: BinaryHeap<Box<RunReader<B>>>,
    added: usize,
    group: Group,
    /// Whether `group` is larger than a record may be. Nothing after it is given.
    is_stopped: bool,
}

#[derive(Default)]
struct Group {
    key: String,
    line: Option<u64>,
    /// Cut short once it is too large.
    members: String,
}

/// Stands at one group of a run.
struct RunReader<B> {
    run: usize,
    blocks: B,
    lines: String,
    key: Range<usize>,
    members: Range<usize>,
}

impl<B: RunBlocks> Merge<B> {
    pub fn new() -> Self {
        Self { runs: BinaryHeap::new(), added: 0, group: Group::default(), is_stopped: false }
    }

    /// Adds the next run, less its groups up to and with the one whose `block::order` is `last`.
    pub async fn add(&mut self, blocks: B, last: Option<&[u8]>) -> Result<()> {
        let mut reader =
            Box::new(RunReader { run: self.added, blocks, lines: String::new(), key: 0..0, members: 0..0 });
        self.added += 1;
        while reader.step() || reader.load().await? {
            if last.is_none_or(|last| *block::order(reader.key().as_bytes()) > *last) {
                self.runs.push(reader);
                break;
            }
        }
        Ok(())
    }

    /// The next groups, if any are left. `note_key` is given the key of each.
    pub async fn next_batch(
        &mut self,
        shape: &Shape,
        (origin, member_type): (&str, &FieldType),
        mut note_key: impl FnMut(&str) + Send,
    ) -> Result<Option<Batch>> {
        let (mut documents, mut lines) = (DocumentBuilder::default(), Vec::new());
        while !self.is_stopped && !documents.is_full() && self.next_group(shape.max_record_bytes).await? {
            let Group { key, line, members } = &self.group;
            self.is_stopped = members.len() > shape.max_record_bytes;
            if !self.is_stopped {
                documents.push_with(|out| shape.write_document(key, members, out));
                lines.extend(*line);
                note_key(key);
            }
        }
        match documents.len() {
            0 if self.is_stopped => Err(shape.too_large(origin, self.group.line)),
            0 => Ok(None),
            _ => Ok(Some(documents.finish().with_lines(lines).with_record_type(shape.record_type(member_type)))),
        }
    }

    /// Says whether there was one.
    async fn next_group(&mut self, max_bytes: usize) -> Result<bool> {
        let (Some(first), group) = (self.runs.peek(), &mut self.group) else { return Ok(false) };
        first.key().clone_into(&mut group.key);
        group.line = first.lines[first.key.end..first.members.start].trim_ascii().parse().ok();
        group.members.clear();
        while let Some(mut reader) = self.runs.peek_mut().filter(|reader| reader.key() == group.key) {
            if group.members.len() <= max_bytes {
                group.members.extend((!group.members.is_empty()).then_some(','));
                group.members.push_str(&reader.lines[reader.members.clone()]);
            }
            if !reader.step() && !reader.load().await? {
                PeekMut::pop(reader);
            }
        }
        Ok(true)
    }
}

impl<B> RunReader<B> {
    fn key(&self) -> &str {
        &self.lines[self.key.clone()]
    }

    /// Goes to the next group of its block, if there is one.
    fn step(&mut self) -> bool {
        let (lines, start) = (self.lines.as_bytes(), if self.key.is_empty() { 0 } else { self.members.end + 1 });
        let mut ends = memchr::memchr_iter(b'\n', &lines[start..]).map(|at| start + at);
        let Some((first_end, end)) = ends.next().zip(ends.next()) else { return false };
        // A key is a JSON object, and only the line's number can follow it.
        let Some(brace) = lines[start..first_end].iter().rposition(|&byte| byte == b'}') else { return false };
        (self.key, self.members) = (start..start + brace + 1, first_end + 1..end);
        true
    }
}

impl<B: RunBlocks> RunReader<B> {
    /// Goes to the first group of the next block, if there is one.
    async fn load(&mut self) -> Result<bool> {
        let Some(lines) = self.blocks.next().await? else { return Ok(false) };
        (self.lines, self.key) = (lines, 0..0);
        Ok(self.step())
    }
}

/// The reader that is next is the greatest.
impl<B> Ord for RunReader<B> {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, others) = (&self.lines.as_bytes()[self.key.clone()], &other.lines.as_bytes()[other.key.clone()]);
        compare(others, own).then(other.run.cmp(&self.run))
    }
}

impl<B> PartialOrd for RunReader<B> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<B> PartialEq for RunReader<B> {
    fn eq(&self, other: &Self) -> bool {
        self.run == other.run
    }
}

impl<B> Eq for RunReader<B> {}
