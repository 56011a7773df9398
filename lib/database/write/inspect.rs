//! Looks at a table that is to be written to.

use tidepoll_base::error::Result;

use super::destination::{Destination, TargetColumn};
use super::writer::Writer;
use crate::session::Database;
use crate::table::{Column, Table};

/// `key` names the columns that find a record's row.
pub async fn inspect(
    database: &mut Database,
    writer: &dyn Writer,
    mut table: Table,
    key: &[String],
) -> Result<Destination> {
    let (dialect, declared) = (writer.dialect(), writer.declared(database, &table).await?);
    table.columns =
        declared.columns.iter().map(|column| Column::plain(dialect, &column.name, column.kind.clone())).collect();
    let columns = declared.columns.into_iter().map(|declared| TargetColumn {
        quoted: dialect.quote(&declared.name),
        is_key: false,
        habits: writer.habits(&declared),
        declared,
    });
    let mut destination = Destination {
        database: writer.name(),
        columns: columns.collect(),
        key: Vec::new(),
        is_key_unique: false,
        deleted_at: None,
        version: None,
        schema: declared.schema,
        place: declared.place,
        capacity: writer.capacity(database, &table).await?,
        table,
    };
    for name in key {
        let column = destination.find(name)?;
        destination.key.push(column);
        destination.columns[column].is_key = true;
    }
    if !key.is_empty() {
        let is_key =
            |name: &String| destination.columns.iter().any(|column| column.is_key && column.declared.name == *name);
        let indexes = database.indexes(&destination.table).await?;
        destination.is_key_unique = (indexes.iter())
            .any(|index| index.is_unique && index.columns.len() == key.len() && index.columns.iter().all(is_key));
    }
    Ok(destination)
}
