//! An open SQLite file.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, Connection as _, Executor, Row, SqlSafeStr, Statement, TypeInfo,
    ValueRef,
};
use tidepoll_base::error::{Class, Error, Result};

use super::dialect::{DIALECT, type_declared};
use crate::connection::{Connection, Mode, Pieces, Refusal, no_bulk_load, query, unless_unlisted};
use crate::dialect::Dialect;
use crate::driver::Role;
use crate::failure;
use crate::rows::{Raw, Rows};
use crate::table::{Column, Identity, Index, Listed, Table, gather_indexes};
use crate::transactions::{Counter, OpenTransaction, Polled, Visibility};
use crate::write::{keys, refusal};

const MAX_SCHEMA_READS: usize = 1000;

pub struct SqliteSession {
    connection: SqliteConnection,
}

fn class_of(code: &str) -> Class {
    match code.parse::<u32>().unwrap_or(0) & 0xff {
        // TOOBIG, CONSTRAINT, MISMATCH
        18..=20 => Class::BadRecord,
        // ERROR, PERM, READONLY, CORRUPT, CANTOPEN, NOTADB
        1 | 3 | 8 | 11 | 14 | 26 => Class::NeedsPerson,
        _ => Class::Outage,
    }
}

fn has_schema_changed(error: &sqlx::Error) -> bool {
    // SCHEMA
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "17")
}

fn classify(error: sqlx::Error) -> Error {
    failure::classify(error, |error| Error::new(class_of(&error.code().unwrap_or_default()), error.message()))
}

/// For a statement that may hold records. Only a trigger's message can quote a value.
fn classify_write(error: sqlx::Error) -> Error {
    failure::classify(error, |error| match &*error.code().unwrap_or_default() {
        "1" if error.message().contains(keys::MARK) => Error::bad_record(keys::MERGED),
        // CONSTRAINT_TRIGGER
        "1811" => Error::bad_record(refusal::raised(error.message())),
        code => Error::new(class_of(code), error.message()),
    })
}

impl SqliteSession {
    pub async fn open(path: &Path, role: Role, busy_timeout: Duration) -> Result<Self> {
        if role != Role::Creator && !path.exists() {
            return Err(Error::needs_person("there is no such file")
                .with_help("check the url; a relative path starts at the job file's folder"));
        }
        let options = SqliteConnectOptions::new()
            .filename(path)
            .read_only(role == Role::Reader)
            .create_if_missing(role == Role::Creator)
            // EXTRA also syncs the folder once the journal is gone, without which a commit can be undone.
            .synchronous(SqliteSynchronous::Extra)
            .busy_timeout(busy_timeout.min(Duration::from_secs(86_400)))
            .statement_cache_capacity(0)
            .row_buffer_size(16)
            .disable_statement_logging();
        Ok(Self { connection: options.connect().await.map_err(classify)? })
    }

    async fn describe(&mut self, relation: &str) -> Result<Vec<Column>> {
        let sql = || AssertSqlSafe(format!("SELECT * FROM {relation}")).into_sql_str();
        let mut prepared = self.connection.prepare(sql()).await;
        // For a missing table SQLite reads the schema again only once, which is too little while others make tables.
        for _ in 1..MAX_SCHEMA_READS {
            if !prepared.as_ref().is_err_and(has_schema_changed) {
                break;
            }
            prepared = self.connection.prepare(sql()).await;
        }
        let statement = prepared.map_err(classify)?;
        let column = |column: &sqlx::sqlite::SqliteColumn| {
            let kind = type_declared(column.type_info().name());
            Column::plain(DIALECT, column.name(), kind)
        };
        Ok(statement.columns().iter().map(column).collect())
    }
}

