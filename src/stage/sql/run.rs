//! Runs a query in memory, over a finite input or a stream: the same plan as in a job, with a state that is thrown away.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::compile::{Setting, compile};
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::expr::all_hold;
use tidepoll_query::sql::eval::row::Rows;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Operator, Output, Plan, Window};
use tidepoll_record::{Batch, DocumentBuilder, FieldType};
use tidepoll_store::scratch::ScratchStore;
use tidepoll_store::{Durability, Scope};
use tidepoll_value::time::{Form, Time};

use super::windows::closing::{Closing, Given, Step};
use super::windows::finished::Finished;
use super::windows::intake::Intake;
use super::windows::pace::Pace;
use super::windows::stored::{Closed, Group, Head};

/// The most that a run holds in its windows, and the most that it holds in rows that wait to be sorted or taken.
const MAX_HELD_BYTES: usize = 256 << 20;
/// What a waiting row costs beyond its text.
const ROW_BYTES: usize = 80;

#[derive(Clone, Debug)]
pub struct Query {
    plans: Arc<[Arc<Plan>]>,
    input: Option<String>,
    is_stream: bool,
    pace: Pace,
}

impl Query {
    /// Without an `event_time`, `ROWTIME` is the time of each `push`.
    pub fn compile(text: &str, event_time: Option<&str>, lateness: Duration) -> Result<Self> {
        let compiled = compile(text, Setting { is_transform: false, event_time, default_event_time: None })?;
        let plans = compiled.plans.into_iter().map(Arc::new).collect();
        let lateness_micros = i64::try_from(lateness.as_micros()).unwrap_or(i64::MAX).min(i64::MAX / 4);
        Ok(Self { plans, input: compiled.input, is_stream: compiled.is_stream, pace: Pace::new(lateness_micros, None) })
    }

    pub(super) fn of_stream(plan: Arc<Plan>, pace: Pace) -> Self {
        Self { plans: [plan].into(), input: Some("input".into()), is_stream: true, pace }
    }

    /// The name after `FROM`. Without one, a run needs only `finish`.
    pub fn input(&self) -> Option<&str> {
        self.input.as_deref()
    }

    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// `None` is a `*`, which stands for the fields of each record.
    pub fn columns(&self) -> Vec<Option<&str>> {
        self.plans.last().iter().flat_map(|plan| &plan.columns).map(|column| column.name.as_deref()).collect()
    }

    pub fn start(&self) -> Run {
        let pace = self.pace.only_if(self.is_stream);
        Run { parts: self.plans.iter().map(|plan| Part::new(plan, pace)).collect(), needs_row: self.input.is_none() }
    }
}

/// After an `Err` it is of no more use.
pub struct Run {
    parts: Vec<Part>,
    /// A query without `FROM` runs over one empty record.
    needs_row: bool,
}

impl Run {
    /// Gives the bad and the late records, which are counted nowhere.
    pub fn push(&mut self, batch: &Batch, now: DateTime<Utc>) -> Result<Vec<(usize, Error)>> {
        self.parts[0].push(batch, now.timestamp_micros())
    }

    /// Where `ROWTIME` is the time of arrival, closes a stream's windows although no record has come.
    pub fn tick(&mut self, now: DateTime<Utc>) {
        let part = &mut self.parts[0];
        if let (Some(windows), Some(lateness), None) =
            (&mut part.windows, part.lateness_micros, part.plan.fields.event_time)
        {
            windows.intake.raise_frontier(Some(now.timestamp_micros() - lateness));
        }
    }

    /// The input has ended, so every window closes.
    pub fn finish(&mut self) -> Result<()> {
        let now = Utc::now();
        if std::mem::take(&mut self.needs_row) {
            let mut empty = DocumentBuilder::default();
            empty.push("{}");
            self.parts[0].push_all(&empty.finish(), now)?;
        }
        self.parts[0].finish()?;
        for next in 1..self.parts.len() {
            while let Some(batch) = self.parts[next - 1].take()? {
                self.parts[next].push_all(&batch, now)?;
            }
            self.parts[next].finish()?;
        }
        Ok(())
    }

    /// The next rows, as JSON objects. `None` if there are no more for now.
    pub fn take(&mut self) -> Result<Option<Batch>> {
        self.parts.last_mut().map_or(Ok(None), Part::take)
    }

