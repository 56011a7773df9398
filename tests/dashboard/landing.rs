//! Live, the rate and the notice speak only of what has landed, and a delete is shown as one.

use super::{QUICKLY, signed_in};
use crate::support::*;

const RETRY_SOON: &str = "retry = { backoff = '20ms', max_backoff = '50ms' }";
const CAST: &str = "[[transform]]\ntype = 'fields'\ncast = { id = 'int' }";

/// Returns once the job has tried again several times, and the page has been refreshed after that.
fn wait_for_retries(daemon: &Daemon, browser: &Browser) {
    let failed = || daemon.job("job")["failed_polls"].as_u64().unwrap();
    let before = failed();
    wait_until("more tries", || failed() > before + 3);
    let refreshes = || {
        let asked = "performance.getEntriesByType('resource').filter((e) => e.name.endsWith('/v1/jobs')).length";
        browser.evaluate(asked).as_u64().unwrap()
    };
    let before = refreshes();
    wait_until("two refreshes", || refreshes() > before + 1);
}

fn assert_nothing_is_shown(daemon: &Daemon, browser: &Browser) {
    wait_for_retries(daemon, browser);
    assert_eq!(browser.texts("#live li"), [""; 0]);
    browser.wait_for_text("#rate-note", "0 now, 0 at most");
    assert!(!browser.texts("#trouble").concat().contains("is delivered"));
}

#[test]
fn a_file_that_is_held_back_shows_in_live_only_when_it_lands() {
    let site = Site::new();
    site.job(&[QUICKLY, RETRY_SOON, FROM_FOLDER, CAST, TO_FOLDER, "whole = true"]);
    let daemon = site.daemon();
    let browser = signed_in(&daemon);
    site.put("in/a.csv", "id\n1\n2\nx\n");
    browser.wait_for_text("#trouble", "nothing of it has landed");
    assert_nothing_is_shown(&daemon, &browser);

    site.put("in/a.csv", "id\n1\n2\n33\n");
    browser.wait_for_text("#live li:first-child", "33");
    assert_eq!(browser.texts("#live code"), ["{\"id\":33}", "{\"id\":2}", "{\"id\":1}"]);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_file_sink_that_fails_shows_nothing_in_live() {
    let site = Site::new();
    let command = format!("encode_command = ['cat', '-', '{}']", site.dir.join("trailer").display());
    site.job(&[QUICKLY, RETRY_SOON, FROM_FOLDER, TO_FOLDER, &command]);
    let daemon = site.daemon();
    let browser = signed_in(&daemon);
    site.put("in/a.csv", csv(1..=2));
    browser.wait_for_text("#trouble", "nothing has landed");
    assert_nothing_is_shown(&daemon, &browser);

    site.put("trailer", "");
    browser.wait_for_text("#live li:first-child", "name 2");
    assert_eq!((browser.texts("#live li").len(), site.ids()), (2, vec![1, 2]));
}

#[test]
fn the_advice_for_a_bad_record_claims_no_delivery_that_has_not_happened() {
    let ragged = "id,name\n1,a\n2,b,c\n";
    let site = Site::new();
    site.job(&[FROM_FOLDER, "atomic = true", TO_FOLDER]);
    site.put("in/a.csv", ragged);
    let held = site.try_run(&["run", "--once"]).exits(1).says("nothing new has landed");
    assert!(!held.stderr.contains("is delivered"), "{}", held.stderr);

    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(503));
    site.job(&["retry = { attempts = 1 }", FROM_FOLDER, &receiver.sink()]);
    site.put("in/a.csv", ragged);
    let both = site.try_run(&["run", "--once"]).exits(1).says("line 3").says("fails too");
    assert!(!both.stderr.contains("is delivered"), "{}", both.stderr);
}

#[test]
fn a_delete_of_a_postgresql_mirror_is_marked_wherever_it_is_shown() {
    let (site, from, to) = (Site::new(), Database::postgres(), Database::postgres());
    from.sql("create table t(id int primary key, v text); insert into t select generate_series(1, 9), 'v'");
    site.job(&[
        "schedule = 'manual'\ntrace = 'id'\non_error = 'dead-letter'",
        &format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\ncompare = '1h'", from.url),
        &format!("[sink]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nmode = 'mirror'", to.url),
    ]);
    let daemon = site.daemon();
    site.run(&["trigger", "job", "--wait"]);
    to.sql("create table child(id int references t); insert into child values (5)");
    let browser = signed_in(&daemon);
    from.sql("delete from t where id in (3, 5); insert into t values (10, 'new')");
    site.run(&["trigger", "job", "--wait"]);

    browser.wait_for_text("#live li:has(.badge)", "{\"id\":3,\"_deleted\":true}");
    browser.wait_for_text("#live li:not(:has(.badge))", "new");
    assert_eq!(browser.texts("#live .badge"), ["delete"], "the delete that was refused has not landed");
    browser.wait_for_text("#letters li .badge", "delete");
    browser.wait_for_text("#past li:first-child .badge", "2 deletes");
    assert!(browser.texts("#past button").is_empty(), "a poll of a table is nothing that `redeliver` takes");
    browser.click("#trace-value");
    browser.press(&format!("3{ENTER}"));
    browser.wait_for_text("#trace-result .badge", "delete");
    assert_eq!(browser.texts("#trace-result .badge"), ["delivered", "delivered", "delete"]);
    assert_eq!(browser.errors(), [""; 0]);

    let says = |arguments: &[&str], text: &str| assert_eq!(site.run(arguments).stdout.matches(text).count(), 1);
    says(&["history"], "(2 deletes)");
    says(&["trace", "5"], "dead-letter (a delete)");
    says(&["dead-letters", "list", "job"], "(a delete)");
}

#[test]
fn a_delete_that_a_transform_makes_is_marked_once_for_a_sink_that_cannot_delete() {
    let delete = "type = 'delete'\nexpr = '.gone'";
    for (shared, own) in
        [(format!("[[transform]]\n{delete}"), String::new()), (String::new(), format!("[[sink.transform]]\n{delete}"))]
    {
        let site = Site::new();
        site.job(&["trace = 'id'", FROM_FOLDER, &shared, TO_FOLDER, &own]);
        site.put("in/a.jsonl", "{\"id\":1,\"gone\":false}\n{\"id\":2,\"gone\":true}\n{\"id\":3,\"gone\":false}\n");
        site.once();
        let first = |arguments: &[&str]| json_lines(&site.run(arguments).stdout).remove(0);
        let line = first(&["history", "--json"]);
        assert_eq!([&line["records"], &line["deletes"]], [3, 1]);
        assert_eq!(["1", "2", "3"].map(|id| first(&["trace", id, "--json"])["deleted"] == true), [false, true, false]);
    }
}
