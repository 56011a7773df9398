//! What the parts of one poll's comparison share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_store::{Durability, Scope, Txn};
use tokio::sync::mpsc;

use super::progress::Progress;
use crate::connector::comparison::EMPTY_SINCE;
use crate::connector::shrinking::{self, FREE_DELETES};
use crate::connector::source::Read;
use crate::connector::sql::source::layout::Layout;

/// The topic of the notice that a small table's deletes are held back.
const EMPTY_NOTICE: &str = "empty";

pub struct Comparing<'a> {
    pub database: &'a mut Database,
    pub layout: Arc<Layout>,
    pub state: Scope,
    pub progress: Progress,
    pub may_delete_any: bool,
    pub reads: mpsc::Sender<Vec<Read>>,
    /// The time spent waiting for the sinks.
    pub waited: Duration,
    /// The table has been emptied, and its deletes wait.
    pub holds_deletes: bool,
}

impl<'a> Comparing<'a> {
    pub fn new(
        database: &'a mut Database,
        layout: Arc<Layout>,
        state: Scope,
        progress: Progress,
        may_delete_any: bool,
        reads: mpsc::Sender<Vec<Read>>,
    ) -> Self {
        Self { database, layout, state, progress, may_delete_any, reads, waited: Duration::ZERO, holds_deletes: false }
    }

    pub async fn send(&mut self, reads: Vec<Read>) -> Result<()> {
        let began = Instant::now();
        let sent = self.reads.send(reads).await;
        self.waited += began.elapsed();
        sent.map_err(|_| Error::outage("the poll has ended"))
    }

    /// For what is true whether or not the sinks succeed.
    pub async fn note(&mut self, txn: Txn) -> Result<()> {
        self.state.commit(txn, Durability::Logged).await
    }

    /// Makes the versions of this comparison's rows differ from those of every other, and stay the same on a retry.
    pub fn pass(&self) -> u64 {
        !self.progress.ended
    }

    /// For an empty table that had `count` rows: whether its deletes wait, because it may be about to be filled again.
    pub async fn waits_for_rows(&mut self, count: u64) -> Result<bool> {
        if self.may_delete_any || !(1..=FREE_DELETES).contains(&count) {
            return Ok(false);
        }
        self.holds_deletes = shrinking::is_newly_empty(&self.state, EMPTY_SINCE).await?;
        let notice = shrinking::pending_notice(&self.layout.origin, count, &self.layout.settings.job);
        if self.holds_deletes && self.state.set_notice(EMPTY_NOTICE, Some(&notice)).await? {
            tracing::warn!("{notice}");
        }
        Ok(self.holds_deletes)
    }

    /// Adds to the progress of a comparison that has ended.
    pub async fn end_waiting(&mut self, txn: &mut Txn) -> Result<()> {
        if !self.holds_deletes && self.state.get(EMPTY_SINCE).await?.is_some() {
            txn.delete(EMPTY_SINCE);
            self.state.set_notice(EMPTY_NOTICE, None).await?;
        }
        Ok(())
    }

    pub fn check_deletes(&self, count: u64, of: u64) -> Result<()> {
        let most = self.layout.settings.max_deletes_percent;
        if self.may_delete_any || !shrinking::is_too_many(count, of, most) {
            return Ok(());
        }
        let (origin, job) = (&self.layout.origin, &self.layout.settings.job);
        Err(Error::needs_person(format!(
            "{count} of {of} rows are gone from {origin}, which is more than max_deletes ({most}%), so none was deleted"
        ))
        .public()
        .with_help(format!("if they are meant to be gone, run `tidepoll trigger {job} --allow-deletes`")))
    }
}
