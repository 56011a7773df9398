//! Every sink gets each record, in order and unchanged, and repeats none where it promises so.

use std::cell::RefCell;

use super::{Table, queue_keys, types_of, up_to};
use crate::support::*;

super::suite! {
    [gets_each_record_once, keeps_its_promise_through_kills, keeps_text_as_text]
    folder: "file" => |_| files("type = 'file'\npath = 'out'".into(), |site| site.records("out")),
    openssh: "sftp" => |_| server(FileServer::openssh()),
    vsftpd: "ftp" => |_| server(FileServer::vsftpd()),
    minio: "s3" => |_| bucket(Minio::start()),
    azurite: "azure" => |_| bucket(Azurite::start()),
    postgres: "sql" => |_| table(Table::on(Database::postgres())),
    mariadb: "sql" => |_| table(Table::on(Database::mariadb())),
    mysql: "sql" => |_| table(Table::on(Database::mysql())),
    sqlite: "sql" => |site| table(Table::in_sqlite(site)),
    endpoint: "http" => |_| receiver(),
    built_in_queue: "queue" => |site| queue(site, None),
    jetstream: "queue" => |site| queue(site, Some(Nats::start())),
    mail_for_each_record: "mail" => |_| mails(Smtp::start()),
    mail_with_report: "mail" => |_| reports(Smtp::start()),
    kafka: "queue" => |site| broker(site, Kafka::with_topic("q", 1), |kafka| kafka.keys("q")),
    rabbitmq: "queue" => |site| broker(site, RabbitMq::shared().queue(), RabbitQueue::keys),
    command: "command" => program_that_appends,
    stdout: "stdout" => |_| printed(),
}

/// Each record's `id` and `name`.
type Rows = Vec<(i64, String)>;
/// All that a sink holds, given what the last run printed.
type Held = dyn Fn(&Site, &str) -> Rows;

const AT_LEAST_ONCE: &[&str] = &["after-send"];

struct Target {
    keys: String,
    /// The failpoints that a delivery passes.
    steps: &'static [&'static str],
    held: Box<Held>,
}

fn rows(records: &[serde_json::Value]) -> Rows {
    ids(records).into_iter().zip(records.iter().map(|record| record["name"].as_str().unwrap().to_owned())).collect()
}

fn files(keys: String, records: impl Fn(&Site) -> Vec<serde_json::Value> + 'static) -> Target {
    Target { keys, steps: &COMMIT_STEPS, held: Box::new(move |site, _| rows(&records(site))) }
}

fn server(server: FileServer) -> Target {
    files(server.keys(), move |site| {
        let whole_server = &server;
        site.records(&whole_server.folder)
    })
}

fn bucket(store: impl ObjectStore) -> Target {
    files(store.keys("out"), move |_| json_lines(&store.text()))
}

fn table(table: Table) -> Target {
    let keys = table.keys();
    let held = move |_: &Site, _: &str| {
        let column = |name: &str| (table.run)(&format!("select {name} from t order by id"));
        column("id").iter().map(|id| id.parse().unwrap()).zip(column("name")).collect()
    };
    Target { keys, steps: &COMMIT_STEPS, held: Box::new(held) }
}

fn receiver() -> Target {
    let receiver = Receiver::start();
    let keys = format!("type = 'http'\nurl = {:?}", receiver.url);
    let held = move |_: &Site, _: &str| {
        let posts = receiver.accepted().into_iter().filter(|request| request.method == "POST");
        rows(&posts.map(|request| request.json()).collect::<Vec<_>>())
    };
    Target { keys, steps: AT_LEAST_ONCE, held: Box::new(held) }
}

fn queue(site: &Site, nats: Option<Nats>) -> Target {
    let keys = queue_keys(nats.as_ref());
    // The built-in queue commits in the state itself, so it has no intent.
    let steps = if nats.is_some() { AT_LEAST_ONCE } else { &COMMIT_STEPS[..2] };
    site.named_job("subscriber", &["[source]", &keys, TO_FOLDER]);
    let held = move |site: &Site, _: &str| {
        let _running = &nats;
        site.run(&["run", "--once", "subscriber"]);
        rows(&site.records("out"))
    };
    Target { keys, steps, held: Box::new(held) }
}

