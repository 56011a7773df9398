//! Keeps a file or poll that has lost most of its rows from taking the place of a table.

use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::Table;
use tidepoll_store::Txn;
use tidepoll_store::keys::ALLOWANCES_USED;

use super::plan::WritePlan;
use super::upkeep::Upkeep;
use crate::connector::shrinking::{self, DEFAULT_MAX_DELETES_PERCENT, FREE_DELETES};

const EMPTY_SINCE: &[u8] = b"empty-since";
const EMPTY_NOTICE: &str = "empty";

impl Upkeep {
    async fn may_delete_any(&self) -> Result<bool> {
        Ok(self.context.state.load::<u64>(ALLOWANCES_USED).await?.unwrap_or(0) != self.context.allowances)
    }

    /// For a source table that is empty: whether the few rows of its copy stay for now. A source that compares has waited
    /// already.
    pub async fn waits_for_rows(&self, database: &mut Database, plan: &WritePlan, table: &Table) -> Result<bool> {
        if self.source_compares() || self.may_delete_any().await? {
            return Ok(false);
        }
        let sql = format!("SELECT COUNT(*) FROM (SELECT 1 AS one FROM {} LIMIT {}) few", table.sql, FREE_DELETES + 1);
        let rows = database.text(&sql).await?.and_then(|count| count.parse().ok()).unwrap_or(0);
        if !(1..=FREE_DELETES).contains(&rows) || !shrinking::is_newly_empty(&self.context.state, EMPTY_SINCE).await? {
            return Ok(false);
        }
        let notice = shrinking::pending_notice(&format!("the source of table {}", table.name()), rows, &plan.job);
        self.context.set_notice(EMPTY_NOTICE, Some(&notice)).await.map(|()| true)
    }

    /// In the transaction that has put `now` rows in the place of `before`.
    pub async fn check_replacement(&self, plan: &WritePlan, table: &Table, before: u64, now: u64) -> Result<()> {
        self.context.set_notice(EMPTY_NOTICE, None).await?;
        // A source that compares has a limit of its own.
        let most = plan.max_deletes_percent.or((!self.source_compares()).then_some(DEFAULT_MAX_DELETES_PERCENT));
        let Some(most) = most.filter(|most| shrinking::is_too_many(before.saturating_sub(now), before, *most)) else {
            return Ok(());
        };
        if self.may_delete_any().await? {
            return Ok(());
        }
        Err(Error::needs_person(format!(
            "{now} rows would replace the {before} of table {}, which loses more than max_deletes ({most}%), so the table \
             stays as it was",
            table.name()
        ))
        .public()
        .with_help(format!(
            "fix the file or the source; if the rows are meant to be gone, run `tidepoll trigger {} --allow-deletes`",
            plan.job
        )))
    }

    /// Adds to the commit of a replacement. An allowance serves only the next one.
    pub fn note_replacement(&self, txn: &mut Txn) {
        txn.save(ALLOWANCES_USED, &self.context.allowances);
        txn.delete(EMPTY_SINCE);
    }
}
