//! The commands, with and without a daemon.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const MANUAL: &str = "schedule = \"manual\"";

/// Runs `test` once with no daemon, and once with a daemon that polls only when asked.
fn both_ways(job: &[&str], test: impl Fn(&Site)) {
    for with_daemon in [false, true] {
        let site = Site::new();
        site.job(&[&[MANUAL], job].concat());
        let _daemon = with_daemon.then(|| site.daemon());
        test(&site);
    }
}

fn poll(site: &Site) -> Outcome {
    site.run(&["trigger", "job", "--wait"])
}

fn status(site: &Site) -> Value {
    serde_json::from_str::<Value>(&site.run(&["status", "--json"]).stdout).unwrap()[0].take()
}

#[test]
fn a_reset_delivers_again_and_its_dry_run_does_not() {
    both_ways(&[FROM_FOLDER, "watermark = \"name\"", TO_FOLDER], |site| {
        assert_eq!(site.run(&["watermark", "show", "job"]).stdout, "\n");
        (1..=3).for_each(|n| site.put(format!("in/{n}.csv"), csv([n])));
        poll(site).says("3 records");
        let dry = site.run(&["watermark", "reset", "job", "--to", "1.csv", "--dry-run"]).stdout;
        assert!(dry.contains("2 files would be delivered"), "{dry}");
        poll(site);
        assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 3], "3.csv".into()));

        site.run(&["watermark", "reset", "job", "--to", "1.csv"]).says(".tidepoll");
        poll(site);
        assert_eq!(site.ids(), [1, 2, 3, 2, 3]);
        let history: Value =
            serde_json::from_str(&site.run(&["watermark", "history", "job", "--json"]).stdout).unwrap();
        let resets = history["resets"].as_array().unwrap();
        assert_eq!((resets.len(), &resets[0]["from"], &resets[0]["to"]), (1, &json!("3.csv"), &json!("1.csv")));
    });
}

#[test]
fn a_blocked_job_is_reported_with_its_place() {
    both_ways(&["[retry]\nbackoff = \"1ms\"", FROM_FOLDER, TO_FOLDER], |site| {
        site.put("in/a.csv", "id,name\n1,a\n2,b\n3,c,surplus\n");
        assert_eq!(site.try_run(&["preview", "job"]).exits(1).says("line 4").stdout.lines().count(), 2);
        site.try_run(&["trigger", "job", "--wait"]).exits(1).says("a.csv");
        let job = status(site);
        assert_eq!((&job["state"], &job["delivered"]), (&json!("blocked"), &json!(2)));
        assert!(site.run(&["status"]).stdout.contains("line 4"));
        assert!(site.run(&["explain", "job", "a.csv"]).stdout.starts_with("failed"));
    });
}

#[test]
fn a_paused_job_delivers_nothing_until_it_is_resumed() {
    both_ways(&[FROM_FOLDER, TO_FOLDER], |site| {
        site.put("in/a.csv", csv([1]));
        site.run(&["pause", "job"]);
        site.try_run(&["trigger", "job", "--wait"]).exits(1).says("paused");
        assert_eq!((&status(site)["state"], site.ids()), (&json!("paused"), vec![]));
        site.run(&["resume", "job"]);
        poll(site);
        assert_eq!(site.ids(), [1]);
    });
}

#[test]
fn preview_reads_the_job_file_as_it_is_now_and_moves_nothing() {
    both_ways(&[FROM_FOLDER, TO_FOLDER], |site| {
        site.put("in/a.csv", csv(1..=5));
        site.job(&[
            MANUAL,
            FROM_FOLDER,
            "after = \"delete\"\n[transform]\ntype = \"fields\"\ndrop = [\"name\"]",
            TO_FOLDER,
        ]);
        assert_eq!(site.run(&["preview", "job", "--limit", "2"]).stdout, "{\"id\":\"1\"}\n{\"id\":\"2\"}\n");
        assert_eq!((site.files("in").len(), site.ids(), site.watermark("job")), (1, vec![], String::new()));
    });
}

#[test]
fn dead_letters_are_replayed_or_discarded_by_id() {
    let receiver = Receiver::start();
    both_ways(&["on_error = \"dead-letter\"\n[retry]\nattempts = 1", FROM_FOLDER, &receiver.sink()], |site| {
        receiver.answer(|_| Reply::status(422));
        site.put("in/a.csv", csv(1..=3));
        poll(site).says("3 dead letters");
        assert!(site.run(&["explain", "job", "a.csv"]).stdout.contains("dead letter"));
        let id = |n: usize| site.dead_letters("job")[n]["id"].to_string();
        site.try_run(&["dead-letters", "discard", "job", "999"]).exits(2);
        site.run(&["dead-letters", "discard", "job", &id(0)]);
        receiver.answer(|_| Reply::status(200));
        let before = receiver.records().len();
        site.run(&["dead-letters", "replay", "job", &id(1)]);
        poll(site);
        assert_eq!(ids(&receiver.records()[before..]), [3]);
        assert_eq!(site.dead_letters("job").iter().map(|letter| &letter["record"]["id"]).collect::<Vec<_>>(), ["2"]);
    });
}

