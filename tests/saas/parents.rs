//! `parent`: each item of a list has its own watermark, and its own failures.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ONE_TRY, asked, from, target};
use crate::support::*;

const NAMED: &str = "[[transform]]\ntype = 'map'\nexpr = '{id, of: $meta.parent.id}'";

/// By account: its invoices, or the status that it answers with.
type Accounts = Arc<Mutex<BTreeMap<String, Result<Vec<i64>, u16>>>>;

/// `since` is inclusive.
fn serve(api: &Receiver, accounts: &[(&str, &[i64])]) -> Accounts {
    let accounts: Accounts =
        Arc::new(Mutex::new(accounts.iter().map(|(id, ids)| (id.to_string(), Ok(ids.to_vec()))).collect()));
    let shared = Arc::clone(&accounts);
    api.answer(move |request| {
        let ((path, query), accounts) = (target(request), shared.lock());
        let Some(account) = path.split('/').nth(2) else {
            return Reply::ok(json!({"data": accounts.keys().map(|id| json!({"id": id})).collect::<Value>()}));
        };
        let since = query.get("since").and_then(|since| since.parse().ok()).unwrap_or(0);
        match accounts.get(account).cloned().unwrap_or(Err(404)) {
            Ok(ids) => Reply::ok(ids.iter().filter(|id| **id >= since).map(|id| json!({"id": id})).collect::<Value>()),
            Err(status) => Reply::status(status),
        }
    });
    accounts
}

fn set(accounts: &Accounts, id: &str, invoices: Result<&[i64], u16>) {
    accounts.lock().insert(id.into(), invoices.map(<[i64]>::to_vec));
}

fn source(api: &Receiver, query: &str) -> String {
    let parent = format!("parent = {{ url = '{}/accounts', records = 'data' }}", api.url);
    from(api, &format!("/accounts/{{parent.id}}/invoices{query}")) + &parent
}

fn by_id(api: &Receiver) -> String {
    source(api, "?since={watermark}") + "\nwatermark = 'id'"
}

