//! RabbitMQ.

use serde_json::json;

use super::*;

const QUORUM: &[(&str, &str)] = &[("x-queue-type", "quorum")];

fn declared(arguments: &[(&str, &str)]) -> RabbitQueue {
    let queue = RabbitMq::shared().queue();
    queue.declare(arguments);
    queue
}

fn drained_ids(queue: &RabbitQueue) -> Vec<i64> {
    ids(&json_lines(&queue.drain().join("\n")))
}

#[test]
fn a_missing_queue_is_declared_and_gives_back_many_windows_in_order() {
    let (site, queue) = (Site::new(), RabbitMq::shared().queue());
    site.put("in/a.csv", csv(1..=9000));
    site.named_job("publisher", &[FROM_FOLDER, "[sink]", &queue.keys(), "headers = { who = '{name}' }"]);
    site.job(&["[source]", &queue.keys(), "headers_into = 'h'", TO_FOLDER]);
    site.once();
    assert_eq!((site.ids(), queue.ready(), site.watermark("job")), (up_to(9000), 0, "9000".into()));
    assert_eq!(site.records("out")[8]["h"], json!({ "who": "name 9" }));
}

#[test]
fn a_kill_before_the_acknowledgement_repeats_nothing_and_loses_no_twin() {
    for kind in [&[], QUORUM] {
        let (site, queue) = (Site::new(), declared(kind));
        site.job(&["[source]", &queue.keys(), TO_FOLDER]);
        queue.send(messages([1; 150]));
        site.once_killed_at("before-release");
        wait_until("the messages to go back", || queue.ready() == 150);
        site.once_killed_at("after-prepare");
        wait_until("the rest to go back", || queue.ready() == 50);
        site.once();
        assert_eq!((site.ids(), queue.ready()), (vec![1; 150], 0));
    }
}

#[test]
fn a_quorum_queue_keeps_its_order_through_kills_with_a_large_window() {
    let (site, queue) = (Site::new(), declared(QUORUM));
    site.job(&["[source]", &queue.keys(), TO_FOLDER]);
    queue.send(messages(1..=500));
    for step in ["after-prepare:2", "after-prepare", "after-prepare"] {
        site.once_killed_at(step);
        wait_until("the messages to go back", || queue.ready() == 400);
    }
    site.once();
    assert_eq!(site.ids(), up_to(500));
}

#[test]
fn a_quorum_queue_drops_nothing_however_often_a_run_fails() {
    let (site, queue, receiver) = (Site::new(), declared(QUORUM), Receiver::start());
    site.job(&[ONE_TRY, "[source]", &queue.keys(), &receiver.sink()]);
    queue.send(messages(1..=3));
    receiver.answer(|_| Reply::status(503));
    for run in 1..=22 {
        site.try_run(&["run", "--once"]).exits(1);
        wait_until("the messages to go back, or into the state", || queue.ready() == if run <= 10 { 3 } else { 0 });
    }
    queue.send(messages([4]));
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    receiver.answer(|_| Reply::status(200));
    site.once();
    site.once();
    assert_eq!((ids(&receiver.records()), queue.ready()), (up_to(4), 0));
}

