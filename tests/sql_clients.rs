//! What PostgreSQL's clients send to the SQL port around a query: first questions, parameters and cursors.

use std::process::Command;

use sqlx::{Connection, Row};

use crate::query::{psql, with_sql_port};
use crate::support::*;

/// Runs a script that finds the port's address, without a scheme, in `address`. The job has the ids 1 to 9.
#[track_caller]
fn python(script: &str) -> Vec<String> {
    let site = Site::new();
    site.put("in/a.csv", csv(1..=9));
    let (_daemon, address) = with_sql_port(&site, &[]);
    let mut command = Command::new("/usr/bin/python3");
    command.arg("-");
    let script = format!("address = 'ann:{TOKEN}@{address}/shop'\n{script}");
    Running::start(command, &script).wait().exits(0).stdout.lines().map(str::to_owned).collect()
}

#[test]
fn the_first_questions_of_clients_are_answered() {
    let site = Site::new();
    site.put("in/a.csv", "current_user\nbob\n");
    let (_daemon, address) = with_sql_port(&site, &[]);
    let ask = |statements: &str| psql(TOKEN, &format!("{address}/shop"), &["-c", statements]).wait();
    assert!(ask("select pg_catalog.version()").stdout.starts_with("PostgreSQL 16.0 (tidepoll "));
    for (statements, expected) in [
        ("SELECT current_setting('server_version_num')::int/100 as version", "1600\n"),
        ("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'", ""),
        (
            "SELECT current_schema(), current_user, current_database(), 'version()' -- version()",
            "public|anyone|shop|version()\n",
        ),
        ("SELECT current_user, current_schema() FROM job", "bob|public\n"),
        (
            "SET application_name = 'it''s me'; SHOW application_name; RESET ALL; SHOW application_name",
            "it's me\npsql\n",
        ),
        ("SET TIME ZONE 'Asia/Tokyo'; SHOW TIME ZONE; SHOW TRANSACTION ISOLATION LEVEL", "UTC\nread committed\n"),
        ("SELECT set_config('lateness', '5s', false); SELECT current_setting('no', true); SHOW lateness", "5s\n\n5s\n"),
        ("BEGIN; DECLARE c CURSOR FOR SELECT 7; SAVEPOINT s; ROLLBACK TO s; FETCH ABSOLUTE 1 IN C", "7\n"),
    ] {
        assert_eq!(ask(statements).exits(0).stdout, expected, "{statements}");
    }
    ask("SELECT current_setting('no')").says("there is no setting \"no\"");
    ask("\\dt").says("no catalog");
}

#[test]
fn psycopg_reads_through_named_cursors() {
    let printed = python(
        r#"
import psycopg
def ids(rows): return " ".join(row[0] for row in rows)
with psycopg.connect("postgresql://" + address) as connection:
    with connection.cursor('My "first"; one') as cursor:
        cursor.execute("SELECT * FROM job WHERE id > %s AND name <> %s", [1, "name 3"])
        print([column.name for column in cursor.description], ids(cursor.fetchmany(2)))
        cursor.scroll(1)
        print(ids([cursor.fetchone()]))
        cursor.scroll(5, "absolute")
        cursor.itersize = 1
        print(ids(cursor))
    with connection.cursor("held", withhold=True, binary=True) as cursor:
        cursor.execute("SELECT id FROM job LIMIT %s", [2])
        connection.commit()
        print(ids(cursor.fetchall()))
    for query in ["SELECT id FROM job", "SELECT id FROM nothing"]:
        try:
            with connection.cursor("failing") as cursor:
                cursor.execute(query).scroll(-1)
        except psycopg.Error as error:
            print(error.diag.message_primary)
"#,
    );
    let failures = ["a cursor can only move forward, since it keeps no row", "there is no job \"nothing\""];
    assert_eq!(printed, [&["['id', 'name'] 2 4", "6", "8 9", "1 2"][..], &failures].concat());
}

