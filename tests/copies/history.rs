//! `mode = "history"`, on every database that can be written to.

use std::collections::BTreeMap;

use super::{End, ONE_TRY, statement_in};
use crate::support::*;

const HISTORY: &str = "mode = 'history'";
const COMPARED: &str = "table = 't'\ncompare = true";
const DELETE_GONE: &str = "[[transform]]\ntype = 'delete'\nexpr = '.v == \"gone\"'";

/// Runs `test` with a copy in each kind of database.
pub fn on_each(test: impl Fn(&Site, &End) + Sync) {
    std::thread::scope(|scope| {
        for kind in 0..4 {
            let test = &test;
            let run = move || {
                let site = Site::new();
                test(&site, &End::nth(kind, &site, "copy.db"));
            };
            let name = ["PostgreSQL", "MariaDB", "SQLite", "MySQL"][kind as usize];
            std::thread::Builder::new().name(name.into()).spawn_scoped(scope, run).unwrap();
        }
    });
}

/// Each key's values of `column` from first to last, as in `1: a b - c`. A dash stands for a time without a version.
#[track_caller]
fn lives(copy: &End, column: &str) -> Vec<String> {
    let rows = copy.sql(&format!(
        "select id, {column}, case when _valid_to is null then 'open' when _valid_to <= _valid_from then 'backwards' \
         when exists (select 1 from t n where n.id = t.id and n._valid_from > t._valid_from and n._valid_from < t._valid_to) then 'overlaps' \
         when exists (select 1 from t n where n.id = t.id and n._valid_from = t._valid_to) then 'followed' else 'ended' end \
         from t order by id, _valid_from"
    ));
    let life = |versions: &[Vec<String>]| {
        let word = |(at, row): (usize, &Vec<String>)| match (row[2].as_str(), at + 1 == versions.len()) {
            ("open", true) | ("followed", false) => row[1].clone(),
            ("ended", _) => format!("{} -", row[1]),
            (fault, _) => panic!("a version is {fault} in {versions:?}"),
        };
        format!("{}: {}", versions[0][0], versions.iter().enumerate().map(word).collect::<Vec<_>>().join(" "))
    };
    rows.chunk_by(|a, b| a[0] == b[0]).map(life).collect()
}

#[test]
fn each_change_is_a_version_and_resets_loads_and_repairs_add_only_changes() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.fill(3);
        let job = |more: &str| site.job(&[ONE_TRY, &source.source(COMPARED), more, &copy.sink(HISTORY)]);
        job("");
        for change in [
            "select 1",
            "update t set v = 'V1' where id = 1; delete from t where id = 2",
            "insert into t values (2, 'v2')",
        ] {
            source.sql(change);
            site.once();
        }
        let expected = ["1: v1 V1", "2: v2 - v2", "3: v3"];
        assert_eq!(lives(copy, "v"), expected);
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        job("[[transform]]\ntype = 'filter'\nexpr = '.id > 0'");
        site.once().says("is loaded with all rows");
        assert_eq!(lives(copy, "v"), expected);

        source.sql("alter table t add n int; update t set n = 7 where id = 3");
        site.once();
        assert_eq!(lives(copy, "n"), ["1: NULL NULL", "2: NULL - NULL", "3: NULL 7"]);
        site.run(&["audit", "job"]);

        copy.sql(
            "update t set v = 'wrong' where id = 1 and _valid_to is null; delete from t where id = 3; \
             insert into t(id, v, _valid_from) select 9, 'stray', max(_valid_from) from t",
        );
        let report = &json_lines(&site.try_run(&["audit", "job", "--json"]).exits(1).stdout)[0];
        assert_eq!([&report["missing"], &report["extra"], &report["different"]], [1, 1, 1]);
        site.run(&["audit", "job", "--repair"]);
        assert_eq!(lives(copy, "v"), ["1: v1 wrong V1", "2: v2 - v2", "3: v3", "9: stray -"]);

        copy.sql("drop table t");
        site.once();
        assert_eq!(lives(copy, "v"), ["1: V1", "2: v2", "3: v3"]);
    });
}

