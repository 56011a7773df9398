//! Refresh tokens that are good for one use, and the JWT bearer grant.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ONE_TRY, form, from};
use crate::support::*;

/// A service that ends a login whose refresh token is used twice, and takes only its latest access token.
#[derive(Default)]
struct Service {
    /// How many tokens it has issued.
    issued: usize,
    is_revoked: bool,
    is_expired: bool,
    /// While it is set, a new token has been issued and its reply waits.
    is_slow: bool,
}

fn serve(api: &Receiver, life_seconds: u32) -> Arc<Mutex<Service>> {
    let shared = Arc::new(Mutex::new(Service::default()));
    let service = Arc::clone(&shared);
    api.answer(move |request| {
        let mut now = service.lock();
        if request.target != "/token" {
            let is_latest =
                request.headers.get("authorization") == Some(&format!("Bearer access-{}-of-ours", now.issued));
            return match &*request.target {
                _ if !is_latest || now.is_expired || now.is_revoked => Reply::status(401),
                "/forbidden" => Reply::status(403),
                _ => Reply::ok(json!([{"id": now.issued}])),
            };
        }
        let form = form(&request.body);
        if !form.contains_key("client_id") {
            return Reply::status(401).with_body(json!({"error": "invalid_client"}));
        }
        now.is_revoked |= form["refresh_token"] != format!("refresh-{}-of-ours", now.issued);
        if now.is_revoked || form["grant_type"] != "refresh_token" {
            return Reply::status(400).with_body(json!({"error": "invalid_grant", "got": form["refresh_token"]}));
        }
        (now.issued, now.is_expired) = (now.issued + 1, false);
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}-of-ours", now.issued));
        drop(now);
        wait_until("leave to answer", || !service.lock().is_slow);
        Reply::ok(json!({"access_token": access, "refresh_token": refresh, "expires_in": life_seconds}))
    });
    shared
}

fn auth(api: &Receiver, first: usize) -> String {
    format!(
        "auth = {{ type = 'oauth2', token_url = '{}/token', client_id = 'app', client_secret = 'app-secret', \
         refresh_token = 'refresh-{first}-of-ours' }}",
        api.url
    )
}

#[test]
fn a_login_outlives_commands_resets_and_a_move_and_is_never_shown() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, 0);
    site.job(&[&from(&api, "/"), &auth(&api, 0), TO_FOLDER]);
    site.run(&["check", "--connect"]);
    site.once();
    site.run(&["preview", "job"]);
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    let export = site.run(&["state", "export"]).stdout;
    for line in json_lines(&export) {
        let value = BASE64_STANDARD.decode(line["entry"]["value"].as_str().unwrap_or("")).unwrap();
        let inner = BASE64_URL_SAFE_NO_PAD.decode(&value).unwrap_or_default();
        assert!(!format!("{line}{}", String::from_utf8_lossy(&[value, inner].concat())).contains("of-ours"), "{line}");
    }
    let moved = Site::new();
    moved.job(&[&from(&api, "/"), &auth(&api, 0), TO_FOLDER]);
    moved.run_with_input(&["state", "import"], &export).exits(0);
    moved.once();
    assert_eq!((moved.ids(), service.lock().is_revoked), (vec![5], false));
}

#[test]
fn a_refused_refresh_token_blocks_until_the_setting_has_a_new_one() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, 3600);
    site.job(&[ONE_TRY, &from(&api, "/"), &auth(&api, 0), TO_FOLDER]);
    site.once();
    service.lock().is_revoked = true;
    let failed =
        site.try_run(&["run", "--once"]).exits(1).says("blocked").says("invalid_grant").says("auth.refresh_token");
    assert!(!failed.stderr.contains("of-ours"), "{}", failed.stderr);
    *service.lock() = Service { issued: 70, ..Service::default() };
    site.job(&[ONE_TRY, &from(&api, "/"), &auth(&api, 70), TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [1, 71]);
}

#[test]
fn jobs_nodes_and_commands_renew_one_at_a_time_and_share_the_access_token() {
    let database = Database::postgres();
    for (site, nodes) in [(Site::new(), 1), (Site::new().with_env("TIDEPOLL_STATE", &database.url), 2)] {
        let api = Receiver::start();
        let service = serve(&api, 3600);
        for n in 0..6 {
            site.named_job(
                &format!("job{n}"),
                &["schedule = '50ms'", &from(&api, "/"), &auth(&api, 0), &api.sink(), &auth(&api, 0)],
            );
        }
        let nodes: Vec<Daemon> = (0..nodes).map(|_| site.daemon()).collect();
        for round in 1..=4 {
            let body = json!({"id": round}).to_string();
            wait_until("a delivery", || api.accepted().iter().any(|request| request.body == body));
            assert_eq!(service.lock().issued, round);
            service.lock().is_expired = round < 4;
            site.run(&["check", "--connect", "job0"]);
        }
        assert!(!service.lock().is_revoked);
        assert!(nodes.iter().all(|node| !node.log().contains("of-ours")));
    }
}

