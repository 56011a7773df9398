//! Config in; a job's source, transforms and sinks out. Nothing here reaches a server.
//!
//! A `group` splits the way in two: one lane seals the records in the state, and a further pipeline reads
//! the groups from there.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::config::files::Protocol;
use crate::config::format::Format;
use crate::config::{self, Context, JobConfig, Raw, Secret, SinkConfig, SinkKind, SourceKind, TransformKind};
use crate::engine::{self, Job, Lane, Pipeline, Previewed, Settings};
use crate::error::{Error, Result};
use crate::sink::{self, Sink};
use crate::source::webhook::Hook;
use crate::source::{self, Source};
use crate::state::{State, groups};
use crate::transform::{self, Transform};

/// A job that has been checked and put together, but has no state yet.
pub struct Plan {
    settings: Settings,
    pipelines: Vec<Pipeline>,
    pub hook: Option<Hook>,
}

/// What `check --connect` found at one source, lookup or sink.
pub struct Finding {
    pub part: String,
    /// Its warnings, or why it cannot be used.
    pub result: Result<Vec<String>>,
}

impl Plan {
    /// A wrong setting gives an error of class `Invalid`, with the setting's path as its key.
    pub fn new(job: &JobConfig) -> Result<Self> {
        let (source, hook) = source_and_hook(job)?;
        let mut builder = Builder { job, later: Vec::new(), names: Vec::new(), shared_names: shared_names(job) };
        let (transforms, lanes) = builder.stage(&job.transforms, "", None, &mut |builder| {
            let lane = |(n, sink)| builder.lane(sink, &format!("sink.{n}"), "");
            job.sinks.iter().enumerate().map(lane).collect()
        })?;
        let first = Pipeline::from_source(source, transforms, lanes);
        let mut pipelines = vec![if hook.is_some() { first.impatient() } else { first }];
        pipelines.extend(builder.later.drain(..).rev());
        if let Some(sink) = &job.dead_letter {
            pipelines.push(Pipeline::dead_letters(builder.side_lane(sink, "dead_letter")?));
        }
        if let Some(sink) = &job.alert {
            pipelines.push(Pipeline::alerts(builder.side_lane(sink, "alert")?));
        }
        let settings = Settings {
            job: job.name.as_str().into(),
            on_error: job.on_error,
            retry: job.retry,
            concurrency: job.concurrency,
            ordering_key: job.ordering_key.clone(),
            pushes_letters: job.dead_letter.is_some(),
        };
        Ok(Self { settings, pipelines, hook })
    }

    pub fn into_job(self, state: &State) -> Job {
        Job::new(self.settings, self.pipelines, state)
    }

    /// For `check --connect`: tries the source, every lookup and every sink. Delivers nothing.
    pub async fn check(mut self) -> Vec<Finding> {
        let mut findings = vec![Finding { part: "source".to_owned(), result: self.pipelines[0].source.check().await }];
        for pipeline in &mut self.pipelines {
            let of_lanes = pipeline.lanes.iter_mut().flat_map(|lane| &mut lane.transforms);
            let transforms: Vec<_> = pipeline.transforms.iter_mut().chain(of_lanes).collect();
            for transform in transforms {
                let result = transform.check().await;
                if !result.as_ref().is_ok_and(Vec::is_empty) {
                    findings.push(Finding { part: "transform".to_owned(), result });
                }
            }
            for lane in pipeline.lanes.iter_mut().filter(|lane| lane.delivers) {
                findings.push(Finding { part: format!("sink \"{}\"", lane.name), result: lane.sink.check().await });
            }
        }
        findings
    }
}

/// The job's source alone, for a reset, a dry run or `explain`.
pub fn source(job: &JobConfig) -> Result<Box<dyn Source>> {
    source_and_hook(job).map(|(source, _)| source)
}

/// The next records, through the job's transforms and, if it has only one sink, through that sink's.
/// A `group` is shown as it comes out of the first batch of records alone.
pub async fn preview(job: &JobConfig, state: &State, limit: usize) -> Result<Vec<Previewed>> {
    let of_sink = if let [only] = job.sinks.as_slice() { only.transforms.as_slice() } else { &[] };
    let context = context(job, None);
    let mut transforms: Vec<_> =
        job.transforms.iter().chain(of_sink).map(|kind| transform(kind, &context)).collect::<Result<_>>()?;
    engine::preview(source(job)?.as_mut(), &mut transforms, &state.job(&job.name), limit).await
}

