//! How a database spells names, values and the few statements that differ. No I/O. Whatever goes through here stays data.

use super::rows::Value;
use super::values::Type;

pub type Dialect = &'static Syntax;

/// Each database fills in every field, in its own folder.
pub struct Syntax {
    pub name: &'static str,
    /// What opens and closes a name.
    pub quotes: [char; 2],
    /// What the database makes of a name that is not quoted.
    pub fold: fn(&str) -> String,
    /// A literal that means the same whether or not the server takes `\` as an escape.
    pub text: fn(&str) -> String,
    pub bytes: fn(&[u8]) -> String,
    /// A valid JSON number, to be compared with a column of this type.
    pub number: fn(&str, &Type) -> String,
    /// ISO 8601, to be compared with a column of this type.
    pub time: fn(&str, &Type) -> String,
    /// What follows `ORDER BY …` to skip so many rows and take so many.
    pub limit: fn(usize, usize) -> String,
    /// What follows `SELECT 1` where there is no table.
    pub from_nothing: &'static str,
    /// Whether `(a, b) > (1, 2)` is understood, and read from an index.
    pub compares_rows: bool,
    /// `None` if ours will do.
    pub clock: Option<Clock>,
    /// Selects a list from the first rows of a query, in that query's order: at least so many, if it has them. The flag says
    /// that the list is its columns.
    pub first_rows: fn(&str, &str, usize, bool) -> String,
    /// Where a key of the wrong type is coerced and not refused: what lists the warnings, and that warning's code.
    pub coercion_warning: Option<(&'static str, &'static str)>,
    pub deleting: Deleting,
    pub lexis: Lexis,
    /// Present where each value has a type of its own, whatever its column says.
    pub untyped: Option<Untyped>,
}

pub struct Clock {
    /// The time that a column with a zone would get now, in UTC.
    pub zoned: &'static str,
    /// The time that one without would get. If the database can tell that its clocks go back within two hours, it is
    /// set back already, so that no time settles before it has come for the second time.
    pub local: &'static str,
    /// The decimals of a second that every kind of time column can be compared with.
    pub digits: u16,
}

/// How rows are read so that they are as read when the same transaction deletes them.
pub struct Deleting {
    /// Follows the table's name.
    pub hint: &'static str,
    /// Ends the `SELECT`.
    pub lock: &'static str,
    /// Has the server end the transaction if its client freezes.
    pub idle_limit: Option<&'static str>,
    /// Whether `EXPLAIN DELETE` checks the privilege.
    pub explains: bool,
}

/// What a user's statement may hold beyond the standard's strings, names and comments.
pub struct Lexis {
    /// `#` starts a comment, and `\` escapes in any string.
    pub hash_and_backslash: bool,
    /// `E'…'` and `$tag$…$tag$`.
    pub dollar_strings: bool,
    /// `[name]`.
    pub brackets: bool,
    /// `TOP` limits a query, and a subquery with an order needs it or an `OFFSET`.
    pub top: bool,
}

pub struct Untyped {
    /// Sorts before every other value.
    pub lowest: &'static str,
    /// A stored time as ISO 8601 in UTC with all its digits, or NULL if the value is no time.
    pub sortable_time: fn(&str) -> String,
    /// The date so many days after that of a stored time.
    pub days_later: fn(&str, u32) -> String,
}

impl Syntax {
    pub fn quote(&self, name: &str) -> String {
        let [open, close] = self.quotes;
        format!("{open}{}{close}", name.replace(close, &String::from_iter([close; 2])))
    }

    pub fn quote_path(&self, parts: &[String]) -> String {
        parts.iter().map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub fn fold(&self, name: &str) -> String {
        (self.fold)(name)
    }

    pub fn text(&self, text: &str) -> String {
        (self.text)(text)
    }

    pub fn bytes(&self, bytes: &[u8]) -> String {
        (self.bytes)(bytes)
    }

    /// `value`, to be compared with a column of type `kind`.
    pub fn literal(&self, value: &Value, kind: &Type) -> String {
        match value {
            Value::Null => "NULL".into(),
            Value::Bytes(bytes) => self.bytes(bytes),
            Value::Number(number) => (self.number)(number, kind),
            Value::Text(text) if kind.is_time() => (self.time)(text, kind),
            Value::Text(text) => self.text(text),
        }
    }

    pub fn limit(&self, skip: usize, count: usize) -> String {
        (self.limit)(skip, count)
    }

    pub fn select_value(&self, expression: &str) -> String {
        format!("SELECT {expression}{}", self.from_nothing)
    }

    pub fn select_to_delete(&self, list: &str, table: &str, condition: &str) -> String {
        format!("SELECT {list} FROM {table}{} WHERE {condition}{}", self.deleting.hint, self.deleting.lock)
    }

    /// The type to decode a column's values by. Untyped text stays as it is stored.
    pub fn decoded_as<'a>(&self, kind: &'a Type) -> &'a Type {
        if self.untyped.is_some() { &Type::Text } else { kind }
    }
}

/// The spellings that several databases share.
pub mod common {
    use crate::values::{Type, hex};

    pub fn text(text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    pub fn bytes(bytes: &[u8]) -> String {
        format!("X'{}'", hex(bytes))
    }

    pub fn number(number: &str, _: &Type) -> String {
        if number.starts_with('-') { format!("({number})") } else { number.to_owned() }
    }

    /// An ISO time with a space for its `T`, and no `Z`.
    pub fn spaced(iso: &str) -> String {
        iso.trim_end_matches('Z').replacen('T', " ", 1)
    }

    pub fn limit(skip: usize, count: usize) -> String {
        if skip == 0 { format!("LIMIT {count}") } else { format!("LIMIT {count} OFFSET {skip}") }
    }

    pub fn first_rows(list: &str, query: &str, count: usize, _is_plain: bool) -> String {
        format!("SELECT {list} FROM ({query}) q LIMIT {count}")
    }
}
