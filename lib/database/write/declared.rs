//! A table's columns as they were declared, and how each database declares new ones.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::{ColumnType, DataType};

use super::guess::Guess;
use crate::session::Database;
use crate::table::Table;
use crate::values::Type;

pub struct Declared {
    pub columns: Vec<DeclaredColumn>,
    /// `None` for the session's default one.
    pub schema: Option<String>,
    /// As `SourceTable::place`.
    pub place: String,
}

#[derive(Clone, Debug)]
pub struct DeclaredColumn {
    pub name: String,
    /// How its values are spelled.
    pub kind: Type,
    pub column_type: ColumnType,
    /// Its type as this database's catalog has it.
    pub spelling: String,
    pub fill: Fill,
}

/// What a column gets from its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Nothing,
    Default,
    /// A number that an insert may override, and an update may not change.
    Identity,
    /// Always its value.
    Computed,
}

/// The type of a column that is to be made.
pub struct Declaration {
    pub spelling: String,
    /// What it will hold.
    pub data: DataType,
}

impl Declaration {
    pub fn new(spelling: impl Into<String>, data: DataType) -> Self {
        Self { spelling: spelling.into(), data }
    }
}

#[async_trait]
pub trait Types: Sync {
    /// As `NativeType::database`. It is stored, so it never changes.
    fn name(&self) -> &'static str;

    /// Includes the columns that `SELECT *` leaves out.
    async fn declared(&self, database: &mut Database, table: &Table) -> Result<Declared>;

    /// The type for a column of a source's: the same if it is of this kind of database, else the nearest.
    fn declare(&self, source: &ColumnType, is_key: bool) -> Declaration;

    /// The widest type of its kind, since later records are yet to be seen.
    fn declare_guess(&self, guess: Guess, is_key: bool) -> &'static str;

    /// For two spellings of `DataType::Other`: whether `wider` takes every value of `narrower`.
    fn extends(&self, wider: &str, narrower: &str) -> bool;

    /// What follows the columns in `CREATE TABLE`.
    fn table_options(&self) -> &'static str;

    /// The longest name of a table or a column that is not cut short.
    fn most_name_bytes(&self) -> usize;

    /// Whether a database's tables are kept in schemas.
    fn has_schemas(&self) -> bool;

    /// `None` where a column's type cannot be changed.
    fn change_type(&self, table: &Table, column: &DeclaredColumn, spelling: &str) -> Option<String>;

    /// `None` where a column cannot be made nullable.
    fn allow_null(&self, table: &Table, column: &DeclaredColumn) -> Option<String>;
}

/// How `source` is declared, if it is a column of the kind of database that `name` names.
pub fn own_spelling<'a>(source: &'a ColumnType, name: &str) -> Option<&'a str> {
    source.native.as_ref().filter(|native| native.database == name)?.spelling.as_deref()
}

/// The nearest type where only the spelling of the values is known, as for a query's result.
pub fn data_type_of(kind: &Type) -> DataType {
    match kind {
        Type::Bool => DataType::Bool,
        Type::Number => DataType::Decimal(None),
        Type::Float => DataType::Float { bits: 64 },
        Type::Single => DataType::Float { bits: 32 },
        Type::Date => DataType::Date,
        Type::Timestamp => DataType::Timestamp { digits: 6 },
        Type::Zoned => DataType::Zoned { digits: 6 },
        Type::Bytes => DataType::BYTES,
        Type::Json => DataType::Json,
        Type::Array(item, _) => DataType::Array(data_type_of(item).into()),
        Type::Text => DataType::TEXT,
        Type::Other => DataType::Other,
    }
}
