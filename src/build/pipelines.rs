//! Strings a job's source, transforms and sinks together.
//!
//! A stateful stage splits the way in two: one lane writes into the state, and a further pipeline reads from there.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw, Supply};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::parts::{Transforms, stage};
use super::{fit, joined, masks, names, routes};
use crate::connector::BuiltSource;
use crate::connector::hook::Hook;
use crate::connector::sink::Sink;
use crate::connector::source::Source;
use crate::engine::{self, Lane, Pipeline};
use crate::job_file::{JobConfig, SinkConfig, StageConfig};
use crate::stage::deletes::ShowDeletes;
use crate::stage::events::OnlyEvents;
use crate::stage::settings::Joining;
use crate::stage::step::StepName;
use crate::stage::{Stage, Stateful, Transform};
use crate::state::source::MAIN_SOURCE;

/// In the order in which a poll runs them. `hook` is that of `source` if requests feed it, and becomes that of any other source.
pub fn pipelines(job: &JobConfig, source: Box<dyn Source>, hook: &mut Option<Arc<dyn Hook>>) -> Result<Vec<Pipeline>> {
    let sender_waits = hook.is_some();
    let (shared_names, is_live) = (names::shared_by_sinks(job), source.is_live());
    let mut builder = Builder { job, hook, is_live, later: Vec::new(), names: Vec::new(), shared_names };
    let (lanes, of_followers) = builder.sinks()?;
    let of_sinks = builder.later.len();
    let (transforms, lanes) = builder.stages((&[], &job.transforms), &job.context(None), "", None, lanes)?;
    let stateful_stages = builder.later.len() - of_sinks;
    let first = Pipeline::from_source(MAIN_SOURCE, source, transforms, lanes);
    let mut pipelines = vec![if sender_waits { first.without_backoff() } else { first }];
    pipelines.extend(builder.later.drain(..).rev());
    pipelines[stateful_stages].is_queried = true;
    pipelines.extend(of_followers);
    if let Some(sink) = &job.dead_letter {
        let can = sink.kind.settings.capabilities();
        let lane = builder.side_lane(sink, "dead_letter")?;
        pipelines.push(match can.has_file_for_each_origin {
            true => Pipeline::dead_letters_by_origin(lane, can.writes_tables),
            false => Pipeline::dead_letters(lane),
        });
    }
    let mut of_alerts = Vec::new();
    for alert in &job.alerts {
        let mut lane = builder.side_lane(&alert.sink, "alert")?;
        if let Some(events) = &alert.events {
            lane.transforms.insert(0, Box::new(OnlyEvents(events.iter().map(|event| event.name()).collect())));
        }
        of_alerts.push(lane);
    }
    pipelines.extend((!of_alerts.is_empty()).then(|| Pipeline::alerts(of_alerts)));
    Ok(pipelines)
}

fn named(mut transform: Box<dyn Transform>, name: StepName) -> Box<dyn Transform> {
    if let Some(step) = transform.as_step() {
        *step.name() = name;
    }
    transform
}

struct Builder<'a> {
    job: &'a JobConfig,
    hook: &'a mut Option<Arc<dyn Hook>>,
    /// Whether its source takes records as they come.
    is_live: bool,
    /// The pipelines that stateful stages feed, last first.
    later: Vec<Pipeline>,
    names: Vec<String>,
    shared_names: Vec<String>,
}