fn context(job: &JobConfig, timeout: Option<Duration>) -> Context {
    let is_raw = matches!(&job.source.kind, SourceKind::File(files) | SourceKind::Sftp(files) | SourceKind::Ftp(files) if files.is_raw());
    let writes_files =
        |sink: &SinkConfig| matches!(sink.kind, SinkKind::File(_) | SinkKind::Sftp(_) | SinkKind::Ftp(_));
    // A `timeout` covers a whole statement, so a short one needs short statements.
    let loads_at_leisure =
        |sink: &SinkConfig| matches!(sink.kind, SinkKind::Sql(_)) && sink.timeout.or(job.timeout).is_none();
    Context {
        job: job.name.clone(),
        folder: job.folder.clone(),
        timeout: timeout.or(job.timeout),
        max_record_bytes: job.max_record_bytes,
        on_error: job.on_error,
        raw: match (is_raw, job.sinks.iter().all(writes_files)) {
            (false, _) => Raw::No,
            (true, true) => Raw::Streamed,
            (true, false) => Raw::Whole,
        },
        wants_large_batches: job.sinks.iter().any(loads_at_leisure),
        time_zone: job.time_zone,
    }
}

fn source_and_hook(job: &JobConfig) -> Result<(Box<dyn Source>, Option<Hook>)> {
    let context = &context(job, job.source.timeout);
    if context.raw != Raw::No && job.ordering_key.is_some() {
        return Err(Error::setting("ordering_key", "a `raw` file has no fields to be ordered by")
            .with_help("remove ordering_key"));
    }
    let mut hook = None;
    let source = match &job.source.kind {
        SourceKind::File(config) => source::files::build(Protocol::Local, config, context),
        SourceKind::Sftp(config) => source::files::build(Protocol::Sftp, config, context),
        SourceKind::Ftp(config) => source::files::build(Protocol::Ftp, config, context),
        SourceKind::Sql(config) => source::sql::build(config, context),
        SourceKind::Http(config) => source::http::build(config, context),
        SourceKind::Queue(config) => source::queue::build(config, context),
        SourceKind::Tick(config) => source::tick::build(config, context),
        SourceKind::Webhook(config) => source::webhook::build(config, context).map(|(source, its_hook)| {
            hook = Some(its_hook);
            source
        }),
    };
    Ok((source.map_err(|error| error.under("source"))?, hook))
}

fn sink(kind: &SinkKind, context: &Context) -> Result<sink::Built> {
    match kind {
        SinkKind::Stdout(config) => sink::stdout::build(config, context),
        SinkKind::File(config) => sink::files::build(Protocol::Local, config, context),
        SinkKind::Sftp(config) => sink::files::build(Protocol::Sftp, config, context),
        SinkKind::Ftp(config) => sink::files::build(Protocol::Ftp, config, context),
        SinkKind::Http(config) => sink::http::build(config, context),
        SinkKind::Sql(config) => sink::sql::build(config, context),
        SinkKind::Command(config) => sink::command::build(config, context),
        SinkKind::Queue(config) => sink::queue::build(config, context),
    }
}

/// The default names that more than one sink of the job would have.
fn shared_names(job: &JobConfig) -> Vec<String> {
    let unnamed = job.sinks.iter().filter(|config| config.name.is_none() && job.sinks.len() > 1);
    let names: Vec<String> =
        unnamed.filter_map(|config| Some(sink(&config.kind, &context(job, None)).ok()?.default_name)).collect();
    names.iter().filter(|name| names.iter().filter(|other| other == name).count() > 1).cloned().collect()
}

/// What tells a sink from another with the same default name: its server, format or arguments.
fn distinction(kind: &SinkKind) -> String {
    let server = |url: Option<&Secret>| {
        let url = url.and_then(|url| url::Url::parse(url.expose()).ok());
        let place = |url: url::Url| {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            let database = if matches!(kind, SinkKind::Sql(_)) { url.path() } else { "" };
            format!("at {}{port}{database}", url.host_str().unwrap_or(""))
        };
        url.map(place).unwrap_or_default()
    };
    let format = |format: Option<Format>| format!("as {:?}", format.unwrap_or(Format::Jsonl)).to_lowercase();
    match kind {
        SinkKind::Stdout(config) => format(config.format),
        SinkKind::File(config) => format(config.format),
        SinkKind::Sftp(config) | SinkKind::Ftp(config) => {
            format!("{} {}", server(config.url.as_ref()), format(config.format))
        }
        SinkKind::Http(config) => server(Some(&config.url)),
        SinkKind::Sql(config) => server(Some(&config.url)),
        SinkKind::Queue(config) => server(config.url.as_ref()),
        // Arguments may hold secrets, so only a short hash of them is shown.
        SinkKind::Command(config) => format!(
            "#{:04x}",
            xxh3_64(config.command.iter().map(Secret::expose).collect::<Vec<_>>().join("\0").as_bytes()) >> 48
        ),
    }
}

fn transform(kind: &TransformKind, context: &Context) -> Result<Box<dyn Transform>> {
    if context.raw != Raw::No {
        return Err(Error::invalid("a `raw` file has no fields to transform")
            .with_help("remove the transform, or read the file in its own format"));
    }
    match kind {
        TransformKind::Fields(config) => transform::fields::build(config, context),
        TransformKind::Filter(config) => transform::expression::filter(config, context),
        TransformKind::Map(config) => transform::expression::map(config, context),
        TransformKind::Lookup(config) => transform::lookup::build(config, context),
        TransformKind::Group(config) => Ok(Box::new(transform::group::Grouping::new(config)?)),
    }
}

