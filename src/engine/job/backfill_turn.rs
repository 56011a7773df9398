//! One turn of a backfill: borrows the main pipeline's transforms and lanes, makes a pass, and gives them back.

use std::mem::{swap, take};
use std::pin::pin;
use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::backfill_fit::Way;
use super::caught::caught;
use super::outcome::Outcome;
use super::pipeline::{JobContext, PassOutcome, Pipeline, Role};
use crate::connector::ranged::{Ranged, STEPS};
use crate::connector::source::Upstream;
use crate::engine::backoff::Backoff;
use crate::engine::claim::Claim;
use crate::engine::pass::stuck_keys::StuckKeys;
use crate::state::backfill::{self, BackfillRequest, source_prefix};
use crate::state::job::Fence;

/// A poll that is due waits this long for a turn. One that gets nothing done in its time, as with a large file that must land
/// whole, has twice as much the next time.
const SHORTEST_TURN: Duration = Duration::from_secs(2);

/// What a job remembers from one turn to the next.
pub struct Backfilling {
    number: u64,
    fence: Fence,
    /// It has transforms and lanes only during a turn.
    pipeline: Pipeline,
    /// The place of its only lane in the main pipeline, if it does not take them all.
    only: Option<usize>,
    /// For each lane, what fails there for the backfill. During a turn it is what fails for the job.
    failing: Vec<(Option<Backoff>, StuckKeys)>,
    /// The places, among the job's pipelines, of those that its lanes feed.
    followers: Vec<usize>,
    length: Duration,
}

impl Backfilling {
    pub(super) fn new(
        source: Box<dyn Ranged>,
        request: &BackfillRequest,
        claim: &Claim,
        pipelines: &mut [Pipeline],
    ) -> Result<Self> {
        let way = Way::new(pipelines, request.sink.as_deref())?;
        let keyed = way.keyed_sinks(pipelines, source.versions())?;
        if let Some(label) = keyed.iter().find(|label| !request.keyed_sinks.contains(label)) {
            return Err(Error::invalid(format!(
                "sink \"{label}\" has come to write by key since the backfill was asked for"
            ))
            .with_help("ask for it again"));
        }
        let mut pipeline = Pipeline::from_source(backfill::SOURCE, source, Vec::new(), Vec::new());
        let main = &pipelines[0];
        // Its dead letters are the main pipeline's, and so are replayed there.
        (pipeline.name, pipeline.generation, pipeline.is_queried) =
            (main.name.clone(), request.number, main.is_queried);
        pipeline.only_sink = way.only.map(|at| main.lanes[at].point.clone());
        // A pass without records must not make a sink write the file that stands for an empty poll.
        pipeline.is_fed_polls = true;
        let lanes = if way.only.is_some() { 1 } else { main.lanes.len() };
        let failing = (0..lanes).map(|_| Default::default()).collect();
        let (number, fence) = (request.number, claim.fence);
        Ok(Self { number, fence, pipeline, only: way.only, failing, followers: way.followers, length: SHORTEST_TURN })
    }

    pub(super) fn is_for(&self, request: &BackfillRequest, claim: &Claim) -> bool {
        self.number == request.number && self.fence == claim.fence
    }

    /// Has the next turn try everything, even what is backing off.
    pub fn hurry(&mut self) {
        self.pipeline.forget_backoffs();
        self.failing.fill_with(Default::default);
    }

    /// Gives whether all is delivered, or else the worst failure. The outer error costs the job its claim.
    pub(super) async fn take_turn(
        &mut self,
        pipelines: &mut [Pipeline],
        job: &JobContext<'_>,
        poll_is_due: impl Future<Output = ()>,
        outcome: &mut Outcome,
    ) -> Result<std::result::Result<bool, Backoff>> {
        let (state, main, turn) = (job.claim.scope.nested(&source_prefix()), &mut pipelines[0], job.stop.child_token());
        let (steps, refill) = (state.count(STEPS).await?, main.source.refill());
        main.give_contexts(job, refill).await?;
        let mut passed = PassOutcome::default();
        self.borrow(main);
        let ran = caught(async {
            passed = self.pass(job, &turn, poll_is_due).await;
            Ok(())
        })
        .await;
        let (mut failure, retry_at) =
            (self.pipeline.backoffs().max_by_key(|it| it.rank()).cloned(), self.pipeline.retry_at());
        self.give_back(main);
        ran?;
        passed.broken.take().map_or(Ok(()), Err)?;
        if let (Some(failure), Some(at)) = (&mut failure, retry_at) {
            failure.until = at;
        }
        let has_ended = !turn.is_cancelled() && !self.pipeline.source.has_more();
        if passed.has_advanced || state.count(STEPS).await? > steps {
            self.length = (self.length * 3 / 4).max(SHORTEST_TURN);
        } else if turn.is_cancelled() && !job.stop.is_cancelled() && failure.is_none() {
            self.length = self.length.saturating_mul(2);
        }

        for (at, fed) in pipelines.iter_mut().enumerate() {
            if (fed.role == Role::Letters || self.followers.contains(&at)) && !job.stop.is_cancelled() {
                fed.source.set_upstream(Upstream::Unfinished);
                passed.add(fed.run_with_loads(job).await);
                passed.broken.take().map_or(Ok(()), Err)?;
                failure = failure.or_else(|| fed.worst_backoff());
            }
        }
        (outcome.delivered, outcome.filtered) = (passed.delivered, passed.filtered);
        (outcome.dead_letters, outcome.has_advanced) = (passed.dead_letters, passed.has_advanced);
        Ok(failure.map_or(Ok(has_ended && !job.stop.is_cancelled()), Err))
    }

    async fn pass(
        &mut self,
        job: &JobContext<'_>,
        turn: &CancellationToken,
        poll_is_due: impl Future<Output = ()>,
    ) -> PassOutcome {
        let (job, length) = (JobContext { stop: turn, ..*job }, self.length);
        let mut pass = pin!(self.pipeline.run(&job));
        tokio::select! {
            biased;
            _ = async { tokio::join!(tokio::time::sleep(length), poll_is_due) } => turn.cancel(),
            passed = &mut pass => return passed,
        }
        pass.await
    }

    fn borrow(&mut self, main: &mut Pipeline) {
        self.pipeline.transforms = take(&mut main.transforms);
        self.pipeline.lanes = match self.only {
            Some(at) => vec![main.lanes.remove(at)],
            None => take(&mut main.lanes),
        };
        self.swap_failures();
    }

    fn give_back(&mut self, main: &mut Pipeline) {
        self.swap_failures();
        main.transforms = take(&mut self.pipeline.transforms);
        let at = self.only.unwrap_or(0);
        main.lanes.splice(at..at, take(&mut self.pipeline.lanes));
    }

    /// A bad record of the backfill holds up no poll, nor one of a poll the backfill.
    fn swap_failures(&mut self) {
        for (lane, (down, stuck)) in self.pipeline.lanes.iter_mut().zip(&mut self.failing) {
            swap(&mut lane.down, down);
            swap(&mut lane.stuck, stuck);
        }
    }
}
