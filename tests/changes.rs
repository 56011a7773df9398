//! `changes`: added, changed and removed records from whole files and polls.

mod bad_records;
mod contracts;
mod crashes;
mod guards;
mod listings;
mod model;
mod sinks;

use std::io::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const CHANGES: &str = "[[transform]]\ntype = 'changes'\nkey = 'id'";
const LABEL: &str = "[[transform]]\ntype = 'map'\nexpr = '. + {change: $meta.change}'";
const CAST: &str = "[[transform]]\ntype = 'fields'\ncast = { price = 'int' }";
const DEAD_LETTERS: &str = "on_error = 'dead-letter'";
const ONE_TRY: &str = "[retry]\nattempts = 1";
const BY_NAME: &str = "watermark = 'name'";

/// A CSV file of rows such as `"1,10 2,20"`.
fn prices(rows: &str) -> String {
    rows.split_whitespace().fold("id,price\n".to_owned(), |file, row| file + row + "\n")
}

fn many(ids: impl IntoIterator<Item = u32>, price: u32) -> String {
    ids.into_iter().fold("id,price\n".to_owned(), |file, id| file + &format!("{id},{price}\n"))
}

/// Such as `"1=10 +2=20 ~3=30 -4"`. The signs `+` and `~` are there behind `LABEL`.
fn brief(records: &[Value]) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let one = |record: &Value| match (record["_deleted"] == true, record["change"].as_str()) {
        (true, _) => format!("-{}", text(&record["id"])),
        (_, change) => {
            let sign = change.map_or("", |change| if change == "added" { "+" } else { "~" });
            format!("{sign}{}={}", text(&record["id"]), text(&record["price"]))
        }
    };
    records.iter().map(one).collect::<Vec<_>>().join(" ")
}

/// Gives the records in `folder`, and removes them.
fn take(site: &Site, folder: &str) -> Vec<Value> {
    let records = site.records(folder);
    site.files(folder).iter().for_each(|file| std::fs::remove_file(file).unwrap());
    records
}

/// Runs the job on one more file, and gives what that adds to `out/`.
#[track_caller]
fn day(site: &Site, name: &str, content: impl AsRef<[u8]>) -> String {
    site.put(format!("in/{name}"), content);
    site.once();
    brief(&take(site, "out"))
}

#[track_caller]
fn blocked(site: &Site) -> Outcome {
    site.try_run(&["run", "--once"]).exits(1)
}

/// An API that lists what the lock holds, and a source that reads it.
fn listing() -> (Receiver, Arc<Mutex<Value>>, String) {
    let (api, records) = (Receiver::start(), Arc::new(Mutex::new(json!([]))));
    let shown = Arc::clone(&records);
    api.answer(move |_| Reply::ok(&*shown.lock()));
    let source = format!("[source]\ntype = 'http'\nurl = '{}/items'", api.url);
    (api, records, source)
}

#[test]
fn each_file_gives_what_was_added_and_changed_and_then_the_deletes() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, CHANGES, LABEL, TO_FOLDER]);
    assert_eq!(day(&site, "1.csv", prices("1,10 2,20 3,30 10,5 9,5")), "+1=10 +2=20 +3=30 +10=5 +9=5");
    assert_eq!(day(&site, "2.csv", prices("4,40 3,30 1,12")), "+4=40 ~1=12 -2 -9 -10");
    assert_eq!(day(&site, "3.csv", prices("4,40 3,30 1,12")), "");
    assert_eq!(day(&site, "3.csv", prices("2,20 3,30 1,10")), "+2=20 ~1=10 -4");
}

#[test]
fn files_that_wait_together_are_compared_in_turn_and_keep_their_names() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_NAME, "after = 'delete'", CHANGES, TO_FOLDER, "file_name = '{stem}.jsonl'"]);
    for (name, rows) in [("a", "1,10 2,20"), ("b", "1,11 2,20"), ("c", "1,11 2,20"), ("d", "1,10")] {
        site.put(format!("in/{name}.csv"), prices(rows));
    }
    site.once();
    let in_file = |name: &str| brief(&site.records(format!("out/{name}.jsonl")));
    assert_eq!(["a", "b", "c", "d"].map(in_file), ["1=10 2=20", "1=11", "", "1=10 -2"]);
    assert!(site.files("in").is_empty());
}

