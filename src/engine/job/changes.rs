//! Squares the state with a job file that has changed since the last poll, so that nothing in it is stranded.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::pipeline::{Pipeline, Role};
use super::shared_sinks;
use super::sink_names::unused;
use crate::engine::claim::Claim;
use crate::engine::exactly_once::intent::Intent;
use crate::stage::HELD_RECORDS;
use crate::stage::stored::{StoredStage, scope_names};
use crate::state::source::{MAIN_SOURCE, NamedSource};
use crate::state::{JobState, queue};

/// Gives each sink the name that its dead letters are kept under. Where one sink has gone and one has
/// come, someone has fixed its target, and the dead letters are meant for the new one.
pub async fn name_points(scope: &Scope, pipelines: &mut [Pipeline]) -> Result<()> {
    let stored: Vec<(String, String)> = scope.load(keys::POINTS).await?.unwrap_or_default();
    let of_records = pipelines.iter_mut().filter(|pipeline| pipeline.role == Role::Records);
    let mut lanes = shared_sinks::first_lanes(of_records);
    let point_of = |sink: &str| stored.iter().find(|(name, _)| name == sink).map(|(_, point)| point.clone());
    let gone: Vec<_> = stored.iter().filter(|(name, _)| lanes.iter().all(|lane| lane.name != *name)).collect();
    let new = lanes.iter().filter(|lane| point_of(&lane.name).is_none()).count();
    for lane in &mut lanes {
        lane.point = point_of(&lane.name).unwrap_or_else(|| match gone.as_slice() {
            [(_, point)] if new == 1 => point.clone(),
            _ => unused(&lane.name, |name| stored.iter().any(|(_, taken)| taken == name)),
        });
    }
    let present: Vec<_> = lanes.iter().map(|lane| (lane.name.clone(), lane.point.clone())).collect();
    let mut txn = Txn::default();
    if present != stored {
        txn.save(keys::POINTS, &present);
    }
    scope.commit(txn, Durability::Logged).await
}

/// An intent of a sink that the job no longer has where it was cannot be recovered before the source is
/// read. Its records are read again, so its progress must never be applied.
pub async fn disown_intents(scope: &Scope, pipelines: &mut [Pipeline]) -> Result<()> {
    let mut txn = Txn::default();
    for (key, value) in scope.all(KeyRange::prefix(keys::INTENTS)).await? {
        let (sink, intent) = (String::from_utf8_lossy(&key[keys::INTENTS.len()..]), decode::<Intent>(&value)?);
        let pipeline = pipelines.iter().find(|pipeline| *pipeline.name == *intent.pipeline);
        let is_in_place = pipeline.is_some_and(|pipeline| pipeline.lanes.iter().any(|lane| lane.name == sink));
        if !is_in_place && !intent.progress.is_empty() {
            tracing::warn!("sink \"{sink}\" was changed in mid-commit, so that commit's records are delivered again");
            txn.save(key.clone(), &Intent { progress: Txn::default(), ..intent });
        }
    }
    scope.commit(txn, Durability::Logged).await
}

/// The refusal to go on with a named source whose state is that of another. Stores the fingerprint of one that is new.
pub async fn changed_source(job: &JobState, claim: &Claim, pipelines: &mut [Pipeline]) -> Result<Option<Error>> {
    let mut txn = Txn::default();
    for pipeline in pipelines {
        let Some(name) = pipeline.source_name.as_deref().filter(|name| *name != MAIN_SOURCE) else { continue };
        let fingerprint = pipeline.source.fingerprint();
        let Some(stored) = NamedSource::load(&claim.scope, name).await? else {
            NamedSource { generation: 0, fingerprint }.save(name, &mut txn);
            continue;
        };
        if let Err(error) = job.source(name).check(stored.fingerprint.as_deref(), fingerprint.as_deref()) {
            return Ok(Some(error.at_public(format!("source \"{name}\""))));
        }
    }
    claim.scope.commit(txn, Durability::Logged).await.map(|()| None)
}

/// A queue must not keep its messages for a named source that the job no longer has.
pub async fn end_lost_subscriptions(job: &JobState, claim: &Claim, pipelines: &mut [Pipeline]) -> Result<()> {
    let (root, mut txn) = (claim.scope.shared(), Txn::default());
    for source in queue::subscribed_sources(&root, job.name()).await? {
        if pipelines.iter().all(|pipeline| pipeline.source_name.as_deref() != Some(&*source)) {
            queue::move_subscription(&root, &queue::subscriber(job.name(), &source), None, &mut txn).await?;
        }
    }
    root.commit(txn, Durability::Logged).await
}

/// The refusal to go on while records are held for a stateful stage, or for followers, that the job no longer has.
pub async fn stranded_stage(
    claim: &Claim,
    pipelines: &mut [Pipeline],
    kinds: &[&dyn StoredStage],
) -> Result<Option<Error>> {
    for name in scope_names(&claim.scope).await? {
        if pipelines.iter().any(|pipeline| *pipeline.name == *name) {
            continue;
        }
        let state = claim.scope.nested(&keys::sink(&name));
        if !state.scan(&KeyRange::prefix(HELD_RECORDS), 1).await?.is_empty() {
            let error = Error::needs_person(format!("records wait for \"{name}\", which the job no longer has"));
            return Ok(Some(
                error.with_help("put that transform or sink back as it was, until they have been delivered"),
            ));
        }
        for kind in kinds {
            if kind.has_open_windows(&state, claim.fence.generation).await? {
                let error =
                    Error::needs_person(format!("windows are open for \"{name}\", which the job no longer has"));
                return Ok(Some(
                    error.with_help("put that transform back, or drop them with `tidepoll watermark reset`"),
                ));
            }
        }
    }
    Ok(None)
}
