//! Records as SQL. Each function takes as many as fit, and fails only if the first does not.

use std::collections::HashSet;
use std::ops::Range;

use super::convert::Given;
use super::declared::Fill;
use super::destination::TargetColumn;
use super::shape::{Change, Shape};
use super::writer::Writer;
use crate::database::dialect::Dialect;
use crate::error::{Error, Result};
use crate::record::Batch;

const STATEMENT_BYTES: usize = 256 * 1024;

pub struct Statements<'a> {
    pub writer: &'a dyn Writer,
    pub shape: &'a Shape,
    pub batch: &'a Batch,
}

/// Whether a row that exists takes over the record's value for this column.
fn is_changed(column: &TargetColumn) -> bool {
    !column.is_key && column.declared.fill != Fill::Identity
}

/// What follows the rows of an `INSERT`.
pub fn on_conflict(writer: &dyn Writer, shape: &Shape) -> String {
    if shape.change != Change::Upsert {
        return String::new();
    }
    let changed: Vec<&str> =
        shape.columns().filter(|column| is_changed(column)).map(|column| &*column.quoted).collect();
    writer.on_conflict(&shape.destination.quoted_key(), &changed, shape.to_clear())
}

impl Statements<'_> {
    /// The SQL, and how many records it holds.
    pub fn of(&self, records: Range<usize>) -> Result<(String, usize)> {
        match self.shape.change {
            Change::Insert | Change::Upsert => self.insert(records),
            Change::Update => self.update(records),
            Change::Delete => self.delete(records),
        }
    }

    /// Each value of a record as a literal. `None` if it has other fields.
    pub fn literals(&self, index: usize) -> Result<Option<Vec<String>>> {
        let mut literals = Vec::new();
        let fits =
            self.shape.each(self.batch, index, |_, given| self.writer.literal(&given).map(|it| literals.push(it)))?;
        Ok(fits.then_some(literals))
    }

    fn insert(&self, records: Range<usize>) -> Result<(String, usize)> {
        let (shape, mut keys) = (self.shape, HashSet::new());
        let (table, columns) = (&shape.destination.table.sql, shape.column_list());
        let start = format!("INSERT INTO {table} ({columns}){} VALUES ", self.writer.before_rows());
        let may_repeat = shape.change == Change::Insert || self.writer.takes_repeated_keys();
        let records = records.take_while(|index| may_repeat || keys.insert(shape.key_hash(self.batch, *index)));
        self.join(records, start, ",", &on_conflict(self.writer, shape), |literals| format!("({})", literals.join(",")))
    }

    /// A statement for each record. The count of changed rows says whether each found its row.
    fn update(&self, records: Range<usize>) -> Result<(String, usize)> {
        let (shape, destination) = (self.shape, &self.shape.destination);
        // Without a unique key, a record that finds two rows could hide one that finds none.
        let records = records.take(if destination.is_key_unique { usize::MAX } else { 1 });
        let idle =
            destination.columns.iter().find(|column| matches!(column.declared.fill, Fill::Nothing | Fill::Default));
        self.join(records, String::new(), ";", "", |literals| {
            let mut changes = self.pairs(literals, is_changed);
            changes.extend(shape.to_clear().map(|column| format!("{column} = NULL")));
            if changes.is_empty() {
                changes.extend(idle.map(|column| format!("{0} = {0}", column.quoted)));
            }
            format!("UPDATE {} SET {} WHERE {}", destination.table.sql, changes.join(", "), self.condition(literals))
        })
    }

    fn delete(&self, records: Range<usize>) -> Result<(String, usize)> {
        let (destination, table) = (&self.shape.destination, &self.shape.destination.table.sql);
        let start = match self.shape.to_clear() {
            Some(column) => format!("UPDATE {table} SET {column} = {} WHERE {column} IS NULL AND", self.writer.now()),
            None => format!("DELETE FROM {table} WHERE"),
        };
        match destination.quoted_key().as_slice() {
            [only] => self.join(records, format!("{start} {only} IN ("), ",", ")", |literals| literals.concat()),
            _ => self.join(records, String::new(), ";", "", |literals| format!("{start} {}", self.condition(literals))),
        }
    }

    fn condition(&self, literals: &[String]) -> String {
        self.pairs(literals, |column| column.is_key).join(" AND ")
    }

    fn pairs(&self, literals: &[String], is_wanted: fn(&TargetColumn) -> bool) -> Vec<String> {
        let wanted = self.shape.columns().zip(literals).filter(|(column, _)| is_wanted(column));
        wanted.map(|(column, literal)| format!("{} = {literal}", column.quoted)).collect()
    }

    fn join(
        &self,
        records: impl Iterator<Item = usize>,
        mut sql: String,
        between: &str,
        end: &str,
        part: impl Fn(&[String]) -> String,
    ) -> Result<(String, usize)> {
        let (most_bytes, mut count) = (self.shape.destination.capacity.most_statement_bytes.unwrap_or(900 << 20), 0);
        for index in records {
            let part = match self.literals(index) {
                Ok(Some(literals)) => part(&literals),
                Err(error) if count == 0 => return Err(error),
                _ => break,
            };
            let size = sql.len() + between.len() + part.len() + end.len();
            if count == 0 && size > most_bytes {
                return Err(Error::bad_record(
                    "the row is larger than the server takes in one statement (max_allowed_packet)",
                ));
            } else if count > 0 && size > STATEMENT_BYTES.min(most_bytes) {
                break;
            }
            sql.extend([if count == 0 { "" } else { between }, &part]);
            count += 1;
        }
        Ok((sql + end, count))
    }
}

/// `Writer::on_conflict` for the databases that have `ON CONFLICT`.
pub fn on_conflict_do(key: &[&str], changed: &[&str], cleared: Option<&str>) -> String {
    let changes = changed.iter().map(|name| format!("{name} = excluded.{name}"));
    let changes: Vec<String> = changes.chain(cleared.map(|name| format!("{name} = NULL"))).collect();
    let action = if changes.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", changes.join(", ")) };
    format!(" ON CONFLICT ({}) DO {action}", key.join(", "))
}

/// `Writer::literal` for the databases that read a number without quotes as it is written.
pub fn bare_literal(dialect: Dialect, given: &Given<'_>) -> String {
    match given {
        Given::Null => "NULL".into(),
        Given::Bytes(bytes) => dialect.bytes(bytes),
        Given::Text(text) => dialect.text(text),
        Given::Number(number) => number.to_string(),
    }
}
