//! Records, reports and alerts as mail.

use serde_json::{Value, json};

use super::{KEEP_BAD, ONE_TRY, fails};
use crate::support::*;

fn job(site: &Site, smtp: &Smtp, top: &str, keys: &str) {
    site.job(&[top, ONE_TRY, FROM_FOLDER, "[[sink]]", &smtp.keys(), keys]);
}

fn header(smtp: &Smtp, name: &str) -> Vec<Value> {
    smtp.mails().iter().map(|mail| mail["headers"][name].clone()).collect()
}

/// For each mail, the name and the text of each attachment.
fn texts(smtp: &Smtp) -> Vec<Vec<String>> {
    let text = |(name, content): &(String, Vec<u8>)| format!("{name}: {}", String::from_utf8_lossy(content));
    smtp.files().iter().map(|files| files.iter().map(text).collect()).collect()
}

#[test]
fn no_field_adds_a_header_a_recipient_or_a_command() {
    let (site, smtp) = (Site::new(), Smtp::start());
    let text = format!("a\r\n.\r\nRCPT TO:<x@example.com>\n.\n{}", "ü".repeat(2000));
    let long = json!({ "title": "x".repeat(5000), "text": "" });
    site.put("in/a.jsonl", format!("{}\n{long}\n", json!({ "title": "Grüße\r\nBcc: x@example.com", "text": text })));
    job(&site, &smtp, "", "subject = 'Re: {title}'\nbody = '.text, 1'");
    site.once();
    let mail = &smtp.mails()[0];
    assert_eq!((&mail["to"], &mail["headers"]["bcc"]), (&json!(["ops@example.com"]), &Value::Null));
    assert_eq!(header(&smtp, "subject"), ["Re: Grüße Bcc: x@example.com".into(), format!("Re: {}", "x".repeat(496))]);
    assert_eq!(mail["text"].as_str().unwrap().trim_end(), text.replace("\r\n", "\n") + "\n1");
}

#[test]
fn a_4xx_is_an_outage_and_a_5xx_blames_the_record_or_the_address() {
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/a.csv", csv(1..=3));
    job(&site, &smtp, KEEP_BAD, "subject = '{id}'");
    smtp.answer(&["250", "451 4.3.0 later"]);
    fails(&site).says("451");
    smtp.answer(&["554 5.6.0 no name 2 here"]);
    site.once();
    assert_eq!(header(&smtp, "subject"), ["1", "3"]);
    let letters = site.dead_letters("job");
    assert!(letters.len() == 1 && letters[0]["error"].as_str().unwrap().contains("no *** here"), "{letters:?}");

    site.put("in/b.csv", csv([4]));
    let keys = smtp.keys().replace("'ops@example.com'", "'ops@example.com', 'unknown@example.com'");
    site.job(&[KEEP_BAD, ONE_TRY, FROM_FOLDER, "[[sink]]", &keys]);
    fails(&site).says("the recipient unknown@example.com");
    assert!(!site.try_run(&["check", "--connect"]).status.success());
    assert_eq!((smtp.mails().len(), site.dead_letters("job").len()), (2, 1));
}

