//! What a `map` makes of batches of one type. Where every result has the same fields, it makes a table of a table.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_query::jq::{Output, OutputType};
use tidepoll_record::{Batch, FieldType, Record, Schema, TableBuilder};
use tidepoll_value::Text;

pub enum Results {
    Rows(Rows),
    Documents(FieldType),
}

pub struct Rows {
    pub schema: Arc<Schema>,
    columns: Vec<Column>,
    /// The members of a result that are no copy of a column.
    pub computed: Vec<Text>,
}

enum Column {
    /// Of this column of the input.
    Copy(usize),
    /// At this index of `Rows::computed`.
    Computed(usize),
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
        let (mut made, mut computed) = (Vec::new(), Vec::new());
        for column in &columns {
            made.push(column.source.map_or(Column::Computed(computed.len()), Column::Copy));
            computed.extend(column.source.is_none().then(|| Text::new(&column.name)));
        }
        Self::Rows(Rows { schema: schema.reshape(fields.collect()), columns: made, computed })
    }
}

impl Rows {
    /// Adds the row for `result`, which the expression has made of `record`.
    #[inline]
    pub fn push(&self, record: Record<'_>, mut result: Output<'_, '_>, rows: &mut TableBuilder) -> Result<()> {
        for column in &self.columns {
            match column {
                Column::Copy(source) => rows.push_from(record, *source),
                Column::Computed(index) => result.push_member(*index, rows)?,
            }
        }
        Ok(())
    }
}
