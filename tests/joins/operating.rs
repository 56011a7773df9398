//! The commands and routes that know a join's second source, resets, and a job file that changes.

use super::*;

const SOURCE: [&str; 2] = ["--source", "payments"];

/// Order 1 has come out. Order 2 and its payment wait.
fn under_way() -> Site {
    let site = site_with(&paid_or_not(), "");
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 200)]));
    site.put("payments/a.jsonl", payments(&[(1, 5), (9, 100)]));
    site.once();
    site.put("payments/b.jsonl", payments(&[(2, 210)]));
    site.once();
    assert_eq!(results(&site), [(1, Some(5))]);
    site
}

fn finish(site: &Site) {
    site.put("in/z.jsonl", orders(&[(3, 900)]));
    site.put("payments/z.jsonl", payments(&[(9, 900)]));
    site.once();
}

fn of_payments(site: &Site, arguments: &[&str]) -> String {
    site.run(&[arguments, &SOURCE].concat()).stdout
}

#[test]
fn status_watermark_explain_and_check_know_the_second_source() {
    let site = under_way();
    let (status, watermark) = (status(&site), of_payments(&site, &["watermark", "show", "job"]));
    assert_eq!((&status["frontier"], &status["open_windows"]), (&json!(at(200)), &json!(2)));
    let wanted = json!([{
        "name": "payments", "type": "file", "watermark": watermark.trim(), "frontier": at(210), "input_frontier": at(200),
        "last_error": null,
    }]);
    assert_eq!(status["sources"], wanted);
    assert!(site.run(&["status"]).stdout.contains("source payments: watermark"));
    assert!(of_payments(&site, &["watermark", "history", "job"]).contains(watermark.trim()));
    assert!(of_payments(&site, &["explain", "job", "a.jsonl"]).starts_with("delivered"));
    assert!(of_payments(&site, &["explain", "job", "b.jsonl"]).starts_with("pending"));
    assert!(site.run(&["explain", "job", "a.jsonl"]).stdout.starts_with("pending"));
    assert!(site.run(&["explain", "job", "b.jsonl"]).stdout.starts_with("absent"));
    site.try_run(&["watermark", "show", "job", "--source", "payment"]).exits(2).says("payments");
    assert!(site.run(&["check", "--connect"]).stdout.contains("source \"payments\": reached"));

    let daemon = site.daemon();
    assert_eq!(daemon.get("/v1/jobs/job/watermark?source=payments").json()["watermark"], watermark.trim());
    assert_eq!(daemon.post("/v1/jobs/job/watermark/reset?source=other&to=now").status, 400);
    let dry_run = daemon.post("/v1/jobs/job/watermark/reset?source=payments&to=start&dry_run=true");
    assert_eq!(dry_run.json()["would_deliver"]["count"], 2);
}

#[test]
fn a_reset_of_the_right_side_keeps_the_left_rows_that_wait() {
    let site = under_way();
    of_payments(&site, &["watermark", "reset", "job", "--to", "start"]);
    finish(&site);
    assert_eq!(results(&site), [(1, Some(5)), (2, Some(210))]);
}

#[test]
fn a_reset_of_the_left_side_alone_blocks_rather_than_call_old_orders_unpaid() {
    let site = under_way();
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.try_run(&["run", "--once"]).exits(1).says("watermark reset job --source payments --to start");
    of_payments(&site, &["watermark", "reset", "job", "--to", "start"]);
    finish(&site);
    assert_eq!(results(&site), [(1, Some(5)), (1, Some(5)), (2, Some(210))]);
}

#[test]
fn redeliver_adds_the_rows_that_the_join_lacks_and_doubles_none() {
    let site = under_way();
    of_payments(&site, &["redeliver", "job", "b.jsonl"]);
    site.try_run(&["redeliver", "job", "a.jsonl"]);
    assert_eq!(site.dead_letters("job").len(), 1, "order 1 is late");
    of_payments(&site, &["watermark", "reset", "job", "--to", "now"]);
    of_payments(&site, &["redeliver", "job", "b.jsonl"]);
    of_payments(&site, &["redeliver", "job", "b.jsonl"]);
    finish(&site);
    assert_eq!(results(&site), [(1, Some(5)), (2, Some(210))]);
}