#[test]
fn a_snapshot_that_is_saved_another_way_gives_no_change() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_NAME, CHANGES, TO_FOLDER]);
    let plain = "id,price,note\n1,10,\"a\nb\"\n2,20,\n3,30,é\n";
    assert_eq!(day(&site, "0.csv", plain), "1=10 2=20 3=30");
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(plain.as_bytes()).unwrap();
    let json =
        r#"[{"Price":30,"ID":3,"note":"é"},{"id":1,"note":"a\nb","price":10},{"id":"2","price":"20","note":""}]"#;
    let variants: [(&str, Vec<u8>); 5] = [
        ("1.csv", "\u{feff}NOTE;Price;ID\r\né;30;3\r\n;20;2\r\n\"a\r\nb\";10;1\r\n\r\n".into()),
        ("2.csv", format!("Price list of Monday\n\n{plain}").into()),
        ("3.tsv", "id\tprice\tnote\n\"1\"\t\"10\"\t\"a\nb\"\n2\t20\t\n3\t30\té".into()),
        ("4.csv.gz", zipped.finish().unwrap()),
        ("5.json", json.into()),
    ];
    for (name, content) in variants {
        assert_eq!(day(&site, name, content), "", "{name}");
    }
}

#[test]
fn a_header_in_capitals_gives_no_change() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", "id,price,Größe\n1,10,L\n");
    assert_eq!(day(&site, "2.csv", "ID,PRICE,GRÖSSE\n1,10,L\n"), "");
}

#[test]
fn a_map_never_takes_a_column_in_another_case_for_null() {
    let site = Site::new();
    let map = r#"expr = '{id, price, list: [1, null, 2], text: "{note}"}'"#;
    site.job(&[ONE_TRY, FROM_FOLDER, "[[transform]]\ntype = 'map'", map, CHANGES, TO_FOLDER]);
    assert_eq!(day(&site, "1.csv", "id,price,Null,Note\n1,10,,\n"), "1=10");
    site.put("in/2.csv", "id,Price\n1,10\n");
    blocked(&site).says("the expression reads .price, but the column is called \"Price\"");
    assert!(site.files("out").is_empty());
}

