//! `trace`, history, `explain`, replays and fixed files, where windows or a `group` store their records.

use serde_json::{Value, json};

use super::lines;
use crate::support::*;

const TRACED: &str = "trace = 'id'\nretry = { attempts = 1 }";
const TUMBLING: &str = "SELECT STREAM k, COUNT(*) AS n FROM input GROUP BY k, FLOOR(ROWTIME TO MINUTE)";
const HOPPING: &str = "SELECT STREAM k, COUNT(*) AS n FROM TABLE(HOP(TABLE input, DESCRIPTOR(at), \
    INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)) GROUP BY k, window_start, window_end";
const SESSIONS: &str = "SELECT STREAM k, COUNT(*) AS n FROM TABLE(SESSION(TABLE input PARTITION BY k, DESCRIPTOR(at), \
    INTERVAL '1' MINUTE)) GROUP BY k, window_start, window_end";
const SLIDING: &str =
    "SELECT STREAM k, COUNT(*) OVER (PARTITION BY k RANGE INTERVAL '1' MINUTE PRECEDING) AS n FROM input";
const GROUP: &str = "[[transform]]\ntype = 'group'\nby = ['k']";

fn sql(query: &str) -> String {
    format!("[[transform]]\ntype = 'sql'\nevent_time = 'at'\nquery = \"\"\"{query}\"\"\"")
}

fn at(second: u32) -> String {
    format!("2026-03-02T10:{:02}:{:02}Z", second / 60, second % 60)
}

/// Each row is its id, its key and its second.
fn file(rows: &[(u32, &str, u32)]) -> String {
    let lines = rows.iter().map(|(id, key, second)| format!("{id},{key},{}\n", at(*second)));
    format!("id,k,at\n{}", lines.collect::<String>())
}

/// For each time that it was read.
fn outcomes(site: &Site, value: &str) -> Value {
    let traces = lines(site, &["trace", value], &["outcome"]);
    traces.as_array().unwrap().iter().map(|trace| trace[0].clone()).collect()
}

fn counts(site: &Site) -> Vec<u64> {
    site.records("out").iter().map(|record| record["n"].as_u64().unwrap()).collect()
}

fn refuse_key(receiver: &Receiver, key: &'static str) {
    receiver.answer(move |request| Reply::status(if request.json()["k"] == key { 422 } else { 200 }));
}

#[test]
fn a_trace_follows_a_row_from_its_open_window_to_the_sink() {
    let edges = |start: &str, end| json!([start, at(end)]);
    for (query, window) in [
        (TUMBLING, edges(&at(0), 60)),
        (HOPPING, edges("2026-03-02T09:59:00Z", 120)),
        (SESSIONS, edges(&at(10), 80)),
        (SLIDING, edges(&at(20), 20)),
    ] {
        let (site, receiver) = (Site::new(), Receiver::start());
        site.job(&[TRACED, FROM_FOLDER, &sql(query), &receiver.sink(), "name = 'api'"]);
        let trace = || lines(&site, &["trace", "2"], &["outcome", "sinks", "via"]);
        let via = json!([{ "stage": "sql 1", "window": window }]);
        site.put("in/a.csv", file(&[(1, "a", 10), (2, "a", 20)]));
        site.once();
        assert_eq!(trace(), json!([["open", [], via]]), "{query}");

        receiver.answer(|_| Reply::status(503));
        site.put("in/b.csv", file(&[(3, "a", 600), (4, "b", 1200)]));
        site.try_run(&["run", "--once"]).exits(1);
        assert_eq!(trace(), json!([["waiting", [], via]]), "{query}");

        receiver.answer(|_| Reply::status(200));
        site.once();
        assert_eq!(trace(), json!([["delivered", ["api"], via]]), "{query}");
        assert_eq!((outcomes(&site, "3"), outcomes(&site, "4")), (json!(["delivered"]), json!(["open"])), "{query}");
        assert!(site.run(&["trace", "2"]).stdout.contains("api (via sql 1 "));
        site.try_run(&["redeliver", "job", "b.csv"]).exits(2).says("twice");

        site.run(&["watermark", "reset", "job", "--to", "start"]);
        assert_eq!(outcomes(&site, "4"), json!(["dropped"]), "{query}");
        site.put("in/c.csv", file(&[(5, "b", 1800)]));
        site.once();
        assert_eq!(outcomes(&site, "4"), json!(["dropped", "delivered"]), "{query}");
    }
}

