//! Waiting for someone else's lock without using up a pool's connections.
//!
//! At most half of a pool's connections wait for a lock as long as it takes. Any other gives up soon: a single statement
//! is then tried again after a pause in which it holds no connection, and a transaction fails as in any outage.

use std::time::{Duration, Instant};

use tidepoll_base::error::{Error, Result};

use super::pool::Patience;
use super::target::Target;

/// How long a statement and a transaction wait for a lock, unless they have the pool's `Patience`.
pub const STATEMENT_WAIT: Duration = Duration::from_millis(200);
pub const TRANSACTION_WAIT: Duration = Duration::from_secs(2);
/// How long a transaction that follows one which met a lock waits for the pool's `Patience`.
pub const PATIENCE_WAIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The tries of one statement.
pub struct Tries {
    first: Instant,
    /// For the next try.
    pub patience: Option<Patience>,
}

impl Tries {
    pub fn begin() -> Self {
        Self { first: Instant::now(), patience: None }
    }

    /// Returns when the next try is due, or gives `error` back once the statement's time is up.
    pub async fn pause(&mut self, target: &Target, error: Error) -> Result<()> {
        let waited = self.first.elapsed();
        let (Some(pool), Some(left)) = (&target.pool, target.timeouts.call.checked_sub(waited)) else {
            return Err(error);
        };
        // The server's own limit may end a patient wait at once.
        tokio::time::sleep(STATEMENT_WAIT / 4).await;
        self.patience = pool.patience(waited.min(LONGEST_PAUSE).min(left)).await;
        Ok(())
    }
}
