//! State that a release stored opens, whole, in every later one.
//!
//! | In `tests/fixtures` | Made by a release of that format |
//! |---|---|
//! | `format-1`, `format-2`, `format-3` | A site as `leave_work_unfinished` left it |
//! | `format-1.jsonl`, `format-1.sql` | Its state as an export, and that imported into PostgreSQL and dumped |
//! | `format-1-midway` | Six jobs, each killed once it had sent its seventh record of ten |
//!
//! Never write one again: a new format gets a fixture of its own, from
//! `TIDEPOLL_KEEP_SITE=FOLDER scripts/test --test binary of_today`.

mod transforms;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::*;

const KINDS_OF_ENTRY: [&str; 30] = [
    "catalog/",
    "%FEfence",
    "%FEpaused",
    "%FEreport",
    "%FEdelivered",
    "%FEreset/",
    "%FEsource/watermark",
    "%FEsource-marks/s",
    "%FEsource-marks/r",
    "%FEsource-marks/q",
    "%FEintent/",
    "%FElanded/",
    "%FEsink/",
    "%FEletter/",
    "%FEletter-count",
    "%FEletter-next",
    "%FEreplay/",
    "%FEhold/",
    "%FEparked/",
    "%FEgates",
    "%FEsource/owed/",
    "%FEsource/seen/",
    "%FEappointment",
    "%FEexpectation",
    "%FEoutbox/letter/",
    "%FEoutbox/alert/",
    "%FEmembers/",
    "%FEsealed/",
    "queue/log/",
    "queue/reader/",
];

fn site_at(receiver: &Receiver) -> Site {
    let site = Site::new().with_env("RECEIVER", &receiver.url);
    let state = site.dir.join("state").display().to_string();
    site.with_env("TIDEPOLL_STATE", &state)
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
    entries.filter(|path| path.is_file()).collect()
}

fn copy_tree(from: &Path, to: &Path) {
    files_under(from).iter().for_each(|file| put(to.join(file.strip_prefix(from).unwrap()), fs::read(file).unwrap()));
}

/// The ledger knows a file by its time, which git does not keep.
fn date_inputs(site: &Site) {
    for file in files_under(&site.dir.join("in")) {
        File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600)).unwrap();
    }
}

fn sqlite(site: &Site, file: &str, statements: &str) -> String {
    let mut command = Command::new(program("sqlite3"));
    command.arg(site.dir.join(file)).arg(statements);
    Running::start(command, "").wait().exits(0).stdout
}

/// Refuses the record with id 3, and all dead letters and alerts, until it is `well`.
fn answer(receiver: &Receiver, well: bool) {
    receiver.answer(move |request| match request.target.split_once("/feed?after=") {
        Some((_, after)) => {
            let ids = after.parse::<i64>().unwrap() + 1..=if well { 3 } else { 2 };
            Reply::ok(json!(ids.map(|id| json!({ "id": id })).collect::<Vec<_>>()))
        }
        None if !well && ["\"id\":\"3\"", "\"id\":3", "\"job\":"].iter().any(|part| request.body.contains(part)) => {
            Reply::status(503)
        }
        None => Reply::status(200),
    });
}

