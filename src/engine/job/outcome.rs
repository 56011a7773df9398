//! How a poll went.

use tidepoll_base::error::Error;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub delivered: u64,
    /// Records that reached no sink.
    pub filtered: u64,
    pub dead_letters: u64,
    /// The worst thing that is failing. It has been logged. After `Fatal` the process should exit.
    pub error: Option<Error>,
    /// When to poll again at the latest, whatever the schedule. An earlier poll is harmless: whatever is
    /// still backing off is left out of it.
    pub retry_at: Option<Instant>,
    /// Whether any progress was made.
    pub has_advanced: bool,
    /// Whether the fence moved, so that the poll has to be made again.
    pub(super) is_superseded: bool,
    /// Whether it is known to have done all its work. False where that is in doubt.
    pub(super) is_whole: bool,
}

impl Outcome {
    /// Whether `stop` may have left work undone. One that comes while the last records are in flight leaves none, and a
    /// further poll would repeat a tick, or the records of a source without a watermark.
    pub fn is_cut_short(&self, stop: &CancellationToken) -> bool {
        stop.is_cancelled() && (!self.is_whole || self.error.is_some())
    }
}
