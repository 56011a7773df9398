//! What reads a job's source and delivers nothing: a preview, an audit and a query.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_store::Scope;
use tidepoll_store::memory::MemoryStore;

use super::joined;
use super::parts::{source, source_in, stage};
use crate::connector::audit::{AuditedSink, AuditedSource};
use crate::engine::{self, Previewed, SourceScan};
use crate::job_file::{JobConfig, StageConfig};
use crate::stage::deletes::ShowDeletes;
use crate::stage::{Stage, Stateful, Transform};
use crate::state::State;
use crate::state::source::MAIN_SOURCE;

/// The next records, through the job's transforms and, if it has only one sink, through that sink's.
/// A `group` is shown as it comes out of the first batch of records alone.
pub async fn preview(job: &JobConfig, state: &State, limit: usize) -> Result<Vec<Previewed>> {
    let of_sink = if let [only] = job.sinks.as_slice() { only.transforms.as_slice() } else { &[] };
    let (context, own) = (job.context(None), state.job(&job.name));
    let (mut transforms, mut shown) = (Vec::new(), Vec::new());
    for config in job.transforms.iter().chain(of_sink) {
        transforms.push(match (config.settings.as_joining(), stage(config, &context)?) {
            (Some(joining), _) => joined::preview(job, joining, &own, limit, &mut shown).await?,
            (_, Stage::Stateless(preview) | Stage::Step(preview) | Stage::Stateful(Stateful { preview, .. })) => {
                preview
            }
        });
    }
    transforms.push(Box::new(ShowDeletes));
    let mut source = source(job)?;
    shown.extend(
        engine::preview(source.as_mut(), &mut transforms, (&own, MAIN_SOURCE), limit, job.compares_sets()).await?,
    );
    Ok(shown)
}

/// What an audit of one sink reads, and what lies between the two ends.
pub struct AuditParts {
    pub name: String,
    pub source: Box<dyn AuditedSource>,
    pub transforms: Vec<Box<dyn Transform>>,
    pub sink: Box<dyn AuditedSink>,
}

/// The place and the name of each sink that can be audited. There is at least one.
pub fn auditable(job: &JobConfig) -> Result<Vec<(usize, String)>> {
    let mut sinks = Vec::new();
    for n in 0..job.sinks.len() {
        sinks.extend(audited(job, n, &MemoryStore::scope())?.map(|parts| (n, parts.name)));
    }
    if sinks.is_empty() {
        return Err(Error::invalid("there is nothing to audit").with_help(
            "an audit needs a sql source, and a sink that follows no other: a Delta mirror, or a sql sink with a mode other \
             than insert",
        ));
    }
    Ok(sinks)
}

/// `None` unless both the source and the job's `n`th sink can be audited. `state` is the source's, and only to be read.
pub fn audited(job: &JobConfig, n: usize, state: &Scope) -> Result<Option<AuditParts>> {
    let config = &job.sinks[n];
    // What such a sink gets depends on other sinks, and not only on the source.
    if !config.is_routed() {
        return Ok(None);
    }
    let (settings, own) = (&config.kind.settings, job.context(config.timeout));
    let source = job.source.kind.settings.audited(&job.context(job.source.timeout), state);
    let Some((source, sink)) = source.map_err(|error| error.under("source"))?.zip(settings.audited(&own, state)?)
    else {
        return Ok(None);
    };
    let transform = |config: &StageConfig| match stage(config, &job.context(None))? {
        Stage::Stateless(transform) => Ok(transform),
        Stage::Step(_) | Stage::Stateful(_) => {
            Err(Error::invalid(format!("a job with a `{}` transform cannot be audited", config.name))
                .with_help("what that gives depends on earlier polls, and not only on the source as it is now"))
        }
    };
    let transforms = job.transforms.iter().chain(&config.transforms).map(transform).collect::<Result<_>>()?;
    let name = config.name.clone().map_or_else(|| settings.build(&own).map(|built| built.default_name), Ok)?;
    Ok(Some(AuditParts { name, source, transforms, sink }))
}

/// All that the source holds, through the job's transforms.
pub fn scan(job: &JobConfig) -> Result<SourceScan> {
    let context = job.context(None);
    let transform = |config: &StageConfig| match stage(config, &context)? {
        Stage::Stateless(transform) => Ok(transform),
        Stage::Step(_) | Stage::Stateful(_) => {
            let message = format!("the records of job \"{}\" depend on the state of its `{}`", job.name, config.name);
            Err(Error::invalid(message)
                .with_help("use SELECT STREAM, or query a copy of the job without that transform"))
        }
    };
    let of_source = Context { ignores_start_after: true, ..job.context(job.source.timeout) };
    let source = source_in(job, &of_source)?.source;
    Ok(SourceScan::new(&job.name, source, job.transforms.iter().map(transform).collect::<Result<_>>()?))
}
