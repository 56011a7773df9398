//! A merge of runs against a plain sort.

use std::collections::BTreeMap;

use tidepoll_record::DocumentBuilder;
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, Txn};

use super::merge::{Group, Merge};
use super::run::Run;
use super::stored::{self};

#[tokio::test]
async fn runs_merge_into_whole_groups_from_any_place() {
    for seed in 0..20 {
        let (mut dice, state, mut txn) = (fastrand::Rng::with_seed(seed), MemoryStore::scope(), Txn::default());
        let mut expected: BTreeMap<Vec<u8>, (String, Vec<String>)> = BTreeMap::new();
        // Late runs have blocks of a few groups.
        for number in [0, 1, 2, 9_000, 9_001, 70_000] {
            let mut documents = DocumentBuilder::default();
            for id in 0..dice.usize(..150) {
                let value = "é".repeat([0, 95, 96, 150][dice.usize(..4)]) + &dice.u8(..12).to_string();
                let (key, json) =
                    (format!(r#"{{"k":"{value}"}}"#), format!(r#"{{"id":"{number}-{id}","k":"{value}"}}"#));
                documents.push(&json);
                expected.entry(stored::order(key.as_bytes())).or_insert((key, Vec::new())).1.push(json);
            }
            let mut run = Run::default();
            documents.finish().records().for_each(|record| run.add(record, &["k".into()]));
            run.into_blocks(7, number).unwrap().into_iter().for_each(|(place, block)| txn.put(place, block));
        }
        state.commit(txn, Durability::Logged).await.unwrap();
        let lasts = [None].into_iter().chain(expected.keys().map(|order| Some(order.as_slice())));
        for (passed, last) in lasts.enumerate().step_by(3) {
            let (mut merge, mut group) = (Merge::start(&state, 7, last).await.unwrap(), Group::default());
            for (key, members) in expected.values().skip(passed) {
                assert!(merge.next(&mut group, usize::MAX).await.unwrap());
                assert_eq!((&group.key, &group.members), (key, &members.join(",")), "seed {seed}");
            }
            assert!(!merge.next(&mut group, usize::MAX).await.unwrap());
        }
    }
}
