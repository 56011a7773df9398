//! The second half of `changes`: gives out the stored changes, set by set. A block is removed once all of it has succeeded.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_128;

use super::fixes;
use super::stored::{self, Block, CURSOR, END_OF_SET, HEAD, Head, WAITING};
use crate::connector::source::{Chunk, Naming, Positions, Read, Source};
use crate::stage::off_thread;
use crate::state::carried::Change;
use crate::state::results::ResultId;

const WAY_OUT: &str = "the change waits in the state. Fix the sink or the transform that refuses it or, unless a later \
                       file has come, fix the record at the source, under the same name; to keep such changes and go on, set \
                       on_error = \"dead-letter\"";

#[derive(Default)]
pub struct ChangesSource {
    poll: Option<Poll>,
}

struct Poll {
    state: Scope,
    unread: KeyRange,
    /// As `CURSOR` has it.
    cursor: Option<(Vec<u8>, usize)>,
}

#[async_trait]
impl Source for ChangesSource {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn way_out(&self) -> Option<&'static str> {
        Some(WAY_OUT)
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.poll = None;
        let (head, cursor) = (state.load::<Head>(HEAD).await?.unwrap_or_default(), state.load(CURSOR).await?);
        fixes::apply(state, cursor.as_ref()).await?;
        self.poll = Some(Poll { state: state.clone(), unread: stored::blocks_of(0..head.next_set), cursor });
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some(poll) = &mut self.poll else { return Ok(Read::End) };
        let Some((key, value)) = poll.state.scan(&poll.unread, 1).await?.pop() else { return Ok(Read::End) };
        poll.unread = poll.unread.clone().after(&key);
        let (set, number) = stored::place_of(&key)?;
        if number == END_OF_SET {
            let mut progress = Txn::default();
            progress.delete(key);
            progress.delete(numbered(WAITING, set));
            return Ok(Read::Boundary { progress, stream: Some(stream(set)) });
        }
        let done = poll.cursor.take().filter(|(block, _)| *block == key).map_or(0, |(_, done)| done);
        off_thread::compute(value.len(), move || read_block(key, set, &decode(&value)?, done)).await
    }

    async fn close(&mut self, failure: Option<&Error>) {
        if let Some(poll) = self.poll.take()
            && failure.is_some_and(|error| error.class() == Class::BadRecord)
            && let Err(error) = fixes::note_refusal(&poll.state).await
        {
            tracing::debug!("cannot store that a change was refused: {error}");
        }
    }
}

fn stream(set: u64) -> u128 {
    xxh3_128(&numbered(WAITING, set))
}

/// The changes of `block`, which is stored under `key`, after the first `done`.
fn read_block(key: Vec<u8>, set: u64, block: &Block, done: usize) -> Result<Read> {
    let (stored, mut indexes, mut changes) = (block.changes()?, Vec::new(), Vec::new());
    for (index, change) in stored.iter().enumerate().skip(done) {
        if let Some(kind) = change.kind {
            indexes.push(index);
            changes.push(Change { kind, key: change.key, content: change.content, set, was_stopped: false });
        }
    }
    let positions = InBlock { key, first: block.first, indexes, changes };
    if positions.indexes.is_empty() {
        let mut progress = Txn::default();
        positions.remove(&mut progress);
        return Ok(Read::Progress(progress));
    }
    let mut batch = block.batch()?;
    if positions.indexes.len() < stored.len() {
        let lines = positions.indexes.iter().filter_map(|&index| batch.line(index)).collect();
        batch = batch.select(&positions.indexes).with_lines(lines).with_title_lines(block.form.title_lines.clone());
    }
    let origin = block.form.origin.as_str().into();
    Ok(Read::Records(Chunk { batch: Arc::new(batch), origin, positions: Arc::new(positions) }))
}

struct InBlock {
    key: Vec<u8>,
    /// As in `Block`.
    first: u64,
    /// Of each record, in the block.
    indexes: Vec<usize>,
    changes: Vec<Change>,
}

impl InBlock {
    fn remove(&self, txn: &mut Txn) {
        // Unlike a delete, this counts the bytes that are freed, and so has the store give the space back.
        txn.clear(KeyRange::prefix(self.key.clone()));
        txn.delete(CURSOR);
    }
}

impl Positions for InBlock {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        match self.indexes.get(records.end) {
            Some(next) => txn.save(CURSOR, &(&self.key, next)),
            None => self.remove(txn),
        }
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream {
            stream: stream(self.changes[index].set),
            version: 0,
            ordinal: self.first + self.indexes[index] as u64,
        }
    }

    fn change(&self, index: usize) -> Option<Change> {
        self.changes.get(index).copied()
    }

    fn result(&self, index: usize) -> Option<ResultId> {
        self.change(index).map(|Change { key, set, .. }| ResultId {
            key,
            start: set.cast_signed(),
            end: set.cast_signed(),
        })
    }
}
