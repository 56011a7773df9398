//! Decides which records of an at-least-once lane may be sent next.
//!
//! Each record gets a serial number, in source order, and stands in the line of its key. A line has at most one
//! request under way, so a key's records cannot overtake each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};

pub type Serial = u64;

pub struct Slot {
    pub work: Arc<SinkBatch>,
    pub index: usize,
    /// Its idempotency key, which is made while an earlier request is under way.
    pub key: u128,
    /// Records share a request only if they agree on this.
    pub batching: Batching,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    /// The most records in a request: less than `batch_size` while a bad record is being searched for.
    pub limit: usize,
    /// Which request it was in when an earlier poll ended, so that the same one is made again.
    pub earlier_request: Option<usize>,
}

impl Slot {
    pub fn sink_record(&self) -> &SinkRecord {
        &self.work.sink_records[self.index]
    }

    fn line(&self) -> u64 {
        self.sink_record().key.unwrap_or(0)
    }
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Serial>,
    under_way: usize,
}

pub struct SendQueue {
    /// From serial `first` on. A slot is emptied when its record is resolved.
    slots: VecDeque<Option<Slot>>,
    first: Serial,
    lines: BTreeMap<u64, Line>,
    /// The head of each line that may send.
    ready: BTreeSet<Serial>,
    waiting: usize,
    /// False if there is no order to keep, and all records stand in one line that never waits.
    ordered: bool,
    /// The most records of one line in a request.
    max_of_line: usize,
}

impl SendQueue {
    pub fn new(ordered: bool) -> Self {
        Self {
            slots: VecDeque::new(),
            first: 0,
            lines: BTreeMap::new(),
            ready: BTreeSet::new(),
            waiting: 0,
            ordered,
            max_of_line: usize::MAX,
        }
    }

    /// For a target that may refuse a record and take the next of the same request, which would then overtake it.
    #[must_use]
    pub fn with_one_of_each_key(self, is_wanted: bool) -> Self {
        Self { max_of_line: if is_wanted { 1 } else { usize::MAX }, ..self }
    }

    /// How many records are not under way.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn slot(&self, serial: Serial) -> &Slot {
        self.slots[(serial - self.first) as usize].as_ref().expect("a serial is used only until it is resolved")
    }

    /// The place of the first record that is not resolved.
    pub fn first_unresolved(&self) -> Option<u64> {
        self.slots.front()?.as_ref().map(|slot| slot.work.place(slot.sink_record()))
    }

    pub fn next_ready(&self) -> Option<Serial> {
        self.ready.first().copied()
    }

    pub fn push(&mut self, slot: Slot) {
        let (serial, key) = (self.first + self.slots.len() as u64, slot.line());
        self.slots.push_back(Some(slot));
        self.change(key, |line| line.waiting.push_back(serial));
    }

    /// Takes the next ready record, and as many as may go with it and `fits` allows, in order.
    pub fn take(&mut self, fits: impl Fn(Serial, &Slot) -> bool) -> Vec<Serial> {
        /// How many lines are looked at in vain before a request goes out smaller.
        const MAX_LINES_SEARCHED: usize = 1024;

        let Some(head) = self.next_ready() else { return Vec::new() };
        let batching = self.slot(head).batching;
        let limit = if fits(head, self.slot(head)) { batching.limit } else { 1 };
        let mut taken = Vec::new();
        let mut counts = Vec::new();
        for &first in self.ready.iter().take(limit + MAX_LINES_SEARCHED) {
            let key = self.slot(first).line();
            let joins = |&&serial: &&Serial| {
                let slot = self.slot(serial);
                serial == head || (slot.batching == batching && fits(serial, slot))
            };
            let before = taken.len();
            taken.extend(self.lines[&key].waiting.iter().take(self.max_of_line.min(limit - before)).take_while(joins));
            counts.push((key, taken.len() - before));
            if taken.len() == limit {
                break;
            }
        }
        for (key, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            self.change(key, |line| {
                line.waiting.drain(..count);
                line.under_way += count;
            });
        }
        taken.sort_unstable();
        taken
    }

    /// Puts records that were taken back at the heads of their lines, for requests of at most `limit`.
    pub fn put_back(&mut self, serials: &[Serial], limit: usize) {
        for &serial in serials.iter().rev() {
            if let Some(slot) = &mut self.slots[(serial - self.first) as usize] {
                slot.batching = Batching { limit, earlier_request: None };
            }
            self.change(self.slot(serial).line(), |line| {
                line.waiting.insert(line.waiting.partition_point(|&earlier| earlier < serial), serial);
                line.under_way -= 1;
            });
        }
    }

    /// A record that was taken needs nothing more in this pass.
    pub fn resolve(&mut self, serial: Serial) -> Slot {
        self.change(self.slot(serial).line(), |line| line.under_way -= 1);
        let slot = self.slots[(serial - self.first) as usize].take().expect("the slot was just read");
        while self.slots.pop_front_if(|slot| slot.is_none()).is_some() {
            self.first += 1;
        }
        slot
    }

    /// Keeps `ready` and `waiting` true to the line.
    fn change(&mut self, key: u64, change: impl FnOnce(&mut Line)) {
        let ordered = self.ordered;
        let head = |line: &Line| line.waiting.front().copied().filter(|_| !ordered || line.under_way == 0);
        let line = self.lines.entry(key).or_default();
        let (old_head, old_waiting) = (head(line), line.waiting.len());
        change(line);
        self.waiting = self.waiting + line.waiting.len() - old_waiting;
        if head(line) != old_head {
            old_head.map(|serial| self.ready.remove(&serial));
            self.ready.extend(head(line));
        }
        if line.waiting.is_empty() && line.under_way == 0 {
            self.lines.remove(&key);
        }
    }
}
