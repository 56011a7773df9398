//! `export`: start, wait, download. An export is started once, and again only if it is of no more use.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ONE_TRY, asked, csv_reply, from, target};
use crate::support::*;

const EXPORT: &str =
    r#"export = { status = '"/exports/\(.id)"', ready = '.state == "done"', download = ".files", every = "10ms" }"#;

struct Service {
    /// Of each export, as its status tells. One that is `expired` is not found.
    state: &'static str,
    files: Vec<Reply>,
    started: usize,
    /// Exports up to this number have expired.
    expired: usize,
    signatures: usize,
}

fn serve(api: &Receiver, files: &[&str]) -> Arc<Mutex<Service>> {
    let files = files.iter().map(csv_reply).collect();
    let shared = Arc::new(Mutex::new(Service { state: "done", files, started: 0, expired: 0, signatures: 0 }));
    let service = Arc::clone(&shared);
    api.answer(move |request| {
        let mut now = service.lock();
        match (&*request.method, target(request).0[1..].split_once('/')) {
            ("POST", None) => {
                now.started += 1;
                Reply::ok(json!({"id": now.started}))
            }
            ("GET", Some(("exports", id))) if id.parse::<usize>().unwrap() > now.expired => {
                now.signatures += 1;
                let files: Value =
                    (0..now.files.len()).map(|n| format!("/files/{n}?signed=opens-{}", now.signatures)).collect();
                Reply::ok(json!({"state": now.state, "files": files}))
            }
            ("GET", Some(("files", n))) => now.files[n.parse::<usize>().unwrap()].clone(),
            _ => Reply::status(404),
        }
    });
    shared
}

fn source(api: &Receiver) -> String {
    from(api, "/exports") + "body = '{since: $watermark}'\nwatermark = 'id'\n" + EXPORT
}

#[test]
fn a_restart_goes_on_with_the_same_export_unless_it_has_expired() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, &["id\n3\n1\n", "", "id\n1\n2\n"]);
    site.job(&[ONE_TRY, &source(&api), TO_FOLDER]);
    site.run(&["check", "--connect"]);
    let killed_while_waiting = |id: usize| {
        service.lock().state = "running";
        let mut run = site.spawn(&["run", "--once"]);
        wait_until("a question", || asked(&api, &format!("/exports/{id}")) > 1);
        run.kill();
        service.lock().state = "done";
    };
    killed_while_waiting(1);
    site.once();
    assert_eq!((site.ids(), site.watermark("job"), service.lock().started), (vec![3, 1, 1, 2], String::new(), 1));
    killed_while_waiting(2);
    service.lock().expired = 2;
    service.lock().files = vec![csv_reply("id\n3\n4\n")];
    site.once();
    let starts: Vec<Value> =
        api.requests().iter().filter(|it| it.method == "POST").map(|it| it.json()["since"].clone()).collect();
    assert_eq!((site.ids(), Value::from(starts)), (vec![3, 1, 1, 2, 4], json!([null, null, null])));
    assert_eq!(site.watermark("job"), "3");
}

#[test]
fn an_export_that_fails_or_loses_a_file_starts_again_and_moves_no_watermark() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, &["id\n9\n", "id\n1\n"]);
    site.job(&[ONE_TRY, &source(&api), TO_FOLDER]);
    let fails = |why: &str, started: usize| {
        let failed = site.try_run(&["run", "--once"]).exits(1).says(why);
        assert!(!failed.stderr.contains("opens-"), "{}", failed.stderr);
        assert_eq!((site.watermark("job"), service.lock().started), (String::new(), started));
    };
    service.lock().state = "failed";
    fails("the export has failed", 1);
    service.lock().state = "done";
    service.lock().files[1] = Reply::status(503);
    fails("503", 2);
    service.lock().files[1] = Reply::status(403);
    fails("a new export is started", 2);
    service.lock().files[1] = csv_reply("id\n1,2\n");
    fails("blocked", 3);
    service.lock().files[1] = csv_reply("id\n1\n");
    site.once();
    site.try_run(&["backfill", "job", "--from", "1", "--to", "5"]).exits(2).says("`export`");
    assert_eq!((site.ids(), site.watermark("job"), service.lock().started), (vec![9, 1], String::new(), 4));
}

