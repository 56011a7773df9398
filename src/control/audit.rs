//! Audits a job's SQL sinks against its source.

use chrono::Utc;
use tidepoll_base::error::{Error, Result};

use super::{Control, Entry, last_audit};
use crate::build;
use crate::connector::audit::{Audited, Company, Repairs};
use crate::connector::channel::Channel;
use crate::engine::{Audit, Suspects};

/// A repair may cross a poll that writes the same row, so each is checked by another audit, and then repeated.
const LATER_ROUNDS: [Repairs; 3] = [Repairs::Tables, Repairs::Rows, Repairs::Nothing];

type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Audits of one job with polls between them, which tell a damaged row from one that is on its way.
#[derive(Default)]
pub struct AuditSeries {
    /// For each sink that can be audited.
    suspects: Vec<Suspects>,
    /// What the latest audit found, with an `error` where it could not run.
    pub reports: Vec<Audited>,
}

impl AuditSeries {
    /// Audits each copy once more, and stores nothing. Gives a failure, if there was one.
    pub async fn audit_again(&mut self, job: &Entry) -> Result<Option<Error>> {
        let (sinks, mut failure) = (build::auditable(job.config()?)?, None);
        self.suspects.resize_with(sinks.len(), Suspects::default);
        self.reports.clear();
        for ((sink, name), suspects) in sinks.into_iter().zip(&mut self.suspects) {
            // Only a repair needs to know of other sinks.
            let audit = SinkAudit { job, sink, others: &[], will_poll: true, progress: &no_progress };
            match audit.once(Repairs::Nothing, Some(&mut *suspects)).await {
                Ok(report) => self.reports.extend(report),
                Err(error) => self.reports.push(not_run(job, name, failure.insert(error))),
            }
            suspects.begin_next_audit();
        }
        Ok(failure)
    }

    pub fn has_faults(&self) -> bool {
        self.reports.iter().any(|report| report.faults() > 0)
    }
}

fn no_progress(_: u64, _: u64) {}

fn not_run(job: &Entry, sink: String, error: &Error) -> Audited {
    let (error, help) = (Some(error.message().to_owned()), error.help().map(str::to_owned));
    Audited { job: job.name().to_owned(), sink, at: Utc::now(), error, help, ..Audited::default() }
}

impl Control {
    /// A report for each SQL sink that keeps a copy. After a repair, it counts what was wrong before.
    pub async fn audit(&self, job: &Entry, repairs: bool, progress: Progress<'_>) -> Result<Vec<Audited>> {
        let (config, halt) = (job.config()?, job.why_no_poll_is_due().await?);
        let halt = halt.map(|why| format!("rows that wait for a poll count as faults, since the job {why}"));
        let sinks = match build::auditable(config) {
            Ok(sinks) => sinks,
            Err(error) => {
                // No audit could ever clear what one found while the job had a copy.
                last_audit::forget(job).await?;
                return Err(if error.key().is_some() { config.origin.locate(&error) } else { error });
            }
        };
        let (mut reports, mut latest, mut failure) = (Vec::new(), Vec::new(), None);
        for (sink, name) in sinks {
            let others = self.other_sinks(job, sink);
            let audit = SinkAudit { job, sink, others: &others, will_poll: halt.is_none(), progress };
            let found = match audit.with_repairs(repairs).await {
                // The faults that could not be repaired belong in the status all the same.
                Err(error) if repairs => {
                    failure.get_or_insert(error);
                    audit.with_repairs(false).await
                }
                found => found,
            };
            match found {
                Ok(Some((first, last))) => {
                    let (ok, repaired) = (last.faults() == 0, first.faults() > 0 && last.faults() == 0);
                    let help = last.help.clone().or_else(|| halt.clone()).filter(|_| !ok);
                    reports.push(Audited { ok, repaired, help: help.clone(), ..first });
                    latest.push(Audited { repaired, help, ..last });
                }
                Ok(None) => {}
                Err(error) => {
                    latest.push(not_run(job, name, &error));
                    failure.get_or_insert(error);
                }
            }
        }
        last_audit::store(job, latest).await?;
        failure.map_or(Ok(reports), Err)
    }

    /// Where all sinks but this one write, as far as their settings tell.
    fn other_sinks(&self, job: &Entry, sink: usize) -> Vec<(String, Channel)> {
        let mut found = Vec::new();
        for other in self.jobs() {
            let Ok(config) = other.config() else { continue };
            let context = config.context(None);
            let sinks = config.sinks.iter().enumerate().filter(|(at, _)| other.name() != job.name() || *at != sink);
            let channels = sinks.filter_map(|(_, sink)| sink.kind.settings.channel(&context));
            found.extend(channels.map(|channel| (other.name().to_owned(), channel)));
        }
        found
    }
}

impl Entry {
    /// Why the job's next poll cannot be counted on, in words that follow "the job".
    pub async fn why_no_poll_is_due(&self) -> Result<Option<&'static str>> {
        let (stored, monitor) = (self.state.stored().await?, self.held().map(|live| &live.monitor));
        let report = monitor.and_then(|monitor| monitor.report()).unwrap_or(stored.report);
        let is_failing = report.trouble.is_some() || monitor.is_some_and(|monitor| monitor.retrying().is_some());
        Ok(match () {
            () if stored.paused => Some("is paused"),
            () if is_failing => Some("is blocked or failing, as `tidepoll status` explains"),
            () if report.last_poll.is_none() => Some("has not finished a poll yet"),
            () => None,
        })
    }
}

struct SinkAudit<'a> {
    job: &'a Entry,
    sink: usize,
    others: &'a [(String, Channel)],
    will_poll: bool,
    progress: Progress<'a>,
}

impl SinkAudit<'_> {
    /// What the first audit found, and what the last did.
    async fn with_repairs(&self, repairs: bool) -> Result<Option<(Audited, Audited)>> {
        let Some(first) = self.once(if repairs { Repairs::Rows } else { Repairs::Nothing }, None).await? else {
            return Ok(None);
        };
        let mut last = first.clone();
        for round in LATER_ROUNDS {
            let left_on_purpose = if last.help.is_some() { last.extra } else { 0 };
            if repairs && last.faults() > left_on_purpose {
                let Some(next) = self.once(round, None).await? else { break };
                last = Audited { help: next.help.or(last.help), ..next };
            }
        }
        Ok(Some((first, last)))
    }

    async fn once(&self, repairs: Repairs, suspects: Option<&mut Suspects>) -> Result<Option<Audited>> {
        let (job, config) = (self.job, self.job.config()?);
        let located = |error: Error| config.origin.locate(&error);
        let Some(mut parts) = build::audited(config, self.sink, &job.state.source_view()).map_err(located)? else {
            return Ok(None);
        };
        let fingerprint = build::source(config).map_err(located)?.fingerprint();
        if let Some(identity) = job.state.identity().await? {
            job.state.check_source(&identity, fingerprint.as_deref())?;
        }
        let audit = Audit {
            job: job.name().into(),
            source: &mut *parts.source,
            transforms: &mut parts.transforms[..],
            sink: &mut *parts.sink,
            company: Company { job: job.name(), others: self.others },
            repairs,
            will_poll: self.will_poll,
            suspects,
            progress: self.progress,
        };
        Ok(audit.run().await?.map(|found| Audited { sink: parts.name, ..found }))
    }
}
