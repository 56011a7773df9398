//! Turns what the lanes have done into progress that is safe to store.
//!
//! The source's progress is folded into a transaction as far as every lane has *written*, so that
//! batches can be freed. It is given out only as far as every lane is *durable*. The watermark thus never
//! passes a record that has not succeeded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_store::{KeyRange, Txn, keys};

use super::handover::{Handover, Rider};
use super::history::HistoryWriter;
use super::item::{Body, Item, Records};
use super::mark_keys;
use crate::connector::source::Naming;
use crate::engine::dead_letters::deferred;
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::engine::tap::Tap;
use crate::state::carried::ReadOrder;
use crate::state::letters::FailurePoint;

/// An item, with what its success means for the state.
pub struct Tracked {
    pub item: Arc<Item>,
    /// Where the keys of its positions belong in the job's scope.
    pub prefix: Arc<[u8]>,
    /// By place: dead letters and steps of progress, in the job's scope.
    pub changes: BTreeMap<u64, Txn>,
    /// Marks that are of no use once it has succeeded.
    pub spent_marks: Option<KeyRange>,
}

/// A lane's place among those of its pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaneIndex(pub usize);

#[derive(Clone, Copy, Default)]
struct Reach {
    written: u64,
    durable: u64,
}

/// Which of the job's counts a pipeline adds to.
#[derive(Clone, Copy)]
pub struct Counted {
    pub delivered: bool,
    pub filtered: bool,
}

pub struct Tracker {
    /// Is shown each record once every lane has written it.
    pub tap: Option<Arc<Tap>>,
    /// The place up to which some reader of the tap has had the records.
    shown: u64,
    lanes: Vec<Reach>,
    items: VecDeque<Tracked>,
    folded: u64,
    /// Progress up to each place at which some lane has committed, oldest first.
    closed: VecDeque<(u64, Txn)>,
    /// Progress since the last of those, up to `folded`.
    open: Txn,
    /// The places beyond `folded` at which some lane has committed.
    cuts: BTreeSet<u64>,
    /// The first place that cannot succeed in this pass.
    gap: Option<u64>,
    /// Stretches of places inside which the watermark must not come to rest, in the order of their starts.
    undivided: VecDeque<Range<u64>>,
    /// What commits with the progress up to a place, by that place.
    riders: BTreeMap<u64, Vec<Rider>>,
    /// For a pass that is fed by another.
    pub handover: Option<Handover>,
    marks_prefix: Vec<u8>,
    counted: Counted,
    /// Whether deliveries are counted in the source's scope too.
    pub is_backfill: bool,
    /// Whether there may be marks, which then have to be removed as they are passed.
    pub has_marks: bool,
    pub history: HistoryWriter,
    /// The name of its pipeline, and when its pass began, for the records that it defers.
    pub pass: (Arc<str>, ReadOrder),
}

impl Tracker {
    pub fn new(lanes: usize, marks_prefix: &[u8], counted: Counted) -> Self {
        Self {
            tap: None,
            shown: 0,
            lanes: vec![Reach::default(); lanes],
            items: VecDeque::new(),
            folded: 0,
            closed: VecDeque::new(),
            open: Txn::default(),
            cuts: BTreeSet::new(),
            gap: None,
            undivided: VecDeque::new(),
            riders: BTreeMap::new(),
            handover: None,
            marks_prefix: marks_prefix.to_vec(),
            counted,
            is_backfill: false,
            has_marks: false,
            history: HistoryWriter::default(),
            pass: Default::default(),
        }
    }

    pub fn push(&mut self, tracked: Tracked) {
        if tracked.item.start < tracked.item.end.min(self.limit()) {
            if let Some(set) = self.handover.as_mut().and_then(|handover| handover.note(&tracked.item)) {
                self.keep_apart(set.start, set.end);
            }
            self.items.push_back(tracked);
        }
    }

    pub fn set_written(&mut self, lane: LaneIndex, place: u64) {
        self.lanes[lane.0].written = place;
        self.fold();
    }

    /// All that `lane` has written is durable.
    pub fn set_durable(&mut self, lane: LaneIndex) {
        let place = self.lanes[lane.0].written;
        self.lanes[lane.0].durable = place;
        if place <= self.limit() && place > self.durable() {
            // Others lag, so the progress up to here must be kept apart from what follows.
            self.cuts.insert(place);
            self.fold();
        }
    }

    /// As `set_written` and `set_durable`, for a lane that never lags behind what it has written.
    pub fn set_done(&mut self, lane: LaneIndex, place: u64) {
        self.set_reach(lane, place, place);
    }

