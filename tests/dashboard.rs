//! The dashboard in a real browser.

mod audits;
mod finding;
mod landing;
mod letters;
mod past;
mod pausing;
mod queries;
mod roles;
mod truth;

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";
const QUICKLY: &str = "schedule = \"50ms\"";

fn signed_in(daemon: &Daemon) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}/#token={TOKEN}", daemon.url));
    browser.wait_for_text("#live-note", "A sample");
    browser
}

/// Follows a link to one job, as whoever has `token`.
fn opened(url: &str, token: &str, job: &str) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{url}/#token={token}&job={job}"));
    browser.wait_for_text("#me", "Signed in");
    browser
}

#[test]
fn the_page_needs_no_token_and_may_load_only_its_own_files() {
    let site = Site::new();
    site.named_job("payroll", &[FROM_FOLDER, TO_FOLDER]);
    let page = site.daemon().request("GET", "/", &[], "");
    assert_eq!(page.status, 200);
    assert!(!page.body.contains("payroll"));
    let policy = &page.headers["content-security-policy"];
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
}

#[test]
fn signing_in_watching_records_and_resetting_work_by_keyboard_in_a_browser() {
    let site = Site::new();
    site.job(&[QUICKLY, FROM_FOLDER, "watermark = \"name\"", TO_FOLDER]);
    let daemon = site.daemon();
    let browser = Browser::start();

    browser.open(&daemon.url);
    browser.wait_for_text("#sign-in", "API token");
    browser.press(&format!("wrong{ENTER}"));
    browser.wait_for_text("#sign-in-error", "does not accept");
    assert!(browser.texts("#jobs").is_empty());
    browser.errors();
    browser.press(&format!("{TOKEN}{ENTER}"));
    browser.wait_for_text("#jobs", "job");

    browser.wait_for_text("#live-note", "A sample");
    site.put("in/a.jsonl", format!("{{\"id\":9007199254740993,\"note\":\"{MARKUP}\"}}\n"));
    browser.wait_for_text("#live li", &format!("9007199254740993,\"note\":\"{MARKUP}"));
    assert_eq!(browser.evaluate("document.querySelectorAll('#live img, #live b').length"), 0);

    let mut files = 0;
    wait_until("the live window to fill", || {
        files += 1;
        site.put(format!("in/b{files:05}.csv"), csv(1..=100));
        browser.texts("#live li").len() >= 30
    });
    site.put("in/c.csv", csv([7]));
    browser.wait_for_text("#jobs", "c.csv");
    assert_eq!(browser.texts("#live li").len(), 30);

    let before = site.ids().len();
    wait_until("the focus to reach the reset form", || {
        browser.press(TAB);
        browser.evaluate("document.activeElement.id") == "reset-to"
    });
    assert!(browser.texts("#reset-confirm").is_empty());
    browser.press(&format!("b{files:05}.csv{ENTER}"));
    browser.wait_for_text("#reset-result", "1 file would be delivered");
    assert_eq!(daemon.get("/v1/jobs/job/watermark/history").json()["resets"], serde_json::json!([]));
    browser.press(&format!("{TAB}{TAB}{ENTER}"));
    browser.wait_for_text("#history", "c.csv → b");
    wait_until("the last file to arrive again", || site.ids().len() > before);
    assert_eq!(site.ids()[before..], [7]);

    browser.press(ENTER);
    browser.wait_for_text("#reset-confirm", "Reset job to");
    browser.press("x");
    assert!(browser.texts("#reset-confirm").is_empty(), "another value needs its own dry run");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_link_signs_in_and_a_dead_letter_is_replayed_in_a_browser() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(422).with_body(MARKUP));
    site.job(&[QUICKLY, "on_error = \"dead-letter\"\nretry = { attempts = 1 }", FROM_FOLDER, &receiver.sink()]);
    site.put("in/a.jsonl", "{\"id\":9007199254740993,\"price\":1.50}\n");
    let mut daemon = site.daemon();
    let browser = signed_in(&daemon);
    assert_eq!(browser.evaluate("location.hash"), "");

    browser.wait_for_text("#letters li", "{\"id\":9007199254740993,\"price\":1.50}");
    browser.wait_for_text("#summary", "1 needs attention");
    assert_eq!(browser.evaluate("document.querySelectorAll('#letters img').length"), 0);
    receiver.answer(|_| Reply::status(200));
    browser.click("#letters li button");
    browser.wait_for_text("#letters-note", "None");
    wait_until("the replay", || ids(&receiver.records()) == [9_007_199_254_740_993]);

    browser.click("#explain-item");
    browser.press(&format!("a.jsonl{ENTER}"));
    browser.wait_for_text("#explain-result .badge", "delivered");
    browser.click("#pause");
    browser.wait_for_text("#job-state", "paused");
    assert_eq!(browser.errors(), [""; 0]);

    browser.click("#sign-out");
    browser.wait_for_text("#sign-in", "API token");
    assert_eq!(browser.evaluate("sessionStorage.length"), 0);

    browser.press(&format!("{TOKEN}{ENTER}"));
    browser.wait_for_text("#jobs", "paused");
    daemon.kill();
    browser.wait_for_text("#connection", "does not answer");
}

