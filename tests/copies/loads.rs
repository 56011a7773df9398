//! A table that is gone, new or elsewhere gets all rows again, and the job's other sinks get none twice.

use super::*;

const ALL: &str = "select id, v from t";
const COMPARED: &str = "table = 't'\nwatermark = 'id'\nlookback = '0s'\ncompare = '1h'\npage_size = 7";
const POLLED: &str = "table = 't'\nwatermark = 'id'\nlookback = '0s'\npage_size = 7";
const UPSERT: &str = "table = 't'\nmode = 'upsert'\nkey = 'id'\ncreate = true";

fn sorted_ids(site: &Site) -> Vec<i64> {
    let mut ids = site.ids();
    ids.sort_unstable();
    ids
}

#[test]
fn a_copy_that_is_gone_is_loaded_through_a_kill_at_each_step() {
    for (keys, sink) in [(COMPARED, "mode = 'mirror'"), (POLLED, UPSERT)] {
        let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
        from.fill(30);
        site.job(&[&from.source(keys), &to.sink(sink), TO_FOLDER]);
        site.once();
        for (id, step) in (31..).zip(COMMIT_STEPS) {
            to.sql(if id % 2 == 0 { "drop table t" } else { "drop table t, tidepoll_checkpoints" });
            site.once_killed_at(step);
            from.sql(&format!("insert into t values ({id}, 'new')"));
            site.once();
            assert_eq!(to.rows(ALL), from.rows(ALL), "{step}");
        }
        assert_eq!(sorted_ids(&site), Vec::from_iter(1..=35));
    }
}

#[test]
fn a_new_sink_another_table_and_another_database_are_loaded() {
    for keys in [COMPARED, POLLED] {
        let (site, from, first, second) = (Site::new(), End::postgres(), End::postgres(), End::postgres());
        from.fill(20);
        site.job(&[&from.source(keys), TO_FOLDER]);
        site.once();
        for (to, table) in [(&first, "t"), (&first, "u"), (&second, "u")] {
            site.job(&[&from.source(keys), TO_FOLDER, &to.mirror(), &format!("table = '{table}'")]);
            site.once();
            assert_eq!(to.count(table), 20);
        }
        assert_eq!(sorted_ids(&site), Vec::from_iter(1..=20));
    }
}

#[test]
fn a_sink_that_comes_back_catches_up_with_deletes_too() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(20);
    let (source, mirror) = (from.source(COMPARED), to.mirror());
    site.job(&[&source, TO_FOLDER, &mirror]);
    site.once();
    site.job(&[&source, TO_FOLDER]);
    from.sql("delete from t where id = 3; update t set v = 'x' where id = 4");
    site.once();
    site.job(&[&source, TO_FOLDER, &mirror]);
    site.once();
    assert_eq!(to.rows(ALL), from.rows(ALL));
}

#[test]
fn changed_transforms_reach_the_old_rows_of_a_mirror() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(3);
    for (kind, expr, rows) in [
        ("filter", ".id > 1", ["2|v2", "3|v3"]),
        ("filter", ".id < 3", ["1|v1", "2|v2"]),
        ("map", "select(.id < 3) | {id: (.id + 10)}", ["11|NULL", "12|NULL"]),
    ] {
        site.job(&[&from.source(COMPARED), &format!("[[transform]]\ntype = '{kind}'\nexpr = '{expr}'"), &to.mirror()]);
        site.once();
        assert_eq!(to.rows(ALL), rows);
    }
}

#[test]
fn a_copy_behind_dedupe_blocks_until_a_reset_fills_it() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(3);
    from.sql("insert into t values (4, 'v1')");
    site.job(&[ONE_TRY, &from.source(POLLED), "[[transform]]\ntype = 'dedupe'\nkey = 'v'", &to.mirror()]);
    site.once();
    to.sql("drop table t");
    site.try_run(&["run", "--once"]).exits(1).says("watermark reset job --to start");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(to.rows(ALL), ["1|v1", "2|v2", "3|v3"]);
}

