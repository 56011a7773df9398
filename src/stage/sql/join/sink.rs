//! One side of a join, as the sink of that side's pipeline. Its rows commit with that source's watermark.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::expr::all_hold;
use tidepoll_query::sql::eval::row::Rows;
use tidepoll_query::sql::join::LEFT;
use tidepoll_record::Batch;
use tidepoll_store::{Scope, Txn};
use tidepoll_value::time::{Form, Time};

use super::closing::result_id;
use super::intake::Intake;
use super::program::Program;
use super::rows::{StoredRow, write_value};
use super::stored;
use crate::connector::sink::{ExactlyOnceSink, Expected, Readiness, Recovery, Written};
use crate::connector::source::{FileStart, Partition};
use crate::stage::off_thread;
use crate::stage::sql::origins;
use crate::state::JobState;
use crate::state::results::{Destination, Place};

pub struct SideSink {
    program: Arc<Program>,
    side: usize,
    /// The join's scope, and the generation of the side's source. `None` until it has recovered.
    recovered: Option<(Scope, u64)>,
    /// Loaded for each poll, since closing may have moved the frontier.
    intake: Option<Box<Intake>>,
    is_redelivered: bool,
    /// Of the batch that comes next.
    partition: Option<Partition>,
    /// A file is about to be read from its start again. It must meet the frontier that its first reading has left.
    is_read_again: bool,
    /// Whether the engine will make a commit, as it has written since the last.
    is_written: bool,
    /// Whether the next `cut` ends the open file. That of a poll without rows does not: the file may be away to be fixed.
    may_end_file: bool,
    /// A file has ended, and no commit has stored that yet.
    has_file_ended: bool,
}

impl SideSink {
    pub fn new(program: Arc<Program>, side: usize) -> Self {
        Self {
            program,
            side,
            recovered: None,
            intake: None,
            is_redelivered: false,
            partition: None,
            is_read_again: false,
            is_written: false,
            may_end_file: false,
            has_file_ended: false,
        }
    }

    /// After a crash, a file is read again of which nothing was committed.
    async fn has_rows_of(&self, file: &str) -> Result<bool> {
        let Some((state, _)) = &self.recovered else { return Ok(false) };
        let own = state.nested(stored::side_prefix(self.program.join.sides[self.side].is_input));
        Ok(origins::last_due(&own, file).await?.is_some())
    }

    async fn take(&mut self) -> Result<Box<Intake>> {
        match (self.intake.take(), &self.recovered) {
            (Some(intake), _) => Ok(intake),
            (None, Some((state, _))) => Intake::load(Arc::clone(&self.program), self.side, state).await.map(Box::new),
            (None, None) => Err(Error::outage("a join was written to before it recovered")),
        }
    }
}

#[async_trait]
impl ExactlyOnceSink for SideSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let job = JobState::new(recovery.state.shared(), &self.program.job);
        let generations = stored::generations(&self.program, &job).await?;
        stored::adopt(&self.program, recovery.state, generations).await?.map_or(Ok(()), Err)?;
        (self.recovered, self.intake) = (Some((recovery.state.clone(), generations[self.side])), None);
        (self.is_written, self.may_end_file, self.has_file_ended) = (false, false, false);
        Ok(false)
    }

    fn expect(&mut self, batch: Expected) {
        self.is_redelivered = batch.is_redelivered;
        self.is_read_again = batch.file_start == Some(FileStart::Again);
    }

    fn expect_partition(&mut self, partition: Option<&Partition>) {
        self.partition = partition.cloned();
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        if batch.is_deletes() {
            return Ok(Written { taken: 0, rejected: Some(Error::bad_record("a delete cannot be joined")) });
        }
        let (mut intake, batch, is_redelivered) = (self.take().await?, Arc::clone(batch), self.is_redelivered);
        intake.enter(self.partition.as_ref());
        if std::mem::take(&mut self.is_read_again) && self.has_rows_of(origin).await? {
            intake.end_file();
        }
        (self.is_written, self.may_end_file) = (true, true);
        let work = async move {
            intake.set_redelivered(is_redelivered).await?;
            Ok((intake.write(&batch, records)?, intake))
        };
        let (written, intake) = off_thread::run(work).await?;
        self.intake = Some(intake);
        Ok(written)
    }

    /// A result is named after its left row. `may_be_filtered` tells such a row from a right one.
    fn destinations(&self, batch: &Batch, indexes: &[usize], _: bool) -> Vec<Option<Destination>> {
        let (side, generation) = (&self.program.join.sides[self.side], self.recovered.as_ref().map_or(0, |it| it.1));
        let (mut rows, is_left) = (Rows::new(&side.plan.fields, batch, Time::new(0, Form::Utc)), self.side == LEFT);
        let mut destination = |index: usize| {
            let (row, mut values) = (rows.row(index).ok()?, Vec::new());
            let time = all_hold(&side.plan.filter, &row).ok()?.then(|| row.time().ok())???;
            for value in &side.values {
                write_value(&value.eval(&row).ok()?, &mut values);
            }
            let key = result_id(&StoredRow { micros: time.micros, number: 0, values: &values }, generation).key;
            Some(Destination {
                key: if is_left { key } else { !key },
                place: Place::Sliding { micros: time.micros },
                generation,
                may_be_filtered: is_left,
                has_zone: time.form == Form::Utc,
            })
        };
        indexes.iter().map(|index| destination(*index)).collect()
    }

    fn expect_boundary(&mut self) {
        self.may_end_file = true;
    }

    async fn cut(&mut self) -> Result<()> {
        if std::mem::take(&mut self.may_end_file) && self.program.feeds[self.side].has_files {
            let mut intake = self.take().await?;
            self.has_file_ended |= intake.end_file();
            self.intake = Some(intake);
        }
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        let is_full = self.intake.as_ref().is_some_and(|intake| intake.is_full());
        if is_full || (self.has_file_ended && !self.is_written) { Readiness::Full } else { Readiness::Ready }
    }

    async fn prepare(&mut self, _: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let mut intake = self.take().await?;
        txn.merge(intake.changes());
        (self.is_written, self.has_file_ended) = (false, false);
        self.intake = Some(intake);
        Ok(None)
    }

    async fn publish(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    async fn abandon(&mut self) {
        (self.recovered, self.intake) = (None, None);
    }

    fn rest(&mut self) {
        (self.intake, self.may_end_file) = (None, false);
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
