//! Each recipe for paging in `docs/http.md`, run as it is printed against an API that pages in that way.

mod more_pages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use crate::support::*;

const PAGE: usize = 100;

/// The records after the watermark, as a request sees them.
struct Asked {
    query: BTreeMap<String, String>,
    body: Value,
    rows: Vec<Value>,
}

impl Asked {
    fn number(&self, name: &str) -> usize {
        self.query.get(name).map_or(0, |text| text.parse().unwrap())
    }

    /// The page at `offset`, and the offset of the next if there is one.
    fn page(&self, offset: usize) -> (Vec<Value>, Option<usize>) {
        let rows = self.rows.iter().skip(offset).take(PAGE).cloned().collect();
        (rows, Some(offset + PAGE).filter(|next| *next < self.rows.len()))
    }

    fn link(&self, offset: usize) -> String {
        format!("/orders?since={}&offset={offset}", self.query["since"])
    }
}

/// A cursor that needs percent-encoding.
fn cursor(offset: usize) -> String {
    format!("a+/&{offset}")
}

fn offset_of(cursor: Option<&str>) -> usize {
    cursor.map_or(0, |cursor| cursor.strip_prefix("a+/&").unwrap().parse().unwrap())
}

fn check_recipe(heading: &str, answer: fn(&Asked) -> Reply) {
    let manual = include_str!("../docs/http.md");
    let section = manual.split_once(&format!("\n### {heading}\n")).unwrap().1;
    let recipe = section.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    let (site, api, total) = (Site::new(), Receiver::start(), Arc::new(AtomicUsize::new(0)));
    let served = Arc::clone(&total);
    api.answer(move |request| {
        let query = request.target.split_once('?').unwrap_or_default().1;
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let body = if request.method == "POST" { request.json() } else { Value::Null };
        let since = [&body["since"], &body["variables"]["since"]].into_iter().find_map(Value::as_str);
        let since: usize = since.or(query.get("since").map(String::as_str)).and_then(|id| id.parse().ok()).unwrap_or(0);
        let rows = (since + 1..=served.load(Relaxed)).map(|id| json!({ "id": id })).collect();
        answer(&Asked { query, body, rows })
    });
    site.job(&["[retry]\nattempts = 1", &recipe.replace("https://api.example.com", &api.url), TO_FOLDER]);
    for count in [250, 250, 550] {
        total.store(count, Relaxed);
        site.once();
        assert_eq!(site.ids(), Vec::from_iter(1..=count as i64));
    }
    assert!(api.requests().len() <= 8, "each poll starts at the watermark");
}

#[test]
fn a_link_header() {
    check_recipe("A `Link` header", |asked| {
        let (rows, next) = asked.page(asked.number("offset"));
        let links = next.map(|next| format!("<{}>; rel=\"next\"", asked.link(next)));
        Reply::ok(json!(rows)).with_header("link", links.unwrap_or_default())
    });
}

#[test]
fn a_url_in_the_reply() {
    check_recipe("A URL in the reply", |asked| {
        let (rows, next) = asked.page(asked.number("offset"));
        Reply::ok(json!({ "items": rows, "links": { "next": next.map(|next| asked.link(next)) } }))
    });
}

#[test]
fn a_cursor_in_the_reply() {
    check_recipe("A cursor in the reply", |asked| {
        let (rows, next) = asked.page(offset_of(asked.query.get("cursor").map(String::as_str)));
        Reply::ok(json!({ "items": rows, "next_cursor": next.map(cursor) }))
    });
}

#[test]
fn a_cursor_in_a_header() {
    check_recipe("A cursor in a header", |asked| {
        let (rows, next) = asked.page(offset_of(asked.query.get("cursor").map(String::as_str)));
        let csv = Reply::ok(csv(ids(&rows))).with_header("content-type", "text/csv");
        next.into_iter().fold(csv, |reply, next| reply.with_header("X-Next-Cursor", cursor(next)))
    });
}

#[test]
fn page_numbers() {
    check_recipe("Page numbers", |asked| {
        let rows = asked.page((asked.number("page") - 1) * PAGE).0;
        Reply::ok(json!({ "items": rows, "total_pages": asked.rows.len().div_ceil(PAGE) }))
    });
}

#[test]
fn an_offset() {
    check_recipe("An offset", |asked| Reply::ok(json!({ "items": asked.page(asked.number("offset")).0 })));
}

#[test]
fn after_the_last_id() {
    check_recipe("After the last ID", |asked| {
        let (rows, next) = asked.page(0);
        Reply::ok(json!({ "items": rows, "has_more": next.is_some() }))
    });
}

#[test]
fn a_post_search() {
    check_recipe("A POST search", |asked| {
        let (rows, next) = asked.page(offset_of(asked.body["cursor"].as_str()));
        Reply::ok(json!({ "hits": rows, "cursor": next.map(cursor) }))
    });
}

#[test]
fn graphql() {
    check_recipe("GraphQL", |asked| {
        assert!(asked.body["query"].as_str().unwrap().contains("orders("));
        let (rows, next) = asked.page(offset_of(asked.body["variables"]["after"].as_str()));
        let info = json!({ "hasNextPage": next.is_some(), "endCursor": cursor(next.unwrap_or(0)) });
        Reply::ok(json!({ "data": { "orders": { "nodes": rows, "pageInfo": info } } }))
    });
}

#[test]
fn a_next_page_that_ends_the_walk_too_soon_moves_no_watermark() {
    let (site, server) = (Site::new(), Receiver::start());
    server.answer(|request| match request.target.contains("cursor=x") {
        true => Reply::ok(json!({ "items": [{ "id": 1 }], "has_more": false })),
        false => Reply::ok(json!({ "items": [{ "id": 2 }], "has_more": true, "nextCursor": "x" })),
    });
    let job = |field: &str| {
        let source = format!("[source]\ntype = 'http'\nurl = '{}/items'\nrecords = 'items'\nkey = 'id'", server.url);
        site.job(&[&source, &format!(r#"next_page = '.{field} // empty | "?cursor=\(.)"'"#), TO_FOLDER]);
    };
    job("next_cursor");
    site.try_run(&["run", "--once"]).exits(1).says("see its `has_more`");
    job("nextCursor");
    site.once();
    assert_eq!(site.ids(), [2, 1]);
}
