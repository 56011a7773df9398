//! Bad records before `changes`, in it, and behind it.

use super::*;

#[test]
fn a_bad_record_holds_back_its_whole_snapshot_until_it_is_fixed() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, CAST, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20 3,30"));
    for (rows, message) in [
        ("1,11 2,20 1,12", "2.csv, line 4: the key id = \"1\" comes twice, first on line 2"),
        ("1,11 ,20", "2.csv, line 3: the record has no value in id"),
        ("1,11 2,x", "2.csv, line 3"),
        ("1,11 2,20 3,30,0", "2.csv, line 4"),
    ] {
        site.put("in/2.csv", prices(rows));
        blocked(&site).says(message).says("no change of its file or poll is delivered");
    }
    site.put("in/2.csv", "no,price\n1,11\n");
    blocked(&site).says("`key` names the field \"id\"");
    assert_eq!(day(&site, "2.csv", prices("1,11 2,20")), "1=11 -3");
}

#[test]
fn a_key_that_comes_twice_is_a_dead_letter_and_the_first_counts() {
    let site = Site::new();
    site.job(&[DEAD_LETTERS, FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20 3,30"));
    assert_eq!(day(&site, "2.csv", prices("1,10 2,21 1,12")), "2=21 -3");
    site.try_run(&["dead-letters", "replay", "job"]);
    site.once();
    let letters = site.dead_letters("job");
    assert_eq!((letters.len(), &letters[0]["line"], &letters[0]["record"]["price"]), (1, &json!(4), &json!("12")));
    assert_eq!(day(&site, "3.csv", prices("1,10 2,21")), "");
}

#[test]
fn the_key_of_a_bad_record_is_not_gone_however_the_transforms_spell_it() {
    let renamed = "[[transform]]\ntype = 'fields'\ncast = { Nr = 'int', price = 'int' }\nrename = { Nr = 'id' }";
    let mapped = "[[transform]]\ntype = 'map'\nexpr = '{id: (.Nr | tonumber), price: (.price | tonumber)}'";
    for transform in [renamed, mapped] {
        let site = Site::new();
        site.job(&[DEAD_LETTERS, FROM_FOLDER, transform, CHANGES, TO_FOLDER]);
        day(&site, "1.csv", "Nr,price\n1,10\n2,20\n3,30\n4,40\n");
        assert_eq!(day(&site, "2.csv", "Nr,price\n1,11\n002,x\n3,30\n5,x\n"), "1=11 -4");
        assert_eq!(day(&site, "3.csv", "Nr,price\n1,12\n2,20\n3x,30\n"), "1=12");
        assert_eq!(day(&site, "4.csv", "Nr,price\n1,12\n2,20\n"), "-3");
    }
}

#[test]
fn a_snapshot_with_a_key_that_cannot_be_read_gives_no_deletes() {
    let site = Site::new();
    let computed = "[[transform]]\ntype = 'map'\nexpr = '{id: (\"k\" + .id), price: (.price | tonumber)}'";
    site.job(&[DEAD_LETTERS, FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20 3,30"));
    assert_eq!(day(&site, "2.csv", prices("1,11 ,20")), "1=11");
    assert_eq!(day(&site, "3.csv", prices("1,12 2,20 3,30,0")), "1=12");
    assert_eq!(day(&site, "4.jsonl", "{\"id\":2,\n{\"id\":1,\"price\":13}\n"), "1=13");
    assert!(site.run(&["status"]).stdout.contains("4.jsonl gave no deletes"));
    assert_eq!(day(&site, "5.csv", prices("1,13 2,20")), "-3");
    assert!(!site.run(&["status"]).stdout.contains("no deletes"));

    let site = Site::new();
    site.job(&[DEAD_LETTERS, FROM_FOLDER, computed, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20"));
    assert_eq!(day(&site, "2.csv", prices("1,11 2,x")), "k1=11");
}

#[test]
fn a_file_that_is_cut_short_deletes_nothing_and_is_compared_whole_once_it_is_fixed() {
    let site = Site::new();
    site.job(&[DEAD_LETTERS, FROM_FOLDER, CHANGES, TO_FOLDER]);
    let list = |count: u32| Value::from_iter((0..count).map(|id| json!({"id": id, "price": 1}))).to_string();
    day(&site, "1.json", list(60_000));
    assert_eq!(day(&site, "2.json", &list(59_999)[..1_000_000]), "");
    assert_eq!(day(&site, "2.json", list(59_999)), "-59999");
}

#[test]
fn a_replayed_record_counts_only_while_its_snapshot_is_the_last() {
    let site = Site::new();
    site.job(&[DEAD_LETTERS, FROM_FOLDER, CAST, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,1.5 2,20 3,30"));
    assert_eq!(day(&site, "2.csv", prices("1,10 2,2.5 3,30")), "1=10");
    site.job(&[DEAD_LETTERS, FROM_FOLDER, &CAST.replace("int", "decimal"), CHANGES, TO_FOLDER]);
    site.run(&["dead-letters", "replay", "job"]);
    site.once().says("dropped 1 replayed dead letters of 1.csv");
    assert_eq!(brief(&take(&site, "out")), "2=2.5");
    assert_eq!(day(&site, "3.csv", prices("1,10 2,2.5 3,30")), "");
    assert!(site.dead_letters("job").is_empty());
}

#[test]
fn a_change_that_reached_no_sink_comes_once_more_by_the_next_snapshot_or_by_a_replay() {
    for replays in [false, true] {
        let (site, receiver) = (Site::new(), Receiver::start());
        site.job(&[DEAD_LETTERS, FROM_FOLDER, CHANGES, LABEL, &receiver.sink()]);
        day(&site, "1.csv", prices("1,10 2,20 3,30"));
        receiver.answer(|request| Reply::status(if request.body.contains("\"5\"") { 200 } else { 400 }));
        day(&site, "2.csv", prices("1,11 3,30 4,40 5,50"));
        assert_eq!(site.dead_letters("job").len(), 3);
        receiver.answer(|_| Reply::status(200));
        if replays {
            site.run(&["dead-letters", "replay", "job"]);
        }
        for name in ["3.csv", "4.csv"] {
            day(&site, name, prices("1,11 3,30 4,40 5,50"));
        }
        // By now any dead letter is outdated.
        site.try_run(&["dead-letters", "replay", "job"]);
        site.once();
        assert_eq!(brief(&receiver.records()[3..]), "+5=50 ~1=11 +4=40 -2", "{replays}");
    }
}

#[test]
fn a_fix_of_the_file_reaches_a_change_that_blocks_behind_it() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, CHANGES, CAST, LABEL, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20"));
    site.put("in/2.csv", prices("1,11 3,x 4,40"));
    blocked(&site).says("2.csv, line 3").says("under the same name");
    assert!(site.try_run(&["explain", "job", "2.csv"]).stdout.contains("line 3"));
    assert_eq!(day(&site, "2.csv", prices("1,11 3,30 4,40")), "~1=11 +4=40 -2 +3=30");
}
