//! What a sink gets when a file that it has already is fixed for another sink.

use serde_json::Value;

use crate::formats::python;
use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";
const BY_NAME: &str = "watermark = 'name'";
const BY_CITY: &str = "[[transform]]\ntype = 'group'\nby = 'city'";
const SNAPSHOT: &str = "file_name = 'all.jsonl'\nif_exists = 'replace'";
const PEOPLE: &str = "id,city\n1,Bern\n2,Nowhere\n3,Oslo\n";
/// A sink that refuses a row or a group from Nowhere.
const PICKY: &str = "[[sink]]\ntype = 'file'\npath = 'picky'\n\
    transform = [{ type = 'map', expr = 'if .city == \"Nowhere\" then error(\"no city\") else . end' }]";

/// Each row's id and city, from rows or from groups, sorted.
fn rows(records: &[Value]) -> Vec<String> {
    let of_record = |record: &Value| match record["records"].as_array() {
        Some(members) => rows(members),
        None => vec![format!("{} {}", ids(std::slice::from_ref(record))[0], record["city"].as_str().unwrap())],
    };
    let mut rows: Vec<String> = records.iter().flat_map(of_record).collect();
    rows.sort();
    rows
}

fn snapshot(site: &Site) -> Vec<String> {
    assert_eq!(site.files("out"), [site.dir.join("out/all.jsonl")]);
    rows(&site.records("out"))
}

fn fails(site: &Site) -> Outcome {
    site.try_run(&["run", "--once"]).exits(1)
}

#[test]
fn a_fix_replaces_a_snapshot_whole_through_a_kill_at_each_step() {
    let fixes = [
        (PEOPLE.replace("Nowhere", "Agra"), &["1 Bern", "2 Agra", "3 Oslo"][..]),
        (PEOPLE.replace("2,Nowhere\n", ""), &["1 Bern", "3 Oslo"]),
        ("id,city\n1,Bern\n".to_owned(), &["1 Bern"]),
        ("id,city\n".to_owned(), &[]),
    ];
    let own = "transform = [{ type = 'group', by = 'city' }]";
    for (group, own) in [("", ""), (BY_CITY, ""), ("", own), (BY_CITY, own)] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, group, TO_FOLDER, SNAPSHOT, own, PICKY]);
        for (n, (step, (fixed, wanted))) in COMMIT_STEPS.into_iter().zip(fixes.iter().cycle()).enumerate() {
            site.put(format!("in/{n}.csv"), PEOPLE);
            fails(&site);
            assert_eq!(snapshot(&site), ["1 Bern", "2 Nowhere", "3 Oslo"]);
            site.put(format!("in/{n}.csv"), fixed);
            site.once_killed_at(step);
            site.once();
            assert_eq!(snapshot(&site), *wanted, "{group} {own} {step}");
        }
        assert!(!site.run(&["state", "export"]).stdout.contains("marks/"));
    }
}

#[test]
fn a_retry_writes_no_snapshot_again_and_a_later_file_outlasts_the_fix_of_an_earlier() {
    for group in ["", BY_CITY] {
        let site = Site::new();
        let by_stem = "[[sink]]\ntype = 'file'\npath = 'each'\nfile_name = '{stem}.jsonl'\nif_exists = 'replace'";
        site.job(&[FROM_FOLDER, BY_NAME, group, TO_FOLDER, SNAPSHOT, by_stem, PICKY]);
        site.put("in/a.csv", PEOPLE);
        site.put("in/b.csv", "id,city\n4,Rome\n");
        fails(&site);
        for taken in ["out/all.jsonl", "each/a.jsonl", "each/b.jsonl"] {
            std::fs::remove_file(site.dir.join(taken)).unwrap();
        }
        fails(&site);
        assert_eq!((site.files("out").len(), site.files("each").len()), (0, 0));
        site.put("in/a.csv", PEOPLE.replace("Nowhere", "Agra"));
        site.once_killed_at("after-apply:2");
        site.once();
        assert_eq!(snapshot(&site), ["4 Rome"]);
        assert_eq!(rows(&site.records("each")), ["1 Bern", "2 Agra", "3 Oslo"]);
        assert_eq!(rows(&site.records("picky")), ["1 Bern", "2 Agra", "3 Oslo", "4 Rome"]);
    }
}

