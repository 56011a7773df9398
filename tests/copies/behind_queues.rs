//! A mirror that can be given no load, behind a queue or `dedupe`: it follows its source, and blocks when it is emptied.

use super::*;

const COMPARED: &str = "table = 't'\ncompare = '1h'";
const QUEUE: &str = "type = 'queue'\nqueue = 'rows'";

fn publish(site: &Site, name: &str, source: &str) {
    site.named_job(name, &[ONE_TRY, source, "[[sink]]", QUEUE]);
}

fn subscribe(site: &Site, to: &End) {
    site.named_job("job", &[ONE_TRY, "[source]", QUEUE, &to.mirror()]);
}

#[test]
fn an_emptied_copy_blocks_until_a_reset_fills_it_or_that_is_allowed() {
    let dedupe = "[[transform]]\ntype = 'dedupe'\nkey = 'id'";
    for (kind, other_sink) in [(0, None), (1, Some("")), (2, Some(TO_FOLDER))] {
        let (site, from) = (Site::new(), End::postgres());
        let to = End::nth(kind, &site, "copy.db");
        from.fill(3);
        if let Some(other_sink) = other_sink {
            site.job(&[ONE_TRY, &from.source(COMPARED), dedupe, &to.mirror(), other_sink]);
        } else {
            publish(&site, "in", &from.source(COMPARED));
            subscribe(&site, &to);
        }
        site.once();
        to.sql("delete from t");
        site.try_run(&["run", "--once"]).exits(1).says("has been emptied").says("watermark reset job --to start");
        for job in ["job"].into_iter().chain(other_sink.is_none().then_some("in")) {
            site.run(&["watermark", "reset", job, "--to", "start"]);
        }
        site.once();
        assert_eq!(to.count("t"), 3);

        to.sql("delete from t");
        from.sql("insert into t values (4, 'new')");
        site.try_run(&["run", "--once"]).exits(1).says("trigger job --allow-deletes");
        site.run(&["trigger", "job", "--allow-deletes"]);
        site.once();
        assert_eq!(to.rows("select id from t"), ["4"]);
    }
}

#[test]
fn a_copy_that_its_own_deletes_have_emptied_goes_on_through_a_kill() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(2);
    publish(&site, "in", &from.source(COMPARED));
    subscribe(&site, &to);
    for step in ["after-intent", "after-publish"] {
        site.once();
        from.sql("delete from t");
        site.run(&["trigger", "in", "--allow-deletes"]);
        site.killed_at(step, &["run", "--once", "job"]);
        site.once();
        assert_eq!(to.count("t"), 0);
        from.sql("insert into t values (1, 'back')");
    }
}

#[test]
fn a_copy_loses_a_withheld_column_and_takes_a_new_key() {
    for kind in 0..3 {
        let (site, from) = (Site::new(), End::postgres());
        let to = End::nth(kind, &site, "copy.db");
        from.sql("create table t(id int primary key, code text not null, mail text, pay int)");
        from.sql("insert into t values (1, 'a', 'a@x', 1), (2, 'b', 'b@x', 2), (3, 'c', 'c@x', 3)");
        let source = from.source(COMPARED);
        publish(&site, "in", &source);
        subscribe(&site, &to);
        site.once();
        publish(&site, "in", &format!("{source}columns = ['id', 'code', 'mail']"));
        site.once();
        assert_eq!(to.rows("select * from t"), ["1|a|a@x", "2|b|b@x", "3|c|c@x"]);
        publish(&site, "in", &format!("{source}[[transform]]\ntype = 'fields'\ndrop = ['mail', 'pay']"));
        site.once();
        assert_eq!(to.rows("select * from t"), ["1|a", "2|b", "3|c"]);

        from.sql("alter table t drop constraint t_pkey, add primary key (code)");
        from.sql("delete from t where id = 3; update t set code = 'x' where id = 2; insert into t values (1, 'd')");
        site.run(&["run", "--once", "in"]);
        site.killed_at("before-prepare:2", &["run", "--once", "job"]);
        site.once();
        assert_eq!(to.rows("select * from t"), ["1|a", "1|d", "2|x"]);
    }
}

#[test]
fn publishers_that_share_a_table_take_no_column_from_each_other() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(2);
    from.sql("create table u as table t; alter table u add primary key (id)");
    publish(&site, "all", &from.source("tables = ['*']"));
    subscribe(&site, &to);
    site.once();
    publish(&site, "some", &from.source("table = 't'\nwatermark = 'id'\ncolumns = 'id'"));
    site.once();
    for table in ["t", "u"] {
        assert_eq!(to.rows(&format!("select * from {table}")), ["1|v1", "2|v2"]);
    }
}

#[test]
fn a_new_key_leaves_the_rows_that_a_copy_had_before_its_publisher() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    for end in [&from, &to] {
        end.sql("create table t(id int primary key, code text not null)");
    }
    from.sql("insert into t values (1, 'a')");
    to.sql("insert into t values (7, 'z')");
    publish(&site, "in", &from.source(COMPARED));
    subscribe(&site, &to);
    site.once();
    from.sql("alter table t drop constraint t_pkey, add primary key (code); insert into t values (1, 'b')");
    site.once();
    assert_eq!(to.rows("select * from t"), ["1|a", "1|b", "7|z"]);
}

#[test]
fn a_withheld_column_stays_in_a_copy_that_had_rows_before_its_publisher() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    for end in [&from, &to] {
        end.sql("create table t(id int primary key, code text)");
    }
    from.sql("insert into t values (1, 'a')");
    to.sql("insert into t values (7, 'z')");
    publish(&site, "in", &from.source(COMPARED));
    subscribe(&site, &to);
    site.once();
    publish(&site, "in", &from.source(&format!("{COMPARED}\ncolumns = ['id']")));
    from.sql("insert into t values (2, 'b')");
    site.once();
    assert_eq!((to.count("t"), to.rows("select * from t where id = 7")), (3, vec!["7|z".to_owned()]));
}
