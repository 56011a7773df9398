//! Roles and named tokens: what each role may do, on every route and the SQL port, and what a revoke ends.

mod actions;
mod viewer;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use sqlx::Connection;

use crate::support::*;

const MANUAL: &str = "schedule = 'manual'";
const ROLES: [&str; 3] = ["viewer", "operator", "admin"];

fn add_token(site: &Site, name: &str, role: &str) -> String {
    site.run(&["token", "add", name, "--role", role]).stdout.trim().to_owned()
}

fn ask(daemon: &Daemon, token: &str, method: &str, path: &str) -> Reply {
    daemon.request(method, path, &[("authorization", &format!("Bearer {token}"))], "")
}

/// Each route under `/v1`: its method, its path, and what OpenAPI says of it.
fn routes(daemon: &Daemon) -> Vec<(String, String, Value)> {
    let (description, mut routes) = (daemon.get("/openapi.json").json(), Vec::new());
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            assert_eq!(operation["x-role"].is_string(), path.starts_with("/v1/"), "{path}");
            routes.push((method.to_uppercase(), path.clone(), operation.clone()));
        }
    }
    routes.retain(|(_, path, _)| path.starts_with("/v1/"));
    routes
}

/// A route that is added for another role than the operator gets its line here, so that its role is chosen twice.
fn expected_role(id: &str) -> &'static str {
    match id {
        "listJobs" | "getJob" | "getWatermark" | "getHistory" | "listHistory" | "getMe" | "listActions" => "viewer",
        "resetWatermark" | "discardDeadLetters" | "listTokens" | "addToken" | "revokeToken" => "admin",
        _ => "operator",
    }
}

#[test]
fn every_route_refuses_exactly_the_roles_below_its_own() {
    let site = Site::new();
    site.job(&[MANUAL, FROM_FOLDER, TO_FOLDER]);
    let daemon = site.daemon();
    let tokens = ROLES.map(|role| add_token(&site, &format!("a-{role}"), role));
    // A request that passes the check of its role is refused for its parameter, so none changes anything.
    let check = |method: &str, path: &str, least: &Value| {
        let least = ROLES.iter().position(|role| least == role).unwrap();
        for (rank, token) in tokens.iter().enumerate() {
            let status = ask(&daemon, token, method, &format!("{path}unknown=1")).status;
            assert_eq!(status, if rank < least { 403 } else { 400 }, "{method} {path} as {}", ROLES[rank]);
        }
    };
    let (routes, mut raised) = (routes(&daemon), Vec::new());
    assert!(routes.len() >= 25);
    for (method, path, operation) in &routes {
        assert_eq!(operation["x-role"], expected_role(operation["operationId"].as_str().unwrap()), "{path}");
        assert_eq!(operation["x-action"].is_string(), method == "POST" && path != "/v1/query", "{path}");
        let path = path.replace("{job}", "job");
        check(method, &format!("{path}?"), &operation["x-role"]);
        for flag in operation["parameters"].as_array().unwrap().iter().filter(|flag| flag["x-role"].is_string()) {
            let name = flag["name"].as_str().unwrap();
            check(method, &format!("{path}?{name}=true&"), &flag["x-role"]);
            check(method, &format!("{path}?{name}=false&"), &operation["x-role"]);
            raised.push(name);
        }
        if operation["x-role"] == "viewer" {
            assert_eq!(ask(&daemon, &tokens[0], method, &path).status, 200, "{path}");
        }
    }
    raised.sort_unstable();
    assert_eq!(raised, ["allow_deletes", "repair"]);
    let twice = "/v1/jobs/job/trigger?allow_deletes=false&allow_deletes=true";
    assert_eq!(ask(&daemon, &tokens[1], "POST", twice).status, 400);
    assert_eq!(site.run(&["actions", "job", "--json"]).stdout, "");
}

