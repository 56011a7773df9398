//! Kafka and RabbitMQ, beyond what the conformance suites ask of every connector.

mod kafka;
mod partitions;
mod rabbitmq;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const QUICK: &str = "schedule = '1h'\n[retry]\nbackoff = '5ms'\nmax_backoff = '50ms'";
const KEEPING: &str = "on_error = 'dead-letter'";

/// None of them is a record.
const BAD_MESSAGES: [&[u8]; 6] =
    [b"id=2", b"{\"a\":\"\xff\xfe\"}", b"\0\0\0\x01avro", b"base64:AA==", b"", br#"["\ud800"]"#];

fn messages(ids: impl IntoIterator<Item = i64>) -> Vec<String> {
    ids.into_iter().map(|id| format!("{{\"id\":{id}}}")).collect()
}

fn up_to(last: i64) -> Vec<i64> {
    (1..=last).collect()
}

/// The bytes that each dead letter keeps.
fn kept_bytes(site: &Site) -> Vec<Vec<u8>> {
    let bytes =
        |raw: &str| raw.strip_prefix("base64:").map_or_else(|| raw.into(), |it| BASE64_STANDARD.decode(it).unwrap());
    site.dead_letters("job").iter().map(|letter| bytes(letter["raw"].as_str().unwrap())).collect()
}

#[test]
fn jetstream_keeps_the_bytes_of_a_message_that_is_no_text() {
    let (site, nats) = (Site::new(), Nats::start());
    let keys = format!("type = 'queue'\nqueue = 'q'\nurl = {:?}", nats.url);
    site.put("in/a.bin", BAD_MESSAGES[1]);
    site.named_job("publisher", &[FROM_FOLDER, "format = 'raw'\n[sink]", &keys]);
    site.job(&[KEEPING, "[source]", &keys, TO_FOLDER]);
    site.once();
    assert_eq!(kept_bytes(&site), [BAD_MESSAGES[1]]);
}

#[test]
fn keys_that_do_not_fit_their_broker_are_refused() {
    let site = Site::new();
    let (kafka, rabbit) = ("url = 'kafka://127.0.0.1:1'\nqueue = 'q'", "url = 'amqp://127.0.0.1:1'");
    for (keys, more, complaint) in [
        ("queue = 'q'", "message_key = '{id}'", "the built-in queue has no `message_key`"),
        ("queue = 'a b'", "", "a queue's name"),
        ("", "", "`queue` is missing"),
        ("queue = 'q'", "url = 'mqtt://127.0.0.1'", "kafka:// for Kafka"),
        (kafka, "exchange = 'x'", "Kafka has no `exchange`"),
        (kafka, "sasl = 'plain'", "need a user in `url`"),
        (kafka, "properties = { acks = 1 }", "would weaken a guarantee"),
        (kafka, "properties = { 'topic.request.required.acks' = '0' }", "would weaken a guarantee"),
        (kafka, "properties.enable.idempotence = false", "would weaken a guarantee"),
        (kafka, "properties = { 'enable.ssl.certificate.verification' = false }", "would weaken a guarantee"),
        (kafka, "properties = { 'sasl.password' = 'hush-hush' }", "is set by"),
        (kafka, "properties = { 'lingering.ms' = 5 }", "lingering.ms"),
        (rabbit, "", "needs a `queue` or an `exchange`"),
        (rabbit, "queue = 'q'\nexchange = 'x'", "takes the place of `queue`"),
        (rabbit, "queue = 'q'\nrouting_key = 'k'", "needs an `exchange`"),
    ] {
        site.job(&[FROM_FOLDER, "[sink]\ntype = 'queue'", keys, more]);
        site.try_run(&["check"]).exits(2).says(complaint);
    }
    site.job(&[FROM_FOLDER, "[sink]\ntype = 'queue'", kafka, "properties = { acks = 'all', linger.ms = 20 }"]);
    site.run(&["check"]);
}