#[test]
fn a_file_that_is_pending_or_empty_moves_no_watermark() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, &["id\n9\n", ""]);
    site.job(&[ONE_TRY, &source(&api), TO_FOLDER]);
    let empty = Reply::ok("").with_header("content-type", "application/json");
    for (reply, why) in [(Reply::status(202).with_body(json!({"eta": 5})), "202"), (empty.clone(), "it is empty")] {
        service.lock().files[1] = reply;
        site.try_run(&["run", "--once"]).exits(1).says(why);
        assert_eq!(site.watermark("job"), "");
    }
    service.lock().files[1] = csv_reply("id\n1\n");
    site.once();
    assert_eq!((site.ids(), service.lock().started), (vec![9, 1], 1));
    service.lock().files = vec![empty, csv_reply("id\n10\n")];
    site.job(&[ONE_TRY, &source(&api), "allow_empty = true", TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [9, 1, 10]);
}

#[test]
fn an_export_is_read_only_when_all_its_parts_are_listed_and_done() {
    let (site, api) = (Site::new(), Receiver::start());
    let export = "export = { status = '\"/status\"', ready = '.parts[].done', failed = '.parts[].broken', \
                  download = '.parts[].url | values', every = '10ms' }";
    site.job(&[ONE_TRY, &from(&api, "/start?since={watermark}"), "watermark = 'id'", export, TO_FOLDER]);
    let tell = |first_parts: Vec<Value>, has_more: bool| {
        let first_parts = Mutex::new(first_parts);
        api.answer(move |request| match target(request).0 {
            "/start" => Reply::ok(json!({"id": 1})),
            "/status" => {
                let parts = json!([first_parts.lock().remove(0), {"done": true, "url": "/9"}]);
                Reply::ok(json!({"id": 1, "parts": parts, "has_more": has_more}))
            }
            path => csv_reply(format!("id\n{}\n", &path[1..])),
        });
    };
    let done = json!({"done": true, "url": "/1"});
    tell(vec![json!({"done": true, "broken": true})], false);
    site.try_run(&["run", "--once"]).exits(1).says("the export has failed");
    tell(vec![done.clone()], true);
    site.try_run(&["run", "--once"]).exits(1).says("blocked").says("`has_more`");
    tell(vec![json!({"done": false}), done], false);
    site.once();
    assert_eq!(site.ids(), [1, 9]);
}

#[test]
fn a_change_while_the_export_is_made_is_not_passed_over() {
    const OLD: &str = "2024-01-01T00:00:00Z";
    let (site, api) = (Site::new(), Receiver::start());
    let (times, file) = (Mutex::new([OLD.to_owned(), OLD.to_owned()]), Mutex::new(Value::Null));
    api.answer(move |request| match target(request) {
        ("/exports", query) => {
            // Both rows change after the export has read the first, and before it reads the second.
            let mut times = times.lock();
            let first = times[0].clone();
            if first == OLD {
                let now = chrono::Utc::now();
                *times = [now, now + chrono::TimeDelta::microseconds(1)]
                    .map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Micros, true));
            }
            let rows = [(1, &first), (2, &times[1])].into_iter().filter(|(_, time)| **time >= query["since"]);
            *file.lock() = rows.map(|(id, time)| json!({"id": id, "at": time})).collect();
            Reply::ok(json!({"id": 1}))
        }
        ("/file", _) => Reply::ok(file.lock().clone()),
        _ => Reply::ok(json!({"state": "done", "files": "/file"})),
    });
    site.job(&[&from(&api, "/exports?since={watermark}"), "watermark = 'at'\nkey = 'id'", EXPORT, TO_FOLDER]);
    site.once();
    assert_eq!(site.watermark("job"), OLD);
    site.once();
    assert_eq!(site.ids(), [1, 2, 1]);
}

