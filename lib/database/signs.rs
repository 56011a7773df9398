//! What a server can tell of whether a table has changed, without sending its rows.
//!
//! Each answer is one short text. It means nothing by itself, and is only compared with an earlier one.

use super::table::{Column, Table};

/// An expression whose value is a text or NULL.
#[derive(Clone)]
pub struct Question {
    pub expression: String,
    /// The value of `tp_argument` in it. Questions that differ only in this are planned once.
    pub argument: Option<String>,
}

impl From<String> for Question {
    fn from(expression: String) -> Self {
        Self { expression, argument: None }
    }
}

/// The writes to ask about. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    Deletes,
    Updates,
    Inserts,
}

pub trait Signs: Sync {
    /// As `Driver::scheme`.
    fn name(&self) -> &'static str;

    /// What a statement of questions starts with.
    fn preamble(&self) -> &'static str;

    /// Only a hint: it tends to change after `writes` to the table, or else to the tables among a query's `words`.
    /// It may change late, never, or for no reason.
    fn counters(&self, table: Option<&Table>, words: &[String], writes: Writes) -> Option<Question>;

    /// Is NULL unless `definition` and `digest` can be trusted for this table and this user.
    fn is_plain(&self, table: &Table) -> Question;

    /// Changes with the table's columns, indexes and storage. NULL if it cannot be told now.
    fn definition(&self, table: &Table) -> Question;

    /// The number of rows that `FROM …` selects, a slash, and a hash that changes with any of their `columns`.
    fn digest(&self, columns: &[&Column], from: &str) -> Question;
}

/// The number of rows in an answer to `Signs::digest`.
pub fn rows_of(digest: &str) -> Option<u64> {
    digest.split_once('/')?.0.parse().ok()
}
