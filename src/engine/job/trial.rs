//! Runs records through transforms only to learn which of them would be rejected.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};

use crate::connector::source::{Chunk, Trial};
use crate::engine::pass::chain::{self, Lineage};
use crate::stage::Transform;

pub struct TransformTrial {
    pub job: Arc<str>,
    /// None of them keeps state.
    pub transforms: Vec<Box<dyn Transform>>,
}

#[async_trait]
impl Trial for TransformTrial {
    async fn rejected(&mut self, chunk: Chunk) -> Result<Vec<(usize, Error)>> {
        let (mut rejected, mut first, lineage) = (Vec::new(), 0, Lineage::default());
        while first < chunk.batch.len() {
            let made =
                chain::apply(&mut self.transforms, &self.job, None, &chunk, &chunk.batch, &lineage, first).await?;
            rejected.extend(made.faults.into_iter().map(|(index, fault)| (index, fault.error)));
            first = made.end;
        }
        Ok(rejected)
    }
}
