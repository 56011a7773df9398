//! The lane of a sink that takes whole sets, which is the first half of `changes`.
//!
//! The watermark never rests inside a file or poll. As the only lane, it commits a set together with the source's progress. Beside
//! other lanes it commits a mark with each file, so that the file is passed over when it is read again for them.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::OnError;
use tidepoll_store::{Durability, Txn};

use super::dead_letters::writer::DeadLetterWriter;
use super::gathering::link::{self, MAX_HELD_BYTES};
use super::pass::context::Pass;
use super::pass::file_marks::{self, FileMark};
use super::pass::item::{Body, Inbox, Item, Records};
use super::pass::sink_batch::{SinkBatch, SinkRecord};
use super::pass::sink_side::SinkSide;
use crate::connector::sets::{SetIntake, SetKind, SetPart, SetSink, SetStart};
use crate::connector::source::{Chunk, Naming};
use crate::failpoint;

/// For a bad record. The usual advice would claim that the records before it were delivered.
const ADVICE: &str = "no change of its file or poll is delivered until it is fixed; \
                      to keep such records and go on, set on_error = \"dead-letter\"";

pub struct SetLane<'a, 'p> {
    pass: &'a Pass<'p>,
    side: SinkSide<'a>,
    sink: &'a dyn SetSink,
    letters: DeadLetterWriter<'a>,
    open: Option<OpenSet>,
}

#[derive(Default)]
struct OpenSet {
    /// The place of its first item.
    start: u64,
    is_replays: bool,
    /// Some of its records could not be read.
    is_partial: bool,
    /// The sink took it in an earlier pass.
    is_marked: bool,
    /// `None` until it has had a batch.
    intake: Option<Box<dyn SetIntake>>,
    /// Its dead letters and its mark.
    txn: Txn,
}

impl<'a, 'p> SetLane<'a, 'p> {
    pub fn new(pass: &'a Pass<'p>, side: SinkSide<'a>, sink: &'a dyn SetSink) -> Self {
        Self { pass, letters: pass.letters(Some(side.point)), side, sink, open: None }
    }

    pub async fn run(mut self, inbox: &mut Inbox) -> Result<()> {
        if self.pass.has_one_lane {
            self.pass.shared.way_out.get_or_init(|| ADVICE);
        }
        while !self.pass.stop.is_cancelled()
            && let Some(item) = inbox.recv().await
        {
            self.take(&item).await?;
        }
        if self.open.is_none() {
            return Ok(());
        }
        let mut tracker = self.pass.tracker().await;
        tracker.set_failed(self.side.index);
        self.pass.advance(&mut tracker, Txn::default()).await
    }

    async fn take(&mut self, item: &Arc<Item>) -> Result<()> {
        let reads_files = self.pass.settings.reads_files;
        match &item.body {
            Body::Records(records) if !records.chunk.is_repeat() => {
                let mut set = self.set_at(item).await;
                self.take_records(&mut set, item, records).await?;
                self.open = Some(set);
            }
            Body::Unreadable => self.open = Some(OpenSet { is_partial: true, ..self.set_at(item).await }),
            Body::Boundary if self.open.as_ref().is_some_and(|set| reads_files || set.is_replays) => {
                let set = self.set_at(item).await;
                return self.end(set, item.end).await;
            }
            Body::Drained if !reads_files => {
                let mut set = self.set_at(item).await;
                if set.intake.is_none() && !set.is_partial {
                    set.intake = Some(self.begin(set.start, SetKind::Poll, None).await?);
                }
                return self.end(set, item.end).await;
            }
            _ => {}
        }
        let mut tracker = self.pass.tracker().await;
        tracker.set_reach(self.side.index, item.end, self.open.as_ref().map_or(item.end, |set| set.start));
        let own_bytes = self.open.as_ref().map_or(0, |set| set.txn.size_bytes());
        if own_bytes + tracker.bytes_held_by(self.side.index) >= MAX_HELD_BYTES {
            return Err(link::holds_too_much());
        }
        self.pass.advance(&mut tracker, Txn::default()).await
    }

    /// Takes the open set, or opens one at `item`.
    async fn set_at(&mut self, item: &Item) -> OpenSet {
        if let Some(set) = self.open.take() {
            return set;
        }
        if !self.pass.has_one_lane {
            // The progress of a file must remove the mark that is written after that progress has been put together.
            self.pass.note_marks_written();
        }
        self.pass.tracker().await.keep_apart(item.start, u64::MAX);
        OpenSet { start: item.start, ..OpenSet::default() }
    }

    async fn begin(&mut self, place: u64, kind: SetKind, item: Option<String>) -> Result<Box<dyn SetIntake>> {
        let pass = self.pass;
        let start = SetStart {
            job: pass.scope.clone(),
            name: self.side.name.to_owned(),
            generation: pass.generation,
            keeps_bad_records: pass.on_error == OnError::DeadLetter || kind == SetKind::Replays,
            kind,
            item,
            read_at: pass.read_order(place),
            has_ordering_key: pass.ordering_key.is_some(),
        };
        self.sink.begin(start).await
    }

