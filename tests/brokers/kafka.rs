//! Kafka, on librdkafka's mock cluster.

use serde_json::json;

use super::*;

fn reading(kafka: &Kafka, keys: &str) -> Site {
    let site = Site::new();
    site.job(&[ONE_TRY, "[source]", &kafka.keys("t"), keys, TO_FOLDER]);
    site
}

fn sorted(mut ids: Vec<i64>) -> Vec<i64> {
    ids.sort_unstable();
    ids
}

fn text(bytes: Option<&Vec<u8>>) -> Option<&str> {
    bytes.map(|bytes| std::str::from_utf8(bytes).unwrap())
}

#[test]
fn offsets_are_the_watermark_and_are_reported_to_the_group() {
    let kafka = Kafka::with_topic("t", 3);
    let site = reading(&kafka, "");
    kafka.send("t", 0, messages(1..=3));
    kafka.send("t", 2, messages(4..=5));
    site.once();
    assert_eq!((sorted(site.ids()), site.watermark("job")), (up_to(5), "0:2,1:-1,2:1".into()));
    assert_eq!(kafka.committed("t", "tidepoll-job"), [Some(3), Some(0), Some(2)]);

    site.try_run(&["watermark", "reset", "job", "--to", "0:3"]).exits(2).says("from -1 to 2");
    site.try_run(&["watermark", "reset", "job", "--to", "7"]).exits(2).says("0:41,1:17");
    site.run(&["watermark", "reset", "job", "--to", "0:1"]);
    site.once();
    assert_eq!(site.ids()[5..], [3], "the other partitions stay where they are");
    kafka.send("t", 1, messages([6]));
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    site.once();
    assert_eq!((site.ids().len(), site.watermark("job")), (6, "0:2,1:0,2:1".into()));
}

