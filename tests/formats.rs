//! Workbooks, Parquet and archives, as other programs write and read them.

mod misreads;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Runs a script in the site's folder, and gives what it printed.
pub fn python(site: &Site, script: &str) -> String {
    site.put("in/.keep", "");
    let output =
        Command::new(cached("python-formats/bin/python")).args(["-c", script]).current_dir(&*site.dir).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn workbooks_of_both_kinds_and_epochs_give_the_same_records() {
    let site = Site::new();
    python(
        &site,
        r#"
import datetime, openpyxl, openpyxl.utils.datetime, xlwt
rows = [["Fees"], [], ["id", "day", "paid", "note"], [1, datetime.date(2026, 3, 1), True, "007"], [2.5, None, False, "é"]]
for name, epoch in [("a", openpyxl.utils.datetime.WINDOWS_EPOCH), ("b", openpyxl.utils.datetime.MAC_EPOCH)]:
    book = openpyxl.Workbook()
    book.epoch = epoch
    for row in rows:
        book.active.append(row)
    book.save(f"in/{name}.xlsx")
book = xlwt.Workbook()
sheet = book.add_sheet("Fees")
for r, row in enumerate(rows):
    for c, value in enumerate(row):
        sheet.write(r, c, value, xlwt.easyxf(num_format_str="DD.MM.YYYY" if c == 1 else "General"))
book.save("in/c.xls")
"#,
    );
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.once();
    let records = [
        json!({"id": 1, "day": "2026-03-01", "paid": true, "note": "007"}),
        json!({"id": 2.5, "day": null, "paid": false, "note": "é"}),
    ];
    assert_eq!(site.records("out"), [&records[..]; 3].concat());
}

#[test]
fn parquet_from_pyarrow_keeps_its_values_and_its_types() {
    let site = Site::new();
    python(
        &site,
        r#"
import datetime as dt, decimal, pyarrow as pa, pyarrow.parquet as pq
flat = {
    "id": pa.array([2**64 - 1, None], pa.uint64()),
    "price": pa.array([decimal.Decimal("-0.05"), None], pa.decimal128(10, 2)),
    "at": pa.array([dt.datetime(1969, 12, 31, 8, 0, 0, 500000, dt.timezone.utc), None], pa.timestamp("us", "UTC")),
    "day": [dt.date(2026, 3, 1), None], "bytes": [b"\0\xff", None], "ratio": [0.1, None],
}
pq.write_table(pa.table(flat), "flat.parquet")
pq.write_table(pa.table({
    "wide": pa.array([decimal.Decimal("-" + "9" * 50 + ".5"), None], pa.decimal256(60, 1)),
    "lists": [[[1, None], [], None], None],
    "items": [[{"k": "a", "tags": ["x", "y"]}, {"k": None, "tags": []}], []],
    "map": pa.array([[(1, "a")], []], pa.map_(pa.int32(), pa.string())),
}), "in/nested.parquet", compression="brotli", data_page_version="2.0")
"#,
    );
    site.job(&[FROM_FOLDER, "after = \"delete\"", TO_FOLDER]);
    site.once();
    let wide: Value = format!("-{}.5", "9".repeat(50)).parse().unwrap();
    let items = json!([{"k": "a", "tags": ["x", "y"]}, {"k": null, "tags": []}]);
    let first = json!({"wide": wide, "lists": [[1, null], [], null], "items": items, "map": {"1": "a"}});
    assert_eq!(site.records("out"), [first, json!({"wide": null, "lists": null, "items": [], "map": {}})]);

    std::fs::copy(site.dir.join("flat.parquet"), site.dir.join("in/flat.parquet")).unwrap();
    site.job(&[FROM_FOLDER, TO_FOLDER, "format = \"parquet\""]);
    site.once();
    let compare = "import glob, pyarrow.parquet as pq\n\
                   print(pq.read_table(glob.glob('out/*.parquet')[0]).equals(pq.read_table('flat.parquet')))";
    assert_eq!(python(&site, compare), "True\n");
}

#[test]
fn a_replayed_record_still_knows_its_member_and_the_lines_above_its_header() {
    let site = Site::new();
    python(
        &site,
        "import zipfile\nwith zipfile.ZipFile('in/a.zip', 'w') as z: z.writestr('b.csv', 'Day 7\\nid\\n1\\n')",
    );
    let job = |expr: &str| {
        let map = format!("[[transform]]\ntype = \"map\"\nexpr = '{expr}'");
        site.job(&["on_error = \"dead-letter\"", FROM_FOLDER, "csv.skip_rows = 1", &map, TO_FOLDER]);
    };
    job("error");
    site.try_run(&["run", "--once"]);
    job("{id, from: $meta.origin, above: $meta.header}");
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(site.records("out"), [json!({"id": "1", "from": "a.zip/b.csv", "above": ["Day 7"]})]);
}

/// Defines `edit(path, old, new)`, which changes the XML inside a workbook.
const EDIT: &str = r#"
import zipfile
def edit(path, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    assert any(old.encode() in part for part in parts.values()), old
    with zipfile.ZipFile(path, "w") as book:
        for name, part in parts.items():
            book.writestr(name, part.replace(old.encode(), new.encode()))
"#;

/// The errors of the records that are bad, once the others have been delivered.
fn errors(site: &Site) -> Vec<String> {
    site.job(&["on_error = \"dead-letter\"", FROM_FOLDER, TO_FOLDER]);
    site.try_run(&["run", "--once"]);
    site.dead_letters("job").iter().map(|letter| letter["error"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_workbook_gives_long_ids_amounts_with_units_and_nothing_that_is_covered() {
    let site = Site::new();
    let script = r##"
import openpyxl, xlwt
book = openpyxl.Workbook()
for row in [["id", "fee", "time"], [111, 1250, 0.5], ["id", "fee", "time"], [2, 7, 0.25], [3, 99, 0.75]]:
    book.active.append(row)
for cell, shown in {"B2": "#,##0.00 USD", "B4": "0.0 kg", "C2": "mm:ss.0", "C4": "General m", "C5": "[h]:mm"}.items():
    book.active[cell].number_format = shown
book.active.merged_cells.add("B4:B5")
book.save("in/a.xlsx")
edit("in/a.xlsx", "<v>111</v>", "<v>9007199254740993</v>")

book = xlwt.Workbook()
sheet = book.add_sheet("Fees")
for r, row in enumerate([["id", "fee"], [4, 1250], [5, 99]]):
    for c, value in enumerate(row):
        sheet.write(r, c, value, xlwt.easyxf(num_format_str=["0 Stück", "#,##0.00 EUR"][c]))
sheet.merged_ranges.append((1, 2, 1, 1))
book.save("in/b.xls")

cell = '<table:%s office:value-type="float" office:value="%s"/>'
rows = ["<table:table-cell><text:p>id</text:p></table:table-cell><table:table-cell><text:p>fee</text:p></table:table-cell>",
        cell % ("table-cell", 9007199254740995) + cell % ("covered-table-cell", 99)]
with zipfile.ZipFile("in/c.ods", "w") as book:
    book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    book.writestr("content.xml", "<table:table>%s</table:table>" % "".join(f"<table:table-row>{row}</table:table-row>" for row in rows))
"##;
    python(&site, &format!("{EDIT}{script}"));
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.once();
    let records = [
        json!({"id": 9_007_199_254_740_993_u64, "fee": 1250, "time": "12:00:00"}),
        json!({"id": 2, "fee": 7, "time": 0.25}),
        json!({"id": 3, "fee": null, "time": "18:00:00"}),
        json!({"id": 4, "fee": 1250}),
        json!({"id": 5, "fee": null}),
        json!({"id": 9_007_199_254_740_995_u64, "fee": null}),
    ];
    assert_eq!(site.records("out"), records);
}

#[test]
fn a_cell_whose_value_is_not_known_makes_a_bad_record() {
    let site = Site::new();
    let script = r##"
import openpyxl, xlwt
book = openpyxl.Workbook()
for row in [["id", "calculated", "not"], [1, 111, 1], [2, 222, 1], [3, 1, 333], [1234567890123456789, 1, 1], ["Total", 2, 3]]:
    book.active.append(row)
book.save("in/a.xlsx")
for value, result in [(111, 0), (222, 4), (333, 0)]:
    edit("in/a.xlsx", f"<v>{value}</v>", f"<f>A2*2</f><v>{result}</v>")

book = xlwt.Workbook()
sheet = book.add_sheet("Fees")
for r, row in enumerate([["id", "twice"], [4, xlwt.Formula("A2*2")]]):
    for c, value in enumerate(row):
        sheet.write(r, c, value)
book.save("in/b.xls")

rows = ["<table:table-cell><text:p>id</text:p></table:table-cell>", '<table:table-cell table:formula="of:=2*3"/>']
with zipfile.ZipFile("in/c.ods", "w") as book:
    book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    book.writestr("content.xml", "<table:table>%s</table:table>" % "".join(f"<table:table-row>{row}</table:table-row>" for row in rows))
"##;
    python(&site, &format!("{EDIT}{script}"));
    let causes =
        ["formula in column 3", "lost its last digits", "totals", "formula in column 2", "formula in column 1"];
    let errors = errors(&site);
    assert!(
        errors.len() == causes.len() && errors.iter().zip(causes).all(|(it, cause)| it.contains(cause)),
        "{errors:?}"
    );
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn parquet_is_read_with_its_units_and_its_calendar() {
    let site = Site::new();
    python(
        &site,
        r#"
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({
    "laps": pa.array([[1500]], pa.list_(pa.duration("ms"))), "n": [90],
    "s": pa.array([90], pa.duration("s")), "ns": pa.array([-90 * 10**9], pa.duration("ns")),
}), "in/a.parquet")
day = 86_400 * 10**6
old = {"day": pa.array([-719_164, -141_428, 0], pa.date32()), "at": pa.array([0, 0, -719_164 * day], pa.timestamp("us", "UTC"))}
pq.write_table(pa.table(old, metadata={"org.apache.spark.version": "2.4.8"}), "in/b.parquet")
marks = {"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyINT96": "", "org.apache.spark.timeZone": "UTC"}
pq.write_table(pa.table(old, metadata=marks).slice(2), "in/c.parquet", use_deprecated_int96_timestamps=True)
"#,
    );
    let errors = errors(&site);
    assert!(errors.len() == 1 && errors[0].contains("old calendar"), "{errors:?}");
    let records = [
        json!({"laps": ["PT1.5S"], "n": 90, "s": "PT90S", "ns": "PT-90S"}),
        json!({"day": "0001-01-01", "at": "1970-01-01T00:00:00Z"}),
        json!({"day": "1582-10-04", "at": "1970-01-01T00:00:00Z"}),
        json!({"day": "1970-01-01", "at": "0001-01-01T00:00:00"}),
    ];
    assert_eq!(site.records("out"), records);
}

#[test]
fn a_parquet_page_that_fails_its_checksum_gives_no_record() {
    let site = Site::new();
    python(
        &site,
        r#"
import pathlib, pyarrow as pa, pyarrow.parquet as pq
file = pathlib.Path("in/a.parquet")
pq.write_table(pa.table({"v": ["right"]}), file, compression="none", write_page_checksum=True)
file.write_bytes(file.read_bytes().replace(b"right", b"wrong"))
"#,
    );
    site.job(&["[retry]\nattempts = 1", FROM_FOLDER, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("checksum");
    assert_eq!(site.text("out"), "");
}

#[test]
fn parquet_is_written_in_types_that_spark_reads_and_loses_no_digit() {
    let site = Site::new();
    python(
        &site,
        r#"
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({
    "uuid": pa.array([bytes(16)], pa.uuid()), "time": pa.array([10**6], pa.time64("us")),
    "coarse": pa.array([1000], pa.timestamp("ns")), "fine": pa.array([1001], pa.timestamp("ns")),
}), "in/a.parquet")
"#,
    );
    site.job(&[FROM_FOLDER, TO_FOLDER, "format = \"parquet\""]);
    site.once();
    let show = "import glob, pyarrow.parquet as pq\n\
                for column in pq.read_table(glob.glob('out/*.parquet')[0]): print(column.type, column[0])";
    let written = "string 00000000-0000-0000-0000-000000000000\nstring 00:00:01\n\
                   timestamp[us] 1970-01-01 00:00:00.000001\nstring 1970-01-01T00:00:00.000001001\n";
    assert_eq!(python(&site, show), written);
}

#[test]
fn members_are_read_and_chosen_whatever_the_code_page_of_their_names() {
    for (members, ids) in [("", &[1, 2, 3, 4][..]), ("members = [\"予定表*\", \"功.csv\"]", &[1, 2, 3])] {
        let site = Site::new();
        python(
            &site,
            r#"
import pathlib, zipfile
names = ["予定表.csv".encode("cp932"), "予定表".encode("cp932"), "功.csv".encode("big5"), "Müller.csv".encode("cp437")]
with zipfile.ZipFile("in/a.zip", "w") as archive:
    for n, name in enumerate(names, 1):
        archive.writestr("WXYZ"[n - 1] * len(name), f"id\n{n}\n")
file = pathlib.Path("in/a.zip")
for n, name in enumerate(names):
    file.write_bytes(file.read_bytes().replace("WXYZ"[n].encode() * len(name), name))
"#,
        );
        site.job(&[FROM_FOLDER, members, TO_FOLDER]);
        site.once();
        let mut found = site.ids();
        found.sort_unstable();
        assert_eq!(found, ids);
    }
}

#[test]
fn a_hidden_member_with_records_is_read_or_left_out_as_the_job_says() {
    for (members, ids) in [(r#"members = "*""#, &[3][..]), (r#"members = ["*", ".*", "**/.*/**"]"#, &[1, 2, 3])] {
        let site = Site::new();
        python(
            &site,
            r#"
import zipfile
with zipfile.ZipFile("in/a.zip", "w") as archive:
    for n, name in enumerate(["._c.csv", ".a.csv", ".old/b.csv", "c.csv"]):
        archive.writestr(name, f"id\n{n}\n")
"#,
        );
        site.job(&["[retry]\nattempts = 1", FROM_FOLDER, TO_FOLDER]);
        site.try_run(&["run", "--once"]).exits(1).says(members);
        site.job(&[FROM_FOLDER, members, TO_FOLDER]);
        site.once();
        assert_eq!(site.ids(), ids);
    }
}
