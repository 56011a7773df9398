//! One chunk as a single sink sees it: transformed for that sink, less what the sink already has.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::Error;
use tidepoll_config::OnError;
use tidepoll_record::Batch;

use super::blockers::Blockers;
use super::chain::{ChainOutput, Fault, Lineage};
use super::context::Pass;
use super::identity::{KeySearch, NULL_KEY, key_in};
use super::item::{Item, Records};
use super::masks::Masks;
use super::step_changes::StepChanges;
use super::trail::Reached;
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::state::carried::{ReadOrder, StoredRecord};

pub struct SinkBatch {
    pub item: Arc<Item>,
    pub records: Arc<Records>,
    pub batch: Arc<Batch>,
    /// What is left to do, in order.
    pub sink_records: Vec<SinkRecord>,
    /// The record of the chunk before which it ends.
    pub end: usize,
    /// Whether it is a part of a `raw` file before the last, which the sink needs though it has no sink record.
    pub is_early_part: bool,
    /// What the sink has already.
    pub left_out: Vec<SinkRecord>,
    /// Whether some of that has been put back among `sink_records`, for a snapshot.
    pub has_repeats: bool,
    /// For a mirror: the chunk's rows of which the transforms left nothing.
    pub dropped: Vec<usize>,
    /// From `batch` to the batch of `records`.
    pub lineage: Lineage,
    pub faults: BTreeMap<usize, Fault>,
    pub reached: Option<Arc<Reached>>,
    /// Of the sink's own transforms.
    pub steps: Vec<Arc<StepChanges>>,
    pub masks: Masks,
    /// Whether other sinks follow this one.
    pub is_followed: bool,
    /// The input and the part of each sink record that has become a dead letter.
    pub withdrawn: Mutex<BTreeSet<(usize, u32)>>,
    pub blockers: Arc<Blockers>,
}

/// One record for the sink, or one that a transform failed on.
#[derive(Clone, Copy)]
pub struct SinkRecord {
    /// In the chunk.
    pub input: usize,
    /// In the sink's batch. `None` for a fault.
    pub output: Option<usize>,
    /// Its number from 1 if its input gave several outputs, else 0.
    pub part: u32,
    /// The hash of its ordering key.
    pub key: Option<u64>,
}

impl SinkBatch {
    /// `made` is what the sink's own transforms made of the chunk's records from `first` on. Without a `first`, the
    /// records are replayed for another sink.
    pub fn new(
        pass: &Pass<'_>,
        item: &Arc<Item>,
        records: &Arc<Records>,
        made: ChainOutput,
        first: Option<usize>,
    ) -> Self {
        let (end, mut faults) = (made.end.min(records.len), made.faults);
        let counts = |input: usize| (first.unwrap_or(end)..end).contains(&input) && !records.kept.contains(&input);
        faults.extend(records.faults.clone());

        let key = |input: usize, shared: usize, output: Option<usize>| {
            let field = pass.ordering_key?;
            if let Some(route) = records.replay.as_ref().filter(|route| route.transformed) {
                return route.keys[input];
            }
            let search = KeySearch { field, read: &records.chunk.batch, transformed: &records.batch };
            let key = records.faults.get(&input).map_or_else(|| search.key(input, Some(shared)), |fault| fault.key);
            // Only the sink's own transforms may have made it.
            let key = key.or_else(|| {
                output.map_or_else(|| faults.get(&input)?.key, |output| key_in(&made.batch, output, field))
            });
            let key = key.or_else(|| records.chunk.positions.carried(input)?.ordering_key);
            Some(key.unwrap_or_else(|| {
                pass.warn_of_missing_key(field);
                NULL_KEY
            }))
        };

        let mut sink_records: Vec<SinkRecord> = Vec::with_capacity(made.batch.len());
        let is_plain = faults.is_empty() && records.kept.is_empty() && pass.ordering_key.is_none();
        let is_one_to_one = is_plain && made.lineage.is_one_to_one() && records.lineage.is_one_to_one();
        if is_one_to_one {
            let sink_record = |input| SinkRecord { input, output: Some(input), part: 0, key: None };
            sink_records.extend((first.unwrap_or(end)..end.min(made.batch.len())).map(sink_record));
        }
        for output in if is_one_to_one { 0..0 } else { 0..made.batch.len() } {
            let shared = made.lineage.input(output);
            let input = records.lineage.input(shared);
            if counts(input) && !faults.contains_key(&input) {
                let part = sink_records.last_mut().filter(|last| last.input == input).map_or(0, |last| {
                    last.part = last.part.max(1);
                    last.part + 1
                });
                sink_records.push(SinkRecord {
                    input,
                    output: Some(output),
                    part,
                    key: key(input, shared, Some(output)),
                });
            }
        }
        if !faults.is_empty() {
            for &input in faults.keys().filter(|&&input| counts(input)) {
                let shared = records.lineage.outputs_before(input, records.batch.len());
                sink_records.push(SinkRecord { input, output: None, part: 0, key: key(input, shared, None) });
            }
            sink_records.sort_by_key(|sink_record| sink_record.input);
        }
        if first.is_some() {
            note_taken(records, &made.lineage, made.batch.len(), faults.keys().copied());
        }
        let steps: Vec<_> = made.steps.into_iter().map(Arc::new).collect();
        let outputs = || sink_records.iter().filter_map(|sink_record| sink_record.output);
        steps.iter().for_each(|step| step.note_given(outputs()));
        records.steps.iter().for_each(|step| step.note_given(outputs().map(|output| made.lineage.input(output))));
        records.steps_of_lanes.lock().extend(steps.iter().cloned());
        let is_early_part = made.batch.as_file_part().is_some_and(|part| !part.last);
        let (item, records) = (Arc::clone(item), Arc::clone(records));
        Self {
            item,
            records,
            batch: made.batch,
            sink_records,
            end,
            is_early_part,
            has_repeats: false,
            left_out: Vec::new(),
            dropped: Vec::new(),
            reached: None,
            lineage: made.lineage,
            faults,
            steps,
            masks: made.masks,
            is_followed: false,
            withdrawn: Mutex::default(),
            blockers: Arc::clone(&pass.shared.blockers),
        }
    }

