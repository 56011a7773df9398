//! A failure that is remembered from one poll to the next, with the time of its next try.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tokio::time::Instant;

use super::pass::Pass;
use crate::config::Retry;
use crate::error::{Class, Error};

#[derive(Clone, Debug)]
pub struct Wait {
    pub error: Error,
    pub until: Instant,
    /// Tries that have failed in a row.
    pub failures: u32,
}

impl Wait {
    pub fn new(error: Error, failures: u32, retry: &Retry) -> Self {
        let delay = retry.delay(failures).max(error.retry_after().unwrap_or_default());
        Self { error, until: Instant::now() + delay, failures }
    }

    /// The wait after one more failure than `earlier`.
    pub fn after(earlier: Option<&Self>, error: Error, retry: &Retry) -> Self {
        Self::new(error, earlier.map_or(0, |wait| wait.failures).saturating_add(1), retry)
    }

    pub fn is_due(&self) -> bool {
        self.until <= Instant::now()
    }
}

/// Of several failures in one poll, the gravest is the one to report.
pub fn gravity(error: &Error) -> u8 {
    match error.class() {
        Class::Outage => 0,
        Class::BadRecord | Class::NeedsPerson | Class::Invalid => 1,
        Class::Superseded => 2,
        Class::Fatal => 3,
    }
}

/// The ordering keys of one lane whose first record has used up its attempts.
#[derive(Default)]
pub struct StuckKeys {
    /// Passed over for the rest of this pass.
    now: HashMap<u64, Wait>,
    /// Stuck when the last pass ended, and neither passed over nor delivered since.
    before: HashMap<u64, Wait>,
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
            pass.note_wait(wait.get());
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
        let wait = Wait::new(error.clone(), self.failures(Some(key)).saturating_add(failures), &pass.settings.retry);
        pass.note_wait(&wait);
        self.now.insert(key, wait);
        true
    }

    pub fn clear(&mut self, key: Option<u64>) {
        key.map(|key| self.before.remove(&key));
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.now.values()
    }
}
