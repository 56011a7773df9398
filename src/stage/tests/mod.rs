mod map_types;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_config::Context;
use tidepoll_format::{Piece, ReadOptions, Reader, Start};

use super::*;

struct Places;

impl Meta for Places {
    fn job(&self) -> &str {
        "job"
    }

    fn origin(&self) -> &str {
        "a.csv"
    }

    fn line(&self, index: usize) -> Option<u64> {
        Some(index as u64 + 2)
    }

    fn starts_record(&self, index: usize) -> bool {
        index > 0
    }

    fn id(&self, index: usize) -> String {
        format!("id{index}")
    }
}

fn build_in(folder: &Path, kind: &str, keys: &str) -> Result<Box<dyn Transform>> {
    let context = Context::in_folder(folder);
    let settings: Box<dyn StageSettings> = match kind {
        "fields" => Box::new(toml::from_str::<fields::settings::Fields>(keys).unwrap()),
        "filter" => Box::new(expression::FilterSettings(toml::from_str(keys).unwrap())),
        "map" => Box::new(expression::MapSettings(toml::from_str(keys).unwrap())),
        _ => Box::new(toml::from_str::<lookup::settings::Lookup>(keys).unwrap()),
    };
    let Stage::Stateless(transform) = settings.build(&context)? else { panic!("{kind} keeps state") };
    Ok(transform)
}

/// One line for each output, then one for each fault, each after the index of its input.
async fn apply(transform: &mut dyn Transform, records: &str) -> Result<Vec<String>> {
    let options = ReadOptions::new(&Default::default(), &Context::in_folder(Path::new("/")))?;
    let mut reader = Reader::open(Box::new(bytes::Bytes::from(records.to_owned())), "a", &options, Start::Beginning)?;
    let Some(Piece::Records { batch, .. }) = reader.next_piece()? else { panic!("no records") };
    let Transformed { batch, inputs, faults, .. } = transform.apply(Arc::new(batch), Arc::new(Places)).await?;
    let inputs = inputs.unwrap_or_else(|| (0..batch.len()).collect());
    assert_eq!(inputs.len(), batch.len());
    let outputs = inputs.iter().zip(batch.records()).map(|(input, record)| format!("{input} {}", record.to_json()));
    Ok(outputs.chain(faults.iter().map(|(input, error)| format!("{input} ! {}", error.message()))).collect())
}

async fn once(kind: &str, keys: &str, records: &str) -> Vec<String> {
    apply(build_in(Path::new("/"), kind, keys).unwrap().as_mut(), records).await.unwrap()
}

const TABLE: &str = "a,b,c\n1,x,\nno,y,z\n";
const DOCUMENTS: &str = r#"[{"a":"1","b":"x","c":""},{"a":"no","b":"y","c":"z"}]"#;