type Transforms = Vec<Box<dyn Transform>>;

struct Builder<'a> {
    job: &'a JobConfig,
    /// The pipelines that read groups, last first.
    later: Vec<Pipeline>,
    names: Vec<String>,
    shared_names: Vec<String>,
}

impl Builder<'_> {
    /// Builds `kinds`, which stand in the job file's `table`, and the lanes that follow them. Gives the
    /// transforms up to the first `group`, and the lanes that take their output.
    fn stage(
        &mut self,
        kinds: &[TransformKind],
        table: &str,
        sink: Option<&str>,
        last_lanes: &mut dyn FnMut(&mut Self) -> Result<Vec<Lane>>,
    ) -> Result<(Transforms, Vec<Lane>)> {
        let context = context(self.job, None);
        let (mut transforms, mut lanes) = (Vec::new(), last_lanes(self)?);
        let is_group = |kind: &&TransformKind| matches!(kind, TransformKind::Group(_));
        for (n, kind) in kinds.iter().enumerate().rev() {
            let at_fault = |error: Error| error.under(&format!("{table}transform.{n}"));
            let built = transform(kind, &context).map_err(at_fault)?;
            let TransformKind::Group(config) = kind else {
                transforms.insert(0, built);
                continue;
            };
            // Numbered among groups alone, so that adding another transform does not strand sealed groups.
            let name = format!(
                "{}{}{}",
                groups::NAME_START,
                kinds[..=n].iter().filter(is_group).count(),
                sink.map(|sink| format!(" of {sink}")).unwrap_or_default()
            );
            self.later.push(Pipeline::after(
                &name,
                group_source(config, &context)?,
                std::mem::take(&mut transforms),
                lanes,
            ));
            lanes = vec![Lane::inner(
                name,
                Vec::new(),
                Sink::Staged(Box::new(sink::group::Sealer::new(&config.by.0, &self.job.name))),
            )];
        }
        Ok((transforms, lanes))
    }

    /// `purpose` goes before the sink's name, so that a job's own sink may have the same target.
    fn lane(&mut self, config: &SinkConfig, table: &str, purpose: &str) -> Result<Lane> {
        let mut context = context(self.job, config.timeout);
        if !purpose.is_empty() {
            context.raw = Raw::No;
        }
        let built = sink(&config.kind, &context).map_err(|error| error.under(table))?;
        if let (SourceKind::File(from), SinkKind::File(to)) = (&self.job.source.kind, &config.kind)
            && source::files::would_take(from, &context, &sink::files::sample_path(to, &context)?)?
        {
            return Err(Error::setting("path", "the job's source would take this sink's files and deliver them again")
                .with_help("write to another folder, or keep them out with the source's `include` or `exclude`")
                .under(table));
        }
        let mut name = format!("{purpose}{}", config.name.as_ref().unwrap_or(&built.default_name));
        if config.name.is_none() && self.shared_names.contains(&name) {
            name = format!("{name} {}", distinction(&config.kind));
        }
        if self.names.contains(&name) {
            return Err(Error::setting(
                table,
                format!("two sinks are named \"{name}\", and each keeps its progress under its name"),
            )
            .with_help("give one of them a `name` of its own"));
        }
        self.names.push(name.clone());
        // Where no other sink groups, its groups do not depend on its name, and so follow a mended target.
        let has_group = |sink: &&SinkConfig| sink.transforms.iter().any(|kind| matches!(kind, TransformKind::Group(_)));
        let owner = if self.job.sinks.iter().filter(has_group).count() > 1 { name.as_str() } else { "a sink" };
        let mut last = Some(Lane::new(name.clone(), Vec::new(), built.sink));
        let (transforms, mut lanes) = self.stage(&config.transforms, &format!("{table}."), Some(owner), &mut |_| {
            Ok(last.take().into_iter().collect())
        })?;
        let mut lane = lanes.remove(0);
        lane.transforms = transforms;
        Ok(lane)
    }

    /// The lane of `[dead_letter]` or `[alert]`.
    fn side_lane(&mut self, config: &SinkConfig, table: &str) -> Result<Lane> {
        if config.transforms.iter().any(|kind| matches!(kind, TransformKind::Group(_))) {
            return Err(Error::setting(&format!("{table}.transform"), format!("[{table}] cannot group its records")));
        }
        self.lane(config, table, &format!("{table} "))
    }
}

fn group_source(config: &config::transform::Group, context: &Context) -> Result<Box<dyn Source>> {
    let into = transform::group::Grouping::new(config)?.into;
    Ok(Box::new(source::group::Groups::new(into, context.max_record_bytes)))
}