#[test]
fn any_other_value_is_a_change_at_any_depth_and_the_order_of_members_is_none() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_NAME, CHANGES, TO_FOLDER]);
    let values = [
        (r#""a":1,"b":2"#, true),
        (r#""a":2,"b":1"#, true),
        (r#""a":"","b":1"#, true),
        (r#""a":null,"b":1"#, true),
        (r#""b":1"#, true),
        (r#""b":{"x":[1,2],"y":{}}"#, true),
        (r#""B":{"y":{}, "X":[1, 2]}"#, false),
        (r#""b":{"x":[2,1],"y":{}}"#, true),
        (r#""b":{"x":[2,1],"y":[]}"#, true),
    ];
    for (number, (fields, is_change)) in values.into_iter().enumerate() {
        let given = day(&site, &format!("{number}.jsonl"), format!("{{\"id\":1,{fields}}}\n"));
        assert_eq!(!given.is_empty(), is_change, "{fields}");
    }
}

#[test]
fn a_delete_is_spelled_as_its_key_was() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_NAME, "[[transform]]\ntype = 'changes'\nkey = ['shop', 'item.no']", TO_FOLDER]);
    let kept = r#"{"Shop":"ab","item":{"no":1}}"#;
    day(&site, "1.jsonl", format!("{kept}\n{}\n", r#"{"Shop":"a\"","item":{"no":12345678901234567890,"name":"x"}}"#));
    site.put("in/2.jsonl", kept);
    site.once();
    assert_eq!(site.text("out").trim(), r#"{"Shop":"a\"","item":{"no":12345678901234567890},"_deleted":true}"#);
}

#[test]
fn each_poll_of_a_listing_is_a_set_and_one_that_fails_half_way_gives_nothing() {
    let (site, api) = (Site::new(), Receiver::start());
    site.job(&[ONE_TRY, &format!("[source]\ntype = 'http'\nurl = '{}/items'", api.url), CHANGES, TO_FOLDER]);
    let serve = |first: Value, second: Option<Value>| {
        api.answer(move |request| match (request.target.contains("page=2"), &second) {
            (false, _) => Reply::ok(&first).with_header("link", "</items?page=2>; rel=\"next\""),
            (true, Some(second)) => Reply::ok(second),
            (true, None) => Reply::status(503),
        });
    };
    serve(json!([{"id": 1, "price": 1}]), Some(json!([{"id": 2, "price": 2}, {"id": 3, "price": 3}])));
    site.once();
    site.once();
    assert_eq!(brief(&take(&site, "out")), "1=1 2=2 3=3");
    serve(json!([{"id": 1, "price": 5}]), None);
    blocked(&site);
    assert_eq!(brief(&take(&site, "out")), "");
    serve(json!([{"id": 1, "price": 5}]), Some(json!([{"id": 3, "price": 3}])));
    site.once();
    assert_eq!(brief(&take(&site, "out")), "1=5 -2");
}

#[test]
fn a_listing_that_loses_a_record_between_two_pages_gives_nothing() {
    let (site, api) = (Site::new(), Receiver::start());
    site.job(&[
        ONE_TRY,
        &format!("[source]\ntype = 'http'\nurl = '{}/items'\nrecords = 'items'", api.url),
        CHANGES,
        TO_FOLDER,
    ]);
    api.answer(|request| match request.target.contains("page=2") {
        false => {
            Reply::ok(json!({"total": 3, "items": [{"id": 1}]})).with_header("link", "</items?page=2>; rel=\"next\"")
        }
        true => Reply::ok(json!({"total": 2, "items": [{"id": 3}]})),
    });
    blocked(&site).says("lost a record while its pages were read");
    assert!(site.files("out").is_empty());
}

#[test]
fn each_poll_of_a_query_is_a_set_with_the_state_in_postgresql() {
    let database = Database::postgres();
    let site = Site::new().with_env("TIDEPOLL_STATE", &Database::postgres().url);
    database.sql("create table t as select n as id, 1.50 as price from generate_series(1, 20000) n");
    let source =
        format!("[source]\ntype = 'sql'\nurl = '{}'\nquery = 'select * from t'\nwatermark = 'none'", database.url);
    site.job(&[&source, CHANGES, LABEL, TO_FOLDER]);
    site.once();
    assert_eq!(take(&site, "out").len(), 20_000);
    database.sql("update t set price = null where id = 7; delete from t where id = 8");
    site.once_killed_at("before-set");
    site.once();
    site.once();
    assert_eq!(brief(&take(&site, "out")), "~7=null -8");
}

#[test]
fn a_reset_to_the_start_gives_every_record_again_and_one_to_now_does_not() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "after = 'delete'", CHANGES, LABEL, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20 3,30"));
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    assert_eq!(day(&site, "2.csv", prices("1,11 2,20 3,30")), "~1=11");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    assert_eq!(day(&site, "3.csv", prices("1,11 2,20")), "+1=11 +2=20 -3");
    assert_eq!(day(&site, "4.csv", prices("1,11 2,20")), "");
}

#[test]
fn trace_preview_and_redeliver_tell_the_truth() {
    let site = Site::new();
    site.job(&["trace = 'id'", FROM_FOLDER, CHANGES, LABEL, TO_FOLDER]);
    site.put("in/1.csv", prices("1,10 2,20"));
    assert_eq!(brief(&json_lines(&site.run(&["preview", "job"]).stdout)), "+1=10 +2=20");
    site.once();
    day(&site, "2.csv", prices("1,11 2,20"));
    let outcomes = |id: &str| {
        let mut traces = json_lines(&site.run(&["trace", id, "--json"]).stdout);
        // Each change has a line of its own too.
        traces.retain(|trace| trace["stage"].is_null());
        traces.sort_by_key(|trace| trace["origin"].to_string());
        traces.iter().map(|trace| trace["outcome"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(outcomes("1"), ["delivered", "delivered"]);
    assert_eq!(outcomes("2"), ["delivered", "filtered"]);
    site.try_run(&["redeliver", "job", "2.csv"]).exits(2).says("keeps no changes");
}

#[test]
fn changes_that_are_delivered_give_their_space_back() {
    let (site, mut dice) = (Site::new(), fastrand::Rng::with_seed(1));
    site.job(&[FROM_FOLDER, CHANGES, TO_FOLDER]);
    let noise: String = std::iter::repeat_with(|| dice.alphanumeric()).take(200_000).collect();
    site.put("in/1.csv", (0..300).fold("id,text\n".to_owned(), |file, id| file + &format!("{id},{noise}\n")));
    site.once();
    assert_eq!(site.text("out").lines().count(), 300);
    let sizes = site.files(".tidepoll/db").into_iter().map(|file| file.metadata().unwrap().len());
    let stored: u64 = sizes.sum();
    assert!((1..30_000_000).contains(&stored), "the state takes {stored} bytes");
}
