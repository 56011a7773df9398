use std::sync::Arc;

use super::send_queue::{Batching, SendQueue, Serial, Slot};
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};
use crate::engine::pass::tests::records_at;

/// One record for each letter, which is its ordering key.
fn queue(is_ordered: bool, keys: &str, batch_size: usize) -> SendQueue {
    let (item, records) = records_at(0..keys.len() as u64);
    let sink_record =
        |(input, key): (usize, u8)| SinkRecord { input, output: Some(input), part: 0, key: Some(key.into()) };
    let (batch, sink_records, faults) =
        (Arc::clone(&records.batch), keys.bytes().enumerate().map(sink_record).collect(), Default::default());
    let work = Arc::new(SinkBatch {
        item,
        records,
        batch,
        sink_records,
        end: keys.len(),
        is_early_part: false,
        left_out: Vec::new(),
        has_repeats: false,
        dropped: Vec::new(),
        steps: Vec::new(),
        reached: None,
        lineage: Default::default(),
        faults,
        masks: Default::default(),
        is_followed: false,
        withdrawn: Default::default(),
        blockers: Default::default(),
    });
    let (mut queue, batching) = (SendQueue::new(is_ordered), Batching { limit: batch_size, earlier_request: None });
    (0..keys.len()).for_each(|index| queue.push(Slot { work: Arc::clone(&work), index, key: 0, batching }));
    queue
}

fn take(queue: &mut SendQueue) -> Vec<Serial> {
    queue.take(|_, _| true)
}

#[test]
fn a_key_has_one_request_under_way_and_holds_no_other_key_back() {
    let mut queue = queue(true, "aab", 1);
    assert_eq!([take(&mut queue), take(&mut queue), take(&mut queue)], [vec![0], vec![2], vec![]]);
    queue.resolve(2);
    assert_eq!((queue.next_ready(), queue.first_unresolved()), (None, Some(0)));
    queue.resolve(0);
    assert_eq!((take(&mut queue), queue.first_unresolved()), (vec![1], Some(1)));
    queue.resolve(1);
    assert_eq!((queue.first_unresolved(), queue.waiting()), (None, 0));
}

#[test]
fn without_order_nothing_waits() {
    let mut queue = queue(false, "aaa", 2);
    assert_eq!([take(&mut queue), take(&mut queue)], [vec![0, 1], vec![2]]);
}

#[test]
fn a_request_ends_before_a_record_that_does_not_fit_and_never_skips_it() {
    let mut queue = queue(true, "aaab", 4);
    assert_eq!(queue.take(|serial, _| serial != 1), [0, 3]);
}

#[test]
fn a_refused_request_goes_again_in_halves_before_what_followed_it() {
    let mut queue = queue(true, "aaaaa", 4);
    let refused = take(&mut queue);
    queue.put_back(&refused, 2);
    for expected in [vec![0, 1], vec![2, 3], vec![4]] {
        assert_eq!(take(&mut queue), expected);
        expected.into_iter().for_each(|serial| drop(queue.resolve(serial)));
    }
}

#[test]
fn a_target_that_judges_each_record_gets_one_of_a_key_at_a_time() {
    let mut queue = queue(true, "aabc", 4).with_one_of_each_key(true);
    assert_eq!(take(&mut queue), [0, 2, 3]);
    queue.resolve(0);
    assert_eq!(take(&mut queue), [1]);
}
