//! Wakes a runner at a cron time, which is on the wall clock: a monotonic timer would miss it after a suspend.
//!
//! The trigger is a one-shot job of tokio-cron-scheduler, which fires within half a second after its time, and never
//! before it.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::{Notify, OnceCell};
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};

/// How often a waiting runner reads the clock, to notice that it was set back, or that the scheduler dropped a job.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

/// Starts at its first use, so a daemon without a cron job does not pay for its ticks.
#[derive(Default)]
pub struct Scheduler(OnceCell<JobScheduler>);

impl Scheduler {
    async fn add(&self, job: Job) -> Result<(), JobSchedulerError> {
        let start = async || {
            let scheduler = JobScheduler::new_with_channel_size(2048).await?;
            scheduler.start().await.map(|()| scheduler)
        };
        self.0.get_or_try_init(start).await?.add(job).await.map(drop)
    }
}

#[derive(Default)]
pub struct Alarm {
    time: Option<DateTime<Utc>>,
    fired: Arc<Notify>,
}

impl Alarm {
    /// Replaces the time that was set before.
    pub async fn set(&mut self, scheduler: &Scheduler, time: DateTime<Utc>) {
        if self.time.replace(time) == Some(time) {
            return;
        }
        self.fired = Arc::default();
        let fired = Arc::downgrade(&self.fired);
        let fire = move |_, _| fired.upgrade().into_iter().for_each(|fired| fired.notify_one());
        // The scheduler adds whole seconds to the start of the current second.
        let seconds = u64::try_from(time.timestamp() - Utc::now().timestamp()).unwrap_or(0);
        let added = async { scheduler.add(Job::new_one_shot(Duration::from_secs(seconds), fire)?).await };
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(1), added).await {
            tracing::debug!("the cron scheduler took no job, so this poll may be some seconds late: {error}");
        }
    }

    /// May also return before the time, so the caller reads the clock.
    pub async fn fired(&self) {
        let _ = tokio::time::timeout(CLOCK_CHECK, self.fired.notified()).await;
    }
}

/// Returns at `time` or before it, so the caller reads the clock.
pub async fn sleep_towards(time: DateTime<Utc>) {
    tokio::time::sleep((time - Utc::now()).to_std().unwrap_or_default().min(CLOCK_CHECK)).await;
}