#[test]
fn a_repeat_has_the_same_message_id() {
    for (keys, step) in [("", "after-send"), ("attach = 'a.csv'", "after-publish")] {
        let (site, smtp) = (Site::new(), Smtp::start());
        site.put("in/a.csv", csv([1]));
        site.put("in/b.csv", csv([1]));
        job(&site, &smtp, "", keys);
        site.once_killed_at(step);
        site.once();
        let ids = header(&smtp, "message-id");
        assert!(ids.len() == 3 && ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
    }
}

#[test]
fn a_report_holds_all_of_its_file_or_is_not_sent() {
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/a.csv", csv(1..=2));
    site.put("in/b.csv", "id,name\n");
    let keys =
        "attach = 'Übersicht.csv'\ncsv.delimiter = ';'\nsubject = 'From {id}'\nbody = '\"\\(.count) in \\(.origin)\"'";
    job(&site, &smtp, "", keys);
    smtp.answer(&["451 later"]);
    fails(&site).says("451");
    site.put("in/c.csv", "id,name\n3,c\n4,d,too many\n");
    fails(&site).says("c.csv");
    site.put("in/c.csv", csv(3..=4));
    site.once();
    site.once();
    let report = |first: i64| [format!("Übersicht.csv: id;name\n{first};name {first}\n{0};name {0}\n", first + 1)];
    assert_eq!(texts(&smtp), [report(1), report(3)]);
    assert_eq!(header(&smtp, "subject"), ["From 1", "From 3"]);
    assert_eq!(smtp.mails()[1]["text"].as_str().unwrap().trim_end(), "2 in c.csv");
}

#[test]
fn a_report_that_is_refused_blocks_and_is_made_anew() {
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/a.csv", csv(1..=3));
    job(&site, &smtp, KEEP_BAD, "attach = 'a.csv'");
    smtp.answer(&["552 5.3.4 too large"; 2]);
    fails(&site).says("too large");
    job(&site, &smtp, KEEP_BAD, "attach = 'a.xlsx'");
    site.once();
    let [(name, content)] = &smtp.files().concat()[..] else { panic!("{:?}", smtp.mails()) };
    let reader = Site::new();
    reader.put(format!("in/{name}"), content);
    reader.job(&[FROM_FOLDER, TO_FOLDER]);
    reader.once();
    assert_eq!((name.as_str(), reader.ids()), ("a.xlsx", vec![1, 2, 3]));
}

#[test]
fn a_late_field_goes_into_a_further_attachment() {
    let (site, smtp) = (Site::new(), Smtp::start());
    let lines: String = (1..=30_000).map(|id| format!("{}\n", json!({ "id": id, "pad": "x".repeat(30) }))).collect();
    site.put("in/a.jsonl", lines + "{\"id\":0,\"late\":1}\n");
    job(&site, &smtp, "", "attach = 'a.csv'");
    site.once();
    let [files] = &texts(&smtp)[..] else { panic!("not one mail") };
    assert_eq!(files.iter().map(|file| file.lines().count() - 1).sum::<usize>(), 30_001);
    assert!(files[1].starts_with("a-1.csv: id,") && files[1].lines().next().unwrap().contains("late"));
}

#[test]
fn a_raw_file_is_attached_as_it_is() {
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/scan.pdf", noise(5000));
    site.job(&[FROM_FOLDER, "format = 'raw'", "[[sink]]", &smtp.keys(), "subject = '{name}'"]);
    site.once();
    assert_eq!(smtp.files(), [[("scan.pdf".to_owned(), noise(5000))]]);
}

#[test]
fn alerts_and_dead_letters_are_mailed() {
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/a.csv", "id,name\n1,a\n2,b,c\n3,d,e\n");
    let alert = format!("[alert]\n{}subject = '{{job}} is {{event}}'\nbody = '.message'", smtp.keys());
    site.job(&[FROM_FOLDER, TO_FOLDER, &alert]);
    fails(&site);
    assert_eq!(header(&smtp, "subject"), ["job is blocked"]);
    assert!(smtp.mails()[0]["text"].as_str().unwrap().contains("a.csv"));
    site.job(&[KEEP_BAD, FROM_FOLDER, TO_FOLDER, "[dead_letter]", &smtp.keys(), "attach = 'rejects.jsonl'"]);
    site.once();
    assert_eq!(texts(&smtp).concat().concat().lines().count(), 2);
}

#[test]
fn it_signs_in_over_tls_and_only_loopback_may_be_plain() {
    for security in ["starttls", "tls"] {
        let (site, smtp) = (Site::new(), Smtp::start_with(security));
        site.put("in/a.csv", csv([1]));
        job(&site, &smtp, KEEP_BAD, &smtp.sign_in_keys().replace(&smtp.password, "wrong-password"));
        assert!(!fails(&site).says("the user or the password").stderr.contains("wrong-password"));
        job(&site, &smtp, KEEP_BAD, &smtp.sign_in_keys());
        site.run(&["check", "--connect"]);
        site.once();
        assert_eq!(smtp.mails().iter().map(|mail| &mail["user"]).collect::<Vec<_>>(), ["poller@example.com"]);
    }
    let (site, smtp) = (Site::new(), Smtp::start());
    site.put("in/a.csv", csv([1]));
    // The test's own server, under a name that does not show it to be on loopback.
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &smtp.keys().replace("127.0.0.1", "127.1")]);
    fails(&site).says("does not offer STARTTLS");
    assert!(smtp.mails().is_empty());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let site = Site::new();
    for (keys, cause) in [
        ("to = '{email}'", "not one fixed address"),
        ("to = []", "must name an address"),
        ("to = 'b@example.com'\nattach = 'a.parquet'", "must end in"),
        ("to = 'b@example.com'\ncsv.bom = true", "set `attach`"),
    ] {
        site.job(&[FROM_FOLDER, "[[sink]]\ntype = 'mail'\nurl = 'smtp://127.0.0.1'\nfrom = 'a@example.com'", keys]);
        site.try_run(&["check"]).exits(2).says(cause);
    }
}
