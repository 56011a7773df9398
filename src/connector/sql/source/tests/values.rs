//! Each database's own types, and what is peculiar to it.

use tidepoll_base::error::Class;
use tidepoll_config::Secret;
use tidepoll_database::lookup::RowQuery;
use tidepoll_record::Cell;
use tidepoll_servers::PASSWORD;

use super::{Job, NONE, source};
use crate::connector::sql::fixture::{Fixture, on_each};

async fn assert_values(db: &Fixture, cases: &[(&str, &str, &str)]) {
    let columns: Vec<String> = cases.iter().enumerate().map(|(at, (kind, ..))| format!("c{at} {kind}")).collect();
    let given: Vec<&str> = cases.iter().map(|(_, given, _)| *given).collect();
    let (columns, given) = (columns.join(", "), given.join(", "));
    db.run(&format!("create table t(id integer primary key, {columns}); insert into t values (1, {given})")).await;
    for relation in ["table = 't'", "query = 'select * from t'"] {
        let record = Job::new(db, &format!("{relation}\nwatermark = 'id'")).records().await.remove(0);
        for (at, (kind, _, wanted)) in cases.iter().enumerate() {
            assert_eq!(record[format!("c{at}")].to_string(), *wanted, "{kind} of {relation}");
        }
    }
}

