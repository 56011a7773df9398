//! `version` and the `delete` transform, on every database that can be written to.

use super::history::on_each;
use super::{End, ONE_TRY};
use crate::support::mail::{attachment, message};
use crate::support::*;

const DELETE: &str = "[[transform]]\ntype = 'delete'\nexpr = '.op == \"d\"'";
const BY_VERSION: &str = "table = 't'\nmode = 'upsert'\nkey = 'id'\nversion = 'n'";

#[test]
fn events_in_any_order_leave_the_newest_row_through_kills() {
    on_each(|site, copy| {
        copy.sql("create table t(id int primary key, n int, op varchar(9), v int)");
        site.job(&[ONE_TRY, FROM_FOLDER, DELETE, &copy.sink(BY_VERSION)]);
        let (mut random, mut rows) = (fastrand::Rng::with_seed(26), std::collections::BTreeMap::new());
        for (file, step) in COMMIT_STEPS.into_iter().enumerate() {
            // The version stands before a column that depends on it. Every other file is large enough for PostgreSQL's COPY.
            let (mut text, is_large) = ("id,n,op,v\n".to_owned(), file % 2 == 1);
            for line in 0..if is_large { 600 } else { 80 } {
                let (id, is_delete) = if is_large { (line, false) } else { (random.u32(..8), random.u8(..4) == 0) };
                let (n, v) = (random.u32(..20 * (file as u32 + 1)), random.u32(..1000));
                text += &format!("{id},{n},{},{v}\n", if is_delete { "d" } else { "u" });
                if rows.get(&id).is_none_or(|(old, _)| n > *old) {
                    _ = if is_delete { rows.remove(&id) } else { rows.insert(id, (n, v)) };
                }
            }
            site.put(format!("in/{file}.csv"), text);
            site.once_killed_at(step);
            site.once();
        }
        let mut expected: Vec<String> = rows.iter().map(|(id, (n, v))| format!("{id}|{n}|{v}")).collect();
        expected.sort();
        assert_eq!(copy.rows("select id, n, v from t"), expected);
    });
}

#[test]
fn a_table_that_is_made_orders_untyped_numbers_and_times() {
    let (early, late) = ("2026-03-01T10:00:00+02:00", "2026-03-01T09:00:00.000001Z");
    for versions in [["9", "10", "9"], [early, late, "2026-03-01T09:00:00Z"]] {
        on_each(|site, copy| {
            site.job(&[ONE_TRY, FROM_FOLDER, &copy.sink(BY_VERSION), "create = true"]);
            site.put(
                "in/a.csv",
                format!("id,n,v\n1,{},old\n1,{},new\n1,{},stale\n", versions[0], versions[1], versions[2]),
            );
            site.once();
            assert_eq!(copy.rows("select v from t"), ["new"]);
        });
    }
}

#[test]
fn partial_records_marked_rows_and_records_without_a_version() {
    on_each(|site, copy| {
        copy.sql("create table t(id int primary key, n int, op varchar(9), must int not null); insert into t values (1, 5, 'u', 0), (2, null, 'u', 0), (3, 5, 'u', 0)");
        site.job(&[
            "on_error = 'dead-letter'",
            FROM_FOLDER,
            DELETE,
            &copy.sink(BY_VERSION),
            "on_delete = 'mark'\nadd_columns = true",
        ]);
        let events = [
            r#"{"id":1,"n":4,"op":"older"}"#,
            r#"{"id":1,"n":6,"op":"newer"}"#,
            r#"{"id":1,"n":6,"op":"d"}"#,
            r#"{"id":1,"op":"lacks"}"#,
            r#"{"id":1,"n":null,"op":"null"}"#,
            r#"{"id":1,"n":"soon","op":"word"}"#,
            r#"{"id":2,"n":1,"op":"first"}"#,
            r#"{"id":2,"op":"d"}"#,
            r#"{"id":3,"n":9,"op":"d"}"#,
            r#"{"id":3,"n":1,"op":"back","must":1}"#,
        ];
        site.put("in/a.jsonl", events.join("\n"));
        site.once();
        let rows = copy.rows("select id, n, op, case when _deleted_at is null then 'live' else 'marked' end from t");
        assert_eq!(rows, ["1|6|newer|live", "2|1|first|marked", "3|1|back|live"]);
        assert_eq!(site.dead_letters("job").len(), 3);
    });
}

#[test]
fn a_repair_puts_a_row_of_the_same_version_right_and_a_comparison_deletes() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.sql("create table t(id int primary key, n int, op text); insert into t values (1, 1, 'u'), (2, 1, 'u'), (3, 1, 'u')");
        site.job(&[
            ONE_TRY,
            &source.source("table = 't'\ncompare = true"),
            DELETE,
            &copy.sink(BY_VERSION),
            "create = true",
        ]);
        site.once();
        source.sql("delete from t where id = 2; update t set n = 2, op = 'd' where id = 3");
        site.once();
        site.run(&["audit", "job"]);
        copy.sql("update t set op = 'wrong'");
        site.try_run(&["audit", "job"]).exits(1);
        site.run(&["audit", "job", "--repair"]);
        assert_eq!(copy.rows("select * from t"), ["1|1|u"]);
    });
}

