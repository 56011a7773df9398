//! Runs a list of transforms, and traces each output and each fault back to its input.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::Txn;

use super::identity::{key_in, record_id};
pub use super::lineage::Lineage;
use super::step_changes::StepChanges;
use crate::connector::source::{Arrival, Chunk, Naming, Positions};
use crate::stage::{Meta, Transform};
use crate::state::carried::Carried;

pub struct ChainOutput {
    pub batch: Arc<Batch>,
    pub lineage: Lineage,
    /// By record of the chunk. An input fails as a whole, so any outputs that it has are to be ignored.
    pub faults: BTreeMap<usize, Fault>,
    /// The record of the chunk before which a transform stopped, to bound its output. The rest needs another call.
    pub end: usize,
    pub steps: Vec<StepChanges>,
}

#[derive(Clone)]
pub struct Fault {
    pub error: Error,
    /// The ordering key, if the record had it when it failed.
    pub key: Option<u64>,
}

/// `batch` is `chunk`'s, or was made from it as `from_chunk` says. The chunk's records before `first` are left
/// out. The result's lineage leads to `batch`. Records that have been through the transforms before meet only the steps.
pub async fn apply(
    transforms: &mut [Box<dyn Transform>],
    job: &Arc<str>,
    ordering_key: Option<&str>,
    chunk: &Chunk,
    batch: &Arc<Batch>,
    from_chunk: &Lineage,
    first: usize,
) -> Result<ChainOutput> {
    let mut made = ChainOutput {
        batch: Arc::clone(batch),
        lineage: Lineage::default(),
        faults: BTreeMap::new(),
        end: chunk.batch.len(),
        steps: Vec::new(),
    };
    if first > 0 {
        let rest: Arc<[usize]> = (from_chunk.outputs_before(first, batch.len())..batch.len()).collect();
        (made.batch, made.lineage) = (Arc::new(batch.select(&rest)), Lineage::of(rest));
    }
    let (arrival, mut steps) = (chunk.positions.arrival(), Vec::<AppliedStep>::new());
    for (place, transform) in transforms.iter_mut().enumerate() {
        let is_step = transform.as_step().is_some();
        if arrival == Arrival::Transformed && !is_step {
            continue;
        }
        let lineage = from_chunk.then(&made.lineage);
        let meta = ChunkMeta { job: Arc::clone(job), chunk: chunk.clone(), lineage: lineage.clone() };
        let done = transform.apply(Arc::clone(&made.batch), Arc::new(meta)).await?;
        for (index, error) in done.faults {
            let key = ordering_key.and_then(|field| key_in(&made.batch, index, field));
            made.faults.entry(lineage.input(index)).or_insert(Fault { error, key });
        }
        if let Some(stop) = done.stopped_at {
            made.end = lineage.input(stop);
            made.faults.split_off(&made.end);
        }
        if is_step {
            steps.push(AppliedStep {
                place,
                given: made.batch.len(),
                to_chunk: lineage,
                from_output: Lineage::default(),
            });
        }
        let own = done.inputs.map(Lineage::of).unwrap_or_default();
        steps.iter_mut().for_each(|step| step.from_output = step.from_output.then(&own));
        (made.batch, made.lineage) = (done.batch, made.lineage.then(&own));
    }
    // Only now is it known where the chain has stopped.
    for AppliedStep { place, given, to_chunk, from_output } in steps {
        let Some(step) = transforms[place].as_step() else { continue };
        let count = to_chunk.outputs_before(made.end, given);
        let changes = step.store(count).await?;
        made.steps.push(StepChanges::new(step.name().name.clone(), changes, count, to_chunk, from_output));
    }
    Ok(made)
}

/// A step at `place` among the transforms, which was `given` that many records.
struct AppliedStep {
    place: usize,
    given: usize,
    to_chunk: Lineage,
    from_output: Lineage,
}

struct ChunkMeta {
    job: Arc<str>,
    chunk: Chunk,
    lineage: Lineage,
}

impl Meta for ChunkMeta {
    fn job(&self) -> &str {
        &self.job
    }

    fn origin(&self) -> &str {
        &self.chunk.origin
    }

    fn header(&self) -> &[String] {
        self.chunk.batch.title_lines().map_or(&[], |lines| lines)
    }

    fn line(&self, index: usize) -> Option<u64> {
        self.chunk.batch.line(self.lineage.input(index))
    }

    fn reply(&self, index: usize) -> Option<&str> {
        self.chunk.positions.carried(self.lineage.input(index))?.reply.as_deref()
    }

    fn arrival(&self, index: usize, step: &str) -> Arrival {
        let carried = self.chunk.positions.carried(self.lineage.input(index));
        match (self.chunk.positions.arrival(), carried.and_then(|carried| carried.deferred_by.as_deref())) {
            (Arrival::New | Arrival::ForOneSink, Some(deferred_by)) if deferred_by == step => Arrival::New,
            (Arrival::New, Some(_)) => Arrival::ForOneSink,
            (arrival, _) => arrival,
        }
    }

    fn source_hash(&self, index: usize) -> u64 {
        self.chunk.source_hash(self.lineage.input(index))
    }

    fn step_key(&self, index: usize, step: &str) -> Option<u128> {
        let keys = &self.chunk.positions.carried(self.lineage.input(index))?.step_keys;
        keys.iter().find(|(name, _)| name == step).map(|(_, key)| *key)
    }

    fn starts_record(&self, index: usize) -> bool {
        index > 0 && self.lineage.input(index) != self.lineage.input(index - 1)
    }

    fn id(&self, index: usize) -> String {
        format!("{:032x}", record_id(&self.chunk, self.lineage.input(index)))
    }
}

/// The records of `chunk` from `first` on, as a chunk of their own.
pub fn rest_of(chunk: &Chunk, first: usize) -> Chunk {
    let rest: Vec<usize> = (first..chunk.batch.len()).collect();
    let batch = chunk
        .batch
        .select(&rest)
        .with_title_lines(chunk.batch.title_lines().cloned())
        .with_lines(rest.iter().filter_map(|&index| chunk.batch.line(index)).collect());
    let positions = Arc::new(Shifted { whole: chunk.clone(), first });
    Chunk { batch: Arc::new(batch), origin: Arc::clone(&chunk.origin), positions }
}

struct Shifted {
    whole: Chunk,
    first: usize,
}

impl Positions for Shifted {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        self.whole.positions.advance(&self.whole.batch, self.first + records.start..self.first + records.end, txn);
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        self.whole.positions.name(&self.whole.batch, self.first + index)
    }

    fn carried(&self, index: usize) -> Option<&Carried> {
        self.whole.positions.carried(self.first + index)
    }

    fn arrival(&self) -> Arrival {
        self.whole.positions.arrival()
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        self.whole.positions.item(&self.whole.batch, self.first + index)
    }
}
