//! Tables as a sink.
//!
//! A commit is one transaction, which holds its rows and its number in the checkpoint table. Rows go in
//! many at a time behind a savepoint, so a bad one costs only a search among its neighbours.

mod binary;
mod checkpoint;
mod destination;
mod encode;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use checkpoint::Checkpoint;
use destination::Destination;
use encode::{Load, Shape};

use super::settings::{CheckpointTable, WriteMode};
use crate::config::{Context, Raw};
use crate::connector::sink::{Built, ExactlyOnceSink, Readiness, Recovery, Sink, Written};
use crate::database::connection::Refusal;
use crate::database::table::TableName;
use crate::database::{Database, Role, Target, not_a_record};
use crate::error::{Class, Error, Result};
use crate::record::Batch;
use crate::state::Txn;

/// Fewer rows do not pay for the look at the catalog that follows a binary COPY.
const LEAST_BINARY_ROWS: usize = 100;

pub fn build(config: &super::settings::SqlSink, context: &Context) -> Result<Built> {
    let target = Target::new(&config.url, config.password.as_ref(), config.ca_file.as_deref(), context)?;
    let key = config.key.as_ref().map(|key| key.distinct("key")).transpose()?.unwrap_or_default();
    let upserts = config.mode == WriteMode::Upsert;
    if target.scheme() == "odbc" {
        return Err(Error::setting(
            "url",
            "a sql sink writes to PostgreSQL, MySQL, MariaDB or SQLite, not through ODBC",
        ));
    } else if context.raw != Raw::No {
        return Err(Error::setting("type", "a sql sink takes records, not raw files"));
    } else if upserts && key.is_empty() {
        return Err(Error::setting("mode", "an upsert needs `key`, the columns that find the row to update"));
    } else if !upserts && !config.create && !key.is_empty() {
        return Err(
            Error::setting("key", "key does nothing for an insert").with_help("add mode = \"upsert\", or remove it")
        );
    }
    let checkpoint_table = match &config.checkpoint_table {
        Some(CheckpointTable::Wanted(false)) => None,
        Some(CheckpointTable::Named(name)) => Some(TableName::parse("checkpoint_table", name)?),
        _ => Some(TableName::parse("checkpoint_table", checkpoint::DEFAULT_TABLE)?),
    };
    let sink = SqlSink {
        database: Database::new(target.with_role(if config.create { Role::Creator } else { Role::Writer })),
        table: TableName::parse("table", &config.table)?,
        key,
        upserts,
        creates: config.create,
        checkpoint_table,
        checkpoint: None,
        destination: None,
        landed: 0,
        staged: None,
        must_commit: false,
        search: Search::default(),
        may_be_binary: true,
    };
    Ok(Built { default_name: format!("sql:{}", config.table), sink: Sink::ExactlyOnce(Box::new(sink)) })
}

struct SqlSink {
    database: Database,
    table: TableName,
    key: Vec<String>,
    upserts: bool,
    creates: bool,
    checkpoint_table: Option<TableName>,
    checkpoint: Option<Checkpoint>,
    destination: Option<Arc<Destination>>,
    landed: u64,
    /// How many rows the open transaction holds, if there is one.
    staged: Option<usize>,
    must_commit: bool,
    search: Search,
    /// False once binary COPY has not served in the open transaction.
    may_be_binary: bool,
}

/// Chooses how many rows to try at once. Few after a refusal and more with each success, so that the
/// work is in step with the rows however many are bad.
#[derive(Default)]
struct Search {
    most: Option<usize>,
    /// The database refused one of this many next rows.
    suspects: usize,
}

impl Search {
    fn refused(&mut self, tried: usize, row: Option<usize>) {
        self.suspects = row.map_or(tried, |row| tried.min(row + 1));
        self.most = Some(if row.is_some() { self.suspects - 1 } else { self.suspects / 2 }.max(1));
    }

    fn took(&mut self, rows: usize) {
        self.suspects = self.suspects.saturating_sub(rows);
        self.most = match self.suspects {
            0 => self.most.map(|most| most.max(4) * 4).filter(|most| *most < 100_000),
            suspects => Some((suspects / 2).max(1)),
        };
    }
}

/// Starts a transaction that waits for a row's writer, and then goes on with what that has left.
async fn begin(database: &mut Database) -> Result<()> {
    database.begin().await?;
    if database.dialect().await?.name == "PostgreSQL" {
        database.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
    }
    Ok(())
}

impl SqlSink {
    /// `None` if the table is yet to be made.
    async fn inspect(&mut self) -> Result<Option<Destination>> {
        match self.database.find_table(&self.table).await? {
            Ok(table) => Destination::inspect(&mut self.database, table, if self.upserts { &self.key } else { &[] })
                .await
                .map(Some),
            Err(_) if self.creates => Ok(None),
            Err(missing) => {
                let help = format!("to have it made, set create = true; else {}", missing.help().unwrap_or(""));
                Err(missing.with_help(help))
            }
        }
    }