    /// For the first chunk of a file.
    async fn begin_file(&mut self, set: &mut OpenSet, chunk: &Chunk) -> Result<()> {
        let (pass, positions) = (self.pass, &chunk.positions);
        if let Naming::Stream { stream, version, ordinal } = positions.name(&chunk.batch, 0) {
            let file = (stream, version ^ positions.stamp());
            set.is_partial |= ordinal > 0;
            set.is_marked = file_marks::has(pass, self.side.name, FileMark::Set, file).await?;
            if set.is_marked {
                return Ok(());
            } else if !pass.has_one_lane {
                file_marks::add(pass, self.side.name, 0, FileMark::Set, file, &mut set.txn);
            }
        }
        let item = positions.item(&chunk.batch, 0).unwrap_or_else(|| chunk.origin.to_string());
        set.intake = Some(self.begin(set.start, SetKind::File(positions.file_order()), Some(item)).await?);
        Ok(())
    }

    async fn take_records(&mut self, set: &mut OpenSet, item: &Arc<Item>, records: &Arc<Records>) -> Result<()> {
        if set.intake.is_none() && !set.is_marked {
            set.is_replays = records.replay.is_some();
            if self.pass.settings.reads_files && !set.is_replays {
                self.begin_file(set, &records.chunk).await?;
            } else {
                let kind = if set.is_replays { SetKind::Replays } else { SetKind::Poll };
                set.intake = Some(self.begin(set.start, kind, Some(records.chunk.origin.to_string())).await?);
            }
        }
        let OpenSet { intake: Some(intake), txn, .. } = set else { return Ok(()) };
        let with_reason = |input: &usize| (*input, records.reasons.get(input).cloned());
        let (mut first, mut bad) = (0, Vec::from_iter(records.kept.iter().map(with_reason)));
        loop {
            let work = self.side.prepare(self.pass, item, records, first).await?;
            let mut good = self.keep_bad_records(&work, &mut bad, txn).await?;
            if records.replay.is_some() {
                self.drop_outdated(intake.as_ref(), &work, &mut good);
            }
            if let Some(reached) = work.reached.as_ref().filter(|_| self.pass.settings.trace.is_some()) {
                let mut stored = reached.stored.lock();
                for &(input, output) in &good {
                    let destination = intake.destination(&work.batch, output);
                    stored.entry(input).or_default().push((self.side.name.to_owned(), destination));
                }
            }
            let (read, origin) = (Arc::clone(&records.chunk.batch), Arc::clone(&records.chunk.origin));
            let (batch, bad) = (Arc::clone(&work.batch), std::mem::take(&mut bad));
            intake.add(SetPart { read, batch, origin, good, bad }).await?;
            if !work.has_rest() {
                return Ok(());
            }
            first = work.end;
        }
    }

    /// Adds the records on which a transform has failed to `bad`, and their dead letters to `txn`, or blocks at the first. Gives
    /// the input and the output of each other record.
    async fn keep_bad_records(
        &mut self,
        work: &SinkBatch,
        bad: &mut Vec<(usize, Option<Error>)>,
        txn: &mut Txn,
    ) -> Result<Vec<(usize, usize)>> {
        let mut good = Vec::with_capacity(work.sink_records.len());
        for record in &work.sink_records {
            if let Some(output) = record.output {
                good.push((record.input, output));
            } else if let Some(error) = work.fault(record) {
                if !work.keeps_bad_records(self.pass) {
                    return Err(work.blocked_at(record, error).with_other_way_out(ADVICE));
                }
                // A later set takes its place, so it holds back no record of its ordering key.
                let stopped = work.withdraw(self.pass, &SinkRecord { key: None, ..*record });
                self.letters.keep(stopped, Some(&error), txn).await?;
                bad.push((record.input, Some(error)));
            }
        }
        Ok(good)
    }

    fn drop_outdated(&self, intake: &dyn SetIntake, work: &SinkBatch, good: &mut Vec<(usize, usize)>) {
        let (chunk, count) = (&work.records.chunk, good.len());
        good.retain(|&(input, _)| {
            let file = chunk.positions.item(&chunk.batch, input).filter(|_| self.pass.settings.reads_files);
            let read_at = chunk.positions.carried(input).and_then(|carried| carried.read_at);
            !intake.is_outdated(file.as_deref(), read_at.unwrap_or_default())
        });
        if good.len() < count {
            let (dropped, origin) = (count - good.len(), &chunk.origin);
            tracing::warn!(
                "dropped {dropped} replayed dead letters of {origin}, as a later snapshot has taken their place"
            );
        }
    }

    /// Commits `set`, whose last item ends at `place`.
    async fn end(&mut self, mut set: OpenSet, place: u64) -> Result<()> {
        let pass = self.pass;
        if let Some(intake) = set.intake.take() {
            let Some(own) = intake.finish(!set.is_partial && !set.is_replays, pass.stop.clone()).await? else {
                self.open = Some(set);
                return Ok(());
            };
            set.txn.merge(own);
        }
        failpoint::reach("before-set");
        let (mut tracker, has_changed) = (pass.tracker().await, !set.txn.is_empty());
        tracker.keep_apart(set.start, place);
        tracker.set_done(self.side.index, place);
        pass.advance(&mut tracker, set.txn).await?;
        // The pass syncs at its end, before a sink sees the changes, but only if it has read a record.
        if has_changed && pass.commits.first_record.get().is_none() {
            pass.commits.commit(Txn::default(), Durability::Synced).await?;
        }
        failpoint::reach("after-set");
        *self.side.has_succeeded = true;
        Ok(())
    }
}
