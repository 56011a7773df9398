//! The page shows what the role may do, and asks for nothing else.

use super::audits::{mirrored, wait_for_the_load};
use super::*;

fn token(site: &Site, name: &str, role: &str) -> String {
    site.run(&["token", "add", name, "--role", role]).stdout.trim().to_owned()
}

#[test]
fn each_role_is_offered_what_it_may_do_and_sees_who_did_what() {
    let site = Site::new();
    site.job(&[QUICKLY, "trace = 'id'\non_error = 'dead-letter'", FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", "id\n1\n2,confidential\n");
    let daemon = site.daemon();
    wait_until("the dead letter", || daemon.job("job")["dead_letters"] == 1);
    let [viewer, operator] = [token(&site, "vera", "viewer"), token(&site, "otto", "operator")];

    let browser = opened(&daemon.url, &operator, "job");
    browser.wait_for_text("#me", "otto (operator)");
    browser.wait_for_text("#letters", "confidential");
    let buttons = browser.texts("button").join(" ");
    assert!(buttons.contains("Poll now") && !buttons.contains("Discard") && !buttons.contains("Dry run"), "{buttons}");
    browser.click("#pause");
    browser.wait_for_text("#actions li", "pause · otto");

    // Another's link, opened in the same tab.
    browser.open(&format!("{}/#token={viewer}", daemon.url));
    browser.wait_for_text("#me", "vera (viewer)");
    browser.wait_for_text("#past", "a.csv");
    browser.wait_for_text("#actions li", "pause · otto");
    assert_eq!(browser.texts("button"), ["Sign out"]);
    assert_eq!(browser.evaluate("document.body.textContent.includes('confidential')"), false);
    assert_eq!(browser.errors(), [""; 0], "a refused request would be among them");

    site.run(&["token", "revoke", "vera"]);
    browser.wait_for_text("#sign-in-error", "does not accept");
    browser.press(&format!("{TOKEN}{ENTER}"));
    browser.wait_for_text("#me", "(admin)");
    browser.wait_for_text("#letters button", "Discard");
    browser.wait_for_text("#reset button", "Dry run");
}

#[test]
fn a_node_that_runs_no_job_serves_each_role_over_tls() {
    let state = Database::postgres();
    let site = Site::new().with_env("TIDEPOLL_STATE", &state.url);
    let (_source, copy) = mirrored(&site);
    site.named_job("hook", &["[source]\ntype = 'webhook'\ntoken = 't'\n[sink]\ntype = 'stdout'"]);
    let owner = site.daemon();
    wait_for_the_load(&owner);
    copy.sql("delete from orders where id = 2");

    let folder = Scratch::new();
    let certificate = Certificate::create(&folder);
    let (chain, key) = (certificate.cert_file.to_str().unwrap(), certificate.key_file.to_str().unwrap());
    let address = format!("127.0.0.1:{}", free_port());
    let _node = site.spawn(&["run", "hook", "--listen", &address, "--tls-cert", chain, "--tls-key", key]);
    wait_until("the second node", || std::net::TcpStream::connect(&address).is_ok());
    let url = format!("https://{address}");

    let browser = opened(&url, &token(&site, "otto", "operator"), "shop.orders");
    browser.wait_for_text("#job-state", "standby");
    browser.click("#audit");
    browser.wait_for_text("#audit-result", r#"missing {"id":2}"#);
    browser.wait_for_text("#job-state", "differs");
    assert!(browser.texts("#repair").is_empty());

    browser.open(&format!("{url}/#token={}&job=shop", token(&site, "vera", "viewer")));
    browser.wait_for_text("#me", "vera");
    browser.wait_for_text("#last-audit", "1 missing");
    assert_eq!(browser.texts("button"), ["Sign out"]);

    browser.open(&format!("{url}/#token={TOKEN}&job=shop.orders"));
    browser.wait_for_text("#repair", "Repair");
    browser.evaluate("void (window.confirm = () => true)");
    browser.click("#repair");
    browser.wait_for_text("#last-audit", "repaired");
    assert_eq!(copy.value("select count(*) from orders"), "3");
    assert_eq!(browser.errors(), [""; 0]);
}
