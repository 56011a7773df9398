//! Tables as a sink.
//!
//! A commit is one transaction, which holds its rows and its number in the checkpoint table.

mod advice;
mod checkpoint;
mod definition;
mod emptied;
mod follow;
mod glance;
mod history;
mod layout;
mod masks;
mod outlived;
pub mod plan;
mod published;
mod replacing;
mod rows;
mod search;
mod table;
#[cfg(test)]
mod tests;
mod type_change;
mod upkeep;
mod written_columns;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_database::table::TableName;
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::shape::{Change, Shape, fields_of};
use tidepoll_database::{Database, not_a_record};
use tidepoll_record::Batch;
use tidepoll_store::Txn;

use self::checkpoint::Checkpoint;
pub use self::checkpoint::mirrored_by;
pub use self::definition::DELETED_AT;
use self::follow::Follower;
use self::glance::Glance;
pub use self::history::columns::VALID_TO;
use self::plan::WritePlan;
use self::rows::{RowSender, Rows};
use self::table::Fitted;
use self::upkeep::Upkeep;
use super::settings::SqlSink;
use crate::connector::sink::{
    Built, ExactlyOnceSink, Expected, Landing, Readiness, Recovery, RedeliveryEffect, Sink, TableTarget, Wholeness,
    Written,
};
use crate::connector::sql::settings::WriteMode;
use crate::connector::table_context::TableContext;

pub fn build(config: &SqlSink, context: &Context) -> Result<Built> {
    let plan = WritePlan::new(config, context)?;
    let mode = if plan.is_history() { "history" } else { "mirror" };
    let sink = TableSink {
        database: Database::new(plan.target.clone()),
        plan,
        checkpoint: None,
        own_tables: Vec::new(),
        fitted: None,
        sender: RowSender::default(),
        landed: 0,
        staged: None,
        must_commit: false,
        old_rows: OldRows::Stay,
        is_fragment: false,
        upkeep: None,
        glance: Glance::default(),
        announcement: None,
        filled: None,
        has_replaced: false,
        has_deleted: false,
        drops_or_reorders: false,
    };
    let default_name = format!("sql:{}", config.table.as_deref().unwrap_or(mode));
    Ok(Built { default_name, sink: Sink::ExactlyOnce(Box::new(sink)) })
}

struct TableSink {
    plan: WritePlan,
    database: Database,
    checkpoint: Option<Checkpoint>,
    /// The tables that have been found, since the last recovery, to hold no rows of an earlier state.
    own_tables: Vec<String>,
    fitted: Option<Fitted>,
    sender: RowSender,
    landed: u64,
    /// How many rows the open transaction holds, if there is one.
    staged: Option<usize>,
    must_commit: bool,
    old_rows: OldRows,
    /// The records until the next `cut` are not all of their file.
    is_fragment: bool,
    /// `None` for a sink that takes no records of a job's own, such as one for dead letters.
    upkeep: Option<Upkeep>,
    glance: Glance,
    /// The source's columns, if they came while a transaction was open. The table follows them after its commit.
    announcement: Option<Batch>,
    /// The table to which the open transaction adds rows.
    filled: Option<TableName>,
    /// The open transaction holds all of a file or poll in place of the old rows.
    has_replaced: bool,
    /// The open transaction holds deletes.
    has_deleted: bool,
    /// As in `Expected`.
    drops_or_reorders: bool,
}

/// What the file or poll at hand does to the rows that the table had.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OldRows {
    Stay,
    AreToGo,
    /// As `AreToGo`, but the source has given no row so far.
    MayGo,
    /// So many, in the open transaction.
    AreGone(u64),
}

fn several_tables() -> Error {
    Error::needs_person("the rows of several tables cannot land whole").with_help("remove `whole`")
}

impl TableSink {
    /// Outside a transaction: sees to a mirror's table that an earlier state has filled.
    async fn take_over(&mut self, batch: &Batch) -> Result<()> {
        let source = batch.source_table().filter(|source| self.plan.is_mirror() && !source.compared_key.is_empty());
        let (Some(source), Some(upkeep), Some(checkpoint)) = (source, &self.upkeep, &self.checkpoint) else {
            return Ok(());
        };
        let (name, has_landed) = (self.plan.table_for(Some(source))?, self.landed > 0 && source.publisher.is_none());
        let table = name.to_string();
        if !self.own_tables.contains(&table) {
            let mut follower =
                Follower { database: &mut self.database, plan: &self.plan, upkeep, name, gets_all_rows: false };
            follower.take_over(checkpoint, batch, source, has_landed).await.map_err(not_a_record)?;
            self.own_tables.push(table);
        }
        Ok(())
    }

