//! Workbooks that a sink writes, as openpyxl reads them.

use serde_json::json;

use crate::formats::python;
use crate::support::*;

const XLSX: &str = "format = 'xlsx'";

/// Each workbook's rows, as Python spells them. A formula fails the test.
fn rows(site: &Site) -> Vec<String> {
    let script = r#"
import glob, openpyxl
for name in sorted(glob.glob("out/*.xlsx")):
    for row in openpyxl.load_workbook(name).active.rows:
        assert all(cell.data_type != "f" for cell in row)
        print(*(f"<{cell.value}>" if cell.is_date else repr(cell.value) for cell in row))
"#;
    python(site, script).lines().map(str::to_owned).collect()
}

#[test]
fn a_value_that_a_spreadsheet_would_change_is_text() {
    let cases = [
        ("19.90", "19.9"),
        ("-999999999999999", "-999999999999999"),
        ("1000000000000000", "'1000000000000000'"),
        ("0.000123456789012345", "0.000123456789012345"),
        ("0.30000000000000004", "'0.30000000000000004'"),
        ("1e400", "'1e400'"),
        ("1e-400", "'1e-400'"),
        (r#""007""#, "'007'"),
        (r#""=1+1""#, "'=1+1'"),
        (r#"" <a> & é\n""#, r"' <a> & é\n'"),
        (r#""2026-03-01""#, "'2026-03-01'"),
        ("[1]", "'[1]'"),
        ("true", "True"),
        ("null", "None"),
    ];
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, XLSX]);
    site.put("in/a.jsonl", cases.map(|(value, _)| format!("{{\"=v\":{value}}}\n")).concat());
    site.once();
    assert_eq!(rows(&site), [&["'=v'"], &cases.map(|(_, cell)| cell)[..]].concat());
}

#[test]
fn dates_and_times_are_cells_of_the_jobs_zone() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        "create table t(id int primary key, day date, local timestamp, zoned timestamptz, clock time);
         insert into t values (1, '2026-03-01', '2026-03-01 14:05:09.25', '2026-07-01 22:30:00Z', '14:05:09'),
                              (2, '1900-02-28', '2026-12-31 23:59:59.9996', 'infinity', null)",
    );
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'id'", database.reader_url);
    site.job(&["time_zone = 'Europe/Berlin'", &source, TO_FOLDER, XLSX]);
    site.once();
    let expected = [
        "1 <2026-03-01 00:00:00> <2026-03-01 14:05:09.250000> <2026-07-02 00:30:00> <14:05:09>",
        "2 '1900-02-28' '2026-12-31T23:59:59.9996' 'infinity' None",
    ];
    assert_eq!(rows(&site)[1..], expected);
}

#[test]
fn a_later_field_gets_a_column_and_a_record_past_a_limit_is_bad() {
    let site = Site::new();
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, TO_FOLDER, XLSX]);
    let wide: serde_json::Map<_, _> = (0..16_385).map(|column| (format!("c{column}"), json!(1))).collect();
    let records = [json!({"a": 1}), json!({"long": "😀".repeat(16_384)}), json!(wide), json!(5), json!({"b": 2})];
    site.put("in/a.jsonl", records.map(|record| format!("{record}\n")).concat());
    site.once();
    assert_eq!(rows(&site), ["'a' 'b'", "1 None", "None 2"]);
    let letters = site.dead_letters("job");
    assert_eq!(letters.len(), 3);
    for (letter, cause) in letters.iter().zip(["32767 characters", "16384 columns", "only an object"]) {
        assert!(letter["error"].as_str().unwrap().contains(cause), "{}", letter["error"]);
    }
}

#[test]
fn each_partition_is_one_workbook_through_a_kill_at_each_step() {
    for step in COMMIT_STEPS {
        let site = Site::new();
        site.job(&[FROM_FOLDER, TO_FOLDER, XLSX, "file_name = '{seq:1}-{.shop}.{ext}'"]);
        site.put("in/a.csv", "id,shop\n1,x\n2,y\n3,x\n");
        site.once_killed_at(step);
        site.once();
        assert_eq!(rows(&site), ["'id' 'shop'", "'1' 'x'", "'3' 'x'", "'id' 'shop'", "'2' 'y'"], "{step}");
    }
}

#[test]
fn a_poll_without_records_gives_the_header_alone() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, XLSX, "write_empty = true"]);
    site.put("in/a.csv", "id\n1\n");
    (0..2).for_each(|_| drop(site.once()));
    assert_eq!(rows(&site), ["'id'", "'1'", "'id'"]);
}

#[test]
fn a_full_sheet_starts_a_new_file() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, XLSX, "whole = true"]);
    site.put("in/a.csv", "id\n".to_owned() + &(1..=1 << 20).map(|id| format!("{id}\n")).collect::<String>());
    site.once();
    let script = r#"
import glob, re, zipfile
for name in sorted(glob.glob("out/*.xlsx")):
    sheet = zipfile.ZipFile(name).read("xl/worksheets/sheet1.xml").decode()
    print(sheet.count("<row "), re.findall("<t>(.*?)</t>", sheet[-500:])[-1])
"#;
    assert_eq!(python(&site, script), "1048576 1048575\n2 1048576\n");
}
