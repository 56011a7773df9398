//! `fields.mask`: what it makes, and that nothing behind it shows or keeps a masked value.

use serde_json::json;

use crate::support::*;

/// Of `ann@example.com` under the key `secret`, by `openssl dgst -sha256 -hmac`.
pub const HASH_OF_ANN: &str = "beac5748fe881f214ea8b8f7b35dd2452f728e8939045499f8fbe659da95f40f";
const MASK: &str = "type = 'fields'\nmask_key = 'secret'\nmask = { mail = 'hash' }";
const KEEP: &str = "on_error = 'dead-letter'\ntrace = 'mail'\n[retry]\nattempts = 1";
const FAIL: &str = "type = 'map'\nexpr = 'if .n == 1 then error(tojson) else . end'";
const PASS: &str = "type = 'map'\nexpr = '.'";
const ANN: &str = "{\"mail\":\"ann@example.com\",\"n\":1}\n";

/// Whether any file that the job has written, its state included, holds `text`.
pub fn holds(site: &Site, text: &str) -> bool {
    let files = walkdir::WalkDir::new(&*site.dir).into_iter().filter_entry(|entry| entry.file_name() != "in");
    let contents = files.flatten().filter_map(|file| std::fs::read(file.path()).ok());
    contents.into_iter().any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
}

fn of_job(keys: &str) -> String {
    format!("[[transform]]\n{keys}")
}

fn of_sink(keys: &str) -> String {
    format!("[[sink.transform]]\n{keys}")
}

#[track_caller]
fn replay(site: &Site) {
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
}

#[test]
fn each_method_masks_every_spelling_and_nested_fields() {
    let site = Site::new();
    let mask = "type = 'fields'\nmask_key = 'secret'\ncast = { card = 'int' }\nrename = { card = 'last' }\n\
                mask = { mail = 'hash', card = 'last4', 'born?' = 'null', 'kids.name' = 'last4' }";
    site.job(&[FROM_FOLDER, &of_job(mask), TO_FOLDER]);
    let first = json!({"mail": "ann@example.com", "MAIL": "ann@example.com", "card": "0012345", "born": 5, "kids": [{"Name": "Zoë Müßig"}]});
    site.put("in/a.jsonl", format!("{first}\n{}\n", json!({"Mail": null, "card": 12, "kids": null})));
    site.once();
    let first = json!({"mail": HASH_OF_ANN, "MAIL": HASH_OF_ANN, "last": "*2345", "born": null, "kids": [{"Name": "*****üßig"}]});
    assert_eq!(site.records("out"), [first, json!({"Mail": null, "last": "12", "kids": null})]);
}

#[test]
fn a_field_that_is_not_found_blocks_and_makes_no_dead_letter() {
    for (file, text) in [("a.csv", "contact\nann@example.com\n"), ("a.jsonl", "{\"contact\":\"ann@example.com\"}\n")] {
        let site = Site::new();
        site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), TO_FOLDER]);
        site.put(format!("in/{file}"), text);
        let checked = site.try_run(&["check", "--connect"]).exits(1);
        assert!((checked.stdout + &checked.stderr).contains("`mask` names"));
        site.try_run(&["run", "--once"]).exits(1).says("`mask` names the field \"mail\"").says(file);
        assert!(site.dead_letters("job").is_empty() && !holds(&site, "ann@"));
    }
}

#[test]
fn a_dead_letter_behind_a_mask_is_masked_and_is_not_masked_again() {
    let layouts: [fn(&str) -> [String; 3]; 3] = [
        |then| [of_job(MASK), of_job(then), TO_FOLDER.into()],
        |then| [of_job(MASK), TO_FOLDER.into(), of_sink(then)],
        |then| [TO_FOLDER.into(), of_sink(MASK), of_sink(then)],
    ];
    for (at, layout) in layouts.into_iter().enumerate() {
        let site = Site::new();
        // A trace comes before a sink's own mask.
        let keep = if at == 2 { KEEP.replace("'mail'", "'n'") } else { KEEP.to_owned() };
        let letters = "[dead_letter]\ntype = 'file'\npath = 'dead'";
        let job = |then| site.job(&[&keep, FROM_FOLDER, &layout(then).join("\n"), letters]);
        job(FAIL);
        site.put("in/a.jsonl", ANN);
        assert!(!site.once().stderr.contains("ann@"));
        assert!(holds(&site, HASH_OF_ANN) && !holds(&site, "ann@"));
        replay(&site);
        assert_eq!(site.dead_letters("job")[0]["record"]["mail"], HASH_OF_ANN);
        job(PASS);
        replay(&site);
        assert_eq!(site.records("out"), [json!({"mail": HASH_OF_ANN, "n": 1})]);
    }
}

#[test]
fn a_trace_goes_by_the_masked_value() {
    let site = Site::new();
    site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), TO_FOLDER]);
    site.put("in/a.jsonl", ANN);
    site.once();
    assert!(site.run(&["trace", HASH_OF_ANN]).stdout.contains("a.jsonl"));
    assert!(!site.try_run(&["trace", "ann@example.com"]).stdout.contains("a.jsonl"));
}

