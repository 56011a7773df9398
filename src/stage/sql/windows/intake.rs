//! Adds records to open windows, in memory until the next commit.
//!
//! The frontier moves record by record, also where workers have read the records as blocks. So the answer depends only on
//! the records and their order.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::row::{Row, Rows};
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Grouping, Operator, Plan, Window};
use tidepoll_record::{Batch, FieldType};
use tidepoll_store::{Scope, Txn};
use tidepoll_value::time::{DAY, Form, Time};

use super::blocks::{self, Block, EarlyBlocks};
use super::evaluator::{Evaluator, EventTime, Filtered, keys_again, write_keys};
use super::fixed::FixedWindows;
use super::pace::Pace;
use super::round::{Limits, Round};
use super::sessions::Sessions;
use super::sliding::SlidingRows;
use super::stored::{CLOSED, Closed, Group, HEAD, Head, Hop, Reached};
use crate::connector::sink::Written;
use crate::connector::source::Partition;
use crate::stage::keyed::{Key, Keyed, Seeded, key_of};

/// The most records whose sessions are looked up at once.
const LOOK_AHEAD: usize = 2048;
/// What a session costs beyond its own size, in the map and in the commit that stores it.
const SESSION_BYTES: usize = 250;
/// While blocks keep being thrown away, they are tried ever more rarely, but at least once in this many batches.
const MAX_PAUSE_BATCHES: usize = 16;

pub struct Intake {
    plan: Arc<Plan>,
    state: Scope,
    pace: Pace,
    head: Head,
    hasher: Seeded,
    /// The query uses one of these three.
    fixed: FixedWindows,
    sliding: SlidingRows,
    sessions: Keyed<Sessions>,
    staged: Txn,
    early: EarlyBlocks,
    /// What the last block took for each of its records.
    record_bytes: Option<usize>,
    /// How many records are taken one by one before blocks are tried again.
    pause_records: usize,
    /// How long the last such pause was, or 0 if blocks have worked since.
    pause_batches: usize,
    /// A row that is later than this moves no frontier.
    future_micros: i64,
    pub limits: Limits,
    #[cfg(test)]
    pub merged_blocks: usize,
}

enum Stop {
    Bad(Error),
    NotLoaded,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Bad(error)
    }
}

fn has_sessions(plan: &Plan) -> bool {
    matches!(plan.operator, Some(Operator::Grouping(Grouping { window: Window::Session { .. }, .. })))
}

impl Intake {
    /// `head` is as it is stored in `state`.
    pub fn new(plan: Arc<Plan>, state: Scope, pace: Pace, head: Head) -> Self {
        let hop = Hop::of(&plan);
        Self {
            head: Head { hop, ..head },
            plan,
            state,
            pace,
            hasher: Seeded::default(),
            fixed: FixedWindows::new(hop),
            sliding: SlidingRows::default(),
            sessions: Keyed::default(),
            staged: Txn::default(),
            early: EarlyBlocks::default(),
            record_bytes: None,
            pause_records: 0,
            pause_batches: 0,
            future_micros: i64::MAX,
            limits: Limits::default(),
            #[cfg(test)]
            merged_blocks: 0,
        }
    }

    /// As `Pace::enter`.
    pub fn enter(&mut self, partition: Option<&Partition>, idle_micros: Option<i64>) {
        self.pace.enter(&mut self.head, partition, idle_micros);
    }

    pub fn frontier(&self) -> Option<i64> {
        self.head.frontier
    }

    pub fn raise_frontier(&mut self, frontier: Option<i64>) {
        self.head.frontier = self.head.frontier.max(frontier);
    }

    /// Comes before any `write` that follows a closing, when all earlier ones have been committed.
    pub async fn catch_up(&mut self) -> Result<()> {
        let frontier = self.state.load::<Closed>(CLOSED).await?.and_then(|closed| closed.frontier);
        self.sliding.after_closing(frontier > self.head.frontier, self.limits);
        self.raise_frontier(frontier);
        Ok(())
    }

    /// The poll is over: frees the memory that holds only what is stored.
    pub fn rest(&mut self) {
        self.sliding.rest();
        self.early = EarlyBlocks::default();
    }

    /// As `ExactlyOnceSink::foresee`. Without an event time, a row's time is that at which it is written.
    pub fn foresee(&mut self, batches: &[Arc<Batch>]) {
        let records: usize = batches.iter().skip(1).map(|batch| batch.len()).sum();
        let has_room = self.record_bytes.is_some_and(|bytes| bytes * records <= self.limits.open_bytes / 2);
        let is_wanted = has_room && self.reads_blocks() && self.plan.fields.event_time.is_some();
        self.early.start((&self.plan, self.hasher), if is_wanted { batches } else { &[] }, self.limits);
    }

    fn reads_blocks(&self) -> bool {
        self.pause_records == 0 && !has_sessions(&self.plan)
    }

