//! One session with a database, under time limits. A connection whose call was dropped or timed out is never used again.

use std::time::{Duration, Instant};

use chrono::{NaiveDateTime, Utc};

use super::connection::{Connection, Refusal, query};
use super::dialect::Dialect;
use super::rows::Rows;
use super::table::{Column, Identity, Index, Listed, Table, TableName};
use super::target::Target;
use super::transactions::{Counter, OpenTransaction, Polled, Visibility};
use super::values::{Type, parse_time};
use crate::error::{Class, Error, Result, nearest};

/// It connects at first use, and again after `disconnect` or a failure, but never by itself in the middle of a
/// transaction.
pub struct Database {
    target: Target,
    connection: Option<Box<dyn Connection>>,
    in_transaction: bool,
    last_used: Instant,
}

/// A connection that has rested this long may have been closed by the server or a firewall.
const REST: Duration = Duration::from_secs(2);

/// The connection is out of the session during the work, so that it is dropped if the work is.
macro_rules! call {
    ($session:ident, |$connection:ident| $work:expr) => {{
        let mut $connection = $session.take().await?;
        let outcome = tokio::time::timeout($session.target.timeouts.call, $work).await.ok();
        $session.put_back($connection, outcome)
    }};
}

impl Database {
    pub fn new(target: Target) -> Self {
        Self { target, connection: None, in_transaction: false, last_used: Instant::now() }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub async fn dialect(&mut self) -> Result<Dialect> {
        let connection = self.take().await?;
        let dialect = connection.dialect();
        self.put_back(connection, Some(Ok(dialect)))
    }

    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        call!(self, |connection| connection.execute(sql))
    }

    /// A result that is known to be small.
    pub async fn rows(&mut self, sql: &str) -> Result<Rows> {
        let mut rows = Rows::with_budget(usize::MAX);
        call!(self, |connection| connection.fetch(sql, &mut rows))?;
        Ok(rows)
    }

    /// The text of the first value, unless it is NULL or there is no row.
    pub async fn text(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.first_text())
    }

    /// The first rows of a `SELECT`, up to the one that passes `budget_bytes`.
    pub async fn bulk(&mut self, sql: &str, budget_bytes: usize) -> Result<Rows> {
        let mut rows = Rows::with_budget(budget_bytes);
        call!(self, |connection| connection.fetch_bulk(sql, &mut rows))?;
        // The rest of a result could be of any size, and hanging up is the only way to refuse it.
        if rows.is_over_budget() {
            self.connection = None;
        }
        Ok(rows)
    }

    /// Each piece is made while the server works on the one before it.
    pub async fn copy_in(
        &mut self,
        sql: &str,
        pieces: impl Iterator<Item = Vec<u8>> + Send + 'static,
    ) -> Result<Option<Refusal>> {
        call!(self, |connection| connection.copy_in(sql, Box::new(pieces)))
    }

    pub async fn begin(&mut self) -> Result<()> {
        call!(self, |connection| connection.begin())?;
        self.in_transaction = true;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        call!(self, |connection| connection.commit())?;
        self.in_transaction = false;
        Ok(())
    }

    pub async fn rollback(&mut self) -> Result<()> {
        call!(self, |connection| connection.rollback())?;
        self.in_transaction = false;
        Ok(())
    }

    /// Rolls back what is open.
    pub async fn disconnect(&mut self) {
        self.in_transaction = false;
        if let Some(connection) = self.connection.take() {
            let _ = tokio::time::timeout(Duration::from_secs(1), connection.close()).await;
        }
    }

    /// Before a new piece of work: lets go of a connection that died while it rested, which is no outage.
    pub async fn freshen(&mut self) {
        if self.in_transaction {
            self.disconnect().await;
        } else if let Some(mut connection) = self.connection.take_if(|_| self.last_used.elapsed() > REST) {
            let ping = connection.dialect().select_value("1");
            if let Ok(Ok(_)) = tokio::time::timeout(self.target.timeouts.idle, query(&mut *connection, &ping)).await {
                (self.connection, self.last_used) = (Some(connection), Instant::now());
            }
        }
    }

    /// After a piece of work. A connection to a file is a thread, and would miss a file that is replaced.
    pub fn rest(&mut self) {
        if !self.in_transaction && self.target.file().is_some() {
            self.connection = None;
        }
    }

    async fn take(&mut self) -> Result<Box<dyn Connection>> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None if self.in_transaction => Err(Error::outage("the connection was lost in a transaction")),
            None => self.target.connect().await,
        }
    }

    /// `outcome` is `None` after a timeout.
    fn put_back<T>(&mut self, connection: Box<dyn Connection>, outcome: Option<Result<T>>) -> Result<T> {
        let result = outcome.unwrap_or_else(|| {
            Err(Error::outage(format!("no answer within {}", humantime::format_duration(self.target.timeouts.call)))
                .with_help("if the query is only slow, raise `timeout`, or run `tidepoll check --connect` for advice"))
        });
        self.last_used = Instant::now();
        match result {
            Err(error) if error.class() == Class::Outage => Err(error.at(&self.target.place)),
            result => {
                self.connection = Some(connection).filter(|connection| !connection.is_spent());
                result
            }
        }
    }
}

