//! Finding a job and what is wrong with it: the filter, links, a narrow window, and the facts of windows.

use super::*;

#[test]
fn a_late_job_is_found_and_a_job_that_is_gone_is_said_to_be_gone() {
    let site = Site::new();
    site.named_job("orders", &[QUICKLY, "expect = { every = '1s' }", FROM_FOLDER, TO_FOLDER]);
    site.named_job("hook", &["[source]\ntype = 'webhook'\ntoken = 't'\n[sink]\ntype = 'stdout'"]);
    let daemon = site.daemon();
    let browser = opened(&daemon.url, TOKEN, "payroll");
    browser.wait_for_text("#gone", "There is no job “payroll”");
    assert!(browser.texts("#detail").is_empty());

    browser.wait_for_text("#jobs .badge", "late");
    browser.press("/late");
    assert_eq!(browser.texts("#jobs a"), ["orders"]);
    daemon.post("/v1/jobs/orders/pause");
    browser.wait_for_text("#jobs .badge", "paused");
    assert_eq!(browser.texts("#jobs a"), ["orders"], "a paused job is late all the same");

    browser.click("#jobs a");
    browser.wait_for_text("#job-name", "orders");
    assert!(browser.texts("#gone").is_empty());
    std::fs::remove_file(site.dir.join("orders.toml")).unwrap();
    daemon.post("/v1/reload");
    browser.wait_for_text("#gone", "There is no job “orders”");
}

#[test]
fn the_reason_for_trouble_is_in_view_at_768_px_and_a_reset_is_trimmed() {
    let site = Site::new();
    let name = "invoices-of-a-partner-with-a-rather-long-name";
    site.named_job(name, &[QUICKLY, FROM_FOLDER, "watermark = 'name'", TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    site.put(format!("in/{}.csv", "the-export-of-the-third-of-march-".repeat(4)), "id\n1,2\n");
    let daemon = site.daemon();
    let browser = signed_in(&daemon);
    browser.resize(768, 1000);
    browser.wait_for_text("#jobs .reason", "but the header has 1");
    let is_cut = "(e) => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight + 1";
    let cut = format!("[...document.querySelectorAll('.scroll, .reason')].filter({is_cut}).map((e) => e.className)");
    assert_eq!(browser.evaluate(&cut), serde_json::json!([]));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth && innerWidth <= 768"), true);

    browser.click("#reset-to");
    browser.press(&format!("start {ENTER}"));
    browser.wait_for_text("#reset-result", "2 files would be delivered");
    browser.click("#reset-confirm");
    browser.wait_for_text("#reset-result", "was reset");
    assert_eq!(daemon.get(&format!("/v1/jobs/{name}/watermark/history")).json()["resets"][0]["asked"], "start");
}

#[test]
fn windows_and_joins_show_their_frontiers_and_what_is_open() {
    let site = Site::new();
    let sql = |query: &str| format!("[[transform]]\ntype = 'sql'\nevent_time = 'at'\nquery = \"{query}\"");
    let minutes = sql("SELECT STREAM COUNT(*) AS n FROM input GROUP BY FLOOR(ROWTIME TO MINUTE)");
    site.named_job("minutes", &[QUICKLY, FROM_FOLDER, &minutes, "lateness = '1m'", TO_FOLDER]);
    let join = sql("SELECT STREAM o.id FROM input AS o JOIN paid AS p \
         ON p.id = o.id AND p.ROWTIME BETWEEN o.ROWTIME AND o.ROWTIME + INTERVAL '1' HOUR");
    let paid = "[transform.sources.paid]\ntype = 'file'\npath = 'paid'\nsettle = '0s'\nevent_time = 'at'";
    site.named_job("joined", &[QUICKLY, FROM_FOLDER, &join, paid, "[[sink]]\ntype = 'stdout'"]);
    site.put("in/a.csv", "id,at\n1,2026-03-02T10:00:10Z\n2,2026-03-02T10:01:30Z\n");
    site.put("paid/a.csv", "id,at\n8,2026-03-02T10:00:40Z\n9,2026-03-02T10:00:45Z\n");
    let daemon = site.daemon();
    let browser = opened(&daemon.url, TOKEN, "minutes");
    browser.wait_for_text("#facts", "Frontier\n2026-03-02T10:00:30Z\nOpen windows\n2");
    browser.click("#jobs a[href='#job=joined']");
    browser
        .wait_for_text("#facts", "Frontier of paid\n2026-03-02T10:00:45Z\nFrontier of its input\n2026-03-02T10:01:30Z");
    browser.wait_for_text("#facts", "rows that wait in a join");
    assert_eq!(browser.errors(), [""; 0]);
}
