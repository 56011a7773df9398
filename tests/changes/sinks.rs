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
