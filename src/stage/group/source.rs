//! The second half of a `group` that stores its records: reads sealed sets from the state, one record for each group.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy};
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::merge::Merge;
use super::shape::Shape;
use super::stored::{GroupCursor, SetNote, StoredRun};
use super::{block, stored};
use crate::connector::source::{Arrival, Chunk, Naming, Positions, Read, Source};
use crate::state::results::ResultId;

pub struct Groups {
    shape: Arc<Shape>,
    state: Option<Scope>,
    /// The seals that this poll has not reached.
    seals: KeyRange,
    set: Option<Set>,
}

struct Set {
    number: u64,
    origin: Arc<str>,
    note: SetNote,
    merge: Merge<StoredRun>,
    /// The ordinal of its next group.
    groups: u64,
}

impl Groups {
    pub fn new(shape: Arc<Shape>) -> Self {
        Self { shape, state: None, seals: KeyRange::prefix(stored::SEALED), set: None }
    }

    async fn next_set(&mut self) -> Result<Option<Set>> {
        let Some(state) = &self.state else { return Ok(None) };
        let Some((key, origin)) = state.scan(&self.seals, 1).await?.pop() else { return Ok(None) };
        self.seals = self.seals.clone().after(&key);
        let number = trailing_number(&key)?;
        let note: SetNote = state.load(&numbered(stored::NOTES, number)).await?.unwrap_or_default();
        let cursor: Option<GroupCursor> = state.load(&numbered(stored::CURSORS, number)).await?;
        let last = cursor.as_ref().and_then(|cursor| cursor.group.strip_prefix(&*stored::set_prefix(number)));
        let merge = stored::merge(state, number, last).await?;
        // A stream that does not start at 0 is a fragment to the sinks too, and so replaces no file.
        let groups = cursor.map_or(u64::from(note.is_fragment), |cursor| cursor.groups);
        Ok(Some(Set { number, origin: String::from_utf8_lossy(&origin).into(), note, merge, groups }))
    }
}

#[async_trait]
impl Source for Groups {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        (self.state, self.seals, self.set) = (Some(state.clone()), KeyRange::prefix(stored::SEALED), None);
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        if self.set.is_none() {
            self.set = self.next_set().await?;
        }
        let Some(set) = &mut self.set else { return Ok(Read::End) };
        let (mut keys, members) = (Vec::new(), (&*set.origin, &*set.note.member_type.get_or_insert_default()));
        let groups = set.merge.next_batch(&self.shape, members, |key| keys.push(key.to_owned())).await?;
        // As a file without records does, so that a sink can empty its snapshot.
        let none = std::mem::take(&mut set.note.is_empty).then(|| DocumentBuilder::default().finish());
        let Some(batch) = groups.or(none) else {
            let (mut progress, number) = (Txn::default(), set.number);
            progress.clear(KeyRange::prefix(stored::set_prefix(number)));
            for prefix in [stored::SEALED, stored::NOTES, stored::CURSORS] {
                progress.delete(numbered(prefix, number));
            }
            return Ok(if self.set.take().is_some_and(|set| set.note.is_continued) {
                Read::Progress(progress)
            } else {
                Read::Boundary { progress, stream: Some(stream(number)) }
            });
        };
        let (first, arrival) = (set.groups, if set.note.is_redelivered { Arrival::Redelivered } else { Arrival::New });
        set.groups += keys.len() as u64;
        let positions =
            Arc::new(Places { set: set.number, first, keys, arrival, may_be_routed: set.note.may_be_routed });
        Ok(Read::Records(Chunk { batch: Arc::new(batch), origin: Arc::clone(&set.origin), positions }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        (self.state, self.set) = (None, None);
    }
}

fn stream(set: u64) -> u128 {
    xxh3_128(&stored::set_prefix(set))
}

struct Places {
    set: u64,
    first: u64,
    keys: Vec<String>,
    arrival: Arrival,
    may_be_routed: bool,
}

impl Positions for Places {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        let group = [stored::set_prefix(self.set), block::order(self.keys[records.end - 1].as_bytes())].concat();
        let cursor = GroupCursor { group, groups: self.first + records.end as u64 };
        txn.save(numbered(stored::CURSORS, self.set), &cursor);
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: stream(self.set), version: 0, ordinal: self.first + index as u64 }
    }

    fn result(&self, index: usize) -> Option<ResultId> {
        let set = self.set.cast_signed();
        Some(ResultId { key: xxh3_64(self.keys[index].as_bytes()), start: set, end: set })
    }

    fn arrival(&self) -> Arrival {
        self.arrival
    }

    fn may_be_routed(&self) -> bool {
        self.may_be_routed
    }
}
