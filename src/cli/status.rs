//! The `status` command.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tidepoll_base::error::{Class, Result};

use super::logging::wants_colour;
use super::output::{self, number, or_dash, painted, print, span, table, tame};
use super::places::Places;
use super::session::Session;
use crate::api::Route;
use crate::control::views::{BackfillPhase, JobStatus, Phase};

pub async fn status(places: &Places, names: &[String], json: bool, watch: bool) -> Result<()> {
    let mut before: Option<(Instant, Vec<JobStatus>)> = None;
    loop {
        let (jobs, alone) = match fetch(places, names).await {
            // A daemon may restart while it is watched.
            Err(error) if before.is_some() && error.class() == Class::Outage => {
                output::complain(&error);
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            fetched => fetched?,
        };
        if json {
            print(serde_json::to_string(&jobs).map_err(io::Error::from)?)?;
        } else {
            let clear = if watch && io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
            print(format!("{clear}{}", render(&jobs, before.as_ref())))?;
            if alone {
                output::tell(format!("No daemon is running on the state at {}.", places.state));
            }
        }
        if !watch {
            return Ok(());
        }
        before = Some((Instant::now(), jobs));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Holds the state for this moment only, so that a daemon can start between two looks.
async fn fetch(places: &Places, names: &[String]) -> Result<(Vec<JobStatus>, bool)> {
    let mut session = Session::open(places).await?;
    let mut jobs = if names.is_empty() { session.client.get(Route::new("/v1/jobs")).await? } else { Vec::new() };
    for name in if names.is_empty() { Vec::new() } else { session.select(names).await? } {
        jobs.push(session.client.get(Route::job(&name, "")).await?);
    }
    let alone = session.alone;
    session.client.close().await;
    Ok((jobs, alone))
}

fn render(jobs: &[JobStatus], before: Option<&(Instant, Vec<JobStatus>)>) -> String {
    let now = Utc::now();
    let between = |from: DateTime<Utc>, to: DateTime<Utc>| span((to - from).num_seconds().try_into().unwrap_or(0));
    let ago = |time: Option<DateTime<Utc>>| or_dash(time.map(|time| format!("{} ago", between(time, now))));
    let rate = |job: &JobStatus| {
        let (then, jobs) = before?;
        let old = jobs.iter().find(|old| old.name == job.name)?;
        let grown = job.delivered.checked_sub(old.delivered)?;
        (grown > 0).then(|| format!(" ({}/s)", number((grown as f64 / then.elapsed().as_secs_f64()).ceil() as u64)))
    };
    let row = |job: &JobStatus| {
        [
            job.name.clone(),
            [
                job.state.name(),
                if job.late { ", late" } else { "" },
                if job.has_failed_audit() { ", audit failed" } else { "" },
            ]
            .concat(),
            or_dash(job.watermark.as_deref()),
            number(job.delivered) + &rate(job).unwrap_or_default(),
            number(job.dead_letters),
            or_dash(job.queue_depth.map(number)),
            ago(job.last_delivery),
            ago(job.last_poll),
            job.last_comparison.as_ref().map(|compared| ago(Some(compared.at))).unwrap_or_default(),
            or_dash(job.next_poll.map(|time| format!("in {}", between(now, time)))),
            job.node.clone().unwrap_or_default(),
        ]
    };
    let compared = if jobs.iter().any(|job| job.last_comparison.is_some()) { "COMPARED" } else { "" };
    let node = if jobs.iter().any(|job| job.node.is_some()) { "NODE" } else { "" };
    let header = [
        "JOB",
        "STATE",
        "WATERMARK",
        "DELIVERED",
        "DEAD",
        "QUEUED",
        "LAST DELIVERY",
        "LAST POLL",
        compared,
        "NEXT",
        node,
    ];
    let colours = std::iter::once("1").chain(jobs.iter().map(colour));
    let wanted = wants_colour(&io::stdout());
    let rows = table(header, jobs.iter().map(row));
    let mut lines: Vec<String> = rows.iter().zip(colours).map(|(line, colour)| painted(line, colour, wanted)).collect();
    for job in jobs {
        lines.extend(job.last_error.iter().map(|error| format!("\n{}: {}", job.name, tame(error))));
        lines.extend(
            job.help.iter().flat_map(|help| help.split("\n  help: ")).map(|help| format!("  help: {}", tame(help))),
        );
        lines.extend(job.open_windows.map(|open| {
            let frontier = or_dash(job.frontier.map(|time| format!("{time:?}")));
            format!("\n{}: frontier {frontier}, open windows {}", job.name, number(open))
        }));
        lines.extend(job.sources.iter().map(|source| {
            let [own, input] =
                [source.frontier, source.input_frontier].map(|time| or_dash(time.map(|it| format!("{it:?}"))));
            let (name, watermark) = (&source.name, tame(&or_dash(source.watermark.as_deref())));
            format!("\n{}: source {name}: watermark {watermark}, frontier {own} (input: {input})", job.name)
        }));
        if let Some(backfill) =
            job.backfill.as_ref().filter(|it| !matches!(it.state, BackfillPhase::Done | BackfillPhase::Cancelled))
        {
            lines.push(format!("\n{}: {}", job.name, super::backfill::summary(backfill)));
            lines.extend(
                backfill
                    .help
                    .iter()
                    .flat_map(|help| help.split("\n  help: "))
                    .map(|help| format!("  help: {}", tame(help))),
            );
        }
        let audit_errors = job.last_audit.iter().flatten().filter_map(|report| report.error.as_ref());
        lines.extend(audit_errors.map(|error| format!("\n{}: audit: {}", job.name, tame(error))));
        let notes = job.method.iter().chain(&job.notices);
        lines.extend(notes.map(|note| format!("\n{}: note: {}", job.name, tame(note))));
    }
    lines.join("\n")
}

fn colour(job: &JobStatus) -> &'static str {
    match job.state {
        Phase::Blocked => "31",
        Phase::Retrying => "33",
        _ if job.late || job.has_failed_audit() => "33",
        Phase::Paused | Phase::Standby => "2",
        Phase::Idle | Phase::Running => "",
    }
}
