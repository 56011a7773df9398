//! The followers' side: a source of the log's entries, each removed once they all have it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::codec::{decode, trailing_number};
use tidepoll_store::{Pages, Scope, Txn};

use super::log::{self, LogBlock, LogEntry};
use crate::connector::source::{Chunk, Naming, Positions, Read, Source};
use crate::state::carried::{self, Carried};

#[derive(Default)]
pub struct FollowerSource {
    pages: Option<Pages>,
    /// Read from the state, and not given out yet.
    ready: VecDeque<LogBlock>,
    /// The number of the last entry that was given out.
    last_read: u64,
    /// Of the last chunk, until a boundary has followed it.
    origin: Option<Arc<str>>,
}

#[async_trait]
impl Source for FollowerSource {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        let (removed, added) = (state.count(log::LAST_REMOVED).await?, state.count(log::LAST_ADDED).await?);
        *self = Self {
            pages: (removed < added).then(|| state.pages(log::range(removed, added))),
            last_read: removed,
            ..Self::default()
        };
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        if let Some(pages) = self.pages.as_mut().filter(|_| self.ready.is_empty()) {
            for (key, value) in pages.next().await?.unwrap_or_default() {
                let mut block: LogBlock = decode(&value)?;
                // The followers may have the start of the first.
                let unread = trailing_number(&key)?.saturating_sub(self.last_read) as usize;
                block.entries.drain(..block.entries.len().saturating_sub(unread));
                self.ready.push_back(block);
            }
        }
        if self.origin.take_if(|origin| self.ready.front().is_some_and(|next| **origin != *next.origin)).is_some() {
            return Ok(Read::Boundary { progress: Txn::default(), stream: None });
        }
        let Some(mut block) = self.ready.pop_front() else { return Ok(Read::End) };
        while let Some(next) = self.ready.pop_front_if(|next| {
            block.file.is_none()
                && (&next.origin, &next.description, &next.file) == (&block.origin, &block.description, &None)
        }) {
            block.entries.extend(next.entries);
        }
        let LogBlock { origin, description, file, mut entries } = block;
        let lines: Option<Vec<u64>> = entries.iter().map(|entry| entry.line).collect();
        let records = entries
            .iter_mut()
            .map(|LogEntry { record, json_nulls, .. }| (std::mem::take(record), json_nulls.as_slice()));
        let documents = carried::restore(description.as_ref(), records).with_lines(lines.unwrap_or_default());
        let (batch, after) = (Arc::new(file.map_or(documents, Batch::file_part)), self.last_read);
        self.last_read += entries.len() as u64;
        let origin = Arc::clone(self.origin.insert(origin.into()));
        Ok(Read::Records(Chunk { batch, origin, positions: Arc::new(Numbered { after, entries }) }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        *self = Self::default();
    }
}

/// The entries that come after the one with the number `after`.
struct Numbered {
    after: u64,
    entries: Vec<LogEntry>,
}

impl Positions for Numbered {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        let last = self.after + records.end as u64;
        txn.clear(log::range(self.after + records.start as u64, last));
        txn.put(log::LAST_REMOVED, last.to_be_bytes());
    }

    /// No ordinal is 0, so a file sink never takes a run of entries for the whole of its source file.
    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: 0, version: 0, ordinal: self.after + 1 + index as u64 }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        self.entries[index].item.clone()
    }

    fn carried(&self, index: usize) -> Option<&Carried> {
        Some(&self.entries[index].carried)
    }
}
