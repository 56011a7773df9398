//! A fixed file, `whole`, `explain`, `trace`, history and `redeliver` mean the same behind a `group` or a window as without one.

use serde_json::{Value, json};

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";
const BY_CITY: &str = "[[transform]]\ntype = 'group'\nby = 'city'";
const SNAPSHOT: &str = "file_name = 'all.jsonl'\nif_exists = 'replace'";
const REFUSE_NOWHERE: &str =
    "[[transform]]\ntype = 'map'\nexpr = 'if .city == \"Nowhere\" then error(\"no city\") else . end'";
const PEOPLE: &str = "id,city\n1,Oslo\n2,Bern\n3,Nowhere\n4,Bern\n5,Lima\n";
const MINUTES: &str = "[[transform]]\ntype = 'sql'\nevent_time = 'at'\n\
    query = 'SELECT STREAM k, COUNT(*) AS n FROM input GROUP BY k, FLOOR(ROWTIME TO MINUTE)'";

fn shape(groups: &[Value]) -> Vec<String> {
    let show =
        |group: &Value| format!("{} {:?}", group["city"].as_str().unwrap(), ids(group["records"].as_array().unwrap()));
    groups.iter().map(show).collect()
}

fn refusing_nowhere() -> Receiver {
    let receiver = Receiver::start();
    receiver.answer(|request| Reply::status(if request.json()["city"] == "Nowhere" { 422 } else { 200 }));
    receiver
}

fn verdict(site: &Site, file: &str) -> String {
    site.run(&["explain", "job", file]).stdout.split(|letter: char| !letter.is_alphabetic()).next().unwrap().to_owned()
}

fn shown(site: &Site, command: &[&str], fields: &[&str]) -> Value {
    let lines = json_lines(&site.run(&[command, &["--json"]].concat()).stdout);
    lines.iter().map(|line| fields.iter().map(|field| line[field].clone()).collect::<Value>()).collect()
}

#[test]
fn a_file_stays_until_its_groups_are_delivered_and_a_fix_repeats_none() {
    let (site, receiver) = (Site::new(), refusing_nowhere());
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", BY_CITY, &receiver.sink(), TO_FOLDER]);
    site.put("in/a.csv", PEOPLE);
    site.try_run(&["run", "--once"]).exits(1).says("a.csv, line 4").says("Fix its rows");
    assert_eq!((site.files("in").len(), verdict(&site, "a.csv")), (1, "failed".into()));
    // The fixed group now comes before those that the sinks have.
    site.put("in/a.csv", PEOPLE.replace("Nowhere", "Agra"));
    site.once();
    assert_eq!(shape(&receiver.records()), ["Bern [2, 4]", "Lima [5]", "Agra [3]", "Oslo [1]"]);
    assert_eq!(shape(&site.records("out")).len(), 5);
    assert!(site.files("in").is_empty());
    assert!(!site.run(&["state", "export"]).stdout.contains("marks/"));
}

#[test]
fn a_sink_that_is_down_keeps_no_later_file_from_the_other() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(503));
    site.job(&[ONE_TRY, FROM_FOLDER, "watermark = 'name'", BY_CITY, &receiver.sink(), TO_FOLDER]);
    for (name, row) in [("a", "1,Oslo"), ("b", "2,Oslo"), ("c", "3,Bern")] {
        site.put(format!("in/{name}.csv"), format!("id,city\n{row}\n"));
        site.try_run(&["run", "--once"]).exits(1);
    }
    let all = ["Oslo [1]", "Oslo [2]", "Bern [3]"];
    assert_eq!(shape(&site.records("out")), all);
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!([shape(&site.records("out")), shape(&receiver.records())], [all, all]);
}

#[test]
fn a_fixed_snapshot_of_groups_replaces_the_last_and_a_replay_does_not() {
    let site = Site::new();
    let sink = [TO_FOLDER, SNAPSHOT].join("");
    site.job(&[FROM_FOLDER, BY_CITY, REFUSE_NOWHERE, &sink]);
    site.put("in/a.csv", "id,city\n9,Rome\n");
    site.once();
    site.put("in/b.csv", PEOPLE);
    site.try_run(&["run", "--once"]).exits(1);
    site.put("in/b.csv", PEOPLE.replace("Nowhere", "Agra"));
    site.once();
    assert_eq!(shape(&site.records("out")), ["Agra [3]", "Bern [2, 4]", "Lima [5]", "Oslo [1]"]);

    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, REFUSE_NOWHERE, BY_CITY, &sink]);
    site.put("in/c.csv", "id,city\n6,Nowhere\n7,Oslo\n");
    site.once();
    site.job(&[FROM_FOLDER, BY_CITY, &sink]);
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(shape(&site.records("out")), ["Nowhere [6]", "Oslo [7]"]);
}

