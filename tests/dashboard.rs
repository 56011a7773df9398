//! The dashboard in a real browser.

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";
const QUICKLY: &str = "schedule = \"50ms\"";

fn signed_in(daemon: &Daemon) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}/#token={TOKEN}", daemon.url));
    browser.wait_for_text("#live-note", "A sample");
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
