//! Parquet from a source to a sink, and the types that all files of a sink share.

use std::fs;

use serde_json::json;

use crate::formats::python;
use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const DEAD_LETTER: &str = "on_error = 'dead-letter'";
const PARQUET: &str = "format = 'parquet'";
const ARROW: &str = "import datetime as dt, decimal, glob, pyarrow as pa, pyarrow.parquet as pq\n";

fn cast(fields: &str) -> String {
    format!("[[transform]]\ntype = 'fields'\ncast = {{ {fields} }}")
}

/// Each file in `folder`, as its columns with their types and values.
fn files(site: &Site, folder: &str) -> Vec<String> {
    let script = format!(
        "{ARROW}for file in sorted(glob.glob('{folder}/**/*.parquet', recursive=True)):\n\
         \x20t = pq.ParquetFile(file).read()\n\
         \x20print('; '.join(f'{{n}} {{c.type}} ' + ','.join(map(str, c.to_pylist())) for n, c in zip(t.column_names, t.columns)))"
    );
    python(site, &script).lines().map(str::to_owned).collect()
}

fn send(site: &Site, name: &str, lines: &str) -> Outcome {
    site.put(format!("in/{name}.jsonl"), lines);
    site.try_run(&["run", "--once"])
}

fn send_table(site: &Site, name: &str, columns: &str) -> Outcome {
    python(site, &format!("{ARROW}pq.write_table(pa.table({columns}), 'in/{name}.parquet')"));
    site.try_run(&["run", "--once"])
}

