//! Turns the wish for a file or row again into replays.
//!
//! The item is read here, between polls, so that no newer version of a row can be delivered before it.

use chrono::Utc;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Txn, keys};
use tokio_util::sync::CancellationToken;

use super::lane::Lane;
use super::pipeline::{Pipeline, Role};
use crate::connector::sink::{RedeliveryEffect, Sink};
use crate::connector::source::Afresh;
use crate::engine::claim::Claim;
use crate::engine::commits::Commits;
use crate::engine::dead_letters::writer::{DeadLetterWriter, StoppedRecord};
use crate::engine::settings::JobSettings;
use crate::state::JobState;
use crate::state::carried::{Carried, Form};
use crate::state::letters::{FailurePoint, Letter, Redelivery, Replay};

/// `is_newest`: the job has delivered nothing since that the item could overwrite.
pub fn check(pipelines: &[Pipeline], source: &str, sink: Option<&str>, is_newest: bool) -> Result<()> {
    let pipelines = &pipelines[place_of(pipelines, source)?..];
    let first: Vec<&Lane> = match sink {
        Some(sink) => vec![lane_to(pipelines, sink)?],
        None => pipelines.iter().take(1).flat_map(|pipeline| &pipeline.lanes).collect(),
    };
    for lane in first.into_iter().flat_map(|lane| downstream(pipelines, lane, true)) {
        let effect = match &lane.sink {
            Sink::ExactlyOnce(sink) => sink.redelivery(),
            Sink::Sets(_) => RedeliveryEffect::Harms("keeps no changes that it has delivered"),
            Sink::AtLeastOnce(_) => continue,
        };
        let harm = match effect {
            RedeliveryEffect::Harms(harm) => harm,
            RedeliveryEffect::ReplacesRows if !is_newest => "would take the file's rows in place of newer ones",
            RedeliveryEffect::ReplacesRows | RedeliveryEffect::Adds => continue,
        };
        let help = "name another sink with --sink, or reset the watermark to deliver all from there on again";
        return Err(Error::invalid(format!("it cannot be delivered again: \"{}\" {harm}", lane.label)).with_help(help));
    }
    Ok(())
}

/// Of the pipeline that reads `source`. Those that it feeds come after it.
fn place_of(pipelines: &[Pipeline], source: &str) -> Result<usize> {
    let place = pipelines.iter().position(|pipeline| pipeline.source_name.as_deref() == Some(source));
    place.ok_or_else(|| Error::invalid(format!("the job has no source \"{source}\"")))
}

/// The lane of the first pipeline that leads to this sink, and to no other.
pub(super) fn lane_to<'a>(pipelines: &'a [Pipeline], sink: &str) -> Result<&'a Lane> {
    let is_named = |lane: &Lane| lane.label == sink || lane.label.split_once(':').is_some_and(|(kind, _)| kind == sink);
    let leads_there =
        |lane: &&Lane| downstream(pipelines, lane, false).into_iter().filter(|end| end.delivers).all(is_named);
    pipelines.iter().take(1).flat_map(|pipeline| &pipeline.lanes).find(leads_there).ok_or_else(|| {
        Error::invalid(format!("sink \"{sink}\" cannot be delivered to alone"))
            .with_help("it is not there, follows another, or shares a transform that keeps state; leave out --sink")
    })
}

/// A lane, and all those that it feeds.
pub(super) fn downstream<'a>(pipelines: &'a [Pipeline], lane: &'a Lane, with_followers: bool) -> Vec<&'a Lane> {
    let is_fed = |pipeline: &&Pipeline| {
        let follows = with_followers && lane.followers.as_deref() == Some(&*pipeline.name);
        pipeline.role == Role::Records && (follows || (!lane.delivers && *pipeline.name == *lane.name))
    };
    let fed = pipelines.iter().filter(is_fed).flat_map(|pipeline| &pipeline.lanes);
    std::iter::once(lane).chain(fed.flat_map(|lane| downstream(pipelines, lane, with_followers))).collect()
}

