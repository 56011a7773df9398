//! Reads a queue in the state.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::Context;
use tidepoll_record::PartialCopy;
use tidepoll_store::{Scope, Txn};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::connector::queue::cursor::{CURSOR, QueueCursor, amount_after, reset_position};
use crate::connector::queue::inbox::Inbox;
use crate::connector::source::{Amount, Operable, Read, ResetTo, Source};
use crate::state::queue::{self, Subscription};

/// How often to look for what another node has published.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Reader {
    job: String,
    inbox: Inbox,
    state: Option<Scope>,
    /// What the subscription has been told in this poll.
    noted: Option<u64>,
    watcher: Option<AbortOnDropHandle<()>>,
}

impl Reader {
    pub fn new(inbox: Inbox, context: &Context) -> Self {
        Self { job: context.job.clone(), inbox, state: None, noted: None, watcher: None }
    }

    fn subscription(&self, state: &Scope) -> Subscription {
        Subscription::built_in(state, &self.inbox.queue, &self.job)
    }
}

#[async_trait]
impl Source for Reader {
    fn fingerprint(&self) -> Option<String> {
        Some(format!("queue {}", self.inbox.queue))
    }

    fn is_live(&self) -> bool {
        true
    }

    async fn register(&mut self, state: &Scope) -> Result<()> {
        self.state = Some(state.clone());
        self.subscription(state).offer().await
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        queue::listen(&self.inbox.queue, &wake);
        let Some(subscription) = self.state.as_ref().map(|state| self.subscription(state)) else { return };
        self.watcher = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut known = None;
            loop {
                let end = subscription.span().await.ok().map(|(_, end)| end);
                if std::mem::replace(&mut known, end) != end {
                    wake.notify_one();
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        })));
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        let subscription = self.subscription(state);
        subscription.claim().await?;
        let (trimmed, _) = subscription.span().await?;
        let cursor = state.load(CURSOR).await?.unwrap_or(QueueCursor { stream: 0, position: trimmed });
        self.inbox.start_after(cursor);
        self.noted = None;
        // Where blocks are left, `read` finds the gap before them.
        if cursor.position < trimmed && subscription.blocks_after(cursor.position).await?.is_empty() {
            self.inbox.push_removed(trimmed, &self.job);
        }
        self.state = Some(state.clone());
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        if let Some(read) = self.inbox.pop() {
            return Ok(read);
        }
        let Some(state) = &self.state else { return Ok(Read::End) };
        for block in self.subscription(state).blocks_after(self.inbox.last.position).await? {
            for message in block.messages() {
                if message.number > self.inbox.last.position + 1 {
                    self.inbox.push_removed(message.number - 1, &self.job);
                }
                if message.number > self.inbox.last.position {
                    self.inbox.push(&message, message.record.as_bytes());
                }
            }
        }
        Ok(self.inbox.pop().unwrap_or(Read::End))
    }

    async fn release(&mut self) -> Result<()> {
        let Some(state) = &self.state else { return Ok(()) };
        let Some(QueueCursor { position, .. }) = state.load(CURSOR).await? else { return Ok(()) };
        if self.noted == Some(position) {
            return Ok(());
        }
        // Noting comes first: of two subscribers that finish together, one then sees the other's note.
        let subscription = self.subscription(state);
        subscription.note(position).await?;
        subscription.trim().await?;
        self.noted = Some(position);
        Ok(())
    }

    async fn close(&mut self, _failure: Option<&tidepoll_base::error::Error>) {
        self.inbox.start_after(QueueCursor::default());
    }
}

#[async_trait]
impl Operable for Reader {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        let position = reset_position(to, self.subscription(state).span().await?)?;
        Ok(QueueCursor { stream: 0, position }.progress())
    }

    async fn count_after(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        amount_after(to, self.subscription(state).span().await?)
    }
}
