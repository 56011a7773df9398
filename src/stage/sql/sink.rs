//! The first half of a `sql` transform with windows. What records do to them commits with the source's watermark.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::plan::{Grouping, Operator, Window};
use tidepoll_record::Batch;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::stream::{Program, Stream};
use super::windows::distinct::DISTINCT;
use super::windows::intake::Intake;
use super::windows::naming;
use super::windows::stored::{CLOSED, Closed, HEAD, Head, WINDOWS, has_any};
use crate::connector::sink::{ExactlyOnceSink, Readiness, Recovery, RedeliveryEffect, Written};
use crate::connector::source::Partition;
use crate::stage::{keyed, off_thread};
use crate::state::JobState;
use crate::state::results::Destination;

pub struct WindowSink {
    stream: Arc<Stream>,
    /// `None` until it has recovered.
    intake: Option<Box<Intake>>,
    /// Whether it knows where the last closing left the frontier.
    has_caught_up: bool,
    /// The job's, when it recovered.
    generation: u64,
    /// Of the batch that comes next.
    partition: Option<Partition>,
}

impl WindowSink {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self { stream, intake: None, has_caught_up: false, generation: 0, partition: None }
    }

    fn take(&mut self) -> Result<Box<Intake>> {
        self.intake.take().ok_or_else(|| Error::outage("a `sql` transform was written to before it recovered"))
    }
}

/// Squares the state with a reset, or a changed query, and gives the head as it then is.
async fn adopt(stream: &Stream, state: &Scope) -> Result<Head> {
    let generation = JobState::new(state.shared(), &stream.job).fence().await?.unwrap_or_default().generation;
    let shares_windows = matches!(
        stream.program.plan.operator,
        Some(Operator::Grouping(Grouping { window: Window::Tumbling(_) | Window::Hopping { .. }, .. }))
    );
    let mut head = Head { generation, definition: stream.definition.clone(), shares_windows, ..Head::default() };
    let mut txn = Txn::default();
    if let Some(stored) = state.load::<Head>(HEAD).await? {
        let is_reset = stored.generation != generation;
        if !is_reset && stored.definition == stream.definition {
            return Ok(stored);
        }
        let earlier = Program::new(&stored.definition)?.traced(stream.program.plan.names_results);
        if is_reset || !earlier.is_same(&stream.program) {
            // What has closed is a result, whatever comes next.
            let closed: Closed = state.load(CLOSED).await?.unwrap_or_default();
            let closed = Closed { frontier: closed.frontier.max(stored.frontier), ..closed };
            earlier.close(state, closed, &CancellationToken::new()).await?;
            if !is_reset && has_any(state, &KeyRange::prefix(WINDOWS)).await? {
                return Err(changed(&stored, &stream.job));
            }
            txn.clear(KeyRange::prefix(WINDOWS));
            txn.clear(KeyRange::prefix(DISTINCT));
            keyed::clear(&mut txn);
        }
        match is_reset {
            true => txn.delete(CLOSED),
            false => head = Head { definition: head.definition, shares_windows, ..stored },
        }
    }
    txn.save(HEAD, &head);
    state.commit(txn, Durability::Logged).await.map(|()| head)
}

fn changed(stored: &Head, job: &str) -> Error {
    let query = stored.definition.query.split_whitespace().collect::<Vec<_>>().join(" ");
    let event_time = stored.definition.event_time.as_ref().map(|field| format!(", with event_time = {field:?}"));
    Error::needs_person("the query of a `sql` transform has changed while its windows are open").with_help(format!(
        "to drop the open windows, run `tidepoll watermark reset {job}`; to keep them, restore the query: {query}{}",
        event_time.unwrap_or_default()
    ))
}

#[async_trait]
impl ExactlyOnceSink for WindowSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let (stream, state) = (Arc::clone(&self.stream), recovery.state.clone());
        let work = async move {
            let head = adopt(&stream, &state).await?;
            let pace = stream.pace.only_if(!stream.program.follows_source);
            Ok((head.generation, Intake::new(Arc::clone(&stream.program.plan), state, pace, head)))
        };
        let (generation, intake) = off_thread::run(work).await?;
        (self.intake, self.has_caught_up, self.generation) = (Some(Box::new(intake)), false, generation);
        Ok(false)
    }

    fn expect_partition(&mut self, partition: Option<&Partition>) {
        self.partition = partition.cloned();
    }

    fn foresee(&mut self, batches: &[Arc<Batch>]) {
        if let Some(intake) = &mut self.intake {
            intake.foresee(batches);
        }
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, _: &str) -> Result<Written> {
        if batch.is_deletes() {
            return Ok(Written {
                taken: 0,
                rejected: Some(Error::bad_record("a delete cannot be counted in a window")),
            });
        }
        let (mut intake, batch) = (self.take()?, Arc::clone(batch));
        if !std::mem::replace(&mut self.has_caught_up, true) {
            intake.catch_up().await?;
        }
        intake.enter(self.partition.as_ref(), self.stream.idle_micros);
        let work = async move {
            let written = intake.write(&batch, records, Utc::now().timestamp_micros()).await?;
            Ok((intake, written))
        };
        let (intake, written) = off_thread::run(work).await?;
        self.intake = Some(intake);
        Ok(written)
    }

    fn destinations(&self, batch: &Batch, indexes: &[usize], _: bool) -> Vec<Option<Destination>> {
        naming::destinations(&self.stream.program.plan, self.generation, batch, indexes)
    }

    fn redelivery(&self) -> RedeliveryEffect {
        RedeliveryEffect::Harms("would count its records twice, or find their windows closed")
    }

    fn readiness(&self) -> Readiness {
        if self.intake.as_ref().is_some_and(|intake| intake.is_full()) { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, _: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let mut intake = self.take()?;
        let (changes, intake) = off_thread::run(async move { Ok((intake.changes().await?, intake)) }).await?;
        self.intake = Some(intake);
        txn.merge(changes);
        Ok(None)
    }

    async fn publish(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    async fn abandon(&mut self) {
        self.intake = None;
    }

    fn rest(&mut self) {
        self.has_caught_up = false;
        if let Some(intake) = &mut self.intake {
            intake.rest();
        }
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
