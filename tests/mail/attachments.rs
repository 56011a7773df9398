//! What becomes of the parts of a message.

use serde_json::json;

use super::{KEEP_BAD, explained, fails, job, order};
use crate::support::mail::{attachment, message, message_with, part_with};
use crate::support::*;

const WITH_META: &str = "[[transform]]\ntype = 'map'\nexpr = '{id, mail: $meta.mail, origin: $meta.origin}'";

fn names_in(site: &Site, folder: &str) -> Vec<String> {
    let name = |file: &std::path::PathBuf| file.strip_prefix(site.dir.join(folder)).unwrap().display().to_string();
    site.files(folder).iter().map(name).collect()
}

#[test]
fn names_are_decoded_numbered_and_kept_inside_the_sink() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let named = |parameters: &str| part_with(parameters, "text/csv", "x\n");
    let long = format!("{}.csv", "é".repeat(300));
    dovecot.append(message(
        1,
        &[
            named("filename*0*=utf-8''gr%C3%B6;\r\n filename*1*=%C3%9Fe.csv"),
            named("filename=\"=?iso-8859-1?Q?M=E4rz.csv?=\""),
            attachment("a.csv", "first"),
            attachment("a.csv", "second"),
            attachment("../../up.csv", "x"),
            named("filename*=utf-8''C%3A%5Ctemp%5Cwin.csv"),
            named("filename*=utf-8''two%0Alines.csv"),
            attachment("..", "x"),
            attachment(".hidden", "x"),
            attachment(&long, "x"),
            named("size=2"),
        ],
    ));
    dovecot.append(message(2, &[attachment("a.csv", "third")]));
    job(&site, &dovecot, "", "format = 'raw'");
    site.once();
    let cut = format!("{}.csv", "é".repeat(98));
    let expected =
        "März.csv _hidden a-1.csv a-2.csv a.csv attachment.bin attachment.csv größe.csv two_lines.csv up.csv win.csv";
    assert_eq!(names_in(&site, "out").join(" "), format!("{expected} {cut}"));
    assert_eq!(
        ["a.csv", "a-1.csv", "a-2.csv"].map(|name| site.text(format!("out/{name}"))),
        ["first", "second", "third"]
    );
}

#[test]
fn forwarded_messages_are_opened_and_the_text_is_no_file() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let forwarded = |inner: String| format!("Content-Type: message/rfc822\r\n\r\n{inner}");
    let logo = "Content-Type: image/png; name=logo.png\r\nContent-ID: <logo>\r\n\r\nPNG".to_owned();
    let header = "From: =?utf-8?Q?J=C3=BCrgen?= <j@own.example>\r\nSubject: =?utf-8?Q?Fwd:_Gr=C3=BC=C3=9Fe?=\r\n\
                  Date: Mon, 02 Mar 2026 10:00:00 +0100\r\n";
    let twice = forwarded(message(9, &[forwarded(order(2))]));
    dovecot.append(message_with(header, &[forwarded(order(1)), logo, twice, attachment("saved.eml", order(3))]));
    dovecot.append("From: a@b.example\r\nSubject: no attachment\r\n\r\nid\r\n7\r\n");
    dovecot.append(
        "Content-Type: text/csv\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\nid,name\r\n4,a=\r\nb\r\n",
    );
    job(&site, &dovecot, "", WITH_META);
    site.once();
    let records = site.records("out");
    assert_eq!(ids(&records), [1, 2, 3, 4]);
    let mail = json!({ "from": "j@own.example", "subject": "Fwd: Grüße", "date": "2026-03-02T10:00:00+01:00" });
    assert_eq!(records[2]["mail"], mail);
    assert_eq!(records[3]["mail"], json!({ "from": null, "subject": null, "date": null }));
    let origin = records[2]["origin"].as_str().unwrap();
    assert!(origin.starts_with("2026-03-02-") && origin.ends_with("/orders-2.csv"), "{origin}");
}

