//! Runs the real engine on a fake clock, source, sinks and store, under faults that a seed chooses.
//!
//! A crash here can also throw away all that was not synced, which `kill -9` cannot. To run one seed
//! again, set `TIDEPOLL_SEED`; to run more than usual, set `TIDEPOLL_SEEDS`.

mod end_of_file;
mod named_source;
mod run;
mod sinks;
mod source;
mod stages;
mod store;
mod takeover;
mod two_sources;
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

/// A situation that takes hundreds of seeds may fall just outside them after any change to the engine.
const SPARE_SEEDS: u64 = 2400;
const SPARE_ROUND: u64 = 100;

/// Runs the seeds, and spare ones until every situation has come about, but for those that `cannot`.
fn run_seeds(world_of: fn(u64) -> Arc<World>, cannot: &[&str]) {
    if let Some(seed) = number("TIDEPOLL_SEED") {
        return run::simulate_in(&world_of(seed)).0.unwrap_or_else(|fault| panic!("{fault}"));
    }
    let seeds = number("TIDEPOLL_SEEDS").unwrap_or(600);
    let mut missed: BTreeSet<_> = world::MARKS.iter().filter(|mark| !cannot.contains(mark)).collect();
    let spare = (seeds..seeds + SPARE_SEEDS).step_by(SPARE_ROUND as usize).map(|first| first..first + SPARE_ROUND);
    for round in std::iter::once(0..seeds).chain(spare) {
        let every_other = |first: u64| {
            let mut reached = BTreeSet::new();
            for seed in (first..round.end).step_by(2) {
                let (verdict, marks) = run::simulate_in(&world_of(seed));
                verdict.unwrap_or_else(|fault| panic!("TIDEPOLL_SEED={seed}: {fault}"));
                reached.extend(marks);
            }
            reached
        };
        let reached = std::thread::scope(|threads| {
            let odd = threads.spawn(|| every_other(round.start + 1));
            &every_other(round.start) | &odd.join().unwrap()
        });
        missed.retain(|mark| !reached.contains(*mark));
        if missed.is_empty() {
            return;
        }
    }
    panic!("these never came about: {missed:?}");
}

#[test]
fn no_seed_loses_repeats_or_reorders_a_record() {
    run_seeds(|seed| World::new(seed, None), &[]);
}

#[test]
fn a_followers_keys_outlast_a_loss_of_power_and_a_reset() {
    for seed in [23_759, 122_222] {
        run::simulate(seed, None).0.unwrap();
    }
}

#[test]
fn no_seed_makes_a_group_lose_or_repeat_a_record() {
    run_seeds(World::with_group, &[]);
}

#[test]
fn no_seed_makes_two_sources_of_one_stage_lose_repeat_or_reorder_a_record() {
    run_seeds(|seed| World::with_two_sources(seed, true), &[]);
}

#[test]
fn no_seed_makes_two_sources_of_the_same_sinks_lose_repeat_or_reorder_a_record() {
    run_seeds(|seed| World::with_two_sources(seed, false), &[]);
}

/// A replay fails again, and its process is killed before the replay is removed. Both tries then come in one batch.
#[test]
fn dedupe_drops_no_dead_letter_for_an_earlier_try_of_it() {
    run::simulate_in(&World::with_two_sources(18120, false)).0.unwrap_or_else(|fault| panic!("{fault}"));
}

#[test]
fn no_seed_makes_a_window_lose_or_repeat_a_record() {
    let need_other_records = [
        "a dead letter was replayed",
        "a record was parked",
        "a reply refused a part of a request",
        "a follower got a reply",
        "a file was full in the middle of a record's outputs",
    ];
    run_seeds(World::with_windows, &need_other_records);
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
