//! The kinds of entry that format 3 brought go on exactly: those of steps, gathered groups, windows, snapshots and Parquet sinks.
//!
//! `tests/fixtures/format-3-stages` is a site as `leave_work_unfinished` left it. Never write it again: a new format gets a
//! fixture of its own, from `TIDEPOLL_KEEP_SITE=FOLDER scripts/test --test binary todays_transforms`.

use std::fs;

use serde_json::{Value, json};

use super::{answer, date_inputs, keep_if_asked, site_at, site_from};
use crate::support::*;

const KINDS_OF_ENTRY: [&str; 12] = [
    "%FEundo/",
    "%FEkeyed/value/",
    "%FEsink/input of dedupe 1%FEmembers/",
    "%FEsource-marks/n",
    "%FEmarks/group 1%FEs",
    "%FEsealed/",
    "%FEsql/window/",
    "%FEsql/origin/",
    "%FEsql/first-records/",
    "%FEsink/sql 1%FEmembers/",
    "%FEtrace/",
    "%FEparquet-columns",
];

/// Each job's query. The row with id 3 has a window of its own, which the receiver refuses.
const WINDOWS: [(&str, &str); 4] = [
    ("tumbling", "MAX(id) AS id, COUNT(DISTINCT v) AS n FROM input GROUP BY FLOOR(ROWTIME TO MINUTE)"),
    (
        "hopping",
        "MAX(id) AS id, COUNT(*) AS n FROM TABLE(HOP(TABLE input, DESCRIPTOR(at), INTERVAL '1' MINUTE, \
         INTERVAL '2' MINUTE)) GROUP BY window_start, window_end",
    ),
    (
        "session",
        "MAX(id) AS id, SUM(v) AS n FROM TABLE(SESSION(TABLE input, DESCRIPTOR(at), INTERVAL '1' MINUTE)) \
         GROUP BY window_start, window_end",
    ),
    ("sliding", "id, SUM(v) OVER (RANGE INTERVAL '1' MINUTE PRECEDING) AS n FROM input"),
];
const EVENTS: &str = "id,at,v\n3,2026-03-02T10:00:00Z,1\n4,2026-03-02T10:05:10Z,2\n5,2026-03-02T10:05:20Z,4\n";

fn leave_work_unfinished(site: &Site, receiver: &Receiver) {
    let folder = |job: &str| format!("[source]\ntype = 'file'\npath = 'in/{job}'\nsettle = '0s'");
    let file = |job: &str| format!("[[sink]]\ntype = 'file'\npath = 'out/{job}'");
    let http = |job: &str| format!("[[sink]]\nname = 'api'\ntype = 'http'\nurl = '${{RECEIVER}}/{job}'");
    // Neither traces nor keys may expire while the fixture is in use.
    let keys = "trace = 'id'\nkeep_history = '18000d'\nretry = { attempts = 1 }";
    let (dedupe, group) =
        ("[[transform]]\ntype = 'dedupe'\nkey = 'id'\nkeep_for = '18000d'", "[[transform]]\ntype = 'group'\nby = 'id'");
    let snapshot = "file_name = 'all.jsonl'\nif_exists = 'replace'";

    site.named_job("step", &[keys, &folder("step"), dedupe, &http("step")]);
    let table = "[source]\ntype = 'sql'\nurl = 'sqlite:shop.db'\ntable = 't'\nwatermark = 'n'";
    site.named_job("outbox", &[keys, table, dedupe, &file("outbox"), &http("outbox")]);
    super::sqlite(
        site,
        "shop.db",
        "create table t(n integer primary key, id int); insert into t(id) values (1), (3), (1), (4)",
    );
    site.named_job("gathered", &[keys, &folder("gathered"), group, &file("gathered"), snapshot, &http("gathered")]);
    site.named_job("stored", &[keys, &folder("stored"), "on_change = 'append'", group, &http("stored")]);
    for job in ["step", "gathered", "stored"] {
        site.put(format!("in/{job}/a.csv"), csv([1, 2, 3, 1, 4]));
    }
    for (job, query) in WINDOWS {
        let sql = format!("[[transform]]\ntype = 'sql'\nevent_time = 'at'\nquery = \"SELECT STREAM {query}\"");
        site.named_job(job, &[keys, &folder(job), &sql, &http(job)]);
        site.put(format!("in/{job}/a.csv"), EVENTS);
    }
    site.named_job("lake", &[keys, &folder("lake"), &file("lake"), "format = 'parquet'"]);
    site.put("in/lake/a.jsonl", "{\"id\":1,\"amount\":5}\n");
    date_inputs(site);

    answer(receiver, false);
    site.try_run(&["run", "--once"]).exits(1);
    // A consumer takes the snapshot, so it would show if that were written again.
    fs::remove_file(site.dir.join("out/gathered/all.jsonl")).unwrap();
}

