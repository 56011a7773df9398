//! What all of a daemon's runners use.

use std::sync::OnceLock;

use tidepoll_base::error::Error;
use tokio_util::sync::CancellationToken;

use super::alarm::Scheduler;
use super::leases::Leases;

pub struct Services {
    pub leases: Leases,
    pub scheduler: Scheduler,
    pub stop: CancellationToken,
    pub failure: OnceLock<Error>,
}

impl Services {
    /// The state cannot be written, so the whole daemon stops.
    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        self.stop.cancel();
    }
}
