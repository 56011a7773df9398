//! What a second source keeps to itself, shown without faults: its idempotency keys, its reset, its fingerprint and its steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Txn, keys};
use tokio_util::sync::CancellationToken;

use super::source::FakeSource;
use super::world::{Link, SOURCES, SinkKind, World};
use super::{run, sinks, stages};
use crate::engine::{Job, JobSettings, Lane, Pipeline};
use crate::state::{JobState, State};

/// A calm world with one file, and so many sinks that take requests.
async fn five_records(sinks: usize) -> (Arc<World>, Link, State) {
    let fits =
        |world: &Arc<World>| world.scenario.has_resets && world.scenario.sinks == vec![SinkKind::Requests(1); sinks];
    let world = (0..).map(|seed| World::new(seed, None)).find(fits).unwrap();
    world.facts().is_calm = true;
    world.facts().is_mended = true;
    world.facts().files.push(0..5);
    let link = Link { world: Arc::clone(&world), frozen: tokio::sync::watch::channel(false).1 };
    let state = State::on(Arc::new(MemoryStore::default()), false).await.unwrap();
    (world, link, state)
}

/// Both sources read the same five records, for one sink that takes requests.
async fn same_records_twice() -> (Arc<World>, Job, JobState) {
    let (world, link, state) = five_records(1).await;
    let pipelines = SOURCES.map(|name| {
        let lane = Lane::new("sink".into(), Vec::new(), sinks::build(link.clone(), 0));
        Pipeline::from_source(name, Box::new(FakeSource::new(link.clone(), 0)), Vec::new(), vec![lane])
    });
    let job = Job::new(run::settings(&world.scenario), pipelines.into(), &state);
    (world, job, state.job("job"))
}

#[tokio::test(start_paused = true)]
async fn a_reset_reads_one_source_again_and_each_reading_has_keys_of_its_own() {
    let (world, mut job, state) = same_records_twice().await;
    let stop = CancellationToken::new();
    assert_eq!(job.drain(&stop).await.delivered, 10);
    for source in SOURCES {
        state.source(source).reset(Txn::default(), Some("numbers".into()), "a test", "start").await.unwrap();
        assert_eq!(job.drain(&stop).await.delivered, 5);
        assert_eq!(state.source(source).resets().await.unwrap().len(), 1);
    }
    assert_eq!(world.facts().targets[0].got.iter().map(|(_, key)| *key).collect::<BTreeSet<_>>().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_source_is_not_read_from_the_watermark_of_another() {
    let (world, mut job, state) = same_records_twice().await;
    state.source(SOURCES[1]).reset(Txn::default(), Some("letters".into()), "a test", "start").await.unwrap();
    let error = job.drain(&CancellationToken::new()).await.error.unwrap();
    assert_eq!(error.message(), "source \"second\": its state belongs to letters, but its source is now numbers");
    assert_eq!(world.facts().targets[0].got, []);
}

#[tokio::test(start_paused = true)]
async fn a_step_of_a_second_table_reads_from_an_outbox_and_forgets_its_keys_with_that_source_alone() {
    let (world, link, state) = five_records(2).await;
    let pipelines = SOURCES.map(|name| {
        let lanes = (0..2).map(|n| Lane::new(format!("sink {n}"), Vec::new(), sinks::build(link.clone(), n)));
        let step = stages::dedupe(&format!("dedupe {name}"));
        Pipeline::from_source(name, Box::new(FakeSource::new(link.clone(), 0)), vec![step], lanes.collect())
    });
    let settings = JobSettings { reads_files: false, ..run::settings(&world.scenario) };
    let (mut job, state, stop) =
        (Job::new(settings, pipelines.into(), &state), state.job("job"), CancellationToken::new());
    assert_eq!(job.drain(&stop).await.delivered, 10);
    assert!(state.scope().get(&keys::named(keys::LANDED, "input of dedupe second")).await.unwrap().is_some());
    for source in SOURCES {
        state.source(source).reset(Txn::default(), Some("numbers".into()), "a test", "start").await.unwrap();
        assert_eq!(job.drain(&stop).await.delivered, 5);
    }
}
