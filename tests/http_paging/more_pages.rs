//! A reply that has more pages, in a job that does not say how to page: it is followed, or it blocks.

use serde_json::{Value, json};

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const KEYS: &str = "records = 'items'\nwatermark = 'id'";

fn source(site: &Site, api: &Receiver, keys: &str) {
    let url = format!("url = '{}/items?key=the-secret&since={{watermark}}'", api.url);
    site.job(&[ONE_TRY, "[source]\ntype = 'http'", &url, keys, TO_FOLDER]);
}

fn page(ids: impl IntoIterator<Item = i64>, mut fields: Value) -> Reply {
    let mut page = json!({ "items": ids.into_iter().map(|id| json!({"id": id, "next": "/never"})).collect::<Value>() });
    page.as_object_mut().unwrap().append(fields.as_object_mut().unwrap());
    Reply::ok(page)
}

#[test]
fn a_url_is_followed_even_after_a_page_too_large_for_memory() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match &*request.target {
        "/items?page=2" => page([2], json!({})).with_header("link", "</Köln>; rel=next"),
        "/K%C3%B6ln" => page([1], json!({"next": null})),
        _ => page((3..=50_000).rev(), json!({"paging": {"next": "?page=2"}})),
    });
    source(&site, &api, KEYS);
    site.once();
    assert!(site.ids().into_iter().eq((1..=50_000).rev()));
}

#[test]
fn more_pages_without_a_url_block_until_next_page_is_set() {
    for (first, name) in [
        (page([2], json!({"has_more": true})), "`has_more`"),
        (page([2], json!({"meta": {"nextCursor": "a"}})), "`nextCursor`"),
        (page([2], json!({})).with_header("x-next-cursor", "a"), "`next-cursor`"),
        (page([2], json!({"moreResult": true, "nextPageToken": "a"})), "`moreResult`"),
        (page([2], json!({})).with_header("x-total-count", 2), "`x-total-count`"),
    ] {
        let (site, api) = (Site::new(), Receiver::start());
        api.answer(move |_| first.clone());
        source(&site, &api, KEYS);
        site.try_run(&["run", "--once"]).exits(1).says(name).says("next_page");
        assert_eq!(site.watermark("job"), "");
        source(&site, &api, &format!("{KEYS}\nnext_page = 'null'"));
        site.once();
        assert_eq!(site.ids(), [2]);
    }
}

#[test]
fn next_page_null_also_reads_one_page_of_csv() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|_| Reply::status(200).with_body(csv([1])).with_header("link", "<?page=2>; rel=next"));
    source(&site, &api, "format = 'csv'\nwatermark = 'id'\nnext_page = 'null'");
    site.once();
    assert_eq!((site.ids(), api.requests().len()), (vec![1], 1));
}

#[test]
fn a_cursor_that_is_the_watermark_needs_no_next_page() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match request.target.rsplit('=').next().unwrap() {
        "" => page([1], json!({"next_cursor": "a", "has_more": true})),
        "a" => page([2], json!({"next_cursor": "b"})),
        _ => page([], json!({"next_cursor": "b"})),
    });
    source(&site, &api, "records = 'items'\nupdate = '.next_cursor'");
    for _ in 0..2 {
        site.once();
        assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2], "b".into()));
    }
}

#[test]
fn a_record_that_a_delete_moves_onto_a_page_already_read_comes_with_the_next_poll() {
    let (site, api) = (Site::new(), Receiver::start());
    source(&site, &api, KEYS);
    for (first, total) in [([1, 2], 4), ([2, 3], 3)] {
        api.answer(move |request| match &*request.target {
            "/items?key=the-secret&since=" => page(first, json!({"total": total, "next": "?offset=2"})),
            "/items?offset=2" => page([4], json!({"total": 3})),
            _ => page([], json!({})),
        });
        site.once();
    }
    assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 4, 3], "4".into()));
}

/// Its first page has record 9, and names a second that answers with `second`.
fn serve_export(api: &Receiver, second: Reply, has_expired: bool) {
    api.answer(move |request| match &*request.target {
        "/items?key=the-secret&since=" if has_expired => page([9, 1], json!({})),
        "/items?key=the-secret&since=" => page([9], json!({"next": "/export?key=the-secret"})),
        "/export?key=the-secret" => second.clone(),
        _ => page([], json!({})),
    });
}

#[test]
fn a_page_that_is_not_ready_is_asked_for_first_until_it_is_ready_or_gone() {
    for (second, has_expired) in [(page([1], json!({})), false), (Reply::status(410), true)] {
        let (site, api) = (Site::new(), Receiver::start());
        serve_export(&api, page([], json!({"next": "/export?key=the-secret"})), false);
        source(&site, &api, KEYS);
        site.once();
        let asked = api.requests().len();
        site.once();
        assert_eq!((&*api.requests()[asked].target, site.watermark("job")), ("/export?key=the-secret", "9".into()));
        assert!(!site.run(&["state", "export"]).stdout.contains("the-secret"));
        serve_export(&api, second, has_expired);
        site.once();
        let asked = api.requests().len();
        site.once();
        assert_eq!((site.ids(), site.watermark("job"), api.requests().len()), (vec![9, 1], "9".into(), asked + 1));
    }
}

