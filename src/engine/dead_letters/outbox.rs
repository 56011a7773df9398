//! A source of the JSON documents in its own scope, each removed once it has succeeded. It feeds the
//! `[dead_letter]` and `[alert]` sinks, which so keep their guarantees like any other.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy, json};
use tidepoll_store::{Entry, KeyRange, Pages, Scope, Txn};
use xxhash_rust::xxh3::xxh3_128;

use crate::connector::source::{Chunk, Naming, Positions, Read, Source};

pub struct Outbox {
    origin: Arc<str>,
    pages: Option<Pages>,
    /// The rest of the last page.
    unread: VecDeque<Entry>,
}

impl Outbox {
    pub fn new(origin: &str) -> Self {
        Self { origin: origin.into(), pages: None, unread: VecDeque::new() }
    }
}

/// That of a dead letter's record.
pub(super) fn origin_of(document: &str) -> Option<Arc<str>> {
    json::member(document, "origin")?.as_text().map(Arc::from)
}

#[async_trait]
impl Source for Outbox {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.pages = Some(state.pages(KeyRange::prefix([])));
        self.unread.clear();
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some(pages) = &mut self.pages else { return Ok(Read::End) };
        if self.unread.is_empty() {
            self.unread = pages.next().await?.unwrap_or_default().into();
        }
        let (mut documents, mut keys, mut origin) = (DocumentBuilder::default(), Vec::new(), None);
        while let Some((_, json)) = self.unread.front() {
            let document = String::from_utf8_lossy(json);
            let own = origin_of(&document).unwrap_or_else(|| Arc::clone(&self.origin));
            if *origin.get_or_insert_with(|| Arc::clone(&own)) != own {
                break;
            }
            documents.push(&document);
            keys.extend(self.unread.pop_front().map(|(key, _)| key));
        }
        let Some(origin) = origin else { return Ok(Read::End) };
        Ok(Read::Records(Chunk { batch: Arc::new(documents.finish()), origin, positions: Arc::new(Keys(keys)) }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        (self.pages, self.unread) = (None, VecDeque::new());
    }
}

pub(super) struct Keys(pub Vec<Vec<u8>>);

impl Positions for Keys {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        self.0[records].iter().for_each(|key| txn.delete(key.as_slice()));
    }

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        Naming::Row { key: xxh3_128(&self.0[index]), version: batch.record(index).content_hash() }
    }
}
