//! Holds what the sinks have at the end against the promises.

use std::collections::{BTreeMap, BTreeSet};

use tidepoll_config::OnError;
use tidepoll_store::KeyRange;
use tidepoll_store::codec::decode;

use super::sinks::log_of;
use super::source::key_of;
use super::world::{Item, SinkKind, World};
use crate::state::State;

pub async fn judge(world: &World, state: &State) -> Result<(), String> {
    if let Some(fault) = world.facts().faults.pop() {
        return Err(fault);
    }
    // What could not be read stays a dead letter, as "round id".
    let job = state.job("job");
    let letters: Vec<String> =
        job.letters(0, 1000).await.unwrap().into_iter().filter_map(|letter| letter.raw).collect();
    let unreadable: BTreeSet<&String> = letters.iter().collect();
    if unreadable.len() != letters.len() || job.stored().await.unwrap().dead_letters != letters.len() as u64 {
        return Err(format!("dead letters are repeated or miscounted: {letters:?}"));
    }
    let marks: [&[u8]; 5] =
        [b"marks/source second\xfes", b"source-marks/n", b"source-marks/s", b"marks/followers", b"marks/group 1\xfes"];
    for left in ["parked", "hold/", "intent/", "replay/"].map(str::as_bytes).into_iter().chain(marks) {
        if let Some((key, _)) = job.scope().scan(&KeyRange::prefix(left), 1).await.unwrap().pop() {
            return Err(format!("the state still holds {}", key.escape_ascii()));
        }
    }
    let wanted: BTreeSet<Item> = (0..world.records())
        .filter(|id| !unreadable.contains(&format!("{} {id}", world.round_of(*id))))
        .flat_map(|id| {
            (0..world.parts(id)).map(move |part| Item { round: world.round_of(id), id, part, key: key_of(id) })
        })
        .collect();
    for sink in 0..world.scenario.sinks.len() {
        let mut got = std::mem::take(&mut world.facts().targets[sink].got);
        for (_, items) in state.root().all(KeyRange::prefix(log_of(sink)).after(&log_of(sink))).await.unwrap() {
            got.extend(decode::<Vec<Item>>(&items).unwrap().into_iter().map(|item| (item, 0)));
        }
        let shown: Vec<String> =
            got.iter().map(|(item, _)| format!("{}:{}.{}", item.round, item.id, item.part)).collect();
        judge_sink(world, sink, &got, &wanted)
            .map_err(|fault| format!("sink {sink}: {fault}\nit got {}", shown.join(" ")))?;
    }
    Ok(())
}

fn judge_sink(world: &World, sink: usize, got: &[(Item, u128)], wanted: &BTreeSet<Item>) -> Result<(), String> {
    let scenario = &world.scenario;
    let batch_size = scenario.sinks[sink].batch_size();
    let skips_bad_records = scenario.on_error == OnError::DeadLetter && scenario.has_bad_records;
    let keeps_order = |kind: SinkKind| match kind {
        SinkKind::Verdicts(_) if scenario.has_bad_records => false,
        kind => !skips_bad_records && (kind.batch_size().is_none() || scenario.concurrency == 1),
    };
    let leader = scenario.sinks[if scenario.is_follower(sink) { 0 } else { sink }];
    let is_ordered = scenario.is_keyed || (keeps_order(scenario.sinks[sink]) && keeps_order(leader));
    let (mut keys, mut latest, mut repeats) = (BTreeMap::new(), BTreeMap::new(), 0);
    for &(item, key) in got {
        match keys.insert(item, key) {
            Some(_) if batch_size.is_none() => return Err(format!("{item:?} was repeated")),
            // A record that is parked in between comes back as a replay, under another key.
            Some(earlier) if earlier != key && !skips_bad_records => {
                return Err(format!("{item:?} was repeated under another key"));
            }
            Some(_) => repeats += 1,
            // A record that cannot be read has no key to hold back.
            None if is_ordered && !(skips_bad_records && item.id % 23 == 9) => {
                let line = (world.source_of(item.id), item.round, scenario.is_keyed.then_some(item.key));
                if let Some(later) = latest.insert(line, item).filter(|&before| before > item) {
                    return Err(format!("{item:?} was overtaken by {later:?}"));
                }
            }
            None => {}
        }
    }
    if let Some(lost) = wanted.iter().find(|item| !keys.contains_key(item)) {
        return Err(format!("{lost:?} was lost"));
    }
    if let Some(extra) = keys.keys().find(|item| item.round == world.round_of(item.id) && !wanted.contains(item)) {
        return Err(format!("{extra:?} is both delivered and a dead letter"));
    }
    let Some(batch_size) = batch_size else { return Ok(()) };
    if keys.values().collect::<BTreeSet<_>>().len() != keys.len() {
        return Err("two records share an idempotency key".to_owned());
    }
    if repeats > 0 {
        world.mark("a request was repeated");
    }
    // A reset refuses to record what was in flight, and a replayed record is then sent again.
    let facts = world.facts();
    let allowed = facts.targets[sink].unanswered + facts.kills * scenario.concurrency * batch_size;
    if repeats > allowed && !scenario.loses_power && !scenario.is_clustered && !scenario.has_resets {
        return Err(format!("{repeats} repeats, but only {allowed} records were ever in flight at a fault"));
    }
    Ok(())
}
