//! Which messages are new, what is fetched, and what happens to them afterwards.

use super::{KEEP_BAD, ONE_TRY, explained, fails, job, order};
use crate::support::mail::{attachment, message, message_with};
use crate::support::*;

#[test]
fn each_message_comes_once_through_a_renumbering_whatever_its_id() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let alike = |id: i64| message(0, &[attachment("a.csv", csv([id]))]);
    let nameless = |id: i64| message_with("", &[attachment("a.csv", csv([id]))]);
    [alike(1), alike(2), nameless(3), nameless(4), order(5), order(5)].iter().for_each(|it| dovecot.append(it));
    job(&site, &dovecot, "", "");
    site.once();
    dovecot.ask(&["SELECT INBOX", "STORE 1,3 +FLAGS (\\Deleted)", "EXPUNGE"]);
    dovecot.append(alike(6));
    site.once();
    dovecot.renumber();
    dovecot.append(nameless(7));
    site.once();
    site.once();
    assert_eq!(site.ids(), [1, 2, 3, 4, 5, 5, 6, 7]);
    assert_eq!(dovecot.count("INBOX", "SEEN"), 0);
}

#[test]
fn an_idle_poll_fetches_nothing_and_a_new_message_only_itself() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.deliver((1..=1200).map(order));
    site.job(&["[source]", &dovecot.keys(), "[sink]\ntype = 'stdout'"]);
    assert_eq!(json_lines(&site.once().stdout).len(), 1200);
    let first = dovecot.served();
    assert_eq!((first.headers, first.bodies), (1200, 1200));
    assert_eq!(site.once().stdout, "");
    let idle = dovecot.served();
    assert_eq!((idle.headers, idle.bodies), (1200, 1200));
    assert!(idle.bytes - first.bytes < 2000, "{first:?} {idle:?}");
    dovecot.ask(&["SELECT INBOX", "STORE 7 +FLAGS (\\Deleted)", "EXPUNGE"]);
    dovecot.append(order(1201));
    assert_eq!(ids(&json_lines(&site.once().stdout)), [1201]);
    assert_eq!((dovecot.served().headers, dovecot.served().bodies), (1201, 1201));
}

#[test]
fn what_is_passed_over_is_not_downloaded() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.append(order(1));
    job(&site, &dovecot, "", "start_after = 'now'\nfrom = '*@PARTNER.example'");
    site.run(&["check", "--connect"]);
    site.once();
    dovecot.append(message_with("From: \"a@partner.example\" <x@other.example>\r\n", &[attachment("x.csv", csv([9]))]));
    dovecot.append(order(2));
    site.once();
    dovecot.append(order(3));
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    dovecot.renumber();
    dovecot.append(order(4));
    site.once();
    assert_eq!((site.ids(), dovecot.served().bodies), (vec![2, 4], 2));
    assert!(explained(&site, "x.csv").contains("\"x@other.example\", does not match `from`"));
    assert!(explained(&site, "orders.csv").contains("delivered"));
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert!(site.ids().ends_with(&[2, 3, 4]), "{:?}", site.ids());
}

#[test]
fn a_message_goes_once_all_its_attachments_have_and_no_other_with_it() {
    let (site, dovecot, receiver) = (Site::new(), Dovecot::start(), Receiver::start());
    dovecot.append(message(9, &[attachment("theirs.pdf", "%PDF")]));
    dovecot.ask(&["SELECT INBOX", "STORE 1 +FLAGS (\\Deleted)"]);
    dovecot
        .append(message(1, &[attachment("b.csv", csv([1])), attachment("a.csv", csv([2])), attachment("c.png", "")]));
    site.job(&[ONE_TRY, "[source]", &dovecot.keys(), "include = '*.csv'\nafter = 'delete'", &receiver.sink()]);
    receiver.answer(|request| Reply::status(if ids(&[request.json()]) == [2] { 503 } else { 200 }));
    fails(&site);
    assert_eq!(dovecot.count("INBOX", "ALL"), 2);
    dovecot.renumber();
    receiver.answer(|_| Reply::status(200));
    site.run(&["preview", "job"]);
    site.once();
    assert_eq!(ids(&receiver.records()), [1, 2]);
    assert_eq!((dovecot.count("INBOX", "ALL"), dovecot.count("INBOX", "DELETED SUBJECT 9")), (1, 1));
    assert!(explained(&site, "b.csv").contains("deleted"));
}

