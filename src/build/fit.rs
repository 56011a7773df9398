//! How what a source gives and its transforms make fits each sink: whole sets, versions of a row, and deletes.
//! A job in which they cannot fit is refused.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Supply;

use super::parts::{Transforms, stage};
use crate::connector::channel::Channel;
use crate::connector::sink::Sink;
use crate::engine::RowIdentity;
use crate::job_file::{JobConfig, SinkConfig, StageConfig};
use crate::stage::{Stage, StageCapabilities};

/// Refuses a sink that replaces all its rows with what is only some of them.
pub(super) fn check_replacing(job: &JobConfig, sink: &SinkConfig, is_own: bool) -> Result<()> {
    let is_stateful = |config| matches!(stage(config, &job.context(None)), Ok(Stage::Step(_) | Stage::Stateful(_)));
    let has_sibling = job.sinks.iter().filter(|other| other.follows.is_none()).count() > 1;
    if is_own
        && sink.kind.settings.capabilities().replaces
        && has_sibling
        && job.sinks.iter().any(|other| sink.leads(other))
    {
        let why =
            "`replace` writes all its rows again at each retry of another sink, so its followers would get them twice";
        return Err(Error::setting("mode", why).with_help("let the job's other sinks follow this one too"));
    }
    let cause = match () {
        () if !sink.kind.settings.capabilities().replaces => return Ok(()),
        () if !is_own => "dead letters and alerts come a few at a time",
        () if sink.follows.is_some() => "a sink that follows another gets them as that one succeeds",
        () if !job.source.kind.settings.capabilities().gives_whole_sets => "this source gives only what is new",
        () if job.transforms.iter().chain(&sink.transforms).any(is_stateful) => {
            "a transform that keeps state splits the records anew"
        }
        () => return Ok(()),
    };
    Err(Error::setting("mode", format!("`replace` needs all the rows in each file or poll, but {cause}"))
        .with_help("read whole files, or a table or an API without a watermark; else use `upsert` or `mirror`"))
}

/// How the records come that reach one of the job's own sinks.
pub(super) fn supply(job: &JobConfig, sink: &SinkConfig) -> Supply {
    if sink.follows.is_some() {
        return Supply::FileParts;
    }
    let of_source = job.source.kind.settings.capabilities().supply;
    let of_stage = |config: &StageConfig| match of_source {
        Supply::WholeFiles | Supply::FileParts => config.settings.capabilities().supply_of_files,
        Supply::WholePolls | Supply::StoredPolls => config.settings.capabilities().supply_of_polls,
        Supply::Changes => None,
    };
    let of_stages: Vec<Supply> = job.transforms.iter().chain(&sink.transforms).filter_map(of_stage).collect();
    // A lone `group` gathers each poll in the pass, and so passes it on whole. Files of one group each are no snapshot, which
    // could not have as many.
    let is_gathered = of_source == Supply::WholePolls && of_stages == [Supply::StoredPolls];
    if is_gathered && job.context(None).reads_whole_sets && !sink.kind.settings.capabilities().has_file_for_each_record
    {
        return Supply::WholePolls;
    }
    // Where stages differ, the one that leaves the least of a whole set decides.
    let least_whole_first = [Supply::FileParts, Supply::Changes, Supply::StoredPolls];
    least_whole_first.into_iter().find(|supply| of_stages.contains(supply)).unwrap_or(of_source)
}

/// Whether `way` ends in groups whose members a `dedupe` has counted. It would drop their corrections.
pub(super) fn groups_counted_records<'a>(way: impl DoubleEndedIterator<Item = &'a StageConfig>) -> bool {
    let is_no_window = |stage: &StageCapabilities| stage.keeps_members || !stage.refuses_deletes;
    let backwards = way.rev().map(|config| config.settings.capabilities()).take_while(is_no_window);
    backwards.skip_while(|stage| !stage.keeps_members).any(|stage| stage.drops_duplicates)
}

/// A source that compares gives deletes and changed rows, which a sum or an insert would take for further records.
pub(super) fn check_deletes(job: &JobConfig) -> Result<()> {
    if !job.source.kind.settings.capabilities().compares {
        return Ok(());
    }
    let mut stages = job.transforms.iter().chain(job.sinks.iter().flat_map(|sink| &sink.transforms));
    let (what, way_out) = match stages.find(|stage| stage.settings.capabilities().refuses_deletes) {
        Some(stage) => (format!("a `{}` transform", stage.name), "remove that transform"),
        None if job.sinks.iter().any(|sink| sink.kind.settings.capabilities().refuses_deletes) => (
            "a sink that only inserts rows".to_owned(),
            "give the sink the mode mirror (for SQL, also history, upsert or update)",
        ),
        None => return Ok(()),
    };
    Err(Error::setting("source.compare", format!("compare delivers deletes, which {what} cannot take"))
        .with_help(format!("{way_out}, or set compare = false")))
}