    /// Other records for the sink, made of the same chunk. They are not for its followers.
    pub fn with_sink_records(&self, batch: Arc<Batch>, sink_records: Vec<SinkRecord>) -> Self {
        Self {
            item: Arc::clone(&self.item),
            records: Arc::clone(&self.records),
            batch,
            sink_records,
            end: self.end,
            is_early_part: false,
            has_repeats: false,
            left_out: Vec::new(),
            dropped: Vec::new(),
            lineage: Lineage::default(),
            faults: BTreeMap::new(),
            reached: None,
            steps: Vec::new(),
            masks: Masks::default(),
            is_followed: false,
            withdrawn: Mutex::default(),
            blockers: Arc::clone(&self.blockers),
        }
    }

    /// Fills in `dropped` from the chunk's record `first` on, if the chunk is rows of a table with a key.
    pub fn find_dropped(&mut self, first: usize) {
        let rows = &self.records.chunk.batch;
        let has_key = rows.schema().and(rows.source_table()).is_some_and(|table| !table.key.is_empty());
        if has_key && !rows.is_deletes() {
            let has_output =
                |input: &usize| self.sink_records.binary_search_by_key(input, |sink_record| sink_record.input).is_ok();
            // The sink has the row in whose favour a step has dropped one.
            let steps = || self.records.steps.iter().chain(self.steps.iter().map(|step| &**step));
            let is_dropped = |input: &usize| {
                !has_output(input) && !self.records.kept.contains(input) && steps().all(|step| step.has_passed(*input))
            };
            self.dropped = (first..self.end).filter(is_dropped).collect();
        }
    }

    /// Makes bad records of the chunk's records `inputs`, as if a transform had failed on them.
    pub fn fail(&mut self, inputs: &HashSet<usize>, error: &Error) {
        self.sink_records.dedup_by(|next, first| next.input == first.input && inputs.contains(&first.input));
        for sink_record in self.sink_records.iter_mut().filter(|sink_record| inputs.contains(&sink_record.input)) {
            (sink_record.output, sink_record.part) = (None, 0);
            self.faults.insert(sink_record.input, Fault { error: error.clone(), key: sink_record.key });
        }
    }

    /// Whether the chunk has records after these.
    pub fn has_rest(&self) -> bool {
        self.end < self.records.len
    }

    /// The place of a sink record's source record in the pass.
    pub fn place(&self, sink_record: &SinkRecord) -> u64 {
        self.item.start + sink_record.input as u64
    }

    /// When a sink record's source record was first read.
    pub fn read_order(&self, pass: &Pass<'_>, sink_record: &SinkRecord) -> ReadOrder {
        let earlier = self.records.chunk.positions.carried(sink_record.input).and_then(|carried| carried.read_at);
        earlier.unwrap_or_else(|| pass.read_order(self.place(sink_record)))
    }

    /// In the batch of `records`: what the sink's own transforms made the sink record of, which is what its followers get.
    pub fn shared_index(&self, sink_record: &SinkRecord) -> usize {
        self.lineage.input(sink_record.output.unwrap_or_default())
    }

    /// What they get in its place, if it is replayed as those transforms had made it.
    pub fn kept_for_followers(&self, sink_record: &SinkRecord) -> Option<&StoredRecord> {
        self.records.chunk.positions.carried(sink_record.input)?.for_followers.as_ref()
    }

    pub fn fault(&self, sink_record: &SinkRecord) -> Option<Error> {
        sink_record
            .output
            .is_none()
            .then(|| self.faults.get(&sink_record.input).map(|fault| fault.error.clone()))
            .flatten()
    }

    /// A replayed record that fails again returns to the list, even if the job now blocks on bad records.
    pub fn keeps_bad_records(&self, pass: &Pass<'_>) -> bool {
        // Of a `raw` file that came in parts, only the last is at hand.
        let is_whole = self.batch.as_file_part().is_none_or(|part| part.offset == 0);
        is_whole && (pass.on_error == OnError::DeadLetter || self.records.replay.is_some())
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty() || !self.records.steps.is_empty()
    }