#[test]
fn the_watermark_passes_the_marker_that_ends_a_transaction() {
    let kafka = Kafka::with_topic("t", 1);
    let site = reading(&kafka, "");
    for (message, watermark) in messages(1..=2).iter().zip(["0:1", "0:3"]) {
        kafka.send_in_transaction("t", message);
        site.once();
        assert_eq!(site.watermark("job"), watermark);
    }
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn jobs_share_a_topic_by_its_partitions() {
    let kafka = Kafka::with_topic("t", 3);
    (0..3).for_each(|partition| kafka.send("t", partition, messages([i64::from(partition)])));
    let (one, other) = (reading(&kafka, "partitions = [2, 0]"), reading(&kafka, "partitions = [1]"));
    one.once();
    other.once();
    assert_eq!((sorted(one.ids()), other.ids()), (vec![0, 2], vec![1]));
    assert_eq!(kafka.committed("t", "tidepoll-job"), [Some(1); 3]);
    reading(&kafka, "partitions = [3]").try_run(&["run", "--once"]).exits(1).says("no partition 3");
}

/// The mock cannot change a topic, so the job is moved to another cluster.
#[test]
fn a_new_partition_is_read_from_its_start() {
    let (before, after) = (Kafka::with_topic("t", 1), Kafka::with_topic("t", 2));
    let site = reading(&before, "");
    site.once();
    after.send("t", 1, messages(1..=2));
    site.job(&["[source]", &after.keys("t"), TO_FOLDER]);
    site.once();
    assert_eq!((site.ids(), site.watermark("job")), (up_to(2), "0:-1,1:1".into()));
}

#[test]
fn a_topic_that_was_made_anew_blocks_until_a_reset_whatever_its_length() {
    for length in [1, 2, 5] {
        let (before, after) = (Kafka::with_topic("t", 1), Kafka::with_topic("t", 1));
        let site = reading(&before, "");
        before.send("t", 0, messages(1..=2));
        site.once();
        after.send("t", 0, messages(3..3 + length));
        site.job(&[KEEPING, "[source]", &after.keys("t"), TO_FOLDER]);
        site.try_run(&["run", "--once"]).exits(1).says("made anew").says("--to start");
        assert_eq!(site.ids(), [1, 2]);
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        assert_eq!(site.ids(), up_to(2 + length));
    }
}

#[test]
fn messages_that_were_dropped_unread_block_until_the_reset_that_is_named() {
    let kafka = Kafka::with_topic("t", 1);
    let site = reading(&kafka, "");
    site.once();
    kafka.send("t", 0, (1..=12).map(|id| json!({ "id": id, "padding": "x".repeat(600_000) }).to_string()));
    let said = site.try_run(&["run", "--once"]).exits(1).says("dropped offsets 0 to").stderr;
    let to = said.split("--to ").nth(1).unwrap().split('`').next().unwrap();
    site.run(&["watermark", "reset", "job", "--to", to]);
    site.once();
    assert_eq!(site.ids(), up_to(12)[12 - kafka.messages("t").len()..]);
}

#[test]
fn a_bad_message_blocks_or_is_kept_with_all_its_bytes() {
    let kafka = Kafka::with_topic("t", 1);
    let site = reading(&kafka, "");
    kafka.send("t", 0, messages([1]));
    kafka.send("t", 0, BAD_MESSAGES);
    kafka.send("t", 0, ["{\n\"id\": 2, \"wave\": \"\\ud83c\\udf0a\\\\ud800\"}\n"]);
    site.try_run(&["run", "--once"]).exits(1).says("partition 0, offset 1").says("not valid JSON");
    assert_eq!(site.ids(), [1]);
    site.job(&[KEEPING, "[source]", &kafka.keys("t"), TO_FOLDER]);
    site.once();
    assert_eq!(site.ids(), [1, 2]);
    assert_eq!(kept_bytes(&site), BAD_MESSAGES);
}

#[test]
fn a_key_and_headers_become_fields_and_a_tombstone_a_delete() {
    let kafka = Kafka::with_topic("t", 1);
    let headers = vec![("kind".into(), b"new".to_vec()), ("trace".into(), vec![0xff])];
    let tombstone = KafkaMessage { key: Some(b"7".to_vec()), ..KafkaMessage::default() };
    let row = KafkaMessage { value: Some(br#"{"id":1,"price":1.50}"#.to_vec()), headers, ..tombstone.clone() };
    kafka.send_messages("t", [row, tombstone]);
    reading(&kafka, "").try_run(&["run", "--once"]).exits(1).says("tombstone").says("key_into");
    let site = reading(&kafka, "key_into = 'id'\nheaders_into = 'h'");
    site.once();
    let row = r#"{"id":"7","price":1.50,"h":{"kind":"new","trace":"base64:/w=="}}"#;
    assert_eq!(site.text("out"), format!("{row}\n{}\n", r#"{"id":"7","h":{},"_deleted":true}"#));
}

#[test]
fn a_key_goes_where_java_would_put_it() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 100));
    // The hashes are those of the test of Java's `Utils.murmur2`.
    let keys = [("21", -973_932_308), ("foobar", -790_332_482), ("a-little-bit-long-string", -985_981_536_i32)];
    site.put("in/a.csv", keys.iter().fold("name\n".to_owned(), |text, (name, _)| text + name + "\n"));
    site.job(&["ordering_key = 'name'", FROM_FOLDER, "[sink]", &kafka.keys("t"), "headers = { of = 'a {name}' }"]);
    site.once();
    let sent = kafka.messages("t");
    for (name, hash) in keys {
        let message = sent.iter().find(|message| text(message.key.as_ref()) == Some(name)).unwrap();
        assert_eq!(message.partition, (hash & i32::MAX) % 100);
        assert_eq!((message.headers[0].0.as_str(), message.headers[0].1.len()), ("Idempotency-Key", 36));
        assert_eq!(message.headers[1], ("of".to_owned(), format!("a {name}").into_bytes()));
    }
}

#[test]
fn a_tables_key_is_the_default_and_its_deletes_are_tombstones() {
    let (site, kafka, database) = (Site::new(), Kafka::with_topic("t", 1), Database::postgres());
    database.column("create table t(shop text, id int, price int, primary key (shop, id))");
    database.column("insert into t values ('a', 1, 5), ('a', 2, 6), ('b', 1, 7)");
    let source = format!("[source]\ntype = 'sql'\nurl = {:?}\ntable = 't'\ncompare = '1h'", database.url);
    site.job(&[&source, "[sink]", &kafka.keys("t")]);
    site.once();
    database.column("delete from t where id = 2");
    site.once();
    let sent = kafka.messages("t");
    let key = Some(r#"{"shop":"a","id":2}"#);
    assert_eq!((sent.len(), text(sent[1].key.as_ref())), (4, key));
    assert_eq!((text(sent[3].key.as_ref()), &sent[3].value), (key, &None));
}

#[test]
fn a_record_that_is_too_large_or_has_no_key_is_bad_and_repeats_no_other() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 1));
    let large = json!({ "id": 2, "padding": "x".repeat(1_100_000) });
    site.put("in/a.jsonl", format!("{{\"id\":1}}\n{large}\n{{\"other\":3}}\n{{\"id\":4}}\n"));
    site.job(&[KEEPING, ONE_TRY, FROM_FOLDER, "[sink]", &kafka.keys("t"), "message_key = 'k{id}'"]);
    site.once();
    kafka.refuse_as_too_large(1);
    site.put("in/b.jsonl", "{\"id\":5}\n");
    site.once();
    let sent = kafka.messages("t");
    assert_eq!(Vec::from_iter(sent.iter().map(|message| text(message.key.as_ref()))), [Some("k1"), Some("k4")]);
    assert_eq!(site.dead_letters("job").len(), 3);
}

#[test]
fn a_sink_that_is_ahead_gets_no_repeat_from_any_partition() {
    let (site, kafka, receiver) = (Site::new(), Kafka::with_topic("t", 4), Receiver::start());
    (0..4).for_each(|partition| {
        kafka.send("t", partition, messages((1..=20).filter(|id| id % 4 == i64::from(partition))))
    });
    site.job(&[ONE_TRY, "[source]", &kafka.keys("t"), TO_FOLDER, &receiver.sink()]);
    receiver.answer(|request| Reply::status(if ids(&[request.json()]) == [7] { 503 } else { 200 }));
    site.try_run(&["run", "--once"]).exits(1);
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((sorted(site.ids()), sorted(ids(&receiver.records()))), (up_to(20), up_to(20)));
}

