//! The table that a sink writes to, as it was when it was last looked at.

use std::collections::HashMap;

use tidepoll_base::error::Result;

use super::declared::DeclaredColumn;
use super::quirk::Quirk;
use crate::table::{Table, find_column, missing_column};

pub struct Destination {
    /// As `Types::name`.
    pub database: &'static str,
    /// Its columns are those of `columns`, in the same order.
    pub table: Table,
    pub columns: Vec<TargetColumn>,
    /// The columns that find a record's row. Empty for an insert.
    pub key: Vec<usize>,
    pub is_key_unique: bool,
    /// The column that says when a row was deleted, if deleted rows stay.
    pub deleted_at: Option<usize>,
    /// Set if a record counts only where it is newer than its row.
    pub version: Option<Version>,
    /// `None` for the default one.
    pub schema: Option<String>,
    /// As `SourceTable::place`.
    pub place: String,
    pub capacity: Capacity,
}

impl Destination {
    pub fn find(&self, name: &str) -> Result<usize> {
        let columns = &self.table.columns;
        find_column(columns, name).ok_or_else(|| missing_column(columns, name, &format!("table {}", self.table.name())))
    }

    pub fn quoted_key(&self) -> Vec<&str> {
        self.key.iter().map(|at| self.columns[*at].quoted.as_str()).collect()
    }
}

/// The column that says which of two records of a key is the newer.
#[derive(Clone, Copy)]
pub struct Version {
    pub column: usize,
    /// A record of the row's own version takes its place too.
    pub takes_equal: bool,
}

pub struct TargetColumn {
    pub declared: DeclaredColumn,
    pub quoted: String,
    pub is_key: bool,
    pub habits: Habits,
}

/// What a column would do to a value if it were sent as it is.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// It refuses a time's offset, or drops it and so names another moment.
    pub drops_offset: bool,
    /// It takes 1 and 0, and not the words.
    pub lacks_booleans: bool,
    /// It holds only whole numbers.
    pub lacks_fractions: bool,
    /// It keeps a number as a 64-bit integer or float.
    pub has_only_64_bits: bool,
    /// It keeps a whole number as one, though it is no column of numbers.
    pub keeps_integers: bool,
    /// It keeps every value with the type that it is given.
    pub keeps_any_type: bool,
    pub bits: Option<Bits>,
    pub quirk: Option<Quirk>,
}

/// How a column of bits reads a value.
#[derive(Clone, Copy)]
pub enum Bits {
    /// A number is its value, and a text its bytes.
    Number,
    /// Each character is a bit, and there are at least so many.
    Digits(usize),
}

/// How rows can be sent to a table.
#[derive(Default)]
pub struct Capacity {
    pub most_statement_bytes: Option<usize>,
    /// The decimals of a second that a column lacks are cut off, and not rounded.
    pub cuts_seconds: bool,
    /// A constraint of SQLite's says `ON CONFLICT`, so it may drop a row without an error.
    pub hides_conflicts: bool,
    /// Set if it can be loaded without statements.
    pub bulk: Option<Bulk>,
}

pub struct Bulk {
    /// The server's number for each column's type, by the column's name.
    pub types: HashMap<String, u32>,
    /// Whether rows may wait in a temporary table.
    pub may_stage: bool,
    pub was_empty: bool,
}