#[test]
fn a_uuencoded_file_is_found_and_a_picture_is_taken_on_request() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let encoded = r#"begin 644 old.csv
M:60L;F%M90HQ+&YA;64@,0HR+&YA;64@,@HS+&YA;64@,PHT+&YA;64@-`HU
:+&YA;64@-0HV+&YA;64@-@HW+&YA;64@-PH`
`
end
"#;
    dovecot.append(format!("Subject: nightly\n\nbegin 100 days from now\nwe said.\n{encoded}").replace('\n', "\r\n"));
    dovecot.append(message(1, &["Content-Type: image/png; name=scan.png\r\nContent-ID: <a>\r\n\r\nPNG".into()]));
    job(&site, &dovecot, "", "format = 'raw'");
    site.once();
    assert_eq!(site.text("out"), csv(1..=7));
    assert!(explained(&site, "scan.png").contains("/scan.png: it is a picture"));
    job(&site, &dovecot, "", "format = 'raw'\ninclude = '*.png'");
    site.once();
    assert_eq!(names_in(&site, "out"), ["old.csv", "scan.png"]);
}

#[test]
fn text_keeps_its_bytes_and_its_declared_charset() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let text =
        |charset: &str, content: &[u8]| part_with("filename=a.csv", &format!("text/csv; charset={charset}"), content);
    let plain = "Content-Type: text/csv; name=b.csv\r\n\r\nid,name\r\n4,x --b y\r\n".to_owned();
    let parts = [
        text("iso-8859-2", b"id,name\n1,Dvo\xf8\xe1k\n"),
        text("us-ascii", b"id,name\n2,M\xfcller\n"),
        text("windows-1252", "id,name\n3,Ærø\n".as_bytes()),
        plain,
    ];
    dovecot.append(message(1, &parts));
    job(&site, &dovecot, "", "");
    site.once();
    let names: Vec<_> = site.records("out").iter().map(|record| record["name"].clone()).collect();
    assert_eq!(names, ["Dvořák", "Müller", "Ærø", "x --b y"]);
}

#[test]
fn what_is_damaged_or_may_hide_attachments_is_a_bad_record() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let whole = message(1, &[attachment("cut.csv", csv(10..=40))]);
    dovecot.append(&whole[..whole.len() - 100]);
    dovecot.append(message(2, &[attachment("bad.csv", "id\n9\n").replace("aWQK", "a*QK")]));
    dovecot.append(message(3, &[part_with("filename=winmail.dat", "application/ms-tnef", "x")]));
    dovecot.append((0..40).fold(order(9), |inner, _| format!("Content-Type: message/rfc822\r\n\r\n{inner}")));
    dovecot.append(order(5));
    job(&site, &dovecot, "", "include = '*.csv'");
    fails(&site).says("cut.csv").says("ends in the middle");
    job(&site, &dovecot, KEEP_BAD, "include = '*.csv'\nafter = 'delete'");
    site.once();
    let letters = site.dead_letters("job");
    assert_eq!((site.ids(), letters.len(), dovecot.count("INBOX", "ALL")), (vec![5], 4, 4));
    for (letter, cause) in letters.iter().zip(["in the middle", "base64", "Outlook", "nested too deeply"]) {
        assert!(letter["error"].as_str().unwrap().contains(cause), "{letter}");
    }
}

#[test]
fn a_message_past_max_size_is_not_downloaded_until_that_is_raised() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.append(message(1, &[attachment("large.csv", csv(2..=500))]));
    dovecot.append(order(1));
    job(&site, &dovecot, "", "include = '*.csv'\nmax_size = '2KiB'");
    fails(&site).says("`max_size` is 2048");
    job(&site, &dovecot, KEEP_BAD, "include = '*.csv'\nmax_size = '2KiB'");
    site.once();
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![1], 1));
    assert!(dovecot.served().bytes < 9000, "{:?}", dovecot.served());
    job(&site, &dovecot, KEEP_BAD, "include = '*.csv'");
    site.once();
    assert_eq!(site.ids(), (1..=500).collect::<Vec<_>>());
}

#[test]
fn the_keys_of_a_file_source_apply_to_each_attachment() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let encoded = |id: i64| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, csv([id]));
    let file = |number: i64, id| attachment(&format!("part_{number}.csv"), encoded(id));
    dovecot.append(message(1, &[file(2, 2), attachment("terms.pdf", "%PDF")]));
    dovecot.append(message(2, &[file(1, 1), file(3, 2), file(5, 5)]));
    let keys = "include = '*.csv'\ndecode_command = ['base64', '-d']\nduplicates = 'skip'\nsequence = 'part_(\\d+)'";
    job(&site, &dovecot, "", keys);
    fails(&site).says("part_5.csv");
    dovecot.append(message(3, &[file(4, 4)]));
    site.once();
    assert_eq!(site.ids(), [1, 2, 4, 5]);
    assert!(explained(&site, "terms.pdf").contains("`include`"));
    assert!(explained(&site, "part_3.csv").contains("part_2.csv"));
}

#[test]
fn a_replay_and_a_redelivery_still_know_their_message() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.append(order(1));
    let moves = "after = 'move'\nmove_to = 'Done'";
    job(&site, &dovecot, KEEP_BAD, &format!("{moves}\n[[transform]]\ntype = 'map'\nexpr = 'error(\"no\")'"));
    site.once();
    assert!(explained(&site, "orders.csv").contains("dead letter"));
    job(&site, &dovecot, KEEP_BAD, &format!("{moves}\n{WITH_META}"));
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    let first = site.records("out").remove(0);
    assert_eq!(first["mail"]["subject"], "Orders 1");
    site.run(&["redeliver", "job", first["origin"].as_str().unwrap()]);
    site.once();
    assert_eq!(site.records("out"), [first.clone(), first]);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let site = Site::new();
    let source = "[source]\ntype = 'mail'\nurl = 'imaps://me@127.0.0.1/INBOX'\npassword = 'secret'";
    let grouped = "[[transform]]\ntype = 'group'\nby = 'id'\n[[transform]]\ntype = 'map'\nexpr = '$meta.mail'";
    for (keys, cause) in [
        ("settle = '1s'", "no meaning for a mailbox"),
        ("from = 'bank.example'", "can match no bare address"),
        ("after = 'move'\nmove_to = 'inbox'", "another mailbox"),
        ("max_size = '1GiB'", "at most 500 MiB"),
        ("[[transform]]\ntype = 'map'\nexpr = '$meta.mail.sender'", "has no \"sender\""),
        (grouped, "does not pass"),
    ] {
        site.job(&[source, keys, TO_FOLDER]);
        site.try_run(&["check"]).exits(2).says(cause);
    }
}
