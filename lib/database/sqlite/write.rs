//! Writing to SQLite. One writer at a time holds the file, so no session has to be marked or ended.

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use super::dialect::DIALECT;
pub use super::types::Sqlite;
use crate::dialect::Dialect;
use crate::session::Database;
use crate::table::Table;
use crate::values::Type;
use crate::write::convert::Given;
use crate::write::declared::DeclaredColumn;
use crate::write::destination::{Capacity, Habits};
use crate::write::keys::MARK;
use crate::write::shape::Shape;
use crate::write::statements::{bare_literal, on_conflict_do};
use crate::write::writer::{Attempt, Load, PlannedColumn, Upsert, Writer};

#[async_trait]
impl Writer for Sqlite {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn habits(&self, column: &DeclaredColumn) -> Habits {
        Habits {
            lacks_booleans: true,
            // Under a type that SQLite does not know, a text that looks like a number becomes one.
            has_only_64_bits: !matches!(column.kind, Type::Text | Type::Bytes | Type::Float)
                && !column.spelling.eq_ignore_ascii_case("ANY"),
            keeps_integers: true,
            keeps_any_type: column.spelling.is_empty() || column.kind == Type::Bytes,
            ..Habits::default()
        }
    }

    fn fit_row(&self, _: &mut [PlannedColumn<'_>]) {}

    async fn capacity(&self, database: &mut Database, table: &Table) -> Result<Capacity> {
        let sql = format!(
            "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = {} COLLATE NOCASE AND sql LIKE '%ON CONFLICT%'",
            DIALECT.text(table.name())
        );
        Ok(Capacity { hides_conflicts: database.text(&sql).await?.is_some(), ..Capacity::default() })
    }

    async fn may_insert(&self, _: &mut Database, _: &Table) -> Result<bool> {
        Ok(true)
    }

    async fn may_make_tables(&self, _: &mut Database) -> Result<bool> {
        Ok(true)
    }

    async fn begin(&self, database: &mut Database) -> Result<()> {
        database.begin().await
    }

    async fn mark_session(&self, _: &mut Database, _: u128) -> Result<()> {
        Ok(())
    }

    fn savepoint(&self) -> &'static str {
        "SAVEPOINT tidepoll"
    }

    async fn end(&self, database: &mut Database, commits: bool, _id: Option<u128>) -> Result<()> {
        if commits { database.commit().await } else { database.rollback().await }
    }

    async fn kill_marked(&self, _: &mut Database, _: u128) -> Result<Option<String>> {
        Ok(None)
    }

    fn checkpoint_migration(&self) -> &'static str {
        include_str!("../../../migrations/sqlite/0001_checkpoints.sql")
    }

    fn upsert_checkpoint(&self, table: &str, row: &str, epoch: &dyn Fn(&str) -> String) -> String {
        format!(
            "INSERT INTO {table} AS stored {row} ON CONFLICT (owner) DO UPDATE SET epoch = {}",
            epoch("stored.epoch")
        )
    }

    fn literal(&self, given: &Given<'_>) -> Result<String> {
        Ok(bare_literal(DIALECT, given))
    }

    fn before_rows(&self) -> &'static str {
        ""
    }

    fn on_conflict(&self, upsert: &Upsert<'_>) -> String {
        on_conflict_do(self, upsert, |value| format!("json_extract('{{}}', '{MARK}' || typeof({value}))"))
    }

    fn exactly(&self, text: &str) -> String {
        format!("{text} COLLATE BINARY")
    }

    /// Any column may hold a number or a time as text. A time orders by its second, and then by the fraction.
    fn ordered(&self, value: &str, column: &DeclaredColumn) -> String {
        if column.kind == Type::Bytes {
            return value.to_owned();
        }
        format!(
            "(CASE WHEN {value} GLOB '[0-9][0-9][0-9][0-9]-*' THEN unixepoch({value}) ELSE CAST({value} AS NUMERIC) END, \
             CASE WHEN {value} GLOB '????-??-?????:??:??.*' THEN CAST(substr({value}, 20) AS REAL) ELSE 0 END)"
        )
    }

    fn make_exact(&self, table: &Table, column: &DeclaredColumn) -> String {
        format!("make table {} and its indexes again without a COLLATE on {}", table.sql, DIALECT.quote(&column.name))
    }

    fn takes_repeated_keys(&self) -> bool {
        true
    }

    fn now(&self) -> &'static str {
        "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"
    }

    async fn load(&self, _: &mut Database, _: Load<'_>) -> Result<Option<Attempt>> {
        Ok(None)
    }

    async fn explain(&self, _: &mut Database, error: Error, _: &Shape, _: &Batch, _: usize) -> Result<Error> {
        Ok(error)
    }
}
