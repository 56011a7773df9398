//! Runs a list of transforms, and traces each output and each fault back to its input.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::Txn;

use super::identity::key_in;
pub use super::lineage::Lineage;
use super::masks::{Masks, PassedMask, other_masks};
use super::step_changes::StepChanges;
use crate::connector::source::{Arrival, Chunk, Naming, Partition, Positions};
use crate::stage::{Masking, Meta, PureTransform, Transform, Transformed, off_thread};
use crate::state::carried::{Carried, Change};
use crate::state::results::ResultId;

/// See `piece_end`.
const LEAST_PIECE: usize = 32;

pub struct ChainOutput {
    pub batch: Arc<Batch>,
    pub lineage: Lineage,
    /// By record of the chunk. An input fails as a whole, so any outputs that it has are to be ignored.
    pub faults: BTreeMap<usize, Fault>,
    /// The record of the chunk before which it has stopped, as to bound its output. The rest needs another call.
    pub end: usize,
    pub steps: Vec<StepChanges>,
    pub masks: Masks,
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
    Chain::new(job, ordering_key, chunk, batch, from_chunk, first).finish(transforms).await
}

/// The pure transforms that `transforms` start with.
pub fn pure_start(transforms: &[Box<dyn Transform>]) -> Vec<Arc<dyn PureTransform>> {
    transforms.iter().map_while(|transform| transform.as_pure().cloned()).collect()
}

/// A batch on its way through a list of transforms. It owns all that it needs, so a worker can take it a part of the way.
pub struct Chain {
    job: Arc<str>,
    ordering_key: Option<String>,
    chunk: Chunk,
    from_chunk: Lineage,
    /// How many of the transforms it has passed.
    place: usize,
    made: ChainOutput,
    steps: Vec<AppliedStep>,
    /// No further transforms come before the sink.
    is_last: bool,
}

impl Chain {
    /// See `apply`.
    pub fn new(
        job: &Arc<str>,
        ordering_key: Option<&str>,
        chunk: &Chunk,
        batch: &Arc<Batch>,
        from_chunk: &Lineage,
        first: usize,
    ) -> Self {
        let mut made = ChainOutput {
            batch: Arc::clone(batch),
            lineage: Lineage::default(),
            faults: BTreeMap::new(),
            end: chunk.batch.len(),
            steps: Vec::new(),
            masks: Masks::default(),
        };
        if let Some(carried) = (made.end > 0).then(|| chunk.positions.carried(0)).flatten() {
            made.masks.pending.clone_from(&carried.masks);
        }
        if first > 0 {
            made.end = piece_end(first, made.end);
            let before = |input| from_chunk.outputs_before(input, batch.len());
            let rest: Arc<[usize]> = (before(first)..before(made.end)).collect();
            (made.batch, made.lineage) = (Arc::new(batch.select(&rest)), Lineage::of(rest));
        }
        Self {
            job: Arc::clone(job),
            ordering_key: ordering_key.map(str::to_owned),
            chunk: chunk.clone(),
            from_chunk: from_chunk.clone(),
            place: 0,
            made,
            steps: Vec::new(),
            is_last: false,
        }
    }

    /// For a sink's own transforms: goes on where the shared ones have left off.
    #[must_use]
    pub fn after(mut self, shared: &Masks) -> Self {
        (self.made.masks.pending, self.is_last) = (shared.pending.clone(), true);
        self
    }

    /// What the transforms have made so far.
    pub fn batch(&self) -> &Arc<Batch> {
        &self.made.batch
    }

    /// Runs the next transforms on this thread.
    pub fn run_pure(mut self, transforms: &[Arc<dyn PureTransform>]) -> Result<Self> {
        for transform in transforms {
            let meta = self.meta();
            let done = transform.run(&self.made.batch, &meta)?;
            self.pass(done, meta.lineage, false);
            self.note_mask(transform.as_mask());
        }
        Ok(self)
    }

    /// Runs those of `transforms` that it has not passed. Pure ones that follow each other are one task.
    pub async fn finish(mut self, transforms: &mut [Box<dyn Transform>]) -> Result<ChainOutput> {
        let is_transformed = self.chunk.positions.arrival() == Arrival::Transformed;
        while let Some(transform) = transforms.get_mut(self.place) {
            let is_step = transform.as_step().is_some();
            let mask = transform.as_pure().and_then(|pure| pure.as_mask()).cloned();
            if (is_transformed || !self.made.masks.pending.is_empty()) && !is_step {
                self.skip(mask.as_ref());
            } else if transform.as_pure().is_some_and(|pure| !pure.is_instant(&self.made.batch)) {
                let (pure, bytes) = (pure_start(&transforms[self.place..]), self.made.batch.size_bytes());
                self = off_thread::compute(bytes, move || self.run_pure(&pure)).await?;
            } else {
                let meta = self.meta();
                let lineage = meta.lineage.clone();
                let done = transform.apply(Arc::clone(&self.made.batch), Arc::new(meta)).await?;
                self.pass(done, lineage, is_step);
                self.note_mask(mask.as_ref());
            }
        }
        if self.is_last && !self.made.masks.pending.is_empty() {
            self.reject_all(&other_masks());
        }
        // Only now is it known where the chain has stopped.
        let mut made = self.made;
        for AppliedStep { place, given, to_chunk, from_output } in self.steps {
            let Some(step) = transforms[place].as_step() else { continue };
            let count = to_chunk.outputs_before(made.end, given);
            let changes = step.store(count).await?;
            made.steps.push(StepChanges::new(step.name().name.clone(), changes, count, to_chunk, from_output));
        }
        Ok(made)
    }

