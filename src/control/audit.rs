//! Audits a job's SQL sinks against its source, and keeps what was found for its status.

use super::{Control, Entry};
use crate::build;
use crate::connector::audit::Audited;
use crate::engine::Audit;
use crate::error::{Error, Result};
use crate::job_file::JobConfig;
use crate::state::{Durability, Txn, keys};

/// A repair may cross a poll that writes the same row, so each is checked by another audit, and then repeated.
const MOST_REPAIRS: usize = 3;

type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

impl Control {
    /// A report for each SQL sink that has a key. After a repair, it counts what was wrong before.
    pub async fn audit(&self, job: &Entry, repairs: bool, progress: Progress<'_>) -> Result<Vec<Audited>> {
        let config = job.config()?;
        let (mut reports, mut latest) = (Vec::new(), Vec::new());
        for sink in 0..config.sinks.len() {
            let Some(first) = audit_sink(job, config, sink, repairs, progress).await? else { continue };
            let mut last = first.clone();
            for round in 1..=MOST_REPAIRS {
                if repairs && last.faults() > 0 {
                    last = audit_sink(job, config, sink, round < MOST_REPAIRS, progress).await?.unwrap_or(last);
                }
            }
            let repaired = first.faults() > 0 && last.faults() == 0;
            reports.push(Audited { repaired, ..first });
            latest.push(Audited { repaired, examples: Vec::new(), ..last });
        }
        if !latest.is_empty() {
            let mut txn = Txn::default();
            txn.save(keys::LAST_AUDIT, &latest);
            job.state.scope().commit(txn, Durability::Logged).await?;
        }
        Ok(reports)
    }
}

async fn audit_sink(
    job: &Entry,
    config: &JobConfig,
    sink: usize,
    repairs: bool,
    progress: Progress<'_>,
) -> Result<Option<Audited>> {
    let located = |error: Error| config.origin.locate(&error);
    let Some(mut parts) = build::audited(config, sink, &job.state.source_view()).map_err(located)? else {
        return Ok(None);
    };
    let fingerprint = build::source(config).map_err(located)?.fingerprint();
    if let Some(identity) = job.state.identity().await? {
        job.state.check_source(&identity, fingerprint.as_deref())?;
    }
    let (source, transforms, sink) = (&mut *parts.source, &mut parts.transforms[..], &mut *parts.sink);
    let found = Audit { job: job.name().into(), source, transforms, sink, repairs, progress }.run().await?;
    Ok(found.map(|found| Audited { sink: parts.name, ..found }))
}
