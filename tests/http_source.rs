//! An HTTP API as a source: nothing is missed or repeated, however it sorts, pages and fails.

use serde_json::{Value, json};

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1\n";

fn from(api: &Receiver, target: &str) -> String {
    format!("[source]\ntype = \"http\"\nurl = \"{}{target}\"\n", api.url)
}

fn serve(api: &Receiver, body: Value) {
    api.answer(move |_| Reply::ok(&body));
}

fn rows(ids: impl IntoIterator<Item = i64>) -> Value {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}

fn last_target(api: &Receiver) -> String {
    api.requests().pop().unwrap().target
}

#[test]
fn a_poll_cut_short_in_newest_first_pages_loses_and_repeats_nothing() {
    let (site, api) = (Site::new(), Receiver::start());
    let pages = |second: Reply| {
        api.answer(move |request| match &*request.target {
            "/items?since=0" => Reply::ok(rows([10, 9, 8])).with_header("link", "<?page=2>; rel=\"next\""),
            "/items?page=2" => second.clone(),
            _ => Reply::ok("[]"),
        });
    };
    site.job(&[ONE_TRY, &from(&api, "/items?since={watermark}"), "watermark = 'id'\nstart_after = 0", TO_FOLDER]);
    for broken in [
        Reply::status(500),
        Reply::status(304),
        Reply::ok(""),
        Reply::ok("[{\"id\": 7}, {\"id"),
        Reply::ok("<p>").with_header("content-type", "text/html"),
    ] {
        pages(broken);
        site.try_run(&["run", "--once"]).exits(1);
        assert_ne!(site.watermark("job"), "10");
    }
    pages(Reply::ok(rows([8, 7, 6])));
    site.once();
    site.once();
    assert_eq!((site.ids(), last_target(&api)), (vec![10, 9, 8, 7, 6], "/items?since=10".into()));
}

#[test]
fn a_refused_record_is_not_passed_by_a_higher_one_before_it() {
    let (site, api, receiver) = (Site::new(), Receiver::start(), Receiver::start());
    serve(&api, rows([3, 1, 2]));
    receiver.answer(|request| Reply::status(if request.json()["id"] == 1 { 422 } else { 200 }));
    site.job(&[ONE_TRY, &from(&api, "/?since={watermark}"), "watermark = 'id'", &receiver.sink()]);
    site.try_run(&["run", "--once"]).exits(1);
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((ids(&receiver.records()), last_target(&api)), (vec![3, 1, 2], "/?since=".into()));
}

#[test]
fn ties_changes_and_late_records_arrive_once() {
    let (site, api) = (Site::new(), Receiver::start());
    let row =
        |id, second, status| json!({"id": id, "at": format!("2020-01-01T00:00:0{second}+01:00"), "status": status});
    site.job(&[&from(&api, "/?since={watermark}"), "watermark = 'at'\nkey = 'id'", TO_FOLDER]);
    serve(&api, json!([row(1, 1, "new"), row(2, 2, "new")]));
    site.once();
    serve(&api, json!([row(1, 1, "new"), row(2, 2, "paid"), row(3, 2, "new"), row(4, 0, "new")]));
    site.once();
    site.once();
    assert_eq!(site.ids(), [1, 2, 2, 3, 4]);
    assert_eq!(last_target(&api), "/?since=2020-01-01T00%3A00%3A02%2B01%3A00");
}

#[test]
fn a_time_from_the_future_does_not_become_the_watermark() {
    let (site, api) = (Site::new(), Receiver::start());
    serve(&api, json!([{"id": 1, "at": "2020-01-01T00:00:00Z"}, {"id": 2, "at": "2999-01-01T00:00:00Z"}]));
    site.job(&[&from(&api, "/?since={watermark}"), "watermark = 'at'", TO_FOLDER]);
    site.once();
    site.once();
    assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2], "2020-01-01T00:00:00Z".into()));
}

#[test]
fn equal_records_in_one_reply_all_arrive() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|_| Reply::ok("id,amount\n1,5\n1,5\n").with_header("content-type", "text/csv"));
    site.job(&[&from(&api, "/"), "watermark = 'id'", TO_FOLDER]);
    site.once();
    site.once();
    assert_eq!(site.ids(), [1, 1]);
}

#[test]
fn a_key_alone_delivers_each_change_under_a_new_idempotency_key() {
    let (site, api, receiver) = (Site::new(), Receiver::start(), Receiver::start());
    site.job(&[&from(&api, "/"), "key = 'id'", &receiver.sink()]);
    for status in ["up", "up", "down", "up"] {
        serve(&api, json!({"id": 1, "status": status}));
        site.once();
    }
    let [first, _, last] = &receiver.accepted()[..] else { panic!("{:?}", receiver.records()) };
    assert_eq!(first.body, last.body);
    assert_ne!(first.headers["idempotency-key"], last.headers["idempotency-key"]);
}

