//! A sink's table as an audit reads it, and a record as the sink would write it there.

use std::borrow::Cow;
use std::collections::HashMap;

use tidepoll_base::error::{Error, Result};
use tidepoll_database::table::Table;
use tidepoll_database::write::convert::{Conversion, Given};
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::inspect::inspect;
use tidepoll_database::write::shape::source_type;
use tidepoll_database::write::writer::Writer;
use tidepoll_database::{Column, Database};
use tidepoll_record::{Batch, Cell, DataType};

use crate::connector::sql::same_value::Speller;
use crate::connector::sql::sink::plan::WritePlan;
use crate::connector::sql::sink::{DELETED_AT, VALID_TO};

/// An audit keeps about eight bytes of each in memory.
const MOST_ROWS: usize = 250_000_000;

pub fn check_row_count(rows: usize) -> Result<()> {
    if rows > MOST_ROWS {
        return Err(
            Error::needs_person("an audit takes at most 250 million rows").with_help("split the job with `where`")
        );
    }
    Ok(())
}

pub struct StoredTable {
    pub writer: &'static dyn Writer,
    pub destination: Destination,
    /// How each of the destination's columns is read.
    pub columns: Vec<Column>,
    /// Leaves out the rows that are marked as deleted, and the versions that have ended.
    condition: String,
    is_exact: bool,
}

/// A record's field.
pub struct Field<'a> {
    pub name: Cow<'a, str>,
    /// Its column and what that would get. `None` if it has no column, or the sink would refuse the value.
    pub written: Option<(usize, Given<'a>)>,
    /// Its value is JSON, even if its column takes that for text.
    pub is_json: bool,
}

impl StoredTable {
    pub async fn look_at(database: &mut Database, plan: &WritePlan, table: Table, key: &[String]) -> Result<Self> {
        let readable = table.columns.clone();
        let destination = inspect(database, plan.writer, table, key).await?;
        let read = |plain: &Column| readable.iter().find(|column| column.name == plain.name).unwrap_or(plain).clone();
        let columns: Vec<Column> = destination.table.columns.iter().map(read).collect();
        let marked = destination
            .find(if plan.is_history() { VALID_TO } else { DELETED_AT })
            .ok()
            .filter(|_| plan.keeps_old_rows());
        let condition = marked.map_or_else(|| "1 = 1".into(), |at| format!("{} IS NULL", columns[at].sort));
        Ok(Self { writer: plan.writer, destination, columns, condition, is_exact: plan.is_exact() })
    }

    /// Ends in a condition, so that more can follow.
    pub fn select_list(&self, list: &str) -> String {
        format!("SELECT {list} FROM {} WHERE {}", self.destination.table.sql, self.condition)
    }

    pub fn select(&self, columns: &[usize]) -> String {
        self.select_list(&columns.iter().map(|at| self.columns[*at].read.as_str()).collect::<Vec<_>>().join(", "))
    }

    pub fn speller(&self, column: usize) -> Speller<'_> {
        Speller::of(&self.destination, column)
    }

    /// The fields of each record.
    pub fn fields<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = Vec<Field<'a>>> {
        let (destination, mut known) = (&self.destination, HashMap::<String, Option<(usize, Conversion)>>::new());
        batch.records().map(move |record| {
            let field = |(place, (name, cell)): (usize, (Cow<'a, str>, Cell<'a>))| {
                let source = batch.schema().and_then(|schema| schema.column_type(place));
                if !known.contains_key(&*name) {
                    let convert = |at: usize| {
                        let column = &destination.columns[at];
                        let source = source_type(batch, place, &name, column);
                        (at, Conversion::new(source, column, destination.database, self.is_exact))
                    };
                    known.insert(name.to_string(), destination.find(&name).ok().map(convert));
                }
                let is_json = matches!(cell, Cell::Json(_)) || source.is_some_and(|it| it.data == DataType::Json);
                let written = known[&*name].and_then(|(column, conversion)| match cell {
                    Cell::Null if conversion.is_json() && record.is_json_null(place) => {
                        Some((column, Given::Text("null".into())))
                    }
                    cell => Some((column, conversion.apply(cell, &destination.columns[column]).ok()?)),
                });
                Field { name, written, is_json }
            };
            record.fields().unwrap_or_default().into_iter().enumerate().map(field).collect()
        })
    }
}

/// What `column` would get from a record with these fields.
pub fn given_to<'f, 'a>(fields: &'f [Field<'a>], column: usize) -> Option<&'f Given<'a>> {
    fields.iter().filter_map(|field| field.written.as_ref()).find(|(at, _)| *at == column).map(|(_, given)| given)
}

/// Of values as a `Speller` gives them.
pub fn hash(values: impl Iterator<Item = Option<String>>) -> u64 {
    use xxhash_rust::xxh3::xxh3_64_with_seed;
    values.fold(0, |hash, value| match value {
        Some(text) => xxh3_64_with_seed(text.as_bytes(), hash),
        None => xxh3_64_with_seed(&[0xff], hash),
    })
}
