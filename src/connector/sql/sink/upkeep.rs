//! Notices that a table lacks rows which the job has delivered, and asks for a load, or blocks where there is none.
//!
//! The request for a load is stored before the table is made or emptied, so no crash leaves the table short of rows unnoticed.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::{Table, TableName, find_column};
use tidepoll_record::{Batch, SourceTable};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn, keys};

use super::glance::Glance;
use super::layout::Layout;
use super::plan::WritePlan;
use crate::connector::key_spelling::keeps_spelling;
use crate::connector::table_context::{Refill, TableContext};

/// A `Followed`.
const FOLLOWED: &[u8] = b"followed";
/// Followed by a table's name: the generation in which it was last known to have rows.
const HAS_ROWS: &[u8] = b"has-rows/";

/// The table that a sink keeps for a source which announces its columns.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Followed {
    pub table: String,
    /// What the table has last been made to follow.
    pub layout: Option<Layout>,
    /// The hash of the transforms that have made its rows.
    pub transform_values: Option<u64>,
    /// The id of each mask that has made the values of its key.
    pub key_masks: Vec<u64>,
    /// The fields that are masked in all its rows, in lower case.
    pub masked: Vec<String>,
    /// The sink has written to the table without noting any layout, as earlier releases did.
    pub is_inherited: bool,
    /// The columns that the source has dropped, and the table still has.
    pub dropped: Vec<String>,
    /// Behind a queue: the table had rows before it followed this publisher, which may be those of another.
    pub may_be_shared: bool,
}

fn has_rows_key(name: &TableName) -> Vec<u8> {
    keys::named(HAS_ROWS, &name.to_string())
}

pub async fn has_rows(database: &mut Database, table: &Table) -> Result<bool> {
    Ok(database.text(&format!("SELECT 1 FROM {} LIMIT 1", table.sql)).await?.is_some())
}

#[derive(Clone)]
pub struct Upkeep {
    pub context: TableContext,
    /// Where its `Followed` is stored.
    pub followed_key: Vec<u8>,
}

impl Upkeep {
    pub fn new(context: TableContext) -> Self {
        Self { context, followed_key: FOLLOWED.to_vec() }
    }

    pub fn can_load(&self) -> bool {
        matches!(self.context.refill, Refill::OnRequest { .. })
    }

    pub fn source_compares(&self) -> bool {
        self.context.refill == Refill::OnRequest { compares: true }
    }

    pub async fn followed(&self) -> Result<Option<Followed>> {
        self.context.state.load(&self.followed_key).await
    }

    pub async fn has_missed_records(&self) -> Result<bool> {
        Ok(self.context.state.get(keys::MISSED).await?.is_some())
    }

