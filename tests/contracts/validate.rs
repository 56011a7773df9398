use super::*;

/// Runs one file through `schema`. Gives the ids that passed, and the line and faults of each reject.
fn verdicts(schema: &str, name: &str, content: &str) -> (Vec<i64>, Vec<String>) {
    let site = site_with(schema);
    site.job(&[KEEP_GOING, FROM_FOLDER, VALIDATE, TO_FOLDER]);
    site.put(format!("in/{name}"), content);
    site.once();
    (site.ids(), faults(&site))
}

fn faults(site: &Site) -> Vec<String> {
    let fault = |letter: &serde_json::Value| {
        let error = letter["error"].as_str().unwrap();
        format!("{}: {}", letter["line"], error.trim_start_matches("the record does not fit its schema: "))
    };
    site.dead_letters("job").iter().map(fault).collect()
}

#[test]
fn a_reject_names_every_field_at_fault_and_no_value() {
    let schema = r#"{"required": ["id", "mail"], "additionalProperties": false, "properties": {"id": {}, "mail": {},
        "age": {"minimum": 18}, "land": {"enum": ["DE", "FR"]},
        "items": {"items": {"required": ["sku"], "properties": {"n": {"type": "integer"}}}}}}"#;
    let bad = r#"{"id": 2, "age": 7, "land": "secret", "items": [{"sku": 1}, {"n": "5"}], "extra": 1, "id": 2}"#;
    let (ids, faults) = verdicts(schema, "a.jsonl", &format!("{{\"id\": 1, \"mail\": \"\"}}\n{bad}\n"));
    assert_eq!((ids, faults.len()), (vec![1], 1));
    let mut named: Vec<&str> = faults[0].strip_prefix("2: ").unwrap().split("; ").collect();
    named.sort_unstable();
    let expected = [
        "age is less than the minimum of 18",
        "extra is not allowed",
        "items.1.n is not of type \"integer\"",
        "items.1.sku is required, and has no value",
        "land is not one of [\"DE\",\"FR\"]",
        "mail is required, and has no value",
    ];
    assert_eq!(named, expected);
}

