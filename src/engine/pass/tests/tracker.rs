use std::collections::BTreeMap;
use std::sync::Arc;

use tidepoll_store::{Txn, keys};

use super::records_at;
use crate::engine::pass::tracker::{Counted, LaneIndex, Tracked, Tracker};

const FAST: LaneIndex = LaneIndex(0);
const SLOW: LaneIndex = LaneIndex(1);

/// With the places 0 to 10, in two items.
fn tracker(lanes: usize) -> Tracker {
    let mut tracker = Tracker::new(lanes, b"marks/", Counted { delivered: true, filtered: true });
    for places in [0..4, 4..10] {
        let item = records_at(places).0;
        tracker.push(Tracked { item, prefix: Arc::default(), changes: BTreeMap::new(), spent_marks: None });
    }
    tracker
}

/// The watermark that a transaction sets, and how many records it counts.
fn progress(txn: &Txn) -> Option<(&str, i64)> {
    Some((str::from_utf8(txn.value(keys::WATERMARK)?).unwrap(), txn.added(keys::DELIVERED)))
}

#[test]
fn progress_follows_the_slowest_lane_into_the_middle_of_an_item() {
    let mut tracker = tracker(2);
    tracker.set_done(FAST, 10);
    assert_eq!(progress(&tracker.take_durable()), None);
    tracker.set_done(SLOW, 6);
    assert_eq!(progress(&tracker.take_durable()), Some(("6", 6)));
    tracker.set_done(SLOW, 10);
    assert_eq!(progress(&tracker.take_durable()), Some(("10", 4)));
}

#[test]
fn what_is_written_counts_only_once_it_is_durable() {
    let mut tracker = tracker(1);
    tracker.set_written(FAST, 7);
    assert_eq!((progress(&tracker.take_durable()), tracker.safe()), (None, 0));
    assert!(tracker.bytes_held_by(FAST) > 0);
    tracker.set_durable(FAST);
    assert_eq!(progress(&tracker.take_durable()), Some(("7", 7)));
}

#[test]
fn a_lane_that_has_written_on_gives_progress_up_to_its_own_commit() {
    let mut tracker = tracker(2);
    tracker.set_written(SLOW, 3);
    tracker.set_durable(SLOW);
    tracker.set_written(SLOW, 10);
    tracker.set_written(FAST, 10);
    tracker.set_durable(FAST);
    assert_eq!(progress(&tracker.take_durable()), Some(("3", 3)));
}

#[test]
fn progress_never_passes_a_gap_or_what_a_failed_lane_had_not_committed() {
    let mut with_gap = tracker(1);
    with_gap.set_gap(5);
    with_gap.set_done(FAST, 10);
    assert_eq!(progress(&with_gap.take_durable()), Some(("5", 5)));

    let mut failed = tracker(2);
    failed.set_done(FAST, 10);
    failed.set_written(SLOW, 8);
    failed.set_failed(SLOW);
    assert_eq!((progress(&failed.take_durable()), failed.durable()), (None, 0));
}

#[test]
fn progress_does_not_stop_inside_what_one_lane_needs_whole() {
    let mut tracker = tracker(2);
    tracker.keep_together(0, u64::MAX);
    tracker.keep_together(0, 10);
    tracker.set_written(FAST, 10);
    tracker.set_durable(FAST);
    tracker.set_done(SLOW, 6);
    assert_eq!(progress(&tracker.take_durable()), None);
    tracker.set_done(SLOW, 10);
    assert_eq!(progress(&tracker.take_durable()), Some(("10", 10)));
}
