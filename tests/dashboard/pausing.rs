//! A poll that was asked for comes to its end, whatever stops it on the way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::*;

/// A manual job with 30 records, whose sink keeps the eleventh waiting.
struct SlowJob {
    site: Site,
    receiver: Receiver,
    is_waiting: Arc<AtomicBool>,
    is_released: Arc<AtomicBool>,
}

impl SlowJob {
    fn new(site: Site) -> Self {
        let job = Self { site, receiver: Receiver::start(), is_waiting: Arc::default(), is_released: Arc::default() };
        let (is_waiting, is_released) = (Arc::clone(&job.is_waiting), Arc::clone(&job.is_released));
        job.receiver.answer(move |request| {
            if ids(&[request.json()]) == [11] {
                is_waiting.store(true, SeqCst);
                wait_until("the test to let the record go", || is_released.load(SeqCst));
            }
            // So that a pause which comes through another node still finds the poll under way.
            std::thread::sleep(Duration::from_millis(100));
            Reply::status(200)
        });
        job.site.job(&["schedule = 'manual'", FROM_FOLDER, &job.receiver.sink()]);
        job.site.put("in/a.csv", csv(1..=30));
        job
    }

    fn wait_for_the_eleventh(&self) {
        wait_until("the eleventh record", || self.is_waiting.load(SeqCst));
    }

    fn release(&self) {
        self.is_released.store(true, SeqCst);
    }

    fn wait_for_all(&self, daemon: &Daemon) {
        wait_until("the rest", || {
            let job = daemon.job("job");
            job["delivered"] == 30 && job["state"] == "idle"
        });
    }
}

#[test]
fn a_pause_during_a_manual_poll_says_that_work_is_left_and_a_resume_finishes_it() {
    let job = SlowJob::new(Site::new());
    let daemon = job.site.daemon();
    let browser = signed_in(&daemon);
    browser.click("#trigger");
    job.wait_for_the_eleventh();
    assert_eq!(browser.evaluate("document.getElementById('trigger').ariaDisabled"), "true");
    browser.click("#pause");
    browser.wait_for_text("#trouble", "work may be left");
    job.release();
    browser.wait_for_text("#pause[aria-disabled=false]", "Resume");
    browser.wait_for_text("#summary", "1 needs attention");
    browser.click("#pause");
    job.wait_for_all(&daemon);
    browser.wait_for_text("#summary", "all is well");
    assert_eq!(ids(&job.receiver.records()), (1..=30).collect::<Vec<_>>());

    // A poll that has reached its end leaves none owed.
    daemon.post("/v1/jobs/job/pause");
    assert_eq!(daemon.job("job")["notices"], serde_json::json!([]));
}

#[test]
fn a_manual_poll_goes_on_after_a_crash_and_on_another_node() {
    let database = Database::postgres();
    for site in [Site::new(), Site::new().with_env("TIDEPOLL_STATE", &database.url)] {
        let (is_clustered, job) = (site.env.contains_key("TIDEPOLL_STATE"), SlowJob::new(site));
        let mut first = job.site.daemon();
        first.post("/v1/jobs/job/trigger");
        job.wait_for_the_eleventh();
        if is_clustered {
            first.signal(rustix::process::Signal::TERM);
            job.release();
            first.wait();
        } else {
            first.kill();
            job.release();
        }
        job.wait_for_all(&job.site.daemon());
    }
}

#[test]
fn a_run_once_pays_the_poll_that_was_owed() {
    let job = SlowJob::new(Site::new());
    let mut daemon = job.site.daemon();
    daemon.post("/v1/jobs/job/trigger");
    job.wait_for_the_eleventh();
    daemon.kill();
    job.release();
    let says_so = || {
        job.site.run(&["pause", "job"]);
        let status = job.site.run(&["status"]).stdout;
        job.site.run(&["resume", "job"]);
        status.contains("work may be left")
    };
    assert!(says_so());
    job.site.once();
    assert!(!says_so());
}

#[test]
fn a_poll_that_is_stopped_with_its_last_record_in_flight_is_not_made_again() {
    let all_files = format!("{FROM_FOLDER}watermark = 'none'");
    let grouped = format!("{all_files}\n[[transform]]\ntype = 'group'\nby = 'id'");
    for source in ["[source]\ntype = 'tick'".to_owned(), all_files, grouped] {
        let (site, receiver) = (Site::new(), Receiver::start());
        let (is_waiting, is_released) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        let (waits, may_go) = (Arc::clone(&is_waiting), Arc::clone(&is_released));
        receiver.answer(move |_| {
            waits.store(true, SeqCst);
            wait_until("the test to let the record go", || may_go.load(SeqCst));
            Reply::status(200)
        });
        site.job(&["schedule = 'manual'", &source, &receiver.sink()]);
        site.put("in/a.csv", csv([1]));
        let daemon = site.daemon();
        daemon.post("/v1/jobs/job/trigger");
        wait_until("the record", || is_waiting.load(SeqCst));
        let _pause = site.spawn(&["pause", "job"]);
        wait_until("the pause", || daemon.job("job")["state"] == "paused");
        is_released.store(true, SeqCst);
        wait_until("no poll to be owed", || daemon.job("job")["notices"] == serde_json::json!([]));
        daemon.post("/v1/jobs/job/resume");
        assert_eq!((daemon.job("job")["state"].as_str(), receiver.records().len()), (Some("idle"), 1));
    }
}
