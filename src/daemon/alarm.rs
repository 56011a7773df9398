//! Sleeps until a time on the wall clock, which a monotonic timer would miss after a suspend or a
//! change of the clock.
//!
//! tokio-cron-scheduler wakes the sleeper, from a one-shot job. It counts in whole seconds and may be
//! a second off or drop a job, so the last stretch is timed here, and the clock is always read again.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::{Notify, OnceCell};
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};

const LAST_STRETCH: Duration = Duration::from_secs(3);
/// Bounds the delay that a dropped job, or a clock that was set back, can cause.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// The scheduler starts at the first use, so a daemon without a cron job does not pay for its ticks.
#[derive(Default)]
pub struct Alarms(OnceCell<JobScheduler>);

impl Alarms {
    /// Rings `bell` shortly before `time`. Nothing happens if the bell has been dropped by then.
    pub async fn set(&self, time: DateTime<Utc>, bell: &Arc<Notify>) {
        let Some(wait) = left_until(time).checked_sub(LAST_STRETCH) else { return };
        let bell = Arc::downgrade(bell);
        let armed = async {
            let job =
                Job::new_one_shot(wait, move |_, _| bell.upgrade().into_iter().for_each(|bell| bell.notify_one()))?;
            self.0.get_or_try_init(start).await?.add(job).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(1), armed).await {
            tracing::debug!("the cron scheduler took no job, so a timer stands in: {error}");
        }
    }
}

async fn start() -> Result<JobScheduler, JobSchedulerError> {
    let scheduler = JobScheduler::new_with_channel_size(2048).await?;
    scheduler.start().await?;
    Ok(scheduler)
}

/// Returns at `time` or before it, so the caller reads the clock again. `bell` is the one that was given
/// to `Alarms::set`.
pub async fn nap_towards(time: DateTime<Utc>, bell: &Notify) {
    let _ = tokio::time::timeout(left_until(time).min(LONGEST_NAP), bell.notified()).await;
}

fn left_until(time: DateTime<Utc>) -> Duration {
    (time - Utc::now()).to_std().unwrap_or_default()
}
