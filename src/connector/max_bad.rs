//! What a source needs to hold a file against the job's `max_bad`, before it gives any of its records.

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Percent;

use super::source::Chunk;

pub struct MaxBad {
    pub most: Percent,
    pub trial: Box<dyn Trial>,
}

/// The job's transforms, run for their verdicts alone.
#[async_trait]
pub trait Trial: Send {
    /// The records of `chunk` that they reject, by index and in order. An `Err` is no record's fault.
    async fn rejected(&mut self, chunk: Chunk) -> Result<Vec<(usize, Error)>>;
}
