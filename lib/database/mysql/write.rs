//! Writing to MySQL and MariaDB.

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DataType};

use super::dialect::{DIALECT, in_catalog};
use super::refusal::{OTHER_INDEX, OTHER_SPELLING};
use super::row_size;
use super::types::EXACT_COLLATION;
pub use super::types::MySql;
use crate::dialect::Dialect;
use crate::session::Database;
use crate::table::Table;
use crate::values::Type;
use crate::write::convert::Given;
use crate::write::declared::{DeclaredColumn, Types};
use crate::write::destination::{Bits, Capacity, Habits};
use crate::write::quirk::Quirk;
use crate::write::shape::Shape;
use crate::write::statements::bare_literal;
use crate::write::writer::{Attempt, Load, PlannedColumn, Upsert, Writer};

fn quirk(column: &DeclaredColumn) -> Option<Quirk> {
    let has_collation = column.column_type.native.as_ref().is_some_and(|native| native.loose_collation.is_some());
    match (column.spelling.split('(').next()?, &column.column_type.data) {
        ("char", _) => Some(Quirk::TrimsText),
        ("binary", DataType::Bytes { max_bytes }) => max_bytes.map(|length| Quirk::PadsBytes(length as usize)),
        ("year", _) => Some(Quirk::Year),
        ("enum" | "set", _) => Some(Quirk::Members),
        // MariaDB's JSON is text, which keeps every digit.
        ("json", _) if !has_collation => Some(Quirk::JsonFloats),
        (_, DataType::Float { bits: 32 }) => Some(Quirk::ComparesAsDouble),
        _ => None,
    }
}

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
            lacks_fractions: matches!(column.column_type.data, DataType::Integer { .. }),
            bits: column.spelling.starts_with("bit(").then_some(Bits::Number),
            quirk: quirk(column),
            ..Habits::default()
        }
    }

    fn fit_row(&self, columns: &mut [PlannedColumn<'_>]) {
        row_size::fit(columns, |source, is_key| self.declare(source, is_key).data);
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
        let server = database.rows("SELECT @@max_allowed_packet, VERSION()").await?;
        let [packet, version] = server.texts().next().unwrap_or_default();
        let most_statement_bytes = packet.parse::<usize>().ok().map(|bytes| bytes.saturating_sub(16));
        Ok(Capacity { most_statement_bytes, cuts_seconds: version.contains("MariaDB"), ..Capacity::default() })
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
        Ok(match given {
            // Without quotes, a number with an exponent is rounded to a double.
            Given::Number(number) if number.contains(['e', 'E']) => DIALECT.text(number),
            _ => bare_literal(DIALECT, given),
        })
    }

    fn before_rows(&self) -> &'static str {
        ""
    }

    fn on_conflict(&self, upsert: &Upsert<'_>) -> String {
        let first = upsert.key.first().copied().unwrap_or_default();
        // An overflow is the one way for an expression to fail, and it must not be a constant.
        let require = |conditions: Vec<String>, mark: &str, then: &str| {
            format!("IF({}, {then}, EXP({mark} + ISNULL({first})))", conditions.join(" AND "))
        };
        let is_spelled_alike = |name: &&str| format!("CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY)");
        let spelling = match upsert.checked.is_empty() {
            true => "1".to_owned(),
            false => require(upsert.checked.iter().map(is_spelled_alike).collect(), OTHER_SPELLING, "1"),
        };
        let same = upsert.key.iter().map(|name| format!("{name} <=> VALUES({name})")).collect();
        let mut changes = vec![format!("{first} = IF({}, {first}, NULL)", require(same, OTHER_INDEX, &spelling))];
        changes.extend(upsert.changed.iter().map(|name| match &upsert.only_if {
            Some(condition) => format!("{name} = IF({condition}, VALUES({name}), {name})"),
            None => format!("{name} = VALUES({name})"),
        }));
        changes.extend(upsert.cleared.map(|name| format!("{name} = NULL")));
        format!(" ON DUPLICATE KEY UPDATE {}", changes.join(", "))
    }

    fn exactly(&self, text: &str) -> String {
        format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)")
    }

    fn proposed(&self, column: &str) -> String {
        format!("VALUES({column})")
    }

    fn make_exact(&self, table: &Table, column: &DeclaredColumn) -> String {
        let (name, spelling) = (DIALECT.quote(&column.name), &column.spelling);
        let null = if column.column_type.is_required { " NOT NULL" } else { "" };
        format!(
            "run ALTER TABLE {} MODIFY {name} {spelling} CHARACTER SET utf8mb4{EXACT_COLLATION}{null} (on MySQL before 8.0.17, with COLLATE utf8mb4_bin)",
            table.sql
        )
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

    async fn explain(&self, _: &mut Database, error: Error, _: &Shape, _: &Batch, _: usize) -> Result<Error> {
        Ok(error)
    }
}
