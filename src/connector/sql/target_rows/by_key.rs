//! Finds each record's row by its key, since the two ends need not sort alike.

use std::collections::HashMap;
use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_database::values::decode;
use tidepoll_database::write::convert::Given;
use tidepoll_database::{Database, Rows, Spool, not_a_record};
use tidepoll_record::{Batch, Cells, Kind, Schema, SourceTable};

use super::stored::{Field, StoredTable, check_row_count, given_to, hash};
use crate::connector::audit::MismatchKind;
use crate::connector::sql::same_value::is_same_json;

/// SQLite nests at most 1,000 ORs.
const MOST_KEYS: usize = 500;
/// A larger result is asked for again in halves, down to one row.
const MOST_RESULT_BYTES: usize = 8 << 20;

pub struct ByKey {
    /// The keys that the table had before the source was read, and how many pages of them have been looked through.
    keys: Spool,
    pages_done: usize,
    /// The hashes of the keys that the source has. `None` where extra rows are no fault.
    expected: Option<Vec<u64>>,
    keys_per_query: usize,
}

/// A record that its row does not match: its index, how, and the fields that differ.
pub type Unequal = (usize, MismatchKind, Vec<String>);

/// A record whose key the table can hold.
struct Sought<'a> {
    index: usize,
    fields: Vec<Field<'a>>,
    literals: Vec<String>,
    key_hash: u64,
}

impl ByKey {
    pub async fn open(database: &mut Database, table: &StoredTable, counts_extras: bool) -> Result<Self> {
        let keys = database.spool(&table.select(&table.destination.key)).await.map_err(not_a_record)?;
        Ok(Self { keys, pages_done: 0, expected: counts_extras.then(Vec::new), keys_per_query: MOST_KEYS })
    }

    pub fn rows(&self) -> u64 {
        self.keys.rows()
    }

    pub async fn compare(
        &mut self,
        database: &mut Database,
        table: &StoredTable,
        batch: &Batch,
    ) -> Result<Vec<Unequal>> {
        let (mut sought, mut unequal) = (Vec::new(), Vec::new());
        for (index, fields) in table.fields(batch).enumerate() {
            match Sought::new(table, index, fields) {
                Some(record) => sought.push(record),
                None => unequal.push((index, MismatchKind::Missing, Vec::new())),
            }
        }
        if let Some(expected) = &mut self.expected {
            expected.extend(sought.iter().map(|record| record.key_hash));
            check_row_count(expected.len())?;
        }
        let mut left = sought.as_slice();
        while !left.is_empty() {
            let (records, rest) = left.split_at(self.keys_per_query.min(left.len()));
            let columns = columns_of(table, records);
            let rows = match database.bulk(&query(table, &columns, records), MOST_RESULT_BYTES).await {
                Ok(rows) => Some(rows).filter(|rows| !rows.is_over_budget() || records.len() == 1),
                // A key is no value of its column's type.
                Err(error) if error.class() == Class::BadRecord => (records.len() == 1).then(|| Rows::with_budget(0)),
                Err(error) => return Err(error),
            };
            let Some(rows) = rows else {
                self.keys_per_query = records.len() / 2;
                continue;
            };
            if rows.size_bytes() < MOST_RESULT_BYTES / 4 {
                self.keys_per_query = MOST_KEYS.min(self.keys_per_query * 2);
            }
            let by_key: HashMap<u64, usize> = (0..rows.len()).map(|row| (key_hash(table, &rows, row), row)).collect();
            unequal.extend(records.iter().filter_map(|record| {
                let Some(row) = by_key.get(&record.key_hash) else {
                    return Some((record.index, MismatchKind::Missing, Vec::new()));
                };
                let differing = record.fields.iter().filter(|field| differs(table, field, &columns, &rows, *row));
                let names: Vec<String> = differing.map(|field| field.name.to_string()).collect();
                (!names.is_empty()).then_some((record.index, MismatchKind::Different, names))
            }));
            left = rest;
        }
        unequal.sort_by_key(|(index, ..)| *index);
        Ok(unequal)
    }

