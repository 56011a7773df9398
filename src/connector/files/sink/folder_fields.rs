//! Leaves out of a Parquet file the fields that its folders hold, as in `country=DE/`.
//!
//! Readers add those from the path, and pyarrow and Spark refuse a lake whose files have them too.

use std::sync::Arc;

use tidepoll_record::{Batch, DocumentBuilder, json};

/// Keeps its last result, since a batch may be written in many calls.
#[derive(Default)]
pub struct WithoutFolderFields(Option<(Arc<Batch>, Arc<Batch>)>);

impl WithoutFolderFields {
    /// The same records in the same places. One that has no other field keeps these, since a file needs a column.
    pub fn of(&mut self, batch: &Arc<Batch>, fields: &[String]) -> Arc<Batch> {
        if fields.is_empty() {
            return Arc::clone(batch);
        }
        let last = self.0.take().filter(|(whole, _)| Arc::ptr_eq(whole, batch));
        let narrow = || (Arc::clone(batch), without(batch, fields).map_or_else(|| Arc::clone(batch), Arc::new));
        Arc::clone(&self.0.insert(last.unwrap_or_else(narrow)).1)
    }
}

fn without(batch: &Batch, fields: &[String]) -> Option<Batch> {
    let stays = |name: &str| !fields.iter().any(|field| field == name);
    if let Some(schema) = batch.schema() {
        let kept: Vec<usize> = (0..schema.names().len()).filter(|&column| stays(&schema.names()[column])).collect();
        let narrow = schema.derive(schema.fields().filter(|(name, _)| stays(name)), None);
        return batch.project(narrow, &kept).filter(|_| !kept.is_empty());
    }
    let (mut documents, mut text) = (DocumentBuilder::default(), Vec::new());
    for record in batch.records() {
        text.clear();
        for (name, cell) in record.fields().into_iter().flatten().filter(|(name, _)| stays(name)) {
            text.push(if text.is_empty() { b'{' } else { b',' });
            json::write_string(&name, &mut text);
            text.push(b':');
            json::write_cell(&cell, &mut text);
        }
        if text.is_empty() {
            record.write_json(&mut text);
        } else {
            text.push(b'}');
        }
        documents.push(&String::from_utf8_lossy(&text));
    }
    Some(documents.finish().with_record_type(batch.record_type()).made_from(batch))
}
