//! Values compare by their type, and keep it on their way through transforms and queues.

use serde_json::json;

use crate::formats::python;
use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";
const STOCK: &str = "id,stock,least\n1,9,10\n2,100,20\n3,,5\n";

fn step(kind: &str, text: &str) -> String {
    format!("[[transform]]\ntype = '{kind}'\n{} = '''{text} '''", if kind == "sql" { "query" } else { "expr" })
}

fn filters(jq: &str, sql: &str) -> [String; 2] {
    [step("filter", jq), step("sql", &format!("SELECT STREAM * FROM input WHERE {sql}"))]
}

/// The IDs that come out of `steps` for the file `name`.
fn passed(name: &str, content: &str, steps: &[&str]) -> Vec<i64> {
    let site = Site::new();
    site.put(format!("in/{name}"), content);
    site.job(&[FROM_FOLDER, &steps.join("\n"), TO_FOLDER]);
    site.once();
    site.ids()
}

fn orders() -> Database {
    let database = Database::postgres();
    database.sql(
        "create table t (id int primary key, at timestamptz, total numeric(8,2), raw bytea, tags int[], doc jsonb)",
    );
    database
}

fn add_orders(database: &Database) {
    database.sql(
        r#"insert into t values (1, '2026-01-01 10:00Z', 1.5, '\x00ff', '{1}', '"a"'),
           (2, '2026-01-01 10:00:00.5Z', null, null, null, 'null'), (3, '2026-01-01 13:00Z', 3, '', '{}', null)"#,
    );
}

fn source(database: &Database) -> String {
    format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", database.reader_url)
}

fn sink(database: &Database, keys: &str) -> String {
    format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 't'\n{keys}", database.url)
}

fn column_types(database: &Database) -> Vec<String> {
    database.column(
        "select format_type(atttypid, atttypmod) from pg_attribute where attrelid = 't'::regclass and attnum > 0 order by attnum",
    )
}

#[test]
fn untyped_text_is_a_number_beside_a_number_in_every_format_and_behind_every_step() {
    let xml =
        "<r><i><id>1</id><stock>9</stock><least>10</least></i><i><id>2</id><stock>100</stock><least>20</least></i></r>";
    let before = [
        String::new(),
        step("map", "{id, stock: (.stock | trim), least}"),
        step("map", "to_entries | from_entries"),
        step("sql", "SELECT STREAM id, TRIM(stock) AS stock, least FROM input"),
    ];
    let tests = [(".stock < 10", "stock < 10"), (".stock == 9", "stock = 9"), (".stock < .least", "stock < least")];
    for (number, (jq, sql)) in tests.into_iter().enumerate() {
        for filter in filters(jq, sql) {
            assert_eq!(passed("a.xml", xml, &[&before[number], &filter]), [1], "{filter}");
            assert_eq!(passed("a.csv", STOCK, &[&before[number + 1], &filter]), [1], "{filter}");
        }
    }
}

#[test]
fn untyped_text_sorts_as_numbers() {
    let site = Site::new();
    site.put("in/a.csv", "at,a,b,c\n2026-01-01,9,100,\n2026-01-01,10,20,3\n");
    let row = step("map", "{sorted: ([.a, .b, .c, 50] | sort), max: ([.a, .b, .c] | max), twice: (.a * 2)}");
    let window =
        step("sql", "SELECT STREAM MAX(a) AS a, MIN(b) AS b, MAX(c) AS c FROM input GROUP BY FLOOR(ROWTIME TO DAY)");
    site.named_job("rows", &[FROM_FOLDER, &row, TO_FOLDER]);
    site.named_job(
        "days",
        &[FROM_FOLDER, &window, "event_time = 'at'\nidle = '0s'", &TO_FOLDER.replace("out", "days")],
    );
    site.once();
    assert_eq!(site.records("out")[0], json!({"sorted": ["9", 50, "100", ""], "max": "100", "twice": 18}));
    assert_eq!(site.records("days"), [json!({"a": "10", "b": "20", "c": "3"})]);
}

