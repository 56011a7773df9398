//! Messages as mail programs and scripts write them, and what follows when one of them is wrong.

use serde_json::{Value, json};

use super::{KEEP_BAD, ONE_TRY, explained, fails, job, order};
use crate::support::mail::{attachment, message, message_with, part_with};
use crate::support::*;

fn mapped(expression: &str) -> String {
    format!("[[transform]]\ntype = 'map'\nexpr = '{{value: ({expression})}}'")
}

fn values(site: &Site) -> Vec<Value> {
    site.records("out").iter().map(|record| record["value"].clone()).collect()
}

fn multipart(kind: &str, parts: &[String]) -> String {
    let parts: String = parts.iter().map(|part| format!("--inner\r\n{part}\r\n")).collect();
    format!("Content-Type: multipart/{kind}; boundary=inner\r\n\r\n{parts}--inner--\r\n")
}

#[test]
fn include_sees_each_name_as_its_sender_meant_it() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let names = [
        ("filename=orders (1).csv", "orders (1).csv"),
        ("filename='single.csv'", "single.csv"),
        ("size=2 ; FileName = \"a;b \\\"c\\\".csv\"", "a;b \"c\".csv"),
        ("filename=\"C:\\temp\\win.csv\"", "win.csv"),
        ("filename*=utf-8''Mac%20a%CC%88.csv", "Mac \u{e4}.csv"),
        ("filename=\"=?utf-8?B?QXVmdHLD?=\r\n =?utf-8?B?pGdlLmNzdg==?=\"", "Aufträge.csv"),
        ("filename*1*=%A4rz; filename*0*=UTF-8'de'M%C3;\r\n filename*2=\".csv\"", "März.csv"),
        ("filename=\"Ubersicht.csv\"; filename*=iso-8859-1''%DCbersicht.csv", "Übersicht.csv"),
        ("filename=\"=?utf-8?Q?Contract_?=27 04.csv\"", "Contract 27 04.csv"),
        ("filename=\"=?ISO-2022-JP?B?GyRCQ20bKEI=?= =?ISO-2022-JP?B?GyRCSjgbKEI=?=.csv\"", "注文.csv"),
        ("filename=\"0 дней.csv\"", "0 дней.csv"),
    ];
    let mut parts: Vec<_> = names.iter().map(|(given, _)| part_with(given, "text/plain", csv([1]))).collect();
    parts.push(format!("Content-Disposition: filename=bare.csv\r\n\r\n{}", csv([1])));
    parts.push(format!("Content-Type: text/plain name=\"loose.csv\"\r\n\r\n{}", csv([1])));
    dovecot.append(message(1, &parts));
    job(&site, &dovecot, "", &format!("include = '*.csv'\n{}", mapped("$meta.origin | split(\"/\") | last")));
    site.once();
    let expected: Vec<&str> = names.iter().map(|(_, name)| *name).chain(["bare.csv", "loose.csv"]).collect();
    assert_eq!(values(&site), expected);
}

#[test]
fn from_finds_the_address_behind_any_name_and_a_date_is_right_or_null() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let cases = [
        ("Miller, Ann", "Mon, 2 Mar 2026 09:30:00 GMT+0100", json!("2026-03-02T09:30:00+01:00")),
        ("Acme; Billing", "Fri, 2 Mar 26 09:30 EST", json!("2026-03-02T09:30:00-05:00")),
        ("Ann", "2 March 2026 09:30:00 +01:00", json!("2026-03-02T09:30:00+01:00")),
        ("Ann", "Mon, 02 Mar 2026 09:30:00 +0000 (UTC)", json!("2026-03-02T09:30:00Z")),
        ("Ann", "Mon, 2 Mar 2026 9:30:00 PM -0500", json!("2026-03-02T21:30:00-05:00")),
        ("Ann", "Mon, 2 Mar 2026 09:30:00 IST", Value::Null),
    ];
    for (name, date, _) in &cases {
        let header = format!("From: {name} <a@partner.example>\r\nDate: {date}\r\n");
        dovecot.append(message_with(&header, &[attachment("a.csv", csv([1]))]));
    }
    job(&site, &dovecot, "", &format!("from = '*@partner.example'\n{}", mapped("$meta.mail.date")));
    site.once();
    assert_eq!(values(&site), cases.map(|(_, _, date)| date));
}

