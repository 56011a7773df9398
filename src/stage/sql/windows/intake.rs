//! Adds records to open windows, in memory until the next commit.
//!
//! The frontier moves record by record, and all of a record's expressions are evaluated before it changes anything. So the
//! answer depends only on the records and their order, and a bad record is counted nowhere.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::addend::Addend;
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::expr::{Expr, all_hold};
use tidepoll_query::sql::eval::row::{Row, Rows};
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Grouping, Operator, Plan, Sliding, Window};
use tidepoll_record::{Batch, FieldType};
use tidepoll_store::codec::pack;
use tidepoll_store::{Scope, Txn};
use tidepoll_value::ValueError;
use tidepoll_value::time::{DAY, Form, Time};

use super::pace::Pace;
use super::sessions::Sessions;
use super::stored::{CLOSED, Closed, Group, HEAD, Head, Hop, Reached, Waiting, entry_key};
use super::{finished, panes};
use crate::connector::sink::Written;
use crate::stage::keyed::{FULL_BYTES, Key, Keyed, Seeded, key_of};

/// The most records whose sessions are looked up at once.
const LOOK_AHEAD: usize = 2048;
/// What a group costs beyond its own size, in the map and in the commit that stores it.
const GROUP_BYTES: usize = 250;
/// While few groups stay open, a commit is due after this much of new ones, so that the map fits the processor's cache.
const LEAST_GROWTH_BYTES: usize = 2 << 20;

pub struct Intake {
    plan: Arc<Plan>,
    state: Scope,
    pace: Pace,
    head: Head,
    /// By key, then due time, and for a pane its last window's end. The flag says that it has changed since the last commit.
    groups: HashMap<Box<[u8]>, (Group, bool), Seeded>,
    groups_bytes: usize,
    /// Of the groups that the last commit left open.
    kept_bytes: usize,
    sessions: Keyed<Sessions>,
    staged: Txn,
    /// Of the row at hand.
    key: Vec<u8>,
    addends: Vec<Addend>,
    /// A lower limit in tests, so that they spill.
    pub full_bytes: usize,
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

impl From<ValueError> for Stop {
    fn from(error: ValueError) -> Self {
        Self::Bad(error.into())
    }
}

impl Intake {
    /// `head` is as it is stored in `state`.
    pub fn new(plan: Arc<Plan>, state: Scope, pace: Pace, head: Head) -> Self {
        Self {
            head: Head { run: head.run + 1, hop: Hop::of(&plan), ..head },
            plan,
            state,
            pace,
            groups: HashMap::default(),
            groups_bytes: 0,
            kept_bytes: 0,
            sessions: Keyed::default(),
            staged: Txn::default(),
            key: Vec::new(),
            addends: Vec::new(),
            full_bytes: FULL_BYTES,
        }
    }

    pub fn frontier(&self) -> Option<i64> {
        self.head.frontier
    }

    pub fn raise_frontier(&mut self, frontier: Option<i64>) {
        self.head.frontier = self.head.frontier.max(frontier);
    }

    /// Comes before any `write` that follows a closing.
    pub async fn catch_up(&mut self) -> Result<()> {
        let closed: Option<Closed> = self.state.load(CLOSED).await?;
        self.raise_frontier(closed.and_then(|closed| closed.frontier));
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.has_grown_enough() || self.sessions.is_full()
    }

    fn has_grown_enough(&self) -> bool {
        self.groups_bytes + self.staged.size_bytes() >= self.full_bytes
            || self.groups_bytes >= LEAST_GROWTH_BYTES + 4 * self.kept_bytes
    }

    /// Takes at least one record, and stops at a bad or late one, or when it is full.
    pub async fn write(&mut self, batch: &Batch, records: Range<usize>, now_micros: i64) -> Result<Written> {
        let plan = Arc::clone(&self.plan);
        let mut rows = Rows::new(&plan.fields, batch, Time::new(now_micros, Form::Utc));
        self.head.last_arrival = Some(now_micros);
        if records.start == 0 || self.head.output_type == FieldType::Json {
            self.head.output_type = plan.output_type(&batch.record_type());
        }
        let (mut next, mut rejected) = (records.start, None);
        while next < records.end && rejected.is_none() {
            match self.take(&plan, &mut rows, next) {
                Ok(()) => next += 1,
                Err(Stop::Bad(error)) => rejected = Some(error),
                Err(Stop::NotLoaded) if next > records.start && self.is_full() => break,
                Err(Stop::NotLoaded) => {
                    let keys = session_keys(&plan, &mut rows, next..records.end.min(next + LOOK_AHEAD));
                    self.sessions.load(&self.state, keys).await?;
                    continue;
                }
            }
            if self.has_grown_enough() {
                break;
            }
        }
        Ok(Written { taken: next - records.start, rejected })
    }

