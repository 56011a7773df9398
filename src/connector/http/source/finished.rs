//! The parents that a failed poll has read to their end, which its retries leave out. Without that, one parent that keeps
//! failing would have all the others polled at the pace of the retries, whatever the schedule.

use std::collections::HashSet;

use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_store::{Scope, Txn};

use super::parent::Parent;

/// The number of the last failed poll whose reads have all succeeded.
const FAILED_POLL: &[u8] = b"failed-poll";

#[derive(Default)]
pub struct Finished {
    parents: Mutex<HashSet<u128>>,
    /// A random one, of the poll that last added to them.
    poll: Mutex<Option<u64>>,
}

impl Finished {
    pub fn add(&self, parent: &Parent) {
        self.parents.lock().insert(parent.id());
    }

    pub fn has(&self, parent: &Parent) -> bool {
        self.parents.lock().contains(&parent.id())
    }

    /// Whether the last poll has failed, but not for every parent.
    pub fn has_any(&self) -> bool {
        self.poll.lock().is_some()
    }

    /// `txn` is the last progress of a poll that fails.
    pub fn end_poll(&self, txn: &mut Txn) {
        if !self.parents.lock().is_empty() {
            txn.save(FAILED_POLL, self.poll.lock().insert(fastrand::u64(..)));
        }
    }

    /// They count only for a retry, and only if the sinks have all that they gave.
    pub async fn begin_poll(&self, is_retry: bool, state: &Scope) -> Result<()> {
        let poll = self.poll.lock().take().filter(|_| is_retry);
        if poll.is_none() || state.load::<u64>(FAILED_POLL).await? != poll {
            self.forget();
        }
        Ok(())
    }

    pub fn forget(&self) {
        *self.parents.lock() = HashSet::new();
    }
}
