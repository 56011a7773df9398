//! Joins in streaming SQL: what comes out and when, and what `check` refuses.

mod files;
mod keys;
mod model;
mod operating;
mod sources;

use chrono::{DateTime, TimeDelta};
use serde_json::{Value, json};

use crate::support::*;

const ON: &str = "ON p.order_id = o.id AND p.ROWTIME BETWEEN o.ROWTIME AND o.ROWTIME + INTERVAL '1' HOUR";
const PAYMENTS: &str = "type = \"file\"\npath = \"payments\"\nsettle = \"0s\"\nevent_time = \"at\"";
const ONE_TRY: &str = "[retry]\nattempts = 1";

fn paid_or_not() -> String {
    format!("SELECT STREAM o.id, p.amount FROM input AS o LEFT JOIN payments AS p {ON}")
}

/// `keys` are the transform's, and `source` those of `payments`.
fn join(query: &str, keys: &str, source: &str) -> String {
    format!(
        "[[transform]]\ntype = \"sql\"\nevent_time = \"at\"\nquery = \"\"\"{query}\"\"\"\n{keys}\n\
         [transform.sources.payments]\n{source}"
    )
}

fn site_with(query: &str, keys: &str) -> Site {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, &join(query, keys, PAYMENTS), TO_FOLDER]);
    std::fs::create_dir(site.dir.join("payments")).unwrap();
    site
}

fn at(minute: i64) -> String {
    (DateTime::from_timestamp(1_700_006_400, 0).unwrap() + TimeDelta::minutes(minute)).format("%FT%TZ").to_string()
}

/// Each is an id and a minute.
fn orders(rows: &[(i64, i64)]) -> String {
    rows.iter().map(|(id, minute)| format!("{}\n", json!({ "id": id, "at": at(*minute) }))).collect()
}

/// Each is an order's id and a minute, which is also its amount.
fn payments(rows: &[(i64, i64)]) -> String {
    let line = |(id, minute): &(i64, i64)| json!({ "order_id": id, "amount": minute, "at": at(*minute) });
    rows.iter().map(|row| format!("{}\n", line(row))).collect()
}

fn results(site: &Site) -> Vec<(i64, Option<i64>)> {
    site.ids().into_iter().zip(site.records("out").iter().map(|record| record["amount"].as_i64())).collect()
}

fn status(site: &Site) -> Value {
    serde_json::from_str::<Value>(&site.run(&["status", "--json"]).stdout).unwrap()[0].clone()
}

#[test]
fn the_job_of_the_manual_finds_the_unpaid_order() {
    let page = include_str!("../docs/joins.md");
    let block = |kind: &str, n: usize| page.split(kind).nth(n).unwrap().split("```").next().unwrap();
    assert!(include_str!("../config/examples/unpaid-orders.toml").ends_with(block("```toml\n", 1)));
    let site = Site::new();
    site.put("job.toml", block("```toml\n", 1).replace("path = \"in/", "settle = \"0s\"\npath = \"in/"));
    site.put("in/orders/a.csv", block("```csv\n", 1));
    site.put("in/payments/a.csv", block("```csv\n", 2));
    site.once();
    assert_eq!(site.text("out"), block("```json\n", 1));
}

#[test]
fn a_feed_that_is_behind_or_down_holds_the_answer_back() {
    let site = site_with(&paid_or_not(), "");
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 10), (3, 20), (4, 900)]));
    site.once();
    site.put("payments/a.jsonl", payments(&[(9, 1), (1, 60)]));
    site.once();
    assert_eq!(results(&site), []);

    std::fs::rename(site.dir.join("payments"), site.dir.join("away")).unwrap();
    site.try_run(&["run", "--once"]).exits(1).says("source \"payments\"");
    assert_eq!(results(&site), []);
    assert!(status(&site)["sources"][0]["last_error"].is_string());

    std::fs::rename(site.dir.join("away"), site.dir.join("payments")).unwrap();
    site.put("payments/b.jsonl", payments(&[(1, 60), (2, 71), (3, 80), (9, 81)]));
    site.once();
    assert_eq!(results(&site), [(1, Some(60)), (1, Some(60)), (2, None), (3, Some(80))]);
}

#[test]
fn idle_closes_what_waits_but_not_for_a_feed_that_is_down_or_has_never_come() {
    let site = site_with(&paid_or_not(), "idle = \"0s\"");
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 10)]));
    site.once();
    assert_eq!(results(&site), []);
    site.put("payments/a.jsonl", payments(&[(1, 5)]) + "not JSON\n");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(results(&site), []);
    site.put("payments/a.jsonl", payments(&[(1, 5)]));
    site.once();
    assert_eq!(results(&site), [(1, Some(5)), (2, None)]);
}

#[test]
fn idle_does_not_call_an_order_unpaid_before_its_hour_is_over() {
    let site = site_with(&paid_or_not(), "idle = \"0s\"");
    let ago = |minutes| (chrono::Utc::now() - TimeDelta::minutes(minutes)).to_rfc3339();
    site.put("in/a.csv", format!("id,at\n1,{}\n2,{}\n", ago(90), ago(10)));
    site.put("payments/a.csv", format!("order_id,amount,at\n9,1,{}\n", ago(80)));
    site.once();
    assert_eq!(results(&site), [(1, None)]);
}

