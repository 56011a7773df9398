//! Builds the source of a job's backfill.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::Scope;

use super::parts::max_bad;
use crate::connector::ranged::{Ranged, WatermarkRange};
use crate::job_file::{JobConfig, SinkConfig};
use crate::state::backfill::BackfillRequest;

/// `live` is the scope of the job's own source.
pub fn ranged(job: &JobConfig, request: &BackfillRequest, live: Scope) -> Result<Box<dyn Ranged>> {
    let range = WatermarkRange { from: request.from.clone(), to: request.to.clone(), asked_at: request.at, live };
    let mut ranged = job.source.kind.settings.ranged(&job.context(job.source.timeout), range)?;
    if let Some(max_bad) = max_bad(job)? {
        ranged.set_max_bad(max_bad)?;
    }
    let only = request.sink.as_deref().map(|name| job.sink(name)).transpose()?;
    let is_reached = |sink: &&SinkConfig| {
        only.is_none_or(|only| job.leaders_of(sink).chain([*sink]).any(|other| std::ptr::eq(other, only)))
    };
    if let Some(sink) = job.sinks.iter().filter(is_reached).find(|sink| sink.kind.settings.capabilities().overwrites) {
        let name = sink.name.as_deref().unwrap_or(sink.kind.name);
        return Err(Error::invalid(format!(
            "it cannot be backfilled: sink \"{name}\" would replace a file that may be newer"
        ))
        .with_help("name another sink with --sink, or reset the watermark to deliver all from there on again"));
    }
    Ok(ranged)
}
