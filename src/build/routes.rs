//! Builds what picks the records for an `otherwise` sink: a second copy of each other sink's filters.

use tidepoll_base::error::{Error, Result};

use super::parts::stage;
use crate::job_file::{JobConfig, StageConfig};
use crate::stage::Stage;
use crate::stage::otherwise::{Otherwise, Route};

pub(super) fn otherwise(job: &JobConfig) -> Result<Otherwise> {
    let (context, mut routes) = (job.context(None), Vec::new());
    for (index, sink) in job.sinks.iter().enumerate().filter(|(_, sink)| sink.is_routed()) {
        let transform = |(n, config): (usize, &StageConfig)| {
            let built = stage(config, &context).and_then(|stage| match stage {
                Stage::Stateless(_) if config.settings.capabilities().may_vary => Err(Error::invalid(format!(
                    "another sink has `otherwise`, so this `{}` would run twice. If its answer changed in between, \
                         a record would reach both sinks, or none",
                    config.name
                ))
                .with_help(
                    "put a `lookup`, or whatever uses `now`, among the job's transforms, and filter on its result",
                )),
                // Its dead letters could not be offered to the `otherwise` sink as they were.
                Stage::Stateless(_) if !config.settings.capabilities().masks.is_empty() => Err(Error::invalid(
                    "another sink has `otherwise`, so this one's filters must come before its `mask`",
                )),
                Stage::Stateless(transform) => Ok(transform),
                Stage::Step(_) | Stage::Stateful(_) => Err(Error::invalid(format!(
                    "another sink has `otherwise`, so this one's filters must come before the `{}`",
                    config.name
                ))),
            });
            built.map_err(|error| error.under(&format!("sink.{index}.transform.{n}")))
        };
        routes.push(Route {
            transforms: sink.route().iter().enumerate().map(transform).collect::<Result<_>>()?,
            routes_deletes: sink.route().iter().any(|config| config.settings.capabilities().routes_deletes),
        });
    }
    Ok(Otherwise { routes })
}
