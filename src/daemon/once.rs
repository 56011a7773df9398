//! `run --once`: each job delivers all that is there now, whatever its schedule.

use futures_util::{StreamExt, stream};

use super::lateness::Lateness;
use super::leases::{Leases, Stay};
use super::roster::Ready;
use super::runner::{attend, report};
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

struct Errand {
    ready: Ready,
    total: engine::Outcome,
    skipped: Option<Ending>,
}

/// Gives each job's name and ending, by name.
pub async fn run(state: &State, jobs: Vec<Ready>) -> Result<Vec<(String, Ending)>> {
    let leases = Leases::join(state, Stay::Once)?;
    let errands = jobs.into_iter().map(|ready| Errand { ready, total: engine::Outcome::default(), skipped: None });
    let (mut readers, others): (Vec<_>, Vec<_>) =
        errands.partition(|errand| errand.is(|job| job.source.kind.settings.reads_queue()));
    // The readers of queues go last, and again while they feed each other, so that one run takes a
    // record to the end of a chain of jobs.
    let others = round(others, &leases).await?;
    let passed_on = |errands: &[Errand]| -> u64 {
        let feeds_queue = |job: &JobConfig| job.sinks.iter().any(|sink| sink.kind.settings.writes_queue());
        errands.iter().filter(|errand| errand.is(feeds_queue)).map(|errand| errand.total.delivered).sum()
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
    for Errand { ready, total, skipped } in others.into_iter().chain(readers) {
        let polled = Ending::Polled(report(&ready.entry, &total).await);
        endings.push((ready.entry.name().to_owned(), skipped.unwrap_or(polled)));
    }
    endings.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(endings)
}

async fn round(errands: Vec<Errand>, leases: &Leases) -> Result<Vec<Errand>> {
    let start = |mut errand: Errand| {
        let leases = leases.clone();
        tokio::spawn(async move {
            if errand.total.error.is_none()
                && let Err(error) = errand.drain(&leases).await
            {
                errand.total.error = Some(error);
            }
            errand.ready.live.set_held(false);
            errand
        })
    };
    let ended: Vec<_> = stream::iter(errands).map(start).buffer_unordered(JOBS_AT_ONCE).collect().await;
    ended.into_iter().map(|errand| errand.map_err(Error::fatal)).collect()
}

impl Errand {
    fn is(&self, test: impl Fn(&JobConfig) -> bool) -> bool {
        self.ready.entry.config().is_ok_and(test)
    }

    async fn drain(&mut self, leases: &Leases) -> Result<()> {
        let Ready { entry, live, job } = &mut self.ready;
        let interrupted =
            || Error::outage("it was stopped before its end").with_help("run it again, and it goes on from there");
        let tenure = live.retired.run_until_cancelled(leases.acquire(entry.name())).await.ok_or_else(interrupted)?;
        let Some(mut tenure) = tenure else {
            self.skipped = Some(Ending::Elsewhere);
            return Ok(());
        };
        live.set_held(true);
        // A pause or a reset stops the poll, and after a reset it is made again.
        loop {
            live.take_asked();
            if live.retired.is_cancelled() || tenure.ended.is_cancelled() {
                return Err(interrupted());
            }
            if entry.state.is_paused().await? {
                self.skipped = Some(Ending::Paused);
                return Ok(());
            }
            let Some(stop) = live.begin_poll() else { continue };
            job.hurry();
            let outcome = attend(job.drain(&stop), &stop, live, &mut tenure).await;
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
