//! Trace, and a day in History.

use serde_json::{Value, json};

use super::{QUICKLY, opened, signed_in};
use crate::support::*;

const CAST: &str = "[[transform]]\ntype = 'fields'\ncast = { qty = 'int' }";

fn trace(browser: &Browser, value: &str) {
    browser.evaluate("void (document.getElementById('trace-value').value = '')");
    browser.click("#trace-value");
    browser.press(&format!("{value}{ENTER}"));
}

/// The outcome and the line of each time that a record with this value was read.
fn outcomes(site: &Site, value: &str) -> Value {
    let found = json_lines(&site.run(&["trace", value, "--json"]).stdout);
    found.iter().map(|traced| json!([traced["outcome"], traced["line"]])).collect()
}

#[test]
fn a_trace_finds_a_value_with_spaces_that_of_another_member_and_the_one_that_blocks() {
    let site = Site::new();
    site.named_job(
        "shops",
        &[
            QUICKLY,
            "trace = 'id'\neach = [{ name = 'north' }, { name = 'south' }]\nretry = { max_backoff = '100ms' }",
            "[source]\ntype = 'file'\npath = 'in/${each.name}'\nsettle = '0s'",
            CAST,
            TO_FOLDER,
            "file_name = '${each.name}-{seq}.jsonl'",
        ],
    );
    site.put("in/north/n.csv", "id,qty\nA1,1\n\" A2 \",2\nA3,three\n");
    site.put("in/south/s.csv", "id,qty\nB1,1\n");
    let daemon = site.daemon();
    wait_until("both members", || {
        daemon.job("shops.north")["state"] == "blocked" && daemon.job("shops.south")["delivered"] == 1
    });
    let browser = opened(&daemon.url, TOKEN, "shops.north");
    for (value, found) in [(" A1 ", "n.csv, line 2"), ("A2", "n.csv, line 3"), ("B1", "shops.south s.csv, line 2")] {
        trace(&browser, value);
        browser.wait_for_text("#trace-result", found);
    }
    trace(&browser, "A3");
    browser.wait_for_text("#trace-result", "blocked shops.north n.csv, line 4");

    site.put("in/north/n.csv", "id,qty\nA1,1\n\" A2 \",2\nA3,3\n");
    wait_until("the block to go", || outcomes(&site, "A3") == json!([["delivered", 4]]));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_record_that_blocks_is_traced_wherever_it_is_stopped() {
    let site = Site::new();
    site.job(&["trace = 'id'", FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", "id,qty\nA1,1\nA2,2,too many\n");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(outcomes(&site, "A2"), json!([["blocked", 3]]));
    site.put("in/a.csv", "id,qty\nA1,1\nA9,2,too many\n");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!([outcomes(&site, "A2"), outcomes(&site, "A9")], [json!([]), json!([["blocked", 3]])]);

    // Each ordering key has its own, and the sink's name stands before the error of one of several sinks.
    for (keys, held) in [("", json!([])), ("ordering_key = 'id'", json!([["retrying", 4]]))] {
        let (site, receiver) = (Site::new(), Receiver::start());
        receiver.answer(|request| match request.json()["id"].as_str() {
            Some("2") => Reply::status(422),
            Some("3") => Reply::status(503),
            _ => Reply::status(200),
        });
        site.job(&["trace = 'id'\nretry = { attempts = 1 }", keys, FROM_FOLDER, &receiver.sink(), TO_FOLDER]);
        site.put("in/a.csv", csv(1..=3));
        site.try_run(&["run", "--once"]).exits(1);
        assert_eq!([outcomes(&site, "2"), outcomes(&site, "3")], [json!([["blocked", 3]]), held]);
    }
}

#[test]
fn a_blocking_record_is_not_found_by_a_value_that_is_masked() {
    for row in ["41112222,x", "41112222,1,too many"] {
        let site = Site::new();
        site.job(&["trace = 'card'", FROM_FOLDER, CAST, "mask = { card = 'last4' }", TO_FOLDER]);
        site.put("in/a.csv", format!("card,qty\n{row}\n"));
        site.try_run(&["run", "--once"]).exits(1).says("line 2");
        assert_eq!(outcomes(&site, "41112222"), json!([]));
    }
}

#[test]
fn history_shows_a_day_redelivers_a_line_and_keeps_nothing_that_it_cannot_fetch() {
    let site = Site::new();
    site.job(&[QUICKLY, FROM_FOLDER, TO_FOLDER]);
    site.named_job("other", &["[source]\ntype = 'queue'\nqueue = 'q'\n[sink]\ntype = 'stdout'"]);
    (1..=110).for_each(|id| site.put(format!("in/{id:03}.csv"), csv([id])));
    let mut daemon = site.daemon();
    wait_until("the files", || daemon.job("job")["delivered"] == 110);
    let browser = signed_in(&daemon);
    browser.wait_for_text("#past li:first-child", "110.csv");
    browser.double_click("#past-older");
    browser.wait_for_text("#past li:first-child", "060.csv");
    browser.evaluate("void (window.confirm = () => true)");
    browser.double_click("#past li:first-child button");
    browser.wait_for_text("#past-result", "Queued 1 record of 060.csv");
    wait_until("the second delivery", || daemon.job("job")["delivered"] == 111);
    assert_eq!(site.ids()[110..], [60]);

    // The day of the last line by the browser's clock, and so many days after it.
    let last = daemon.get("/v1/history?job=job&newest=true&limit=1").json()[0]["at"].take();
    let choose = |days: i32| {
        browser.evaluate(&format!(
            "((input, day) => {{ day.setDate(day.getDate() + {days}); input.value = day.toLocaleDateString('sv'); \
             input.dispatchEvent(new Event('change')) }})(document.getElementById('past-day'), new Date({last}))"
        ))
    };
    for days in [-2, 1] {
        choose(days);
        browser.wait_for_text("#past-note", "Nothing was read on that day");
        choose(0);
        browser.wait_for_text("#past li:first-child", "060.csv");
    }
    assert_eq!(browser.errors(), [""; 0]);

    daemon.kill();
    browser.wait_for_text("#connection", "does not answer");
    browser.evaluate("void (location.hash = 'job=other')");
    browser.wait_for_text("#past-note", "does not answer");
    browser.wait_for_text("#letters-note", "does not answer");
    assert_eq!((browser.texts("#job-name"), browser.texts("#past li").len()), (vec!["other".to_owned()], 0));
}

#[test]
fn a_line_of_a_joined_source_names_that_source_for_redeliver() {
    let site = Site::new();
    let join = "[[transform]]\ntype = 'sql'\nevent_time = 'at'\nquery = \"SELECT STREAM o.id FROM input AS o JOIN paid AS p \
                ON p.id = o.id AND p.ROWTIME BETWEEN o.ROWTIME AND o.ROWTIME + INTERVAL '1' HOUR\"";
    let paid = "[transform.sources.paid]\ntype = 'file'\npath = 'paid'\nsettle = '0s'\nevent_time = 'at'";
    site.job(&[FROM_FOLDER, join, paid, TO_FOLDER]);
    for file in ["in/a.csv", "paid/a.csv"] {
        site.put(file, "id,at\n1,2026-03-02T10:00:00Z\n");
    }
    site.once();
    let lines = json_lines(&site.run(&["history", "--json"]).stdout);
    let items: Value = lines.iter().take(2).map(|line| json!([line["item"], line["source"]])).collect();
    assert_eq!(items, json!([["a.csv", null], ["a.csv", "paid"]]));
}