/// After an error, no replay may be admitted: some may be only the start of an item.
pub async fn store_as_replays(
    job: &JobState,
    claim: &Claim,
    settings: &JobSettings,
    pipelines: &mut [Pipeline],
) -> Result<()> {
    for (key, value) in claim.scope.all(KeyRange::prefix(keys::REDELIVERIES)).await? {
        let (commits, wish) = (Commits::new(claim, CancellationToken::new()), decode::<Redelivery>(&value)?);
        let place = place_of(pipelines, &wish.source);
        let own = &mut pipelines[*place.as_ref().unwrap_or(&0)..];
        let sink = wish.sink.as_deref().map(|sink| lane_to(own, sink).map(|lane| lane.point.clone())).transpose();
        let (state, name) = (claim.scope.nested(&own[0].source_prefix).preview(), own[0].name.to_string());
        let read = match place {
            Ok(_) => own[0].source.read_afresh(&state, &wish.item).await,
            Err(error) => Err(error),
        };
        // A poll that was under way may have delivered something newer since the wish was checked.
        let is_newest = match &read {
            Ok(afresh) => afresh.is_row || job.is_newest_file(&afresh.origin).await?,
            Err(_) => false,
        };
        let read =
            read.and_then(|afresh| check(pipelines, &wish.source, wish.sink.as_deref(), is_newest).map(|()| afresh));
        let mut txn = Txn::default();
        if let Some(ids) = &wish.begun {
            txn.clear(KeyRange::new(numbered(keys::REPLAYS, ids.start), numbered(keys::REPLAYS, ids.end)));
        }
        let shared = FailurePoint { pipeline: name, sink: None };
        let mut letters = DeadLetterWriter::new(&commits, settings, shared, false);
        match sink.and_then(|sink| Ok((sink, read?))) {
            Ok((sink, mut afresh)) => {
                store(&commits, &key, wish, sink, &mut afresh, &mut txn).await?;
                for mut bad in afresh.unreadable {
                    letters.keep(StoppedRecord::unreadable(&mut bad), Some(&bad.error), &mut txn).await?;
                }
            }
            // It was there when it was asked for. A dead letter says so, and the job goes on.
            Err(error) if matches!(error.class(), Class::Invalid | Class::BadRecord | Class::NeedsPerson) => {
                let (origin, error) = (wish.item.as_str().into(), error.at("it could not be delivered again"));
                let mut bad = crate::connector::source::Unreadable {
                    origin,
                    line: None,
                    item: wish.item,
                    raw: None,
                    error,
                    result: None,
                    progress: Txn::default(),
                };
                letters.keep(StoppedRecord::unreadable(&mut bad), Some(&bad.error), &mut txn).await?;
            }
            Err(error) => return Err(error),
        }
        txn.delete(key);
        commits.commit(txn, Durability::Synced).await?;
    }
    Ok(())
}

/// Leaves the last of the replays in `txn`.
async fn store(
    commits: &Commits<'_>,
    key: &[u8],
    wish: Redelivery,
    sink: Option<String>,
    afresh: &mut Afresh,
    txn: &mut Txn,
) -> Result<()> {
    let ids = commits.reserve_letter_ids(afresh.batches.iter().map(|batch| batch.len() as u64).sum()).await?;
    let (point, at, mut id) =
        (FailurePoint { pipeline: keys::source_pipeline(&wish.source), sink }, Utc::now(), ids.start);
    txn.save(key, &Redelivery { begun: Some(ids), ..wish.clone() });
    for batch in std::mem::take(&mut afresh.batches) {
        for index in 0..batch.len() {
            let letter = Letter {
                id,
                at,
                point: point.clone(),
                key: None,
                origin: afresh.origin.to_string(),
                line: batch.line(index),
                item: wish.item.clone(),
                error: String::new(),
                help: None,
                record: Some(batch.record(index).to_json()),
                transformed: false,
                raw: None,
                file: batch.as_file_part().cloned(),
                title_lines: batch.title_lines().cloned(),
                form: Form::of(&batch, index),
                carried: Carried {
                    is_redelivered: true,
                    above: batch.above(index).cloned(),
                    mail: afresh.mail.clone(),
                    ..Carried::default()
                },
            };
            txn.save(numbered(keys::REPLAYS, id), &Replay { letter, deliver: true });
            id += 1;
        }
        if txn.size_bytes() >= 4 * Batch::TARGET_BYTES {
            commits.commit(std::mem::take(txn), Durability::Logged).await?;
        }
    }
    Ok(())
}