#[test]
fn a_row_has_the_outcome_of_its_own_result_and_a_replay_changes_that() {
    for query in [TUMBLING, HOPPING, SESSIONS, SLIDING] {
        let (site, receiver) = (Site::new(), Receiver::start());
        let query = query.replace("GROUP BY", "WHERE k <> 'where' GROUP BY");
        let filter = "[[transform]]\ntype = 'filter'\nexpr = '.k != \"filter\" and .k != \"where\"'";
        site.job(&["on_error = 'dead-letter'", TRACED, FROM_FOLDER, &sql(&query), filter, &receiver.sink()]);
        refuse_key(&receiver, "refused");
        let rows = [(1, "a", 1), (2, "refused", 1), (3, "filter", 1), (4, "where", 1), (5, "a", 600), (6, "b", 2)];
        site.put("in/a.csv", file(&rows));
        site.once();
        let all = || ["1", "2", "3", "4", "5", "6"].map(|id| outcomes(&site, id)[0].clone());
        assert_eq!(all(), ["delivered", "dead-letter", "filtered", "filtered", "open", "dead-letter"], "{query}");

        site.put("in/b.csv", file(&[(7, "a", 1200)]));
        site.once();
        assert!(site.run(&["explain", "job", "a.csv"]).stdout.contains("dead letters"), "{query}");
        receiver.answer(|_| Reply::status(200));
        site.run(&["dead-letters", "replay", "job"]);
        site.once();
        assert_eq!(outcomes(&site, "2"), json!(["delivered"]), "{query}");
        // A late row stays late.
        assert_eq!((outcomes(&site, "6"), site.dead_letters("job").len()), (json!(["dead-letter", "dead-letter"]), 1));
    }
}

#[test]
fn a_result_that_having_drops_or_that_cannot_be_computed_is_not_called_delivered() {
    for query in [TUMBLING, SESSIONS] {
        let site = Site::new();
        let query = format!("{} HAVING COUNT(*) > 1", query.replace("COUNT(*)", "1 / (COUNT(*) - 3)"));
        site.job(&["on_error = 'dead-letter'", TRACED, FROM_FOLDER, &sql(&query), TO_FOLDER]);
        site.put("in/a.csv", file(&[(1, "a", 1), (2, "b", 1), (3, "b", 1), (4, "b", 1)]));
        site.put("in/b.csv", file(&[(5, "a", 600), (6, "a", 601), (7, "a", 1200)]));
        site.once();
        let all = ["1", "2", "5"].map(|id| outcomes(&site, id)[0].clone());
        assert_eq!(all, ["filtered", "dead-letter", "delivered"], "{query}");
        assert!(site.run(&["explain", "job", "a.csv"]).stdout.contains("1 results of \"sql 1\" are dead letters"));
    }
}

#[test]
fn results_have_their_own_history_and_traces_and_a_row_is_followed_through_two_stages() {
    let site = Site::new();
    site.job(&["trace = 'k'", FROM_FOLDER, &sql(TUMBLING), GROUP, TO_FOLDER, "name = 'lake'"]);
    site.put("in/a.csv", file(&[(1, "a", 1), (2, "b", 2), (3, "b", 600)]));
    site.once();
    assert_eq!(
        lines(&site, &["history"], &["stage", "records", "outputs"]),
        json!([[null, 3, ["sql 1"]], ["sql 1", 2, ["group 1"]], ["group 1", 2, ["file:out/job-000000000001.jsonl"]]])
    );
    assert_eq!(
        lines(&site, &["trace", "a"], &["stage", "outcome", "sinks"]),
        json!([[null, "delivered", ["lake"]], ["sql 1", "delivered", ["lake"]], ["group 1", "delivered", ["lake"]]])
    );
    assert!(site.run(&["history"]).stdout.contains("results of group 1"));
}

#[test]
fn a_row_that_its_window_took_while_another_sink_was_down_is_traced_too() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let own = sql(TUMBLING).replace("[[transform]]", "[[sink.transform]]");
    site.job(&[TRACED, FROM_FOLDER, TO_FOLDER, "name = 'lake'", &own, &receiver.sink(), "name = 'api'"]);
    site.put("in/a.csv", file(&[(1, "a", 1), (2, "a", 600)]));
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    receiver.answer(|_| Reply::status(200));
    site.once();
    let trace = |id| lines(&site, &["trace", id], &["outcome", "sinks"]);
    assert_eq!((trace("1"), trace("2")), (json!([["delivered", ["api", "lake"]]]), json!([["open", ["api"]]])));
    assert_eq!(counts(&site), [1]);
}

