//! The lane of an exactly-once sink: stages records, and commits them as prepare, intent, publish, apply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::gate::Keeper;
use super::intent::{Intent, Landed, landed_key};
use super::item::{Body, Inbox, Item};
use super::marks;
use super::parcel::{Parcel, Track, Unit};
use super::pass::Pass;

use crate::connector::sink::{Readiness, Staged};
use crate::connector::source::Naming;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::record::Batch;
use crate::state::{Durability, Txn, keys};

/// Commits are grouped for this long while records keep coming.
const GROUP_FOR: Duration = Duration::from_secs(1);
/// A commit is made once none has come for this long.
const LINGER: Duration = Duration::from_millis(50);
/// Progress and dead letters that wait in memory for a commit. More forces one, even in mid-file.
const PENDING_BYTES: usize = 6 << 20;

pub struct StagedLane<'a, 'p> {
    pass: &'a Pass<'p>,
    track: Track<'a>,
    sink: &'a mut dyn Staged,
    landed: &'a mut Landed,
    keeper: Keeper,
    /// Dead letters, which are stored with the commit.
    kept: Txn,
    /// Whether the sink has been written to since its last commit.
    staged: bool,
    uncommitted_since: Option<Instant>,
    /// Whether all that is staged is whole source files.
    at_boundary: bool,
    /// `None` once a record has come since the last cut.
    unreadable_since_cut: Option<u64>,
    /// The first place that was passed over.
    hole: Option<u64>,
    /// How far `stop_before` has come in the parcel at hand.
    marked_units: usize,
}

/// Whether the lane goes on.
enum Flow {
    On,
    Blocked(Error),
}

impl<'a, 'p> StagedLane<'a, 'p> {
    pub fn new(pass: &'a Pass<'p>, track: Track<'a>, sink: &'a mut dyn Staged, landed: &'a mut Landed) -> Self {
        let keeper = Keeper::new(pass, Some(track.gate));
        let kept = Txn::default();
        Self {
            pass,
            track,
            sink,
            landed,
            keeper,
            kept,
            staged: false,
            uncommitted_since: None,
            at_boundary: false,
            unreadable_since_cut: Some(0),
            hole: None,
            marked_units: 0,
        }
    }

