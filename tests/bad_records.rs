//! Blocking, dead letters, and sinks that fail apart from each other.

use serde_json::{Value, json};

use crate::support::*;

const QUICK: &str = "[retry]\nattempts = 2\nbackoff = \"1ms\"";
const KEEP_GOING: &str = "on_error = \"dead-letter\"";
const BY_ENTITY: &str = "ordering_key = \"entity\"";
const CAST: &str = "[[transform]]\ntype = \"fields\"\ncast = { n = \"int\" }";

fn refuse(receiver: &Receiver, status: u16, id: &str) {
    let wanted = format!("\"id\":\"{id}\"");
    receiver.answer(move |request| Reply::status(if request.body.contains(&wanted) { status } else { 200 }));
}

fn sent(receiver: &Receiver) -> Vec<i64> {
    ids(&receiver.records())
}

#[test]
fn a_sink_that_is_down_holds_up_neither_the_others_nor_its_own_records() {
    let (site, down, up) = (Site::new(), Receiver::start(), Receiver::start());
    site.job(&[QUICK, FROM_FOLDER, "after = \"delete\"", TO_FOLDER, &down.sink(), &up.sink()]);
    down.answer(|_| Reply::status(503));
    for (name, ids) in [("a", 1..=3), ("b", 4..=6)] {
        site.put(format!("in/{name}.csv"), csv(ids));
        site.try_run(&["run", "--once"]).exits(1);
    }
    assert_eq!((site.ids(), sent(&up)), (vec![1, 2, 3, 4, 5, 6], vec![1, 2, 3, 4, 5, 6]));
    assert_eq!((site.files("in").len(), site.watermark("job")), (2, String::new()));
    down.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((site.ids().len(), sent(&up).len(), sent(&down)), (6, 6, vec![1, 2, 3, 4, 5, 6]));
    assert!(site.files("in").is_empty());
}

#[test]
fn a_file_that_is_replaced_while_one_sink_is_ahead_reaches_that_sink() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&[QUICK, FROM_FOLDER, TO_FOLDER, &receiver.sink()]);
    refuse(&receiver, 422, "1");
    site.put("in/a.csv", csv(1..=3));
    site.try_run(&["run", "--once"]).exits(1).says("a.csv, line 2");
    site.put("in/a.csv", csv([40, 2, 50]));
    site.once();
    assert_eq!((site.ids(), sent(&receiver)), (vec![1, 2, 3, 40, 50], vec![40, 2, 50]));
}

#[test]
fn the_outputs_before_a_refused_one_are_not_sent_again() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let explode = "[[transform]]\ntype = \"map\"\nexpr = '{id: (.id + (\"1\", \"2\", \"3\"))}'";
    site.job(&[QUICK, FROM_FOLDER, explode, &receiver.sink()]);
    site.put("in/a.csv", csv(1..=2));
    refuse(&receiver, 422, "13");
    (0..2).for_each(|_| drop(site.try_run(&["run", "--once"]).exits(1)));
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!(sent(&receiver), [11, 12, 13, 21, 22, 23]);
}

#[test]
fn one_bad_record_in_a_request_is_found_and_kept() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&[KEEP_GOING, QUICK, FROM_FOLDER, &receiver.sink(), "batch_size = 10"]);
    site.put("in/a.csv", csv(1..=25));
    refuse(&receiver, 422, "7");
    site.once();
    assert_eq!(sent(&receiver), (1..=25).filter(|&id| id != 7).collect::<Vec<_>>());
    let letters = site.dead_letters("job");
    assert_eq!((letters.len(), &letters[0]["line"], &letters[0]["record"]["id"]), (1, &json!(8), &json!("7")));
}

#[test]
fn a_replay_goes_only_to_the_sink_that_refused() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&[KEEP_GOING, QUICK, FROM_FOLDER, TO_FOLDER, &receiver.sink()]);
    site.put("in/a.csv", csv(1..=3));
    refuse(&receiver, 422, "2");
    site.once();
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(site.dead_letters("job").len(), 1, "a replay that fails again returns to the list");
    receiver.answer(|_| Reply::status(200));
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(
        (site.ids(), sent(&receiver), site.dead_letters("job")),
        (vec![1, 2, 3], vec![1, 3, 2], Vec::<Value>::new())
    );
}

#[test]
fn a_failed_cast_blocks_only_its_own_key() {
    let site = Site::new();
    site.job(&[BY_ENTITY, FROM_FOLDER, CAST, TO_FOLDER]);
    site.put("in/a.csv", "id,entity,n\n1,a,1\n2,b,two\n3,a,3\n4,b,4\n");
    site.try_run(&["run", "--once"]).exits(1).says("line 3");
    assert_eq!(site.ids(), [1, 3]);
    site.put("in/a.csv", "id,entity,n\n1,a,1\n2,b,2\n3,a,3\n4,b,4\n");
    site.once();
    assert_eq!(site.ids(), [1, 3, 2, 4]);
}