    async fn destination(&mut self, batch: &Batch, records: Range<usize>) -> Result<Arc<Destination>> {
        if let Some(destination) = &self.destination {
            return Ok(Arc::clone(destination));
        }
        let mut found = self.inspect().await?;
        if found.is_none() {
            let sql =
                destination::create_statement(self.database.dialect().await?, &self.table, &self.key, batch, records)?;
            let made = self.database.execute(&sql).await;
            // Another job may have made it at the same moment.
            found = self.inspect().await?;
            if found.is_none() {
                made.map_err(|error| error.at(format!("cannot make table {}", self.table)))?;
            }
        }
        let found = found.ok_or_else(|| Error::outage(format!("table {} was dropped as it was made", self.table)))?;
        Ok(Arc::clone(self.destination.insert(Arc::new(found))))
    }

    async fn open_transaction(&mut self) -> Result<()> {
        begin(&mut self.database).await?;
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.swap(&mut self.database, self.landed).await?;
        }
        // A constraint that failed only at COMMIT could not be traced to its row.
        let at_once =
            if self.database.dialect().await?.name == "PostgreSQL" { "SET CONSTRAINTS ALL IMMEDIATE; " } else { "" };
        self.database.execute(&format!("{at_once}SAVEPOINT tidepoll")).await?;
        (self.staged, self.may_be_binary) = (Some(0), true);
        Ok(())
    }

    /// Gives how many records it sent, and the server's refusal if there was one.
    async fn copy(
        &mut self,
        destination: &Destination,
        shape: &Arc<Shape>,
        batch: &Arc<Batch>,
        run: Range<usize>,
    ) -> Result<(usize, Option<Refusal>)> {
        loop {
            let types = Some(&destination.types).filter(|_| self.may_be_binary && run.len() >= LEAST_BINARY_ROWS);
            let Load { sql, pieces, sent, is_binary } = shape.copy(batch, run.clone(), types)?;
            let refusal = self.database.copy_in(&sql, pieces).await.map_err(not_a_record)?;
            let sent = sent.load(Ordering::Relaxed);
            if !is_binary {
                return Ok((sent, refusal));
            }
            // Bytes that met another type were misread. Only now does a lock keep the types as the COPY found them.
            let stands = refusal.is_none() && destination.has_same_types(&mut self.database).await?;
            // Text takes every spelling, so it is not cut short again and again.
            self.may_be_binary = stands && sent == run.len();
            if stands {
                return Ok((sent, None));
            }
            self.undo().await?;
        }
    }

    /// Gives how many records it staged. An error of class `BadRecord` blames the first.
    async fn stage(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<usize> {
        encode::fields_of(batch.record(records.start))?;
        if self.staged.is_none() {
            self.database.freshen().await;
        }
        let destination = self.destination(batch, records.clone()).await.map_err(not_a_record)?;
        let shape = match Shape::of(batch.record(records.start), &destination) {
            // An unknown field blocks the job, but the rows before it land first.
            Err(error) if error.class() == Class::NeedsPerson && self.staged.is_some() => {
                self.must_commit = true;
                return Ok(0);
            }
            shape => Arc::new(shape?),
        };
        if self.staged.is_none() {
            self.open_transaction().await.map_err(not_a_record)?;
        }
        loop {
            let run =
                records.start..records.start + self.search.most.map_or(records.len(), |most| most.min(records.len()));
            let (tried, refusal) = if destination.takes_copy {
                self.copy(&destination, &shape, batch, run).await?
            } else {
                let (sql, count) = shape.insert(batch, run)?;
                match self.database.execute(&sql).await {
                    Err(error) if error.class() != Class::BadRecord => return Err(error),
                    result => (count, result.err().map(|error| Refusal { row: None, error })),
                }
            };
            let Some(Refusal { row, error }) = refusal else {
                self.database.execute("RELEASE SAVEPOINT tidepoll; SAVEPOINT tidepoll").await.map_err(not_a_record)?;
                self.search.took(tried);
                self.staged = self.staged.map(|staged| staged + tried);
                return Ok(tried);
            };
            // A trigger can roll back the whole transaction, and then this fails.
            self.undo().await.map_err(|failure| {
                if failure.class() == Class::Outage { failure } else { not_a_record(error.clone()) }
            })?;
            if tried == 1 {
                self.search = Search { most: Some(4), suspects: 0 };
                return Err(self.blame(error, &destination, &shape, batch, records.start).await?);
            }
            self.search.refused(tried, row);
        }
    }

    async fn undo(&mut self) -> Result<()> {
        self.database.execute("ROLLBACK TO SAVEPOINT tidepoll").await.map(drop).map_err(not_a_record)
    }

    /// Says more of a refused row, where the database's own words leave out the column or mislead.
    async fn blame(
        &mut self,
        error: Error,
        destination: &Destination,
        shape: &Shape,
        batch: &Batch,
        index: usize,
    ) -> Result<Error> {
        let (dialect, table) = (destination.dialect, &destination.table);
        if dialect.name == "MySQL"
            && !destination.key.is_empty()
            && error.message().contains(&format!("exp({}", encode::CLASH))
        {
            return Ok(Error::bad_record("a row with another key has the same value in a unique column"));
        } else if dialect.name != "PostgreSQL" || destination.takes_copy {
            return Ok(error);
        }
        for (at, literal) in shape.literals(batch, index)?.unwrap_or_default().iter().enumerate() {
            let name = shape.column_name(at);
            let alone = format!("json_build_object({}, {literal}::text)", dialect.text(name));
            match self.database.rows(&format!("SELECT json_populate_record(NULL::{}, {alone})", table.sql)).await {
                Ok(_) => {}
                Err(failure) if failure.class() == Class::Outage => return Err(failure),
                Err(refusal) => {
                    self.undo().await?;
                    if refusal.message() == error.message() {
                        return Ok(error.at(format!("column \"{name}\"")));
                    }
                }
            }
        }
        Ok(error)
    }
}

