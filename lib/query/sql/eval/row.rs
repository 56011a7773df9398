//! Finds the fields that a query names in each record of a batch. Names match in any case, and an exact match wins.

use std::borrow::Cow;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cell, FieldType, Record, json};
use tidepoll_value::{TextType, Time};

use super::value::Value;
use crate::missing::{no_such_field, not_an_object};

/// A column, and the path inside it.
type FieldPlace<'b> = (usize, Option<&'b str>);

/// The fields that a query reads.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// `a.b` is the field of that name, or else the field `b` inside the field `a`.
    pub names: Vec<String>,
    /// Which of them `ROWTIME` stands for. Without one, it is the time of arrival.
    pub event_time: Option<usize>,
}

/// What an expression can see: a record before its window, and slots after it.
#[derive(Default)]
pub struct Row<'a> {
    pub record: Option<Record<'a>>,
    pub cells: &'a [Cell<'a>],
    /// What the text of each cell stands for.
    pub text_types: &'a [TextType],
    pub slots: &'a [Value<'a>],
    /// The JSON of the first few slots, where many rows share them.
    pub(crate) spelled_slots: &'a [Vec<u8>],
    event_time: Option<usize>,
    arrival: Option<Time>,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn of_slots(slots: &'a [Value<'a>]) -> Self {
        Self { slots, ..Self::default() }
    }

    #[must_use]
    pub fn with_spelled_slots(self, spelled_slots: &'a [Vec<u8>]) -> Self {
        Self { spelled_slots, ..self }
    }

    #[inline]
    pub fn time(&self) -> Result<Option<Time>> {
        self.event_time.map_or(Ok(self.arrival), |field| Value::of(&self.cells[field]).time())
    }
}

pub struct Rows<'b> {
    fields: &'b Fields,
    batch: &'b Batch,
    /// For a table: where each field is.
    columns: Result<Vec<Option<FieldPlace<'b>>>>,
    cells: Vec<Cell<'b>>,
    /// Of the document at hand.
    members: Vec<(Cow<'b, str>, Cell<'b>)>,
    text_types: Vec<TextType>,
    arrival: Time,
}

impl<'b> Rows<'b> {
    pub fn new(fields: &'b Fields, batch: &'b Batch, arrival: Time) -> Self {
        let columns = batch.schema().map_or(Ok(Vec::new()), |schema| {
            let known = schema.names();
            let find =
                |name: &str| schema.position(name).or_else(|| known.iter().position(|it| is_same_name(it, name)));
            let place = |(n, name): (usize, &'b String)| {
                let nested = || name.split_once('.').and_then(|(outer, inner)| Some((find(outer)?, Some(inner))));
                let key = if fields.event_time == Some(n) { "event_time" } else { "query" };
                match find(name).map(|column| (column, None)).or_else(nested) {
                    // A delete holds only its key.
                    None if !schema.may_lack_fields() && !batch.is_deletes() => Err(no_such_field(key, name, known)),
                    place => Ok(place),
                }
            };
            fields.names.iter().enumerate().map(place).collect()
        });
        let record_type = batch.record_type();
        let text_types = fields.names.iter().map(|name| type_at(&record_type, name).text_type()).collect();
        Self {
            fields,
            batch,
            columns,
            cells: vec![Cell::Null; fields.names.len()],
            members: Vec::new(),
            text_types,
            arrival,
        }
    }

    /// The column of a table that holds the field with this place in `Fields::names`.
    pub fn column_of(&self, field: usize) -> Option<usize> {
        match *self.columns.as_ref().ok()?.get(field)? {
            Some((column, None)) => Some(column),
            _ => None,
        }
    }

    fn read_document(&mut self, document: &'b str) -> Result<()> {
        self.members.clear();
        self.members.extend(json::each_member(document).ok_or_else(|| not_an_object("sql"))?);
        for (cell, name) in self.cells.iter_mut().zip(&self.fields.names) {
            *cell = among(&self.members, name);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn row(&mut self, index: usize) -> Result<Row<'_>> {
        let record = self.batch.record(index);
        if let Some(document) = record.document() {
            self.read_document(document)?;
        } else {
            for (cell, place) in self.cells.iter_mut().zip(self.columns.as_ref().map_err(Error::clone)?) {
                let Some((column, path)) = *place else { continue };
                *cell = record.cell(column);
                if let Some(path) = path {
                    *cell = inside(cell, path);
                }
            }
        }
        let (event_time, arrival) = (self.fields.event_time, Some(self.arrival));
        Ok(Row {
            record: Some(record),
            cells: &self.cells,
            text_types: &self.text_types,
            slots: &[],
            spelled_slots: &[],
            event_time,
            arrival,
        })
    }
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other) || (!one.is_ascii() && one.to_lowercase() == other.to_lowercase())
}

/// The type of what a query calls `path` in a record or an object.
pub fn type_at(of: &FieldType, path: &str) -> FieldType {
    let FieldType::Object(object) = of else { return of.field(path).clone() };
    let find = |wanted: &str| {
        let alike = || object.fields.iter().find(|(name, _)| is_same_name(name, wanted)).map(|(_, found)| found);
        object.named(wanted).or_else(alike)
    };
    let nested = || path.split_once('.').and_then(|(outer, inner)| Some(type_at(find(outer)?, inner)));
    find(path).cloned().or_else(nested).unwrap_or_else(|| object.others.clone().unwrap_or(FieldType::Null))
}

/// NULL unless `cell` is an object that has `path`.
pub fn inside<'a>(cell: &Cell<'a>, path: &str) -> Cell<'a> {
    match cell {
        Cell::Json(nested) => json::members(nested).map_or(Cell::Null, |members| among(&members, path)),
        _ => Cell::Null,
    }
}

fn among<'a>(members: &[(Cow<'a, str>, Cell<'a>)], path: &str) -> Cell<'a> {
    let find = |wanted: &str| {
        let exact = members.iter().rfind(|(name, _)| name == wanted);
        exact.or_else(|| members.iter().find(|(name, _)| is_same_name(name, wanted))).map(|(_, cell)| cell)
    };
    let nested = || path.split_once('.').and_then(|(outer, inner)| Some(inside(find(outer)?, inner)));
    find(path).cloned().or_else(nested).unwrap_or(Cell::Null)
}