    pub fn is_full(&self) -> bool {
        self.staged.size_bytes() >= self.limits.staged_bytes
            || self.fixed.tables.size_bytes() >= self.limits.open_bytes
            || self.sliding.is_full()
            || self.sessions.is_full()
    }

    /// Takes at least one record, and stops at a bad or late one, or when it is full.
    pub async fn write(&mut self, batch: &Batch, records: Range<usize>, now_micros: i64) -> Result<Written> {
        let (plan, arrival) = (Arc::clone(&self.plan), Time::new(now_micros, Form::Utc));
        (self.head.last_arrival, self.future_micros) = (Some(now_micros), now_micros + DAY);
        if records.start == 0 || self.head.output_type == FieldType::Json {
            self.head.output_type = plan.output_type(&batch.record_type());
        }
        if let Some(Operator::Sliding(sliding)) = &plan.operator {
            let (state, head, txn) = (&self.state, &mut self.head, &mut self.staged);
            let round = Round { plan: &plan, state, head, txn, limits: self.limits };
            self.sliding.begin(sliding, self.pace.lateness_micros.is_some(), round).await?;
        }
        let (mut next, mut rejected) = (records.start, None);
        while next < records.end && rejected.is_none() && (next == records.start || !self.is_full()) {
            let mut written = Written { taken: self.take_blocks(batch, next..records.end, arrival), rejected: None };
            if written.taken == 0 {
                written = self.take_rows(&plan, batch, next..records.end, arrival).await?;
            }
            (next, rejected) = (next + written.taken, written.rejected);
            if self.wants_round() {
                self.run_round(false).await?;
            }
        }
        Ok(Written { taken: next - records.start, rejected })
    }

    /// All that has changed since the last call. If it does not land, `self` must be dropped.
    pub async fn changes(&mut self) -> Result<Txn> {
        self.run_round(true).await?;
        self.staged.save(HEAD, &self.head);
        Ok(std::mem::take(&mut self.staged))
    }

    #[inline]
    fn wants_round(&self) -> bool {
        self.fixed.wants_round(self.limits) || self.sliding.wants_round(self.limits)
    }

    async fn run_round(&mut self, is_for_commit: bool) -> Result<()> {
        let (plan, state, frontier) = (&*self.plan, &self.state, self.head.frontier.unwrap_or(i64::MIN));
        let round = &mut Round { plan, state, head: &mut self.head, txn: &mut self.staged, limits: self.limits };
        match (&plan.operator, is_for_commit) {
            (_, true) if has_sessions(plan) => {
                self.sessions.store(state, frontier, round.txn, Sessions::store_changed).await
            }
            (Some(Operator::Grouping(grouping)), true) => self.fixed.store(grouping, round).await,
            (Some(Operator::Grouping(grouping)), false) => self.fixed.advance(grouping, round).await,
            (Some(Operator::Sliding(sliding)), true) => self.sliding.store(sliding, round).await,
            (Some(Operator::Sliding(sliding)), false) => self.sliding.advance(sliding, round).await,
            (None, _) => Ok(()),
        }
    }

    /// Says how many records it took, which may be none.
    fn take_blocks(&mut self, batch: &Batch, records: Range<usize>, arrival: Time) -> usize {
        if !self.reads_blocks() {
            return 0;
        }
        let blocks = match self.early.take(batch, &records) {
            Some(block) => vec![block],
            None => blocks::read((&self.plan, self.hasher), (batch, records.clone()), arrival, self.limits),
        };
        let mut taken = 0;
        for block in blocks {
            let Some(block) = block.filter(|block| self.follow(block)) else {
                self.pause_batches = (2 * self.pause_batches).clamp(1, MAX_PAUSE_BATCHES);
                self.pause_records = self.pause_batches * (records.len() - taken);
                return taken;
            };
            taken += block.records;
            self.record_bytes = Some(block.size_bytes() / block.records);
            self.fixed.tables.merge(block.tables);
            self.sliding.waiting.append(block.waiting);
            #[cfg(test)]
            (self.merged_blocks += 1);
        }
        if taken > 0 {
            self.pause_batches = 0;
        }
        taken
    }

    /// Moves the frontier as the block's rows do. If one of them meets a closed window, it leaves all as it was and says no.
    fn follow(&mut self, block: &Block) -> bool {
        let before = (self.head.frontier, self.head.highest, self.head.last_due, self.head.jump);
        for &(micros, ends) in &block.times {
            if ends.is_some_and(|ends| ends.first <= self.frontier_for(micros)) {
                (self.head.frontier, self.head.highest, self.head.last_due, self.head.jump) = before;
                return false;
            }
            self.note(Reached { micros, due: ends.map(|ends| ends.last) });
        }
        true
    }

    /// The frontier that a row at `micros` meets.
    #[inline(always)]
    fn frontier_for(&self, micros: i64) -> i64 {
        self.pace.met_by(&self.head, micros, self.future_micros)
    }

    /// Takes note of a row that was counted, or that `WHERE` dropped.
    #[inline(always)]
    fn note(&mut self, row: Reached) {
        self.pace.follow(&mut self.head, row, self.future_micros);
    }

