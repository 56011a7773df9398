//! `run --once`, with its progress bars and its summary.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidepoll_base::error::{Error, Result};

use super::exit::{FAILED, WRONG_USAGE};
use super::logging::BARS;
use super::output::{self, counted, number, tame, tell};
use super::places::Places;
use super::session;
use crate::api::{Api, Server};
use crate::control::views::Outcome;
use crate::control::{self, Control, Entry, Mode};
use crate::daemon::once::{self, Ending, Work};
use crate::daemon::{Roster, signals};
use crate::job_file::{JobFiles, Selection};
use crate::state::Location;

const MOST_BARS: usize = 12;
const BAR_STEPS: u64 = 1000;
/// With fewer, the time went into waiting, as for a file to settle, and a rate would mislead.
const FEWEST_RECORDS_FOR_RATE: u64 = 1000;

/// `is_trigger`: a paused job is a failure, rather than something to pass over.
pub async fn run(places: &Places, names: &[String], is_trigger: bool) -> Result<u8> {
    run_for(places, names, is_trigger, Work::All).await
}

pub async fn run_for(places: &Places, names: &[String], is_trigger: bool, work: Work) -> Result<u8> {
    let chosen = Selection(names.to_vec());
    let (mut files, mut state, mut unlisted) = (JobFiles::read(&places.jobs).await?, None, Vec::new());
    if files.has_listed_families() {
        let state = &*state.insert(session::own(&places.state, false).await?);
        unlisted = files.list_prompt_ones(|family| chosen.may_reach(family), state).await?;
    }
    let mut roster = session::roster_of(places, &files, &chosen)?;
    roster.broken.retain(|job| !unlisted.contains(&job.name));
    let files = (!unlisted.is_empty()).then_some(files);
    let mut status = session::complain_of(&roster);
    if status == WRONG_USAGE {
        return Ok(status);
    }
    let state = match state {
        Some(state) => state,
        None => session::own(&places.state, false).await?,
    };
    let stop = signals::stop_token()?;
    let (entries, ready) = roster.enlist(&state, &stop).await?;
    let (control, server) = (Control::new(state.clone(), Mode::Once), Server::default());
    control.set_jobs(entries);
    if let Location::Folder(folder) = &places.state {
        server.serve_socket(folder, Api::new(Arc::clone(&control)).local())?;
    }
    let allow_resending = async |jobs: &[Arc<Entry>]| {
        for job in jobs.iter().filter(|job| is_trigger && work == Work::All && job.live.is_some()) {
            job.state.allow_resending().await?;
        }
        Result::<()>::Ok(())
    };
    allow_resending(&control.jobs()).await?;
    let late = async {
        let Some(mut files) = files else { return Ok(Vec::new()) };
        let listing = files.list(|family| unlisted.iter().any(|name| name == family), Some(&state));
        stop.run_until_cancelled(listing).await.transpose()?;
        let (roster, own_status) = late_roster(&files, &chosen, &control);
        status = status.max(own_status);
        let (entries, ready) = roster.enlist(&state, &stop).await?;
        allow_resending(&entries).await?;
        control.set_jobs(control.jobs().into_iter().chain(entries));
        Ok(ready)
    };
    let start = Instant::now();
    let endings = tokio::select! {
        endings = once::run(&state, ready, late, work) => endings?,
        never = show_progress(&control) => never,
    };
    let took = start.elapsed();
    server.close().await;

    let mut delivered = 0;
    for (job, ending) in endings {
        match ending {
            Ending::Paused if is_trigger => return Err(control::paused(&job)),
            Ending::Paused => output::warn(control::paused(&job)),
            Ending::Elsewhere => tell(format!("{job}: left to the node that runs it")),
            Ending::Polled(outcome) => {
                if work == Work::All {
                    tell(summary(&job, &outcome));
                }
                delivered += outcome.delivered;
                if let Some(error) = failure(&job, outcome) {
                    output::complain(&error);
                    status = FAILED;
                }
            }
        }
    }
    if delivered >= FEWEST_RECORDS_FOR_RATE && took >= Duration::from_secs(1) {
        let seconds = took.as_secs_f64();
        tell(format!("{seconds:.1} s, {} a second", counted((delivered as f64 / seconds) as u64, "record")));
    }
    Ok(status)
}