fn push_value(row: &SqliteRow, column: usize, rows: &mut Rows) -> sqlx::Result<()> {
    let value = row.try_get_raw(column)?;
    if value.is_null() {
        rows.push(Raw::Null);
        return Ok(());
    }
    match value.type_info().name() {
        "INTEGER" => {
            rows.push(Raw::Number(itoa::Buffer::new().format(row.try_get_unchecked::<i64, _>(column)?).as_bytes()));
        }
        // SQLite's own text has 15 digits, which is not always the number that it holds.
        "REAL" => rows.push(Raw::Number(format!("{:?}", row.try_get_unchecked::<f64, _>(column)?).as_bytes())),
        "BLOB" => rows.push(Raw::Blob(row.try_get_unchecked(column)?)),
        _ => match row.try_get_unchecked::<&str, _>(column) {
            Ok(text) => rows.push(Raw::Text(text.as_bytes())),
            Err(_) => rows.push(Raw::Text(row.try_get_unchecked(column)?)),
        },
    }
    Ok(())
}

#[async_trait]
impl Connection for SqliteSession {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn is_spent(&self) -> bool {
        false
    }

    async fn set_mode(&mut self, _: Mode) -> Result<()> {
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.connection.execute(AssertSqlSafe(sql)).await.map_err(classify_write)?.rows_affected())
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let mut result = self.connection.fetch(AssertSqlSafe(sql));
        while let Some(row) = result.try_next().await.map_err(classify)? {
            (0..row.len()).try_for_each(|column| push_value(&row, column, rows)).map_err(classify)?;
            if !rows.end_row() {
                break;
            }
        }
        Ok(())
    }

    async fn fetch_bulk(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        self.fetch(sql, rows).await
    }

    async fn copy_in(&mut self, _: &str, _: Pieces) -> Result<Option<Refusal>> {
        Err(no_bulk_load(self.dialect()))
    }

    async fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE").await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT").await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.execute("ROLLBACK").await.map(drop)
    }

    async fn close(self: Box<Self>) {
        let _ = self.connection.close().await;
    }

    async fn tables(&mut self) -> Result<Vec<Listed>> {
        let sql =
            "SELECT '', name, 1, type = 'table' FROM pragma_table_list WHERE name NOT LIKE 'sqlite!_%' ESCAPE '!'";
        Ok(Listed::all(&query(self, sql).await?))
    }

    async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>> {
        let described = self.describe(&DIALECT.quote_path(path)).await;
        match unless_unlisted(self, path, described).await {
            // Another connection may have made the table between the two questions.
            Err(error) if error.class() != Class::Outage => self.describe(&DIALECT.quote_path(path)).await.map(Some),
            found => found,
        }
    }

    async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>> {
        self.describe(&format!("({query}) tp_query")).await
    }

    async fn invisible_columns(&mut self, _: &Table) -> Result<Vec<Column>> {
        Ok(Vec::new())
    }

    async fn has_open_policy(&mut self, _: &Table) -> Result<bool> {
        Ok(false)
    }

    async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        // An INTEGER PRIMARY KEY has no index of its own. Any other primary key may hold NULL.
        let sql = format!(
            "SELECT * FROM (SELECT l.name, i.name, l.origin = 'pk', l.\"unique\", c.\"notnull\" FROM pragma_index_list({0}) l \
             JOIN pragma_index_info(l.name) i LEFT JOIN pragma_table_xinfo({0}) c ON c.cid = i.cid \
             WHERE NOT l.partial ORDER BY l.name, i.seqno) UNION ALL SELECT '', name, 1, 1, 1 FROM pragma_table_info({0}) \
             WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({0}) WHERE origin = 'pk')",
            DIALECT.text(table.name())
        );
        Ok(gather_indexes(query(self, &sql).await?.texts()))
    }

    /// `DELETE FROM` starts the row IDs again, and leaves no trace.
    async fn identity(&mut self, _: &Table) -> Result<Identity> {
        Ok(Identity::default())
    }

    /// There is one writer at a time.
    async fn visibility(&mut self, _: &Polled<'_>, _: Option<&Counter>) -> Result<Visibility> {
        Ok(Visibility::InOrder)
    }

    async fn open_transactions(&mut self, _: &str) -> Result<Option<Vec<OpenTransaction>>> {
        Ok(Some(Vec::new()))
    }

    async fn counter(&mut self, _: &Polled<'_>) -> Result<Option<Counter>> {
        Ok(None)
    }

    async fn warnings(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
