//! SQLite's types. A column's declaration says only what its values are turned into where that loses nothing.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::{ColumnType, DataType, NativeType};

use super::dialect::{DIALECT, type_declared};
use crate::session::Database;
use crate::table::Table;
use crate::values::Type;
use crate::write::declared::{Declaration, Declared, DeclaredColumn, Fill, Types, own_spelling};
use crate::write::guess::Guess;

pub struct Sqlite;

fn data_type(spelling: &str) -> DataType {
    match type_declared(spelling) {
        Type::Number if spelling.to_ascii_uppercase().contains("INT") => DataType::BIGINT,
        Type::Number => DataType::Decimal(None),
        Type::Float => DataType::Float { bits: 64 },
        Type::Bool => DataType::Bool,
        Type::Bytes => DataType::BYTES,
        // A time may be stored as text or as a number.
        _ => DataType::Any,
    }
}

/// SQLite takes any text in quotes as a type, and gives it back without them.
fn is_plain(spelling: &str) -> bool {
    let (name, size) = spelling.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((spelling, ""));
    let keywords = ["AS", "CHECK", "COLLATE", "CONSTRAINT", "DEFAULT", "NOT", "PRIMARY", "REFERENCES", "UNIQUE"];
    name.chars().all(|letter| letter.is_ascii_alphanumeric() || " _".contains(letter))
        && size.chars().all(|letter| letter.is_ascii_digit() || ", ".contains(letter))
        && !name.split(' ').any(|word| keywords.iter().any(|keyword| word.eq_ignore_ascii_case(keyword)))
}

#[async_trait]
impl Types for Sqlite {
    fn name(&self) -> &'static str {
        "sqlite"
    }

    async fn declared(&self, database: &mut Database, table: &Table) -> Result<Declared> {
        let sql = format!(
            "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, hidden > 1, \
             (SELECT file FROM pragma_database_list WHERE name = 'main'), \
             (SELECT min(upper(i.coll)) FROM pragma_index_list({0}) l JOIN pragma_index_xinfo(l.name) i \
             WHERE i.cid = c.cid AND upper(i.coll) <> 'BINARY') FROM pragma_table_xinfo({0}) c WHERE hidden <> 1",
            DIALECT.text(table.name())
        );
        let mut found = Declared { columns: Vec::new(), schema: None, place: String::new() };
        for [name, spelling, is_required, has_default, is_computed, file, collation] in
            database.rows(&sql).await?.texts()
        {
            let native = NativeType {
                database: self.name().into(),
                spelling: is_plain(&spelling).then(|| spelling.clone()),
                loose_collation: Some(collation).filter(|collation| !collation.is_empty()),
                text_type: None,
            };
            let column_type =
                ColumnType { data: data_type(&spelling), is_required: is_required == "1", native: Some(native) };
            let fill = match (&*is_computed, &*has_default) {
                ("1", _) => Fill::Computed,
                (_, "1") => Fill::Default,
                _ => Fill::Nothing,
            };
            found.columns.push(DeclaredColumn { name, kind: type_declared(&spelling), column_type, spelling, fill });
            found.place = format!("{file} {}", table.name().to_ascii_lowercase());
        }
        Ok(found)
    }

    fn declare(&self, source: &ColumnType, _is_key: bool) -> Declaration {
        let spelling = own_spelling(source, self.name()).unwrap_or(match source.data {
            DataType::Bool => "BOOLEAN",
            DataType::Integer { .. } if DataType::BIGINT.holds(&source.data) => "BIGINT",
            // A float keeps 15 digits.
            DataType::Decimal(Some((..=15, _))) => "NUMERIC",
            DataType::Float { .. } => "REAL",
            DataType::Bytes { .. } => "BLOB",
            _ => "TEXT",
        });
        Declaration::new(spelling, data_type(spelling))
    }

    fn declare_guess(&self, guess: Guess, _is_key: bool) -> &'static str {
        match guess {
            Guess::Bool => "BOOLEAN",
            Guess::Integer => "BIGINT",
            Guess::Decimal => "NUMERIC",
            Guess::Nothing | Guess::Long | Guess::Json | Guess::Text => "TEXT",
        }
    }

    fn extends(&self, wider: &str, narrower: &str) -> bool {
        wider == narrower
    }

    fn table_options(&self) -> &'static str {
        ""
    }

    fn most_name_bytes(&self) -> usize {
        usize::MAX
    }

    fn has_schemas(&self) -> bool {
        false
    }

    fn change_type(&self, _: &Table, _: &DeclaredColumn, _: &str) -> Option<String> {
        None
    }

    fn allow_null(&self, _: &Table, _: &DeclaredColumn) -> Option<String> {
        None
    }
}