#[test]
fn a_row_of_a_table_is_followed_through_its_stored_group() {
    let (site, receiver, database) = (Site::new(), Receiver::start(), Database::postgres());
    database.sql("create table t(id int primary key, k text, at timestamptz default now())");
    database.sql("insert into t values (1, 'a'), (2, 'refused'), (3, 'a')");
    let table =
        format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'at'\nlookback = '1h'", database.url);
    site.job(&["on_error = 'dead-letter'", TRACED, &table, GROUP, &receiver.sink(), "name = 'api'"]);
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(outcomes(&site, "1"), json!(["waiting"]));
    assert!(site.run(&["explain", "job", "1"]).stdout.contains("groups wait for a sink"));

    refuse_key(&receiver, "refused");
    site.once();
    assert_eq!(
        lines(&site, &["trace", "3"], &["outcome", "sinks", "via"]),
        json!([["delivered", ["api"], [{ "stage": "group 1", "window": null }]]])
    );
    assert_eq!(outcomes(&site, "2"), json!(["dead-letter"]));
    assert!(site.run(&["explain", "job", "2"]).stdout.contains("are dead letters"));

    receiver.answer(|_| Reply::status(200));
    site.run(&["dead-letters", "replay", "job"]);
    site.run(&["redeliver", "job", "3"]);
    assert_eq!((outcomes(&site, "2"), outcomes(&site, "3")), (json!(["delivered"]), json!(["delivered", "delivered"])));
    assert!(site.run(&["explain", "job", "2"]).stdout.contains("has not changed since"));
}

#[test]
fn a_file_that_is_read_again_from_its_start_is_not_counted_twice() {
    for query in [TUMBLING, SESSIONS, SLIDING] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, &sql(query), "lateness = '1m'", TO_FOLDER]);
        site.put("in/b.csv", file(&[(1, "a", 1), (2, "a", 2)]) + "3,a,never\n");
        site.try_run(&["run", "--once"]).exits(1).says("line 4");
        // The fix also changes a row that has been counted.
        site.put("in/b.csv", file(&[(10, "a", 1), (2, "a", 2), (3, "a", 3)]));
        for _ in 0..2 {
            site.try_run(&["run", "--once"]).exits(1).says("b.csv").says("count its records twice");
        }
        std::fs::remove_file(site.dir.join("in/b.csv")).unwrap();
        site.put("in/c.csv", file(&[(3, "a", 3)]));
        site.once();
        // Other records under a known name are no fix.
        site.put("in/c.csv", file(&[(4, "a", 4), (5, "b", 600)]));
        site.once();
        assert_eq!(counts(&site).last(), Some(&4), "{query}");
    }
}

#[test]
fn the_files_before_one_that_would_count_twice_are_counted_and_a_reset_counts_all_again() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, &sql(TUMBLING), TO_FOLDER]);
    site.put("in/b.csv", file(&[(1, "a", 1), (2, "a", 2)]));
    site.once();
    site.put("in/a.csv", file(&[(3, "a", 3)]));
    site.put("in/b.csv", file(&[(1, "a", 1), (2, "a", 2), (4, "a", 4)]));
    site.try_run(&["run", "--once"]).exits(1).says("watermark reset job");
    assert!(site.run(&["explain", "job", "a.csv"]).stdout.contains("still open"));
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.put("in/c.csv", file(&[(5, "a", 600)]));
    site.once();
    assert_eq!(counts(&site), [4]);
}

#[test]
fn a_line_that_is_fixed_for_another_sink_is_not_counted_twice() {
    let (first, fixed, last) = ((1, "a", 1), (2, "a", 2), (3, "a", 3));
    for (rows, letters) in [(vec![first, fixed, last], 1), (vec![first, fixed, (9, "a", 2), last], 3)] {
        let (site, receiver) = (Site::new(), Receiver::start());
        let own = sql(&TUMBLING.replace("k, ", "")).replace("[[transform]]", "[[sink.transform]]");
        site.job(&[TRACED, FROM_FOLDER, TO_FOLDER, &own, &receiver.sink()]);
        refuse_key(&receiver, "refused");
        site.put("in/a.csv", file(&[first, (2, "refused", 2), last]));
        site.try_run(&["run", "--once"]).exits(1).says("line 3");
        site.put("in/a.csv", file(&rows));
        site.put("in/b.csv", file(&[(4, "a", 600)]));
        site.once();
        assert_eq!((counts(&site), receiver.accepted().len()), (vec![3], rows.len() + 1));
        let listed = site.dead_letters("job");
        assert_eq!((listed.len(), &listed[0]["line"]), (letters, &json!(3)));
        assert!(listed[0]["error"].as_str().unwrap().contains("counted this line"));
    }
}

