//! Workbooks, Parquet and archives, as other programs write and read them.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Runs a script in the site's folder, and gives what it printed.
fn python(site: &Site, script: &str) -> String {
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
