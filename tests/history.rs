//! History, `trace`, `redeliver`, and what counts for `expect`.

mod alerts;
mod stored_stages;

use serde_json::{Value, json};

use crate::support::*;

fn lines(site: &Site, words: &[&str], fields: &[&str]) -> Value {
    let printed = site.run(&[words, &["--json"]].concat()).stdout;
    let picked = |line: Value| fields.iter().map(|field| line[field].clone()).collect::<Value>();
    printed.lines().map(|line| picked(serde_json::from_str(line).unwrap())).collect()
}

#[test]
fn history_names_each_file_and_its_outputs_and_a_trace_each_reading() {
    let site = Site::new();
    let filter = "[[transform]]\ntype = 'filter'\nexpr = 'if .v == \"bad\" then error(\"no\") else .v != \"skip\" end'";
    site.job(&[
        "trace = 'id'\non_error = 'dead-letter'",
        FROM_FOLDER,
        filter,
        TO_FOLDER,
        "name = 'lake'\nfile_name = '{stem}.jsonl'",
    ]);
    for (name, text) in [("a", "id,v\n1,ok\n7,bad\n2,skip\n3,x,y\n"), ("b", "id,v\n"), ("c", "id,v\n7,ok\n")] {
        site.put(format!("in/{name}.csv"), text);
        site.once();
    }
    assert_eq!(
        lines(&site, &["history"], &["origin", "records", "dead_letters", "outputs"]),
        json!([["a.csv", 4, 2, ["file:out/a.jsonl"]], ["b.csv", 0, 0, []], ["c.csv", 1, 0, ["file:out/c.jsonl"]]])
    );
    let trace = |value| lines(&site, &["trace", value], &["origin", "line", "outcome", "sinks"]);
    assert_eq!(trace("7"), json!([["a.csv", 3, "dead-letter", []], ["c.csv", 2, "delivered", ["lake"]]]));
    assert_eq!(trace("2"), json!([["a.csv", 4, "filtered", []]]));
    assert_eq!(lines(&site, &["history", "--until", "1h"], &[]), json!([]));
    site.try_run(&["history", "--since", "Tuesday"]).exits(2).says("is not a time");

    site.job(&["keep_history = '0s'", FROM_FOLDER, TO_FOLDER]);
    site.once();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    assert_eq!(lines(&site, &["history"], &[]), json!([]));
}

#[test]
fn a_record_is_traced_once_though_a_sink_was_down_when_it_was_first_read() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(503));
    site.job(&[
        "trace = 'id'\nretry = { attempts = 1 }",
        FROM_FOLDER,
        TO_FOLDER,
        "file_name = '{stem}.jsonl'",
        &receiver.sink(),
    ]);
    site.put("in/a.csv", csv(1..=3));
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!((lines(&site, &["history"], &[]), lines(&site, &["trace", "2"], &[])), (json!([]), json!([])));
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!(lines(&site, &["trace", "2"], &["outcome"]), json!([["delivered"]]));
    let history = lines(&site, &["history"], &["records", "outputs"]);
    assert_eq!((&history[0][0], &history[0][1][1], &history[1]), (&json!(3), &json!("file:out/a.jsonl"), &Value::Null));
}

#[test]
fn a_moved_file_is_delivered_again_through_dedupe_and_the_watermark_stays() {
    let site = Site::new();
    site.job(&[
        FROM_FOLDER,
        "after = 'move'\nmove_to = 'done/{date}'\n[[transform]]\ntype = 'dedupe'\nkey = 'id'",
        TO_FOLDER,
    ]);
    for ids in [1..=2, 3..=4] {
        site.put("in/a.csv", csv(ids));
        site.once();
    }
    let watermark = site.run(&["watermark", "show", "job"]).stdout;
    site.run(&["redeliver", "job", "a.csv"]);
    assert_eq!((site.ids(), site.run(&["watermark", "show", "job"]).stdout), (vec![1, 2, 3, 4, 3, 4], watermark));
    site.put("in/new.csv", csv([5]));
    for (item, cause) in
        [("b.csv", "no such file"), ("../job.toml", "not the path of a file"), ("new.csv", "not been delivered")]
    {
        site.try_run(&["redeliver", "job", "a.csv", item]).exits(2).says(cause);
    }
    site.once();
    assert_eq!(site.ids(), [1, 2, 3, 4, 3, 4, 5]);
}

#[test]
fn a_row_comes_again_as_it_is_now_and_an_old_file_never_over_newer_rows() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key, name text); insert into t values (1, 'old'), (2, 'old'); create table copy(like t including all)");
    let url = format!("type = 'sql'\nurl = '{}'", database.url);
    site.named_job("rows", &["[source]", &url, "table = 't'\nwatermark = 'id'\nlookback = '0s'", TO_FOLDER]);
    site.named_job("files", &[FROM_FOLDER, "[sink]", &url, "table = 'copy'\nmode = 'upsert'\nkey = 'id'"]);
    for name in ["a", "b"] {
        site.put(format!("in/{name}.csv"), format!("id,name\n1,{name}\n"));
        site.once();
    }
    database.sql("update t set name = 'fixed' where id = 1");
    site.run(&["redeliver", "rows", "1"]);
    assert_eq!(site.records("out")[2..], [json!({ "id": 1, "name": "fixed" })]);
    site.try_run(&["redeliver", "rows", "3"]).exits(2).says("no row");
    site.try_run(&["redeliver", "files", "a.csv"]).exits(2).says("newer ones");
    site.run(&["redeliver", "files", "b.csv"]);
}

#[test]
fn only_the_expected_file_ends_lateness_even_without_rows() {
    let site = Site::new();
    site.job(&[
        "schedule = '50ms'",
        "expect = { by = '* * * * * *', file = 'orders-*.csv' }",
        FROM_FOLDER,
        TO_FOLDER,
        "[alert]\ntype = 'file'\npath = 'alerts'",
    ]);
    let _daemon = site.daemon();
    let events = || site.records("alerts").iter().map(|alert| alert["event"].clone()).collect::<Vec<_>>();
    wait_until("the first deadline", || events() == ["late"]);
    for id in [1, 2] {
        site.put(format!("in/stock-{id}.csv"), csv([id]));
        wait_until("the other file", || site.ids().len() == id as usize);
    }
    assert_eq!(events(), ["late"]);
    site.put("in/orders-1.csv", "id\n");
    wait_until("the recovery", || events().get(1).is_some_and(|event| event == "recovered"));
}
