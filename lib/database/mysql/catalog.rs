//! What MySQL and MariaDB say of their tables and types.

use std::collections::HashMap;

use sqlx::mysql::{MySqlColumn, MySqlTypeInfo};
use sqlx::{Column as _, TypeInfo};
use tidepoll_base::error::{Class, Result};
use tidepoll_record::TextType;

use super::dialect::{DIALECT, in_catalog, schema_of};
use crate::connection::{Connection, query};
use crate::rows::Rows;
use crate::table::{Column, Identity, Index, Listed, Table, gather_indexes};
use crate::values::Type;

/// No rows if the server refuses, as for want of a privilege.
pub async fn if_allowed(connection: &mut impl Connection, sql: &str) -> Result<Rows> {
    match query(connection, sql).await {
        Err(error) if error.class() != Class::Outage => Ok(Rows::with_budget(0)),
        result => result,
    }
}

pub async fn tables(connection: &mut impl Connection) -> Result<Vec<Listed>> {
    let sql = "SELECT table_schema, table_name, table_schema = DATABASE(), table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') \
         FROM information_schema.tables WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')";
    Ok(Listed::all(&query(connection, sql).await?))
}

/// `my_row_id` is the key that MySQL makes up for a table without one, and is no data of the user's.
pub async fn invisible_columns(connection: &mut impl Connection, table: &Table) -> Result<Vec<Column>> {
    let sql = format!(
        "SELECT column_name FROM information_schema.columns WHERE {} AND LOWER(extra) LIKE '%invisible%' \
         AND NOT (column_name = 'my_row_id' AND extra LIKE '%auto_increment%') ORDER BY ordinal_position",
        in_catalog(table)
    );
    let names: Vec<String> = query(connection, &sql).await?.texts().map(|[name]| DIALECT.quote(&name)).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    connection.query_columns(&format!("SELECT {} FROM {}", names.join(", "), table.sql)).await
}

pub async fn indexes(connection: &mut impl Connection, table: &Table) -> Result<Vec<Index>> {
    let sql = format!(
        "SELECT index_name, column_name, index_name = 'PRIMARY', non_unique = 0, nullable <> 'YES' \
         FROM information_schema.statistics WHERE {} ORDER BY index_name, seq_in_index",
        in_catalog(table)
    );
    Ok(gather_indexes(query(connection, &sql).await?.texts()))
}

/// InnoDB's ID of a table, which only a user with PROCESS may see, and the second in which the server started.
pub async fn identity(connection: &mut impl Connection, table: &Table, is_mariadb: bool) -> Result<Identity> {
    let (tables, status) = match is_mariadb {
        true => ("innodb_sys_tables", "information_schema"),
        false => ("innodb_tables", "performance_schema"),
    };
    let storage = format!(
        "SELECT SUM(table_id) FROM information_schema.{tables} WHERE CAST(SUBSTRING_INDEX(name, '#', 1) AS BINARY) = \
         CAST(CONCAT({}, '/', {}) AS BINARY)",
        schema_of(table),
        DIALECT.text(table.name())
    );
    let server = format!(
        "SELECT CONCAT(@@server_id, '/', UNIX_TIMESTAMP() - variable_value) FROM {status}.global_status \
         WHERE variable_name = 'Uptime'"
    );
    let storage = if_allowed(connection, &storage).await?.first_text();
    Ok(Identity { storage, server: if_allowed(connection, &server).await?.first_text() })
}

pub fn type_of(info: &MySqlTypeInfo) -> Type {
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

/// What the driver does not say of a column: MariaDB's JSON is a LONGTEXT with a check, a SET or UUID looks like any
/// CHAR, and a BIT has no width.
async fn declared(
    connection: &mut impl Connection,
    column: &MySqlColumn,
    tables: &mut HashMap<String, String>,
) -> Result<String> {
    let origin = column.origin();
    let Some(origin) = origin.table_column() else { return Ok(String::new()) };
    if !tables.contains_key(&*origin.table) {
        let path: Vec<String> = origin.table.splitn(2, '.').map(str::to_owned).collect();
        let rows = if_allowed(connection, &format!("SHOW CREATE TABLE {}", DIALECT.quote_path(&path))).await?;
        let [_, definition] = rows.texts().next().unwrap_or_default();
        tables.insert(origin.table.to_string(), definition);
    }
    // The second is the spelling under ANSI_QUOTES.
    let starts = [format!("{} ", DIALECT.quote(&origin.name)), format!("\"{}\" ", origin.name.replace('"', "\"\""))];
    let mut lines = tables[&*origin.table].lines().map(str::trim_start);
    Ok(lines.find_map(|line| starts.iter().find_map(|start| line.strip_prefix(start))).unwrap_or("").into())
}

pub async fn columns(connection: &mut impl Connection, described: &[MySqlColumn]) -> Result<Vec<Column>> {
    let (mut columns, mut tables) = (Vec::new(), HashMap::new());
    for described in described {
        let mut column = Column::plain(DIALECT, described.name(), type_of(described.type_info()));
        let name = described.type_info().name();
        let declared = match column.kind == Type::Text || name == "BIT" {
            true => declared(connection, described, &mut tables).await?,
            false => String::new(),
        };
        // The driver calls a TINYINT(1) by that name.
        column.text_type = (name == "BOOLEAN" || declared.starts_with("bit(1)")).then_some(TextType::Truth);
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
