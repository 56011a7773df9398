//! One live connection: its statements, and what it can tell of its tables and their writers.

use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};

use super::dialect::Dialect;
use super::rows::Rows;
use super::table::{Column, Identity, Index, Listed, Table};
use super::transactions::{Counter, OpenTransaction, Polled, Visibility};

/// The data of a bulk load, made piece by piece.
pub type Pieces = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// A row that the database will not take.
pub struct Refusal {
    /// Counted from 0, if the server says.
    pub row: Option<usize>,
    pub error: Error,
}

/// What differs between the users of one pooled connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// After this wait for a lock, a statement fails with `failure::locked`. `None` leaves it to the server.
    pub lock_wait: Option<Duration>,
    /// A query fails if row security applies to it.
    pub refuses_hidden_rows: bool,
}

/// Errors come classed: a value that the database refuses is a `BadRecord`, and a statement or login that it refuses
/// needs a person. A connection is dropped after an outage, after a call that did not end, and once it `is_spent`.
#[async_trait]
pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    /// Whether its last call left it unfit for another.
    fn is_spent(&self) -> bool;

    /// Comes before each use, outside a transaction. It costs nothing if the mode is as it was.
    async fn set_mode(&mut self, mode: Mode) -> Result<()>;

    /// Gives the number of rows changed.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// Adds the result to `rows`, and stops in mid-result once they are over their budget.
    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()>;

    /// As `fetch`, for a `SELECT` that may give many rows.
    async fn fetch_bulk(&mut self, sql: &str, rows: &mut Rows) -> Result<()>;

    /// In a transaction: runs a statement that takes its rows from the client.
    async fn copy_in(&mut self, sql: &str, pieces: Pieces) -> Result<Option<Refusal>>;

    /// Starts a transaction in which a row that was read cannot be changed by another unnoticed.
    async fn begin(&mut self) -> Result<()>;

    async fn commit(&mut self) -> Result<()>;

    async fn rollback(&mut self) -> Result<()>;

    /// Says goodbye, so that the server logs no broken connection.
    async fn close(self: Box<Self>);

    /// The tables and views that this user can see, without the database's own.
    async fn tables(&mut self) -> Result<Vec<Listed>>;

    /// What `SELECT *` would give. `None` if there is no such table.
    async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>>;

    /// The columns that the table's owner has declared invisible to `SELECT *`.
    async fn invisible_columns(&mut self, table: &Table) -> Result<Vec<Column>>;

    /// Whether row security applies to the table, and yet plainly shows this user every row.
    async fn has_open_policy(&mut self, table: &Table) -> Result<bool>;

    /// Does not run the query.
    async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>>;

    /// The indexes that cover every row, the primary key first.
    async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>>;

    async fn identity(&mut self, table: &Table) -> Result<Identity>;

    /// What hands out the values of `polled.column`, if that can be told.
    async fn counter(&mut self, polled: &Polled<'_>) -> Result<Option<Counter>>;

    /// Whether those who may yet commit a row of `polled` can be listed.
    async fn visibility(&mut self, polled: &Polled<'_>, counter: Option<&Counter>) -> Result<Visibility>;

    /// `query` is what `Visibility::Listed` held. `None` if no list that can be trusted was to be had this time.
    async fn open_transactions(&mut self, query: &str) -> Result<Option<Vec<OpenTransaction>>>;

    /// What a person who polls this database should know of its settings.
    async fn warnings(&mut self) -> Result<Vec<String>>;
}

/// A result that is known to be small.
pub async fn query(connection: &mut (impl Connection + ?Sized), sql: &str) -> Result<Rows> {
    let mut rows = Rows::with_budget(usize::MAX);
    connection.fetch(sql, &mut rows).await.map(|()| rows)
}

/// For a database whose errors do not tell a missing table from other faults: `None` if `path` is not listed.
pub async fn unless_unlisted(
    connection: &mut impl Connection,
    path: &[String],
    described: Result<Vec<Column>>,
) -> Result<Option<Vec<Column>>> {
    let Err(error) = described else { return described.map(Some) };
    let is_it = |listed: &Listed| path.last().is_some_and(|name| name.eq_ignore_ascii_case(&listed.name));
    if error.class() == tidepoll_base::error::Class::Outage || connection.tables().await?.iter().any(is_it) {
        return Err(error);
    }
    Ok(None)
}

pub fn no_bulk_load(dialect: Dialect) -> Error {
    Error::invalid(format!("{} takes no COPY", dialect.name))
}