/// As `check_deletes`, for those of a `delete` transform.
pub(super) fn check_made_deletes(job: &JobConfig) -> Result<()> {
    for sink in &job.sinks {
        let mut has_deletes = false;
        for config in job.transforms.iter().chain(&sink.transforms) {
            let stage = config.settings.capabilities();
            if has_deletes && stage.refuses_deletes {
                let why = format!("`delete` makes deletes, which the `{}` after it cannot take", config.name);
                return Err(Error::setting(&sink.kind.path, why).with_help("put `delete` after it, or use a `filter`"));
            }
            has_deletes = stage.makes_deletes || (has_deletes && !stage.judges_deletes);
        }
        if has_deletes && sink.kind.settings.capabilities().refuses_deletes {
            let why = "`delete` makes deletes, which a sink that only inserts rows cannot take";
            return Err(Error::setting("mode", why)
                .with_help("give the sink the mode mirror (for SQL, also history, upsert or update), or use a `filter`")
                .under(&sink.kind.path));
        }
    }
    Ok(())
}

/// Whether the records that reach `sink` come from a `changes` transform.
fn gets_changes(job: &JobConfig, sink: &SinkConfig) -> bool {
    let of_leaders = job.leaders_of(sink).flat_map(|leader| &leader.transforms);
    job.transforms
        .iter()
        .chain(&sink.transforms)
        .chain(of_leaders)
        .any(|config| config.settings.capabilities().compares_sets)
}

/// A file, or a table that is only added to, takes every version of a row, and none undoes another.
pub(super) fn identity(job: &JobConfig, config: &SinkConfig, sink: &Sink) -> Option<RowIdentity> {
    let (settings, fields) = (&config.kind.settings, config.kind.settings.capabilities().key_fields);
    let passes_on =
        matches!(sink, Sink::AtLeastOnce(_)) || matches!(settings.channel(&job.context(None)), Some(Channel::Queue(_)));
    if fields.is_empty() {
        let gives_versions = job.source.kind.settings.capabilities().gives_versions || gets_changes(job, config);
        (passes_on && gives_versions).then_some(RowIdentity::SourceRow)
    } else {
        Some(RowIdentity::Fields(fields))
    }
}

/// For a mirror, or another sink that may get deletes: the transforms of the pipeline that ends in it.
pub(super) fn delete_transforms(job: &JobConfig, config: &SinkConfig) -> Result<Option<Transforms>> {
    let context = job.context(None);
    let (source, sink) = (job.source.kind.settings.capabilities(), config.kind.settings.capabilities());
    let gets_deletes = sink.takes_deletes && (source.compares || source.reads_queue || gets_changes(job, config));
    if !sink.is_mirror && !gets_deletes {
        return Ok(None);
    }
    let of_job = if config.follows.is_none() { job.transforms.as_slice() } else { &[] };
    let way: Vec<&StageConfig> = of_job.iter().chain(&config.transforms).collect();
    let (mut transforms, mut unseen) = (Vec::new(), 0);
    for (n, config) in way.iter().enumerate() {
        match stage(config, &context) {
            Ok(Stage::Stateless(transform)) => transforms.push(transform),
            Ok(Stage::Step(_)) => unseen = n,
            // A setting that is wrong is reported where the transform is built for its own place.
            Ok(Stage::Stateful(_)) | Err(_) => (transforms, unseen) = (Vec::new(), n),
        }
    }
    let of_job = if config.follows.is_some() { job.transforms.as_slice() } else { &[] };
    let of_leaders = job.leaders_of(config).flat_map(|leader| &leader.transforms);
    let mut earlier = way[..unseen].iter().copied().chain(of_job).chain(of_leaders);
    if sink.is_mirror && source.compares && earlier.any(|config| config.settings.capabilities().is_filter) {
        let why = "a mirror must delete the rows that a filter drops, and never learns of those that are dropped \
                       before a `dedupe`, or before the sink that it follows";
        return Err(Error::setting("mode", why)
            .with_help("put the condition in the source's `where`, or the filter among this sink's last transforms"));
    }
    Ok((config.otherwise || !transforms.is_empty()).then_some(transforms))
}
