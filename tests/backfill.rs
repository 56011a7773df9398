//! `backfill`: a range again, beside the live watermark.

mod apis;
mod folders;

use serde_json::Value;

use crate::support::*;

const OFTEN: &str = "schedule = '100ms'\n[retry]\nbackoff = '50ms'\nmax_backoff = '200ms'";

/// A table `t` with the rows 1 to `rows`.
fn table(rows: u32) -> Database {
    let database = Database::postgres();
    database.sql(&format!(
        "create table t(id int primary key, v text); insert into t select n, 'old' from generate_series(1, {rows}) n"
    ));
    database
}

fn by_id(database: &Database) -> String {
    format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", database.url)
}

fn upsert(database: &Database, key: &str) -> String {
    format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 'copy'\nmode = 'upsert'\nkey = '{key}'", database.url)
}

fn words<'a>(from: &'a str, to: &'a str) -> [&'a str; 6] {
    ["backfill", "job", "--from", from, "--to", to]
}

fn shown(site: &Site) -> Value {
    serde_json::from_str::<Value>(&site.run(&["status", "job", "--json"]).stdout).unwrap()[0]["backfill"].clone()
}

fn sorted(mut ids: Vec<i64>) -> Vec<i64> {
    ids.sort_unstable();
    ids
}

#[test]
fn a_range_goes_to_one_sink_under_new_keys_and_the_job_does_not_poll() {
    let (site, database, receiver) = (Site::new(), table(10), Receiver::start());
    site.job(&[&by_id(&database), TO_FOLDER, &receiver.sink(), "name = 'api'"]);
    site.once();
    database.sql("insert into t values (11, 'new')");
    for _ in 0..2 {
        site.run(&[&words("4", "7")[..], &["--sink", "api"]].concat()).says("is done (3 records delivered)");
    }
    assert_eq!(ids(&receiver.records())[10..], [4, 5, 6, 4, 5, 6]);
    let keys = receiver.requests().into_iter().map(|request| request.headers["idempotency-key"].clone());
    assert_eq!(keys.collect::<std::collections::HashSet<_>>().len(), 16);
    assert_eq!((site.ids().len(), &*site.watermark("job")), (10, "10"));
    site.once();
    assert_eq!(site.ids(), Vec::from_iter(1..=11));

    site.try_run(&words("7", "4")).exits(2).says("must come after");
    site.try_run(&words("Monday", "4")).exits(2).says("is not a number");
    site.try_run(&[&words("4", "7")[..], &["--sink", "ipa"]].concat()).exits(2).says("no sink");
    site.try_run(&["backfill", "job", "--cancel"]).exits(1).says("no backfill under way");
    site.run(&words("50", "60")).says("0 records");
}

#[test]
fn a_backfill_that_is_killed_goes_on_by_itself_and_repeats_nothing() {
    let database = table(300);
    database.sql("create table copy(id int, v text)");
    let insert = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 'copy'", database.url);
    for second in ["", &insert] {
        let site = Site::new();
        site.job(&[&by_id(&database), "page_size = 40", TO_FOLDER, "max_records = 50", second]);
        site.once();
        let mut wanted = Vec::from_iter(1..=300);
        for step in COMMIT_STEPS {
            site.killed_at(step, &words("51", "251"));
            assert_eq!(shown(&site)["state"], "running");
            site.once();
            assert_eq!((&shown(&site)["state"], &shown(&site)["delivered"]), (&"done".into(), &200.into()), "{step}");
            wanted.extend(51..251);
        }
        assert_eq!(sorted(site.ids()), sorted(wanted));
    }
    assert_eq!(database.value("select count(*) from copy"), "1300");
}