fn mails(smtp: Smtp) -> Target {
    let keys = smtp.keys();
    let record = |mail: &serde_json::Value| serde_json::from_str(mail["text"].as_str().unwrap()).unwrap();
    Target { steps: AT_LEAST_ONCE, ..files(keys, move |_| smtp.mails().iter().map(record).collect()) }
}

/// Only a kill between the server's answer and our note of it repeats a report.
fn reports(smtp: Smtp) -> Target {
    let keys = smtp.keys() + "attach = 'report.jsonl'";
    let records = |(_, content): (String, Vec<u8>)| json_lines(&String::from_utf8(content).unwrap());
    let steps = &["before-prepare", "after-prepare", "after-intent", "after-apply"];
    Target { steps, ..files(keys, move |_| smtp.files().into_iter().flatten().flat_map(records).collect()) }
}

/// The server runs for as long as the target is there.
fn broker<S: 'static>(site: &Site, server: S, keys: impl Fn(&S) -> String) -> Target {
    let keys = keys(&server);
    site.named_job("subscriber", &["[source]", &keys, TO_FOLDER]);
    let held = move |site: &Site, _: &str| {
        let _running = &server;
        site.run(&["run", "--once", "subscriber"]);
        rows(&site.records("out"))
    };
    Target { keys, steps: AT_LEAST_ONCE, held: Box::new(held) }
}

fn program_that_appends(site: &Site) -> Target {
    site.put("out/all.jsonl", "");
    let keys = format!("type = 'command'\ncommand = ['tee', '-a', {:?}]", site.dir.join("out/all.jsonl"));
    Target { steps: AT_LEAST_ONCE, ..files(keys, |site| site.records("out")) }
}

fn printed() -> Target {
    let all = RefCell::new(String::new());
    let held = move |_: &Site, printed: &str| {
        all.borrow_mut().push_str(printed);
        rows(&json_lines(&all.borrow()))
    };
    Target { keys: "type = 'stdout'".into(), steps: AT_LEAST_ONCE, held: Box::new(held) }
}

const POLL: &[&str] = &["run", "--once", "job"];

fn held_ids(site: &Site, target: &Target, run: &Outcome) -> Vec<i64> {
    (target.held)(site, &run.stdout).into_iter().map(|(id, _)| id).collect()
}

fn gets_each_record_once(site: &Site, target: &Target) {
    site.job(&[FROM_FOLDER, "[[sink]]", &target.keys]);
    site.put("in/a.csv", csv(1..=3));
    site.run(&["check", "--connect", "job"]);
    assert_eq!(held_ids(site, target, &site.run(POLL)), up_to(3));
    assert_eq!(held_ids(site, target, &site.run(POLL)), up_to(3));
    site.put("in/b.csv", csv(4..=40));
    assert_eq!(held_ids(site, target, &site.run(POLL)), up_to(40));
}

fn keeps_its_promise_through_kills(site: &Site, target: &Target) {
    site.job(&[FROM_FOLDER, "[[sink]]", &target.keys]);
    for (n, step) in (0..).zip(target.steps) {
        site.put(format!("in/{n}.csv"), csv(n * 3 + 1..=n * 3 + 3));
        held_ids(site, target, &site.killed_at(step, POLL));
        let mut held = held_ids(site, target, &site.run(POLL));
        if target.steps == AT_LEAST_ONCE {
            let mut seen = std::collections::BTreeSet::new();
            held.retain(|id| seen.insert(*id));
        }
        assert_eq!(held, up_to(n * 3 + 3), "{step}");
    }
}

fn keeps_text_as_text(site: &Site, target: &Target) {
    let names = ["'); drop table t; --", "$(touch x) `y` \\N \"z\"", "../{seq} %s ?", "Ærø 東京 🌊", " 007 "];
    let expected: Rows = (1..).zip(names.map(String::from)).collect();
    let line = |(id, name): &(i64, String)| format!("{}\n", serde_json::json!({ "id": id, "name": name }));
    site.put("in/a.jsonl", expected.iter().map(line).collect::<String>());
    site.job(&[FROM_FOLDER, "[[sink]]", &target.keys]);
    assert_eq!((target.held)(site, &site.run(POLL).stdout), expected);
}

#[test]
fn every_type_of_sink_is_in_the_suite() {
    assert_eq!(types_of("sink"), TYPES.iter().map(|kind| (*kind).to_owned()).collect());
}
