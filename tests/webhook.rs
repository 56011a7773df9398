//! The webhook source: success is answered only for what is safe, and no request spoils another.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use crate::support::*;

const HOOK: &str = "[retry]\nbackoff = \"5ms\"\n[source]\ntype = \"webhook\"\ntoken = \"hook-token\"\n";
const JSON: &str = "application/json";

fn post(url: &str, content_type: &str, body: &str) -> u16 {
    let headers = [("authorization", "Bearer hook-token"), ("content-type", content_type)];
    request("POST", &format!("{url}/hooks/job"), &headers, body).unwrap().status
}

fn succeeds(url: &str, content_type: &str, body: &str) -> bool {
    post(url, content_type, body) / 100 == 2
}

#[test]
fn each_format_is_read_by_its_content_type_and_is_safe_once_answered() {
    let site = Site::new();
    site.job(&[HOOK, TO_FOLDER]);
    let mut daemon = site.daemon();
    for (content_type, body) in [
        (JSON, "{\n \"id\": 1\n}"),
        (JSON, "[{\"id\": 2}, {\"id\": 3}]"),
        (JSON, "[]"),
        ("application/x-ndjson", "{\"id\": 4}\n{\"id\": 4}"),
        ("text/csv; charset=utf-8", "id;name\n5;x\n"),
        ("application/xml", "<rows><row><id>6</id></row><row><id>7</id></row></rows>"),
        ("application/x-www-form-urlencoded", "{\"id\": 8}"),
    ] {
        assert!(succeeds(&daemon.url, content_type, body), "{body}");
    }
    daemon.kill();
    assert_eq!(site.ids(), [1, 2, 3, 4, 4, 5, 6, 7, 8]);
}

#[test]
fn a_body_that_cannot_be_read_is_refused_whole() {
    let site = Site::new();
    site.job(&[HOOK, "max_size = 100", TO_FOLDER]);
    let daemon = site.daemon();
    for (content_type, body) in [
        (JSON, ""),
        (JSON, "[{\"id\": 1}, {\"id\":"),
        ("application/x-ndjson", "{\"id\": 1}\nnot json\n"),
        ("text/csv", "id,name\n1,a\n2,b,c\n"),
        ("text/plain", "hello"),
    ] {
        assert_eq!(post(&daemon.url, content_type, body), 400, "{body}");
    }
    assert_eq!(post(&daemon.url, JSON, &format!("[{}1]", "1,".repeat(100))), 413);
    assert_eq!(daemon.post("/hooks/job").status, 401, "the API's token is not the hook's");
    assert!(succeeds(&daemon.url, JSON, "{\"id\": 9}"));
    assert_eq!(site.ids(), [9]);
}

#[test]
fn a_refused_record_fails_its_own_request_only() {
    for settings in ["", "concurrency = 4\nordering_key = \"id\""] {
        let (site, receiver) = (Site::new(), Receiver::start());
        let is_bad = |id: i64| id % 10 == 3;
        receiver.answer(move |request| Reply::status(if is_bad(ids(&[request.json()])[0]) { 422 } else { 200 }));
        site.job(&[settings, HOOK, &receiver.sink()]);
        let daemon = site.daemon();
        let url = &daemon.url;
        thread::scope(|scope| {
            for id in 0..30 {
                scope.spawn(move || {
                    let status = post(url, JSON, &format!("{{\"id\": {id}}}"));
                    assert_eq!(status / 100, if is_bad(id) { 4 } else { 2 }, "{id} got {status} with {settings:?}");
                });
            }
        });
        let mut delivered = ids(&receiver.records());
        delivered.sort_unstable();
        assert_eq!(delivered, Vec::from_iter((0..30).filter(|id| !is_bad(*id))));
    }
}

#[test]
fn a_request_is_turned_away_while_the_sink_is_down_or_the_job_is_paused() {
    let (site, receiver) = (Site::new(), Receiver::start());
    receiver.answer(|_| Reply::status(503));
    site.job(&[HOOK, &receiver.sink()]);
    let daemon = site.daemon();
    assert_eq!(post(&daemon.url, JSON, "{\"id\": 1}"), 503);
    receiver.answer(|_| Reply::status(200));
    daemon.post("/v1/jobs/job/pause");
    assert_eq!(post(&daemon.url, JSON, "{\"id\": 2}"), 503);
    daemon.post("/v1/jobs/job/resume");
    assert!(succeeds(&daemon.url, JSON, "{\"id\": 3}"));
    assert_eq!(ids(&receiver.records()), [3]);
}

#[test]
fn a_senders_retry_is_passed_on_as_a_retry() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&[HOOK, &receiver.sink()]);
    let daemon = site.daemon();
    for key in ["a", "b", "a"] {
        let headers = [("authorization", "Bearer hook-token"), ("idempotency-key", key)];
        assert_eq!(daemon.request("POST", "/hooks/job", &headers, "{\"id\": 1}").status / 100, 2);
    }
    let keys = Vec::from_iter(receiver.accepted().iter().map(|request| request.headers["idempotency-key"].clone()));
    assert!(keys[0] != keys[1] && keys[0] == keys[2], "{keys:?}");
}

