//! The lane of a stage that runs in the pass: gathers each file or poll, and sends it on once it has ended.
//!
//! It commits nothing by itself. It is durable up to the first set that some sink behind it lacks a result of.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{KeyRange, Txn, keys};
use tokio::sync::mpsc;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::link::{self, FeedRequests, GatheredSet, MAX_HELD_BYTES, SetInput, SetName, SetReceiver};
use super::ordinals;
use crate::connector::source::{Chunk, Naming};
use crate::engine::dead_letters::writer::DeadLetterWriter;
use crate::engine::pass::context::Pass;
use crate::engine::pass::handover::Rider;
use crate::engine::pass::item::{Body, Inbox, Item, Records};
use crate::engine::pass::sink_batch::SinkBatch;
use crate::engine::pass::sink_side::SinkSide;
use crate::engine::pass::trail::Gathered;
use crate::stage::gather::{Gather, Gathering, Members};

/// In the stage's scope: counts the polls that have succeeded, since a table's rows do not tell one poll from the next.
const POLLS: &[u8] = b"gathered-polls";

pub struct GatheringLane<'a, 'p> {
    pass: &'a Pass<'p>,
    side: SinkSide<'a>,
    stage: &'a dyn Gather,
    letters: DeadLetterWriter<'a>,
    requests: &'a FeedRequests,
    /// The other end of the two channels below, until the first set asks for a pass.
    receiver: Option<SetReceiver>,
    /// Dropped to say that no more will come.
    sets: Option<mpsc::Sender<GatheredSet>>,
    progress: mpsc::UnboundedReceiver<Txn>,
    open: Option<(Unfinished, SetName, Box<dyn Gathering>)>,
    /// Of all since the last set ended.
    input: SetInput,
    /// Each with the place at which it ends.
    sent: VecDeque<(Unfinished, u64)>,
    written: u64,
    /// Some sink lacks a set. The others still get the later ones, but the watermark stays.
    is_held_back: bool,
}

/// A set that has not succeeded yet.
struct Unfinished {
    start: u64,
    /// Its dead letters, and what else its success stands for.
    rider: Rider,
}

pub enum GatheringEnd {
    Done,
    /// It has not taken this item, which is the first of the pass's replays.
    AtReplay(Arc<Item>),
}

impl<'a, 'p> GatheringLane<'a, 'p> {
    pub fn new(pass: &'a Pass<'p>, side: SinkSide<'a>, stage: &'a dyn Gather, requests: &'a FeedRequests) -> Self {
        let ((sets, unread), (succeeded, progress)) = (mpsc::channel(1), mpsc::unbounded_channel());
        Self {
            pass,
            letters: pass.letters(Some(side.point)),
            side,
            stage,
            requests,
            receiver: Some(SetReceiver { sets: unread, progress: succeeded }),
            sets: Some(sets),
            progress,
            open: None,
            input: SetInput::default(),
            sent: VecDeque::new(),
            written: 0,
            is_held_back: false,
        }
    }