#[test]
fn trace_and_history_follow_a_record_through_its_group() {
    let (site, receiver) = (Site::new(), refusing_nowhere());
    let not_lima = "[[transform]]\ntype = 'filter'\nexpr = '.city != \"Lima\"'";
    let keys = "on_error = 'dead-letter'\ntrace = 'id'";
    site.job(&[keys, ONE_TRY, FROM_FOLDER, BY_CITY, not_lima, &receiver.sink(), "name = 'erp'"]);
    site.put("in/a.csv", PEOPLE);
    site.once();
    let trace = |id| shown(&site, &["trace", id], &["line", "outcome", "sinks"]);
    assert_eq!(trace("4"), json!([[5, "delivered", ["erp"]]]));
    assert_eq!(trace("3"), json!([[4, "dead-letter", []]]));
    assert_eq!(trace("5"), json!([[6, "filtered", []]]));
    let history = shown(&site, &["history"], &["origin", "records", "dead_letters", "outputs"]);
    assert_eq!(history.as_array().unwrap().len(), 1);
    assert_eq!(history[0].as_array().unwrap()[..3], [json!("a.csv"), json!(5), json!(1)]);
    assert!(history[0][3][0].as_str().unwrap().starts_with("http"), "{history}");
    assert_eq!(site.dead_letters("job")[0]["line"], 4);
}

#[test]
fn a_file_that_is_delivered_again_passes_a_dedupe_behind_its_group() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_CITY, "[[transform]]\ntype = 'dedupe'\nkey = 'city'", TO_FOLDER]);
    site.put("in/a.csv", "id,city\n1,Oslo\n2,Oslo\n");
    site.once();
    site.run(&["redeliver", "job", "a.csv"]);
    assert_eq!(shape(&site.records("out")), ["Oslo [1, 2]", "Oslo [1, 2]"]);
}

#[test]
fn members_keep_their_types_and_a_fixed_row_reaches_its_group() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        "create table t (id int primary key, city text, at timestamptz);
         insert into t values (1, 'Oslo', '2026-01-01 10:00Z'), (2, 'Oslo', '2026-01-01 13:00Z'), (3, 'Nowhere', null)",
    );
    let source = |watermark| {
        format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = '{watermark}'", database.reader_url)
    };
    let early = "[[transform]]\ntype = 'map'\n\
        expr = '{city, records: [.records[] | select(.at != null and .at < \"2026-01-01 12:00\")]}'";
    let receiver = refusing_nowhere();
    site.job(&[ONE_TRY, &source("none"), BY_CITY, early, &receiver.sink()]);
    site.try_run(&["run", "--once"]).exits(1);
    database.sql("update t set city = 'Bern' where id = 3");
    site.once();
    site.once();
    assert_eq!(shape(&receiver.records()), ["Bern []", "Oslo [1]", "Bern []", "Oslo [1]"]);
    let accepted = receiver.accepted();
    assert_ne!(accepted[0].headers["idempotency-key"], accepted[2].headers["idempotency-key"]);

    let stored = Site::new();
    stored.job(&[&source("id"), BY_CITY, early, TO_FOLDER]);
    stored.once();
    assert_eq!(shape(&stored.records("out")), ["Bern []", "Oslo [1]"]);
}

#[test]
fn a_file_is_pending_until_its_windows_have_come_out() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, MINUTES, TO_FOLDER]);
    site.put("in/a.csv", "at,k\n2026-03-02T10:00:05Z,x\n");
    site.once();
    assert_eq!(verdict(&site, "a.csv"), "pending");
    site.put("in/b.csv", "at,k\n2026-03-02T10:01:05Z,x\n");
    site.once();
    assert_eq!([verdict(&site, "a.csv"), verdict(&site, "b.csv")], ["delivered", "pending"]);
}

#[test]
fn a_file_that_blocks_counts_in_no_window_of_a_whole_sink() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, MINUTES, TO_FOLDER, "whole = true"]);
    site.put("in/a.csv", "at,k\n2026-03-02T10:00:05Z,0\n");
    site.once();
    // More groups than fit in memory, and a row that would close their window.
    let rows: String = (0..40_000).map(|k| format!("2026-03-02T10:00:10Z,{k}\n")).collect();
    site.put("in/b.csv", format!("at,k\n{rows}2026-03-02T10:01:00Z,0\nnever,0\n"));
    site.try_run(&["run", "--once"]).exits(1).says("nothing of this file or poll has landed");
    assert!(site.records("out").is_empty());
    site.put("in/b.csv", format!("at,k\n{}2026-03-02T10:01:00Z,0\n", rows.replace(":10Z", ":20Z")));
    site.once_killed_at("before-prepare");
    site.once();
    let counts: Vec<u64> = site.records("out").iter().map(|row| row["n"].as_u64().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum::<u64>()), (40_000, 40_001));
}