    async fn fit(&mut self, batch: &Batch, records: Range<usize>) -> Result<()> {
        self.take_over(batch).await?;
        if let Some(upkeep) = &self.upkeep {
            let name = self.plan.table_for(batch.source_table().map(|source| &**source))?;
            let blocked = upkeep.review_masks(&mut self.database, &self.plan, &name, self.landed > 0).await;
            blocked.map_err(not_a_record)?.map_or(Ok(()), Err)?;
        }
        let (checkpoint, upkeep) = (self.checkpoint.as_mut(), self.upkeep.as_ref());
        let fitted = table::fit(&mut self.database, &self.plan, checkpoint, upkeep, batch, records).await;
        self.fitted = fitted.map_err(not_a_record)?;
        Ok(())
    }

    /// Outside a transaction: has the table follow the columns that its source has announced.
    async fn follow(&mut self, batch: &Batch) -> Result<()> {
        let Some(upkeep) = self.upkeep.clone() else { return Ok(()) };
        self.follow_by(&upkeep, batch, upkeep.source_compares()).await
    }

    async fn follow_by(&mut self, upkeep: &Upkeep, batch: &Batch, gets_all_rows: bool) -> Result<()> {
        let Some(source) = batch.source_table() else { return Ok(()) };
        self.plan.check_history(batch)?;
        self.database.freshen().await;
        self.fitted = None;
        self.take_over(batch).await?;
        // Behind a queue, the sink's commits may have been for other tables.
        let (name, has_landed) = (self.plan.table_for(Some(source))?, self.landed > 0 && source.publisher.is_none());
        let mut follower = Follower { database: &mut self.database, plan: &self.plan, upkeep, name, gets_all_rows };
        follower.follow(self.checkpoint.as_mut(), batch, source, has_landed).await.map_err(not_a_record)
    }

    /// Has a mirror follow what a queue's messages tell of their table. False if the open transaction must end first.
    async fn follow_publisher(&mut self, batch: &Batch) -> Result<bool> {
        let Some(upkeep) = self.upkeep.as_ref().filter(|_| self.plan.is_mirror() && !batch.is_deletes()) else {
            return Ok(true);
        };
        let Some(news) = upkeep.news_in(&self.plan, batch, self.drops_or_reorders).await? else { return Ok(true) };
        if self.staged.is_some() {
            // A poll that lands whole has one transaction, so the next one follows.
            return Ok(self.plan.is_whole);
        }
        self.follow_by(&news.upkeep, batch, news.gets_all_rows).await.map(|()| true)
    }

    async fn follow_if_waiting(&mut self) -> Result<()> {
        let Some(batch) = self.announcement.take_if(|_| self.staged.is_none()) else { return Ok(()) };
        self.follow(&batch).await?;
        if self.plan.is_mirror() { self.fit(&batch, 0..0).await } else { Ok(()) }
    }

    /// Deals with records whose key is not the one that a mirror's table has followed. Those are deletes by the source's
    /// former key, or replayed dead letters.
    async fn passes_over(&mut self, batch: &Batch) -> Result<bool> {
        let may_differ = self.plan.is_mirror() && (self.is_fragment || batch.is_deletes());
        let Some(upkeep) = self.upkeep.as_ref().filter(|upkeep| may_differ && upkeep.can_load()) else {
            return Ok(false);
        };
        if !upkeep.has_other_key(&self.plan, batch).await? {
            return Ok(false);
        } else if batch.is_deletes() {
            return upkeep.note_missed_records().await.map(|()| true);
        }
        Err(Error::bad_record("the record is from before the table's key changed")
            .with_help("the table has been loaded anew since, so discard it"))
    }