#[test]
fn a_daemon_holds_on_to_what_fails_and_takes_the_rest_as_it_comes() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let queue = declared(&[QUORUM[0], ("x-delivery-limit", "2")]);
    site.job(&[QUICK, "[source]", &queue.keys(), &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    let mut daemon = site.daemon();
    queue.send(messages(1..=2));
    wait_until("many tries", || receiver.requests().len() > 25);
    receiver.answer(|_| Reply::status(200));
    queue.send(messages(3..=300));
    wait_until("all the messages", || receiver.records().len() >= 300);
    daemon.stop().exits(0);
    assert_eq!((ids(&receiver.records()), queue.drain()), (up_to(300), Vec::new()));
}

#[test]
fn a_bad_message_is_kept_with_all_its_bytes() {
    let (site, queue) = (Site::new(), declared(&[]));
    queue.send(BAD_MESSAGES);
    queue.send(messages([1]));
    site.job(&[KEEPING, "[source]", &queue.keys(), TO_FOLDER]);
    site.once();
    assert_eq!((site.ids(), queue.ready()), (vec![1], 0));
    assert_eq!(kept_bytes(&site), BAD_MESSAGES);
}

#[test]
fn a_message_that_no_queue_takes_blocks_and_repeats_no_other() {
    let (site, queue) = (Site::new(), declared(&[]));
    let bind = |id: i64| queue.bind("amq.direct", &format!("{}.{id}", queue.name));
    let route = format!("exchange = 'amq.direct'\nrouting_key = '{}.{{id}}'", queue.name);
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'\n[sink]", &queue.server_keys(), &route]);
    site.put("in/a.csv", csv(1..=3));
    [1, 3].into_iter().for_each(bind);
    for _ in 0..2 {
        site.try_run(&["run", "--once"]).exits(1).says("line 3").says("no queue takes");
    }
    assert_eq!((drained_ids(&queue), site.files("in").len()), (vec![1, 3], 1));
    bind(2);
    site.once();
    assert_eq!((drained_ids(&queue), site.files("in").len()), (vec![2], 0));

    site.job(&[ONE_TRY, FROM_FOLDER, "[sink]", &queue.server_keys(), "exchange = 'absent'"]);
    site.put("in/b.csv", csv([4]));
    site.try_run(&["run", "--once"]).exits(1).says("declare the exchange");
    site.try_run(&["check", "--connect"]).exits(1);
}

#[test]
fn a_full_queue_is_an_outage_and_a_large_message_a_bad_record() {
    let (site, queue) = (Site::new(), declared(&[("x-max-length", "3"), ("x-overflow", "reject-publish")]));
    let large = json!({ "id": 0, "padding": "x".repeat(2_100_000) });
    site.put("in/a.jsonl", format!("{}\n{large}\n{}\n", messages([1])[0], messages(2..=5).join("\n")));
    site.job(&[KEEPING, QUICK, FROM_FOLDER, "[sink]", &queue.keys()]);
    let daemon = site.daemon();
    wait_until("the refusal", || daemon.job("job")["last_error"].as_str().is_some_and(|said| said.contains("is full")));
    let mut taken = Vec::new();
    wait_until("the rest", || {
        taken.extend(drained_ids(&queue));
        taken.ends_with(&[4, 5])
    });
    assert!(taken.starts_with(&[1, 2, 3]) && !taken[3..].iter().any(|id| *id <= 3), "{taken:?}");
    assert_eq!(site.dead_letters("job").len(), 1);
}

#[test]
fn a_delete_passes_as_one() {
    let (site, queue) = (Site::new(), RabbitMq::shared().queue());
    let changes = "[[transform]]\ntype = 'changes'\nkey = 'id'";
    site.named_job("publisher", &[FROM_FOLDER, changes, "[sink]", &queue.keys()]);
    site.job(&["[source]", &queue.keys(), TO_FOLDER]);
    site.put("in/a.csv", csv(1..=30));
    site.once();
    site.put("in/b.csv", csv(1..=29));
    site.once();
    let last = site.records("out").pop().unwrap();
    assert_eq!((&last["id"], &last["_deleted"]), (&json!("30"), &json!(true)));
}

#[test]
fn tls_is_verified_and_the_password_is_never_shown() {
    let (site, server, queue) = (Site::new(), RabbitMq::shared(), declared(&[]));
    queue.send(messages([1]));
    let keys = queue.keys().replace(&server.url, &server.tls_url);
    site.job(&[ONE_TRY, "[source]", &keys, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("ca_file");
    let trust = format!("ca_file = {:?}", server.ca_file);
    site.job(&[ONE_TRY, "[source]", &keys.replace(&server.password, "hush-hush"), &trust, TO_FOLDER]);
    let said = site.try_run(&["run", "--once", "-vv"]).exits(1).says("`password`").stderr;
    assert!(!said.contains("hush-hush"), "{said}");
    site.job(&["[source]", &keys, &trust, TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [1]);
}

#[test]
fn a_crash_of_the_server_loses_nothing_on_either_side() {
    let (site, mut server) = (Site::new(), RabbitMq::start());
    let queue = server.queue();
    site.named_job("publisher", &[QUICK, FROM_FOLDER, "watch = true\n[sink]", &queue.keys()]);
    site.job(&[QUICK, "[source]", &queue.keys(), TO_FOLDER]);
    let _daemon = site.daemon();
    site.put("in/a.csv", csv(1..=5000));
    wait_until("the first messages", || !site.ids().is_empty());
    server.server.stop();
    site.put("in/b.csv", csv(5001..=5010));
    server.server.start();
    wait_until("the last message", || site.ids().contains(&5010));
    let (mut arrived, mut seen) = (site.ids(), std::collections::HashSet::new());
    arrived.retain(|id| seen.insert(*id));
    assert_eq!(arrived, up_to(5010));
}

#[test]
fn a_message_that_cannot_be_read_blocks_before_a_quorum_queue_drops_any() {
    let (site, queue) = (Site::new(), declared(QUORUM));
    site.job(&[ONE_TRY, "[source]", &queue.keys(), TO_FOLDER]);
    queue.send(messages(1..=20));
    queue.send_unreadable();
    queue.send(messages(21..=25));
    for _ in 0..22 {
        site.try_run(&["run", "--once"]).exits(1);
        wait_until("the messages to go back", || queue.ready() as usize + site.ids().len() >= 26);
    }
    site.try_run(&["run", "--once"]).exits(1).says("not UTF-8").says("--to start");
    let ids = site.ids();
    assert!(ids.len() >= 20 && ids == up_to(25)[..ids.len()], "{ids:?}");
    assert_eq!(queue.ready() as usize, 26 - ids.len());
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.try_run(&["run", "--once"]).exits(1).says("the connection was lost");
}

#[test]
fn messages_that_were_copied_from_a_stream_are_delivered() {
    let (site, queue) = (Site::new(), declared(QUORUM));
    site.job(&[QUICK, "[source]", &queue.keys(), TO_FOLDER]);
    queue.send_with_headers(messages(1..=150), &[("x-stream-offset", "7")]);
    let _daemon = site.daemon();
    wait_until("all the messages", || site.ids() == up_to(150));
}

#[test]
fn a_byte_order_mark_is_no_part_of_a_message() {
    let (site, queue) = (Site::new(), declared(&[]));
    site.job(&["[source]", &queue.keys(), TO_FOLDER]);
    queue.send(["\u{feff}{\"id\":1}"]);
    site.once();
    assert_eq!(site.text("out"), "{\"id\":1}\n");
}
