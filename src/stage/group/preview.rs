//! `group` within one batch, which is what `preview` shows. A job groups whole files: see `sorter`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::{Batch, DocumentBuilder};

use super::shape::Shape;
use crate::stage::{Meta, Transform, Transformed};

pub struct GroupPreview(pub Arc<Shape>);

#[async_trait]
impl Transform for GroupPreview {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let (mut places, mut groups) = (HashMap::new(), Vec::<(usize, Vec<u8>, Vec<u8>)>::new());
        for (index, record) in batch.records().enumerate() {
            let mut key = Vec::new();
            self.0.write_key(record, &mut key);
            let place = *places.entry(key.clone()).or_insert(groups.len());
            match groups.get_mut(place) {
                Some((_, _, members)) => members.push(b','),
                None => groups.push((index, key, Vec::new())),
            }
            record.write_json(&mut groups[place].2);
        }
        let mut documents = DocumentBuilder::default();
        for (_, key, members) in &groups {
            let (key, members) = (String::from_utf8_lossy(key), String::from_utf8_lossy(members));
            documents.push_with(|out| self.0.write_document(&key, &members, out));
        }
        let inputs = Some(groups.iter().map(|(first, ..)| *first).collect());
        let batch = Arc::new(documents.finish().with_record_type(self.0.record_type(&batch.record_type())));
        Ok(Transformed { batch, inputs, faults: Vec::new(), stopped_at: None })
    }
}
