//! Queries over a job's records, from the command line, the API and PostgreSQL's clients.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use sqlx::{Connection, Row};

use crate::support::*;

const OFTEN: &str = "schedule = '20ms'";

fn post(daemon: &Daemon, query: &str) -> Reply {
    let token = format!("Bearer {TOKEN}");
    daemon.request("POST", "/v1/query", &[("authorization", &token)], &json!({ "query": query }).to_string())
}

/// Feeds records with the ID 0 until `has_seen_one`, after which a reader is known to be listening.
fn until_listening(site: &Site, mut has_seen_one: impl FnMut() -> bool) {
    let mut files = 0..;
    wait_until("the reader to listen", || {
        site.put(format!("in/0-{}.csv", files.next().unwrap()), csv([0]));
        has_seen_one()
    });
}

fn printed_ids(reader: &Running) -> Vec<i64> {
    let text = reader.stdout();
    ids(&json_lines(&text[..text.rfind('\n').unwrap_or(0)])).into_iter().filter(|id| *id > 0).collect()
}

#[test]
fn a_finite_query_reads_all_that_the_source_holds_and_moves_nothing() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'filter'\nexpr = '.id != \"2\"'", TO_FOLDER]);
    site.put("in/a.csv", csv([1, 2, 3]));
    site.once();
    site.put("in/b.csv", csv([4]));
    let total = "SELECT COUNT(*) AS n, SUM(id) AS total FROM job";
    assert_eq!(json_lines(&site.run(&["query", total]).stdout), [json!({"n": 3, "total": 8})]);
    assert_eq!(site.ids(), [1, 3]);
    site.try_run(&["query", "SELECT * FROM jbo"]).exits(2).says("did you mean \"job\"");
    site.try_run(&["query", "SELECT STREAM * FROM job"]).exits(1).says("not running");

    let daemon = site.daemon();
    assert_eq!(json_lines(&post(&daemon, total).body), [json!({"n": 3, "total": 8})]);
    assert_eq!(post(&daemon, "SELEC 1").status, 400);
    assert_eq!(daemon.request("POST", "/v1/query", &[], &json!({ "query": total }).to_string()).status, 401);
    site.put("in/c.csv", "id,name\nseven,x\n");
    assert_eq!(post(&daemon, total).status, 422, "a record that cannot be counted gives no sum");
}

#[test]
fn a_finite_query_reads_a_table_and_an_api_from_before_start_after() {
    let (site, database, api) = (Site::new(), Database::postgres(), Receiver::start());
    database.sql("create table t(id int primary key); insert into t select generate_series(1, 30000)");
    api.answer(|_| Reply::ok(json!([{"id": 1}, {"id": 2}])));
    let keys = "watermark = 'id'\nstart_after = 'now'";
    site.named_job(
        "rows",
        &[&format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'", database.url), keys, TO_FOLDER],
    );
    site.named_job("pages", &[&format!("[source]\ntype = 'http'\nurl = '{}'", api.url), keys, TO_FOLDER]);
    let count = |job: &str| json_lines(&site.run(&["query", &format!("SELECT COUNT(*) AS n FROM {job}")]).stdout);
    assert_eq!([count("\"rows\""), count("pages")], [[json!({"n": 30000})], [json!({"n": 2})]]);
}

#[test]
fn a_stream_has_each_record_once_whatever_the_sinks_filter_or_retry() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let failures = std::sync::atomic::AtomicUsize::new(0);
    receiver.answer(move |request| match request.json()["id"].as_str() {
        Some("2") if failures.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 2 => Reply::status(503),
        Some("3") => Reply::status(422),
        _ => Reply::status(200),
    });
    let routed = "transform = [{ type = 'filter', expr = '.id == \"1\"' }]";
    site.job(&[
        OFTEN,
        "on_error = 'dead-letter'\n[retry]\nbackoff = '5ms'",
        FROM_FOLDER,
        TO_FOLDER,
        routed,
        &receiver.sink(),
    ]);
    let mut daemon = site.daemon();
    let mut reader = site.spawn(&["query", "SELECT STREAM id FROM job"]);
    until_listening(&site, || !reader.stdout().is_empty());
    site.put("in/a.csv", csv(1..=5));
    wait_until("the last record", || printed_ids(&reader).contains(&5));
    assert_eq!(printed_ids(&reader), [1, 2, 4, 5]);
    daemon.stop();
    reader.wait().exits(1);
}

