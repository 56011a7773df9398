//! Gives a batch to an exactly-once sink, and sees to each record that it does not take: a dead letter, or a block.

use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_base::workers;
use tidepoll_store::{Durability, Txn};

use super::lane::{DeliveredBy, ExactlyOnceLane, Flow};
use crate::connector::sink::{Expected, Readiness};
use crate::connector::source::Naming;
use crate::engine::dead_letters::writer::StoppedRecord;
use crate::engine::followers::writer::FollowerLog;
use crate::engine::pass::marks;
use crate::engine::pass::newer_rows::{NewerRows, Noted, RowIdentity};
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};

const FORESEEN_BATCHES: usize = 4;

impl ExactlyOnceLane<'_, '_> {
    /// Tells the sink what kind of batch comes next. `first` is the record of its chunk at which it begins.
    pub(super) fn announce(&mut self, work: &SinkBatch, first: usize) {
        let carried =
            work.sink_records.first().and_then(|sink_record| work.records.chunk.positions.carried(sink_record.input));
        let is_redelivered = carried.is_some_and(|carried| carried.is_redelivered);
        let is_fragment = self.is_fragment(work);
        let drops_or_reorders = work.has_steps() || self.pass.ordering_key.is_some();
        let file_start = work.records.chunk.positions.file_start().filter(|_| first == 0 && work.left_out.is_empty());
        self.open.sink.expect(Expected { is_fragment, is_redelivered, drops_or_reorders, file_start });
        self.open.sink.expect_partition(work.records.chunk.positions.partition());
        if work.batch.size_bytes() >= workers::MIN_INPUT_BYTES && Arc::ptr_eq(&work.batch, &work.records.batch) {
            let following = work.records.following().map(|records| Arc::clone(&records.batch));
            let batches = std::iter::once(Arc::clone(&work.batch)).chain(following);
            self.open.sink.foresee(&batches.take(FORESEEN_BATCHES).collect::<Vec<_>>());
        }
    }

    /// Tells the trace where records have gone, if the sink is a stage. `is_new` is false for those that it had already.
    fn note_destinations(&self, work: &SinkBatch, sink_records: &[SinkRecord], is_new: bool) {
        let Some(reached) = work.reached.as_ref().filter(|_| self.pass.settings.trace.is_some()) else { return };
        let (inputs, outputs): (Vec<usize>, Vec<usize>) =
            sink_records.iter().filter_map(|sink_record| Some((sink_record.input, sink_record.output?))).unzip();
        let mut stored = reached.stored.lock();
        for (input, destination) in inputs.into_iter().zip(self.open.sink.destinations(&work.batch, &outputs, is_new)) {
            stored.entry(input).or_default().extend(destination.map(|place| (self.side.name.to_owned(), place)));
        }
    }

    /// Whether `work` is the first batch since the last cut, and its file has had records before it.
    pub(super) fn is_resumed(&self, work: &SinkBatch) -> bool {
        let chunk = &work.records.chunk;
        let has_earlier = |unreadable| matches!(chunk.positions.name(&chunk.batch, 0), Naming::Stream { ordinal, .. } if ordinal > unreadable);
        let has_records = chunk.batch.len() > 0 || chunk.batch.as_file_part().is_some();
        // The results of a set that is gathered in the pass always come from its start, whatever their ordinals.
        has_records && self.unreadable_since_cut.is_some_and(has_earlier) && !self.pass.is_gathered(&work.item)
    }

    fn is_fragment(&mut self, work: &SinkBatch) -> bool {
        let chunk = &work.records.chunk;
        if chunk.batch.len() == 0 && chunk.batch.as_file_part().is_none() {
            return false;
        }
        let is_resumed = self.is_resumed(work);
        self.unreadable_since_cut = None;
        let lacks_some = !work.left_out.is_empty() && !self.snapshot.gives_all();
        work.batch.as_file_part().is_none() && (is_resumed || lacks_some || work.records.replay.is_some())
    }

