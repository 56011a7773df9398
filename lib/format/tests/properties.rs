use std::io::{self, Read};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidepoll_record::{Cell, Schema, TableBuilder};

use super::*;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

fn pieces(choices: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(choices), 0..most).prop_map(|pieces| pieces.concat())
}

fn cell() -> impl Strategy<Value = String> {
    const AWKWARD: &[&str] = &[
        "a",
        "1",
        " ",
        ",",
        ";",
        "\"",
        "'",
        "\n",
        "\r",
        "\t",
        "é",
        "😀",
        "<",
        "&",
        "]]>",
        "\\",
        "=",
        "_x0020_",
        "0123456789abcdef",
    ];
    pieces(AWKWARD, 6)
}

fn table() -> impl Strategy<Value = Batch> {
    (1..4_usize, prop::collection::vec(cell(), 3..30)).prop_map(|(width, cells)| {
        let mut rows = TableBuilder::new(Schema::new((0..width).map(|column| format!("field {column}")).collect()));
        for row in cells.chunks_exact(width) {
            row.iter().for_each(|text| rows.push(&Cell::text(text)));
            rows.end_record();
        }
        rows.finish()
    })
}

fn any_format() -> impl Strategy<Value = WriteFormat> {
    prop::sample::select(&[OutputFormat::Csv, OutputFormat::Json, OutputFormat::Jsonl, OutputFormat::Xml][..]).prop_map(
        |format| {
            let keys = if format == OutputFormat::Csv { "escape_formulas = false" } else { "" };
            WriteFormat { csv: toml::from_str(keys).unwrap(), ..written_as(format) }
        },
    )
}

fn name(format: &WriteFormat) -> String {
    format!("a.{}", WriteOptions::new(format).unwrap().extension())
}

fn stored(text: Vec<u8>, way: usize) -> Vec<u8> {
    let marked = format!("\u{feff}{}", str::from_utf8(&text).unwrap());
    match way {
        0 => text,
        1 => marked.into_bytes(),
        2 => utf16(&marked),
        3 => windows_1252(&marked[3..]),
        _ => gzip(text),
    }
}

/// Gives its bytes in reads of these sizes, in turn.
#[derive(Clone)]
struct Trickle(io::Cursor<Vec<u8>>, Vec<usize>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.rotate_left(1);
        let length = self.1[0].min(buffer.len());
        self.0.read(&mut buffer[..length])
    }
}

