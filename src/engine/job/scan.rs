//! Reads all that a source holds through the job's transforms, and changes nothing.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use crate::connector::source::{Chunk, Read, Source};
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::engine::pass::chain::{self, Lineage};
use crate::stage::Transform;
use crate::state::JobState;

/// Under which the job's scope holds nothing, so that the source starts as a new job's would.
const NO_STATE: &[u8] = b"scan/";

/// Is `open`, `next` until the end or a failure, and `close`.
pub struct SourceScan {
    job: Arc<str>,
    source: Box<dyn Source>,
    transforms: Vec<Box<dyn Transform>>,
    /// A chunk, and its first record that the transforms have left for later.
    rest: Option<(Chunk, usize)>,
}

#[derive(Default)]
pub struct Scanned {
    pub batch: Option<Arc<Batch>>,
    /// The bad records, each with its origin and line.
    pub bad: Vec<Error>,
}

impl SourceScan {
    pub fn new(job: &str, source: Box<dyn Source>, transforms: Vec<Box<dyn Transform>>) -> Self {
        Self { job: job.into(), source, transforms, rest: None }
    }

    pub async fn open(&mut self, job: &JobState) -> Result<()> {
        self.source.open(&job.scope().nested(NO_STATE).preview(), None).await
    }

    pub async fn next(&mut self) -> Result<Option<Scanned>> {
        loop {
            if let Some((chunk, first)) = self.rest.take() {
                return self.transform(chunk, first).await.map(Some);
            }
            match self.source.read().await? {
                Read::Records(chunk) if chunk.batch.is_deletes() => {}
                Read::Records(chunk) => return self.transform(chunk, 0).await.map(Some),
                Read::Bad(mut bad) => {
                    let place = StoppedRecord::unreadable(&mut bad).place();
                    return Ok(Some(Scanned { batch: None, bad: vec![bad.error.at(place)] }));
                }
                Read::Progress(_) | Read::Boundary { .. } => {}
                Read::End => return Ok(None),
            }
        }
    }

    async fn transform(&mut self, chunk: Chunk, first: usize) -> Result<Scanned> {
        let made =
            chain::apply(&mut self.transforms, &self.job, None, &chunk, &chunk.batch, &Lineage::default(), first)
                .await?;
        self.rest = (made.end < chunk.batch.len()).then(|| (chunk.clone(), made.end));
        let is_sound = |output: &usize| {
            let input = made.lineage.input(*output);
            !made.batch.is_deletes() && input < made.end && !made.faults.contains_key(&input)
        };
        let sound: Vec<usize> = (0..made.batch.len()).filter(is_sound).collect();
        let batch = if sound.len() == made.batch.len() { made.batch } else { Arc::new(made.batch.select(&sound)) };
        let place = |input| made.masks.locate(&chunk, input).place();
        let bad = made.faults.into_iter().map(|(input, fault)| fault.error.at(place(input))).collect();
        Ok(Scanned { batch: Some(batch), bad })
    }

    pub async fn close(mut self) {
        self.source.close(None).await;
    }
}
