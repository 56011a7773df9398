//! The lane of an exactly-once sink: what it remembers during a pass, and the loop that takes the pass's items in order.
//!
//! It ends with all that it has staged either committed or thrown away. The files beside this one hold its other methods.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::Txn;
use tokio::time::Instant;

use super::commit::OpenCommit;
use super::intent::Landed;
use super::outputs::OutputLog;
use super::snapshot_progress::SnapshotProgress;
use crate::connector::sink::ExactlyOnceSink;
use crate::engine::dead_letters::writer::DeadLetterWriter;
use crate::engine::followers::writer::FollowerLog;
use crate::engine::monitor::Samples;
use crate::engine::pass::context::Pass;
use crate::engine::pass::item::{Body, Inbox, Item};
use crate::engine::pass::newer_rows::NewerRows;
use crate::engine::pass::sink_side::SinkSide;

pub struct ExactlyOnceLane<'a, 'p> {
    pub(super) pass: &'a Pass<'p>,
    pub(super) side: SinkSide<'a>,
    pub(super) open: OpenCommit<'a>,
    pub(super) letters: DeadLetterWriter<'a>,
    /// Opened at the first need, as is `newer_rows`.
    pub(super) followers: Option<FollowerLog>,
    pub(super) newer_rows: Option<NewerRows>,
    pub(super) delivered_by: DeliveredBy,
    /// When the oldest change was made that waits for a commit. `None` if there is nothing to commit.
    pub(super) uncommitted_since: Option<Instant>,
    /// Whether what is staged ends at the end of a source file.
    pub(super) at_boundary: bool,
    /// Whether a request has just ended, and its file is left open for the next one. A commit may end that file.
    pub(super) has_joined_file: bool,
    /// How many unreadable records the source file at hand began with. `None` once it has given a readable one.
    pub(super) unreadable_since_cut: Option<u64>,
    /// The place of the first record that the sink could not be given. The watermark stays before it in this pass.
    pub(super) gap: Option<u64>,
    /// The place at which a file or poll began that must land whole, until it ends. Nothing is committed meanwhile.
    pub(super) whole_from: Option<u64>,
    /// Whether the watermark must not come to rest inside that file or poll.
    pub(super) is_kept_together: bool,
    /// Whether the lane has taken only some of the groups of a file. Fixing that file may move a row into a group that came
    /// earlier, so they are committed only if the sink is full, and else thrown away when the lane ends.
    pub(super) is_amid_groups: bool,
    pub(super) counted_file: CountedFile,
    /// Whether the sink has records of this poll, from this pass or an earlier try.
    pub(super) has_output: bool,
    pub(super) empty_file: Option<FileWithoutRecords>,
    pub(super) snapshot: SnapshotProgress,
}

/// The source file at hand, while it has given the sink no record.
pub(super) struct FileWithoutRecords {
    pub origin: Arc<str>,
    /// Its stream and its version.
    pub file: (u128, u64),
    /// As `Emptiable::empty_snapshot` takes it.
    pub may_be_routed: bool,
}

/// The source file at hand, if the sink is windows.
#[derive(Default)]
pub(super) struct CountedFile {
    /// Whether some batch has shown that it is the file that the sink's marks are of, and no new one of that name.
    pub is_same: bool,
    /// The stream of its groups, if those are what the windows take and they have not had all of them before.
    pub groups: Option<u128>,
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
                is_revocable: false,
                outputs: OutputLog::new(side.target),
                samples: Samples::default(),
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
            has_joined_file: false,
            unreadable_since_cut: Some(0),
            gap: None,
            whole_from: None,
            is_kept_together: false,
            is_amid_groups: false,
            counted_file: CountedFile::default(),
            has_output: false,
            empty_file: None,
            snapshot: SnapshotProgress::default(),
        }
    }

    /// Gives the error of the record that blocks it, if one does; all before that record is then committed.
    /// After `Err` the sink must recover.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<Option<Error>> {
        let ended = self.take_all(inbox).await;
        ended.map_err(|error| self.open.explain(error))
    }

    async fn take_all(&mut self, inbox: &mut Inbox) -> Result<Option<Error>> {
        let mut blocked = None;
        while blocked.is_none() && !self.pass.stop.is_cancelled() {
            let Some(item) = self.next_item(inbox).await? else { break };
            if let Flow::Blocked(error) = self.take(item, inbox.is_empty()).await? {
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

    /// `is_latest` says that no other item waits behind it.
    async fn take(&mut self, item: Arc<Item>, is_latest: bool) -> Result<Flow> {
        let is_drained = match item.body {
            // Requests that have come during the last commit all go into the next.
            Body::Drained => is_latest || !self.pass.takes_requests,
            Body::Boundary => self.pass.commits_each_request,
            _ => false,
        };
        self.has_joined_file = false;
        match &item.body {
            Body::Records(records) => {
                if let Flow::Blocked(error) = self.take_records(&item, records).await? {
                    return Ok(Flow::Blocked(error));
                }
            }
            Body::Boundary | Body::Drained => {
                if matches!(item.body, Body::Boundary) {
                    self.open.sink.expect_boundary();
                }
                self.has_joined_file = self.pass.takes_requests
                    && !is_drained
                    && self.open.sink.as_folder().is_some_and(|folder| folder.joins_requests());
                if !self.has_joined_file {
                    self.open.sink.cut().await?;
                }
                self.end_empty_file().await?;
                self.end_counted_file();
                self.end_snapshot(item.end).await;
                if matches!(item.body, Body::Drained) {
                    self.end_empty_poll().await?;
                }
                (self.at_boundary, self.is_amid_groups, self.unreadable_since_cut) = (true, false, Some(0));
                self.end_whole(item.end).await?;
            }
            Body::Unreadable if self.side.takes_all_again => return Ok(Self::incomplete_replacement()),
            Body::Unreadable => {
                self.begin_snapshot(&item).await;
                (self.unreadable_since_cut, self.empty_file) = (self.unreadable_since_cut.map(|count| count + 1), None);
            }
            Body::Step => {}
        }
        self.commit_if_due(item.end, is_drained).await.map(|()| Flow::On)
    }
}
