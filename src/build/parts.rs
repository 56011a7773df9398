//! Builds one source or transform of a job, by itself.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};

use crate::connector::BuiltSource;
use crate::connector::source::Operable;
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
    job.source.kind.settings.build(context).map_err(|error| error.under("source"))
}

pub(super) fn stage(config: &StageConfig, context: &Context) -> Result<Stage> {
    if context.raw != Raw::No {
        return Err(Error::invalid("a `raw` file has no fields to transform")
            .with_help("remove the transform, or read the file in its own format"));
    }
    config.settings.build(context)
}