#[test]
fn pieces_of_the_text_and_the_mail_in_a_bounce_are_not_data() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let parts = [
        multipart("related", &[part_with("filename=image001.png", "image/png", [0_u8, 1, 2])]),
        attachment("a.csv", csv([1])),
        part_with("filename=ATT00001.txt", "text/plain", "Sent from my phone"),
        part_with("filename=ATT00002.htm", "text/html", "<html></html>"),
    ];
    dovecot.append(message(1, &parts));
    dovecot.append(multipart("report", &[format!("Content-Type: message/rfc822\r\n\r\n{}", order(9))]));
    job(&site, &dovecot, "", "after = 'delete'");
    site.once();
    assert_eq!((site.ids(), dovecot.count("INBOX", "ALL")), (vec![1], 1));
}

#[test]
fn what_a_script_has_put_together_is_read_or_named() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    let encoded = |encoding: &str, body: &str| {
        format!("Content-Type: text/csv; name=a.csv\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n{body}")
    };
    let parts = [
        encoded("\"base64\";", "aWQKMQo="),
        encoded("8-bit", "id\r\n2\r\n"),
        encoded("x-uuencode", "begin 644 a.csv\r\n%:60*,PH`\r\n`\r\nend\r\n"),
    ];
    dovecot.append(message(1, &parts));
    // The closing boundary is written after each file.
    dovecot.append(format!("{}--b\r\n{}\r\n--b--\r\n", order(4), attachment("late.csv", csv([5]))));
    dovecot.append(message(2, &["Content-Type: text/csv; name=glued.csv\r\nid,name\r\n9,x".to_owned()]));
    dovecot.append(message(3, &[part_with("filename=smime.p7m", "application/pkcs7-mime", "x")]));
    job(&site, &dovecot, KEEP_BAD, "include = '*.csv'\nafter = 'delete'");
    site.once();
    let letters = site.dead_letters("job");
    assert_eq!((site.ids(), letters.len(), dovecot.count("INBOX", "ALL")), (vec![1, 2, 3, 4, 5], 2, 2));
    for (letter, cause) in letters.iter().zip(["blank line", "S/MIME"]) {
        assert!(letter["error"].as_str().unwrap().contains(cause), "{letter}");
    }
}

#[test]
fn a_file_that_is_fixed_and_sent_again_repeats_no_record() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.append(message(1, &[attachment("a.csv", "id,name\n1,a\n2,b,c\n")]));
    job(&site, &dovecot, "", "");
    fails(&site).says("line 3").says("from \"sales@partner.example\" that arrived at");
    dovecot.ask(&["SELECT INBOX", "STORE 1 +FLAGS (\\Deleted)", "EXPUNGE"]);
    dovecot.append(message(2, &[attachment("a.csv", csv(1..=2))]));
    site.once();
    assert_eq!(site.ids(), [1, 2]);
    assert!(explained(&site, "a.csv").contains("from \"sales@partner.example\""));
}

#[test]
fn an_old_snapshot_that_is_mailed_late_undoes_no_change() {
    let (site, dovecot) = (Site::new(), Dovecot::start());
    dovecot.append(message(1, &[attachment("stock_2026-02-28.csv", csv(1..=2))]));
    dovecot.append(message(2, &[attachment("stock_2026-02-27.csv", csv([1]))]));
    job(&site, &dovecot, "", "[[transform]]\ntype = 'changes'\nkey = 'id'");
    fails(&site).says("older than the last snapshot");
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn a_report_of_rejects_does_not_blame_one_file_for_all() {
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/a.csv", "id,name\n1,a\n2,b,c\n");
    site.put("in/b.csv", "id,name\n3,a\n4,b,c\n");
    site.job(&[KEEP_BAD, ONE_TRY, FROM_FOLDER, TO_FOLDER, "[dead_letter]", &smtp.keys(), "attach = 'rejects.csv'"]);
    site.once();
    assert_eq!(smtp.mails()[0]["text"].as_str().unwrap().trim_end(), "Attached: 2 records from a.csv and others.");
}
