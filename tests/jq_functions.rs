//! The functions that jq has only here, where they depend on the job: its records, its zone and its secrets.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::*;

fn map(expression: &str) -> String {
    format!("[[transform]]\ntype = 'map'\nexpr = '''{expression} '''")
}

fn uuids(records: &[Value]) -> Vec<String> {
    records.iter().map(|record| record["u"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_uuid_differs_for_each_record_and_call_even_where_the_content_is_the_same() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, &map("., ."), &map("{u: uuid}, {u: uuid}"), TO_FOLDER]);
    site.put("in/a.csv", "id\n1\n1\n");
    site.put("in/b.csv", "id\n1\n");
    site.once();
    let all: HashSet<String> = uuids(&site.records("out")).into_iter().collect();
    assert_eq!(all.len(), 12);
    for uuid in all {
        assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(uuid[14..].starts_with('4') && uuid[19..].starts_with(['8', '9', 'a', 'b']), "{uuid}");
    }
}

#[test]
fn a_uuid_is_the_same_after_a_crash_in_a_replay_and_after_a_reset() {
    let site = Site::new();
    let good = map("{id, u: uuid, m: $meta.id}");
    let failing = map(r#"{id, u: uuid, m: $meta.id} | if .id == "2" then error("no") end"#);
    site.put("in/a.csv", csv(1..=3));
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, &failing, TO_FOLDER]);
    site.once_killed_at("after-intent");
    site.once();
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, &good, TO_FOLDER]);
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    let mut first = site.records("out");
    first.sort_by_key(|record| record["id"].to_string());
    assert_eq!(ids(&first), [1, 2, 3]);

    site.job(&[FROM_FOLDER, &good, "[[sink]]\ntype = 'file'\npath = 'again'"]);
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(site.records("again"), first);
}

#[test]
fn local_times_go_by_the_jobs_zone_and_not_the_machines() {
    let site = Site::new().with_env("TZ", "Asia/Tokyo");
    let times = map(r#".at | {text: strflocaltime("%F %H:%M %Z %:z %%z"), hour: localtime[3], utc: strftime("%H"),
        again: (localtime | strflocaltime("%H:%M %z %s"))}"#);
    site.job(&["time_zone = 'Europe/Berlin'", FROM_FOLDER, &times, TO_FOLDER]);
    site.put("in/a.jsonl", "{\"at\": 1772352000}\n{\"at\": 1782892800}\n");
    site.once();
    let expected = [
        json!({"text": "2026-03-01 09:00 CET +01:00 %z", "hour": 9, "utc": "08", "again": "09:00 +0100 1772352000"}),
        json!({"text": "2026-07-01 10:00 CEST +02:00 %z", "hour": 10, "utc": "08", "again": "10:00 +0200 1782892800"}),
    ];
    assert_eq!(site.records("out"), expected);
}

#[test]
fn no_message_quotes_the_key_of_a_digest() {
    let site = Site::new().with_env("KEY", "hush-and-then-some-more-than-thirty-characters");
    site.put("in/a.jsonl", "{\"a\": null}\n");
    for (expression, code) in [
        (r#".a | hmac_sha256("${KEY}")"#, 1),
        (r#""x" | hmac_sha256("${KEY}" | tonumber)"#, 1),
        (r#""x" | hmac_sha256(["${KEY}"])"#, 1),
        (r#".a | hmac_sha256(1 "${KEY}")"#, 2),
        (".a | hmac_sha256(${KEY} x)", 2),
    ] {
        site.job(&["retry = { attempts = 1 }", FROM_FOLDER, &map(expression), TO_FOLDER]);
        let outcome = site.try_run(&["run", "--once"]).exits(code);
        assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
    }
}

#[test]
fn text_is_padded_changed_in_case_and_digested() {
    let site = Site::new();
    let all = map(r#"{l: (.v | lpad(6; "0")), r: (.n | rpad(7; ".")), u: (.n | upcase), d: (.n | upcase | downcase),
        s: ("abc" | sha256[:16]), h: ("what do ya want for nothing?" | hmac_sha256("Jefe")[:16])}"#);
    site.job(&[FROM_FOLDER, &all, TO_FOLDER]);
    site.put("in/a.jsonl", "{\"v\": -1.50, \"n\": \"Größe\"}\n");
    site.once();
    let expected = json!({"l": "-01.50", "r": "Größe..", "u": "GRÖSSE", "d": "grösse", "s": "ba7816bf8f01cfea", "h": "5bdcc146bf60754e"});
    assert_eq!(site.records("out"), [expected]);
}
