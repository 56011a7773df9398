//! What the reader hands to every lane.
//!
//! A pass numbers all that it reads from zero: one place for each record, and one for each step of
//! progress. "Up to place n" always means all the places before n.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tidepoll_base::error::Error;
use tidepoll_record::Batch;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::chain::{Fault, Lineage};
use super::head_start::LaneHeadStarts;
use super::masks::Masks;
use super::step_changes::StepChanges;
use super::trail::Trail;
use crate::connector::source::Chunk;
use crate::engine::dead_letters::replay::ReplayRoute;

pub struct Item {
    pub start: u64,
    pub end: u64,
    pub body: Body,
    pub trail: Trail,
    /// Its share of the pool, which bounds memory.
    pub _room: OwnedSemaphorePermit,
}

/// A lane's items, in order. The pool bounds how many there are.
pub struct Inbox {
    next: Option<Arc<Item>>,
    rest: mpsc::UnboundedReceiver<Arc<Item>>,
    pause: Pause,
}

/// Where an inbox seems to end for now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    Never,
    AfterBoundary,
    Reached,
}

impl Inbox {
    pub fn new() -> (mpsc::UnboundedSender<Arc<Item>>, Self) {
        let (sender, rest) = mpsc::unbounded_channel();
        (sender, Self { next: None, rest, pause: Pause::Never })
    }

    pub async fn has_more(&mut self) -> bool {
        self.next = self.recv().await;
        self.next.is_some()
    }

    /// Whether no item waits at this moment.
    pub fn is_empty(&self) -> bool {
        self.next.is_none() && self.rest.is_empty()
    }

    /// May be dropped while it waits.
    pub async fn recv(&mut self) -> Option<Arc<Item>> {
        let item = match self.next.take() {
            None if self.pause == Pause::Reached => return None,
            None => self.rest.recv().await?,
            Some(item) => item,
        };
        if self.pause == Pause::AfterBoundary && matches!(item.body, Body::Boundary) {
            self.pause = Pause::Reached;
        }
        Some(item)
    }

    /// Gives `item` again, and the items after it up to and with the next boundary.
    pub fn resume_until_boundary(&mut self, item: Arc<Item>) {
        (self.next, self.pause) = (Some(item), Pause::AfterBoundary);
    }

    /// Goes on after that boundary. False if it was not reached.
    pub fn pass_boundary(&mut self) -> bool {
        std::mem::replace(&mut self.pause, Pause::Never) == Pause::Reached
    }
}

pub enum Body {
    Records(Arc<Records>),
    /// Progress that concerns no sink.
    Step,
    /// A record that could not be read, and is a dead letter.
    Unreadable,
    /// The end of a source file or request.
    Boundary,
    /// All that there is for now has been read.
    Drained,
}

pub struct Records {
    pub chunk: Chunk,
    /// How many of the chunk's records count: all, or those before one that blocks the job or is left for the next item.
    pub len: usize,
    /// After the transforms that all sinks share.
    pub batch: Arc<Batch>,
    pub lineage: Lineage,
    /// The chunk's records that were kept as dead letters, or behind one, before any lane saw them.
    pub kept: BTreeSet<usize>,
    /// Why a transform has rejected each of those that are dead letters.
    pub reasons: BTreeMap<usize, Error>,
    /// Those that failed a shared transform and block only their own key, which each lane sees to.
    pub faults: BTreeMap<usize, Fault>,
    /// Those that a lane has kept as dead letters. They succeed, but are not counted as delivered.
    pub kept_by_lanes: Mutex<BTreeSet<usize>>,
    pub taken: Mutex<Taken>,
    pub replay: Option<ReplayRoute>,
    /// Of the shared transforms.
    pub steps: Vec<StepChanges>,
    pub masks: Masks,
    /// Of the lanes' own, each lane's in order.
    pub steps_of_lanes: Mutex<Vec<Arc<StepChanges>>>,
    pub head_starts: LaneHeadStarts,
    /// The records that were read next.
    pub next: OnceLock<Weak<Records>>,
}

impl Records {
    /// The stretches of `batch` that come from the chunk's records `inputs`, without dead letters and deletes.
    pub fn outputs_not_kept(&self, inputs: std::ops::Range<usize>) -> Vec<std::ops::Range<usize>> {
        if self.batch.is_deletes() {
            return Vec::new();
        }
        let before = |input| self.lineage.outputs_before(input, self.batch.len());
        let by_lanes = self.kept_by_lanes.lock();
        let kept: BTreeSet<usize> =
            self.kept.range(inputs.clone()).chain(by_lanes.range(inputs.clone())).copied().collect();
        let mut start = inputs.start;
        kept.into_iter()
            .chain([inputs.end])
            .map(|end| before(std::mem::replace(&mut start, end + 1))..before(end))
            .collect()
    }

    /// See `Masks::traced_values`.
    pub fn values(&self, field: &str, input: usize) -> Vec<String> {
        self.masks.traced_values(field, input, &self.chunk.batch, (&self.batch, &self.lineage))
    }

    /// The records that have been read after these, in order.
    pub fn following(&self) -> impl Iterator<Item = Arc<Self>> {
        let next = |records: &Self| records.next.get()?.upgrade();
        std::iter::successors(next(self), move |records| next(records))
    }

    pub fn is_transformed(&self) -> bool {
        self.replay.as_ref().is_some_and(|route| route.transformed)
    }

    /// What became of the chunk's records `inputs`, which every lane has seen. Dead letters are in neither count.
    pub fn counts(&self, inputs: Range<usize>) -> Counts {
        let (by_lanes, taken) = (self.kept_by_lanes.lock(), self.taken.lock());
        let is_kept = |input| self.kept.contains(&input) || by_lanes.contains(&input);
        let is_plain = taken.all && self.lineage.is_one_to_one() && inputs.end <= self.batch.len();
        if is_plain && self.kept.is_empty() && by_lanes.is_empty() {
            return Counts { delivered: inputs.len(), filtered: 0 };
        }
        let (mut counts, mut next) = (Counts::default(), self.lineage.outputs_before(inputs.start, self.batch.len()));
        for input in inputs {
            let first = next;
            while next < self.batch.len() && self.lineage.input(next) == input {
                next += 1;
            }
            if !is_kept(input) {
                let delivered = (first..next).filter(|&output| taken.has(output)).count();
                counts.delivered += delivered;
                counts.filtered += (next - first).max(1) - delivered;
            }
        }
        counts
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub delivered: usize,
    /// Reached no sink.
    pub filtered: usize,
}

/// Which outputs of the shared transforms have come through the own transforms of some sink.
#[derive(Default)]
pub struct Taken {
    pub all: bool,
    some: Vec<bool>,
}

impl Taken {
    pub fn add(&mut self, output: usize) {
        if self.some.len() <= output {
            self.some.resize(output + 1, false);
        }
        self.some[output] = true;
    }

    fn has(&self, output: usize) -> bool {
        self.all || self.some.get(output) == Some(&true)
    }
}
