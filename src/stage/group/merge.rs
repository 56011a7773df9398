//! Merges the runs of a sealed set, with one block of each in memory.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use tidepoll_base::error::Result;
use tidepoll_store::codec::trailing_number;
use tidepoll_store::{KeyRange, Scope};

use super::stored::{self, compare};

pub struct Merge {
    state: Scope,
    runs: BinaryHeap<Box<Reader>>,
}

#[derive(Default)]
pub struct Group {
    pub key: String,
    /// Cut short once it is too large.
    pub members: String,
}

/// Stands at one group of a run.
struct Reader {
    run: u64,
    unread: KeyRange,
    lines: String,
    key: Range<usize>,
    members: Range<usize>,
}

impl Merge {
    /// Of the groups whose `stored::order` comes after `last`.
    pub async fn start(state: &Scope, set: u64, last: Option<&[u8]>) -> Result<Self> {
        let mut merge = Self { state: state.clone(), runs: BinaryHeap::new() };
        let mut rest = stored::runs_from(set, 0);
        while let Some((first, _)) = state.scan(&rest, 1).await?.pop() {
            let run = trailing_number(first.get(..rest.start.len()).unwrap_or_default())?;
            let prefix = stored::run_prefix(set, run);
            merge.add(run, &prefix, last).await?;
            rest = stored::runs_from(set, run + 1);
        }
        Ok(merge)
    }

    async fn add(&mut self, run: u64, prefix: &[u8], last: Option<&[u8]>) -> Result<()> {
        let mut unread = KeyRange::prefix(prefix);
        if let Some(last) = last {
            unread.start = KeyRange::prefix([prefix, last].concat()).end;
        }
        let mut reader = Box::new(Reader { run, unread, lines: String::new(), key: 0..0, members: 0..0 });
        while reader.step() || reader.load(&self.state).await? {
            if last.is_none_or(|last| *stored::order(reader.key().as_bytes()) > *last) {
                self.runs.push(reader);
                break;
            }
        }
        Ok(())
    }

    /// Puts the next group into `group`, and says whether there was one.
    pub async fn next(&mut self, group: &mut Group, max_bytes: usize) -> Result<bool> {
        let Some(first) = self.runs.peek() else { return Ok(false) };
        first.key().clone_into(&mut group.key);
        group.members.clear();
        while let Some(mut reader) = self.runs.peek_mut().filter(|reader| reader.key() == group.key) {
            if group.members.len() <= max_bytes {
                group.members.extend((!group.members.is_empty()).then_some(','));
                group.members.push_str(&reader.lines[reader.members.clone()]);
            }
            if !reader.step() && !reader.load(&self.state).await? {
                PeekMut::pop(reader);
            }
        }
        Ok(true)
    }
}

impl Reader {
    fn key(&self) -> &str {
        &self.lines[self.key.clone()]
    }

    /// Goes to the next group of its block, if there is one.
    fn step(&mut self) -> bool {
        let start = if self.key.is_empty() { 0 } else { self.members.end + 1 };
        let mut ends = memchr::memchr_iter(b'\n', &self.lines.as_bytes()[start..]).map(|at| start + at);
        let Some((key_end, end)) = ends.next().zip(ends.next()) else { return false };
        (self.key, self.members) = (start..key_end, key_end + 1..end);
        true
    }

    /// Goes to the first group of the next block, if there is one.
    async fn load(&mut self, state: &Scope) -> Result<bool> {
        let entries = state.scan(&self.unread, 1).await?;
        let Some((place, value)) = entries.last() else { return Ok(false) };
        self.unread = self.unread.clone().after(place);
        self.lines = stored::unpack_block(value)?;
        self.key = 0..0;
        Ok(self.step())
    }
}

/// The reader that is next is the greatest.
impl Ord for Reader {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(other.key().as_bytes(), self.key().as_bytes()).then(other.run.cmp(&self.run))
    }
}

impl PartialOrd for Reader {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Reader {
    fn eq(&self, other: &Self) -> bool {
        self.run == other.run
    }
}

impl Eq for Reader {}
