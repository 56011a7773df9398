//! Appends to a queue in the state. The messages and the job's progress are one commit, so each is there once.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Description};
use tidepoll_store::Txn;

use crate::connector::queue::headers::Headers;
use crate::connector::sink::{ExactlyOnceSink, Expected, Readiness, Recovery, Written};
use crate::state::queue::BlockWriter;

/// A block is read and freed whole.
const BLOCK_BYTES: usize = 256 * 1024;
const COMMIT_BYTES: usize = 4 * 1024 * 1024;

pub struct Appender {
    job: String,
    queue: String,
    headers: Headers,
    block: BlockWriter,
    staged: Txn,
    expected: Expected,
}

impl Appender {
    pub fn new(job: &str, queue: &str, headers: Headers) -> Self {
        let (block, staged, expected) = Default::default();
        Self { job: job.to_owned(), queue: queue.to_owned(), headers, block, staged, expected }
    }

    fn push(&mut self, batch: &Batch, index: usize, described: Option<&(Description, String)>) -> Result<()> {
        let headers = self.headers.of(batch, index)?;
        let headers = if headers.is_empty() { String::new() } else { Value::from_iter(headers).to_string() };
        self.block.push(&headers, batch.record(index), described);
        if self.block.size_bytes() >= BLOCK_BYTES {
            self.end_block();
        }
        Ok(())
    }

    fn end_block(&mut self) {
        std::mem::take(&mut self.block).append_to(&self.queue, &mut self.staged);
    }
}

#[async_trait]
impl ExactlyOnceSink for Appender {
    async fn recover(&mut self, _recovery: Recovery<'_>) -> Result<bool> {
        self.abandon().await;
        Ok(false)
    }

    fn expect(&mut self, batch: Expected) {
        self.expected = batch;
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, _origin: &str) -> Result<Written> {
        let with_json = |description: Description| serde_json::to_string(&description).map(|json| (description, json));
        let published = |plain: Description| plain.published_by(&self.job, self.expected.drops_or_reorders, batch);
        let described = Description::of(batch).map(published).map(with_json).transpose().map_err(Error::fatal)?;
        for (taken, index) in records.clone().enumerate() {
            if let Err(error) = self.push(batch, index, described.as_ref()) {
                return Ok(Written { taken, rejected: Some(error) });
            }
        }
        Ok(Written { taken: records.len(), rejected: None })
    }

    fn readiness(&self) -> Readiness {
        if self.staged.size_bytes() >= COMMIT_BYTES { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, _number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        self.end_block();
        txn.merge(std::mem::take(&mut self.staged));
        Ok(None)
    }

    async fn publish(&mut self, _receipt: &[u8]) -> Result<()> {
        Ok(())
    }

    async fn abandon(&mut self) {
        (self.block, self.staged) = Default::default();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