#[test]
fn a_command_beside_a_daemon_stores_its_token_through_it() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, 0);
    site.job(&["schedule = '1h'", &from(&api, "/"), &auth(&api, 0), TO_FOLDER]);
    let _daemon = site.daemon();
    wait_until("the first poll", || site.ids() == [1]);
    site.run(&["check", "--connect"]);
    site.run(&["trigger", "job", "--wait"]);
    assert_eq!((site.ids(), service.lock().is_revoked), (vec![1, 3], false));
}

#[test]
fn a_stop_waits_for_the_token_that_is_on_its_way() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, 0);
    service.lock().is_slow = true;
    site.job(&[&from(&api, "/"), &auth(&api, 0), TO_FOLDER]);
    let mut daemon = site.daemon();
    wait_until("the request", || service.lock().issued == 1);
    daemon.signal(rustix::process::Signal::TERM);
    std::thread::sleep(Duration::from_millis(1500));
    service.lock().is_slow = false;
    daemon.wait().exits(0);
    site.once();
    assert!(!service.lock().is_revoked);
}

#[test]
fn a_resource_that_is_forbidden_uses_up_one_token_and_not_one_for_each_request() {
    let (site, api) = (Site::new(), Receiver::start());
    let service = serve(&api, 3600);
    site.job(&[
        "[retry]\nattempts = 4\nmax_backoff = '10ms'",
        FROM_FOLDER,
        &api.sink().replace("records", "forbidden"),
        &auth(&api, 0),
    ]);
    site.put("in/a.csv", csv([1]));
    site.try_run(&["run", "--once"]).exits(1).says("403");
    assert_eq!(service.lock().issued, 2);
}

fn openssl(site: &Site, arguments: &str) -> String {
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&*site.dir).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// openssl takes an ECDSA signature in DER, and a JWT has its two numbers side by side.
fn der(signature: &[u8]) -> Vec<u8> {
    let integer = |half: &[u8]| {
        let digits = &half[half.iter().position(|byte| *byte != 0).unwrap()..];
        let digits = [&[0][..usize::from(digits[0] >= 0x80)], digits].concat();
        [vec![2, digits.len() as u8], digits].concat()
    };
    let both = [integer(&signature[..32]), integer(&signature[32..])].concat();
    [vec![0x30, both.len() as u8], both].concat()
}

#[test]
fn a_jwt_is_signed_so_that_openssl_verifies_it() {
    for (algorithm, make) in [
        ("RS256", "genrsa -out key.pem 2048"),
        ("RS256", "genrsa -traditional -out key.pem 2048"),
        ("ES256", "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem"),
    ] {
        let (site, api) = (Site::new(), Receiver::start());
        openssl(&site, make);
        api.answer(|request| match request.headers.get("authorization") {
            None => Reply::ok(json!({"access_token": "granted"})),
            Some(header) => Reply::ok(json!([{"id": i64::from(header == "Bearer granted")}])),
        });
        let auth = format!(
            "auth = {{ type = 'jwt', token_url = '{}/token', key_file = '{}/key.pem', key_id = 'k1', claims = {{ iss = 'app', n = 7 }} }}",
            api.url,
            site.dir.display()
        );
        site.job(&[ONE_TRY, &from(&api, "/"), &auth, TO_FOLDER]);
        site.once();
        let sent = form(&api.requests()[0].body);
        assert_eq!((site.ids(), &*sent["grant_type"]), (vec![1], "urn:ietf:params:oauth:grant-type:jwt-bearer"));
        let parts: Vec<Vec<u8>> =
            sent["assertion"].split('.').map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).collect();
        let [header, claims]: [Value; 2] = [0, 1].map(|n| serde_json::from_slice(&parts[n]).unwrap());
        assert_eq!(header, json!({"alg": algorithm, "typ": "JWT", "kid": "k1"}));
        assert_eq!(json!([claims["iss"], claims["n"], claims["aud"]]), json!(["app", 7, format!("{}/token", api.url)]));
        assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 180);
        site.put("signed", sent["assertion"].rsplit_once('.').unwrap().0);
        site.put("signature", if algorithm == "ES256" { der(&parts[2]) } else { parts[2].clone() });
        assert!(openssl(&site, "dgst -sha256 -prverify key.pem -signature signature signed").contains("Verified OK"));

        let pem = std::fs::read_to_string(site.dir.join("key.pem")).unwrap();
        site.put("key.pem", format!("\u{feff}{}", pem.replace('\n', "\r\n")));
        site.once();

        api.answer(|request| Reply::status(400).with_body(&request.body));
        let failed = site.try_run(&["run", "--once"]).exits(1).says("blocked").says("key_file");
        assert!(!failed.stderr.contains("eyJ"), "{}", failed.stderr);
        site.put("key.pem", "no key");
        site.try_run(&["check"]).exits(2).says("no unencrypted private key");
    }
}
