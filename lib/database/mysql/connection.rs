//! A connection to MySQL or MariaDB.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::mysql::{MySqlColumn, MySqlConnectOptions, MySqlConnection, MySqlDatabaseError};
use sqlx::{AssertSqlSafe, Column as _, Connection as _, Executor, Row, SqlSafeStr, Statement};
use tidepoll_base::error::{Class, Error, Result};

use super::catalog::{self, type_of};
use super::dialect::DIALECT;
use super::refusal::without_values;
use super::{session_settings, transactions};
use crate::connection::{Connection, Mode, Pieces, Refusal, no_bulk_load, query};
use crate::dialect::Dialect;
use crate::driver::Role;
use crate::failure::{self, GRANT_SELECT, class_of_state, classify_login};
use crate::rows::{Raw, Rows};
use crate::table::{Column, Identity, Index, Listed, Table};
use crate::transactions::{Counter, OpenTransaction, Polled, Visibility};
use crate::values::Type;

pub struct MySqlSession {
    connection: MySqlConnection,
    /// Tells its server from any other that this process reaches.
    server: String,
    is_mariadb: bool,
    is_spent: bool,
    lock_wait: Option<Duration>,
}

fn class_of(error: &MySqlDatabaseError) -> Class {
    match error.number() {
        // Too many connections for this user, or a used-up quota.
        1203 | 1226 => Class::Outage,
        // Truncated, no default, a wrong string or number, a failed CHECK, no partition for the value.
        1265 | 1364 | 1366 | 1411 | 1526 | 3819 | 4025 => Class::BadRecord,
        // An ambiguous column, a refused host, mixed collations, a broken view, a generated column.
        1052 | 1130 | 1267 | 1271 | 1356 | 1471 | 1906 | 3105 => Class::NeedsPerson,
        _ => class_of_state(error.code().unwrap_or("")),
    }
}

fn classify(error: sqlx::Error) -> Error {
    if number_of(&error) == Some(1205) {
        return failure::locked("the wait for it has timed out");
    }
    failure::classify(error, |error| {
        Error::new(error.try_downcast_ref().map_or(Class::Outage, class_of), error.message())
    })
}

/// For a statement that may hold records.
fn classify_write(error: sqlx::Error) -> Error {
    let refusal = error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>());
    refusal.and_then(|refusal| without_values(refusal, class_of(refusal))).unwrap_or_else(|| classify(error))
}

fn number_of(error: &sqlx::Error) -> Option<u16> {
    error.as_database_error()?.try_downcast_ref().map(MySqlDatabaseError::number)
}

impl MySqlSession {
    pub async fn open(
        connected: sqlx::Result<MySqlConnection>,
        options: &MySqlConnectOptions,
        role: Role,
        call_timeout: Duration,
    ) -> Result<Self> {
        let server = format!("{}:{} {:?}", options.get_host(), options.get_port(), options.get_socket());
        let connection = connected.map_err(|error| classify_login(error, classify))?;
        let mut mysql = Self { connection, server, is_mariadb: false, is_spent: false, lock_wait: None };
        let sql = "SELECT VERSION(), @@max_sort_length, @@sql_mode, @@explicit_defaults_for_timestamp LIMIT 1";
        let [version, sort_bytes, modes, explicit_timestamps] =
            query(&mut mysql, sql).await?.texts().next().unwrap_or_default();
        mysql.is_mariadb = version.contains("MariaDB");
        let seconds = call_timeout.as_secs().min(1_000_000) + 1;
        let time_limit = match mysql.is_mariadb {
            true => format!("max_statement_time = {seconds}"),
            false => format!("max_execution_time = {seconds}000"),
        };
        // Sorting looks no further into a text than max_sort_length, though comparing does.
        let sort_bytes = sort_bytes.parse().unwrap_or(0_u64).max(if role == Role::Reader { 4096 } else { 1024 });
        let (fixed, mode) = (session_settings::FIXED, session_settings::sql_mode(&modes, role));
        let settings = format!(
            "SET {fixed}, {time_limit}, {mode}, max_sort_length = {sort_bytes}; \
             SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        );
        mysql.execute(&settings).await?;
        if role != Role::Reader
            && explicit_timestamps == "0"
            && let Err(error) = mysql.execute(session_settings::EXPLICIT_TIMESTAMPS).await
        {
            tracing::debug!("a NULL in a TIMESTAMP column is left to the server: {error}");
        }
        if role == Role::Reader
            && !mysql.is_mariadb
            && let Err(error) = mysql.execute(session_settings::FRESH_STATISTICS).await
        {
            tracing::debug!("the server keeps no statistics that could be stale: {error}");
        }
        Ok(mysql)
    }

    async fn describe(&mut self, sql: String) -> sqlx::Result<Vec<MySqlColumn>> {
        let statement = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
        self.connection.clear_cached_statements().await?;
        Ok(statement.columns().to_vec())
    }
}

#[async_trait]
impl Connection for MySqlSession {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn is_spent(&self) -> bool {
        self.is_spent
    }

