//! Carries what a step has stored along with the records that caused it, and learns what became of each.

use std::ops::Range;

use parking_lot::Mutex;
use tidepoll_store::{Txn, keys};

use super::lineage::Lineage;
use crate::stage::step::Changes;

/// The changes of one step for one chunk, or for a stretch of it. A *record* here is one that the step was given.
pub struct StepChanges {
    pub step: String,
    /// The failure point of the lane whose own step it is.
    pub lane: Option<String>,
    changes: Box<dyn Changes>,
    /// From a record to the chunk's.
    to_chunk: Lineage,
    /// From an output of the whole chain of transforms to its record.
    from_output: Lineage,
    fates: Mutex<Vec<Fate>>,
}

#[derive(Clone, Copy, Default)]
struct Fate {
    /// How many records were made of it for sinks, less those that became dead letters.
    landed: u32,
    has_dead_letter: bool,
}

impl StepChanges {
    pub fn new(step: String, changes: Box<dyn Changes>, count: usize, to_chunk: Lineage, from_output: Lineage) -> Self {
        Self { step, lane: None, changes, to_chunk, from_output, fates: vec![Fate::default(); count].into() }
    }

    /// Those that were made of the chunk's records `inputs`.
    fn records_of(&self, inputs: Range<usize>, count: usize) -> Range<usize> {
        self.to_chunk.outputs_before(inputs.start, count)..self.to_chunk.outputs_before(inputs.end, count)
    }

    /// Whether the step has passed something that was made of the chunk's record `input`.
    pub fn has_passed(&self, input: usize) -> bool {
        let count = self.fates.lock().len();
        self.records_of(input..input + 1, count).any(|record| self.changes.key(record).is_some())
    }

    pub fn key_of(&self, output: usize) -> Option<u128> {
        self.key_of_record(self.from_output.input(output))
    }

    pub fn key_of_record(&self, record: usize) -> Option<u128> {
        self.changes.key(record)
    }

    /// A sink is given something for each of these outputs of the chain.
    pub fn note_given(&self, outputs: impl Iterator<Item = usize>) {
        let mut fates = self.fates.lock();
        outputs.for_each(|output| fates[self.from_output.input(output)].landed += 1);
    }

    /// What a sink was given for `output` has become a dead letter. Without an output, all of the chunk's record `input` has.
    pub fn note_dead_letter(&self, input: usize, output: Option<usize>) {
        let mut fates = self.fates.lock();
        let records = match output.map(|output| self.from_output.input(output)) {
            Some(record) => {
                fates[record].landed -= 1;
                record..record + 1
            }
            None => self.records_of(input..input + 1, fates.len()),
        };
        fates[records].iter_mut().for_each(|fate| fate.has_dead_letter = true);
    }

    /// Every lane has seen the chunk's records `inputs`. `is_kept` tells those that became dead letters before any lane saw
    /// them. Adds to `txn`, in the job's scope, and gives the chunk's records that must come to the step again.
    pub fn advance(&self, inputs: Range<usize>, is_kept: impl Fn(usize) -> bool, txn: &mut Txn) -> Vec<usize> {
        let (fates, mut own) = (self.fates.lock(), Txn::default());
        let has_failed = |record: usize| {
            is_kept(self.to_chunk.input(record)) || (fates[record].has_dead_letter && fates[record].landed == 0)
        };
        let again = self.changes.advance(self.records_of(inputs, fates.len()), &has_failed, &mut own);
        txn.merge_under(&keys::sink(&self.step), own);
        // A dead letter of the whole input holds that record already.
        let mut again: Vec<usize> =
            again.into_iter().filter(|record| !has_failed(*record)).map(|record| self.to_chunk.input(record)).collect();
        again.dedup();
        again
    }
}
