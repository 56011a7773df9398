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
    /// What the transforms left for later, because their output grew large.
    rest: Option<Chunk>,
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
            let read = match self.rest.take() {
                Some(rest) => Read::Records(rest),
                None => self.source.read().await?,
            };
            match read {
                Read::Records(chunk) if chunk.batch.is_deletes() => {}
                Read::Records(chunk) => return self.transform(chunk).await.map(Some),
                Read::Bad(mut bad) => {
                    let place = StoppedRecord::unreadable(&mut bad).place();
                    return Ok(Some(Scanned { batch: None, bad: vec![bad.error.at(place)] }));
                }
                Read::Progress(_) | Read::Boundary { .. } => {}
                Read::End => return Ok(None),
            }
        }
    }

    async fn transform(&mut self, chunk: Chunk) -> Result<Scanned> {
        let made =
            chain::apply(&mut self.transforms, &self.job, None, &chunk, &chunk.batch, &Lineage::default(), 0).await?;
        self.rest = (made.end < chunk.batch.len()).then(|| chain::rest_of(&chunk, made.end));
        let is_sound = |output: &usize| {
            let input = made.lineage.input(*output);
            input < made.end && !made.faults.contains_key(&input)
        };
        let sound: Vec<usize> = (0..made.batch.len()).filter(is_sound).collect();
        let batch = if sound.len() == made.batch.len() { made.batch } else { Arc::new(made.batch.select(&sound)) };
        let place = |input| StoppedRecord::of(&chunk, input, None).place();
        let bad = made.faults.into_iter().map(|(input, fault)| fault.error.at(place(input))).collect();
        Ok(Scanned { batch: Some(batch), bad })
    }

    pub async fn close(mut self) {
        self.source.close(None).await;
    }
}
