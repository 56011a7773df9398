//! Connections, dialects and values of the databases.
//!
//! Every value travels as the database's own text, in both directions, so none passes through a
//! narrower type. A connection whose call was dropped or timed out is never used again.

pub mod catalog;
mod dialect;
mod failure;
pub mod lookup;
mod mysql;
mod odbc;
pub mod postgres;
mod rows;
mod sqlite;
pub mod statement;
mod target;
#[cfg(test)]
pub mod testing;
pub mod transactions;
pub mod values;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;

pub use dialect::Dialect;
pub use failure::not_a_record;
pub use rows::{Raw, Rows, Value};
pub use target::{Role, Target};
pub use values::Type;

use crate::error::{Error, Result};

/// A column of a table or of a query's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// The expression that gives its value.
    pub read: String,
    /// The expression that sorts and compares alike, and whose text can be bound again without loss.
    pub sort: String,
}

impl Column {
    fn plain(dialect: Dialect, name: &str, kind: Type) -> Self {
        Self { name: name.to_owned(), kind, read: dialect.quote(name), sort: dialect.quote(name) }
    }
}

/// What differs between drivers. Errors come classed: a value that the database refuses is a
/// `BadRecord`, and a statement or login that it refuses needs a person.
#[async_trait]
trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Gives the number of rows changed.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// Adds the result to `rows`, and stops in mid-result once they are over their budget.
    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()>;

    /// As `fetch`, for a `SELECT` that may give many rows.
    async fn fetch_bulk(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        self.fetch(sql, rows).await
    }

    /// The columns of `relation`, which is what follows `FROM`.
    async fn columns(&mut self, relation: &str) -> Result<Vec<Column>>;

    /// Starts a transaction in which a row that was read cannot be changed by another unnoticed.
    async fn begin(&mut self) -> Result<()>;

    async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT").await.map(drop)
    }

    /// Says goodbye, so that the server logs no broken connection.
    async fn close(self: Box<Self>);

    fn as_postgres(&mut self) -> Option<&mut postgres::Postgres> {
        None
    }

    fn as_odbc(&mut self) -> Option<&mut odbc::Odbc> {
        None
    }
}

/// One session with a database. It connects at first use, and again after `disconnect` or a failure,
/// but never by itself in the middle of a transaction.
pub struct Database {
    target: Target,
    connection: Option<Box<dyn Connection>>,
    in_transaction: bool,
    last_used: Instant,
}

/// A connection that has rested this long may have been closed by the server or a firewall.
const REST: Duration = Duration::from_secs(2);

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
        self.call(|connection| Box::pin(std::future::ready(Ok(connection.dialect())))).await
    }

    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        let sql = sql.to_owned();
        self.call(|connection| Box::pin(async move { connection.execute(&sql).await })).await
    }

    /// A result that is known to be small.
    pub async fn rows(&mut self, sql: &str) -> Result<Rows> {
        let (sql, mut rows) = (sql.to_owned(), Rows::with_budget(usize::MAX));
        self.call(|connection| Box::pin(async move { connection.fetch(&sql, &mut rows).await.map(|()| rows) })).await
    }

    /// The text of the first value, unless it is NULL or there is no row.
    pub async fn text(&mut self, sql: &str) -> Result<Option<String>> {
        let rows = self.rows(sql).await?;
        Ok(if rows.is_empty() { None } else { rows.text(0, 0).map(Into::into) })
    }

    /// The first rows of a `SELECT`, up to the one that passes `budget_bytes`.
    pub async fn bulk(&mut self, sql: &str, budget_bytes: usize) -> Result<Rows> {
        let (sql, mut rows) = (sql.to_owned(), Rows::with_budget(budget_bytes));
        let rows = self
            .call(|connection| Box::pin(async move { connection.fetch_bulk(&sql, &mut rows).await.map(|()| rows) }))
            .await;
        // The rest of a result could be of any size, and hanging up is the only way to refuse it. After a
        // COPY that failed, sqlx would take the server's last message for the answer to the next statement.
        if rows.as_ref().map_or(self.target.dialect() == Some(Dialect::Postgres), Rows::is_over_budget) {
            self.connection = None;
        }
        rows
    }

    pub async fn columns(&mut self, relation: &str) -> Result<Vec<Column>> {
        let relation = relation.to_owned();
        self.call(|connection| Box::pin(async move { connection.columns(&relation).await })).await
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.call(|connection| connection.begin()).await?;
        self.in_transaction = true;
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.call(|connection| connection.commit()).await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Not over ODBC, where only `disconnect` rolls back.
    pub async fn rollback(&mut self) -> Result<()> {
        self.execute("ROLLBACK").await?;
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
        let dialect = self.connection.as_ref().map(|connection| connection.dialect());
        if self.in_transaction {
            self.disconnect().await;
        } else if let Some(dialect) = dialect.filter(|_| self.last_used.elapsed() > REST) {
            let ping = dialect.select_value("1");
            if !matches!(tokio::time::timeout(self.target.silence, self.rows(&ping)).await, Ok(Ok(_))) {
                self.connection = None;
            }
        }
    }

    /// After a piece of work. A SQLite connection is a thread, and would miss a file that is replaced.
    pub fn rest(&mut self) {
        if !self.in_transaction && self.target.dialect() == Some(Dialect::Sqlite) {
            self.connection = None;
        }
    }

    async fn call<T>(
        &mut self,
        work: impl for<'c> FnOnce(&'c mut dyn Connection) -> BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None if self.in_transaction => return Err(Error::outage("the connection was lost in a transaction")),
            None => self.target.connect().await?,
        };
        let patience = self.target.patience;
        let result = tokio::time::timeout(patience, work(&mut *connection)).await.unwrap_or_else(|_| {
            Err(Error::outage(format!("no answer within {}", humantime::format_duration(patience)))
                .with_help("if the query is only slow, raise `timeout`, or run `tidepoll check --connect` for advice"))
        });
        self.last_used = Instant::now();
        match result {
            Err(error) if error.class() == crate::error::Class::Outage => Err(error.at(&self.target.place)),
            result => {
                self.connection = Some(connection);
                result
            }
        }
    }
}
