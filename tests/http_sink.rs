//! The sinks that send: HTTP, stdout and command.

mod environment;
mod refusals;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

const QUICK: &str = "[retry]\nbackoff = \"5ms\"\n";
const KEEP_GOING: &str = "on_error = \"dead-letter\"\n[retry]\nbackoff = \"5ms\"\n";

fn site_with(records: i64, parts: &[&str]) -> Site {
    let site = Site::new();
    site.put("in/a.csv", csv(1..=records));
    site.job(parts);
    site
}

fn to(url: &str) -> String {
    format!("[[sink]]\ntype = \"http\"\nurl = \"{url}\"\n")
}

/// Answers as `answer` says for the nth request, from 0, and notes when each came.
fn script(receiver: &Receiver, answer: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Arc<Mutex<Vec<Instant>>> {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&times);
    receiver.answer(move |_| {
        let mut times = noted.lock();
        times.push(Instant::now());
        answer(times.len() - 1)
    });
    times
}

#[test]
fn fields_fill_the_url_and_headers_as_text() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.put("in/a.jsonl", "{\"id\":\"a/b?c\",\"who\":\"x\\r\\nAdmin: 1\"}\n{\"id\":\"..\",\"who\":1}\n{\"who\":1}\n");
    let sink = to(&format!("{}/items/{{id}}?v={{id}}", receiver.url));
    site.job(&[KEEP_GOING, FROM_FOLDER, &sink, "method = \"put\"\nheaders = { X-Who = \"{who}\" }"]);
    site.once();
    let [request] = &receiver.requests()[..] else { panic!("{:?}", receiver.requests()) };
    assert_eq!((&*request.method, &*request.target), ("PUT", "/items/a%2Fb%3Fc?v=a%2Fb%3Fc"));
    assert_eq!(request.headers["x-who"], "x%0D%0AAdmin: 1");
    assert_eq!(site.dead_letters("job").len(), 2);
}

#[test]
fn batches_are_arrays_that_body_can_wrap() {
    let receiver = Receiver::start();
    site_with(7, &[FROM_FOLDER, &receiver.sink(), "batch_size = 3\nbody = '{ids: map(.id | tonumber)}'"]).once();
    assert_eq!(receiver.records(), [json!({"ids": [1, 2, 3]}), json!({"ids": [4, 5, 6]}), json!({"ids": [7]})]);
}

#[test]
fn one_bad_record_in_a_batch_costs_only_itself() {
    let receiver = Receiver::start();
    receiver.answer(|request| Reply::status(if request.body.contains("name 13") { 422 } else { 200 }));
    let site = site_with(20, &[KEEP_GOING, FROM_FOLDER, &receiver.sink(), "batch_size = 8"]);
    site.once();
    assert_eq!(ids(&receiver.records()), Vec::from_iter((1..=20).filter(|id| *id != 13)));
    assert_eq!(site.dead_letters("job")[0]["record"]["id"], "13");
}

#[test]
fn a_raw_file_is_the_body() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let content = "0123456789\n".repeat(100_000);
    site.put("in/a b.bin", &content);
    site.job(&[FROM_FOLDER, "format = \"raw\"", &to(&format!("{}/files/{{name}}", receiver.url))]);
    site.once();
    let request = &receiver.accepted()[0];
    assert_eq!((&*request.target, &*request.headers["content-length"]), ("/files/a%20b.bin", "1100000"));
    assert!(request.body == content);
}

#[test]
fn retry_after_is_waited_out_and_blames_no_record() {
    let receiver = Receiver::start();
    let times = script(&receiver, |nth| match nth {
        0 => Reply::status(429).with_header("retry-after", 1),
        _ => Reply::status(200),
    });
    site_with(2, &[KEEP_GOING, FROM_FOLDER, &receiver.sink()]).once();
    assert_eq!(ids(&receiver.records()), [1, 2]);
    let (times, requests) = (times.lock(), receiver.requests());
    assert!(times[1] - times[0] >= Duration::from_secs(1));
    assert_eq!(requests[0].headers["idempotency-key"], requests[1].headers["idempotency-key"]);
}