#[test]
fn a_late_row_is_a_dead_letter_however_far_the_other_side_has_come() {
    let site = site_with(&paid_or_not(), "");
    site.put("payments/a.jsonl", payments(&[(1, 30), (2, 200)]));
    site.put("payments/b.jsonl", payments(&[(2, 40)]));
    site.try_run(&["run", "--once"]);
    let letters = site.dead_letters("job");
    assert!(letters.len() == 1 && letters[0]["error"].as_str().unwrap().contains("late"), "{letters:?}");
}

#[test]
fn sides_may_be_swapped_filtered_and_starred_and_feed_windows() {
    let swapped = "SELECT STREAM * FROM (SELECT p.*, o.id FROM payments p LEFT JOIN (SELECT id, at FROM input WHERE id <> 2) o \
                   ON o.id = p.order_id AND p.at - o.at < INTERVAL '1' HOUR AND p.at >= o.at) WHERE amount < 200";
    let site = site_with(swapped, "");
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (3, 2), (4, 900)]));
    site.put("payments/a.jsonl", payments(&[(1, 59), (2, 60), (3, 62), (9, 300), (9, 900)]));
    site.once();
    let row = |order, minute, id: Value| json!({ "order_id": order, "amount": minute, "at": at(minute), "id": id });
    assert_eq!(site.records("out"), [row(1, 59, json!(1)), row(2, 60, Value::Null), row(3, 62, Value::Null)]);

    let site = site_with("", "");
    let inner = join(&format!("SELECT o.at, p.amount FROM input o JOIN payments p {ON}"), "", PAYMENTS);
    let hourly = "[[transform]]\ntype = \"sql\"\nevent_time = \"at\"\nidle = \"0s\"\n\
                  query = \"SELECT SUM(amount) AS total FROM input GROUP BY FLOOR(ROWTIME TO HOUR)\"";
    site.job(&[FROM_FOLDER, &inner, hourly, TO_FOLDER]);
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (3, 70), (4, 900)]));
    site.put("payments/a.jsonl", payments(&[(1, 10), (2, 20), (3, 80), (9, 900)]));
    site.once();
    assert_eq!(site.records("out"), [json!({ "total": 30 }), json!({ "total": 80 })]);
}

#[test]
fn a_result_that_cannot_be_computed_is_a_bad_record_and_no_missing_match() {
    let site = site_with("", "");
    let query = format!("{} AND o.id / (p.amount - 5) > 0", paid_or_not());
    site.job(&["on_error = \"dead-letter\"", FROM_FOLDER, &join(&query, "", PAYMENTS), TO_FOLDER]);
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (4, 900)]));
    site.put("payments/a.jsonl", payments(&[(1, 5), (2, 6), (9, 900)]));
    site.try_run(&["run", "--once"]);
    assert_eq!(results(&site), [(2, Some(6))]);
    assert!(site.dead_letters("job")[0]["error"].as_str().unwrap().contains("division by zero"));
}

#[test]
fn check_refuses_what_cannot_be_joined() {
    let from = "FROM input o JOIN payments p";
    let keyed = format!("{from} ON p.order_id = o.id");
    for (query, wanted) in [
        (format!("SELECT o.id {keyed}"), "a bound in time"),
        (format!("SELECT o.id {keyed} AND p.ROWTIME >= o.ROWTIME"), "at both ends"),
        (format!("SELECT o.id {keyed} AND p.at BETWEEN o.at AND o.at + INTERVAL '1' MONTH"), "in days or less"),
        (format!("SELECT o.id {keyed} AND p.at > o.at AND p.at < o.at"), "ends before it starts"),
        (format!("SELECT o.id {from} ON p.ROWTIME = o.ROWTIME"), "equal keys"),
        (format!("SELECT o.id {from} USING (id)"), "needs ON"),
        (format!("SELECT id {from} {ON}"), "write o.id or p.id"),
        (format!("SELECT * {from} {ON}"), "name the columns of the other"),
        (format!("SELECT COUNT(*) {from} {ON} GROUP BY FLOOR(o.ROWTIME TO HOUR)"), "another `sql` transform"),
        (format!("SELECT o.id FROM input o FULL JOIN payments p {ON}"), "only JOIN and LEFT JOIN"),
        (format!("SELECT o.id FROM input o JOIN input p {ON}"), "one side of a join is `input`"),
        (format!("SELECT o.id FROM input o JOIN paymnts p {ON}"), "did you mean payments?"),
        ("SELECT id FROM input".to_owned(), "does not join"),
    ] {
        site_with(&query, "").try_run(&["check"]).exits(2).says(wanted);
    }
    let site = Site::new();
    for (source, wanted) in [
        (PAYMENTS.replace("event_time", "# "), "set `event_time`"),
        (format!("{PAYMENTS}\nlatenes = \"1s\""), "lateness"),
        (format!("{PAYMENTS}\nformat = \"raw\""), "no fields to join"),
        (format!("{PAYMENTS}\n[transform.sources.refunds]\n{PAYMENTS}"), "joins one source"),
        (PAYMENTS.replace("\"payments\"", "\"out\""), "would take this sink's files"),
    ] {
        site.job(&[FROM_FOLDER, &join(&paid_or_not(), "", &source), TO_FOLDER]);
        site.try_run(&["check"]).exits(2).says(wanted);
    }
}