    /// Gives what makes two of the sink's records versions of one row, if anything does.
    pub(super) async fn compare_with_newer_rows(&mut self, work: &mut SinkBatch) -> Result<Option<RowIdentity>> {
        // What was read later may be the older, and the table tells. But a comparison's deletes have no version.
        let is_compared = work.batch.source_table().is_some_and(|table| !table.compared_key.is_empty());
        let table = self.open.sink.as_table().filter(|_| !is_compared);
        let version = table.and_then(|table| table.version_field().map(str::to_owned));
        let (pass, fields, txn) = (self.pass, self.open.sink.landing(&work.batch).key_fields, &mut self.open.kept);
        let identity = match version {
            Some(version) => Some(RowIdentity::Versioned { key: fields, version }),
            None if fields.is_empty() => self.side.identity.cloned(),
            None => Some(RowIdentity::Fields(fields)),
        };
        if let Some(identity) = &identity {
            let rows = match &mut self.newer_rows {
                Some(rows) => rows,
                none => none.insert(NewerRows::open(pass, self.side.name, txn).await?),
            };
            rows.note(pass, identity, work, Noted::ReadAgain, &work.left_out, txn);
            rows.drop_outdated(pass, identity, work, txn).await?;
            if !txn.is_empty() {
                self.note_uncommitted();
            }
        }
        Ok(identity)
    }

    /// The followers' entries are stored at once, to keep them out of memory, and are seen when the next commit lands.
    async fn note_staged(
        &mut self,
        work: &SinkBatch,
        sink_records: &[SinkRecord],
        identity: Option<&RowIdentity>,
    ) -> Result<()> {
        if let (Some(rows), Some(identity)) = (&self.newer_rows, identity) {
            rows.note(self.pass, identity, work, Noted::Written, sink_records, &mut self.open.kept);
        }
        self.note_destinations(work, sink_records, true);
        // The followers have had a repeat's row, and a load that is cut short needs no marks to be made again.
        if work.records.chunk.is_repeat() {
            return Ok(());
        }
        let new = self.snapshot.without_repeats(sink_records);
        let sink_records = new.as_deref().unwrap_or(sink_records);
        if let Some(pipeline) = self.side.followers {
            let log = match &mut self.followers {
                Some(log) => log,
                none => none.insert(FollowerLog::open(self.pass.scope, pipeline).await?),
            };
            let mut entries = Txn::default();
            log.write(work, sink_records.iter().map(|sink_record| (sink_record, None)), &mut entries);
            self.pass.commits.commit(entries, Durability::Logged).await?;
            log.publish(&mut self.open.kept);
        }
        self.note_delivered(work, sink_records).await
    }

    pub(super) async fn write(&mut self, work: &SinkBatch, identity: Option<&RowIdentity>) -> Result<Flow> {
        if work.is_early_part {
            self.stage(work, 0..0).await?;
        } else if work.batch.len() == 0 {
            self.open.sink.write_none(&work.batch, work.records.len > 0).await?;
        }
        self.letters.load().await?;
        self.note_destinations(work, &work.left_out, false);
        let sink_records = work.sink_records.as_slice();
        let mut at = 0;
        if let DeliveredBy::Progress { marked_records } = &mut self.delivered_by {
            *marked_records = 0;
        }
        while let Some(sink_record) = sink_records.get(at) {
            if self.side.stuck.holds(self.pass, sink_record.key) {
                self.pass_over(work, at).await?;
                at += 1;
                continue;
            }
            let mut error = work.fault(sink_record);
            if let Some(first) = sink_record.output.filter(|_| !self.letters.holds(sink_record.key)) {
                let plain = |(n, sink_record): &(usize, &SinkRecord)| {
                    sink_record.output == Some(first + n)
                        && sink_record
                            .key
                            .is_none_or(|key| !self.letters.holds(Some(key)) && !self.side.stuck.knows(key))
                };
                let run = sink_records[at..].iter().enumerate().skip(1).take_while(plain).count() + 1;
                let (taken, rejected) = self.stage(work, first..first + run).await?;
                self.note_staged(work, &sink_records[at..at + taken], identity).await?;
                at += taken;
                error = rejected;
                if error.is_none() {
                    if at < sink_records.len() && self.open.sink.readiness() == Readiness::Full {
                        if self.whole_from.is_some() {
                            let error = Error::needs_person(
                                "the sink cannot take this record in the same commit as those before it",
                            );
                            return Ok(Flow::Blocked(work.blocked_at(&sink_records[at], error)));
                        }
                        self.stop_before(work, at).await?;
                        self.commit().await?;
                    }
                    continue;
                }
            }
            let sink_record = &sink_records[at];
            let blocks = self.needs_every_record(&work.records) || !work.keeps_bad_records(self.pass);
            match error {
                Some(error) if error.is_past_mending() => {
                    self.note_uncommitted();
                    let record = StoppedRecord { key: None, ..work.withdraw(self.pass, sink_record) };
                    self.letters.keep(record, Some(&error), &mut self.open.kept).await?;
                    self.note_delivered(work, &sink_records[at..=at]).await?;
                }
                Some(error) if blocks && !self.letters.holds(sink_record.key) => {
                    if self.whole_from.is_some() {
                        let help = "nothing of this file or poll has landed: this sink takes all of it or none, and gets it \
                                    once this is fixed";
                        let class = error.class();
                        // Word it as an error of the whole file: that of a bad record would claim that the earlier rows landed.
                        let error =
                            work.blocked_at(sink_record, error.with_class(Class::NeedsPerson).with_more_help(help));
                        return Ok(Flow::Blocked(error.with_class(class)));
                    }
                    let error = work.blocked_at(sink_record, error);
                    self.pass_over(work, at).await?;
                    if !self.side.stuck.add(self.pass, sink_record.key, &error, 1) {
                        return Ok(Flow::Blocked(error));
                    }
                }
                error => {
                    self.note_uncommitted();
                    self.letters
                        .keep(work.withdraw(self.pass, sink_record), error.as_ref(), &mut self.open.kept)
                        .await?;
                    self.note_delivered(work, &sink_records[at..=at]).await?;
                }
            }
            at += 1;
        }
        Ok(Flow::On)
    }

