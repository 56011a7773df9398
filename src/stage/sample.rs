//! A source's first records as a sink would get them, for `check --connect`. No state is read or kept.

use std::sync::Arc;
use std::time::Duration;

use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_store::Scope;
use tidepoll_store::memory::MemoryStore;

use super::transform::{Meta, Transform};
use crate::connector::source::{Read, Source};

/// A source that needs longer is not sampled.
const READ_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Sample {
    pub batch: Arc<Batch>,
    job: Arc<str>,
    origin: Arc<str>,
}

impl Sample {
    /// The first batch with records, or else one that only has columns. What goes wrong is for other checks to say.
    pub async fn of(source: &mut dyn Source, job: &str) -> Option<Self> {
        let mut sample = None;
        let read = async {
            source.open(&Scope::root(Arc::new(MemoryStore::default())).preview(), None).await.ok()?;
            loop {
                match source.read().await.ok()? {
                    Read::Records(chunk) => {
                        let has_records = chunk.batch.len() > 0;
                        sample = Some(Self { batch: chunk.batch, job: job.into(), origin: chunk.origin });
                        if has_records {
                            return Some(());
                        }
                    }
                    Read::Progress(_) | Read::Boundary { .. } => {}
                    Read::Bad(_) | Read::End => return None,
                }
            }
        };
        let _ = tokio::time::timeout(READ_WITHIN, read).await;
        source.close(None).await;
        sample
    }

    /// Fails only where a mask would block the job. Any other transform has a check of its own.
    pub async fn through(mut self, transforms: &mut [Box<dyn Transform>]) -> Result<Option<Self>> {
        for transform in transforms {
            let meta = Arc::new(self.clone());
            match transform.apply(Arc::clone(&self.batch), meta).await {
                Ok(made) => self.batch = made.batch,
                Err(error) if transform.as_pure().is_some_and(|pure| pure.as_mask().is_some()) => return Err(error),
                Err(_) => return Ok(None),
            }
        }
        Ok(Some(self))
    }
}

impl Meta for Sample {
    fn job(&self) -> &str {
        &self.job
    }

    fn origin(&self) -> &str {
        &self.origin
    }

    fn above(&self, index: usize) -> Option<&Arc<str>> {
        self.batch.above(index)
    }

    fn line(&self, index: usize) -> Option<u64> {
        self.batch.line(index)
    }

    fn id(&self, index: usize) -> String {
        format!("{index:032x}")
    }

    fn starts_record(&self, index: usize) -> bool {
        index > 0
    }
}