    /// Also forgets that the sink has missed records, so the load for those must have been asked for.
    pub async fn remember(&self, followed: &Followed) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(self.followed_key.clone(), followed);
        if self.context.refill != Refill::Never {
            txn.delete(keys::MISSED);
        }
        self.context.state.commit(txn, Durability::Synced).await
    }

    /// Adds to `txn`, which is in the sink's scope, that the table has rows.
    pub fn note_rows(&self, name: &TableName, txn: &mut Txn) {
        txn.save(has_rows_key(name), &self.context.generation);
        // No load will come, and someone has chosen to go on.
        if self.context.refill == Refill::Never {
            txn.delete(keys::MISSED);
        }
    }

    pub async fn has_noted_rows(&self, name: &TableName) -> Result<bool> {
        Ok(self.context.state.get(&has_rows_key(name)).await?.is_some())
    }

    pub async fn note_rows_now(&self, name: &TableName) -> Result<()> {
        let mut txn = Txn::default();
        self.note_rows(name, &mut txn);
        self.context.state.commit(txn, Durability::Logged).await
    }

    /// Does nothing where the source has no load to give. `why` completes "… is loaded again, because".
    pub async fn request_load(&self, name: &TableName, why: &str) -> Result<()> {
        if !self.can_load() {
            return Ok(());
        }
        let mut txn = Txn::default();
        txn.save(keys::LOAD, &fastrand::u64(..));
        txn.delete(has_rows_key(name));
        self.context.state.commit(txn, Durability::Synced).await?;
        tracing::info!("table {name} is loaded with all rows, because {why}");
        Ok(())
    }

    /// Asks for a load if the table has had rows and is gone, or is a mirror and empty. Gives whether it has rows.
    /// A table that is only upserted into may be drained by its reader. Without a load, an emptied mirror is an error.
    pub async fn review(
        &self,
        database: &mut Database,
        plan: &WritePlan,
        name: &TableName,
        table: Option<&Table>,
    ) -> Result<bool> {
        if self.guards_rows(plan) {
            return self.find_emptied(database, plan, name, table).await?.map_or(Ok(table.is_some()), Err);
        } else if !self.can_load() || !plan.takes_loads() {
            return Ok(table.is_some());
        }
        let has_rows = match table {
            Some(table) if plan.is_mirror() => has_rows(database, table).await?,
            table => table.is_some(),
        };
        match (self.has_noted_rows(name).await?, has_rows) {
            (true, false) => {
                self.request_load(name, if table.is_some() { "it is empty" } else { "it was gone" }).await?
            }
            (false, true) if plan.is_mirror() => self.note_rows_now(name).await?,
            _ => {}
        }
        Ok(has_rows)
    }

    /// Whether the key of `batch` has other columns, or types, than the one that the table has followed.
    pub async fn has_other_key(&self, plan: &WritePlan, batch: &Batch) -> Result<bool> {
        let followed = self.followed().await?.and_then(|followed| followed.layout);
        let (Some(followed), Some(source)) = (followed, batch.source_table()) else { return Ok(false) };
        let theirs = Layout::of(plan, batch, source);
        let is_retyped = |name: &String| {
            followed
                .type_of(name)
                .zip(theirs.type_of(name))
                .is_some_and(|(old, new)| !keeps_spelling(&old.data, &new.data))
        };
        Ok(followed.key != theirs.key || theirs.key.iter().any(is_retyped))
    }

    /// The source's next announcement then has the table emptied and loaded.
    pub async fn note_missed_records(&self) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(keys::MISSED, &self.context.generation);
        self.context.state.commit(txn, Durability::Synced).await
    }

    /// For a sink that has had nothing to write. Gives the error that blocks it.
    pub async fn watch(&self, database: &mut Database, plan: &WritePlan, glance: &mut Glance) -> Result<Option<Error>> {
        if self.guards_rows(plan) {
            let published = self.all_published().await?.into_iter().map(|(_, followed)| followed);
            for followed in published.chain(self.followed().await?).filter(|followed| !followed.dropped.is_empty()) {
                let table = database.find_table(&TableName::parse("table", &followed.table)?).await?.ok();
                self.show_dropped(plan, &followed, table.as_ref()).await?;
            }
            return self.find_any_emptied(database, plan).await;
        }
        let Some(followed) = self.followed().await?.filter(|_| plan.takes_loads() && self.can_load()) else {
            return Ok(None);
        };
        let name = TableName::parse("table", &followed.table)?;
        if plan.is_mirror() && followed.dropped.is_empty() {
            let had_rows = self.context.state.get(&has_rows_key(&name)).await?.is_some();
            if glance.has_rows(database.target(), &name).await == Some(had_rows) {
                return self.show_dropped(plan, &followed, None).await.map(|()| None);
            }
        }
        let table = database.find_table(&name).await?.ok();
        glance.note(&name, table.as_ref());
        self.review(database, plan, &name, table.as_ref()).await?;
        self.show_dropped(plan, &followed, table.as_ref()).await.map(|()| None)
    }

    pub async fn show_dropped(&self, plan: &WritePlan, followed: &Followed, table: Option<&Table>) -> Result<()> {
        let notice = table.and_then(|table| {
            let name = followed.dropped.iter().find(|name| find_column(&table.columns, name).is_some())?;
            Some(format!(
                "the source has dropped column \"{name}\", but table {} keeps its old values; to remove them, run \
                 ALTER TABLE {} DROP COLUMN {}",
                table.name(),
                table.sql,
                plan.writer.dialect().quote(name)
            ))
        });
        self.context.set_notice("dropped", notice.as_deref()).await
    }

    /// Whether the sink has written rows to any table since the last reset.
    async fn has_filled_any(&self) -> Result<bool> {
        for (_, generation) in self.context.state.all(KeyRange::prefix(HAS_ROWS)).await? {
            if decode::<u64>(&generation)? == self.context.generation {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Before a table is made by `create`: fails if it would lack rows that no load can bring back.
    pub async fn check_may_make(
        &self,
        plan: &WritePlan,
        name: &TableName,
        source: Option<&SourceTable>,
        create: &str,
    ) -> Result<()> {
        if (self.context.refill != Refill::Never && plan.takes_loads()) || plan.is_replace() {
            return Ok(());
        }
        let (state, generation) = (&self.context.state, Some(self.context.generation));
        let follows_snapshots = plan.follows_snapshots(source);
        let is_copy = follows_snapshots || (plan.is_mirror() && source.is_some_and(|source| !source.name.is_empty()));
        let trouble = if state.load(&has_rows_key(name)).await? == generation {
            "is gone, and with it the rows that the job has delivered"
        } else if (is_copy && state.load(keys::MISSED).await? == generation)
            || (follows_snapshots && self.has_filled_any().await?)
        {
            "is new, and would lack the rows that the job has already delivered"
        } else {
            return Ok(());
        };
        Err(Error::needs_person(format!("table {name} {trouble}")).with_help(format!(
            "restore it, or have every sink get all that the source still has again with `tidepoll watermark reset {} --to \
             start`\n  help: to go on without those rows, run {create}",
            plan.job
        )))
    }
}