#[tokio::test]
async fn postgres_values_are_exact() {
    let db = Fixture::postgres();
    db.run("create domain cents as bigint; create type pair as (a int, b text); create type mood as enum ('ok')").await;
    let cases = [
        ("cents[]", "'{9007199254740993}'", "[9007199254740993]"),
        ("numeric", "'0.1000000000000000000000010'", "0.1000000000000000000000010"),
        ("float8", "0.1::float8 + 0.2", "0.30000000000000004"),
        ("real", "'-Infinity'", r#""-Infinity""#),
        ("timestamptz[]", "'{2026-03-01 10:00:00.5+02,infinity}'", r#"["2026-03-01T08:00:00.5Z","infinity"]"#),
        ("bytea[]", r"array['\x00ff'::bytea, '']", r#"["AP8=",""]"#),
        ("json", "E'{\"a b\":\\n [1.10, \" \"]}'", r#"{"a b":[1.10," "]}"#),
        ("jsonb", "'\"text\"'", r#""text""#),
        ("text", r"E'\\N\t\\\r\n\b\f'", r#""\\N\t\\\r\n\b\f""#),
        ("text", "''", r#""""#),
        ("interval", "'1 day 2 hours'", r#""1 day 02:00:00""#),
        ("pair", "(1, 'a b')", r#""(1,\"a b\")""#),
        ("mood[]", "'{ok}'", r#"["ok"]"#),
        ("box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", r#"["(1,1),(0,0)","(2,2),(0,0)"]"#),
        ("point", "'(1,2)'", r#""(1,2)""#),
    ];
    assert_values(&db, &cases).await;
}

#[tokio::test]
async fn mariadb_values_are_exact() {
    let cases = [
        ("int(5) zerofill", "42", "42"),
        ("bit(10)", "b'1000000001'", "513"),
        ("varbinary(4)", "x'00ff'", r#""AP8=""#),
        ("text collate utf8mb4_bin", "'🌊'", r#""🌊""#),
        ("json", r#"'{"a": [1, null]}'"#, r#"{"a":[1,null]}"#),
        ("timestamp(3) null", "'2026-03-01 10:00:00.120'", r#""2026-03-01T10:00:00.120Z""#),
        ("datetime", "'0000-00-00 00:00:00'", r#""0000-00-00 00:00:00""#),
        ("enum('z', 'a')", "'a'", r#""a""#),
        ("set('x', 'y')", "'x,y'", r#""x,y""#),
        ("float", "51.507351", "51.50735"),
        ("float", "1234567", "1234567"),
        ("year", "2026", "2026"),
        ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
    ];
    assert_values(&Fixture::mariadb(), &cases).await;
}

#[tokio::test]
async fn sqlite_values_are_as_stored() {
    let cases = [
        ("integer", "'seven'", r#""seven""#),
        ("real", "0.1 + 0.2", "0.30000000000000004"),
        ("", "9007199254740993", "9007199254740993"),
        ("text", "x'00ff'", r#""AP8=""#),
        ("text", "'007'", r#""007""#),
        ("datetime", "'2026-03-01 10:00:00'", r#""2026-03-01 10:00:00""#),
    ];
    assert_values(&Fixture::sqlite(), &cases).await;
}

#[tokio::test]
async fn values_are_exact_through_odbc() {
    let cases = [
        ("numeric", "12345678901234567890.123456789012345678", "12345678901234567890.123456789012345678"),
        ("timestamptz", "'2026-03-01 10:00:00.856665+02'", r#""2026-03-01T08:00:00.856665Z""#),
        ("bytea", r"'\x00ff'", r#""AP8=""#),
        ("bool", "true", "true"),
        ("jsonb", "'[1]'", "[1]"),
        ("text", "E'a\\nb🌊'", r#""a\nb🌊""#),
        ("text", "''", r#""""#),
        ("text", "null", "null"),
    ];
    assert_values(&Fixture::odbc_postgres(), &cases).await;
}

#[tokio::test]
async fn mariadb_keys_that_sort_otherwise_than_they_compare_lose_no_row() {
    let db = Fixture::mariadb();
    db.run(
        "create table t(id int, n int, e enum('z', 'm', 'a'), f float, primary key(e, f)); \
         insert into t values (1, 0, 'a', 0.1), (2, 0, 'a', 0.2), (3, 0, 'm', 0.1), (4, 0, 'z', 0.1)",
    )
    .await;
    assert_eq!(Job::new(&db, "watermark = 'n'\npage_size = 1").ids().await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn sqlite_times_sort_in_any_spelling() {
    let db = Fixture::sqlite();
    db.run(
        "create table t(id integer primary key, at text); create index t_at on t(at); insert into t values \
         (1, '2020-03-01T08:00:00'), (2, '2020-03-01T09:30:00Z'), (3, '2020-03-01 10:00:00'), \
         (4, '2020-03-02T00:30:00.5+14:00'), (5, '2020-03-01 11:00'), (6, '2020-03-09'), (7, '2020-05-01'), (8, 'soon')",
    )
    .await;
    let mut job =
        Job::new(&db, "watermark = 'at'\nstart_after = '2020-03-01T09:00:00'\npage_size = 1\nlookback = '0s'");
    assert_eq!(job.ids().await, [2, 3, 4, 5, 6, 7]);
    assert!(job.source.check().await.unwrap().join("\n").contains("1 row of t with NULL, or no time,"));
}

#[tokio::test]
async fn a_row_that_is_not_text_is_bad_and_the_others_arrive() {
    let db = Fixture::sqlite();
    db.run("create table t(id integer primary key, v text); insert into t values (1, ''), (2, cast(x'ff' as text)), (3, '')").await;
    let mut job = Job::new(&db, "watermark = 'id'\nafter = 'delete'");
    assert_eq!((job.ids().await, job.ids().await), (vec![1, 3], NONE.into()));
    assert_eq!(job.bad, ["row 2: column \"v\" is not valid UTF-8"]);
    assert_eq!(db.rows("select id from t").await, ["2"]);
}

#[tokio::test]
async fn a_replaced_owner_deletes_no_row_of_an_outbox() {
    let db = Fixture::sqlite();
    db.run("create table t(id integer primary key); insert into t values (1)").await;
    let mut job = Job::new(&db, "watermark = 'id'\nafter = 'delete'");
    (job.releases, job.state) = (false, job.state.guarded(b"fence", None));
    assert_eq!(job.ids().await, [1]);
    job.state.set_text(b"fence".into(), Some("moved")).await.unwrap();
    assert_eq!(job.source.open(&job.state, None).await.unwrap_err().class(), Class::Superseded);
    assert_eq!(db.rows("select id from t").await, ["1"]);
}

#[tokio::test]
async fn a_cached_sequence_and_unseen_transactions_are_warned_of() {
    let db = Fixture::odbc_postgres();
    db.run("create table t(id int generated always as identity (cache 20) primary key)").await;
    assert!(Job::new(&db, "watermark = 'id'").source.check().await.unwrap()[0].contains("not visible"));
    assert!(source(&db, &db.url, "watermark = 'id'").unwrap().check().await.unwrap()[0].contains("CACHE 1"));
}

#[tokio::test]
async fn a_password_and_a_certificate_are_checked() {
    for db in [Fixture::postgres(), Fixture::mariadb()] {
        db.run("create table t(id int primary key)").await;
        let server = db.server.as_ref().unwrap();
        let other = tidepoll_servers::Certificate::create(&db.folder);
        let attempts =
            [(PASSWORD, &server.ca_file, true), ("hunter2", &server.ca_file, false), (PASSWORD, &other.ca_file, false)];
        for (password, ca_file, works) in attempts {
            let keys = format!("watermark = 'id'\npassword = '{password}'\nca_file = '{}'", ca_file.display());
            match source(&db, &server.guarded_url, &keys).unwrap().check().await {
                Ok(_) => assert!(works),
                Err(error) => assert!(
                    !works && error.class() == Class::NeedsPerson && !error.to_string().contains(password),
                    "{error}"
                ),
            }
        }
    }
}

on_each!([postgres, mariadb, sqlite, odbc_postgres][a_lookup_gives_one_row_and_its_key_stays_text]);

async fn a_lookup_gives_one_row_and_its_key_stays_text(db: &Fixture) {
    db.run("create table t(id int, code varchar(9)); insert into t values (12, 'it''s'), (13, 'it''s')").await;
    let lookup = |query| {
        RowQuery::new(&Secret::new(&db.source_url), None, &Default::default(), query, false, &db.context()).unwrap()
    };
    let mut by_code = lookup("select * from t where code = :key order by id desc");
    assert_eq!(by_code.row(&Cell::text("it's")).await.unwrap().unwrap(), r#"{"id":13,"code":"it's"}"#);
    assert_eq!(by_code.row(&Cell::text(r"\' or 1 = 1 -- ")).await.unwrap(), None);
    let several = lookup("select id from t where code = :key").row(&Cell::text("it's")).await.unwrap_err();
    assert!(several.class() == Class::BadRecord && several.message().contains("several rows"));
    assert!(lookup("select code from t where code = :key").row(&Cell::text("it's")).await.unwrap().is_some());
    let mut by_id = lookup("select code from t where id = :key");
    assert!(by_id.row(&Cell::Number("12")).await.unwrap().is_some());
    assert!(matches!(
        by_id.row(&Cell::text("12 Main St")).await.map_err(|error| error.class()),
        Ok(None) | Err(Class::BadRecord)
    ));
    assert!(by_id.row(&Cell::text("12")).await.unwrap().is_some());
}

#[tokio::test]
async fn a_grant_on_some_columns_is_enough_on_postgres() {
    let db = Fixture::postgres();
    db.run("create table t(id int primary key, salary int); insert into t values (1, 1)").await;
    db.run("revoke all on t from reader; grant select (id) on t to reader").await;
    assert_eq!(Job::new(&db, "watermark = 'id'\ncolumns = 'id'").ids().await, [1]);
    assert!(Job::new(&db, "watermark = 'id'").failure().await.contains("permission denied"));
}
