//! Compares records with a table's rows, by value and not by spelling. It holds 13 bytes for each row.

use std::collections::HashMap;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::parquet::ParquetType;
use tidepoll_record::{Batch, Cell, DataType, Record, Schema, TableBuilder};
use xxhash_rust::xxh3::xxh3_64;

use crate::admit::Flat;
use crate::data::reader::DataFile;
use crate::data::values::delimited;
use crate::data::vectors;
use crate::folder::Folder;
use crate::keys::{KeyHasher, Keys};
use crate::log::actions::Add;
use crate::log::features;
use crate::log::table::Table;
use crate::shape::{Column, Shape, is_same_name};

const MAX_ROWS: usize = 250_000_000;
/// The columns that differ are looked up for so many rows.
const EXPLAINED_ROWS: usize = 100;

pub enum Verdict {
    Missing,
    /// In these columns, as far as they were looked up.
    Different(Vec<String>),
}

/// The hash of a row's key in two halves, and that of its values. Without a key, all three are of its values.
type Fingerprint = [u32; 3];

/// Of one version of the table.
pub struct Comparison {
    folder: Arc<Folder>,
    files: Vec<Add>,
    shape: Shape,
    key: Vec<String>,
    /// Those that are compared, the key's first. `None` until the first records have shown them.
    columns: Option<Vec<Column>>,
    /// Sorted.
    rows: Vec<Fingerprint>,
    is_matched: Vec<bool>,
    explained: usize,
    /// The next file to look through for rows that no record has matched.
    next_file: usize,
}

impl Comparison {
    pub fn new(table: &Table, key: &[String]) -> Result<Self> {
        let (folder, snapshot) = (Arc::clone(&table.folder), table.snapshot());
        let shape = snapshot.map(|it| features::check(it, folder.location(), false)).transpose()?.unwrap_or_default();
        let files = snapshot.iter().flat_map(|it| it.files.values()).cloned().collect();
        let (columns, rows, is_matched) = Default::default();
        Ok(Self { folder, files, shape, key: key.to_vec(), columns, rows, is_matched, explained: 0, next_file: 0 })
    }

    /// Reads the table, unless that has been done. `schema` names the columns to compare, if the records share one.
    fn load(&mut self, schema: Option<&Arc<Schema>>) -> Result<Vec<Column>> {
        if let Some(columns) = &self.columns {
            return Ok(columns.clone());
        }
        let has = |names: &[String], column: &Column| names.iter().any(|name| is_same_name(name, &column.name));
        let key = self.key.iter().map(|name| match self.shape.find(name) {
            Some(at) => self.shape.columns[at].clone(),
            None => Column::new(name, ParquetType::Text),
        });
        let others =
            self.shape.columns.iter().filter(|it| !has(&self.key, it) && schema.is_none_or(|own| has(own.names(), it)));
        let (columns, mut printer): (Vec<Column>, _) = (key.chain(others.cloned()).collect(), Printer::default());
        for add in &self.files {
            DataFile::open(&self.folder, add, &columns)?.read_all(
                &vectors::read(&self.folder, add)?,
                &mut |rows, _| {
                    let prints = rows.records().map(|row| printer.print(&columns, self.key.len(), |at| row.cell(at)));
                    self.rows.extend(prints);
                    match self.rows.len() > MAX_ROWS {
                        true => Err(Error::needs_person(format!("an audit takes at most {MAX_ROWS} rows"))),
                        false => Ok(()),
                    }
                },
            )?;
        }
        self.rows.sort_unstable();
        self.is_matched = vec![false; self.rows.len()];
        Ok(self.columns.insert(columns).clone())
    }

    fn rows_with_key(&self, print: Fingerprint) -> std::ops::Range<usize> {
        self.rows.partition_point(|own| own[..2] < print[..2])..self.rows.partition_point(|own| own[..2] <= print[..2])
    }

    /// The records that the table does not have as they are, by their index.
    pub fn compare(&mut self, batch: &Arc<Batch>) -> Result<Vec<(usize, Verdict)>> {
        let (mut verdicts, mut first, mut printer) = (Vec::new(), 0, Printer::default());
        while first < batch.len() {
            let columns = self.load(batch.schema().filter(|schema| !schema.may_lack_fields()))?;
            let Ok(mut flat) = Flat::of(batch, first) else {
                verdicts.push((first, Verdict::Missing));
                first += 1;
                continue;
            };
            flat.respell(&self.shape);
            let names = flat.schema.names();
            let fields: Vec<_> =
                columns.iter().map(|it| names.iter().position(|name| is_same_name(name, &it.name))).collect();
            let strays: Vec<usize> =
                (0..names.len()).filter(|field| self.shape.find(&names[*field]).is_none()).collect();
            let mut different = Vec::new();
            for (row, record) in flat.table.records().enumerate() {
                let print = printer.print(&columns, self.key.len(), |at| cell_of(record, fields[at]));
                let own = self.rows_with_key(print);
                let mut lacking = strays.iter().filter(|field| record.cell(**field) != Cell::Null).peekable();
                let is_whole = lacking.peek().is_none();
                if self.key.is_empty() {
                    // Of equal rows, those that are matched come first.
                    let free = own.start + self.is_matched[own.clone()].partition_point(|is_matched| *is_matched);
                    match is_whole && free < own.end {
                        true => self.is_matched[free] = true,
                        false => verdicts.push((flat.records.start + row, Verdict::Missing)),
                    }
                } else if own.is_empty() {
                    verdicts.push((flat.records.start + row, Verdict::Missing));
                } else {
                    self.is_matched[own.clone()].fill(true);
                    // A key that the table has twice counts too. Writing its record again leaves one row.
                    if !is_whole || self.rows[own] != [print] {
                        different.push((row, lacking.map(|field| names[*field].clone()).collect()));
                    }
                }
            }
            self.explain(&columns, &flat, &fields, &mut different)?;
            verdicts.extend(
                different.into_iter().map(|(row, names)| (flat.records.start + row, Verdict::Different(names))),
            );
            first = flat.records.end;
        }
        verdicts.sort_by_key(|(index, _)| *index);
        Ok(verdicts)
    }

