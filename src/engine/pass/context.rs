//! What the reader and the lanes share during one pass of a pipeline.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::OnError;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tokio::sync::{MutexGuard, Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::blockers::Blockers;
use super::item::Item;
use super::tracker::Tracker;
use super::trail::{OpenLine, StageLines};
use crate::engine::backoff::Backoff;
use crate::engine::claim::Claim;
use crate::engine::commits::Commits;
use crate::engine::dead_letters::writer::DeadLetterWriter;
use crate::engine::monitor::Monitor;
use crate::engine::settings::JobSettings;
use crate::state::carried::ReadOrder;
use crate::state::letters::FailurePoint;

pub struct Pass<'a> {
    pub settings: &'a JobSettings,
    pub claim: &'a Claim,
    pub commits: Commits<'a>,
    pub monitor: &'a Monitor,
    /// The job's, fenced.
    pub scope: &'a Scope,
    pub pipeline: Arc<str>,
    /// Which of the job's sources it reads. `None` if it reads from the state.
    pub source: Option<Arc<str>>,
    /// That of the source whose resets count for its pipeline.
    pub generation: u64,
    pub marks_prefix: Arc<[u8]>,
    /// Its number among the passes of its claim.
    pub number: u64,
    /// The failure points of the sinks whose filters decide what an `otherwise` sink gets.
    pub routed_points: Vec<String>,
    /// See `Pipeline`. A record that fails before its lane is kept for that sink alone.
    pub only_sink: Option<String>,
    pub on_error: OnError,
    /// See `Pipeline`.
    pub has_counted_members: bool,
    pub ordering_key: Option<&'a str>,
    pub concurrency: usize,
    /// Whether the files that its sinks make are named in the history.
    pub keeps_outputs: bool,
    pub stage_lines: Option<StageLines>,
    /// Whether a commit of its only lane carries the source's progress, and so needs no marks.
    pub has_one_lane: bool,
    /// Whether an error has to say which sink it is about.
    pub has_several_sinks: bool,
    /// Whether the pass of another pipeline feeds it, and commits its progress. See `handover`.
    pub is_fed: bool,
    /// The last pass left nothing to do, so if the source has nothing new, the lanes need not start.
    pub is_at_rest: bool,
    /// Whether its source's boundaries end requests, whose senders wait for an answer.
    pub takes_requests: bool,
    /// As `Source::commits_each_request`.
    pub commits_each_request: bool,
    /// Nothing new is started once this is cancelled.
    pub stop: CancellationToken,
    pub tracker: tokio::sync::Mutex<Tracker>,
    pub shared: Shared,
}

#[derive(Default)]
pub struct Shared {
    /// Tells the reader that the tracker has moved.
    pub moved: Notify,
    /// Whether some progress has been committed since the source last released.
    pub advanced: AtomicBool,
    /// Whether the reader waits for room.
    pub is_pool_full: AtomicBool,
    /// In a pass that is fed: the history's line of each read that the reader has yet to pass on. A read of stored
    /// records has none.
    pub fed_lines: Mutex<VecDeque<Option<Arc<OpenLine>>>>,
    /// In a pass that is fed: whether it has also read records that were stored.
    pub has_read_stored: AtomicBool,
    /// Behind a stage that gathers polls: whether the source may have rows although this pass gives a sink none.
    pub has_part_of_poll: AtomicBool,
    /// The advice for a bad record, if a stage before or behind the pass has its own.
    pub way_out: OnceLock<&'static str>,
    pub blockers: Arc<Blockers>,
    /// The place after the pass's last item, once the source has no more.
    pub end: OnceLock<u64>,
    retry_at: Mutex<Option<Instant>>,
    had_marks: OnceCell<bool>,
    wrote_marks: AtomicBool,
    warned_of_key: AtomicBool,
}

