//! What comes before the transforms of an `[[alert]]` sink that sets `events`: it passes only those alerts.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::Batch;

use super::output;
use super::transform::{Meta, Transform, Transformed};

pub struct OnlyEvents(pub Vec<&'static str>);

#[async_trait]
impl Transform for OnlyEvents {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let is_wanted = |index: &usize| {
            let fields = batch.record(*index).fields().unwrap_or_default();
            let event = fields.iter().find(|(name, _)| name == "event").and_then(|(_, cell)| cell.as_text());
            self.0.iter().any(|wanted| Some(*wanted) == event)
        };
        let wanted: Vec<usize> = (0..batch.len()).filter(is_wanted).collect();
        Ok(output::transformed(Arc::new(batch.select(&wanted)), batch.len(), wanted, Vec::new()))
    }
}
