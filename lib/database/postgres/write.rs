//! Writing to PostgreSQL. Every lock and setting ends with its transaction, as a pooler needs.

use async_trait::async_trait;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::{Batch, DataType};

use super::copy;
use super::dialect::{DIALECT, regclass};
pub use super::types::Postgres;
use crate::dialect::Dialect;
use crate::failure::not_a_record;
use crate::session::Database;
use crate::table::Table;
use crate::values::Type;
use crate::write::convert::Given;
use crate::write::declared::DeclaredColumn;
use crate::write::destination::{Bits, Bulk, Capacity, Habits};
use crate::write::keys::MARK;
use crate::write::quirk::Quirk;
use crate::write::shape::{Change, Shape};
use crate::write::statements::{Statements, on_conflict_do};
use crate::write::writer::{Attempt, Load, PlannedColumn, UNDO, Upsert, Writer};

async fn is_denied(database: &mut Database, question: &str) -> Result<bool> {
    Ok(database.text(question).await?.as_deref() == Some("f"))
}

/// `spelling` is that of a built-in type.
fn quirk(spelling: &str) -> Option<Quirk> {
    let (name, rest) = spelling.split_once('(').unwrap_or((spelling, ""));
    let size = rest.split(')').next().unwrap_or_default();
    match name {
        _ if spelling.ends_with("[]") => None,
        "character" | "bpchar" => Some(Quirk::PadsText),
        "name" => Some(Quirk::CutsText(63)),
        "money" => Some(Quirk::Scale(2)),
        "numeric" => size.split_once(',')?.1.parse().ok().filter(|scale| *scale < 0).map(Quirk::Scale),
        _ if name == "time" || name.starts_with("interval") => size.parse().ok().map(Quirk::Seconds),
        _ => None,
    }
}

#[async_trait]
impl Writer for Postgres {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn habits(&self, column: &DeclaredColumn) -> Habits {
        let bits = match column.spelling.strip_prefix("bit(").and_then(|rest| rest.strip_suffix(')')) {
            Some(width) => width.parse().ok().map(Bits::Digits),
            None => column.spelling.starts_with("bit varying").then_some(Bits::Digits(1)),
        };
        Habits {
            drops_offset: column.kind == Type::Timestamp,
            lacks_fractions: matches!(column.column_type.data, DataType::Integer { .. }),
            bits,
            quirk: column.column_type.native.as_ref().and_then(|native| quirk(native.spelling.as_deref()?)),
            ..Habits::default()
        }
    }

    fn fit_row(&self, _: &mut [PlannedColumn<'_>]) {}

    async fn capacity(&self, database: &mut Database, table: &Table) -> Result<Capacity> {
        // COPY does not go through a view, a rule or row security.
        let sql = format!(
            "SELECT has_database_privilege(current_database(), 'TEMP'), relkind = 'r' AND pg_relation_size(oid) = 0 \
             FROM pg_class WHERE oid = {} AND relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity",
            regclass(table)
        );
        let found = database.rows(&sql).await?.texts().next();
        let Some([may_stage, is_empty]) = found else { return Ok(Capacity::default()) };
        let types = copy::read_types(database, &table.sql).await?;
        let bulk = Bulk { types, may_stage: may_stage == "t", was_empty: is_empty == "t" };
        Ok(Capacity { bulk: Some(bulk), ..Capacity::default() })
    }

    async fn may_insert(&self, database: &mut Database, table: &Table) -> Result<bool> {
        Ok(!is_denied(database, &format!("SELECT has_any_column_privilege({}, 'INSERT')", regclass(table))).await?)
    }

    async fn may_make_tables(&self, database: &mut Database) -> Result<bool> {
        Ok(!is_denied(database, "SELECT COALESCE(has_schema_privilege(current_schema(), 'CREATE'), false)").await?)
    }

    async fn begin(&self, database: &mut Database) -> Result<()> {
        database.begin().await?;
        database.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await.map(drop)
    }

    async fn mark_session(&self, database: &mut Database, id: u128) -> Result<()> {
        database.execute(&format!("SELECT pg_advisory_xact_lock_shared({})", id >> 65)).await.map(drop)
    }

    fn savepoint(&self) -> &'static str {
        "SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT tidepoll"
    }

    async fn end(&self, database: &mut Database, commits: bool, _id: Option<u128>) -> Result<()> {
        if commits { database.commit().await } else { database.rollback().await }
    }

    async fn kill_marked(&self, _: &mut Database, id: u128) -> Result<Option<String>> {
        Ok(Some(format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 \
             AND (classid::int8 << 32 | objid::int8) = {} AND pid <> pg_backend_pid() \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            id >> 65
        )))
    }

