//! `reply.retry`: a record that is refused for now goes again, and no other does.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::ONE_TRY;
use crate::support::*;

const REPLY: &str = "batch_size = 4\nreply = { items = '.', ok = '.status == 201', retry = '.status == 429' }";
const QUICK: &str = "[retry]\nmax_backoff = '10ms'\n";

/// `status` is given a record's ID and the request's number, from 0.
fn judge(api: &Receiver, status: impl Fn(i64, usize) -> u16 + Send + Sync + 'static) {
    let requests = AtomicUsize::new(0);
    api.answer(move |request| {
        let number = requests.fetch_add(1, Ordering::SeqCst);
        let items = ids(request.json().as_array().unwrap()).into_iter().map(|id| json!({"status": status(id, number)}));
        Reply::status(207).with_body(items.collect::<Value>())
    });
}

fn sent(api: &Receiver) -> Vec<Vec<i64>> {
    api.requests().iter().map(|request| ids(request.json().as_array().unwrap())).collect()
}

#[test]
fn only_the_records_refused_for_now_go_again_and_before_any_later_one() {
    let (site, api) = (Site::new(), Receiver::start());
    judge(&api, |id, request| match (id, request) {
        (2, 0..=1) | (4, 0) => 429,
        (3, _) => 400,
        _ => 201,
    });
    site.put("in/a.csv", csv(1..=5));
    site.job(&["on_error = 'dead-letter'", QUICK, FROM_FOLDER, &api.sink(), REPLY]);
    site.once();
    assert_eq!(sent(&api), [vec![1, 2, 3, 4], vec![2, 4], vec![2], vec![5]]);
    assert_eq!(site.dead_letters("job").len(), 1);
}

#[test]
fn a_record_that_stays_refused_is_an_outage_and_never_a_dead_letter() {
    let (site, api) = (Site::new(), Receiver::start());
    judge(&api, |id, request| if id == 2 && request < 2 { 429 } else { 201 });
    site.put("in/a.csv", csv(1..=3));
    site.job(&["on_error = 'dead-letter'", ONE_TRY, FROM_FOLDER, &api.sink(), REPLY]);
    site.try_run(&["run", "--once"]).exits(1).says("refuses it for now");
    site.try_run(&["run", "--once"]).exits(1);
    site.once();
    site.once();
    assert_eq!((sent(&api), site.dead_letters("job").len()), (vec![vec![1, 2, 3], vec![2], vec![2]], 0));
}

#[test]
fn without_items_it_speaks_for_the_whole_request() {
    let (site, api, requests) = (Site::new(), Receiver::start(), AtomicUsize::new(0));
    api.answer(move |_| {
        Reply::ok(if requests.fetch_add(1, Ordering::SeqCst) == 0 { r#"{"error":"busy"}"# } else { "{}" })
    });
    site.put("in/a.csv", csv(1..=2));
    site.job(&[QUICK, FROM_FOLDER, &api.sink(), "batch_size = 2\nreply.retry = '.error == \"busy\"'"]);
    site.once();
    assert_eq!(sent(&api), [[1, 2], [1, 2]]);
}
