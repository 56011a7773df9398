//! Ties windows to the files and polls that feed them. Before a `whole` sink, each counts in its windows entirely or not at all.
//!
//! What does not fit in memory until the end of such a file is stored through `undo`, and no result is given out meanwhile.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Supply};
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::{Scope, Txn};

use super::origins::Origins;
use super::sink::WindowSink;
use super::source::WindowSource;
use crate::connector::sink::{ExactlyOnceSink, Landing, Readiness, Recovery, RedeliveryEffect, Wholeness, Written};
use crate::connector::source::{Read, Source, Upstream};
use crate::stage::undo;

pub struct WindowInput {
    windows: WindowSink,
    is_whole: bool,
    /// `None` unless the source is files.
    origins: Option<Origins>,
    state: Option<Scope>,
    has_stored_early: bool,
}

impl WindowInput {
    pub fn new(windows: WindowSink, context: &Context) -> Self {
        let origins = matches!(context.supply, Supply::WholeFiles | Supply::FileParts).then(Origins::default);
        Self { windows, is_whole: context.has_whole_sink, origins, state: None, has_stored_early: false }
    }
}

#[async_trait]
impl ExactlyOnceSink for WindowInput {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        undo::take_back(recovery.state).await?;
        (self.state, self.has_stored_early) = (Some(recovery.state.clone()), false);
        self.origins = self.origins.take().map(|_| Origins::default());
        self.windows.recover(recovery).await
    }

    fn landing(&self, _: &Batch) -> Landing {
        Landing { wholeness: if self.is_whole { Wholeness::Whole } else { Wholeness::Parts }, ..Landing::default() }
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        if let Some(state) =
            self.state.as_ref().filter(|_| self.is_whole && self.windows.readiness() == Readiness::Full)
        {
            let mut changes = Txn::default();
            self.windows.prepare(0, &mut changes).await?;
            self.has_stored_early = true;
            undo::apply(state, changes).await?;
        }
        if let Some(origins) = &mut self.origins {
            origins.note(origin);
        }
        self.windows.write(batch, records, origin).await
    }

    async fn cut(&mut self) -> Result<()> {
        self.windows.cut().await
    }

    fn readiness(&self) -> Readiness {
        if self.is_whole { Readiness::Ready } else { self.windows.readiness() }
    }

    async fn prepare(&mut self, number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let receipt = self.windows.prepare(number, txn).await?;
        if std::mem::take(&mut self.has_stored_early) {
            undo::make_final(txn);
        }
        if let (Some(origins), Some(state)) = (&mut self.origins, &self.state) {
            origins.store(state, txn).await?;
        }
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

/// Gives nothing until `WindowInput` has taken back the start of a file that failed.
pub struct WindowOutput {
    windows: WindowSource,
    is_open: bool,
}

impl WindowOutput {
    pub fn new(windows: WindowSource) -> Self {
        Self { windows, is_open: false }
    }
}

#[async_trait]
impl Source for WindowOutput {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn set_upstream(&mut self, upstream: Upstream) {
        self.windows.set_upstream(upstream);
    }

    async fn open(&mut self, state: &Scope, partial: Option<PartialCopy>) -> Result<()> {
        self.is_open = !undo::is_pending(state).await?;
        if self.is_open { self.windows.open(state, partial).await } else { Ok(()) }
    }

    async fn read(&mut self) -> Result<Read> {
        if self.is_open { self.windows.read().await } else { Ok(Read::End) }
    }

    async fn release(&mut self) -> Result<()> {
        self.windows.release().await
    }

    async fn close(&mut self, failure: Option<&Error>) {
        self.windows.close(failure).await;
    }
}