#[test]
fn without_a_watermark_or_key_every_poll_delivers_all() {
    let (site, api) = (Site::new(), Receiver::start());
    serve(&api, rows([1, 2]));
    site.job(&[&from(&api, "/"), TO_FOLDER]);
    site.once();
    site.once();
    assert_eq!(site.ids(), [1, 2, 1, 2]);
}

#[test]
fn update_and_selector_last_follow_cursors_that_have_no_order() {
    for keys in ["update = '.cursor'", "watermark = 'mark'\nselector = 'last'"] {
        let (site, api) = (Site::new(), Receiver::start());
        api.answer(|request| match &*request.target {
            "/?after=" => Reply::ok(json!({"items": [{"id": 1, "mark": "z"}, {"id": 2, "mark": "m"}], "cursor": "m"})),
            "/?after=m" => Reply::ok(json!({"items": [{"id": 3, "mark": "a"}], "cursor": "a"})),
            _ => Reply::ok(json!({"items": [], "cursor": null})),
        });
        site.job(&[&from(&api, "/?after={watermark}"), "records = 'items'", keys, TO_FOLDER]);
        (0..3).for_each(|_| drop(site.once()));
        assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 3], "a".into()), "{keys}");
    }
}

#[test]
fn credentials_do_not_follow_a_next_page_to_another_host_and_a_loop_ends() {
    let (site, api, other) = (Site::new(), Receiver::start(), Receiver::start());
    serve(&api, json!({"items": rows([1]), "next": other.url}));
    serve(&other, json!({"items": rows([2]), "next": other.url}));
    let keys = "records = 'items'\nnext_page = '.next'\nauth = { type = 'basic', username = 'me', password = 'pw' }";
    site.job(&[&from(&api, "/"), keys, "headers = { X-Key = 'key' }", TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [1, 2]);
    assert_eq!(api.requests()[0].headers["authorization"], "Basic bWU6cHc=");
    let headers = &other.requests()[0].headers;
    assert!(!headers.contains_key("authorization") && !headers.contains_key("x-key"), "{headers:?}");
}

#[test]
fn a_large_reply_that_breaks_off_gives_nothing_until_it_is_whole() {
    let (site, api) = (Site::new(), Receiver::start());
    let body = csv(1..=80_000);
    api.answer(move |_| Reply::ok(&body).with_header("content-type", "text/csv"));
    let proxy = Proxy::to(api.port);
    proxy.cut_after(1_200_000, Direction::ToClient);
    let source = from(&api, "/").replace(&api.url, &proxy.reroute(&api.url));
    site.job(&[ONE_TRY, &source, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1);
    assert!(site.ids().is_empty());
    site.job(&[&from(&api, "/"), TO_FOLDER]);
    site.once();
    assert!(site.ids().into_iter().eq(1..=80_000));
}

#[test]
fn start_after_and_resets_are_exclusive_even_if_the_api_ignores_them() {
    let (site, api) = (Site::new(), Receiver::start());
    serve(&api, rows(8..=11));
    site.job(&[&from(&api, "/"), "watermark = 'id'\nstart_after = 9", TO_FOLDER]);
    site.once();
    site.try_run(&["watermark", "reset", "job", "--to", "yesterday"]).exits(2);
    site.run(&["watermark", "reset", "job", "--to", "10"]);
    site.once();
    serve(&api, rows(8..=12));
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    serve(&api, rows(8..=13));
    site.once();
    assert_eq!(site.ids(), [10, 11, 11, 13]);
}

#[test]
fn a_bad_line_becomes_one_dead_letter_however_often_it_is_served() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|_| Reply::ok("{\"id\":1}\n{oops\n{\"id\":2}\n").with_header("content-type", "application/x-ndjson"));
    site.job(&["on_error = 'dead-letter'", &from(&api, "/"), "watermark = 'id'", TO_FOLDER]);
    site.once();
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![1, 2], 1));
}

#[test]
fn stray_text_does_not_become_the_watermark() {
    let (site, api) = (Site::new(), Receiver::start());
    serve(&api, json!([{"id": 1, "at": "unknown"}, {"id": 2, "at": "2020-01-01"}, {"id": 3, "at": "unknown"}]));
    site.job(&[&from(&api, "/?since={watermark}"), "watermark = 'at'", TO_FOLDER]);
    site.once().says("no usable");
    assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 3], "2020-01-01".into()));
}

#[test]
fn a_record_that_slips_onto_a_page_already_read_comes_with_the_next_poll() {
    let (site, api) = (Site::new(), Receiver::start());
    let row = |id, at| json!({"id": id, "at": at});
    let pages = |first: Value| {
        api.answer(move |request| match &*request.target {
            "/?since=0" => Reply::ok(&first).with_header("link", "<?page=2>; rel=next"),
            "/?page=2" => Reply::ok(json!([row(4, 4), row(1, 5)])),
            _ => Reply::ok("[]"),
        });
    };
    site.job(&[&from(&api, "/?since={watermark}"), "watermark = 'at'\nkey = 'id'\nstart_after = 0", TO_FOLDER]);
    pages(json!([row(1, 1), row(2, 2)]));
    site.once();
    pages(json!([row(2, 2), row(3, 3)]));
    site.once();
    assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 4, 1, 3], "5".into()));
}

