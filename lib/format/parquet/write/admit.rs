//! Holds records to the columns of a sink's files.
//!
//! A value that its own declared type cannot hold makes a bad record. One that only differs from earlier ones is not the
//! record's fault, so it blocks the job until a `cast` says what the field is.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cell, Cells, DataType, FieldType, Kind, Schema, Span, json};

use super::columns::{SinkColumns, Twin};
use super::conflict::{WRITE_ANEW, after_only_nulls, conflict, twins, warn_of_new_type};
use super::rows::Rows;
use super::stored::ParquetType;
use crate::limits::MAX_COLUMNS;
use crate::parquet::source_type::SourceType;
use crate::writing::Stop;

/// Documents with few fields in common would make a table of more cells. They are admitted in several steps.
const MAX_TABLE_CELLS: usize = 1 << 20;

pub struct Admitted {
    pub rows: Rows,
    /// How many records they are, from the start of the range.
    pub count: usize,
    /// `FileFull` asks that all files under way end, because a type or a name is to change.
    pub stop: Option<Stop>,
}

enum Refusal {
    Stop(Stop),
    Conflict(Error),
}

fn rejected(message: impl std::fmt::Display, help: &str) -> Refusal {
    Refusal::Stop(Stop::Rejected(Error::bad_record(message).with_help(help)))
}

/// A field of the records at hand.
struct Field {
    /// Its index among the known columns.
    column: usize,
    source: Option<SourceType>,
    /// Whether that type comes from the job's transforms, and not from a database or a Parquet file.
    is_from_job: bool,
    /// Whether the column is made for that type.
    is_declared: bool,
    may_be_fraction: bool,
}

struct Admission<'a> {
    columns: &'a mut SinkColumns,
    batch: &'a Batch,
    /// Types are chosen from these records.
    sample: Range<usize>,
    /// Their values by field, if they are documents.
    sample_values: OnceCell<HashMap<Cow<'a, str>, Vec<Cell<'a>>>>,
    fields: Vec<Field>,
    count: usize,
}

impl SinkColumns {
    /// Admits `records` from their start, and at least one unless it says why not. Fails if the first conflicts with
    /// the types of the sink's files. An empty range only makes known the columns of a table.
    pub fn admit(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<Admitted> {
        if self.shown.is_empty() && !self.leaves_out_missing {
            let first = || records.clone().next().and_then(|index| batch.record(index).fields()).into_iter().flatten();
            let names = batch.schema().map(|schema| schema.names().to_vec());
            self.show_known(&names.unwrap_or_else(|| first().map(|(name, _)| name.into_owned()).collect()));
        }
        let (sample, sample_values, fields) = (records.start..batch.len(), OnceCell::new(), Vec::new());
        let mut admission = Admission { columns: self, batch, sample, sample_values, fields, count: 0 };
        let (table, first, outcome) = match batch.schema() {
            Some(schema) => (Arc::clone(batch), 0, admission.take_rows(schema, records)),
            None => {
                let mut gathered = Gathered::default();
                let outcome = admission.take_documents(records.clone(), &mut gathered);
                (Arc::new(gathered.into_table(&admission)), records.start, outcome)
            }
        };
        let Admission { fields, count, .. } = admission;
        let places: Vec<usize> = fields.iter().map(|field| self.show(field.column)).collect();
        let mut sources = vec![None; self.shown.len()];
        places.into_iter().enumerate().for_each(|(column, place)| sources[place] = Some(column));
        let stop = match outcome {
            Err(Refusal::Conflict(error)) if count == 0 => return Err(error),
            Err(Refusal::Stop(stop)) => Some(stop),
            _ => None,
        };
        Ok(Admitted { rows: Rows { table, first, sources: sources.into() }, count, stop })
    }
}

impl<'a> Admission<'a> {
    fn take_rows(&mut self, schema: &Schema, records: Range<usize>) -> Result<(), Refusal> {
        for (at, name) in schema.names().iter().enumerate() {
            self.add_field(name, Some(schema.field_type(at)))?;
        }
        if self.columns.shown.is_empty() && !records.is_empty() {
            return Err(without_fields());
        }
        let takes_anything = |field: &Field| {
            let column = &self.columns.known[field.column];
            column.has_values && matches!(column.stored, Some(ParquetType::Text | ParquetType::Json))
        };
        let mut checked: Vec<usize> = (0..self.fields.len()).collect();
        checked.retain(|&at| !takes_anything(&self.fields[at]));
        for record in records.map(|index| self.batch.record(index)) {
            checked.iter().try_for_each(|&at| self.check(at, &record.cell(at)))?;
            (self.count, self.columns.has_rows) = (self.count + 1, true);
        }
        Ok(())
    }

