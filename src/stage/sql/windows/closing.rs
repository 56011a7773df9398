//! Turns closed windows into rows, in order of their due time and a bounded step at a time.
//!
//! A step's rows and its changes must land together. If they do not, the `Closing` must be dropped.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::row::Row;
use tidepoll_query::sql::eval::value::{Owned, Value};
use tidepoll_query::sql::plan::{Frame, Grouping, Operator, Output, Plan, Sliding, Window};
use tidepoll_record::Batch;
use tidepoll_store::codec::{damaged, trailing_number, unpack};
use tidepoll_store::{Entry, KeyRange, Scope, Txn};

use super::distinct;
use super::histories::Histories;
use super::panes::{Panes, place_of};
use super::stored::{CLOSED, Closed, FINISHED, Group, Hop, Waiting, closed_at, due_time, has_any};

/// A step ends once it has about this much output.
const STEP_BYTES: usize = 2 * Batch::TARGET_BYTES;

pub struct Closing {
    plan: Arc<Plan>,
    state: Scope,
    closed: Closed,
    /// The closed entries that no step has taken.
    rest: KeyRange,
    histories: Histories,
    /// The most entries that are read at once. It is lower in tests.
    pub page_entries: usize,
}

#[derive(Default)]
pub struct Step {
    pub rows: Vec<Result<Output, Failed>>,
    pub changes: Txn,
    /// Whether nothing that is closed is left.
    pub is_last: bool,
    output_bytes: usize,
}

/// A row that could not be computed.
pub struct Failed {
    /// The window's values, as a JSON array.
    pub raw: String,
    pub error: Error,
}

impl Step {
    /// `computed` says whether all of `slots` could be.
    fn push(&mut self, plan: &Plan, slots: &[Owned], computed: Result<()>) {
        let row = computed.and_then(|()| plan.output(&Row::of_slots(slots))).map_err(|error| {
            let mut raw = Vec::new();
            for slot in slots {
                raw.push(if raw.is_empty() { b'[' } else { b',' });
                slot.write_json(&mut raw);
            }
            let raw = format!("{}]", String::from_utf8_lossy(&raw));
            Failed { error: error.at(format!("the result for {}", &raw[..raw.floor_char_boundary(200)])), raw }
        });
        self.output_bytes += match &row {
            Ok(row) => row.as_ref().map_or(16, |row| row.json.len() + 64),
            Err(failed) => failed.raw.len() + 512,
        };
        self.rows.extend(row.transpose());
    }

    /// Whether it met any group or row, even one that `HAVING` dropped.
    pub fn has_taken_any(&self) -> bool {
        self.output_bytes > 0
    }

    pub fn push_group(&mut self, plan: &Plan, grouping: &Grouping, group: Group) {
        let mut slots = Vec::new();
        let computed = group.fill(grouping, &mut slots);
        self.push(plan, &slots, computed);
    }

    fn push_finished(&mut self, lines: &str) {
        self.output_bytes += lines.len() * 2;
        self.rows.extend(lines.lines().map(|json| Ok(Output { json: json.to_owned(), sort: Vec::new() })));
    }
}

impl Closing {
    /// `closed` is as it is stored in `state`, but for its frontier, which may have been raised.
    pub fn new(plan: Arc<Plan>, state: Scope, closed: Closed) -> Self {
        let rest = closed_at(closed.frontier.unwrap_or(i64::MIN));
        Self { plan, state, closed, rest, histories: Histories::default(), page_entries: 4096 }
    }

    /// Goes on to a later frontier.
    pub fn raise_frontier(&mut self, frontier: Option<i64>) {
        self.closed.frontier = self.closed.frontier.max(frontier);
        self.rest.end = closed_at(self.closed.frontier.unwrap_or(i64::MIN)).end;
    }

