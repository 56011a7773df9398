//! Turns records into rows, and says which type a field's column gets and whether a value fits it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Error;
use tidepoll_format::parquet::ParquetType;
use tidepoll_record::{Batch, Cell, DataType, FieldType, Kind, Schema, TableBuilder, json};

use crate::shape::{Shape, storable};

pub const MAX_COLUMNS: usize = 4096;
/// Documents with few fields in common are made a table in several steps.
const MAX_CELLS: usize = 1 << 20;
/// For a decimal without limits, as Spark chooses.
const ANY_DECIMAL: ParquetType = ParquetType::Decimal { precision: 38, scale: 18 };

/// Some records of a batch, as a table.
pub struct Flat {
    pub(crate) table: Arc<Batch>,
    pub(crate) schema: Arc<Schema>,
    /// The records that the table's rows are.
    pub(crate) records: Range<usize>,
}

impl Flat {
    /// Of the records from `first` on, and at least that one, if there is one. The error blames it.
    pub fn of(batch: &Arc<Batch>, first: usize) -> Result<Self, Error> {
        if let Some(schema) = batch.schema() {
            return Ok(Self { table: Arc::clone(batch), schema: Arc::clone(schema), records: 0..batch.len() });
        }
        let (mut names, mut places, mut rows) = (Vec::<String>::new(), HashMap::new(), Vec::new());
        for index in first..batch.len() {
            let Some(members) = batch.record(index).document().and_then(json::members) else {
                if index > first {
                    break;
                }
                return Err(Error::bad_record("only an object can be a row of a Delta table")
                    .with_help("name the value with a `map`: {value: .}"));
            };
            let (known, mut row) = (names.len(), Vec::<(usize, Cell<'_>)>::with_capacity(members.len()));
            for (guess, (name, cell)) in members.into_iter().enumerate() {
                let place = match names.get(guess).is_some_and(|own| *own == name) {
                    true => guess,
                    false => *places.entry(name.to_lowercase()).or_insert(names.len()),
                };
                if place == names.len() {
                    names.push(name.into_owned());
                }
                row.push((place, cell));
            }
            row.sort_by_key(|(place, _)| *place);
            let twice = row.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| twins(&names[pair[0].0]));
            let too_wide = || Error::bad_record(format!("the record has more than {MAX_COLUMNS} fields"));
            match twice.or_else(|| (names.len() > MAX_COLUMNS).then(too_wide)) {
                Some(error) if index == first => return Err(error),
                None if index == first || names.len() * rows.len() < MAX_CELLS => rows.push(row),
                _ => {
                    names.truncate(known);
                    break;
                }
            }
        }
        let (record_type, width) = (batch.record_type(), names.len());
        let types = names.iter().map(|name| record_type.field(name).clone()).collect();
        let schema = Schema::of_messages(names, types, None);
        let (mut table, records) = (TableBuilder::new(Arc::clone(&schema)), first..first + rows.len());
        for row in rows {
            let mut cells = row.into_iter().peekable();
            (0..width)
                .for_each(|at| table.push(&cells.next_if(|(own, _)| *own == at).map_or(Cell::Null, |(_, it)| it)));
            table.end_record();
        }
        Ok(Self { table: Arc::new(table.finish()), schema, records })
    }

    /// The type for a new column. `None` while only values could tell it, and there are none.
    pub(crate) fn new_type(&self, field: usize) -> Option<ParquetType> {
        let own = self.schema.field_type(field);
        declared_type(own).or_else(|| {
            let cells: Vec<_> =
                self.table.records().map(|row| row.cell(field)).filter(|it| *it != Cell::Null).collect();
            match own {
                _ if cells.is_empty() => None,
                FieldType::Fraction => Some(storable(ParquetType::for_fractions(&cells))),
                _ => Some(storable(ParquetType::for_column(own.column(), &cells))),
            }
        })
    }

    /// Respells what a column would otherwise take for another value: a JSON string, and an empty cell of untyped text.
    pub(crate) fn respell(&mut self, shape: &Shape) {
        #[derive(Clone, Copy, PartialEq)]
        enum Respelling {
            None,
            AsJson,
            EmptyAsNull,
        }
        let how = |(field, name): (usize, &String)| {
            let is_text = shape.find(name).is_none_or(|at| shape.columns[at].kind == ParquetType::Text);
            match self.schema.field_type(field) {
                FieldType::Untyped if !is_text || shape.is_partitioned_by(name) => Respelling::EmptyAsNull,
                own if is_text && own.data() == Some(&DataType::Json) => Respelling::AsJson,
                _ => Respelling::None,
            }
        };
        let hows: Vec<Respelling> = self.schema.names().iter().enumerate().map(how).collect();
        if hows.iter().all(|how| *how == Respelling::None) {
            return;
        }
        let mut table =
            TableBuilder::with_capacity(Arc::clone(&self.schema), self.table.len(), self.table.size_bytes());
        for row in self.table.records() {
            for (field, how) in hows.iter().enumerate() {
                match (how, row.kind_and_text(field)) {
                    (Respelling::EmptyAsNull, (Kind::Text, "")) => table.push(&Cell::Null),
                    (Respelling::AsJson, (Kind::Null, "null")) => table.push(&Cell::text("null")),
                    (Respelling::AsJson, (Kind::Text, text)) => {
                        table.push_with(Kind::Text, |out| json::push_string(text, out))
                    }
                    _ => table.push_from(row, field),
                }
            }
            table.end_record();
        }
        self.table = Arc::new(table.finish());
    }

    /// For each of the shape's columns, the field that fills it.
    pub(crate) fn sources(&self, shape: &Shape) -> Result<Vec<Option<usize>>, Error> {
        let mut sources = vec![None; shape.columns.len()];
        for (field, name) in self.schema.names().iter().enumerate() {
            if shape.find(name).is_some_and(|at| sources[at].replace(field).is_some()) {
                return Err(twins(name).with_class(tidepoll_base::error::Class::NeedsPerson));
            }
        }
        Ok(sources)
    }
}

fn twins(name: &str) -> Error {
    Error::bad_record(format!("two fields are named {name:?}, or differ from that only in case, which Delta ignores"))
        .with_help("rename one with a `fields` transform")
}

/// `None` if the values have a say in it.
pub fn declared_type(own: &FieldType) -> Option<ParquetType> {
    let FieldType::Column(column) = own else { return (*own == FieldType::Untyped).then_some(ParquetType::Text) };
    Some(match column.data {
        DataType::Timestamp { digits: 7.. } | DataType::Zoned { digits: 7.. } => return None,
        DataType::Decimal(None) => ANY_DECIMAL,
        DataType::Decimal(_) | DataType::Any => ParquetType::exactly(&column.data).unwrap_or(ParquetType::Text),
        _ => storable(ParquetType::for_column(Some(column), &[])),
    })
}

/// Whether the values of a field may be read as `kind` from their text, and be rounded if that is a float.
pub fn is_read_as(own: &FieldType, kind: &ParquetType) -> bool {
    match (own, kind) {
        (FieldType::Untyped, _) | (_, ParquetType::Bytes) | (FieldType::Fraction, ParquetType::Double) => true,
        (_, ParquetType::Float | ParquetType::Double) => declared_type(own).as_ref() == Some(kind),
        _ => own.column().is_some(),
    }
}

/// The type that a column of `kind` must take for a value that it cannot hold, if there is one.
pub fn other_type(own: &FieldType, kind: &ParquetType, cell: &Cell<'_>) -> Option<ParquetType> {
    let candidates = match (own, kind) {
        (FieldType::Column(_), _) => vec![declared_type(own)?],
        (FieldType::Untyped, _) => return None,
        // JSON does not tell a whole number from a fraction that happens to be one.
        (_, ParquetType::Integer { .. }) => vec![ParquetType::BIGINT, ParquetType::Double, ANY_DECIMAL],
        (_, ParquetType::Double) => vec![ANY_DECIMAL],
        _ => return None,
    };
    candidates.into_iter().find(|other| other != kind && other.holds(cell, own.column().is_some()))
}
