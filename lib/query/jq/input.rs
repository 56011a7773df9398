//! Makes jq's values of the records of one batch, each text with what it stands for.

use std::rc::Rc;

use tidepoll_base::error::Result;
use tidepoll_record::{Batch, Cell, FieldType, Record};
use tidepoll_value::{Text, TextType};

use super::value::Value;

pub struct Input {
    record_type: FieldType,
    columns: Vec<Column>,
    /// Whether more is known of the records than their JSON says.
    pub(super) has_types: bool,
}

struct Column {
    place: usize,
    name: Text,
    field_type: FieldType,
    text_type: TextType,
}

impl Input {
    pub fn new(batch: &Batch) -> Self {
        let column = |(place, (name, field_type)): (usize, (String, FieldType))| Column {
            place,
            name: Text::of(&name, TextType::String),
            text_type: field_type.text_type(),
            field_type,
        };
        let columns = batch.schema().into_iter().flat_map(|schema| schema.fields()).enumerate().map(column);
        let record_type = batch.record_type();
        let has_types = record_type.any(&|part| {
            matches!(part, FieldType::Column(_) | FieldType::Time | FieldType::Truth | FieldType::Untyped)
        });
        Self { record_type, columns: columns.collect(), has_types }
    }

    #[inline]
    pub(super) fn value_of(&self, record: Record<'_>) -> Result<Value> {
        if let Some(document) = record.document() {
            return Value::from_valid_json(document.trim_ascii(), &self.record_type);
        }
        let mut members = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            let value = match record.cell(column.place) {
                Cell::Text(text) => Value::Text(Text::of(&text, column.text_type)),
                cell => Value::from_cell(&cell, &column.field_type, 1)?,
            };
            members.push((column.name.clone(), value));
        }
        Ok(Value::Object(Rc::new(members)))
    }
}
