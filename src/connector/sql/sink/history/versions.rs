//! Writes records as versions: reads the latest of each key, closes those that end, and adds the new ones.
//!
//! One run holds no key twice and has one time. Each statement finds its rows by the primary key, so a key with many versions
//! costs no more than a new one.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use chrono::NaiveDateTime;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::write::convert::is_loss;
use tidepoll_database::write::keys::{LooseKeys, MERGED};
use tidepoll_database::write::shape::{Change, Shape};
use tidepoll_database::write::statements::{Statements, too_large};
use tidepoll_database::write::writer::Writer;
use tidepoll_database::{Column, Database, Rows};
use tidepoll_record::{Batch, DataType};

use super::columns::{Period, check_field, read_time, time_after};
use crate::connector::sql::same_value::{Speller, is_same_json};

/// A statement has a condition for each record, and PostgreSQL's time for it grows with the square of their number.
const MOST_RECORDS: usize = 64;
const RUN_BYTES: usize = 1 << 20;
/// What a record adds to a statement besides its values, its key and the names of the table and its columns.
const WORDS_BYTES: usize = 256;

/// A history table, as it was when it was last looked at.
pub struct History {
    pub period: Period,
    /// How each column is read.
    pub readable: Vec<Column>,
    /// The columns that a version takes over from the one before it, if its record lacks them.
    pub lasting: Vec<usize>,
    /// A version that ends at one of these is still the present one, if its record comes.
    pub closed_for_load: Vec<i64>,
}

pub struct Run<'a> {
    history: &'a History,
    writer: &'a dyn Writer,
    shape: &'a Shape,
    batch: &'a Batch,
    /// The place in the table of each of the shape's columns.
    places: Vec<usize>,
    /// The lasting columns that the records lack.
    carried: Vec<&'a str>,
    entries: Vec<Entry>,
}

/// One record.
struct Entry {
    index: usize,
    literals: Vec<String>,
    /// Finds the versions of its key.
    condition: String,
}

/// The latest version of a key.
struct Latest {
    /// Finds it alone.
    condition: String,
    /// When it ended or, if it is open, began.
    time: NaiveDateTime,
    is_open: bool,
    /// It is open, or was closed only for a load.
    is_present: bool,
    likeness: Likeness,
}

/// How a version compares with a record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Same,
    Different,
    /// The table takes its key for the record's, but the source does not.
    OtherKey,
}

