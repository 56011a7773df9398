//! Sends the alerts that wait in a job's outbox, and retries them, whatever the job's schedule.
//!
//! In a daemon, a pass that takes long goes on in a task of its own while the job polls. The job is then without that
//! pipeline, so it calls `finish` before it takes a new claim, and before it ends.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::caught::caught;
use super::impatient::PATIENCE;
use super::pipeline::{JobContext, Pipeline, Role};
use crate::engine::claim::Claim;
use crate::engine::dead_letters::replay::Admitted;
use crate::engine::monitor::Monitor;
use crate::engine::settings::JobSettings;

/// The pipeline after its pass, and why the job's claim can no longer be used, if so.
type Passed = (Pipeline, Option<Error>);

/// An `Err` of its methods costs the job its claim.
pub(super) struct AlertSender {
    settings: Arc<JobSettings>,
    /// Whether a pass may go on after `pass` has returned.
    pub is_in_daemon: bool,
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
    pub fn new(settings: Arc<JobSettings>) -> Self {
        Self { settings, is_in_daemon: false, due_at: None, running: None }
    }

    pub fn has_sinks(&self, pipelines: &[Pipeline]) -> bool {
        self.running.is_some() || pipelines.iter().any(|pipeline| pipeline.role == Role::Alerts)
    }

    pub fn try_at(&mut self, at: Instant) {
        self.due_at = Some(at);
    }

    pub fn is_due(&self) -> bool {
        self.running.is_none() && self.due_at.is_some_and(|at| at <= Instant::now())
    }

    /// Ends when a pass has ended, or the next is due.
    pub fn until_due(&self) -> impl Future<Output = ()> + Send + use<> {
        let (ended, due_at) = (self.running.as_ref().map(|pass| pass.ended.clone()), self.due_at);
        async move {
            match (ended, due_at) {
                (Some(ended), _) => ended.cancelled().await,
                (None, Some(at)) => sleep_until(at).await,
                (None, None) => std::future::pending().await,
            }
        }
    }

    /// Starts no further alert, and waits for those that are in flight.
    pub async fn finish(&mut self, pipelines: &mut Vec<Pipeline>) -> Result<()> {
        if let Some(pass) = &self.running {
            pass.stop.cancel();
            self.due_at = Some(Instant::now());
        }
        self.join(pipelines).await
    }

    pub async fn pass(&mut self, pipelines: &mut Vec<Pipeline>, claim: &Claim, stop: &CancellationToken) -> Result<()> {
        self.join_if_ended(pipelines).await?;
        if self.running.is_some() || stop.is_cancelled() {
            self.due_at = self.has_sinks(pipelines).then(Instant::now);
            return Ok(());
        }
        self.due_at = None;
        let Some(at) = pipelines.iter().position(|pipeline| pipeline.role == Role::Alerts) else { return Ok(()) };
        let (pipeline, settings) = (pipelines.remove(at), Arc::clone(&self.settings));
        if !pipeline.is_due() {
            return self.put_back((pipeline, None), pipelines);
        }
        if !self.is_in_daemon {
            let passed = Box::pin(run(pipeline, settings, claim.for_alerts(), stop.clone())).await;
            return self.put_back(passed, pipelines);
        }
        let is_failing = pipeline.backoffs().next().is_some();
        // A pause cancels `stop`, but a paused job still sends its alerts.
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        let mut pass = Box::pin(run(pipeline, settings, claim.for_alerts(), stop.clone()));
        if !is_failing && let Ok(passed) = timeout(PATIENCE, &mut pass).await {
            return self.put_back(passed, pipelines);
        }
        let ending = ended.clone().drop_guard();
        let rest = async move {
            let _ending = ending;
            pass.await
        };
        let task = AbortOnDropHandle::new(tokio::spawn(rest.in_current_span()));
        self.running = Some(RunningPass { task, stop, ended });
        Ok(())
    }

    pub async fn join_if_ended(&mut self, pipelines: &mut Vec<Pipeline>) -> Result<()> {
        let has_ended = self.running.as_ref().is_some_and(|pass| pass.ended.is_cancelled());
        if has_ended { self.join(pipelines).await } else { Ok(()) }
    }

    async fn join(&mut self, pipelines: &mut Vec<Pipeline>) -> Result<()> {
        let Some(pass) = self.running.take() else { return Ok(()) };
        // A pass catches its own panic, so its task fails only when the process ends.
        let passed = pass.task.await.map_err(|error| Error::outage(format!("sending alerts stopped: {error}")))?;
        self.put_back(passed, pipelines)
    }

    fn put_back(&mut self, (pipeline, broken): Passed, pipelines: &mut Vec<Pipeline>) -> Result<()> {
        let soonest = Instant::now() + self.settings.retry.backoff;
        let retry_at = if broken.is_some() { Some(soonest) } else { pipeline.retry_at().map(|at| at.max(soonest)) };
        self.due_at = self.due_at.into_iter().chain(retry_at).min();
        pipelines.push(pipeline);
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
