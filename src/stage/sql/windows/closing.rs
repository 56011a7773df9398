//! Turns closed windows into rows, in order of their due time and a bounded step at a time.
//!
//! A step's rows and its changes must land together. If they do not, the `Closing` must be dropped.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::row::Row;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Frame, Grouping, Operator, Output, Plan, Sliding, Window};
use tidepoll_record::Batch;
use tidepoll_store::codec::{decode, trailing_number, unpack};
use tidepoll_store::{Entry, KeyRange, Scope, Txn};

use super::finished::{self, Failed, Finished};
use super::histories::{DueRows, Histories};
use super::panes::{Panes, place_of};
use super::stored::{CLOSED, Closed, FINISHED, Group, HEAD, Head, Hop, closed_at, due_time, has_any};
use super::waiting::WaitingRows;
use super::{distinct, naming};
use crate::state::results::ResultId;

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
    pub rows: Vec<Given>,
    /// One for each `Given::Row`, if the plan names its results.
    pub results: Vec<ResultId>,
    pub changes: Txn,
    /// Whether nothing that is closed is left.
    pub is_last: bool,
    output_bytes: usize,
}

/// What comes out of windows.
pub enum Given {
    Row(Output),
    Finished(Finished),
}

impl Step {
    /// `computed` says whether all of `slots` could be.
    fn push(&mut self, plan: &Plan, slots: &[Value<'_>], computed: Result<()>) {
        match computed.and_then(|()| plan.output(&Row::of_slots(slots))) {
            Ok(row) => {
                self.output_bytes += row.as_ref().map_or(16, |row| row.json.len() + 64);
                self.rows.extend(row.map(Given::Row));
            }
            Err(error) => self.push_finished(Finished::Failed(Failed::new(plan, slots, error))),
        }
    }

    /// Whether it met any group or row, even one that `HAVING` dropped.
    pub fn has_taken_any(&self) -> bool {
        self.output_bytes > 0
    }

    pub fn push_group(&mut self, plan: &Plan, grouping: &Grouping, group: Group) {
        let mut slots = Vec::new();
        let (computed, place) = (group.fill(grouping, &mut slots), self.rows.len());
        self.push(plan, &slots, computed);
        if plan.names_results {
            match self.rows.get_mut(place) {
                Some(Given::Finished(Finished::Failed(failed))) => {
                    failed.result = Some(naming::result(plan, &slots, &[]))
                }
                Some(_) => self.results.push(naming::result(plan, &slots, &[])),
                None => {}
            }
        }
    }

    fn push_finished(&mut self, finished: Finished) {
        self.output_bytes += match &finished {
            // They are held compressed.
            Finished::Lines(lines) => lines.size_bytes / 4 + size_of_val(&lines.results[..]) + 64,
            Finished::Failed(failed) => failed.raw.len() + 512,
        };
        self.rows.push(Given::Finished(finished));
    }
}

fn is_finished((key, _): &Entry) -> bool {
    key.ends_with(&FINISHED.to_be_bytes())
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
                    step.push_finished(decode(&value)?);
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
                    FINISHED => step.push_finished(decode(&value)?),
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
        let most_rows = self.state.load::<Head>(HEAD).await?.unwrap_or_default().rows_at_once(sliding.calls.len());
        // Each call has a history of its own, so more calls mean fewer rows.
        let (page_rows, mut now) = (self.page_entries.div_ceil(sliding.calls.len().max(1)).min(most_rows), i64::MIN);
        while !self.is_enough(step) {
            // A tie that is longer than a page is read twice: to be added to its ranges, and then to come out.
            let unadded = self.rest_of_tie()?;
            let only_adds = has_ranges && has_any(&self.state, &unadded).await?;
            let range = if only_adds { &unadded } else { &self.rest };
            let page = if range.is_empty() { Vec::new() } else { self.state.scan(range, page_rows).await? };
            if page.is_empty() {
                step.is_last = true;
                break;
            }
            if is_finished(&page[0]) {
                for (key, value) in page.into_iter().take_while(is_finished) {
                    step.push_finished(decode(&value)?);
                    self.rest = self.rest.clone().after(&key);
                }
                continue;
            }
            let page = &page[..page.iter().position(is_finished).unwrap_or(page.len())];
            let mut rows = WaitingRows::default();
            page.iter().try_for_each(|(key, value)| rows.push_stored(sliding, key, value))?;
            let order: Vec<usize> = (0..page.len()).collect();
            let added = page.partition_point(|(key, _)| *key <= self.closed.added);
            let mut due = DueRows { rows: &rows, order: &order, added, given: if only_adds { 0 } else { page.len() } };
            if has_ranges && let Some((last, _)) = page[added..].last() {
                self.closed.added.clone_from(last);
                if !only_adds && has_any(&self.state, &self.rest_of_tie()?).await? {
                    due.given = order.partition_point(|&index| rows.micros(index) < rows.micros(page.len() - 1));
                }
            }
            self.give_rows(plan, sliding, due, step).await?;
            if let Some(last) = due.given.checked_sub(1) {
                (self.rest, now) = (self.rest.clone().after(&page[last].0), rows.micros(last));
            }
        }
        self.histories.store(&self.state, now, &mut step.changes).await
    }

    async fn give_rows(&mut self, plan: &Plan, sliding: &Sliding, due: DueRows<'_>, step: &mut Step) -> Result<()> {
        let results = self.histories.slide(&self.state, sliding, due).await?;
        // A row that `HAVING` drops counts too, so that a step's work has a bound.
        step.output_bytes += 8 * due.given;
        if plan.order.is_empty() {
            for (_, piece) in finished::of_sliding_rows(plan, sliding, due, &results) {
                step.push_finished(piece);
            }
            return Ok(());
        }
        let mut slots = Vec::new();
        for place in 0..due.given {
            let computed = finished::fill_sliding(sliding, (due, place), &results, &mut slots);
            step.push(plan, &slots, computed);
        }
        Ok(())
    }

    /// The rows that tie with the last one that was added to the ranges, and come after it.
    fn rest_of_tie(&self) -> Result<KeyRange> {
        if self.closed.added.is_empty() {
            return Ok(KeyRange::new([], []));
        }
        Ok(closed_at(due_time(&self.closed.added)?).after(&self.closed.added))
    }
}
