//! What a `map` makes of batches of one type. Where every result has the same fields, it makes a table of a table.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_query::jq::{OutputColumn, OutputType, Value};
use tidepoll_record::{Batch, FieldType, Record, Schema, TableBuilder};
use tidepoll_value::Text;

pub enum Results {
    Rows(Rows),
    Documents(FieldType),
}

pub struct Rows {
    pub schema: Arc<Schema>,
    columns: Vec<Column>,
}

enum Column {
    /// Of this column of the input.
    Copy(usize),
    /// Under this name in the result.
    Computed(Text),
}

impl Results {
    pub fn new(output: OutputType, input: &Batch) -> Self {
        let (columns, schema) = match (output, input.schema()) {
            (OutputType::Rows(columns), Some(schema)) => (columns, schema),
            (OutputType::Rows(columns), None) => {
                let fields = columns.into_iter().map(|column| (column.name, column.field_type));
                return Self::Documents(FieldType::object(fields.collect(), None));
            }
            (OutputType::Documents(record_type), _) => return Self::Documents(record_type),
        };
        let fields = columns.iter().map(|column| (column.name.clone(), column.field_type.clone(), column.source));
        let how = |column: &OutputColumn| {
            column.source.map_or_else(|| Column::Computed(Text::new(&column.name)), Column::Copy)
        };
        Self::Rows(Rows { schema: schema.reshape(fields.collect()), columns: columns.iter().map(how).collect() })
    }
}

impl Rows {
    /// Whether the input's `column` comes out as it is, so that the expression need not carry it there.
    pub fn copies(&self, column: usize) -> bool {
        self.columns.iter().any(|own| matches!(own, Column::Copy(source) if *source == column))
    }

    /// Adds the row for `result`, which the expression has made of `record`.
    #[inline]
    pub fn push(&self, record: Record<'_>, result: &Value, rows: &mut TableBuilder) -> Result<()> {
        for column in &self.columns {
            match column {
                Column::Copy(source) => rows.push_from(record, *source),
                Column::Computed(name) => result.member(name).push_cell(rows)?,
            }
        }
        Ok(())
    }
}
