//! Keeps a snapshot true while its input is read again for another sink.
//!
//! Other sinks get only the records that they lack. A snapshot needs all of a poll, and all of a file that has changed. The files
//! that follow such a one must then take its place again.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Txn};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::lane::{ExactlyOnceLane, Flow};
use super::snapshot_progress::Need;
use crate::connector::sink::Snapshots;
use crate::connector::source::Naming;
use crate::engine::gathering::link::{MAX_HELD_BYTES, holds_too_much};
use crate::engine::pass::file_marks::{self, FileMark};
use crate::engine::pass::item::Item;
use crate::engine::pass::sink_batch::SinkBatch;

impl ExactlyOnceLane<'_, '_> {
    /// `None` also where nothing is read again for another sink.
    fn snapshots(&self) -> Option<Snapshots> {
        self.side.snapshots.filter(|_| !self.pass.has_one_lane)
    }

    /// Comes before the lane takes a record of its source, readable or not.
    pub(super) async fn begin_snapshot(&mut self, item: &Item) {
        if self.snapshot.start.is_none() && self.snapshots().is_some_and(|kind| kind != Snapshots::Polls) {
            self.snapshot.start = Some(item.start);
            self.pass.tracker().await.keep_apart(item.start, u64::MAX);
        }
    }

    pub(super) async fn end_snapshot(&mut self, place: u64) {
        self.snapshot.need = None;
        if let Some(start) = self.snapshot.start.take() {
            self.pass.tracker().await.keep_apart(start, place);
        }
    }

    /// Puts the records that the sink has back into `work`, if it needs all. Comes before `announce`.
    pub(super) async fn complete_snapshot(&mut self, work: &mut SinkBatch) -> Result<Flow> {
        self.snapshot.repeats.clear();
        let Some(kind) = self.snapshots().filter(|_| work.records.replay.is_none()) else { return Ok(Flow::On) };
        let need = match self.snapshot.need {
            Some(need) => need,
            None if self.is_resumed(work) => Need::Part,
            None if kind == Snapshots::Polls && self.whole_from.is_none() => return Ok(Flow::On),
            None if kind == Snapshots::Polls => Need::All,
            None => self.need_of_file(work, kind).await?,
        };
        self.snapshot.need = Some(need);
        match need {
            Need::All => {
                let (dead_letters, had): (Vec<_>, Vec<_>) =
                    std::mem::take(&mut work.left_out).into_iter().partition(|it| work.was_withdrawn(it));
                self.snapshot.repeats.extend(had.iter().map(|it| (it.input, it.part)));
                (work.left_out, work.has_repeats) = (dead_letters, !had.is_empty());
                work.sink_records.extend(had);
                work.sink_records.sort_by_key(|it| (it.input, it.part));
            }
            Need::Nothing(stream) if self.lacks_some(work) => return self.start_file_again(stream, work).await,
            Need::Nothing(_) | Need::Part => {}
        }
        let is_held = self.snapshot.start.is_some() && self.whole_from.is_none();
        if is_held && self.pass.tracker().await.held_bytes() >= MAX_HELD_BYTES {
            return Ok(Flow::Blocked(holds_too_much()));
        }
        Ok(Flow::On)
    }

    /// Whether the sink lacks records of a file that has landed whole. A transform then gives others than it did.
    fn lacks_some(&self, work: &SinkBatch) -> bool {
        self.whole_from.is_some() && !work.sink_records.is_empty()
    }

    /// `work` is the file's first batch.
    async fn need_of_file(&mut self, work: &SinkBatch, kind: Snapshots) -> Result<Need> {
        let (pass, sink, chunk) = (self.pass, self.side.name, &work.records.chunk);
        let Naming::Stream { stream, version, .. } = chunk.positions.name(&chunk.batch, 0) else {
            return Ok(Need::Part);
        };
        let file = (stream, xxh3_64_with_seed(&version.to_be_bytes(), chunk.positions.stamp()));
        let may_have_it = !self.snapshot.has_replaced && !self.lacks_some(work);
        if may_have_it && file_marks::has(pass, sink, FileMark::Snapshot, file).await? {
            self.snapshot.unchanged.insert(stream);
            return Ok(Need::Nothing(stream));
        }
        if kind == Snapshots::LatestFile && !std::mem::replace(&mut self.snapshot.has_replaced, true) {
            let earlier = std::mem::take(&mut self.snapshot.unchanged);
            file_marks::remove_all_but(pass, sink, FileMark::Snapshot, &earlier, &mut self.open.kept).await?;
        }
        file_marks::add(pass, sink, self.open.landed.serial + 1, FileMark::Snapshot, file, &mut self.open.kept);
        self.note_uncommitted();
        Ok(Need::All)
    }

    /// The start of the file has been left out, so only another pass can give all of it.
    async fn start_file_again(&mut self, stream: u128, work: &SinkBatch) -> Result<Flow> {
        let mut txn = Txn::default();
        file_marks::remove(self.pass, self.side.name, FileMark::Snapshot, stream, &mut txn);
        self.pass.commits.commit(txn, Durability::Logged).await?;
        let error = Error::outage("the transforms now give other records than this sink's snapshot has");
        Ok(Flow::Blocked(error.at_public(&work.records.chunk.origin).with_help("the next try writes it anew")))
    }
}
