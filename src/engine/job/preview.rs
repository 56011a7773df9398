//! Shows what a job would deliver next, and changes nothing.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::Txn;

use crate::connector::source::{Chunk, Naming, Positions, Read, Source};
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::engine::pass::chain;
use crate::engine::pass::chain::Lineage;
use crate::stage::Transform;
use crate::state::JobState;
use crate::state::carried::{Change, ChangeKind};

pub enum Previewed {
    /// As JSON on one line.
    Record(String),
    /// A bad record, with its origin and line.
    Bad(Error),
}

/// The next `limit` records and bad records after the job's watermark, through `transforms`. With `are_added`, each has
/// that as its `$meta.change`.
pub async fn preview(
    source: &mut dyn Source,
    transforms: &mut [Box<dyn Transform>],
    (job, source_name): (&JobState, &str),
    limit: usize,
    are_added: bool,
) -> Result<Vec<Previewed>> {
    let fingerprint = source.fingerprint();
    job.source(source_name).check_stored(fingerprint.as_deref()).await?;
    let shown = gather(source, transforms, (job, source_name), limit, are_added).await;
    source.close(None).await;
    shown
}

async fn gather(
    source: &mut dyn Source,
    transforms: &mut [Box<dyn Transform>],
    (job, source_name): (&JobState, &str),
    limit: usize,
    are_added: bool,
) -> Result<Vec<Previewed>> {
    let (name, mut shown, mut origin) = (Arc::from(job.name()), Vec::new(), Arc::<str>::default());
    source.open(&job.source(source_name).view(), None).await?;
    while shown.len() < limit {
        match source.read().await? {
            Read::Records(mut chunk) => {
                if are_added {
                    chunk.positions = Arc::new(Added(chunk.positions));
                }
                show(&chunk, transforms, &name, limit, &mut shown).await?;
                origin = chunk.origin;
            }
            Read::Bad(mut bad) => {
                let place = StoppedRecord::unreadable(&mut bad).place();
                shown.push(Previewed::Bad(bad.error.at(place)));
            }
            Read::Progress(_) | Read::Boundary { .. } => {}
            Read::End => break,
        }
    }
    for stage in 0..transforms.len() {
        if shown.len() < limit
            && let Some(held) = transforms[stage].finish()?
        {
            let chunk = Chunk { batch: Arc::new(held), origin: Arc::clone(&origin), positions: Arc::new(Nowhere) };
            show(&chunk, &mut transforms[stage + 1..], &name, limit, &mut shown).await?;
        }
    }
    shown.truncate(limit);
    Ok(shown)
}

async fn show(
    chunk: &Chunk,
    transforms: &mut [Box<dyn Transform>],
    name: &Arc<str>,
    limit: usize,
    shown: &mut Vec<Previewed>,
) -> Result<()> {
    let mut first = 0;
    while first < chunk.batch.len() && shown.len() < limit {
        let mut made = chain::apply(transforms, name, None, chunk, &chunk.batch, &Lineage::default(), first).await?;
        let before = |input| made.lineage.outputs_before(input, made.batch.len());
        for input in std::mem::replace(&mut first, made.end)..made.end {
            match made.faults.remove(&input) {
                _ if shown.len() >= limit => break,
                Some(fault) => shown.push(Previewed::Bad(fault.error.at(made.masks.locate(chunk, input).place()))),
                None => shown.extend(
                    (before(input)..before(input + 1))
                        .map(|output| Previewed::Record(made.batch.record(output).to_json())),
                ),
            }
        }
    }
    Ok(())
}

/// The places of a source's records, as if `changes` had found them all new.
struct Added(Arc<dyn Positions>);

impl Positions for Added {
    fn advance(&self, _: &Batch, _: std::ops::Range<usize>, _: &mut Txn) {}

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        self.0.name(batch, index)
    }

    fn item(&self, batch: &Batch, index: usize) -> Option<String> {
        self.0.item(batch, index)
    }

    fn change(&self, _: usize) -> Option<Change> {
        Some(Change { kind: ChangeKind::Added, key: 0, content: 0, set: 0, was_stopped: false })
    }
}

/// The place of records that a stage has made.
struct Nowhere;

impl Positions for Nowhere {
    fn advance(&self, _: &Batch, _: std::ops::Range<usize>, _: &mut Txn) {}

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: 0, version: 0, ordinal: index as u64 }
    }
}
