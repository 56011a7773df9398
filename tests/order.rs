//! `concurrency` and `ordering_key`, as an HTTP endpoint sees them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use crate::support::*;

const KEYED: &str = "concurrency = 8\nordering_key = \"entity\"\n[retry]\nbackoff = \"2ms\"\nmax_backoff = \"20ms\"\n";
const KEEP_GOING: &str = "on_error = \"dead-letter\"";

fn updates(ids: Range<i64>, entities: i64) -> String {
    ids.fold("id,entity\n".to_owned(), |text, id| text + &format!("{id},e{}\n", id % entities))
}

/// Each of `0..count` arrived, none after a later one of its entity, and at most `repeats` again.
#[track_caller]
fn assert_ordered(records: &[Value], count: i64, repeats: usize) {
    let (mut ids, mut latest) = (ids(records), HashMap::new());
    for (record, id) in records.iter().zip(&ids) {
        let before = latest.insert(record["entity"].as_str(), *id);
        assert!(before <= Some(*id), "{record} came after {before:?}");
    }
    ids.sort_unstable();
    ids.dedup();
    assert!(ids.iter().copied().eq(0..count), "{} of {count} arrived", ids.len());
    assert!(records.len() - ids.len() <= repeats, "{} were repeated", records.len() - ids.len());
}

fn refuse(receiver: &Receiver, ids: &'static [i64]) {
    let holds = |request: &Request| ids.iter().any(|id| request.body.contains(&format!("\"id\":\"{id}\"")));
    receiver.answer(move |request| Reply::status(if holds(request) { 422 } else { 200 }));
}

#[test]
fn keys_run_side_by_side_up_to_the_limit_and_stay_in_order_through_failures() {
    for batch_size in ["batch_size = 1", "batch_size = 7"] {
        let (site, receiver) = (Site::new(), Receiver::start());
        let (dice, running) = (Mutex::new(fastrand::Rng::with_seed(7)), AtomicUsize::new(0));
        let peak = Arc::new(AtomicUsize::new(0));
        let noted = Arc::clone(&peak);
        receiver.answer(move |_| {
            noted.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            let roll = dice.lock().u64(..10);
            std::thread::sleep(Duration::from_millis(roll));
            running.fetch_sub(1, SeqCst);
            Reply::status(if roll == 9 { 500 } else { 200 })
        });
        site.put("in/a.csv", updates(0..600, 97));
        site.job(&[KEYED, "attempts = 20", FROM_FOLDER, &receiver.sink(), batch_size]);
        site.once();
        assert_ordered(&receiver.records(), 600, 0);
        assert!((2..=8).contains(&peak.load(SeqCst)), "{peak:?} at once with {batch_size}");
    }
}

#[test]
fn a_stuck_key_holds_back_itself_and_the_watermark_across_files_and_runs() {
    for batch_size in ["batch_size = 1", "batch_size = 7"] {
        let (site, receiver) = (Site::new(), Receiver::start());
        refuse(&receiver, &[13]);
        site.job(&[KEYED, FROM_FOLDER, "after = \"delete\"", &receiver.sink(), batch_size]);
        for (file, range) in [("in/a.csv", 0..100), ("in/b.csv", 100..200)] {
            site.put(file, updates(range.clone(), 10));
            site.try_run(&["run", "--once"]).exits(1);
            assert_eq!(receiver.records().len() as i64, range.end / 10 * 9 + 1, "{batch_size}");
        }
        assert_eq!(site.files("in").len(), 2);
        refuse(&receiver, &[]);
        site.once();
        assert_ordered(&receiver.records(), 200, 0);
        assert!(site.files("in").is_empty());
    }
}

#[test]
fn kills_repeat_only_what_was_in_flight_and_never_out_of_order() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.put("in/a.csv", updates(0..600, 23));
    site.job(&[KEYED, FROM_FOLDER, &receiver.sink()]);
    for _ in 0..4 {
        site.once_killed_at("after-send:97");
    }
    site.once();
    assert_ordered(&receiver.records(), 600, 4 * 8);
    let keys = receiver.accepted().into_iter().map(|request| request.headers["idempotency-key"].clone());
    assert_eq!(keys.collect::<std::collections::HashSet<_>>().len(), 600);
}

#[test]
fn records_wait_behind_a_dead_letter_until_it_is_replayed() {
    for batch_size in ["batch_size = 1", "batch_size = 7"] {
        let (site, receiver) = (Site::new(), Receiver::start());
        refuse(&receiver, &[1, 21]);
        site.job(&[KEEP_GOING, KEYED, FROM_FOLDER, "after = \"delete\"", &receiver.sink(), batch_size]);
        for (file, range) in [("in/a.csv", 0..20), ("in/b.csv", 20..40)] {
            site.put(file, updates(range, 2));
            site.once();
        }
        assert!(ids(&receiver.records()).into_iter().eq((0..40).step_by(2)) && site.files("in").is_empty());
        refuse(&receiver, &[21]);
        site.run(&["dead-letters", "replay", "job"]);
        site.once();
        assert_eq!((receiver.records().len(), site.dead_letters("job").len()), (30, 1));
        refuse(&receiver, &[]);
        site.run(&["dead-letters", "replay", "job"]);
        site.put("in/c.csv", updates(40..50, 2));
        site.once();
        assert_ordered(&receiver.records(), 50, 0);
    }
}

#[test]
fn discarding_a_dead_letter_frees_the_records_behind_it() {
    let (site, receiver) = (Site::new(), Receiver::start());
    refuse(&receiver, &[1]);
    site.put("in/a.csv", updates(0..4, 1));
    site.job(&[KEEP_GOING, KEYED, FROM_FOLDER, &receiver.sink()]);
    site.once();
    let id = site.dead_letters("job")[0]["id"].to_string();
    site.run(&["dead-letters", "discard", "job", id.trim_matches('"')]);
    site.put("in/b.csv", updates(4..6, 1));
    site.once();
    assert_eq!(ids(&receiver.records()), [0, 2, 3, 4, 5]);
}

#[test]
fn a_stuck_key_in_a_queue_lets_later_messages_of_other_keys_through() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let queue = "type = \"queue\"\nqueue = \"updates\"";
    refuse(&receiver, &[1]);
    site.named_job("publisher", &["schedule = \"20ms\"", FROM_FOLDER, "[sink]", queue]);
    site.job(&[KEYED, "[source]", queue, &receiver.sink()]);
    let _daemon = site.daemon();
    for (file, range) in [("in/a.csv", 0..50), ("in/b.csv", 50..100)] {
        site.put(file, updates(range.clone(), 2));
        wait_until("the other key", || receiver.records().len() as i64 >= range.end / 2);
    }
    refuse(&receiver, &[]);
    wait_until("the stuck key", || receiver.records().len() >= 100);
    assert_ordered(&receiver.records(), 100, 0);
}