#[test]
fn a_discard_lets_the_records_behind_it_go_even_if_a_transform_made_their_key() {
    let site = Site::new();
    let rename = "[[transform]]\ntype = \"fields\"\nrename = { customer = \"entity\" }";
    site.job(&[KEEP_GOING, BY_ENTITY, FROM_FOLDER, rename, CAST, TO_FOLDER]);
    site.put("in/a.csv", "id,customer,n\n1,a,1\n2,b,two\n3,a,3\n4,b,4\n");
    site.once();
    site.put("in/b.csv", "id,customer,n\n5,b,5\n6,a,6\n");
    site.once();
    assert_eq!(site.ids(), [1, 3, 6]);
    site.run(&["dead-letters", "discard", "job"]);
    site.once();
    assert_eq!(site.ids(), [1, 3, 6, 4, 5]);
}

#[test]
fn dead_letters_wait_for_their_own_sink_and_reach_it_once() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let letters = receiver.sink().replace("[[sink]]", "[dead_letter]");
    site.job(&[KEEP_GOING, QUICK, FROM_FOLDER, TO_FOLDER, &letters]);
    site.put("in/a.csv", "id,v\n1,a\n2,b,extra\n3,c\n");
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(site.ids(), [1, 3]);
    receiver.answer(|_| Reply::status(200));
    (0..2).for_each(|_| drop(site.once()));
    // The sink gets no `help`, since its columns may be fixed.
    let mut kept = site.dead_letters("job");
    assert!(kept[0].as_object_mut().unwrap().remove("help").is_some());
    assert_eq!(receiver.records(), kept);
    assert_eq!(kept.len(), 1);
}

#[test]
fn dead_letters_and_the_records_behind_them_follow_a_mended_target() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|request| Reply::status(if request.target == "/wrong" { 422 } else { 200 }));
    site.job(&[KEEP_GOING, BY_ENTITY, QUICK, FROM_FOLDER, &receiver.sink().replace("/records", "/wrong")]);
    site.put("in/a.csv", "id,entity\n1,a\n2,a\n");
    site.once();
    site.job(&[KEEP_GOING, BY_ENTITY, QUICK, FROM_FOLDER, &receiver.sink()]);
    site.put("in/b.csv", "id,entity\n3,a\n4,b\n");
    site.once();
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(sent(&receiver), [4, 1, 2, 3]);
}

#[test]
fn a_raw_file_that_is_refused_and_then_deleted_can_be_replayed() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&[KEEP_GOING, QUICK, FROM_FOLDER, "format = \"raw\"\nafter = \"delete\"", &receiver.sink()]);
    site.put("in/scan.pdf", "the only copy");
    receiver.answer(|_| Reply::status(422));
    site.once();
    receiver.answer(|_| Reply::status(200));
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(receiver.accepted().iter().map(|request| request.body.as_str()).collect::<Vec<_>>(), ["the only copy"]);
}

#[test]
fn each_new_block_gets_an_alert_and_the_same_one_does_not() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, "[alert]\ntype = 'file'\npath = 'alerts'"]);
    for (file, alerts) in [("id\n1\n2,x\n3,y\n", 1), ("id\n1\n2,x\n3,y\n", 1), ("id\n1\n2\n3,y\n", 2)] {
        site.put("in/a.csv", file);
        site.try_run(&["run", "--once"]).exits(1);
        assert_eq!(site.records("alerts").len(), alerts, "{file}");
    }
}

#[test]
fn records_that_transforms_make_large_arrive_in_order_with_their_lines() {
    const WIDEN: &str = r#"{ type = "map", expr = 'if .id == "150" then error("no") else .pad = "x" * 100000 end' }"#;
    for (shared, own) in [(WIDEN, ""), ("", WIDEN)] {
        let (site, receiver) = (Site::new(), Receiver::start());
        let [shared, own] = [shared, own].map(|step| format!("transform = [{step}]"));
        site.job(&["on_error = 'dead-letter'", &shared, FROM_FOLDER, TO_FOLDER, &own, &receiver.sink(), &own]);
        site.put("in/a.csv", csv(1..=200));
        site.once_killed_at("after-send:100");
        site.once();
        let (expected, mut sent) = ((1..=200).filter(|id| *id != 150).collect::<Vec<_>>(), ids(&receiver.records()));
        sent.dedup();
        assert_eq!((site.ids(), sent), (expected.clone(), expected));
        assert!(site.dead_letters("job").iter().all(|letter| letter["line"] == 151));
    }
}
