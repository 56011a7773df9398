//! `audit`, with its progress bar and its report.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tidepoll_base::error::{Error, Result};

use super::exit::{DONE, FAILED};
use super::logging::BARS;
use super::output::{self, counted, number, print, tame};
use super::places::Places;
use super::session::Session;
use crate::api::Route;
use crate::connector::audit::{Audited, MismatchKind};
use crate::control::views::AuditStep;

const SHOWN_EXAMPLES: usize = 10;

pub async fn audit(places: &Places, jobs: &[String], json: bool, repair: bool) -> Result<u8> {
    let mut session = Session::open(places).await?;
    let mut status = DONE;
    for job in session.select(jobs).await? {
        let reports = match audit_job(&mut session, &job, repair).await {
            Ok(reports) => reports,
            Err(error) => {
                output::complain(&error.at(format!("job \"{job}\"")));
                status = FAILED;
                continue;
            }
        };
        for report in reports {
            if report.faults() > 0 && !report.repaired {
                status = FAILED;
            }
            print(if json { serde_json::to_string(&report).map_err(io::Error::from)? } else { describe(&report) })?;
        }
    }
    Ok(status)
}

async fn audit_job(session: &mut Session, job: &str, repair: bool) -> Result<Vec<Audited>> {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {human_pos} rows");
    let bar = ProgressBar::no_length().with_prefix(job.to_owned()).with_finish(ProgressFinish::AndClear);
    let bar = bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let bar = if io::stderr().is_terminal() && output::is_chatty() { BARS.add(bar) } else { ProgressBar::hidden() };
    let (mut unread, mut end) = (Vec::new(), Err(Error::outage("the audit broke off")));
    let each = |piece: &[u8]| {
        unread.extend_from_slice(piece);
        while let Some(last) = unread.iter().position(|byte| *byte == b'\n') {
            match serde_json::from_slice(&unread.drain(..=last).collect::<Vec<_>>()).map_err(io::Error::from)? {
                AuditStep::Read { rows, of } => bar.update(|bar| {
                    bar.set_len(of.max(rows));
                    bar.set_pos(rows);
                }),
                AuditStep::Done(reports) => end = Ok(reports),
                AuditStep::Failed { error, help } => {
                    end = Err(help.into_iter().fold(Error::needs_person(error), Error::with_help))
                }
            }
        }
        Ok(())
    };
    session.client.stream(Route::new("/local/audit").with("job", job).with("repair", repair), each).await?;
    end
}

fn describe(report: &Audited) -> String {
    let counts = [
        (report.missing, "missing"),
        (report.extra, "extra"),
        (report.different, "different"),
        (report.pending, "pending"),
    ];
    let counts =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{} {what}", number(*count)));
    let verdict = match report.faults() {
        0 if report.pending > 0 => "the copy waits for the next poll",
        0 => "the copy is true",
        _ if report.repaired => "repaired",
        _ => "the copy differs",
    };
    let sizes = [
        format!("{} in the source", counted(report.source_rows, "row")),
        format!("{} in the copy", number(report.target_rows)),
    ];
    let facts: Vec<String> = sizes.into_iter().chain(counts).collect();
    let mut lines = vec![format!("{}, sink {}: {verdict}; {}", report.job, tame(&report.sink), facts.join(", "))];
    lines.extend(report.examples.iter().take(SHOWN_EXAMPLES).map(|example| {
        tame(&match example.kind {
            MismatchKind::Missing => format!("  missing {}", example.key),
            MismatchKind::Extra => format!("  extra {}", example.key),
            MismatchKind::Different => format!("  different {}, in {}", example.key, example.columns.join(", ")),
        })
    }));
    lines.extend(report.help.iter().map(|help| format!("  help: {}", tame(help))));
    lines.join("\n")
}