fn names(records: &[Value]) -> String {
    let mut names: Vec<_> = records.iter().map(|it| format!("{}{}", it["of"].as_str().unwrap(), it["id"])).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn a_parent_that_fails_goes_or_comes_touches_no_other() {
    let (site, api) = (Site::new(), Receiver::start());
    let accounts = serve(&api, &[("a", &[1, 2, 9]), ("b", &[2]), ("c", &[2])]);
    site.job(&[ONE_TRY, &by_id(&api), "start_after = 1", NAMED, TO_FOLDER]);
    site.run(&["check", "--connect"]);
    site.once();
    set(&accounts, "a", Err(503));
    set(&accounts, "b", Ok(&[2, 3]));
    set(&accounts, "c", Err(404));
    set(&accounts, "d", Ok(&[1, 2]));
    site.try_run(&["run", "--once"]).exits(1).says("parent \"a\"").says("503");
    assert_eq!(names(&site.records("out")), "a2 a9 b2 b3 c2 d2");
    set(&accounts, "a", Ok(&[1, 2, 9, 10]));
    site.once();
    assert!(site.run(&["status", "job"]).stdout.contains("not found for 1 of"));
    set(&accounts, "c", Ok(&[2, 4]));
    site.once();
    assert_eq!(names(&site.records("out")), "a10 a2 a9 b2 b3 c2 c4 d2");
    assert!(site.run(&["explain", "job", "a"]).stdout.contains("watermark is 10"));
    site.try_run(&["backfill", "job", "--from", "1", "--to", "5"]).exits(2).says("`parent`");
}

#[test]
fn a_parent_that_keeps_failing_neither_slows_nor_hurries_the_others() {
    for (timing, often, once) in [
        ("schedule = '1h'\n[retry]\nmax_backoff = '10ms'", "a", Some("b")),
        ("schedule = '50ms'\n[retry]\nbackoff = '1h'\nmax_backoff = '1h'", "b", None),
    ] {
        let (site, api) = (Site::new(), Receiver::start());
        set(&serve(&api, &[("b", &[1])]), "a", Err(403));
        site.job(&[timing, &by_id(&api), TO_FOLDER]);
        let _daemon = site.daemon();
        let polls = |account: &str| asked(&api, &format!("/accounts/{account}/invoices"));
        wait_until("several polls", || polls(often) > 8);
        assert!(once.is_none_or(|account| polls(account) == 1));
        assert_eq!(site.ids(), [1]);
    }
}

#[test]
fn a_retry_leaves_out_no_parent_whose_records_a_sink_lacks() {
    let (site, api, sink) = (Site::new(), Receiver::start(), Receiver::start());
    let accounts = serve(&api, &[("b", &[1])]);
    set(&accounts, "a", Err(503));
    sink.answer(|_| Reply::status(503));
    site.job(&["schedule = '1h'\n[retry]\nattempts = 1\nmax_backoff = '10ms'", &by_id(&api), NAMED, &sink.sink()]);
    let _daemon = site.daemon();
    wait_until("a retry", || sink.requests().len() > 1);
    set(&accounts, "a", Ok(&[2]));
    sink.answer(|_| Reply::status(200));
    wait_until("both parents", || names(&sink.records()) == "a2 b1");
}

#[test]
fn a_kill_at_any_step_of_a_commit_loses_and_repeats_nothing() {
    let api = Receiver::start();
    serve(&api, &[("a", &[1, 2]), ("b", &[2, 1]), ("c", &[])]);
    for step in COMMIT_STEPS {
        let site = Site::new();
        site.job(&[&by_id(&api), NAMED, TO_FOLDER]);
        site.once_killed_at(step);
        site.once();
        assert_eq!(names(&site.records("out")), "a1 a2 b1 b2", "{step}");
    }
}

#[test]
fn resets_and_start_after_now_count_for_every_parent() {
    let (site, api) = (Site::new(), Receiver::start());
    let accounts = serve(&api, &[("a", &[1, 5]), ("b", &[2])]);
    site.job(&[&by_id(&api), "start_after = 'now'", NAMED, TO_FOLDER]);
    site.once();
    set(&accounts, "b", Ok(&[2, 3]));
    set(&accounts, "new", Ok(&[1]));
    site.once();
    assert_eq!(names(&site.records("out")), "b3 new1");
    site.try_run(&["watermark", "reset", "job", "--to", "2020-01-01T00:00:00Z"]).exits(2);
    site.run(&["watermark", "reset", "job", "--to", "2"]);
    site.once();
    site.once();
    assert_eq!(names(&site.records("out")), "a5 b3 b3 new1");
}

#[test]
fn a_replayed_dead_letter_keeps_its_parent() {
    let (site, api, sink) = (Site::new(), Receiver::start(), Receiver::start());
    serve(&api, &[("a", &[1]), ("b", &[1])]);
    let job = |map: &str| site.job(&["on_error = 'dead-letter'", &by_id(&api), map, &sink.sink()]);
    job("[[transform]]\ntype = 'map'\nexpr = 'error(\"no\")'");
    site.try_run(&["run", "--once"]);
    job(NAMED);
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(names(&sink.records()), "a1 b1");
    assert_ne!(sink.requests()[0].headers["idempotency-key"], sink.requests()[1].headers["idempotency-key"]);
}

#[test]
fn without_a_watermark_a_poll_that_is_tried_again_repeats_nothing_and_deletes_nothing() {
    let (site, compared, api) = (Site::new(), Site::new(), Receiver::start());
    let accounts = serve(&api, &[("a", &[1]), ("b", &[1])]);
    site.job(&[ONE_TRY, &source(&api, ""), NAMED, TO_FOLDER]);
    compared.job(&[
        ONE_TRY,
        &source(&api, ""),
        NAMED,
        "[[transform]]\ntype = 'changes'\nkey = ['of', 'id']",
        TO_FOLDER,
    ]);
    compared.once();
    set(&accounts, "a", Err(500));
    for site in [&site, &site, &compared] {
        site.try_run(&["run", "--once"]).exits(1);
    }
    for (status, why) in [(200, "it is empty"), (202, "not ready yet")] {
        set(&accounts, "a", Err(status));
        compared.try_run(&["run", "--once"]).exits(1).says(why);
    }
    set(&accounts, "a", Ok(&[1]));
    site.once();
    assert_eq!(names(&site.records("out")), "a1 b1");
    site.once();
    compared.once();
    assert_eq!([&site, &compared].map(|site| names(&site.records("out"))), ["a1 a1 b1 b1", "a1 b1"]);
}

#[test]
fn lists_nest_and_page_and_a_parents_text_stays_text() {
    let (site, api, other) = (Site::new(), Receiver::start(), Receiver::start());
    other.answer(|request| match &*request.target {
        _ if !request.headers.contains_key("authorization") => Reply::status(401),
        "/orgs" => Reply::ok(json!([{"id": "x/../y"}, {"id": "gone"}])).with_header("link", "<?page=2>; rel=\"next\""),
        _ => Reply::ok(json!([{"id": "gone"}, {"id": "z"}])),
    });
    api.answer(|request| match &*request.target {
        "/teams" if request.json()["org"] == "gone" => Reply::status(404),
        "/teams" => Reply::ok(json!([{"n": 1}, {"n": 2}])),
        target => Reply::ok(json!([{"id": 7, "target": target}])),
    });
    site.job(&[
        &from(&api, "/orgs/{parent.parent.id}/teams/{parent.n}"),
        "key = 'id'\nauth = { type = 'bearer', token = 'secret' }",
        &format!("[source.parent]\nurl = '{}/teams'\nbody = '{{org: $meta.parent.id}}'", api.url),
        &format!("[source.parent.parent]\nurl = '{}/orgs'\nkey = 'id'", other.url),
        "[[transform]]\ntype = 'map'\nexpr = '{of: \"\\(.target) \\($meta.parent.parent.id)\", id: $meta.parent.n}'",
        TO_FOLDER,
    ]);
    site.once();
    site.once();
    let expected =
        "/orgs/x%2F..%2Fy/teams/1 x/../y1 /orgs/x%2F..%2Fy/teams/2 x/../y2 /orgs/z/teams/1 z1 /orgs/z/teams/2 z2";
    assert_eq!(names(&site.records("out")), expected);
}

#[test]
fn parents_are_asked_side_by_side_up_to_the_limit() {
    let (site, api, open, most) = (Site::new(), Receiver::start(), AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&most);
    api.answer(move |request| {
        if request.target == "/accounts" {
            return Reply::ok(json!({"data": (0..40).map(|id| json!({"id": id})).collect::<Value>()}));
        }
        seen.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
        wait_until("eight requests at once", || seen.load(SeqCst) >= 8);
        open.fetch_sub(1, SeqCst);
        Reply::ok(json!([{"id": 1}]))
    });
    site.job(&[&by_id(&api), TO_FOLDER]);
    site.once();
    assert_eq!((most.load(SeqCst), site.ids().len()), (8, 40));
}

#[test]
fn a_quota_that_is_too_small_for_a_long_list_starves_no_parent() {
    let (site, api, quota) = (Site::new(), Receiver::start(), Arc::new(AtomicUsize::new(0)));
    let left = Arc::clone(&quota);
    // The list is long enough to go to a file.
    let list =
        json!({"data": (0..600).map(|id| json!({"id": id, "name": "n".repeat(2000)})).collect::<Value>()}).to_string();
    api.answer(move |request| match request.target.split('/').nth(2) {
        _ if left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err() => Reply::status(429),
        None => Reply::ok(&list),
        Some(account) => Reply::ok(format!("[{{\"id\": {account}}}]")),
    });
    site.job(&[ONE_TRY, &by_id(&api), TO_FOLDER]);
    // Requests overtake each other, so one parent may have to wait for the second time round.
    for _ in 0..6 {
        quota.store(250, SeqCst);
        site.try_run(&["run", "--once"]).exits(1).says("429");
    }
    let mut ids = site.ids();
    ids.sort_unstable();
    assert_eq!(ids, (0..600).collect::<Vec<_>>());
    assert!(api.requests().len() < 6 * 400, "an API that is down was asked for every parent");
}

#[test]
fn what_would_pass_over_a_parent_blocks() {
    let (site, api) = (Site::new(), Receiver::start());
    let blocks = |list: Value, keys: &str, status: u16, why: &str| {
        api.answer(move |request| match &*request.target {
            "/accounts" => Reply::ok(&list),
            _ => Reply::status(status).with_body("[]"),
        });
        site.job(&[ONE_TRY, &source(&api, "").replace(" }", &format!("{keys} }}")), TO_FOLDER]);
        site.try_run(&["run", "--once"]).exits(1).says("blocked").says(why);
    };
    blocks(json!({"data": [{"id": 1}, {"id": 2}]}), "", 404, "not found for any parent");
    blocks(json!({"data": [{"name": "a"}, {"id": 3}]}), "", 200, "has no \"id\"");
    assert_eq!(asked(&api, "/accounts/3/invoices"), 1);
    blocks(json!({"data": [{"id": ".."}]}), "", 200, "cannot stand in a URL's path");
    blocks(
        json!({"data": [{"id": 1, "kind": "k"}, {"id": 2, "kind": "k"}]}),
        ", key = 'kind'",
        200,
        "two items have this key",
    );
    blocks(json!({"data": [{"id": 1}], "has_more": true}), "", 200, "has more pages");
}

#[test]
fn check_names_a_mistake_in_parent() {
    let (site, api) = (Site::new(), Receiver::start());
    let parent = |keys: &str| format!("parent = {{ url = '{}/accounts'{keys} }}", api.url);
    for (target, keys, why) in [
        ("/{parent.id}", String::new(), "cannot hold {parent.id}"),
        ("/all", parent(""), "the same request"),
        ("/all", parent("") + "\nbody = '$meta.parent'", "needs `key`"),
        ("/{parent.id}", parent(", concurrency = 0"), "from 1 to 256"),
        ("/{parent.id}", parent(", body = '$watermark'"), "has no watermark"),
        ("/all", NAMED.to_owned(), "`$meta.parent` needs"),
    ] {
        site.job(&[&from(&api, target), &keys, TO_FOLDER]);
        site.try_run(&["check"]).exits(2).says(why);
    }
}

#[test]
fn a_reset_to_now_that_would_remember_too_much_is_refused() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match target(request).0 {
        "/accounts" => Reply::ok(json!({"data": (0..200).map(|id| json!({"id": id})).collect::<Value>()})),
        _ => Reply::ok("[]"),
    });
    // Each parent's cursor holds this twice.
    let start = format!("start_after = '{}'", "x".repeat(1 << 19));
    site.job(&[&source(&api, ""), "watermark = 'at'", &start, TO_FOLDER]);
    site.try_run(&["watermark", "reset", "job", "--to", "now"]).exits(1).says("more than 128 MiB");
    assert_eq!(asked(&api, "/accounts/199/invoices"), 0);
}
