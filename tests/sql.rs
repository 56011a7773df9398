//! Databases through the real binary: crashes, outages and NOTIFY.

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
