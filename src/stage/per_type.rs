//! Remembers what a transform has worked out for a type of record, which takes longer than a small batch does.

use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_record::{Batch, FieldType, Schema};

/// Rows and deletes, of a few files or tables that are in flight at once.
const MOST_TYPES: usize = 8;

/// The latest comes first.
pub struct PerType<T>(Mutex<Vec<(RecordType, Arc<T>)>>);

#[derive(PartialEq)]
struct RecordType {
    is_deletes: bool,
    schema: Option<Arc<Schema>>,
    /// Of documents.
    fields: Option<FieldType>,
}

impl<T> Default for PerType<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerType<T> {
    /// `work_out` runs without the lock, so two workers may both run it.
    pub fn get(&self, batch: &Batch, work_out: impl FnOnce() -> T) -> Arc<T> {
        let schema = batch.schema().cloned();
        let fields = schema.is_none().then(|| batch.record_type());
        let wanted = RecordType { is_deletes: batch.is_deletes(), schema, fields };
        if let Some((_, found)) = self.0.lock().iter().find(|(known, _)| *known == wanted) {
            return Arc::clone(found);
        }
        let made = Arc::new(work_out());
        let mut kept = self.0.lock();
        kept.truncate(MOST_TYPES - 1);
        kept.insert(0, (wanted, Arc::clone(&made)));
        made
    }
}
