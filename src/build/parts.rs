//! Builds one source or transform of a job, by itself.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};

use crate::connector::BuiltSource;
use crate::connector::source::{MaxBad, Operable};
use crate::engine::TransformTrial;
use crate::job_file::{JobConfig, StageConfig};
use crate::stage::{Stage, Transform};

pub type Transforms = Vec<Box<dyn Transform>>;

/// The job's source alone, for a reset, a dry run or `explain`.
pub fn source(job: &JobConfig) -> Result<Box<dyn Operable>> {
    built_source(job).map(|built| built.source)
}

pub(super) fn built_source(job: &JobConfig) -> Result<BuiltSource> {
    let context = &job.context(job.source.timeout);
    if context.raw != Raw::No && job.ordering_key.is_some() {
        return Err(Error::setting("ordering_key", "a `raw` file has no fields to be ordered by")
            .with_help("remove ordering_key"));
    }
    if job.trace.is_some() && (context.raw != Raw::No || job.keep_history.is_zero()) {
        return Err(Error::setting("trace", "`trace` needs records with fields, and a `keep_history` above 0s"));
    }
    source_in(job, context)
}

pub(super) fn source_in(job: &JobConfig, context: &Context) -> Result<BuiltSource> {
    let mut built = job.source.kind.settings.build(context).map_err(|error| error.under("source"))?;
    if let Some(max_bad) = max_bad(job)? {
        built.source.set_max_bad(max_bad)?;
    }
    Ok(built)
}

pub(super) fn max_bad(job: &JobConfig) -> Result<Option<MaxBad>> {
    let Some(most) = job.max_bad else { return Ok(None) };
    let trial = TransformTrial { job: job.name.as_str().into(), transforms: transforms_on_trial(job)? };
    Ok(Some(MaxBad { most, trial: Box::new(trial) }))
}

/// Those whose verdicts count for `max_bad`. A trial changes no state, so it ends at the first transform that needs one.
/// It goes past a `dedupe`, which changes no record.
fn transforms_on_trial(job: &JobConfig) -> Result<Transforms> {
    let (context, mut transforms) = (job.context(None), Vec::new());
    for (n, config) in job.transforms.iter().enumerate() {
        match stage(config, &context).map_err(|error| error.under(&format!("transform.{n}")))? {
            Stage::Stateless(transform) => transforms.push(transform),
            Stage::Step(_) if config.settings.capabilities().drops_duplicates => {}
            _ => {
                let later = job.transforms[n..].iter().find(|later| later.settings.capabilities().only_rejects);
                let Some(later) = later else { break };
                let why = format!("`max_bad` cannot count what `{}` rejects behind `{}`", later.name, config.name);
                return Err(Error::setting("max_bad", why).with_help("put it first, or among a sink's own transforms"));
            }
        }
    }
    Ok(transforms)
}

pub(super) fn stage(config: &StageConfig, context: &Context) -> Result<Stage> {
    if context.raw != Raw::No {
        return Err(Error::invalid("a `raw` file has no fields to transform")
            .with_help("remove the transform, or read the file in its own format"));
    }
    config.settings.build(context)
}
