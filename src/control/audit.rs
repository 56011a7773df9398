//! Audits a job's SQL sinks against its source, and keeps what was found for its status.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Txn, keys};

use super::views::Phase;
use super::{Control, Entry};
use crate::build;
use crate::connector::audit::{Audited, Company, Repairs};
use crate::connector::channel::Channel;
use crate::engine::Audit;

/// A repair may cross a poll that writes the same row, so each is checked by another audit, and then repeated.
const LATER_ROUNDS: [Repairs; 3] = [Repairs::Tables, Repairs::Rows, Repairs::Nothing];

type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

impl Control {
    /// A report for each SQL sink that keeps a copy. After a repair, it counts what was wrong before.
    pub async fn audit(&self, job: &Entry, repairs: bool, progress: Progress<'_>) -> Result<Vec<Audited>> {
        let (config, halt) = (job.config()?, self.why_no_poll_is_due(job).await?);
        let (mut reports, mut latest, mut failure) = (Vec::new(), Vec::new(), None);
        for sink in 0..config.sinks.len() {
            let others = self.other_sinks(job, sink);
            let audit = SinkAudit { job, sink, others: &others, will_poll: halt.is_none(), progress };
            let found = match audit.with_repairs(repairs).await {
                // The faults that could not be repaired belong in the status all the same.
                Err(error) if repairs => {
                    failure.get_or_insert(error);
                    audit.with_repairs(false).await?
                }
                found => found?,
            };
            let Some((first, last)) = found else { continue };
            let repaired = first.faults() > 0 && last.faults() == 0;
            let help = last.help.clone().or_else(|| halt.clone()).filter(|_| last.faults() > 0);
            reports.push(Audited { repaired, help: help.clone(), ..first });
            latest.push(Audited { repaired, help, examples: Vec::new(), ..last });
        }
        if latest.is_empty() {
            return Err(Error::invalid("there is nothing to audit").with_help(
                "an audit needs a sql source, and a sink that follows no other: a Delta mirror, or a sql sink with a mode \
                 other than insert",
            ));
        }
        let mut txn = Txn::default();
        txn.save(keys::LAST_AUDIT, &latest);
        job.state.scope().commit(txn, Durability::Logged).await?;
        failure.map_or(Ok(reports), Err)
    }

    async fn why_no_poll_is_due(&self, job: &Entry) -> Result<Option<String>> {
        let status = self.status(job).await?;
        let why = match status.state {
            Phase::Paused => "is paused",
            _ if status.last_error.is_some() => "is blocked or failing, as `tidepoll status` explains",
            _ if status.last_poll.is_none() => "has not finished a poll yet",
            _ => return Ok(None),
        };
        Ok(Some(format!("rows that wait for a poll count as faults, since the job {why}")))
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

/// What `status` says of each copy in which the last audit left faults.
pub fn notices(last_audit: &[Audited]) -> impl Iterator<Item = String> {
    last_audit.iter().filter(|report| report.faults() > 0).map(|report| {
        let Audited { job, sink, missing, extra, different, .. } = report;
        format!(
            "the copy at sink {sink} differs from its source: the last audit left faulty rows ({missing} missing, \
             {extra} extra, {different} different); run `tidepoll audit {job} --repair`"
        )
    })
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
        let Some(first) = self.once(if repairs { Repairs::Rows } else { Repairs::Nothing }).await? else {
            return Ok(None);
        };
        let mut last = first.clone();
        for round in LATER_ROUNDS {
            let left_on_purpose = if last.help.is_some() { last.extra } else { 0 };
            if repairs && last.faults() > left_on_purpose {
                let Some(next) = self.once(round).await? else { break };
                last = Audited { help: next.help.or(last.help), ..next };
            }
        }
        Ok(Some((first, last)))
    }

    async fn once(&self, repairs: Repairs) -> Result<Option<Audited>> {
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
            progress: self.progress,
        };
        Ok(audit.run().await?.map(|found| Audited { sink: parts.name, ..found }))
    }
}