    /// Whether `LIMIT` has been reached, so that more input would change nothing.
    pub fn is_done(&self) -> bool {
        self.parts[0].is_done()
    }

    #[cfg(test)]
    pub(super) fn with_small_buffers(mut self) -> Self {
        for windows in self.parts.iter_mut().filter_map(|part| part.windows.as_mut()) {
            (windows.intake.limits.open_bytes, windows.closing.page_entries) = (2000, 3);
        }
        self
    }
}

/// The run of one plan.
struct Part {
    plan: Arc<Plan>,
    lateness_micros: Option<i64>,
    windows: Option<Windows>,
    /// Of the last batch that was pushed.
    input_type: FieldType,
    rows: VecDeque<Output>,
    rows_bytes: usize,
    /// How many rows have been taken or skipped.
    given: usize,
    has_groups: bool,
    is_finished: bool,
}

struct Windows {
    state: Scope,
    intake: Intake,
    closing: Closing,
    /// The frontier up to which all has come out.
    closed: Option<i64>,
}

/// The scratch store never waits.
fn at_once<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    work.now_or_never().unwrap_or_else(|| Err(Error::outage("a query in memory had to wait")))
}

fn too_much() -> Error {
    Error::needs_person(format!("the query holds more than {} MiB", MAX_HELD_BYTES >> 20))
        .with_help("narrow it with WHERE or LIMIT, or run it as a job's `sql` transform, whose windows spill to disk")
}

impl Windows {
    fn store(&mut self) -> Result<()> {
        at_once(self.state.commit(at_once(self.intake.changes())?, Durability::Logged))
    }
}

impl Part {
    fn new(plan: &Arc<Plan>, pace: Pace) -> Self {
        let windows = plan.operator.is_some().then(|| {
            let state = Scope::root(Arc::new(ScratchStore::new(MAX_HELD_BYTES, too_much())));
            let intake = Intake::new(Arc::clone(plan), state.clone(), pace, Head::default());
            Windows {
                closing: Closing::new(Arc::clone(plan), state.clone(), Closed::default()),
                state,
                intake,
                closed: None,
            }
        });
        let (plan, rows) = (Arc::clone(plan), VecDeque::new());
        Self {
            plan,
            lateness_micros: pace.lateness_micros,
            windows,
            input_type: FieldType::Json,
            rows,
            rows_bytes: 0,
            given: 0,
            has_groups: false,
            is_finished: false,
        }
    }

    /// The rows up to the last that `LIMIT` lets out.
    fn wanted(&self) -> usize {
        self.plan.limit.map_or(usize::MAX, |limit| limit.saturating_add(self.plan.offset))
    }

    fn is_done(&self) -> bool {
        self.plan.order.is_empty() && self.given + self.rows.len() >= self.wanted()
    }

    fn push(&mut self, batch: &Batch, now_micros: i64) -> Result<Vec<(usize, Error)>> {
        let (plan, mut faults, mut next) = (Arc::clone(&self.plan), Vec::new(), 0);
        self.input_type = batch.record_type();
        let Some(windows) = &mut self.windows else {
            let mut rows = Rows::new(&plan.fields, batch, Time::new(now_micros, Form::Utc));
            while next < batch.len() && !self.is_done() {
                match rows
                    .row(next)
                    .and_then(|row| if all_hold(&plan.filter, &row)? { plan.output(&row) } else { Ok(None) })
                {
                    Ok(row) => row.map_or(Ok(()), |row| self.keep(row))?,
                    Err(error) => faults.push((next, error)),
                }
                next += 1;
            }
            return Ok(faults);
        };
        // Our clock may have been set back, and a record cannot be late for its own arrival.
        let now_micros = windows
            .intake
            .frontier()
            .filter(|_| plan.fields.event_time.is_none())
            .map_or(now_micros, |it| it.max(now_micros));
        while next < batch.len() {
            let written = at_once(windows.intake.write(batch, next..batch.len(), now_micros))?;
            next += written.taken;
            if let Some(error) = written.rejected {
                faults.push((next, error));
                next += 1;
            }
            if windows.intake.is_full() {
                windows.store()?;
            }
        }
        Ok(faults)
    }