#[test]
fn a_cell_is_what_it_spells_where_the_schema_asks_for_that() {
    // Each schema of the column `v`, the cells that pass, and those that do not.
    let cases: [(&str, &[&str], &[&str]); 13] = [
        (
            r#"{"type": "integer"}"#,
            &["5", "-5", " +007 ", "5.0", "", "123456789012345678901"],
            &["5.5", "x", "1,000", "1.23457E+15"],
        ),
        (
            r#"{"type": "number", "multipleOf": 0.01}"#,
            &["19.99", "0.07", "1e2", "1.2E+15", ".5"],
            &["0.001", "1,5", "NaN", "$5"],
        ),
        (r#"{"maximum": 0.3}"#, &["0.3", "0.30", ""], &["0.30000000000000000001", "none", "1e400"]),
        (r#"{"maximum": 9007199254740992}"#, &["9007199254740992"], &["9007199254740993"]),
        (r#"{"type": "boolean"}"#, &["true", "FALSE", "Yes", "0"], &["maybe", "2"]),
        (r#"{"type": "string", "pattern": "^0[0-9]{2}$"}"#, &["007", "  "], &["7", "123"]),
        (r#"{"enum": [1, 2, "none"]}"#, &["1", "2.0", "none"], &["3", "None"]),
        (r#"{"anyOf": [{"type": "integer", "minimum": 1}, {"const": "n/a"}]}"#, &["3", "n/a"], &["0", "x"]),
        (r##"{"$ref": "#/$defs/count"}"##, &["3"], &["-1", "x"]),
        (r#"{"type": "integer", "format": "int32"}"#, &["3"], &["x"]),
        (r#"{"format": "date"}"#, &["2026-02-28", ""], &["2026-02-30", "1.3.2026"]),
        (r#"{"format": "email"}"#, &["a@example.com"], &["a.example.com"]),
        (r#"{"not": {"const": 0}}"#, &["1", "x"], &["0", "0.0"]),
    ];
    for (own, good, bad) in cases {
        let schema =
            format!(r#"{{"properties": {{"v": {own}}}, "$defs": {{"count": {{"type": "integer", "minimum": 0}}}}}}"#);
        let cells = good.iter().chain(bad).enumerate().map(|(id, cell)| format!("{id},\"{cell}\"\n"));
        let site = site_with(&schema);
        site.job(&[KEEP_GOING, FROM_FOLDER, "csv.header = true", VALIDATE, TO_FOLDER]);
        site.put("in/a.csv", format!("id,v\n{}", cells.collect::<String>()));
        site.once();
        let (passed, faults) = (site.records("out"), faults(&site));
        assert_eq!(passed.iter().map(|record| record["v"].as_str().unwrap()).collect::<Vec<_>>(), good, "{own}");
        assert!(faults.len() == bad.len() && faults.iter().all(|fault| fault.contains(": v ")), "{own}: {faults:?}");
    }
}

#[test]
fn an_empty_cell_is_missing_unless_the_schema_has_a_place_for_it() {
    let schema = r#"{"required": ["name", "left", "kind"], "properties": {"name": {"type": "string"},
        "left": {"type": ["integer", "null"]}, "kind": {"enum": ["", "a"]}, "age": {"type": "integer"}}}"#;
    let content = "id,name,left,kind,age\n1,x,,,\n2,,1,a,5\n";
    let expected = (vec![1], vec!["3: name is required, and has no value".to_owned()]);
    assert_eq!(verdicts(schema, "a.csv", content), expected);

    let site = site_with(schema);
    let cast = "[[transform]]\ntype = 'fields'\ncast = { id = 'int', left = 'int', age = 'int' }";
    site.job(&[KEEP_GOING, FROM_FOLDER, cast, VALIDATE, TO_FOLDER]);
    site.put("in/a.csv", content);
    site.once();
    assert_eq!((site.ids(), faults(&site)), expected);
}

#[test]
fn a_column_in_another_case_does_not_go_unchecked() {
    let (ids, faults) = verdicts(r#"{"properties": {"age": {"minimum": 18}}}"#, "a.csv", "id,Age\n1,7\n");
    assert_eq!((ids, faults), (vec![], vec!["2: Age is spelled age in the schema".to_owned()]));

    let schema = r#"{"properties": {"of": {"properties": {"age": {"minimum": 18}}}}}"#;
    let content = "<all><r><id>1</id><of><Age>7</Age></of></r><r><id>2</id><of><Age/><age>20</age></of></r></all>";
    assert_eq!(verdicts(schema, "a.xml", content), (vec![2], vec!["1: of.Age is spelled age in the schema".into()]));
    assert_eq!(verdicts(schema, "a.jsonl", r#"{"id": 1, "of": {"Age": 7}}"#), (vec![1], vec![]));
}

#[test]
fn json_is_taken_as_it_is() {
    let schema = r#"{"required": ["id"], "properties": {"v": {"type": "integer"}}}"#;
    let (ids, faults) =
        verdicts(schema, "a.jsonl", "{\"id\":1,\"v\":5}\n{\"id\":2,\"v\":\"5\"}\n{\"id\":3,\"v\":null}\n");
    assert_eq!(ids, [1]);
    assert_eq!(faults, ["2: v is not of type \"integer\"", "3: v is not of type \"integer\""]);
}

#[test]
fn untyped_text_is_followed_into_elements_conditions_and_a_schema_that_refers_to_itself() {
    let schema = r##"{"$id": "https://example.com/part", "properties": {"n": {"minimum": 1}, "part": {"$ref": "#"}},
        "if": {"required": ["n"], "properties": {"n": {"const": 9}}}, "then": {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}}"##;
    let records = ["<id>1</id><part><part><n>2</n></part></part>", "<part><part><n>x</n></part></part>", "<n>9</n>"];
    let content = records.map(|record| format!("<r>{record}</r>\n")).concat();
    let (ids, faults) = verdicts(schema, "a.xml", &format!("<all>{content}</all>"));
    let choices = "(a is required, and has no value | b is required, and has no value)";
    assert_eq!(ids, [1]);
    assert_eq!(
        faults,
        ["2: part.part.n is not a number", &format!("3: the record fits none of its choices {choices}")]
    );
}

#[test]
fn a_schema_that_cannot_be_used_is_refused_and_none_is_fetched() {
    let (site, server) = (Site::new(), Receiver::start());
    site.job(&[FROM_FOLDER, VALIDATE, TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("row.json");
    site.put("outside.json", "{}");
    let remote = format!(r#"{{"$ref": "{}/row.json"}}"#, server.url);
    for (schema, cause) in [
        ("{\n\"type\": ", "line 2"),
        (r#"{"properties": {"id": {"type": "int"}}}"#, "/properties/id/type"),
        (r#"{"properties": {"at": {"format": "datetime"}}}"#, "did you mean \"date-time\""),
        (r#"{"requird": ["id"]}"#, "did you mean \"required\""),
        (r#"{"items": {"max_length": 5}}"#, "did you mean \"maxLength\""),
        (r#"{"$schema": "http://json-schema.org/draft-04/schema#", "items": {"const": 5}}"#, "name a later one"),
        (r#"{"fields": [{"name": "id", "type": "integer"}]}"#, "checks nothing"),
        (r#"{"$schema": "mine"}"#, "no draft"),
        (r#"{"$ref": "../outside.json"}"#, "no schema is fetched"),
        (&remote, "no schema is fetched"),
    ] {
        site.put("contracts/row.json", schema);
        site.try_run(&["check"]).exits(2).says(cause);
    }
    assert!(server.requests().is_empty());

    // Notes, the names of fields, and the keywords of a file with a later draft are no slips.
    site.put(
        "contracts/new.json",
        r#"{"$schema": "https://json-schema.org/draft/2020-12/schema", "prefixItems": [{}]}"#,
    );
    let schema = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "note": 1, "dtype": 1, "x-type": 1,
        "example": {"requird": 1}, "nullable": true, "properties": {"types": {"$ref": "new.json"}}}"#;
    site.put("contracts/row.json", schema);
    site.run(&["check"]);
}

#[test]
fn a_running_job_follows_its_schema_and_the_files_that_it_refers_to() {
    let site = site_with("\u{feff}{\"properties\": {\"id\": {\"$ref\": \"parts/id.json\"}}}");
    site.put("contracts/parts/id.json", r#"{"type": "integer", "maximum": 1}"#);
    site.job(&["schedule = 'manual'", KEEP_GOING, FROM_FOLDER, VALIDATE, TO_FOLDER]);
    site.put("in/a.csv", csv(1..=2));
    let _daemon = site.daemon();
    site.run(&["trigger", "job", "--wait"]);
    assert_eq!(site.ids(), [1]);
    site.put("contracts/parts/id.json", "{");
    site.put("in/b.csv", csv(3..=3));
    site.try_run(&["trigger", "job", "--wait"]).exits(1).says("id.json is not JSON");
    site.put("contracts/parts/id.json", r#"{"type": "integer"}"#);
    site.run(&["dead-letters", "replay", "job"]);
    site.run(&["trigger", "job", "--wait"]);
    // The blocked job may have tried again before the replay.
    let mut ids = site.ids();
    ids.sort_unstable();
    assert_eq!((ids, site.dead_letters("job").len()), (vec![1, 2, 3], 0));
}

#[test]
fn a_null_is_missing_and_a_delete_passes() {
    let (site, database) = (site_with(NEEDS_NAME), Database::postgres());
    database.sql("create table t (id int primary key, name text); insert into t values (1, 'a'), (2, null), (3, '')");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\ncompare = true", database.url);
    site.job(&[KEEP_GOING, &source, VALIDATE, TO_FOLDER]);
    site.once();
    database.sql("delete from t where id = 1");
    site.run(&["trigger", "job"]);
    assert_eq!((site.ids(), faults(&site)), (vec![1, 3, 1], vec!["null: name is required, and has no value".into()]));
}