impl Input for Trickle {
    fn open_at(&mut self, _: u64) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.clone()))
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn what_is_written_reads_back_the_same(batch in table(), mut format in any_format(), packing in 0..6_usize) {
        format.compress = [Compression::Gzip, Compression::Zstd].get(packing).copied();
        let expected: Vec<String> = batch.records().map(|record| record.to_json()).collect();
        let bytes = write(&batch, &format);
        prop_assert_eq!(&bytes, &write(&documents(&expected), &format));
        // One column that holds other delimiters is the one table that detection may ask about.
        let is_column = format.format == Some(OutputFormat::Csv) && batch.schema().unwrap().names().len() == 1;
        let outcome = read_with(&name(&format), bytes, &csv_with(if is_column { "delimiter = ','" } else { "" }));
        prop_assert_eq!(outcome.records(), expected);
    }

    #[test]
    fn other_parsers_agree_with_what_is_written(batch in table()) {
        let rows: Vec<Vec<String>> = batch.records()
            .map(|record| record.fields().unwrap().iter().map(|(_, cell)| cell.as_text().unwrap().to_owned()).collect())
            .collect();
        let format = WriteFormat { csv: toml::from_str("escape_formulas = false").unwrap(), ..written_as(OutputFormat::Csv) };
        let bytes = write(&batch, &format);
        let from_csv: Vec<Vec<String>> = ::csv::Reader::from_reader(&bytes[..]).deserialize().map(Result::unwrap).collect();
        prop_assert_eq!(&from_csv, &rows);
        let objects: Vec<std::collections::BTreeMap<String, String>> =
            serde_json::from_slice(&write(&batch, &written_as(OutputFormat::Json))).unwrap();
        prop_assert_eq!(objects.into_iter().map(|object| object.into_values().collect()).collect::<Vec<Vec<_>>>(), rows);
    }

    #[test]
    fn any_field_name_survives_xml(name in pieces(&["a", "_", "x", "_x", "0020", " ", "1", ":", "@", "é", "😀", "xmlns"], 5)) {
        let record = serde_json::json!({ name: "v" }).to_string();
        let outcome = read("a.xml", write(&documents(&[&record]), &written_as(OutputFormat::Xml)));
        prop_assert_eq!(outcome.records(), [record]);
    }

    #[test]
    fn any_split_into_reads_gives_the_same_records(
        batch in table(), format in any_format(), way in 0..5_usize, sizes in prop::collection::vec(1..40_usize, 1..5),
    ) {
        let (name, text) = (name(&format), write(&batch, &format));
        let bytes = stored(text.clone(), way);
        let trickle = Box::new(Trickle(io::Cursor::new(bytes.clone()), sizes.clone()));
        let split = drain(Reader::open(trickle, &name, &options(&ReadFormat::default()), Start::Beginning));
        prop_assert_eq!(split.items, read(&name, bytes).items);
        if let Some(split) = read_in_blocks(&name, &text, &ReadFormat::default(), sizes[0]) {
            prop_assert_eq!(split.items, read(&name, text).items);
        }
    }

    #[test]
    fn resuming_after_any_record_gives_the_same_tail(batch in table(), format in any_format(), way in 0..5_usize) {
        let (name, bytes) = (name(&format), stored(write(&batch, &format), way));
        let (whole, options) = (read(&name, &bytes), options(&ReadFormat::default()));
        for (index, bookmark) in whole.bookmarks.iter().enumerate() {
            for unchanged in [true, false] {
                let tail = drain(Reader::open(input(&bytes), &name, &options, resume(bookmark, unchanged)));
                prop_assert!(tail.resumed && tail.failure.is_none());
                prop_assert_eq!(&tail.items, &whole.items[index + 1..]);
                prop_assert!(tail.bookmarks.iter().zip(&whole.bookmarks[index + 1..]).all(|(a, b)| a.place == b.place));
            }
        }
    }

    /// An escape character that never occurs turns the fast parser off and changes nothing else.
    #[test]
    fn the_fast_csv_parser_agrees_with_the_plain_one(
        rows in prop::collection::vec(pieces(&["a", "é", ",", ",", "\"", "\"\"", "\"x,\n\"", " ", "\r", "0123456789abcdef0123456789"], 6), 0..60),
    ) {
        let text = format!("a,b\n{}", rows.join("\n"));
        let keys = "delimiter = ','\nheader = true\nskip_rows = 0";
        let (fast, plain) = (read_with("a.csv", &text, &csv_with(keys)), read_with("a.csv", &text, &csv_with(&format!("{keys}\nescape = '~'"))));
        prop_assert_eq!(&fast.items, &plain.items);
        prop_assert!(fast.bookmarks.iter().zip(&plain.bookmarks).all(|(a, b)| a.place == b.place));
    }

    #[test]
    fn json_is_valid_exactly_if_another_parser_says_so(
        line in pieces(&["[", "]", "{", "}", "\"a\":", "\"", ",", "0", "1", "-", ".", "e", "true", " ", "\\", "\\ud83d", "\\ude00"], 7),
    ) {
        let outcome = read_with("a", format!("[{line}]"), &ReadFormat { format: Some(Format::Jsonl), ..ReadFormat::default() });
        let ours = serde_json::from_str::<serde_json::Value>(outcome.records()[0]).ok();
        prop_assert_eq!(ours, serde_json::from_str(&format!("[{line}]")).ok());
    }
}

#[test]
fn characters_that_straddle_blocks_are_decoded_whole() {
    let text = format!("v\n{}", "é😀x\r\n".repeat(12_000));
    let utf32 = text.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect();
    for bytes in [text.clone().into_bytes(), utf16(&format!("\u{feff}{text}")), utf32] {
        let mut options = options(&ReadFormat::default());
        Arc::get_mut(&mut options).unwrap().text.block_bytes = 13;
        let outcome = drain(Reader::open(input(bytes), "a.csv", &options, Start::Beginning));
        assert!(outcome.items.into_iter().eq((2..12_002).map(|line| (line, r#"{"v":"é😀x"}"#.to_owned()))));
    }
}

#[test]
fn batches_that_reuse_memory_hold_only_their_own_records() {
    let value = |n: u64| format!("{n}\"{}", "x".repeat(200));
    let text: String = (0..12_000).map(|n| format!("\"{}\"\n", value(n).replace('"', "\"\""))).collect();
    let expected = (0..12_000).map(|n| (n + 2, serde_json::json!({ "v": value(n) }).to_string()));
    assert!(read("a.csv", format!("v\n{text}")).items.into_iter().eq(expected));
}
