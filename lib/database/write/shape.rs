//! Which field goes into which column. One statement takes a run of records with the same fields, so that a column
//! which a record lacks keeps its default, or its value.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cell, ColumnType, Record};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::convert::{Conversion, Given};
use super::declared::Fill;
use super::destination::{Destination, TargetColumn};
use super::guess::stands_in_for;
use super::version;

/// What a record does to its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert,
    Upsert,
    Update,
    Delete,
}

struct Field {
    /// Among the record's fields.
    place: usize,
    column: usize,
    conversion: Conversion,
}

pub struct Shape {
    pub destination: Arc<Destination>,
    pub change: Change,
    /// All the record's fields.
    names: Vec<String>,
    /// Those that are sent.
    fields: Vec<Field>,
    /// The columns without a field that get NULL.
    nulls: Vec<usize>,
}

impl Shape {
    /// That of record `index`. A field without a column needs a person.
    pub fn of(
        batch: &Batch,
        index: usize,
        destination: &Arc<Destination>,
        change: Change,
        is_exact: bool,
    ) -> Result<Self> {
        let names: Vec<String> =
            fields_of(batch.record(index))?.into_iter().map(|(name, _)| name.into_owned()).collect();
        let (mut fields, mut found) = (Vec::new(), Vec::new());
        let version = destination.version.map(|version| version.column);
        for (place, name) in names.iter().enumerate() {
            let column = match destination.find(name) {
                Ok(column)
                    if change != Change::Delete || destination.key.contains(&column) || version == Some(column) =>
                {
                    column
                }
                Err(missing) if change != Change::Delete => return Err(with_ways_out(missing)),
                _ => continue,
            };
            let target = &destination.columns[column];
            if found.contains(&column) {
                return Err(Error::bad_record(format!("two fields match column \"{}\"", target.declared.name)));
            }
            found.push(column);
            let finds_row = target.is_key && matches!(change, Change::Update | Change::Delete);
            if target.declared.fill != Fill::Computed || finds_row {
                let source = source_type(batch, place, name, target);
                let conversion = Conversion::new(source, target, destination.database, is_exact);
                fields.push(Field { place, column, conversion });
            }
        }
        if let Some(key) = destination.key.iter().find(|key| !found.contains(key)) {
            let name = &destination.columns[*key].declared.name;
            return Err(Error::bad_record(format!("the record lacks the key \"{name}\"")));
        } else if let Some(column) = version.filter(|column| change != Change::Delete && !found.contains(column)) {
            let name = &destination.columns[column].declared.name;
            return Err(Error::bad_record(format!("the record lacks the version \"{name}\"")));
        } else if fields.is_empty() {
            return Err(Error::bad_record("the table computes the column of every field"));
        }
        Ok(Self { destination: Arc::clone(destination), change, names, fields, nulls: Vec::new() })
    }

    /// Has those of `columns` that get no value set to NULL.
    #[must_use]
    pub fn with_nulls(self, columns: &[usize]) -> Self {
        let is_absent = |column: &usize| self.fields.iter().all(|field| field.column != *column);
        Self { nulls: columns.iter().copied().filter(is_absent).collect(), ..self }
    }

    /// The columns that get a value, in the order in which `each` gives them.
    pub fn columns(&self) -> impl Iterator<Item = &TargetColumn> {
        self.places().map(|column| &self.destination.columns[column])
    }

