//! Remembers which files have records in windows whose rows no sink has yet, so that `explain` does not call them delivered.
//!
//! A file is noted with the last window that was open when its records were committed. The note goes once that window has
//! closed and the outbox is empty.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, Scope, Txn};

use super::status;
use super::windows::stored::{HEAD, Head, WINDOWS, closed_at, due_time, has_any};
use crate::stage::HELD_RECORDS;
use crate::stage::keyed::{time_in, timed};
use crate::stage::stored::{StoredStage, is_origin_of};

/// Followed by a due time and an origin.
const ORIGINS: &[u8] = b"sql/origin/";

#[derive(Default)]
pub struct Origins {
    /// Those of the records since the last commit.
    noted: Vec<String>,
    /// Old notes are removed once in each poll that brings records.
    has_pruned: bool,
}

impl Origins {
    pub fn note(&mut self, origin: &str) {
        if self.noted.last().is_none_or(|last| last != origin) {
            self.noted.push(origin.to_owned());
        }
    }

    pub fn end_poll(&mut self) {
        self.has_pruned = false;
    }

    /// `txn` holds the changes that those records have made.
    pub async fn store(&mut self, state: &Scope, txn: &mut Txn) -> Result<()> {
        let noted = std::mem::take(&mut self.noted);
        let Some(head) = txn.value(HEAD).map(decode::<Head>).transpose()? else { return Ok(()) };
        let Some(due) = head.last_due.max(head.jump.and_then(|jump| jump.due)) else { return Ok(()) };
        if !std::mem::replace(&mut self.has_pruned, true) && !has_any(state, &KeyRange::prefix(HELD_RECORDS)).await? {
            let first_open = state.scan(&KeyRange::prefix(WINDOWS), 1).await?.pop();
            let first_due = first_open.map_or(Ok(i64::MAX), |(key, _)| due_time(&key))?;
            txn.clear(KeyRange::new(ORIGINS, timed(ORIGINS, first_due)));
        }
        for origin in noted {
            txn.put([timed(ORIGINS, due), origin.into_bytes()].concat(), []);
        }
        Ok(())
    }
}

pub struct StoredWindows;

#[async_trait]
impl StoredStage for StoredWindows {
    async fn has_open_windows(&self, state: &Scope, generation: u64) -> Result<bool> {
        Ok(status::of_stage(state, generation).await?.is_some_and(|windows| windows.open > 0))
    }

    async fn holds(&self, state: &Scope, generation: u64, item: &str) -> Result<Option<&'static str>> {
        let (mut pages, mut last_due) = (state.pages(KeyRange::prefix(ORIGINS)), None);
        while let Some(page) = pages.next().await? {
            let is_own = |key: &[u8]| is_origin_of(key.get(ORIGINS.len() + 8..).unwrap_or_default(), item);
            if let Some((key, _)) = page.iter().rfind(|(key, _)| is_own(key)) {
                last_due = Some(time_in(key, ORIGINS)?);
            }
        }
        let Some(due) = last_due else { return Ok(None) };
        Ok(if has_any(state, &KeyRange::prefix(HELD_RECORDS)).await? {
            Some("rows of windows that have closed wait for a sink")
        } else if has_any(state, &closed_at(due)).await? && self.has_open_windows(state, generation).await? {
            Some("windows that may hold its records are still open")
        } else {
            None
        })
    }
}