#[test]
fn values_of_every_type_are_no_change_when_they_come_again() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.sql(
            r#"create table t(id int, part text, d numeric(12,2), f float8, r float4, at timestamptz, ts timestamp, day date, clock time,
             b bool, raw bytea, j jsonb, plain json, u uuid, list int[], span interval, c char(5), primary key (id, part));
             insert into t values (1, 'a''s', 19.90, 0.1, 0.1, '2026-03-01 08:00:00.123456Z', '2026-03-01 08:00', '2026-03-01', '10:00', true,
             '\x00ff', '{"b": 1, "a": [1.5]}', '{"z":  1}', gen_random_uuid(), '{1,2}', '1 day', 'ab');
             insert into t(id, part) values (2, '')"#,
        );
        site.job(&[ONE_TRY, &source.source(COMPARED), &copy.sink(HISTORY)]);
        site.once();
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        assert_eq!(copy.count("t"), 2);
        source.sql("update t set at = at + interval '1 microsecond'");
        site.once();
        assert_eq!(copy.count("t"), 3);
        site.run(&["audit", "job"]);
    });
}

#[test]
fn versions_of_one_key_in_one_batch_all_land_once_through_kills() {
    on_each(|site, copy| {
        site.job(&[ONE_TRY, FROM_FOLDER, DELETE_GONE, &copy.sink("mode = 'history'\ntable = 't'\nkey = 'id'")]);
        let (mut random, mut expected) = (fastrand::Rng::with_seed(26), BTreeMap::<u8, Vec<&str>>::new());
        for (file, step) in COMMIT_STEPS.into_iter().enumerate() {
            let mut text = String::new();
            for _ in 0..40 {
                let (id, value) = (random.u8(1..6), ["a", "A", "a ", "gone"][random.usize(..4)]);
                text += &format!("{{\"id\":{id},\"v\":\"{value}\"}}\n");
                let (life, word) = (expected.entry(id).or_default(), if value == "gone" { "-" } else { value });
                life.extend((life.last().unwrap_or(&"-") != &word).then_some(word));
            }
            site.put(format!("in/{file}.jsonl"), text);
            site.once_killed_at(step);
            site.once();
        }
        let expected: Vec<String> = expected.iter().map(|(id, life)| format!("{id}: {}", life.join(" "))).collect();
        assert_eq!(lives(copy, "v"), expected);
    });
}

#[test]
fn a_missing_field_is_carried_over_and_a_bad_record_closes_nothing() {
    on_each(|site, copy| {
        site.job(&["on_error = 'dead-letter'", FROM_FOLDER, &copy.sink("mode = 'history'\ntable = 't'\nkey = 'id'")]);
        site.put("in/a.jsonl", "{\"id\":1,\"v\":\"a\",\"n\":1}\n{\"id\":2,\"v\":\"b\",\"n\":1}\n");
        site.once();
        // The clock has been set back since.
        let later = if matches!(copy, End::File(_)) { "2100-01-01T00:00:00.000000Z" } else { "2100-01-01 00:00:00" };
        copy.sql(&format!("update t set _valid_from = '{later}' where id = 1"));
        site.put("in/b.jsonl", "{\"id\":1,\"n\":2}\n{\"id\":1,\"n\":2}\n{\"id\":null,\"n\":3}\n{\"id\":2,\"n\":1}\n");
        site.once();
        assert_eq!(
            (lives(copy, "v"), lives(copy, "n")[0].as_str()),
            (vec!["1: a a".to_owned(), "2: b".to_owned()], "1: 1 2")
        );
        assert_eq!(site.dead_letters("job").len(), 1);
    });
}

#[test]
fn a_history_that_comes_back_closes_only_what_has_gone_meanwhile() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.fill(3);
        let with_history = || site.job(&[ONE_TRY, &source.source(COMPARED), TO_FOLDER, &copy.sink(HISTORY)]);
        with_history();
        site.once();
        site.job(&[&source.source(COMPARED), TO_FOLDER]);
        source.sql("update t set v = 'new' where id = 1; delete from t where id = 2");
        site.once();
        with_history();
        site.once_killed_at("after-prepare");
        site.once();
        assert_eq!(lives(copy, "v"), ["1: v1 new", "2: v2 -", "3: v3"]);
        source.sql("insert into t values (2, 'v2')");
        site.once();
        assert_eq!(lives(copy, "v")[1], "2: v2 - v2");
    });
}

