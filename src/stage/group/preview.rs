//! `group` within one batch, which is what `preview` shows. A job groups whole files through the state:
//! see `sink` and `source`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder};

use super::settings::Group;
use super::shape;
use crate::stage::{Meta, Transform, Transformed};

pub struct Grouping {
    by: Vec<String>,
    pub into: String,
}

impl Grouping {
    pub fn new(config: &Group) -> Result<Self> {
        let into = config.into.clone().unwrap_or_else(|| "records".to_owned());
        if config.by.0.contains(&into) {
            return Err(Error::setting(
                "into",
                format!("\"{into}\" would name both a `by` field and the group's members"),
            )
            .with_help("set `into` to another name"));
        }
        Ok(Self { by: config.by.0.clone(), into })
    }
}

#[async_trait]
impl Transform for Grouping {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let (mut places, mut groups) = (HashMap::new(), Vec::<(usize, Vec<u8>, Vec<u8>)>::new());
        for (index, record) in batch.records().enumerate() {
            let mut key = Vec::new();
            shape::write_key(record, &self.by, &mut key);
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
            documents.push_with(|out| shape::write_document(&key, &self.into, &members, out));
        }
        let inputs = Some(groups.iter().map(|(first, ..)| *first).collect());
        Ok(Transformed { batch: Arc::new(documents.finish()), inputs, faults: Vec::new(), stopped_at: None })
    }
}