#[test]
fn a_replay_is_not_dropped_for_an_older_record_that_was_read_after_it() {
    let (site, copy) = (Site::new(), End::postgres());
    copy.sql("create table t(id int primary key, n int constraint small check (n < 5))");
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, &copy.sink(BY_VERSION)]);
    site.put("in/a.csv", "id,n\n1,7\n1,2\n2,6\n");
    site.once();
    copy.sql("alter table t drop constraint small");
    site.put("in/b.csv", "id,n\n2,8\n");
    site.once();
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(copy.rows("select * from t"), ["1|7", "2|8"]);
}

#[test]
fn a_version_of_text_and_a_delete_that_nothing_can_take_are_refused() {
    let (site, copy) = (Site::new(), End::postgres());
    copy.sql("create table t(id int primary key, n text)");
    site.put("in/a.csv", "id,n\n1,9\n");
    site.job(&[ONE_TRY, FROM_FOLDER, &copy.sink(BY_VERSION)]);
    site.try_run(&["run", "--once"]).exits(1).says("cannot be a `version`");
    site.job(&[FROM_FOLDER, &copy.sink("table = 't'\nversion = 'n'")]);
    site.try_run(&["check"]).exits(2).says("version applies to the mode upsert");
    site.job(&[FROM_FOLDER, DELETE, &copy.sink("table = 't'")]);
    site.try_run(&["check"]).exits(2).says("only inserts rows");
    site.job(&[FROM_FOLDER, DELETE, "[[transform]]\ntype = 'group'\nby = 'id'", TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("the `group` after it");
}

#[test]
fn rows_and_deletes_keep_their_order_in_shared_and_own_transforms() {
    let site = Site::new();
    let own = "[[sink]]\ntype = 'file'\npath = 'own'\n[[sink.transform]]\ntype = 'delete'\nexpr = '.id % 3 == 0'";
    let checked =
        "[[transform]]\ntype = 'delete'\nexpr = 'if .id == 70 then error(\"no\") else .id % 2 == 0 and .id < 100 end'";
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, checked, TO_FOLDER, own]);
    site.put("in/a.jsonl", (1..=1000).map(|id| format!("{{\"id\":{id}}}\n")).collect::<String>());
    site.once();
    for (folder, has_own) in [("out", false), ("own", true)] {
        let records = site.records(folder);
        assert_eq!(ids(&records), (1..=1000).filter(|id| *id != 70).collect::<Vec<_>>());
        for (id, record) in ids(&records).into_iter().zip(&records) {
            assert_eq!(record["_deleted"] == true, (id % 2 == 0 && id < 100) || (has_own && id % 3 == 0), "{record}");
        }
    }
    assert_eq!(site.dead_letters("job").len(), 1);
}

#[test]
fn a_replay_brings_back_no_row_that_a_newer_delete_has_removed() {
    let (site, copy) = (Site::new(), End::postgres());
    copy.sql("create table t(id int primary key, n int, op text constraint known check (op = 'u'))");
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, DELETE, &copy.sink(BY_VERSION)]);
    site.put("in/a.csv", "id,n,op\n1,9,x\n2,9,x\n3,9,x\n4,9,x\n1,10,d\n2,8,d\n3,,d\n4,9,d\n");
    site.once();
    copy.sql("alter table t drop constraint known");
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(copy.rows("select id, n from t"), ["2|9", "4|9"]);
}

#[test]
fn a_file_of_alternating_rows_and_deletes_goes_on_at_its_bad_line() {
    let site = Site::new();
    let checked = "[[transform]]\ntype = 'delete'\nexpr = 'if .op == \"x\" then error(\"no\") else .op == \"d\" end'";
    site.job(&[ONE_TRY, FROM_FOLDER, checked, TO_FOLDER]);
    let line = |id: usize| format!("{id},{},\"a\r\nb\"\r\n", ["u", "d"][id % 2]);
    let text = format!("id,op,note\r\n{}", (1..=300).map(line).collect::<String>());
    site.put("in/a.csv", text.replace("\n200,u", "\n200,x").replace("\n250,u", "\n250,x"));
    site.try_run(&["run", "--once"]).exits(1).says("line 400");
    site.put("in/a.csv", text.replace("\n250,u", "\n250,x"));
    site.try_run(&["run", "--once"]).exits(1).says("line 500");
    site.put("in/a.csv", text);
    site.once();
    assert_eq!(site.ids(), (1..=300).collect::<Vec<_>>());
}

#[test]
fn every_run_of_an_attachment_knows_its_message() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.append(message(1, &[attachment("a.csv", "id,op\n1,u\n2,d\n3,u\n")]));
    let with_mail = "[[transform]]\ntype = 'map'\nexpr = '{id, has_mail: ($meta.mail != null)}'";
    site.job(&["[source]", &dovecot.keys(), DELETE, with_mail, TO_FOLDER]);
    site.once();
    assert_eq!(site.records("out").iter().filter(|record| record["has_mail"] == true).count(), 3);
}
