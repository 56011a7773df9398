//! The second half of a `sql` transform with windows: moves the frontier where records do not, closes what is due, and
//! reads the outbox.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, FieldType, PartialCopy};
use tidepoll_store::{Durability, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::background::Background;
use super::stream::Stream;
use super::windows::pace::{self, WORTH_STORING};
use super::windows::stored::{CLOSED, Closed, HEAD, Head, closed_at, has_any};
use crate::connector::source::{Read, Source, Upstream};
use crate::stage::outbox::OutboxReader;
use crate::state::JobState;

pub struct WindowSource {
    stream: Arc<Stream>,
    upstream: Upstream,
    outbox: OutboxReader,
    output_type: FieldType,
    closing: Background,
}

impl WindowSource {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self {
            stream,
            upstream: Upstream::Unfinished,
            outbox: OutboxReader::default(),
            output_type: FieldType::Json,
            closing: Background::default(),
        }
    }

    /// Time without records counts only when the poll has read all there is: an outage closes no window.
    fn frontier(&self, head: &Head) -> Option<i64> {
        let (stream, Upstream::AtRest { settled_micros }) = (&self.stream, self.upstream) else { return head.frontier };
        let of_source = pace::settled(head, settled_micros, stream.lateness_micros);
        let when_idle =
            pace::last_due(head).filter(|_| stream.idle_micros.is_some_and(|idle| pace::is_idle(head, idle)));
        let of_partitions = stream.pace.of_partitions(head, stream.idle_micros);
        head.frontier.max(of_source.filter(|_| stream.program.follows_source)).max(when_idle).max(of_partitions)
    }

    async fn start_closing(&mut self, state: &Scope) -> Result<()> {
        let Some(head) = state.load::<Head>(HEAD).await? else { return Ok(()) };
        self.output_type = head.output_type.clone();
        let generation = JobState::new(state.shared(), &self.stream.job).fence().await?.unwrap_or_default().generation;
        // The first half sees to the windows of another query, or from before a reset.
        if head.definition != self.stream.definition || head.generation != generation {
            return Ok(());
        }
        let stored: Closed = state.load(CLOSED).await?.unwrap_or_default();
        let Some(frontier) = self.frontier(&head).max(stored.frontier) else { return Ok(()) };
        let is_due = has_any(state, &closed_at(frontier)).await?;
        let has_moved =
            stored.frontier.max(head.frontier).is_none_or(|known| frontier.saturating_sub(known) >= WORTH_STORING);
        if !is_due && !has_moved {
            return Ok(());
        }
        let closed = Closed { frontier: Some(frontier), ..stored };
        let (stream, state, stop) = (Arc::clone(&self.stream), state.clone(), CancellationToken::new());
        let stopped = stop.clone();
        let work = async move {
            if is_due {
                return stream.program.close(&state, closed, &stopped).await;
            }
            let mut txn = Txn::default();
            txn.save(CLOSED, &closed);
            state.commit(txn, Durability::Logged).await
        };
        self.closing.start(work, stop);
        Ok(())
    }
}

#[async_trait]
impl Source for WindowSource {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn set_upstream(&mut self, upstream: Upstream) {
        self.upstream = upstream;
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.start_closing(state).await?;
        self.closing.wait().await?;
        self.outbox.open(state, None).await
    }

    async fn read(&mut self) -> Result<Read> {
        let mut read = self.outbox.read().await?;
        if let Read::Records(chunk) = &mut read {
            chunk.batch = Arc::new(Batch::clone(&chunk.batch).with_record_type(self.output_type.clone()));
        }
        Ok(read)
    }

    async fn release(&mut self) -> Result<()> {
        self.closing.stop().await
    }

    async fn close(&mut self, failure: Option<&Error>) {
        let _ = self.release().await;
        self.outbox.close(failure).await;
    }
}
