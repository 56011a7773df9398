//! What the stored windows tell `explain` and `trace` of records that have gone into them.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_store::{KeyRange, Scope};

use super::windows::sessions::{self, Sessions};
use super::windows::stored::{HEAD, Head, closed_at, has_any};
use super::{origins, status};
use crate::stage::keyed::Keyed;
use crate::stage::stored::{Standing, StoredStage};
use crate::stage::{HELD_RECORDS, outbox};
use crate::state::history::RecordOutcome;
use crate::state::results::{Destination, Place};

pub struct StoredWindows;

#[async_trait]
impl StoredStage for StoredWindows {
    fn kind(&self) -> &'static str {
        "sql"
    }

    async fn has_open_windows(&self, state: &Scope, generation: u64) -> Result<bool> {
        Ok(status::of_stage(state, generation).await?.is_some_and(|windows| windows.open > 0))
    }

    async fn holds(&self, state: &Scope, generation: u64, item: Option<&str>) -> Result<Option<&'static str>> {
        let last_due = match item {
            Some(file) => origins::last_due(state, file).await?,
            None => state.get(HEAD).await?.map(|_| i64::MAX),
        };
        let Some(due) = last_due else { return Ok(None) };
        Ok(if has_any(state, &KeyRange::prefix(HELD_RECORDS)).await? {
            Some("rows of windows that have closed wait for a sink")
        } else if has_any(state, &closed_at(due)).await? && self.has_open_windows(state, generation).await? {
            Some("windows that may hold its records are still open")
        } else {
            None
        })
    }

    async fn standing(&self, state: &Scope, generation: u64, destination: &Destination) -> Result<Option<Standing>> {
        let head = state.load::<Head>(HEAD).await?;
        let is_current = destination.generation == generation;
        let mut edges = None;
        // The end and the due time of its last window. A session that is no longer known has closed.
        let (end, due) = match destination.place {
            Place::Set(_) | Place::Snapshot(_) => return Ok(None),
            Place::Windows { last_end, .. } => (last_end, Some(last_end)),
            Place::Sliding { micros } => (micros, Some(micros + 1)),
            Place::Session { key, micros } => {
                let mut known = Keyed::<Sessions>::default();
                known.load(state, vec![key]).await?;
                edges = known.get(key).edges_around(micros).filter(|_| is_current);
                edges.map_or((i64::MAX, None), |(_, end)| (end, Some(sessions::due(end))))
            }
        };
        // Until the first poll after a reset, the windows from before it are still stored.
        let own_head = head.filter(|head| head.generation == destination.generation);
        let frontier = match &own_head {
            Some(head) => status::frontier(state, head).await?.or(Some(i64::MIN)),
            None => None,
        };
        let is_stored = match frontier {
            Some(frontier) => has_any(state, &closed_at(due.unwrap_or(frontier))).await?,
            None => false,
        };
        let outcome = if frontier.is_some() && due > frontier {
            if is_current { RecordOutcome::Open } else { RecordOutcome::Dropped }
        } else if is_stored || outbox::first_waiting_end(state).await?.is_some_and(|first| first <= end) {
            RecordOutcome::Waiting
        } else {
            match (is_current, destination.may_be_filtered) {
                (true, true) => RecordOutcome::Filtered,
                (false, false) => RecordOutcome::Dropped,
                _ => RecordOutcome::Unknown,
            }
        };
        Ok(Some(Standing { outcome, edges }))
    }
}
