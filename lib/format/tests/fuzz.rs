//! Mutates small files and checks what must hold for any input. `TIDEPOLL_FUZZ_ROUNDS` and
//! `TIDEPOLL_FUZZ_SEED` make a longer or another run.

use super::*;

const SEEDS: [(&str, &str); 11] = [
    (
        "a.csv",
        "id,name,note\r\n1,Chloé,\"a, \"\"b\"\"\nc\"\r\n2,Bo,the quick brown fox jumps over the lazy dog again\r\n3,,\r\n",
    ),
    ("a.csv", "sep=;\nStaff list;;\n;;\nid;name;\n1;1,5;\n2;x@y.z;\nTOTAL;2\n"),
    ("a.txt", "Report\n'a', 'b'\n'1', 'c\\'d'\n2026-03-01, 3\n"),
    ("a.json", r#"[{"a": [1, -2.5e3, null], "b": "\u00e9\ud83d\ude00\n"}, true, "s", {}]"#),
    ("a.json", r#"{"x": {"y": "]"}, "r": [{"i": [1, 2]}, {"i": null}, {"i": {"k": 3}}]}"#),
    ("a.json", "{\"a\":1}\n{\"a\":\n2}\n[3]\n"),
    ("a.jsonl", "{\"a\": 1}\r\n\r\n[\"é\", 2]\n3\n"),
    (
        "a.xml",
        "<?xml version='1.0'?><!DOCTYPE r [<!ENTITY e 'x'>]><r><i a='&e;'><b>&#233;</b><b/></i><!--c--><n:i>t</n:i></r>",
    ),
    ("a.xml", "<r>\r\n <x><y/></x>\n <i><![CDATA[<a>]]><_x0031_ x:nil='true'/></i><?p?>\n</r>"),
    ("a.log", "one é and more\r\ntwo and three\r\rthree"),
    ("a", "[1] a\n<b>\n"),
];
const TOKENS: [&str; 24] = [
    "\"", ",", ";", "\n", "\r", "\t", " ", "\\", "[", "]", "{", "}", ":", "<", ">", "</i>", "<i>", "&", "'", "é",
    "\u{feff}", "\0", "null", "0",
];
const CSV_KEYS: [&str; 7] = [
    "delimiter = ',é'\ncomment = '1'",
    "ragged = 'keep'",
    "escape = '\\'",
    "skip_footer = 1",
    "header = false",
    "quote = ''\ntrim = true",
    "skip_rows = 1",
];

fn mutate(random: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    let at = random.usize(..=bytes.len());
    let range = at..(at + random.usize(..12)).min(bytes.len());
    match random.u8(..12) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, random.u8(..)),
        2 | 3 => drop(bytes.drain(range)),
        4 | 5 => {
            let (copy, to) = (bytes[range].to_vec(), random.usize(..=bytes.len()));
            bytes.splice(to..to, copy);
        }
        _ => drop(bytes.splice(at..at, TOKENS[random.usize(..TOKENS.len())].bytes())),
    }
}

/// Nothing panics, records are valid JSON that can be written, and neither the size of the buffer nor
/// a restart changes them.
fn check(name: &str, bytes: &[u8], format: &ReadFormat, block_bytes: usize) {
    let whole = read_with(name, bytes, format);
    let good: Vec<&str> = whole.texts().into_iter().filter(|text| !text.starts_with('!')).collect();
    for json in &good {
        serde_json::from_str::<serde::de::IgnoredAny>(json).unwrap();
        assert!(!json.contains(['\n', '\r']));
        for format in [OutputFormat::Csv, OutputFormat::Xml] {
            let (mut encoder, mut out) =
                (Encoder::new(&WriteOptions::new(&written_as(format)).unwrap()).unwrap(), Vec::new());
            let taken = encoder.encode(&documents(&[json]), 0..1, None, &mut out).unwrap().taken;
            encoder.finish(&mut out).unwrap();
            assert!(
                format == OutputFormat::Csv
                    || read("a.xml", out).records().iter().filter(|text| text.starts_with('{')).count() == taken
            );
        }
    }
    if let Some(split) = read_in_blocks(name, bytes, format, block_bytes) {
        assert_eq!(split.verdicts(), whole.verdicts(), "in blocks of {block_bytes}");
    }
    let (options, (verdicts, failed)) = (options(format), whole.verdicts());
    for (index, bookmark) in whole.bookmarks.iter().enumerate().take(50) {
        let tail = drain(Reader::open(input(bytes), name, &options, resume(bookmark, index % 2 == 0)));
        assert_eq!(tail.verdicts(), (verdicts[index + 1..].to_vec(), failed), "after record {index}");
    }
    drain(Reader::open(input(bytes), name, &limited(format, 20), Start::Beginning));
}

#[test]
fn no_mutation_breaks_a_parser_or_a_sniffer() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(setting("TIDEPOLL_FUZZ_SEED", 1));
    for _ in 0..setting("TIDEPOLL_FUZZ_ROUNDS", 3000) {
        let (name, seed) = SEEDS[random.usize(..SEEDS.len())];
        let mut bytes = match random.u8(..12) {
            0 => utf16(seed),
            1 => gzip(seed),
            _ => seed.into(),
        };
        (0..random.u8(1..5)).for_each(|_| mutate(&mut random, &mut bytes));
        let format = match random.usize(..12) {
            choice @ 0..7 if name.contains(".csv") || name.contains(".txt") => csv_with(CSV_KEYS[choice]),
            0..8 if name.contains(".log") => fixed::fixed("skip_footer = 1"),
            0..4 => at_path("r.i"),
            _ => ReadFormat::default(),
        };
        let block_bytes = random.usize(1..9);
        let outcome = std::panic::catch_unwind(|| check(name, &bytes, &format, block_bytes));
        assert!(outcome.is_ok(), "{name}: b\"{}\" with {:?} {:?}", bytes.escape_ascii(), format.records, format.csv);
    }
}

#[test]
fn no_mutation_of_a_binary_file_gives_anything_but_records_or_a_refusal() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(setting("TIDEPOLL_FUZZ_SEED", 1));
    let seeds = [
        zipped(&[("a.csv", b"id\n1\n"), ("b.json", b"[1]")]),
        parquet::parquet(&[r#"{"a":1,"b":"x","c":[1]}"#, r#"{"a":2,"d":1.5}"#]),
        workbooks::ODS.into(),
    ];
    for round in 0..setting("TIDEPOLL_FUZZ_ROUNDS", 3000) as usize / 3 {
        let mut bytes = seeds[round % 3].clone();
        let at = random.usize(4..bytes.len());
        bytes[at] = random.u8(..);
        if round % 3 == 2 {
            mutate(&mut random, &mut bytes);
            bytes = workbooks::ods(&bytes);
        }
        let outcome = read("a", &bytes);
        assert!(
            outcome.failure.as_ref().is_none_or(|error| error.class() == Class::BadRecord),
            "{:?}",
            outcome.failure
        );
        for json in outcome.texts().into_iter().filter(|text| !text.starts_with('!')) {
            serde_json::from_str::<serde::de::IgnoredAny>(json).unwrap();
        }
    }
}

#[test]
fn what_the_fuzzer_found_stays_fixed() {
    let found: &[(&str, &[u8], ReadFormat)] = &[
        // A word that is passed over ends at the same place wherever the buffer does.
        ("a.json", b"{\"x\": a{}, \"r\": {\"i\": [1]}}", at_path("r.i")),
    ];
    for (name, bytes, format) in found {
        (1..9).for_each(|block_bytes| check(name, bytes, format, block_bytes));
    }
}
