use proptest::prelude::*;
use tidepoll_record::{Cell, DataType, Schema, TableBuilder};

use super::*;
use crate::parquet::ParquetWriter;

pub fn parquet(records: &[impl AsRef<str>]) -> Vec<u8> {
    packed(records, Compression::Zstd)
}

fn packed(records: &[impl AsRef<str>], compression: Compression) -> Vec<u8> {
    let (mut writer, mut out) = (ParquetWriter::new(compression), Vec::new());
    writer.encode(&documents(records), 0..records.len(), None, &mut out).unwrap();
    writer.finish(&mut out).unwrap();
    out
}

fn column(data: DataType, cells: &[Cell<'_>]) -> Batch {
    let mut rows = TableBuilder::new(Schema::typed(vec!["v".into()], vec![Some(data.into())], None));
    for cell in cells {
        rows.push(cell);
        rows.end_record();
    }
    rows.finish()
}

fn encoder() -> ParquetWriter {
    ParquetWriter::new(Compression::Zstd)
}

#[test]
fn each_declared_type_reads_back_the_same_and_refuses_what_it_would_change() {
    for (data, good, bad) in [
        (DataType::Integer { bits: 64, is_unsigned: true }, Cell::Number("18446744073709551615"), "-1"),
        (DataType::Integer { bits: 16, is_unsigned: false }, Cell::Number("-32768"), "32768"),
        (DataType::Decimal(Some((5, 2))), Cell::Number("-0.05"), "1.005"),
        (DataType::Decimal(Some((30, 3))), Cell::Number("-12345678901234567890.123"), "NaN"),
        (DataType::Float { bits: 32 }, Cell::text("NaN"), "x"),
        (DataType::Date, Cell::text("1969-12-31"), "0000-00-00"),
        (DataType::Timestamp { digits: 6 }, Cell::text("1969-12-31T23:59:59.123456"), "infinity"),
        (DataType::Zoned { digits: 6 }, Cell::text("2026-03-01T08:00:00.856665Z"), "2026-03-01T08:00:00.0000001Z"),
        (DataType::BYTES, Cell::text("AP8="), "*"),
    ] {
        let (batch, mut encoder, mut out) = (column(data, &[good, Cell::Null, Cell::text(bad)]), encoder(), Vec::new());
        let encoded = encoder.encode(&batch, 0..3, None, &mut out).unwrap();
        let Encoded { taken: 2, stop: Some(Stop::Rejected(error)) } = encoded else { panic!("{bad} was taken") };
        assert!(!error.message().contains(bad), "{error}");
        encoder.finish(&mut out).unwrap();
        assert_eq!(read("a", out).records(), [batch.record(0).to_json(), r#"{"v":null}"#.into()]);
    }
}

#[test]
fn a_record_that_needs_other_columns_ends_the_file() {
    for other in [r#"{"a":1.5}"#, r#"{"a":"1"}"#, r#"{"a":1,"b":2}"#, r#"{"a":1,"n":2}"#] {
        let (mut encoder, mut out) = (encoder(), Vec::new());
        encoder.encode(&documents(&[r#"{"a":1,"n":null}"#]), 0..1, None, &mut out).unwrap();
        let encoded = encoder.encode(&documents(&["{}", other]), 0..2, None, &mut out).unwrap();
        assert!(matches!(encoded, Encoded { taken: 1, stop: Some(Stop::FileFull) }), "{other}");
        encoder.finish(&mut out).unwrap();
        assert_eq!(read("a", out).records(), [r#"{"a":1,"n":null}"#, r#"{"a":null,"n":null}"#]);
    }
}

#[test]
fn it_resumes_in_any_row_group_but_not_in_another_file() {
    let (mut encoder, mut bytes) = (encoder(), Vec::new());
    for group in 0..3 {
        let records: Vec<String> = (0..9).map(|n| format!(r#"{{"id":{}}}"#, group * 9 + n)).collect();
        encoder.encode(&documents(&records), 0..9, None, &mut bytes).unwrap();
        encoder.flush(&mut bytes).unwrap();
    }
    encoder.finish(&mut bytes).unwrap();
    resumes_anywhere("a.parquet", &bytes, &ReadFormat::default());
    let start = resume(&read("a", parquet(&[r#"{"id":1}"#])).bookmarks[0], false);
    drain(Reader::open(input(parquet(&[r#"{"id":2}"#])), "a", &options(&ReadFormat::default()), start))
        .is(&[(1, r#"{"id":2}"#)]);
    read("a", &bytes[..bytes.len() - 1]).fails_with("cut short");
}

#[test]
fn a_row_past_the_size_limit_costs_only_itself() {
    let bytes = parquet(&[300, 300, 5000, 300, 300].map(|length| format!(r#"{{"v":"{}"}}"#, "x".repeat(length))));
    let outcome = drain(Reader::open(input(bytes), "a", &limited(&ReadFormat::default(), 1000), Start::Beginning));
    outcome.is(&[(1, "{"), (2, "{"), (3, "! …: the record is larger"), (4, "{"), (5, "{")]);
}

proptest! {
    #![proptest_config(properties::seeded(100))]

    #[test]
    fn json_reads_back_the_same(
        rows in prop::collection::vec(any::<(Option<i64>, Option<bool>, Option<String>, i32, Option<Vec<u8>>)>(), 1..40),
        compress in prop::sample::select(&[Compression::Zstd, Compression::Gzip, Compression::Snappy][..]),
    ) {
        let record = |(int, truth, text, cents, list): &(_, _, _, i32, _)| {
            let double: serde_json::Value = format!("{}.25", cents).parse().unwrap();
            serde_json::json!({ "int": int, "truth": truth, "text": text, "double": double, "list": list }).to_string()
        };
        let records: Vec<String> = rows.iter().map(record).collect();
        let outcome = read("a", packed(&records, compress));
        let parsed = |json: &str| json.parse::<serde_json::Value>().unwrap();
        prop_assert!(outcome.records().into_iter().map(parsed).eq(records.iter().map(|json| parsed(json))));
    }
}
