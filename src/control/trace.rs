//! Follows a traced record through the stages that stored it, to the sinks of its results.

use std::collections::{BTreeMap, VecDeque};

use tidepoll_base::error::Result;
use tidepoll_store::keys;

use crate::catalog::STORED_STAGES;
use crate::stage::stored::Standing;
use crate::state::JobState;
use crate::state::blockers::Blocker;
use crate::state::history::{RecordOutcome, ResultTrace, Traced, Via};
use crate::state::job::Report;
use crate::state::results::{Destination, Place};

/// Hopping windows that feed more hopping windows have very many results. Beyond this many, the outcome is unknown.
const MAX_FOLLOWED: usize = 1000;

/// As `JobState::traces`, with what happened behind those stages.
pub async fn traces(job: &JobState, value: &str, oldest: u64, limit: usize) -> Result<Vec<Traced>> {
    let generation = job.fence().await?.unwrap_or_default().generation;
    let follower = Follower { job, generation, days: job.traced_days(oldest).await? };
    let mut found = Vec::new();
    for (mut traced, stored) in job.traces(value, oldest, limit).await? {
        let (mut stored, mut followed) = (VecDeque::from(stored), 0);
        while let Some((stage, destination)) = stored.pop_front() {
            followed += 1;
            if followed > MAX_FOLLOWED {
                traced.outcome = traced.outcome.max(RecordOutcome::Unknown);
                break;
            }
            stored.extend(follower.follow(stage, &destination, &mut traced).await?);
        }
        found.push(traced);
    }
    Ok(found)
}

/// The records with this value at which the job is held up. Their time is the start of the last try that was stored, but never
/// before one of the job's `earlier` lines: that poll may have read the record whose result it then failed to deliver.
pub async fn blockers(job: &JobState, value: &str, earlier: &[Traced]) -> Result<Vec<Traced>> {
    let report: Report = job.scope().load(keys::REPORT).await?.unwrap_or_default();
    let (Some(at), Some(_)) = (report.last_poll, &report.trouble) else { return Ok(Vec::new()) };
    let at = earlier.iter().map(|traced| traced.at).fold(at, Ord::max);
    let hash = Blocker::hash(value);
    let mut found: Vec<Blocker> = report.blockers.into_iter().filter(|it| it.hashes.contains(&hash)).collect();
    // Several sinks may be held up at one record.
    found.dedup();
    let traced = |Blocker { origin, stage, line, is_delete, is_outage, .. }: Blocker| Traced {
        job: job.name().to_owned(),
        at,
        origin,
        stage,
        line,
        outcome: if is_outage { RecordOutcome::Retrying } else { RecordOutcome::Blocked },
        deleted: is_delete,
        sinks: Vec::new(),
        via: Vec::new(),
    };
    Ok(found.into_iter().map(traced).collect())
}

struct Follower<'a> {
    job: &'a JobState,
    generation: u64,
    days: Vec<u64>,
}

impl Follower<'_> {
    /// Adds to `traced` what became of the results at `destination`. Gives the stages that have stored those in turn.
    async fn follow(
        &self,
        stage: String,
        destination: &Destination,
        traced: &mut Traced,
    ) -> Result<Vec<(String, Destination)>> {
        // First, so that a result which comes out meanwhile is not missed by both.
        let Standing { outcome, mut edges } = self.standing(&stage, destination).await?;
        let is_session = matches!(destination.place, Place::Session { .. });
        // By the result's end. A replay takes the place of its dead letter.
        let (mut outcomes, mut later) = (BTreeMap::new(), Vec::new());
        for ResultTrace { id, trace, .. } in self.job.result_traces(&stage, destination, &self.days).await? {
            let was_delivered = outcomes.get(&id.end) == Some(&RecordOutcome::Delivered);
            outcomes.insert(
                id.end,
                if was_delivered { trace.outcome.max(RecordOutcome::Delivered) } else { trace.outcome },
            );
            edges = is_session.then_some((id.start, id.end));
            later.extend(trace.stored);
            for sink in trace.sinks {
                if !traced.sinks.contains(&sink) {
                    traced.sinks.push(sink);
                }
            }
        }
        let is_last = |end: &i64| is_session || destination.ends().is_some_and(|ends| end == ends.end());
        let unfinished = (!outcomes.keys().any(is_last)).then_some(outcome);
        traced.outcome = outcomes.into_values().chain(unfinished).fold(traced.outcome, Ord::max);
        let window = edges.or(destination.edges()).map(|(start, end)| [start, end].map(|edge| destination.spell(edge)));
        let via = Via { stage, window };
        if !traced.via.contains(&via) {
            traced.via.push(via);
        }
        Ok(later)
    }

    async fn standing(&self, stage: &str, destination: &Destination) -> Result<Standing> {
        let state = self.job.scope().nested(&keys::sink(stage));
        for kind in STORED_STAGES {
            if let Some(standing) = kind.standing(&state, self.generation, destination).await? {
                return Ok(standing);
            }
        }
        Ok(Standing { outcome: RecordOutcome::Unknown, edges: None })
    }
}