#[test]
fn a_window_on_the_time_of_delivery_closes_on_a_quiet_stream() {
    let site = Site::new();
    site.job(&[OFTEN, FROM_FOLDER, TO_FOLDER]);
    let _daemon = site.daemon();
    let reader =
        site.spawn(&["query", "SELECT STREAM SUM(id) AS id FROM job GROUP BY STEP(ROWTIME BY INTERVAL '1' SECOND)"]);
    until_listening(&site, || !reader.stdout().is_empty());
    site.put("in/a.csv", csv(1..=100));
    wait_until("the sum", || printed_ids(&reader).iter().sum::<i64>() == 5050);
}

#[test]
fn a_reader_that_stands_still_is_ended_and_the_job_goes_on() {
    let site = Site::new();
    site.job(&[OFTEN, FROM_FOLDER, TO_FOLDER]);
    let daemon = site.daemon();
    let mut reader = site.spawn(&["query", "SELECT STREAM * FROM job"]);
    until_listening(&site, || !reader.stdout().is_empty());
    reader.signal(Signal::STOP);
    site.put("in/big.csv", format!("id,name\n{}", format!("1,{}\n", "x".repeat(1000)).repeat(30_000)));
    wait_until("the job", || daemon.job("job")["delivered"].as_u64() > Some(30_000));
    reader.signal(Signal::CONT);
    reader.wait().exits(1).says("8 MiB behind");
}

#[test]
fn a_query_that_computes_more_slowly_than_the_job_delivers_counts_every_record() {
    let site = Site::new();
    site.job(&[OFTEN, FROM_FOLDER, TO_FOLDER]);
    let _daemon = site.daemon();
    let query = "SELECT STREAM COUNT(*) FILTER (WHERE id = 1 AND INITCAP(name) <> '') AS named FROM job \
        GROUP BY STEP(ROWTIME BY INTERVAL '1' SECOND)";
    let reader = site.spawn(&["query", query]);
    until_listening(&site, || !reader.stdout().is_empty());
    site.put("in/big.csv", format!("id,name\n{}", format!("1,{}\n", "x".repeat(1000)).repeat(30_000)));
    wait_until("the count", || {
        let named = |line: &str| serde_json::from_str::<serde_json::Value>(line).ok()?["named"].as_u64();
        reader.stdout().lines().filter_map(named).sum::<u64>() == 30_000
    });
}

pub fn with_sql_port(site: &Site, arguments: &[&str]) -> (Daemon, String) {
    let address = format!("127.0.0.1:{}", free_port());
    site.job(&[OFTEN, FROM_FOLDER, TO_FOLDER]);
    (site.daemon_with(&[&["--sql-listen", &address], arguments].concat()), address)
}

pub fn psql(password: &str, address: &str, arguments: &[&str]) -> Running {
    let mut command = Command::new(program("psql"));
    command.arg("-XAtwq").arg(format!("postgres://anyone:{password}@{address}")).args(arguments);
    Running::start(command, "")
}