#[async_trait]
impl ExactlyOnceSink for SqlSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        self.abandon().await;
        self.landed = recovery.landed;
        let Some(name) = &self.checkpoint_table else { return Ok(false) };
        let claimed = Checkpoint::claim(&mut self.database, name, recovery.owner, recovery.landed).await;
        let (checkpoint, stored) = claimed.map_err(not_a_record)?;
        let has_landed = recovery.intent.is_some() && stored == recovery.landed + 1;
        if stored != recovery.landed && !has_landed {
            return Err(checkpoint.unexplained(stored, recovery.landed));
        }
        (self.checkpoint, self.landed) = (Some(checkpoint), stored);
        Ok(has_landed)
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, _origin: &str) -> Result<Written> {
        match self.stage(batch, records).await {
            Ok(taken) => Ok(Written { taken, rejected: None }),
            Err(error) if error.class() == Class::BadRecord => {
                if self.staged == Some(0) {
                    self.database.rollback().await.map_err(not_a_record)?;
                    self.staged = None;
                }
                Ok(Written { taken: 0, rejected: Some(error) })
            }
            Err(error) => Err(error),
        }
    }

    fn readiness(&self) -> Readiness {
        if self.must_commit { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, number: u64, _txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        if self.staged.is_some() && number != self.landed + 1 {
            return Err(Error::outage(format!("commit {number} was asked for after commit {}", self.landed)));
        }
        Ok(self.staged.map(|_| number.to_be_bytes().to_vec()))
    }

    async fn publish(&mut self, _receipt: &[u8]) -> Result<()> {
        self.database.commit().await.map_err(not_a_record)?;
        (self.staged, self.must_commit, self.landed) = (None, false, self.landed + 1);
        Ok(())
    }

    async fn abandon(&mut self) {
        self.database.disconnect().await;
        (self.staged, self.must_commit, self.destination, self.search) = (None, false, None, Search::default());
    }

    fn rest(&mut self) {
        if self.staged.is_none() {
            // The table may have changed by the next poll.
            self.destination = None;
            self.database.rest();
        }
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if self.checkpoint_table.is_none() {
            warnings.push("checkpoint_table is false, so a crash can write rows twice".into());
        }
        if self.creates && self.database.target().is_missing_file() {
            return Ok(warnings);
        }
        let destination = self.inspect().await.map_err(not_a_record)?;
        if self.database.dialect().await?.name == "PostgreSQL" {
            let table = destination.map(|destination| crate::database::postgres::regclass(&destination.table));
            let may_write = table.map(|table| format!("SELECT has_any_column_privilege({table}, 'INSERT')"));
            let may_make = "SELECT COALESCE(has_schema_privilege(current_schema(), 'CREATE'), false)";
            if let Some(sql) = may_write
                && self.database.text(&sql).await?.as_deref() == Some("f")
            {
                return Err(Error::needs_person(format!("this user may not insert into {}", self.table)));
            } else if let Some(name) = self.checkpoint_table.as_ref().filter(|name| name.exact().len() == 1)
                && self.database.find_table(name).await?.is_err()
                && self.database.text(may_make).await?.as_deref() == Some("f")
            {
                return Err(Error::needs_person(format!("there is no table {name}, and this user may not make it"))
                    .with_help("have it made from the file in migrations/, or name another with `checkpoint_table`"));
            }
        }
        self.database.disconnect().await;
        Ok(warnings)
    }
}