    /// As `write`, one record at a time. It also stops when a round is due.
    async fn take_rows(&mut self, plan: &Plan, batch: &Batch, records: Range<usize>, arrival: Time) -> Result<Written> {
        let (mut rows, mut evaluator) = (Rows::new(&plan.fields, batch, arrival), Evaluator::new(plan, self.hasher));
        let (mut next, mut rejected) = (records.start, None);
        while next < records.end && rejected.is_none() {
            match self.take(plan, &mut evaluator, &mut rows, next) {
                Ok(()) => next += 1,
                Err(Stop::Bad(error)) => rejected = Some(error),
                Err(Stop::NotLoaded) if next > records.start && self.is_full() => break,
                Err(Stop::NotLoaded) => {
                    let keys = session_keys(plan, &mut rows, next..records.end.min(next + LOOK_AHEAD));
                    self.sessions.load(&self.state, keys).await?;
                    continue;
                }
            }
            if self.wants_round() || self.staged.size_bytes() >= self.limits.staged_bytes {
                break;
            }
        }
        let taken = next - records.start;
        self.pause_records = self.pause_records.saturating_sub(taken + usize::from(rejected.is_some()));
        Ok(Written { taken, rejected })
    }

    #[inline]
    fn take(
        &mut self,
        plan: &Plan,
        evaluator: &mut Evaluator<'_>,
        rows: &mut Rows<'_>,
        index: usize,
    ) -> Result<(), Stop> {
        let row = rows.row(index)?;
        let time = match evaluator.filter(&row)? {
            Filtered::Kept(time) => time,
            Filtered::Dropped(time) => {
                if let Some(time) = time {
                    self.note(Reached { micros: time.micros, due: None });
                }
                return Ok(());
            }
        };
        let (frontier, timed_row) = (self.frontier_for(time.micros), (&row, time));
        let due = match &plan.operator {
            Some(Operator::Grouping(grouping @ Grouping { window: Window::Session { gap_micros }, .. })) => {
                self.join_session((grouping, *gap_micros), evaluator, timed_row, frontier)?
            }
            Some(Operator::Grouping(grouping)) => {
                evaluator.add_to_group(grouping, timed_row, frontier, &mut self.fixed.tables)?.map(|ends| ends.last)
            }
            Some(Operator::Sliding(sliding)) => {
                evaluator.add_to_waiting(sliding, timed_row, frontier, &mut self.sliding.waiting)?.map(|ends| ends.last)
            }
            None => return Ok(()),
        };
        self.note(Reached {
            micros: time.micros,
            due: Some(due.ok_or_else(|| late(row.time().ok().flatten().unwrap_or(time.into()), frontier))?),
        });
        Ok(())
    }

    /// Gives the due time of the row's session, or `None` if it is late.
    fn join_session(
        &mut self,
        (grouping, gap_micros): (&Grouping, i64),
        evaluator: &mut Evaluator<'_>,
        (row, time): (&Row<'_>, EventTime),
        frontier: i64,
    ) -> Result<Option<i64>, Stop> {
        evaluator.evaluate_group(grouping, row, time)?;
        let key = key_of(&evaluator.key);
        if !self.sessions.is_loaded(key) {
            return Err(Stop::NotLoaded);
        }
        let alone = Group {
            start: time.micros,
            end: time.micros + gap_micros,
            has_zone: time.has_zone,
            keys: keys_again(grouping, row).map(Value::into_owned).collect(),
            partials: evaluator.tallies.iter_mut().map(|tally| std::mem::take(tally).into()).collect(),
        };
        if self.sessions.get(key).is_late(&alone, frontier) {
            return Ok(None);
        }
        let distinct = alone.partials.iter().filter(|partial| matches!(partial, Partial::Distinct(_))).count();
        let (bytes, sessions) = (alone.size_bytes(), self.sessions.change(key));
        let before = sessions.len();
        let due = sessions.add(&evaluator.key, alone, frontier, &mut self.staged);
        let is_new = sessions.len() > before;
        self.sessions.charge(if is_new { bytes + SESSION_BYTES } else { distinct * 64 });
        Ok(Some(due))
    }
}

#[cold]
fn late(time: Time, frontier: i64) -> Error {
    let frontier = Time::new(frontier, time.form);
    let message = format!("the row is late: its time is {time}, and windows have closed up to {frontier}");
    Error::bad_record(message).with_help("to wait longer for such rows, raise `lateness`").past_mending()
}

/// The keys of those of `records` that have one.
fn session_keys(plan: &Plan, rows: &mut Rows<'_>, records: Range<usize>) -> Vec<Key> {
    let Some(Operator::Grouping(grouping)) = &plan.operator else { return Vec::new() };
    let mut key = Vec::new();
    let key_of_row = |index| {
        key.clear();
        write_keys(&grouping.keys, &rows.row(index).ok()?, &mut key).ok().map(|()| key_of(&key))
    };
    records.filter_map(key_of_row).collect()
}
