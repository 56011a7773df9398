//! What a `sql` transform keeps in its scope.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::eval::value::{Owned, Value};
use tidepoll_query::sql::plan::{Grouping, Operator, Plan, Window};
use tidepoll_record::FieldType;
use tidepoll_store::{KeyRange, Scope};
use tidepoll_value::time::{Form, Time};

use super::partitions::Partitions;
pub use super::partitions::Reached;
use crate::stage::keyed::{Key, key_of, time_in, timed};

pub const HEAD: &[u8] = b"sql/head";
pub const CLOSED: &[u8] = b"sql/closed";
/// By due time, then by group and run, or by a sliding row's number.
pub const WINDOWS: &[u8] = b"sql/window/";

/// In place of a run: the entry holds rows that are ready to come out. See `finished`.
pub const FINISHED: u64 = u64::MAX;

/// Groups sort by this much of their key. The rest is hashed, so that no store's keys get too long.
const SORTED_BYTES: usize = 200;
/// About how much the results of the sliding rows that are spelled at once may take.
const RESULT_BYTES: usize = 4 << 20;
/// So many are spelled at once however long they may be, so that one long value does not slow down all that follows.
const MIN_ROWS_AT_ONCE: usize = 64;

/// Written with the records that intake has taken.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// The job's, when the windows were opened.
    pub generation: u64,
    /// What they were opened for.
    pub definition: Definition,
    /// Whether the entries of one due time are one window, and not each a session or a sliding row.
    pub shares_windows: bool,
    pub frontier: Option<i64>,
    /// The highest event time, and the highest due time, of the rows that were neither from the future nor lone jumps.
    pub highest: Option<i64>,
    pub last_due: Option<i64>,
    /// On our clock.
    pub last_arrival: Option<i64>,
    /// A group that has left memory starts again from nothing, under a higher run. Closing merges the runs.
    pub run: u64,
    pub next_row: u64,
    /// Of the rows that come out, as the last records that were taken give it.
    #[serde(default)]
    pub output_type: FieldType,
    /// The last row, if it was further ahead than `max_jump`. See `pace`.
    #[serde(default)]
    pub jump: Option<Reached>,
    /// If the entries are panes.
    #[serde(default)]
    pub hop: Option<Hop>,
    /// No sliding row that is due up to this frontier still waits: intake has computed them all.
    #[serde(default)]
    pub computed: Option<i64>,
    /// The size of the longest value that a sliding row has added. Any later row may have it as a result.
    #[serde(default)]
    pub longest_bytes: usize,
    #[serde(default)]
    pub partitions: Partitions,
}

impl Head {
    /// How many sliding rows with so many `calls` may be spelled at once.
    pub fn rows_at_once(&self, calls: usize) -> usize {
        (RESULT_BYTES / (calls * self.longest_bytes).max(1)).max(MIN_ROWS_AT_ONCE)
    }
}

/// Hopping windows. They are numbered from the one that starts in 1970.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Hop {
    pub slide_micros: i64,
    pub size_micros: i64,
}

impl Hop {
    pub fn of(plan: &Plan) -> Option<Self> {
        match plan.operator {
            Some(Operator::Grouping(Grouping { window: Window::Hopping { slide_micros, size_micros }, .. })) => {
                Some(Self { slide_micros, size_micros })
            }
            _ => None,
        }
    }

    pub fn window_ending(self, end: i64) -> i64 {
        (end - self.size_micros) / self.slide_micros
    }

    pub fn last_window(self, pane: &Group) -> i64 {
        pane.start / self.slide_micros
    }
}

/// All that is needed to compile a job's query again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub query: String,
    pub event_time: Option<String>,
    pub source_watermark: Option<String>,
}

/// Written by closing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Closed {
    /// Ahead of the head's where `idle`, or the source's settled time, has moved it.
    pub frontier: Option<i64>,
    /// The last sliding row that `RANGE` windows hold. They take all the ties of a row before it comes out.
    pub added: Vec<u8>,
    /// How many pieces of panes have been stored, which gives each a key of its own.
    #[serde(default)]
    pub moved: u64,
}

/// Some of the rows of one group in one window, or in one pane of hopping windows. Stored without names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub start: i64,
    pub end: i64,
    pub has_zone: bool,
    pub keys: Vec<Owned>,
    pub partials: Vec<Partial>,
}

/// A sliding row that waits for the frontier. Stored without names.
#[derive(Deserialize)]
pub struct Waiting {
    pub kept: Vec<Owned>,
    /// For each call: the row's partition, and what it adds there.
    pub inputs: Vec<(Key, Tally)>,
}

impl Group {
    #[inline]
    pub fn add(&mut self, has_zone: bool, partials: &[Partial]) {
        self.has_zone |= has_zone;
        self.partials.iter_mut().zip(partials).for_each(|(own, later)| own.merge(later));
    }

    /// Puts the values that its row is made from in `slots`, up to the first that cannot be computed.
    pub fn fill(&self, grouping: &Grouping, slots: &mut Vec<Owned>) -> Result<()> {
        slots.clear();
        slots.extend(edges(grouping, self.start, self.end, self.has_zone));
        slots.extend_from_slice(&self.keys);
        let mut results = grouping.aggregates.iter().zip(&self.partials);
        results.try_for_each(|(aggregate, partial)| aggregate.result(partial).map(|value| slots.push(value)))
    }

    pub fn size_bytes(&self) -> usize {
        let keys: usize = self.keys.iter().map(Value::size_bytes).sum();
        size_of::<Self>() + keys + self.partials.iter().map(Partial::size_bytes).sum::<usize>()
    }
}

/// The first two slots of a group's row.
pub fn edges(grouping: &Grouping, start: i64, end: i64, has_zone: bool) -> [Owned; 2] {
    let form = if has_zone { Form::Utc } else { Form::Local };
    let edge =
        |micros| if grouping.window == Window::Whole { Value::Null } else { Value::Time(Time::new(micros, form)) };
    [edge(start), edge(end)]
}

/// `group` is made by `Value::write_key`.
pub fn entry_key(due: i64, group: &[u8], run: u64) -> Vec<u8> {
    let mut key = timed(WINDOWS, due);
    key.reserve(group.len().min(SORTED_BYTES + 16) + 8);
    key.extend(group.iter().take(SORTED_BYTES));
    if group.len() >= SORTED_BYTES {
        key.extend(key_of(group).to_be_bytes());
    }
    key.extend(run.to_be_bytes());
    key
}

/// The order of two groups' entries in one window.
pub fn group_order(one: &[u8], other: &[u8]) -> Ordering {
    let start = |group| <[u8]>::get(group, ..SORTED_BYTES).unwrap_or(group);
    start(one).cmp(start(other)).then_with(|| key_of(one).cmp(&key_of(other)))
}

pub fn due_time(key: &[u8]) -> Result<i64> {
    time_in(key, WINDOWS)
}

/// The entries that are closed at `frontier`.
pub fn closed_at(frontier: i64) -> KeyRange {
    KeyRange::new(WINDOWS, KeyRange::prefix(timed(WINDOWS, frontier)).end)
}

/// The entries that are not closed at `frontier`.
pub fn open_at(frontier: i64) -> KeyRange {
    KeyRange::new(closed_at(frontier).end, KeyRange::prefix(WINDOWS).end)
}

pub async fn has_any(state: &Scope, range: &KeyRange) -> Result<bool> {
    Ok(!range.is_empty() && !state.scan(range, 1).await?.is_empty())
}
