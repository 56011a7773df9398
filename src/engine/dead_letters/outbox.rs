//! A source of the JSON documents in its own scope, each removed once it has succeeded. It feeds the
//! `[dead_letter]` and `[alert]` sinks, which so keep their guarantees like any other.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_128;

use crate::connector::source::{Chunk, Naming, Positions, Read, Source};
use crate::error::{Error, Result};
use crate::record::{Batch, DocumentBuilder, PartialCopy};
use crate::state::{KeyRange, Pages, Scope, Txn};

pub struct Outbox {
    origin: Arc<str>,
    pages: Option<Pages>,
}

impl Outbox {
    pub fn new(origin: &str) -> Self {
        Self { origin: origin.into(), pages: None }
    }
}

#[async_trait]
impl Source for Outbox {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.pages = Some(state.pages(KeyRange::prefix([])));
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some(pages) = &mut self.pages else { return Ok(Read::End) };
        let Some(page) = pages.next().await? else { return Ok(Read::End) };
        let mut documents = DocumentBuilder::default();
        page.iter().for_each(|(_, json)| documents.push(&String::from_utf8_lossy(json)));
        let positions = Arc::new(Keys(page.into_iter().map(|(key, _)| key).collect()));
        Ok(Read::Records(Chunk { batch: Arc::new(documents.finish()), origin: Arc::clone(&self.origin), positions }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        self.pages = None;
    }
}

struct Keys(Vec<Vec<u8>>);

impl Positions for Keys {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        self.0[records].iter().for_each(|key| txn.delete(key.as_slice()));
    }

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        Naming::Row { key: xxh3_128(&self.0[index]), version: batch.record(index).content_hash() }
    }
}
