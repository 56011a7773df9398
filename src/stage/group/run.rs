//! Gathers records in memory, and sorts them into the blocks of a run.

use std::io::Write;

use tidepoll_base::error::Result;
use tidepoll_record::Record;

use super::block::{self, SORTED_BYTES, compare};
use super::shape::Shape;

const RUN_BYTES: usize = 6 << 20;

#[derive(Default)]
pub struct SortedRun {
    /// Each record's key, and then its JSON.
    text: Vec<u8>,
    members: Vec<Member>,
}

/// Places in the text.
struct Member {
    key: usize,
    json: usize,
    end: usize,
    line: Option<u64>,
}

/// Where a block may end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockEnds {
    /// So that each block has a last key of its own.
    AfterGroup,
    /// So that a large group does not make a large block in every run.
    AfterMember,
}

impl SortedRun {
    pub fn add(&mut self, shape: &Shape, record: Record<'_>, line: Option<u64>) {
        let key = self.text.len();
        shape.write_key(record, &mut self.text);
        let json = self.text.len();
        record.write_json(&mut self.text);
        self.members.push(Member { key, json, end: self.text.len(), line });
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.text.len() + self.members.len() * size_of::<Member>() >= RUN_BYTES
    }

    fn key(&self, member: usize) -> &[u8] {
        &self.text[self.members[member].key..self.members[member].json]
    }

    /// The members in order. With each come the first bytes of its key that not all keys share, which settle most comparisons.
    fn sorted(&self) -> Vec<(u64, usize)> {
        let (all, first) = (0..self.members.len(), if self.is_empty() { &[] } else { self.key(0) });
        let alike =
            |most: usize, member| self.key(member).iter().zip(&first[..most]).take_while(|(a, b)| a == b).count();
        let shared = all.clone().fold(first.len().min(SORTED_BYTES - 8), alike);
        let lead = |member| {
            let rest = &self.key(member)[shared..];
            u64::from_be_bytes(std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)))
        };
        let mut sorted: Vec<_> = all.map(|member| (lead(member), member)).collect();
        sorted.sort_unstable();
        for alike in sorted.chunk_by_mut(|one, other| one.0 == other.0) {
            alike.sort_by(|one, other| compare(self.key(one.1), self.key(other.1)));
        }
        sorted
    }

    /// Gives `take` each block of it as the run `number` of its set, after the last key in that block. It is then empty.
    pub fn drain(&mut self, number: u64, ends: BlockEnds, mut take: impl FnMut(&[u8], Vec<u8>)) -> Result<()> {
        let (sorted, block_bytes, mut lines) = (self.sorted(), block::size_in_run(number), Vec::new());
        let mut is_in_group = false;
        for (place, &(lead, index)) in sorted.iter().enumerate() {
            let (member, key, next) = (&self.members[index], self.key(index), sorted.get(place + 1));
            if !is_in_group {
                lines.extend_from_slice(key);
                if let Some(line) = member.line {
                    write!(lines, "\t{line}")?;
                }
                lines.push(b'\n');
            }
            lines.extend_from_slice(&self.text[member.json..member.end]);
            let is_full = lines.len() >= block_bytes;
            is_in_group = next.is_some_and(|next| next.0 == lead && self.key(next.1) == key)
                && !(is_full && ends == BlockEnds::AfterMember);
            lines.push(if is_in_group { b',' } else { b'\n' });
            if (is_full && !is_in_group) || next.is_none() {
                take(key, block::pack(&lines)?);
                lines.clear();
            }
        }
        self.text.clear();
        self.members.clear();
        Ok(())
    }
}
