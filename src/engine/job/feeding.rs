//! Runs a job's first pipeline, and beside it the pipelines behind those of its stages that gather in the pass.

use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::pipeline::{JobContext, PassOutcome, Pipeline};
use crate::engine::gathering::link::SetReceiver;

/// Gives an outcome for each pipeline that has had its turn in this round, and `None` for those that are still to run.
pub(super) async fn run_first(pipelines: &mut [Pipeline], job: &JobContext<'_>) -> Vec<Option<PassOutcome>> {
    let Some((first, later)) = pipelines.split_first_mut().filter(|_| !job.stop.is_cancelled()) else {
        return pipelines.iter().map(|_| None).collect();
    };
    hold_lanes(first, later);
    let mut served = Vec::new();
    for pipeline in later.iter_mut() {
        let (feeds, requests) = mpsc::unbounded_channel();
        let lane = first.lanes.iter_mut().find(|lane| lane.feeds_in_pass(&pipeline.name));
        let is_held = lane.as_ref().is_some_and(|lane| lane.held_until.is_some());
        pipeline.is_fed_polls = lane.is_some() && !job.settings.reads_files;
        if let Some(lane) = lane {
            lane.feeds = Some(feeds);
        }
        // A sink that writes a file for an empty poll learns of that poll only from the lane that gathers.
        first.is_at_rest &= pipeline.is_at_rest || !pipeline.is_fed_polls;
        served.push(serve(pipeline, requests, is_held, job));
    }
    let feed = async {
        let outcome = first.run_with_loads(job).await;
        first.lanes.iter_mut().for_each(|lane| lane.feeds = None);
        outcome
    };
    let (outcome, outcomes) = tokio::join!(feed, join_all(served));
    // A fed pass cannot tell that the job has moved on since its last failure.
    for (pipeline, _) in later.iter_mut().zip(&outcomes).filter(|(_, own)| own.is_some() && outcome.has_advanced) {
        if let Some(wait) = &mut pipeline.down {
            wait.failures = 1;
        }
    }
    hold_lanes(first, later);
    std::iter::once(Some(outcome)).chain(outcomes).collect()
}

/// Keeps each gathering lane out of the passes for as long as the pipeline behind it backs off.
fn hold_lanes(first: &mut Pipeline, later: &[Pipeline]) {
    for lane in &mut first.lanes {
        let fed = later.iter().find(|pipeline| lane.feeds_in_pass(&pipeline.name));
        lane.held_until = fed.filter(|pipeline| !pipeline.is_due()).and_then(Pipeline::retry_at);
    }
}

/// Makes a pass for each request. A pipeline that `is_held` makes no other: without its input it would seem to have recovered.
async fn serve(
    pipeline: &mut Pipeline,
    mut requests: mpsc::UnboundedReceiver<SetReceiver>,
    is_held: bool,
    job: &JobContext<'_>,
) -> Option<PassOutcome> {
    let mut total = is_held.then(PassOutcome::default);
    while let Some(feed) = requests.recv().await {
        pipeline.feed = Some(feed);
        total.get_or_insert_default().add(Box::pin(pipeline.run_with_loads(job)).await);
        pipeline.feed = None;
    }
    total
}