#[test]
fn a_message_is_followed_through_its_stored_group_under_the_daemon() {
    let site = Site::new();
    let queue = "type = 'queue'\nqueue = 'work'";
    site.named_job("publisher", &["schedule = '50ms'", FROM_FOLDER, "[sink]", queue]);
    site.job(&[TRACED, "[source]", queue, GROUP, TO_FOLDER, "name = 'lake'"]);
    let _daemon = site.daemon();
    for id in [1, 2] {
        site.put(format!("in/{id}.csv"), file(&[(id, "a", 1)]));
        let trace = || lines(&site, &["trace", &id.to_string(), "job"], &["outcome", "sinks"]);
        wait_until("the group", || trace() == json!([["delivered", ["lake"]]]));
    }
    let history = lines(&site, &["history", "job"], &["stage", "records"]);
    let records_of = |stage: Value| -> u64 {
        history.as_array().unwrap().iter().filter(|line| line[0] == stage).map(|line| line[1].as_u64().unwrap()).sum()
    };
    assert_eq!((records_of(Value::Null), records_of(json!("group 1"))), (2, 2));
}

/// Counts the members of groups, by minute.
const MEMBERS: &str = "[[transform]]\ntype = 'map'\nexpr = '{at: .records[0].at, size: (.records | length)}'\n\
    [[transform]]\ntype = 'sql'\nevent_time = 'at'\nlateness = '1m'\n\
    query = 'SELECT STREAM SUM(size) AS n FROM input GROUP BY FLOOR(ROWTIME TO MINUTE)'";
const PICKY: &str = "[[sink]]\ntype = 'file'\npath = 'picky'\n\
    transform = [{ type = 'map', expr = 'if .k == \"bad\" then error(\"no\") else . end' }]";

fn of_sink(transforms: &str) -> String {
    transforms.replace("[[transform]]", "[[sink.transform]]")
}

#[test]
fn the_groups_of_a_file_that_is_read_again_from_its_start_are_not_counted_twice() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, GROUP, MEMBERS, TO_FOLDER]);
    site.put("in/a.csv", file(&[(1, "a", 1), (2, "b", 2)]));
    site.once();
    site.put("in/a.csv", file(&[(1, "a", 1), (2, "b", 2), (3, "c", 3)]));
    site.try_run(&["run", "--once"]).exits(1).says("a.csv").says("count its records twice");
    std::fs::remove_file(site.dir.join("in/a.csv")).unwrap();
    site.put("in/b.csv", file(&[(3, "c", 3), (4, "d", 600)]));
    site.once();
    assert_eq!(counts(&site), [3]);
}

#[test]
fn a_row_that_a_fix_moves_to_a_new_or_another_group_is_not_counted_twice() {
    for (first, second, letters) in [("a", "aa", 1), ("a", "a", 1), ("c", "d", 2)] {
        let site = Site::new();
        site.job(&[TRACED, FROM_FOLDER, GROUP, TO_FOLDER, &of_sink(MEMBERS), PICKY]);
        site.put("in/a.csv", file(&[(1, "a", 1), (2, "bad", 2), (3, "z", 3)]));
        site.try_run(&["run", "--once"]).exits(1);
        site.put("in/a.csv", file(&[(1, first, 1), (2, second, 2), (3, "z", 3)]));
        site.once();
        site.put("in/b.csv", file(&[(4, "a", 600)]));
        site.once();
        assert_eq!((counts(&site), site.dead_letters("job").len()), (vec![3], letters), "{first} {second}");
        assert!(!site.run(&["state", "export"]).stdout.contains("marks/"));
    }
}

#[test]
fn a_fix_of_whole_batches_at_the_end_of_a_file_is_not_counted_twice() {
    let site = Site::new();
    let by_minute = sql("SELECT STREAM COUNT(*) AS n FROM input GROUP BY FLOOR(ROWTIME TO MINUTE)");
    site.job(&[TRACED, FROM_FOLDER, TO_FOLDER, &of_sink(&by_minute), PICKY]);
    let rows = |key: &str| {
        let row = |id| format!("{id},{},{},{:02000}\n", if id < 10 { "a" } else { key }, at(1), 0);
        format!("id,k,at,note\n{}", (0..1500).map(row).collect::<String>())
    };
    site.put("in/a.csv", rows("bad"));
    site.try_run(&["run", "--once"]).exits(1);
    site.put("in/a.csv", rows("good"));
    site.once();
    site.put("in/b.csv", file(&[(4, "a", 600)]));
    site.once();
    assert_eq!(counts(&site), [1500]);
}
