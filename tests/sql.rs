//! Databases through the real binary: crashes, outages and NOTIFY.

mod audit;
mod early;
mod idle;
mod keys;
mod late_rows;
mod mirror;
mod odbc;
mod server_settings;
mod sink;
mod source_tables;
mod values;

use crate::support::*;

fn source(url: &str, extra: &str) -> String {
    format!("[source]\ntype = \"sql\"\nurl = \"{url}\"\ntable = \"t\"\nwatermark = \"id\"\n{extra}\n")
}

#[test]
fn an_outbox_moves_to_a_table_exactly_once_through_a_kill_at_each_step() {
    for database in [Database::postgres(), Database::mariadb()] {
        database.sql("create table t(id int primary key); create table copies(id int)");
        let site = Site::new();
        let sink = format!("[[sink]]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"copies\"", database.url);
        site.job(&[&source(&database.url, "after = \"delete\""), &sink]);
        let steps =
            ["before-prepare", "after-prepare", "after-intent", "after-publish", "after-apply", "before-release"];
        for (id, step) in steps.iter().enumerate() {
            database.sql(&format!("insert into t values ({id})"));
            site.once_killed_at(step);
            site.once();
            assert_eq!(database.value("select count(*) from t"), "0", "{step}");
        }
        assert_eq!(database.column("select id from copies order by id"), ["0", "1", "2", "3", "4", "5"]);
    }
}

#[test]
fn a_link_that_breaks_or_stalls_in_mid_page_loses_and_repeats_nothing() {
    let database = Database::postgres();
    database.sql("create table t as select id, 'row ' || id || ';' as v from generate_series(1, 3000) id");
    database.sql("alter table t add primary key (id)");
    for stalls in [false, true] {
        let (site, proxy) = (Site::new(), Proxy::to(database.port));
        let url = proxy.reroute(&format!("{}?sslmode=disable", database.reader_url));
        site.job(&["timeout = \"3s\"\n[retry]\nbackoff = \"10ms\"", &source(&url, "page_size = 500"), TO_FOLDER]);
        if stalls {
            proxy.stall_at("row 1750;", Direction::ToClient);
        } else {
            proxy.cut_at("row 1750;", Direction::ToClient);
        }
        site.once();
        assert_eq!((proxy.strikes(), site.ids()), (1, Vec::from_iter(1..=3000)));
    }
}

#[test]
fn ranges_that_are_read_side_by_side_miss_no_row_however_the_keys_lie() {
    let database = Database::postgres();
    let ids: Vec<i64> = ((-9000..0).step_by(3).chain(0..4000))
        .chain((1 << 40..).step_by(1000).take(2000))
        .chain(i64::MAX - 3000..=i64::MAX)
        .collect();
    database.sql(&format!(
        "create table t(id bigint primary key, v text); create role {0} login connection limit 1; grant select on t to {0};
         insert into t select unnest(array{ids:?}::bigint[]), repeat('x', 1900)",
        database.name
    ));
    for (round, url) in
        [database.reader_url.clone(), database.reader_url.replace("reader", &database.name)].iter().enumerate()
    {
        let site = Site::new();
        site.job(&[&source(url, "lookback = '0s'\ncompare = '1h'"), TO_FOLDER]);
        site.once();
        assert_eq!(site.ids(), ids, "{url}");
        let changed = [-8997, 2000, i64::MAX];
        database.sql(&format!("update t set v = '{round}' where id = any(array{changed:?}::bigint[])"));
        site.once();
        assert_eq!(site.ids()[ids.len()..], changed, "{url}");
    }
}

#[test]
fn notify_starts_a_poll_also_after_the_listener_was_cut_off() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key)");
    site.job(&["schedule = \"1h\"", &source(&database.reader_url, "notify = \"Changes\""), TO_FOLDER]);
    let _daemon = site.daemon();
    let listeners = "from pg_stat_activity where datname = current_database() and query like 'LISTEN%'";
    for id in 1..=2 {
        wait_until("the listener", || database.value(&format!("select count(*) {listeners}")) == "1");
        database.sql(&format!("insert into t values ({id}); notify \"Changes\""));
        wait_until("the row", || site.ids().last() == Some(&id));
        database.sql(&format!("select pg_terminate_backend(pid, 5000) {listeners}"));
    }
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn an_unknown_field_blocks_after_the_rows_before_it_have_landed() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int)");
    let sink = format!("[[sink]]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"t\"", database.url);
    site.job(&["on_error = \"dead-letter\"\n[retry]\nbackoff = \"1ms\"", FROM_FOLDER, &sink]);
    site.put("in/a.jsonl", "{\"id\":1}\n{\"id\":2,\"note\":\"new\"}\n");
    site.try_run(&["run", "--once"]).exits(1).says("no column \"note\"");
    assert_eq!(database.column("select id from t"), ["1"]);
    database.sql("alter table t add note text");
    site.once();
    assert_eq!(database.column("select id from t order by id"), ["1", "2"]);
}

fn numbered(ids: std::ops::RangeInclusive<i64>, text: &str) -> String {
    format!("insert into t values {}", ids.map(|id| format!("({id}, '{text}')")).collect::<Vec<_>>().join(", "))
}

const CREATE: &str = "create table t(id integer primary key, v varchar(9))";

fn sqlite(site: &Site, sql: &str) {
    let mut command = std::process::Command::new(program("sqlite3"));
    assert!(command.arg(site.dir.join("a.db")).arg(sql).status().unwrap().success());
}