    pub async fn step(&mut self) -> Result<Step> {
        let (plan, start, mut step) = (Arc::clone(&self.plan), self.rest.start.clone(), Step::default());
        match &plan.operator {
            Some(Operator::Grouping(grouping)) => match Hop::of(&plan) {
                Some(hop) => self.close_panes(&plan, grouping, Panes::new(hop), &mut step).await?,
                None => self.close_groups(&plan, grouping, &mut step).await?,
            },
            Some(Operator::Sliding(sliding)) => self.close_rows(&plan, sliding, &mut step).await?,
            None => step.is_last = true,
        }
        step.changes.clear(KeyRange::new(start, self.rest.start.clone()));
        step.changes.save(CLOSED, &self.closed);
        Ok(step)
    }

    async fn page(&self, range: &KeyRange) -> Result<Vec<Entry>> {
        if range.is_empty() { Ok(Vec::new()) } else { self.state.scan(range, self.page_entries).await }
    }

    fn is_enough(&self, step: &Step) -> bool {
        step.output_bytes >= STEP_BYTES || step.rows.len() >= 16 * self.page_entries || self.histories.is_full()
    }

    async fn close_groups(&mut self, plan: &Plan, grouping: &Grouping, step: &mut Step) -> Result<()> {
        // With the key of its last entry, which differs from those of its other runs only in the last eight bytes.
        let mut current: Option<(Vec<u8>, Group)> = None;
        loop {
            let page = self.page(&self.rest).await?;
            if page.is_empty() {
                if let Some(last) = current {
                    self.close_group(plan, grouping, last, step).await?;
                }
                step.is_last = true;
                return Ok(());
            }
            for (key, value) in page {
                if let Some(last) = current.take_if(|(last, _)| place_of(last) != place_of(&key)) {
                    self.close_group(plan, grouping, last, step).await?;
                    if self.is_enough(step) {
                        return Ok(());
                    }
                }
                self.rest.start = [&key[..], &[0]].concat();
                if trailing_number(&key)? == FINISHED {
                    step.push_finished(str::from_utf8(&value).map_err(damaged)?);
                    if self.is_enough(step) {
                        return Ok(());
                    }
                    continue;
                }
                let part: Group = unpack(&value)?;
                match &mut current {
                    Some((_, group)) => group.add(part.has_zone, &part.partials),
                    None => current = Some((key, part)),
                }
            }
        }
    }

    async fn close_group(
        &self,
        plan: &Plan,
        grouping: &Grouping,
        (key, mut group): (Vec<u8>, Group),
        step: &mut Step,
    ) -> Result<()> {
        if matches!(grouping.window, Window::Session { .. }) {
            distinct::bring_back(&key, &mut group, &self.state, &mut step.changes).await?;
        }
        step.push_group(plan, grouping, group);
        Ok(())
    }

    /// Goes through the stored entries and the pieces that have moved on in this step, in one order.
    async fn close_panes(&mut self, plan: &Plan, grouping: &Grouping, mut panes: Panes, step: &mut Step) -> Result<()> {
        let mut page = VecDeque::from(self.page(&self.rest).await?);
        while !self.is_enough(step) && !panes.is_full() {
            let moved = panes.first_place().filter(|place| *place < self.rest.end.as_slice());
            let first = page.front().map(|(key, _)| place_of(key)).into_iter().chain(moved).min();
            let Some(place) = first.map(<[u8]>::to_vec) else {
                step.is_last = true;
                break;
            };
            while page.front().is_some_and(|(key, _)| place_of(key) == place)
                && let Some((key, value)) = page.pop_front()
            {
                match trailing_number(&key)? {
                    FINISHED => step.push_finished(str::from_utf8(&value).map_err(damaged)?),
                    _ => panes.add(&value)?,
                }
                if page.is_empty() {
                    page = self.page(&self.rest.clone().after(&key)).await?.into();
                }
            }
            panes.close(&place)?.into_iter().for_each(|group| step.push_group(plan, grouping, group));
            self.rest.start = KeyRange::prefix(place).end;
        }
        panes.store_moved(&mut self.closed.moved, &mut step.changes)
    }

