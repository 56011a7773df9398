//! Gathers records in memory, and sorts them into the blocks of a run.

use tidepoll_base::error::Result;
use tidepoll_record::Record;

use super::shape;
use super::stored::{self, SORTED_BYTES, compare};

const RUN_BYTES: usize = 4 << 20;

pub type Blocks = Vec<tidepoll_store::Entry>;

#[derive(Default)]
pub struct Run {
    /// Each record's key, and then its JSON.
    text: Vec<u8>,
    members: Vec<Member>,
}

/// Places in the text.
#[derive(Clone, Copy)]
struct Member {
    /// The first bytes of its key that the run's keys do not share, which settle most comparisons.
    lead: u64,
    key: usize,
    json: usize,
    end: usize,
}

impl Run {
    pub fn add(&mut self, record: Record<'_>, by: &[String]) {
        let key = self.text.len();
        shape::write_key(record, by, &mut self.text);
        let json = self.text.len();
        record.write_json(&mut self.text);
        self.members.push(Member { lead: 0, key, json, end: self.text.len() });
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.text.len() + self.members.len() * size_of::<Member>() >= RUN_BYTES
    }

    /// The entries of the state that hold it as run `number` of `set`.
    pub fn into_blocks(mut self, set: u64, number: u64) -> Result<Blocks> {
        let key = |member: &Member| &self.text[member.key..member.json];
        let first = self.members.first().map(key).unwrap_or_default();
        let alike = |most: usize, member| key(member).iter().zip(&first[..most]).take_while(|(a, b)| a == b).count();
        let shared = self.members.iter().fold(first.len().min(SORTED_BYTES - 8), alike);
        for member in &mut self.members {
            let rest = &key(member)[shared..];
            member.lead = u64::from_be_bytes(std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        }
        self.members.sort_by(|one, other| one.lead.cmp(&other.lead).then_with(|| compare(key(one), key(other))));
        let (mut blocks, mut lines, block_bytes) = (Vec::new(), Vec::new(), stored::block_bytes(number));
        let mut groups =
            self.members.chunk_by(|one, other| one.lead == other.lead && key(one) == key(other)).peekable();
        while let Some(group) = groups.next() {
            lines.extend_from_slice(key(&group[0]));
            for (place, member) in group.iter().enumerate() {
                lines.push(if place == 0 { b'\n' } else { b',' });
                lines.extend_from_slice(&self.text[member.json..member.end]);
            }
            lines.push(b'\n');
            if lines.len() >= block_bytes || groups.peek().is_none() {
                let place = [stored::run_prefix(set, number), stored::order(key(&group[0]))].concat();
                blocks.push((place, stored::pack_block(&lines)?));
                lines.clear();
            }
        }
        Ok(blocks)
    }
}