fn leave_work_unfinished(site: &Site, receiver: &Receiver) {
    let folder = |job: &str| format!("[source]\ntype = \"file\"\npath = \"in/{job}\"\nsettle = \"0s\"");
    let file = |job: &str| format!("[[sink]]\ntype = \"file\"\npath = \"out/{job}\"");
    let http = |table: &str, path: &str| format!("{table}\ntype = \"http\"\nurl = \"${{RECEIVER}}/{path}\"");
    let table =
        |by: &str| format!("[source]\ntype = \"sql\"\nurl = \"sqlite:shop.db\"\ntable = \"t\"\nwatermark = \"{by}\"");
    let (once, queue) = ("[retry]\nattempts = 1", "type = \"queue\"\nqueue = \"work\"");
    let copies = "[[sink]]\ntype = \"sql\"\nurl = \"sqlite:copies.db\"\ntable = \"copies\"";
    let cast = "[[transform]]\ntype = \"fields\"\ncast = { n = \"int\" }";

    site.named_job("ledger", &[&folder("ledger"), &file("ledger")]);
    site.put("in/ledger/a.csv", csv(1..=2));
    site.put("in/ledger/b.csv", "id,name\n3,c\n4,d,extra\n");
    let keyed = "on_error = \"dead-letter\"\nordering_key = \"entity\"";
    let (letters, alerts) = (http("[dead_letter]", "letters"), http("[alert]", "alerts"));
    site.named_job("letters", &[keyed, once, &folder("letters"), cast, &file("letters"), &letters, &alerts]);
    site.put("in/letters/a.csv", "id,entity,n\n1,a,1\n2,b,two\n3,b,3\n4,c,four\n5,c,5\n");
    site.named_job("ahead", &[once, &folder("ahead"), &file("ahead"), &http("[[sink]]", "ahead"), "batch_size = 2"]);
    site.put("in/ahead/a.csv", csv(1..=4));
    site.named_job(
        "groups",
        &[
            once,
            &folder("groups"),
            "on_change = \"append\"",
            "[[transform]]\ntype = \"group\"\nby = [\"id\"]",
            &http("[sink]", "groups"),
        ],
    );
    site.put("in/groups/a.csv", csv(1..=4));
    site.named_job("publisher", &[&folder("publisher"), "[sink]", queue]);
    site.named_job("subscriber", &[once, "[source]", queue, &http("[sink]", "subscriber")]);
    site.put("in/publisher/a.csv", csv(1..=4));
    site.named_job("rows", &[once, &table("id"), copies, &http("[[sink]]", "rows")]);
    site.named_job("ties", &[&table("at"), &file("ties")]);
    sqlite(
        site,
        "shop.db",
        "create table t(id integer primary key, at text default '2026-01-01 10:00:00'); insert into t(id) values (1), (2), (3), (4)",
    );
    sqlite(site, "copies.db", "create table copies(id int, at text)");
    site.named_job(
        "feed",
        &[&http("[source]", "feed?after={watermark}"), "watermark = \"id\"\nstart_after = 0", &file("feed")],
    );
    let yearly = "schedule = \"0 0 1 1 *\"\nexpect = { every = \"9000h\" }\n[source]\ntype = \"tick\"";
    site.named_job("yearly", &[yearly, &file("yearly")]);
    for job in ["doubt", "owed"] {
        site.named_job(job, &[&folder(job), "after = \"delete\"", &file(job)]);
        site.put(format!("in/{job}/a.csv"), csv(1..=2));
    }
    date_inputs(site);

    answer(receiver, false);
    site.run(&["watermark", "reset", "ledger", "--to", "start"]);
    site.daemon_with(&["yearly"]).stop().exits(0);
    site.run(&["pause", "yearly"]);
    site.run(&["run", "--once", "publisher", "ties", "feed"]);
    site.try_run(&["run", "--once", "ledger", "letters", "ahead", "groups", "subscriber", "rows"]).exits(1);
    site.run(&["dead-letters", "discard", "letters", &site.dead_letters("letters")[0]["id"].to_string()]);
    for (job, step) in [("doubt", "after-intent"), ("owed", "before-release")] {
        let mut command = site.command(&["run", "--once", job]);
        command.env("TIDEPOLL_FAILPOINT", step);
        Running::start(command, "").wait().says("failpoint");
    }
}