    fn push_all(&mut self, batch: &Batch, now: DateTime<Utc>) -> Result<()> {
        self.push(batch, now.timestamp_micros())?.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }

    fn keep(&mut self, row: Output) -> Result<()> {
        self.rows_bytes += size_bytes(&row);
        self.rows.push_back(row);
        if !self.plan.order.is_empty() && self.rows.len() >= self.wanted().saturating_mul(2).max(1024) {
            self.sort();
        }
        if self.rows_bytes > MAX_HELD_BYTES { Err(too_much()) } else { Ok(()) }
    }

    fn sort(&mut self) {
        let order = &self.plan.order;
        // A literal among the values of a key, as from `COALESCE`, is read as their type.
        for key in 0..order.len() {
            let text_type = self.rows.iter().find_map(|row| row.sort[key].text_type());
            for row in &mut self.rows {
                row.sort[key] = std::mem::replace(&mut row.sort[key], Value::Null).read_as(text_type);
            }
        }
        self.rows.make_contiguous().sort_by(|one, other| {
            let each = order.iter().zip(one.sort.iter().zip(&other.sort)).map(|(key, (one, other))| {
                let is_reversed =
                    if one.is_null() || other.is_null() { key.has_nulls_first } else { key.is_descending };
                if is_reversed { other.order(one) } else { one.order(other) }
            });
            each.fold(Ordering::Equal, Ordering::then)
        });
        self.rows.truncate(self.wanted());
        self.rows_bytes = self.rows.iter().map(size_bytes).sum();
    }

    /// Takes one step of closing. False if there was none to take.
    fn close_some(&mut self) -> Result<bool> {
        let Some(windows) = self.windows.as_mut().filter(|windows| windows.closed < windows.intake.frontier()) else {
            return Ok(false);
        };
        windows.store()?;
        windows.closing.raise_frontier(windows.intake.frontier());
        let mut step = at_once(windows.closing.step())?;
        at_once(windows.state.commit(std::mem::take(&mut step.changes), Durability::Logged))?;
        if step.is_last {
            windows.closed = windows.intake.frontier();
        }
        self.has_groups |= step.has_taken_any();
        self.keep_step(step).map(|()| true)
    }

    fn keep_step(&mut self, step: Step) -> Result<()> {
        step.rows.into_iter().try_for_each(|given| match given {
            Given::Row(row) => self.keep(row),
            Given::Finished(Finished::Lines(lines)) => {
                lines.unpack()?.lines().try_for_each(|json| self.keep(Output { json: json.into(), sort: Vec::new() }))
            }
            Given::Finished(Finished::Failed(failed)) => Err(failed.error()),
        })
    }

    fn finish(&mut self) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        self.windows.iter_mut().for_each(|windows| windows.intake.raise_frontier(Some(i64::MAX)));
        // Aggregates without GROUP BY give a row even for no records.
        if let Some(Operator::Grouping(grouping)) = &plan.operator
            && grouping.window == Window::Whole
            && grouping.keys.is_empty()
            && self.close_some()?
            && !self.has_groups
        {
            let (mut step, partials) = (Step::default(), vec![Partial::Empty; grouping.aggregates.len()]);
            step.push_group(&plan, grouping, Group { partials, ..Group::default() });
            self.keep_step(step)?;
        }
        if !plan.order.is_empty() {
            while self.close_some()? {}
            self.sort();
        }
        self.is_finished = true;
        Ok(())
    }

    fn take(&mut self) -> Result<Option<Batch>> {
        let mut batch = DocumentBuilder::default();
        while (self.is_finished || self.plan.order.is_empty()) && self.given < self.wanted() && !batch.is_full() {
            match self.rows.pop_front() {
                Some(row) => {
                    self.rows_bytes -= size_bytes(&row);
                    self.given += 1;
                    if self.given > self.plan.offset {
                        batch.push(&row.json);
                    }
                }
                None if batch.len() == 0 && self.close_some()? => {}
                None => break,
            }
        }
        Ok((batch.len() > 0).then(|| batch.finish().with_record_type(self.plan.output_type(&self.input_type))))
    }
}

fn size_bytes(row: &Output) -> usize {
    ROW_BYTES + row.json.capacity() + row.sort.iter().map(|value| value.size_bytes()).sum::<usize>()
}