fn finish_the_work(site: &Site, receiver: &Receiver) {
    let exported = site.run(&["state", "export"]).stdout;
    KINDS_OF_ENTRY.iter().for_each(|kind| assert!(exported.contains(kind), "the state has no {kind}"));
    let traced = |id| json_lines(&site.run(&["trace", id, "tumbling", "--json"]).stdout)[0]["outcome"].clone();
    assert_eq!([traced("3"), traced("4")], ["waiting", "open"]);

    answer(receiver, true);
    site.put("in/step/b.csv", csv([2, 3, 5]));
    super::sqlite(site, "shop.db", "insert into t(id) values (3), (5)");
    for (job, _) in WINDOWS {
        site.put(format!("in/{job}/b.csv"), "id,at,v\n6,2026-03-02T10:05:30Z,4\n7,2026-03-02T10:15:00Z,1\n");
    }
    site.once();

    let sent = |job: &str| -> Vec<Value> {
        let requests = receiver.accepted().into_iter().filter(|request| request.target == format!("/{job}"));
        requests.map(|request| request.json()).collect()
    };
    assert_eq!((ids(&sent("step")), ids(&sent("outbox"))), (vec![3, 4, 5], vec![3, 4, 5]));
    assert_eq!(ids(&site.records("out/outbox")), [1, 3, 4, 5]);
    assert_eq!((ids(&sent("gathered")), ids(&sent("stored"))), (vec![3, 4], vec![3, 4]));
    assert!(site.files("out/gathered").is_empty());
    let rows =
        |job| json!(ids(&sent(job)).iter().zip(sent(job)).map(|(id, row)| json!([id, row["n"]])).collect::<Vec<_>>());
    assert_eq!(rows("tumbling"), json!([[3, 1], [6, 2]]));
    assert_eq!(rows("hopping"), json!([[3, 1], [3, 1], [6, 3], [6, 3]]));
    assert_eq!(rows("session"), json!([[3, 1], [6, 10]]));
    assert_eq!(rows("sliding"), json!([[3, 1], [4, 2], [5, 6], [6, 10]]));
    assert_eq!([traced("3"), traced("4")], ["delivered", "delivered"]);

    site.put("in/lake/b.jsonl", "{\"id\":2,\"amount\":5.5}\n");
    site.try_run(&["run", "--once", "lake"]).exits(1).says("amount").says("cast");
}

#[test]
fn what_todays_transforms_store_opens_whole() {
    let (before, after) = (Receiver::start(), Receiver::start());
    let site = site_at(&before);
    leave_work_unfinished(&site, &before);
    keep_if_asked(&site);
    // The row comes before its window's result, which has the same id and holds up the job.
    let lines = json_lines(&site.run(&["trace", "3", "tumbling", "--json"]).stdout);
    let lines = Vec::from_iter(lines.iter().map(|line| json!([line["stage"], line["outcome"]])));
    assert_eq!(lines, [json!([null, "waiting"]), json!(["sql 1", "retrying"])]);
    finish_the_work(&site.with_env("RECEIVER", &after.url), &after);
}

#[test]
fn what_transforms_stored_in_format_3_opens_whole() {
    let receiver = Receiver::start();
    finish_the_work(&site_from("format-3-stages", &receiver), &receiver);
}