    /// `Ok(Some(_))` if it stopped at a record, with all before it committed. After `Err` the sink must recover.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<Option<Error>> {
        let mut blocked = None;
        while blocked.is_none() && !self.pass.stop.is_cancelled() {
            let item = if self.uncommitted_since.is_some() && self.sink.readiness() != Readiness::Open {
                let Ok(item) = tokio::time::timeout(LINGER, inbox.recv()).await else {
                    self.commit().await?;
                    continue;
                };
                item
            } else {
                inbox.recv().await
            };
            let Some(item) = item else { break };
            if let Flow::Blocked(error) = self.take(item).await? {
                blocked = Some(error);
            }
        }
        self.commit().await?;
        Ok(blocked)
    }

    async fn take(&mut self, item: Arc<Item>) -> Result<Flow> {
        match &item.body {
            Body::Records(records) => {
                // Finished files should not wait for a large one.
                if self.at_boundary && records.batch.size_bytes() >= Batch::TARGET_BYTES / 4 {
                    self.commit().await?;
                }
                self.at_boundary = false;

                let parcel = match Parcel::new(self.pass, &mut self.track, Arc::clone(&item), Arc::clone(records)).await
                {
                    Ok(parcel) => parcel,
                    Err(error) => return Ok(Flow::Blocked(error)),
                };
                self.note_fragment(&parcel);
                if let Flow::Blocked(error) = self.write(&parcel).await? {
                    return Ok(Flow::Blocked(error));
                }
            }
            Body::Boundary | Body::Drained => {
                self.sink.cut().await?;
                (self.at_boundary, self.unreadable_since_cut) = (true, Some(0));
            }
            Body::Unreadable => self.unreadable_since_cut = self.unreadable_since_cut.map(|count| count + 1),
            Body::Step => {}
        }
        let held_bytes = self.reach(item.end).await?;
        let grouped_enough = self.uncommitted_since.is_some_and(|since| since.elapsed() >= GROUP_FOR);
        let readiness = self.sink.readiness();
        if readiness == Readiness::Full {
            self.touch();
            self.staged = true;
        }
        if readiness == Readiness::Full
            || (readiness == Readiness::Ready && grouped_enough)
            || matches!(item.body, Body::Drained)
            || held_bytes + self.kept.size_bytes() >= PENDING_BYTES
        {
            self.commit().await?;
        }
        Ok(Flow::On)
    }

    fn note_fragment(&mut self, parcel: &Parcel) {
        let chunk = &parcel.records.chunk;
        let is_resumed = self.unreadable_since_cut.take().is_some_and(|unreadable| {
            matches!(chunk.positions.name(&chunk.batch, 0), Naming::Stream { ordinal, .. } if ordinal > unreadable)
        });
        if parcel.batch.as_file_part().is_none() && (is_resumed || parcel.is_thinned || parcel.records.replay.is_some())
        {
            self.sink.expect_fragment();
        }
    }

    async fn write(&mut self, parcel: &Parcel) -> Result<Flow> {
        if parcel.is_early_part {
            self.stage(parcel, 0..0).await?;
        }
        self.keeper.load(self.pass).await?;
        let units = parcel.units.as_slice();
        let mut at = 0;
        self.marked_units = 0;
        while let Some(unit) = units.get(at) {
            if self.track.stuck.holds(self.pass, unit.key) {
                self.pass_over(parcel, at).await?;
                at += 1;
                continue;
            }
            let mut error = parcel.fault(unit);
            if let Some(first) = unit.output.filter(|_| !self.keeper.holds(unit.key)) {
                let plain = |(n, unit): &(usize, &Unit)| {
                    unit.output == Some(first + n)
                        && unit.key.is_none_or(|key| !self.keeper.holds(Some(key)) && !self.track.stuck.knows(key))
                };
                let run = units[at..].iter().enumerate().skip(1).take_while(plain).count() + 1;
                let (taken, rejected) = self.stage(parcel, first..first + run).await?;
                self.mark(parcel, &units[at..at + taken], false).await?;
                at += taken;
                error = rejected;
                if error.is_none() {
                    if at < units.len() && self.sink.readiness() == Readiness::Full {
                        self.stop_before(parcel, at).await?;
                        self.commit().await?;
                    }
                    continue;
                }
            }
            let unit = &units[at];
            match error {
                Some(error) if !parcel.keeps_bad_records(self.pass) && !self.keeper.holds(unit.key) => {
                    let error = parcel.blocked_at(unit, error);
                    self.pass_over(parcel, at).await?;
                    if !self.track.stuck.add(self.pass, unit.key, &error, 1) {
                        return Ok(Flow::Blocked(error));
                    }
                }
                error => {
                    self.touch();
                    self.keeper.keep(self.pass, parcel.withdraw(unit), error.as_ref(), &mut self.kept).await?;
                    self.mark(parcel, &units[at..=at], false).await?;
                }
            }
            at += 1;
        }
        Ok(Flow::On)
    }

    /// Gives how many of `records` were taken, and why the next one was rejected.
    async fn stage(&mut self, parcel: &Parcel, records: std::ops::Range<usize>) -> Result<(usize, Option<Error>)> {
        self.touch();
        self.staged = true;
        let written = self.sink.write(&parcel.batch, records.clone(), &parcel.records.chunk.origin).await?;
        if self.track.is_watched {
            self.pass.monitor.note_sent(&parcel.batch, records.start..records.start + written.taken);
        }
        // The parts of a `raw` file before its last have no record to blame.
        match written.rejected {
            Some(error) if records.is_empty() => Err(error),
            rejected => Ok((written.taken, rejected)),
        }
    }

    fn touch(&mut self) {
        self.uncommitted_since.get_or_insert_with(Instant::now);
    }

    /// Marks are stored at once, to keep them out of memory, and come true when the next commit lands.
    /// The only lane of a pipeline needs none while its commit can carry the progress instead.
    async fn mark(&mut self, parcel: &Parcel, units: &[Unit], always: bool) -> Result<()> {
        if units.is_empty() || (!always && self.pass.has_one_lane && self.hole.is_none()) {
            return Ok(());
        }
        self.touch();
        let mut txn = Txn::default();
        marks::add(self.pass, self.track.name, self.landed.serial + 1, parcel, units, &mut txn);
        self.pass.commit(txn, Durability::Logged).await
    }

    /// Progress can go only up to the source record of unit `at`, so its earlier outputs need marks.
    async fn stop_before(&mut self, parcel: &Parcel, at: usize) -> Result<()> {
        let unit = &parcel.units[at];
        if self.pass.has_one_lane && self.hole.is_none() {
            let first = parcel.units[..at].partition_point(|earlier| earlier.input < unit.input);
            // One that an earlier commit made true must not be tied to this one, which may never land.
            let first = first.max(std::mem::replace(&mut self.marked_units, at));
            self.mark(parcel, &parcel.units[first..at], true).await?;
        }
        self.reach(parcel.place(unit)).await.map(drop)
    }

    async fn pass_over(&mut self, parcel: &Parcel, at: usize) -> Result<()> {
        if self.hole.is_none() {
            self.stop_before(parcel, at).await?;
            let place = parcel.place(&parcel.units[at]);
            self.hole = Some(place);
            self.pass.tracker().await.set_hole(place);
        }
        Ok(())
    }

    /// All before `place` is written or passed over. Gives the memory that waits for this lane's commit.
    async fn reach(&mut self, place: u64) -> Result<usize> {
        let (mut tracker, place) = (self.pass.tracker().await, self.hole.unwrap_or(place));
        if self.uncommitted_since.is_some() {
            tracker.set_written(self.track.index, place);
        } else {
            tracker.set_done(self.track.index, place);
        }
        self.pass.advance(&mut tracker, Txn::default()).await?;
        Ok(tracker.bytes_held_by(self.track.index))
    }

    async fn commit(&mut self) -> Result<()> {
        if self.uncommitted_since.take().is_none() {
            return Ok(());
        }
        let (pass, name) = (self.pass, self.track.name);
        self.at_boundary = false;

        // A crash up to the intent leaves staged records that nobody can see; recovery throws them away.
        failpoint::reach("before-prepare");
        let (mut sinks_own, mut receipt) = (Txn::default(), None);
        if std::mem::take(&mut self.staged) {
            receipt = self.sink.prepare(self.landed.number + 1, &mut sinks_own).await?;
        }
        failpoint::reach("after-prepare");
        let landed =
            Landed { number: self.landed.number + u64::from(receipt.is_some()), serial: self.landed.serial + 1 };
        let mut own = std::mem::take(&mut self.kept);
        own.merge_under(&keys::sink(name), sinks_own);
        own.save(landed_key(name), &landed);
        let progress = if pass.has_one_lane { pass.tracker().await.take_written() } else { Txn::default() };

        if let Some(receipt) = receipt {
            let intent = Intent {
                pipeline: pass.pipeline.to_owned(),
                generation: pass.claim.fence.generation,
                receipt,
                own,
                progress,
            };
            let mut txn = Txn::default();
            txn.save(Intent::key(name), &intent);
            pass.commit(txn, Durability::Synced).await?;
            // From here on, recovery asks the sink whether the commit landed.
            failpoint::reach("after-intent");
            self.sink.publish(&intent.receipt).await?;
            failpoint::reach("after-publish");
            // Needs no sync: if it is lost, the intent is still there to be applied again.
            pass.commit(intent.into_txn(name, pass.claim.fence.generation), Durability::Logged).await?;
        } else {
            own.merge(progress);
            pass.commit(own, Durability::Synced).await?;
        }
        failpoint::reach("after-apply");
        *self.landed = landed;
        *self.track.has_succeeded = true;
        pass.shared.advanced.store(true, Relaxed);
        let mut tracker = pass.tracker().await;
        tracker.set_durable(self.track.index);
        pass.advance(&mut tracker, Txn::default()).await
    }
}