#[test]
fn messages_are_moved_through_kills_with_or_without_the_servers_move() {
    for settings in ["", "imap_capability = IMAP4rev1 LITERAL+ UIDPLUS"] {
        let (site, dovecot) = (Site::new(), Dovecot::start_with(settings));
        job(&site, &dovecot, KEEP_BAD, "after = 'move'\nmove_to = 'Erledigt/März & \"Co\"'\nfailed_to = 'Failed'");
        for (id, step) in (1..).zip(COMMIT_STEPS) {
            dovecot.append(order(id));
            site.once_killed_at(step);
            site.once();
        }
        dovecot.append(message(6, &[attachment("good.csv", csv([6])), attachment("bad.json", "[{")]));
        site.once();
        assert_eq!(site.ids(), [1, 2, 3, 4, 5, 6]);
        let counts = ["INBOX", "Erledigt.M&AOQ-rz &- \\\"Co\\\"", "Failed"].map(|it| dovecot.count(it, "UNSEEN"));
        assert_eq!(counts, [0, 5, 1]);
    }
}

#[test]
fn a_server_that_can_only_expunge_all_is_not_asked_to() {
    let (site, dovecot) = (Site::new(), Dovecot::start_with("imap_capability = IMAP4rev1 LITERAL+"));
    dovecot.append(order(1));
    job(&site, &dovecot, "", "after = 'delete'");
    fails(&site).says("UIDPLUS");
    fails(&site);
    assert_eq!((site.ids(), dovecot.count("INBOX", "UNDELETED")), (vec![1], 1));
}

#[test]
fn only_loopback_may_be_plain_and_certificates_are_verified() {
    let (site, dovecot, plain) = (Site::new(), Dovecot::start(), Dovecot::start_with("ssl = no"));
    let source = |url: &str, password: &str, more: &str| {
        site.job(&[
            ONE_TRY,
            &format!("[source]\ntype = 'mail'\nurl = {url:?}\npassword = {password:?}"),
            more,
            TO_FOLDER,
        ]);
    };
    // The test's own server, under a name that does not show it to be on loopback.
    source(&plain.url.replace("127.0.0.1", "127.1"), &plain.password, "");
    fails(&site).says("does not offer STARTTLS");
    assert!(!plain.server.log().contains("user@example.com"));
    source(&plain.url, &plain.password, "");
    site.once();
    source(&dovecot.tls_url, &dovecot.password, "");
    fails(&site).says("ca_file");
    let trusted = format!("ca_file = {:?}", dovecot.ca_file);
    source(&dovecot.tls_url, "wröng-password", &trusted);
    assert!(!fails(&site).says("refused the sign-in").stderr.contains("ng-password"));
    dovecot.append(order(1));
    source(&dovecot.tls_url, &dovecot.password, &trusted);
    site.once();
    assert_eq!(site.ids(), [1]);
}

#[test]
fn a_daemon_goes_on_after_the_server_has_restarted() {
    let (site, mut dovecot) = (Site::new(), Dovecot::start());
    job(&site, &dovecot, "schedule = 'manual'", "");
    let daemon = site.daemon();
    for id in 1..=3 {
        dovecot.append(order(id));
        daemon.post("/v1/jobs/job/trigger");
        wait_until("the record", || site.ids().len() as i64 == id);
        if id == 2 {
            dovecot.server.restart();
        }
    }
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
}

#[test]
fn start_after_and_a_backfill_go_by_the_time_of_arrival() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    for day in [3, 1, 4, 2] {
        let mail = order(day);
        dovecot.ask(&[format!("APPEND INBOX \" {day}-Mar-2026 12:00:00 +0000\" {{{}+}}\r\n{mail}", mail.len())]);
    }
    job(&site, &dovecot, "", "start_after = '2026-03-03'");
    site.once();
    site.run(&["backfill", "job", "--from", "2026-03-02", "--to", "2026-03-03"]);
    site.once();
    assert_eq!(site.ids(), [3, 4, 2]);
}

#[test]
fn it_signs_in_with_a_token_whose_refresh_token_rotates() {
    let (site, dovecot, login) = (Site::new(), Dovecot::start(), Receiver::start());
    let (good, asked) = (dovecot.password.clone(), std::sync::atomic::AtomicU32::new(0));
    login.answer(move |request| {
        let turn = asked.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if !request.body.contains(&format!("refresh_token=refresh-{turn}")) {
            return Reply::status(400);
        }
        let token = if turn == 0 { "revoked-token" } else { &good };
        let next = format!("refresh-{}", turn + 1);
        Reply::ok(serde_json::json!({ "access_token": token, "expires_in": 0, "refresh_token": next }))
    });
    let auth = format!("type = 'oauth2', token_url = {:?}, client_id = 'a', refresh_token = 'refresh-0'", login.url);
    site.job(&[ONE_TRY, &format!("[source]\ntype = 'mail'\nurl = {:?}\nauth = {{ {auth} }}", dovecot.url), TO_FOLDER]);
    for id in 1..=2 {
        dovecot.append(order(id));
        site.run(&["check", "--connect"]);
        assert!(!site.once().stderr.contains(&dovecot.password));
    }
    assert_eq!(site.ids(), [1, 2]);
}