#[test]
fn a_cast_of_another_field_fails_behind_the_mask() {
    let site = Site::new();
    let job =
        |kind: &str| site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), &format!("cast = {{ n = '{kind}' }}"), TO_FOLDER]);
    job("int");
    site.put("in/a.csv", "mail,n\nann@example.com,many\n");
    site.once();
    assert!(site.dead_letters("job").len() == 1 && !holds(&site, "ann@"));
    job("text");
    replay(&site);
    assert_eq!(site.records("out"), [json!({"mail": HASH_OF_ANN, "n": "many"})]);
}

#[test]
fn a_dead_letter_of_other_masks_goes_back_to_the_list() {
    let site = Site::new();
    site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), &of_job(FAIL), TO_FOLDER]);
    site.put("in/a.jsonl", ANN);
    site.once();
    for other in [of_job(&MASK.replace("secret", "another")), String::new()] {
        site.job(&[KEEP, FROM_FOLDER, &other, TO_FOLDER]);
        replay(&site);
        assert!(site.dead_letters("job")[0]["error"].as_str().unwrap().contains("masks have changed"));
    }
    site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), TO_FOLDER]);
    replay(&site);
    assert_eq!(site.records("out"), [json!({"mail": HASH_OF_ANN, "n": 1})]);
}

#[test]
fn what_a_sink_refused_before_there_was_a_mask_is_not_replayed_past_it() {
    let (site, copy) = (Site::new(), Database::postgres());
    copy.sql("create table t(mail text, n int constraint large check (n > 1))");
    let sink = format!("[[sink]]\ntype = 'sql'\nurl = {:?}\ntable = 't'", copy.url);
    site.job(&[KEEP, FROM_FOLDER, &sink]);
    site.put("in/a.jsonl", ANN);
    site.once();
    site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), &sink]);
    site.put("in/b.jsonl", ANN);
    site.once();
    copy.sql("alter table t drop constraint large");
    replay(&site);
    assert_eq!((copy.column("select mail from t"), site.dead_letters("job").len()), (vec![HASH_OF_ANN.to_owned()], 1));
}

#[test]
fn split_parked_and_deduplicated_records_are_replayed_once_and_in_order() {
    let site = Site::new();
    let before =
        [of_job("type = 'dedupe'\nkey = 'event'"), of_job("type = 'map'\nexpr = '{mail, n: .list[]}'"), of_job(MASK)];
    let job =
        |then| site.job(&["ordering_key = 'shop'", KEEP, FROM_FOLDER, &before.join("\n"), &of_job(then), TO_FOLDER]);
    let event =
        |id: u8, list: &[u8]| format!("{}\n", json!({"event": id, "shop": 1, "mail": "ann@example.com", "list": list}));
    job(FAIL);
    site.put("in/a.jsonl", event(1, &[0, 1, 2]) + &event(2, &[3]));
    site.once();
    replay(&site);
    assert!(!holds(&site, "ann@"));
    job(PASS);
    replay(&site);
    site.put("in/b.jsonl", event(2, &[3]) + &event(3, &[4]));
    site.once();
    assert_eq!(site.records("out"), (0..5).map(|n| json!({"mail": HASH_OF_ANN, "n": n})).collect::<Vec<_>>());
}

#[test]
fn a_follower_gets_what_its_leader_had_before_its_own_mask() {
    let site = Site::new();
    let follower = "[[sink]]\ntype = 'file'\npath = 'after'\nfollows = 'first'";
    let job =
        |then| site.job(&[KEEP, FROM_FOLDER, TO_FOLDER, "name = 'first'", &of_sink(MASK), &of_sink(then), follower]);
    job(FAIL);
    site.put("in/a.jsonl", ANN);
    site.once();
    assert_eq!(site.dead_letters("job")[0]["record"]["mail"], HASH_OF_ANN);
    job(PASS);
    replay(&site);
    assert_eq!((site.records("out")[0]["mail"].as_str(), site.text("after")), (Some(HASH_OF_ANN), ANN.to_owned()));
}

#[test]
fn check_refuses_a_mask_that_merges_keys_or_cannot_work() {
    let site = Site::new();
    let last4 = of_job("type = 'fields'\nmask = { card = 'last4' }\nrename = { card = 'id' }");
    let upsert = "[[sink]]\ntype = 'sql'\nurl = 'sqlite:a.db'\ntable = 't'\nmode = 'upsert'\nkey = 'id'";
    for (parts, refusal) in [
        ([&last4, upsert].join("\n"), "key of the sink"),
        ([&last4, &of_job("type = 'dedupe'\nkey = 'id'"), TO_FOLDER].join("\n"), "key of `dedupe`"),
        ([&of_job("type = 'fields'\nmask = { a = 'hash' }"), TO_FOLDER].join("\n"), "needs a `mask_key`"),
        ([&of_job(MASK), "drop = 'mail'", TO_FOLDER].join("\n"), "already gone"),
        ([&last4, &of_job("type = 'map'\nexpr = '{'"), TO_FOLDER].join("\n"), "line 12"),
    ] {
        site.job(&[FROM_FOLDER, &parts]);
        site.try_run(&["check"]).exits(2).says(refusal);
    }
}