#[test]
fn a_change_while_the_export_is_made_is_not_passed_over_by_a_watermark_that_no_clock_can_judge() {
    for prefix in ["", "v", "2024-01-01 00:00:0"] {
        let (site, api) = (Site::new(), Receiver::start());
        let version = move |number: u8| format!("{prefix}{number}");
        let file = Mutex::new(Value::Null);
        api.answer(move |request| match target(request) {
            ("/exports", query) => {
                // The first export reads row 1, then both rows change, and then it reads row 2.
                let mut file = file.lock();
                let rows = [(1, version(if file.is_null() { 1 } else { 3 })), (2, version(4))];
                let rows = rows.into_iter().filter(|(_, at)| *at >= query["since"]);
                *file = rows.map(|(id, at)| json!({"id": id, "at": at})).collect();
                Reply::ok(json!({"id": 1}))
            }
            ("/file", _) => Reply::ok(file.lock().clone()),
            _ => Reply::ok(json!({"state": "done", "files": "/file"})),
        });
        site.job(&[&from(&api, "/exports?since={watermark}"), "watermark = 'at'\nkey = 'id'", EXPORT, TO_FOLDER]);
        site.once();
        for _ in 0..3 {
            site.once();
            assert_eq!((site.ids(), site.watermark("job")), (vec![1, 2, 1], version(4)));
        }
    }
}

#[test]
fn rows_without_a_key_are_not_repeated_under_a_link_that_is_signed_anew() {
    let (site, api, sink) = (Site::new(), Receiver::start(), Receiver::start());
    let service = serve(&api, &["id\n1\n1\n", "id\n1\n2\n"]);
    site.job(&[ONE_TRY, &from(&api, "/exports"), "method = 'POST'", EXPORT, &sink.sink()]);
    sink.answer(|request| Reply::status(if request.json()["id"] == "2" { 503 } else { 200 }));
    site.try_run(&["run", "--once"]).exits(1);
    sink.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((ids(&sink.records()), service.lock().started), (vec![1, 1, 1, 2], 1));
}

#[test]
fn credentials_follow_no_download_to_another_host() {
    let (site, api, store) = (Site::new(), Receiver::start(), Receiver::start());
    store.answer(|request| {
        Reply::ok(format!("id\n{}\n", &request.target[1..2])).with_header("content-type", "application/octet-stream")
    });
    let url = store.url.clone();
    api.answer(move |request| match &*request.target {
        "/start" => Reply::status(202).with_header("content-location", "/status"),
        "/status" => Reply::ok(json!({"output": [{"url": format!("{url}/1.csv")}, {"url": "moved"}]})),
        _ => Reply::status(302).with_header("location", format!("{url}/2.csv")),
    });
    let job = |download: &str| {
        site.job(&[
            &from(&api, "/start"),
            "auth = { type = 'bearer', token = 'ours-alone' }\nheaders = { x-key = 'ours-alone' }",
            &format!(
                "export = {{ status = '$headers[\"content-location\"]', ready = '.output', download = '{download}' }}"
            ),
            TO_FOLDER,
        ]);
    };
    job(".outputs");
    site.try_run(&["run", "--once"]).exits(1).says("blocked").says("export.download");
    job(".output[].url");
    site.once();
    assert_eq!(site.ids(), [1, 2]);
    assert!(store.requests().iter().all(|request| request.headers.values().all(|value| !value.contains("ours-alone"))));
}

#[test]
fn each_parent_has_an_export_of_its_own() {
    let (site, api) = (Site::new(), Receiver::start());
    api.answer(|request| match target(request).0[1..].split_once('/') {
        None => Reply::ok(json!([{"id": 1}, {"id": 2}, {"id": 3}])),
        Some(("start", "3")) => Reply::status(404),
        Some(("start", id)) => Reply::ok(json!({"id": id})),
        Some(("exports", id)) => Reply::ok(json!({"state": "done", "files": format!("/files/{id}")})),
        Some((_, id)) => csv_reply(format!("id\n{id}\n")),
    });
    let parent = format!("parent.url = '{}/accounts'\nwatermark = 'id'", api.url);
    site.job(&[&from(&api, "/start/{parent.id}?since={watermark}"), &parent, EXPORT, TO_FOLDER]);
    for _ in 0..3 {
        site.once();
    }
    let mut ids = site.ids();
    ids.sort_unstable();
    assert_eq!(ids, [1, 2]);
    assert!(api.requests().iter().any(|request| request.target == "/start/2?since=2"));
}