    /// At the end of a file or poll that takes the place of all rows.
    async fn end_replacement(&mut self) -> Result<()> {
        let Some(destination) = self.fitted.as_ref().map(|fitted| Arc::clone(&fitted.destination)) else {
            return Ok(());
        };
        if let (OldRows::MayGo, Some(upkeep)) = (self.old_rows, &self.upkeep)
            && upkeep.waits_for_rows(&mut self.database, &self.plan, &destination.table).await?
        {
            return Ok(());
        }
        if matches!(self.old_rows, OldRows::AreToGo | OldRows::MayGo) {
            self.open_transaction(&destination).await?;
        }
        if let (OldRows::AreGone(before), Some(upkeep)) = (self.old_rows, &self.upkeep) {
            upkeep.check_replacement(&self.plan, &destination.table, before, self.staged.unwrap_or(0) as u64).await?;
            self.has_replaced = true;
        }
        Ok(())
    }

    async fn open_transaction(&mut self, destination: &Destination) -> Result<()> {
        let (writer, database) = (self.plan.writer, &mut self.database);
        database.expect_long_transactions(self.plan.is_whole || self.old_rows != OldRows::Stay);
        writer.begin(database).await?;
        database.expect_long_transactions(false);
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.swap(database, self.landed).await?;
        }
        if matches!(self.old_rows, OldRows::AreToGo | OldRows::MayGo) {
            // Unlike TRUNCATE, this shows readers the old rows until the commit, on every database.
            self.old_rows =
                OldRows::AreGone(database.execute(&format!("DELETE FROM {}", destination.table.sql)).await?);
        }
        database.execute(writer.savepoint()).await?;
        (self.staged, self.sender.lessons.needs_text) = (Some(0), false);
        Ok(())
    }

    async fn end_transaction(&mut self, commits: bool) -> Result<()> {
        let id = self.checkpoint.as_ref().map(Checkpoint::id);
        self.plan.writer.end(&mut self.database, commits, id).await.map_err(not_a_record)?;
        (self.staged, self.filled, self.has_replaced, self.has_deleted) = (None, None, false, false);
        Ok(())
    }

    /// The shape of the first record. `None` if the table has to be looked at for it.
    fn shape(&self, batch: &Batch, index: usize, change: Change) -> Option<Result<Shape>> {
        let fitted = self.fitted.as_ref().filter(|fitted| fitted.serves(&self.plan, batch))?;
        let shape = Shape::of(batch, index, &fitted.destination, change, self.plan.is_exact());
        Some(shape).filter(|shape| !shape.as_ref().is_err_and(|error| error.class() == Class::NeedsPerson))
    }

    /// The columns that get NULL where a record of `batch` lacks their field.
    async fn nulls_for(&mut self, batch: &Batch, shape: &Shape) -> Result<Vec<usize>> {
        let follows = !batch.is_deletes() && self.plan.follows_snapshots(batch.source_table().map(|source| &**source));
        match (&mut self.fitted, &self.upkeep) {
            (Some(fitted), Some(upkeep)) if follows => fitted.written.note(&upkeep.context.state, shape).await,
            _ => Ok(Vec::new()),
        }
    }

    /// Gives how many records it staged. An error of class `BadRecord` blames the first.
    async fn stage(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<usize> {
        let (index, replaces) = (records.start, self.plan.replaces(batch));
        fields_of(batch.record(index))?;
        let change = match self.plan.change_for(batch) {
            Err(error) if self.is_fragment => return Err(error.with_class(Class::BadRecord)),
            change => change?,
        };
        if replaces && self.is_fragment {
            return Err(Error::bad_record("only part of a file or poll is at hand, which cannot replace the table")
                .with_help("have all of it read again, with `tidepoll redeliver` or a reset"));
        } else if replaces && matches!(self.old_rows, OldRows::Stay | OldRows::MayGo) {
            self.old_rows = OldRows::AreToGo;
        }
        self.follow_if_waiting().await?;
        if !self.follow_publisher(batch).await? {
            self.must_commit = true;
            return Ok(0);
        }
        if self.staged.is_none() {
            self.database.freshen().await;
        }
        let shape = match self.shape(batch, index, change) {
            Some(shape) => shape?,
            None if self.staged.is_some() && self.plan.wholeness(batch) == Wholeness::Parts => {
                // An unknown field may block the job, but the rows before it land first.
                self.must_commit = true;
                return Ok(0);
            }
            None => {
                let had_begun = self.staged.is_some();
                if had_begun {
                    self.end_transaction(false).await?;
                }
                if !had_begun && self.passes_over(batch).await? {
                    return Ok(records.len());
                }
                self.fit(batch, records.clone()).await?;
                let fitted = match &self.fitted {
                    Some(fitted) => fitted,
                    None if had_begun => return Err(several_tables()),
                    // Without a table there is no row to delete.
                    None => return Ok(records.len()),
                };
                let shape = Shape::of(batch, index, &fitted.destination, change, self.plan.is_exact());
                if had_begun && !shape.as_ref().is_err_and(|error| error.class() == Class::NeedsPerson) {
                    return Err(match fitted.was_altered {
                        true => Error::outage("the table had to be altered, so the file or poll is read again"),
                        false => several_tables(),
                    });
                }
                shape?
            }
        };
        let (destination, nulls) = (Arc::clone(&shape.destination), self.nulls_for(batch, &shape).await?);
        let shape = shape.with_nulls(&nulls);
        if self.staged.is_none() {
            self.open_transaction(&destination).await.map_err(not_a_record)?;
        }
        let history = self.fitted.as_ref().and_then(|fitted| fitted.history.clone());
        let as_update = (change == Change::Upsert && shape.is_partial() && history.is_none()).then(|| {
            Shape::of(batch, index, &destination, Change::Update, self.plan.is_exact())
                .map(|shape| Arc::new(shape.with_nulls(&nulls)))
        });
        let rows = Rows {
            writer: self.plan.writer,
            batch,
            records,
            shape: Arc::new(shape),
            as_update: as_update.transpose()?,
            history,
        };
        let taken = self.sender.send(&mut self.database, &rows).await?;
        self.staged = self.staged.map(|staged| staged + taken);
        self.has_deleted |= change == Change::Delete;
        if self.filled.is_none() && change != Change::Delete {
            self.filled = self.fitted.as_ref().map(|fitted| fitted.name.clone());
        }
        Ok(taken)
    }
}

