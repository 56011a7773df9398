//! Records as SQL. Each function takes as many as fit, and fails only if the first does not.

use std::collections::HashSet;
use std::ops::Range;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use super::convert::{Given, is_loss};
use super::declared::Fill;
use super::destination::{TargetColumn, Version};
use super::keys::LooseKeys;
use super::shape::{Change, Shape};
use super::writer::{Upsert, Writer};
use crate::dialect::Dialect;

const STATEMENT_BYTES: usize = 256 * 1024;
/// For a statement that lists its keys twice.
const MOST_CHECKED_KEYS: usize = 200;

#[derive(Clone, Copy)]
pub struct Statements<'a> {
    pub writer: &'a dyn Writer,
    pub shape: &'a Shape,
    pub batch: &'a Batch,
}

/// Whether a row that exists takes over the record's value for this column.
fn is_changed(column: &TargetColumn) -> bool {
    !column.is_key && column.declared.fill != Fill::Identity
}

/// The condition under which a record with the version `new` counts. `row` goes before the name of each of the row's columns.
/// A row that is marked as deleted takes any record, as one that is gone would.
fn is_newer(writer: &dyn Writer, shape: &Shape, row: &str, new: &str) -> Option<String> {
    let Version { column, takes_equal } = shape.destination.version?;
    let column = &shape.destination.columns[column];
    let (old, sign) = (format!("{row}{}", column.quoted), if takes_equal { ">=" } else { ">" });
    let marked = shape.to_clear().map(|marked| format!(" OR {row}{marked} IS NOT NULL")).unwrap_or_default();
    let (new, ordered) = (writer.ordered(new, &column.declared), writer.ordered(&old, &column.declared));
    Some(format!("({old} IS NULL OR {new} {sign} {ordered}{marked})"))
}

pub fn too_large() -> Error {
    Error::bad_record("the row is larger than the server takes in one statement (max_allowed_packet)")
}

fn version_column(shape: &Shape) -> Option<&TargetColumn> {
    Some(&shape.destination.columns[shape.destination.version?.column])
}

fn is_version(shape: &Shape, column: &TargetColumn) -> bool {
    version_column(shape).is_some_and(|version| version.quoted == column.quoted)
}

/// What follows the rows of an `INSERT`.
pub fn on_conflict(writer: &dyn Writer, shape: &Shape, batch: &Batch) -> String {
    if shape.change != Change::Upsert {
        return String::new();
    }
    let loose = LooseKeys::of(shape, batch);
    let mut changed: Vec<_> = shape.columns().filter(|column| is_changed(column)).chain(loose.shared).collect();
    // In MySQL, each assignment sees those before it.
    changed.sort_by_key(|column| is_version(shape, column));
    let table = writer.dialect().quote(shape.destination.table.name());
    let proposed = version_column(shape).map(|column| writer.proposed(&column.quoted));
    writer.on_conflict(&Upsert {
        table: &table,
        only_if: proposed.and_then(|new| is_newer(writer, shape, &format!("{table}."), &new)),
        key: shape.destination.quoted_key(),
        checked: loose.checked.iter().map(|column| &*column.quoted).collect(),
        changed: changed.iter().map(|column| &*column.quoted).collect(),
        cleared: shape.to_clear(),
    })
}

