//! The examples that start from an API, a mailbox, a queue or the clock.

use serde_json::json;

use super::{Example, SECRET, names, poll_twice, rows};
use crate::support::mail::{attachment, message};
use crate::support::*;

#[test]
fn the_pages_of_an_api_fill_a_table() {
    let (api, warehouse) = (Receiver::start(), Database::postgres());
    api.answer(|request| {
        let contact = |id: u8| json!({"id": id, "changed_at": format!("2026-03-0{id}T00:00:00Z")});
        Reply::ok(match request.target.as_str() {
            "/contacts?page=2" => json!({"contacts": [contact(2)], "links": {}}),
            _ => json!({"contacts": [contact(1)], "links": {"next": "/contacts?page=2"}}),
        })
    });
    let site = Example::of("api-to-postgres").at_api("source", &api).at_url("sink", &warehouse.url).site();
    poll_twice(&site);
    assert_eq!(rows(&warehouse, "select id from contacts order by id"), ["1", "2"]);
    let asked = api.requests();
    assert!(asked[0].target.contains("since=2026-01-01") && asked[2].target.contains("since=2026-03-02"), "{asked:?}");
}

#[test]
fn a_webhook_is_answered_once_its_row_is_stored() {
    let shop = Database::postgres();
    let site = Example::of("webhook-to-postgres").at_url("sink", &shop.url).site();
    let (daemon, token) = (site.daemon(), format!("Bearer {SECRET}"));
    let headers = [("authorization", token.as_str()), ("content-type", "application/json")];
    for _ in 0..2 {
        let reply = daemon.request("POST", "/hooks/webhook-to-postgres", &headers, r#"{"id": 7, "status": "paid"}"#);
        assert_eq!(reply.status, 200, "{}", reply.body);
        assert_eq!(rows(&shop, "select id, status from payments"), ["7|paid"]);
    }
}

#[test]
fn a_tick_makes_one_call() {
    let api = Receiver::start();
    Example::of("scheduled-call").at_api("sink", &api).site().once();
    let calls = api.requests();
    assert_eq!((calls.len(), &*calls[0].method, &*calls[0].target), (1, "POST", "/day/open"));
    assert!(calls[0].json()["event_time"].is_string());
}

#[test]
fn a_partners_attachments_are_read_and_a_strangers_are_not() {
    let mailbox = Dovecot::start();
    let site = Example::of("mail-attachments").at("source", &mailbox.keys()).site();
    mailbox.append(message(1, &[attachment("a.csv", csv([1]))]));
    mailbox.append(message(2, &[attachment("b.csv", csv([2]))]).replace("sales@partner", "sales@stranger"));
    poll_twice(&site);
    assert_eq!(site.records("out"), [json!({"id": "1", "name": "name 1", "sender": "sales@partner.example"})]);
    assert_eq!((mailbox.count("INBOX", "ALL"), mailbox.count("Done", "ALL")), (1, 1));
}

#[test]
fn a_table_follows_a_kafka_topic() {
    let (kafka, shop) = (Kafka::with_topic("customers", 1), Database::postgres());
    let site = Example::of("kafka-to-postgres").at_url("source", &kafka.url).at_url("sink", &shop.url).site();
    let keyed = |key: &str, name: Option<&str>| KafkaMessage {
        key: Some(key.into()),
        value: name.map(|name| json!({"name": name}).to_string().into_bytes()),
        ..KafkaMessage::default()
    };
    let messages = [keyed("1", Some("Ada")), keyed("2", Some("Ben")), keyed("1", Some("Ava")), keyed("2", None)];
    kafka.send_messages("customers", messages);
    site.once();
    assert_eq!(rows(&shop, "select id, name from customers"), ["1|Ava"]);
}

#[test]
fn queued_updates_reach_an_api_in_the_order_of_each_key() {
    let api = Receiver::start();
    let site = Example::of("subscriber").at_api("sink", &api).added_to(Example::of("publisher").site());
    site.put("updates/a.csv", "id,order_id\n1,7\n2,8\n3,7\n4,7\n");
    poll_twice(&site);
    let sent_to = |path: &str| {
        let requests = api.requests().into_iter().filter(|request| request.method == "PUT" && request.target == path);
        ids(&requests.map(|request| request.json()).collect::<Vec<_>>())
    };
    assert_eq!((sent_to("/orders/7"), sent_to("/orders/8")), (vec![1, 3, 4], vec![2]));
    assert_eq!(names(&site, "updates/done"), ["a.csv"]);
}
