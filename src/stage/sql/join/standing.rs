//! What a join's state tells `status`, `explain` and `trace`, and a job that has lost the join.

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use tidepoll_base::error::Result;
use tidepoll_query::sql::join::{LEFT, RIGHT};
use tidepoll_store::{KeyRange, Scope};

use super::stored::{JOIN_HEAD, JoinHead, side_prefix};
use crate::stage::sql::origins;
use crate::stage::sql::status::{MAX_COUNTED, Windows};
use crate::stage::sql::windows::stored::{HEAD, Head, closed_at, has_any};
use crate::stage::stored::{Standing, StoredStage};
use crate::stage::{HELD_RECORDS, outbox};
use crate::state::history::RecordOutcome;
use crate::state::results::{Destination, Place};

/// One side of a stored join. What it had before a reset does not count.
struct StoredSide {
    join: JoinHead,
    side: usize,
    head: Head,
}

impl StoredSide {
    /// `generation` is that of the side's source.
    async fn load(state: &Scope, is_input: bool, generation: u64) -> Result<Option<Self>> {
        let Some(join) = state.load::<JoinHead>(JOIN_HEAD).await? else { return Ok(None) };
        let head = state.nested(side_prefix(is_input)).load::<Head>(HEAD).await?;
        let side = if is_input == join.is_input_left { LEFT } else { RIGHT };
        Ok(head.filter(|head| head.generation == generation).map(|head| Self { join, side, head }))
    }

    /// Whether rows that are due at `due` may still wait.
    async fn may_hold(&self, state: &Scope, due: i64) -> Result<bool> {
        let is_stored = has_any(&state.nested(self.join.prefix(self.side)), &closed_at(due)).await?;
        Ok(is_stored && (self.side == LEFT || Some(due) > self.join.expired))
    }
}

/// The frontier of one side, and how many of its rows wait. `state` is the join's scope.
pub async fn of_side(state: &Scope, is_input: bool, generation: u64) -> Result<Windows> {
    let Some(own) = StoredSide::load(state, is_input, generation).await? else { return Ok(Windows::default()) };
    let open = own.join.count(state, own.side, MAX_COUNTED as usize).await? as u64;
    Ok(Windows { frontier: own.head.frontier.and_then(DateTime::<Utc>::from_timestamp_micros), open })
}

/// As `StoredStage::holds`, for either side.
pub async fn holds(state: &Scope, is_input: bool, generation: u64, item: Option<&str>) -> Result<Option<&'static str>> {
    let Some(own) = StoredSide::load(state, is_input, generation).await? else { return Ok(None) };
    let last_due = match item {
        Some(file) => origins::last_due(&state.nested(side_prefix(is_input)), file).await?,
        None => Some(i64::MAX),
    };
    Ok(match last_due {
        Some(due) if own.may_hold(state, due).await? => Some("rows that may be its own wait for the frontier"),
        _ if has_any(state, &KeyRange::prefix(HELD_RECORDS)).await? => Some("joined rows wait for a sink"),
        _ => None,
    })
}

pub struct StoredJoins;

#[async_trait]
impl StoredStage for StoredJoins {
    fn kind(&self) -> &'static str {
        "join"
    }

    /// A job without the join cannot name its second source, so a reset of the main one gives up both sides.
    async fn has_open_windows(&self, state: &Scope, generation: u64) -> Result<bool> {
        let Some(own) = StoredSide::load(state, true, generation).await? else { return Ok(false) };
        Ok(own.join.count(state, LEFT, 1).await? + own.join.count(state, RIGHT, 1).await? > 0)
    }

    async fn holds(&self, state: &Scope, generation: u64, item: Option<&str>) -> Result<Option<&'static str>> {
        holds(state, true, generation, item).await
    }

    async fn standing(&self, state: &Scope, generation: u64, destination: &Destination) -> Result<Option<Standing>> {
        let join = state.load::<JoinHead>(JOIN_HEAD).await?;
        let (Some(join), Place::Sliding { micros }) = (join, destination.place) else { return Ok(None) };
        let is_left = destination.may_be_filtered;
        let is_input = is_left == join.is_input_left;
        let own = StoredSide::load(state, is_input, destination.generation).await?;
        let outcome = match own.filter(|_| !is_input || destination.generation == generation) {
            Some(own) if own.may_hold(state, micros + join.hold_micros[own.side]).await? => RecordOutcome::Open,
            // Results are named after their left rows alone.
            _ if !is_left => RecordOutcome::Unknown,
            _ if outbox::first_waiting_end(state).await?.is_some_and(|first| first <= micros) => RecordOutcome::Waiting,
            Some(_) => RecordOutcome::Filtered,
            None => RecordOutcome::Unknown,
        };
        Ok(Some(Standing { outcome, edges: None }))
    }
}
