//! The record of who changed what.

use std::path::PathBuf;

use chrono::{TimeDelta, Utc};
use rustix::process::Signal;

use super::*;

const CAST: &str = "[[transform]]\ntype = 'fields'\ncast = { id = 'int' }";

/// Each as `who action job detail`.
fn lines(site: &Site, jobs: &[&str]) -> Vec<String> {
    let lines = json_lines(&site.run(&[&["actions", "--json"], jobs].concat()).stdout);
    let words =
        |line: &Value| ["who", "action", "job", "detail"].map(|field| line[field].as_str().unwrap_or("-").to_owned());
    lines.iter().map(|line| words(line).join(" ").trim_end().to_owned()).collect()
}

fn site_of_ann() -> Site {
    let site = Site::new().with_env("SUDO_USER", "ann");
    site.job(&[MANUAL, "on_error = 'dead-letter'", FROM_FOLDER, "watermark = 'name'", CAST, TO_FOLDER]);
    site.put("in/a.csv", "id\n1\nx\ny\n");
    site
}

#[test]
fn each_command_leaves_the_same_line_with_and_without_a_daemon() {
    for has_daemon in [false, true] {
        let site = site_of_ann();
        let _daemon = has_daemon.then(|| site.daemon());
        site.run(&["trigger", "job", "--wait", "--allow-deletes"]);
        site.run(&["dead-letters", "discard", "job", "1"]);
        site.run(&["redeliver", "job", "a.csv"]);
        site.run(&["pause", "job"]);
        site.try_run(&["trigger", "job"]).exits(1).says("paused");
        site.run(&["watermark", "reset", "job", "--to", "start", "--dry-run"]);
        site.try_run(&["dead-letters", "replay", "job", "99"]).exits(2);
        site.try_run(&["audit", "job"]).exits(1);
        site.try_run(&["audit", "job", "--repair"]).exits(1);
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.run(&["status"]);
        site.run(&["state", "forget", "job"]);
        add_token(&site, "bob", "viewer");
        let expected = [
            if has_daemon {
                "ann trigger job wait=true allow_deletes=true"
            } else {
                "ann trigger job allow_deletes=true"
            },
            "ann discard job id=1 count=1",
            "ann redeliver job item=a.csv records=3",
            "ann pause job",
            "ann reset job to=start previous=a.csv",
            "ann forget job",
            "ann add - name=bob role=viewer",
        ];
        assert_eq!(lines(&site, &[]), expected);
        assert_eq!(lines(&site, &["j*"]), expected[..6]);
        site.try_run(&["actions", "jbo"]).exits(2).says("no job");
    }
}

#[test]
fn the_line_is_there_before_its_change() {
    let site = site_of_ann();
    site.killed_at("after-action-line", &["pause", "job"]);
    assert_eq!(lines(&site, &[]), ["ann pause job (not known to have finished)"]);
    assert!(!site.run(&["status"]).stdout.contains("paused"));
}

#[test]
fn requests_and_signals_are_named_and_outlive_a_kill_and_their_job() {
    let site = site_of_ann();
    let (mut daemon, night) = (site.daemon(), add_token(&site, "night", "admin"));
    assert_eq!(ask(&daemon, &night, "POST", "/v1/jobs/job/watermark/reset?to=b%20c.csv").status, 200);
    assert_eq!(daemon.get("/v1/jobs/job/watermark/history").json()["resets"][0]["who"], "night");
    assert_eq!((daemon.post("/v1/jobs/job/pause").status, daemon.post("/v1/jobs/nobody/pause").status), (200, 404));
    std::fs::rename(site.dir.join("job.toml"), site.dir.join("new.toml")).unwrap();
    daemon.signal(Signal::HUP);
    wait_until("the reload", || lines(&site, &[]).last().unwrap() == "SIGHUP reload -");
    daemon.kill();
    assert_eq!(lines(&site, &["job"]), ["night reset job to=\"b c.csv\"", "admin pause job address=127.0.0.1"]);
    site.run(&["state", "rename", "job", "new"]);
    assert_eq!(lines(&site, &["new"]), ["ann rename new old=job"]);
    assert_eq!(lines(&site, &["job"]).last().unwrap(), "ann rename new old=job");
}

#[test]
fn the_api_gives_the_first_or_the_last_lines_of_a_span() {
    let site = site_of_ann();
    let daemon = site.daemon();
    for to in 1..=5 {
        assert_eq!(daemon.post(&format!("/v1/jobs/job/watermark/reset?to={to}")).status, 200);
    }
    let resets = |query: &str| -> String {
        let lines = daemon.get(&format!("/v1/actions?{query}")).json();
        lines.as_array().unwrap().iter().map(|line| &line["detail"].as_str().unwrap()[3..4]).collect()
    };
    let third = daemon.get("/v1/actions").json()[2]["at"].as_str().unwrap().to_owned();
    assert_eq!([resets("limit=2"), resets("limit=2&newest=true"), resets("newest=true")], ["12", "45", "12345"]);
    assert_eq!(
        [resets(&format!("since={third}")), resets(&format!("until={third}&newest=true&limit=1"))],
        ["345", "2"]
    );
}

