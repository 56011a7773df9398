//! Shows what a job would deliver next, and changes nothing.

use std::sync::Arc;

use super::chain::{self, Lineage};
use super::gate::Draft;
use crate::connector::source::{Read, Source};
use crate::error::{Error, Result};
use crate::stage::Transform;
use crate::state::JobState;

pub enum Previewed {
    /// As JSON on one line.
    Record(String),
    /// A bad record, with its origin and line.
    Bad(Error),
}

/// The next `limit` records and bad records after the job's watermark, through `transforms`.
pub async fn preview(
    source: &mut dyn Source,
    transforms: &mut [Box<dyn Transform>],
    job: &JobState,
    limit: usize,
) -> Result<Vec<Previewed>> {
    if let Some(identity) = job.identity().await? {
        job.check_source(&identity, source.fingerprint().as_deref())?;
    }
    let shown = gather(source, transforms, job, limit).await;
    source.close(None).await;
    shown
}

async fn gather(
    source: &mut dyn Source,
    transforms: &mut [Box<dyn Transform>],
    job: &JobState,
    limit: usize,
) -> Result<Vec<Previewed>> {
    let (name, mut shown) = (Arc::from(job.name()), Vec::new());
    source.open(&job.source_view(), None).await?;
    while shown.len() < limit {
        match source.read().await? {
            Read::Records(chunk) => {
                let mut shaped =
                    chain::apply(transforms, &name, None, &chunk, &chunk.batch, &Lineage::default()).await?;
                let before = |input| shaped.lineage.outputs_before(input, shaped.batch.len());
                for input in 0..chunk.batch.len() {
                    match shaped.faults.remove(&input) {
                        _ if shown.len() >= limit => break,
                        Some(fault) => {
                            shown.push(Previewed::Bad(fault.error.at(Draft::of(&chunk, input, None).place())))
                        }
                        None => shown.extend(
                            (before(input)..before(input + 1))
                                .map(|output| Previewed::Record(shaped.batch.record(output).to_json())),
                        ),
                    }
                }
            }
            Read::Bad(mut bad) => {
                let place = Draft::unreadable(&mut bad).place();
                shown.push(Previewed::Bad(bad.error.at(place)));
            }
            Read::Progress(_) | Read::Boundary { .. } => {}
            Read::End => break,
        }
    }
    shown.truncate(limit);
    Ok(shown)
}