    /// `durable` is `written`, or the start of a stretch that was given to `keep_apart`.
    pub fn set_reach(&mut self, lane: LaneIndex, written: u64, durable: u64) {
        self.lanes[lane.0].durable = durable;
        self.set_written(lane, written);
    }

    /// Nothing from `place` on can succeed in this pass, so there is no need to keep it.
    pub fn set_gap(&mut self, place: u64) {
        let limit = place.min(self.limit());
        self.gap = Some(limit);
        self.items.retain(|tracked| tracked.item.start < limit);
        self.cuts.retain(|&cut| cut <= limit);
        self.closed.retain(|(end, _)| *end <= limit);
        self.riders.retain(|end, _| *end <= limit);
        if self.folded > limit {
            self.open = Txn::default();
        }
    }

    /// `lane` has ended, so all beyond what it has made durable is a gap, if there is any.
    pub fn set_failed(&mut self, lane: LaneIndex) {
        self.set_gap(self.lanes[lane.0].durable);
    }

    /// Some lane needs all from `start` to `end` if it needs any. Until the end is known, it is given as `u64::MAX`.
    pub fn keep_together(&mut self, start: u64, end: u64) {
        let at = self.undivided.partition_point(|stretch| stretch.start < start);
        match self.undivided.get_mut(at).filter(|stretch| stretch.start == start) {
            Some(stretch) => stretch.end = stretch.end.min(end),
            None => self.undivided.insert(at, start..end),
        }
    }

    /// As `keep_together`, and its progress is not mixed with that before or after it. Comes before the lane has written
    /// beyond `start`, and again before it has written up to `end`.
    pub fn keep_apart(&mut self, start: u64, end: u64) {
        if start < self.limit() {
            self.keep_together(start, end);
            self.cuts.extend([start, end].into_iter().filter(|&cut| cut >= self.folded && cut != u64::MAX));
        }
    }

    /// Has `rider` commit with the progress of the stretch that `keep_apart` ended at `end`, or not at all.
    pub fn add_rider(&mut self, end: u64, rider: Rider) {
        if end <= self.limit() {
            self.riders.entry(end).or_default().push(rider);
        }
    }

    pub fn has_gap(&self) -> bool {
        self.gap.is_some()
    }

    /// The place up to which every lane is durable.
    pub fn durable(&self) -> u64 {
        let place = self.lanes.iter().map(|reach| reach.durable).min().unwrap_or(0).min(self.limit());
        let mut begun = self.undivided.iter().take_while(|stretch| stretch.start <= place);
        begun.find(|stretch| stretch.contains(&place)).map_or(place, |stretch| stretch.start)
    }

    /// As `durable`, but no further than this pass commits its progress itself.
    pub fn own_durable(&self) -> u64 {
        self.durable().min(self.handover.as_ref().map_or(u64::MAX, Handover::first_place))
    }

    /// The place up to which `take_durable` has given, or will give, the progress.
    pub fn safe(&self) -> u64 {
        if self.folded <= self.own_durable() { self.folded } else { 0 }
    }

    /// The memory that progress holds because `lane` has not committed.
    pub fn bytes_held_by(&self, lane: LaneIndex) -> usize {
        let durable = self.lanes[lane.0].durable;
        let closed = self.closed.iter().filter(|(end, _)| *end > durable).map(|(_, txn)| txn.size_bytes());
        closed.sum::<usize>() + if self.folded > durable { self.open.size_bytes() } else { 0 }
    }

    /// The memory of all the progress that has not been given out.
    pub fn held_bytes(&self) -> usize {
        self.closed.iter().map(|(_, txn)| txn.size_bytes()).sum::<usize>() + self.open.size_bytes()
    }

    pub fn take_durable(&mut self) -> Txn {
        let place = self.durable();
        while self.undivided.pop_front_if(|stretch| stretch.end <= place).is_some() {}
        self.take(self.own_durable())
    }

    /// Gives the pass that feeds this one the progress of each set that has succeeded. Comes after the commit of what
    /// `take_durable` gave.
    pub fn hand_over(&mut self) {
        let Some(mut handover) = self.handover.take() else { return };
        handover.give(self.durable(), self.gap, |end| self.take(end));
        self.handover = Some(handover);
    }

    /// For the intent of a pipeline's only lane: the progress that its commit stands for.
    pub fn take_written(&mut self) -> Txn {
        self.take(self.folded)
    }

    fn take(&mut self, place: u64) -> Txn {
        let mut taken = Txn::default();
        while let Some((_, txn)) = self.closed.pop_front_if(|(end, _)| *end <= place) {
            taken.merge(txn);
        }
        if self.folded <= place {
            taken.merge(std::mem::take(&mut self.open));
        }
        while let Some(riders) = self.riders.first_entry().filter(|riders| *riders.key() <= place) {
            for Rider { txn, lines } in riders.remove() {
                taken.merge(txn);
                lines.iter().for_each(|line| self.history.save(line, &mut taken));
            }
        }
        taken
    }

