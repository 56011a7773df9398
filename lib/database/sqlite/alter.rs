//! Changing a table of SQLite, which can alter neither a key nor a type. The table is made anew, in one transaction.

use async_trait::async_trait;
use tidepoll_base::error::Result;

use super::dialect::DIALECT;
use super::types::Sqlite;
use crate::session::Database;
use crate::table::Table;
use crate::write::alter::{Alter, Redefinition};
use crate::write::destination::Destination;

/// The words of what someone may have put into a table's definition, beyond its columns' types and its primary key.
const EXTRAS: [&str; 9] =
    ["AS", "AUTOINCREMENT", "CHECK", "COLLATE", "DEFAULT", "REFERENCES", "STRICT", "UNIQUE", "WITHOUT"];

fn has_extras(definition: &str) -> bool {
    let unquoted = definition.split('"').step_by(2);
    let mut words = unquoted.flat_map(|part| part.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    words.any(|word| EXTRAS.iter().any(|extra| word.eq_ignore_ascii_case(extra)))
}

#[async_trait]
impl Alter for Sqlite {
    async fn redefine(
        &self,
        database: &mut Database,
        destination: &Destination,
        change: &Redefinition<'_>,
    ) -> Result<Option<String>> {
        let (table, name) = (&destination.table.sql, DIALECT.text(destination.table.name()));
        // Dropping a table would fire the foreign keys that point to it.
        let sql = format!(
            "SELECT type, sql FROM sqlite_master WHERE tbl_name = {name} COLLATE NOCASE AND sql IS NOT NULL \
             UNION ALL SELECT 'child', '' FROM sqlite_master m JOIN pragma_foreign_key_list(m.name) k \
             WHERE m.type = 'table' AND k.\"table\" = {name} COLLATE NOCASE"
        );
        let mut dependents = String::new();
        for [kind, sql] in database.rows(&sql).await?.texts() {
            match kind.as_str() {
                "index" | "trigger" => dependents += &format!("{sql};\n"),
                "table" if !has_extras(&sql) => {}
                _ => return Ok(None),
            }
        }
        let (mut parts, mut values) = (Vec::new(), Vec::new());
        for target in &destination.columns {
            let (column, new) = (&target.declared, change.type_of(&target.declared));
            let is_freed = change.freed().any(|freed| freed.name == column.name);
            let is_required = change.is_key(column) || (column.column_type.is_required && !is_freed);
            let spelling = new.map_or(&column.spelling, |new| &new.spelling);
            parts.push(format!("{} {spelling}{}", target.quoted, if is_required { " NOT NULL" } else { "" }));
            values.push(if new.is_some_and(|new| new.clears) { "NULL" } else { target.quoted.as_str() });
        }
        parts.extend(change.key_clause(DIALECT));
        Ok(Some(format!(
            "BEGIN IMMEDIATE; CREATE TABLE tidepoll_rows AS SELECT * FROM {table}; DROP TABLE {table}; \
             CREATE TABLE {table} ({}); INSERT INTO {table} SELECT {} FROM tidepoll_rows; DROP TABLE tidepoll_rows; \
             {dependents}COMMIT",
            parts.join(", "),
            values.join(", ")
        )))
    }

    async fn dependent_table(&self, database: &mut Database, table: &Table) -> Result<Option<String>> {
        let sql = format!(
            "SELECT m.name FROM sqlite_master m JOIN pragma_foreign_key_list(m.name) k WHERE m.type = 'table' \
             AND k.\"table\" = {0} COLLATE NOCASE AND m.name <> {0} COLLATE NOCASE \
             AND k.on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT') LIMIT 1",
            DIALECT.text(table.name())
        );
        database.text(&sql).await
    }

    async fn stored_name(&self, _: &mut Database, name: &str) -> Result<String> {
        Ok(name.to_ascii_lowercase())
    }
}