#[test]
fn starting_now_lets_a_later_tie_through() {
    let (site, api) = (Site::new(), Receiver::start());
    let row = |id, day| json!({"id": id, "day": format!("2020-01-0{day}")});
    site.job(&[&from(&api, "/"), "watermark = 'day'\nstart_after = 'now'", TO_FOLDER]);
    serve(&api, json!([row(1, 1), row(2, 2)]));
    site.once();
    serve(&api, json!([row(1, 1), row(2, 2), row(3, 2)]));
    site.once();
    assert_eq!(site.ids(), [3]);
}

#[test]
fn records_that_share_a_key_arrive_once_each() {
    let (site, api) = (Site::new(), Receiver::start());
    serve(&api, json!([{"id": 1, "order": 7}, {"id": 2, "order": 7}]));
    site.job(&[&from(&api, "/"), "key = 'order'", TO_FOLDER]);
    site.once();
    site.once();
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn another_account_blocks_until_a_reset_but_a_new_secret_or_page_size_does_not() {
    let (site, api) = (Site::new(), Receiver::start());
    let job = |target: &str| site.job(&[ONE_TRY, &from(&api, target), "watermark = 'id'", TO_FOLDER]);
    api.answer(|_| Reply::status(404));
    job("/accounts/10000000000/orders?shop=1&since={watermark}");
    site.try_run(&["run", "--once"]).exits(1).says("404");
    serve(&api, rows([9]));
    job("/accounts/10000000001/orders?shop=1&since={watermark}&api_key=old-secret&limit=5");
    site.once();
    job("/accounts/10000000001/orders?limit=50&shop=1&since={watermark}&api_key=new-secret");
    site.once();
    serve(&api, rows([1]));
    job("/accounts/10000000002/orders?shop=1&since={watermark}");
    site.try_run(&["run", "--once"]).exits(1).says("part 2 of the path").says("watermark reset job");
    job("/accounts/10000000001/orders?shop=2&since={watermark}");
    site.try_run(&["run", "--once"]).exits(1).says("`shop`");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(site.ids(), [9, 1]);
}

#[test]
fn an_error_with_status_200_is_an_outage_and_no_record() {
    let (site, api) = (Site::new(), Receiver::start());
    site.job(&[ONE_TRY, &from(&api, "/?api_key=the-secret"), "key = 'id'", TO_FOLDER]);
    serve(&api, json!({"error": "the-secret has run out"}));
    site.try_run(&["run", "--once"]).exits(1).says("*** has run out");

    site.job(&[ONE_TRY, &from(&api, "/"), "key = 'id'\nrecords = 'data.items'\nallow_empty = true", TO_FOLDER]);
    for data in [json!(null), json!({}), json!({"items": []})] {
        serve(&api, json!({"data": data, "errors": [{"message": "try again"}]}));
        site.try_run(&["run", "--once"]).exits(1).says("try again");
    }
    for sound in
        [json!({"data": {"items": [{"id": 1}]}, "errors": ["slow"]}), json!({"data": {}, "error": null, "errors": []})]
    {
        serve(&api, sound);
        site.once();
    }
    assert_eq!(site.ids(), [1]);
}

#[test]
fn ok_takes_the_place_of_the_rule_for_errors() {
    let (site, api) = (Site::new(), Receiver::start());
    site.job(&[ONE_TRY, &from(&api, "/"), "key = 'id'\nok = '.state == \"fine\"'", TO_FOLDER]);
    serve(&api, json!({"id": 1, "state": "busy"}));
    site.try_run(&["run", "--once"]).exits(1).says("`ok` is not true");
    serve(&api, json!({"id": 2, "state": "fine", "error": "part of the record"}));
    site.once();
    assert_eq!(site.ids(), [2]);
}

#[test]
fn next_page_decodes_a_reply_as_its_records_are_decoded() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| {
        let page =
            if request.target == "/" { r#"{"items":[{"id":1}],"next":"?p=2"}"# } else { r#"{"items":[{"id":2}]}"# };
        let utf16: String = page.chars().flat_map(|letter| [letter, '\0']).collect();
        Reply::ok(utf16).with_header("content-type", "application/json; charset=utf-16le")
    });
    site.job(&[ONE_TRY, &from(&api, "/"), "records = 'items'\nnext_page = '.next'", TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn an_api_that_ignores_the_page_number_is_not_read_for_ever() {
    let (site, api) = (Site::new(), Receiver::start());
    serve(&api, rows([1, 2]));
    site.job(&[ONE_TRY, &from(&api, "/"), "key = 'id'\nnext_page = '\"?page=\\($page + 1)\"'", TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("the same page 10 times");
}
