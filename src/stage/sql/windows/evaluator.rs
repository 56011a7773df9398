//! Evaluates a record for its window, and adds it there. Intake does that record by record, and a worker for a block.
//!
//! All of a record's expressions are evaluated before it changes anything, so a bad or late one is counted nowhere.

use std::hash::BuildHasher;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::expr::{Expr, all_hold};
use tidepoll_query::sql::eval::row::Row;
use tidepoll_query::sql::eval::short::Shorts;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Grouping, Operator, Plan, Sliding, Window};
use tidepoll_record::Cell;
use tidepoll_value::time::{Form, Time};

use super::groups::{Ends, GroupTables, GroupView};
use super::waiting::{WaitingRows, due};
use crate::stage::keyed::{Key, Seeded, key_of};

pub struct Evaluator<'p> {
    plan: &'p Plan,
    /// The same for all tables that are merged.
    hasher: Seeded,
    /// The last text that was read as a time. Records that follow each other often share theirs.
    last_time: (String, Option<EventTime>),
    /// Of the row at hand, as `Value::write_key` spells it.
    pub key: Vec<u8>,
    pub tallies: Vec<Tally>,
    inputs: Vec<(Key, Tally)>,
}

#[derive(Clone, Copy)]
pub struct EventTime {
    pub micros: i64,
    pub has_zone: bool,
}

impl From<Time> for EventTime {
    #[inline]
    fn from(time: Time) -> Self {
        Self { micros: time.micros, has_zone: time.form == Form::Utc }
    }
}

impl From<EventTime> for Time {
    fn from(time: EventTime) -> Self {
        Self::new(time.micros, if time.has_zone { Form::Utc } else { Form::Local })
    }
}

pub enum Filtered {
    Kept(EventTime),
    /// A row that `WHERE` drops still shows how far time has come, if it has a time.
    Dropped(Option<EventTime>),
}

impl<'p> Evaluator<'p> {
    pub fn new(plan: &'p Plan, hasher: Seeded) -> Self {
        let tallies = match &plan.operator {
            Some(Operator::Grouping(grouping)) => vec![Tally::Empty; grouping.aggregates.len()],
            _ => Vec::new(),
        };
        Self { plan, hasher, last_time: Default::default(), key: Vec::new(), tallies, inputs: Vec::new() }
    }

    #[inline(always)]
    pub fn filter(&mut self, row: &Row<'_>) -> Result<Filtered> {
        let is_kept = self.plan.filter.is_empty() || all_hold(&self.plan.filter, row)?;
        match (is_kept, self.time(row)) {
            (true, time) => time?.map(Filtered::Kept).ok_or_else(|| no_time(self.plan)),
            (false, time) => Ok(Filtered::Dropped(time.ok().flatten())),
        }
    }

    #[inline(always)]
    fn time(&mut self, row: &Row<'_>) -> Result<Option<EventTime>> {
        let Some(Cell::Text(text)) = self.plan.fields.event_time.map(|field| &row.cells[field]) else {
            return Ok(row.time()?.map(EventTime::from));
        };
        if *text != self.last_time.0 {
            self.last_time.1 = Time::parse(text)?.map(EventTime::from);
            self.last_time.0.clear();
            self.last_time.0.push_str(text);
        }
        Ok(self.last_time.1)
    }

    /// Fills `key` and `tallies`.
    #[inline(always)]
    pub fn evaluate_group(&mut self, grouping: &Grouping, row: &Row<'_>, time: EventTime) -> Result<()> {
        self.key.clear();
        write_keys(&grouping.keys, row, &mut self.key)?;
        let mut shorts = Shorts::new(row.cells);
        for (tally, aggregate) in self.tallies.iter_mut().zip(&grouping.aggregates) {
            tally.set(aggregate, row, &mut shorts, time.micros)?;
        }
        Ok(())
    }