#[test]
fn the_docs_give_each_route_its_role() {
    let site = Site::new();
    site.job(&[MANUAL, FROM_FOLDER, TO_FOLDER]);
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/api.md")).unwrap();
    for (method, path, operation) in routes(&site.daemon()) {
        let names_it = |cell: &str| ["`", "?"].iter().any(|end| cell.contains(&format!("`{method} {path}{end}")));
        let row = page.lines().map(|line| line.split('|').collect::<Vec<_>>());
        let row = row.filter(|cells| cells.len() > 3).find(|cells| names_it(cells[1]));
        let role = operation["x-role"].as_str().unwrap();
        assert!(row.is_some_and(|cells| cells[2].trim().starts_with(role)), "{method} {path} needs {role}");
    }
}

#[test]
fn a_token_is_shown_once_and_works_until_it_is_revoked() {
    let site = Site::new();
    site.job(&[MANUAL, FROM_FOLDER, TO_FOLDER]);
    let token = add_token(&site, "ann@example.com", "operator");
    site.try_run(&["token", "add", "ann@example.com", "--role", "admin"]).exits(2).says("already");
    site.try_run(&["token", "add", "admin", "--role", "viewer"]).exits(2).says("plain token");
    site.try_run(&["token", "add", "two words", "--role", "viewer"]).exits(2).says("letters");
    site.try_run(&["token", "add", "bob", "--role", "boss"]).exits(2).says("operator");
    site.try_run(&["token", "revoke", "bob"]).exits(2).says("no token");
    assert!(!site.try_run(&["token", "revoke", &token]).exits(2).stderr.contains(&token));
    assert_eq!(site.run(&["token"]).stdout.trim(), TOKEN);
    let listed = json_lines(&site.run(&["token", "list", "--json"]).stdout);
    assert_eq!((listed.len(), &listed[0]["role"]), (1, &json!("operator")));

    let daemon = site.daemon();
    assert_eq!(ask(&daemon, &token, "GET", "/v1/me").json(), json!({ "name": "ann@example.com", "role": "operator" }));
    assert_eq!(daemon.get("/v1/me").json(), json!({ "name": "admin", "role": "admin" }));
    let own = daemon.post("/v1/tokens/add?name=own&role=admin").json()["token"].as_str().unwrap().to_owned();
    assert_eq!(ask(&daemon, &own, "POST", "/v1/tokens/revoke?name=own").status, 200);
    site.run(&["token", "revoke", "ann@example.com"]);
    let second = add_token(&site, "ann@example.com", "viewer");
    assert_eq!([&own, &token, &second].map(|token| ask(&daemon, token, "GET", "/v1/jobs").status), [401, 401, 200]);

    let mut kept = (daemon.log() + &site.run(&["actions"]).stdout + &site.run(&["token", "list"]).stdout).into_bytes();
    site.files(".tidepoll").iter().for_each(|file| kept.extend(std::fs::read(file).unwrap_or_default()));
    let kept = String::from_utf8_lossy(&kept);
    assert!(kept.contains("named-token/") && [own, token, second].iter().all(|token| !kept.contains(token)));
}

#[test]
fn tokens_and_actions_move_with_an_export() {
    let (site, moved) = (Site::new(), Site::new());
    for site in [&site, &moved] {
        site.job(&[MANUAL, FROM_FOLDER, TO_FOLDER]);
    }
    let token = add_token(&site, "support", "viewer");
    site.run(&["pause", "job"]);
    let export = site.run(&["state", "export"]).stdout;
    moved.run_with_input(&["state", "import"], export.trim_end().rsplit_once('\n').unwrap().0).exits(2);
    moved.run_with_input(&["state", "import"], &export).exits(0).says("support");
    assert_eq!(moved.run(&["state", "export"]).stdout, export);
    let lines = ask(&moved.daemon(), &token, "GET", "/v1/actions").json();
    let actions: Vec<&Value> = lines.as_array().unwrap().iter().map(|line| &line["action"]).collect();
    assert_eq!(actions, ["add", "pause", "import"]);
}

/// A request whose answer has begun, and has no end of its own.
fn open_stream(daemon: &Daemon, token: &str, start: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let headers = format!("host: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: {}", body.len());
    write!(stream, "{start} HTTP/1.1\r\n{headers}\r\naccept: text/event-stream\r\n\r\n{body}").unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    stream
}