/// `run` makes statements, of which `harmless` must not stop the job, and `again` must.
fn ids_are_watched(site: &Site, url: &str, run: &dyn Fn(&str), harmless: &[&str], again: &str) {
    run(&format!("drop table if exists t; {CREATE}; {}", numbered(1..=100, "old")));
    site.job(&[&source(url, "lookback = '0s'"), TO_FOLDER]);
    for sql in ["select 1", "select 1", "delete from t where id > 90"].iter().chain(harmless) {
        run(sql);
        site.once();
    }
    run(&format!("{again}; {}", numbered(1..=150, "new")));
    for _ in 0..2 {
        site.try_run(&["run", "--once"]).exits(1).says("watermark reset");
    }
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(site.records("out").iter().filter(|record| record["v"] == "new").count(), 150);
}

#[test]
fn ids_that_are_handed_out_again_block_until_a_reset() {
    let anew = format!("drop table t; {CREATE}");
    for (database, rewrite) in [
        (Database::postgres(), "vacuum full t"),
        (Database::mariadb(), "alter table t force"),
        (Database::mysql(), "alter table t force"),
    ] {
        for again in ["truncate t", &anew] {
            let harmless = [rewrite, "update t set v = 'all'"];
            ids_are_watched(&Site::new(), &database.url, &|sql| drop(database.sql(sql)), &harmless, again);
        }
    }
    let site = Site::new();
    let harmless = ["vacuum", "update t set v = 'one' where id = 90"];
    ids_are_watched(&site, "sqlite:a.db", &|sql| sqlite(&site, sql), &harmless, "delete from t");
}

#[test]
fn a_refill_between_two_polls_blocks_though_no_row_was_seen_to_go() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(&format!("{CREATE}; {}", numbered(1..=100, "old")));
    sqlite(&site, &format!("{CREATE}; {}", numbered(1..=100, "old")));
    for (name, url) in [("server", &*database.reader_url), ("file", "sqlite:a.db")] {
        site.named_job(name, &[&source(url, "lookback = '0s'"), "[[sink]]\ntype = 'stdout'"]);
    }
    site.once();
    site.once();
    database.sql(&format!("truncate t; {}", numbered(1..=150, "new")));
    sqlite(&site, &format!("delete from t; {}", numbered(1..=150, "new")));
    let outcome = site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(outcome.stdout, "");
}

#[test]
fn a_tie_too_large_for_the_seen_map_is_skipped_and_still_takes_new_rows() {
    let site = Site::new();
    sqlite(
        &site,
        "create table t(id integer primary key, day int, v); create index i on t(day); with recursive n(i) as \
         (select 1 union all select i + 1 from n where i < 25000) insert into t select 2 * i, 7, 0 from n",
    );
    site.job(&[&source("sqlite:a.db", "start_after = 'now'").replace("\"id\"", "'day'"), TO_FOLDER]);
    site.run(&["check", "--connect"]).says("CREATE INDEX \"t_day_key_idx\" ON \"t\" (\"day\", \"id\")");
    site.once();
    sqlite(&site, "insert into t values (49001, 7, 0); update t set v = 1 where id = 49998; alter table t add w");
    site.once();
    site.once();
    assert_eq!(site.ids(), [49001, 49998]);
    assert!(site.run(&["explain", "job", "49000"]).stdout.starts_with("skipped"));
}

#[test]
fn rows_that_are_written_elsewhere_get_the_long_lookback() {
    let database = Database::postgres();
    database.sql(
        "create table near(id int primary key); \
         create materialized view copied as select * from near; create view t as select * from copied",
    );
    for (keys, is_hidden) in [("table = 't'", true), ("query = 'select * from T'", true), ("table = 'near'", false)] {
        let site = Site::new();
        site.job(&[&source(&database.url, "").replace("table = \"t\"", keys), TO_FOLDER]);
        let outcome = site.run(&["check", "--connect"]);
        assert_eq!((outcome.stdout + &outcome.stderr).contains("lookback (5m)"), is_hidden, "{keys}");
    }
}

#[test]
fn an_invisible_key_tells_rows_apart_and_is_not_delivered() {
    let (site, database) = (Site::new(), Database::mysql());
    database
        .sql("set sql_generate_invisible_primary_key = 1; create table t(id int); insert into t values (1), (1), (2)");
    site.job(&[&source(&database.reader_url, "page_size = 1"), TO_FOLDER]);
    site.once();
    assert_eq!(site.text("out"), "{\"id\":1}\n{\"id\":1}\n{\"id\":2}\n");
}

#[test]
fn explain_does_not_vouch_for_a_row_behind_the_settled_edge() {
    let site = Site::new();
    sqlite(&site, &format!("{CREATE}; {}", numbered(5..=7, "open")));
    site.job(&[&source("sqlite:a.db", "lookback = '0s'\nwhere = \"v = 'open'\""), TO_FOLDER]);
    site.once();
    sqlite(&site, "insert into t values (1, 'open'); update t set v = 'done' where id = 6");
    site.once();
    for (id, verdict) in [("1", "unknown"), ("6", "unknown"), ("7", "delivered")] {
        assert!(site.run(&["explain", "job", id]).stdout.starts_with(verdict), "{id}");
    }
}

#[test]
fn many_tables_are_made_in_one_sqlite_file_without_a_retry() {
    let tables = (0..32).map(|n| format!("create table t{n}(k, v); insert into t{n} values (1, 2);"));
    let tables: String = tables.collect();
    for _ in 0..5 {
        let site = Site::new();
        sqlite(&site, &tables);
        let source = "[source]\ntype = 'sql'\nurl = 'sqlite:a.db'\ntables = ['*']";
        site.job(&[source, "[[sink]]\ntype = 'sql'\nurl = 'sqlite:copy.db'\nmode = 'mirror'"]);
        let outcome = site.once();
        assert!(!outcome.stderr.contains("retrying"), "{}", outcome.stderr);
    }
}
