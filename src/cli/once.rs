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
use crate::control::{self, Control, Mode};
use crate::daemon::once::{self, Ending};
use crate::daemon::signals;
use crate::job_file::{JobFiles, Selection};
use crate::state::Location;

const MOST_BARS: usize = 12;
const BAR_STEPS: u64 = 1000;

/// `is_trigger`: a paused job is a failure, rather than something to pass over.
pub async fn run(places: &Places, names: &[String], is_trigger: bool) -> Result<u8> {
    let chosen = Selection(names.to_vec());
    let (mut files, mut state) = (JobFiles::read(&places.jobs).await?, None);
    if files.has_listed_families() {
        let state = &*state.insert(session::own(&places.state, false).await?);
        files.list(|family| chosen.may_reach(family), Some(state)).await?;
    }
    let roster = session::roster_of(places, &files, &chosen)?;
    drop(files);
    let mut status = session::complain_of(&roster);
    if status == WRONG_USAGE {
        return Ok(status);
    }
    let state = match state {
        Some(state) => state,
        None => session::own(&places.state, false).await?,
    };
    let (entries, ready) = roster.enlist(&state, &signals::stop_token()?).await?;
    let (control, server) = (Control::new(state.clone(), Mode::Once), Server::default());
    control.set_jobs(entries);
    if let Location::Folder(folder) = &places.state {
        server.serve_socket(folder, Api::new(Arc::clone(&control)).local())?;
    }
    for job in control.jobs().iter().filter(|job| is_trigger && job.live.is_some()) {
        job.state.allow_resending().await?;
    }
    let start = Instant::now();
    let endings = tokio::select! {
        endings = once::run(&state, ready) => endings?,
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
                tell(summary(&job, &outcome));
                delivered += outcome.delivered;
                if let Some(error) = failure(&job, outcome) {
                    output::complain(&error);
                    status = FAILED;
                }
            }
        }
    }
    if delivered > 0 && took >= Duration::from_secs(1) {
        let seconds = took.as_secs_f64();
        tell(format!("{seconds:.1} s, {} a second", counted((delivered as f64 / seconds) as u64, "record")));
    }
    Ok(status)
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
    let error = Error::needs_person(format!("job \"{job}\" stopped: {}", outcome.error?));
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
            let retrying = live.monitor.retrying().map(|error| format!("; retrying: {}", tame(&error)));
            bar.set_style(if fraction.is_some() { measured.clone() } else { unmeasured.clone() });
            bar.set_message(format!("{}, {rate}/s{}", counted(sent, "record"), retrying.unwrap_or_default()));
            bar.set_position((fraction.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
            bar.tick();
        }
    }
}