#[test]
fn a_history_follows_renames_types_and_keys_and_keeps_its_old_values() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.sql(
            "create table t(id int primary key, v int, shop int not null); insert into t values (1, 1, 5), (2, 2, 5)",
        );
        site.job(&[ONE_TRY, &source.source(COMPARED), &copy.sink(HISTORY)]);
        for change in [
            "select 1",
            "update t set v = 10 where id = 1",
            "alter table t rename v to w",
            "alter table t alter w type text; update t set w = 'two' where id = 2",
            "alter table t drop constraint t_pkey, add primary key (id, shop)",
        ] {
            source.sql(change);
            site.once();
        }
        assert_eq!(lives(copy, "w"), ["1: 1 10", "2: 2 two"]);
        source.sql("insert into t values (1, 'other', 6)");
        site.once();
        assert_eq!(copy.count("t where _valid_to is null"), 3);
        site.run(&["audit", "job"]);
    });
}

#[test]
fn a_mirror_and_a_history_never_take_over_each_others_table() {
    on_each(|site, copy| {
        let source = End::postgres();
        source.fill(2);
        site.job(&[ONE_TRY, &source.source(COMPARED), &copy.mirror()]);
        site.once();
        site.job(&[ONE_TRY, &source.source(COMPARED), &copy.sink(HISTORY)]);
        let refusal = site.try_run(&["run", "--once"]).exits(1).says("is no history");
        copy.sql(statement_in(&refusal.stderr).unwrap());
        site.once();
        source.sql("update t set v = 'new' where id = 1");
        site.once();
        site.job(&[ONE_TRY, &source.source(COMPARED), &copy.mirror()]);
        site.try_run(&["run", "--once"]).exits(1).says("is a history");
        assert_eq!(lives(copy, "v"), ["1: v1 new", "2: v2"]);
    });
}

#[test]
fn keys_that_the_table_takes_for_one_get_no_shared_history() {
    let (site, copy) = (Site::new(), End::Server(Database::mariadb()));
    copy.sql(
        "create table t(id varchar(9) collate utf8mb4_general_ci, v text, _valid_from datetime(6), _valid_to datetime(6), \
         primary key (id, _valid_from))",
    );
    let sink = copy.sink("mode = 'history'\ntable = 't'\nkey = 'id'");
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, DELETE_GONE, &sink]);
    site.put("in/a.csv", "id,v\na,first\nA,other\nb,first\na,second\nB,gone\n");
    site.once();
    assert_eq!(lives(&copy, "v"), ["a: first second", "b: first"]);
    assert_eq!(site.dead_letters("job").len(), 1);
}

#[test]
fn masked_snapshots_make_a_history_in_which_a_field_may_go() {
    on_each(|site, copy| {
        let stages =
            "[[transform]]\ntype = 'fields'\nmask = { 'v?' = 'last4' }\n[[transform]]\ntype = 'changes'\nkey = 'id'";
        site.job(&[ONE_TRY, FROM_FOLDER, stages, &copy.sink("mode = 'history'\ntable = 't'")]);
        site.put("in/a.jsonl", "{\"id\":1,\"v\":\"12345\"}\n{\"id\":2,\"v\":\"22345\"}\n{\"id\":3,\"v\":\"32345\"}\n");
        site.once();
        site.put("in/b.jsonl", "{\"id\":1}\n{\"id\":3,\"v\":\"92345\"}\n");
        site.once();
        assert_eq!(lives(copy, "v"), ["1: *2345 NULL", "2: *2345 -", "3: *2345"]);
    });
}

#[test]
fn a_history_needs_a_key_and_its_two_names() {
    let (site, source, copy) = (Site::new(), End::postgres(), End::postgres());
    source.sql("create table a(v int); insert into a values (1); create table b(id int primary key, _valid_to date)");
    site.job(&[ONE_TRY, &source.source("tables = ['*']"), &copy.sink(HISTORY)]);
    site.try_run(&["run", "--once"]).exits(1).says("a history needs a key").says("which a history sets itself");
    site.job(&[&source.source("tables = ['*']"), &copy.sink("mode = 'history'\non_delete = 'mark'")]);
    site.try_run(&["check"]).exits(2).says("on_delete applies");
}
