//! Replies with a status of success that are no success: sign-in pages, errors in the body, and 207.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const FORM: &str = "<!DOCTYPE html>\n<html><form><input name=pw type='password'></form></html>";

fn site_with(records: i64, receiver: &Receiver, keys: &str) -> Site {
    let site = Site::new();
    site.put("in/a.csv", csv(1..=records));
    site.job(&["on_error = 'dead-letter'", ONE_TRY, FROM_FOLDER, &receiver.sink(), keys]);
    site
}

fn html(body: &str) -> Reply {
    Reply::status(200).with_header("content-type", "text/html").with_body(body)
}

fn redirect(receiver: &Receiver, to: &'static str, page: Reply) {
    receiver.answer(move |request| match request.target == to {
        true => page.clone(),
        false => Reply::status(307).with_header("location", to),
    });
}

#[test]
fn a_record_that_was_plainly_not_taken_is_sent_again() {
    let receiver = Receiver::start();
    let site = site_with(1, &receiver, "");
    for page in [html("<html>Welcome</html>"), Reply::ok("{}")] {
        redirect(&receiver, "/login", page);
        site.try_run(&["run", "--once"]).exits(1).says("sign-in");
    }
    for (reply, says) in [(html(FORM), "sign-in"), (Reply::ok(json!({"ok": false, "error": "locked"})), "locked")] {
        receiver.answer(move |_| reply.clone());
        site.try_run(&["run", "--once"]).exits(1).says(says);
    }
    receiver.answer(|_| html("<html>Thank you</html>"));
    site.once().says("1 record delivered");
    assert!(site.dead_letters("job").is_empty());
}

#[test]
fn a_request_that_may_be_partly_taken_waits_for_a_trigger() {
    for (records, keys, reply) in [
        (2, "batch_size = 2", Reply::status(207).with_body("[201, 422]")),
        (2, "batch_size = 2", Reply::ok(json!({"errors": [{"index": 1}]}))),
        (2, "batch_size = 2\nreply.items = '.items'", Reply::ok(json!({"errors": true, "items": [{}, {}]}))),
        (1, "", Reply::ok(json!({"data": {"a": {"id": 1}}, "errors": ["b failed"]}))),
        (
            1,
            "",
            Reply::status(200).with_body("<s:Envelope><s:Body><s:Fault>no</s:Fault><id>1</id></s:Body></s:Envelope>"),
        ),
        (1, "", html("<html>Thank you</html>")),
        (1, "", Reply::ok(json!({"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}}))),
        (1, "", Reply::ok(json!({"success": true, "result": [{"status": "skipped", "reasons": [{"code": "1003"}]}]}))),
    ] {
        let receiver = Receiver::start();
        redirect(&receiver, "/moved", reply);
        let site = site_with(records, &receiver, keys);
        for _ in 0..2 {
            site.try_run(&["run", "--once"]).exits(1).says("reply.ok").says("tidepoll trigger job");
        }
        assert_eq!(receiver.accepted().len(), 1);
        site.job(&[FROM_FOLDER, &receiver.sink(), "batch_size = 2\nreply.ok = 'true'"]);
        site.run(&["trigger", "job"]);
        site.once();
        assert_eq!(receiver.accepted().len(), 2);
    }
}

#[test]
fn an_echo_of_the_record_and_a_status_that_the_job_accepts_are_successes() {
    let receiver = Receiver::start();
    receiver.answer(|request| match request.json()["id"].as_i64() {
        Some(2) => Reply::status(409).with_body(json!({"error": "exists"})),
        _ => Reply::ok(&request.body),
    });
    let site = site_with(0, &receiver, "success_status = ['2xx', 409]");
    site.put("in/b.jsonl", "{\"id\":1,\"error\":\"disk full\",\"ok\":false}\n{\"id\":2}\n");
    site.once().says("2 records delivered");
}

#[test]
fn a_follower_gets_no_record_that_the_reply_refuses() {
    let receiver = Receiver::start();
    receiver.answer(|_| Reply::ok(json!({"results": [{"id": "a"}, {"error": "no such desk"}]})));
    let keys = format!("name = 'api'\nbatch_size = 2\nreply.items = '.results'\n{TO_FOLDER}follows = 'api'");
    let site = site_with(2, &receiver, &keys);
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![1], 1));
}

#[test]
fn what_is_quoted_of_a_refusal_shows_no_value_of_the_record() {
    let receiver = Receiver::start();
    let site = Site::new();
    site.put("in/a.jsonl", "{\"card\":4111111111111111,\"holder\":{\"name\":\"Ann \\\"Lee\\\"\"}}\n");
    let command = "[[sink]]\ntype = 'command'\ncommand = ['sh', '-c', 'printf declined:; cat >&2; exit 65']";
    for (status, sink) in [(422, receiver.sink()), (200, receiver.sink()), (0, command.to_owned())] {
        receiver.answer(move |request| Reply::status(status).with_body(format!("{{\"error\": {}}}", request.body)));
        site.job(&[ONE_TRY, FROM_FOLDER, &sink]);
        let log = site.try_run(&["run", "--once"]).exits(1).says("\"card\":***").stderr;
        assert!(!log.contains("41111") && !log.contains("Lee"), "{log}");
    }
}

#[test]
fn a_source_takes_no_web_page_for_records_whatever_its_format() {
    let api = Receiver::start();
    for (format, page) in [("csv", "<html>\nBack soon\n</html>"), ("lines", FORM), ("xml", FORM)] {
        let site = Site::new();
        api.answer(move |_| Reply::status(200).with_body(page));
        site.job(&[ONE_TRY, &format!("[source]\ntype = 'http'\nurl = '{}'\nformat = '{format}'", api.url), TO_FOLDER]);
        site.try_run(&["run", "--once"]).exits(1).says(" page");
        assert!(site.files("out").is_empty());
    }
}

#[test]
fn a_token_is_renewed_after_a_403_by_sources_lookups_and_sinks() {
    let (site, issuer, api, issued) = (Site::new(), Receiver::start(), Receiver::start(), AtomicUsize::new(0));
    issuer.answer(move |_| {
        Reply::ok(
            json!({"access_token": if issued.fetch_add(1, SeqCst).is_multiple_of(2) { "stale" } else { "fresh" }}),
        )
    });
    api.answer(|request| match &*request.headers["authorization"] {
        "Bearer fresh" => Reply::ok(json!({"id": 1})),
        _ => Reply::status(403),
    });
    let auth =
        format!("auth = {{ type = 'oauth2', token_url = '{}', client_id = 'a', client_secret = 'b' }}", issuer.url);
    let source = format!("[source]\ntype = 'http'\nurl = '{}'", api.url);
    let lookup = format!("[[transform]]\ntype = 'lookup'\nurl = '{}/{{key}}'\non = 'id'\ninto = 'row'", api.url);
    site.job(&[ONE_TRY, &source, &auth, &lookup, &auth, &api.sink(), &auth]);
    site.once();
    assert_eq!((issuer.requests().len(), api.accepted().len()), (6, 3));
}
