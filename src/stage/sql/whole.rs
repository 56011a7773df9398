//! Ties windows to the files and polls that feed them. Before a `whole` sink, each counts in its windows entirely or not at all.
//!
//! What does not fit in memory until the end of such a file is stored through `undo`, and no result is given out meanwhile.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Supply};
use tidepoll_record::Batch;
use tidepoll_store::{Scope, Txn};

use super::origins::{self, Origins};
use crate::connector::sink::{
    ExactlyOnceSink, Expected, Landing, Readiness, Recovery, RedeliveryEffect, Wholeness, Written,
};
use crate::connector::source::{FileStart, Partition};
use crate::stage::undo;
use crate::state::results::Destination;

/// `S` is the sink of windows, or of one side of a join.
pub struct WindowInput<S> {
    windows: S,
    /// Of the part of the stage's scope that the changes of `windows` are for.
    prefix: &'static [u8],
    is_whole: bool,
    /// `None` unless the source is files.
    origins: Option<Origins>,
    state: Option<Scope>,
    has_stored_early: bool,
    job: String,
    /// The next file is to be refused, once those before it are committed.
    wants_commit: bool,
}

impl<S> WindowInput<S> {
    pub fn new(windows: S, context: &Context) -> Self {
        let origins = matches!(context.supply, Supply::WholeFiles | Supply::FileParts).then(Origins::default);
        Self {
            windows,
            prefix: b"",
            is_whole: context.has_whole_sink,
            origins,
            state: None,
            has_stored_early: false,
            job: context.job.clone(),
            wants_commit: false,
        }
    }

    #[must_use]
    pub fn under(self, prefix: &'static [u8]) -> Self {
        Self { prefix, ..self }
    }
}

#[async_trait]
impl<S: ExactlyOnceSink> ExactlyOnceSink for WindowInput<S> {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let state = recovery.state.nested(self.prefix);
        undo::take_back(&state).await?;
        (self.state, self.has_stored_early) = (Some(state), false);
        self.wants_commit = false;
        self.origins = self.origins.take().map(|_| Origins::default());
        self.windows.recover(recovery).await
    }

    fn landing(&self, _: &Batch) -> Landing {
        let wholeness = if self.is_whole { Wholeness::Whole } else { Wholeness::Parts };
        Landing { wholeness, counts_records: true, ..Landing::default() }
    }

    fn expect(&mut self, batch: Expected) {
        if let Some(origins) = &mut self.origins {
            origins.start = batch.file_start.filter(|start| *start != FileStart::Resumed).or(origins.start);
        }
        self.windows.expect(batch);
    }

    fn expect_partition(&mut self, partition: Option<&Partition>) {
        self.windows.expect_partition(partition);
    }

    fn foresee(&mut self, batches: &[Arc<Batch>]) {
        self.windows.foresee(batches);
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        if let (Some(origins), Some(state)) = (&self.origins, &self.state)
            && origins.would_count_twice(state, origin, batch, records.clone()).await?
        {
            if self.is_whole || !origins.has_uncommitted() {
                return Err(origins::counted_twice(origin, &self.job));
            }
            self.wants_commit = true;
            return Ok(Written { taken: 0, rejected: None });
        }
        if let Some(state) =
            self.state.as_ref().filter(|_| self.is_whole && self.windows.readiness() == Readiness::Full)
        {
            let mut changes = Txn::default();
            self.windows.prepare(0, &mut changes).await?;
            self.has_stored_early = true;
            undo::apply(state, changes).await?;
        }
        let written = self.windows.write(batch, records.clone(), origin).await?;
        if let Some(origins) = self.origins.as_mut().filter(|_| written.taken > 0) {
            origins.note(origin, batch, records.start..records.start + written.taken);
        }
        Ok(written)
    }

    fn destinations(&self, batch: &Batch, indexes: &[usize], is_new: bool) -> Vec<Option<Destination>> {
        self.windows.destinations(batch, indexes, is_new)
    }

    fn expect_boundary(&mut self) {
        self.windows.expect_boundary();
    }

    async fn cut(&mut self) -> Result<()> {
        if let Some(origins) = &mut self.origins {
            origins.start = None;
        }
        self.windows.cut().await
    }

    fn readiness(&self) -> Readiness {
        match (self.wants_commit, self.is_whole) {
            (true, _) => Readiness::Full,
            (false, true) => Readiness::Ready,
            (false, false) => self.windows.readiness(),
        }
    }

    async fn prepare(&mut self, number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        self.wants_commit = false;
        let mut own = Txn::default();
        let receipt = self.windows.prepare(number, &mut own).await?;
        if std::mem::take(&mut self.has_stored_early) {
            undo::make_final(&mut own);
        }
        if let (Some(origins), Some(state)) = (&mut self.origins, &self.state) {
            origins.store(state, &mut own).await?;
        }
        txn.merge_under(self.prefix, own);
        Ok(receipt)
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        self.windows.publish(receipt).await
    }

    async fn abandon(&mut self) {
        self.windows.abandon().await;
    }

    fn rest(&mut self) {
        if let Some(origins) = &mut self.origins {
            origins.end_poll();
        }
        self.windows.rest();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        self.windows.check().await
    }

    fn redelivery(&self) -> RedeliveryEffect {
        self.windows.redelivery()
    }
}
