//! Files that replace earlier ones, and lakes in partitions.

use std::fs;

use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";
const REPLACE: &str = "if_exists = 'replace'";

fn shop() -> Database {
    let database = Database::postgres();
    database.sql("create schema sales; create table sales.t(id int primary key, shop text); insert into sales.t values (1, 'a'), (2, 'a')");
    database
}

fn from(database: &Database, keys: &str) -> String {
    format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 'sales.t'\n{keys}", database.url)
}

/// Each Parquet file's folder, with its columns.
fn columns(site: &Site) -> Vec<String> {
    let described = |file: std::path::PathBuf| {
        let reader = SerializedFileReader::new(fs::File::open(&file).unwrap()).unwrap();
        let schema = reader.metadata().file_metadata().schema_descr_ptr();
        let names: Vec<&str> = schema.columns().iter().map(|column| column.name()).collect();
        format!("{}: {}", file.parent().unwrap().file_name().unwrap().display(), names.join(" "))
    };
    site.files("out").into_iter().map(described).collect()
}

#[test]
fn changes_never_replace_other_records() {
    let database = shop();
    let source = from(&database, "watermark = 'id'");
    let job = |name: &str| {
        let site = Site::new();
        site.job(&[ONE_TRY, &source, TO_FOLDER, REPLACE, &format!("file_name = '{name}'")]);
        site
    };
    job("t.jsonl").try_run(&["check"]).exits(2).says("only what is new");
    job("{.shop}.jsonl").try_run(&["run", "--once"]).exits(1).says("would drop the earlier ones");
    let sites = ["{date:%Y}.jsonl", "{.shop}/t.jsonl", "{.id}.jsonl"].map(job);
    sites.iter().for_each(|site| drop(site.once()));
    database.sql("insert into sales.t values (3, 'a')");
    for site in sites {
        site.once();
        let mut ids = site.ids();
        ids.sort_unstable();
        assert_eq!(ids, [1, 2, 3]);
    }
}

#[test]
fn a_snapshot_follows_its_table_to_empty_and_back() {
    let (site, database) = (Site::new(), shop());
    site.job(&[&from(&database, "watermark = 'none'"), TO_FOLDER, REPLACE, "format = 'csv'\nfile_name = '{stem}.csv'"]);
    for (change, wanted) in [
        ("select 1", "id,shop\n1,a\n2,a\n"),
        ("delete from sales.t", "id,shop\n"),
        ("insert into sales.t values (3, 'b')", "id,shop\n3,b\n"),
    ] {
        database.sql(change);
        site.once();
        assert_eq!((site.files("out"), &*site.text("out")), (vec![site.dir.join("out/sales.t.csv")], wanted));
    }
}

#[test]
fn a_snapshot_stays_whole_while_another_sink_is_down() {
    let (site, database, receiver) = (Site::new(), shop(), Receiver::start());
    let source = from(&database, "watermark = 'none'");
    site.job(&[ONE_TRY, &source, TO_FOLDER, REPLACE, "file_name = 't.jsonl'", &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    database.sql("insert into sales.t values (3, 'a')");
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((site.files("out").len(), site.ids()), (1, vec![1, 2, 3]));
}

#[test]
fn a_partition_goes_when_its_last_row_does() {
    let (site, database) = (Site::new(), shop());
    let names = "file_name = '{.shop}/t.jsonl'\ndone_file = '{stem}.ok'";
    site.job(&[&from(&database, "watermark = 'none'"), TO_FOLDER, REPLACE, names]);
    site.put("out/other/t.jsonl", "");
    site.once();
    database.sql("update sales.t set shop = 'b'");
    site.once_killed_at("after-intent");
    site.once();
    assert_eq!((site.files("out/a").len(), site.files("out/b").len(), site.ids()), (0, 2, vec![1, 2]));
    database.sql("delete from sales.t");
    (0..2).for_each(|_| drop(site.once()));
    assert_eq!(site.files("out"), [site.dir.join("out/other/t.jsonl")]);
}

#[test]
fn a_row_replaces_its_own_file_while_another_sink_is_down() {
    let (site, database, receiver) = (Site::new(), shop(), Receiver::start());
    let source = from(&database, "watermark = 'id'\ncompare = true");
    site.job(&[ONE_TRY, &source, TO_FOLDER, REPLACE, "file_name = '{.id}.jsonl'", &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    database.sql("update sales.t set shop = 'b' where id = 2");
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!(site.text("out"), "{\"id\":1,\"shop\":\"a\"}\n{\"id\":2,\"shop\":\"b\"}\n");
}

#[test]
fn a_snapshot_is_not_split_by_a_record_with_another_field() {
    let site = Site::new();
    let job = |format: &str| {
        site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, REPLACE, &format!("format = '{format}'\nfile_name = 't.{{ext}}'")])
    };
    site.put("in/a.jsonl", "{\"id\": 1}\n".repeat(200_000) + "{\"id\": 2, \"more\": 3}\n");
    job("csv");
    site.try_run(&["run", "--once"]).exits(1).says("other fields");
    assert!(site.files("out").is_empty());
    job("parquet");
    site.once();
    assert_eq!(columns(&site), ["out: id more"]);
}

#[test]
fn half_a_file_replaces_no_snapshot() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, REPLACE, "file_name = 't.jsonl'"]);
    site.put("in/a.csv", csv(1..=3));
    site.once();
    site.put("in/b.csv", csv([4]) + "5,too,many\n");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(site.ids(), [1, 2, 3]);
    site.put("in/b.csv", csv([4, 5]));
    site.once();
    assert_eq!((site.files("out").len(), site.ids()), (1, vec![4, 5]));
}

#[test]
fn a_delete_goes_to_the_partition_of_null() {
    let (site, database) = (Site::new(), shop());
    let source = from(&database, "watermark = 'id'\ncompare = true");
    site.job(&[ONE_TRY, &source, TO_FOLDER, "format = 'parquet'\nfile_name = 'shop={.shop}/{seq}.{ext}'"]);
    site.once();
    database.sql("delete from sales.t where id = 1");
    site.once();
    assert_eq!(columns(&site), ["shop=__HIVE_DEFAULT_PARTITION__: id _deleted", "shop=a: id"]);
}

#[test]
fn a_field_is_left_out_of_parquet_only_where_its_folder_holds_all_of_it() {
    let run = |folder: &str| {
        let site = Site::new();
        site.job(&[
            ONE_TRY,
            FROM_FOLDER,
            TO_FOLDER,
            &format!("format = 'parquet'\nfile_name = '{folder}/{{seq}}.{{ext}}'"),
        ]);
        site.put("in/a.jsonl", r#"{"id": 1, "day": "2026-03-01", "tags": ["x"]}"#);
        let outcome = site.try_run(&["run", "--once"]);
        (columns(&site).concat(), outcome)
    };
    assert_eq!(run("day={.day}").0, "day=2026-03-01: id tags");
    assert_eq!(run("day={.day:%Y-%m-%d}").0, "day=2026-03-01: id tags");
    assert_eq!(run("month={.day:%Y-%m}").0, "month=2026-03: id day tags");
    run("day={.day:%Y-%m}").1.exits(1).says("another name");
}