impl Pass<'_> {
    /// For the records that are stopped at `sink`, or before all sinks.
    pub fn letters(&self, sink: Option<&str>) -> DeadLetterWriter<'_> {
        let point = FailurePoint { pipeline: self.pipeline.to_string(), sink: sink.map(str::to_owned) };
        DeadLetterWriter::new(&self.commits, self.settings, point, self.ordering_key.is_some())
    }

    /// Whether `item` is of a set that a stage has gathered in the pass that feeds this one.
    pub fn is_gathered(&self, item: &Item) -> bool {
        self.is_fed && item.trail.line.is_some()
    }

    /// Corrects the advice for a bad record that does not come from the job's source.
    pub fn advise(&self, error: Error) -> Error {
        const STORED: (&str, &str) = (
            "the record waits in the state, so a change to its file or row does not reach it. Fix the sink \
                              or the transform that refuses it",
            ", or keep it as a dead letter with on_error = \"dead-letter\"",
        );
        const FED: (&str, &str) = (
            "the record is a group. Fix its rows in the source, and the job goes on with the groups that a \
                           sink lacks or that have changed",
            "; to keep such groups and go on, set on_error = \"dead-letter\"",
        );
        const COUNTED: &str = ". It cannot become a dead letter, since the `dedupe` before `group` would then drop the \
                               corrections of its rows";
        let (advice, letter) = if self.is_fed && !self.shared.has_read_stored.load(Relaxed) { FED } else { STORED };
        let advice = [advice, if self.has_counted_members { COUNTED } else { letter }].concat();
        match self.shared.way_out.get() {
            Some(own) => error.with_other_way_out(own),
            None if self.source.is_none() => error.with_other_way_out(&advice),
            None => error,
        }
    }

    pub fn read_order(&self, place: u64) -> ReadOrder {
        ReadOrder { turn: self.claim.fence.turn, pass: self.number, place }
    }

    /// Held across the commit of what it gives out, so that progress is stored in order.
    pub async fn tracker(&self) -> MutexGuard<'_, Tracker> {
        let mut tracker = self.tracker.lock().await;
        tracker.has_marks = self.shared.had_marks.get() == Some(&true) || self.shared.wrote_marks.load(Relaxed);
        tracker
    }

    /// Commits `txn`, and with it all the progress that has become safe.
    pub async fn advance(&self, tracker: &mut Tracker, mut txn: Txn) -> Result<()> {
        let progress = tracker.take_durable();
        let advanced = !progress.is_empty();
        txn.merge(progress);
        txn.merge(std::mem::take(&mut tracker.history.early));
        let committed = self.commits.commit(txn, Durability::Logged).await;
        if committed.is_ok() {
            tracker.hand_over();
        }
        self.shared.advanced.fetch_or(advanced, Relaxed);
        self.shared.moved.notify_one();
        committed
    }

    /// Whether an earlier pass left marks. Those of this pass are behind the reader, and never asked for.
    pub async fn had_marks(&self) -> Result<bool> {
        let look = || async { Ok(!self.scope.scan(&KeyRange::prefix(&*self.marks_prefix), 1).await?.is_empty()) };
        self.shared.had_marks.get_or_try_init(look).await.copied()
    }

    pub fn note_marks_written(&self) {
        self.shared.wrote_marks.store(true, Relaxed);
    }

    /// Something is left out of this pass until `wait` is over.
    pub fn note_backoff(&self, wait: &Backoff) {
        let mut retry_at = self.shared.retry_at.lock();
        *retry_at = Some(retry_at.map_or(wait.until, |earlier| earlier.min(wait.until)));
        self.shared.moved.notify_one();
    }

    pub fn retry_at(&self) -> Option<Instant> {
        *self.shared.retry_at.lock()
    }

    pub fn warn_of_missing_key(&self, field: &str) {
        if !self.shared.warned_of_key.swap(true, Relaxed) {
            tracing::warn!(
                "some records have no field \"{field}\", the ordering_key; they are kept in order as one key"
            );
        }
    }
}
