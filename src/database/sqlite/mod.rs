//! SQLite, where each value has a type of its own, whatever its column says.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, Connection as _, Executor, Row, SqlSafeStr, Statement, TypeInfo,
    ValueRef,
};

use super::failure::classify;
use super::{Column, Connection, Dialect, Raw, Role, Rows, Type};
use crate::error::{Error, Result};

pub(super) struct Sqlite(SqliteConnection);

pub(super) async fn connect(path: &Path, role: Role, busy_timeout: Duration) -> Result<Sqlite> {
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
    Ok(Sqlite(options.connect().await.map_err(classify)?))
}

/// What a declared type suggests. A value that is stored otherwise still comes as it is stored.
pub(super) fn type_declared(declared: &str) -> Type {
    let declared = declared.to_ascii_uppercase();
    let says = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if says(&["INT"]) => Type::Number,
        () if declared.is_empty() || says(&["CHAR", "CLOB", "TEXT"]) => Type::Text,
        () if says(&["BLOB"]) => Type::Bytes,
        () if says(&["REAL", "FLOA", "DOUB"]) => Type::Float,
        () if says(&["NUM", "DEC"]) => Type::Number,
        () if says(&["BOOL"]) => Type::Bool,
        () if says(&["DATE", "TIMESTAMP"]) => Type::Timestamp,
        () => Type::Other,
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
impl Connection for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.0.execute(AssertSqlSafe(sql)).await.map_err(classify)?.rows_affected())
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let mut result = self.0.fetch(AssertSqlSafe(sql));
        while let Some(row) = result.try_next().await.map_err(classify)? {
            (0..row.len()).try_for_each(|column| push_value(&row, column, rows)).map_err(classify)?;
            if !rows.end_row() {
                break;
            }
        }
        Ok(())
    }

    async fn columns(&mut self, relation: &str) -> Result<Vec<Column>> {
        let sql = AssertSqlSafe(format!("SELECT * FROM {relation}")).into_sql_str();
        let statement = self.0.prepare(sql).await.map_err(classify)?;
        let column = |column: &sqlx::sqlite::SqliteColumn| {
            let kind = type_declared(column.type_info().name());
            Column::plain(Dialect::Sqlite, column.name(), kind)
        };
        Ok(statement.columns().iter().map(column).collect())
    }

    async fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE").await.map(drop)
    }

    async fn close(self: Box<Self>) {
        let _ = self.0.close().await;
    }
}
