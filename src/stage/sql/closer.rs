//! Moves the frontier of windows where records do not, and closes those that are due.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::FieldType;
use tidepoll_store::{Durability, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::results::{Closer, Closing};
use super::stream::Stream;
use super::windows::pace::{self, WORTH_STORING};
use super::windows::stored::{CLOSED, Closed, HEAD, Head, closed_at, has_any};
use crate::connector::source::Upstream;
use crate::state::JobState;

pub struct WindowCloser {
    stream: Arc<Stream>,
    upstream: Upstream,
    output_type: FieldType,
}

impl WindowCloser {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self { stream, upstream: Upstream::Unfinished, output_type: FieldType::Json }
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
}

#[async_trait]
impl Closer for WindowCloser {
    fn set_upstream(&mut self, upstream: Upstream) {
        self.upstream = upstream;
    }

    async fn due(&mut self, state: &Scope, stop: CancellationToken) -> Result<Option<Closing>> {
        let Some(head) = state.load::<Head>(HEAD).await? else { return Ok(None) };
        self.output_type = head.output_type.clone();
        let generation = JobState::new(state.shared(), &self.stream.job).fence().await?.unwrap_or_default().generation;
        // The first half sees to the windows of another query, or from before a reset.
        if head.definition != self.stream.definition || head.generation != generation {
            return Ok(None);
        }
        let stored: Closed = state.load(CLOSED).await?.unwrap_or_default();
        let Some(frontier) = self.frontier(&head).max(stored.frontier) else { return Ok(None) };
        let is_due = has_any(state, &closed_at(frontier)).await?;
        let has_moved =
            stored.frontier.max(head.frontier).is_none_or(|known| frontier.saturating_sub(known) >= WORTH_STORING);
        if !is_due && !has_moved {
            return Ok(None);
        }
        let closed = Closed { frontier: Some(frontier), ..stored };
        let (stream, state) = (Arc::clone(&self.stream), state.clone());
        Ok(Some(Box::pin(async move {
            if is_due {
                return stream.program.close(&state, closed, &stop).await;
            }
            let mut txn = Txn::default();
            txn.save(CLOSED, &closed);
            state.commit(txn, Durability::Logged).await
        })))
    }

    fn output_type(&self) -> FieldType {
        self.output_type.clone()
    }
}