    async fn set_mode(&mut self, mode: Mode) -> Result<()> {
        if std::mem::replace(&mut self.lock_wait, mode.lock_wait) != mode.lock_wait {
            self.execute(&session_settings::lock_wait(mode.lock_wait)).await?;
        }
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.connection.execute(AssertSqlSafe(sql)).await.map_err(classify_write)?.rows_affected())
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let mut result = self.connection.fetch(AssertSqlSafe(sql));
        let mut binary = Vec::new();
        while let Some(row) = result.try_next().await.map_err(classify)? {
            if binary.is_empty() {
                binary = row.columns().iter().map(|column| type_of(column.type_info()) == Type::Bytes).collect();
            }
            for (column, binary) in binary.iter().enumerate() {
                let bytes: Option<&[u8]> = row.try_get_unchecked(column).map_err(classify)?;
                rows.push(bytes.map_or(Raw::Null, if *binary { Raw::Blob } else { Raw::Text }));
            }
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
        self.execute("START TRANSACTION").await.map(drop)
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
        catalog::tables(self).await
    }

    async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>> {
        match self.describe(format!("SELECT * FROM {}", DIALECT.quote_path(path))).await {
            Ok(described) => catalog::columns(self, &described).await.map(Some),
            // No such database, or table.
            Err(error) if matches!(number_of(&error), Some(1049 | 1146)) => Ok(None),
            Err(error) if matches!(number_of(&error), Some(1044 | 1142 | 1143)) => {
                Err(classify(error).with_help(GRANT_SELECT))
            }
            Err(error) => Err(classify(error)),
        }
    }

    /// Only outside a derived table do a query's columns say which table they come from.
    async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>> {
        let described = self.describe(query.to_owned()).await.map_err(classify)?;
        catalog::columns(self, &described).await
    }

    async fn invisible_columns(&mut self, table: &Table) -> Result<Vec<Column>> {
        catalog::invisible_columns(self, table).await
    }

    async fn has_open_policy(&mut self, _: &Table) -> Result<bool> {
        Ok(false)
    }

    async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        catalog::indexes(self, table).await
    }

    async fn identity(&mut self, table: &Table) -> Result<Identity> {
        let is_mariadb = self.is_mariadb;
        catalog::identity(self, table, is_mariadb).await
    }

    async fn visibility(&mut self, polled: &Polled<'_>, _: Option<&Counter>) -> Result<Visibility> {
        transactions::visibility(self, polled).await
    }

    async fn open_transactions(&mut self, query: &str) -> Result<Option<Vec<OpenTransaction>>> {
        let server = self.server.clone();
        let list = transactions::shared_list(self, server, query).await;
        // It may still hold the snapshot by which it finds itself in the list.
        self.is_spent = list.is_err();
        list
    }

    async fn counter(&mut self, _: &Polled<'_>) -> Result<Option<Counter>> {
        Ok(None)
    }

    async fn warnings(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
