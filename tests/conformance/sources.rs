//! Every source gives each record once and in order, whatever becomes of the process or the sink.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Table, queue_keys, types_of, up_to};
use crate::support::*;

super::suite! {
    [gives_each_record_once, is_exact_through_a_kill_at_each_step, keeps_what_a_sink_refused, obeys_an_operator]
    folder: "file" => folder_feed,
    openssh: "sftp" => |_| server_feed(FileServer::openssh()),
    vsftpd: "ftp" => |_| server_feed(FileServer::vsftpd()),
    minio: "s3" => |_| bucket_feed(Minio::start()),
    azurite: "azure" => |_| bucket_feed(Azurite::start()),
    postgres: "sql" => |_| table_feed(Table::on(Database::postgres())),
    mariadb: "sql" => |_| table_feed(Table::on(Database::mariadb())),
    mysql: "sql" => |_| table_feed(Table::on(Database::mysql())),
    sqlite: "sql" => |site| table_feed(Table::in_sqlite(site)),
    odbc: "sql" => |_| table_feed(Table::through_odbc(Database::postgres())),
    dovecot: "mail" => |_| mailbox_feed(Dovecot::start()),
    api: "http" => |_| api_feed(),
    built_in_queue: "queue" => |site| queue_feed(site, None),
    jetstream: "queue" => |site| queue_feed(site, Some(Nats::start())),
    kafka: "queue" => |_| kafka_feed(),
    rabbitmq: "queue" => |_| rabbitmq_feed(),
}

type Add = dyn Fn(&Site, RangeInclusive<i64>);

/// A source's keys, and a way to give it records with these IDs.
struct Feed {
    keys: String,
    add: Box<Add>,
}

fn file_name(ids: &RangeInclusive<i64>) -> String {
    format!("{:03}.csv", ids.start())
}

fn folder_feed(_: &Site) -> Feed {
    let add = |site: &Site, ids| site.put(format!("in/{}", file_name(&ids)), csv(ids));
    Feed { keys: "type = 'file'\npath = 'in'\nsettle = '0s'".into(), add: Box::new(add) }
}

fn server_feed(server: FileServer) -> Feed {
    Feed { keys: server.keys() + "settle = '0s'", add: Box::new(move |_, ids| server.put(file_name(&ids), csv(ids))) }
}

fn bucket_feed(store: impl ObjectStore) -> Feed {
    Feed {
        keys: store.keys("in"),
        add: Box::new(move |_, ids| store.put(&format!("in/{}", file_name(&ids)), csv(ids))),
    }
}

fn mailbox_feed(dovecot: Dovecot) -> Feed {
    let keys = dovecot.keys();
    let add = move |_: &Site, ids: RangeInclusive<i64>| {
        dovecot.append(mail::message(*ids.start(), &[mail::attachment("orders.csv", csv(ids))]));
    };
    Feed { keys, add: Box::new(add) }
}

fn table_feed(table: Table) -> Feed {
    let keys = table.keys() + "\nwatermark = 'id'";
    let add = move |_: &Site, ids: RangeInclusive<i64>| {
        let rows: Vec<_> = ids.map(|id| format!("({id}, 'name {id}')")).collect();
        (table.run)(&format!("insert into t values {}", rows.join(", ")));
    };
    Feed { keys, add: Box::new(add) }
}

fn api_feed() -> Feed {
    let (api, rows) = (Receiver::start(), Arc::new(Mutex::new(Vec::<Value>::new())));
    let served = Arc::clone(&rows);
    api.answer(move |_| Reply::ok(json!(*served.lock().unwrap())));
    let keys = format!("type = 'http'\nurl = '{}/rows'\nwatermark = 'id'", api.url);
    let add = move |_: &Site, ids: RangeInclusive<i64>| {
        let _running = &api;
        rows.lock().unwrap().extend(ids.map(|id| json!({ "id": id })));
    };
    Feed { keys, add: Box::new(add) }
}

fn queue_feed(site: &Site, nats: Option<Nats>) -> Feed {
    let keys = queue_keys(nats.as_ref());
    site.named_job("publisher", &[FROM_FOLDER, "[sink]", &keys]);
    // A reader that is behind keeps the messages there, for a reset to find.
    site.named_job("laggard", &["[source]", &keys, "[sink]\ntype = 'stdout'"]);
    let add = move |site: &Site, ids| {
        let _running = &nats;
        (folder_feed(site).add)(site, ids);
        site.run(&["run", "--once", "publisher"]);
    };
    Feed { keys, add: Box::new(add) }
}