    /// Gives how many of `records` were taken, and why the next one was rejected.
    pub(super) async fn stage(
        &mut self,
        work: &SinkBatch,
        records: std::ops::Range<usize>,
    ) -> Result<(usize, Option<Error>)> {
        self.note_uncommitted();
        self.open.is_staged = true;
        self.open.is_revocable |= !records.is_empty();
        self.open.outputs.note_staged(&work.item.trail);
        let written = self.open.sink.write(&work.batch, records.clone(), &work.records.chunk.origin).await?;
        self.has_output |= written.taken > 0;
        if self.side.is_watched {
            let taken = records.start..records.start + written.taken;
            self.pass.monitor.note_staged(&work.batch, taken, &mut self.open.samples);
        }
        // The parts of a `raw` file before its last have no record to blame.
        match written.rejected {
            Some(error) if records.is_empty() => Err(error),
            rejected => Ok((written.taken, rejected)),
        }
    }

    pub(super) async fn note_delivered(&mut self, work: &SinkBatch, sink_records: &[SinkRecord]) -> Result<()> {
        match self.delivered_by {
            DeliveredBy::Progress { .. } => Ok(()),
            DeliveredBy::Marks => self.mark(work, sink_records).await,
        }
    }

    /// Marks are stored at once, to keep them out of memory, and come true when the next commit lands.
    pub(super) async fn mark(&mut self, work: &SinkBatch, sink_records: &[SinkRecord]) -> Result<()> {
        if sink_records.is_empty() {
            return Ok(());
        }
        self.note_uncommitted();
        let mut txn = Txn::default();
        marks::add(self.pass, self.side.name, self.open.landed.serial + 1, work, sink_records, &mut txn);
        self.pass.commits.commit(txn, Durability::Logged).await
    }

    /// Progress can go only up to the source record of sink record `at`, so its earlier outputs need marks.
    async fn stop_before(&mut self, work: &SinkBatch, at: usize) -> Result<()> {
        let sink_record = &work.sink_records[at];
        if let DeliveredBy::Progress { marked_records } = &mut self.delivered_by {
            let first = work.sink_records[..at].partition_point(|earlier| earlier.input < sink_record.input);
            // One that an earlier commit made true must not be tied to this one, which may never land.
            let first = first.max(std::mem::replace(marked_records, at));
            self.mark(work, &work.sink_records[first..at]).await?;
        }
        self.report_written(work.place(sink_record)).await.map(drop)
    }

    async fn pass_over(&mut self, work: &SinkBatch, at: usize) -> Result<()> {
        if self.gap.is_none() {
            self.stop_before(work, at).await?;
            let place = work.place(&work.sink_records[at]);
            (self.gap, self.delivered_by) = (Some(place), DeliveredBy::Marks);
            self.pass.tracker().await.set_gap(place);
        }
        Ok(())
    }
}
