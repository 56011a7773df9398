//! Tables that are only added to.

use serde_json::json;

use super::*;

#[test]
fn each_record_lands_once_through_a_kill_at_each_step() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, APPEND]);
    for (n, step) in (0..).zip(COMMIT_STEPS) {
        site.put(format!("in/{n}.csv"), csv(n * 3 + 1..=n * 3 + 3));
        site.once_killed_at(step);
        site.once();
    }
    let found = python(
        &site,
        "show([q('out', 'select cast(id as int) n from t order by n'), DeltaTable('out').protocol().min_reader_version])",
    );
    assert_eq!(found, json!([Vec::from_iter((1..=15).map(|id| [id])), 1]));
}

#[test]
fn any_text_names_a_partition_and_stays_inside_the_table() {
    let (site, long) = (Site::new(), "é".repeat(300));
    let shops = [json!("../a/b"), json!("50% off =+ #?"), json!("Ærø 東京"), json!(long), json!(null)];
    let lines = shops.iter().zip(1..).map(|(shop, id)| format!("{}\n", json!({ "id": id, "shop": shop })));
    site.put("in/a.jsonl", lines.collect::<String>() + "{\"id\": 6, \"shop\": \"\"}\n");
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, APPEND, "partition_by = ['shop']"]);
    site.try_run(&["run", "--once"]);
    assert_eq!(rows(&site, "out"), json!(Vec::from_iter(shops.iter().zip(1..).map(|(shop, id)| json!([id, shop])))));
    assert!(site.dead_letters("job")[0].to_string().contains("empty text"));
}

#[test]
fn two_jobs_add_to_one_table_but_only_its_writer_changes_its_partitions() {
    let site = Site::new();
    site.put("in/a.csv", csv([1]));
    site.job(&[FROM_FOLDER, APPEND]);
    site.once();
    site.named_job("second", &[FROM_FOLDER, APPEND, "partition_by = 'id'"]);
    site.try_run(&["run", "--once", "second"]).exits(1).says("another job has given the Delta table");
    site.named_job("second", &[FROM_FOLDER, APPEND]);
    site.job(&[FROM_FOLDER, APPEND, "partition_by = 'id'"]);
    site.put("in/b.csv", csv([2]));
    site.once();
    let found = python(
        &site,
        "show([q('out', 'select id from t order by id'), DeltaTable('out').metadata().partition_columns])",
    );
    assert_eq!(found, json!([[["1"], ["1"], ["2"], ["2"]], ["id"]]));
}

#[test]
fn documents_bring_their_columns_and_a_fraction_widens_one() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, APPEND]);
    site.put("in/a.jsonl", "{\"id\": 1, \"price\": 10, \"later\": null}\n");
    site.once();
    site.put("in/b.jsonl", "{\"ID\": 2, \"price\": 10.5, \"later\": true, \"tags\": [1]}\n");
    site.once();
    assert_eq!(rows(&site, "out"), json!([[1, 10.0, null, null], [2, 10.5, true, "[1]"]]));
    site.put("in/c.jsonl", "{\"id\": 3, \"price\": \"n/a\"}\n");
    site.try_run(&["run", "--once"]).exits(1).says("column of type double cannot hold");
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'fields'\ncast = { price = 'text' }", APPEND]);
    site.once();
    assert_eq!(python(&site, "show(q('out', 'select price from t order by id'))"), json!([["10"], ["10.5"], ["n/a"]]));
}

#[test]
fn statistics_hide_no_row_from_a_filter() {
    let (site, long) = (Site::new(), "z".repeat(100));
    site.put("in/a.csv", format!("id,at,name,amount\n1,2026-03-01T08:00:00.000902Z,{long},12345678901234567.891\n"));
    let casts = "[[transform]]\ntype = 'fields'\ncast = { id = 'int', at = 'timestamp', amount = 'decimal' }";
    site.job(&[FROM_FOLDER, casts, APPEND]);
    site.once();
    let conditions =
        json!(["id = 1", "at > '2026-03-01T08:00:00.0009Z'", format!("name = '{long}'"), "amount > 12345678901234567"]);
    let found = python(&site, &format!("show([q('out', 'select id from t where ' + it) for it in {conditions}])"));
    assert_eq!(found, json!([[[1]], [[1]], [[1]], [[1]]]));
    let log = site.text("out/_delta_log").replace('\\', "");
    assert!(log.contains("\"maxValues\":{\"id\":1,\"at\":\"2026-03-01T08:00:00.001Z\""), "{log}");
}

#[test]
fn a_table_that_is_gone_blocks_until_someone_decides() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, APPEND]);
    site.put("in/a.csv", csv(1..=2));
    site.once();
    std::fs::remove_dir_all(site.dir.join("out")).unwrap();
    site.put("in/b.csv", csv(3..=3));
    site.try_run(&["run", "--once"]).exits(1).says("is gone, and with it the rows");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(rows(&site, "out").as_array().unwrap().len(), 3);
}

#[test]
fn the_daemon_commits_no_more_often_than_it_is_told() {
    let site = Site::new();
    site.put("in/0.csv", csv(1..=1));
    site.job(&["schedule = '20ms'", FROM_FOLDER, APPEND, "commit_every = '1h'"]);
    site.put("other/.keep", "");
    let other = "schedule = '20ms'\n[source]\ntype = 'file'\npath = 'other'\nsettle = '0s'\n[[sink]]\ntype = 'file'\npath = 'seen'";
    site.named_job("other", &[other]);
    let _daemon = site.daemon();
    wait_until("the first commit", || versions(&site, "out") == 1);
    // The other job shows that there has been time for a poll.
    for n in 1..=3 {
        site.put(format!("in/{n}.csv"), csv(n + 1..=n + 1));
        site.put(format!("other/{n}.csv"), csv(n..=n));
        wait_until("the other job", || site.records("seen").len() == n as usize);
    }
    assert_eq!(versions(&site, "out"), 1);
    site.run(&["trigger", "job", "--wait"]);
    assert_eq!((versions(&site, "out"), rows(&site, "out").as_array().unwrap().len()), (2, 4));
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let site = Site::new();
    let sftp = "[[sink]]\ntype = 'sftp'\nurl = 'sftp://user@sftp.example.com/lake'\nformat = 'delta'";
    for (sink, keys, message) in [
        (sftp, "", "which SFTP and FTP do not promise"),
        ("[[sink]]\ntype = 'stdout'", "format = 'delta'", "needs a sink of type file, s3 or azure"),
        (APPEND, "file_name = 'a'", "has no meaning for a Delta table"),
        (APPEND, "key = 'id'", "add mode = \"mirror\""),
        (TO_FOLDER, "mode = 'mirror'", "applies only to format = \"delta\""),
    ] {
        site.job(&[FROM_FOLDER, sink, keys]);
        site.try_run(&["check"]).exits(2).says(message);
    }
}
