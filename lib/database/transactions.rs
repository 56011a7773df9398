//! What a database can tell of those who may yet commit a row.
//!
//! A list of open transactions holds every one that was open from before it was asked for until after it was made. It
//! may hold more, which only keeps a watermark from settling for longer.

use std::time::Duration;

use super::table::{Column, Table};

/// What a source reads.
pub struct Polled<'a> {
    /// `None` for a query.
    pub table: Option<&'a Table>,
    /// What follows `FROM`.
    pub relation: &'a str,
    /// The words of a query, among which are the names of its tables.
    pub words: &'a [String],
    /// The watermark, if it is one column.
    pub column: Option<&'a Column>,
    /// That column is a number, and the table's unique key. Any other number may be a time in disguise.
    pub is_key: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// The same for as long as it is open.
    pub id: String,
    /// A later one may have the same `id`, and then only its age tells them apart.
    pub shares_id: bool,
    /// It began no longer ago than this.
    pub age: Option<Duration>,
    /// It may have been listed before under an `id` that starts like this.
    pub formerly: Option<String>,
    /// Names it to a person.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// Open transactions cannot be seen, for this reason.
    Hidden(&'static str),
    /// None can commit below what is visible.
    InOrder,
    /// By this query.
    Listed(String),
    /// By this query, but only once they have written and a standby has replayed that.
    Replayed(String),
}

/// What hands out a column's values: a sequence, or a row version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// As a person would call it, such as `the sequence orders_id_seq`.
    pub name: String,
    /// How the database knows it.
    pub id: String,
    /// A query for a value, and how a value that has been handed out and may settle compares with it.
    pub ceiling: Option<(String, &'static str)>,
    /// Its values are always this many bytes.
    pub width_bytes: Option<usize>,
    /// If sessions take values ahead: how many, and the statement that ends that.
    pub cache: Option<(u64, String)>,
}