    fn take_documents(&mut self, records: Range<usize>, gathered: &mut Gathered) -> Result<(), Refusal> {
        let (batch, mut positions) = (self.batch, HashMap::new());
        let members = |index: usize| json::each_member(batch.record(index).document()?);
        for index in records {
            let not_object =
                || rejected("only an object can be a row of Parquet", "name the value with a `map`: {value: .}");
            let mut at = 0;
            for (name, cell) in members(index).ok_or_else(not_object)? {
                if self.fields.get(at).is_none_or(|field| self.columns.known[field.column].name != name) {
                    at = match positions.get(&name) {
                        Some(&at) => at,
                        None => self.add_field(&name, batch.field_type(&name))?,
                    };
                    positions.insert(name, at);
                }
                self.check(at, &cell)?;
                gathered.push(self.count, at, &cell);
                at += 1;
            }
            if self.columns.shown.is_empty() {
                let (name, _) =
                    self.sample.clone().find_map(|later| members(later)?.next()).ok_or_else(without_fields)?;
                let at = self.add_field(&name, batch.field_type(&name))?;
                positions.insert(name, at);
            }
            (self.count, self.columns.has_rows) = (self.count + 1, true);
            if self.count * self.fields.len() >= MAX_TABLE_CELLS {
                break;
            }
        }
        Ok(())
    }

    /// Gives its index in `fields`.
    fn add_field(&mut self, name: &str, own: Option<&FieldType>) -> Result<usize, Refusal> {
        let found = self.columns.find(name);
        match self.columns.twin_of(name, found) {
            Some(Twin::Given(other)) => return Err(Refusal::Conflict(twins(&other, name))),
            Some(Twin::Filled) => return Err(Refusal::Stop(Stop::FileFull)),
            None => {}
        }
        let index = match found {
            Some(index) => index,
            None if self.columns.known.len() < MAX_COLUMNS => self.columns.add(name),
            None => {
                return Err(rejected(
                    format!("the files would have more than {MAX_COLUMNS} columns"),
                    "write them as JSON",
                ));
            }
        };
        self.columns.give(index);
        let (declared, may_be_fraction) = (own.and_then(FieldType::column), own == Some(&FieldType::Fraction));
        let source = declared.and_then(SourceType::of);
        let job_type = declared.filter(|own| own.native.is_none() && source.is_some()).map(|own| &own.data);
        let at = self.fields.len();
        self.fields.push(Field {
            column: index,
            source,
            is_from_job: job_type.is_some(),
            is_declared: false,
            may_be_fraction,
        });
        self.compare_types(at);

        let (field, column) = (&self.fields[at], &self.columns.known[index]);
        let is_new_cast = job_type.is_some() && job_type != column.job_type.as_ref() && !column.is_from_footer;
        match &column.stored {
            // Only the first value of a `cast` timestamp tells whether it has a zone.
            None if matches!(job_type, Some(DataType::Timestamp { digits: 7.. })) => {
                self.set_likely(index, ParquetType::Timestamp { is_utc: false });
            }
            None if may_be_fraction => self.set_likely(index, ParquetType::Double),
            None if field.source.is_some() => self.set_type(at, self.choose(at)),
            _ if field.is_declared => {}
            Some(_) if is_new_cast => self.change_type(at, self.choose(at))?,
            Some(stored) if stored.is_nested() && field.source.is_some() => {
                self.change_type(at, stored.with_members_of(&self.choose(at)))?;
            }
            _ => {}
        }
        let column = &mut self.columns.known[index];
        column.is_from_footer = false;
        if job_type.is_some() {
            column.job_type = job_type.cloned();
        }
        Ok(at)
    }

    #[inline]
    fn check(&mut self, at: usize, cell: &Cell<'_>) -> Result<(), Refusal> {
        let (field, column) = (&self.fields[at], &self.columns.known[self.fields[at].column]);
        match &column.stored {
            _ if cell.kind() == Kind::Null => Ok(()),
            Some(stored) if column.has_values && stored.holds(cell, field.is_declared) => Ok(()),
            _ => self.check_unusual(at, cell),
        }
    }

