//! The lane of an exactly-once sink: takes items, and decides when to commit them. `staging` gives their records to the sink.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::OnError;
use tidepoll_record::Batch;
use tidepoll_store::Txn;
use tokio::time::Instant;

use super::commit::OpenCommit;
use super::intent::{self, Landed};
use super::outputs::OutputLog;
use crate::connector::sink::{ExactlyOnceSink, Readiness, Wholeness};
use crate::engine::dead_letters::writer::DeadLetterWriter;
use crate::engine::followers::writer::FollowerLog;
use crate::engine::pass::context::Pass;
use crate::engine::pass::item::{Body, Inbox, Item, Records};
use crate::engine::pass::newer_rows::NewerRows;
use crate::engine::pass::sink_side::SinkSide;

/// Commits are grouped for this long while records keep coming.
const GROUP_FOR: Duration = Duration::from_secs(1);
/// Or until this much progress waits. A commit holds several copies of it at once.
const GROUP_BYTES: usize = 1 << 20;
/// A commit is made once none has come for this long.
const LINGER: Duration = Duration::from_millis(50);
/// Progress and dead letters that wait in memory for a commit. More forces one, even in mid-file.
const PENDING_BYTES: usize = 6 << 20;
/// The same for a file or poll that must land whole. More blocks the job.
const WHOLE_PENDING_BYTES: usize = 256 << 20;

pub struct ExactlyOnceLane<'a, 'p> {
    pub(super) pass: &'a Pass<'p>,
    pub(super) side: SinkSide<'a>,
    pub(super) open: OpenCommit<'a>,
    pub(super) letters: DeadLetterWriter<'a>,
    /// Opened at the first need, as is `newer_rows`.
    pub(super) followers: Option<FollowerLog>,
    pub(super) newer_rows: Option<NewerRows>,
    pub(super) delivered_by: DeliveredBy,
    uncommitted_since: Option<Instant>,
    /// Whether all that is staged is whole source files.
    at_boundary: bool,
    /// `None` once a record has come since the last cut.
    pub(super) unreadable_since_cut: Option<u64>,
    /// The first place that was passed over.
    pub(super) gap: Option<u64>,
    /// The place at which a file or poll began that must land whole, until it ends. Nothing is committed meanwhile.
    pub(super) whole_from: Option<u64>,
    /// Whether the watermark must not come to rest inside that file or poll.
    is_kept_together: bool,
    /// Whether it is amid the groups of a file whose fix may move a row into one that came earlier. Those are committed only
    /// if the sink is full, and else taken back when the lane ends, so that the fix repeats no member.
    is_amid_groups: bool,
    /// Whether the sink has records of this poll, from this pass or an earlier try.
    pub(super) has_output: bool,
    pub(super) empty_file: Option<FileWithoutRecords>,
}

/// The source file at hand, while it has given the sink no record.
pub(super) struct FileWithoutRecords {
    pub origin: Arc<str>,
    /// Its stream and its version.
    pub file: (u128, u64),
    /// As `FolderTarget::empty_snapshot` takes it.
    pub may_be_routed: bool,
}

/// How the state will show that the sink has the records of a commit.
#[derive(Clone, Copy)]
pub(super) enum DeliveredBy {
    /// The source's progress, which the commit of a pipeline's only lane carries. Marks are needed only where a commit
    /// falls among the outputs of one source record; `marked_records` is how far those go in the batch at hand.
    Progress { marked_records: usize },
    /// A mark for each record, since the watermark waits for another sink, or for a record that was passed over.
    Marks,
}

fn incomplete_replacement() -> Error {
    Error::bad_record("a record cannot be read or transformed, and the others cannot replace the table without it")
        .with_help("`tidepoll preview` shows it; the table stays as it was until that is fixed")
}

/// Whether the lane goes on.
pub(super) enum Flow {
    On,
    Blocked(Error),
}