#[test]
fn a_family_is_one_row_that_opens_and_trouble_comes_first() {
    let site = Site::new();
    let members: Vec<_> = (0..60).map(|n| format!("{{ name = 'partner-with-a-long-name-{n:02}' }}")).collect();
    let source = "[source]\ntype = 'file'\npath = 'in/${each.name}'\nsettle = '0s'";
    site.named_job(
        "drops",
        &[
            &format!("schedule = '1h'\neach = [{}]", members.join(",")),
            source,
            TO_FOLDER,
            "file_name = '${each.name}-{seq}.jsonl'",
        ],
    );
    (0..60).for_each(|n| {
        site.put(format!("in/partner-with-a-long-name-{n:02}/a.csv"), if n == 57 { "id\n1,2\n" } else { "id\n1\n" })
    });
    site.named_job("a-queue", &["[source]\ntype = 'queue'\nqueue = 'q'\n[sink]\ntype = 'stdout'"]);
    site.named_job("a-hook", &["[source]\ntype = 'webhook'\ntoken = 't'\n[sink]\ntype = 'stdout'"]);
    let daemon = site.daemon();
    wait_until("the block", || daemon.job("drops.partner-with-a-long-name-57")["state"] == "blocked");
    let browser = signed_in(&daemon);
    assert_eq!(browser.texts("#jobs a"), ["drops", "a-hook", "a-queue"]);
    browser.click("#jobs .family a");
    assert_eq!(browser.texts("#jobs a")[1], "drops.partner-with-a-long-name-57");
    assert_eq!(browser.evaluate("document.querySelectorAll('#jobs a[tabindex=\"0\"]').length"), 1);
    browser.evaluate("document.body.style.width = '960px'");
    assert_eq!(
        browser.evaluate("[...document.querySelectorAll('#jobs tbody th')].some((e) => e.scrollWidth > e.clientWidth)"),
        false
    );
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn dead_letters_are_searched_and_paged_and_a_replay_is_followed() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(422));
    site.job(&[
        QUICKLY,
        "on_error = 'dead-letter'\nordering_key = 'id'\nretry = { attempts = 1 }",
        FROM_FOLDER,
        &receiver.sink(),
    ]);
    site.put("in/a.csv", format!("{}1,parked\n46,{}the end\n", csv(1..=45), "x".repeat(3000)));
    let mut daemon = site.daemon();
    wait_until("the dead letters", || daemon.job("job")["dead_letters"] == 46);
    let browser = signed_in(&daemon);
    browser.wait_for_text("#letters li:first-child", "xthe end");
    browser.wait_for_text("#trouble", "parked behind a dead letter");
    browser.click("#letters-older");
    browser.wait_for_text("#letters li:first-child", "name 26");
    browser.click("#letters-search");
    browser.press("NAME 7");
    wait_until("the search", || browser.texts("#letters li").len() == 1);
    let id = browser.texts("#letters li b");
    browser.click("#pause");
    browser.wait_for_text("#summary", "1 paused");
    browser.click("#letters li button");
    browser.wait_for_text("#letters-waiting", "resumed");
    browser.click("#pause");
    wait_until("its return under a new id", || browser.texts("#letters li b").iter().any(|now| *now != id[0]));
    daemon.kill();
    browser.wait_for_text("#summary", "does not answer");
}

#[test]
fn poll_now_is_one_request_and_its_result_goes_with_the_trouble() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key); insert into t values (1)");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", database.url);
    site.job(&[
        "schedule = 'manual'\nretry = { max_backoff = '200ms' }",
        &source,
        "[sink]\ntype = 'sql'",
        &format!("url = '{}'\ntable = 'copy'", database.url),
    ]);
    let site = site.with_env("TIDEPOLL_STATE", &database.url);
    let daemon = site.daemon();
    wait_until("the lease", || daemon.job("job")["state"] != "standby");
    let browser = signed_in(&daemon);
    browser.click("#trigger");
    browser.wait_for_text("#action-result", "failed");
    database.sql("create table copy(id int)");
    wait_until("the error to go", || browser.texts("#action-result, #trouble").concat().is_empty());

    let mut holder = database.session();
    holder.sql("begin; lock table copy");
    database.sql("insert into t values (2)");
    (0..5).for_each(|_| browser.click("#trigger"));
    holder.sql("commit");
    browser.wait_for_text("#action-result", "The poll delivered 1 record");
    assert_eq!(
        browser.evaluate("performance.getEntriesByType('resource').filter((e) => e.name.includes('trigger')).length"),
        2
    );

    browser.click("#reset-to");
    browser.press(&format!("999{ENTER}"));
    browser.wait_for_text("#reset-result", "will be skipped");
}

#[test]
fn history_is_paged_a_record_is_traced_and_a_file_delivered_again() {
    let site = Site::new();
    site.job(&[QUICKLY, "trace = 'id'", FROM_FOLDER, TO_FOLDER]);
    (1..=60).for_each(|id| site.put(format!("in/{id:02}.csv"), csv([id])));
    let daemon = site.daemon();
    wait_until("the files", || daemon.job("job")["delivered"] == 60);
    let browser = signed_in(&daemon);
    browser.wait_for_text("#past li:first-child", "60.csv");
    browser.click("#past-older");
    browser.wait_for_text("#past li:first-child", "10.csv");
    browser.click("#trace-value");
    browser.press(&format!("7{ENTER}"));
    browser.wait_for_text("#trace-result", "07.csv, line 2");
    browser.evaluate("void (window.confirm = () => true)");
    browser.click("#redeliver-item");
    browser.press(&format!("07.csv{ENTER}"));
    wait_until("the second delivery", || site.ids().len() == 61);
    assert_eq!(browser.errors(), [""; 0]);
}
