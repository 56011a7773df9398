//! The sinks behind `changes`, and beside it.

use super::*;

fn mirror(database: &Database) -> String {
    format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 'copy'\nmode = 'mirror'", database.url)
}

fn rows(database: &Database) -> Vec<String> {
    database.column("select id || '=' || price from copy order by 1")
}

#[test]
fn a_mirror_takes_the_key_and_follows_the_snapshots() {
    let (site, database) = (Site::new(), Database::postgres());
    let filter = "[[transform]]\ntype = 'filter'\nexpr = '.price > 0'";
    site.job(&[FROM_FOLDER, filter, CHANGES, &mirror(&database), "whole = true"]);
    day(&site, "1.csv", prices("1,10 2,20 3,30"));
    day(&site, "2.csv", prices("1,11 3,0 4,40"));
    assert_eq!(rows(&database), ["1=11", "4=40"]);
    day(&site, "3.json", r#"[{"id": "4", "price": "41"}, {"id": "5", "price": "50"}]"#);
    assert_eq!(rows(&database), ["4=41", "5=50"]);
    site.put("in/4.csv", prices(""));
    site.run(&["trigger", "job", "--allow-deletes", "--wait"]);
    assert!(rows(&database).is_empty());
    day(&site, "5.csv", prices("6,60"));
    assert_eq!(rows(&database), ["6=60"]);
}

#[test]
fn a_key_that_is_only_spelled_anew_keeps_its_row() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table copy(id int primary key, price int)");
    site.job(&[FROM_FOLDER, CHANGES, &mirror(&database)]);
    day(&site, "1.csv", prices("007,10 8,20"));
    day(&site, "2.csv", prices("7,11 8,20"));
    assert_eq!(rows(&database), ["7=11", "8=20"]);
}

#[test]
fn a_sink_that_is_down_gets_every_change_later_and_holds_up_no_other() {
    let (site, receiver, (_api, records, source)) = (Site::new(), Receiver::start(), listing());
    site.job(&[ONE_TRY, &source, CHANGES, TO_FOLDER, &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    for price in [1, 2, 2, 1] {
        *records.lock() = json!([{"id": 1, "price": price}]);
        blocked(&site);
    }
    assert_eq!(brief(&site.records("out")), "1=1 1=2 1=1");
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!([site.records("out"), receiver.records()].map(|all| brief(&all)), ["1=1 1=2 1=1"; 2]);
}

#[test]
fn among_one_sinks_transforms_it_compares_no_file_twice_while_another_sink_is_down() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let own = CHANGES.replace("[transform]", "[sink.transform]");
    site.job(&[ONE_TRY, FROM_FOLDER, BY_NAME, &receiver.sink(), TO_FOLDER, &own]);
    receiver.answer(|request| Reply::status(if request.body.contains("20") { 503 } else { 200 }));
    for (name, rows) in [("in/1.csv", "1,10 2,20"), ("in/2.csv", "1,11 2,20"), ("in/3.csv", "1,10")] {
        site.put(name, prices(rows));
        blocked(&site);
    }
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!(brief(&site.records("out")), "1=10 2=20 1=11 1=10 -2");
    assert_eq!(brief(&receiver.records()), "1=10 2=20 1=11 2=20 1=10");
}

#[test]
fn sinks_are_chosen_by_the_kind_of_change_and_a_follower_knows_it_too() {
    let site = Site::new();
    let added = "name = 'new'\n[[sink.transform]]\ntype = 'filter'\nexpr = '$meta.change == \"added\"'";
    let sink = |folder: &str, keys: &str| format!("[[sink]]\ntype = 'file'\npath = '{folder}'\n{keys}");
    let follower = format!("follows = 'new'\n{}", LABEL.replace("[transform]", "[sink.transform]"));
    site.job(&[FROM_FOLDER, CHANGES, TO_FOLDER, added, &sink("rest", "otherwise = true"), &sink("after", &follower)]);
    day(&site, "1.csv", prices("1,10 2,20"));
    assert_eq!(day(&site, "2.csv", prices("1,11 3,30")), "3=30");
    assert_eq!(["rest", "after"].map(|folder| brief(&site.records(folder))), ["1=11 -2", "+1=10 +2=20 +3=30"]);
}

#[test]
fn a_mirror_empties_the_column_of_a_field_that_goes_and_leaves_its_owners_alone() {
    let (site, database) = (Site::new(), Database::postgres());
    database
        .sql("create table copy(id int primary key, price int, sale int, own text, land text not null default 'DE')");
    site.job(&[FROM_FOLDER, CHANGES, &mirror(&database)]);
    let rows = || database.column("select concat_ws(' ', id, price, sale, own, land) from copy order by 1");
    day(&site, "1.json", r#"[{"id": 1, "price": 10, "sale": 8, "land": "FR"}, {"id": 2, "price": 20, "sale": 9}]"#);
    database.sql("update copy set own = 'mine'");
    day(&site, "2.json", r#"[{"id": 1, "price": 10}, {"id": 2, "price": 21, "sale": 9}, {"id": 3}]"#);
    assert_eq!(rows(), ["1 10 mine FR", "2 21 9 mine DE", "3 DE"]);
    day(&site, "3.csv", many(1..2000, 5));
    assert_eq!(rows().iter().find(|row| row.starts_with("2 ")).unwrap(), "2 5 mine DE");
}

#[test]
fn a_mirror_that_comes_late_or_gets_another_table_blocks_until_a_reset_fills_it() {
    for was_there in [false, true] {
        let (site, database) = (Site::new(), Database::postgres());
        let (head, sink) = ([ONE_TRY, FROM_FOLDER, CHANGES, TO_FOLDER].join("\n"), mirror(&database) + "\nname = 'db'");
        site.job(&[&head, &if was_there { sink.replace("'copy'", "'former'") } else { String::new() }]);
        day(&site, "1.csv", prices("1,10 2,20"));
        site.job(&[&head, &sink]);
        site.put("in/2.csv", prices("1,11 2,20"));
        blocked(&site).says("is new, and would lack the rows");
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        assert_eq!(rows(&database), ["1=11", "2=20"]);
    }
}

#[test]
fn a_map_must_make_the_mirrors_key_of_the_key_alone_for_json_too() {
    for (key, is_sound) in [(r#""k" + .id"#, true), (".id + .shop", false)] {
        let (site, database) = (Site::new(), Database::postgres());
        let map = format!("[[transform]]\ntype = 'map'\nexpr = '{{id: ({key}), price}}'");
        site.job(&[ONE_TRY, FROM_FOLDER, CHANGES, &map, &mirror(&database)]);
        site.put("in/1.json", r#"[{"id": "1", "shop": "a", "price": 10}, {"id": "2", "shop": "a", "price": 20}]"#);
        if is_sound {
            site.once();
            day(&site, "2.json", r#"[{"id": "1", "shop": "a", "price": 10}]"#);
            assert_eq!(rows(&database), ["k1=10"]);
        } else {
            blocked(&site).says("so it would miss its row");
        }
    }
}
