//! The HTTP API: its token, its refusals and its description.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

fn started() -> (Site, Daemon) {
    let site = Site::new();
    site.job(&["schedule = \"manual\"", FROM_FOLDER, TO_FOLDER]);
    let daemon = site.daemon();
    (site, daemon)
}

#[test]
fn every_described_route_exists_and_wants_the_token_if_it_says_so() {
    let (_site, daemon) = started();
    let description = daemon.request("GET", "/openapi.json", &[], "").json();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() >= 18);
    for (path, methods) in paths.iter().filter(|(path, _)| !path.starts_with("/hooks")) {
        let (method, operation) = methods.as_object().unwrap().iter().next().unwrap();
        let (method, path) = (method.to_uppercase(), path.replace("{job}", "job"));
        let guarded = !operation["security"].as_array().unwrap().is_empty();
        assert_eq!(guarded, path.starts_with("/v1"));
        for headers in [&[][..], &[("authorization", "Bearer wrong")]] {
            assert_eq!(daemon.request(&method, &path, headers, "").status, if guarded { 401 } else { 200 }, "{path}");
        }
        if guarded {
            let wrong = format!("{path}?unknown=1");
            let (right, other) = if method == "GET" {
                (daemon.get(&wrong), daemon.post(&path))
            } else {
                (daemon.post(&wrong), daemon.get(&path))
            };
            assert_eq!((right.status, other.status), (400, 405), "{path}");
            assert_eq!(other.headers["content-type"], "application/problem+json");
        }
    }
}

#[test]
fn a_request_that_is_not_understood_changes_nothing() {
    let (site, daemon) = started();
    site.put("in/a.csv", csv([1]));
    assert_eq!(daemon.post("/v1/jobs/job/trigger?wait=true").json()["outcome"]["delivered"], 1);
    let (before, reset) = (site.watermark("job"), "/v1/jobs/job/watermark/reset");
    for query in ["", "?to=", "?to=banana", "?to=start&to=now", "?to=start&dry_run=yes", "?to=start&dryrun=true"] {
        assert_eq!(daemon.post(&format!("{reset}{query}")).status, 400, "{query}");
    }
    let token = format!("Bearer {TOKEN}");
    let with_body =
        |body: &str| daemon.request("POST", &format!("{reset}?to=start"), &[("authorization", &token)], body);
    assert_eq!(with_body("{\"dry_run\": true}").status, 400);
    assert_eq!(with_body(&" ".repeat(8_000_000)).status, 413);
    assert_eq!(daemon.post("/v1/jobs/job/dead-letters/discard?id=").status, 400);
    assert_eq!(daemon.post("/v1/jobs/nobody/pause").json()["status"], 404);
    assert_eq!(site.watermark("job"), before);
}

#[test]
fn the_command_lines_own_routes_are_for_the_states_owner_alone() {
    let (site, daemon) = started();
    assert_eq!(site.dir.join(".tidepoll/control.sock").metadata().unwrap().mode() & 0o777, 0o600);
    assert_eq!((daemon.get("/local/sign-in").status, daemon.get("/local/export").status), (404, 404));
}

#[test]
fn a_token_is_made_once_and_signs_in_to_the_dashboard() {
    let mut site = Site::new();
    site.env.clear();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let token = site.run(&["token"]).stdout.trim().to_owned();
    let daemon = site.daemon();
    assert_eq!(daemon.request("GET", "/v1/jobs", &[("authorization", &format!("Bearer {token}"))], "").status, 200);
    assert_eq!(site.run(&["dashboard"]).stdout.trim(), format!("{}/#token={token}", daemon.url));
    assert!(!daemon.log().contains(&token));
}

#[test]
fn an_empty_token_is_refused_at_the_start() {
    let site = Site::new().with_env("TIDEPOLL_TOKEN", " ");
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.try_run(&["run", "--listen", "127.0.0.1:0"]).exits(2).says("TIDEPOLL_TOKEN");
}

#[test]
fn the_hooks_address_serves_webhooks_alone() {
    let site = Site::new();
    site.job(&["[source]\ntype = \"webhook\"\ntoken = \"hook-0123456789abcdef\"", TO_FOLDER]);
    let address = format!("127.0.0.1:{}", free_port());
    let daemon = site.daemon_with(&["--hooks-listen", &address]);
    let send = |method, path: &str, token: &str| {
        let headers = [("authorization", &*format!("Bearer {token}")), ("content-type", "application/json")];
        request(method, &format!("http://{address}{path}"), &headers, "{\"id\": 1}").unwrap().status
    };
    assert_eq!(send("POST", "/hooks/job", TOKEN), 401);
    assert_eq!(send("GET", "/v1/jobs", TOKEN), 404);
    assert_eq!((send("POST", "/hooks/job", "hook-0123456789abcdef"), site.ids()), (200, vec![1]));
    daemon.post("/v1/jobs/job/pause");
    assert_eq!((send("POST", "/hooks/job", "hook-0123456789abcdef"), site.ids()), (503, vec![1]));
}

#[test]
fn https_is_served_and_a_reload_takes_up_a_renewed_certificate() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let (first, second) = (Scratch::new(), Scratch::new());
    let (old, new) = (Certificate::create(&first), Certificate::create(&second));
    let address = format!("127.0.0.1:{}", free_port());
    let (chain, key) = (old.cert_file.to_str().unwrap(), old.key_file.to_str().unwrap());
    let mut daemon = site.spawn(&["run", "--listen", &address, "--tls-cert", chain, "--tls-key", key]);
    let trusted = |authority: &Certificate| {
        let mut client = Command::new(program("openssl"));
        client.args(["s_client", "-verify_return_error", "-connect", &address, "-CAfile"]).arg(&authority.ca_file);
        client.output().unwrap().status.success()
    };
    wait_until("the first certificate", || trusted(&old));
    assert!(!trusted(&new));
    std::fs::copy(&new.cert_file, chain).unwrap();
    std::fs::copy(&new.key_file, key).unwrap();
    daemon.signal(Signal::HUP);
    wait_until("the renewed certificate", || trusted(&new));
}
