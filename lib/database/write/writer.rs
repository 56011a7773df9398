//! What differs between databases when rows are written. Each has its own in `write.rs` of its folder.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, ColumnType};

use super::alter::Alter;
use super::convert::Given;
use super::declared::{DeclaredColumn, Types};
use super::destination::{Capacity, Habits};
use super::guess::Guess;
use super::shape::Shape;
use crate::connection::Refusal;
use crate::dialect::Dialect;
use crate::session::Database;
use crate::table::Table;

/// Undoes what has been sent since the last rows that were taken.
pub const UNDO: &str = "ROLLBACK TO SAVEPOINT tidepoll";

/// A transaction is `begin`, `mark_session`, `savepoint`, any number of loads and statements, and `end`.
#[async_trait]
pub trait Writer: Types + Alter {
    fn dialect(&self) -> Dialect;

    fn habits(&self, column: &DeclaredColumn) -> Habits;

    /// Gives columns other types where a table with their own would be too wide for the database.
    fn fit_row(&self, columns: &mut [PlannedColumn<'_>]);

    /// Fails if the table cannot take part in a transaction.
    async fn capacity(&self, database: &mut Database, table: &Table) -> Result<Capacity>;

    /// False only if the database says so.
    async fn may_insert(&self, database: &mut Database, table: &Table) -> Result<bool>;

    /// False only if the database says so.
    async fn may_make_tables(&self, database: &mut Database) -> Result<bool>;

    /// Starts a transaction that waits for a row's writer, and then goes on with what that has left.
    async fn begin(&self, database: &mut Database) -> Result<()>;

    /// Takes a lock by which a later owner of the sink `id` can find this session. It comes before any other lock.
    async fn mark_session(&self, database: &mut Database, id: u128) -> Result<()>;

    /// Sets the savepoint that `UNDO` returns to. From then on a statement fails if its rows cannot be committed.
    fn savepoint(&self) -> &'static str;

    /// Commits or rolls back, and lets go of the lock that `mark_session` took for `id`.
    async fn end(&self, database: &mut Database, commits: bool, id: Option<u128>) -> Result<()>;

    /// The statement that ends the session which is marked with `id`, if there may be one.
    async fn kill_marked(&self, database: &mut Database, id: u128) -> Result<Option<String>>;

    /// Makes the table `tidepoll_checkpoints`.
    fn checkpoint_migration(&self) -> &'static str;

    /// Inserts `row`, which is its columns and values, or else sets the epoch of its owner's row to what `epoch`
    /// makes of the stored one.
    fn upsert_checkpoint(&self, table: &str, row: &str, epoch: &dyn Fn(&str) -> String) -> String;

    fn literal(&self, given: &Given<'_>) -> Result<String>;

    /// What stands between the columns of an `INSERT` and its rows.
    fn before_rows(&self) -> &'static str;

    /// What follows the rows of an upsert. A clash in another unique index must fail, and another spelling in a checked
    /// column must fail as `keys::MERGED`.
    fn on_conflict(&self, upsert: &Upsert<'_>) -> String;

    /// A text, as an expression that equals only the very same text.
    fn exactly(&self, text: &str) -> String;

    /// A value of `column`, as an expression that orders as the number or time that it stands for.
    fn ordered(&self, value: &str, _column: &DeclaredColumn) -> String {
        value.to_owned()
    }

    /// In what follows the rows of an upsert: the record's value for `column`.
    fn proposed(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    /// Tells a person how to have `column` tell all texts apart.
    fn make_exact(&self, table: &Table, column: &DeclaredColumn) -> String;

    /// Whether one upsert may hold two rows with one key.
    fn takes_repeated_keys(&self) -> bool;

    /// The present time, for a column of the type that `Types::declare` gives a time with a zone.
    fn now(&self) -> &'static str;

    /// Sends the first of `records` without a statement for their values. `None` if they need one.
    async fn load(&self, database: &mut Database, load: Load<'_>) -> Result<Option<Attempt>>;

    /// Says more of why record `index` was refused, where the database's own words leave out the column or mislead.
    async fn explain(
        &self,
        database: &mut Database,
        error: Error,
        shape: &Shape,
        batch: &Batch,
        index: usize,
    ) -> Result<Error>;
}

/// A column of a table that is to be made or altered.
pub struct PlannedColumn<'a> {
    pub source: &'a mut Option<ColumnType>,
    pub guess: Guess,
    pub is_key: bool,
}

pub struct Upsert<'a> {
    /// Without its schema.
    pub table: &'a str,
    pub key: Vec<&'a str>,
    /// The key's columns in which a row that exists must be spelled as the record is.
    pub checked: Vec<&'a str>,
    /// The columns that a row which exists takes over. A version comes last.
    pub changed: Vec<&'a str>,
    /// Is set to NULL.
    pub cleared: Option<&'a str>,
    /// Without this condition, the row stays as it is.
    pub only_if: Option<String>,
}

pub struct Load<'a> {
    pub shape: &'a Arc<Shape>,
    pub batch: &'a Arc<Batch>,
    pub records: Range<usize>,
    pub lessons: &'a mut Lessons,
}

/// The faster ways that have not served, and so are not tried again for a while.
#[derive(Default)]
pub struct Lessons {
    pub needs_text: bool,
    /// A key may be taken, so an upsert cannot be sent as an insert.
    pub has_conflicts: bool,
}

/// Some records that were sent together.
pub struct Attempt {
    pub count: usize,
    /// With this, they have to be undone.
    pub refusal: Option<Refusal>,
}
