//! The daemon: schedules, reloads, signals, alerts and systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{Timelike, Utc};
use rustix::process::Signal;

use crate::support::*;

const OFTEN: &str = "schedule = \"50ms\"";
const TICKS: &str = "[source]\ntype = \"tick\"";
const ALERTS: &str = "[alert]\ntype = \"file\"\npath = \"alerts\"";

/// Sends SIGHUP, and waits for the reload to end.
fn reload(daemon: &mut Daemon) {
    let before = daemon.log().matches("reloaded").count();
    daemon.signal(Signal::HUP);
    wait_until("the reload", || daemon.log().matches("reloaded").count() > before);
}

fn events(site: &Site) -> Vec<String> {
    site.records("alerts").iter().map(|alert| alert["event"].as_str().unwrap().to_owned()).collect()
}

/// Makes `receiver` hold each request until the second flag is set. The first says that one has come.
fn hold(receiver: &Receiver) -> (Arc<AtomicBool>, Arc<AtomicBool>) {
    let flags = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let (arrived, released) = flags.clone();
    receiver.answer(move |_| {
        arrived.store(true, Ordering::SeqCst);
        wait_until("the release", || released.load(Ordering::SeqCst));
        Reply::status(200)
    });
    flags
}

#[test]
fn a_reload_changes_only_the_jobs_whose_settings_have_changed() {
    let site = Site::new();
    // A job that is started again polls at once, so its ticks count its starts.
    let write = |name: &str, top: &str| {
        site.named_job(name, &[top, TICKS, &format!("[sink]\ntype = \"file\"\npath = \"{name}\"")])
    };
    let starts = |name: &str| site.records(name).len();
    let names = ["same", "changed", "broken", "unbuildable", "removed"];
    names.iter().for_each(|name| write(name, "schedule = \"1h\""));
    let mut daemon = site.daemon();
    wait_until("the first polls", || names.iter().all(|name| starts(name) == 1));

    write("same", "# a comment\nschedule = '1h'");
    write("changed", "schedule = \"2h\"");
    write("broken", "shedule = \"1h\"");
    write("unbuildable", "[transform]\ntype = \"map\"\nexpr = \"(\"");
    write("added", "schedule = \"1h\"");
    fs::remove_file(site.dir.join("removed.toml")).unwrap();
    reload(&mut daemon);
    wait_until("the new settings", || starts("changed") == 2 && starts("added") == 1);
    assert_eq!(daemon.get("/v1/jobs/removed").status, 404);
    assert_eq!(starts("same"), 1);
    for name in ["broken", "unbuildable"] {
        assert!(daemon.job(name)["notices"][0].as_str().unwrap().contains(&format!("{name}.toml, line")));
        site.run(&["trigger", name, "--wait"]);
        assert_eq!(starts(name), 2);
    }

    write("broken", "schedule = \"1h\"");
    reload(&mut daemon);
    assert_eq!((daemon.job("broken")["notices"].as_array().unwrap().len(), starts("broken")), (0, 2));
}

#[test]
fn sigterm_finishes_the_request_in_flight_and_repeats_nothing() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let (arrived, released) = hold(&receiver);
    site.job(&[FROM_FOLDER, &receiver.sink()]);
    site.put("in/a.csv", csv(1..=50));
    let mut daemon = site.daemon();
    wait_until("a request", || arrived.load(Ordering::SeqCst));
    daemon.signal(Signal::TERM);
    wait_until("the daemon to stop", || daemon.log().contains("stopping"));
    released.store(true, Ordering::SeqCst);
    daemon.wait().exits(0);
    site.once();
    assert_eq!(ids(&receiver.records()), (1..=50).collect::<Vec<_>>());
}

#[test]
fn a_reset_wins_over_a_poll_under_way() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let (arrived, released) = hold(&receiver);
    site.job(&[OFTEN, FROM_FOLDER, "watermark = \"name\"", &receiver.sink()]);
    site.put("in/a.csv", csv(1..=50));
    let daemon = site.daemon();
    wait_until("a request", || arrived.load(Ordering::SeqCst));
    assert_eq!(daemon.post("/v1/jobs/job/watermark/reset?to=b").json()["watermark"], "b");
    released.store(true, Ordering::SeqCst);
    site.put("in/c.csv", csv([99]));
    wait_until("the later file", || site.watermark("job") == "c.csv");
    let mut delivered = ids(&receiver.records());
    delivered.retain(|id| *id != 1);
    assert_eq!(delivered, [99]);
}

#[test]
fn a_cron_job_is_woken_at_its_times() {
    let site = Site::new();
    site.job(&["schedule = \"*/4 * * * * *\"", TICKS, TO_FOLDER]);
    let daemon = site.daemon();
    wait_until("two times", || site.records("out").len() >= 2);
    let next: chrono::DateTime<Utc> = daemon.job("job")["next_poll"].as_str().unwrap().parse().unwrap();
    assert_eq!((next.second() % 4, next.nanosecond()), (0, 0));
}