#[tokio::test]
async fn fields_selects_then_casts_then_renames_in_tables_and_documents_alike() {
    for records in [TABLE, DOCUMENTS] {
        assert_eq!(
            once("fields", "select = ['b', 'a']\ncast = { a = 'int' }\nrename = { a = 'b', b = 'a' }", records).await,
            [r#"0 {"a":"x","b":1}"#, r#"1 ! the field "a": the value is not a number"#]
        );
        assert_eq!(once("fields", "drop = ['b', 'gone']", records).await[1], r#"1 {"a":"no","c":"z"}"#);
        assert_eq!(once("fields", "drop = 'B'\ncast = { A = 'int' }", records).await[0], r#"0 {"A":1,"c":""}"#);
        assert!(once("fields", "rename = { a = 'b' }", records).await[0].contains("two fields named \"b\""));
    }
}

#[tokio::test]
async fn a_cast_keeps_the_other_cells_whether_a_spelling_changes_or_a_row_fails() {
    let records = "n,at,note\n1,2026-03-01T10:00:00Z,a\n 02,2026-03-01 10:00:00.50,b\nx,,c\n,1 May 2026,d\n-5,,e\n";
    assert_eq!(
        once("fields", "cast = { n = 'int', at = 'timestamp' }", records).await,
        [
            r#"0 {"n":1,"at":"2026-03-01T10:00:00Z","note":"a"}"#,
            r#"1 {"n":2,"at":"2026-03-01T10:00:00.50","note":"b"}"#,
            r#"3 {"n":null,"at":"2026-05-01T00:00:00","note":"d"}"#,
            r#"4 {"n":-5,"at":null,"note":"e"}"#,
            r#"2 ! the field "n": the value is not a number"#,
        ]
    );
}

#[tokio::test]
async fn one_transform_takes_tables_whose_columns_are_in_different_orders() {
    let mut map = build_in(Path::new("/"), "map", "expr = '{both: (.a + .b), line: $meta.line}'").unwrap();
    for records in ["a,b\nx,y\n", "b,a\ny,x\n", r#"[{"b":"y","a":"x"}]"#, "a,b\nx,y\n"] {
        assert_eq!(apply(map.as_mut(), records).await.unwrap(), [r#"0 {"both":"xy","line":2}"#]);
    }
}

#[tokio::test]
async fn a_table_must_have_the_fields_that_are_named_but_a_document_need_not() {
    assert!(once("fields", "select = ['a', 'd']", TABLE).await[1].starts_with("1 ! `select` names the field \"d\""));
    assert_eq!(once("fields", "select = ['a.b', 'd']", r#"[{"a":{"b":1}},2]"#).await[0], r#"0 {"a.b":1}"#);
}

#[tokio::test]
async fn a_filter_keeps_what_is_true_and_says_which_input_it_was() {
    for records in [TABLE, DOCUMENTS] {
        assert_eq!(once("filter", "expr = '.b == \"y\"'", records).await, [r#"1 {"a":"no","b":"y","c":"z"}"#]);
        assert_eq!(once("filter", "expr = '.a | tonumber > 5'", records).await, ["1 ! cannot use a string as number"]);
    }
}

#[tokio::test]
async fn a_map_gives_any_number_of_records_but_none_of_a_failed_one() {
    let keys = "expr = '.[] | if . == 0 then error(\"zero\") end'";
    assert_eq!(once("map", keys, "[[1,2],[],[3,0],[4]]").await, ["0 1", "0 2", "3 4", "2 ! zero"]);
    assert_eq!(
        once("map", "expr = '$meta'", TABLE).await[1],
        r#"1 {"job":"job","id":"id1","origin":"a.csv","line":3,"header":[],"deleted":false}"#
    );
}

#[tokio::test]
async fn a_file_lookup_adds_the_row_or_null_and_sees_a_new_file() {
    let folder = tempfile::tempdir().unwrap();
    let put = |text: &str| fs::write(folder.path().join("t.csv"), text).unwrap();
    let mut lookup = build_in(folder.path(), "lookup", "file = 't.csv'\nkey = 'k'\non = 'a'\ninto = 'c'").unwrap();
    assert_eq!(lookup.check().await.unwrap_err().class(), Class::NeedsPerson);
    put("k;v\n1;one\n");
    for records in [TABLE, DOCUMENTS] {
        let expected = [r#"0 {"a":"1","b":"x","c":{"k":"1","v":"one"}}"#, r#"1 {"a":"no","b":"y","c":null}"#];
        assert_eq!(apply(lookup.as_mut(), records).await.unwrap(), expected);
    }
    put("k;v\n1;first\n");
    assert_eq!(apply(lookup.as_mut(), r#"{"a":1}"#).await.unwrap(), [r#"0 {"a":1,"c":{"k":"1","v":"first"}}"#]);
    for (text, cause) in
        [("k,v\n1,a\n1,b\n", "line 3: an earlier row"), ("key,v\n1,a\n", "`key`"), ("k,v\n1\n", "1 field")]
    {
        put(text);
        let error = apply(lookup.as_mut(), TABLE).await.unwrap_err();
        assert!(error.class() == Class::NeedsPerson && error.message().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_query_lookup_remembers_rows_but_not_their_absence() {
    let database = tidepoll_servers::Database::postgres();
    database.sql("create table t(k int, v text); insert into t values (1, 'one')");
    let keys = format!("url = '{}'\nquery = 'select v from t where k = :key'\non = 'a'\ninto = 'r'", database.url);
    let mut lookup = build_in(Path::new("/"), "lookup", &keys).unwrap();
    let before = apply(lookup.as_mut(), "a\n1\nx\n2\n").await.unwrap();
    assert_eq!(before[..2], [r#"0 {"a":"1","r":{"v":"one"}}"#, r#"2 {"a":"2","r":null}"#]);
    assert!(before[2].starts_with("1 ! "));
    database.sql("update t set v = 'changed'; insert into t values (2, 'two')");
    let after = apply(lookup.as_mut(), "a\n1\n2\n").await.unwrap();
    assert_eq!(after, [r#"0 {"a":"1","r":{"v":"one"}}"#, r#"1 {"a":"2","r":{"v":"two"}}"#]);
}

#[test]
fn senseless_settings_are_refused() {
    for (kind, keys, key) in [
        ("fields", "", "type"),
        ("fields", "select = 'a'\ndrop = 'b'", "drop"),
        ("fields", "select = 'a'\ncast = { b = 'int' }", "cast"),
        ("fields", "cast = { b = 'integer!' }", "cast.b"),
        ("fields", "rename = { a = 'c', b = 'c' }", "rename"),
        ("map", "expr = '{a'", "expr"),
        ("lookup", "on = 'a'\ninto = 'b'\nfile = 'f'", "file"),
        ("lookup", "on = 'a'\ninto = 'b'\nfile = 'f'\nkey = 'k'\nquery = 'q'", "query"),
    ] {
        assert_eq!(build_in(Path::new("/"), kind, keys).err().unwrap().key(), Some(key), "{keys}");
    }
}