#[test]
fn a_daemon_takes_messages_as_they_come_and_outlasts_its_cluster() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 1));
    // Nothing listens at the first address.
    let keys = kafka.keys("t").replace("kafka://", &format!("kafka://127.0.0.1:{},", free_port()));
    site.named_job("publisher", &[QUICK, FROM_FOLDER, "watch = true\n[sink]", &keys]);
    site.job(&[QUICK, "[source]", &keys, TO_FOLDER]);
    let daemon = site.daemon();
    site.put("in/a.csv", csv(1..=2));
    wait_until("the first messages", || site.ids() == [1, 2]);
    kafka.set_up(false);
    site.put("in/b.csv", csv(3..=4));
    wait_until("the outage to show", || daemon.job("job")["last_error"].is_string());
    kafka.set_up(true);
    wait_until("the later messages", || site.ids() == up_to(4));
    wait_until("the group to hear of them", || kafka.committed("t", "tidepoll-job") == [Some(4)]);
}

#[test]
fn a_cluster_without_tls_or_sasl_is_not_used_by_a_job_that_asks_for_them() {
    let (site, kafka) = (Site::new(), Kafka::with_topic("t", 1));
    kafka.send("t", 0, messages([1]));
    for start in ["kafkas://", "kafka://ann:hush-hush@"] {
        site.job(&["timeout = '3s'", ONE_TRY, "[source]", &kafka.keys("t").replace("kafka://", start), TO_FOLDER]);
        let said = site.try_run(&["run", "--once", "-v"]).exits(1).says("topic \"t\" on").stderr;
        assert!(site.ids().is_empty() && !said.contains("hush-hush"), "{said}");
    }
}

fn keyed(key: Option<&str>, value: Option<&str>) -> KafkaMessage {
    KafkaMessage { key: key.map(Into::into), value: value.map(Into::into), ..KafkaMessage::default() }
}

#[test]
fn a_table_with_a_key_of_several_fields_is_copied_with_its_deletes() {
    let (site, kafka, database) = (Site::new(), Kafka::with_topic("t", 3), Database::postgres());
    database.column("create table t(shop text, id int, price int, primary key (shop, id))");
    database.column("create table copied(like t including all)");
    database.column("insert into t values ('a', 1, 5), ('a', 2, 6), ('b', 1, 7)");
    let table = format!("type = 'sql'\nurl = {:?}", database.url);
    site.named_job("publisher", &["[source]", &table, "table = 't'\ncompare = '1h'\n[sink]", &kafka.keys("t")]);
    let sink = format!("[sink]\n{table}\ntable = 'copied'\nmode = 'upsert'\nkey = ['shop', 'id']");
    site.job(&[ONE_TRY, "[source]", &kafka.keys("t"), "key_into = 'id'", &sink]);
    site.try_run(&["run", "--once"]).exits(1).says(r#"key_into = ["shop", "id"]"#);
    site.job(&[ONE_TRY, "[source]", &kafka.keys("t"), "key_into = ['shop', 'id']", &sink]);
    site.once();
    database.column("delete from t where price = 5");
    site.once();
    assert_eq!(database.column("select concat(shop, id, price) from copied order by 1"), ["a26", "b17"]);
}

#[test]
fn key_into_takes_the_member_of_its_name_and_spares_a_record_without_a_key() {
    let kafka = Kafka::with_topic("t", 1);
    let (own, other, none) = (Some(r#"{"id": 2}"#), Some(r#"{"n":3}"#), Some("{}"));
    kafka.send_messages(
        "t",
        [keyed(None, Some(r#"{"id":1}"#)), keyed(None, none), keyed(other, none), keyed(own, None)],
    );
    let site = reading(&kafka, "key_into = 'id'");
    site.once();
    let (whole, delete) = (json!({ "id": other }), json!({ "id": 2, "_deleted": true }));
    assert_eq!(site.records("out"), [json!({ "id": 1 }), json!({ "id": null }), whole, delete]);
}

#[test]
fn a_key_passes_from_topic_to_topic_with_its_tombstone() {
    let (site, from, to) = (Site::new(), Kafka::with_topic("t", 1), Kafka::with_topic("t", 4));
    from.send_messages("t", [keyed(Some("a"), Some("{}")), keyed(Some("a"), None)]);
    site.job(&[ONE_TRY, "[source]", &from.keys("t"), "key_into = 'id'\n[sink]", &to.keys("t")]);
    site.once();
    let sent = to.messages("t");
    let sent = Vec::from_iter(sent.iter().map(|message| (text(message.key.as_ref()), text(message.value.as_ref()))));
    assert_eq!(sent, [(Some("a"), Some(r#"{"id":"a"}"#)), (Some("a"), None)]);
}