    /// For any window but a session. Gives the due times of the row's windows that are open, or `None` if it is late.
    #[inline(always)]
    pub fn add_to_group(
        &mut self,
        grouping: &Grouping,
        (row, time): (&Row<'_>, EventTime),
        frontier: i64,
        tables: &mut GroupTables,
    ) -> Result<Option<Ends>> {
        self.evaluate_group(grouping, row, time)?;
        let (start, last) = match grouping.window {
            Window::Tumbling(size) if size.months == 0 => {
                let start = time.micros - time.micros.rem_euclid(size.micros);
                (start, start + size.micros)
            }
            Window::Tumbling(size) => {
                let start = Time::from(time).floor(size)?;
                (start.micros, start.plus(size)?.micros)
            }
            Window::Hopping { slide_micros, size_micros } => {
                let start = time.micros - time.micros.rem_euclid(slide_micros);
                (start, start + size_micros)
            }
            Window::Whole | Window::Session { .. } => (time.micros, i64::MAX),
        };
        if last <= frontier {
            return Ok(None);
        }
        let mut ends = Ends { first: last, last };
        if let Window::Hopping { slide_micros, .. } = grouping.window {
            ends.first -= (last - time.micros.max(frontier) - 1) / slide_micros * slide_micros;
        }
        let (hash, has_zone) = (self.hasher.hash_one(&self.key[..]), time.has_zone);
        let group = GroupView { hash, spelled_key: &self.key, has_zone, tallies: &self.tallies };
        tables.add(grouping, (start, ends), group, keys_again(grouping, row));
        Ok(Some(ends))
    }

    /// Gives the row's due time as both ends, or `None` if it is late.
    #[inline(always)]
    pub fn add_to_waiting(
        &mut self,
        sliding: &Sliding,
        (row, time): (&Row<'_>, EventTime),
        frontier: i64,
        waiting: &mut WaitingRows,
    ) -> Result<Option<Ends>> {
        let (evaluated, due) = (self.evaluate_sliding(sliding, row, time, waiting), due(time.micros));
        if evaluated.is_err() || due <= frontier {
            waiting.take_back_kept(sliding);
            return evaluated.map(|()| None);
        }
        waiting.push(time.micros, None, self.inputs.drain(..));
        Ok(Some(Ends { first: due, last: due }))
    }

    #[inline(always)]
    fn evaluate_sliding(
        &mut self,
        sliding: &Sliding,
        row: &Row<'_>,
        time: EventTime,
        into: &mut WaitingRows,
    ) -> Result<()> {
        for kept in &sliding.kept {
            into.keep(kept.eval(row)?);
        }
        self.inputs.clear();
        let mut shorts = Shorts::new(row.cells);
        for (number, call) in (0_u64..).zip(&sliding.calls) {
            self.key.clear();
            self.key.extend_from_slice(&number.to_be_bytes());
            write_keys(&call.partition, row, &mut self.key)?;
            let mut tally = Tally::Empty;
            tally.set(&call.aggregate, row, &mut shorts, time.micros)?;
            self.inputs.push((key_of(&self.key), tally));
        }
        Ok(())
    }
}

#[inline(always)]
pub fn write_keys(keys: &[Expr], row: &Row<'_>, out: &mut Vec<u8>) -> Result<()> {
    for key in keys {
        match key {
            Expr::Field(field) if let Cell::Text(text) = &row.cells[*field] => Value::write_text_key(text, out),
            other => other.eval(row)?.write_key(out),
        }
    }
    Ok(())
}

/// The keys of a row for which `write_keys` has succeeded, so that none fails.
#[inline(always)]
pub fn keys_again<'a>(grouping: &'a Grouping, row: &'a Row<'a>) -> impl Iterator<Item = Value<'a>> {
    grouping.keys.iter().map(|key| key.eval(row).unwrap_or(Value::Null))
}

#[cold]
fn no_time(plan: &Plan) -> Error {
    let field = plan.fields.event_time.map_or("", |field| &plan.fields.names[field]);
    Error::bad_record(format!("the record has no event time: its field {field:?} is missing or empty"))
        .with_help("give it a time, or leave such records out with WHERE")
}
