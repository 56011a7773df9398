//! `run --once`: each job delivers all that is there now, whatever its schedule.

use futures_util::{StreamExt, stream};
use tidepoll_base::error::{Class, Error, Result};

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// A job's poll, and then its backfill if one is under way.
    All,
    Backfill,
}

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
    work: Work,
    total: engine::Outcome,
    skipped: Option<Ending>,
}

/// Gives each job's name and ending, by name. `late` gives the members of the families whose servers are slow to list them,
/// which run after the others.
pub async fn run(
    state: &State,
    jobs: Vec<Ready>,
    late: impl Future<Output = Result<Vec<Ready>>>,
    work: Work,
) -> Result<Vec<(String, Ending)>> {
    let leases = Leases::join(state, NodeKind::Once)?;
    let (runs, late) = tokio::join!(run_further(Vec::new(), jobs, &leases, work), late);
    let runs = run_further(runs?, late?, &leases, work).await?;
    leases.leave().await;

    let mut endings = Vec::new();
    for JobRun { ready, total, skipped, .. } in runs {
        let polled = Ending::Polled(report(&ready.entry, &total).await);
        endings.push((ready.entry.name().to_owned(), skipped.unwrap_or(polled)));
    }
    endings.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(endings)
}

/// Runs `jobs`, and again each job that one of them feeds, among the earlier `runs` too.
async fn run_further(mut runs: Vec<JobRun>, jobs: Vec<Ready>, leases: &Leases, work: Work) -> Result<Vec<JobRun>> {
    let earlier = runs.len();
    runs.sort_by_key(|run| run.index);
    let new_run = |(ready, index)| JobRun { index, ready, work, total: engine::Outcome::default(), skipped: None };
    runs.extend(jobs.into_iter().zip(earlier..).map(new_run));
    if runs.len() == earlier {
        return Ok(runs);
    }
    let channels: Vec<_> =
        runs.iter().map(|run| run.ready.entry.config().map(build::channels).unwrap_or_default()).collect();
    let mut order = FeedingOrder::new(&channels);
    order.start_with(earlier..runs.len());
    let mut written: Vec<u64> = runs.iter().map(JobRun::written).collect();
    while let Some(chosen) = order.next_round() {
        let due = runs.extract_if(.., |run| chosen.contains(&run.index)).collect();
        for run in round(due, leases).await? {
            if std::mem::replace(&mut written[run.index], run.written()) < run.written() {
                order.note_work(run.index);
            }
            runs.push(run);
        }
    }
    Ok(runs)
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
    fn written(&self) -> u64 {
        self.total.delivered + self.total.dead_letters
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
            let (config, work) = (entry.config()?, self.work);
            let mut has_polled = false;
            let drain = async {
                let polled = if work == Work::All { job.drain(&stop).await } else { engine::Outcome::default() };
                has_polled = work == Work::All && polled.error.is_none() && !polled.is_cut_short(&stop);
                if stop.is_cancelled() || polled.error.as_ref().is_some_and(|error| error.class() == Class::Fatal) {
                    return polled;
                }
                let mut all = job.drain_backfill(&|request, live| build::ranged(config, request, live), &stop).await;
                (all.delivered, all.filtered) = (all.delivered + polled.delivered, all.filtered + polled.filtered);
                (all.dead_letters, all.error) =
                    (all.dead_letters + polled.dead_letters, polled.error.or(all.error.take()));
                all
            };
            let outcome = drive(drain, &stop, live, &mut lease).await;
            live.end_poll(outcome.error.is_some());
            self.total.delivered += outcome.delivered;
            self.total.filtered += outcome.filtered;
            self.total.dead_letters += outcome.dead_letters;
            if has_polled {
                entry.state.set_unfinished(false).await?;
            }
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