#[test]
fn start_delay_holds_back_the_schedule_but_not_a_trigger() {
    let site = Site::new();
    site.job(&[OFTEN, "start_delay = \"1h\"", TICKS, TO_FOLDER]);
    let daemon = site.daemon();
    site.run(&["trigger", "job", "--wait"]);
    let next: chrono::DateTime<Utc> =
        wait_for("the next poll", || daemon.job("job")["next_poll"].as_str()?.parse().ok());
    assert!(next > Utc::now() + Duration::from_secs(3000));
    assert_eq!(site.records("out").len(), 1);
}

#[test]
fn an_alert_goes_out_once_for_each_change() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(503));
    site.job(&[OFTEN, "[retry]\nbackoff = \"1ms\"\nmax_backoff = \"20ms\"", FROM_FOLDER, &receiver.sink(), ALERTS]);
    site.put("in/a.csv", csv([1]));
    let _daemon = site.daemon();
    wait_until("failing", || events(&site) == ["failing"]);
    receiver.answer(|_| Reply::status(422));
    wait_until("blocked", || events(&site).len() == 2);
    receiver.answer(|_| Reply::status(200));
    wait_until("recovered", || events(&site).len() == 3);
    assert_eq!(events(&site), ["failing", "blocked", "recovered"]);
}

#[test]
fn a_job_that_delivers_nothing_turns_late_once_even_across_a_restart() {
    let site = Site::new();
    site.job(&["schedule = \"manual\"\nexpect = { every = \"300ms\" }", FROM_FOLDER, TO_FOLDER, ALERTS]);
    let mut daemon = site.daemon();
    wait_until("late", || events(&site) == ["late"]);
    daemon.stop();
    let daemon = site.daemon();
    assert_eq!(daemon.job("job")["late"], true);
    site.put("in/a.csv", csv([1]));
    site.run(&["trigger", "job", "--wait"]);
    wait_until("recovered", || events(&site).len() >= 2);
    assert_eq!(events(&site)[..2], ["late", "recovered"]);
}

#[test]
fn systemd_hears_of_readiness_status_reloads_and_the_stop() {
    let site = Site::new();
    let path = site.dir.join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let site = site.with_env("NOTIFY_SOCKET", path.to_str().unwrap());
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let hear = |wanted: &str| {
        let mut message = [0; 512];
        while !systemd
            .recv(&mut message)
            .map(|length| String::from_utf8_lossy(&message[..length]).contains(wanted))
            .unwrap()
        {}
    };
    let mut daemon = site.daemon();
    hear("READY=1");
    hear("STATUS=1 job");
    daemon.signal(Signal::HUP);
    hear("RELOADING=1");
    hear("READY=1");
    daemon.signal(Signal::TERM);
    hear("STOPPING=1");
    daemon.wait().exits(0);
}

#[test]
fn commands_that_hold_the_state_do_not_fail_a_starting_daemon_or_each_other() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let commands: Vec<Running> = (0..6).map(|_| site.spawn(&["status"])).collect();
    let _daemon = site.daemon();
    commands.into_iter().for_each(|mut command| drop(command.wait().exits(0)));
    site.try_run(&["run", "--once"]).exits(1).says("another tidepoll");
}

#[test]
fn in_a_cluster_a_command_reaches_the_node_that_runs_the_job() {
    let database = Database::postgres();
    let site = Site::new().with_env("TIDEPOLL_STATE", &database.url);
    site.job(&["schedule = \"manual\"", TICKS, TO_FOLDER]);
    let daemon = site.daemon();
    wait_until("the lease", || daemon.job("job")["state"] == "idle");
    site.run(&["trigger", "job", "--wait"]).says("1 record");
    let tail = site.spawn(&["tail", "job"]);
    wait_until("a sample", || {
        site.run(&["trigger", "job", "--wait"]);
        tail.stdout().contains("event_time")
    });
}

#[test]
fn the_fullest_log_shows_no_password_and_no_token() {
    let (server, database) = (FileServer::vsftpd(), Database::postgres());
    let site = Site::new().with_env("TIDEPOLL_LOG", "trace,suppaftp=trace,sqlx=trace,hyper=trace");
    server.put("a.csv", csv([1]));
    let keys = server.keys();
    let sink = format!("[sink]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"copies\"\ncreate = true", database.guarded_url);
    site.job(&["[source]", &keys, "settle = \"0s\"", &sink, &format!("password = \"{PASSWORD}\"")]);
    let mut daemon = site.daemon();
    wait_until("the record", || daemon.job("job")["delivered"] == 1);
    let log = daemon.stop().stderr;
    let ftp_password = keys.split("password = \"").nth(1).unwrap().split('"').next().unwrap();
    assert!(
        log.contains("polled") && ![ftp_password, PASSWORD, TOKEN].iter().any(|secret| log.contains(secret)),
        "{log}"
    );
}
