//! `run --once`: each job delivers all that is there now, whatever its schedule.

use futures_util::{StreamExt, stream};

use super::lateness::Lateness;
use super::leases::{Leases, NodeKind};
use super::roster::Ready;
use super::runner::{drive, report};
use crate::control::views::Outcome;
use crate::engine;
use crate::error::{Error, Result};
use crate::job_file::JobConfig;
use crate::state::State;

/// Bounds memory and connections when there are many jobs.
const JOBS_AT_ONCE: usize = 64;

pub enum Ending {
    Polled(Outcome),
    Paused,
    /// A live node of the cluster runs it.
    Elsewhere,
}

struct JobRun {
    ready: Ready,
    total: engine::Outcome,
    skipped: Option<Ending>,
}

/// Gives each job's name and ending, by name.
pub async fn run(state: &State, jobs: Vec<Ready>) -> Result<Vec<(String, Ending)>> {
    let leases = Leases::join(state, NodeKind::Once)?;
    let runs = jobs.into_iter().map(|ready| JobRun { ready, total: engine::Outcome::default(), skipped: None });
    let (mut readers, others): (Vec<_>, Vec<_>) =
        runs.partition(|run| run.is(|job| job.source.kind.settings.reads_queue()));
    // The readers of queues go last, and again while they feed each other, so that one run takes a
    // record to the end of a chain of jobs.
    let others = round(others, &leases).await?;
    let passed_on = |runs: &[JobRun]| -> u64 {
        let feeds_queue = |job: &JobConfig| job.sinks.iter().any(|sink| sink.kind.settings.writes_queue());
        runs.iter().filter(|run| run.is(feeds_queue)).map(|run| run.total.delivered).sum()
    };
    for _ in 0..readers.len() {
        let before = passed_on(&readers);
        readers = round(readers, &leases).await?;
        if passed_on(&readers) == before {
            break;
        }
    }
    leases.leave().await;

    let mut endings = Vec::new();
    for JobRun { ready, total, skipped } in others.into_iter().chain(readers) {
        let polled = Ending::Polled(report(&ready.entry, &total).await);
        endings.push((ready.entry.name().to_owned(), skipped.unwrap_or(polled)));
    }
    endings.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(endings)
}

async fn round(runs: Vec<JobRun>, leases: &Leases) -> Result<Vec<JobRun>> {
    let start = |mut run: JobRun| {
        let leases = leases.clone();
        tokio::spawn(async move {
            if run.total.error.is_none()
                && let Err(error) = run.drain(&leases).await
            {
                run.total.error = Some(error);
            }
            run.ready.live.set_held(false);
            run
        })
    };
    let ended: Vec<_> = stream::iter(runs).map(start).buffer_unordered(JOBS_AT_ONCE).collect().await;
    ended.into_iter().map(|run| run.map_err(Error::fatal)).collect()
}

impl JobRun {
    fn is(&self, test: impl Fn(&JobConfig) -> bool) -> bool {
        self.ready.entry.config().is_ok_and(test)
    }

    async fn drain(&mut self, leases: &Leases) -> Result<()> {
        let Ready { entry, live, job } = &mut self.ready;
        let interrupted =
            || Error::outage("it was stopped before its end").with_help("run it again, and it goes on from there");
        let lease = live.retired.run_until_cancelled(leases.acquire(entry.name())).await.ok_or_else(interrupted)?;
        let Some(mut lease) = lease else {
            self.skipped = Some(Ending::Elsewhere);
            return Ok(());
        };
        live.set_held(true);
        // A pause or a reset stops the poll, and after a reset it is made again.
        loop {
            live.take_requests();
            if live.retired.is_cancelled() || lease.ended.is_cancelled() {
                return Err(interrupted());
            }
            if entry.state.is_paused().await? {
                self.skipped = Some(Ending::Paused);
                return Ok(());
            }
            let Some(stop) = live.begin_poll() else { continue };
            job.hurry();
            let outcome = drive(job.drain(&stop), &stop, live, &mut lease).await;
            live.end_poll(outcome.error.is_some());
            self.total.delivered += outcome.delivered;
            self.total.dead_letters += outcome.dead_letters;
            if !stop.is_cancelled() {
                self.total.error = outcome.error;
                break;
            }
        }
        if let Some(mut lateness) = Lateness::load(entry).await? {
            lateness.review(entry, job).await;
        }
        Ok(())
    }
}
