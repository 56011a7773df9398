//! Several `[[alert]]` sinks, each with its own events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use sqlx::Connection;

use crate::support::*;

const KEEP_BAD: &str = "on_error = 'dead-letter'";
const CAST: &str = "[[transform]]\ntype = 'fields'\ncast = { id = 'int' }";
const QUICK_RETRY: &str = "[retry]\nbackoff = '1ms'\nmax_backoff = '20ms'";

fn folder(path: &str, keys: &str) -> String {
    format!("[[alert]]\ntype = 'file'\npath = '{path}'\n{keys}")
}

fn http(receiver: &Receiver, keys: &str) -> String {
    format!("[[alert]]\ntype = 'http'\nurl = '{}/hook'\n{keys}", receiver.url)
}

/// The event of each alert in a folder.
pub fn events(site: &Site, folder: &str) -> Vec<String> {
    site.records(folder).iter().map(|alert| alert["event"].as_str().unwrap().to_owned()).collect()
}

fn received(receiver: &Receiver) -> Vec<String> {
    receiver.records().iter().map(|alert| alert["event"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_poll_with_dead_letters_is_announced_once_even_if_it_is_killed() {
    let site = Site::new();
    let (data, pager) = (folder("data", "events = ['dead-letters']"), folder("pager", "events = ['blocked']"));
    site.job(&[KEEP_BAD, FROM_FOLDER, CAST, TO_FOLDER, &data, &pager, &folder("all", "")]);
    site.put("in/a.csv", "id\nx\ny\n1\n");
    site.once_killed_at("after-apply");
    site.once();
    site.put("in/b.csv", "id\n2\n");
    site.once();
    assert_eq!([events(&site, "data"), events(&site, "all")], [["dead-letters"]; 2]);
    assert!(site.text("data").contains("2 records became dead letters") && site.text("pager").is_empty());
    site.put("in/c.csv", "id\nz\n");
    site.once();
    assert!(site.records("data")[1]["message"].as_str().unwrap().starts_with("1 record became"));
}

#[test]
fn a_sink_that_is_down_holds_up_no_other_and_keeps_its_alerts_when_they_are_reordered() {
    let (site, down, up) = (Site::new(), Receiver::start(), Receiver::start());
    down.answer(|_| Reply::status(503));
    let (first, second) = (http(&down, "events = ['blocked']"), http(&up, ""));
    site.job(&["schedule = '50ms'", QUICK_RETRY, FROM_FOLDER, CAST, TO_FOLDER, &first, &second]);
    site.put("in/a.csv", "id\nx\n");
    let mut daemon = site.daemon();
    wait_until("the block", || received(&up) == ["blocked"]);
    site.put("in/a.csv", "id\n1\n");
    wait_until("the recovery", || received(&up) == ["blocked", "recovered"]);
    daemon.stop();

    down.answer(|_| Reply::status(200));
    site.job(&[FROM_FOLDER, CAST, TO_FOLDER, &second, &first]);
    site.once();
    assert_eq!(received(&down), ["blocked"]);
    assert_eq!(received(&up), ["blocked", "recovered"]);
}

#[test]
fn a_sink_that_does_not_answer_holds_up_no_other_and_gets_each_alert_once() {
    let (site, silent, is_released) = (Site::new(), Receiver::start(), Arc::new(AtomicBool::new(false)));
    let released = Arc::clone(&is_released);
    silent.answer(move |_| {
        wait_until("the release", || released.load(Ordering::SeqCst));
        Reply::status(200)
    });
    let top = format!("schedule = '50ms'\n{QUICK_RETRY}\nattempts = 1");
    site.job(&[&top, FROM_FOLDER, CAST, TO_FOLDER, &http(&silent, "timeout = '1h'"), &folder("alerts", "")]);
    site.put("in/a.csv", "id\nx\n");
    let _daemon = site.daemon();
    wait_until("the block", || events(&site, "alerts") == ["blocked"]);
    site.put("in/a.csv", "id\n1\n");
    wait_until("the recovery", || events(&site, "alerts") == ["blocked", "recovered"]);
    is_released.store(true, Ordering::SeqCst);
    wait_until("the late answers", || received(&silent).len() >= 2);
    assert_eq!(received(&silent), ["blocked", "recovered"]);
}

#[test]
fn the_alerts_of_a_sink_that_is_removed_go_to_no_other() {
    let (site, down) = (Site::new(), Receiver::start());
    down.answer(|_| Reply::status(503));
    let (all, late) = (folder("all", ""), folder("late", "events = ['late']"));
    site.job(&[KEEP_BAD, QUICK_RETRY, FROM_FOLDER, CAST, TO_FOLDER, &http(&down, ""), &all, &late]);
    site.put("in/a.csv", "id\nx\n");
    site.once();
    for left in [[&*all, &*late], [&*all, ""]] {
        site.job(&[KEEP_BAD, FROM_FOLDER, CAST, TO_FOLDER, left[0], left[1]]);
        site.once();
        assert_eq!(events(&site, "all"), ["dead-letters"]);
        assert_eq!(site.text("late"), "");
    }
}

#[test]
fn an_alert_that_waits_for_the_only_sink_outlives_a_second_one() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(503));
    let only = http(&receiver, "").replace("[[alert]]", "[alert]");
    site.job(&[KEEP_BAD, QUICK_RETRY, FROM_FOLDER, CAST, TO_FOLDER, &only]);
    site.put("in/a.csv", "id\nx\n");
    site.once();
    receiver.answer(|_| Reply::status(200));
    site.job(&[KEEP_BAD, FROM_FOLDER, CAST, TO_FOLDER, &folder("late", "events = ['late']"), &http(&receiver, "")]);
    site.once();
    assert_eq!(received(&receiver), ["dead-letters"]);
    assert_eq!(site.text("late"), "");
}

#[test]
fn a_blocked_backfill_is_announced_once_and_so_is_its_recovery() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(n int primary key, id text); insert into t values (1, 'x'), (2, '2')");
    let source = format!(
        "[source]\ntype = 'sql'\nurl = {:?}\ntable = 't'\nwatermark = 'n'\nstart_after = 5",
        database.reader_url
    );
    site.job(&[&source, CAST, TO_FOLDER, &folder("alerts", "")]);
    site.once();
    site.try_run(&["backfill", "job", "--from", "0", "--to", "3"]).exits(1);
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(events(&site, "alerts"), ["blocked"]);
    assert!(site.text("alerts").contains("backfill: "));
    database.sql("update t set id = '1' where n = 1");
    site.once();
    assert_eq!(events(&site, "alerts"), ["blocked", "recovered"]);
}

