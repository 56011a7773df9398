//! Gives out the left rows that are due, with their matches, and lets go of the right rows that no left row can need.
//!
//! A step holds a few MiB of the earliest left rows, and streams the right blocks within their bound past them. So memory does
//! not grow with the bound. Each step is one commit, and is synced before a sink can see it.

use std::ops::Range;

use tidepoll_base::error::{Error, Result};
use tidepoll_base::workers;
use tidepoll_query::sql::join::{LEFT, RIGHT};
use tidepoll_record::Batch;
use tidepoll_store::{Durability, Entry, Scope, Txn};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::matching::{Failure, Found, Keys, Matcher, Outcome};
use super::program::Program;
use super::rows::{self, StoredRow, block_key, rows_in, unpack_block};
use super::stored::{self, JOIN_HEAD, JoinHead};
use crate::failpoint;
use crate::stage::outbox::OutboxWriter;
use crate::stage::packed::PackedLines;
use crate::stage::sql::stream::ORIGIN;
use crate::stage::sql::windows::stored::{HEAD, Head, closed_at, due_time};
use crate::state::results::ResultId;

/// How much of the left side a step holds, unpacked.
const LEFT_BYTES: usize = 4 << 20;
/// A step whose matches take more is made again with fewer left rows. It is also the limit for a single one.
const FOUND_BYTES: usize = 32 << 20;
/// How much a step stores of right blocks that have lost their expired rows.
const TRIMMED_BYTES: usize = 4 << 20;

struct Closing<'a> {
    program: &'a Program,
    state: &'a Scope,
    frontier: i64,
    head: JoinHead,
    outbox: OutboxWriter,
    /// The left side's.
    generation: u64,
    /// How many left rows a step takes at most.
    most_rows: usize,
}

/// What the right side gives for the left rows of a step.
#[derive(Default)]
struct Probed {
    found: Vec<Found>,
    /// In the right side's scope: removes what has expired.
    expiry: Txn,
}

pub async fn close(program: &Program, state: &Scope, frontier: i64, stop: &CancellationToken) -> Result<()> {
    let head = state.load(JOIN_HEAD).await?.unwrap_or_else(|| JoinHead::of(program));
    let generation = state.nested(head.prefix(LEFT)).load::<Head>(HEAD).await?.unwrap_or_default().generation;
    let left = stored::value_types(program, state, LEFT).await?;
    let keys = Keys::new([&left.kinds, &stored::value_types(program, state, RIGHT).await?.kinds]);
    let outbox = OutboxWriter::load(state).await?;
    let mut closing = Closing { program, state, frontier, head, outbox, generation, most_rows: usize::MAX };
    while !stop.is_cancelled() {
        let (txn, is_last) = closing.step(&keys).await?;
        failpoint::reach("before-join-step");
        state.commit(txn, Durability::Synced).await?;
        if is_last {
            break;
        }
    }
    Ok(())
}

/// What `trace` knows the results of a left row by.
pub fn result_id(row: &StoredRow<'_>, generation: u64) -> ResultId {
    ResultId { key: xxh3_64(row.values), start: row.micros, end: row.micros }.in_generation(generation)
}

