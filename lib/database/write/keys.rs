//! Keeps two keys apart that a column takes for one, as `a` and `A` under a collation that ignores case.
//!
//! Such a column is fine until two keys meet in it. So no table is refused: each statement checks that the row which it
//! finds has the record's own spelling.

use tidepoll_base::error::Error;
use tidepoll_record::{Batch, ColumnType};

use super::destination::TargetColumn;
use super::shape::Shape;
use super::writer::Writer;

/// Shows in the error of an upsert that met a row whose key is spelled in another way.
pub const MARK: &str = "tidepoll_other_key";
/// The message of the error that a connection makes of that.
pub const MERGED: &str = "a row has a key that is spelled in another way, and the table takes the two for one";

/// The key's columns that take different texts for one.
#[derive(Default)]
pub struct LooseKeys<'a> {
    /// The source tells such texts apart, or may.
    pub checked: Vec<&'a TargetColumn>,
    /// The source has the same collation, so another spelling is the same row, which takes it over.
    pub shared: Vec<&'a TargetColumn>,
}

fn collation(column: &ColumnType) -> Option<&str> {
    column.native.as_ref()?.loose_collation.as_deref()
}

impl<'a> LooseKeys<'a> {
    pub fn of(shape: &'a Shape, batch: &Batch) -> Self {
        let (destination, mut keys) = (&*shape.destination, Self::default());
        for at in &destination.key {
            let column = &destination.columns[*at];
            let Some(ours) = collation(&column.declared.column_type) else { continue };
            let source = batch.schema().and_then(|schema| {
                let is_it = |name: &String| destination.find(name).is_ok_and(|found| found == *at);
                schema.column_type(schema.names().iter().position(is_it)?)
            });
            if source.and_then(collation) == Some(ours) { &mut keys.shared } else { &mut keys.checked }.push(column);
        }
        keys
    }

    pub fn checks(&self, column: &TargetColumn) -> bool {
        self.checked.iter().any(|checked| checked.quoted == column.quoted)
    }

    /// Adds the column and the way out to an error whose message is `MERGED`.
    pub fn explain(&self, error: Error, writer: &dyn Writer, shape: &Shape) -> Error {
        if error.message() != MERGED {
            return error;
        }
        let table = &shape.destination.table;
        let named = |column: &&TargetColumn| {
            let declared = &column.declared;
            format!("column \"{}\" ({})", declared.name, collation(&declared.column_type).unwrap_or_default())
        };
        let fixes = self.checked.iter().map(|column| writer.make_exact(table, &column.declared));
        error.at(self.checked.iter().map(named).collect::<Vec<_>>().join(", ")).with_help(format!(
            "to keep both, {}; if they are one key, spell it as the table does, in a `map`",
            fixes.collect::<Vec<_>>().join(", and ")
        ))
    }
}