impl<'a, 'p> ExactlyOnceLane<'a, 'p> {
    pub fn new(
        pass: &'a Pass<'p>,
        side: SinkSide<'a>,
        sink: &'a mut dyn ExactlyOnceSink,
        landed: &'a mut Landed,
    ) -> Self {
        Self {
            pass,
            letters: pass.letters(Some(side.point)),
            open: OpenCommit {
                sink,
                landed,
                kept: Txn::default(),
                is_staged: false,
                outputs: OutputLog::new(side.target),
            },
            side,
            delivered_by: if pass.has_one_lane {
                DeliveredBy::Progress { marked_records: 0 }
            } else {
                DeliveredBy::Marks
            },
            followers: None,
            newer_rows: None,
            uncommitted_since: None,
            at_boundary: false,
            unreadable_since_cut: Some(0),
            gap: None,
            whole_from: None,
            is_kept_together: false,
            is_amid_groups: false,
            has_output: false,
            empty_file: None,
        }
    }

    /// `Ok(Some(_))` if it stopped at a record, with all before it committed. After `Err` the sink must recover.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<Option<Error>> {
        let mut blocked = None;
        while blocked.is_none() && !self.pass.stop.is_cancelled() {
            let may_commit =
                self.whole_from.is_none() && !self.is_amid_groups && self.open.sink.readiness() != Readiness::Open;
            let item = if self.uncommitted_since.is_some() && may_commit {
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
        if self.whole_from.is_some() || (self.is_amid_groups && self.uncommitted_since.is_some()) {
            self.roll_back().await?;
        } else {
            self.commit().await?;
        }
        Ok(blocked)
    }

    /// Throws away the start of a file or poll that must land whole, as a crash would.
    async fn roll_back(&mut self) -> Result<()> {
        self.open.sink.abandon().await;
        *self.open.landed = intent::recover(self.pass, self.side.name, self.open.sink).await?;
        let mut tracker = self.pass.tracker().await;
        tracker.set_failed(self.side.index);
        self.pass.advance(&mut tracker, Txn::default()).await
    }

    /// A dead letter would leave the sink without a row that it had, and its source still has.
    pub(super) fn needs_every_record(&self, records: &Records) -> bool {
        self.side.takes_all_again && records.replay.is_none()
    }

    async fn begin_whole(&mut self, item: &Item, records: &Records) {
        let is_empty = records.chunk.batch.len() == 0 && records.batch.as_file_part().is_none();
        match self.open.sink.landing(&records.batch).wholeness {
            Wholeness::Parts => return,
            Wholeness::Whole | Wholeness::Snapshot if is_empty => return,
            Wholeness::Whole => {}
            wholeness @ (Wholeness::Snapshot | Wholeness::Replacing) => {
                (self.is_kept_together, self.side.takes_all_again) = (true, wholeness == Wholeness::Replacing);
                self.pass.tracker().await.keep_together(item.start, u64::MAX);
            }
        }
        self.whole_from = Some(item.start);
        self.touch();
    }

    async fn end_whole(&mut self, place: u64) -> Result<()> {
        let Some(start) = self.whole_from.take() else { return Ok(()) };
        self.side.takes_all_again = false;
        if std::mem::take(&mut self.is_kept_together) {
            self.pass.tracker().await.keep_together(start, place);
        }
        self.open.is_staged = true;
        self.commit_if_due(place, true).await
    }

    async fn take(&mut self, item: Arc<Item>) -> Result<Flow> {
        match &item.body {
            Body::Records(records) => {
                if let Flow::Blocked(error) = self.take_records(&item, records).await? {
                    return Ok(Flow::Blocked(error));
                }
            }
            Body::Boundary | Body::Drained => {
                self.open.sink.cut().await?;
                self.end_empty_file().await?;
                if matches!(item.body, Body::Drained) {
                    self.write_empty().await?;
                }
                (self.at_boundary, self.is_amid_groups, self.unreadable_since_cut) = (true, false, Some(0));
                self.end_whole(item.end).await?;
            }
            Body::Unreadable if self.side.takes_all_again => return Ok(Flow::Blocked(incomplete_replacement())),
            Body::Unreadable => {
                (self.unreadable_since_cut, self.empty_file) = (self.unreadable_since_cut.map(|count| count + 1), None);
            }
            Body::Step => {}
        }
        self.commit_if_due(item.end, matches!(item.body, Body::Drained)).await.map(|()| Flow::On)
    }

    async fn write_empty(&mut self) -> Result<()> {
        let Some(folder) = self.open.sink.as_folder().filter(|folder| folder.writes_empty()) else { return Ok(()) };
        let has_all = self.gap.is_none() && !self.pass.shared.has_part_of_poll.load(Relaxed);
        if has_all && !std::mem::replace(&mut self.has_output, true) {
            folder.write_empty().await?;
            self.touch();
            self.open.is_staged = true;
        }
        Ok(())
    }

    /// A table needs to know its source's columns, unless it would take their empty batch for all the rows.
    fn takes_columns(&mut self, records: &Records) -> bool {
        let sink = &mut self.open.sink;
        records.chunk.batch.len() == 0
            && sink.as_table().is_some()
            && sink.landing(&records.batch).wholeness != Wholeness::Replacing
    }

    async fn take_records(&mut self, item: &Arc<Item>, records: &Arc<Records>) -> Result<Flow> {
        if records.chunk.is_repeat() && !self.side.is_loading && !self.takes_columns(records) {
            return Ok(Flow::On);
        }
        let pass = self.pass;
        let stops_at_bad_record = pass.on_error == OnError::Block && pass.ordering_key.is_none();
        self.is_amid_groups = stops_at_bad_record && pass.settings.reads_files && pass.is_gathered(item);
        // Finished files should not wait for a large one, nor be taken back with another.
        if self.at_boundary && (self.is_amid_groups || records.batch.size_bytes() >= Batch::TARGET_BYTES / 4) {
            self.commit().await?;
        }
        self.at_boundary = false;
        if self.whole_from.is_none() {
            self.begin_whole(item, records).await;
        }
        if self.side.takes_all_again && self.side.followers.is_some() && !self.pass.has_one_lane {
            let error = Error::needs_person(
                "this sink replaces all its rows, so its followers would get them again at each retry of another sink",
            );
            return Ok(Flow::Blocked(error.with_help("let the job's other sinks follow this one too")));
        }
        if self.needs_every_record(records) && !records.kept.is_empty() {
            return Ok(Flow::Blocked(incomplete_replacement()));
        }
        let mut first = 0;
        loop {
            let mut work = match self.side.prepare(self.pass, item, records, first).await {
                Ok(work) => work,
                Err(error) => return Ok(Flow::Blocked(error)),
            };
            if let Some(error) = self.check_delete_keys(&work).await? {
                return Ok(Flow::Blocked(error));
            }
            let identity = self.compare_with_newer_rows(&mut work).await?;
            self.watch_for_empty_file(&work);
            self.announce(&work);
            self.delete_dropped(&mut work).await?;
            self.has_output |= !work.left_out.is_empty();
            let flow = self.write(&work, identity.as_ref()).await?;
            if matches!(flow, Flow::Blocked(_)) || !work.has_rest() {
                return Ok(flow);
            }
            first = work.end;
            self.commit_if_due(item.start + first as u64, false).await?;
        }
    }

    /// All before `place` is written or passed over.
    async fn commit_if_due(&mut self, place: u64, is_drained: bool) -> Result<()> {
        let pending_bytes = self.reach(place).await? + self.open.kept.size_bytes();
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
        let readiness = self.open.sink.readiness();
        if readiness == Readiness::Full {
            self.touch();
            self.open.is_staged = true;
        }
        if readiness == Readiness::Full
            || (readiness == Readiness::Ready && grouped_enough && !self.is_amid_groups)
            || is_drained
            || pending_bytes >= PENDING_BYTES
        {
            self.commit().await?;
        }
        Ok(())
    }

    pub(super) fn touch(&mut self) {
        self.uncommitted_since.get_or_insert_with(Instant::now);
    }

    /// All before `place` is written or passed over. Gives the memory that waits for this lane's commit.
    pub(super) async fn reach(&mut self, place: u64) -> Result<usize> {
        let (mut tracker, place) = (self.pass.tracker().await, self.gap.unwrap_or(place));
        if self.uncommitted_since.is_some() {
            tracker.set_written(self.side.index, place);
        } else {
            tracker.set_done(self.side.index, place);
        }
        self.pass.advance(&mut tracker, Txn::default()).await?;
        Ok(tracker.bytes_held_by(self.side.index))
    }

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
