//! What JSON leaves out of a batch, for records that are stored as JSON and read again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Record};
use super::builder::TableBuilder;
use super::cell::Cell;
use super::field_type::FieldType;
use super::schema::Schema;
use super::types::{ColumnType, Publisher, SourceTable};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub is_deletes: bool,
    /// As in `Batch`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_fields: bool,
    /// Empty unless some have a type.
    pub columns: Vec<(String, Option<ColumnType>)>,
    pub table: Option<SourceTable>,
    /// What is known of the records and is not in `columns`. A column of which neither speaks is untyped text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_type: Option<FieldType>,
}

impl Description {
    /// `None` if JSON says all that there is to say of its records.
    pub fn of(batch: &Batch) -> Option<Self> {
        let is_typed =
            |schema: &&Arc<Schema>| (0..schema.names().len()).any(|at| *schema.field_type(at) != FieldType::Untyped);
        let (columns, record_type) = match (batch.schema().filter(is_typed), batch.schema()) {
            (Some(schema), _) => {
                let rest = schema.fields().filter(|(_, own)| own.column().is_none()).collect();
                let rest = FieldType::object(rest, Some(FieldType::Untyped));
                (schema.columns().collect(), Some(rest).filter(|rest| *rest != FieldType::Untyped))
            }
            (None, Some(_)) => (Vec::new(), Some(FieldType::Untyped)),
            (None, None) => (Vec::new(), Some(batch.record_type()).filter(|known| *known != FieldType::Json)),
        };
        // Records that were stored come back in other company than that of their poll.
        let table =
            batch.source_table().map(|table| SourceTable { is_whole: false, publisher: None, ..(**table).clone() });
        Some(Self { is_deletes: batch.is_deletes(), keeps_fields: batch.keeps_fields(), columns, table, record_type })
            .filter(|said| *said != Self::default())
    }

    /// For messages that `job` publishes: adds all the columns that their table has now, if `batch` knows them.
    #[must_use]
    pub fn published_by(mut self, job: &str, drops_or_reorders: bool, batch: &Batch) -> Self {
        if let (Some(own), Some(table)) = (&mut self.table, batch.source_table().filter(|it| !it.columns.is_empty())) {
            let first = table.publisher.as_ref();
            own.publisher = Some(Publisher {
                job: first.map_or(job, |first| &first.job).to_owned(),
                columns: table.columns.clone(),
                left_out: table.left_out.clone(),
                drops_or_reorders: drops_or_reorders || first.is_some_and(|first| first.drops_or_reorders),
            });
        }
        self
    }

    /// The columns in which a record of the batch holds JSON's `null`.
    pub fn json_nulls(&self, record: Record<'_>) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(move |column| record.is_json_null(*column))
    }

    /// Makes `documents` what they were. `json_nulls` holds records and columns, in order.
    pub fn restore(&self, documents: Batch, json_nulls: &[(usize, usize)]) -> Batch {
        let table = self.table.clone().map(|mut table| {
            if let Some(publisher) = &table.publisher {
                (table.columns, table.left_out) = (publisher.columns.clone(), publisher.left_out.clone());
            }
            Arc::new(table)
        });
        let documents = documents.with_record_type(self.record_type.clone().unwrap_or_default());
        let batch = self.rows(&documents, json_nulls, table.clone()).unwrap_or(documents).with_source_table(table);
        match (self.is_deletes, self.keeps_fields) {
            (true, true) => batch.into_deletes_with_fields(),
            (true, false) => batch.into_deletes(),
            (false, _) => batch,
        }
    }

    /// `None` if the documents have other fields, as after someone has edited one.
    fn rows(&self, documents: &Batch, json_nulls: &[(usize, usize)], table: Option<Arc<SourceTable>>) -> Option<Batch> {
        if self.columns.is_empty() {
            return None;
        }
        let rest = self.record_type.as_ref().unwrap_or(&FieldType::Untyped);
        let typed = |(name, column): &(String, Option<ColumnType>)| {
            (name.clone(), column.clone().map_or_else(|| rest.field(name).clone(), FieldType::Column))
        };
        let (names, types) = self.columns.iter().map(typed).unzip();
        let schema = Schema::of_messages(names, types, table);
        let mut rows = TableBuilder::new(Arc::clone(&schema));
        for (index, record) in documents.records().enumerate() {
            let mut column = 0;
            let push = |cell: Cell<'_>| {
                match cell {
                    Cell::Null if json_nulls.binary_search(&(index, column)).is_ok() => rows.push_json_null(),
                    cell => rows.push(&cell),
                }
                column += 1;
            };
            schema.each_value_of(record.document()?, push).then(|| rows.end_record())?;
        }
        Some(rows.finish())
    }
}
