//! The second half of `group`: reads sealed sets from the state, one record for each group.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy};
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_128;

use super::merge::{Group, Merge};
use super::stored::Cursor;
use super::{shape, stored};
use crate::connector::source::{Chunk, Naming, Positions, Read, Source};

pub struct Groups {
    into: String,
    max_record_bytes: usize,
    state: Option<Scope>,
    /// The seals that this poll has not reached.
    seals: KeyRange,
    set: Option<Set>,
    /// Given once the groups before it have been.
    refusal: Option<Error>,
}

struct Set {
    number: u64,
    origin: Arc<str>,
    merge: Merge,
    /// How many groups have been read, in all polls.
    groups: u64,
}

impl Groups {
    pub fn new(into: String, max_record_bytes: usize) -> Self {
        Self { into, max_record_bytes, state: None, seals: KeyRange::prefix(stored::SEALED), set: None, refusal: None }
    }

    async fn next_set(&mut self) -> Result<Option<Set>> {
        let Some(state) = &self.state else { return Ok(None) };
        let Some((key, origin)) = state.scan(&self.seals, 1).await?.pop() else { return Ok(None) };
        self.seals = self.seals.clone().after(&key);
        let number = trailing_number(&key)?;
        let cursor: Option<Cursor> = state.load(&numbered(stored::CURSORS, number)).await?;
        let last = cursor.as_ref().and_then(|cursor| cursor.group.strip_prefix(&*stored::set_prefix(number)));
        let merge = Merge::start(state, number, last).await?;
        let (origin, groups) = (String::from_utf8_lossy(&origin).into(), cursor.map_or(0, |cursor| cursor.groups));
        Ok(Some(Set { number, origin, merge, groups }))
    }
}

impl Set {
    /// Never a dead letter, which could not hold the group's records and so would lose them.
    fn too_large(&self, group: &Group, max_bytes: usize) -> Error {
        Error::needs_person(format!(
            "the group {} of {} is larger than max_record_size, {max_bytes} bytes",
            group.key, self.origin
        ))
        .with_help("its records are kept in the state; raise max_record_size, and the job goes on from this group")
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
        if let Some(error) = self.refusal.take() {
            return Err(error);
        }
        if self.set.is_none() {
            self.set = self.next_set().await?;
        }
        let Some(set) = &mut self.set else { return Ok(Read::End) };
        let (mut documents, mut group, mut keys) = (DocumentBuilder::default(), Group::default(), Vec::new());
        while !documents.is_full() && set.merge.next(&mut group, self.max_record_bytes).await? {
            if group.members.len() > self.max_record_bytes {
                self.refusal = Some(set.too_large(&group, self.max_record_bytes));
                break;
            }
            documents.push_with(|out| shape::write_document(&group.key, &self.into, &group.members, out));
            keys.push(group.key.clone());
        }
        if keys.is_empty() {
            if let Some(error) = self.refusal.take() {
                return Err(error);
            }
            let (mut progress, number) = (Txn::default(), set.number);
            progress.clear(KeyRange::prefix(stored::set_prefix(number)));
            progress.delete(numbered(stored::SEALED, number));
            progress.delete(numbered(stored::CURSORS, number));
            self.set = None;
            return Ok(Read::Boundary { progress, stream: Some(stream(number)) });
        }
        let first = set.groups;
        set.groups += keys.len() as u64;
        let positions = Arc::new(Places { set: set.number, first, keys });
        Ok(Read::Records(Chunk { batch: Arc::new(documents.finish()), origin: Arc::clone(&set.origin), positions }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        (self.state, self.set, self.refusal) = (None, None, None);
    }
}

fn stream(set: u64) -> u128 {
    xxh3_128(&stored::set_prefix(set))
}

struct Places {
    set: u64,
    first: u64,
    keys: Vec<String>,
}

impl Positions for Places {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        let group = [stored::set_prefix(self.set), stored::order(self.keys[records.end - 1].as_bytes())].concat();
        let cursor = Cursor { group, groups: self.first + records.end as u64 };
        txn.save(numbered(stored::CURSORS, self.set), &cursor);
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: stream(self.set), version: 0, ordinal: self.first + index as u64 }
    }
}
