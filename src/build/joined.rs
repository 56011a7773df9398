//! Builds the sources that transforms join with their input.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};

use super::parts::{Transforms, source};
use crate::connector::BuiltSource;
use crate::connector::source::Operable;
use crate::engine::{self, Previewed};
use crate::job_file::{JobConfig, StageConfig};
use crate::stage::settings::{JoinedSource, Joining};
use crate::stage::{Stage, Transform};
use crate::state::source::MAIN_SOURCE;
use crate::state::{JobState, queue};

/// Later transforms may drop rows, so a preview has the join give at least so many.
const PREVIEWED_ROWS: usize = 100_000;

/// One of the job's sources alone, for a reset, a dry run or `explain`.
pub fn named_source(job: &JobConfig, name: &str) -> Result<Box<dyn Operable>> {
    if name == MAIN_SOURCE {
        return source(job);
    }
    let (table, own) = job.joined_source(name)?;
    build(job, &table, own).map(|built| built.source)
}

/// `table` is where it stands in the job file. What the job's sinks and other transforms ask of a source is not asked of it.
pub(super) fn build(job: &JobConfig, table: &str, own: &JoinedSource) -> Result<BuiltSource> {
    let can = own.settings.capabilities();
    let context = Context {
        job: if can.reads_queue { queue::subscriber(&job.name, &own.name) } else { job.name.clone() },
        has_max_bad: false,
        raw: Raw::No,
        wants_large_batches: false,
        watermark_field: own.settings.watermark_field().map(str::to_owned),
        may_be_replaced: false,
        has_overwriting_sink: false,
        reads_whole_sets: can.gives_whole_sets && !can.is_outbox,
        compares_sets: false,
        supply: can.supply,
        ..job.context(own.timeout)
    };
    own.settings.build(&context).map_err(|error| error.under(table))
}

/// What the source's records pass before the join.
pub(super) fn transforms(job: &JobConfig, table: &str, own: &JoinedSource) -> Result<Transforms> {
    let context = Context { watermark_field: own.settings.watermark_field().map(str::to_owned), ..job.context(None) };
    let mut transforms = Vec::new();
    for (path, settings) in &own.transforms {
        let built = settings.build(&context).and_then(|stage| match stage {
            Stage::Stateless(transform) if !settings.capabilities().makes_deletes => Ok(transform),
            _ => Err(Error::invalid("a joined source takes no transform that keeps state or makes deletes")
                .with_help("have another job apply it and write to a queue, and join that")),
        });
        transforms.push(built.map_err(|error| error.under(path).under(table))?);
    }
    Ok(transforms)
}

/// For the transform `own`, which comes after `before`. Joins and windows hold rows back, so nothing behind them can go by the
/// source's time.
pub(super) fn context_behind<'a>(
    before: impl Iterator<Item = &'a StageConfig> + Clone,
    own: &StageConfig,
    context: &Context,
) -> Context {
    let is_join = |config: &StageConfig| config.settings.as_joining().is_some();
    let has_windows = |config: &StageConfig| {
        let can = config.settings.capabilities();
        can.may_have_windows && can.refuses_deletes
    };
    let is_behind_windows = before.clone().any(has_windows);
    let needs_event_time = before.into_iter().any(is_join) || (is_join(own) && is_behind_windows);
    let watermark_field = context.watermark_field.clone().filter(|_| !needs_event_time);
    Context { watermark_field, is_behind_windows, ..context.clone() }
}

/// As `SourceSettings::would_take`, for all the job's sources.
pub(super) fn any_would_take(job: &JobConfig, context: &Context, file: &[u8]) -> Result<bool> {
    let joined = job.joined_sources().map(|(_, own)| &own.settings);
    std::iter::once(&job.source.kind.settings)
        .chain(joined)
        .try_fold(false, |any, source| Ok(any || source.would_take(context, file)?))
}

/// Reads all that is new in the stage's own source, and adds its bad records to `shown`. Gives what stands for the stage.
pub(super) async fn preview(
    job: &JobConfig,
    joining: &dyn Joining,
    state: &JobState,
    limit: usize,
    shown: &mut Vec<Previewed>,
) -> Result<Box<dyn Transform>> {
    let name = joining.source().name.as_str();
    let [of_source, of_stage] = joining.previews(&job.context(None), state, limit.max(PREVIEWED_ROWS)).await?;
    let (mut source, most) = (named_source(job, name)?, limit.max(PREVIEWED_ROWS));
    let (table, own) = job.joined_source(name)?;
    let mut way = transforms(job, &table, own)?;
    way.push(of_source);
    let read = engine::preview(source.as_mut(), &mut way, (state, name), most, false).await;
    let place = format!("source \"{name}\"");
    for bad in read.map_err(|error| error.at(&place))?.into_iter().take(limit) {
        if let Previewed::Bad(error) = bad {
            shown.push(Previewed::Bad(error.at(&place)));
        }
    }
    Ok(of_stage)
}
