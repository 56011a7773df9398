use ::parquet::file::metadata::ParquetMetaDataReader;
use proptest::prelude::*;
use tidepoll_record::{Cell, DataType, Schema, TableBuilder};

use super::*;
use crate::parquet::{ParquetWriter, SinkColumns};

/// One file of a sink.
struct File {
    columns: SinkColumns,
    writer: ParquetWriter,
    bytes: Vec<u8>,
}

impl File {
    fn new(compression: Compression) -> Self {
        let writer = ParquetWriter::new(compression, Default::default());
        Self { columns: SinkColumns::default(), writer, bytes: Vec::new() }
    }

    fn write(&mut self, batch: Batch) -> Result<Encoded> {
        let records = 0..batch.len();
        let admitted = self.columns.admit(&Arc::new(batch), records)?;
        let columns = self.columns.file_columns();
        let encoded = self.writer.encode(&columns, &admitted.rows, 0..admitted.count, None, &mut self.bytes)?;
        Ok(Encoded { stop: encoded.stop.or(admitted.stop), ..encoded })
    }

    fn end_row_group(&mut self) {
        self.writer.end_row_group(&mut self.bytes).unwrap();
        self.columns.note_written();
    }

    fn finish(mut self) -> Vec<u8> {
        self.writer.finish(&mut self.bytes).unwrap();
        self.bytes
    }
}

fn packed(batch: Batch, compression: Compression) -> Vec<u8> {
    let (mut file, count) = (File::new(compression), batch.len());
    assert_eq!(file.write(batch).unwrap().taken, count);
    file.finish()
}

pub fn parquet(records: &[impl AsRef<str>]) -> Vec<u8> {
    packed(documents(records), Compression::Zstd)
}

fn column(data: DataType, cells: &[Cell<'_>]) -> Batch {
    let mut rows = TableBuilder::new(Schema::typed(vec!["v".into()], vec![Some(data.into())], None));
    for cell in cells {
        rows.push(cell);
        rows.end_record();
    }
    rows.finish()
}

#[test]
fn each_declared_type_reads_back_the_same_and_refuses_what_it_would_change() {
    for (data, good, bad) in [
        (DataType::Integer { bits: 64, is_unsigned: true }, Cell::Number("18446744073709551615"), "-1"),
        (DataType::Integer { bits: 16, is_unsigned: false }, Cell::Number("-32768"), "32768"),
        (DataType::Decimal(Some((5, 2))), Cell::Number("-0.05"), "1.005"),
        (DataType::Decimal(Some((30, 3))), Cell::Number("-12345678901234567890.123"), "NaN"),
        (DataType::Float { bits: 32 }, Cell::text("NaN"), "six"),
        (DataType::Date, Cell::text("1969-12-31"), "0000-00-00"),
        (DataType::Timestamp { digits: 6 }, Cell::text("1969-12-31T23:59:59.123456"), "infinity"),
        (DataType::Timestamp { digits: 6 }, Cell::text("2026-03-01T08:00:00"), "2026-03-01T08:00:00Z"),
        (DataType::Zoned { digits: 6 }, Cell::text("2026-03-01T08:00:00.856665Z"), "2026-03-01T08:00:00.0000001Z"),
        (DataType::BYTES, Cell::text("AP8="), "*"),
    ] {
        let (batch, mut file) = (column(data, &[good, Cell::Null, Cell::text(bad)]), File::new(Compression::Zstd));
        let encoded = file.write(batch.clone()).unwrap();
        let Encoded { taken: 2, stop: Some(Stop::Rejected(error)) } = encoded else { panic!("{bad} was taken") };
        assert!(!error.message().contains(bad), "{error}");
        assert_eq!(read("a", file.finish()).records(), [batch.record(0).to_json(), r#"{"v":null}"#.into()]);
    }
}

#[test]
fn a_value_of_another_type_blocks_and_names_the_cast_that_takes_it() {
    for (first, later, cast) in [
        ("1", "1.5", "decimal"),
        ("1", "12345678901234567890", "decimal"),
        ("1", r#""7""#, "int"),
        ("1", r#""seven""#, "text"),
        ("1.5", "0.12345678901234567891", "decimal"),
        ("1.5", r#""2.5""#, "decimal"),
        ("true", "1", "text"),
        ("1", "[1]", "text"),
    ] {
        let (mut file, record) = (File::new(Compression::Zstd), |value| documents(&[format!(r#"{{"a":{value}}}"#)]));
        file.write(record(first)).unwrap();
        let Err(error) = file.write(record(later)) else { panic!("{later} was taken") };
        assert_eq!(error.class(), Class::NeedsPerson);
        assert!(error.help().unwrap().contains(&format!("\"a\" = \"{cast}\"")), "{later}: {error}");
    }
}

#[test]
fn columns_can_be_added_and_get_their_types_until_a_row_group_is_written() {
    let mut file = File::new(Compression::Zstd);
    file.write(documents(&vec![r#"{"a":1,"n":null}"#; 40_000])).unwrap();
    file.write(documents(&["{}", r#"{"n":2,"b":true,"a":3.0}"#])).unwrap();
    file.end_row_group();
    let encoded = file.write(documents(&[r#"{"c":1}"#])).unwrap();
    assert!(matches!(encoded, Encoded { taken: 0, stop: Some(Stop::FileFull) }));
    let last = [r#"{"a":1,"n":null,"b":null}"#, r#"{"a":null,"n":null,"b":null}"#, r#"{"a":3,"n":2,"b":true}"#];
    assert_eq!(read("a", file.finish()).records()[39_999..], last);
}

#[test]
fn only_a_column_with_repeats_has_a_dictionary_and_all_have_bounds() {
    let records: Vec<_> = (1000..4000).map(|n| format!(r#"{{"id":"{n}","kind":"k{}"}}"#, n % 3)).collect();
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(parquet(&records))).unwrap();
    let columns = metadata.row_group(0).columns().iter().map(|column| {
        let bounds = column.statistics().unwrap();
        (column.dictionary_page_offset().is_some(), bounds.min_bytes_opt().unwrap(), bounds.max_bytes_opt().unwrap())
    });
    assert!(columns.eq([(false, &b"1000"[..], &b"3999"[..]), (true, b"k0", b"k2")]));
}

#[test]
fn it_resumes_in_any_row_group_but_not_in_another_file() {
    let mut file = File::new(Compression::Zstd);
    for group in 0..3 {
        let records: Vec<String> = (0..9).map(|n| format!(r#"{{"id":{}}}"#, group * 9 + n)).collect();
        file.write(documents(&records)).unwrap();
        file.end_row_group();
    }
    let bytes = file.finish();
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
        let outcome = read("a", packed(documents(&records), compress));
        let parsed = |json: &str| json.parse::<serde_json::Value>().unwrap();
        prop_assert!(outcome.records().into_iter().map(parsed).eq(records.iter().map(|json| parsed(json))));
    }

    #[test]
    fn a_double_is_spelled_with_its_fewest_digits(parts in prop::collection::vec((any::<i64>(), 0..60, 0..9), 200)) {
        let texts = parts.iter().map(|(digits, shift, scale)| ((digits >> shift) as f64 / 10_f64.powi(*scale)).to_string());
        let texts: Vec<String> = texts.collect();
        let cells: Vec<_> = texts.iter().map(|text| Cell::Number(text)).collect();
        let outcome = read("a", packed(column(DataType::Float { bits: 64 }, &cells), Compression::Snappy));
        let wanted: Vec<_> = texts.iter().map(|text| format!("{{\"v\":{text}}}")).collect();
        prop_assert_eq!(outcome.records(), wanted);
    }
}