    /// Each step on a sink record's way, and which output of that step's chain the sink record is, or was made of.
    fn steps_before(&self, sink_record: &SinkRecord) -> impl Iterator<Item = (&StepChanges, Option<usize>)> {
        let (shared, own) = (sink_record.output.map(|_| self.shared_index(sink_record)), sink_record.output);
        let of_lane = self.steps.iter().map(move |step| (&**step, own));
        self.records.steps.iter().map(move |step| (step, shared)).chain(of_lane)
    }

    /// Tells the steps on its way that a sink record has not reached the sink.
    pub fn note_dead_letter(&self, sink_record: &SinkRecord) {
        for (step, output) in self.steps_before(sink_record) {
            step.note_dead_letter(sink_record.input, output);
        }
        self.withdrawn.lock().insert((sink_record.input, sink_record.part));
    }

    pub fn was_withdrawn(&self, sink_record: &SinkRecord) -> bool {
        self.withdrawn.lock().contains(&(sink_record.input, sink_record.part))
    }

    /// Describes a sink record for a dead letter, and takes it out of the count of delivered records.
    pub fn withdraw(&self, pass: &Pass<'_>, sink_record: &SinkRecord) -> StoppedRecord {
        self.records.kept_by_lanes.lock().insert(sink_record.input);
        if let Some(mut inputs) = self.reached.as_ref().map(|reached| reached.inputs.lock()) {
            let of_input = inputs.partition_point(|&input| input < sink_record.input)
                ..inputs.partition_point(|&input| input <= sink_record.input);
            inputs.drain(of_input);
        }
        let mut stopped = StoppedRecord::of(&self.records.chunk, sink_record.input, sink_record.key)
            .read_at(pass.read_order(self.place(sink_record)));
        self.note_dead_letter(sink_record);
        let key = |(step, output): (&StepChanges, Option<usize>)| Some((step.step.clone(), step.key_of(output?)?));
        stopped.transformed = self.records.is_transformed();
        let Some(output) = sink_record.output else { return self.hide(stopped, sink_record.input) };
        stopped.carried.step_keys = self.steps_before(sink_record).filter_map(key).collect();
        let record = StoredRecord::of(&self.batch, output);
        // Only followers have a claim to what the sink's own mask hides.
        let may_keep = !stopped.transformed && (self.is_followed || self.masks.passed.is_empty());
        if may_keep && stopped.carried.for_followers.is_none() && !Arc::ptr_eq(&self.batch, &self.records.batch) {
            let before = StoredRecord::of(&self.records.batch, self.shared_index(sink_record));
            stopped.carried.for_followers = Some(before).filter(|before| *before != record);
        }
        for masks in [&self.records.masks, &self.masks] {
            masks.hide_item(&mut stopped, sink_record.input);
            stopped.carried.masks.extend(masks.ids());
        }
        StoppedRecord { record: Some(record.json), form: record.form, transformed: true, ..stopped }
    }

    /// Gives the chunk's record `input`, on which a transform has failed, as the last mask left it.
    fn hide(&self, mut stopped: StoppedRecord, input: usize) -> StoppedRecord {
        let shared = &*self.records;
        if !self.masks.has_passed(input) {
            return shared.masks.hide_shared(stopped, input, &shared.steps);
        }
        stopped.carried.masks.extend(shared.masks.ids());
        self.masks.hide(stopped, input, usize::MAX, |mask, output, carried| {
            let start = mask.to_start.input(output);
            let earlier = shared.steps.iter().filter_map(|step| Some((step.step.clone(), step.key_of(start)?)));
            carried.step_keys = earlier.chain(mask.step_keys(self.steps.iter().map(|step| &**step), output)).collect();
            if self.is_followed {
                carried.for_followers.get_or_insert_with(|| StoredRecord::of(&shared.batch, start));
            }
        })
    }

    /// Says where the record that blocks the job is, and the way out.
    pub fn blocked_at(&self, sink_record: &SinkRecord, error: Error) -> Error {
        let mut stopped = self.records.masks.locate(&self.records.chunk, sink_record.input);
        self.masks.hide_item(&mut stopped, sink_record.input);
        let values = |field: &str| self.records.values(field, sink_record.input);
        self.blockers.block(&stopped, self.batch.is_deletes(), error, values)
    }
}

/// Notes which of `records` gave the sink one of its `outputs`, or are among its `faults`.
fn note_taken(records: &Records, lineage: &Lineage, outputs: usize, faults: impl Iterator<Item = usize>) {
    let mut taken = records.taken.lock();
    taken.all |= lineage.is_one_to_one() && outputs == records.batch.len();
    if !taken.all {
        let before = |input| records.lineage.outputs_before(input, records.batch.len());
        let failed = faults.flat_map(|input| before(input)..before(input + 1));
        (0..outputs).map(|output| lineage.input(output)).chain(failed).for_each(|shared| taken.add(shared));
    }
}