#[test]
fn psql_signs_in_with_the_token_reads_a_stream_and_cancels_it() {
    let site = Site::new();
    site.put("in/a.jsonl", "{\"id\": 1, \"tags\": [\"a;b\"]}\n{\"id\": 2, \"tags\": null}\n");
    let (_daemon, address) = with_sql_port(&site, &[]);
    psql("wrong", &address, &["-c", "SELECT 1"]).wait().exits(2).says("the password is wrong");
    let statements = ["-c", "SELEC 1", "-c", "BEGIN; SELECT * FROM job ORDER BY id DESC; SELECT ';'; COMMIT"];
    assert_eq!(psql(TOKEN, &address, &statements).wait().says("ERROR").stdout, "2|\n1|[\"a;b\"]\n;\n");

    let mut reader = psql(TOKEN, &address, &["-v", "FETCH_COUNT=1", "-c", "SELECT STREAM id FROM job"]);
    until_listening(&site, || reader.stdout().contains('0'));
    site.put("in/b.csv", csv([7]));
    wait_until("the row", || reader.stdout().contains('7'));
    // psql asks for the next row only after it has printed this one, and a cancel before that has nothing to end.
    std::thread::sleep(std::time::Duration::from_millis(500));
    reader.signal(Signal::INT);
    reader.wait().says("the query was cancelled");
}

#[test]
fn a_driver_prepares_a_query_and_runs_it_twice() {
    let site = Site::new();
    site.put("in/a.csv", "id,name\n1,a\n2,b\n");
    let (_daemon, address) = with_sql_port(&site, &[]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection =
            sqlx::PgConnection::connect(&format!("postgres://anyone:{TOKEN}@{address}/any")).await.unwrap();
        assert!(sqlx::query("SELECT * FROM nothing").fetch_all(&mut connection).await.is_err());
        for _ in 0..2 {
            let rows = sqlx::query("SELECT * FROM job").fetch_all(&mut connection).await.unwrap();
            assert_eq!(rows.iter().map(|row| row.get::<String, _>("name")).collect::<Vec<_>>(), ["a", "b"]);
        }
    });
}

#[test]
fn the_sql_port_hangs_up_on_a_message_past_its_limit() {
    let site = Site::new();
    let (_daemon, address) = with_sql_port(&site, &[]);
    let mut socket = TcpStream::connect(&address).unwrap();
    socket.write_all(b"\0\0\0\x10\0\x03\0\0user\0a\0\0Q\x10\0\0\0").unwrap();
    assert!((0..64).any(|_| socket.write_all(&[b' '; 1 << 20]).is_err()));
    assert_eq!(psql(TOKEN, &address, &["-c", "SELECT 1"]).wait().exits(0).stdout, "1\n");
}

#[test]
fn with_a_certificate_the_sql_port_takes_only_tls() {
    let site = Site::new();
    let Certificate { ca_file, cert_file, key_file } = Certificate::create(&site.dir);
    let address = format!("127.0.0.1:{}", free_port());
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let (cert, key) = (cert_file.to_str().unwrap(), key_file.to_str().unwrap());
    let _daemon =
        site.spawn(&["run", "--listen", "127.0.0.1:0", "--sql-listen", &address, "--tls-cert", cert, "--tls-key", key]);
    wait_until("the port", || TcpStream::connect(&address).is_ok());
    let select = |mode: &str| psql(TOKEN, &format!("{address}/any?sslmode={mode}"), &["-c", "SELECT 1"]).wait();
    select("disable").exits(2).says("only TLS");
    assert_eq!(select(&format!("verify-full&sslrootcert={}", ca_file.display())).exits(0).stdout, "1\n");
}

#[test]
fn a_stream_ends_when_a_sink_fails_to_commit_what_it_has_counted() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        "create table copy(id int, name text);
         create function fail() returns trigger language plpgsql as $$ begin raise serialization_failure; end $$;
         create constraint trigger at_commit after insert on copy initially deferred
           for each row when (new.id = 7) execute function fail()",
    );
    site.job(&[OFTEN, FROM_FOLDER, &format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 'copy'", database.url)]);
    let _daemon = site.daemon();
    let mut reader = site.spawn(&["query", "SELECT STREAM * FROM job"]);
    until_listening(&site, || !reader.stdout().is_empty());
    site.put("in/a.csv", csv([7]));
    reader.wait().exits(1).says("before it had committed");
}