#[test]
fn other_text_that_is_ordered_against_a_number_is_a_bad_record() {
    for (name, content) in [("a.csv", "id,stock\n1,n/a\n"), ("a.jsonl", r#"{"id":1,"stock":"n/a"}"#)] {
        for filter in filters(".stock > 10", "stock > 10") {
            let site = Site::new();
            site.put(format!("in/{name}"), content);
            site.job(&[ONE_TRY, FROM_FOLDER, &filter, TO_FOLDER]);
            site.try_run(&["run", "--once"]).exits(1).says("not a number");
        }
    }
}

#[test]
fn untyped_text_is_true_or_false_beside_a_truth() {
    let flags = "id,active\n1,true\n2,FALSE\n3,Yes\n4,0\n5,\n";
    for (truth, ids) in [("true", [1, 3]), ("false", [2, 4])] {
        for filter in filters(&format!(".active == {truth}"), &format!("active = {truth}")) {
            assert_eq!(passed("a.csv", flags, &[&filter]), ids, "{filter}");
        }
    }
    assert_eq!(passed("a.jsonl", r#"{"id":1,"active":"true"}"#, &[&step("filter", ".active != true")]), [1]);
}

#[test]
fn a_json_string_stays_a_string() {
    let (records, copy) = (r#"{"id":1,"a":"9","b":"10"}"#, step("map", "{id, a, b}"));
    assert_eq!(passed("a.jsonl", records, &[&copy, &step("filter", ".a > .b and .a != 9 and .a < 10")]), [1]);
}

#[test]
fn a_literal_is_read_as_the_time_that_it_is_compared_with() {
    let database = orders();
    add_orders(&database);
    let records = "{\"id\":1,\"at\":\"2026-01-01 11:00+01:00\"}\n{\"id\":3,\"at\":\"2026-01-01 13:00\"}\n";
    let cast = "[[transform]]\ntype = 'fields'\ncast = { at = 'timestamp' }";
    for filter in filters(r#".at < "2026-01-01 12:00:00" and .id != "2""#, "at < '2026-01-01 12:00:00' AND id <> '2'") {
        let site = Site::new();
        site.job(&[&source(&database), &step("map", "{id, at}"), &filter, TO_FOLDER]);
        site.once();
        assert_eq!(site.ids(), [1], "{filter}");
        assert_eq!(passed("a.jsonl", records, &[cast, &filter]), [1], "{filter}");
    }
}

#[test]
fn untyped_text_stays_untyped_through_a_queue_and_a_lookup() {
    let site = Site::new();
    site.put("in/a.csv", STOCK);
    site.put("limits.csv", "id,most\n1,80\n2,80\n");
    let lookup = "[[transform]]\ntype = 'lookup'\nfile = 'limits.csv'\nkey = 'id'\non = 'id'\ninto = 'limit'";
    site.named_job("a", &[FROM_FOLDER, lookup, "[[sink]]\ntype = 'queue'\nqueue = 'q'"]);
    let filter = step("filter", ".limit and .stock < .least and .stock < .limit.most");
    site.named_job("b", &["[source]\ntype = 'queue'\nqueue = 'q'", &filter, TO_FOLDER]);
    site.once();
    site.once();
    assert_eq!(site.ids(), [1]);
}

#[test]
fn a_row_that_is_looked_up_in_a_database_has_its_types() {
    let database = orders();
    add_orders(&database);
    let query = "query = 'select at from t where id = :key'\non = 'id'\ninto = 'order'";
    let lookup = format!("[[transform]]\ntype = 'lookup'\nurl = '{}'\n{query}", database.reader_url);
    for filter in filters(r#".order.at < "2026-01-01 12:00:00""#, r#""order".at < '2026-01-01 12:00:00'"#) {
        assert_eq!(passed("a.csv", STOCK, &[&lookup, &filter]), [1, 2], "{filter}");
    }
}

#[test]
fn a_mirror_behind_a_transform_has_its_columns_before_the_first_row_and_follows_deletes() {
    for steps in [
        step("map", "{nr: .id, at, total: (.total // null), raw, tags, doc, twice: (.id * 2)}"),
        step(
            "sql",
            "SELECT STREAM id AS nr, at, COALESCE(total, NULL) AS total, raw, tags, doc, id * 2 AS twice FROM input",
        ),
    ] {
        let (site, from, to) = (Site::new(), orders(), Database::postgres());
        site.job(&[ONE_TRY, &source(&from), "compare = '1h'", &steps, &sink(&to, "mode = 'mirror'")]);
        site.once();
        assert_eq!(column_types(&to), [column_types(&from), vec!["numeric".into()]].concat(), "{steps}");
        add_orders(&from);
        site.once();
        from.sql("delete from t where id = 3");
        site.once();
        let rows = |database: &Database, key| {
            database.column(&format!("select ({key}, at, total, raw, tags, doc)::text from t order by 1"))
        };
        assert_eq!(rows(&to, "nr"), rows(&from, "id"), "{steps}");
    }
}

#[test]
fn a_table_gets_the_types_of_records_that_differ_in_their_fields() {
    let (site, from, to) = (Site::new(), orders(), Database::postgres());
    add_orders(&from);
    site.job(&[&source(&from), &step("map", "if .id == 2 then del(.doc) end"), &sink(&to, "create = true")]);
    site.once();
    assert_eq!(column_types(&to), column_types(&from));
}

#[test]
fn a_mirror_whose_columns_were_guessed_behind_a_map_goes_on_as_it_is() {
    let (site, from, to) = (Site::new(), orders(), Database::postgres());
    add_orders(&from);
    to.sql("create table t (id bigint primary key, at text, total numeric, raw text, tags jsonb, doc text)");
    let types = column_types(&to);
    site.job(&[ONE_TRY, &source(&from), &step("map", "."), &sink(&to, "mode = 'mirror'")]);
    site.once();
    assert_eq!(column_types(&to), types);
    assert_eq!(to.sql("select * from t where id = 1"), [["1", "2026-01-01T10:00:00Z", "1.50", "AP8=", "[1]", "a"]]);
}

#[test]
fn a_window_gives_the_latest_time_with_its_type() {
    let (site, from, to) = (Site::new(), orders(), Database::postgres());
    add_orders(&from);
    let query =
        "SELECT STREAM MAX(at) AS latest, MIN(total) AS least FROM input WHERE id < 3 GROUP BY FLOOR(ROWTIME TO HOUR)";
    site.job(&[&source(&from), &step("sql", query), "event_time = 'at'\nidle = '0s'", &sink(&to, "create = true")]);
    site.once();
    assert_eq!(column_types(&to), ["timestamp with time zone", "numeric(8,2)"]);
    assert_eq!(to.column("select least::text from t where latest = '2026-01-01 10:00:00.5Z'"), ["1.50"]);
}

#[test]
fn a_parquet_file_gets_the_types_that_pass_a_map() {
    for (name, content) in
        [("a.csv", "at\n2026-01-01 11:00+01:00\n"), ("a.jsonl", r#"{"at":"2026-01-01 11:00+01:00"}"#)]
    {
        let site = Site::new();
        site.put(format!("in/{name}"), content);
        let cast = "[[transform]]\ntype = 'fields'\ncast = { at = 'timestamp' }";
        site.job(&[ONE_TRY, FROM_FOLDER, cast, &step("map", "{id: 1, at}"), TO_FOLDER, "format = 'parquet'"]);
        site.once();
        // As text, the T would come after the space.
        let (reader, earlier) = (Site::new(), step("filter", r#".at < "2026-01-01 10:30:00""#));
        reader.put("in/a.parquet", std::fs::read(&site.files("out")[0]).unwrap());
        reader.job(&[FROM_FOLDER, &earlier, TO_FOLDER]);
        reader.once();
        assert_eq!(reader.ids(), [1], "{name}");
    }
}

#[test]
fn padding_does_not_count_and_intervals_compare_by_length() {
    let database = Database::postgres();
    database.sql("create table t (id int primary key, code char(5), took interval)");
    database.sql("insert into t values (1, 'ab', '10 days'), (2, 'abc', '9 days'), (3, 'a', '100:00:00')");
    let query = source(&database).replace("table = 't'", "query = 'select * from t'\nkey = 'id'");
    let odbc = source(&database).replace(&database.reader_url, &database.odbc_url());
    for (source, before) in
        [(source(&database), step("map", "{id, code, took}")), (query, String::new()), (odbc, String::new())]
    {
        for (jq, sql, wanted) in [
            (r#".code == "ab""#, "code = 'ab'", vec![1]),
            (r#".code <= "ab""#, "code IN ('a', 'ab')", vec![1, 3]),
            (r#".took > "9 days""#, "took > '216 hours'", vec![1]),
            (r#".took <= "PT216H""#, "took <= INTERVAL '9' DAY", vec![2, 3]),
            (r#"([.took, "P5D"] | min) == "4 days 04:00:00""#, "took < '1 week'", vec![3]),
        ] {
            for filter in filters(jq, sql) {
                let site = Site::new();
                site.job(&[&source, &before, &filter, TO_FOLDER]);
                site.once();
                assert_eq!(site.ids(), wanted, "{filter}");
            }
        }
    }
}

#[test]
fn a_lookup_that_finds_rows_which_differ_blocks_until_its_query_chooses() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t (id int, price int); insert into t values (1, 5), (1, 5), (2, 6), (2, 7)");
    let lookup = format!("[[transform]]\ntype = 'lookup'\nurl = '{}'\non = 'id'\ninto = 'row'", database.url);
    let job = |order: &str| {
        site.job(&[
            ONE_TRY,
            FROM_FOLDER,
            &lookup,
            &format!("query = 'select price from t where id = :key {order}'"),
            TO_FOLDER,
        ]);
    };
    site.put("in/a.csv", csv([1, 2]));
    job("");
    site.try_run(&["run", "--once"]).exits(1).says("several rows").says("order by");
    job("order by price desc");
    site.once();
    let prices: Vec<_> = site.records("out").iter().map(|record| record["row"]["price"].clone()).collect();
    assert_eq!(prices, [5, 7]);
}

#[test]
fn one_cell_is_never_split_at_another_that_is_a_number() {
    for row in ["5,2", "5,"] {
        let site = Site::new();
        site.put("in/a.csv", format!("a,b\n{row}\n"));
        site.job(&[ONE_TRY, FROM_FOLDER, &step("map", "{q: (.a / .b)}"), TO_FOLDER]);
        site.try_run(&["run", "--once"]).exits(1).says("tonumber");
    }
    let split = step("filter", r#"(.a / .b | length) == 2 and (.a | split("2") | length) == 2"#);
    assert_eq!(passed("a.csv", "id,a,b\n1,1-2,-\n", &[&split]), [1]);
}

#[test]
fn a_boolean_that_is_stored_as_a_number_is_both_and_keeps_its_spelling() {
    let rows = "insert into t values (1, 1, 1), (2, 0, 0), (3, null, null)";
    let (sqlite, mariadb, mysql) = (Site::new(), Database::mariadb(), Database::mysql());
    let table = "create table t (id int primary key, b boolean, n int)";
    python(&sqlite, &format!("import sqlite3; sqlite3.connect('a.db').executescript('{table}; {rows}')"));
    mariadb.sql(&format!("{}; {rows}", table.replace("boolean", "bit(1)")));
    mysql.sql(&format!("{table}; {rows}"));
    let cases = [
        (".b == true", "b = TRUE", vec![1]),
        (".b == false", "b = FALSE", vec![2]),
        (".b == 1", "b = 1", vec![1]),
        (".b", "b", vec![1]),
        (".b != null and (.b | not)", "NOT b", vec![2]),
        ("any(.b, .n == true; .)", "b IS TRUE", vec![1]),
        ("(.b // 7) < 1", "b < TRUE", vec![2]),
    ];
    let file = format!("sqlite:{}", sqlite.dir.join("a.db").display());
    for url in [&file, &mariadb.reader_url, &mysql.reader_url] {
        for from in ["table = 't'", "query = 'select * from t'\nkey = 'id'"] {
            let (site, source) =
                (Site::new(), format!("[source]\ntype = 'sql'\nurl = '{url}'\n{from}\nwatermark = 'id'"));
            let job =
                |name: &str, steps: &str| site.named_job(name, &[&source, steps, &TO_FOLDER.replace("out", name)]);
            for (number, (jq, sql, _)) in cases.iter().enumerate() {
                let [jq, sql] = filters(jq, sql);
                job(&format!("jq{number}"), &jq);
                job(&format!("sql{number}"), &sql);
            }
            job("mapped", &[step("map", "{b: (.b // false)}"), step("filter", ".b == false")].join("\n"));
            site.once();
            for (number, (jq, sql, wanted)) in cases.iter().enumerate() {
                assert_eq!(ids(&site.records(format!("jq{number}"))), *wanted, "{jq} of {source}");
                assert_eq!(ids(&site.records(format!("sql{number}"))), *wanted, "{sql} of {source}");
            }
            assert_eq!(site.records("jq0"), [json!({"id": 1, "b": 1, "n": 1})]);
            assert_eq!(site.records("mapped"), [json!({"b": 0}), json!({"b": false})]);
        }
    }
}

#[test]
fn a_calculation_on_text_takes_a_fraction_after_whole_numbers() {
    let sums = "SELECT STREAM SUM(n) AS a, SUM(n) / COUNT(*) AS b, ROUND(SUM(n * 1), 2) AS c FROM input GROUP BY FLOOR(ROWTIME TO DAY)";
    for steps in [
        step("sql", sums) + "\nevent_time = 'at'\nidle = '0s'",
        step("sql", "SELECT STREAM n + 0 AS a, ABS(n) AS b, CAST(n AS DECIMAL) AS c FROM input"),
        step("map", "{a: (.n * 1), b: ((.n | tonumber) / 1), c: (.n - 0 // 0)}"),
    ] {
        let (site, database) = (Site::new(), Database::mariadb());
        site.job(&[ONE_TRY, FROM_FOLDER, &steps, &sink(&database, "create = true"), TO_FOLDER, "format = 'parquet'"]);
        for (day, n) in [(1, "20"), (2, "19.5")] {
            site.put(format!("in/{day}.csv"), format!("at,n\n2026-01-0{day},{n}\n"));
            site.once();
        }
        assert_eq!(database.value("select count(*) from t where a = b and b = c and a in (20, 19.5)"), "2", "{steps}");
        let read = "import pyarrow.parquet as pq; print(pq.read_table('out').to_pydict())";
        assert_eq!(python(&site, read).trim(), "{'a': [20.0, 19.5], 'b': [20.0, 19.5], 'c': [20.0, 19.5]}", "{steps}");
    }
}