/// The jobs of `files` that `control` lacks. Shows their mistakes, and gives the exit status that those call for.
fn late_roster(files: &JobFiles, chosen: &Selection, control: &Control) -> (Roster, u8) {
    let (loaded, known) = (files.jobs(), control.jobs());
    let is_late = |name: &str| known.iter().all(|job| job.name() != name);
    let unknown = loaded.check(chosen).err().inspect(output::complain);
    let mut roster = Roster::build_only(loaded, chosen, |job| is_late(&job.name));
    roster.broken.retain(|job| is_late(&job.name));
    let status = session::complain_of(&roster);
    (roster, if unknown.is_some() { WRONG_USAGE } else { status })
}

pub fn summary(job: &str, outcome: &Outcome) -> String {
    let letters =
        (outcome.dead_letters > 0).then(|| format!(", {} kept", counted(outcome.dead_letters, "dead letter")));
    let watermark = outcome.watermark.as_ref().map(|watermark| format!("; watermark {}", tame(watermark)));
    let (records, letters) = (counted(outcome.delivered, "record"), letters.unwrap_or_default());
    let filtered = (outcome.filtered > 0).then(|| format!(", {} filtered out", number(outcome.filtered)));
    let filtered = filtered.unwrap_or_default();
    format!("{job}: {records} delivered{filtered}{letters}{}", watermark.unwrap_or_default())
}

pub fn failure(job: &str, outcome: Outcome) -> Option<Error> {
    let ending = if outcome.blocked { "is blocked" } else { "stopped" };
    let error = Error::needs_person(format!("job \"{job}\" {ending}: {}", outcome.error?));
    Some(outcome.help.into_iter().fold(error, Error::with_help))
}

/// Never returns. The bars go when it is dropped.
async fn show_progress<T>(control: &Control) -> T {
    if !io::stderr().is_terminal() || !output::is_chatty() {
        return std::future::pending().await;
    }
    let style = |template| ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let (measured, unmeasured) =
        (style("{prefix} {bar:30} {percent:>3}% {wide_msg}"), style("{prefix} {spinner} {wide_msg}"));
    let mut bars = HashMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(150)).await;
        for job in control.jobs() {
            let Some(live) = job.held() else {
                bars.remove(job.name());
                continue;
            };
            // Records that a stdout sink writes to this terminal would run through the bar.
            let prints = job.config().is_ok_and(|job| job.sinks.iter().any(|sink| sink.kind.name == "stdout"));
            if !bars.contains_key(job.name()) && bars.len() < MOST_BARS && !(prints && io::stdout().is_terminal()) {
                let bar = ProgressBar::new(BAR_STEPS)
                    .with_prefix(job.name().to_owned())
                    .with_finish(ProgressFinish::AndClear);
                bars.insert(job.name().to_owned(), BARS.add(bar));
            }
            let Some(bar) = bars.get(job.name()) else { continue };
            let (sent, fraction) = (live.monitor.sent(), live.monitor.fraction_read());
            let rate = number((sent as f64 / (bar.elapsed().as_secs_f64() + 0.15)) as u64);
            let retrying = live.monitor.retrying().map(|error| format!("; retrying: {}", tame(error.message())));
            bar.set_style(if fraction.is_some() { measured.clone() } else { unmeasured.clone() });
            bar.set_message(format!("{}, {rate}/s{}", counted(sent, "record"), retrying.unwrap_or_default()));
            bar.set_position((fraction.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
            bar.tick();
        }
    }
}
