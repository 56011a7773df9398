//! `history`, `trace` and `redeliver`.

use std::io;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde::Serialize;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::schedule::host_zone;
use tidepoll_value::iso;

use super::args::Source;
use super::exit::DONE;
use super::output::{self, counted, local_time, number, or_dash, print, table, tell};
use super::places::Places;
use super::session::{self, Session};
use crate::api::{MAX_LINES, Route};
use crate::control::views::Redelivered;
use crate::state::history::{HistoryLine, RecordOutcome, Traced, Via};

pub async fn lines(places: &Places, jobs: &[String], span: [Option<String>; 2], json: bool) -> Result<()> {
    let [since, until] = span.map(|text| text.as_deref().map(time).transpose());
    let (mut since, until) = (since?, until?);
    let (mut session, mut shown) = (Session::open(places).await?, 0);
    loop {
        let times = [("since", since), ("until", until)].into_iter().filter_map(|(name, time)| Some((name, time?)));
        let route = times.fold(of_jobs("/v1/history", jobs), |route, (name, time)| {
            route.with(name, time.to_rfc3339_opts(SecondsFormat::Nanos, true))
        });
        let page: Vec<HistoryLine> = session.client.get(route).await?;
        let row = |line: &HistoryLine| {
            let deletes =
                if line.deletes > 0 { format!(" ({})", counted(line.deletes, "delete")) } else { String::new() };
            [
                local_time(line.at),
                line.job.clone(),
                origin(&line.origin, line.stage.as_deref()),
                number(line.records) + &deletes,
                number(line.dead_letters),
                line.outputs.join(", "),
            ]
        };
        show(&page, json, ["WHEN", "JOB", "ORIGIN", "RECORDS", "DEAD LETTERS", "OUTPUTS"], row)?;
        shown += page.len();
        let Some(last) = page.last().filter(|_| page.len() >= MAX_LINES) else { break };
        since = Some(last.at + TimeDelta::nanoseconds(1));
    }
    if shown == 0 && !json {
        tell("nothing was read in that time, or it is older than `keep_history`");
    }
    Ok(())
}

pub async fn trace(places: &Places, value: &str, jobs: &[String], json: bool) -> Result<()> {
    let found: Vec<Traced> = session::get(places, of_jobs("/v1/trace", jobs).with("value", value)).await?;
    let row = |traced: &Traced| {
        let outcome = match traced.outcome {
            RecordOutcome::Delivered => "delivered",
            RecordOutcome::Filtered => "filtered",
            RecordOutcome::DeadLetter => "dead-letter",
            RecordOutcome::Open => "open",
            RecordOutcome::Waiting => "waiting",
            RecordOutcome::Dropped => "dropped",
            RecordOutcome::Unknown => "unknown",
            RecordOutcome::Retrying => "retrying",
            RecordOutcome::Blocked => "blocked",
        };
        let line = or_dash(traced.line.map(|line| line.to_string()));
        [
            local_time(traced.at),
            traced.job.clone(),
            origin(&traced.origin, traced.stage.as_deref()),
            line,
            if traced.deleted { format!("{outcome} (a delete)") } else { outcome.to_owned() },
            way(traced),
        ]
    };
    show(&found, json, ["WHEN", "JOB", "ORIGIN", "LINE", "OUTCOME", "SINKS"], row)?;
    if found.len() >= MAX_LINES {
        output::warn(format!("these are only the first {}", number(MAX_LINES as u64)));
    } else if found.is_empty() && !json {
        tell("no record with that value was read within `keep_history`, or it waits with one that holds up its job");
    }
    Ok(())
}

/// With no daemon to ask, the poll is run here.
pub async fn redeliver(
    places: &Places,
    word: &str,
    source: &Source,
    items: &[String],
    sink: Option<String>,
) -> Result<u8> {
    let mut session = Session::open(places).await?;
    let (job, is_alone) = (session::only_job(&mut session, word).await?, session.alone);
    let route = items.iter().fold(source.route(&job, "/redeliver"), |route, item| route.with("item", item));
    let asked: Redelivered =
        session.client.post(sink.iter().fold(route, |route, sink| route.with("sink", sink))).await?;
    session.client.close().await;
    tell(format!("job \"{job}\" delivers {} again at its next poll", counted(asked.records, "record")));
    if is_alone { super::once::run(places, &[job], true).await } else { Ok(DONE) }
}

fn origin(origin: &str, stage: Option<&str>) -> String {
    stage.map_or_else(|| origin.to_owned(), |stage| format!("results of {stage}"))
}

/// Its sinks, and the stages before them.
fn way(traced: &Traced) -> String {
    let stage = |Via { stage, window }: &Via| match window {
        Some([start, end]) if start == end => format!("{stage} at {start}"),
        Some([start, end]) => format!("{stage} from {start} to {end}"),
        None => stage.clone(),
    };
    let (sinks, stages) = (traced.sinks.join(", "), traced.via.iter().map(stage).collect::<Vec<_>>().join(", "));
    match (sinks.is_empty(), stages.is_empty()) {
        (_, true) => sinks,
        (true, false) => format!("(in {stages})"),
        (false, false) => format!("{sinks} (via {stages})"),
    }
}

pub fn of_jobs(path: &str, jobs: &[String]) -> Route {
    jobs.iter().fold(Route::new(path), |route, job| route.with("job", job))
}

pub fn show<T: Serialize, const N: usize>(
    lines: &[T],
    json: bool,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if json || lines.is_empty() {
        return lines.iter().try_for_each(|line| print(serde_json::to_string(line).map_err(io::Error::from)?));
    }
    table(header, lines.iter().map(row)).iter().try_for_each(print)
}

/// A time without an offset is the host's.
fn time(text: &str) -> Result<DateTime<Utc>> {
    iso::parse_loosely(text)
        .and_then(|time| time.placed_in(host_zone()))
        .or_else(|| Utc::now().checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?))
        .ok_or_else(|| {
            Error::invalid(format!("\"{text}\" is not a time"))
                .with_help("write 2026-03-01, \"2026-03-01 07:00\", or how long ago, such as 7d")
        })
}
