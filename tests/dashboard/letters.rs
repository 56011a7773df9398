//! Many dead letters: searching, counting, and acting on exactly those that were counted.

use super::{QUICKLY, signed_in};
use crate::support::*;

const CAST: &str = "[[transform]]\ntype = 'fields'\ncast = { qty = 'int' }";

/// Rows that all become dead letters. One in ten is from Oslo, and the others are from Rome.
fn bad_rows(ids: std::ops::RangeInclusive<u32>) -> String {
    let row = |id: u32| format!("{id},x,{}\n", if id.is_multiple_of(10) { "Oslo" } else { "Rome" });
    "id,qty,city\n".to_owned() + &ids.map(row).collect::<String>()
}

fn site_with(letters: u32) -> Site {
    let site = Site::new();
    site.job(&[QUICKLY, "on_error = 'dead-letter'", FROM_FOLDER, CAST, TO_FOLDER]);
    site.put("in/a.csv", bad_rows(1..=letters));
    site.try_run(&["run", "--once"]);
    site
}

fn listed(site: &Site, search: &str) -> usize {
    site.run(&["dead-letters", "list", "job", "--json", "--search", search]).stdout.lines().count()
}

#[test]
fn a_search_counts_its_matches_stays_fresh_and_replays_or_discards_them_together() {
    let site = site_with(1300);
    let daemon = site.daemon();
    let browser = signed_in(&daemon);
    browser.wait_for_text("#replay-all", "Replay all 1,300");
    browser.click("#letters-search");
    browser.press(" oslo ");
    browser.wait_for_text("#letters-note", "130 dead letters with “oslo”");

    site.put("in/b.csv", bad_rows(1301..=1310));
    browser.wait_for_text("#replay-all", "Replay 131 found");
    browser.wait_for_text("#letters li:first-child", "b.csv");
    // It fails again, which changes its id and no count.
    let newest = browser.texts("#letters li:first-child b").concat();
    site.run(&["dead-letters", "replay", "job", newest.trim().trim_start_matches('#')]);
    wait_until("its new id", || {
        let first = browser.texts("#letters li:first-child").concat();
        first.contains("b.csv") && !first.starts_with(newest.trim())
    });

    browser.wait_for_text("#discard-all", "Discard 131 found");
    browser.evaluate("void (window.confirm = (text) => (window.asked = text))");
    browser.click("#discard-all");
    browser.wait_for_text("#letters-result", "Discarded 131 dead letters");
    browser.wait_for_text("#letters-note", "None matches");
    assert!(browser.evaluate("window.asked").as_str().unwrap().contains("131 dead letters with “oslo”"));
    assert_eq!(daemon.job("job")["dead_letters"], 1179);

    site.run(&["pause", "job"]);
    browser.evaluate("void (document.getElementById('letters-search').value = '')");
    browser.click("#letters-search");
    browser.press("a.csv");
    browser.wait_for_text("#replay-all", "Replay 1,170 found");
    browser.click("#replay-all");
    browser.wait_for_text("#letters-result", "Queued 1,170 dead letters");
    assert_eq!((listed(&site, "a.csv"), listed(&site, "b.csv")), (0, 9));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_double_click_replays_one_letter_and_turns_one_page() {
    let site = site_with(70);
    let daemon = site.daemon();
    site.run(&["pause", "job"]);
    let browser = signed_in(&daemon);
    browser.wait_for_text("#letters li:first-child", "line 71");
    browser.double_click("#letters li button");
    browser.wait_for_text("#letters-result", "Queued 1 dead letter");
    browser.wait_for_text("#letters li:first-child", "line 70");
    browser.double_click("#letters-older");
    browser.wait_for_text("#letters-note", "Page 2");
    browser.click("#letters-newer");
    browser.wait_for_text("#letters-note", "69 dead letters. Page 1");
    assert_eq!(daemon.job("job")["dead_letters"], 69);
}

#[test]
fn a_selection_takes_no_letter_that_was_not_counted() {
    let site = site_with(30);
    let daemon = site.daemon();
    let count = || daemon.get("/v1/jobs/job/dead-letters/count?search=oslo").json();
    let discard = |search: &str, counted: &serde_json::Value| {
        let selection = counted["selection"].as_str().unwrap();
        daemon.post(&format!("/v1/jobs/job/dead-letters/discard?search={search}&selection={selection}"))
    };
    let (three, none) = (count(), daemon.get("/v1/jobs/job/dead-letters/count?search=b.csv").json());
    assert_eq!([&three["count"], &none["count"]], [3, 0]);
    site.put("in/b.csv", bad_rows(31..=50));
    wait_until("more dead letters", || daemon.job("job")["dead_letters"] == 50);

    assert_eq!(discard("rome", &three).status, 409);
    assert_eq!(discard("b.csv", &none).json()["count"], 0);
    let five = count();
    assert_eq!(discard("oslo", &three).json()["count"], 3);
    assert_eq!(discard("oslo", &five).status, 409);
    assert_eq!(daemon.post("/v1/jobs/job/dead-letters/discard?id=1&search=rome").status, 400);
    assert_eq!((listed(&site, "oslo"), listed(&site, "ROME")), (2, 45));
}

#[test]
fn the_command_line_searches_more_than_a_page_and_refuses_an_empty_search() {
    let site = site_with(1300);
    assert_eq!(listed(&site, "rome"), 1170);
    site.try_run(&["dead-letters", "discard", "job", "--search", ""]).exits(2);
    site.run(&["dead-letters", "discard", "job", "--search", "nowhere"]);
    site.run(&["dead-letters", "discard", "job", "--search", "rome"]);
    assert_eq!(site.dead_letters("job").len(), 130);
}
