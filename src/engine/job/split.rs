//! Splits a pipeline in two at a step, with an outbox in the state between them. There are two reasons for that.
//!
//! *Before* the step, if several sinks read a source other than files. While one sink is down, the step's changes are taken
//! back at each pass. A row that has changed by then, or a request that is sent again, would reach the other sinks as a second
//! record of its key. What the outbox gives is the same on every read.
//!
//! *Behind* the step, for a state from a release in which `dedupe` always ended its pipeline.
//!
//! Records, dead letters, marks and intents are kept under their pipeline's name. So a job keeps the shape that it last had
//! for as long as any are left, and takes the new one at a later start.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::lane::Lane;
use super::pipeline::Pipeline;
use crate::connector::sink::Sink;
use crate::engine::exactly_once::intent::landed_key;
use crate::stage::outbox::{OutboxReader, OutboxSink};
use crate::stage::{HELD_RECORDS, Transform};
use crate::state::letters::{FailurePoint, Letter, Replay};

/// Where a step stands in its pipeline.
struct StepPlace {
    name: String,
    /// `None` among the transforms that all lanes share.
    lane: Option<usize>,
    index: usize,
}

pub async fn split_where_needed(scope: &Scope, pipelines: &mut Vec<Pipeline>, reads_files: bool) -> Result<()> {
    let mut at = 0;
    while at < pipelines.len() {
        let (marks, lanes) = (KeyRange::prefix(&*pipelines[at].marks_prefix), pipelines[at].lanes.len());
        let (name, mut split) = (Arc::clone(&pipelines[at].name), None);
        for step in steps_of(&mut pipelines[at]) {
            let before = format!("input of {}", step.name);
            let may_split_behind = !has_pipeline(pipelines, &step.name);
            let may_split_before = may_split_behind && !has_pipeline(pipelines, &before);
            let wants_outbox = pipelines[at].source_name.is_some() && lanes > 1 && !reads_files;
            if may_split_behind && is_in_use(scope, &marks, &step.name).await? {
                split = Some(split_at(&mut pipelines[at], step.name, step.lane, step.index + 1));
            } else if may_split_before
                && (is_in_use(scope, &marks, &before).await?
                    || (wants_outbox && may_move_lanes(scope, &marks, &name).await?))
            {
                split = Some(split_at(&mut pipelines[at], before, step.lane, step.index));
            } else {
                continue;
            }
            break;
        }
        match split {
            Some(rest) => pipelines.insert(at + 1, rest),
            None => at += 1,
        }
    }
    Ok(())
}

fn has_pipeline(pipelines: &[Pipeline], name: &str) -> bool {
    pipelines.iter().any(|pipeline| *pipeline.name == *name)
}

fn steps_of(pipeline: &mut Pipeline) -> Vec<StepPlace> {
    let own = pipeline.lanes.iter_mut().enumerate().map(|(lane, own)| (Some(lane), &mut own.transforms));
    let mut steps = Vec::new();
    for (lane, transforms) in [(None, &mut pipeline.transforms)].into_iter().chain(own) {
        let named = |(index, transform): (_, &mut Box<dyn Transform>)| {
            Some(StepPlace { name: transform.as_step()?.name().name.clone(), lane, index })
        };
        steps.extend(transforms.iter_mut().enumerate().filter_map(named));
    }
    steps
}

async fn has_any(scope: &Scope, range: &KeyRange) -> Result<bool> {
    Ok(!scope.scan(range, 1).await?.is_empty())
}

async fn has_letter_at(scope: &Scope, is_there: impl Fn(&FailurePoint) -> bool) -> Result<bool> {
    for prefix in [keys::LETTERS, keys::REPLAYS, keys::DEFERRED] {
        let mut pages = scope.pages(KeyRange::prefix(prefix));
        while let Some(page) = pages.next().await? {
            for (_, value) in page {
                let letter: Letter =
                    if prefix == keys::REPLAYS { decode::<Replay>(&value)?.letter } else { decode(&value)? };
                if is_there(&letter.point) {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// Whether anything is left of a split with the outbox `name`. `marks` are those of the pipeline that was split.
async fn is_in_use(scope: &Scope, marks: &KeyRange, name: &str) -> Result<bool> {
    // Only a lane commits under its own name.
    if scope.get(&landed_key(name)).await?.is_none() {
        return Ok(false);
    }
    if has_any(scope, &KeyRange::prefix(HELD_RECORDS).under(&keys::sink(name))).await?
        || has_any(scope, marks).await?
        || has_letter_at(scope, |point| point.pipeline == name || point.sink.as_deref() == Some(name)).await?
    {
        return Ok(true);
    }
    let mut txn = Txn::default();
    txn.delete(landed_key(name));
    scope.commit(txn, Durability::Logged).await.map(|()| false)
}

/// Whether the sinks of `pipeline`, whose marks those are, have nothing under its name.
async fn may_move_lanes(scope: &Scope, marks: &KeyRange, pipeline: &str) -> Result<bool> {
    Ok(!has_any(scope, marks).await?
        && !has_any(scope, &KeyRange::prefix(keys::INTENTS)).await?
        && !has_letter_at(scope, |point| point.pipeline == pipeline && point.sink.is_some()).await?)
}

/// Ends `pipeline`, or one of its lanes, in an outbox before the transform `index`. Gives the pipeline that reads from there.
fn split_at(pipeline: &mut Pipeline, name: String, lane: Option<usize>, index: usize) -> Pipeline {
    let into_outbox =
        |transforms| Lane::inner(name.clone(), transforms, Sink::ExactlyOnce(Box::<OutboxSink>::default()));
    let (transforms, mut lanes) = match lane {
        None => (
            pipeline.transforms.split_off(index),
            std::mem::replace(&mut pipeline.lanes, vec![into_outbox(Vec::new())]),
        ),
        Some(lane) => {
            let own = &mut pipeline.lanes[lane];
            let later = own.transforms.split_off(index);
            let mut inner = into_outbox(std::mem::take(&mut own.transforms));
            inner.is_otherwise = std::mem::take(&mut own.is_otherwise);
            (later, vec![std::mem::replace(own, inner)])
        }
    };
    // They would start from the source's records, which these lanes no longer see.
    lanes.iter_mut().for_each(|lane| lane.delete_transforms = None);
    let mut rest = Pipeline::after(&name, Box::<OutboxReader>::default(), transforms, lanes);
    (rest.is_counted, rest.has_counted_members) = (pipeline.is_counted, pipeline.has_counted_members);
    (rest.reset_with, rest.generation) = (Arc::clone(&pipeline.reset_with), pipeline.generation);
    rest.is_queried = lane.is_none() && std::mem::take(&mut pipeline.is_queried);
    rest
}
