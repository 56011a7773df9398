use super::*;

const EXPECT: &str = "csv.expect_columns = ['id', 'Größe']";

#[test]
fn a_header_may_have_any_order_and_case_and_its_records_get_the_agreed_names() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "watermark = 'name'", EXPECT, TO_FOLDER]);
    site.put("in/1.csv", "GRÖSSE;ID\r\n5;1\r\nGRÖSSE;ID\r\n5;2\r\n");
    site.put("in/2.csv", "Sizes\n id , größe ,\n3,5,\n");
    site.put("in/3.csv", "id,größe\n");
    site.once();
    let records = site.records("out");
    assert_eq!(ids(&records), [1, 2, 3]);
    assert!(records.iter().all(|record| record["Größe"] == "5" && record.as_object().unwrap().len() == 2));
}

#[test]
fn any_other_header_makes_the_file_unreadable() {
    for (content, cause) in [
        ("id,size,colour\n1,5,red\n", r#"differs from `expect_columns`: missing "Größe"; new "size", "colour""#),
        ("id,größe,ID\n1,5,1\n", r#"differs from `expect_columns`: new "ID""#),
        ("id,größe,\n1,5,x\n", r#"differs from `expect_columns`: new "column_3""#),
        ("id\n", r#"differs from `expect_columns`: missing "Größe""#),
        ("id,size\n1,5\nid,größe\n2,5\n", r#"missing "Größe"; new "size""#),
        ("1,secret\n2,secret\n", r#"no header with `expect_columns`: missing "id", "Größe""#),
        ("", r#"no header with `expect_columns`: missing "id", "Größe""#),
    ] {
        let site = Site::new();
        site.job(&[KEEP_GOING, FROM_FOLDER, EXPECT, "failed_to = 'failed'", TO_FOLDER]);
        site.put("in/a.csv", content);
        site.once();
        let letters = site.dead_letters("job");
        assert!(letters.len() == 1 && letters[0]["error"].as_str().unwrap().ends_with(cause), "{letters:?}");
        assert_eq!((site.files("out").len(), site.files("in/failed").len()), (0, 1));
    }
}

#[test]
fn a_workbook_is_held_to_its_columns_and_its_cells_to_a_schema() {
    let site = site_with(r#"{"required": ["Größe"], "properties": {"Größe": {"type": "string", "maxLength": 2}}}"#);
    site.job(&[KEEP_GOING, FROM_FOLDER, "watermark = 'name'", EXPECT, VALIDATE, TO_FOLDER]);
    crate::formats::python(
        &site,
        r#"
import openpyxl
for name, header in [("a", ["größe", "Id"]), ("b", ["size", "Id"])]:
    book = openpyxl.Workbook()
    for row in [header, *([123 if id == 2 else 42, id] for id in range(1, 121))]:
        book.active.append(row)
    book.active["D120"] = "a note"
    book.save(f"in/{name}.xlsx")
"#,
    );
    site.once();
    assert!(site.ids().into_iter().eq((1..=120).filter(|id| ![2, 119].contains(id))));
    let causes = ["Größe is longer than 2", "column 4 has a value", r#"missing "Größe"; new "size""#];
    let letters = site.dead_letters("job");
    let has_cause = |(letter, cause): (&serde_json::Value, &str)| letter["error"].as_str().unwrap().contains(cause);
    assert!(letters.len() == 3 && letters.iter().zip(causes).all(has_cause), "{letters:?}");
}

#[test]
fn a_value_far_down_in_a_column_without_a_name_is_a_bad_record() {
    let site = Site::new();
    site.job(&[KEEP_GOING, FROM_FOLDER, EXPECT, TO_FOLDER]);
    let row = |id| format!("{id},5,{}\n", if id == 19_999 { "a note" } else { "" });
    site.put("in/a.csv", "ID,GRÖSSE,\n".to_owned() + &(1..=20_000).map(row).collect::<String>());
    site.once();
    let (records, letters) = (site.records("out"), site.dead_letters("job"));
    assert_eq!((records.len(), &records[19_998]), (19_999, &serde_json::json!({"id": "20000", "Größe": "5"})));
    assert!(letters.len() == 1 && letters[0]["error"].as_str().unwrap().contains("column 3 has a value"));
}

#[test]
fn a_file_of_another_format_does_not_get_past_the_columns() {
    let site = Site::new();
    site.job(&[KEEP_GOING, FROM_FOLDER, EXPECT, TO_FOLDER]);
    site.put("in/a.csv", r#"{"error": "the export failed"}"#);
    site.put("in/b.xml", "<all><one><id>1</id></one></all>");
    crate::formats::python(
        &site,
        "import pyarrow, pyarrow.parquet\npyarrow.parquet.write_table(pyarrow.table({'id': [1]}), 'in/c.parquet')",
    );
    site.once();
    let letters = site.dead_letters("job");
    assert_eq!((site.files("out").len(), letters.len()), (0, 3));
    assert!(letters.iter().all(|letter| letter["error"].as_str().unwrap().contains("needs a header")), "{letters:?}");
}