/// Sends a request for each ID at once, while the sink's first commit is held up. Gives the statuses in that order.
fn send_behind_a_commit(site: &Site, sink: &str, body_of: impl Fn(i64) -> String + Sync) -> Vec<u16> {
    let gate = "encode_command = ['sh', '-c', 'touch \"$0/held\"; until [ -e \"$0/open\" ]; do sleep 0.02; done; cat'";
    site.job(&[HOOK, TO_FOLDER, &format!("{gate}, {:?}]", site.dir.join("")), sink]);
    let mut daemon = site.daemon();
    let address = daemon.url.trim_start_matches("http://").to_owned();
    let send = |id: i64| {
        let (mut link, body) = (TcpStream::connect(&address).unwrap(), body_of(id));
        let head = "POST /hooks/job HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer hook-token\r\nConnection: close";
        write!(link, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        link
    };
    let mut links = vec![send(0)];
    wait_until("the first commit", || site.dir.join("held").exists());
    links.extend((1..40).map(&send));
    // The daemon accepts connections in order, so by this answer it has begun on all of the above.
    assert_eq!(post(&daemon.url, JSON, ""), 400);
    site.put("open", "");
    let status_of = |link: TcpStream| std::io::read_to_string(link).unwrap()[9..12].parse::<u16>().unwrap();
    let statuses = links.into_iter().map(status_of).collect();
    daemon.kill();
    statuses
}

fn sorted_ids(site: &Site) -> Vec<i64> {
    let mut ids = site.ids();
    ids.sort_unstable();
    ids
}

#[test]
fn requests_that_come_during_a_commit_share_the_next_file_unless_each_must_be_whole() {
    for (sink, files) in [("", 2..=8), ("whole = true", 40..=40)] {
        let site = Site::new();
        let statuses = send_behind_a_commit(&site, sink, |id| format!("{{\"id\": {id}}}"));
        assert_eq!((statuses, sorted_ids(&site)), (vec![200; 40], Vec::from_iter(0..40)));
        assert!(files.contains(&site.files("out").len()), "{} files with {sink:?}", site.files("out").len());
    }
}

#[test]
fn a_record_that_a_shared_file_cannot_take_fails_its_own_request_only() {
    let (site, is_bad) = (Site::new(), |id: &i64| id % 10 == 3);
    let body_of = |id: i64| format!("{{\"id\": {id}{}}}", if is_bad(&id) { ", \"other\": 1" } else { "" });
    let statuses = send_behind_a_commit(&site, "format = 'csv'\ncsv = { columns = ['id'], header = false }", body_of);
    assert_eq!(statuses, Vec::from_iter((0..40).map(|id| if is_bad(&id) { 422 } else { 200 })));
    let mut written: Vec<i64> = site.text("out").lines().map(|line| line.parse().unwrap()).collect();
    written.sort_unstable();
    assert_eq!(written, Vec::from_iter((0..40).filter(|id| !is_bad(id))));
}

#[test]
fn a_request_that_blocks_a_sink_fails_no_other_and_has_none_delivered_twice() {
    let lines = "\n[[sink]]\ntype = 'file'\npath = 'lines'";
    for other_sink in ["", lines] {
        let (site, is_bad) = (Site::new(), |id: &i64| id % 10 == 3);
        let body_of = |id: i64| format!("{{\"id\": {id}{}}}", if is_bad(&id) { ".5" } else { "" });
        let statuses = send_behind_a_commit(&site, &format!("format = 'parquet'{other_sink}"), body_of);
        assert_eq!(statuses, Vec::from_iter((0..40).map(|id| if is_bad(&id) { 503 } else { 200 })));
        let good = Vec::from_iter((0..40).filter(|id| !is_bad(id)));
        let source = "[source]\ntype = 'file'\npath = 'out'\nsettle = '0s'";
        site.named_job("back", &[source, "[[sink]]\ntype = 'file'\npath = 'back'"]);
        site.run(&["run", "--once", "back"]);
        for folder in ["back"].into_iter().chain((other_sink == lines).then_some("lines")) {
            let mut written = Vec::from_iter(site.records(folder).iter().filter_map(|record| record["id"].as_i64()));
            written.sort_unstable();
            assert_eq!(written, good, "{folder}");
        }
    }
}

#[test]
fn a_bad_record_at_one_sink_gets_no_earlier_request_refused_that_a_block_at_another_has_held_back() {
    let site = Site::new();
    let body_of = |id: i64| match id {
        20 => "{\"id\": 20.5}".to_owned(),
        30 => "{\"id\": 30, \"other\": 1}".to_owned(),
        _ => format!("{{\"id\": {id}}}"),
    };
    let sinks =
        "format = 'csv'\ncsv = { columns = ['id'] }\n[[sink]]\ntype = 'file'\npath = 'lake'\nformat = 'parquet'";
    let statuses = send_behind_a_commit(&site, sinks, body_of);
    assert_eq!(Vec::from_iter((0..40).filter(|&id| statuses[id] != 200)), [20, 30], "{statuses:?}");
    assert_eq!(statuses[20], 503);
}
