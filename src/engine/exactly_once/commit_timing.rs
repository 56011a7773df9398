//! Decides when the lane commits, and tells the tracker how far it has come.
//!
//! A commit costs several syncs, so records are grouped into one. Time and memory both bound how long they wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::Txn;
use tokio::time::Instant;

use super::lane::ExactlyOnceLane;
use crate::connector::sink::Readiness;
use crate::engine::pass::item::{Inbox, Item};

/// Commits are grouped for this long while records keep coming.
const GROUP_FOR: Duration = Duration::from_secs(1);
/// Or until this much progress waits. A commit holds several copies of it at once.
const GROUP_BYTES: usize = 1 << 20;
/// A commit is made once no record has come for this long.
const LINGER: Duration = Duration::from_millis(50);
/// Progress and dead letters that wait in memory for a commit. More forces one, even in mid-file.
const PENDING_BYTES: usize = 6 << 20;
/// The same for a file or poll that must land whole. More blocks the job.
const WHOLE_PENDING_BYTES: usize = 256 << 20;

impl ExactlyOnceLane<'_, '_> {
    /// Waits for the next item, and commits meanwhile if it is slow to come. `None` at the end of the pass.
    pub(super) async fn next_item(&mut self, inbox: &mut Inbox) -> Result<Option<Arc<Item>>> {
        let may_commit = self.whole_from.is_none() && !self.is_amid_groups && self.readiness() != Readiness::Open;
        if self.uncommitted_since.is_some() && may_commit {
            if let Ok(item) = tokio::time::timeout(LINGER, inbox.recv()).await {
                return Ok(item);
            }
            self.commit().await?;
            if self.pass.stop.is_cancelled() {
                return Ok(None);
            }
        }
        Ok(inbox.recv().await)
    }

    /// All before `place` is written or passed over. `is_drained` says that the source has nothing more for now.
    pub(super) async fn commit_if_due(&mut self, place: u64, is_drained: bool) -> Result<()> {
        // The end of a file can fill a sink that has no record staged. The watermark must then wait for that commit too.
        let readiness = self.readiness();
        if readiness == Readiness::Full {
            self.note_uncommitted();
            self.open.is_staged = true;
        }
        let pending_bytes = self.report_written(place).await? + self.open.kept.size_bytes();
        if self.whole_from.is_some() {
            if pending_bytes < WHOLE_PENDING_BYTES {
                return Ok(());
            }
            let most = WHOLE_PENDING_BYTES >> 20;
            return Err(Error::needs_person(format!(
                "more than {most} MiB of dead letters and progress wait for one commit"
            ))
            .with_help("fix the bad records, or let the sink commit in parts"));
        }
        let grouped_enough =
            pending_bytes >= GROUP_BYTES || self.uncommitted_since.is_some_and(|since| since.elapsed() >= GROUP_FOR);
        if readiness == Readiness::Full
            || (readiness == Readiness::Ready && grouped_enough && !self.is_amid_groups)
            || is_drained
            || pending_bytes >= PENDING_BYTES
        {
            self.commit().await?;
        }
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        match self.open.sink.readiness() {
            Readiness::Open if self.has_joined_file => Readiness::Ready,
            readiness => readiness,
        }
    }

    pub(super) fn note_uncommitted(&mut self) {
        self.uncommitted_since.get_or_insert_with(Instant::now);
    }

    /// Tells the tracker that all before `place` is written or passed over. Gives the bytes of progress that wait for this
    /// lane's commit.
    pub(super) async fn report_written(&mut self, place: u64) -> Result<usize> {
        let (mut tracker, place) = (self.pass.tracker().await, self.gap.unwrap_or(place));
        if self.uncommitted_since.is_some() {
            tracker.set_written(self.side.index, place);
        } else {
            tracker.set_done(self.side.index, place);
        }
        self.pass.advance(&mut tracker, Txn::default()).await?;
        Ok(tracker.bytes_held_by(self.side.index))
    }

    /// Does nothing if there is nothing to commit, or in the middle of a file or poll that must land whole.
    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.whole_from.is_some() || self.uncommitted_since.take().is_none() {
            return Ok(());
        }
        let pass = self.pass;
        self.at_boundary = false;
        self.open.land(pass, self.side.name).await?;
        *self.side.has_succeeded = true;
        pass.shared.advanced.store(true, Relaxed);
        let mut tracker = pass.tracker().await;
        tracker.set_durable(self.side.index);
        pass.advance(&mut tracker, Txn::default()).await
    }
}
