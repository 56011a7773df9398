//! Sends the alerts that wait in a job's outbox, and retries them, whatever the job's schedule.
//!
//! In a daemon, a pass that takes long goes on in a task of its own while the job polls. The job is then without that
//! pipeline, so it calls `finish_alerts` before it takes a new claim, and before it ends.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{KeyRange, keys};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::caught::caught;
use super::impatient::PATIENCE;
use super::pipeline::{JobContext, Pipeline, Role};
use super::poll::Job;
use crate::engine::claim::Claim;
use crate::engine::dead_letters::replay::Admitted;
use crate::engine::monitor::Monitor;
use crate::engine::settings::JobSettings;

/// The pipeline after its pass, and why the job's claim can no longer be used, if so.
type Passed = (Pipeline, Option<Error>);

#[derive(Default)]
pub(super) struct AlertSender {
    /// When alerts that wait are next worth a pass.
    due_at: Option<Instant>,
    running: Option<RunningPass>,
}

struct RunningPass {
    task: AbortOnDropHandle<Passed>,
    stop: CancellationToken,
    ended: CancellationToken,
}

impl AlertSender {
    pub(super) fn try_again_at(&mut self, at: Instant) {
        self.due_at = Some(at);
    }
}

impl Job {
    pub(super) fn has_alert_sinks(&self) -> bool {
        self.alerts.running.is_some() || self.pipelines.iter().any(|pipeline| pipeline.role == Role::Alerts)
    }

    /// For the daemon, when it starts the job: alerts from before must not wait for a poll.
    pub async fn look_for_alerts(&mut self) -> Result<()> {
        if self.has_alert_sinks() && !self.own.scope().scan(&KeyRange::prefix(keys::ALERT_OUTBOX), 1).await?.is_empty()
        {
            self.alerts.due_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Ends when `retry_alerts` has something to do.
    pub fn alerts_are_due(&self) -> impl Future<Output = ()> + Send + use<> {
        let (ended, due_at) = (self.alerts.running.as_ref().map(|pass| pass.ended.clone()), self.alerts.due_at);
        async move {
            match (ended, due_at) {
                (Some(ended), _) => ended.cancelled().await,
                (None, Some(at)) => sleep_until(at).await,
                (None, None) => std::future::pending().await,
            }
        }
    }

    /// For the daemon, between polls.
    pub async fn retry_alerts(&mut self, stop: &CancellationToken) {
        if self.take_ended_pass().await.is_err() {
            self.claim = None;
        }
        if self.alerts.running.is_none() && self.alerts.due_at.is_some_and(|at| at <= Instant::now()) {
            self.send_alerts(None, stop).await;
        }
    }

    /// Starts no further alert, and waits for those that are in flight.
    pub async fn finish_alerts(&mut self) {
        if let Some(pass) = &self.alerts.running {
            pass.stop.cancel();
            if self.join_pass().await.is_err() {
                self.claim = None;
            }
            self.alerts.due_at = Some(Instant::now());
        }
    }

    /// An `Err` costs the claim.
    pub(super) async fn pass_alerts(&mut self, claim: &Claim, stop: &CancellationToken) -> Result<()> {
        self.take_ended_pass().await?;
        if self.alerts.running.is_some() || stop.is_cancelled() {
            self.alerts.due_at = self.has_alert_sinks().then(Instant::now);
            return Ok(());
        }
        self.alerts.due_at = None;
        let Some(at) = self.pipelines.iter().position(|pipeline| pipeline.role == Role::Alerts) else { return Ok(()) };
        let (pipeline, settings) = (self.pipelines.remove(at), Arc::clone(&self.settings));
        if !pipeline.is_due() {
            return self.put_back((pipeline, None));
        }
        if !self.is_watched() {
            let passed = Box::pin(run(pipeline, settings, claim.for_alerts(), stop.clone())).await;
            return self.put_back(passed);
        }
        let is_failing = pipeline.backoffs().next().is_some();
        // A pause cancels `stop`, but a paused job still sends its alerts.
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        let mut pass = Box::pin(run(pipeline, settings, claim.for_alerts(), stop.clone()));
        if !is_failing && let Ok(passed) = timeout(PATIENCE, &mut pass).await {
            return self.put_back(passed);
        }
        let ending = ended.clone().drop_guard();
        let rest = async move {
            let _ending = ending;
            pass.await
        };
        let task = AbortOnDropHandle::new(tokio::spawn(rest.in_current_span()));
        self.alerts.running = Some(RunningPass { task, stop, ended });
        Ok(())
    }

    async fn take_ended_pass(&mut self) -> Result<()> {
        let has_ended = self.alerts.running.as_ref().is_some_and(|pass| pass.ended.is_cancelled());
        if has_ended { self.join_pass().await } else { Ok(()) }
    }

    async fn join_pass(&mut self) -> Result<()> {
        let Some(pass) = self.alerts.running.take() else { return Ok(()) };
        // A pass catches its own panic, so its task fails only when the process ends.
        let passed = pass.task.await.map_err(|error| Error::outage(format!("sending alerts stopped: {error}")))?;
        self.put_back(passed)
    }

    fn put_back(&mut self, (pipeline, broken): Passed) -> Result<()> {
        let soonest = Instant::now() + self.settings.retry.backoff;
        let retry_at = if broken.is_some() { Some(soonest) } else { pipeline.retry_at().map(|at| at.max(soonest)) };
        self.alerts.due_at = self.alerts.due_at.into_iter().chain(retry_at).min();
        self.pipelines.push(pipeline);
        broken.map_or(Ok(()), Err)
    }
}

async fn run(mut pipeline: Pipeline, settings: Arc<JobSettings>, claim: Claim, stop: CancellationToken) -> Passed {
    let were_failing: Vec<String> = pipeline.backoffs().map(|wait| wait.error.message().to_owned()).collect();
    // With the job's own monitor, the job would show as retrying.
    let (monitor, replays) = (Monitor::default(), Admitted::default());
    let job = JobContext {
        settings: &settings,
        claim: &claim,
        monitor: &monitor,
        replays: &replays,
        reads_source: true,
        has_several_sources: false,
        wake: None,
        stop: &stop,
    };
    let broken = caught(async { pipeline.run(&job).await.broken.map_or(Ok(()), Err) }).await.err();
    if broken.is_none() && pipeline.backoffs().count() > were_failing.len() {
        for wait in pipeline.backoffs().filter(|wait| were_failing.iter().all(|old| old != wait.error.message())) {
            tracing::warn!("an [[alert]] sink fails, and its alerts wait: {}", wait.error);
        }
    }
    (pipeline, broken)
}
