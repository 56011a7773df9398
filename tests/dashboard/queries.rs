//! The query form.

use super::*;

/// Pastes the query, and runs it.
fn ask(browser: &Browser, query: &str) {
    browser.evaluate(&format!("document.getElementById('query-text').value = {}", serde_json::json!(query)));
    browser.click("#query-run");
}

#[test]
fn a_query_keeps_its_lines_and_a_mistake_is_marked_at_its_place() {
    let site = Site::new();
    site.job(&[QUICKLY, FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv(1..=3));
    let daemon = site.daemon();
    let browser = signed_in(&daemon);
    browser.click("#query-text");
    browser.press(&format!("select sum(id) as total from job -- not all{ENTER}where id > 1"));
    browser.click("#query-run");
    browser.wait_for_text("#query-note", "has ended. 1 row.");
    assert_eq!(browser.texts("#query-rows li"), [r#"{"total":5}"#]);
    assert_eq!(browser.errors(), [""; 0]);

    ask(&browser, "\n  select id, -- 😀\n '😀', frob(id)\nfrom job");
    browser.wait_for_text("#query-mistake .bad", "no function FROB");
    assert_eq!(browser.texts("#query-mistake code"), [" '😀', frob(id)"]);
    assert_eq!(browser.texts("#query-mistake mark"), ["frob"]);
    let selected = "(({ value, selectionStart: a, selectionEnd: b }) => value.slice(a, b))(document.activeElement)";
    assert_eq!(browser.evaluate(selected), "frob");
    assert!(browser.texts("#query-rows li").is_empty());

    ask(&browser, "select stream id from jbo");
    browser.wait_for_text("#query-mistake", "did you mean");
}

#[test]
fn rows_that_are_cut_are_said_to_be_cut() {
    let site = Site::new();
    site.job(&[QUICKLY, FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", format!("{}151,{}\n", csv(1..=150), "x".repeat(3000)));
    let daemon = site.daemon();
    wait_until("the file", || daemon.job("job")["delivered"] == 151);
    let browser = signed_in(&daemon);
    ask(&browser, "select * from job order by id::integer desc");
    browser.wait_for_text("#query-note", "has ended. Only the first 100 of 151 rows");
    browser.wait_for_text("#query-rows li:first-child", "cut after");
    browser.wait_for_text("#query-rows li:last-child", "name 52");

    ask(&browser, "select stream name from job");
    browser.wait_for_text("#query-note", "is running. 0 rows");
    browser.wait_for_text("#query-run[aria-disabled=false]", "Run");
    site.put("in/b.csv", csv(201..=320));
    browser.wait_for_text("#query-note", "Only the newest 100 of 120 rows");
    browser.wait_for_text("#query-rows li:first-child", "name 320");
    browser.click("#query-stop");
    browser.wait_for_text("#query-note", "was stopped");
    assert_eq!(browser.errors(), [""; 0]);
}
