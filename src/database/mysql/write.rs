//! Writing to MySQL and MariaDB.

use async_trait::async_trait;

use super::dialect::{DIALECT, in_catalog};
pub use super::types::MySql;
use crate::database::dialect::Dialect;
use crate::database::session::Database;
use crate::database::table::Table;
use crate::database::values::Type;
use crate::database::write::convert::Given;
use crate::database::write::declared::DeclaredColumn;
use crate::database::write::destination::{Bits, Capacity, Habits};
use crate::database::write::shape::{Change, Shape};
use crate::database::write::statements::bare_literal;
use crate::database::write::writer::{Attempt, Load, Writer};
use crate::error::{Error, Result};
use crate::record::{Batch, DataType};

/// Shows in the error of an upsert that met another key's row.
const CLASH: &str = "710710";

/// Such a name is one for the whole server.
fn lock(id: u128) -> String {
    format!("CONCAT('tidepoll {id:032x} ', CRC32(COALESCE(DATABASE(), '')))")
}

#[async_trait]
impl Writer for MySql {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn habits(&self, column: &DeclaredColumn) -> Habits {
        Habits {
            drops_offset: matches!(column.kind, Type::Timestamp | Type::Zoned),
            lacks_booleans: true,
            rounds_fractions: matches!(column.column_type.data, DataType::Integer { .. }),
            bits: column.spelling.starts_with("bit(").then_some(Bits::Number),
            ..Habits::default()
        }
    }

    async fn capacity(&self, database: &mut Database, table: &Table) -> Result<Capacity> {
        // Aria says that it has transactions when it means that it survives a crash.
        let sql = format!(
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) \
             WHERE {0} AND transactions <> 'YES' UNION SELECT engine FROM information_schema.tables WHERE {0} AND engine = 'Aria'",
            in_catalog(table)
        );
        if let Some(engine) = database.text(&sql).await? {
            return Err(Error::needs_person(format!("table {} uses {engine}, which cannot roll back", table.name()))
                .with_help(format!("run ALTER TABLE {} ENGINE = InnoDB", table.sql)));
        }
        let packet = database.text("SELECT @@max_allowed_packet").await?.and_then(|bytes| bytes.parse::<usize>().ok());
        Ok(Capacity { most_statement_bytes: packet.map(|bytes| bytes.saturating_sub(16)), bulk: None })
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

    async fn mark_session(&self, database: &mut Database, id: u128) -> Result<()> {
        database.execute(&format!("DO GET_LOCK({}, 5)", lock(id))).await.map(drop)
    }

    fn savepoint(&self) -> &'static str {
        "SAVEPOINT tidepoll"
    }

    async fn end(&self, database: &mut Database, commits: bool, id: Option<u128>) -> Result<()> {
        // The lock is the session's, and another job may have the session next.
        if let Some(id) = id {
            let end = if commits { "COMMIT" } else { "ROLLBACK" };
            database.execute(&format!("{end}; DO RELEASE_LOCK({})", lock(id))).await?;
        }
        if commits { database.commit().await } else { database.rollback().await }
    }

    async fn kill_marked(&self, database: &mut Database, id: u128) -> Result<Option<String>> {
        let holder = database.text(&format!("SELECT NULLIF(IS_USED_LOCK({}), CONNECTION_ID())", lock(id))).await?;
        Ok(holder.and_then(|session| session.parse::<u64>().ok()).map(|session| format!("KILL CONNECTION {session}")))
    }

    fn checkpoint_migration(&self) -> &'static str {
        include_str!("../../../migrations/mysql/0001_checkpoints.sql")
    }

    fn upsert_checkpoint(&self, table: &str, row: &str, epoch: &dyn Fn(&str) -> String) -> String {
        format!("INSERT INTO {table} {row} ON DUPLICATE KEY UPDATE epoch = {}", epoch("epoch"))
    }

    fn literal(&self, given: &Given<'_>) -> Result<String> {
        Ok(bare_literal(DIALECT, given))
    }

    fn before_rows(&self) -> &'static str {
        ""
    }

    fn on_conflict(&self, key: &[&str], changed: &[&str], cleared: Option<&str>) -> String {
        let first = key.first().copied().unwrap_or_default();
        let same: Vec<String> = key.iter().map(|name| format!("{name} <=> VALUES({name})")).collect();
        // An overflow is the one way for an expression to fail, and it must not be a constant.
        let check = format!("IF({}, 1, EXP({CLASH} + ISNULL({first})))", same.join(" AND "));
        let mut changes = vec![format!("{first} = IF({check}, {first}, NULL)")];
        changes.extend(changed.iter().map(|name| format!("{name} = VALUES({name})")));
        changes.extend(cleared.map(|name| format!("{name} = NULL")));
        format!(" ON DUPLICATE KEY UPDATE {}", changes.join(", "))
    }

    fn takes_repeated_keys(&self) -> bool {
        true
    }

    fn now(&self) -> &'static str {
        "NOW(6)"
    }

    async fn load(&self, _: &mut Database, _: Load<'_>) -> Result<Option<Attempt>> {
        Ok(None)
    }

    async fn explain(&self, _: &mut Database, error: Error, shape: &Shape, _: &Batch, _: usize) -> Result<Error> {
        // The servers quote the expression that overflowed, each with brackets of its own.
        let quoted = error.message().split_once("exp(").map(|(_, rest)| rest.trim_start_matches('('));
        if shape.change == Change::Upsert && quoted.is_some_and(|rest| rest.starts_with(CLASH)) {
            return Ok(Error::bad_record("a row with another key has the same value in a unique column"));
        }
        Ok(error)
    }
}
