//! The binary, killed at each named step of a commit, loses and repeats nothing.

use std::collections::BTreeSet;

use crate::support::*;

fn numbers(last: i64) -> Vec<i64> {
    (1..=last).collect()
}

fn three_files() -> Site {
    let site = Site::new();
    for (name, ids) in [("a", 1..=10), ("b", 11..=20), ("c", 21..=30)] {
        site.put(format!("in/{name}.csv"), csv(ids));
    }
    site
}

fn table_sink(database: &Database) -> String {
    database.sql("create table copies(id int, name text)");
    format!("[[sink]]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"copies\"\n", database.url)
}

fn copied(database: &Database) -> Vec<i64> {
    database.column("select id from copies order by id").iter().map(|id| id.parse().unwrap()).collect()
}

#[test]
fn a_file_sink_is_exact_after_a_kill_at_each_step() {
    for step in COMMIT_STEPS.into_iter().chain(["before-release"]) {
        let site = three_files();
        site.job(&[FROM_FOLDER, "watermark = \"name\"\nafter = \"delete\"", TO_FOLDER, "max_records = 4"]);
        site.once_killed_at(step);
        site.once();
        assert_eq!(site.ids(), numbers(30), "{step}");
        assert_eq!(std::fs::read_dir(site.dir.join("out")).unwrap().count(), site.files("out").len(), "{step}");
        assert!(site.files("in").is_empty(), "{step}");
    }
}

#[test]
fn a_published_file_that_a_consumer_has_taken_is_not_written_again() {
    let site = Site::new();
    site.put("in/a.csv", csv(1..=3));
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.once_killed_at("after-publish");
    assert_eq!(site.ids(), numbers(3));
    site.files("out").iter().for_each(|file| std::fs::remove_file(file).unwrap());
    site.once();
    assert!(site.ids().is_empty());
}

#[test]
fn each_of_three_sinks_is_exact_after_a_kill_in_anothers_commit() {
    for step in COMMIT_STEPS.iter().flat_map(|step| [format!("{step}:1"), format!("{step}:2")]) {
        let (site, database, receiver) = (three_files(), Database::postgres(), Receiver::start());
        site.job(&[FROM_FOLDER, "watermark = \"name\"", TO_FOLDER, &table_sink(&database), &receiver.sink()]);
        site.once_killed_at(&step);
        site.once();
        assert_eq!((site.ids(), copied(&database)), (numbers(30), numbers(30)), "{step}");
        let mut sent = ids(&receiver.records());
        assert!(sent.len() <= 31, "{step}: {sent:?}");
        sent.dedup();
        assert_eq!(sent, numbers(30), "{step}");
    }
}

#[test]
fn a_kill_after_a_request_repeats_only_that_one_under_its_key() {
    for batch_size in [1, 4] {
        let (site, receiver) = (three_files(), Receiver::start());
        site.job(&[FROM_FOLDER, "watermark = \"name\"", &receiver.sink(), &format!("batch_size = {batch_size}")]);
        site.once_killed_at("after-send:3");
        site.once();
        let requests = receiver.accepted();
        let key = |n: usize| &requests[n].headers["idempotency-key"];
        assert_eq!((key(2), &requests[2].body), (key(3), &requests[3].body));
        assert_eq!((0..requests.len()).map(key).collect::<BTreeSet<_>>().len(), requests.len() - 1);
        assert_eq!(ids(&receiver.records()).into_iter().collect::<BTreeSet<_>>(), (1..=30).collect());
    }
}

#[test]
fn a_reset_wins_over_the_intent_that_a_crash_left() {
    let site = Site::new();
    site.put("in/a.csv", csv(1..=2));
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.once_killed_at("after-intent");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(site.ids(), [1, 2, 1, 2]);
}

#[test]
fn a_panic_ends_one_poll_of_one_job() {
    let site = three_files().with_env("TIDEPOLL_FAILPOINT", "after-intent:panic");
    site.named_job("one", &["schedule = \"1h\"", FROM_FOLDER, "watermark = \"name\"", TO_FOLDER]);
    site.named_job(
        "two",
        &["schedule = \"1h\"", FROM_FOLDER, "watermark = \"name\"", "[sink]\ntype = \"file\"\npath = \"other\""],
    );
    let mut daemon = site.daemon();
    wait_until("both jobs", || daemon.job("one")["delivered"] == 30 && daemon.job("two")["delivered"] == 30);
    daemon.stop().exits(0).says("failpoint after-intent reached");
    assert_eq!((site.ids(), ids(&site.records("other"))), (numbers(30), numbers(30)));
}

#[test]
fn a_renamed_job_is_blocked_until_its_state_follows() {
    let site = three_files();
    site.named_job("old", &[FROM_FOLDER, TO_FOLDER]);
    site.once();
    std::fs::rename(site.dir.join("old.toml"), site.dir.join("new.toml")).unwrap();
    site.try_run(&["run", "--once"]).exits(1).says("state rename old new");
    site.run(&["state", "rename", "old", "new"]);
    site.once();
    assert_eq!(site.ids().len(), 30);
}

#[test]
fn requests_that_span_files_and_keys_come_back_under_their_keys() {
    let (site, receiver) = (Site::new(), Receiver::start());
    for file in 0..40 {
        let rows: String = (file * 5..file * 5 + 5).map(|id| format!("{id},e{}\n", id % 7)).collect();
        site.put(format!("in/{file:02}.csv"), format!("id,entity\n{rows}"));
    }
    site.job(&["concurrency = 4\nordering_key = \"entity\"", FROM_FOLDER, &receiver.sink(), "batch_size = 10"]);
    (0..3).for_each(|_| drop(site.once_killed_at("after-send:3")));
    site.once();
    let requests: BTreeSet<_> = receiver
        .accepted()
        .into_iter()
        .map(|request| (request.headers["idempotency-key"].clone(), request.body))
        .collect();
    let mut sent: Vec<i64> =
        requests.iter().flat_map(|(_, body)| ids(json_lines(body)[0].as_array().unwrap())).collect();
    sent.sort_unstable();
    assert_eq!(sent, (0..200).collect::<Vec<_>>(), "a receiver that goes by the key must see each record once");
}

#[test]
fn a_sink_keeps_its_progress_and_its_numbers_whatever_it_is_named() {
    let (site, database, receiver) = (Site::new(), Database::postgres(), Receiver::start());
    let (table, mut last) = (table_sink(&database), 0);
    // The watermark stays behind, so only each sink's own state says what it has.
    receiver.answer(|_| Reply::status(503));
    for name in ["", "name = 'first'", "name = 'second'", ""] {
        let other = name.replace("= '", "= 'other ");
        site.job(&["[retry]\nattempts = 1", FROM_FOLDER, TO_FOLDER, name, &table, &other, &receiver.sink()]);
        site.put(format!("in/{last}.csv"), csv(last + 1..=last + 2));
        site.once_killed_at("after-intent");
        last += 2;
    }
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!((site.ids(), copied(&database)), (numbers(last), numbers(last)));
}