#[test]
fn a_row_that_joins_an_outbox_between_two_tries_repeats_no_other() {
    let (site, database, receiver) = (Site::new(), Database::postgres(), refusing_nowhere());
    database.sql("create table t (id int primary key, city text); insert into t values (1, 'Bern'), (2, 'Nowhere')");
    let source =
        format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'none'\nafter = 'delete'", database.url);
    site.job(&[ONE_TRY, &source, BY_CITY, &receiver.sink()]);
    site.try_run(&["run", "--once"]).exits(1);
    database.sql("insert into t values (3, 'Bern')");
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!(shape(&receiver.records()), ["Bern [1]", "Nowhere [2]", "Bern [3]"]);
}

#[test]
fn a_fix_that_moves_a_row_into_an_earlier_group_repeats_no_member() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "watermark = 'name'", BY_CITY, REFUSE_NOWHERE, TO_FOLDER]);
    site.put("in/a.csv", "id,city\n9,Rome\n");
    site.put("in/b.csv", PEOPLE);
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(shape(&site.records("out")), ["Rome [9]"]);
    site.put("in/b.csv", PEOPLE.replace("Nowhere", "Bern"));
    site.once();
    assert_eq!(shape(&site.records("out")), ["Rome [9]", "Bern [2, 3, 4]", "Lima [5]", "Oslo [1]"]);
}

#[test]
fn a_table_gets_no_group_twice_when_a_refused_file_comes_back_under_another_name() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t (city text check (city <> 'Nowhere'), records jsonb)");
    let sink = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nmode = 'insert'", database.url);
    site.job(&[ONE_TRY, FROM_FOLDER, "[[transform]]\ntype = 'dedupe'\nkey = 'id'", BY_CITY, &sink]);
    site.put("in/a.csv", PEOPLE);
    site.try_run(&["run", "--once"]).exits(1).says("Fix its rows");
    std::fs::remove_file(site.dir.join("in/a.csv")).unwrap();
    site.put("in/b.csv", PEOPLE.replace("Nowhere", "Agra"));
    site.once();
    assert_eq!(database.column("select city from t order by 1"), ["Agra", "Bern", "Lima", "Oslo"]);
}

#[test]
fn a_file_without_records_empties_a_snapshot_of_groups_and_one_of_bad_records_does_not() {
    let site = Site::new();
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, REFUSE_NOWHERE, BY_CITY, TO_FOLDER, SNAPSHOT]);
    for (n, step) in COMMIT_STEPS.into_iter().enumerate() {
        site.put(format!("in/{n}-full.csv"), "id,city\n1,Oslo\n");
        site.put(format!("in/{n}-refused.csv"), "id,city\n2,Nowhere\n");
        site.put(format!("in/{n}-unreadable.csv"), "id,city\n3,Bern,extra\n");
        site.once();
        assert_eq!(shape(&site.records("out")), ["Oslo [1]"]);
        site.put(format!("in/{n}-void.csv"), "id,city\n");
        site.once_killed_at(step);
        site.once();
        assert_eq!((site.files("out").len(), site.records("out").len()), (1, 0), "{step}");
    }
}

