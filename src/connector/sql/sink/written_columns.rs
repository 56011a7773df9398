//! Lets a mirror behind `changes` follow a field that has gone from a record, as when an API leaves out what is null.
//!
//! Such a field's column is set to NULL. The table may have columns of its owner's too, so only those count that the sink has
//! written to. A column is noted before its first value is written, so no crash leaves one out.

use tidepoll_base::error::Result;
use tidepoll_database::write::declared::Fill;
use tidepoll_database::write::shape::Shape;
use tidepoll_store::{Durability, Scope, Txn, keys};

/// Followed by a table's name: the names of those columns.
const WRITTEN_COLUMNS: &[u8] = b"written-columns/";

/// Of one table.
#[derive(Default)]
pub struct WrittenColumns {
    /// `None` until they are loaded.
    names: Option<Vec<String>>,
}

impl WrittenColumns {
    /// Notes the columns of `shape`, and gives those that get NULL where a record lacks their field. `state` is the sink's.
    pub async fn note(&mut self, state: &Scope, shape: &Shape) -> Result<Vec<usize>> {
        let destination = &shape.destination;
        let key = keys::named(WRITTEN_COLUMNS, destination.table.name());
        let mut names = match self.names.take() {
            Some(names) => names,
            None => state.load(&key).await?.unwrap_or_default(),
        };
        let own = shape.columns().map(|column| &column.declared.name);
        let new: Vec<String> = own.filter(|name| !names.contains(name)).cloned().collect();
        if !new.is_empty() {
            names.retain(|name| destination.columns.iter().any(|column| column.declared.name == *name));
            names.extend(new);
            let mut txn = Txn::default();
            txn.save(key, &names);
            state.commit(txn, Durability::Synced).await?;
        }
        // A column with a default may well refuse NULL, and a record that never had the field must still get the default.
        let columns = (0..destination.columns.len()).filter(|&at| {
            let column = &destination.columns[at].declared;
            column.fill == Fill::Nothing && destination.deleted_at != Some(at) && names.contains(&column.name)
        });
        let columns = columns.collect();
        self.names = Some(names);
        Ok(columns)
    }
}
