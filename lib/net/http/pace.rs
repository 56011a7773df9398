//! When the next request may start: `rate_limit`, and a server's `Retry-After`.

use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tokio::time::{Instant, sleep_until};

/// Timers fire on whole milliseconds. Making up for that much lets a limit above 1,000 a second be reached.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// A longer hold is left to the engine, whose waits end when the job is stopped.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Pace {
    gap: Duration,
    next: NextStart,
    /// Lets requests through at the same rate before they begin, so that they hardly wait at `next`.
    early: NextStart,
    held_until: parking_lot::Mutex<Option<Instant>>,
}

/// When it next opens. Requests queue for the lock, so they pass in the order that they came.
type NextStart = tokio::sync::Mutex<Instant>;

impl Pace {
    pub fn new(rate_limit: Option<&str>) -> Result<Self> {
        let gap = rate_limit.map_or(Ok(Duration::ZERO), |limit| {
            gap(limit).ok_or_else(|| {
                Error::setting("rate_limit", format!("\"{limit}\" is not a rate"))
                    .with_help("write it as requests/period, such as \"100/1m\" or \"5/s\"")
            })
        })?;
        Ok(Self { gap, next: Instant::now().into(), early: Instant::now().into(), held_until: None.into() })
    }

    /// Comes just before a request is sent.
    pub async fn wait(&self) -> Result<()> {
        self.pass(&self.next).await
    }

    /// Does the waiting for a later `wait`, at a time when the request can still be called off.
    pub async fn wait_ahead(&self) {
        // `wait` reports a long hold.
        let _ = self.pass(&self.early).await;
    }

    async fn pass(&self, next_start: &NextStart) -> Result<()> {
        if self.gap.is_zero() {
            return self.sit_out_hold().await;
        }
        let mut next = next_start.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        self.sit_out_hold().await?;
        let now = Instant::now();
        *next = if now - *next > TIMER_SLACK { now } else { *next } + self.gap;
        Ok(())
    }

    pub fn hold(&self, wait: Duration) {
        let mut until = self.held_until.lock();
        *until = (*until).max(Some(Instant::now() + wait));
    }

    async fn sit_out_hold(&self) -> Result<()> {
        loop {
            let Some(until) = self.held_until.lock().filter(|until| *until > Instant::now()) else { return Ok(()) };
            let left = until - Instant::now();
            if left > LONGEST_WAIT {
                return Err(Error::outage("the server asked for a pause with Retry-After").with_retry_after(left));
            }
            sleep_until(until).await;
        }
    }
}

fn gap(limit: &str) -> Option<Duration> {
    let (count, period) = limit.split_once('/')?;
    let period = period.trim();
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    let period = humantime::parse_duration(&format!("{one}{period}")).ok()?;
    let sane = !period.is_zero() && period <= Duration::from_secs(366 * 86_400);
    period.checked_div(count.trim().parse().ok()?).filter(|_| sane)
}

#[cfg(test)]
#[path = "tests/pace.rs"]
mod tests;