impl Closing<'_> {
    /// Gives its changes, and whether it is the last.
    async fn step(&mut self, keys: &Keys) -> Result<(Txn, bool)> {
        let (blocks, next_key) = self.load_left().await?;
        let mut left: Vec<StoredRow<'_>> = blocks.iter().flat_map(|(_, block)| rows_in(block)).collect();
        left.sort_by_key(StoredRow::order);
        let (hold, frontier) = (self.program.hold_micros(LEFT), self.frontier);
        let is_first = |row: &StoredRow<'_>| next_key.as_ref().is_none_or(|next| block_key(row, hold) < *next);
        let due_rows = left.partition_point(|row| row.micros + hold <= frontier && is_first(row));
        let next_due = next_key.as_deref().map_or(Ok(i64::MAX), due_time)?;

        let (mut txn, mut count) = (Txn::default(), due_rows.min(self.most_rows));
        self.most_rows = self.most_rows.saturating_mul(2);
        let done = loop {
            // All left rows that are due up to here are done after this step.
            let done = frontier.min(left.get(count).map_or(next_due, |row| next_due.min(row.micros + hold)) - 1);
            let matcher = Matcher::new(&self.program.join, keys, &left[..count], FOUND_BYTES)?;
            let probed = self.probe_right(&matcher, &left[..count], done).await?;
            if !matcher.has_overflowed() {
                txn.merge_under(self.head.prefix(RIGHT), probed.expiry);
                self.give(&matcher, &left[..count], probed.found, &mut txn)?;
                break Some(done);
            } else if count == 1 {
                self.refuse(&left[0], &mut txn)?;
                break None;
            }
            count = count.div_ceil(4);
            self.most_rows = count;
        };

        let mut own = Txn::default();
        for (key, _) in &blocks {
            own.delete(key.clone());
        }
        rows::store(&left[count..], hold, &mut own);
        txn.merge_under(self.head.prefix(LEFT), own);
        self.head.expired = self.head.expired.max(done);
        txn.save(JOIN_HEAD, &self.head);
        let is_last = done == Some(frontier);
        if is_last {
            self.outbox.end(&mut txn);
        }
        Ok((txn, is_last))
    }

    /// The first blocks with a row that is due, unpacked, and the key of the next such block.
    async fn load_left(&self) -> Result<(Vec<Entry>, Option<Vec<u8>>)> {
        let mut pages = self.state.nested(self.head.prefix(LEFT)).pages(closed_at(self.frontier));
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while let Some(page) = pages.next().await? {
            for (key, block) in page {
                // Two, so that blocks which overlap are always merged.
                if bytes >= LEFT_BYTES && blocks.len() >= 2 {
                    return Ok((blocks, Some(key)));
                }
                let block = unpack_block(&block)?;
                bytes += block.len();
                blocks.push((key, block));
            }
        }
        Ok((blocks, None))
    }

    async fn probe_right(&self, matcher: &Matcher<'_>, left: &[StoredRow<'_>], done: i64) -> Result<Probed> {
        let (hold, grace) = (self.program.hold_micros(RIGHT), self.program.grace_micros(RIGHT));
        // The right rows that a result can need for the first time.
        let unchecked = self.head.expired.map_or(i64::MIN, |expired| expired - grace + 1)..done - grace + 1;
        let last_needed = left.last().map_or(i64::MIN, |last| last.micros + self.program.join.bound.end());
        let range = closed_at(last_needed.max(done - grace) + hold);
        let (mut pages, mut probed) = (self.state.nested(self.head.prefix(RIGHT)).pages(range), Probed::default());
        while let Some(page) = pages.next().await?.filter(|_| !matcher.has_overflowed()) {
            let may_trim = probed.expiry.size_bytes() < TRIMMED_BYTES;
            let is_small = page.iter().map(|(_, block)| block.len()).sum::<usize>() < workers::MIN_INPUT_BYTES;
            let probe = |block: Entry| probe_block(matcher, block, &unchecked, (done, hold, may_trim));
            let each: Vec<_> = if is_small { page.into_iter().map(probe).collect() } else { workers::map(page, probe) };
            for outcome in each {
                let (found, expiry) = outcome?;
                probed.found.extend((!found.pairs.is_empty() || !found.failures.is_empty()).then_some(found));
                probed.expiry.merge(expiry);
            }
        }
        Ok(probed)
    }

    /// Puts the results in the outbox, in the order of their left rows and then of their right rows.
    fn give(
        &mut self,
        matcher: &Matcher<'_>,
        left: &[StoredRow<'_>],
        mut found: Vec<Found>,
        txn: &mut Txn,
    ) -> Result<()> {
        let mut pairs = Vec::with_capacity(found.iter().map(|own| own.pairs.len()).sum());
        for (block, own) in (0..).zip(&mut found) {
            for failure in std::mem::take(&mut own.failures) {
                self.outbox.bad(ORIGIN, failure.raw, &failure.error, None, txn);
            }
            own.pairs.iter_mut().for_each(|pair| pair.block = block);
            pairs.extend(std::mem::take(&mut own.pairs));
        }
        pairs.sort_unstable_by_key(|pair| (pair.left, pair.right));
        let (mut pairs, mut lines) = (pairs.into_iter().peekable(), Lines::default());
        let (mut slots, mut json) = (Vec::new(), Vec::new());
        for (place, row) in left.iter().enumerate() {
            let result = self.program.is_traced.then(|| result_id(row, self.generation));
            while let Some(pair) = pairs.next_if(|pair| pair.left as usize == place) {
                lines.add(pair.outcome, &found[pair.block as usize].json, result, &mut self.outbox, txn);
            }
            json.clear();
            if let Some(outcome) = matcher.alone(place, &mut slots, &mut json)? {
                lines.add(outcome, &json, result, &mut self.outbox, txn);
            }
        }
        lines.flush(&mut self.outbox, txn);
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, row: &StoredRow<'_>, txn: &mut Txn) -> Result<()> {
        let mut values = Vec::new();
        row.read(self.program.join.sides[LEFT].values.len(), &mut values)?;
        let error = Error::bad_record(format!("its matches take more than {} MiB", FOUND_BYTES >> 20))
            .with_help("join on a key that fewer rows share, or within a narrower bound");
        let (failure, result) = (Failure::new(&values, row.micros, error), result_id(row, self.generation));
        self.outbox.bad(ORIGIN, failure.raw, &failure.error, self.program.is_traced.then_some(result), txn);
        Ok(())
    }
}