#[test]
fn a_later_fraction_blocks_even_with_dead_letters_until_the_field_is_cast() {
    let site = Site::new();
    site.job(&[DEAD_LETTER, ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET, "file_name = '{.shop}/{seq}.{ext}'"]);
    send(&site, "a", r#"{"shop":"a","price":20}"#).exits(0);
    send(&site, "b", r#"{"shop":"b","price":19.5}"#)
        .exits(1)
        .says("b.jsonl, line 1")
        .says(r#"cast = { "price" = "decimal" }"#);
    assert!(site.dead_letters("job").is_empty());
    site.job(&[FROM_FOLDER, &cast(r#""price" = "decimal""#), TO_FOLDER, PARQUET, "file_name = '{.shop}/{seq}.{ext}'"]);
    site.once().says("union_by_name");
    assert_eq!(
        files(&site, "out"),
        ["shop string a; price int64 20", "shop string b; price decimal128(38, 9) 19.500000000"]
    );
}

#[test]
fn types_land_with_their_file_whenever_the_process_dies() {
    for (failpoint, has_landed) in [("after-prepare", false), ("after-intent", true), ("after-publish", true)] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET]);
        site.put("in/a.jsonl", r#"{"price":20}"#);
        site.once_killed_at(failpoint);
        fs::remove_file(site.dir.join("in/a.jsonl")).unwrap();
        send(&site, "b", r#"{"price":19.5}"#).exits(has_landed.into());
        assert_eq!(files(&site, "out"), [if has_landed { "price int64 20" } else { "price double 19.5" }]);
    }
}

#[test]
fn later_files_keep_the_columns_and_types_of_earlier_ones() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, PARQUET]);
    send(&site, "a", r#"{"price":1.5,"code":"x","note":null}"#).exits(0);
    send(&site, "b", r#"{"code":7,"price":2,"new":true}"#).exits(0).says("new column \"new\"");
    send(&site, "c", r#"{"note":"5","Price":3}"#).exits(0);
    let wanted = [
        "price double 1.5; code string x; note string None",
        "price double 2.0; code string 7; note string None; new bool True",
        "code string None; note string 5; new bool None; Price double 3.0",
    ];
    assert_eq!(files(&site, "out"), wanted);
}

#[test]
fn types_outlast_a_reset_and_the_files_but_not_the_folder() {
    let site = Site::new();
    let job = |path: &str| {
        site.job(&[ONE_TRY, FROM_FOLDER, &format!("[[sink]]\ntype = 'file'\nname = 'lake'\npath = '{path}'"), PARQUET])
    };
    job("out");
    send(&site, "a", r#"{"price":20}"#).exits(0);
    fs::remove_file(&site.files("out")[0]).unwrap();
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    send(&site, "a", r#"{"price":19.5}"#).exits(1).says("cast");
    job("other");
    site.once();
    assert_eq!(files(&site, "other"), ["price double 19.5"]);
}

#[test]
fn a_state_without_types_takes_them_from_the_files_of_its_job() {
    let (earlier, site) = (Site::new(), Site::new());
    for site in [&earlier, &site] {
        site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET]);
    }
    send(&earlier, "a", r#"{"price":1.5,"count":1}"#).exits(0);
    site.put("out/job-000000000000.parquet", fs::read(&earlier.files("out")[0]).unwrap());
    python(&site, &format!("{ARROW}pq.write_table(pa.table({{'price': [1]}}), 'out/other-000000000001.parquet')"));
    send(&site, "a", r#"{"price":2,"count":2.5}"#).exits(1).says("\"count\" has a fraction");
    send(&site, "a", r#"{"price":2,"count":2}"#).exits(0);
    assert_eq!(files(&site, "out")[1], "price double 2.0; count int64 2");
}

#[test]
fn a_column_that_widens_keeps_its_type_while_its_values_fit() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key, n int); insert into t values (1, 1)");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", database.url);
    site.job(&[ONE_TRY, &source, TO_FOLDER, PARQUET]);
    site.once();
    database.sql("alter table t alter n type bigint; insert into t values (2, 2)");
    site.once();
    database.sql("insert into t values (3, 5000000000)");
    site.try_run(&["run", "--once"]).exits(1).says(r#"cast = { "n" = "int" }"#);
    site.job(&[&source, &cast("n = 'int'"), TO_FOLDER, PARQUET]);
    site.once().says("from now on");
    assert_eq!(
        files(&site, "out"),
        ["id int32 1; n int32 1", "id int32 2; n int32 2", "id int32 3; n int64 5000000000"]
    );
}

#[test]
fn a_parquet_source_may_add_to_a_struct_but_not_change_a_type() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET]);
    send_table(&site, "a", "{'id': [1], 's': [{'x': 1}]}").exits(0);
    send_table(&site, "b", "{'id': [2.0], 's': [{'y': 'b', 'x': 2}]}").exits(0);
    send_table(&site, "c", "{'id': ['007']}").exits(1).says("cast");
    assert_eq!(files(&site, "out")[1..], ["id int64 2; s struct<x: int64, y: string> {'x': 2, 'y': 'b'}"]);
}

#[test]
fn a_snapshot_has_types_of_its_own_and_an_empty_file_those_of_the_others() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, PARQUET, "file_name = 't.parquet'\nif_exists = 'replace'"]);
    send(&site, "a", r#"{"price":20,"old":1}"#).exits(0);
    send(&site, "b", r#"{"price":19.5}"#).exits(0);
    assert_eq!(files(&site, "out"), ["price double 19.5"]);
    send(&site, "c", "").exits(0);
    assert_eq!(files(&site, "out"), ["price double "]);

    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, PARQUET, "write_empty = true"]);
    send(&site, "a", r#"{"price":20}"#).exits(0);
    site.once();
    assert_eq!(files(&site, "out"), ["price int64 20", "price int64 "]);
}

#[test]
fn lists_structs_and_maps_keep_their_types_through_transforms() {
    let table = r#"pa.table({
        "id": pa.array([1, 2, 3], pa.int16()),
        "lists": [[[1.5, None], [], None], None, []],
        "items": [[{"day": dt.date(2026, 3, 1), "tags": ["x\"", "é"], "raw": b"\0"}, None], [], None],
        "at": [{"when": dt.datetime(2026, 3, 1, tzinfo=dt.timezone.utc), "sum": decimal.Decimal("1" * 25 + ".50")}, None, {}],
        "map": pa.array([[(1, True), (-2, None)], [], None], pa.map_(pa.int32(), pa.bool_())),
    })"#;
    for (transform, name) in [
        ("type = 'filter'\nexpr = '.id > 0'", ""),
        ("type = 'map'\nexpr = '{id, lists, items, at, map}'", ""),
        ("type = 'sql'\nquery = 'SELECT STREAM * FROM input'", ""),
        ("type = 'map'\nexpr = '.p = 1'", "file_name = 'p={.p}/{seq}.{ext}'"),
    ] {
        let site = Site::new();
        python(&site, &format!("{ARROW}pq.write_table({table}, 'in/a.parquet')"));
        site.job(&[FROM_FOLDER, "[[transform]]", transform, TO_FOLDER, PARQUET, name]);
        site.once();
        assert_eq!(files(&site, "out"), files(&site, "in"), "{transform}");
    }
}