    /// Leaves out a transform that the records have been through before. If it is a mask, it must be the one that they met.
    fn skip(&mut self, mask: Option<&Masking>) {
        let pending = &mut self.made.masks.pending;
        match mask {
            Some(mask) if pending.first() != Some(&mask.id) => return self.reject_all(&other_masks()),
            Some(_) => _ = pending.remove(0),
            None => {}
        }
        self.place += 1;
    }

    fn reject_all(&mut self, error: &Error) {
        let faults = (0..self.made.batch.len()).map(|index| (index, error.clone())).collect();
        let batch = Arc::new(self.made.batch.select(&[]));
        self.pass(
            Transformed { batch, inputs: Some(Vec::new()), faults, stopped_at: None },
            self.meta().lineage,
            false,
        );
    }

    /// Keeps what the last transform has made, if that is a mask.
    fn note_mask(&mut self, mask: Option<&Masking>) {
        let Some(mask) = mask else { return };
        let passed = PassedMask {
            mask: mask.clone(),
            batch: Arc::clone(&self.made.batch),
            to_chunk: self.from_chunk.then(&self.made.lineage),
            to_start: self.made.lineage.clone(),
            to_steps: self.steps.iter().map(|step| step.from_output.clone()).collect(),
            failed: self.made.faults.keys().copied().collect(),
        };
        self.made.masks.passed.push(passed);
    }

    fn meta(&self) -> ChunkMeta {
        let (lineage, is_past) = (self.from_chunk.then(&self.made.lineage), !self.made.masks.pending.is_empty());
        ChunkMeta { job: Arc::clone(&self.job), chunk: self.chunk.clone(), lineage, is_past }
    }

    /// Takes what the next transform has `done`. `to_chunk` leads from its inputs to the chunk's records.
    fn pass(&mut self, done: Transformed, to_chunk: Lineage, is_step: bool) {
        let made = &mut self.made;
        for (index, error) in done.faults {
            let key = self.ordering_key.as_ref().and_then(|field| key_in(&made.batch, index, field));
            made.faults.entry(to_chunk.input(index)).or_insert(Fault { error, key });
        }
        if let Some(stop) = done.stopped_at {
            made.end = to_chunk.input(stop);
            made.faults.split_off(&made.end);
        }
        if is_step {
            let (place, given) = (self.place, made.batch.len());
            self.steps.push(AppliedStep { place, given, to_chunk, from_output: Lineage::default() });
        }
        let own = done.inputs.map(Lineage::of).unwrap_or_default();
        self.steps.iter_mut().for_each(|step| step.from_output = step.from_output.then(&own));
        (made.batch, made.lineage) = (done.batch, made.lineage.then(&own));
        self.place += 1;
    }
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
    /// The records are as a later mask has left them.
    is_past: bool,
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

    fn mail(&self, index: usize) -> Option<&Arc<str>> {
        self.chunk.mail(self.lineage.input(index))
    }

    fn above(&self, index: usize) -> Option<&Arc<str>> {
        self.chunk.above(self.lineage.input(index))
    }

    fn line(&self, index: usize) -> Option<u64> {
        self.chunk.batch.line(self.lineage.input(index))
    }

    fn reply(&self, index: usize) -> Option<&str> {
        self.chunk.positions.carried(self.lineage.input(index))?.reply.as_deref()
    }

    fn change(&self, index: usize) -> Option<Change> {
        self.chunk.positions.change(self.lineage.input(index))
    }

    fn arrival(&self, index: usize, step: &str) -> Arrival {
        let carried = self.chunk.positions.carried(self.lineage.input(index));
        match (self.chunk.positions.arrival(), carried.and_then(|carried| carried.deferred_by.as_deref())) {
            _ if self.is_past => Arrival::Transformed,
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
        format!("{:032x}", self.chunk.first_id(self.lineage.input(index)))
    }

    fn identity(&self, index: usize) -> u128 {
        let input = self.lineage.input(index);
        let (id, part) = (self.chunk.first_id(input), (index - self.lineage.outputs_before(input, index)) as u64);
        xxhash_rust::xxh3::xxh3_128(&[id.to_be_bytes().as_slice(), &part.to_be_bytes(), self.job.as_bytes()].concat())
    }
}

/// Where the records end that are taken up at `first`, after a stop. A transform may stop at every record, and the ones before it
/// would then run on all the rest each time. So pieces end at multiples of powers of two: they start small, and double.
fn piece_end(first: usize, len: usize) -> usize {
    let size = LEAST_PIECE.max(1 << first.trailing_zeros());
    len.min((first / size + 1) * size)
}

/// The next piece of `chunk`, which starts at `first`, as a chunk of its own. `first` is not 0.
pub fn piece_of(chunk: &Chunk, first: usize) -> Chunk {
    let rest: Vec<usize> = (first..piece_end(first, chunk.batch.len())).collect();
    let batch = chunk.batch.select(&rest).placed_as(&chunk.batch, &rest);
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

    fn change(&self, index: usize) -> Option<Change> {
        self.whole.positions.change(self.first + index)
    }

    fn result(&self, index: usize) -> Option<ResultId> {
        self.whole.positions.result(self.first + index)
    }

    fn mail(&self) -> Option<&Arc<str>> {
        self.whole.positions.mail()
    }

    fn partition(&self) -> Option<&Partition> {
        self.whole.positions.partition()
    }

    fn arrival(&self) -> Arrival {
        self.whole.positions.arrival()
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        self.whole.positions.item(&self.whole.batch, self.first + index)
    }
}
