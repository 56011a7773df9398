//! The ranges below the settled edge that are still watched, in blocks that are each read with one query.
//!
//! Ranges never overlap. Each row that was delivered or skipped in a block's ranges has a hash among its known rows.

use chrono::Utc;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_database::Value;
use tidepoll_store::codec::numbered;
use tidepoll_store::{Scope, Txn};

use crate::connector::sql::source::known_rows::{self, KnownRows, row_hash};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::scale::Scale;
use crate::connector::sql::source::stored::Edge;

/// All that is kept to find late rows starts with this.
pub const WATCHED: &[u8] = b"watched/";
/// A `Watch`.
const LIST: &[u8] = b"watched/list";
/// Followed by a number: a `Block`.
const BLOCKS: &[u8] = b"watched/block/";

/// A block takes no more ranges once it has this weight. A row weighs 1.
pub const BLOCK_WEIGHT: usize = 16_000;
/// Asking for a range costs about as much as reading this many keys.
pub const RANGE_WEIGHT: usize = 100;
/// The blocks that changed last are kept for ever, and up to `MOST_BLOCKS` for `KEPT_SECONDS`.
const LEAST_BLOCKS: usize = 8;
const MOST_BLOCKS: usize = 128;
const KEPT_SECONDS: i64 = 7 * 86_400;

#[derive(Default, Serialize, Deserialize)]
pub struct Watch {
    /// A hash of all that decides which rows there are, and how they are told apart.
    pub basis: u64,
    pub blocks: Vec<Listed>,
    /// The ranges of the last block, if more may be added to it.
    #[serde(skip)]
    open: Option<Block>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Listed {
    pub number: u64,
    /// When it last got a range or a late row, in seconds since 1970.
    pub changed_at: i64,
    /// Without its late rows.
    pub weight: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Block {
    /// Each holds the rows that are past its first edge, and not past its second.
    pub ranges: Vec<(Edge, Edge)>,
    /// A value for a query's `:watermark` that lies before them all.
    pub bound: Option<Value>,
}

impl Block {
    pub async fn load(state: &Scope, number: u64) -> Result<Self> {
        Ok(state.load(&numbered(BLOCKS, number)).await?.unwrap_or_default())
    }

    /// Takes the order of a watermark that is a number. At an edge that lies within a tie, it says no.
    fn holds(&self, order: &[u8]) -> bool {
        let side = |edge: &Edge| edge.first().map(|first| order.cmp(Scale::Number.order(first).as_slice()));
        self.ranges.iter().any(|(from, to)| {
            let ends_after_tie = matches!(to, Edge::After(values) if values.len() == 1);
            side(from).is_none_or(|side| side.is_gt() || (side.is_eq() && matches!(from, Edge::From(_))))
                && side(to).is_some_and(|side| side.is_lt() || (side.is_eq() && ends_after_tie))
        })
    }
}

impl Watch {
    pub fn new(basis: u64) -> Self {
        Self { basis, ..Self::default() }
    }

    pub async fn load(state: &Scope) -> Result<Option<Self>> {
        let Some(mut watch) = state.load::<Self>(LIST).await? else { return Ok(None) };
        if let Some(last) = watch.blocks.last() {
            watch.open = Some(Block::load(state, last.number).await?);
        }
        Ok(Some(watch))
    }

    pub fn listed(&self, number: u64) -> Option<Listed> {
        self.blocks.iter().find(|listed| listed.number == number).copied()
    }

    /// Whether the range that was added last ends at `edge`.
    pub fn ends_at(&self, edge: &Edge) -> bool {
        self.open.as_ref().and_then(|open| open.ranges.last()).is_some_and(|(_, to)| to == edge)
    }

    /// The next range starts a block.
    pub fn close_block(&mut self) {
        self.open = None;
    }

    /// Adds the ranges of one page, with the hashes of their rows. `bound` lies before them.
    pub fn add(&mut self, ranges: Vec<(Edge, Edge)>, hashes: &[u64], bound: Option<&Value>, txn: &mut Txn) {
        let now = Utc::now().timestamp();
        if self.open.is_none() || self.blocks.last().is_none_or(|last| last.weight >= BLOCK_WEIGHT) {
            self.blocks.push(Listed { number: fastrand::u64(1..), changed_at: now, weight: 0 });
            self.open = Some(Block { ranges: Vec::new(), bound: bound.cloned() });
        }
        let (Some(open), Some(listed)) = (&mut self.open, self.blocks.last_mut()) else { return };
        for (from, to) in ranges {
            match open.ranges.last_mut() {
                Some((_, end)) if *end == from => *end = to,
                _ => {
                    open.ranges.push((from, to));
                    listed.weight += RANGE_WEIGHT;
                }
            }
        }
        (listed.changed_at, listed.weight) = (now, listed.weight + hashes.len());
        known_rows::append(listed.number, hashes, txn);
        txn.save(numbered(BLOCKS, listed.number), open);
        while let Some(stalest) = self.blocks.iter().min_by_key(|listed| listed.changed_at).copied()
            && self.blocks.len() > if now - stalest.changed_at > KEPT_SECONDS { LEAST_BLOCKS } else { MOST_BLOCKS }
        {
            self.remove(stalest.number, txn);
        }
        self.save(txn);
    }

    /// A block that gets late rows is asked for often, and kept.
    pub fn touch(&mut self, number: u64) {
        for listed in self.blocks.iter_mut().filter(|listed| listed.number == number) {
            listed.changed_at = Utc::now().timestamp();
        }
    }

    pub fn remove(&mut self, number: u64, txn: &mut Txn) {
        if self.blocks.last().is_some_and(|last| last.number == number) {
            self.open = None;
        }
        self.blocks.retain(|listed| listed.number != number);
        txn.delete(numbered(BLOCKS, number));
        txn.clear(known_rows::entries_of(number));
    }

    pub fn save(&self, txn: &mut Txn) {
        txn.save(LIST, self);
    }

    /// Whether each of these rows, whose watermark is a number, is watched for and has never been delivered.
    pub async fn awaits_all(&self, state: &Scope, page: &Page) -> Result<bool> {
        let mut rest: Vec<(usize, Vec<u8>)> = (0..page.len()).map(|row| (row, page.order(row))).collect();
        for listed in self.blocks.iter().rev() {
            let block = Block::load(state, listed.number).await?;
            let held: Vec<usize> = rest.extract_if(.., |(_, order)| block.holds(order)).map(|(row, _)| row).collect();
            if !held.is_empty() {
                let mut known = KnownRows::load(state, listed.number).await?;
                if held.into_iter().any(|row| known.meet(row_hash(&page.seen_key(row)))) {
                    return Ok(false);
                }
            }
            if rest.is_empty() {
                break;
            }
        }
        Ok(rest.is_empty())
    }
}
