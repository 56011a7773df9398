//! Refuses a backfill that a transform would count twice or drop, or that could write an older record over a newer one.
//!
//! A sink that writes by key is safe if its key names one record of the source, which is then read as it is now. Which of the
//! source's fields make that key is found by running the range's first records through the transforms.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Record};
use tidepoll_store::Scope;

use super::lane::Lane;
use super::pipeline::Pipeline;
use super::redeliver::{downstream, lane_to};
use crate::connector::ranged::{Ranged, Versions};
use crate::connector::sink::{RedeliveryEffect, Sink, Snapshots};
use crate::connector::source::{Chunk, Read};
use crate::engine::pass::chain::{self, ChainOutput, Lineage};
use crate::engine::pass::newer_rows::RowIdentity;
use crate::stage::Transform;

/// The most ways to read a sink's key that are tried.
const MOST_READINGS: usize = 16;
const WAY_OUT: &str = "name another sink with --sink, or reset the watermark to deliver all from there on again";

fn refusal(cause: String) -> Error {
    Error::invalid(format!("it cannot be backfilled: {cause}")).with_help(WAY_OUT)
}

/// Where a backfill's records go.
pub(super) struct Way {
    /// The place of its only lane in the main pipeline, if it does not take them all.
    pub only: Option<usize>,
    /// The places of the pipelines that its lanes feed.
    pub followers: Vec<usize>,
    /// For each of its lanes, the followers' included: the place of its pipeline, and its own in that.
    lanes: Vec<(usize, usize)>,
}

impl Way {
    pub fn new(pipelines: &[Pipeline], sink: Option<&str>) -> Result<Self> {
        let main = &pipelines[0].lanes;
        let named = sink.map(|sink| lane_to(pipelines, sink)).transpose()?;
        let only =
            named.filter(|_| main.len() > 1).and_then(|named| main.iter().position(|it| std::ptr::eq(it, named)));
        let first = main.iter().enumerate().filter(|(at, _)| only.is_none_or(|only| only == *at));
        let reached: Vec<&Lane> = first.flat_map(|(_, lane)| downstream(pipelines, lane, true)).collect();
        let mut lanes = Vec::new();
        for (at, pipeline) in pipelines.iter().enumerate() {
            let is_reached = |own: &usize| reached.iter().any(|lane| std::ptr::eq(*lane, &pipeline.lanes[*own]));
            lanes.extend((0..pipeline.lanes.len()).filter(is_reached).map(|own| (at, own)));
        }
        let mut followers: Vec<usize> = lanes.iter().map(|(at, _)| *at).filter(|at| *at > 0).collect();
        followers.dedup();
        Ok(Self { only, followers, lanes })
    }

    /// Refuses what the job's shape alone rules out, and gives the labels of the sinks that write by key, and that no
    /// `version` guards.
    pub fn keyed_sinks(&self, pipelines: &mut [Pipeline], versions: Versions) -> Result<Vec<String>> {
        let mut keyed = Vec::new();
        for &(at, own) in &self.lanes {
            let Pipeline { transforms, lanes, .. } = &mut pipelines[at];
            let lane = &mut lanes[own];
            let step = step_in(transforms).or_else(|| step_in(&mut lane.transforms));
            if let Some(stage) = step.or_else(|| (!lane.delivers).then(|| lane.label.clone())) {
                let cause = "keeps state, and would drop old records, count them twice or take them for new ones";
                return Err(refusal(format!("the transform \"{stage}\" {cause}")));
            }
            let effect = match &lane.sink {
                Sink::ExactlyOnce(sink) => sink.redelivery(),
                _ => RedeliveryEffect::Adds,
            };
            // A deleted row's version is not remembered, so an old record would bring that row back.
            let keeps_newer =
                !lane.may_get_deletes && lane.sink.as_table().is_some_and(|table| table.version_field().is_some());
            let replaces =
                effect == RedeliveryEffect::ReplacesRows || matches!(lane.identity, Some(RowIdentity::Fields(_)));
            let is_keyed = replaces && !keeps_newer;
            let harm = match (effect, lane.snapshots, versions) {
                (RedeliveryEffect::Harms(harm), ..) => harm,
                (_, _, Versions::Files | Versions::MovedFiles) if is_keyed => {
                    "writes by key, so an old file's rows could overwrite newer ones, or bring back deleted ones"
                }
                (_, None, _) | (_, Some(Snapshots::EachFile), Versions::Files) => {
                    keyed.extend(is_keyed.then(|| lane.label.clone()));
                    continue;
                }
                _ => "would replace a file that may be newer",
            };
            return Err(refusal(format!("sink \"{}\" {harm}", lane.label)));
        }
        Ok(keyed)
    }
}

fn step_in(transforms: &mut [Box<dyn Transform>]) -> Option<String> {
    transforms.iter_mut().find_map(|transform| Some(transform.as_step()?.name().name.clone()))
}

