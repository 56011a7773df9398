//! Moves a join's frontiers where records do not, and says what is due.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use tidepoll_base::error::Result;
use tidepoll_query::sql::join::{LEFT, RIGHT};
use tidepoll_record::FieldType;
use tidepoll_store::{Durability, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::closing;
use super::program::Program;
use super::stored::{self, JOIN_HEAD, JoinHead, OPEN_FILE, OpenFile};
use crate::connector::source::Upstream;
use crate::stage::sql::results::{Closer, Closing};
use crate::stage::sql::windows::pace::{self, WORTH_STORING};
use crate::stage::sql::windows::stored::{HEAD, Head, closed_at, has_any};
use crate::stage::undo;

pub struct JoinCloser {
    program: Arc<Program>,
    /// Whether the poll has read all that both sources have.
    is_at_rest: bool,
    /// For each side, as `Source::settled_micros`.
    settled_micros: [Option<i64>; 2],
    output_type: FieldType,
}

impl JoinCloser {
    pub fn new(program: Arc<Program>) -> Self {
        Self { program, is_at_rest: false, settled_micros: [None; 2], output_type: FieldType::Json }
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
}

#[async_trait]
impl Closer for JoinCloser {
    fn set_upstream(&mut self, upstream: Upstream) {
        self.is_at_rest = upstream != Upstream::Unfinished;
    }

    fn set_settled(&mut self, source: &str, micros: Option<i64>) {
        if let Some(side) = self.program.feeds.iter().position(|feed| feed.source == source) {
            self.settled_micros[side] = micros;
        }
    }

    async fn due(&mut self, state: &Scope, stop: CancellationToken) -> Result<Option<Closing>> {
        // The sinks report a refusal.
        if stored::adopt_in_job(&self.program, state).await?.is_some() {
            return Ok(None);
        }
        self.output_type = stored::output_type(&self.program, state).await?;
        let Some(join) = state.load::<JoinHead>(JOIN_HEAD).await? else { return Ok(None) };
        let (sides, mut heads) = ([LEFT, RIGHT].map(|side| state.nested(join.prefix(side))), <[Head; 2]>::default());
        for (own, head) in sides.iter().zip(&mut heads) {
            // The start of a file that failed is yet to be taken back.
            if undo::is_pending(own).await? {
                return Ok(None);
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
        let Some(frontier) = frontier else { return Ok(None) };
        let has_moved = join.expired.is_none_or(|expired| frontier - expired >= WORTH_STORING);
        if !has_moved && !has_any(&sides[LEFT], &closed_at(frontier)).await? {
            return Ok(None);
        }
        for (side, head) in heads.iter().enumerate() {
            txn.save([join.prefix(side), HEAD].concat(), head);
        }
        let (program, state) = (Arc::clone(&self.program), state.clone());
        Ok(Some(Box::pin(async move {
            state.commit(txn, Durability::Logged).await?;
            closing::close(&program, &state, frontier, &stop).await
        })))
    }

    fn output_type(&self) -> FieldType {
        self.output_type.clone()
    }
}