#[test]
fn text_that_is_not_utf8_makes_only_its_own_row_bad() {
    let site = Site::new();
    site.job(&[DEAD_LETTER, FROM_FOLDER, TO_FOLDER]);
    // The halves of one character, in cells that follow each other, are no text either.
    let columns = r#"{name: pa.array(values, pa.binary()).view(pa.string()) for name, values in
        {"a": [b"\xc3\xa9", b"\xc3", b"ok", b"ok", b"ok"], "b": [b"", b"\xa9", None, b"x\xff", b"z"]}.items()}"#;
    send_table(&site, "a", columns);
    assert_eq!(
        site.records("out"),
        [json!({"a": "é", "b": ""}), json!({"a": "ok", "b": null}), json!({"a": "ok", "b": "z"})]
    );
    assert_eq!(site.dead_letters("job").len(), 2);
}

#[test]
fn durations_compare_by_their_length() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'filter'\nexpr = '.took > \"PT10S\"'", TO_FOLDER]);
    send_table(&site, "a", "{'id': [1, 2], 'took': pa.array([9500, 100_000], pa.duration('ms'))}").exits(0);
    assert_eq!(site.ids(), [2]);
}

#[test]
fn rows_far_larger_than_their_row_groups_average_are_read_once() {
    let site = Site::new();
    let script = "v = ['x' * 500_000 if 20_000 <= n < 20_060 else '' for n in range(60_000)]\n\
                  pq.write_table(pa.table({'id': range(60_000), 'v': v}), 'in/a.parquet', use_dictionary=False, write_batch_size=1)";
    python(&site, &format!("{ARROW}{script}"));
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'fields'\nselect = ['id']", TO_FOLDER]);
    site.once();
    assert!(site.ids().into_iter().eq(0..60_000));
}

