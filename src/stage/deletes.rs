//! The last transform before a sink that cannot delete: it gives each delete the field `"_deleted": true`.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_query::missing;
use tidepoll_record::{Batch, Cell, DELETED_FIELD, DataType};

use super::output::{self, Documents};
use super::transform::{Meta, Transform, Transformed};

pub struct ShowDeletes;

#[async_trait]
impl Transform for ShowDeletes {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        if !batch.is_deletes() {
            return Ok(output::unchanged(batch));
        }
        let deleted = Cell::Bool(true);
        if let Some(schema) = batch.schema() {
            let column = (DELETED_FIELD, DataType::Bool.into());
            return Ok(output::with_column(&batch, meta.as_ref(), schema, column, |_, rows| {
                rows.push(&deleted);
                Ok(())
            }));
        }
        let record_type = batch.record_type().with_field(DELETED_FIELD, DataType::Bool.into());
        Documents::from_each(&batch, meta.as_ref(), record_type, 1 << 30, |index, documents| {
            let fields = batch.record(index).fields().ok_or_else(|| missing::not_an_object(DELETED_FIELD))?;
            let kept = fields.iter().map(|(name, cell)| (&**name, cell)).filter(|(name, _)| *name != DELETED_FIELD);
            documents.push_object(kept.chain([(DELETED_FIELD, &deleted)]))
        })
    }
}
