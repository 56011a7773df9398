//! The second half of `group`: reads sealed sets from the state, one record for each group.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_128;

use super::shape;
use super::stored;
use super::stored::{Cursor, Members};
use crate::connector::source::{Chunk, Naming, Positions, Read, Source};
use crate::error::{Error, Result};
use crate::record::{Batch, DocumentBuilder, PartialCopy};
use crate::state::codec::{numbered, trailing_number, unpack};
use crate::state::{Entry, KeyRange, Pages, Scope, Txn};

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
    pages: Pages,
    entries: VecDeque<Entry>,
    /// How many groups have been read, in all polls.
    groups: u64,
}

struct Group {
    prefix: Vec<u8>,
    key: String,
    /// Cut short once it is too large.
    members: Vec<u8>,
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
        let mut rest = KeyRange::prefix(stored::set_prefix(number));
        if let Some(cursor) = &cursor {
            rest.start = KeyRange::prefix(cursor.group.as_slice()).end;
        }
        let (origin, groups) = (String::from_utf8_lossy(&origin).into(), cursor.map_or(0, |cursor| cursor.groups));
        Ok(Some(Set { number, origin, pages: state.pages(rest), entries: VecDeque::new(), groups }))
    }
}

impl Set {
    async fn peek(&mut self) -> Result<Option<&Entry>> {
        if self.entries.is_empty() {
            self.entries = self.pages.next().await?.unwrap_or_default().into();
        }
        Ok(self.entries.front())
    }

    async fn next_group(&mut self, max_bytes: usize) -> Result<Option<Group>> {
        let mut group: Option<Group> = None;
        while let Some((entry, value)) = self.peek().await? {
            let (prefix, Members { key, json }) = (&entry[..entry.len().saturating_sub(8)], unpack(value)?);
            match &mut group {
                None => group = Some(Group { prefix: prefix.to_vec(), key: key.to_owned(), members: json.into() }),
                Some(group) if group.prefix != prefix => break,
                Some(group) if group.members.len() > max_bytes => {}
                Some(group) => group.members.extend([b",", json.as_bytes()].concat()),
            }
            self.entries.pop_front();
        }
        Ok(group)
    }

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
        let (mut documents, mut prefixes) = (DocumentBuilder::default(), Vec::new());
        while !documents.is_full() {
            let Some(group) = set.next_group(self.max_record_bytes).await? else { break };
            if group.members.len() > self.max_record_bytes {
                self.refusal = Some(set.too_large(&group, self.max_record_bytes));
                break;
            }
            documents.push(&shape::document(group.key.as_bytes(), &self.into, &group.members));
            prefixes.push(group.prefix);
        }
        if prefixes.is_empty() {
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
        set.groups += prefixes.len() as u64;
        let positions = Arc::new(Places { set: set.number, first, prefixes });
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
    prefixes: Vec<Vec<u8>>,
}

impl Positions for Places {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        let cursor = Cursor { group: self.prefixes[records.end - 1].clone(), groups: self.first + records.end as u64 };
        txn.save(numbered(stored::CURSORS, self.set), &cursor);
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: stream(self.set), version: 0, ordinal: self.first + index as u64 }
    }
}