#[async_trait]
impl ExactlyOnceSink for TableSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        self.abandon().await;
        self.landed = recovery.landed;
        self.own_tables.clear();
        let Some(name) = &self.plan.checkpoint_table else { return Ok(false) };
        self.database.freshen().await;
        let claimed = Checkpoint::claim(&mut self.database, self.plan.writer, name, &recovery).await;
        let (checkpoint, stored) = claimed.map_err(not_a_record)?;
        let has_landed = recovery.intent.is_some() && stored == recovery.landed + 1;
        if stored != recovery.landed && !has_landed {
            return Err(checkpoint.unexplained(stored, recovery.landed));
        }
        (self.checkpoint, self.landed) = (Some(checkpoint), stored);
        Ok(has_landed)
    }

    fn landing(&self, batch: &Batch) -> Landing {
        let key_fields = self.plan.key_for(batch.source_table().map(|source| &**source)).to_vec();
        Landing { wholeness: self.plan.wholeness(batch), key_fields, counts_records: false }
    }

    fn expect(&mut self, batch: Expected) {
        self.is_fragment |= batch.is_fragment;
        self.drops_or_reorders = batch.drops_or_reorders;
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, _origin: &str) -> Result<Written> {
        match self.stage(batch, records).await {
            Ok(taken) => Ok(Written { taken, rejected: None }),
            Err(error) if error.class() == Class::BadRecord => {
                if self.staged == Some(0) && self.old_rows == OldRows::Stay {
                    self.end_transaction(false).await?;
                }
                Ok(Written { taken: 0, rejected: Some(error) })
            }
            Err(error) => Err(error),
        }
    }

    async fn write_none(&mut self, batch: &Batch, was_filtered: bool) -> Result<()> {
        let source = batch.source_table();
        // Only a table's own source knows all its columns.
        let is_announcement = !was_filtered && !batch.is_deletes() && source.is_some_and(|it| !it.columns.is_empty());
        if is_announcement && self.plan.takes_loads() && self.staged.is_none() {
            self.follow(batch).await?;
        } else if is_announcement && self.plan.takes_loads() {
            (self.announcement, self.must_commit) = (Some(batch.select(&[]).with_source_table(source.cloned())), true);
        }
        // A file without records leaves the table as it is, but an empty table or query shows that its rows are gone.
        let shows_all = was_filtered || source.is_some_and(|source| source.is_whole);
        let empties = self.plan.replaces(batch) && shows_all && !self.is_fragment;
        if empties && matches!(self.old_rows, OldRows::Stay | OldRows::MayGo) {
            self.old_rows = if was_filtered { OldRows::AreToGo } else { OldRows::MayGo };
        }
        let is_fit = self.fitted.as_ref().is_some_and(|fitted| fitted.serves(&self.plan, batch));
        if self.staged.is_none() && !is_fit && (empties || (self.plan.is_mirror() && batch.source_table().is_some())) {
            self.database.freshen().await;
            self.fit(batch, 0..0).await?;
        }
        Ok(())
    }

    async fn cut(&mut self) -> Result<()> {
        self.follow_if_waiting().await?;
        if self.old_rows != OldRows::Stay {
            self.end_replacement().await.map_err(not_a_record)?;
        }
        (self.old_rows, self.is_fragment) = (OldRows::Stay, false);
        Ok(())
    }

    fn redelivery(&self) -> RedeliveryEffect {
        match self.plan.mode {
            WriteMode::Insert => RedeliveryEffect::Adds,
            WriteMode::Replace => RedeliveryEffect::Harms("would replace the whole table, which may be newer"),
            _ => RedeliveryEffect::ReplacesRows,
        }
    }

    fn readiness(&self) -> Readiness {
        if self.must_commit { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        if self.staged.is_some() && number != self.landed + 1 {
            return Err(Error::outage(format!("commit {number} was asked for after commit {}", self.landed)));
        }
        if let Some(upkeep) = &self.upkeep {
            self.filled.iter().for_each(|name| upkeep.note_rows(name, txn));
            if self.has_replaced {
                upkeep.note_replacement(txn);
            }
            if let Some(fitted) =
                self.fitted.as_ref().filter(|_| self.staged.is_some() && upkeep.guards_rows(&self.plan))
            {
                let is_filled = (self.filled.is_some() && !self.has_deleted)
                    || upkeep::has_rows(&mut self.database, &fitted.destination.table).await?;
                upkeep.note_filled(&fitted.name, is_filled, txn);
            }
        }
        Ok(self.staged.map(|_| number.to_be_bytes().to_vec()))
    }

    async fn publish(&mut self, _receipt: &[u8]) -> Result<()> {
        self.end_transaction(true).await?;
        (self.must_commit, self.landed) = (false, self.landed + 1);
        Ok(())
    }

    async fn abandon(&mut self) {
        self.database.disconnect().await;
        (self.staged, self.must_commit, self.old_rows) = (None, false, OldRows::Stay);
        (self.announcement, self.filled, self.has_replaced, self.has_deleted) = (None, None, false, false);
        self.rest();
    }

    fn rest(&mut self) {
        if self.staged.is_none() {
            // The table may have changed by the next poll.
            (self.fitted, self.sender, self.is_fragment) = (None, RowSender::default(), false);
            self.database.rest();
        }
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let warnings = advice::of_settings(&mut self.database, &self.plan).await.map_err(not_a_record);
        self.database.disconnect().await;
        warnings
    }

    fn as_table(&mut self) -> Option<&mut dyn TableTarget> {
        Some(self)
    }
}

#[async_trait]
impl TableTarget for TableSink {
    fn set_context(&mut self, context: TableContext) {
        self.upkeep = Some(Upkeep::new(context));
    }

    async fn watch(&mut self) -> Result<Option<Error>> {
        let Some(upkeep) = self.upkeep.as_ref().filter(|_| self.staged.is_none()) else { return Ok(None) };
        if let Some(name) = &self.plan.table
            && let Some(error) = upkeep.review_masks(&mut self.database, &self.plan, name, self.landed > 0).await?
        {
            return Ok(Some(error));
        }
        upkeep.watch(&mut self.database, &self.plan, &mut self.glance).await
    }

    fn is_mirror(&self) -> bool {
        self.plan.is_mirror()
    }

    fn version_field(&self) -> Option<&str> {
        self.plan.version.as_deref()
    }

    async fn check_records(&mut self, sample: &Batch) -> Result<Vec<String>> {
        let warnings = advice::of_records(&mut self.database, &self.plan, sample).await.map_err(not_a_record);
        self.database.disconnect().await;
        warnings
    }
}
