//! Takes records into a draft, as far as they fit the table.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::parquet::ParquetType;
use tidepoll_record::{Batch, Cell, DataType, Kind};

use super::state::Draft;
use crate::admit::{Flat, declared_type, is_read_as, other_type};
use crate::keys::Keys;
use crate::shape::{Column, is_same_name};

pub enum Staged {
    /// So many records from the start, and at least one.
    Took(usize),
    /// The first record is bad.
    Rejected(Error),
    /// The first record must wait for the next draft.
    NeedsCommit,
}

/// What the values of one column must be.
struct Check<'a> {
    at: usize,
    column: &'a Column,
    field: Option<usize>,
    is_read_as: bool,
    is_key: bool,
    is_required: bool,
    is_partition: bool,
}

impl Check<'_> {
    #[inline]
    fn passes(&self, cell: &Cell<'_>) -> bool {
        match cell.as_text() {
            None => !self.is_key && !self.is_required,
            Some("") if self.is_partition => false,
            Some(_) => self.column.kind.holds(cell, self.is_read_as),
        }
    }

    fn refusal(&self, cell: &Cell<'_>) -> Error {
        let Column { name, .. } = self.column;
        match cell.as_text() {
            None if self.is_key => no_key(name),
            None => Error::bad_record(format!("column {name:?} of the Delta table takes no null")),
            Some("") if self.is_partition => {
                Error::bad_record(format!("{name:?} is empty text, which a Delta table reads as null in a partition"))
                    .with_help("make it null or another text with a `map`, or partition by another column")
            }
            Some(_) => Error::bad_record(format!(
                "{name:?} has a value that the Delta table's column of type {} cannot hold",
                self.column.type_name()
            ))
            .with_help(
                "fix the value, or `cast` the field; with \"text\", a table that tidepoll has made takes any value",
            ),
        }
    }
}

fn no_key(name: &str) -> Error {
    Error::bad_record(format!("the key {name:?} is null or missing"))
        .with_help("give the record that field, or set the sink's `key` to the fields that tell the rows apart")
}

