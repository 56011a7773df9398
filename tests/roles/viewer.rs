//! No value of a record reaches a viewer, whatever goes wrong with it.

use super::*;

/// Short and without a digit, so that nothing hides it for looking like a secret.
const MARKER: &str = "zebrafish";
const ONE_TRY: &str = "[retry]\nattempts = 1";

/// All that a viewer can get about the job `job`, as one text.
fn all_for(daemon: &Daemon, viewer: &str, job: &str) -> String {
    let mut seen = daemon.request("GET", "/metrics", &[], "").body;
    for (method, path, operation) in routes(daemon) {
        let reply = ask(daemon, viewer, &method, &path.replace("{job}", job));
        assert_eq!(reply.status, if operation["x-role"] == "viewer" { 200 } else { 403 }, "{path}: {}", reply.body);
        seen += &reply.body;
    }
    seen
}

fn error_for(daemon: &Daemon, viewer: &str, job: &str) -> String {
    let status = ask(daemon, viewer, "GET", &format!("/v1/jobs/{job}")).json();
    status["last_error"].as_str().unwrap_or_else(|| panic!("no error in {status}")).to_owned()
}

#[test]
fn an_error_keeps_its_place_and_loses_its_values() {
    let (site, database, receiver) = (Site::new(), Database::postgres(), Receiver::start());
    database.sql(&format!(
        "create table source(id text primary key, n text); insert into source values ('{MARKER}', 'x');
         create table taken(id text primary key, n text); insert into taken values ('{MARKER}', 'y');
         create table numbers(id int, n text)"
    ));
    // These answer with a value in another case, which no search for the record's text would find.
    receiver.answer(|request| Reply::status(422).with_body(request.body.to_uppercase()));
    let command = "[[sink]]\ntype = 'command'\ncommand = ['sh', '-c', 'tr a-z A-Z >&2; exit 65']";
    let transform = |keys: &str| format!("[[transform]]\n{keys}");
    let table = |name: &str| format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = '{name}'", database.url);
    let by_field = format!("[[sink]]\ntype = 'http'\nurl = 'http://127.0.0.1:{}/{{id}}'", free_port());
    site.put("schema.json", r#"{"additionalProperties": false}"#);
    let (row, named) = (format!("id,n\n{MARKER},x\n"), format!("{{\"{MARKER}\": 1}}\n"));
    let (cut, twice) = (format!("{{\"id\": 1}}\n{{\"id\": {MARKER}\n"), format!("{MARKER},{MARKER}\n1,2,3\n"));
    let (ragged, other) = (format!("id,n\n1,x\n2,{MARKER},x\n"), format!("id,n,{MARKER}\n1,2,3\n"));
    let line = "a.csv, line 2";
    #[rustfmt::skip]
    let cases = [
        ("cast", "a.csv", &row, transform("type = 'fields'\ncast = { id = 'int' }"), "a.csv, line 2: the field \"id\""),
        ("jq", "a.csv", &row, transform("type = 'map'\nexpr = 'error(.id)'"), line),
        ("validate", "a.jsonl", &named, transform("type = 'validate'\nschema = 'schema.json'"), "a.jsonl, line 1"),
        ("json", "a.jsonl", &cut, String::new(), "a.jsonl, line 2"),
        ("header", "a.csv", &twice, String::new(), "a.csv"),
        ("duplicate", "a.csv", &row, table("taken"), "a.csv, line 2: the table has a row with that key already"),
        ("column", "a.csv", &row, table("numbers"), "a.csv, line 2: a value does not fit"),
        ("table", "a.csv", &row, table("absent"), "there is no table absent"),
        ("field", "a.jsonl", &named, table("numbers"), "table numbers lacks a column"),
        ("ragged", "a.csv", &ragged, String::new(), "a.csv, line 3: 3 fields, but the header has 2"),
        ("agreed", "a.csv", &other, "csv.expect_columns = ['id', 'n']".to_owned(), "differs from `expect_columns`"),
        ("reply", "a.csv", &row, receiver.sink(), "a.csv, line 2: the HTTP server answered 422"),
        ("url", "a.csv", &row, by_field, "cannot connect to the HTTP server: Connection refused"),
        ("stderr", "a.csv", &row, command.to_owned(), "a.csv, line 2: the command failed (exit status: 65)"),
        ("ordered", "a.csv", &row, receiver.sink(), line),
    ];
    let own_folder = |job: &str| format!("[[sink]]\ntype = 'file'\npath = 'out/{job}'");
    for (job, file, content, rest, _) in &cases {
        site.put(format!("in/{job}/{file}"), content);
        let source = format!("[source]\ntype = 'file'\npath = 'in/{job}'\nsettle = '0s'");
        let sink = if rest.contains("[[sink]]") { String::new() } else { own_folder(job) };
        let keys = if *job == "ordered" { "concurrency = 2\nordering_key = 'id'" } else { "" };
        site.named_job(job, &[MANUAL, keys, ONE_TRY, &source, rest, &sink]);
    }
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 'source'\nwatermark = 'none'", database.url);
    site.named_job("key", &[MANUAL, &source, &transform("type = 'fields'\ncast = { n = 'int' }"), &own_folder("key")]);

    let (mut daemon, viewer) = (site.daemon(), add_token(&site, "support", "viewer"));
    let expected = cases.iter().map(|case| (case.0, case.4)).chain([("key", "source: the field \"n\"")]);
    let mut quoting = Vec::new();
    for (job, place) in expected.clone() {
        let whole = daemon.post(&format!("/v1/jobs/{job}/trigger?wait=true")).json()["outcome"]["error"].to_string();
        let shown = error_for(&daemon, &viewer, job);
        assert!(shown.contains(place), "{job}: {shown}\nof {whole}");
        quoting.extend(whole.to_lowercase().contains(MARKER).then_some(job));
    }
    for job in ["jq", "validate", "reply", "url", "stderr", "ordered", "key"] {
        assert!(quoting.contains(&job), "the error of {job} holds no value, and so shows nothing: {quoting:?}");
    }
    // The stored errors are as safe as those in memory.
    for is_restarted in [false, true] {
        if is_restarted {
            daemon.stop().exits(0);
            daemon = site.daemon();
        }
        let seen = all_for(&daemon, &viewer, "key");
        assert!(!seen.to_lowercase().contains(MARKER), "{seen}");
        assert!(expected.clone().all(|(job, place)| error_for(&daemon, &viewer, job).contains(place)));
    }
}

#[test]
fn file_names_dead_letters_audits_and_actions_show_no_value() {
    let (site, from, to) = (Site::new(), Database::postgres(), Database::postgres());
    from.sql(&format!(
        "create table t(id text primary key, n text, seen int); insert into t values ('{MARKER}', '1', 1), ('bad-{MARKER}', '{MARKER}', 2)"
    ));
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'seen'", from.reader_url);
    let mirror = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nmode = 'mirror'", to.url);
    let cast = "[[transform]]\ntype = 'fields'\ncast = { n = 'int' }";
    site.job(&[
        MANUAL,
        "on_error = 'dead-letter'\ntrace = 'id'",
        &source,
        cast,
        TO_FOLDER,
        "file_name = '{.id}-{seq}.jsonl'",
    ]);
    site.named_job("copy", &[MANUAL, &source, &mirror]);
    site.once();
    to.sql("delete from t");
    let (daemon, viewer) = (site.daemon(), add_token(&site, "support", "viewer"));
    assert!(daemon.post("/v1/jobs/copy/audit").body.contains(MARKER));
    assert_eq!(daemon.post(&format!("/v1/jobs/job/redeliver?item={MARKER}")).status, 202);
    let search = daemon.post(&format!("/v1/jobs/job/dead-letters/replay?search=no-{MARKER}"));
    assert!([200, 400].contains(&search.status), "{}", search.body);
    for path in ["/v1/history", "/v1/actions", "/v1/jobs/job/dead-letters"] {
        assert!(daemon.get(path).body.contains(MARKER), "{path}");
    }
    let seen = all_for(&daemon, &viewer, "job") + &all_for(&daemon, &viewer, "copy");
    assert!(!seen.contains(MARKER), "{seen}");
    assert!(seen.contains("item=(withheld)") && seen.contains("2 missing"), "{seen}");
}

#[test]
fn a_viewer_is_told_of_a_server_that_is_down_and_of_its_own_mistakes() {
    let (site, port) = (Site::new(), free_port());
    let source =
        format!("[source]\ntype = 'sql'\nurl = 'postgres://a@127.0.0.1:{port}/b'\ntable = 't'\nwatermark = 'id'");
    site.job(&[MANUAL, ONE_TRY, &source, TO_FOLDER]);
    site.named_job("folder", &[MANUAL, ONE_TRY, "[source]\ntype = 'file'\npath = 'gone'", "[[sink]]\ntype = 'stdout'"]);
    let servers = [
        ("sftp", "sftp", "sftp://a:secret-word@"),
        ("imap", "mail", "imap://a:secret-word@"),
        ("nats", "queue", "nats://"),
        ("amqp", "queue", "amqp://"),
    ];
    for (job, kind, start) in servers {
        let more = if kind == "queue" { "'\nqueue = 'q'" } else { "/INBOX'" };
        let source = format!("[source]\ntype = '{kind}'\nurl = '{start}127.0.0.1:{port}{more}");
        site.named_job(job, &[MANUAL, ONE_TRY, &source, "[[sink]]\ntype = 'stdout'"]);
    }
    let (daemon, viewer) = (site.daemon(), add_token(&site, "support", "viewer"));
    let refused = servers.map(|(job, ..)| job).into_iter().chain(["job"]).map(|job| (job, "Connection refused"));
    for (job, cause) in refused.chain([("folder", "gone does not exist")]) {
        daemon.post(&format!("/v1/jobs/{job}/trigger?wait=true"));
        let shown = error_for(&daemon, &viewer, job);
        assert!(shown.contains(cause) && !shown.contains("secret-word"), "{job}: {shown}");
    }
    assert_eq!(ask(&daemon, &viewer, "GET", "/v1/jobs/jbo").json()["detail"], "there is no job \"jbo\"");
    assert!(ask(&daemon, &viewer, "GET", "/v1/history?limit=0").body.contains("from 1 to"));
}

/// Fails when an answer gains a field that `control/viewer.rs` has not been told of.
#[test]
fn of_a_job_that_is_well_a_viewer_sees_all_that_an_admin_sees() {
    let (site, from, to) = (Site::new(), Database::postgres(), Database::postgres());
    from.sql("create table t(id int primary key); insert into t values (1), (2)");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", from.reader_url);
    site.job(&[
        MANUAL,
        "trace = 'id'",
        &source,
        &format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nmode = 'mirror'", to.url),
    ]);
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    site.run(&["audit", "job"]);
    site.run(&["backfill", "job", "--from", "1", "--to", "2"]);
    let (daemon, viewer) = (site.daemon(), add_token(&site, "support", "viewer"));
    for (_, path, _) in routes(&daemon).iter().filter(|(_, path, it)| it["x-role"] == "viewer" && path != "/v1/me") {
        let path = path.replace("{job}", "job");
        assert_eq!(ask(&daemon, &viewer, "GET", &path).json(), daemon.get(&path).json(), "{path}");
    }
}

#[test]
fn a_watermark_that_is_a_masked_value_is_withheld() {
    const CARD: &str = "4111111111111";
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(&format!(
        "create table cards(pan bigint primary key); insert into cards values ({CARD}111);
         create table people(id int primary key, pan bigint); insert into people values (7, {CARD}222)"
    ));
    let source = |keys: &str| format!("[source]\ntype = 'sql'\nurl = '{}'\n{keys}", database.reader_url);
    let mask = |owner: &str, field: &str| {
        format!(
            "[[{owner}transform]]\ntype = 'fields'\nmask_key = '{}'\nmask = {{ {field} = 'hash' }}",
            "k1".repeat(16)
        )
    };
    let (rename, sink) = ("[[transform]]\ntype = 'fields'\nrename = { pan = 'card' }", "[[sink]]\ntype = 'stdout'");
    let masks = mask("source.per_table.cards.", "pan") + "\n" + &mask("source.per_table.people.", "pan");
    site.named_job("shop", &[MANUAL, &source("tables = ['*']"), &masks, sink]);
    site.job(&[MANUAL, &source("table = 'people'\nwatermark = 'pan'"), rename, &mask("", "card"), sink]);
    site.once();
    let (daemon, viewer) = (site.daemon(), add_token(&site, "support", "viewer"));
    let watermark = |job: &str| ask(&daemon, &viewer, "GET", &format!("/v1/jobs/{job}")).json()["watermark"].clone();
    assert_eq!(
        ["shop.cards", "shop.people", "job"].map(watermark),
        [json!("(withheld)"), json!("7"), json!("(withheld)")]
    );
    assert_eq!(daemon.job("shop.cards")["watermark"], format!("{CARD}111"));

    assert_eq!(daemon.post(&format!("/v1/jobs/job/backfill?from={CARD}000&to={CARD}200")).status, 202);
    for job in ["shop.cards", "job"] {
        assert_eq!(daemon.post(&format!("/v1/jobs/{job}/watermark/reset?to={CARD}000")).status, 200);
    }
    let seen = all_for(&daemon, &viewer, "shop.cards") + &all_for(&daemon, &viewer, "job");
    assert!(!seen.contains(CARD) && seen.contains("to=(withheld) "), "{seen}");
}

#[test]
fn a_viewer_is_told_of_a_gap_and_of_deletes_that_wait() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(&format!(
        "create table large(id text primary key); insert into large select '{MARKER}' || n from generate_series(1, 150) n;
         create table small(id text primary key); insert into small values ('{MARKER}')"
    ));
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntables = ['*']", database.reader_url);
    site.named_job("shop", &[MANUAL, &source, "[[sink]]\ntype = 'stdout'"]);
    site.job(&[MANUAL, FROM_FOLDER, r"sequence = 'f(\d+)'", TO_FOLDER]);
    site.put("in/f1.csv", csv([1]));
    site.once();
    database.sql(&format!("delete from large where id <> '{MARKER}1'; delete from small"));
    site.put("in/f3.csv", csv([3]));
    site.try_run(&["run", "--once"]).exits(1);
    let (daemon, viewer) = (site.daemon(), add_token(&site, "support", "viewer"));
    assert!(error_for(&daemon, &viewer, "job").contains("f3.csv: `sequence` has a gap"));
    assert!(error_for(&daemon, &viewer, "shop.large").contains("149 of 150 rows are gone from large"));
    let seen = all_for(&daemon, &viewer, "shop.small");
    assert!(seen.contains("small is empty") && !seen.contains(MARKER), "{seen}");
}