    /// All that has changed since the last call. If it does not land, `self` must be dropped.
    pub async fn changes(&mut self) -> Result<Txn> {
        let (mut txn, frontier) = (std::mem::take(&mut self.staged), self.head.frontier.unwrap_or(i64::MIN));
        if matches!(self.plan.operator, Some(Operator::Grouping(Grouping { window: Window::Session { .. }, .. }))) {
            self.sessions.store(&self.state, frontier, &mut txn, Sessions::store_changed).await?;
        }
        let (run, mut kept_bytes, is_crowded) = (self.head.run, 0, self.groups_bytes >= self.full_bytes);
        let hop = self.head.hop;
        if let (Some(Operator::Grouping(grouping)), None) = (&self.plan.operator, hop) {
            let closed = self.groups.iter().filter(|(_, (group, is_changed))| *is_changed && group.end <= frontier);
            let closed = closed.map(|(key, (group, _))| (&key[..key.len() - 8], group)).collect();
            finished::store((&self.plan, grouping), closed, run, &self.state, &mut txn).await?;
        }
        self.groups.retain(|key, (group, is_changed)| {
            let is_open = group.end > frontier;
            match (std::mem::take(is_changed), hop) {
                (true, Some(hop)) => panes::store(hop, &key[..key.len() - 16], group, run, &mut txn),
                (true, None) if is_open => txn.put(entry_key(group.end, &key[..key.len() - 8], run), pack(group)),
                _ => {}
            }
            kept_bytes += if is_open { group.size_bytes() + key.len() + GROUP_BYTES } else { 0 };
            is_open
        });
        (self.groups_bytes, self.kept_bytes) = (kept_bytes, kept_bytes);
        if is_crowded && kept_bytes >= self.full_bytes / 2 {
            (self.groups, self.groups_bytes) = (HashMap::default(), 0);
            self.head.run += 1;
        }
        txn.save(HEAD, &self.head);
        Ok(txn)
    }

    #[inline]
    fn take(&mut self, plan: &Plan, rows: &mut Rows<'_>, index: usize) -> Result<(), Stop> {
        let (arrival, row) = (rows.arrival(), rows.row(index)?);
        let is_from_future = |time: Time| time.micros > arrival.micros + DAY;
        let operator = match &plan.operator {
            Some(operator) if all_hold(&plan.filter, &row)? => operator,
            _ => {
                // A row that is filtered out still shows how far time has come.
                if let Ok(Some(time)) = row.time()
                    && !is_from_future(time)
                    && Some(time.micros) >= self.head.frontier
                {
                    self.pace.note(&mut self.head, Reached { micros: time.micros, due: None });
                }
                return Ok(());
            }
        };
        let (time, frontier) = (row.time()?.ok_or_else(|| no_time(plan))?, self.head.frontier);
        if !is_from_future(time) {
            self.head.frontier = self.pace.frontier_for(&self.head, time.micros);
        }
        let due = match operator {
            Operator::Grouping(grouping) => self.group(grouping, &row, time),
            Operator::Sliding(sliding) => self.slide(sliding, &row, time),
        };
        // A row that is not taken bears out no jump.
        self.head.frontier = frontier;
        let due = Some(due?);
        if !is_from_future(time) {
            self.pace.note(&mut self.head, Reached { micros: time.micros, due });
        }
        Ok(())
    }

    #[cold]
    fn late(&self, time: Time) -> Stop {
        let frontier = Time::new(self.head.frontier.unwrap_or(time.micros), time.form);
        let message = format!("the row is late: its time is {time}, and windows have closed up to {frontier}");
        Stop::Bad(Error::bad_record(message).with_help("to wait longer for such rows, raise `lateness`").past_mending())
    }