#[test]
fn an_audit_that_fails_has_a_line_and_one_that_is_refused_has_none() {
    let (site, from, to) = (site_of_ann(), Database::postgres(), Database::postgres());
    from.sql("create table t(id int primary key); insert into t values (1)");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", from.reader_url);
    let mirror = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nmode = 'mirror'", to.url);
    site.named_job("copy", &[MANUAL, &source, &mirror]);
    site.once();
    from.sql("drop table t");
    site.try_run(&["audit", "copy"]).exits(1);
    let (daemon, night) = (site.daemon(), add_token(&site, "night", "admin"));
    assert_eq!(ask(&daemon, &night, "POST", "/v1/jobs/copy/audit").status, 409);
    assert_eq!(ask(&daemon, &night, "POST", "/v1/jobs/job/audit?repair=true").status, 400);
    let failed = |who: &str| format!("{who} audit copy (failed, perhaps after a part of it was done)");
    assert_eq!(lines(&site, &["copy", "job"]), [failed("ann"), failed("night")]);
}

#[test]
fn a_long_list_of_options_leaves_room_for_the_result_and_the_address() {
    let site = site_of_ann();
    site.put("in/a.csv", format!("id\n1\n{}", "x\n".repeat(1000)));
    site.once();
    let ids: Vec<String> = (1..=1000).map(|id| format!("id={id}")).collect();
    assert_eq!(site.daemon().post(&format!("/v1/jobs/job/dead-letters/discard?{}", ids.join("&"))).status, 200);
    let line = lines(&site, &["job"]).remove(0);
    assert!(line.contains(" address=127.0.0.1 count=1000 (and "), "{line}");
}

#[test]
fn a_line_goes_after_400_days() {
    let (site, moved) = (site_of_ann(), site_of_ann());
    site.run(&["pause", "job"]);
    site.run(&["resume", "job"]);
    // A line's key holds its time, and ends in its action.
    let age = |mut line: Value| {
        let key = line["entry"]["key"].as_str().unwrap_or_default().to_owned();
        if key.starts_with("action/") {
            let (action, days) = if key.ends_with("pause") { ("pause", 401) } else { ("resume", 399) };
            let time = (Utc::now() - TimeDelta::days(days)).timestamp_nanos_opt().unwrap();
            let time = time.to_be_bytes().map(|byte| format!("%{byte:02X}")).concat();
            line["entry"]["key"] = json!(format!("action/{time}00000000{action}"));
        }
        format!("{line}\n")
    };
    let export: String = json_lines(&site.run(&["state", "export"]).stdout).into_iter().map(age).collect();
    moved.run_with_input(&["state", "import"], &export).exits(0);
    assert_eq!(lines(&moved, &["job"]), ["ann resume job"]);
    assert!(moved.run(&["state", "export"]).stdout.contains("00000000pause"));
    add_token(&moved, "bob", "viewer");
    let kept = moved.run(&["state", "export"]).stdout;
    assert!(!kept.contains("00000000pause") && kept.contains("00000000resume"), "{kept}");
}

#[test]
fn a_repair_has_a_line_and_names_the_tokens_whose_revoke_it_may_have_undone() {
    let site = site_of_ann();
    add_token(&site, "bob", "operator");
    site.run(&["state", "repair"]).says("nothing to repair");
    let mut daemon = site.daemon();
    site.run(&["token", "revoke", "bob"]);
    daemon.kill();
    let is_log = |file: &PathBuf| file.extension().is_some_and(|end| end == "log");
    let log = site.files(".tidepoll").into_iter().filter(is_log).max().unwrap();
    let (mut bytes, key) = (std::fs::read(&log).unwrap(), b"named-token/name/bob");
    let revoke = bytes.windows(key.len()).rposition(|window| window == key).unwrap();
    bytes[revoke] = b'!';
    std::fs::write(&log, bytes).unwrap();
    site.run(&["state", "repair"]).says("and work: bob");
    let expected =
        ["ann add - name=bob role=operator", "ann revoke - name=bob (not known to have finished)", "ann repair -"];
    assert_eq!(lines(&site, &[]), expected);
}

#[test]
fn a_trigger_is_refused_while_run_once_has_the_job_and_leaves_no_allowance() {
    for database in [None, Some(Database::postgres())] {
        let mut site = Site::new();
        if let Some(database) = &database {
            site = site.with_env("TIDEPOLL_STATE", &database.url);
        }
        let (begun, go) = (site.dir.join("begun"), site.dir.join("go"));
        let script =
            format!("cat >/dev/null; touch {}; until [ -e {} ]; do sleep 0.05; done", begun.display(), go.display());
        let sink = format!("[[sink]]\ntype = 'command'\ncommand = ['sh', '-c', '{script}']");
        site.job(&[MANUAL, FROM_FOLDER, "[[transform]]\ntype = 'changes'\nkey = 'id'\nmax_deletes = '10%'", &sink]);
        site.put("in/a.csv", csv(1..=4));
        let mut once = site.spawn(&["run", "--once"]);
        wait_until("the first record", || begun.exists());
        let refused = site.try_run(&["trigger", "job", "--allow-deletes"]);
        site.put("go", "");
        refused.exits(1).says("`tidepoll run --once` holds");
        once.wait().exits(0);
        assert_eq!(site.run(&["actions", "--json"]).stdout, "");
        site.put("in/b.csv", csv([1]));
        site.try_run(&["run", "--once"]).exits(1).says("max_deletes");
        site.run(&["trigger", "job", "--allow-deletes"]);
    }
}