/// Each job goes on from exactly where it was.
fn finish_the_work(site: &Site, receiver: &Receiver) {
    let exported = site.run(&["state", "export"]).stdout;
    KINDS_OF_ENTRY.iter().for_each(|kind| assert!(exported.contains(kind), "the state has no {kind}"));
    assert!(site.run(&["watermark", "history", "ledger"]).stdout.contains("start"));
    assert!(site.run(&["status", "yearly"]).stdout.contains("paused"));

    answer(receiver, true);
    site.put("in/ledger/b.csv", "id,name\n3,c\n4,d\n");
    sqlite(site, "shop.db", "insert into t(id) values (5)");
    site.run(&["dead-letters", "discard", "letters"]);
    site.once();

    let written = |job: &str| ids(&site.records(format!("out/{job}")));
    let sent = |path: &str| {
        let requests = receiver.accepted().into_iter().filter(|request| request.target == format!("/{path}"));
        requests
            .flat_map(|request| request.json().as_array().cloned().unwrap_or_else(|| vec![request.json()]))
            .collect::<Vec<_>>()
    };
    assert_eq!((written("ledger"), written("letters")), (vec![1, 2, 3, 4], vec![1, 3, 5]));
    assert_eq!(
        (written("ahead"), written("ties"), written("feed")),
        (vec![1, 2, 3, 4], vec![1, 2, 3, 4, 5], vec![1, 2, 3])
    );
    assert_eq!((written("doubt"), written("owed")), (vec![1, 2], vec![1, 2]));
    assert!(!site.run(&["state", "export"]).stdout.contains("source/owed/"));
    ["ahead", "groups", "subscriber"].iter().for_each(|job| assert_eq!(ids(&sent(job)), [3, 4], "{job}"));
    assert_eq!(ids(&sent("rows")), [3, 4, 5]);
    assert_eq!(sqlite(site, "copies.db", "select group_concat(id) from copies").trim(), "1,2,3,4,5");
    assert_eq!(sent("letters").iter().map(|letter| &letter["line"]).collect::<Vec<_>>(), [3, 5]);
    // The releases that made the fixtures did not announce dead letters.
    let events = sent("alerts").into_iter().map(|alert| alert["event"].clone()).filter(|event| event != "dead-letters");
    assert_eq!(events.collect::<Vec<_>>(), ["failing", "recovered"]);
}

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn site_from(fixture: &str, receiver: &Receiver) -> Site {
    let site = site_at(receiver);
    copy_tree(&fixture_path(fixture), &site.dir);
    date_inputs(&site);
    site
}

fn keep_if_asked(site: &Site) {
    if let Some(folder) = std::env::var_os("TIDEPOLL_KEEP_SITE") {
        copy_tree(&site.dir, folder.as_ref());
    }
}

fn fixture(receiver: &Receiver) -> Site {
    site_from("format-1", receiver)
}

#[test]
fn a_state_of_today_opens_whole() {
    let (before, after) = (Receiver::start(), Receiver::start());
    let site = site_at(&before);
    leave_work_unfinished(&site, &before);
    keep_if_asked(&site);
    let site = site.with_env("RECEIVER", &after.url);
    finish_the_work(&site, &after);
    // Only here: a copy of the fixture has other birth times, so its files are spared as newer ones.
    assert!(site.files("in/doubt").is_empty() && site.files("in/owed").is_empty());
}

#[test]
fn a_state_of_format_1_opens_whole() {
    let receiver = Receiver::start();
    finish_the_work(&fixture(&receiver), &receiver);
}

#[test]
fn a_state_of_format_2_opens_whole() {
    let receiver = Receiver::start();
    finish_the_work(&site_from("format-2", &receiver), &receiver);
}

#[test]
fn a_state_of_format_3_opens_whole() {
    let receiver = Receiver::start();
    finish_the_work(&site_from("format-3", &receiver), &receiver);
}

#[test]
fn a_migration_that_is_killed_goes_on() {
    for step in ["migrating:1", "migrating:2", "migrating:3", "migrating:4"] {
        let receiver = Receiver::start();
        let site = fixture(&receiver);
        site.once_killed_at(step);
        finish_the_work(&site, &receiver);
    }
}

#[test]
fn an_export_of_format_1_is_imported_whole() {
    let receiver = Receiver::start();
    let site = fixture(&receiver);
    fs::remove_dir_all(site.dir.join("state")).unwrap();
    site.run_with_input(&["state", "import"], &fs::read_to_string(fixture_path("format-1.jsonl")).unwrap()).exits(0);
    finish_the_work(&site, &receiver);
}

#[test]
fn a_cluster_of_format_1_opens_whole_and_its_old_nodes_can_write_no_more() {
    let (receiver, database) = (Receiver::start(), Database::postgres());
    database.sql(&fs::read_to_string(fixture_path("format-1.sql")).unwrap());
    let old_commit =
        "select tidepoll_commit(null, null, '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')::text";
    let mut old_node = database.session();
    old_node.sql(old_commit);
    let site = fixture(&receiver).with_env("TIDEPOLL_STATE", &database.url);
    site.once_killed_at("migrating:2");
    assert!(old_node.try_sql(old_commit).unwrap_err().to_string().contains("upgrade tidepoll"));
    finish_the_work(&site, &receiver);
}

