//! The SQL sink on real databases.

use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_record::{Batch, DocumentBuilder};
use tidepoll_store::Txn;
use tidepoll_store::memory::MemoryStore;

use crate::connector::sink::{ExactlyOnceSink, Owner, Recovery, Sink};
use crate::connector::sql::fixture::{Fixture, on_each};

on_each!([postgres, mariadb, mysql, sqlite] [
    recovery_tells_whether_a_commit_landed,
    bad_rows_are_found_and_the_others_land,
    an_upsert_keeps_the_last_version_and_spares_other_rows,
    a_table_is_made_from_the_first_records,
    fields_match_columns_and_a_missing_one_keeps_its_default,
]);

struct Writer {
    sink: Box<dyn ExactlyOnceSink>,
    owner: Owner,
    landed: u64,
}

fn batch(lines: &str) -> Arc<Batch> {
    let mut builder = DocumentBuilder::default();
    lines.lines().for_each(|line| builder.push(line.trim()));
    Arc::new(builder.finish())
}

impl Writer {
    fn new(db: &Fixture, keys: &str, epoch: u64) -> Self {
        let config = toml::from_str(&format!("url = '{}'\ntable = 't'\n{keys}", db.url)).unwrap();
        let Sink::ExactlyOnce(sink) = super::build(&config, &db.context()).unwrap().sink else { panic!("not staged") };
        Self {
            sink,
            owner: Owner { state: "state".into(), job: "job".into(), sink: "it's".into(), epoch, clustered: true },
            landed: 0,
        }
    }

    async fn ready(db: &Fixture, keys: &str) -> Self {
        let mut writer = Self::new(db, keys, 1);
        assert!(!writer.recover(0, false).await.unwrap());
        writer
    }

    async fn recover(&mut self, landed: u64, has_intent: bool) -> Result<bool> {
        let recovery =
            Recovery { state: &MemoryStore::scope(), owner: &self.owner, landed, intent: has_intent.then_some(b"") };
        let has_landed = self.sink.recover(recovery).await?;
        self.landed = landed + u64::from(has_landed);
        Ok(has_landed)
    }

    /// Gives each rejected record's place and error.
    async fn stage(&mut self, lines: &str) -> Result<Vec<(usize, String)>> {
        let (batch, mut at, mut rejected) = (batch(lines), 0, Vec::new());
        while at < batch.len() {
            let written = self.sink.write(&batch, at..batch.len(), "test").await?;
            at += written.taken;
            if let Some(error) = written.rejected {
                rejected.push((at, error.to_string()));
                at += 1;
            }
        }
        Ok(rejected)
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(receipt) = self.sink.prepare(self.landed + 1, &mut Txn::default()).await? else { return Ok(()) };
        self.landed += 1;
        self.sink.publish(&receipt).await
    }

    async fn deliver(&mut self, lines: &str) -> Vec<(usize, String)> {
        let rejected = self.stage(lines).await.unwrap();
        self.commit().await.unwrap();
        rejected
    }
}

