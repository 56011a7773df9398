//! The page looks calm only when all is well, and shows text as it is.

use super::*;

#[test]
fn a_job_that_is_blocked_on_another_node_is_shown_and_found_as_blocked() {
    let state = Database::postgres();
    let site = Site::new().with_env("TIDEPOLL_STATE", &state.url);
    site.job(&[QUICKLY, FROM_FOLDER, TO_FOLDER]);
    site.named_job("hook", &["[source]\ntype = 'webhook'\ntoken = 't'\n[sink]\ntype = 'stdout'"]);
    site.put("in/a.csv", "id\n1,2\n");
    let owner = site.daemon();
    wait_until("the block", || owner.job("job")["state"] == "blocked");
    let address = format!("127.0.0.1:{}", free_port());
    let _node = site.spawn(&["run", "hook", "--listen", &address]);
    wait_until("the second node", || std::net::TcpStream::connect(&address).is_ok());

    let browser = opened(&format!("http://{address}"), TOKEN, "job");
    browser.wait_for_text("#job-state .bad", "blocked");
    browser.press("/blocked");
    assert_eq!(browser.texts("#jobs a"), ["job"]);
}

#[test]
fn dead_letters_a_revoked_token_and_a_daemon_that_is_down_do_not_look_well() {
    let site = Site::new();
    site.job(&["schedule = '1h'\non_error = 'dead-letter'", FROM_FOLDER, "watermark = 'name'", TO_FOLDER]);
    site.put("in/a  b.csv", "id\n1\n2,x\n");
    let mut daemon = site.daemon();
    let token = site.run(&["token", "add", "ada", "--role", "admin"]).stdout;
    let browser = opened(&daemon.url, token.trim(), "job");
    browser.wait_for_text("#job-state .warn", "idle");
    for place in ["#jobs .watermark", "#facts", "#letters", "#past"] {
        browser.wait_for_text(place, "a  b.csv");
    }
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    browser.wait_for_text("#history", "a  b.csv →");

    site.run(&["token", "revoke", "ada"]);
    browser.wait_for_text("#sign-in-error", "does not accept");
    assert_eq!(browser.evaluate("document.title"), "(signed out) tidepoll");

    browser.press(&format!("{TOKEN}{ENTER}"));
    browser.wait_for_text("#summary", "1 needs attention");
    daemon.kill();
    browser.wait_for_text("#summary", "does not answer. This is how things were at");
    assert_eq!(browser.evaluate("document.title"), "(down) tidepoll");
}
