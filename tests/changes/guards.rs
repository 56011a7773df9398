//! Jobs that `check` refuses, and snapshots that are not believed.

use super::*;

#[test]
fn check_names_what_keeps_whole_sets_from_changes_or_deletes_from_a_sink() {
    let site = Site::new();
    let (table, api) = (
        "[source]\ntype = 'sql'\nurl = 'sqlite:a.db'\ntable = 't'",
        "[source]\ntype = 'http'\nurl = 'http://127.0.0.1:1/'",
    );
    let copy = "[[sink]]\ntype = 'sql'\nurl = 'sqlite:b.db'\ntable = 't'";
    let (dedupe, group) = ("[[transform]]\ntype = 'dedupe'\nkey = 'id'", "[[transform]]\ntype = 'group'\nby = ['id']");
    let filter = |expr: &str| format!("[[transform]]\ntype = 'filter'\nexpr = '{expr}'");
    let refused: [(&[&str], &str); 12] = [
        (&[table, "watermark = 'id'", CHANGES, TO_FOLDER], "because of `watermark`"),
        (&[table, "watermark = 'none'\ncompare = '1h'", CHANGES, TO_FOLDER], "because of `compare`"),
        (&[api, "key = 'id'", CHANGES, TO_FOLDER], "because of `key`"),
        (&[FROM_FOLDER, "on_change = 'append'", CHANGES, TO_FOLDER], "because of `on_change`"),
        (&["[source]\ntype = 'tick'", CHANGES, TO_FOLDER], "`type` tick"),
        (&[FROM_FOLDER, dedupe, CHANGES, TO_FOLDER], "the `dedupe` before it"),
        (&[FROM_FOLDER, CHANGES, CHANGES, TO_FOLDER], "an earlier `changes`"),
        (&[FROM_FOLDER, CHANGES, group, TO_FOLDER], "a `group` transform cannot take"),
        (&[FROM_FOLDER, CHANGES, copy], "only inserts"),
        (&[FROM_FOLDER, CHANGES, copy, "mode = 'replace'"], "`replace` needs all the rows"),
        (&[FROM_FOLDER, CHANGES, &filter(".price > 1"), copy, "mode = 'mirror'"], "put the filter before"),
        (&[FROM_FOLDER, CHANGES, "max_deletes = 'half'", TO_FOLDER], "is not a share"),
    ];
    for (job, message) in refused {
        site.job(job);
        site.try_run(&["check"]).exits(2).says(message);
    }
    site.job(&[FROM_FOLDER, CHANGES, &filter("$meta.deleted | not"), group, copy]);
    site.run(&["check"]);
}

#[test]
fn a_snapshot_that_shrinks_gives_nothing_until_it_is_replaced_or_allowed_once() {
    let site = Site::new();
    site.job(&[DEAD_LETTERS, ONE_TRY, FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", many(0..1000, 1));
    site.put("in/2.csv", many(0..400, 2));
    blocked(&site).says("2.csv: it lacks 600 of the last snapshot's 1000 keys").says("--allow-deletes");
    assert_eq!(day(&site, "2.csv", many(0..999, 1)), "-999");

    site.put("in/3.csv", many(0..400, 1));
    blocked(&site);
    site.run(&["trigger", "job", "--allow-deletes", "--wait"]);
    assert_eq!(ids(&take(&site, "out")), Vec::from_iter(400..999));
    site.put("in/4.csv", many(0..10, 1));
    blocked(&site).says("it lacks 390");
}

#[test]
fn a_limit_that_is_set_counts_for_a_short_list_too() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, CHANGES, "max_deletes = '10%'", TO_FOLDER]);
    day(&site, "1.csv", many(0..10, 1));
    assert_eq!(day(&site, "2.csv", many(0..9, 1)), "-9");
    site.put("in/3.csv", many(0..8, 1));
    blocked(&site).says("max_deletes (10%)");
}

#[test]
fn an_empty_file_blocks_and_the_deletes_of_an_empty_poll_wait() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20"));
    for empty in ["", "id,price\n"] {
        site.put("in/2.csv", empty);
        blocked(&site).says("it lacks 2 of");
    }
    site.run(&["trigger", "job", "--allow-deletes", "--wait"]);
    assert_eq!(brief(&take(&site, "out")), "-1 -2");

    let (site, (_api, records, source)) = (Site::new(), listing());
    site.job(&[&source, CHANGES, TO_FOLDER]);
    *records.lock() = json!([{"id": 1, "price": 1}]);
    site.once();
    *records.lock() = json!([]);
    site.once().says("is pending");
    site.once();
    assert_eq!(brief(&take(&site, "out")), "1=1");
    site.run(&["trigger", "job", "--allow-deletes", "--wait"]);
    assert_eq!(brief(&take(&site, "out")), "-1");
}

#[test]
fn an_older_snapshot_that_comes_late_undoes_nothing() {
    for (order, newer, older) in [("", "p_2026-03-02.csv", "p_2026-03-01.csv"), (BY_NAME, "b.csv", "a.csv")] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, order, CHANGES, TO_FOLDER]);
        day(&site, newer, prices("1,11"));
        site.put(format!("in/{older}"), prices("1,10"));
        blocked(&site).says(&format!("older than the last snapshot, {newer}"));
        assert_eq!(brief(&take(&site, "out")), "");
        site.run(&["trigger", "job", "--allow-deletes", "--wait"]);
        assert_eq!(brief(&take(&site, "out")), "1=10");
    }
}

#[test]
fn another_key_needs_a_reset() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20"));
    site.job(&[ONE_TRY, FROM_FOLDER, "after = 'delete'", &CHANGES.replace("'id'", "'price'"), TO_FOLDER]);
    site.put("in/2.csv", prices("1,10 2,20"));
    blocked(&site).says("by the key (id), but `key` is now (price)");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(brief(&take(&site, "out")), "1=10 2=20");
    assert_eq!(day(&site, "3.csv", prices("1,10 3,20")), "3=20");
}

#[test]
fn a_short_file_that_loses_most_of_its_rows_blocks() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", many(0..12, 1));
    site.put("in/2.csv", many(0..1, 1));
    blocked(&site).says("it lacks 11 of");
    assert_eq!(day(&site, "2.csv", many(0..2, 1)), "-2 -3 -4 -5 -6 -7 -8 -9 -10 -11");
}
