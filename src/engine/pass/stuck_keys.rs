//! Ordering keys that are failing, so that a lane goes on with the others.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tidepoll_base::error::Error;

use super::context::Pass;
use crate::engine::backoff::Backoff;

/// The ordering keys of one lane whose first record has used up its attempts.
#[derive(Default)]
pub struct StuckKeys {
    /// PassOutcome over for the rest of this pass.
    now: HashMap<u64, Backoff>,
    /// Stuck when the last pass ended, and neither passed over nor delivered since.
    before: HashMap<u64, Backoff>,
}

impl StuckKeys {
    /// More than this many stop the lane, to bound memory.
    const MOST: usize = 10_000;

    pub fn begin_pass(&mut self) {
        self.before = std::mem::take(&mut self.now);
    }

    /// Whether a record of this key is to be passed over.
    pub fn holds(&mut self, pass: &Pass<'_>, key: Option<u64>) -> bool {
        let Some(key) = key else { return false };
        if let Entry::Occupied(wait) = self.before.entry(key)
            && !wait.get().is_due()
        {
            pass.note_backoff(wait.get());
            self.now.insert(key, wait.remove());
        }
        self.now.contains_key(&key)
    }

    /// Whether `holds` could be true, so that a record of this key has to be looked at by itself.
    pub fn knows(&self, key: u64) -> bool {
        self.now.contains_key(&key) || self.before.get(&key).is_some_and(|wait| !wait.is_due())
    }

    /// How often the key has failed in earlier passes.
    pub fn failures(&self, key: Option<u64>) -> u32 {
        key.and_then(|key| self.before.get(&key)).map_or(0, |wait| wait.failures)
    }

    /// False if the lane cannot go on without this record.
    pub fn add(&mut self, pass: &Pass<'_>, key: Option<u64>, error: &Error, failures: u32) -> bool {
        let Some(key) = key.filter(|_| self.now.len() < Self::MOST) else { return false };
        let wait = Backoff::new(error.clone(), self.failures(Some(key)).saturating_add(failures), &pass.settings.retry);
        pass.note_backoff(&wait);
        self.now.insert(key, wait);
        true
    }

    pub fn clear(&mut self, key: Option<u64>) {
        key.map(|key| self.before.remove(&key));
    }

    pub fn backoffs(&self) -> impl Iterator<Item = &Backoff> {
        self.now.values()
    }
}
