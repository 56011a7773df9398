//! The record of who changed what.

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
