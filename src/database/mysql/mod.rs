//! MySQL and MariaDB, over the text protocol, which keeps zero dates and every digit.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::mysql::{MySqlColumn, MySqlConnectOptions, MySqlConnection, MySqlSslMode, MySqlTypeInfo};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, Connection as _, Executor, Row, SqlSafeStr, Statement, TypeInfo,
};

use super::failure::classify;
use super::target::{names_tls_mode, parse_url};
use super::{Column, Connection, Dialect, Raw, Role, Rows, Type};
use crate::error::{Class, Error, Result};

const PARAMETERS: &[&str] = &["ssl-mode", "sslmode", "ssl-ca", "ssl-cert", "ssl-key", "tls-sni-servername", "socket"];

pub(super) fn options(url: &str, password: Option<&str>, ca_file: Option<&Path>) -> Result<MySqlConnectOptions> {
    let mut options = MySqlConnectOptions::from_url(&parse_url(url, PARAMETERS)?)
        .map_err(|error| Error::setting("url", format!("the url cannot be used: {error}")))?;
    if let Some(password) = password {
        options = options.password(password);
    }
    if let Some(path) = ca_file {
        options = options.ssl_ca(path);
        if !names_tls_mode(url) {
            options = options.ssl_mode(MySqlSslMode::VerifyIdentity);
        }
    }
    // A user's query means here what it means in their own client.
    Ok(options.pipes_as_concat(false).disable_statement_logging())
}

pub(super) struct MySql {
    connection: MySqlConnection,
    is_mariadb: bool,
}

pub(super) async fn connect(options: &MySqlConnectOptions, role: Role, patience: Duration) -> Result<MySql> {
    let mut mysql = MySql { connection: options.connect().await.map_err(classify)?, is_mariadb: false };
    mysql.is_mariadb = mysql.text("SELECT VERSION()", 0).await?.contains("MariaDB");
    let seconds = patience.as_secs().min(1_000_000) + 1;
    let time_limit = match mysql.is_mariadb {
        true => format!("max_statement_time = {seconds}"),
        false => format!("max_execution_time = {seconds}000"),
    };
    // Without strict mode the server changes a value that does not fit, and only warns. Sorting looks
    // no further into a text than max_sort_length, though comparing does.
    let mode = match role {
        Role::Reader => "max_sort_length = GREATEST(@@max_sort_length, 4096)",
        _ => "sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
    };
    let settings = format!(
        "SET autocommit = 1, sql_select_limit = 18446744073709551615, {time_limit}, {mode}; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    );
    mysql.execute(&settings).await?;
    Ok(mysql)
}

fn type_of(info: &MySqlTypeInfo) -> Type {
    // Text with a `_bin` collation goes by a binary name, so the name alone cannot tell.
    if <str as sqlx::Type<sqlx::MySql>>::compatible(info) && info.name() != "ENUM" {
        return Type::Text;
    }
    match info.name().trim_end_matches(" UNSIGNED") {
        "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT" | "DECIMAL" | "YEAR" | "BIT" => {
            Type::Number
        }
        "FLOAT" | "DOUBLE" => Type::Float,
        "DATE" => Type::Date,
        "DATETIME" => Type::Timestamp,
        "TIMESTAMP" => Type::Zoned,
        "JSON" => Type::Json,
        "TIME" | "ENUM" | "SET" | "NULL" => Type::Other,
        _ => Type::Bytes,
    }
}

impl MySql {
    async fn text(&mut self, sql: &str, column: usize) -> Result<String> {
        let mut rows = Rows::with_budget(usize::MAX);
        self.fetch(sql, &mut rows).await?;
        Ok(if rows.is_empty() { String::new() } else { rows.text(0, column).unwrap_or_default().into_owned() })
    }

    /// What the protocol does not say of a text column: MariaDB's JSON is a LONGTEXT with a check,
    /// and a SET or UUID looks like any CHAR.
    async fn declared(&mut self, column: &MySqlColumn, tables: &mut HashMap<String, String>) -> Result<String> {
        let origin = column.origin();
        let Some(origin) = origin.table_column() else { return Ok(String::new()) };
        if !tables.contains_key(&*origin.table) {
            let path: Vec<String> = origin.table.splitn(2, '.').map(str::to_owned).collect();
            let definition =
                match self.text(&format!("SHOW CREATE TABLE {}", Dialect::MySql.quote_path(&path)), 1).await {
                    Err(error) if error.class() != Class::Outage => String::new(),
                    result => result?,
                };
            tables.insert(origin.table.to_string(), definition);
        }
        let start = format!("{} ", Dialect::MySql.quote(&origin.name));
        Ok(tables[&*origin.table].lines().find_map(|line| line.trim_start().strip_prefix(&start)).unwrap_or("").into())
    }
}

#[async_trait]
impl Connection for MySql {
    fn dialect(&self) -> Dialect {
        Dialect::MySql
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.connection.execute(AssertSqlSafe(sql)).await.map_err(classify)?.rows_affected())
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

    async fn columns(&mut self, relation: &str) -> Result<Vec<Column>> {
        // Only outside a derived table do a query's columns say which table they come from.
        let query = relation.strip_prefix('(').and_then(|rest| rest.rsplit_once(')'));
        let sql = query.map_or_else(|| format!("SELECT * FROM {relation}"), |(query, _)| query.to_owned());
        let statement = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await.map_err(classify)?;
        self.connection.clear_cached_statements().await.map_err(classify)?;
        let (mut columns, mut tables) = (Vec::new(), HashMap::new());
        for described in statement.columns() {
            let mut column = Column::plain(Dialect::MySql, described.name(), type_of(described.type_info()));
            let name = described.type_info().name();
            let declared = match column.kind {
                Type::Text => self.declared(described, &mut tables).await?,
                _ => String::new(),
            };
            if name == "BIT" {
                column.read = format!("({} + 0)", column.read);
                column.sort = column.read.clone();
            } else if name == "FLOAT" {
                // Its text is rounded to six digits. The two spellings keep the value that is compared
                // apart from the one that is delivered.
                column.sort = format!("({} + 0e0)", column.read);
                column.read = format!("({} * 1e0)", column.read);
                column.kind = Type::Single;
            } else if name == "ENUM" || declared.starts_with("set(") || declared.starts_with("enum(") {
                // These sort by their place in the definition, but compare as text.
                column.sort = format!("CONCAT({})", column.read);
                column.kind = Type::Other;
            } else if declared.starts_with("longtext") && declared.contains("CHECK (json_valid(") {
                column.kind = Type::Json;
            } else if declared.starts_with("uuid") || declared.starts_with("inet") {
                column.kind = Type::Other;
            }
            columns.push(column);
        }
        Ok(columns)
    }

    async fn begin(&mut self) -> Result<()> {
        self.execute("START TRANSACTION").await.map(drop)
    }

    async fn close(self: Box<Self>) {
        let _ = self.connection.close().await;
    }
}