    /// Whatever stops it, the sets that it has sent are seen to their end. A failure behind the stage is not its error.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<GatheringEnd> {
        let ended = self.take_items(inbox).await;
        self.sets = None;
        while !self.sent.is_empty() {
            let progress = self.progress.recv().await;
            self.settle(progress).await?;
        }
        if self.open.is_some() {
            self.hold_back().await?;
        }
        ended
    }

    async fn take_items(&mut self, inbox: &mut Inbox) -> Result<GatheringEnd> {
        while self.sets.is_some() && !self.pass.stop.is_cancelled() {
            tokio::select! {
                biased;
                progress = self.progress.recv(), if !self.sent.is_empty() => self.settle(progress).await?,
                item = inbox.recv() => match item {
                    Some(item) if matches!(&item.body, Body::Records(records) if records.replay.is_some()) => {
                        return Ok(GatheringEnd::AtReplay(item));
                    }
                    Some(item) => self.take(&item).await?,
                    None => break,
                },
            }
        }
        Ok(GatheringEnd::Done)
    }

    async fn take(&mut self, item: &Arc<Item>) -> Result<()> {
        let reads_files = self.pass.settings.reads_files;
        match (&item.body, &item.trail.line) {
            (Body::Records(records), _)
                if (reads_files || records.chunk.batch.len() > 0) && !records.chunk.is_repeat() =>
            {
                self.take_records(item, records).await?;
            }
            (Body::Unreadable, _) => self.input.is_partial = true,
            // An earlier version of this file may have had records, and have left marks.
            (Body::Boundary, Some(line)) if self.open.is_none() => {
                self.input.is_partial = true;
                self.begin(item, &line.origin, 0).await?;
                self.send(item.end).await?;
            }
            // A pass without a set tells the sinks that the poll had no rows.
            (Body::Drained, _) if !reads_files && self.open.is_none() && !self.input.is_partial => self.ask_for_pass(),
            (Body::Boundary | Body::Drained, _) => self.send(item.end).await?,
            _ => {}
        }
        self.written = item.end;
        self.report(None).await
    }

    /// Opens the set of the file or table `name` at `item`.
    async fn begin(&mut self, item: &Item, name: &str, mut version: u64) -> Result<()> {
        let (pass, mut txn) = (self.pass, Txn::default());
        if !pass.settings.reads_files {
            let polls = [keys::sink(self.side.name).as_slice(), POLLS].concat();
            version = pass.scope.count(&polls).await?;
            txn.add(polls, 1);
        }
        let stream = u128::from(pass.claim.fence.generation) << 64 | u128::from(xxh3_64(name.as_bytes()));
        txn.clear(KeyRange::prefix(ordinals::of_set(self.side.name, stream)));
        let name =
            SetName { item: name.into(), stream, version: xxh3_64_with_seed(self.side.name.as_bytes(), version) };
        pass.tracker().await.keep_apart(item.start, u64::MAX);
        let rider = Rider { txn, lines: item.trail.line.iter().cloned().collect() };
        self.open = Some((Unfinished { start: item.start, rider }, name, self.stage.begin()));
        Ok(())
    }

    async fn take_records(&mut self, item: &Arc<Item>, records: &Arc<Records>) -> Result<()> {
        if self.open.is_none() {
            let (name, version, first) = name_and_start(&records.chunk);
            self.input.is_partial |= first > 0;
            self.input.stamp = records.chunk.positions.stamp();
            self.input.file_start = records.chunk.positions.file_start();
            self.begin(item, &name, version.wrapping_add(first)).await?;
        }
        self.input.is_partial |= !records.kept.is_empty();
        self.input.may_be_routed |= records.chunk.batch.len() > 0 || self.pass.has_several_sinks;
        self.letters.load().await?;
        let mut first = 0;
        loop {
            let work = self.side.prepare(self.pass, item, records, first).await?;
            self.gather(&work).await?;
            if !work.has_rest() {
                return Ok(());
            }
            first = work.end;
        }
    }

    /// Adds the good records of `work` to the open set, and keeps the others as dead letters or blocks at the first.
    async fn gather(&mut self, work: &SinkBatch) -> Result<()> {
        let Some((Unfinished { rider, .. }, name, gathering)) = &mut self.open else { return Ok(()) };
        let (pass, chunk, trail, refusal) =
            (self.pass, &work.records.chunk, &work.item.trail, self.stage.refusal(&work.batch));
        let (mut picked, mut results) = (Vec::with_capacity(work.sink_records.len()), Vec::new());
        for sink_record in &work.sink_records {
            let is_parked = self.letters.holds(sink_record.key);
            if let Some(output) = sink_record.output.filter(|_| !is_parked && refusal.is_none()) {
                picked.push((output, chunk.batch.line(sink_record.input)));
                if pass.settings.trace.is_some() {
                    let key = self.stage.key_of(work.batch.record(output));
                    results.push((sink_record.input, name.id_of(link::result_in_set(&chunk.origin, key))));
                }
                continue;
            }
            match work.fault(sink_record).or_else(|| refusal.clone()) {
                Some(error) if !is_parked && !work.keeps_bad_records(pass) => {
                    return Err(blocked(work.blocked_at(sink_record, error)));
                }
                error => self.letters.keep(work.withdraw(pass, sink_record), error.as_ref(), &mut rider.txn).await?,
            }
        }
        self.input.is_partial |= picked.len() < work.sink_records.len() || !work.left_out.is_empty();
        trail.gathered.lock().push(Gathered { label: self.side.label.to_owned(), results });
        let is_new = |line: &&Arc<_>| rider.lines.last().is_none_or(|last| !Arc::ptr_eq(last, line));
        let line = trail.line.as_ref().filter(is_new).cloned();
        rider.lines.extend(line);
        if rider.txn.size_bytes() + pass.tracker().await.bytes_held_by(self.side.index) >= MAX_HELD_BYTES {
            return Err(link::holds_too_much());
        }
        if picked.is_empty() {
            return Ok(());
        }
        gathering.add(Members { batch: Arc::clone(&work.batch), origin: Arc::clone(&chunk.origin), picked }).await
    }

    /// Ends the open set, if there is one, at `end`.
    async fn send(&mut self, end: u64) -> Result<()> {
        let input = std::mem::take(&mut self.input);
        let Some((unfinished, name, gathering)) = self.open.take() else { return Ok(()) };
        let set =
            GatheredSet { name, lines: unfinished.rider.lines.clone(), results: gathering.finish().await?, input };
        self.pass.tracker().await.keep_apart(unfinished.start, end);
        if !self.is_held_back {
            self.sent.push_back((unfinished, end));
        }
        self.ask_for_pass();
        if let Some(sets) = &self.sets
            && sets.send(set).await.is_err()
        {
            self.sets = None;
        }
        Ok(())
    }

    fn ask_for_pass(&mut self) {
        if let Some(receiver) = self.receiver.take() {
            // If nobody takes the request, both channels close.
            let _ = self.requests.send(receiver);
        }
    }

    /// Takes the progress of the oldest set that was sent, or `None` if that set cannot succeed in this pass.
    async fn settle(&mut self, progress: Option<Txn>) -> Result<()> {
        let Some((progress, (Unfinished { mut rider, .. }, end))) = progress.zip(self.sent.pop_front()) else {
            return self.hold_back().await;
        };
        rider.txn.merge(progress);
        *self.side.has_succeeded = true;
        self.report(Some((end, rider))).await
    }

    async fn hold_back(&mut self) -> Result<()> {
        self.sent.clear();
        self.is_held_back = true;
        let mut tracker = self.pass.tracker().await;
        tracker.set_failed(self.side.index);
        self.pass.advance(&mut tracker, Txn::default()).await
    }

    /// Tells the tracker how far it has come, and of the set that has just succeeded, if one has.
    async fn report(&mut self, succeeded: Option<(u64, Rider)>) -> Result<()> {
        if self.is_held_back {
            return Ok(());
        }
        let oldest = self.sent.front().map(|(set, _)| set).or(self.open.as_ref().map(|(set, ..)| set));
        let durable = oldest.map_or(self.written, |set| set.start);
        let mut tracker = self.pass.tracker().await;
        if let Some((end, rider)) = succeeded {
            tracker.add_rider(end, rider);
        }
        tracker.set_reach(self.side.index, self.written, durable);
        self.pass.advance(&mut tracker, Txn::default()).await
    }
}

/// The name, the version and the first ordinal of the set that begins with `chunk`. A file that could not be read to its end
/// may go on later, in the same version.
fn name_and_start(chunk: &Chunk) -> (String, u64, u64) {
    match chunk.positions.name(&chunk.batch, 0) {
        Naming::Stream { version, ordinal, .. } => {
            let item = chunk.positions.item(&chunk.batch, 0).unwrap_or_else(|| chunk.origin.to_string());
            (item, version, ordinal)
        }
        Naming::Row { .. } => (chunk.origin.to_string(), 0, 0),
    }
}

/// Corrects the advice, which would claim that the records before the bad one were delivered.
fn blocked(error: Error) -> Error {
    const ADVICE: &str = "no group of its file or poll is delivered until it is fixed; \
                          to keep such records and go on, set on_error = \"dead-letter\"";
    error.with_other_way_out(ADVICE)
}
