//! What the reader and the lanes share during one pass of a pipeline. All its commits go through here.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::claim::Claim;
use super::job::Settings;
use super::monitor::Monitor;
use super::tracker::Tracker;
use super::wait::Wait;
use crate::config::OnError;
use crate::error::{Error, Result};
use crate::state::{Durability, KeyRange, Scope, Txn, keys};

/// Bounds what a loss of power can make an at-least-once sink repeat.
const SYNC_EVERY: Duration = Duration::from_millis(200);

pub struct Pass<'a> {
    pub settings: &'a Settings,
    pub claim: &'a Claim,
    pub monitor: &'a Monitor,
    /// The job's, fenced.
    pub scope: &'a Scope,
    pub pipeline: &'a str,
    pub marks_prefix: &'a [u8],
    pub on_error: OnError,
    pub ordering_key: Option<&'a str>,
    pub concurrency: usize,
    /// With a single lane, a commit can carry the source's progress and needs no marks.
    pub has_one_lane: bool,
    /// The last pass left nothing to do, so if the source has nothing new, the lanes need not start.
    pub is_at_rest: bool,
    /// Nothing new is started once this is cancelled.
    pub stop: CancellationToken,
    pub tracker: tokio::sync::Mutex<Tracker>,
    pub shared: Shared,
}

#[derive(Default)]
pub struct Shared {
    /// Tells the reader that the tracker has moved.
    pub moved: Notify,
    pub delivered: AtomicU64,
    pub dead_letters: AtomicU64,
    /// Whether some progress has been committed since the source last released.
    pub advanced: AtomicBool,
    /// The place of the first record or boundary. Without one, nothing needs a sync.
    pub first_record: OnceLock<u64>,
    /// Whether the reader waits for room.
    pub is_pool_full: AtomicBool,
    unsynced_since: Mutex<Option<Instant>>,
    /// After a commit whose outcome is unknown, a later one could skip over what it held.
    broken: Mutex<Option<Error>>,
    retry_at: Mutex<Option<Instant>>,
    had_marks: OnceCell<bool>,
    wrote_marks: AtomicBool,
    warned_of_key: AtomicBool,
}

impl Pass<'_> {
    pub async fn commit(&self, txn: Txn, durability: Durability) -> Result<()> {
        let shared = &self.shared;
        if let Some(error) = self.broken() {
            return Err(error);
        }
        if txn.is_empty() && durability == Durability::Logged {
            return Ok(());
        }
        let overdue = shared.unsynced_since.lock().is_some_and(|since| since.elapsed() >= SYNC_EVERY);
        let durability = if overdue { Durability::Synced } else { durability };
        let (delivered, dead_letters) = (txn.added(keys::DELIVERED), txn.added(keys::LETTER_COUNT));
        if durability == Durability::Synced {
            // Cleared first: a commit that is logged while this one syncs may not be covered by it.
            *shared.unsynced_since.lock() = None;
        }
        if let Err(error) = self.scope.commit(txn, durability).await {
            *shared.broken.lock() = Some(error.clone());
            self.stop.cancel();
            return Err(error);
        }
        if durability == Durability::Logged && shared.first_record.get().is_some() {
            shared.unsynced_since.lock().get_or_insert_with(Instant::now);
        }
        shared.delivered.fetch_add(delivered.unsigned_abs(), Relaxed);
        shared.dead_letters.fetch_add(dead_letters.unsigned_abs(), Relaxed);
        Ok(())
    }

    pub async fn sync(&self) -> Result<()> {
        let unsynced = self.shared.unsynced_since.lock().is_some();
        self.commit(Txn::default(), if unsynced { Durability::Synced } else { Durability::Logged }).await
    }

    pub fn broken(&self) -> Option<Error> {
        self.shared.broken.lock().clone()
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
        let committed = self.commit(txn, Durability::Logged).await;
        self.shared.advanced.fetch_or(advanced, Relaxed);
        self.shared.moved.notify_one();
        committed
    }

    /// Whether an earlier pass left marks. Those of this pass are behind the reader, and never asked for.
    pub async fn had_marks(&self) -> Result<bool> {
        let look = || async { Ok(!self.scope.scan(&KeyRange::prefix(self.marks_prefix), 1).await?.is_empty()) };
        self.shared.had_marks.get_or_try_init(look).await.copied()
    }

    pub fn note_marks_written(&self) {
        self.shared.wrote_marks.store(true, Relaxed);
    }

    /// Something is left out of this pass until `wait` is over.
    pub fn note_wait(&self, wait: &Wait) {
        let mut retry_at = self.shared.retry_at.lock();
        *retry_at = Some(retry_at.map_or(wait.until, |earlier| earlier.min(wait.until)));
        self.shared.moved.notify_one();
    }

    pub fn retry_at(&self) -> Option<Instant> {
        *self.shared.retry_at.lock()
    }

    /// Ids rise, and none is given twice: each block is reserved in the state before it is used.
    pub async fn next_letter_id(&self) -> Result<u64> {
        let mut ids = self.claim.letter_ids.lock().await;
        if ids.is_empty() {
            let first = self.scope.count(keys::NEXT_LETTER).await? + 1;
            let mut txn = Txn::default();
            txn.add(keys::NEXT_LETTER, 100);
            self.commit(txn, Durability::Logged).await?;
            *ids = first..first + 100;
        }
        ids.start += 1;
        Ok(ids.start - 1)
    }

    pub fn warn_of_missing_key(&self, field: &str) {
        if !self.shared.warned_of_key.swap(true, Relaxed) {
            tracing::warn!(
                "some records have no field \"{field}\", the ordering_key; they are kept in order as one key"
            );
        }
    }
}