    fn limit(&self) -> u64 {
        self.gap.unwrap_or(u64::MAX)
    }

    fn fold(&mut self) {
        let target = self.lanes.iter().map(|reach| reach.written).min().unwrap_or(0).min(self.limit());
        while let Some(cut) = self.cuts.first().copied().filter(|&cut| cut <= target.max(self.folded)) {
            self.cuts.pop_first();
            self.fold_to(cut);
            if !self.open.is_empty() {
                self.closed.push_back((self.folded, std::mem::take(&mut self.open)));
            }
        }
        self.fold_to(target);
    }

    fn fold_to(&mut self, target: u64) {
        while self.folded < target {
            let Some(mut tracked) = self.items.pop_front() else { return };
            let (start, end) = (tracked.item.start, tracked.item.end);
            let reached = end.min(target);
            if let Body::Records(records) = &tracked.item.body {
                let inputs = (self.folded - start) as usize..(reached - start) as usize;
                if self
                    .tap
                    .as_ref()
                    .is_some_and(|tap| tap.show(&records.batch, || records.outputs_not_kept(inputs.clone())))
                {
                    self.shown = reached;
                }
                self.advance_steps(records, start, &inputs);
                self.advance(records, &tracked.prefix, inputs);
            }
            self.history.note(
                &tracked.item,
                (self.folded - start) as usize..(reached - start) as usize,
                &mut self.open,
            );
            let later = tracked.changes.split_off(&reached);
            std::mem::replace(&mut tracked.changes, later).into_values().for_each(|txn| self.open.merge(txn));
            self.folded = reached;
            if reached < end {
                self.items.push_front(tracked);
            } else if let Some(spent) = spent_marks(tracked).filter(|_| self.has_marks) {
                self.open.clear(spent.under(&self.marks_prefix));
            }
        }
    }

    /// `start` is the place of the chunk's first record.
    fn advance_steps(&mut self, records: &Records, start: u64, inputs: &Range<usize>) {
        let of_lanes = records.steps_of_lanes.lock();
        for (place, step) in records.steps.iter().chain(of_lanes.iter().map(|step| &**step)).enumerate() {
            for input in step.advance(inputs.clone(), |input| records.kept.contains(&input), &mut self.open) {
                let (pipeline, began) = &self.pass;
                let sink = step.lane.clone().or_else(|| records.replay.as_ref()?.sink.clone());
                let read_at = ReadOrder { place: start + input as u64, ..*began };
                let record = StoppedRecord::of(&records.chunk, input, None).read_at(read_at);
                let record = StoppedRecord { transformed: records.is_transformed(), ..record };
                let (point, earlier) = (
                    FailurePoint { pipeline: pipeline.to_string(), sink },
                    &records.steps[..place.min(records.steps.len())],
                );
                for record in records.masks.hide_shared(record, input, earlier).with_siblings() {
                    deferred::defer(record.into_letter(point.clone()), &step.step, &mut self.open);
                }
            }
        }
    }

    fn advance(&mut self, records: &Records, prefix: &[u8], inputs: Range<usize>) {
        let mut own = Txn::default();
        records.chunk.positions.advance(&records.chunk.batch, inputs.clone(), &mut own);
        let counts = records.counts(inputs);
        if self.is_backfill {
            own.add(crate::state::backfill::DELIVERED, counts.delivered as i64);
        }
        self.open.merge_under(prefix, own);
        if self.counted.delivered {
            self.open.add(keys::DELIVERED, counts.delivered as i64);
        }
        if self.counted.filtered && counts.filtered > 0 {
            self.open.add(keys::FILTERED, counts.filtered as i64);
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.tap.iter().filter(|_| self.shown > self.durable()).for_each(|tap| tap.take_back());
    }
}

fn spent_marks(tracked: Tracked) -> Option<KeyRange> {
    let Body::Records(records) = &tracked.item.body else { return tracked.spent_marks };
    match records.chunk.positions.name(&records.chunk.batch, 0) {
        Naming::Stream { stream, ordinal, .. } => {
            // A topic's offsets have gaps.
            let end = match records.chunk.positions.name(&records.chunk.batch, records.len.saturating_sub(1)) {
                Naming::Stream { stream: same, ordinal: last, .. } if same == stream => last + 1,
                _ => 0,
            };
            let end = end.max(ordinal + records.len as u64);
            Some(mark_keys::of_ordinals(stream, ordinal.saturating_sub(mark_keys::PAGE)..end))
        }
        Naming::Row { .. } => None,
    }
}