#[test]
fn a_sink_that_is_ahead_in_a_backfill_gets_nothing_twice_when_the_other_is_back() {
    let (site, database, receiver) = (Site::new(), table(30), Receiver::start());
    site.job(&[
        "retry = { attempts = 1 }",
        &by_id(&database),
        "page_size = 7\nstart_after = 30",
        TO_FOLDER,
        &receiver.sink(),
    ]);
    receiver.answer(|request| Reply::status(if request.json()["id"] == 12 { 503 } else { 200 }));
    site.try_run(&words("1", "26")).exits(1).says("503");
    assert_eq!((&shown(&site)["state"], &shown(&site)["reached"]), (&"retrying".into(), &"11".into()));
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((site.ids(), ids(&receiver.records())), (Vec::from_iter(1..26), Vec::from_iter(1..26)));
}

#[test]
fn live_records_overtake_a_slow_backfill_and_another_node_finishes_it() {
    let (state, database, receiver) = (Database::postgres(), table(400), Receiver::start());
    let site = Site::new().with_env("TIDEPOLL_STATE", &state.url);
    site.job(&[OFTEN, &by_id(&database), &receiver.sink()]);
    site.once();
    receiver.answer(|_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        Reply::status(200)
    });
    let mut first = site.daemon();
    let mut command = site.spawn(&words("1", "401"));
    wait_until("the backfill to begin", || receiver.records().len() > 402);
    database.sql("insert into t values (401, 'live')");
    wait_until("the live record", || ids(&receiver.records()).contains(&401));
    assert_eq!(first.job("job")["backfill"]["state"], "running");
    assert!(site.run(&["status"]).stdout.contains("the backfill from 1 to 401 is under way"));
    assert_eq!(first.post("/v1/jobs/job/backfill?from=1&to=9").status, 409);
    first.stop().exits(0);
    receiver.answer(|_| Reply::status(200));
    let _second = site.daemon();
    command.wait().exits(0).says("400 records delivered");
    assert_eq!(sorted(ids(&receiver.records())), sorted((1..=400).chain(1..=401).collect()));
}

#[test]
fn a_blocked_backfill_holds_up_no_poll_and_can_be_cancelled() {
    let (site, database) = (Site::new(), table(5));
    let picky = "[[transform]]\ntype = 'filter'\nexpr = 'if .v == \"bad\" then error(\"no\") else true end'";
    site.job(&[OFTEN, &by_id(&database), "start_after = 5", picky, TO_FOLDER]);
    database.sql("update t set v = 'bad' where id = 3");
    let daemon = site.daemon();
    site.try_run(&words("1", "6")).exits(1).says("is blocked (2 records delivered").says("--cancel");
    database.sql("insert into t values (6, 'live')");
    wait_until("the live record", || site.ids() == [1, 2, 6]);
    assert_eq!(daemon.job("job")["last_error"], Value::Null);
    assert_eq!(daemon.post("/v1/jobs/job/backfill/cancel").json()["state"], "cancelled");
    database.sql("update t set v = 'good' where id = 3");
    site.run(&words("5", "6"));
    assert_eq!(site.ids(), [1, 2, 6, 5]);
}

#[test]
fn a_dead_letter_of_a_backfill_is_replayed_for_its_sink_alone_and_followers_follow() {
    let (site, database, receiver) = (Site::new(), table(3), Receiver::start());
    let job = |expr: &str| {
        let filter = format!("[[transform]]\ntype = 'filter'\nexpr = '{expr}'");
        let follower = "[[sink]]\ntype = 'file'\npath = 'sent'\nfollows = 'api'";
        site.job(&[
            "on_error = 'dead-letter'",
            &by_id(&database),
            &filter,
            TO_FOLDER,
            &receiver.sink(),
            "name = 'api'",
            follower,
        ]);
    };
    job("true");
    site.once();
    job("if .id == 2 then error(\"no\") else true end");
    site.run(&[&words("1", "4")[..], &["--sink", "api"]].concat()).says("1 dead letter kept");
    assert_eq!(ids(&site.records("sent")), [1, 2, 3, 1, 3]);
    job("true");
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!((site.ids(), ids(&receiver.records())), (vec![1, 2, 3], vec![1, 2, 3, 1, 3, 2]));
}