#[test]
fn a_changed_or_removed_join_blocks_while_rows_wait() {
    let site = under_way();
    let window = "[[transform]]\ntype = \"sql\"\nevent_time = \"at\"\n\
                  query = \"SELECT COUNT(*) FROM input GROUP BY FLOOR(ROWTIME TO HOUR)\"";
    site.job(&[FROM_FOLDER, window, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("join payments");
    site.job(&[FROM_FOLDER, &join(&paid_or_not().replace("'1'", "'2'"), "", PAYMENTS), TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("restore the query");
    site.job(&[FROM_FOLDER, &join(&paid_or_not().to_lowercase(), "lateness = \"1s\"", PAYMENTS), TO_FOLDER]);
    finish(&site);
    assert_eq!(results(&site), [(1, Some(5)), (2, Some(210))]);

    site.job(&[FROM_FOLDER, &join(&format!("{} WHERE o.id = 2", paid_or_not()), "", PAYMENTS), TO_FOLDER]);
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    of_payments(&site, &["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(results(&site)[2..], [(2, Some(210))]);
}

#[test]
fn a_file_that_changes_while_its_rows_wait_is_not_joined_twice() {
    let site = under_way();
    site.put("payments/b.jsonl", payments(&[(2, 210), (2, 211)]));
    site.try_run(&["run", "--once"]).exits(1).says("watermark reset job --source payments");
}

#[test]
fn preview_sees_the_rows_that_wait_and_takes_nothing_from_either_source() {
    let site = under_way();
    site.job(&[FROM_FOLDER, &join(&paid_or_not(), "", &format!("{PAYMENTS}\nafter = \"delete\"")), TO_FOLDER]);
    site.put("in/b.jsonl", orders(&[(3, 300), (4, 301)]));
    site.put("payments/c.jsonl", payments(&[(3, 310)]));
    let shown = |arguments: &[&str]| json_lines(&site.run(arguments).stdout);
    let row = |id, amount: Option<i64>| json!({ "id": id, "amount": amount });
    assert_eq!(shown(&["preview", "job"]), [row(2, Some(210)), row(3, Some(310)), row(4, None)]);
    let sample = site.dir.join("in/b.jsonl");
    assert_eq!(shown(&["preview", "job", "--input", sample.to_str().unwrap()]), [row(3, Some(310)), row(4, None)]);
    assert_eq!(site.files("payments").len(), 3);
}

#[test]
fn trace_follows_a_left_row_to_its_results() {
    let site = site_with("", "");
    let query = format!("{} WHERE p.order_id IS NULL", paid_or_not());
    site.job(&["trace = \"id\"\nordering_key = \"id\"", FROM_FOLDER, &join(&query, "", PAYMENTS), TO_FOLDER]);
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 1), (3, 200)]));
    site.put("payments/a.jsonl", payments(&[(1, 5), (9, 100)]));
    site.once();
    let outcome = |id| json_lines(&site.run(&["trace", id, "--json"]).stdout)[0]["outcome"].clone();
    assert_eq!(["1", "2", "3"].map(outcome), ["filtered", "delivered", "open"].map(Value::from));
}

#[test]
fn a_join_may_be_one_sinks_own_and_take_its_source_from_a_shared_file() {
    let site = Site::new();
    site.put("shared/payments.toml", PAYMENTS);
    let own = join(&paid_or_not(), "", "use = \"shared/payments.toml\"").replace("[transform", "[sink.transform");
    let all = TO_FOLDER.replace("out", "all");
    site.job(&[FROM_FOLDER, &all, &format!("{TO_FOLDER}whole = true"), &own]);
    site.put("in/a.jsonl", orders(&[(1, 0), (2, 200)]));
    site.put("shared/payments/a.jsonl", payments(&[(1, 5), (9, 100)]));
    site.once_killed_at("before-join-step");
    site.once();
    assert_eq!((results(&site), site.records("all").len()), (vec![(1, Some(5))], 2));
}
