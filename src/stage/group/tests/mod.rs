//! Merges of stored and of spilled runs against a plain sort.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidepoll_config::Names;
use tidepoll_record::{Batch, DocumentBuilder, FieldType};
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, Txn};

use super::run::SortedRun;
use super::settings::Group;
use super::shape::Shape;
use super::sorter::GroupInPass;
use super::{block, stored};
use crate::stage::gather::{Gather, Members};

fn by_k() -> Arc<Shape> {
    Arc::new(Shape::new(&Group { by: Names(vec!["k".into()]), into: None }, usize::MAX).unwrap())
}

/// By the order of each group: the value of its key, the line of its first member, and its members.
#[derive(Default)]
struct PlainGroups(BTreeMap<Vec<u8>, (String, u64, Vec<String>)>, u64);

impl PlainGroups {
    /// Makes records whose keys are short, or about as long as the part that is sorted by.
    fn batch(&mut self, dice: &mut fastrand::Rng, count: usize) -> Batch {
        let (mut documents, first) = (DocumentBuilder::default(), self.1);
        self.1 += count as u64;
        for line in first..self.1 {
            let value = "é".repeat([0, 95, 96, 150][dice.usize(..4)]) + &dice.u8(..12).to_string();
            let (key, json) = (format!(r#"{{"k":"{value}"}}"#), format!(r#"{{"id":{line},"k":"{value}"}}"#));
            documents.push(&json);
            self.0.entry(block::order(key.as_bytes())).or_insert((value, line, Vec::new())).2.push(json);
        }
        documents.finish().with_lines((first..self.1).collect())
    }

    fn documents(&self) -> Vec<String> {
        let document = |(value, _, members): &(_, _, Vec<String>)| {
            format!(r#"{{"k":"{value}","records":[{}]}}"#, members.join(","))
        };
        self.0.values().map(document).collect()
    }
}

#[tokio::test]
async fn stored_runs_merge_into_whole_groups_from_any_place() {
    for seed in 0..20 {
        let (mut dice, state, mut txn) = (fastrand::Rng::with_seed(seed), MemoryStore::scope(), Txn::default());
        let (shape, mut expected) = (by_k(), PlainGroups::default());
        // Late runs have blocks of a few groups.
        for number in [0, 1, 2, 9_000, 9_001, 70_000] {
            let (mut run, count) = (SortedRun::default(), dice.usize(..150));
            expected.batch(&mut dice, count).records().for_each(|record| run.add(&shape, record, None));
            stored::entries_of(run, 7, number).unwrap().into_iter().for_each(|(place, block)| txn.put(place, block));
        }
        state.commit(txn, Durability::Logged).await.unwrap();
        let lasts = [None].into_iter().chain(expected.0.keys().map(|order| Some(order.as_slice())));
        for (passed, last) in lasts.enumerate().step_by(3) {
            let (mut merge, mut merged) = (stored::merge(&state, 7, last).await.unwrap(), Vec::new());
            while let Some(batch) = merge.next_batch(&shape, ("a", &FieldType::Json), |_| ()).await.unwrap() {
                merged.extend(batch.records().map(|group| group.to_json()));
            }
            assert_eq!(merged, expected.documents()[passed..], "seed {seed}");
        }
    }
}

#[tokio::test]
async fn each_origin_of_a_set_is_grouped_by_itself_whatever_its_size() {
    let (mut dice, mut gathering, mut expected) =
        (fastrand::Rng::with_seed(1), GroupInPass(by_k()).begin(), Vec::new());
    for (origin, batches, count) in [("small", 2, 5), ("several runs", 16, 3000), ("last", 1, 1)] {
        let mut plain = PlainGroups::default();
        for _ in 0..batches {
            let batch = Arc::new(plain.batch(&mut dice, count));
            let picked = (0..count).map(|index| (index, batch.line(index))).collect();
            gathering.add(Members { batch, origin: origin.into(), picked }).await.unwrap();
        }
        let lines = plain.0.values().map(|(_, line, _)| Some(*line));
        expected.extend(lines.zip(plain.documents()).map(|(line, json)| (origin.to_owned(), line, json)));
    }
    let (mut results, mut merged) = (gathering.finish().await.unwrap(), Vec::new());
    while let Some(next) = results.next().await.unwrap() {
        let group = |index| (next.origin.to_string(), next.batch.line(index), next.batch.record(index).to_json());
        merged.extend((0..next.keys.len()).map(group));
    }
    assert!(merged == expected);
}
