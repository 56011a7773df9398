//! Turns the records of one side into blocks of rows, and moves that side's frontier.
//!
//! Whether a row is late depends on its own side alone. The join's frontier is never ahead of either side's, so a row that is
//! not late is in time for every result that it belongs to.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::key::{KeyKinds, mismatch};
use tidepoll_query::sql::eval::row::{Row, Rows};
use tidepoll_query::sql::eval::value::Owned;
use tidepoll_query::sql::join::{LEFT, RIGHT};
use tidepoll_record::Batch;
use tidepoll_store::{KeyRange, Scope, Txn};
use tidepoll_value::time::{DAY, Form, Time};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::matching::UNFIT_KEY;
use super::program::Program;
use super::rows::{self, BLOCK_BYTES, StoredRow, rows_in, unpack_block, write_value};
use super::stored::{self, JOIN_HEAD, JoinHead, OPEN_FILE, OpenFile, VALUE_TYPES, ValueTypes};
use crate::connector::sink::Written;
use crate::connector::source::Partition;
use crate::stage::keyed::Seeded;
use crate::stage::sql::windows::evaluator::{Evaluator, EventTime, Filtered};
use crate::stage::sql::windows::stored::{HEAD, Head, Reached, WINDOWS};

/// A commit is due once this much waits for it.
const STAGED_BYTES: usize = 3 << 20;

pub struct Intake {
    program: Arc<Program>,
    side: usize,
    /// The side's own scope.
    state: Scope,
    head: Head,
    open_file: Option<OpenFile>,
    types: ValueTypes,
    /// As `ValueTypes::declared_keys`, of the other side. A key that cannot meet them is refused while its file can be fixed.
    other_keys: Vec<Option<Owned>>,
    /// As `JoinHead::expired`, for the left side.
    expired: Option<i64>,
    /// The block that is being filled, and the values of the row at hand.
    block: Vec<u8>,
    values: Vec<u8>,
    staged: Txn,
    /// While records are redelivered: the stored rows that are not late yet, by `content`.
    known: Option<HashSet<u128>>,
}

fn content(row: &StoredRow<'_>) -> u128 {
    xxh3_128_with_seed(row.values, row.micros.cast_unsigned())
}

impl Intake {
    /// `state` is the join's scope.
    pub async fn load(program: Arc<Program>, side: usize, state: &Scope) -> Result<Self> {
        let own = state.nested(stored::side_prefix(program.join.sides[side].is_input));
        Ok(Self {
            head: own.load(HEAD).await?.unwrap_or_default(),
            open_file: own.load(OPEN_FILE).await?,
            types: stored::value_types(&program, state, side).await?,
            other_keys: stored::value_types(&program, state, if side == LEFT { RIGHT } else { LEFT })
                .await?
                .declared_keys(),
            expired: state.load::<JoinHead>(JOIN_HEAD).await?.and_then(|head| head.expired).filter(|_| side == LEFT),
            program,
            side,
            state: own,
            block: Vec::new(),
            values: Vec::new(),
            staged: Txn::default(),
            known: None,
        })
    }

    pub fn is_full(&self) -> bool {
        self.staged.size_bytes() >= STAGED_BYTES
    }

    /// Lets the rows of the last file move the frontier. Says whether a file was open.
    pub fn end_file(&mut self) -> bool {
        self.open_file.take().is_some()
    }

    /// Comes before `write`. A row that is redelivered while it still waits must not match twice.
    pub async fn set_redelivered(&mut self, is_redelivered: bool) -> Result<()> {
        if !is_redelivered {
            self.known = None;
        } else if self.known.is_none() {
            let (mut pages, mut known) = (self.state.pages(KeyRange::prefix(WINDOWS)), HashSet::new());
            let grace = self.program.grace_micros(self.side);
            let frontier = self.open_file.map_or(self.head.frontier, |file| file.frontier);
            while let Some(page) = pages.next().await? {
                for (_, block) in page {
                    let block = unpack_block(&block)?;
                    let in_time = rows_in(&block).filter(|row| Some(row.micros + grace) > frontier);
                    known.extend(in_time.map(|row| content(&row)));
                }
            }
            self.known = Some(known);
        }
        Ok(())
    }

    /// As `Pace::enter`.
    pub fn enter(&mut self, partition: Option<&Partition>) {
        self.program.feeds[self.side].pace.enter(&mut self.head, partition, self.program.idle_micros);
    }