impl Draft {
    /// With a `key`, a record takes the place of the row that has it, and a delete removes that row. `is_old` says that the records
    /// may have types that their fields no longer have.
    pub fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, key: &[String], is_old: bool) -> Result<Staged> {
        let has_other_key = |keys: &Keys| {
            keys.columns.len() != key.len()
                || keys.columns.iter().zip(key).any(|(own, name)| !is_same_name(&own.name, name))
        };
        if self.keys.as_ref().is_some_and(has_other_key) {
            return Ok(Staged::NeedsCommit);
        }
        let staged = match self.flatten(batch, records.start) {
            Ok(flat) => {
                let rows = records.start - flat.records.start..records.end.min(flat.records.end) - flat.records.start;
                match batch.is_deletes() {
                    true => Some(self.delete(&flat, rows, key)),
                    false => self.add(&flat, rows, key, is_old)?,
                }
            }
            Err(error) if error.class() == Class::BadRecord => Some(Staged::Rejected(error)),
            Err(error) => return Err(error),
        };
        let Some(staged) = staged else { return self.write(batch, records, key, is_old) };
        if let Staged::Took(count) = staged {
            self.rows += count as u64;
        }
        Ok(staged)
    }

    /// For a look at the first records: why one of them would be refused. It writes nothing.
    pub fn try_records(mut self, batch: &Arc<Batch>, key: &[String]) -> Result<Option<Error>> {
        let flat = match self.flatten(batch, 0) {
            Err(error) if error.class() == Class::BadRecord => return Ok(Some(error)),
            flat => flat?,
        };
        let checks = self.checks(&flat, &flat.sources(&self.shape)?, key);
        Ok(first_misfit(&flat, &checks, 0..flat.table.len())
            .and_then(|(_, check, cell)| self.other_type(&flat, check, &cell).is_none().then(|| check.refusal(&cell))))
    }

    fn flatten(&mut self, batch: &Arc<Batch>, first: usize) -> Result<Arc<Flat>> {
        if let Some((last, flat)) = &self.flat
            && Arc::ptr_eq(last, batch)
            && flat.records.contains(&first)
        {
            return Ok(Arc::clone(flat));
        }
        let mut flat = Flat::of(batch, first)?;
        if !batch.is_deletes() {
            self.add_columns(&flat)?;
        }
        flat.respell(&self.shape);
        Ok(Arc::clone(&self.flat.insert((Arc::clone(batch), Arc::new(flat))).1))
    }

    /// `None` if the table lacks one of them.
    fn key_columns(&self, key: &[String]) -> Option<Vec<Column>> {
        key.iter().map(|name| Some(self.shape.columns[self.shape.find(name)?].clone())).collect()
    }

    fn delete(&mut self, flat: &Flat, rows: Range<usize>, key: &[String]) -> Staged {
        let fields = match key_fields(flat, key) {
            Ok(fields) => fields,
            Err(error) => return Staged::Rejected(error),
        };
        let null_in = |row: usize| fields.iter().position(|field| flat.table.record(row).cell(*field) == Cell::Null);
        if let Some(part) = null_in(rows.start) {
            return Staged::Rejected(no_key(&key[part]));
        }
        let rows = rows.start..rows.clone().find(|row| null_in(*row).is_some()).unwrap_or(rows.end);
        // Without the key's columns there is no row to delete.
        if let Some(columns) = self.key_columns(key) {
            let keys = self.keys.get_or_insert_with(|| Keys::new(columns.clone()));
            let read_as = |(field, column): (&usize, &Column)| is_read_as(flat.schema.field_type(*field), &column.kind);
            let read_as: Vec<bool> = fields.iter().zip(&columns).map(read_as).collect();
            for record in rows.clone().map(|row| flat.table.record(row)) {
                if (0..fields.len())
                    .all(|part| may_name(&columns[part].kind, &record.cell(fields[part]), read_as[part]))
                {
                    keys.add(record, &fields, None);
                }
            }
        }
        Staged::Took(rows.len())
    }

    /// `None` if it has changed a column's type, and must be asked again.
    fn add(&mut self, flat: &Flat, rows: Range<usize>, key: &[String], is_old: bool) -> Result<Option<Staged>> {
        let sources = flat.sources(&self.shape)?;
        let (fields, columns) = match (key_fields(flat, key), self.key_columns(key)) {
            (Err(error), _) => return Ok(Some(Staged::Rejected(error))),
            (_, None) => return Ok(Some(Staged::Rejected(no_key(&key.join(", "))))),
            _ if self.shape.columns.is_empty() => {
                let error = Error::bad_record("a record without any value cannot be the first row of a Delta table");
                return Ok(Some(Staged::Rejected(error.with_help("drop it with a `filter`"))));
            }
            (Ok(fields), Some(columns)) => (fields, columns),
        };
        let checks = self.checks(flat, &sources, key);
        let mut change = checks.iter().filter(|_| self.is_own && !is_old).find_map(|check| {
            // Such a value may look like one of the column's type, and be another.
            let own = flat.schema.field_type(check.field?);
            let is_opaque = matches!(own.data(), Some(DataType::Text { .. } | DataType::Bytes { .. }));
            let is_other =
                |kind: &ParquetType| is_opaque && *kind != check.column.kind && check.column.kind != ParquetType::Text;
            Some((check.at, check.is_key, declared_type(own).filter(is_other)?))
        });
        let mut end = rows.end;
        if let Some((row, check, cell)) = first_misfit(flat, &checks, rows.clone()).filter(|_| change.is_none()) {
            end = row;
            if row == rows.start {
                let Some(kind) = self.other_type(flat, check, &cell) else {
                    return Ok(Some(Staged::Rejected(check.refusal(&cell))));
                };
                change = Some((check.at, check.is_key, kind));
            }
        }
        if let Some((at, is_key, kind)) = change {
            if is_key && self.keys.is_some() {
                return Ok(Some(Staged::NeedsCommit));
            }
            return self.retype(&self.shape.columns[at].name.clone(), kind).map(|()| None);
        }
        let mut keys = (!key.is_empty()).then(|| self.keys.get_or_insert_with(|| Keys::new(columns)));
        self.writer.write(&flat.table, &sources, rows.start..end, &mut |row, position| {
            if let Some(keys) = &mut keys {
                keys.add(flat.table.record(row), &fields, Some(position));
            }
        })?;
        Ok(Some(Staged::Took(end - rows.start)))
    }

    fn other_type(&self, flat: &Flat, check: &Check<'_>, cell: &Cell<'_>) -> Option<ParquetType> {
        let is_of_type = self.is_own && !check.column.kind.holds(cell, check.is_read_as);
        other_type(flat.schema.field_type(check.field.filter(|_| is_of_type)?), &check.column.kind, cell)
    }

    /// Of the columns that do not take every value.
    fn checks(&self, flat: &Flat, sources: &[Option<usize>], key: &[String]) -> Vec<Check<'_>> {
        let checks = self.shape.columns.iter().zip(sources).enumerate().map(|(at, (column, field))| Check {
            at,
            column,
            field: *field,
            is_read_as: field.is_some_and(|field| is_read_as(flat.schema.field_type(field), &column.kind)),
            is_key: key.iter().any(|name| is_same_name(name, &column.name)),
            is_required: column.is_required(),
            is_partition: self.shape.is_partitioned_by(&column.name),
        });
        let may_misfit =
            |it: &Check<'_>| it.field.is_some() && (it.is_partition || it.column.kind != ParquetType::Text);
        checks.filter(|it| it.is_key || it.is_required || may_misfit(it)).collect()
    }
}

/// Whether a delete's cell can be the key of a row. The text "7" finds the number 7, but "007" does not, and no number finds the
/// float that it would be rounded to.
fn may_name(kind: &ParquetType, cell: &Cell<'_>, is_read_as: bool) -> bool {
    let Some(text) = cell.as_text() else { return false };
    kind.holds(cell, is_read_as)
        || match kind {
            ParquetType::Integer { .. } => kind.integer(text).is_some_and(|number| number.to_string() == text),
            ParquetType::Float | ParquetType::Double => cell.kind() != Kind::Number,
            _ => true,
        }
}

fn key_fields(flat: &Flat, key: &[String]) -> Result<Vec<usize>> {
    let find =
        |name: &String| flat.schema.names().iter().position(|own| is_same_name(own, name)).ok_or_else(|| no_key(name));
    key.iter().map(find).collect()
}

fn first_misfit<'f, 'c, 'd>(
    flat: &'f Flat,
    checks: &'c [Check<'d>],
    rows: Range<usize>,
) -> Option<(usize, &'c Check<'d>, Cell<'f>)> {
    for row in rows {
        let record = flat.table.record(row);
        for check in checks {
            let cell = check.field.map_or(Cell::Null, |field| record.cell(field));
            if !check.passes(&cell) {
                return Some((row, check, cell));
            }
        }
    }
    None
}
