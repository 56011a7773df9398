//! What a job does about failures.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    /// Deliver all before the bad record, and keep trying it.
    #[default]
    Block,
    /// Keep the bad record as a dead letter, and go on.
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// At least 1.
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
}

impl Retry {
    /// The wait after `failures` failures in a row: it doubles from `backoff` up to `max_backoff`.
    pub fn delay(&self, failures: u32) -> Duration {
        self.backoff.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(self.max_backoff)
    }
}