    /// Adds to the first rows that are `different` the columns in which they are.
    fn explain(
        &mut self,
        columns: &[Column],
        flat: &Flat,
        fields: &[Option<usize>],
        different: &mut [(usize, Vec<String>)],
    ) -> Result<()> {
        let (count, key) = (different.len().min(EXPLAINED_ROWS - self.explained), &columns[..self.key.len()]);
        let key_fields: Option<Vec<usize>> = fields[..key.len()].iter().copied().collect();
        let Some(key_fields) = key_fields.filter(|_| count > 0) else { return Ok(()) };
        self.explained += count;
        let (mut keys, mut hasher, mut sought) = (Keys::new(key.to_vec()), KeyHasher::default(), HashMap::new());
        for (index, (row, _)) in different[..count].iter().enumerate() {
            let record = flat.table.record(*row);
            keys.add(record, &key_fields, None);
            sought.extend(hasher.hash(key, |part| record.cell(key_fields[part])).map(|hash| (hash, index)));
        }
        keys.seal();
        let value = |column: &Column, cell: &Cell<'_>| {
            let mut bytes = Vec::new();
            delimited(&column.kind, cell, &mut bytes).map(|()| bytes)
        };
        for add in &self.files {
            if keys.find_in(&self.folder, add, false)?.matches.is_none() {
                continue;
            }
            DataFile::open(&self.folder, add, columns)?.read_all(
                &vectors::read(&self.folder, add)?,
                &mut |rows, _| {
                    for stored in rows.records() {
                        let Some(index) = hasher.hash(key, |part| stored.cell(part)).and_then(|hash| sought.get(&hash))
                        else {
                            continue;
                        };
                        let (row, names) = &mut different[*index];
                        for (at, column) in columns.iter().enumerate() {
                            let given = cell_of(flat.table.record(*row), fields[at]);
                            if value(column, &given) != value(column, &stored.cell(at)) && !names.contains(&column.name)
                            {
                                names.push(column.name.clone());
                            }
                        }
                    }
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Comes after the last `compare`: how many rows no record has matched.
    pub fn unmatched(&self) -> Option<u64> {
        self.columns.as_ref().map(|_| self.is_matched.iter().filter(|is_matched| !**is_matched).count() as u64)
    }

    /// With a key: those of the rows of some file that no record has matched. `None` when there are no more.
    pub fn extra_keys(&mut self) -> Result<Option<Batch>> {
        let key = self.load(None)?[..self.key.len()].to_vec();
        let types = key.iter().map(|column| plain_type(&column.kind).map(Into::into)).collect();
        let (schema, mut printer) = (Schema::typed(self.key.clone(), types, None), Printer::default());
        while let Some(add) =
            self.files.get(self.next_file).filter(|_| !key.is_empty() && self.is_matched.contains(&false))
        {
            self.next_file += 1;
            let mut extra = TableBuilder::new(Arc::clone(&schema));
            DataFile::open(&self.folder, add, &key)?.read_all(&vectors::read(&self.folder, add)?, &mut |rows, _| {
                for row in rows.records() {
                    let own = self.rows_with_key(printer.print(&key, key.len(), |part| row.cell(part)));
                    if self.is_matched[own].first() == Some(&false) {
                        (0..key.len()).for_each(|part| extra.push_from(row, part));
                        extra.end_record();
                    }
                }
                Ok(())
            })?;
            if extra.len() > 0 {
                return Ok(Some(extra.finish().into_deletes()));
            }
        }
        Ok(None)
    }
}

/// Keeps an empty text from being taken for a null.
fn plain_type(kind: &ParquetType) -> Option<DataType> {
    (*kind == ParquetType::Text).then_some(DataType::TEXT)
}

fn cell_of(record: Record<'_>, field: Option<usize>) -> Cell<'_> {
    field.map_or(Cell::Null, |field| record.cell(field))
}

#[derive(Default)]
struct Printer(Vec<u8>);

impl Printer {
    /// The first `key_parts` of the columns are the key.
    fn print<'a>(&mut self, columns: &[Column], key_parts: usize, cell: impl Fn(usize) -> Cell<'a>) -> Fingerprint {
        self.0.clear();
        let mut key = None;
        for (at, column) in columns.iter().enumerate() {
            if delimited(&column.kind, &cell(at), &mut self.0).is_none() {
                // No stored value has this length.
                self.0.extend([0xff; 4]);
            }
            if at + 1 == key_parts {
                key = Some(xxh3_64(&self.0));
            }
        }
        let values = xxh3_64(&self.0);
        let key = key.unwrap_or(values);
        [(key >> 32) as u32, key as u32, values as u32]
    }
}