#[test]
fn a_rate_limit_holds_under_concurrency() {
    let (receiver, start) = (Receiver::start(), Instant::now());
    site_with(21, &["concurrency = 8", FROM_FOLDER, &receiver.sink(), "rate_limit = \"20/1s\""]).once();
    assert_eq!(receiver.records().len(), 21);
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn an_oauth2_token_is_shared_and_renewed_when_refused() {
    let (issuer, receiver) = (Receiver::start(), Receiver::start());
    script(&issuer, |nth| Reply::ok(json!({"access_token": format!("token-{nth}"), "expires_in": 3600})));
    let uses = AtomicUsize::new(0);
    receiver.answer(move |request| {
        let revoked = request.headers["authorization"] == "Bearer token-0" && uses.fetch_add(1, SeqCst) >= 10;
        Reply::status(if revoked { 401 } else { 200 })
    });
    let auth = format!("[sink.auth]\ntype = 'oauth2'\ntoken_url = '{}/token'\nscopes = ['a', 'b']", issuer.url);
    let client = "client_id = 'me'\nclient_secret = 'pw'";
    site_with(40, &["concurrency = 8\n[retry]\nattempts = 1", FROM_FOLDER, &receiver.sink(), &auth, client]).once();
    assert_eq!(receiver.records().len(), 40);
    let [first, _] = &issuer.requests()[..] else { panic!("{:?}", issuer.requests()) };
    assert_eq!(first.body, "grant_type=client_credentials&scope=a+b");
    assert_eq!(first.headers["authorization"], "Basic bWU6cHc=");
}

#[test]
fn an_oauth2_token_is_renewed_when_it_expires_also_where_the_secret_goes_in_the_form() {
    let (issuer, receiver) = (Receiver::start(), Receiver::start());
    issuer.answer(|request| match request.body.contains("client_secret=pw") {
        true => Reply::ok(json!({"access_token": "token", "expires_in": "0"})),
        false => Reply::status(401),
    });
    let auth =
        format!("auth = {{ type = 'oauth2', token_url = '{}', client_id = 'me', client_secret = 'pw' }}", issuer.url);
    site_with(3, &[FROM_FOLDER, &receiver.sink(), &auth]).once();
    assert_eq!((issuer.requests().len(), issuer.accepted().len()), (4, 3));
}

#[test]
fn a_refused_sign_in_makes_no_dead_letter() {
    let (issuer, receiver) = (Receiver::start(), Receiver::start());
    issuer.answer(|request| Reply::status(400).with_body(format!("invalid_client {request:?}")));
    let auth = format!("[sink.auth]\ntype = 'oauth2'\ntoken_url = '{}'\nclient_id = 'me'", issuer.url);
    let site = site_with(1, &[KEEP_GOING, FROM_FOLDER, &receiver.sink(), &auth, "client_secret = 'hunter2secret'"]);
    let log = site.try_run(&["run", "--once"]).exits(1).says("invalid_client").stderr;
    assert!(!log.contains("hunter2secret") && !log.contains("bWU6aHVudGVy"), "{log}");
    assert!(site.dead_letters("job").is_empty());
}

#[test]
fn credentials_follow_a_redirect_only_within_their_host() {
    let (home, other) = (Receiver::start(), Receiver::start());
    let away = other.url.clone();
    home.answer(move |request| match &*request.target {
        "/records" => Reply::status(308).with_header("location", "/moved"),
        _ => Reply::status(307).with_header("location", &away),
    });
    let keys = "auth = { type = 'bearer', token = 'token' }\nheaders = { X-Api-Key = 'key' }";
    site_with(1, &[FROM_FOLDER, &home.sink(), keys]).once();
    let signed = |request: &Request| ["authorization", "x-api-key"].map(|name| request.headers.contains_key(name));
    assert_eq!(signed(&home.requests()[1]), [true, true]);
    assert_eq!(signed(&other.requests()[0]), [false, false]);
    assert_eq!(ids(&other.records()), [1]);
}

#[test]
fn a_redirect_that_would_drop_the_record_is_not_success() {
    let receiver = Receiver::start();
    receiver.answer(|request| match &*request.target {
        "/records" => Reply::status(302).with_header("location", "/sign-in"),
        _ => Reply::status(200),
    });
    site_with(1, &[QUICK, FROM_FOLDER, &receiver.sink()]).try_run(&["run", "--once"]).exits(1).says("302");
    assert!(receiver.accepted().is_empty());
}

#[test]
fn a_reply_that_echoes_secrets_is_shown_without_them() {
    let receiver = Receiver::start();
    receiver.answer(|request| {
        let (signature, key) = (&request.headers["authorization"], &request.headers["x-key"]);
        Reply::status(422).with_body(format!("refused {} {signature} {key}", request.target))
    });
    let url = format!("{}/hook/SECRET-in-path-1?key=SECRET-in-query", receiver.url.replace("//", "//me:SECRET-pw@"));
    let site = site_with(1, &[KEEP_GOING, FROM_FOLDER, &to(&url), "headers = { X-Key = 'SECRET-in-header' }"]);
    let site = site.with_env("TIDEPOLL_LOG", "trace");
    let shown = site.once().stderr + &site.dead_letters("job")[0].to_string() + &site.run(&["state", "export"]).stdout;
    assert!(shown.contains("refused /hook/***?key=*** Basic *** ***") && !shown.contains("SECRET"), "{shown}");
}

#[test]
fn a_silent_server_is_an_outage_after_the_timeout() {
    let receiver = Receiver::start();
    let proxy = Proxy::to(receiver.port);
    proxy.stall_after(0, Direction::ToClient);
    let sink = to(&proxy.reroute(&receiver.url));
    let site = site_with(1, &["[retry]\nattempts = 1", FROM_FOLDER, &sink, "timeout = \"200ms\""]);
    site.try_run(&["run", "--once"]).exits(1).says("was silent for 200ms");
}

#[test]
fn a_certificate_is_trusted_only_through_ca_file() {
    let site = site_with(1, &[]);
    let certificate = Certificate::create(&site.dir);
    let receiver = Receiver::start_tls(&certificate);
    site.job(&[QUICK, FROM_FOLDER, &receiver.sink()]);
    site.try_run(&["run", "--once"]).exits(1).says("ca_file");
    site.job(&[QUICK, FROM_FOLDER, &receiver.sink(), &format!("ca_file = {:?}", certificate.ca_file)]);
    site.run(&["check", "--connect"]);
    site.once();
    assert_eq!(Vec::from_iter(receiver.requests().iter().map(|request| request.method.clone())), ["HEAD", "POST"]);
}

#[test]
fn stdout_holds_one_document_however_many_files_were_read() {
    let printed = |format: &str| {
        let site = site_with(1, &[FROM_FOLDER, "[sink]\ntype = \"stdout\"", &format!("format = \"{format}\"")]);
        site.put("in/b.csv", csv([2]));
        site.once().stdout
    };
    assert_eq!(ids(&json_lines(&printed("jsonl"))), [1, 2]);
    assert_eq!(ids(&serde_json::from_str::<Vec<_>>(&printed("json")).unwrap()), [1, 2]);
    assert_eq!(printed("csv").replace('\r', ""), csv([1, 2]));
    let xml = printed("xml");
    assert_eq!(["<records", "<record>", "</records>"].map(|tag| xml.matches(tag).count()), [1, 2, 1]);
}

#[test]
fn a_command_gets_batches_and_can_blame_a_record() {
    let script = "cat > last; grep -q 'name 3' last && exit 65; cat last | tee -a got";
    let sink = format!("[sink]\ntype = 'command'\nbatch_size = 4\ncommand = ['sh', '-c', {script:?}]");
    let site = site_with(6, &[KEEP_GOING, FROM_FOLDER, &sink]);
    assert_eq!(site.once().stdout, "");
    assert_eq!(ids(&site.records("got")), [1, 2, 4, 5, 6]);
    assert_eq!(site.dead_letters("job").len(), 1);
}