/// Comes when a backfill is asked for, with pipelines that no job runs. `nothing` is an empty scope that keeps no commit. Gives
/// the labels of the sinks that write by key.
pub async fn check(
    pipelines: &mut [Pipeline],
    job: &Arc<str>,
    source: &mut dyn Ranged,
    sink: Option<&str>,
    nothing: &Scope,
) -> Result<Vec<String>> {
    let way = Way::new(pipelines, sink)?;
    let keyed = way.keyed_sinks(pipelines, source.versions())?;
    source.check_range().await?;
    if keyed.is_empty() {
        return Ok(keyed);
    }
    let sample = first_records(source, nothing).await;
    source.close(None).await;
    let Some(chunk) = sample? else { return Ok(keyed) };
    let shared =
        chain::apply(&mut pipelines[0].transforms, job, None, &chunk, &chunk.batch, &Lineage::default(), 0).await?;
    let mut proven = Vec::new();
    for (at, own) in way.lanes {
        let lane = &mut pipelines[at].lanes[own];
        if !keyed.contains(&lane.label) {
            continue;
        }
        let made = chain::apply(&mut lane.transforms, job, None, &chunk, &shared.batch, &shared.lineage, 0).await?;
        let key = key_of(lane, &made.batch);
        let readings = readings(&key, &chunk.batch, &shared, &made);
        let mut is_safe = !readings.is_empty();
        for fields in readings {
            is_safe = is_safe && (proven.contains(&fields) || source.is_unique_by(&fields).await?);
            proven.push(fields);
        }
        if !is_safe {
            let (label, key) = (&lane.label, key.join(", "));
            return Err(refusal(format!(
                "sink \"{label}\" writes by {key}, and several of the source's records may share that, so an older one could \
                 overwrite a newer"
            )));
        }
    }
    Ok(keyed)
}

async fn first_records(source: &mut dyn Ranged, nothing: &Scope) -> Result<Option<Chunk>> {
    source.open(nothing, None).await?;
    loop {
        match source.read().await? {
            Read::Records(chunk) if chunk.batch.len() > 0 => return Ok(Some(chunk)),
            Read::End => return Ok(None),
            _ => {}
        }
    }
}

fn key_of(lane: &Lane, batch: &Batch) -> Vec<String> {
    let own = if let Sink::ExactlyOnce(sink) = &lane.sink { sink.landing(batch).key_fields } else { Vec::new() };
    match &lane.identity {
        Some(RowIdentity::Fields(fields)) if own.is_empty() => fields.clone(),
        _ => own,
    }
}

/// Names match in any case, as columns do.
fn text_of(record: Record<'_>, name: &str) -> Option<String> {
    let in_any_case = || Some(record.fields()?.into_iter().find(|(field, _)| field.eq_ignore_ascii_case(name))?.1);
    Some(record.field(name).or_else(in_any_case)?.as_text()?.to_owned())
}

/// Each set of the source's fields that `key` may have been made of. Empty if none can be told.
fn readings(key: &[String], read: &Batch, shared: &ChainOutput, made: &ChainOutput) -> Vec<Vec<String>> {
    let input_of = |output| shared.lineage.input(made.lineage.input(output));
    let is_sound = |input| !shared.faults.contains_key(&input) && !made.faults.contains_key(&input);
    let pairs: Vec<(Record<'_>, Record<'_>)> = (0..made.batch.len())
        .filter(|output| is_sound(input_of(*output)))
        .map(|output| (read.record(input_of(output)), made.batch.record(output)))
        .collect();
    let names: Vec<String> = read.record(0).fields().into_iter().flatten().map(|(name, _)| name.into_owned()).collect();
    let became = |name: &str, field: &str| pairs.iter().all(|(from, to)| text_of(*from, name) == text_of(*to, field));
    let is_unchanged = names.iter().all(|name| became(name, name));
    // A job that compares has made sure that its sink's key is made of the table's alone.
    let compared = read.source_table().map(|table| table.compared_key.as_slice()).unwrap_or_default();
    let mut readings = vec![Vec::new()];
    for field in key {
        let namesake = names.iter().find(|name| name.eq_ignore_ascii_case(field));
        let mut origins: Vec<&String> = match namesake {
            Some(name) if is_unchanged => vec![name],
            _ if pairs.is_empty() => Vec::new(),
            _ => names.iter().filter(|name| became(name, field)).collect(),
        };
        if origins.is_empty() {
            origins.extend(namesake.filter(|name| compared.contains(name)));
        }
        if readings.len() * origins.len() > MOST_READINGS {
            return Vec::new();
        } else if !origins.is_empty() {
            let longer = |origin: &&String| {
                readings.iter().map(|reading| [reading.clone(), vec![(*origin).clone()]].concat()).collect::<Vec<_>>()
            };
            readings = origins.iter().flat_map(longer).collect();
        }
    }
    readings.retain(|reading| !reading.is_empty());
    readings
}
