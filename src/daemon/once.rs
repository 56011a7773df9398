//! `run --once`: each job delivers all that is there now, whatever its schedule.

use futures_util::{StreamExt, stream};
use tidepoll_base::error::{Error, Result};

use super::feeding::FeedingOrder;
use super::lateness::Lateness;
use super::leases::{Leases, NodeKind};
use super::roster::Ready;
use super::runner::{drive, report};
use crate::control::views::Outcome;
use crate::state::State;
use crate::{build, engine};

/// Bounds memory and connections when there are many jobs.
const JOBS_AT_ONCE: usize = 64;

pub enum Ending {
    Polled(Outcome),
    Paused,
    /// A live node of the cluster runs it.
    Elsewhere,
}

struct JobRun {
    /// Its place in the `FeedingOrder`.
    index: usize,
    ready: Ready,
    total: engine::Outcome,
    skipped: Option<Ending>,
}

/// Gives each job's name and ending, by name.
pub async fn run(state: &State, jobs: Vec<Ready>) -> Result<Vec<(String, Ending)>> {
    let leases = Leases::join(state, NodeKind::Once)?;
    let channels: Vec<_> = jobs.iter().map(|job| job.entry.config().map(build::channels).unwrap_or_default()).collect();
    let mut order = FeedingOrder::new(&channels);
    let new_run = |(index, ready)| JobRun { index, ready, total: engine::Outcome::default(), skipped: None };
    let mut runs: Vec<_> = jobs.into_iter().enumerate().map(new_run).collect();
    let mut written = vec![0; runs.len()];
    while let Some(chosen) = order.next_round() {
        let due = runs.extract_if(.., |run| chosen.contains(&run.index)).collect();
        for run in round(due, &leases).await? {
            let now = run.total.delivered + run.total.dead_letters;
            if std::mem::replace(&mut written[run.index], now) < now {
                order.note_work(run.index);
            }
            runs.push(run);
        }
    }
    leases.leave().await;

    let mut endings = Vec::new();
    for JobRun { ready, total, skipped, .. } in runs {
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
            self.total.filtered += outcome.filtered;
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