    /// For a column's first value, and for one that does not fit.
    #[cold]
    fn check_unusual(&mut self, at: usize, cell: &Cell<'_>) -> Result<(), Refusal> {
        let (field, column) = (&self.fields[at], &self.columns.known[self.fields[at].column]);
        match &column.stored {
            None => self.set_type(at, self.choose(at)),
            Some(ParquetType::Text) if column.is_text_for_nulls && matches!(cell.kind(), Kind::Bool | Kind::Number) => {
                let wanted = self.choose(at);
                if !matches!(wanted, ParquetType::Text | ParquetType::Json) {
                    return Err(Refusal::Conflict(after_only_nulls(&column.name, &wanted)));
                }
            }
            Some(ParquetType::Text) if cell.kind() != Kind::Text && self.columns.has_files => tracing::warn!(
                "earlier Parquet files hold {:?} as text, so its values are written as text; \
                 `cast` the field to give later files another type. {WRITE_ANEW}",
                column.name
            ),
            Some(stored) if stored.holds(cell, field.is_declared) => {}
            Some(ParquetType::Timestamp { is_utc: false })
                if field.is_from_job && !column.has_values && ParquetType::UtcClock.holds(cell, true) =>
            {
                tracing::warn!(
                    "earlier Parquet files hold {:?} without a zone, so its times are written as UTC's clock shows them",
                    column.name
                );
                self.set_type(at, ParquetType::UtcClock);
            }
            Some(_) if field.is_from_job && !field.is_declared => self.change_type(at, self.choose(at))?,
            Some(_) => {}
        }
        let (field, column) = (&self.fields[at], &mut self.columns.known[self.fields[at].column]);
        let stored = column.stored.as_ref().unwrap_or(&ParquetType::Text);
        if stored.holds(cell, field.is_declared) {
            (column.has_values, column.is_text_for_nulls) = (true, false);
            return Ok(());
        }
        Err(match &field.source {
            Some(SourceType::Value(data)) if ParquetType::exactly(data).as_ref() == Some(stored) => rejected(
                format!("{:?} has a value that Parquet's {stored} cannot hold", column.name),
                "fix the value, or `cast` the field to text",
            ),
            _ => Refusal::Conflict(conflict(&column.name, stored, cell)),
        })
    }

    fn choose(&self, at: usize) -> ParquetType {
        let (batch, field) = (self.batch, &self.fields[at]);
        if let Some(SourceType::Value(data)) = &field.source
            && let Some(exact) = ParquetType::exactly(data)
        {
            return exact;
        }
        let by_values = |cells: &[Cell<'_>]| match field.may_be_fraction {
            true => ParquetType::for_fractions(cells),
            false => ParquetType::choose(field.source.as_ref(), cells),
        };
        let records = self.sample.clone().map(|index| batch.record(index));
        if batch.schema().is_some() {
            return by_values(&records.map(|record| record.cell(at)).collect::<Vec<_>>());
        }
        let values = self.sample_values.get_or_init(|| {
            let mut values = HashMap::<_, Vec<_>>::new();
            for (name, cell) in records.filter_map(|record| json::each_member(record.document()?)).flatten() {
                values.entry(name).or_default().push(cell);
            }
            values
        });
        let cells = values.get(self.columns.known[field.column].name.as_str());
        by_values(cells.map_or(&[], Vec::as_slice))
    }

    fn change_type(&mut self, at: usize, new: ParquetType) -> Result<(), Refusal> {
        let column = &self.columns.known[self.fields[at].column];
        let Some(old) = column.stored.as_ref().filter(|old| **old != new) else { return Ok(()) };
        if self.columns.has_rows {
            return Err(Refusal::Stop(Stop::FileFull));
        }
        warn_of_new_type(&column.name, old, &new);
        self.set_type(at, new);
        Ok(())
    }

    fn set_likely(&mut self, column: usize, likely: ParquetType) {
        if self.columns.known[column].likely.replace(likely).is_none() {
            self.columns.file_columns = None;
        }
    }

    fn set_type(&mut self, at: usize, stored: ParquetType) {
        (self.columns.known[self.fields[at].column].stored, self.columns.file_columns) = (Some(stored), None);
        self.compare_types(at);
    }

    fn compare_types(&mut self, at: usize) {
        let field = &mut self.fields[at];
        let both = self.columns.known[field.column].stored.as_ref().zip(field.source.as_ref());
        field.is_declared = both.is_some_and(|(stored, source)| stored.is_made_for(source));
    }
}

fn without_fields() -> Refusal {
    rejected("a record without fields cannot be a row of Parquet", "drop it with a `filter`")
}

/// The cells of documents, each with its row and its field.
#[derive(Default)]
struct Gathered {
    cells: Cells,
    places: Vec<(usize, usize)>,
}

impl Gathered {
    fn push(&mut self, row: usize, field: usize, cell: &Cell<'_>) {
        self.cells.push_with(cell.kind(), |arena| arena.push_str(cell.as_text().unwrap_or("")));
        self.places.push((row, field));
    }

    /// Of the rows that were admitted.
    fn into_table(self, admission: &Admission<'_>) -> Batch {
        let (width, count) = (admission.fields.len(), admission.count);
        let (mut spans, mut kinds) = (vec![Span::default(); width * count], vec![Kind::Null; width * count]);
        for (index, (row, field)) in self.places.into_iter().enumerate().take_while(|(_, (row, _))| *row < count) {
            (spans[row * width + field], kinds[row * width + field]) =
                (self.cells.spans[index], self.cells.kinds[index]);
        }
        let names = admission.fields.iter().map(|field| admission.columns.known[field.column].name.clone());
        Batch::table(Schema::new(names.collect()), Cells { arena: self.cells.arena, spans, kinds }, count)
    }
}