#[test]
fn a_sink_that_writes_by_key_gets_rows_as_they_are_and_never_old_events() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        "create table t(id int primary key, thing int, v text); insert into t values (1, 7, 'a'), (2, 8, 'b'), (3, 7, 'c');
         create table copy(thing int primary key, id int, v text)",
    );
    let map = |thing: &str| format!("[[transform]]\ntype = 'map'\nexpr = '{{thing: {thing}, v}}'");
    for transform in ["", &map(".thing")] {
        site.job(&[&by_id(&database), transform, &upsert(&database, "thing")]);
        site.once();
        site.try_run(&words("1", "3")).exits(2).says("an older one could overwrite a newer");
    }
    assert_eq!(database.column("select v from copy order by thing"), ["c", "b"]);

    database.sql("truncate copy; delete from t where id = 2; update t set v = 'now' where id = 1");
    site.job(&[&by_id(&database), &map(".id"), &upsert(&database, "thing")]);
    site.run(&words("1", "3"));
    assert_eq!(database.sql("select thing, v from copy"), [["1", "now"]]);
}

#[test]
fn a_mirror_loses_a_row_that_only_a_backfill_has_seen_and_gets_no_other_twice() {
    let (site, database, copy) = (Site::new(), Database::postgres(), Database::postgres());
    database.sql("create table t(id int primary key, at int); insert into t select n, n from generate_series(1, 5) n");
    let source =
        format!("[source]\ntype = 'sql'\nurl = '{}'\ntables = ['t']\nwatermark = 'at'\ncompare = '1s'", database.url);
    site.job(&[&source, &format!("[[sink]]\ntype = 'sql'\nurl = '{}'\nmode = 'mirror'", copy.url), TO_FOLDER]);
    site.once();
    database.sql("insert into t values (6, 2)");
    site.run(&["backfill", "job.t", "--from", "1", "--to", "4", "--sink", "sql"]);
    assert_eq!(copy.value("select count(*) from t"), "6");
    database.sql("delete from t where id = 6");
    site.run(&["trigger", "job.t", "--allow-deletes"]);
    assert_eq!(copy.value("select count(*) from t"), "5");
    assert_eq!(site.ids(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn what_cannot_be_right_is_refused_with_its_cause() {
    let database = table(3);
    let window = "[[transform]]\ntype = 'sql'\nevent_time = 'at'\n\
                  query = \"SELECT STREAM COUNT(*) AS n FROM input GROUP BY FLOOR(ROWTIME TO HOUR)\"";
    let replace = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 'copy'\nmode = 'replace'", database.url);
    let whole_table = by_id(&database).replace("'id'", "'none'");
    let cases: [(&[&str], &str); 9] = [
        (&[FROM_FOLDER, "[[transform]]\ntype = 'dedupe'\nkey = 'id'", TO_FOLDER], "\"dedupe"),
        (&[FROM_FOLDER, "[[transform]]\ntype = 'changes'\nkey = 'id'", TO_FOLDER], "\"changes"),
        (&[FROM_FOLDER, window, TO_FOLDER], "keeps state"),
        (&[FROM_FOLDER, &replace], "would replace the whole table"),
        (&[FROM_FOLDER, &upsert(&database, "id")], "could overwrite newer ones"),
        (&[FROM_FOLDER, TO_FOLDER, "file_name = 'all.jsonl'\nif_exists = 'replace'"], "would replace a file"),
        (&[FROM_FOLDER, "after = 'delete'", TO_FOLDER], "has removed the files"),
        (&[&whole_table, TO_FOLDER], "without a watermark column"),
        (&["[source]\ntype = 'tick'", TO_FOLDER], "no range"),
    ];
    for (job, cause) in cases {
        let site = Site::new();
        site.job(job);
        site.try_run(&words("2026-01-01", "2026-02-01")).exits(2).says(cause);
        assert_eq!(shown(&site), Value::Null);
    }
}
