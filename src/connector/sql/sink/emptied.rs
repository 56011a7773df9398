//! Blocks a mirror that someone has emptied, where no load can fill it again.
//!
//! Each commit notes whether it leaves the table with rows. So a table that is empty against that note was not emptied by the job.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::{Table, TableName};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn, keys};

use super::plan::WritePlan;
use super::upkeep::{Upkeep, has_rows};
use crate::connector::table_context::Refill;

/// Followed by a table's name: a `Filled`.
const FILLED: &[u8] = b"filled/";

/// A reset, or `trigger --allow-deletes`, makes it out of date.
#[derive(PartialEq, Serialize, Deserialize)]
struct Filled {
    table: String,
    generation: u64,
    allowances: u64,
}

fn key(name: &TableName) -> Vec<u8> {
    keys::named(FILLED, &name.to_string())
}

impl Upkeep {
    pub fn guards_rows(&self, plan: &WritePlan) -> bool {
        plan.is_mirror() && self.context.refill == Refill::Never
    }

    fn filled(&self, table: String) -> Filled {
        Filled { table, generation: self.context.generation, allowances: self.context.allowances }
    }

    /// Adds to `txn`, which is in the sink's scope.
    pub fn note_filled(&self, name: &TableName, is_filled: bool, txn: &mut Txn) {
        if is_filled { txn.save(key(name), &self.filled(name.to_string())) } else { txn.delete(key(name)) }
    }

    pub async fn note_filled_now(&self, name: &TableName, is_filled: bool) -> Result<()> {
        let mut txn = Txn::default();
        self.note_filled(name, is_filled, &mut txn);
        self.context.state.commit(txn, Durability::Synced).await
    }

    /// The error that blocks the sink, if `table` has been emptied. One that is gone is left to `check_may_make`.
    pub async fn find_emptied(
        &self,
        database: &mut Database,
        plan: &WritePlan,
        name: &TableName,
        table: Option<&Table>,
    ) -> Result<Option<Error>> {
        let was_filled = self.context.state.load(&key(name)).await? == Some(self.filled(name.to_string()));
        let is_filled = match table {
            Some(table) => has_rows(database, table).await?,
            None => false,
        };
        if was_filled && !is_filled && table.is_some() {
            return Ok(Some(emptied(name, &plan.job)));
        } else if was_filled != is_filled {
            self.note_filled_now(name, is_filled).await?;
        }
        Ok(None)
    }

    /// As `find_emptied`, for each table that has had rows.
    pub async fn find_any_emptied(&self, database: &mut Database, plan: &WritePlan) -> Result<Option<Error>> {
        for (_, value) in self.context.state.all(KeyRange::prefix(FILLED)).await? {
            let Filled { table, .. } = decode(&value)?;
            if plan.table.as_ref().is_none_or(|own| own.to_string() == table) {
                let name = TableName::parse("table", &table)?;
                // Whether one that is gone will be missed shows only when a record comes for it.
                let Ok(table) = database.find_table(&name).await? else { continue };
                if let Some(error) = self.find_emptied(database, plan, &name, Some(&table)).await? {
                    return Ok(Some(error));
                }
            }
        }
        Ok(None)
    }
}

fn emptied(name: &TableName, job: &str) -> Error {
    Error::needs_person(format!("table {name} has been emptied, and lacks the rows that the job has delivered")).with_help(
        format!(
            "restore it, or have every sink get all that the source still has again with `tidepoll watermark reset {job} --to \
             start`; behind a queue, reset the job that publishes to it too\n  help: to go on without those rows, run `tidepoll \
             trigger {job} --allow-deletes`"
        ),
    )
}