#[test]
fn a_parameter_keeps_its_value_as_text_and_in_binary() {
    let printed = python(
        r#"
import datetime, decimal, uuid, psycopg
zone = datetime.timezone(datetime.timedelta(hours=2))
values = ["a' OR 'b' -- $1 \\", -7, 2**70, 0.25, decimal.Decimal("-12345.00670"), decimal.Decimal("0.00001"), True, None,
          datetime.date(1999, 12, 31), datetime.datetime(2026, 3, 1, 10, 0, 0, tzinfo=zone), uuid.UUID(int=255)]
with psycopg.connect("postgresql://" + address) as connection:
    for mark in ["%t", "%b"]:
        print(*connection.execute("SELECT " + ", ".join([mark] * len(values)), values).fetchone(), sep="|")
    # psycopg prepares a statement that comes often, and drops the oldest.
    connection.prepare_threshold, connection.prepared_max = 0, 2
    print({int(connection.execute(f"SELECT {n}-%s, '$1'", [n - 1000]).fetchone()[0]) for n in range(520)})
    try:
        connection.execute("SELECT %s", [float("nan")])
    except psycopg.Error as error:
        print("$1" in str(error))
"#,
    );
    let values = "a' OR 'b' -- $1 \\|-7|1180591620717411303424|0.25|-12345.00670|0.00001|true|None|1999-12-31|\
                  2026-03-01T08:00:00Z|00000000-0000-0000-0000-0000000000ff";
    assert_eq!(printed, [values, values, "{1000}", "True"]);
}

#[test]
fn sqlalchemy_connects_and_streams() {
    let printed = python(
        r#"
import sqlalchemy
engine = sqlalchemy.create_engine("postgresql+psycopg2://" + address, pool_pre_ping=True)
for _ in range(2):
    with engine.connect().execution_options(stream_results=True) as connection:
        rows = connection.execute(sqlalchemy.text("SELECT id FROM job WHERE id > :least"), {"least": 7})
        print(engine.dialect.server_version_info, *rows.scalars())
"#,
    );
    assert_eq!(printed, ["(16, 0) 8 9"; 2]);
}

#[test]
fn a_driver_that_asks_for_columns_before_it_gives_parameters_needs_them_named() {
    let site = Site::new();
    site.put("in/a.csv", csv(1..=9));
    let (_daemon, address) = with_sql_port(&site, &[]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection =
            sqlx::PgConnection::connect(&format!("postgres://anyone:{TOKEN}@{address}/any")).await.unwrap();
        for id in [2_i32, 5] {
            let query = sqlx::query("SELECT name FROM job WHERE id >= $1 LIMIT $2").bind(id).bind(1_i64);
            let rows = query.fetch_all(&mut connection).await.unwrap();
            assert_eq!(rows.iter().map(|row| row.get::<String, _>("name")).collect::<Vec<_>>(), [format!("name {id}")]);
        }
        let all = sqlx::query("SELECT * FROM job WHERE id = $1").bind(1_i32).fetch_all(&mut connection).await;
        assert!(all.is_err_and(|error| error.to_string().contains("the columns of *")));
    });
}

#[test]
fn a_health_check_gets_a_number_or_a_boolean() {
    let printed = python(
        r#"
import psycopg
with psycopg.connect("postgresql://" + address) as connection:
    for binary in [False, True]:
        print(connection.execute("SELECT 1, pg_is_in_recovery(), 5000000000, '1', NULL, 1.50", binary=binary).fetchone())
        with connection.cursor("named", binary=binary) as cursor:
            print(cursor.execute("SELECT -1, TRUE").fetchone())
    print(connection.execute("SELECT count(*) FROM public.job").fetchone())
"#,
    );
    let (plain, named) = ("(1, False, 5000000000, '1', None, '1.50')", "(-1, True)");
    assert_eq!(printed, [plain, named, plain, named, "('9',)"]);
    let site = Site::new();
    let (_daemon, address) = with_sql_port(&site, &[]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection =
            sqlx::PgConnection::connect(&format!("postgres://anyone:{TOKEN}@{address}/any")).await.unwrap();
        for _ in 0..2 {
            assert_eq!(sqlx::query("SELECT 1").fetch_one(&mut connection).await.unwrap().get::<i32, _>(0), 1);
        }
    });
}

#[test]
fn a_parameter_never_names_a_job_or_a_column() {
    let printed = python(
        r#"
import psycopg
with psycopg.connect("postgresql://" + address, autocommit=True) as connection:
    for query, value in [("SELECT id FROM %s", "job"), ("SELECT job.%s FROM job", "name"), ("SELECT id %s FROM job", "a"),
                         ("SELECT $$ %s $$", "$$"), ("SELECT SUBSTRING(name FROM %s) FROM job LIMIT 1", 6),
                         ("SELECT id FROM job WHERE name IS NOT DISTINCT FROM %s", "name 2")]:
        try:
            print(*connection.execute(query, [value]).fetchone())
        except psycopg.Error as error:
            print(error.diag.message_primary)
"#,
    );
    let refusal = "$1 stands where the query takes no value";
    assert_eq!(printed, [refusal, refusal, refusal, refusal, "1", "2"]);
}