/// Also gives what removes the rows that are due up to `done`. A block is stored anew only once half of it has expired.
fn probe_block(
    matcher: &Matcher<'_>,
    (key, block): Entry,
    unchecked: &Range<i64>,
    (done, hold_micros, may_trim): (i64, i64, bool),
) -> Result<(Found, Txn)> {
    let (block, mut expiry) = (unpack_block(&block)?, Txn::default());
    let right: Vec<StoredRow<'_>> = rows_in(&block).collect();
    let expired = right.partition_point(|row| row.micros + hold_micros <= done);
    if expired == right.len() || (may_trim && 2 * expired >= right.len()) {
        expiry.delete(key);
        rows::store(&right[expired..], hold_micros, &mut expiry);
    }
    Ok((matcher.probe(&right, unchecked)?, expiry))
}

/// Results on their way into one entry of the outbox.
#[derive(Default)]
struct Lines {
    json: Vec<u8>,
    results: Vec<ResultId>,
}

impl Lines {
    #[inline]
    fn add(&mut self, outcome: Outcome, json: &[u8], id: Option<ResultId>, outbox: &mut OutboxWriter, txn: &mut Txn) {
        match outcome {
            Outcome::Line(line) => {
                self.json.extend_from_slice(&json[line.start as usize..line.end as usize]);
                self.results.extend(id);
                if self.json.len() >= Batch::TARGET_BYTES / 2 {
                    self.flush(outbox, txn);
                }
            }
            Outcome::Failed(failure) => {
                self.flush(outbox, txn);
                outbox.bad(ORIGIN, failure.raw, &failure.error, id, txn);
            }
        }
    }

    fn flush(&mut self, outbox: &mut OutboxWriter, txn: &mut Txn) {
        if !self.json.is_empty() {
            outbox.packed(ORIGIN, PackedLines::of(&self.json).with_results(std::mem::take(&mut self.results)), txn);
            self.json.clear();
        }
    }
}