/// Reads until the daemon hangs up, which it must do without the mark of a complete answer.
#[track_caller]
fn is_broken_off(mut stream: TcpStream) {
    let mut rest = Vec::new();
    if let Err(error) = stream.read_to_end(&mut rest) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    assert!(!rest.ends_with(b"\r\n0\r\n\r\n"));
}

#[test]
fn a_revoke_ends_the_streams_and_sessions_of_that_token_on_every_node() {
    let database = Database::postgres();
    let site = Site::new().with_env("TIDEPOLL_STATE", &database.url);
    site.job(&[MANUAL, FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv([1]));
    let address = format!("127.0.0.1:{}", free_port());
    let owner = site.daemon();
    wait_until("the job's owner", || owner.job("job")["state"] == "idle");
    let other = site.daemon_with(&["--sql-listen", &address]);
    let added = owner.post("/v1/tokens/add?name=night&role=operator").json();
    let (night, day) = (added["token"].as_str().unwrap(), add_token(&site, "day", "operator"));

    assert_eq!(other.job("job")["state"], "standby");
    assert_eq!(ask(&other, night, "POST", "/v1/jobs/job/trigger?wait=true").json()["outcome"]["delivered"], 1);
    assert_eq!(ask(&other, night, "POST", "/v1/jobs/job/trigger?wait=true&allow_deletes=true").status, 403);
    let lines = owner.get("/v1/actions?job=job").json();
    assert_eq!((lines.as_array().unwrap().len(), &lines[0]["who"]), (1, &json!("night")));

    let streams = [
        open_stream(&owner, night, "GET /v1/jobs/job/tail", ""),
        open_stream(&other, night, "GET /v1/jobs/job/tail", ""),
        open_stream(&owner, night, "POST /v1/query", r#"{"query": "SELECT STREAM * FROM job"}"#),
    ];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connect =
        |token: &str| runtime.block_on(sqlx::PgConnection::connect(&format!("postgres://a:{token}@{address}/a")));
    let answers = |session: &mut sqlx::PgConnection| {
        runtime.block_on(sqlx::raw_sql("SELECT * FROM job").fetch_all(session)).is_ok_and(|rows| rows.len() == 1)
    };
    let mut sessions = [connect(night).unwrap(), connect(&day).unwrap()];
    assert_eq!(sessions.each_mut().map(answers), [true, true]);

    site.run(&["token", "revoke", "night"]);
    assert_eq!([&owner, &other].map(|node| ask(node, night, "GET", "/v1/jobs").status), [401, 401]);
    streams.into_iter().for_each(is_broken_off);
    wait_until("the session to end", || !answers(&mut sessions[0]));
    assert!(answers(&mut sessions[1]));
    assert!(connect(night).unwrap_err().to_string().contains("the password is wrong"));
    let viewer = add_token(&site, "support", "viewer");
    assert!(connect(&viewer).unwrap_err().to_string().contains("needs the role operator"));
}

#[test]
fn without_the_state_no_named_token_is_accepted_and_nothing_is_changed() {
    let mut postgres = Postgres::start();
    let site = Site::new().with_env("TIDEPOLL_STATE", &postgres.database().url);
    site.job(&[MANUAL, FROM_FOLDER, TO_FOLDER]);
    let (daemon, token) = (site.daemon(), add_token(&site, "support", "viewer"));
    site.named_job("second", &[MANUAL, FROM_FOLDER, "[[sink]]\ntype = 'file'\npath = 'other'"]);
    postgres.server.stop();
    let refusal = ask(&daemon, &token, "GET", "/v1/me");
    assert!(refusal.status == 503 && !refusal.body.contains("127.0.0.1"), "{}", refusal.body);
    assert_eq!((daemon.get("/v1/me").status, daemon.post("/v1/reload").status), (200, 503));
    postgres.server.start();
    wait_until("the state", || ask(&daemon, &token, "GET", "/v1/jobs").status == 200);
    assert_eq!(daemon.get("/v1/jobs/second").status, 404);
}