impl Builder<'_> {
    /// The lanes of the sinks that follow none, and the pipelines of those that do, each after its leader's.
    fn sinks(&mut self) -> Result<(Vec<Lane>, Vec<Pipeline>)> {
        let job = self.job;
        let mut leaders: Vec<_> =
            job.sinks.iter().filter(|sink| job.sinks.iter().any(|other| sink.leads(other))).collect();
        leaders.sort_by_key(|leader| job.leaders_of(leader).count());
        let mut pipelines = Vec::new();
        for leader in leaders.into_iter().filter_map(|leader| leader.name.as_deref()) {
            self.names.push(engine::followers_name(leader));
            let mut pipeline = Pipeline::followers(&engine::followers_name(leader), self.lanes_after(Some(leader))?);
            pipeline.named_after = Some((engine::followers_name(""), leader.to_owned()));
            pipelines.push(pipeline);
            pipelines.extend(self.later.drain(..).rev());
        }
        pipelines.iter_mut().for_each(|pipeline| pipeline.is_counted = false);
        Ok((self.lanes_after(None)?, pipelines))
    }

    fn lanes_after(&mut self, leader: Option<&str>) -> Result<Vec<Lane>> {
        let sinks = self.job.sinks.iter().enumerate().filter(|(_, sink)| sink.follows.as_deref() == leader);
        sinks.map(|(n, sink)| self.lane(sink, &format!("sink.{n}"), "")).collect()
    }

    /// Builds `configs`, which stand in the job file's `table`, in front of `lanes`. Gives the transforms up to the
    /// first stateful stage, and the lanes that take their output. `sink` is the sink whose own they are, and `earlier`
    /// the job's transforms that come before them.
    fn stages(
        &mut self,
        (earlier, configs): (&[StageConfig], &[StageConfig]),
        context: &Context,
        table: &str,
        sink: Option<&str>,
        mut lanes: Vec<Lane>,
    ) -> Result<(Transforms, Vec<Lane>)> {
        let mut transforms = Vec::new();
        for (n, config) in configs.iter().enumerate().rev() {
            let name = names::of_stage(self.job, &configs[..n], config.name, sink);
            let owner = sink.filter(|_| names::is_in_several_sinks(self.job, config.name));
            let named_after = owner.and_then(|label| Some((name.strip_suffix(label)?.to_owned(), label.to_owned())));
            let joining = config.settings.as_joining();
            let (name, named_after) = joining.map_or((name, named_after), |join| (join.source().stage_name(), None));
            let before = if sink.is_some() { self.job.transforms.as_slice() } else { &[] };
            let context = &joined::context_behind(before.iter().chain(&configs[..n]), config, context);
            match stage(config, context).map_err(|error| error.under(&format!("{table}transform.{n}")))? {
                Stage::Stateless(transform) => transforms.insert(0, transform),
                Stage::Step(transform) => transforms.insert(0, named(transform, StepName { name, named_after })),
                Stage::Stateful(Stateful { sink: into_state, source, gather, step, .. }) => {
                    if let Some(step) = step {
                        let own = StepName { name: name.clone(), named_after: named_after.clone() };
                        transforms.insert(0, named(step, own));
                    }
                    let snapshots = match lanes.as_slice() {
                        [only] if context.reads_whole_sets && only.followers.is_none() => only.snapshots,
                        _ => None,
                    };
                    let mut pipeline = Pipeline::after(&name, source, std::mem::take(&mut transforms), lanes);
                    pipeline.named_after = named_after;
                    pipeline.has_counted_members = fit::groups_counted_records(earlier.iter().chain(&configs[..=n]));
                    self.later.push(pipeline.with_history(self.is_live));
                    if let Some(joining) = joining {
                        self.add_joined_source(joining, context)?;
                    }
                    let mut lane = Lane::inner(name, Vec::new(), into_state);
                    (lane.gather, lane.snapshots) = (gather, snapshots);
                    lanes = vec![lane];
                }
            }
        }
        Ok((transforms, lanes))
    }

    /// Adds the pipeline that feeds a stage from the stage's own source. It runs just before the one behind that stage.
    fn add_joined_source(&mut self, joining: &dyn Joining, context: &Context) -> Result<()> {
        let (table, own) = self.job.joined_source(&joining.source().name)?;
        let BuiltSource { source, hook } = joined::build(self.job, &table, own)?;
        let lane = Lane::inner(own.stage_name(), Vec::new(), joining.sink(context)?);
        let transforms = joined::transforms(self.job, &table, own)?;
        let mut pipeline = Pipeline::from_source(&own.name, source, transforms, vec![lane]);
        pipeline.is_joined = true;
        self.later.push(if hook.is_some() { pipeline.without_backoff() } else { pipeline });
        if hook.and_then(|hook| self.hook.replace(hook)).is_some() {
            return Err(Error::setting(&table, "a job has one address for requests, and so only one `webhook` source")
                .with_help("have another job take these requests into a queue, and join that"));
        }
        Ok(())
    }

    /// `purpose` goes before the sink's name, so that a job's own sink may have the same target.
    fn lane(&mut self, config: &SinkConfig, table: &str, purpose: &str) -> Result<Lane> {
        let mut context = self.job.context(config.timeout);
        if !purpose.is_empty() {
            context.raw = Raw::No;
        }
        context.is_followed = purpose.is_empty() && self.job.sinks.iter().any(|other| config.leads(other));
        context.gets_letters_by_origin =
            table == "dead_letter" && config.kind.settings.capabilities().has_file_for_each_origin;
        context.supply = if purpose.is_empty() { fit::supply(self.job, config) } else { Supply::FileParts };
        let mut built = config.kind.settings.build(&context).map_err(|error| error.under(table))?;
        if let (Sink::AtLeastOnce(sink), Some(field), "") = (&mut built.sink, &self.job.ordering_key, purpose) {
            sink.set_ordering_key(field);
        }
        fit::check_replacing(self.job, config, purpose.is_empty()).map_err(|error| error.under(table))?;
        if let Some(file) = config.kind.settings.sample_file(&context)?
            && joined::any_would_take(self.job, &context, &file)?
        {
            return Err(Error::setting("path", "the job's source would take this sink's files and deliver them again")
                .with_help("write to another folder, or keep them out with the source's `include` or `exclude`")
                .under(table));
        }
        let mut name = format!("{purpose}{}", config.name.as_ref().unwrap_or(&built.default_name));
        if config.name.is_none() && self.shared_names.contains(&name) {
            name = format!("{name} {}", config.kind.settings.distinction());
        }
        if self.names.contains(&name) {
            return Err(Error::setting(
                table,
                format!("two sinks are named \"{name}\", and each keeps its progress under its name"),
            )
            .with_help("give one of them a `name` of its own"));
        }
        self.names.push(name.clone());
        let default_name = format!("{purpose}{}", built.default_name);
        let default_names =
            vec![default_name.clone(), format!("{default_name} {}", config.kind.settings.distinction())];
        let show: Transforms =
            if config.kind.settings.capabilities().takes_deletes { Vec::new() } else { vec![Box::new(ShowDeletes)] };
        let mut last = Lane::new(name.clone(), show, built.sink).with_default_names(default_names);
        last.series = config.kind.settings.capabilities().series;
        if purpose.is_empty() {
            let stages = self.job.transforms.iter().chain(&config.transforms);
            last.transforms_hash =
                stages.fold(0, |hash, stage| xxh3_64_with_seed(&stage.values_hash.to_be_bytes(), hash));
            last.masks = masks::before(self.job, config)?.into_iter().map(|field| (field.name, field.id)).collect();
            last.row_choice = self.job.source.kind.settings.capabilities().row_choice;
            last.may_get_deletes = self.job.source.kind.settings.capabilities().compares
                || self
                    .job
                    .transforms
                    .iter()
                    .chain(&config.transforms)
                    .any(|it| it.settings.capabilities().makes_deletes);
            last.identity = fit::identity(self.job, config, &last.sink);
            last.delete_transforms = fit::delete_transforms(self.job, config).map_err(|error| error.under(table))?;
        }
        last.followers = context.is_followed.then(|| engine::followers_name(&name));
        let context =
            Context { has_whole_sink: config.kind.settings.capabilities().is_whole, ..self.job.context(None) };
        // What a leader has taken is delivered, whatever becomes of it here.
        let earlier = if config.follows.is_none() { self.job.transforms.as_slice() } else { &[] };
        let (transforms, mut lanes) =
            self.stages((earlier, &config.transforms), &context, &format!("{table}."), Some(&name), vec![last])?;
        let mut lane = lanes.remove(0);
        lane.transforms.splice(..0, transforms);
        lane.is_otherwise = config.otherwise;
        if config.otherwise {
            lane.transforms.insert(0, Box::new(routes::otherwise(self.job)?));
        }
        Ok(lane)
    }

    /// The lane of `[dead_letter]` or of an `[[alert]]`.
    fn side_lane(&mut self, config: &SinkConfig, table: &str) -> Result<Lane> {
        let lane = self.lane(config, &config.kind.path, &format!("{table} "))?;
        if !self.later.is_empty() {
            let refusal = format!("[{table}] cannot group its records, or keep any other state");
            return Err(Error::setting("transform", refusal).under(&config.kind.path));
        }
        Ok(lane)
    }
}