    /// Stops at a bad or late record.
    pub fn write(&mut self, batch: &Batch, records: Range<usize>) -> Result<Written> {
        let (program, now) = (Arc::clone(&self.program), Utc::now().timestamp_micros());
        let side = &program.join.sides[self.side];
        if records.start == 0 || self.head.next_row == 0 {
            self.types.types = side.value_types(&batch.record_type());
        }
        self.head.last_arrival = Some(now);
        if program.feeds[self.side].has_files && self.open_file.is_none() {
            self.open_file = Some(OpenFile { frontier: self.head.frontier });
        }
        let mut rows = Rows::new(&side.plan.fields, batch, Time::new(now, Form::Utc));
        let mut evaluator = Evaluator::new(&side.plan, Seeded::default());
        for index in records.clone() {
            match rows.row(index).and_then(|row| self.take(&program, &mut evaluator, &row, now + DAY)) {
                Ok(None) => {}
                Ok(Some(time)) => return Err(without_partners(&program, time)),
                Err(error) => return Ok(Written { taken: index - records.start, rejected: Some(error) }),
            }
        }
        Ok(Written { taken: records.len(), rejected: None })
    }

    /// Gives the row's time if it cannot be taken because the right rows that it needs are gone.
    #[inline]
    fn take(
        &mut self,
        program: &Program,
        evaluator: &mut Evaluator<'_>,
        row: &Row<'_>,
        future_micros: i64,
    ) -> Result<Option<EventTime>> {
        let pace = program.feeds[self.side].pace;
        let time = match evaluator.filter(row)? {
            Filtered::Kept(time) => time,
            Filtered::Dropped(time) => {
                if let Some(time) = time {
                    pace.follow(&mut self.head, Reached { micros: time.micros, due: None }, future_micros);
                }
                return Ok(None);
            }
        };
        self.values.clear();
        for (place, expr) in program.join.sides[self.side].values.iter().enumerate() {
            let value = expr.eval(row)?;
            if let Some(Some(sample)) = self.other_keys.get(place)
                && let Some(error) = mismatch(&value, sample)
            {
                return Err(error
                    .at(UNFIT_KEY)
                    .with_help("fix the key, or drop such rows with a `filter` before the join"));
            }
            if let Some(kinds) = self.types.kinds.get_mut(place) {
                *kinds = kinds.with(KeyKinds::of(&value));
            }
            write_value(&value, &mut self.values);
        }
        let (micros, due) = (time.micros, time.micros + program.hold_micros(self.side));
        let frontier = match self.open_file {
            Some(file) => file.frontier.unwrap_or(i64::MIN),
            None => pace.met_by(&self.head, micros, future_micros),
        };
        if micros + program.grace_micros(self.side) <= frontier {
            return Err(late(time.into(), frontier));
        } else if Some(due) <= self.expired {
            return Ok(Some(time));
        }
        let stored = StoredRow { micros, number: self.head.next_row, values: &self.values };
        if self.known.as_ref().is_some_and(|known| known.contains(&content(&stored))) {
            return Ok(None);
        }
        stored.write(&mut self.block);
        self.head.next_row += 1;
        pace.follow(&mut self.head, Reached { micros, due: Some(due) }, future_micros);
        if self.block.len() >= BLOCK_BYTES {
            self.end_block();
        }
        Ok(None)
    }

    fn end_block(&mut self) {
        let mut sorted: Vec<StoredRow<'_>> = rows_in(&self.block).collect();
        sorted.sort_by_key(StoredRow::order);
        rows::store(&sorted, self.program.hold_micros(self.side), &mut self.staged);
        self.block.clear();
    }

    /// All that has changed in the side's scope since the last call. If it does not land, `self` must be dropped.
    pub fn changes(&mut self) -> Txn {
        self.end_block();
        self.staged.save(HEAD, &self.head);
        self.staged.save(VALUE_TYPES, &self.types);
        match &self.open_file {
            Some(file) => self.staged.save(OPEN_FILE, file),
            None => self.staged.delete(OPEN_FILE),
        }
        std::mem::take(&mut self.staged)
    }
}

#[cold]
fn late(time: Time, frontier: i64) -> Error {
    let frontier = Time::new(frontier, time.form);
    let message = format!("the row is late: its time is {time}, and its side of the join has come to {frontier}");
    Error::bad_record(message).with_help("to wait longer for such rows, raise `lateness` for its source").past_mending()
}

/// Only a reset of the left side alone lets such a row past its own frontier.
#[cold]
fn without_partners(program: &Program, time: EventTime) -> Error {
    let time = Time::from(time);
    Error::needs_person(format!(
        "after the reset, a row of {time} is read, but the join no longer has the other side's rows of that time"
    ))
    .with_help(format!(
        "have those read again too, with `{} --to start`; or go on from a later point with `{}`",
        program.reset_command(RIGHT),
        program.reset_command(LEFT)
    ))
}
