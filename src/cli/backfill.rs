//! `backfill`: asks for one, and waits for its end. With no daemon to ask, it is run here.

use std::time::Duration;

use tidepoll_base::error::{Error, Result};

use super::args::Backfilling;
use super::exit::DONE;
use super::output::{self, counted, tame, tell};
use super::places::Places;
use super::session::{self, Session};
use crate::api::{Client, Route};
use crate::control;
use crate::control::views::{Backfill, BackfillPhase, JobStatus, Phase};
use crate::daemon::once::Work;

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(places: &Places, Backfilling { job, from, to, sink, cancel }: Backfilling) -> Result<u8> {
    let mut session = Session::open(places).await?;
    let job = session::only_job(&mut session, &job).await?;
    let Some((from, to)) = from.zip(to).filter(|_| !cancel) else {
        let cancelled: Backfill = session.client.post(Route::job(&job, "/backfill/cancel")).await?;
        tell(format!("{job}: {}", summary(&cancelled)));
        return Ok(DONE);
    };
    let route = Route::job(&job, "/backfill").with("from", from).with("to", to);
    let asked: Backfill = session.client.post(sink.iter().fold(route, |route, sink| route.with("sink", sink))).await?;
    if session.alone {
        session.client.close().await;
        let status = super::once::run_for(places, std::slice::from_ref(&job), true, Work::Backfill).await?;
        if status != DONE {
            return Ok(status);
        }
        // A node that has just started may have taken the job.
        session = Session::open(places).await?;
    }
    let ended = wait(&mut session.client, &asked).await?;
    tell(format!("{job}: {}", summary(&ended)));
    Ok(DONE)
}

/// Waits through an outage, but not for a person.
async fn wait(client: &mut Client, asked: &Backfill) -> Result<Backfill> {
    let (job, mut pause, mut has_warned) = (&asked.job, Duration::from_millis(10), false);
    let goes_on = format!("the backfill goes on by itself; to end it, run `tidepoll backfill {job} --cancel`");
    loop {
        let status: JobStatus = client.get(Route::job(job, "")).await.map_err(|error| error.with_help(&goes_on))?;
        let Some(now) = status.backfill.filter(|now| now.number == asked.number) else {
            return Err(Error::needs_person(format!("job \"{job}\" has had another backfill asked of it meanwhile")));
        };
        let failure = Error::needs_person(format!("job \"{job}\": {}", summary(&now)));
        match now.state {
            BackfillPhase::Done => return Ok(now),
            BackfillPhase::Cancelled | BackfillPhase::Failed => {
                return Err(now.help.into_iter().fold(failure, Error::with_help));
            }
            BackfillPhase::Blocked if now.turns > asked.turns => {
                return Err(
                    failure.with_help(now.help.into_iter().chain([goes_on]).collect::<Vec<_>>().join("\n  help: "))
                );
            }
            _ if status.state == Phase::Paused => return Err(control::paused(job)),
            BackfillPhase::Retrying if !std::mem::replace(&mut has_warned, true) => output::warn(failure.message()),
            _ => {}
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

pub fn summary(backfill: &Backfill) -> String {
    let Backfill { from, to, sink, delivered, dead_letters, reached, error, .. } = backfill;
    let state = match backfill.state {
        BackfillPhase::Running => "is under way",
        BackfillPhase::Retrying => "is retrying",
        BackfillPhase::Blocked => "is blocked",
        BackfillPhase::Done => "is done",
        BackfillPhase::Cancelled => "was cancelled",
        BackfillPhase::Failed => "has failed",
    };
    let sink = sink.as_ref().map(|sink| format!(" for sink \"{sink}\"")).unwrap_or_default();
    let mut counts = vec![format!("{} delivered", counted(*delivered, "record"))];
    counts.extend((*dead_letters > 0).then(|| format!("{} kept", counted(*dead_letters, "dead letter"))));
    counts.extend(reached.as_ref().map(|reached| format!("at {reached}")));
    let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    tame(&format!("the backfill from {from} to {to}{sink} {state} ({}){error}", counts.join(", ")))
}