/// Questions to the catalog. `Connection` says what each means.
impl Database {
    pub async fn tables(&mut self) -> Result<Vec<Listed>> {
        call!(self, |connection| connection.tables())
    }

    async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>> {
        call!(self, |connection| connection.table_columns(path))
    }

    pub async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>> {
        call!(self, |connection| connection.query_columns(query))
    }

    pub async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        call!(self, |connection| connection.indexes(table))
    }

    pub async fn identity(&mut self, table: &Table) -> Result<Identity> {
        call!(self, |connection| connection.identity(table))
    }

    pub async fn counter(&mut self, polled: &Polled<'_>) -> Result<Option<Counter>> {
        call!(self, |connection| connection.counter(polled))
    }

    pub async fn visibility(&mut self, polled: &Polled<'_>, counter: Option<&Counter>) -> Result<Visibility> {
        call!(self, |connection| connection.visibility(polled, counter))
    }

    pub async fn open_transactions(&mut self, visibility: &Visibility) -> Result<Option<Vec<OpenTransaction>>> {
        let Visibility::Listed(query) = visibility else { return Ok(Some(Vec::new())) };
        call!(self, |connection| connection.open_transactions(query))
    }

    pub async fn warnings(&mut self) -> Result<Vec<String>> {
        call!(self, |connection| connection.warnings())
    }

    /// Finds a table by its name as written, or as the database would fold it. The inner error says that there is no
    /// such table.
    pub async fn find_table(&mut self, name: &TableName) -> Result<Result<Table>> {
        let dialect = self.dialect().await?;
        let mut paths = vec![name.exact(), name.folded(dialect), vec![name.to_string()]];
        paths.dedup();
        let mut refusal = None;
        for path in paths {
            match self.table_columns(&path).await {
                Ok(Some(columns)) => return Ok(Ok(Table { sql: dialect.quote_path(&path), path, columns })),
                Ok(None) => {}
                Err(error) if error.class() == Class::Outage => return Err(error),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let (tables, wanted) = (self.tables().await?, name.exact().pop().unwrap_or_default());
        let close = nearest(&wanted, tables.iter().map(|table| table.name.as_str()));
        if let Some(refusal) = refusal.filter(|_| close.is_empty() || close.contains(&wanted.as_str())) {
            return Err(refusal.at(format!("table {name}")).with_class(Class::NeedsPerson));
        }
        let close = tables.iter().filter(|table| close.contains(&table.name.as_str())).take(3);
        let close: Vec<String> = close.map(|table| table.path().join(".")).collect();
        Ok(Err(Error::needs_person(format!("there is no table {name}")).with_help(match close.is_empty() {
            true => "check its name and the url's database".to_owned(),
            false => format!("did you mean {}?", close.join(" or ")),
        })))
    }

    /// The time that a column of type `kind` would get now: UTC with a zone, else the server's own.
    pub async fn clock(&mut self, kind: &Type) -> Result<NaiveDateTime> {
        let dialect = self.dialect().await?;
        let Some(clock) = &dialect.clock else { return Ok(Utc::now().naive_utc()) };
        let expression = if *kind == Type::Zoned { clock.zoned } else { clock.local };
        let text = self.text(&dialect.select_value(expression)).await?.unwrap_or_default();
        let time = parse_time(&text).map(|(time, _)| time);
        time.ok_or_else(|| Error::needs_person(format!("the database gave \"{text}\" as its time")))
    }
}
