//! The types of any database's columns, as the schema of its records.

use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_record::{ColumnType, DataType, NativeType, Schema, SourceTable, TextType};

use super::kinds::writer_of;
use super::session::Database;
use super::table::{Column, Table};
use super::values::Type;
use super::write::declared::data_type_of;

/// The schema of records with these `columns`, which are those of `table` or else of a query. Only `key` and
/// `is_whole` of `source` need be set.
pub async fn typed_schema(
    database: &mut Database,
    table: Option<&Table>,
    columns: &[&Column],
    mut source: SourceTable,
) -> Result<Arc<Schema>> {
    let mut declared = Vec::new();
    if let Some(table) = table {
        (source.schema, source.name) = (table.schema().map(str::to_owned), table.name().to_owned());
        if let Some(writer) = writer_of(database.target()) {
            match writer.declared(database, table).await {
                Ok(found) => (declared, source.schema, source.place) = (found.columns, found.schema, found.place),
                Err(error) if error.class() == Class::Outage => return Err(error),
                // A server that only speaks this database's protocol may have another catalog.
                Err(error) => tracing::debug!("cannot read the types of {}: {error}", table.name()),
            }
        }
    }
    let is_untyped = database.dialect().await?.untyped.is_some();
    let native = NativeType {
        database: database.target().scheme().to_owned(),
        spelling: None,
        loose_collation: None,
        text_type: None,
    };
    let type_of = |column: &&Column| match declared.iter().find(|known| known.name == column.name) {
        Some(known) => known.column_type.clone(),
        None => {
            let coarse = || if is_untyped { DataType::Any } else { data_type_of(&column.kind) };
            let data = column.data_type.clone().unwrap_or_else(coarse);
            ColumnType { data, is_required: false, native: Some(native.clone()) }
        }
    };
    let with_text_type = |column: &&Column| {
        let own = type_of(column);
        let is_untyped_boolean = column.kind == Type::Bool && own.data != DataType::Bool;
        let text_type = column.text_type.or(is_untyped_boolean.then_some(TextType::Truth));
        Some(ColumnType { native: own.native.map(|native| NativeType { text_type, ..native }), ..own })
    };
    let names = columns.iter().map(|column| column.name.clone()).collect();
    Ok(Schema::typed(names, columns.iter().map(with_text_type).collect(), Some(Arc::new(source))))
}