    async fn close_rows(&mut self, plan: &Plan, sliding: &Sliding, step: &mut Step) -> Result<()> {
        let has_ranges = sliding.calls.iter().any(|call| matches!(call.frame, Frame::Range(_)));
        let mut now = i64::MIN;
        while !self.is_enough(step) && !step.is_last {
            // A tie that is longer than a page is read twice: to be added to its ranges, and then to come out.
            let unadded = self.rest_of_tie()?;
            if has_ranges && has_any(&self.state, &unadded).await? {
                let page = self.waiting(sliding, &unadded, step).await?;
                self.add_to_ranges(sliding, &page);
                continue;
            }
            let page = self.waiting(sliding, &self.rest.clone(), step).await?;
            step.is_last = page.is_empty();
            let mut ties = page.chunk_by(|one, other| one.micros == other.micros).peekable();
            while let Some(tie) = ties.next() {
                let is_new = has_ranges && self.add_to_ranges(sliding, tie);
                if is_new && ties.peek().is_none() && has_any(&self.state, &self.rest_of_tie()?).await? {
                    break;
                }
                for row in tie {
                    self.emit(plan, sliding, row, step);
                    now = row.micros;
                }
            }
        }
        self.histories.store(&self.state, now, &mut step.changes).await
    }

    /// The rows that tie with the last one that was added to the ranges, and come after it.
    fn rest_of_tie(&self) -> Result<KeyRange> {
        if self.closed.added.is_empty() {
            return Ok(KeyRange::new([], []));
        }
        Ok(closed_at(due_time(&self.closed.added)?).after(&self.closed.added))
    }

    /// A page of rows, with their histories loaded. Each call has its own, so more calls mean fewer rows.
    async fn waiting(&mut self, sliding: &Sliding, range: &KeyRange, step: &mut Step) -> Result<Vec<DueRow>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let (mut page, mut inputs) = (Vec::new(), Vec::new());
        for (key, value) in self.state.scan(range, self.page_entries.div_ceil(sliding.calls.len().max(1))).await? {
            let (micros, row) = (due_time(&key)? - 1, unpack::<Waiting>(&value)?);
            inputs.extend(sliding.calls.iter().zip(&row.inputs).map(|(call, input)| (input.0, call.frame, micros)));
            page.push(DueRow { key, micros, row });
        }
        self.histories.load(&self.state, inputs, &mut step.changes).await?;
        Ok(page)
    }

    /// Says whether any of `rows` had not been added.
    fn add_to_ranges(&mut self, sliding: &Sliding, rows: &[DueRow]) -> bool {
        let new = &rows[rows.partition_point(|row| row.key <= self.closed.added)..];
        for row in new {
            self.add(sliding, row, true);
        }
        new.last().map(|last| self.closed.added.clone_from(&last.key)).is_some()
    }

    fn add(&mut self, sliding: &Sliding, row: &DueRow, to_ranges: bool) {
        for (call, (key, partial)) in sliding.calls.iter().zip(&row.row.inputs) {
            if matches!(call.frame, Frame::Range(_)) == to_ranges {
                self.histories.add(*key, call.frame, row.micros, partial);
            }
        }
    }

    fn emit(&mut self, plan: &Plan, sliding: &Sliding, row: &DueRow, step: &mut Step) {
        self.add(sliding, row, false);
        let (mut slots, mut computed) = (Vec::with_capacity(sliding.calls.len() + sliding.kept.len()), Ok(()));
        for (call, (key, _)) in sliding.calls.iter().zip(&row.row.inputs) {
            let result = call.aggregate.result(&self.histories.merged(*key));
            slots.push(result.map_err(|error| computed = Err(error)).unwrap_or(Value::Null));
        }
        slots.extend(row.row.kept.iter().cloned());
        step.push(plan, &slots, computed);
        self.rest.start = [&row.key[..], &[0]].concat();
    }
}

/// A sliding row as it was read from the state.
struct DueRow {
    key: Vec<u8>,
    micros: i64,
    row: Waiting,
}
