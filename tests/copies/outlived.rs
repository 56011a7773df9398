//! A mirror that outlives its job's state keeps no deleted row, and loses none that may be another's.

use super::history::on_each;
use super::*;

const ALL: &str = "select id, v from t";
const COMPARED: &str = "table = 't'\ncompare = true";
const BLOCKED: &str = "has rows that this job's state does not know";

fn lose_state(site: &Site) {
    std::fs::remove_dir_all(site.dir.join(".tidepoll")).unwrap();
}

/// The statement of a blocked run's advice that starts with `start`.
fn advice<'a>(blocked: &'a Outcome, start: &str) -> &'a str {
    blocked.stderr[blocked.stderr.rfind(start).unwrap()..].lines().next().unwrap()
}

#[test]
fn a_copy_of_the_same_rows_is_loaded_anew() {
    on_each(|site, to| {
        let from = End::postgres();
        from.fill(5);
        let history = to.sink("table = 'versions'\nmode = 'history'");
        let marked = to.sink("table = 'marked'\nmode = 'mirror'\non_delete = 'mark'");
        site.job(&[&from.source(COMPARED), &to.mirror(), &history, &marked]);
        site.once();
        for id in [3, 4] {
            lose_state(site);
            from.sql(&format!("delete from t where id = {id}"));
            site.once();
            for table in ["t", "versions where _valid_to is null", "marked where _deleted_at is null"] {
                assert_eq!(to.rows(&format!("select id, v from {table}")), from.rows(ALL), "{table}");
            }
        }
        assert_eq!([to.count("versions"), to.count("marked")], [5, 5]);
    });
}

#[test]
fn no_kill_leaves_the_copy_short_or_stale() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(20);
    site.job(&[&from.source(COMPARED), &to.mirror()]);
    site.once();
    for (id, step) in (1..).zip(COMMIT_STEPS) {
        lose_state(&site);
        from.sql(&format!("delete from t where id = {id}"));
        site.once_killed_at(step);
        site.once();
        assert_eq!(to.rows(ALL), from.rows(ALL), "{step}");
    }
}

#[test]
fn a_renamed_job_is_handed_its_copy_by_one_statement() {
    let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
    from.fill(5);
    site.job(&[&from.source(COMPARED), &to.mirror()]);
    site.once();
    std::fs::rename(site.dir.join("job.toml"), site.dir.join("new.toml")).unwrap();
    site.run(&["state", "forget", "job"]);
    from.sql("delete from t where id = 3");
    to.sql(advice(&site.try_run(&["run", "--once"]).exits(1).says("already the mirror of job \"job\""), "UPDATE "));
    site.once();
    assert_eq!(to.rows(ALL), from.rows(ALL));
}

#[test]
fn a_copy_with_rows_or_columns_that_no_load_brings_back_is_emptied_only_on_request() {
    for (before, after) in [
        ("create table t(id int primary key, v varchar(20)); insert into t values (9, 'theirs')", "select 1"),
        ("select 1", "alter table t add note text"),
    ] {
        let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
        from.fill(5);
        to.sql(before);
        site.job(&[ONE_TRY, &from.source(COMPARED), &to.mirror()]);
        site.once();
        to.sql(after);
        lose_state(&site);
        from.sql("delete from t where id = 3");
        let rows = to.rows(ALL);
        site.try_run(&["trigger", "job", "--allow-deletes"]).exits(1).says(BLOCKED);
        site.try_run(&["run", "--once"]).exits(1).says(BLOCKED);
        assert_eq!(to.rows(ALL), rows);
        site.run(&["trigger", "job", "--allow-deletes"]);
        assert_eq!(to.rows(ALL), from.rows(ALL));
    }
}

#[test]
fn two_installations_share_a_table_and_neither_empties_it() {
    let (sites, from, to) = ([Site::new(), Site::new()], End::postgres(), End::postgres());
    from.fill(4);
    for (site, rows) in sites.iter().zip(["where = 'id < 3'", "where = 'id >= 3'"]) {
        site.job(&[ONE_TRY, &from.source(COMPARED), rows, &to.mirror()]);
    }
    sites[0].once();
    to.sql(advice(&sites[1].try_run(&["run", "--once"]).exits(1).says(BLOCKED), "DELETE FROM"));
    sites[1].once();
    from.sql("delete from t where id in (1, 4)");
    for site in &sites {
        site.once();
    }
    for site in &sites {
        lose_state(site);
        site.try_run(&["run", "--once"]).exits(1).says(BLOCKED);
    }
    assert_eq!(to.rows(ALL), ["2|v2", "3|v3"]);
}