#[test]
fn a_feed_that_always_ends_with_such_a_page_gives_each_record_once() {
    for keys in [KEYS, "records = 'items'\nupdate = '.items[-1].id'"] {
        let (site, api) = (Site::new(), Receiver::start());
        source(&site, &api, keys);
        for newest in 1..=4 {
            api.answer(move |request| {
                let after: i64 = request.target.rsplit('=').next().unwrap().parse().unwrap_or(0);
                page(after + 1..=newest, json!({"next": format!("/feed?after={newest}")}))
            });
            site.once();
        }
        assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 3, 4], "4".into()), "{keys}");
    }
}

fn lookup(site: &Site, api: &Receiver, keys: &str) {
    let lookup = format!("[[transform]]\ntype = 'lookup'\nurl = '{}/{{key}}'\non = 'id'\ninto = 'row'", api.url);
    site.job(&["on_error = 'dead-letter'", ONE_TRY, FROM_FOLDER, &lookup, keys, TO_FOLDER]);
}

#[test]
fn a_lookup_joins_the_lists_of_its_pages() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match &*request.target {
        "/1" => Reply::ok("[1]").with_header("link", "</1b>; rel=next"),
        "/1b" => Reply::ok("[2]"),
        "/2" => Reply::ok(json!({"data": [{"n": 1}], "next": "/2b"})),
        "/2b" => Reply::ok(json!({"data": [{"n": 2}], "next": null})),
        _ => Reply::ok(json!({"id": 3, "next": "/4"})).with_header("link", "</4>; rel=next"),
    });
    lookup(&site, &api, "");
    site.put("in/a.csv", csv(1..=3));
    site.once();
    let rows: Value = site.records("out").iter().map(|record| record["row"].clone()).collect();
    assert_eq!(rows, json!([[1, 2], {"data": [{"n": 1}, {"n": 2}], "next": null}, {"id": 3, "next": "/4"}]));
}

#[test]
fn a_lookup_that_cannot_reach_its_next_page_gives_no_row() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match &*request.target {
        "/1" => page([1], json!({"has_more": true})),
        "/1?page=2" => page([2], json!({"has_more": false})),
        _ => Reply::status(404),
    });
    site.put("in/a.csv", csv([1]));
    for (keys, says) in [("", "`has_more`"), ("next_page = '\"/gone\"'", "404")] {
        lookup(&site, &api, keys);
        site.try_run(&["run", "--once"]).exits(1).says(says);
    }
    lookup(&site, &api, r#"next_page = 'select(.has_more) | "?page=\($page + 1)"'"#);
    site.once();
    assert_eq!(ids(site.records("out")[0]["row"]["items"].as_array().unwrap()), [1, 2]);
}

#[test]
fn reddits_cursor_and_a_total_in_a_header_block_only_before_the_last_page() {
    let listing =
        |after: Value| Reply::ok(json!({"kind": "Listing", "data": {"after": after, "children": [{"id": 1}]}}));
    let list = |header, total| Reply::ok(json!([{"id": 1}])).with_header(header, total);
    let lines = |total| Reply::status(200).with_body(csv([1])).with_header("x-total-count", total);
    for (keys, more, last) in [
        ("records = 'data.children'", listing("t3_a".into()), listing(Value::Null)),
        ("", list("x-total-count", "2"), list("x-total-count", "1")),
        ("", list("content-range", "0-0/2"), list("content-range", "0-0/*")),
        ("format = 'csv'", lines(2), lines(1)),
        (
            "records = 'items'",
            page([1], json!({"moreResult": true})),
            page([1], json!({"moreResult": false, "nextPageToken": "a", "after": "2026-01-01"})),
        ),
    ] {
        let (site, api) = (Site::new(), Receiver::start());
        source(&site, &api, &format!("{keys}\nwatermark = 'id'"));
        api.answer(move |_| more.clone());
        site.try_run(&["run", "--once"]).exits(1).says("has more pages");
        api.answer(move |_| last.clone());
        site.once();
        assert_eq!(site.ids(), [1]);
    }
}

#[test]
fn a_page_that_denies_its_success_gives_no_record() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|_| page([1], json!({"success": false, "errors": [{"code": "604"}]})));
    source(&site, &api, KEYS);
    site.try_run(&["run", "--once"]).exits(1).says("604");
    assert!(site.ids().is_empty());
}