fn kafka_feed() -> Feed {
    let kafka = Kafka::with_topic("q", 1);
    let keys = kafka.keys("q");
    let add =
        move |_: &Site, ids: RangeInclusive<i64>| kafka.send("q", 0, ids.map(|id| json!({ "id": id }).to_string()));
    Feed { keys, add: Box::new(add) }
}

fn rabbitmq_feed() -> Feed {
    let queue = RabbitMq::shared().queue();
    queue.declare(&[("x-queue-type", "quorum")]);
    let keys = queue.keys();
    let add = move |_: &Site, ids: RangeInclusive<i64>| queue.send(ids.map(|id| json!({ "id": id }).to_string()));
    Feed { keys, add: Box::new(add) }
}

fn start(site: &Site, feed: &Feed, sink: &str) {
    site.job(&["[retry]\nattempts = 1\n[source]", &feed.keys, sink]);
    poll(site).exits(0);
}

fn poll(site: &Site) -> Outcome {
    site.try_run(&["run", "--once", "job"])
}

fn gives_each_record_once(site: &Site, feed: &Feed) {
    start(site, feed, TO_FOLDER);
    assert!(site.ids().is_empty());
    for ids in [1..=3, 4..=4, 5..=300] {
        let expected = up_to(*ids.end());
        (feed.add)(site, ids);
        for _ in 0..2 {
            poll(site).exits(0);
            assert_eq!(site.ids(), expected);
        }
    }
}

fn is_exact_through_a_kill_at_each_step(site: &Site, feed: &Feed) {
    start(site, feed, TO_FOLDER);
    for (n, step) in (0..).zip(COMMIT_STEPS) {
        (feed.add)(site, n * 3 + 1..=n * 3 + 3);
        site.killed_at(step, &["run", "--once", "job"]);
        poll(site).exits(0);
        assert_eq!(site.ids(), up_to(n * 3 + 3), "{step}");
    }
}

fn keeps_what_a_sink_refused(site: &Site, feed: &Feed) {
    let receiver = Receiver::start();
    start(site, feed, &receiver.sink());
    (feed.add)(site, 1..=5);
    receiver.answer(|request| Reply::status(if ids(&[request.json()]) == [3] { 503 } else { 200 }));
    poll(site).exits(1);
    assert_eq!(ids(&receiver.records()), [1, 2]);
    receiver.answer(|_| Reply::status(200));
    poll(site).exits(0);
    assert_eq!(ids(&receiver.records()), up_to(5));
}

fn obeys_an_operator(site: &Site, feed: &Feed) {
    start(site, feed, TO_FOLDER);
    (feed.add)(site, 1..=2);
    site.run(&["check", "--connect", "job"]);
    assert_eq!(ids(&json_lines(&site.run(&["preview", "job"]).stdout)), [1, 2]);
    site.run(&["watermark", "reset", "job", "--to", "start", "--dry-run"]);
    poll(site).exits(0);
    assert_eq!(site.ids(), [1, 2], "looking moves nothing");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    poll(site).exits(0);
    // RabbitMQ keeps nothing that has been acknowledged.
    let again: &[i64] = if feed.keys.contains("amqp://") { &[] } else { &[1, 2] };
    assert_eq!(site.ids(), [&[1, 2], again].concat());
}

/// A webhook holds no records: what was not answered with success is sent again by its sender.
#[test]
fn a_webhook_answers_only_for_what_has_succeeded() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&["[retry]\nbackoff = '5ms'\n[source]\ntype = 'webhook'\ntoken = 't'", &receiver.sink()]);
    let daemon = site.daemon();
    let is_taken = || daemon.request("POST", "/hooks/job", &[("authorization", "Bearer t")], "{\"id\":1}").status < 300;
    receiver.answer(|_| Reply::status(503));
    assert!(!is_taken());
    receiver.answer(|_| Reply::status(200));
    wait_until("the request to be taken", is_taken);
    assert_eq!(ids(&receiver.records()), [1]);
}

/// A tick makes its own records: one for each poll, and the same one until it has succeeded.
#[test]
fn a_tick_is_kept_until_it_has_succeeded() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&["[retry]\nattempts = 1\n[source]\ntype = 'tick'", &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    poll(&site).exits(1);
    receiver.answer(|_| Reply::status(200));
    poll(&site).exits(0);
    poll(&site).exits(0);
    let bodies: Vec<_> = receiver.requests().into_iter().map(|request| request.body).collect();
    assert!(bodies.len() == 3 && bodies[0] == bodies[1] && bodies[1] != bodies[2], "{bodies:?}");
}

#[test]
fn every_type_of_source_is_in_the_suite() {
    let tested = TYPES.iter().chain(&["webhook", "tick"]).map(|kind| (*kind).to_owned());
    assert_eq!(types_of("source"), tested.collect());
}