#[test]
fn a_record_that_cannot_be_masked_blocks_and_makes_no_dead_letter() {
    for (keys, file, text, cause) in [
        ("cast = { mail = 'int' }", "a.csv", "mail\nann@example.com\n", "its `cast` does not take"),
        ("", "a.jsonl", "{\"mail\":\"a\"}\n[\"ann@example.com\"]\n", "not an object"),
        ("drop = 'n'", "a.jsonl", "{\"mail\":\"a\"}\n[\"ann@example.com\"]\n", "not an object"),
        ("", "a.csv", "mail,n,mail\na,1,ann@example.com\n", "may be a second column"),
    ] {
        let site = Site::new();
        site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), keys, TO_FOLDER]);
        site.put(format!("in/{file}"), text);
        assert!(!site.try_run(&["run", "--once"]).exits(1).says(cause).stderr.contains("ann@"));
        assert!(site.dead_letters("job").is_empty() && !holds(&site, "ann@"));
    }
}

#[test]
fn a_numbered_column_passes_if_select_names_it() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, &of_job(MASK), "select = ['mail', 'mail_2']", TO_FOLDER]);
    site.put("in/a.csv", "mail,mail_2\nann@example.com,yes\n");
    site.once();
    assert_eq!(site.records("out"), [json!({"mail": HASH_OF_ANN, "mail_2": "yes"})]);
}

#[test]
fn empty_text_gets_no_hash_that_would_pass_for_a_key() {
    let site = Site::new();
    site.job(&[KEEP, FROM_FOLDER, &of_job(MASK), &of_job("type = 'dedupe'\nkey = 'mail'"), TO_FOLDER]);
    site.put("in/a.csv", "mail,n\n,1\n,2\nann@example.com,3\n");
    site.once();
    assert_eq!(
        (site.records("out"), site.dead_letters("job").len()),
        (vec![json!({"mail": HASH_OF_ANN, "n": "3"})], 2)
    );
}

#[test]
fn no_trace_goes_by_a_value_inside_a_masked_field() {
    let site = Site::new();
    site.job(&["trace = 'who.mail'", FROM_FOLDER, &of_job("type = 'fields'\nmask = { who = 'null' }"), TO_FOLDER]);
    site.put("in/a.jsonl", "{\"who\":{\"mail\":\"ann@example.com\"}}\n");
    site.once();
    assert_eq!(site.records("out"), [json!({"who": null})]);
    assert!(!site.try_run(&["trace", "ann@example.com"]).stdout.contains("a.jsonl"));
}

#[test]
fn a_delete_that_keeps_its_fields_may_lack_a_masked_one_only_if_the_job_names_the_others() {
    const DELETE: &str = "type = 'delete'\nexpr = '.op == \"d\"'";
    const UPSERT: &str =
        "[[sink]]\ntype = 'sql'\nurl = 'sqlite:to.db'\ntable = 't'\nmode = 'upsert'\nkey = 'id'\ncreate = true";
    for (file, text, passes) in [
        ("a.csv", "op,id,contact\nd,1,ann@example.com\n", false),
        ("a.jsonl", r#"{"op":"d","id":1,"contact":"ann@example.com"}"#, false),
        ("a.jsonl", r#"{"op":"d","id":1,"old":[{"mail":"ann@example.com"}]}"#, false),
        ("a.csv", "op,id,contact\nd,1,\n", true),
        ("a.jsonl", r#"{"op":"d","id":1,"old":null}"#, true),
        ("a.jsonl", r#"{"op":"d","id":1,"name":"Ann","mail":"ann@example.com"}"#, true),
    ] {
        let site = Site::new();
        site.put("to.db", "");
        site.job(&[KEEP, FROM_FOLDER, &of_job(DELETE), &of_job(PASS), &of_job(MASK), TO_FOLDER, UPSERT]);
        site.put(format!("in/{file}"), text);
        let log = site.try_run(&["run", "--once"]).exits(i32::from(!passes)).stderr;
        assert!(log.contains("`mask` names") != passes && !holds(&site, "ann@"), "{text}: {log}");
    }
    let site = Site::new();
    site.job(&[FROM_FOLDER, &of_job(DELETE), "[[sink]]\ntype = 'queue'\nqueue = 'rows'"]);
    site.named_job("reader", &[KEEP, "[source]\ntype = 'queue'\nqueue = 'rows'", &of_job(MASK), TO_FOLDER]);
    site.put("in/a.csv", "op,id,contact\nd,1,ann@example.com\n");
    site.try_run(&["run", "--once"]).exits(1).says("`mask` names");
}
