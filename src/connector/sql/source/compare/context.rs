//! What the parts of one poll's comparison share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::progress::Progress;
use crate::connector::source::Read;
use crate::connector::sql::source::layout::Layout;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::state::{Durability, Scope, Txn};

/// Fewer deletes than this never block.
pub const FREE_DELETES: u64 = 100;

pub struct Comparing<'a> {
    pub database: &'a mut Database,
    pub layout: Arc<Layout>,
    pub state: Scope,
    pub progress: Progress,
    pub may_delete_any: bool,
    pub reads: mpsc::Sender<Vec<Read>>,
    /// The time spent waiting for the sinks.
    pub waited: Duration,
}

impl Comparing<'_> {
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

    pub fn check_deletes(&self, count: u64, of: u64) -> Result<()> {
        let most = self.layout.settings.max_deletes_percent;
        if self.may_delete_any || count <= FREE_DELETES || count as f64 * 100.0 <= of as f64 * most {
            return Ok(());
        }
        let (origin, job) = (&self.layout.origin, &self.layout.settings.job);
        Err(Error::needs_person(format!(
            "{count} of {of} rows are gone from {origin}, which is more than max_deletes ({most}%), so none was deleted"
        ))
        .with_help(format!("if they are meant to be gone, run `tidepoll trigger {job} --allow-deletes`")))
    }
}