#[test]
fn an_export_carries_the_progress_to_a_new_state() {
    both_ways(&[FROM_FOLDER, TO_FOLDER], |site| {
        site.put("in/a.csv", csv([1]));
        poll(site);
        let (export, copy) = (site.run(&["state", "export"]).stdout, site.dir.join("copy"));
        let copy = copy.to_str().unwrap();
        site.run_with_input(&["state", "import", "--state", copy], &export).exits(0);
        site.run_with_input(&["state", "import", "--state", copy], &export).exits(2).says("not empty");
        site.put("in/b.csv", csv([2]));
        site.run(&["run", "--once", "--state", copy]);
        assert_eq!(site.ids(), [1, 2]);
    });
}

#[test]
fn a_renamed_job_waits_until_it_is_given_its_state() {
    let site = Site::new();
    site.named_job("old", &[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    site.once();
    fs::rename(site.dir.join("old.toml"), site.dir.join("new.toml")).unwrap();
    site.try_run(&["run", "--once"]).exits(1).says("state rename old new");
    site.run(&["state", "rename", "old", "new"]);
    site.once();
    assert_eq!(site.ids(), [1]);
    site.run(&["state", "forget", "new"]);
    site.once();
    assert_eq!(site.ids(), [1, 1]);
}

#[test]
fn a_slip_in_a_name_is_wrong_usage_and_names_the_nearest_job() {
    both_ways(&[FROM_FOLDER, TO_FOLDER], |site| {
        for command in [&["status", "jbo"][..], &["pause", "jobb"], &["check", "jobb"], &["preview", "jobb"]] {
            site.try_run(command).exits(2).says("no job");
        }
        site.try_run(&["watermark", "show", "jobb"]).exits(2).says("did you mean \"job\"");
    });
}

#[test]
fn commands_reach_a_daemon_whose_state_has_a_long_path_and_whose_job_an_odd_name() {
    let site = Site::new();
    let state = site.dir.join("s".repeat(150));
    let site = site.with_env("TIDEPOLL_STATE", state.to_str().unwrap());
    let name = "März 100% \"a\"?#";
    site.named_job(name, &[MANUAL, FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    let daemon = site.daemon();
    site.run(&["trigger", name, "--wait"]);
    assert!(daemon.get("/metrics").body.contains(r#"tidepoll_records_delivered_total{job="März 100% \"a\"?#"} 1"#));
}

#[test]
fn check_shows_every_mistake_and_opens_no_state() {
    let site = Site::new();
    site.named_job("a", &["shedule = \"5s\"", FROM_FOLDER, TO_FOLDER]);
    site.named_job("b", &[FROM_FOLDER, "include = [\"[\"]", TO_FOLDER]);
    site.named_job("c", &["schedule = \"0 15 10 ? * 6L 2099\"\ntime_zone = \"UTC\"", FROM_FOLDER, TO_FOLDER]);
    let outcome = site.try_run(&["check"]).exits(2).says("a.toml, line 1").says("b.toml, line 6");
    assert!(outcome.stdout.contains("2099-01-30 10:15:00"), "{}", outcome.stdout);
    assert!(!site.dir.join(".tidepoll").exists());
    site.try_run(&["run", "--once"]).exits(2);
    site.run(&["run", "--once", "c"]);
}

#[test]
fn check_connect_fails_for_a_source_that_is_not_there() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.run(&["check", "--connect"]);
    fs::remove_dir(site.dir.join("in")).unwrap();
    site.run(&["check"]);
    site.try_run(&["check", "--connect"]).exits(1);
}

#[test]
fn every_starter_job_passes_check_and_none_is_overwritten() {
    let site = Site::new();
    for kind in ["file", "sftp", "ftp", "s3", "azure", "sql", "http", "queue", "webhook", "tick"] {
        site.run(&["init", kind]);
    }
    assert_eq!(site.run(&["check"]).stdout.matches(": ok").count(), 10);
    site.run(&["init", "partner-export"]).says("partner-export.toml");
    site.try_run(&["init"]).exits(2).says("exists already");
}

#[test]
fn the_man_page_and_completions_know_the_nested_commands() {
    let site = Site::new();
    assert!(site.run(&["man"]).stdout.contains("tidepoll watermark reset"));
    assert!(site.run(&["completions", "bash"]).stdout.contains("--dry-run"));
}

#[test]
fn with_json_logs_every_line_of_stderr_is_json() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    let log = json_lines(&site.run(&["run", "--once", "--log-format", "json"]).stderr);
    let polled = log.iter().find(|line| line["message"] == "polled").unwrap();
    assert_eq!((&polled["job"], &polled["delivered"]), (&json!("job"), &json!(1)));
    site.job(&["not TOML"]);
    assert_eq!(json_lines(&site.try_run(&["check", "--log-format", "json"]).exits(2).stderr)[0]["level"], "ERROR");
}