    fn checkpoint_migration(&self) -> &'static str {
        include_str!("../../../migrations/postgres/0001_checkpoints.sql")
    }

    fn upsert_checkpoint(&self, table: &str, row: &str, epoch: &dyn Fn(&str) -> String) -> String {
        format!(
            "INSERT INTO {table} AS stored {row} ON CONFLICT (owner) DO UPDATE SET epoch = {}",
            epoch("stored.epoch")
        )
    }

    fn literal(&self, given: &Given<'_>) -> Result<String> {
        match given {
            Given::Null => Ok("NULL".into()),
            Given::Bytes(bytes) => Ok(DIALECT.bytes(bytes)),
            Given::Text(text) if text.contains('\0') => Err(copy::no_nul()),
            // In quotes a number is read as COPY would read it, and is not rounded to a whole one.
            Given::Text(text) | Given::Number(text) => Ok(DIALECT.text(text)),
        }
    }

    fn before_rows(&self) -> &'static str {
        " OVERRIDING SYSTEM VALUE"
    }

    fn on_conflict(&self, upsert: &Upsert<'_>) -> String {
        on_conflict_do(self, upsert, |value| format!("('{MARK}' || left({value}::text, 0))::boolean"))
    }

    fn exactly(&self, text: &str) -> String {
        format!("{text}::text COLLATE \"C\"")
    }

    fn make_exact(&self, table: &Table, column: &DeclaredColumn) -> String {
        format!("run ALTER TABLE {} ALTER {} TYPE text COLLATE \"default\"", table.sql, DIALECT.quote(&column.name))
    }

    fn takes_repeated_keys(&self) -> bool {
        false
    }

    fn now(&self) -> &'static str {
        "statement_timestamp()"
    }

    async fn load(&self, database: &mut Database, load: Load<'_>) -> Result<Option<Attempt>> {
        copy::load(database, self, load).await.map_err(not_a_record)
    }

    /// Only COPY names the column, so each value is tried alone.
    async fn explain(
        &self,
        database: &mut Database,
        error: Error,
        shape: &Shape,
        batch: &Batch,
        index: usize,
    ) -> Result<Error> {
        if shape.change == Change::Insert && shape.destination.capacity.bulk.is_some() {
            return Ok(error);
        }
        let literals = Statements { writer: self, shape, batch }.literals(index)?.unwrap_or_default();
        let columns: Vec<&str> = shape.columns().map(|column| column.declared.name.as_str()).collect();
        for (name, literal) in columns.into_iter().zip(literals) {
            let alone = format!("json_build_object({}, {literal}::text)", DIALECT.text(name));
            let sql = format!("SELECT json_populate_record(NULL::{}, {alone})", shape.destination.table.sql);
            match database.execute(&sql).await {
                Ok(_) => {}
                Err(failure) if failure.class() == Class::Outage => return Err(failure),
                Err(refusal) => {
                    database.execute(UNDO).await.map_err(not_a_record)?;
                    if refusal.message() == error.message() {
                        return Ok(error.at(format!("column \"{name}\"")));
                    }
                }
            }
        }
        Ok(error)
    }
}