#[test]
fn a_snapshot_of_groups_follows_its_table_while_another_sink_is_down_and_until_it_is_empty() {
    let (site, database, receiver) = (Site::new(), Database::postgres(), Receiver::start());
    database.sql("create table t (id int primary key, city text); insert into t values (1, 'Oslo'), (2, 'Bern')");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'none'", database.url);
    site.job(&[ONE_TRY, &source, BY_CITY, TO_FOLDER, SNAPSHOT, &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    database.sql("update t set city = 'Rome' where id = 1");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(shape(&site.records("out")), ["Bern [2]", "Rome [1]"]);
    receiver.answer(|_| Reply::status(200));
    site.once();
    // A poll that fails is not an empty one.
    database.sql("alter table t rename to away");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(shape(&site.records("out")), ["Bern [2]", "Rome [1]"]);
    database.sql("alter table away rename to t; delete from t");
    site.once();
    assert_eq!((site.files("out").len(), site.records("out").len()), (1, 0));
}

#[test]
fn a_daemon_empties_a_snapshot_of_groups_when_its_table_is_emptied() {
    (1..=2).for_each(daemon_empties_snapshot_behind);
}

fn daemon_empties_snapshot_behind(groups: usize) {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t (id int, city text); insert into t values (1, 'Oslo')");
    let source =
        format!("[source]\ntype = 'sql'\nurl = '{}'\nquery = 'select * from t'\nwatermark = 'none'", database.url);
    site.job(&["schedule = '50ms'", &source, &vec![BY_CITY; groups].join("\n"), TO_FOLDER, SNAPSHOT]);
    let _daemon = site.daemon();
    let size = || std::fs::metadata(site.dir.join("out/all.jsonl")).ok().map(|file| file.len());
    wait_until("the snapshot", || size() > Some(0));
    database.sql("delete from t");
    wait_until("the empty snapshot", || size() == Some(0));
}

#[test]
fn a_refused_group_blocks_behind_a_dedupe_which_would_drop_the_corrections_of_a_dead_letter() {
    let (keys, dedupe) = ("on_error = 'dead-letter'", "[[transform]]\ntype = 'dedupe'\nkey = 'id'");
    let of_sink = [BY_CITY, REFUSE_NOWHERE].join("\n").replace("[[transform]]", "[[sink.transform]]");
    for way in [[BY_CITY, REFUSE_NOWHERE, TO_FOLDER], [TO_FOLDER, &of_sink, ""]] {
        let site = Site::new();
        site.job(&[keys, FROM_FOLDER, dedupe, &way.join("\n")]);
        site.put("in/a.csv", PEOPLE);
        site.try_run(&["run", "--once"]).exits(1).says("Fix its rows").says("the `dedupe` before `group`");
        std::fs::remove_file(site.dir.join("in/a.csv")).unwrap();
        site.put("in/b.csv", PEOPLE.replace("Nowhere", "Agra"));
        site.once();
        assert_eq!(shape(&site.records("out")), ["Agra [3]", "Bern [2, 4]", "Lima [5]", "Oslo [1]"]);
    }

    // A row that is refused before the group is still a dead letter, and its correction passes.
    let site = Site::new();
    site.job(&[keys, FROM_FOLDER, dedupe, REFUSE_NOWHERE, BY_CITY, TO_FOLDER]);
    for (name, city) in [("a", "Nowhere"), ("b", "Agra")] {
        site.put(format!("in/{name}.csv"), format!("id,city\n3,{city}\n"));
        site.once();
    }
    assert_eq!((shape(&site.records("out")), site.dead_letters("job").len()), (vec!["Agra [3]".into()], 1));
}

#[test]
fn a_file_without_records_empties_a_snapshot_behind_stored_groups() {
    for groups in [2, 3] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, &vec![BY_CITY; groups].join("\n"), TO_FOLDER, SNAPSHOT]);
        for (n, step) in COMMIT_STEPS.into_iter().enumerate() {
            site.put(format!("in/{n}-full.csv"), "id,city\n1,Oslo\n");
            site.once();
            site.once();
            assert_eq!(site.records("out").len(), 1);
            site.put(format!("in/{n}-void.csv"), "id,city\n");
            site.once_killed_at(step);
            site.once();
            assert_eq!((site.files("out").len(), site.records("out").len()), (1, 0), "{step}");
        }
    }
}

#[test]
fn an_empty_poll_empties_a_snapshot_behind_stored_groups_and_one_that_fails_does_not() {
    for (after, groups) in [("keep", 2), ("keep", 3), ("delete", 1), ("delete", 2)] {
        let (site, database) = (Site::new(), Database::postgres());
        database.sql("create table t (id int primary key, city text)");
        let url = &database.url;
        let source =
            format!("[source]\ntype = 'sql'\nurl = '{url}'\ntable = 't'\nwatermark = 'none'\nafter = '{after}'");
        site.job(&[ONE_TRY, &source, &vec![BY_CITY; groups].join("\n"), TO_FOLDER, SNAPSHOT]);
        for _ in 0..2 {
            database.sql("insert into t values (1, 'Oslo')");
            site.once();
            database.sql("alter table t rename to away");
            site.try_run(&["run", "--once"]).exits(1);
            assert_eq!(site.records("out").len(), 1, "{after} {groups}");
            database.sql("alter table away rename to t; delete from t");
            site.once();
            assert_eq!((site.files("out").len(), site.records("out").len()), (1, 0), "{after} {groups}");
        }
    }
}

#[test]
fn a_partition_of_groups_goes_when_its_last_row_does() {
    for groups in 1..=2 {
        let (site, database) = (Site::new(), Database::postgres());
        database.sql("create table t (id int primary key, city text); insert into t values (1, 'Oslo'), (2, 'Bern')");
        let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'none'", database.url);
        let names = "file_name = '{.city}/t.jsonl'\nif_exists = 'replace'";
        site.job(&[&source, &vec![BY_CITY; groups].join("\n"), TO_FOLDER, names]);
        for (change, left) in [("select 1", 2), ("delete from t where id = 1", 1), ("delete from t", 0)] {
            database.sql(change);
            site.once();
            assert_eq!(site.files("out").len(), left, "{groups} {change}");
        }
    }
}
