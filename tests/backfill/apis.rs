//! A range of an API's records.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::*;

fn parameter(request: &Request, name: &str) -> usize {
    let value = request.target.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}

/// The records after `since`, of 1 to 30, five at a time. Record `n` is about the thing `n % things`.
/// The third request fails if `stumbles`.
fn api(has_pages: bool, things: usize, stumbles: bool) -> (Receiver, String) {
    let (api, requests) = (Receiver::start(), AtomicUsize::new(0));
    api.answer(move |request| {
        if stumbles && requests.fetch_add(1, Ordering::Relaxed) == 2 {
            return Reply::status(503);
        }
        let (since, page) = (parameter(request, "since"), parameter(request, "page"));
        let ids = (since + 1..=30).skip(page * 5);
        let records: Vec<Value> = ids.clone().take(5).map(|id| json!({ "id": id, "thing": id % things })).collect();
        let reply = Reply::ok(json!(records));
        let next = format!("</items?since={since}&page={}>; rel=\"next\"", page + 1);
        if has_pages && ids.count() > 5 { reply.with_header("link", next) } else { reply }
    });
    let source = format!("[source]\ntype = 'http'\nurl = '{}/items?since={{watermark}}'\nwatermark = 'id'", api.url);
    (api, source)
}

#[test]
fn a_range_includes_its_start_and_spans_pages_and_requests_through_an_outage() {
    for has_pages in [true, false] {
        let (site, (_api, source)) = (Site::new(), api(has_pages, 100, true));
        site.job(&["retry = { attempts = 1 }", &source, "start_after = 30", TO_FOLDER]);
        site.try_run(&words("7", "24")).exits(1).says("503");
        assert_eq!(site.ids(), Vec::from_iter(7..17));
        site.run(&words("7", "24")).says("17 records delivered");
        site.once();
        assert_eq!((site.ids(), &*site.watermark("job")), (Vec::from_iter(7..24), "30"));
        site.try_run(&words("2026-01-01", "2026-02-01")).exits(2).says("is not a watermark like 30");
    }
}

#[test]
fn an_api_that_lists_events_is_not_backfilled_into_a_table_by_key() {
    let database = Database::postgres();
    database.sql("create table copy(thing int primary key, id int)");
    for (things, status) in [(20, 2), (100, 0)] {
        let (site, (_api, source)) = (Site::new(), api(true, things, false));
        site.job(&[&source, &upsert(&database, "thing")]);
        site.try_run(&words("2", "5")).exits(status);
    }
    assert_eq!(database.column("select id from copy order by id"), ["2", "3", "4"]);
}
