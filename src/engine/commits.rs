//! The commits of one pass. After one whose outcome is unknown there is no other, since it could skip over what
//! that one held.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Txn, keys};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::claim::Claim;

/// Bounds what a loss of power can make an at-least-once sink repeat.
const SYNC_EVERY: Duration = Duration::from_millis(200);

pub struct Commits<'a> {
    pub claim: &'a Claim,
    /// Cancelled when a commit fails.
    stop: CancellationToken,
    pub delivered: AtomicU64,
    pub filtered: AtomicU64,
    pub dead_letters: AtomicU64,
    /// Whether a dead letter has been made, committed or not.
    pub has_kept_letter: AtomicBool,
    /// The place of the first record or boundary. Without one, nothing needs a sync.
    pub first_record: OnceLock<u64>,
    unsynced_since: Mutex<Option<Instant>>,
    broken: Mutex<Option<Error>>,
}

impl<'a> Commits<'a> {
    pub fn new(claim: &'a Claim, stop: CancellationToken) -> Self {
        let (delivered, filtered, dead_letters, has_kept_letter, first_record, unsynced_since, broken) =
            Default::default();
        Self { claim, stop, delivered, filtered, dead_letters, has_kept_letter, first_record, unsynced_since, broken }
    }

    pub async fn commit(&self, txn: Txn, durability: Durability) -> Result<()> {
        let is_tracked = self.first_record.get().is_some();
        self.store(txn, durability, is_tracked).await
    }

    /// For a commit that recovery would make again if it were lost, so that `sync` need not wait for it.
    pub async fn commit_recoverable(&self, txn: Txn) -> Result<()> {
        self.store(txn, Durability::Logged, false).await
    }

    /// `is_tracked` says that a later sync has to cover it, unless it is synced itself.
    async fn store(&self, txn: Txn, durability: Durability, is_tracked: bool) -> Result<()> {
        if let Some(error) = self.broken() {
            return Err(error);
        }
        if txn.is_empty() && durability == Durability::Logged {
            return Ok(());
        }
        let overdue = self.unsynced_since.lock().is_some_and(|since| since.elapsed() >= SYNC_EVERY);
        let durability = if overdue { Durability::Synced } else { durability };
        let added = [keys::DELIVERED, keys::FILTERED, keys::LETTER_COUNT].map(|counter| txn.added(counter));
        if durability == Durability::Synced {
            // Cleared first: a commit that is logged while this one syncs may not be covered by it.
            *self.unsynced_since.lock() = None;
        }
        if let Err(error) = self.claim.scope.commit(txn, durability).await {
            *self.broken.lock() = Some(error.clone());
            self.stop.cancel();
            return Err(error);
        }
        if durability == Durability::Logged && is_tracked {
            self.unsynced_since.lock().get_or_insert_with(Instant::now);
        }
        for (total, added) in [&self.delivered, &self.filtered, &self.dead_letters].into_iter().zip(added) {
            total.fetch_add(added.unsigned_abs(), Relaxed);
        }
        Ok(())
    }

    pub async fn sync(&self) -> Result<()> {
        let unsynced = self.unsynced_since.lock().is_some();
        self.commit(Txn::default(), if unsynced { Durability::Synced } else { Durability::Logged }).await
    }

    pub fn broken(&self) -> Option<Error> {
        self.broken.lock().clone()
    }

    /// Ids rise, and none is given twice: each block is reserved in the state before it is used.
    pub async fn next_letter_id(&self) -> Result<u64> {
        let mut ids = self.claim.letter_ids.lock().await;
        if ids.is_empty() {
            let first = self.claim.scope.count(keys::NEXT_LETTER).await? + 1;
            let mut txn = Txn::default();
            txn.add(keys::NEXT_LETTER, 100);
            self.commit(txn, Durability::Logged).await?;
            *ids = first..first + 100;
        }
        ids.start += 1;
        Ok(ids.start - 1)
    }

    /// A block of ids that are higher than any so far.
    pub async fn reserve_letter_ids(&self, count: u64) -> Result<std::ops::Range<u64>> {
        let mut ids = self.claim.letter_ids.lock().await;
        let (first, mut txn) = (self.claim.scope.count(keys::NEXT_LETTER).await? + 1, Txn::default());
        txn.add(keys::NEXT_LETTER, count.cast_signed());
        *ids = 0..0;
        self.commit(txn, Durability::Logged).await?;
        Ok(first..first + count)
    }
}
