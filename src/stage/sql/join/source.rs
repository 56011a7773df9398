//! The far end of a join: moves the frontiers where records do not, closes what is due, and reads the outbox.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::join::{LEFT, RIGHT};
use tidepoll_record::{Batch, FieldType, PartialCopy};
use tidepoll_store::{Durability, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::closing;
use super::program::Program;
use super::stored::{self, JOIN_HEAD, JoinHead, OPEN_FILE, OpenFile};
use crate::connector::source::{Read, Source, Upstream};
use crate::stage::outbox::OutboxReader;
use crate::stage::sql::background::Background;
use crate::stage::sql::windows::pace::{self, WORTH_STORING};
use crate::stage::sql::windows::stored::{HEAD, Head, closed_at, has_any};
use crate::stage::undo;

pub struct JoinSource {
    program: Arc<Program>,
    /// Whether the poll has read all that both sources have.
    is_at_rest: bool,
    /// For each side, as `Source::settled_micros`.
    settled_micros: [Option<i64>; 2],
    outbox: OutboxReader,
    output_type: FieldType,
    closing: Background,
}

impl JoinSource {
    pub fn new(program: Arc<Program>) -> Self {
        Self {
            program,
            is_at_rest: false,
            settled_micros: [None; 2],
            outbox: OutboxReader::default(),
            output_type: FieldType::Json,
            closing: Background::default(),
        }
    }

    /// Under `idle`, a quiet left side moves on to its last row's due time, and a quiet right side keeps up with the left. Quiet
    /// says nothing of a side that has never had a record, nor of the times that `idle` has not yet passed on the clock.
    fn move_frontiers(&self, heads: &mut [Head; 2]) {
        let now = Utc::now().timestamp_micros();
        for side in [LEFT, RIGHT] {
            let (feed, left_frontier, head) = (&self.program.feeds[side], heads[LEFT].frontier, &mut heads[side]);
            if feed.follows_source {
                head.frontier = head.frontier.max(pace::settled(head, self.settled_micros[side], feed.lateness_micros));
            }
            head.frontier = head.frontier.max(feed.pace.of_partitions(head, self.program.idle_micros));
            if let Some(idle) = self.program.idle_micros.filter(|idle| pace::is_idle(head, *idle)) {
                let wanted = if side == LEFT { pace::last_due(head) } else { left_frontier };
                let latest = head.last_arrival.map(|_| now - idle - feed.lateness_micros);
                head.frontier = head.frontier.max(wanted.min(latest));
            }
        }
    }

    async fn start_closing(&mut self, state: &Scope) -> Result<()> {
        // The sinks report a refusal.
        if stored::adopt_in_job(&self.program, state).await?.is_some() {
            return Ok(());
        }
        self.output_type = stored::output_type(&self.program, state).await?;
        let Some(join) = state.load::<JoinHead>(JOIN_HEAD).await? else { return Ok(()) };
        let (sides, mut heads) = ([LEFT, RIGHT].map(|side| state.nested(join.prefix(side))), <[Head; 2]>::default());
        for (own, head) in sides.iter().zip(&mut heads) {
            // The start of a file that failed is yet to be taken back.
            if undo::is_pending(own).await? {
                return Ok(());
            }
            *head = own.load(HEAD).await?.unwrap_or_default();
        }
        if self.is_at_rest {
            self.move_frontiers(&mut heads);
        }
        let (mut frontier, mut txn) = (heads[LEFT].frontier.min(heads[RIGHT].frontier), Txn::default());
        for side in [LEFT, RIGHT] {
            let Some(file) = sides[side].load::<OpenFile>(OPEN_FILE).await? else { continue };
            // Under `idle`, a file that was withdrawn halfway is not waited for any longer than a new one.
            if self.is_at_rest && self.program.idle_micros.is_some_and(|idle| pace::is_idle(&heads[side], idle)) {
                txn.delete([join.prefix(side), OPEN_FILE].concat());
            } else {
                frontier = frontier.min(file.frontier);
            }
        }
        let Some(frontier) = frontier else { return Ok(()) };
        let has_moved = join.expired.is_none_or(|expired| frontier - expired >= WORTH_STORING);
        if !has_moved && !has_any(&sides[LEFT], &closed_at(frontier)).await? {
            return Ok(());
        }
        for (side, head) in heads.iter().enumerate() {
            txn.save([join.prefix(side), HEAD].concat(), head);
        }
        let (program, state, stop) = (Arc::clone(&self.program), state.clone(), CancellationToken::new());
        let stopped = stop.clone();
        let work = async move {
            state.commit(txn, Durability::Logged).await?;
            closing::close(&program, &state, frontier, &stopped).await
        };
        self.closing.start(work, stop);
        Ok(())
    }
}

#[async_trait]
impl Source for JoinSource {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn set_upstream(&mut self, upstream: Upstream) {
        self.is_at_rest = upstream != Upstream::Unfinished;
    }

    fn set_settled(&mut self, source: &str, micros: Option<i64>) {
        if let Some(side) = self.program.feeds.iter().position(|feed| feed.source == source) {
            self.settled_micros[side] = micros;
        }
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
