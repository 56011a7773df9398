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