    /// As `AuditedSink::extras`. `names` are the key's fields.
    pub fn extras(
        &mut self,
        table: &StoredTable,
        names: &[String],
        source: Option<&Arc<SourceTable>>,
    ) -> Result<Option<Batch>> {
        let Some(expected) = &mut self.expected else { return Ok(None) };
        if self.pages_done == 0 {
            expected.sort_unstable();
        }
        let (destination, dialect) = (&table.destination, table.writer.dialect());
        while self.pages_done < self.keys.len() {
            let rows = self.keys.page(self.pages_done)?;
            self.pages_done += 1;
            let (mut cells, mut text, mut count) = (Cells::default(), String::new(), 0);
            for row in (0..rows.len()).filter(|row| expected.binary_search(&key_hash(table, &rows, *row)).is_err()) {
                for (slot, column) in destination.key.iter().enumerate() {
                    text.clear();
                    let kind = decode(rows.get(row, slot), dialect.decoded_as(&table.columns[*column].kind), &mut text);
                    cells.push_with(kind.unwrap_or(Kind::Text), |arena| arena.push_str(&text));
                }
                count += 1;
            }
            if count > 0 {
                let types =
                    destination.key.iter().map(|at| Some(destination.columns[*at].declared.column_type.clone()));
                let schema = Schema::typed(names.to_vec(), types.collect(), source.cloned());
                return Ok(Some(Batch::table(schema, cells, count).into_deletes()));
            }
        }
        Ok(None)
    }
}

impl<'a> Sought<'a> {
    fn new(table: &StoredTable, index: usize, fields: Vec<Field<'a>>) -> Option<Self> {
        let columns = &table.destination.key;
        let key: Vec<&Given<'_>> = columns.iter().map(|column| given_to(&fields, *column)).collect::<Option<_>>()?;
        let literals = key.iter().map(|given| table.writer.literal(given).ok()).collect::<Option<_>>()?;
        let key_hash = hash(columns.iter().zip(key).map(|(column, given)| table.speller(*column).given(given)));
        Some(Self { index, fields, literals, key_hash })
    }
}

/// Of a row that starts with the key's columns.
fn key_hash(table: &StoredTable, rows: &Rows, row: usize) -> u64 {
    let key = table.destination.key.iter().enumerate();
    hash(key.map(|(slot, column)| table.speller(*column).stored(rows.get(row, slot))))
}

/// The key's columns, and then the others that the records have. The table may have more, and large ones.
fn columns_of(table: &StoredTable, records: &[Sought<'_>]) -> Vec<usize> {
    let (destination, mut is_used) = (&table.destination, vec![false; table.columns.len()]);
    for (column, _) in records.iter().flat_map(|record| &record.fields).filter_map(|field| field.written.as_ref()) {
        is_used[*column] = !destination.columns[*column].is_key;
    }
    destination.key.iter().copied().chain((0..is_used.len()).filter(|at| is_used[*at])).collect()
}

fn query(table: &StoredTable, columns: &[usize], records: &[Sought<'_>]) -> String {
    let among = match table.destination.quoted_key().as_slice() {
        [name] => {
            let literals: Vec<&str> = records.iter().map(|record| record.literals[0].as_str()).collect();
            format!("{name} IN ({})", literals.join(", "))
        }
        names => {
            let is_its = |record: &Sought<'_>| {
                let pairs = names.iter().zip(&record.literals).map(|(name, literal)| format!("{name} = {literal}"));
                pairs.collect::<Vec<_>>().join(" AND ")
            };
            records.iter().map(is_its).collect::<Vec<_>>().join(" OR ")
        }
    };
    format!("{} AND ({among})", table.select(columns))
}

/// `columns` are those of `rows`.
fn differs(table: &StoredTable, field: &Field<'_>, columns: &[usize], rows: &Rows, row: usize) -> bool {
    let Some((column, given)) = &field.written else { return true };
    let Some(slot) = columns.iter().position(|selected| selected == column) else { return true };
    let speller = table.speller(*column);
    match (speller.given(given), speller.stored(rows.get(row, slot))) {
        (Some(ours), Some(theirs)) => ours != theirs && !(field.is_json && is_same_json(&ours, &theirs)),
        (ours, theirs) => ours != theirs,
    }
}