#[test]
fn a_fixed_row_replaces_the_file_that_its_field_names() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, "file_name = '{.id}.jsonl'\nif_exists = 'replace'", PICKY]);
    site.put("in/a.csv", PEOPLE);
    fails(&site);
    site.put("in/a.csv", PEOPLE.replace("Nowhere", "Agra"));
    site.once();
    assert_eq!(rows(&site.records("out")), ["1 Bern", "2 Agra", "3 Oslo"]);
}

#[test]
fn a_snapshot_that_is_written_again_repeats_nothing_for_its_follower_or_the_dead_letters() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let own =
        "name = 'all'\ntransform = [{ type = 'map', expr = 'if .city == \"Nowhere\" then error(\"no\") else . end' }]";
    let follower = "[[sink]]\ntype = 'file'\npath = 'log'\nfollows = 'all'";
    let keys = "on_error = 'dead-letter'";
    site.job(&[keys, ONE_TRY, FROM_FOLDER, TO_FOLDER, SNAPSHOT, own, follower, &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    site.put("in/a.csv", PEOPLE);
    fails(&site);
    site.put("in/a.csv", PEOPLE.replace("Oslo", "Rome"));
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!(snapshot(&site), ["1 Bern", "3 Rome"]);
    assert_eq!(rows(&site.records("log")), ["1 Bern", "3 Oslo", "3 Rome"]);
    assert_eq!(site.dead_letters("job").len(), 1);
}

#[test]
fn a_snapshot_of_groups_follows_a_transform_that_is_fixed_for_another_sink() {
    // The changed group is in the first batch, or far behind it.
    for others in [0, 40_000] {
        let site = Site::new();
        let more: String = (0..others).map(|n| format!("9,Bern{n}\n")).collect();
        let job = |transform| site.job(&[FROM_FOLDER, transform, BY_CITY, TO_FOLDER, SNAPSHOT, PICKY]);
        job("");
        site.put("in/a.csv", format!("{PEOPLE}{more}"));
        fails(&site);
        job("[[transform]]\ntype = 'map'\nexpr = 'if .city == \"Nowhere\" then .city = \"Rome\" else . end'");
        site.once();
        let rows = snapshot(&site);
        assert_eq!(rows[..3], ["1 Bern", "2 Rome", "3 Oslo"]);
        assert_eq!(rows.len(), 3 + others);
    }
}

#[test]
fn a_snapshot_of_a_table_stays_whole_under_dead_letter_while_another_sink_is_down() {
    for group in ["", BY_CITY] {
        let (site, database, receiver) = (Site::new(), Database::postgres(), Receiver::start());
        database.sql("create table t (id int primary key, city text); insert into t values (1, 'Bern'), (2, 'Oslo')");
        let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'none'", database.url);
        site.job(&["on_error = 'dead-letter'", ONE_TRY, &source, group, TO_FOLDER, SNAPSHOT, &receiver.sink()]);
        receiver.answer(|_| Reply::status(503));
        fails(&site);
        database.sql("update t set city = 'Rome' where id = 2");
        fails(&site);
        assert_eq!(snapshot(&site), ["1 Bern", "2 Rome"]);
        database.sql("delete from t where id = 2");
        fails(&site);
        assert_eq!(snapshot(&site), ["1 Bern"]);
    }
}

#[test]
fn a_fix_of_the_first_and_the_last_record_of_a_request_repeats_none_between_them() {
    for group in ["", "[[transform]]\ntype = 'group'\nby = 'id'\n[[transform]]\ntype = 'map'\nexpr = '.records[0]'"] {
        let (site, receiver) = (Site::new(), Receiver::start());
        site.job(&[FROM_FOLDER, group, &receiver.sink(), "batch_size = 3", PICKY]);
        site.put("in/a.csv", PEOPLE);
        fails(&site);
        site.put("in/a.csv", PEOPLE.replace("Bern", "Agra").replace("Oslo", "Rome"));
        fails(&site);
        fails(&site);
        assert_eq!(rows(&receiver.records()), ["1 Agra", "1 Bern", "2 Nowhere", "3 Oslo", "3 Rome"]);
    }
}

#[test]
fn a_group_that_a_fix_has_changed_comes_again_whole_as_a_new_record_and_no_other_does() {
    for keys in ["", "ordering_key = 'city'"] {
        let (site, receiver) = (Site::new(), Receiver::start());
        receiver.answer(|request| Reply::status(if request.json()["city"] == "Nowhere" { 422 } else { 200 }));
        site.job(&[keys, ONE_TRY, FROM_FOLDER, BY_CITY, TO_FOLDER, &receiver.sink()]);
        site.put("in/a.csv", format!("{PEOPLE}4,Agra\n"));
        fails(&site);
        site.put("in/a.csv", format!("{PEOPLE}4,Agra\n").replace("Nowhere", "Bern"));
        site.once().says("a.csv has changed in 1 of the groups that sink \"file:out\" has");
        assert_eq!(rows(&receiver.records()), ["1 Bern", "1 Bern", "2 Bern", "3 Oslo", "4 Agra"]);
        assert_eq!(rows(&site.records("out")), ["1 Bern", "1 Bern", "2 Bern", "2 Nowhere", "3 Oslo", "4 Agra"]);
        let of_bern = receiver.accepted().into_iter().filter(|request| request.json()["city"] == "Bern");
        let keys: Vec<_> = of_bern.map(|request| request.headers["idempotency-key"].clone()).collect();
        assert_ne!(keys[0], keys[1]);
    }
}

#[test]
fn a_refused_file_under_another_name_is_a_new_file_with_a_group_as_without() {
    for group in ["", BY_CITY] {
        let (site, receiver) = (Site::new(), Receiver::start());
        receiver.answer(|request| Reply::status(if request.json()["city"] == "Nowhere" { 422 } else { 200 }));
        site.job(&[ONE_TRY, FROM_FOLDER, group, &receiver.sink()]);
        site.put("in/a.csv", PEOPLE);
        fails(&site);
        std::fs::remove_file(site.dir.join("in/a.csv")).unwrap();
        site.put("in/b.csv", PEOPLE.replace("Nowhere", "Lima"));
        site.once();
        assert_eq!(rows(&receiver.records()), ["1 Bern", "1 Bern", "2 Lima", "3 Oslo"]);
    }
}

#[test]
fn a_snapshot_holds_all_the_members_of_an_archive_behind_any_number_of_groups() {
    let members = "with zipfile.ZipFile(f'in/{n}.zip', 'w') as z:\n\
        \x20z.writestr('x.csv', f'id,city\\n{n},Bern\\n')\n\
        \x20z.writestr('y.csv', f'id,city\\n{n},Oslo\\n')";
    for (groups, other) in [(0, ""), (1, ""), (2, ""), (2, PICKY), (3, PICKY)] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, &vec![BY_CITY; groups].join("\n"), TO_FOLDER, SNAPSHOT, other]);
        for (n, step) in COMMIT_STEPS.into_iter().enumerate() {
            python(&site, &format!("import zipfile\nn = {n}\n{members}"));
            site.once_killed_at(step);
            site.once();
            assert_eq!(snapshot(&site), [format!("{n} Bern"), format!("{n} Oslo")], "{groups} {step}");
        }
        assert!(!site.run(&["state", "export"]).stdout.contains("marks/"));
    }
}