#[test]
fn files_are_the_same_for_any_number_of_workers() {
    let rows: String = (0..90_000).map(|n| format!("{n},k{},{}.5\n", n % 7, n * 31 % 1000)).collect();
    let outputs = ["1", "2", "16"].map(|workers| {
        let site = Site::new().with_env("TIDEPOLL_WORKERS", workers);
        site.put("in/a.csv", format!("id,kind,price\n{rows}"));
        site.job(&[FROM_FOLDER, &cast("id = 'int', price = 'decimal'"), TO_FOLDER, PARQUET]);
        site.once();
        let (file, reader) =
            (fs::read(&site.files("out")[0]).unwrap(), Site::new().with_env("TIDEPOLL_WORKERS", workers));
        reader.put("in/a.parquet", &file);
        reader.job(&[FROM_FOLDER, TO_FOLDER]);
        reader.once();
        (file, reader.text("out"))
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
    assert!(ids(&json_lines(&outputs[0].1)).into_iter().eq(0..90_000));
}

#[test]
fn earlier_files_without_rows_give_no_types() {
    let (empty, full, site) = (Site::new(), Site::new(), Site::new());
    empty.job(&[
        FROM_FOLDER,
        "[[transform]]\ntype = 'filter'\nexpr = 'false'",
        TO_FOLDER,
        PARQUET,
        "write_empty = true",
    ]);
    empty.put("in/a.csv", "price\n1\n");
    empty.once();
    assert_eq!(files(&empty, "out"), ["price string "]);
    for site in [&full, &site] {
        site.job(&[FROM_FOLDER, TO_FOLDER, PARQUET]);
    }
    send(&full, "a", r#"{"price":1.5}"#).exits(0);
    for number in 0..10 {
        let earlier = if number == 1 { &full } else { &empty };
        site.put(format!("out/job-90000000000{number}.parquet"), fs::read(&earlier.files("out")[0]).unwrap());
    }
    send(&site, "a", r#"{"price":2}"#).exits(0);
    assert_eq!(files(&site, "out")[0], "price double 2.0");
}

#[test]
fn a_table_takes_no_types_from_the_files_of_another() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key, code text); create table u(id int primary key, code int)");
    database.sql("insert into t values (1, 'a'); insert into u values (1, 7)");
    let job = |table: &str, format: &str| {
        let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = '{table}'\nwatermark = 'id'", database.url);
        site.named_job(table, &[ONE_TRY, &source, TO_FOLDER, format, "file_name = '{stem}/{seq}.{ext}'"]);
    };
    // So `t` has written files, and its state has no types.
    job("t", "");
    job("u", PARQUET);
    site.once();
    job("t", PARQUET);
    database.sql("insert into t values (2, 'b')");
    site.once();
    assert_eq!(files(&site, "out"), ["id int32 2; code string b", "id int32 1; code int32 7"]);
}

#[test]
fn advice_tells_where_a_union_is_no_cure_and_how_to_keep_a_decimal() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, &cast("sum = 'decimal'"), TO_FOLDER, PARQUET]);
    send(&site, "a", r#"{"sum":1,"rate":1.5,"note":null}"#).exits(0);
    send(&site, "b", r#"{"sum":1,"note":1}"#).exits(1).says("even with union_by_name");
    send(&site, "b", r#"{"sum":1}"#).exits(0);
    send(&site, "c", r#"{"rate":9007199254740993}"#)
        .exits(1)
        .says("even with union_by_name")
        .says("[[sink.transform]]");
    send(&site, "c", r#"{"sum":0.30000000000000004}"#).exits(1).says("ROUND(…, 9)");
    let round = "[[transform]]\ntype = 'sql'\nquery = 'SELECT STREAM ROUND(\"sum\", 9) AS \"sum\" FROM input'";
    site.job(&[FROM_FOLDER, &cast("sum = 'decimal'"), round, TO_FOLDER, PARQUET]);
    site.once();
    assert!(files(&site, "out")[2].starts_with("sum decimal128(38, 9) 0.300000000"));
}

#[test]
fn sqlites_booleans_and_a_windows_time_keep_their_types() {
    let site = Site::new();
    let rows = "create table t(id integer primary key, b boolean); insert into t values (1, 1), (2, 0)";
    python(&site, &format!("import sqlite3; sqlite3.connect('a.db').executescript('{rows}')"));
    site.job(&["[source]\ntype = 'sql'\nurl = 'sqlite:a.db'\ntable = 't'\nwatermark = 'id'", TO_FOLDER, PARQUET]);
    site.once();
    assert_eq!(files(&site, "out"), ["id int64 1,2; b bool True,False"]);

    let query = "query = 'SELECT STREAM FLOOR(ROWTIME TO HOUR) AS hour FROM input GROUP BY FLOOR(ROWTIME TO HOUR)'";
    let (site, window) = (Site::new(), "[[transform]]\ntype = 'sql'\nevent_time = 'at'\nidle = '0s'");
    site.job(&[FROM_FOLDER, &cast("at = 'timestamp'"), window, query, TO_FOLDER, PARQUET]);
    send(&site, "a", r#"{"at": "2026-03-01T10:20:00Z"}"#).exits(0);
    assert_eq!(files(&site, "out"), ["hour timestamp[us, tz=UTC] 2026-03-01 10:00:00+00:00"]);
}

#[test]
fn no_file_has_names_that_differ_only_in_case() {
    let site = Site::new();
    site.job(&[DEAD_LETTER, ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET]);
    send(&site, "a", r#"{"id":1,"fee":1,"Fee":2}"#).exits(1).says(r#"both the columns "fee" and "Fee""#);
    send(&site, "a", r#"{"id":1,"fee":1}"#).exits(0);
    send(&site, "b", "{\"id\":2}\n{\"id\":3,\"Fee\":2}").exits(0);
    assert_eq!(
        files(&site, "out"),
        ["id int64 1; fee int64 1", "id int64 2; fee int64 None", "id int64 3; Fee int64 2"]
    );
    send(&site, "c", "{\"fee\":1}\n{\"Fee\":2}").exits(1).says("both the columns");
}

#[test]
fn a_timestamp_that_is_empty_at_first_has_one_type_in_all_files() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, &cast("at = 'timestamp'"), TO_FOLDER, PARQUET]);
    send(&site, "a", r#"{"at":""}"#).exits(0);
    send(&site, "b", r#"{"at":"2026-03-01 11:00+01:00"}"#).exits(0).says("UTC's clock");
    send(&site, "c", r#"{"at":"2026-03-01T12:00:00Z"}"#).exits(0);
    send(&site, "d", r#"{"at":"2026-03-01T13:00:00"}"#).exits(1);
    let wanted = ["None", "2026-03-01 10:00:00", "2026-03-01 12:00:00"];
    assert_eq!(files(&site, "out"), wanted.map(|value| format!("at timestamp[us] {value}")));

    // The value is in a later batch of the same file.
    let (site, nulls) = (Site::new(), "{\"at\":null}\n".repeat(150_000));
    site.job(&[ONE_TRY, FROM_FOLDER, &cast("at = 'timestamp'"), TO_FOLDER, PARQUET]);
    send(&site, "a", &format!("{nulls}{{\"at\":\"2026-03-01T12:00:00Z\"}}")).exits(0);
    assert!(matches!(&files(&site, "out")[..], [only] if only.starts_with("at timestamp[us, tz=UTC]")));
}

#[test]
fn a_number_in_a_field_that_had_only_nulls_blocks_until_it_is_cast() {
    for (to, wanted) in [("text", "n string 5"), ("int", "n int64 5")] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET]);
        send(&site, "a", r#"{"n":null}"#).exits(0);
        send(&site, "b", r#"{"n":5}"#).exits(1).says("only nulls").says(&format!(r#"cast = {{ "n" = "{to}" }}"#));
        site.job(&[ONE_TRY, FROM_FOLDER, &cast(&format!("n = '{to}'")), TO_FOLDER, PARQUET]);
        site.once();
        assert_eq!(files(&site, "out"), ["n string None", wanted]);
    }
}

#[test]
fn a_folder_hides_no_field_of_its_name() {
    for (folder, same, other) in [
        ("month={.at:%m}", r#""month":3"#, r#""month":4"#),
        ("Month={.at:%m}", r#""month":"03""#, r#""month":null"#),
        ("shop=web", r#""shop":"web""#, r#""shop":"till""#),
        ("at={.at}", r#""AT":"2026-03-01""#, r#""AT":"x""#),
    ] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET, &format!("file_name = '{folder}/{{seq}}.{{ext}}'")]);
        send(&site, "a", &format!(r#"{{"at":"2026-03-01",{same}}}"#)).exits(0);
        send(&site, "b", &format!(r#"{{"at":"2026-03-01",{other}}}"#))
            .exits(1)
            .says("would hide")
            .says("b.jsonl, line 1");
        assert_eq!(site.files("out").len(), 1, "{folder}");
    }
}

#[test]
fn under_stem_each_kind_of_source_file_has_its_own_types() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, PARQUET, "file_name = '{stem}.{ext}'"]);
    site.put("in/orders-1.jsonl", r#"{"id":1,"total":1.5}"#);
    send(&site, "shops-1", r#"{"id":"a","city":"Oslo"}"#).exits(0);
    send(&site, "orders-2", r#"{"total":2,"note":"x"}"#).exits(0);
    send(&site, "shops-2", r#"{"id":7}"#).exits(0);
    send(&site, "returns", r#"{"id":3,"total":3}"#).exits(0);
    let wanted = [
        "id int64 1; total double 1.5",
        "total double 2.0; note string x",
        "id int64 3; total double 3.0",
        "id string a; city string Oslo",
        "id string 7",
    ];
    assert_eq!(files(&site, "out"), wanted);
    send(&site, "returns-2", r#"{"id":"a","total":3}"#).exits(1).says("cast");
}