#[test]
fn wrong_events_are_refused_at_their_line() {
    for (keys, expected) in [("events = ['dead_letters']", "did you mean `dead-letters`"), ("events = []", "is empty")]
    {
        let site = Site::new();
        site.job(&[&folder("a", ""), &folder("b", keys), FROM_FOLDER, TO_FOLDER]);
        site.try_run(&["check"]).exits(2).says("line 8").says(expected);
    }
}

#[test]
fn an_alert_is_retried_without_a_poll_and_after_a_restart() {
    let (site, receiver, tries) = (Site::new(), Receiver::start(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&tries);
    receiver.answer(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        Reply::status(503)
    });
    let top = format!("schedule = 'manual'\nexpect = {{ every = '1ms' }}\n{QUICK_RETRY}\nattempts = 1");
    site.job(&[&top, FROM_FOLDER, TO_FOLDER, &http(&receiver, "")]);
    site.put("in/a.csv", csv(1..=1));
    let mut daemon = site.daemon();
    wait_until("the retries", || tries.load(Ordering::SeqCst) > 10);
    daemon.stop();
    receiver.answer(|_| Reply::status(200));
    let _daemon = site.daemon();
    wait_until("the alert", || received(&receiver) == ["late"]);
    assert!(site.files("out").is_empty());
}

#[test]
fn a_sink_that_is_down_does_not_make_a_manual_job_poll() {
    let (site, receiver, tries) = (Site::new(), Receiver::start(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&tries);
    receiver.answer(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        Reply::status(503)
    });
    site.job(&["schedule = 'manual'", KEEP_BAD, QUICK_RETRY, FROM_FOLDER, CAST, TO_FOLDER, &http(&receiver, "")]);
    site.put("in/a.csv", "id\nx\n");
    let daemon = site.daemon();
    site.try_run(&["trigger", "job", "--wait"]).says("1 dead letter");
    let (polled, before) = (daemon.job("job")["last_poll"].clone(), tries.load(Ordering::SeqCst));
    wait_until("the retries", || tries.load(Ordering::SeqCst) > before + 20);
    assert_eq!(daemon.job("job")["last_poll"], polled);
}

#[test]
fn a_locked_database_holds_up_neither_the_job_nor_the_alert_of_another_sink() {
    let site = Site::new();
    let table = "[[alert]]\ntype = 'sql'\nurl = 'sqlite:alerts.db'\ntable = 'alerts'";
    let top = "schedule = '50ms'\ntimeout = '1h'";
    site.job(&[top, KEEP_BAD, QUICK_RETRY, FROM_FOLDER, CAST, TO_FOLDER, table, &folder("all", "")]);
    site.put("in/a.csv", "id\nx\n");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let url = format!("sqlite:{}?mode=rwc", site.dir.join("alerts.db").display());
    let mut database = runtime.block_on(sqlx::SqliteConnection::connect(&url)).unwrap();
    let lock = "create table alerts(job, event, message, at); begin exclusive";
    runtime.block_on(sqlx::raw_sql(lock).execute(&mut database)).unwrap();
    let _daemon = site.daemon();
    wait_until("the other sink's alert", || events(&site, "all") == ["dead-letters"]);
    site.put("in/b.csv", "id\ny\n1\n");
    wait_until("the job's record", || site.ids() == [1]);
    runtime.block_on(sqlx::raw_sql("commit").execute(&mut database)).unwrap();
    wait_until("the later alert", || events(&site, "all") == ["dead-letters"; 2]);
    wait_until("both rows", || {
        runtime.block_on(sqlx::raw_sql("select * from alerts").fetch_all(&mut database)).unwrap().len() == 2
    });
}
