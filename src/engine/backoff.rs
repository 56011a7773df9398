//! A failure that is remembered from one poll to the next, with the time of its next try.

use tidepoll_base::error::{Class, Error};
use tidepoll_config::Retry;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Backoff {
    pub error: Error,
    pub until: Instant,
    /// Tries that have failed in a row.
    pub failures: u32,
}

impl Backoff {
    pub fn new(error: Error, failures: u32, retry: &Retry) -> Self {
        let delay = retry.delay(failures).max(error.retry_after().unwrap_or_default());
        Self { error, until: Instant::now() + delay, failures }
    }

    /// The wait after one more failure than `earlier`.
    pub fn after(earlier: Option<&Self>, error: Error, retry: &Retry) -> Self {
        Self::new(error, earlier.map_or(0, |wait| wait.failures).saturating_add(1), retry)
    }

    /// Of several, the one with the highest rank is reported.
    pub fn rank(&self) -> (u8, u32) {
        (severity(&self.error), self.failures)
    }

    pub fn is_due(&self) -> bool {
        self.until <= Instant::now()
    }
}

/// Of several failures in one poll, the worst is the one to report.
pub fn severity(error: &Error) -> u8 {
    match error.class() {
        Class::Outage => 0,
        Class::BadRecord | Class::NeedsPerson | Class::Invalid => 1,
        Class::Superseded => 2,
        Class::Fatal => 3,
    }
}
