//! Shows what a job would deliver next, and changes nothing.

use std::sync::Arc;

use crate::connector::source::{Read, Source};
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::engine::pass::chain;
use crate::engine::pass::chain::Lineage;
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
                let mut first = 0;
                while first < chunk.batch.len() && shown.len() < limit {
                    let mut made =
                        chain::apply(transforms, &name, None, &chunk, &chunk.batch, &Lineage::default(), first).await?;
                    let before = |input| made.lineage.outputs_before(input, made.batch.len());
                    for input in std::mem::replace(&mut first, made.end)..made.end {
                        match made.faults.remove(&input) {
                            _ if shown.len() >= limit => break,
                            Some(fault) => shown
                                .push(Previewed::Bad(fault.error.at(StoppedRecord::of(&chunk, input, None).place()))),
                            None => shown.extend(
                                (before(input)..before(input + 1))
                                    .map(|output| Previewed::Record(made.batch.record(output).to_json())),
                            ),
                        }
                    }
                }
            }
            Read::Bad(mut bad) => {
                let place = StoppedRecord::unreadable(&mut bad).place();
                shown.push(Previewed::Bad(bad.error.at(place)));
            }
            Read::Progress(_) | Read::Boundary { .. } => {}
            Read::End => break,
        }
    }
    shown.truncate(limit);
    Ok(shown)
}
