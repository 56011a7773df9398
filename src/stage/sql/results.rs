//! The far end of windows or of a join: has what is due closed into the outbox, and reads that.
//!
//! Closing runs as a task of its own. `open` may be dropped while a commit is on its way, which must not land after a later one.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, FieldType, PartialCopy};
use tidepoll_store::Scope;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::connector::source::{Read, Source, Upstream};
use crate::stage::outbox::OutboxReader;
use crate::stage::{off_thread, undo};

/// The work that puts what is due into the outbox.
pub type Closing = BoxFuture<'static, Result<()>>;

#[async_trait]
pub trait Closer: Send + Sync {
    fn set_upstream(&mut self, upstream: Upstream);

    /// As `Source::set_settled`.
    fn set_settled(&mut self, _source: &str, _micros: Option<i64>) {}

    /// `None` if nothing is due. The work ends after its next commit once `stop` is cancelled.
    async fn due(&mut self, state: &Scope, stop: CancellationToken) -> Result<Option<Closing>>;

    /// Of the results, as `due` has last read it.
    fn output_type(&self) -> FieldType;
}

pub struct Results<C> {
    closer: C,
    closing: Option<(AbortOnDropHandle<Result<()>>, CancellationToken)>,
    outbox: OutboxReader,
    /// False until the stage's input has taken back the start of a file that failed.
    is_open: bool,
}

impl<C> Results<C> {
    pub fn new(closer: C) -> Self {
        Self { closer, closing: None, outbox: OutboxReader::default(), is_open: false }
    }

    async fn wait_for_closing(&mut self) -> Result<()> {
        let Some((task, _)) = &mut self.closing else { return Ok(()) };
        let ended = task.await;
        self.closing = None;
        ended.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Error::outage("tidepoll is shutting down")),
        })
    }
}

#[async_trait]
impl<C: Closer> Source for Results<C> {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn set_upstream(&mut self, upstream: Upstream) {
        self.closer.set_upstream(upstream);
    }

    fn set_settled(&mut self, source: &str, micros: Option<i64>) {
        self.closer.set_settled(source, micros);
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.is_open = !undo::is_pending(state).await?;
        if !self.is_open {
            return Ok(());
        }
        let stop = CancellationToken::new();
        if let Some(work) = self.closer.due(state, stop.clone()).await? {
            self.closing = Some((AbortOnDropHandle::new(tokio::spawn(off_thread::run(work).in_current_span())), stop));
        }
        self.wait_for_closing().await?;
        self.outbox.open(state, None).await
    }

    async fn read(&mut self) -> Result<Read> {
        let mut read = if self.is_open { self.outbox.read().await? } else { Read::End };
        if let Read::Records(chunk) = &mut read {
            chunk.batch = Arc::new(Batch::clone(&chunk.batch).with_record_type(self.closer.output_type()));
        }
        Ok(read)
    }

    async fn release(&mut self) -> Result<()> {
        if let Some((_, stop)) = &self.closing {
            stop.cancel();
        }
        self.wait_for_closing().await
    }

    async fn close(&mut self, failure: Option<&Error>) {
        let _ = self.release().await;
        self.outbox.close(failure).await;
    }
}