#[test]
fn a_node_of_format_2_can_write_no_more() {
    let database = Database::postgres();
    Site::new().with_env("TIDEPOLL_STATE", &database.url).run(&["token"]);
    let old_commit =
        "select tidepoll_commit_2(null, null, '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')::text";
    assert!(database.session().try_sql(old_commit).unwrap_err().to_string().contains("upgrade tidepoll"));
}

#[test]
fn format_1_goes_on_in_the_middle_of_each_kind_of_file_a_walk_and_a_table() {
    let (receiver, server) = (Receiver::start(), Database::mariadb());
    let row = |id: i64| format!("({id}, 'Zoë {id}', '2026-01-01 10:00:0{}')", id / 4);
    server.sql(&format!(
        "create database shop; create table shop.people(id int primary key, name varchar(20), at datetime(6)) \
         character set utf8mb4; insert into shop.people values {}",
        (1..=10).map(row).collect::<Vec<_>>().join(", ")
    ));
    let page = |ids: std::ops::Range<i64>| {
        format!(
            "[{}]",
            ids.map(|id| format!(r#"{{"id": {id}, "name": "Zo\u00eb {id}"}}"#)).collect::<Vec<_>>().join(",")
        )
    };
    receiver.answer(move |request| match &*request.method {
        "GET" if request.target.contains("page=2") => Reply::ok(page(6..11)),
        "GET" => Reply::ok(page(1..6)).with_header("link", "<?page=2>; rel=\"next\""),
        _ => Reply::status(200),
    });
    let shop = format!("{}/shop", server.url.rsplit_once('/').unwrap().0);
    let site = site_from("format-1-midway", &receiver).with_env("DATABASE", &shop);
    site.once();
    site.once();
    let in_flight: BTreeMap<String, String> =
        serde_json::from_slice(&fs::read(site.dir.join("in-flight.json")).unwrap()).unwrap();
    assert_eq!(in_flight.len(), 6);
    for (job, key) in in_flight {
        let sent: Vec<_> =
            receiver.accepted().into_iter().filter(|request| request.target == format!("/{job}")).collect();
        let names: Vec<_> = sent.iter().map(|request| request.json()["name"].clone()).collect();
        assert_eq!(names, ["Zoë 7", "Zoë 8", "Zoë 9", "Zoë 10"], "{job}");
        assert_eq!(sent[0].headers["idempotency-key"], key, "{job}");
    }
}

#[test]
fn a_log_with_a_damaged_tail_is_refused_until_it_is_repaired() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv(1..=2));
    site.once();
    site.run(&["state", "repair"]).says("nothing to repair");
    site.put("in/b.csv", csv([3]));
    site.once_killed_at("after-apply");
    let is_log = |file: &PathBuf| file.extension().is_some_and(|end| end == "log");
    let log = files_under(&site.dir.join(".tidepoll")).into_iter().filter(is_log).max().unwrap();
    let bytes = fs::read(&log).unwrap();
    fs::write(&log, [&bytes[..bytes.len() - 20], &[0x55; 20]].concat()).unwrap();
    site.try_run(&["run", "--once"]).exits(1).says("state repair");
    assert!(site.run(&["state", "repair"]).says("may be delivered again").stdout.starts_with("job: goes on after"));
    site.once();
    assert_eq!(site.ids(), [1, 2, 3]);
}

#[test]
fn a_state_of_a_newer_format_is_refused_untouched() {
    let site = fixture(&Receiver::start());
    site.put("state/format", "999\n");
    let content = || {
        files_under(&site.dir)
            .into_iter()
            .map(|file| (fs::read(&file).unwrap(), file))
            .map(|(bytes, file)| (file, bytes))
            .collect::<BTreeMap<_, _>>()
    };
    let before = content();
    site.try_run(&["run", "--once"]).exits(1).says("format 999").says("upgrade");
    assert!(content() == before);
}