    /// Gives the due time of the row's last window.
    #[inline]
    fn group(&mut self, grouping: &Grouping, row: &Row<'_>, time: Time) -> Result<i64, Stop> {
        self.key.clear();
        write_keys(&grouping.keys, row, &mut self.key)?;
        self.addends.clear();
        for aggregate in &grouping.aggregates {
            Addend::push(aggregate, row, time.micros, &mut self.addends)?;
        }
        let (frontier, has_zone) = (self.head.frontier.unwrap_or(i64::MIN), time.form == Form::Utc);
        let (start, last_end) = match grouping.window {
            Window::Whole => (time.micros, i64::MAX),
            Window::Tumbling(size) => {
                let start = time.floor(size)?;
                (start.micros, if size.months == 0 { start.micros + size.micros } else { start.plus(size)?.micros })
            }
            Window::Hopping { slide_micros, size_micros } => {
                let start = time.micros - time.micros.rem_euclid(slide_micros);
                (start, start + size_micros)
            }
            Window::Session { gap_micros } => return self.join_session(grouping, row, time, gap_micros),
        };
        if last_end <= frontier {
            return Err(self.late(time));
        }
        let mut end = last_end;
        if let Window::Hopping { slide_micros, .. } = grouping.window {
            // That of the first window that holds the row and is still open.
            end -= (last_end - time.micros.max(frontier) - 1) / slide_micros * slide_micros;
            self.key.extend_from_slice(&end.to_be_bytes());
        }
        self.key.extend_from_slice(&last_end.to_be_bytes());
        if let Some((group, is_changed)) = self.groups.get_mut(self.key.as_slice()) {
            for (own, more) in group.partials.iter_mut().zip(&self.addends) {
                self.groups_bytes = self.groups_bytes.saturating_add_signed(more.add_to(own));
            }
            (group.has_zone, *is_changed) = (group.has_zone || has_zone, true);
        } else {
            let group = self.new_group(grouping, row, (start, end), has_zone)?;
            self.groups_bytes += group.size_bytes() + self.key.len() + GROUP_BYTES;
            self.groups.insert(self.key.as_slice().into(), (group, true));
        }
        Ok(last_end)
    }

    /// The keys have been evaluated once without failing, so this does not fail either.
    fn new_group(&self, grouping: &Grouping, row: &Row<'_>, (start, end): (i64, i64), has_zone: bool) -> Result<Group> {
        let keys = grouping.keys.iter().map(|key| Ok(key.eval(row)?.into_owned())).collect::<Result<_>>()?;
        let partials = self.addends.iter().map(Addend::to_partial).collect();
        Ok(Group { start, end, has_zone, keys, partials })
    }

    fn join_session(&mut self, grouping: &Grouping, row: &Row<'_>, time: Time, gap_micros: i64) -> Result<i64, Stop> {
        let (key, frontier) = (key_of(&self.key), self.head.frontier.unwrap_or(i64::MIN));
        if !self.sessions.is_loaded(key) {
            return Err(Stop::NotLoaded);
        }
        let alone = self.new_group(grouping, row, (time.micros, time.micros + gap_micros), time.form == Form::Utc)?;
        if self.sessions.get(key).is_late(&alone, frontier) {
            return Err(self.late(time));
        }
        let (bytes, sessions) = (alone.size_bytes(), self.sessions.change(key));
        let before = sessions.len();
        let due = sessions.add(&self.key, alone, frontier, &mut self.staged);
        let is_new = sessions.len() > before;
        let distinct = self.addends.iter().filter(|it| matches!(it, Addend::Other(Partial::Distinct(_)))).count();
        self.sessions.charge(if is_new { bytes + GROUP_BYTES } else { distinct * 64 });
        Ok(due)
    }

    /// A row's ties belong to its `RANGE`, so it comes out only once the frontier has passed it.
    fn slide(&mut self, sliding: &Sliding, row: &Row<'_>, time: Time) -> Result<i64, Stop> {
        let kept = sliding.kept.iter().map(|kept| Ok(kept.eval(row)?.into_owned())).collect::<Result<_>>()?;
        let mut inputs = Vec::with_capacity(sliding.calls.len());
        for (number, call) in sliding.calls.iter().enumerate() {
            self.key.clear();
            self.key.extend((number as u64).to_be_bytes());
            write_keys(&call.partition, row, &mut self.key)?;
            inputs.push((key_of(&self.key), call.aggregate.of_row(row, time.micros)?));
        }
        let due = time.micros + 1;
        if Some(due) <= self.head.frontier {
            return Err(self.late(time));
        }
        self.staged.put(entry_key(due, &[], self.head.next_row), pack(&Waiting { kept, inputs }));
        self.head.next_row += 1;
        Ok(due)
    }
}

#[inline]
fn write_keys(keys: &[Expr], row: &Row<'_>, out: &mut Vec<u8>) -> Result<()> {
    for key in keys {
        match key {
            Expr::Field(field) => Value::of(&row.cells[*field]).write_key(out),
            other => other.eval(row)?.write_key(out),
        }
    }
    Ok(())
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

#[cold]
fn no_time(plan: &Plan) -> Error {
    let field = plan.fields.event_time.map_or("", |field| &plan.fields.names[field]);
    Error::bad_record(format!("the record has no event time: its field {field:?} is missing or empty"))
        .with_help("give it a time, or leave such records out with WHERE")
}
