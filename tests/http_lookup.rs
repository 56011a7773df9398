//! `lookup` over HTTP: null only for a 404, and each key asked for once.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

fn job(site: &Site, api: &Receiver, head: &str, keys: &str) {
    let lookup =
        format!("[[transform]]\ntype = 'lookup'\nurl = '{}/customers/{{key}}'\non = 'id'\ninto = 'crm'", api.url);
    site.job(&[head, "[retry]\nattempts = 1", FROM_FOLDER, &lookup, keys, TO_FOLDER]);
}

fn rows(site: &Site) -> Vec<Value> {
    site.records("out").iter().map(|record| record["crm"].clone()).collect()
}

#[test]
fn each_key_is_asked_for_once_signed_in_and_encoded() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match (&*request.headers["authorization"], &*request.target) {
        ("Bearer the-token", "/customers/gone") => Reply::status(404),
        ("Bearer the-token", target) => Reply::ok(format!("{{\n \"at\": \"{target}\"\n}}")),
        _ => Reply::status(401),
    });
    job(&site, &api, "", "auth = { type = 'bearer', token = 'the-token' }");
    site.put("in/a.csv", format!("id,n\n{}", "7,1\na/b?c,1\ngone,1\n,1\n".repeat(50)));
    site.once();
    let once = [json!({"at": "/customers/7"}), json!({"at": "/customers/a%2Fb%3Fc"}), Value::Null, Value::Null];
    assert_eq!(rows(&site), once.iter().cycle().take(200).cloned().collect::<Vec<_>>());
    assert_eq!(api.requests().len(), 3);
}

#[test]
fn an_outage_waits_and_never_gives_null() {
    let (site, api) = (Site::new(), Receiver::start());
    job(&site, &api, "on_error = 'dead-letter'", "");
    site.put("in/a.csv", csv([1]));
    let statuses = [500, 401, 429, 204].map(Reply::status);
    for failure in statuses.into_iter().chain([Reply::ok("<html>"), Reply::ok(json!({"error": "busy"}))]) {
        api.answer(move |_| failure.clone());
        site.try_run(&["run", "--once"]).exits(1).says("/customers/1");
    }
    api.answer(|_| Reply::ok(json!({"tier": "gold"})));
    site.once();
    assert_eq!((rows(&site), site.dead_letters("job").len()), (vec![json!({"tier": "gold"})], 0));
}

#[test]
fn a_key_that_the_api_refuses_is_a_bad_record() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| if request.target.ends_with('2') { Reply::status(422) } else { Reply::ok("{}") });
    job(&site, &api, "on_error = 'dead-letter'", "");
    site.put("in/a.csv", "id,n\n1,a\n2,b\n..,c\n3,d\n");
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![1, 3], 2));
}

#[test]
fn a_slow_api_is_asked_side_by_side_up_to_the_limit_and_the_order_stays() {
    let (site, api) = (Site::new(), Receiver::start());
    let (open, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&most);
    api.answer(move |request| {
        seen.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(150));
        open.fetch_sub(1, SeqCst);
        Reply::ok(request.target.rsplit('/').next().unwrap())
    });
    job(&site, &api, "", "concurrency = 3");
    site.put("in/a.csv", csv(1..=40));
    site.once();
    assert_eq!(rows(&site), (1..=40).map(Value::from).collect::<Vec<_>>());
    assert_eq!((api.requests().len(), most.load(SeqCst)), (40, 3));
}
