//! Under `compare = "auto"`, brings a comparison forward when the server's counters say that the table was written to.
//!
//! The counters are only a hint. They never put a comparison off, and nothing of them is stored.

use chrono::Utc;
use tidepoll_base::error::{Class, Result};
use tidepoll_database::Database;
use tidepoll_database::kinds::signs_of;
use tidepoll_database::questions::ask_alone;
use tidepoll_database::signs::{Question, Writes};
use tidepoll_store::Scope;

use super::progress::Progress;
use crate::connector::comparison::{Compared, LAST};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::settings::{Relation, When};

/// To read a table of up to this many rows costs about as much as to ask whether it needs reading.
pub const FEW_ROWS: u64 = 1_000;

/// The pause before an early comparison, as a multiple of the time that one takes. It doubles for as long as the table
/// keeps changing: up to `BUSY_PAUSE` if the last comparison found something, and else until none is early.
const LEAST_PAUSE: u32 = 9;
const BUSY_PAUSE: u32 = 18;
const USUAL_PAUSE: u32 = 99;
const MOST_DOUBLINGS: u32 = 4;

#[derive(Default)]
pub struct Early {
    /// The counters before the last comparison began, and at the last poll.
    compared: Option<String>,
    latest: Option<String>,
    doublings: u32,
    /// The server has no such counters for this user.
    is_refused: bool,
}

impl Early {
    /// What to ask the server, if anything. `rows` is how many the last comparison met.
    pub fn question(&self, layout: &Layout, rows: Option<u64>) -> Option<Question> {
        let (settings, catalog) = (&layout.settings, &layout.catalog);
        if self.is_refused || !matches!(settings.compare, Some(When::Auto)) || rows.is_some_and(|it| it <= FEW_ROWS) {
            return None;
        }
        // Writes that the watermark shows would use up the early comparisons. An update can also take a row out of a
        // view or a query, which have no index.
        let shows_updates = !catalog.is_id && catalog.watermark != catalog.key;
        let writes = match () {
            () if layout.watermark.is_none() => Writes::Inserts,
            () if !shows_updates || settings.condition.is_some() || catalog.indexes.is_empty() => Writes::Updates,
            () => Writes::Deletes,
        };
        let words = match &settings.relation {
            Relation::Query(query) => query.names(layout.dialect),
            Relation::Table(_) => Vec::new(),
        };
        signs_of(&settings.target)?.counters(catalog.table.as_ref(), &words, writes)
    }

    /// Called before a poll's comparison could begin. Says whether one should, even if it is not due.
    pub async fn is_wanted(
        &mut self,
        database: &mut Database,
        layout: &Layout,
        state: &Scope,
        progress: &Progress,
    ) -> Result<bool> {
        let last: Option<Compared> = state.load(LAST).await?;
        let Some(question) = self.question(layout, last.as_ref().map(|last| last.rows)) else {
            (self.compared, self.latest) = (None, None);
            return Ok(false);
        };
        match ask_alone(database, &[question]).await {
            Ok((mut answers, _)) => self.latest = answers.pop().flatten(),
            // The poll's other statements report an outage, and wait for a lock.
            Err(error) if error.class() == Class::Outage => {}
            Err(error) => {
                tracing::debug!("cannot read the counters of {}: {error}", layout.origin);
                self.is_refused = true;
            }
        }
        if self.compared.is_none() {
            self.compared.clone_from(&self.latest);
        }
        let Some(last) = last.filter(|_| progress.cursor.is_none()) else { return Ok(false) };
        let longest = if last.changed + last.deleted > 0 { BUSY_PAUSE } else { USUAL_PAUSE };
        let pause_seconds = f64::from((LEAST_PAUSE << self.doublings).min(longest)) * progress.work_seconds(&last);
        if (Utc::now() - last.at).as_seconds_f64() < pause_seconds {
            return Ok(false);
        }
        if !self.has_moved() {
            self.doublings = 0;
        }
        Ok(self.has_moved())
    }

    /// Whether the counters have moved since the last comparison began.
    pub fn has_moved(&self) -> bool {
        self.latest != self.compared
    }

    /// A comparison begins, for whatever reason.
    pub fn note_comparison(&mut self) {
        self.doublings = (self.doublings + u32::from(self.has_moved())).min(MOST_DOUBLINGS);
        self.compared.clone_from(&self.latest);
    }
}