#[test]
fn a_copy_that_can_get_no_load_blocks_until_it_may_be_emptied() {
    for is_behind_queue in [false, true] {
        let (site, from, to) = (Site::new(), End::postgres(), End::postgres());
        let sink = to.sink("table = 't'\nmode = 'mirror'");
        from.fill(2);
        site.put("in/a.csv", "id,v\n1,v1\n2,v2\n");
        if is_behind_queue {
            site.named_job("first", &[&from.source(COMPARED), "[[sink]]\ntype = 'queue'\nqueue = 'rows'"]);
            site.job(&[ONE_TRY, "[source]\ntype = 'queue'\nqueue = 'rows'", &sink]);
        } else {
            site.job(&[ONE_TRY, FROM_FOLDER, "[[transform]]\ntype = 'changes'\nkey = 'id'", &sink]);
        }
        site.once();
        lose_state(&site);
        from.sql("delete from t where id = 2");
        site.put("in/a.csv", "id,v\n1,v1\n");
        site.try_run(&["run", "--once"]).exits(1).says(BLOCKED);
        site.run(&["trigger", "job", "--allow-deletes"]);
        assert_eq!(to.rows(ALL), ["1|v1"]);
    }
}

#[test]
fn the_rows_of_a_job_that_is_no_mirror_are_not_removed() {
    on_each(|site, to| {
        let (from, other) = (End::postgres(), Site::new());
        from.fill(2);
        site.job(&[ONE_TRY, &from.source(COMPARED), &to.mirror()]);
        site.once();
        other.named_job("guest", &[FROM_FOLDER, &to.sink("table = 't'\nmode = 'upsert'\nkey = 'id'")]);
        other.put("in/a.csv", "id,v\n9,theirs\n");
        other.once();
        site.once();
        lose_state(site);
        site.try_run(&["run", "--once"]).exits(1).says(BLOCKED);
        assert_eq!(to.rows(ALL), ["1|v1", "2|v2", "9|theirs"]);
    });
}

#[test]
fn the_copy_of_a_namesake_that_keeps_deleted_rows_is_not_emptied() {
    let (sites, from, to) = ([Site::new(), Site::new()], End::postgres(), End::postgres());
    from.fill(2);
    sites[0].job(&[&from.source("table = 't'\nwatermark = 'id'"), &to.mirror()]);
    sites[0].once();
    from.sql("delete from t where id = 1");
    sites[1].job(&[ONE_TRY, &from.source(COMPARED), &to.mirror()]);
    sites[1].try_run(&["run", "--once"]).exits(1).says(BLOCKED);
    assert_eq!(to.rows(ALL), ["1|v1", "2|v2"]);
}

#[test]
fn the_copy_of_a_namesake_whose_session_sees_other_rows_is_not_emptied() {
    let (sites, from, to) = ([Site::new(), Site::new()], End::postgres(), End::postgres());
    from.fill(2);
    from.sql("create view own as select * from t where id::text = current_setting('app.tenant')");
    for (site, tenant) in sites.iter().zip(1..) {
        let url = format!("{}?options=-c%20app.tenant%3D{tenant}", from.url());
        let source = format!("[source]\ntype = 'sql'\nurl = '{url}'\ntable = 'own'\nkey = 'id'\ncompare = true");
        site.job(&[ONE_TRY, &source, &to.mirror()]);
    }
    sites[0].once();
    sites[1].try_run(&["run", "--once"]).exits(1).says(BLOCKED);
    assert_eq!(to.rows("select id from own"), ["1"]);
}

#[test]
fn a_copy_whose_rows_would_take_those_of_another_table_along_is_emptied_only_on_request() {
    on_each(|site, to| {
        let from = End::postgres();
        from.fill(3);
        to.sql("create table t(id int primary key, v varchar(20))");
        to.sql("create table notes(id int, foreign key (id) references t(id) on delete cascade)");
        site.job(&[ONE_TRY, &from.source(COMPARED), &to.mirror()]);
        site.once();
        to.sql("insert into notes values (1)");
        lose_state(site);
        from.sql("delete from t where id = 3");
        for _ in 0..2 {
            site.try_run(&["run", "--once"]).exits(1).says("rows of table notes");
        }
        assert_eq!([to.count("t"), to.count("notes")], [3, 1]);
        site.run(&["trigger", "job", "--allow-deletes"]);
        assert_eq!(to.rows(ALL), from.rows(ALL));
    });
}