impl<'a> Run<'a> {
    /// Takes as many of `records` as fit. `None` if the first is a delete whose key the table cannot hold.
    pub fn new(history: &'a History, of: &Statements<'a>, records: Range<usize>) -> Result<Option<Self>> {
        let (Statements { writer, shape, batch }, table) = (*of, &*of.shape.destination);
        shape.columns().try_for_each(|column| check_field(&column.declared.name))?;
        let places: Vec<usize> = shape.places().collect();
        let carried = history.lasting.iter().filter(|at| !places.contains(at));
        let carried: Vec<&str> = carried.map(|at| table.columns[*at].quoted.as_str()).collect();
        let names_bytes =
            if carried.is_empty() { 0 } else { table.columns.iter().map(|it| 2 * it.quoted.len() + 4).sum() };
        let most_bytes = table.capacity.most_statement_bytes.unwrap_or(usize::MAX);
        let (mut entries, mut keys, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for index in records.take(MOST_RECORDS).take_while(|index| keys.insert(shape.key_hash(batch, *index))) {
            let literals = match of.literals(index) {
                Ok(Some(literals)) => literals,
                Err(error) if entries.is_empty() && shape.change == Change::Delete && is_loss(&error) => {
                    return Ok(None);
                }
                Err(error) if entries.is_empty() => return Err(error),
                _ => break,
            };
            let key = shape.columns().zip(&literals).filter(|(column, _)| column.is_key);
            let pairs: Vec<String> = key.map(|(column, literal)| format!("{} = {literal}", column.quoted)).collect();
            let condition = pairs.join(" AND ");
            bytes += literals.iter().map(|literal| literal.len() + 1).sum::<usize>();
            bytes += 2 * (condition.len() + table.table.sql.len()) + names_bytes + WORDS_BYTES;
            if entries.is_empty() && bytes > most_bytes {
                return Err(too_large());
            } else if !entries.is_empty() && bytes > RUN_BYTES.min(most_bytes / 2) {
                break;
            }
            entries.push(Entry { index, literals, condition });
        }
        Ok(Some(Self { history, writer, shape, batch, places, carried, entries }))
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Writes all its records. After an error of class `BadRecord`, which blames one of them, they have to be undone.
    pub async fn write(&self, database: &mut Database) -> Result<()> {
        let (table, period) = (&*self.shape.destination, self.history.period);
        let (name, to) = (&table.table.sql, &table.columns[period.to].quoted);
        let all_latest = self.latest(database).await?;
        let time = time_after(all_latest.values().map(|latest| latest.time).max());
        let time = period.literal(self.writer, table, time);
        let (mut ended, mut reopened, mut added) = (Vec::new(), Vec::new(), Vec::new());
        let is_delete = self.shape.change == Change::Delete;
        for (at, entry) in self.entries.iter().enumerate() {
            match all_latest.get(&at).filter(|latest| latest.is_present) {
                Some(latest) if is_delete => {
                    ended.extend(Some(latest).filter(|latest| latest.likeness != Likeness::OtherKey));
                }
                None if is_delete => {}
                None => added.push((entry, None)),
                Some(latest) => match latest.likeness {
                    Likeness::OtherKey => return Err(Error::bad_record(MERGED)),
                    Likeness::Same => reopened.extend((!latest.is_open).then_some(latest)),
                    Likeness::Different => {
                        ended.push(latest);
                        added.push((entry, Some(latest)));
                    }
                },
            }
        }
        for (versions, end) in [(&ended, time.as_str()), (&reopened, "NULL")] {
            let is_as_read = |latest: &&Latest| {
                format!("({} AND {to} IS{} NULL)", latest.condition, if latest.is_open { "" } else { " NOT" })
            };
            let among = versions.iter().map(is_as_read).collect::<Vec<_>>().join(" OR ");
            if !versions.is_empty()
                && database.execute(&format!("UPDATE {name} SET {to} = {end} WHERE {among}")).await?
                    != versions.len() as u64
            {
                return Err(Error::outage(format!("someone else has changed a version in table {name} meanwhile")));
            }
        }
        if !added.is_empty() {
            database.execute(&self.insert(&added, &time)).await?;
        }
        Ok(())
    }

    /// Each record comes with the version that it follows, if there is one.
    fn insert(&self, added: &[(&Entry, Option<&Latest>)], time: &str) -> String {
        let table = &*self.shape.destination;
        let (name, from) = (&table.table.sql, &table.columns[self.history.period.from].quoted);
        let (columns, carried, words) = (self.shape.column_list(), self.carried.join(", "), self.writer.before_rows());
        let (mut statements, mut rows) = (Vec::new(), Vec::new());
        for (entry, before) in added {
            let values = entry.literals.join(",");
            match before.filter(|_| !carried.is_empty()) {
                Some(Latest { condition, .. }) => statements.push(format!(
                    "INSERT INTO {name} ({columns}, {from}, {carried}){words} \
                     SELECT {values}, {time}, {carried} FROM {name} WHERE {condition}"
                )),
                None => rows.push(format!("({values},{time})")),
            }
        }
        if !rows.is_empty() {
            statements.push(format!("INSERT INTO {name} ({columns}, {from}){words} VALUES {}", rows.join(",")));
        }
        statements.join("; ")
    }

    /// By the place of each entry whose key has a version.
    async fn latest(&self, database: &mut Database) -> Result<HashMap<usize, Latest>> {
        let (table, Period { from, to }) = (&*self.shape.destination, self.history.period);
        let (name, start) = (&table.table.sql, &table.columns[from].quoted);
        if !self.has_any(database).await? {
            return Ok(HashMap::new());
        }
        let latest_start = |entry: &Entry| format!("(SELECT max({start}) FROM {name} WHERE {})", entry.condition);
        let starts = self.entries.iter().map(latest_start).collect::<Vec<_>>().join(", ");
        let starts = database.rows(&format!("SELECT {starts}")).await?;
        let condition = |(at, entry): (usize, &Entry)| {
            Some((
                at,
                format!("{} AND {start} = {}", entry.condition, self.writer.dialect().text(&starts.text(0, at)?)),
            ))
        };
        let mut conditions: HashMap<usize, String> = self.entries.iter().enumerate().filter_map(condition).collect();
        if conditions.is_empty() {
            return Ok(HashMap::new());
        }
        let cases: String = conditions.iter().map(|(at, condition)| format!(" WHEN {condition} THEN {at}")).collect();
        let among = conditions.values().map(|condition| format!("({condition})")).collect::<Vec<_>>().join(" OR ");
        let read = self.places.iter().chain([&from, &to]).map(|at| self.history.readable[*at].read.as_str());
        let read = read.collect::<Vec<_>>().join(", ");
        let rows =
            database.bulk(&format!("SELECT {read}, CASE{cases} END FROM {name} WHERE {among}"), usize::MAX).await?;
        let (mut found, width, loose) = (HashMap::new(), self.places.len(), LooseKeys::of(self.shape, self.batch));
        for row in 0..rows.len() {
            let at = rows.text(row, width + 2).and_then(|at| at.parse::<usize>().ok());
            let Some((at, condition)) = at.and_then(|at| conditions.remove_entry(&at)) else { continue };
            let end = rows.text(row, width + 1).map(|end| read_time(&end)).transpose()?;
            let time = end.map_or_else(|| read_time(&rows.text(row, width).unwrap_or_default()), Ok)?;
            let is_present =
                end.is_none_or(|end| self.history.closed_for_load.contains(&end.and_utc().timestamp_micros()));
            let likeness = self.compare(self.entries[at].index, &rows, row, &loose)?;
            found.insert(at, Latest { condition, time, is_open: end.is_none(), is_present, likeness });
        }
        // Two records spell one key in different ways, so they are tried apart.
        if conditions.is_empty() {
            Ok(found)
        } else {
            Err(Error::bad_record("the latest version of its key cannot be found"))
        }
    }

    /// A first load finds none, and is spared the other queries.
    async fn has_any(&self, database: &mut Database) -> Result<bool> {
        let table = &*self.shape.destination;
        let ([key], Some(slot)) = (table.key.as_slice(), self.shape.columns().position(|column| column.is_key)) else {
            return Ok(true);
        };
        let keys = self.entries.iter().map(|entry| entry.literals[slot].as_str()).collect::<Vec<_>>().join(",");
        // With the order, PostgreSQL takes the index even where it expects a scan to find a row soon.
        let sql = format!(
            "SELECT 1 FROM {1} WHERE {0} IN ({keys}) ORDER BY {0} LIMIT 1",
            table.columns[*key].quoted, table.table.sql
        );
        Ok(database.text(&sql).await?.is_some())
    }

    /// Compares record `index` with a row that starts with the shape's columns.
    fn compare(&self, index: usize, rows: &Rows, row: usize, loose: &LooseKeys<'_>) -> Result<Likeness> {
        let (table, mut likeness) = (&*self.shape.destination, Likeness::Same);
        self.shape.each(self.batch, index, |slot, given| {
            let (column, speller) = (&table.columns[self.places[slot]], Speller::of(table, self.places[slot]));
            let is_json = || self.batch.column_type(&column.declared.name).is_some_and(|it| it.data == DataType::Json);
            let differs = match (speller.given(&given), speller.stored(rows.get(row, slot))) {
                (Some(ours), Some(theirs)) => ours != theirs && !(is_json() && is_same_json(&ours, &theirs)),
                (ours, theirs) => ours != theirs,
            };
            if differs && loose.checks(column) {
                likeness = Likeness::OtherKey;
            } else if differs && (!column.is_key || loose.shared.iter().any(|it| it.quoted == column.quoted)) {
                likeness = likeness.max(Likeness::Different);
            }
            Ok(())
        })?;
        Ok(likeness)
    }
}
