//! Runs the real engine on a fake clock, source, sinks and store, under faults that a seed chooses.
//!
//! A crash here can also throw away all that was not synced, which `kill -9` cannot. To run one seed
//! again, set `TIDEPOLL_SEED`; to run more than usual, set `TIDEPOLL_SEEDS`.

mod run;
mod sinks;
mod source;
mod stages;
mod store;
mod takeover;
mod verdict;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;

use tidepoll_base::error::Class;
use tidepoll_store::{Durability, Scope, Txn};
use world::{Link, Sabotage, World};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

#[test]
fn no_seed_loses_repeats_or_reorders_a_record() {
    if let Some(seed) = number("TIDEPOLL_SEED") {
        return run::simulate(seed, None).0.unwrap();
    }
    let seeds = number("TIDEPOLL_SEEDS").unwrap_or(3000);
    let every_other = |first: u64| {
        let mut reached = BTreeSet::new();
        for seed in (first..seeds).step_by(2) {
            let (verdict, marks) = run::simulate(seed, None);
            verdict.unwrap_or_else(|fault| panic!("TIDEPOLL_SEED={seed}: {fault}"));
            reached.extend(marks);
        }
        reached
    };
    let reached = std::thread::scope(|threads| {
        let odd = threads.spawn(|| every_other(1));
        &every_other(0) | &odd.join().unwrap()
    });
    assert_eq!(reached, world::MARKS.into(), "some situation never came about");
}

#[test]
fn a_followers_keys_outlast_a_loss_of_power_and_a_reset() {
    for seed in [23_759, 122_222] {
        run::simulate(seed, None).0.unwrap();
    }
}

#[test]
fn no_seed_makes_a_stateful_stage_lose_or_repeat_a_record() {
    let seeds = number("TIDEPOLL_SEED").map_or(0..number("TIDEPOLL_SEEDS").unwrap_or(60), |seed| seed..seed + 1);
    for seed in seeds {
        run::simulate_in(&World::with_stages(seed)).0.unwrap_or_else(|fault| panic!("TIDEPOLL_SEED={seed}: {fault}"));
    }
}

#[tokio::test(start_paused = true)]
async fn no_commit_follows_one_whose_outcome_is_unknown() {
    let is_shaky = |world: &Arc<World>| world.scenario.is_clustered && world.scenario.faults > 0;
    let world = (0..).map(|seed| World::new(seed, None)).find(is_shaky).unwrap();
    let link = Link { world: Arc::clone(&world), frozen: tokio::sync::watch::channel(false).1 };
    let scope = Scope::root(Arc::new(store::FakeStore { link, disk: Arc::default() })).guarded(b"fence", None);
    while scope.nested(b"source/").commit(Txn::default(), Durability::Synced).await.is_ok() {}
    world.facts().is_calm = true;
    assert_eq!(scope.commit(Txn::default(), Durability::Synced).await.unwrap_err().class(), Class::Superseded);
}

fn is_caught(sabotage: Sabotage) -> bool {
    (0..1000).any(|seed| run::simulate(seed, Some(sabotage)).0.is_err())
}

#[test]
fn a_missing_sync_is_caught() {
    assert!(is_caught(Sabotage::NoSync));
}

#[test]
fn a_watermark_moved_before_the_acknowledgement_is_caught() {
    assert!(is_caught(Sabotage::EarlyWatermark));
}

#[test]
fn an_ignored_fence_is_caught() {
    assert!(is_caught(Sabotage::NoFence));
}
