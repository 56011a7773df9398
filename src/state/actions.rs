//! The record of what people have changed. A line is synced before its change begins, so no change can lack one.
//!
//! A line's key is its time, a random text and its action. Lines belong to no job, so `state forget` removes none.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Txn};

use super::history::{id_at, oldest_id};
use super::{State, random_hex};

const ACTIONS: &[u8] = b"action/";
pub const IMPORT: &str = "import";
/// A year, and the time to review it.
const KEEP: Duration = Duration::from_secs(400 * 86_400);
const HOUR_NS: u64 = 3_600_000_000_000;
/// What comes after so much of a line's details is only counted.
const MAX_DETAIL_BYTES: usize = 4096;
/// Further room for the result and the client's address, which a long list of options must not crowd out.
const RESERVED_BYTES: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredAction {
    pub at: DateTime<Utc>,
    pub who: String,
    pub action: String,
    pub job: Option<String>,
    /// Names with their values: what was asked for, and then what came of it.
    pub details: Vec<(String, String)>,
    /// How many details did not fit.
    pub left_out: u64,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It is under way, or its process or its client went away first.
    Unknown,
    Done,
    /// A part of the change may have been made.
    Failed,
}

impl StoredAction {
    pub fn new(who: &str, action: &str, job: Option<&str>) -> Self {
        let (who, action, job) = (who.to_owned(), action.to_owned(), job.map(str::to_owned));
        Self { at: Utc::now(), who, action, job, details: Vec::new(), left_out: 0, ending: Ending::Unknown }
    }

    #[must_use]
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.within(MAX_DETAIL_BYTES, name, value.to_string())
    }

    #[must_use]
    pub fn with_reserved(self, name: &str, value: impl ToString) -> Self {
        self.within(MAX_DETAIL_BYTES + RESERVED_BYTES, name, value.to_string())
    }

    fn within(mut self, limit_bytes: usize, name: &str, value: String) -> Self {
        let used: usize = self.details.iter().map(|(name, value)| name.len() + value.len()).sum();
        if used + name.len() + value.len() > limit_bytes {
            self.left_out += 1;
        } else {
            self.details.push((name.to_owned(), value));
        }
        self
    }

    /// A flag that is off is no detail.
    #[must_use]
    pub fn with_flag(self, name: &str, is_on: bool) -> Self {
        if is_on { self.with(name, true) } else { self }
    }

    fn new_key(&self) -> Result<Vec<u8>> {
        Ok([numbered(ACTIONS, id_at(self.at)), random_hex::<4>()?.into_bytes(), self.action.clone().into_bytes()]
            .concat())
    }

    /// The line of a change that is one commit, to go into that commit.
    pub fn into_done(self) -> Result<Txn> {
        let mut txn = Txn::default();
        txn.save(self.new_key()?, &Self { ending: Ending::Done, ..self });
        Ok(txn)
    }
}

/// An import's own line stays out of exports, so that a copy exports what it was given.
pub(super) fn is_import(key: &[u8]) -> bool {
    key.starts_with(ACTIONS) && key.ends_with(IMPORT.as_bytes())
}

/// A line that is stored, of a change that may now begin.
pub struct BegunAction {
    state: State,
    key: Vec<u8>,
    line: StoredAction,
}

impl BegunAction {
    #[must_use]
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        Self { line: self.line.with_reserved(name, value), ..self }
    }

    pub async fn end(self, ending: Ending) {
        let mut txn = Txn::default();
        txn.save(self.key, &StoredAction { ending, ..self.line });
        store_ending(&self.state, txn).await;
    }

    /// Removes the line of a change that was refused before it had any effect.
    pub async fn withdraw(self) {
        let mut txn = Txn::default();
        txn.delete(self.key);
        store_ending(&self.state, txn).await;
    }
}

/// A failure leaves the line with an unknown ending, which is no reason to call the change a failure.
async fn store_ending(state: &State, txn: Txn) {
    if let Err(error) = state.root().commit(txn, Durability::Logged).await {
        tracing::warn!("cannot store how an action has ended: {error}");
    }
}

impl State {
    /// Stores `line` durably, and removes the lines that have become too old.
    pub async fn begin_action(&self, line: StoredAction) -> Result<BegunAction> {
        let (key, mut txn) = (line.new_key()?, Txn::default());
        let too_old = KeyRange::new(ACTIONS, numbered(ACTIONS, oldest_id(KEEP)));
        if !self.root().scan(&too_old, 1).await?.is_empty() {
            txn.clear(too_old);
        }
        txn.save(key.as_slice(), &line);
        self.root().commit(txn, Durability::Synced).await?;
        crate::failpoint::reach("after-action-line");
        Ok(BegunAction { state: self.clone(), key, line })
    }

    /// The first `limit` wanted lines among `ids`, or with `newest` the last; oldest first.
    pub async fn actions(
        &self,
        ids: Range<u64>,
        limit: usize,
        newest: bool,
        mut is_wanted: impl FnMut(&StoredAction) -> bool,
    ) -> Result<Vec<StoredAction>> {
        let (oldest, mut end) = (ids.start.max(oldest_id(KEEP)), ids.end);
        // The state is read forwards only, so the last lines are looked for in spans that grow towards the past.
        let (mut span, mut lines) = (if newest { HOUR_NS } else { u64::MAX }, Vec::new());
        while lines.len() < limit && oldest < end {
            let start = end.min(id_at(Utc::now())).saturating_sub(span).max(oldest);
            let mut pages = self.root().pages(KeyRange::new(numbered(ACTIONS, start), numbered(ACTIONS, end)));
            let mut found = VecDeque::new();
            while let Some(page) = pages.next().await? {
                for (_, bytes) in page {
                    let line: StoredAction = decode(&bytes)?;
                    if is_wanted(&line) {
                        found.push_back(line);
                    }
                    if !newest && found.len() == limit {
                        return Ok(found.into());
                    } else if lines.len() + found.len() > limit {
                        found.pop_front();
                    }
                }
            }
            found.extend(lines);
            (lines, end, span) = (found.into(), start, span.saturating_mul(8));
        }
        Ok(lines)
    }
}
