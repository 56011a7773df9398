//! `dedupe`: passes the first record of each key, across files, polls and crashes.

mod key;
pub mod settings;
mod sink;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::settings::Dedupe;
use super::keyed::Key;
use super::outbox::OutboxReader;
use super::output;
use super::settings::{Stage, StageSettings, Stateful};
use super::transform::{Meta, Transform, Transformed};
use crate::config::Context;
use crate::error::{Error, Result};
use crate::record::Batch;

const KEEP_FOR: Duration = Duration::from_secs(90 * 86_400);

impl StageSettings for Dedupe {
    fn build(&self, context: &Context) -> Result<Stage> {
        let fields: Arc<[String]> = self.key.distinct("key")?.into();
        let keep_for = self.keep_for.map_or(KEEP_FOR, |period| period.0);
        if keep_for.is_zero() {
            return Err(Error::setting("keep_for", "with `keep_for` at zero, no key would be remembered"));
        }
        Ok(Stage::Stateful(Stateful {
            sink: Box::new(sink::DedupeSink::new(&context.job, Arc::clone(&fields), keep_for.as_micros() as i64)),
            source: Box::<OutboxReader>::default(),
            preview: Box::new(DedupePreview { fields, seen: HashSet::new() }),
        }))
    }
}

/// Knows only the keys that the preview itself has read.
struct DedupePreview {
    fields: Arc<[String]>,
    seen: HashSet<Key>,
}

#[async_trait]
impl Transform for DedupePreview {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let (mut kept, mut faults) = (Vec::new(), Vec::new());
        for index in 0..batch.len() {
            match key::of(&batch, index, &self.fields) {
                Ok(key) if batch.is_deletes() => {
                    self.seen.remove(&key);
                    kept.push(index);
                }
                Ok(key) => kept.extend(self.seen.insert(key).then_some(index)),
                Err(error) => faults.push((index, error)),
            }
        }
        Ok(output::transformed(Arc::new(batch.select(&kept)), batch.len(), kept, faults))
    }
}