async fn recovery_tells_whether_a_commit_landed(db: &Fixture) {
    db.run("create table t(id int)").await;
    let mut writer = Writer::ready(db, "").await;
    writer.deliver(r#"{"id":1}"#).await;
    assert!(writer.recover(0, true).await.unwrap());
    writer.stage(r#"{"id":2}"#).await.unwrap();
    assert!(!writer.recover(1, true).await.unwrap());
    writer.deliver(r#"{"id":3}"#).await;
    assert_eq!(db.rows("select id from t order by id").await, ["1", "3"]);
    for (landed, has_intent) in [(0, true), (1, false), (3, false)] {
        assert_eq!(writer.recover(landed, has_intent).await.unwrap_err().class(), Class::NeedsPerson);
    }
}

async fn bad_rows_are_found_and_the_others_land(db: &Fixture) {
    db.run("create table t(id int primary key, n int check (n >= 0))").await;
    let is_bad = |id: &usize| id.is_multiple_of(97) || (300..320).contains(id) || *id == 501;
    let line = |id| {
        format!(
            r#"{{"id":{},"n":{}}}"#,
            if id == 501 { 500 } else { id },
            if is_bad(&id) && id != 501 { -1 } else { 1 }
        )
    };
    let rejected = Writer::ready(db, "").await.deliver(&(0..1000).map(line).collect::<Vec<_>>().join("\n")).await;
    assert_eq!(Vec::from_iter(rejected.iter().map(|(at, _)| *at)), Vec::from_iter((0..1000).filter(is_bad)));
    assert_eq!(db.rows("select count(*) from t").await, [(1000 - rejected.len()).to_string()]);
}

async fn an_upsert_keeps_the_last_version_and_spares_other_rows(db: &Fixture) {
    db.run("create table t(id int primary key, mail varchar(9) unique, v int)").await;
    let records = r#"{"id":1,"mail":"a","v":1}
        {"id":"01","mail":"a","v":2}
        {"id":2,"mail":"a","v":3}
        {"id":null,"mail":"b","v":4}
        {"id":1,"mail":"c"}"#;
    let rejected = Writer::ready(db, "mode = 'upsert'\nkey = 'ID'").await.deliver(records).await;
    assert_eq!(Vec::from_iter(rejected.iter().map(|(at, _)| *at)), [2, 3]);
    assert_eq!(db.rows("select * from t").await, ["1|c|2"]);
    let error = Writer::new(db, "mode = 'upsert'\nkey = 'v'", 1).sink.check().await.unwrap_err();
    assert!(error.to_string().contains("CREATE UNIQUE INDEX"));
}

async fn a_table_is_made_from_the_first_records(db: &Fixture) {
    let mut writer = Writer::ready(db, "create = true\nmode = 'upsert'\nkey = 'k'").await;
    let records = r#"{"k":"a","n":9007199254740993,"odd \"`name":"007","j":[1]}
        {"k":"A","n":null,"odd \"`name":"'\\\t","j":null}"#;
    assert_eq!(writer.deliver(records).await, []);
    let mut rows = db.rows("select * from t").await;
    rows.sort();
    assert_eq!(rows, ["A|NULL|'\\\t|NULL", "a|9007199254740993|007|[1]"]);
}

async fn fields_match_columns_and_a_missing_one_keeps_its_default(db: &Fixture) {
    db.run("create table t(id int, n int default 7, s text)").await;
    let mut writer = Writer::ready(db, "checkpoint_table = false").await;
    let records = r#"{"ID":"1","n":"","s":""}
        {"s":"\\N\n\\.\n","ID":2,"n":null}
        [1]
        {"id":3}"#;
    assert_eq!(writer.deliver(records).await.len(), 1);
    assert_eq!(db.rows("select * from t order by id").await, ["1|NULL|", "2|NULL|\\N\n\\.\n", "3|7|NULL"]);
    let error = writer.stage(r#"{"id":4,"idd":1}"#).await.unwrap_err();
    assert!(error.class() == Class::NeedsPerson && error.message().contains("idd"));
}

#[tokio::test]
async fn a_refused_value_names_its_column() {
    for (db, keys) in
        [(Fixture::postgres(), ""), (Fixture::postgres(), "mode = 'upsert'\nkey = 'id'"), (Fixture::mariadb(), "")]
    {
        db.run("create table t(id int primary key, amount int, code varchar(3))").await;
        let records = r#"{"id":1,"amount":"seven","code":"a"}
            {"id":2,"amount":1.5,"code":"a"}
            {"id":3,"amount":1,"code":"long"}
            {"id":4,"amount":1,"code":"a\u0000"}"#;
        let rejected = Writer::ready(&db, keys).await.deliver(records).await;
        assert_eq!(rejected.len(), if db.scheme == "postgres" { 4 } else { 3 });
        for ((_, error), column) in rejected.iter().zip(["amount", "amount", "code", "code"]) {
            assert!(error.contains(column), "{error}");
        }
    }
}

#[tokio::test]
async fn values_from_a_sql_source_land_as_they_were() {
    let db = Fixture::postgres();
    db.run("create table t(b bytea, a text[][], j jsonb, s jsonb, l timestamp, f bool)").await;
    let record =
        r#"{"b":"AP8=","a":[["x\"\\",null]],"j":{"k":1.10},"s":"5","l":"2026-03-01T10:00:00.5+02:00","f":true}"#;
    assert_eq!(Writer::ready(&db, "").await.deliver(record).await, []);
    assert_eq!(
        db.rows("select * from t").await,
        [r#"\x00ff|{{"x\"\\",NULL}}|{"k": 1.10}|"5"|2026-03-01 08:00:00.5|t"#]
    );

    let db = Fixture::mariadb();
    db.run("create table t(id int auto_increment primary key, b blob, j json, z timestamp(6) null, f bool)").await;
    let record = r#"{"id":0,"b":"QUI=","j":{"k":1.10},"z":"2026-03-01T08:00:00.856665Z","f":true}"#;
    assert_eq!(Writer::ready(&db, "").await.deliver(record).await, []);
    assert_eq!(db.rows("select * from t").await, [r#"0|AB|{"k":1.10}|2026-03-01 08:00:00.856665|1"#]);
}

#[tokio::test]
async fn a_new_owner_ends_a_stalled_one_and_fences_it_out() {
    for db in [Fixture::postgres(), Fixture::mariadb()] {
        db.run("create table t(id int primary key)").await;
        let mut old = Writer::ready(&db, "").await;
        old.stage(r#"{"id":1}"#).await.unwrap();
        let mut new = Writer::new(&db, "", 2);
        assert!(!new.recover(0, true).await.unwrap());
        new.deliver(r#"{"id":1}"#).await;
        assert!(old.commit().await.is_err());
        assert_eq!(old.recover(0, true).await.unwrap_err().class(), Class::Superseded);

        // One that was idle at the takeover finds out as it begins.
        Writer::new(&db, "", 3).recover(1, false).await.unwrap();
        assert!(new.stage(r#"{"id":2}"#).await.is_err());
        assert_eq!(db.rows("select id from t").await, ["1"]);
    }
}

#[tokio::test]
async fn a_table_that_cannot_roll_back_is_refused() {
    let db = Fixture::mariadb();
    db.run("create table t(id int) engine = MyISAM").await;
    assert!(Writer::new(&db, "", 1).sink.check().await.unwrap_err().to_string().contains("InnoDB"));
}

#[tokio::test]
async fn a_mariadb_upsert_tells_keys_apart_and_spares_a_row_whose_key_may_be_null() {
    let db = Fixture::mariadb();
    let keys = "create = true\nmode = 'upsert'\nkey = 'k'\ncheckpoint_table = false";
    Writer::ready(&db, keys).await.deliver("{\"k\":\"b\"}\n{\"k\":\"b \"}").await;
    assert_eq!(db.rows("select count(*) from t").await, ["2"]);
    db.run("drop table t; create table t(id int primary key, k char(1) unique); insert into t values (1, 'a')").await;
    let rejected = Writer::ready(&db, keys).await.deliver(r#"{"id":1,"k":"b"}"#).await;
    assert!(rejected[0].1.contains("another key"), "{rejected:?}");
    assert_eq!(db.rows("select * from t").await, ["1|a"]);
}

#[tokio::test]
async fn sqlite_merges_no_keys_through_a_collation() {
    let db = Fixture::sqlite();
    db.run("create table t(k text collate nocase primary key, v int); insert into t values ('a', 0)").await;
    for (mode, cause) in [("upsert", "NOCASE"), ("update", "no row")] {
        let mut writer = Writer::ready(&db, &format!("mode = '{mode}'\nkey = 'k'\ncheckpoint_table = false")).await;
        let rejected = writer.deliver("{\"k\":\"a\",\"v\":1}\n{\"k\":\"A\",\"v\":2}\n{\"k\":\"a\"}").await;
        assert!(matches!(&rejected[..], [(1, error)] if error.contains(cause)), "{rejected:?}");
        assert_eq!(db.rows("select * from t").await, ["a|1"]);
    }
}

#[tokio::test]
async fn a_sqlite_upsert_replaces_no_row_through_another_index() {
    let db = Fixture::sqlite();
    db.run("create table t(id int primary key, v int unique on conflict replace); insert into t values (1, 7)").await;
    let mut writer = Writer::ready(&db, "mode = 'upsert'\nkey = 'id'").await;
    assert_eq!(writer.deliver(r#"{"id":2,"v":7}"#).await.len(), 1);
    assert_eq!(db.rows("select * from t").await, ["1|7"]);
}

#[tokio::test]
async fn sqlite_loses_no_digit_in_silence() {
    let db = Fixture::sqlite();
    let mut writer = Writer::ready(&db, "create = true").await;
    assert_eq!(writer.deliver(r#"{"a":18446744073709551615,"b":1.50}"#).await, []);
    assert_eq!(writer.deliver(r#"{"a":1,"b":1234567890123456.78}"#).await.len(), 1);
    assert_eq!(db.rows("select * from t").await, ["18446744073709551615|1.5"]);
}

/// Plain spellings of each type that can go in binary, and then some that must be left to the server.
fn spellings(random: &mut fastrand::Rng) -> Vec<(&'static str, String, &'static [&'static str])> {
    let mut digits = |least: usize, most: usize| -> String {
        (0..random.usize(least..=most)).filter_map(|_| random.choice(['0', '0', '1', '5', '9'])).collect()
    };
    let (number, small) =
        (format!("{}.{}", digits(1, 18), digits(0, 18)), format!("{}.{}", digits(1, 4), digits(1, 5)));
    let (whole, fraction) = (digits(1, 18), format!(".{}", digits(0, 6)));
    let (sign, zone) = (["", "-"][random.usize(..2)], ["Z", "+00:00", "-15:59", "+05:30"][random.usize(..4)]);
    let date = format!("{:04}-{:02}-{:02}", random.u32(1..=9999), random.u32(1..=12), random.u32(1..=28));
    let clock = format!("{:02}:{:02}:{:02}", random.u32(..24), random.u32(..60), random.u32(..60));
    let time = format!("{date}{}{clock}{}", ['T', ' '][random.usize(..2)], fraction.trim_end_matches('.'));
    vec![
        ("bool", ["t", "false", "1", "0"][random.usize(..4)].into(), &["yes", "maybe"]),
        ("int2", random.i16(..).to_string(), &["32768", "+7", " 7"]),
        ("int4", random.i32(..).to_string(), &["1.0", "-2147483648"]),
        ("int8", format!("{sign}{whole}"), &["9223372036854775808", "-"]),
        ("numeric", format!("{sign}{number}"), &["1e3", "NaN", ".5", "-0.00", "1.2.3", "-", "10000"]),
        ("numeric(7,2)", format!("{sign}{small}"), &["99999.995", "0000000001.005"]),
        ("varchar(5)", "é\\\t\n"[..random.usize(2..=5)].into(), &["sixsix", "five    ", "a\0"]),
        ("char(3)", "abc"[..random.usize(..=3)].into(), &["four", "abc  "]),
        ("date", date, &["0000-01-01", "2026-02-29", "2024-02-29", "infinity", "2026-03-01T12:00:00Z"]),
        ("timestamp", time.clone(), &["2026-06-30 23:59:60", "2026-03-01 24:00:00", "2026-03-01 01:02:03.1234567"]),
        ("timestamp(1)", time.clone(), &["1999-12-31 23:59:59.95"]),
        ("timestamptz", time + zone, &["2026-03-01 01:02:03", "2026-03-01T01:02:03+16:00", "2026-03-01T01:02:03+02"]),
    ]
}

#[tokio::test]
async fn binary_copy_stores_and_refuses_what_text_does() {
    let (db, mut random) = (Fixture::postgres(), fastrand::Rng::with_seed(1));
    let plain: Vec<_> = (0..300).map(|_| spellings(&mut random)).collect();
    for (at, (kind, _, odd)) in plain[0].iter().enumerate() {
        let mut outcomes = Vec::new();
        // A domain is known only by its text.
        for declared in [kind, "alike"] {
            db.run(&format!(
                "drop table if exists t; drop domain if exists alike; create domain alike as {kind}; \
                 create table t(id serial, v {declared}, is_binary bool default (current_query() like '%binary%'))"
            ))
            .await;
            let (mut writer, mut rejected) =
                (Writer::ready(&db, "checkpoint_table = false\nround = true").await, Vec::new());
            let line = |value: &str| serde_json::json!({ "v": value }).to_string() + "\n";
            let lines: String = plain.iter().map(|row| line(&row[at].1)).collect();
            assert_eq!(writer.deliver(&lines).await, []);
            let in_binary = db.rows("select id from t where is_binary").await.len();
            assert_eq!(in_binary, if declared == "alike" { 0 } else { plain.len() }, "{kind}");
            for odd in *odd {
                writer.recover(0, false).await.unwrap();
                rejected.extend(writer.deliver(&[&*lines, &line(odd), &lines].concat()).await);
            }
            outcomes.push((rejected, db.rows("select v from t order by id").await));
        }
        assert_eq!(outcomes[0], outcomes[1], "{kind}");
    }
}

#[tokio::test]
async fn a_type_that_changes_during_a_load_is_not_misread() {
    let db = Fixture::postgres();
    db.run("create table t(n int8); create schema next; create table next.t(n float8)").await;
    let (mut writer, sevens) = (Writer::ready(&db, "checkpoint_table = false").await, "{\"n\":7}\n".repeat(200));
    assert_eq!(writer.stage(&sevens).await.unwrap(), []);
    // The open transaction's lock does not hold this up.
    db.run("alter schema public rename to old; alter schema next rename to public").await;
    assert_eq!(writer.deliver(&sevens).await, []);
    for change in ["select 1", "alter table t alter n type int4"] {
        db.run(change).await;
        assert_eq!(writer.deliver(&sevens).await, []);
    }
    assert_eq!(db.rows("select n, count(*) from t group by n").await, ["7|600"]);
}