    /// Their places in the table.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|field| field.column).chain(self.nulls.iter().copied())
    }

    /// The place among `columns` of the version, if the records have one.
    pub fn version_slot(&self) -> Option<usize> {
        let version = self.destination.version?;
        self.places().position(|column| column == version.column)
    }

    pub fn column_list(&self) -> String {
        self.columns().map(|column| column.quoted.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Whether some column that could get a value gets none.
    pub fn is_partial(&self) -> bool {
        self.destination.columns.iter().filter(|column| column.declared.fill != Fill::Computed).count()
            > self.fields.len() + self.nulls.len()
    }

    /// The column that says that a row was deleted, unless the records set it themselves.
    pub fn to_clear(&self) -> Option<&str> {
        let column = self.destination.deleted_at.filter(|at| self.fields.iter().all(|field| field.column != *at))?;
        Some(&self.destination.columns[column].quoted)
    }

    /// Gives `take` each value of a record, with its place among `columns`. False if it has other fields.
    #[inline]
    pub fn each<'a>(
        &self,
        batch: &'a Batch,
        index: usize,
        mut take: impl FnMut(usize, Given<'a>) -> Result<()>,
    ) -> Result<bool> {
        let fits = self.each_field(batch, index, &mut take)?;
        if fits {
            (0..self.nulls.len()).try_for_each(|at| take(self.fields.len() + at, Given::Null))?;
        }
        Ok(fits)
    }

    #[inline]
    fn each_field<'a>(
        &self,
        batch: &'a Batch,
        index: usize,
        mut take: impl FnMut(usize, Given<'a>) -> Result<()>,
    ) -> Result<bool> {
        let record = batch.record(index);
        let mut give = |at: usize, field: &Field, cell: Cell<'a>| {
            let column = &self.destination.columns[field.column];
            let given = match cell {
                Cell::Null if field.conversion.is_json() && record.is_json_null(field.place) => {
                    Ok(Given::Text("null".into()))
                }
                cell => field.conversion.apply(cell, column),
            };
            let is_version = self.destination.version.is_some_and(|version| version.column == field.column);
            given
                .and_then(|given| {
                    if is_version {
                        version::check(&given, column, self.change == Change::Delete)?;
                    }
                    take(at, given)
                })
                .map_err(|error| error.at(format!("column \"{}\"", column.declared.name)))
        };
        let mut fields = self.fields.iter().enumerate();
        if batch.schema().is_some() {
            return fields.try_for_each(|(at, field)| give(at, field, record.cell(field.place))).map(|()| true);
        }
        let Some(mut members) = record.fields().filter(|members| members.len() == self.names.len()) else {
            return Ok(false);
        };
        for (at, wanted) in self.names.iter().enumerate() {
            let Some(found) = members[at..].iter().position(|(name, _)| name == wanted) else { return Ok(false) };
            members.swap(at, at + found);
        }
        fields
            .try_for_each(|(at, field)| give(at, field, std::mem::replace(&mut members[field.place].1, Cell::Null)))
            .map(|()| true)
    }

    /// Tells apart the keys of records of this shape, as far as they are spelled apart.
    pub fn key_hash(&self, batch: &Batch, index: usize) -> u64 {
        let record = batch.record(index);
        let key = self.fields.iter().filter(|field| self.destination.columns[field.column].is_key);
        key.fold(0, |hash, field| {
            let cell = match batch.schema() {
                Some(_) => record.cell(field.place),
                None => record.field(&self.names[field.place]).unwrap_or(Cell::Null),
            };
            xxh3_64_with_seed(cell.as_text().unwrap_or("").as_bytes(), hash)
        })
    }

    /// The start of `records` in which no key comes twice.
    pub fn with_distinct_keys(&self, batch: &Batch, records: Range<usize>) -> Range<usize> {
        let mut keys = HashSet::new();
        let count = records.clone().take_while(|index| keys.insert(self.key_hash(batch, *index))).count();
        records.start..records.start + count
    }
}

/// The type by which the field `name`, at `place` in its record, goes into `column`. A column whose type was guessed from
/// values goes on taking them as it did.
pub fn source_type<'b>(batch: &'b Batch, place: usize, name: &str, column: &TargetColumn) -> Option<&'b ColumnType> {
    let source = batch.schema().map_or_else(|| batch.column_type(name), |schema| schema.column_type(place))?;
    let is_guessed = batch.may_meet_guessed_columns() && stands_in_for(&column.declared.column_type.data, &source.data);
    (!is_guessed).then_some(source)
}

fn with_ways_out(missing: Error) -> Error {
    let near = missing.help().unwrap_or("");
    let help = format!("add it, or drop or rename the field with a `fields` transform; {near}");
    missing.with_help(help)
}

pub fn fields_of(record: Record<'_>) -> Result<Vec<(Cow<'_, str>, Cell<'_>)>> {
    record
        .fields()
        .filter(|fields| !fields.is_empty())
        .ok_or_else(|| Error::bad_record("only an object with fields can become a row"))
}