#[test]
fn the_daemon_loads_a_copy_while_its_source_is_idle() {
    let (site, from, to, other) = (Site::new(), End::postgres(), End::postgres(), End::postgres());
    from.fill(20);
    from.sql("create table keyless as select * from t");
    let named = |end: &End, name: &str| format!("{}name = '{name}'", end.mirror());
    site.job(&["schedule = 'manual'", &from.source("tables = ['*']"), &named(&to, "a"), &named(&other, "b")]);
    let _daemon = site.daemon();
    for (table, harm) in [("t", "drop table"), ("keyless", "drop table"), ("t", "truncate"), ("keyless", "truncate")] {
        let trigger = ["trigger", &format!("job.{table}"), "--wait"];
        site.run(&trigger);
        to.sql(&format!("{harm} {table}"));
        site.run(&trigger);
        assert_eq!((to.count(table), other.count(table)), (20, 20));
    }
}

#[test]
fn a_restored_copy_blocks_and_is_loaded_once_the_advice_is_followed() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(5);
    site.job(&[ONE_TRY, &from.source(COMPARED), &to.mirror()]);
    site.once();
    to.sql("create table backup as table t; create table checkpoints as table tidepoll_checkpoints");
    from.sql("delete from t where id = 1; insert into t values (6, 'new')");
    site.once();
    to.sql(
        "truncate t, tidepoll_checkpoints; insert into t table backup; insert into tidepoll_checkpoints table checkpoints",
    );
    let log = site.try_run(&["run", "--once"]).exits(1).says("restored").stderr;
    to.sql(log[log.find("DELETE FROM").unwrap()..].lines().next().unwrap());
    site.once();
    assert_eq!(to.rows(ALL), from.rows(ALL));
}

#[test]
fn a_bad_record_of_a_load_is_replayed_to_no_other_sink() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(3);
    let job = |expr: &str| {
        let map = format!("[[transform]]\ntype = 'map'\nexpr = '{expr}'");
        site.job(&["on_error = 'dead-letter'", &from.source(POLLED), &map, &to.sink(UPSERT), TO_FOLDER]);
    };
    job(".");
    site.once();
    to.sql("drop table t");
    job(r#"if .id == 2 then error("no") else . end"#);
    site.once();
    assert_eq!((to.count("t"), site.dead_letters("job").len()), (2, 1));
    job(".");
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!((to.count("t"), sorted_ids(&site)), (3, vec![1, 2, 3]));
}

#[test]
fn a_load_leaves_out_what_start_after_has_skipped() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(20);
    site.job(&[&from.source(POLLED), "start_after = 15", &to.sink(UPSERT)]);
    site.once();
    to.sql("drop table t");
    site.once();
    assert_eq!(to.count("t"), 5);
}

#[test]
fn a_table_that_no_load_can_fill_blocks_until_it_is_made_or_the_job_is_reset() {
    let (site, to) = (Site::new(), End::postgres());
    site.job(&[ONE_TRY, FROM_FOLDER, &to.sink("table = 't'\ncreate = true")]);
    site.put("in/1.csv", csv(1..=3));
    site.once();
    to.sql("drop table t");
    site.put("in/2.csv", csv(4..=5));
    let blocked = site.try_run(&["run", "--once"]).exits(1).says("is gone").says("watermark reset job --to start");
    to.sql(statement_in(&blocked.stderr).unwrap());
    site.once();
    assert_eq!(to.count("t"), 2);

    to.sql("drop table t");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(to.count("t"), 5);
}

#[test]
fn many_tables_share_one_new_sqlite_file() {
    let from = End::postgres();
    from.sql(
        &(0..30)
            .map(|n| format!("create table t{n}(id int primary key); insert into t{n} values (1);"))
            .collect::<String>(),
    );
    for _ in 0..3 {
        let site = Site::new();
        let to = End::File(site.dir.join("copy.db"));
        site.job(&[&from.source("tables = ['*']"), &to.mirror()]);
        site.once();
        assert_eq!(to.count("t29"), 1);
    }
}
