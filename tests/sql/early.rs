//! Under `auto`, the server's counters bring a comparison forward, but never too far, and never put one off.
//!
//! Pauses are judged only against the durations that the job itself reports, so a slow machine changes nothing.

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::support::*;

struct Comparison {
    ended: DateTime<Utc>,
    seconds: f64,
    deleted: u64,
}

impl Comparison {
    /// The job's last, as soon as it is one that `is_wanted`.
    fn wait_for(daemon: &Daemon, job: &str, is_wanted: impl Fn(&Self) -> bool) -> Self {
        wait_for(&format!("a comparison of {job}"), || {
            let last = daemon.job(job)["last_comparison"].clone();
            let (ended, seconds) = (last["at"].as_str()?.parse().unwrap(), last["seconds"].as_f64()?);
            Some(Self { ended, seconds, deleted: last["deleted"].as_u64()? }).filter(&is_wanted)
        })
    }

    fn pause_after(&self, earlier: &Self) -> f64 {
        (self.ended - earlier.ended).as_seconds_f64() - self.seconds
    }
}

/// What a job takes for the work of a comparison, after its first.
fn first_work_seconds(first: &Comparison, rows: u32) -> f64 {
    first.seconds.min(0.02 + f64::from(rows) * 20e-6)
}

fn job(site: &Site, name: &str, database: &Database, relation: &str) {
    let source = format!("[source]\ntype = \"sql\"\nurl = \"{}\"\n{relation}\ncompare = \"auto\"", database.reader_url);
    let sink = format!("[[sink]]\ntype = \"file\"\npath = \"out/{name}\"");
    site.named_job(name, &["schedule = \"100ms\"", &source, &sink]);
}

const ROWS: u32 = 20_000;

fn is_found_early(database: &Database, relation: &str, change: &str) {
    let site = Site::new();
    job(&site, "a", database, relation);
    let daemon = site.daemon();
    let first = Comparison::wait_for(&daemon, "a", |_| true);
    database.sql(change);
    let found = Comparison::wait_for(&daemon, "a", |it| it.deleted > 0);
    assert!(found.pause_after(&first) < 90.0 * first_work_seconds(&first, ROWS), "{change}: it was due anyway");
    wait_until("the delete", || site.records("out/a").contains(&json!({"id": 7, "_deleted": true})));
}

#[test]
fn postgres_counters_show_a_delete_behind_partitions_views_and_queries() {
    for (relation, change) in [
        ("table = \"t\"", "delete from t where id = 7"),
        ("table = \"t\"", "truncate low"),
        ("table = \"v\"\nkey = \"id\"", "update t set v = -1 where id = 7"),
        ("query = \"select * from t\"\nkey = \"id\"", "alter table t detach partition low"),
    ] {
        let database = Database::postgres();
        database.sql(&format!(
            "create table t(id int primary key, v int) partition by range (id);
             create table low partition of t for values from (0) to (10); create table high partition of t default;
             insert into t select id, id from generate_series(1, {ROWS}) id; create view v as select * from t where v > 0"
        ));
        is_found_early(&database, relation, change);
    }
}

#[test]
fn mysql_and_mariadb_show_a_delete() {
    for database in [Database::mariadb(), Database::mysql()] {
        let values: Vec<String> = (1..=ROWS).map(|id| format!("({id})")).collect();
        database.sql(&format!("create table t(id int primary key); insert into t values {}", values.join(",")));
        is_found_early(&database, "table = \"t\"", "delete from t where id = 7");
    }
}

fn small_table() -> Database {
    let database = Database::postgres();
    database.sql("create table t(id int primary key); insert into t select generate_series(1, 2000)");
    database
}

#[test]
fn a_table_whose_counters_never_rest_is_compared_less_and_less_often() {
    let (site, database) = (Site::new(), small_table());
    job(&site, "a", &database, "table = \"t\"\nwhere = \"id > 0\"");
    let daemon = site.daemon();
    let mut last = Comparison::wait_for(&daemon, "a", |_| true);
    let mut work_seconds = first_work_seconds(&last, 2000);
    let mut pauses = Vec::new();
    while pauses.len() < 5 {
        let next = Comparison::wait_for(&daemon, "a", |it| {
            database.sql("begin; delete from t where id = 1; rollback");
            it.ended > last.ended
        });
        pauses.push(next.pause_after(&last) / work_seconds);
        (work_seconds, last) = (work_seconds.min(next.seconds), next);
    }
    assert!(pauses.iter().all(|pause| *pause > 8.0) && pauses[4] > 30.0, "{pauses:?}");
}

#[test]
fn a_delete_is_found_while_the_counters_are_switched_off() {
    let (site, database) = (Site::new(), small_table());
    database.sql(&format!("alter database {} set track_counts = off", database.name));
    job(&site, "a", &database, "table = \"t\"");
    let daemon = site.daemon();
    let first = Comparison::wait_for(&daemon, "a", |_| true);
    Comparison::wait_for(&daemon, "a", |it| it.ended > first.ended);
    database.sql("delete from t where id = 7");
    wait_until("the delete", || site.records("out/a").contains(&json!({"id": 7, "_deleted": true})));
    assert_eq!(database.value("select pg_stat_get_tuples_deleted('t'::regclass)"), "0");
}