impl Statements<'_> {
    /// The SQL, and how many records it holds.
    pub fn of(&self, records: Range<usize>) -> Result<(String, usize)> {
        match self.shape.change {
            Change::Insert | Change::Upsert => self.insert(records),
            Change::Update => self.update(records),
            Change::Delete => match self.delete(records) {
                // No row has a key that its column cannot hold.
                Err(error) if is_loss(&error) && !self.blames_version(&error) => {
                    Ok((self.writer.dialect().select_value("1"), 1))
                }
                outcome => outcome,
            },
        }
    }

    fn blames_version(&self, error: &Error) -> bool {
        let blames =
            |column: &TargetColumn| error.message().starts_with(&format!("column \"{}\"", column.declared.name));
        version_column(self.shape).is_some_and(blames)
    }

    /// The condition that a record's version is above its row's. `None` if it has none.
    fn is_newer(&self, literals: &[String]) -> Option<String> {
        let new = literals.get(self.shape.version_slot()?).filter(|literal| *literal != "NULL")?;
        is_newer(self.writer, self.shape, "", new)
    }

    /// What an update sets. One that is passed over still finds its row.
    fn assignments(&self, literals: &[String]) -> Vec<String> {
        let Some(is_newer) = self.is_newer(literals) else { return self.pairs(literals, is_changed).collect() };
        let mut changed: Vec<_> = self.shape.columns().zip(literals).filter(|(column, _)| is_changed(column)).collect();
        changed.sort_by_key(|(column, _)| is_version(self.shape, column));
        let assign = |(column, literal): (&TargetColumn, &String)| {
            format!("{0} = CASE WHEN {is_newer} THEN {literal} ELSE {0} END", column.quoted)
        };
        changed.into_iter().map(assign).collect()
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
        let overrides = shape.change == Change::Upsert && shape.destination.capacity.hides_conflicts;
        let policy = if overrides { " OR ABORT" } else { "" };
        let start = format!("INSERT{policy} INTO {table} ({columns}){} VALUES ", self.writer.before_rows());
        let may_repeat = shape.change == Change::Insert || self.writer.takes_repeated_keys();
        let records = records.take_while(|index| may_repeat || keys.insert(shape.key_hash(self.batch, *index)));
        self.join(records, start, ",", &on_conflict(self.writer, shape, self.batch), |literals| {
            format!("({})", literals.join(","))
        })
    }

    /// A statement for each record. The count of changed rows says whether each found its row.
    fn update(&self, records: Range<usize>) -> Result<(String, usize)> {
        let (shape, destination) = (self.shape, &self.shape.destination);
        // Without a unique key, a record that finds two rows could hide one that finds none.
        let records = records.take(if destination.is_key_unique { usize::MAX } else { 1 });
        let loose = LooseKeys::of(shape, self.batch);
        let idle =
            destination.columns.iter().find(|column| matches!(column.declared.fill, Fill::Nothing | Fill::Default));
        self.join(records, String::new(), ";", "", |literals| {
            let mut changes = self.assignments(literals);
            changes.extend(shape.to_clear().map(|column| format!("{column} = NULL")));
            if changes.is_empty() {
                changes.extend(idle.map(|column| format!("{0} = {0}", column.quoted)));
            }
            let condition = self.condition(literals, &loose);
            format!("UPDATE {} SET {} WHERE {condition}", destination.table.sql, changes.join(", "))
        })
    }

    fn delete(&self, records: Range<usize>) -> Result<(String, usize)> {
        let (destination, table) = (&self.shape.destination, &self.shape.destination.table.sql);
        let start = match self.shape.to_clear() {
            Some(column) => format!("UPDATE {table} SET {column} = {} WHERE {column} IS NULL AND", self.writer.now()),
            None => format!("DELETE FROM {table} WHERE"),
        };
        let loose = LooseKeys::of(self.shape, self.batch);
        match destination.quoted_key().as_slice() {
            _ if self.shape.version_slot().is_some() => self.join(records, String::new(), ";", "", |literals| {
                let is_newer = self.is_newer(literals).map(|is_newer| format!(" AND {is_newer}"));
                format!("{start} {}{}", self.condition(literals, &loose), is_newer.unwrap_or_default())
            }),
            [only] if loose.checked.is_empty() => {
                self.join(records, format!("{start} {only} IN ("), ",", ")", |literals| literals.concat())
            }
            // The first list finds the rows by the index.
            [only] => {
                let (list, count) =
                    self.join(records.take(MOST_CHECKED_KEYS), String::new(), ",", "", |it| it.concat())?;
                Ok((format!("{start} {only} IN ({list}) AND {} IN ({list})", self.writer.exactly(only)), count))
            }
            _ => self.join(records, String::new(), ";", "", |literals| {
                format!("{start} {}", self.condition(literals, &loose))
            }),
        }
    }

    fn condition(&self, literals: &[String], loose: &LooseKeys<'_>) -> String {
        let checked = self.shape.columns().zip(literals).filter(|(column, _)| loose.checks(column));
        let checks = checked.map(|(column, literal)| format!("{} = {literal}", self.writer.exactly(&column.quoted)));
        self.pairs(literals, |column| column.is_key).chain(checks).collect::<Vec<_>>().join(" AND ")
    }

    fn pairs(&self, literals: &[String], is_wanted: fn(&TargetColumn) -> bool) -> impl Iterator<Item = String> {
        let wanted = self.shape.columns().zip(literals).filter(move |(column, _)| is_wanted(column));
        wanted.map(|(column, literal)| format!("{} = {literal}", column.quoted))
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
                return Err(too_large());
            } else if count > 0 && size > STATEMENT_BYTES.min(most_bytes) {
                break;
            }
            sql.extend([if count == 0 { "" } else { between }, &part]);
            count += 1;
        }
        Ok((sql + end, count))
    }
}

/// `Writer::on_conflict` for the databases that have `ON CONFLICT`. `fail` makes a condition that fails with
/// `keys::MARK` in its message, out of a column's value, so that it is no constant.
pub fn on_conflict_do(writer: &dyn Writer, upsert: &Upsert<'_>, fail: fn(&str) -> String) -> String {
    let (start, table) = (format!(" ON CONFLICT ({}) DO", upsert.key.join(", ")), upsert.table);
    let changes = upsert.changed.iter().map(|name| format!("{name} = excluded.{name}"));
    let changes = changes.chain(upsert.cleared.map(|name| format!("{name} = NULL"))).collect::<Vec<_>>().join(", ");
    let Some(first) = upsert.checked.first() else {
        let only_if = upsert.only_if.as_ref().map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        return if changes.is_empty() { start + " NOTHING" } else { format!("{start} UPDATE SET {changes}{only_if}") };
    };
    let is_same = |name: &&str| {
        format!("{} = {}", writer.exactly(&format!("{table}.{name}")), writer.exactly(&format!("excluded.{name}")))
    };
    let are_same = upsert.checked.iter().map(is_same).collect::<Vec<_>>().join(" AND ");
    let (goes_on, failure) = (!changes.is_empty(), fail(&format!("excluded.{first}")));
    let changes = if goes_on { changes } else { format!("{first} = excluded.{first}") };
    let goes_on = upsert.only_if.clone().unwrap_or_else(|| goes_on.to_string());
    format!("{start} UPDATE SET {changes} WHERE CASE WHEN {are_same} THEN {goes_on} ELSE {failure} END")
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
