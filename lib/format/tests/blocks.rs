//! Parsing and encoding on the workers, against the same on one thread.

use std::io::{self, Read};

use tidepoll_record::{Cell, Schema, TableBuilder};

use super::*;

const ODD_ROWS: [&[u8]; 12] = [
    b"\n",
    b"id,note\n",
    b"1,2,3\n",
    b"1\n",
    b"1,27\" wide\n",
    b"1,\"never closed\n",
    b"1,\"a\"b\n",
    b"1,\"ends with a comma,\"\n",
    b"1,\"\n2,inside\n3,inside\n\"\r\n",
    b"1,\xff\n",
    b"1,lone\r",
    b"Total,12\n",
];
const ODD_LINES: [&[u8]; 5] = [b"\n", b"{\"id\":\n", b"{ \"id\" : 1 }\r\n", b"{\"id\":\"\xff\"}\n", b"[1]\r"];

fn in_blocks(name: &str, input: Box<dyn Input>, format: &ReadFormat, block_bytes: usize) -> Outcome {
    let mut options = options(format);
    Arc::get_mut(&mut options).unwrap().text.block_bytes = block_bytes;
    drain(Reader::open(input, name, &options, Start::Beginning))
}

/// Longer than the sample that tells a file's layout, all of which is parsed on one thread.
fn random_file(random: &mut fastrand::Rng, is_csv: bool) -> Vec<u8> {
    let mut file = if is_csv { b"id,note\n".to_vec() } else { Vec::new() };
    let odd: &[&[u8]] = if is_csv { &ODD_ROWS } else { &ODD_LINES };
    for id in 0..700 {
        let padding = "é".repeat(if id < 100 { 700 } else { random.usize(..40) });
        let record = match random.usize(..3) {
            _ if !is_csv => format!("{{\"id\":{id},\"note\":\"{padding}\"}}\n"),
            0 => format!("{id},\"a \"\"{padding}\"\"\n{id},b\"\n"),
            _ => format!("{id},x{padding}\n"),
        };
        file.extend(record.bytes());
        if id > 100 && random.usize(..15) == 0 {
            file.extend(odd[random.usize(..odd.len())]);
        }
    }
    file
}

#[test]
fn blocks_that_are_parsed_ahead_give_the_same_records_lines_and_bookmarks() {
    let utf8 = |format| ReadFormat { encoding: Some("utf-8".into()), ..format };
    let cases = [("a.csv", csv_with("")), ("a.csv", csv_with("ragged = 'keep'")), ("a.jsonl", ReadFormat::default())];
    for (name, format) in cases.map(|(name, format)| (name, utf8(format))) {
        for seed in 0..20 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let (file, block_bytes) = (random_file(random, name == "a.csv"), random.usize(100..1500));
            let [whole, split] = [1 << 20, block_bytes].map(|bytes| in_blocks(name, input(&file), &format, bytes));
            assert!(whole.items.len() > 500, "{name}, seed {seed}: {:?}", whole.failure);
            assert_eq!(split.verdicts(), whole.verdicts(), "{name}, seed {seed}");
            for place in split.bookmarks.iter().rev().step_by(40).map(|bookmark| bookmark.place) {
                let before = &file[..place.offset as usize];
                let decoded = Vec::from_iter(before.iter().map(|&byte| if byte == 0xff { b'?' } else { byte }));
                assert_eq!(place, bookmark::Place::START.after(&decoded, 1 + text::parser::line_breaks(before)));
            }
        }
    }
}

/// Fails where its bytes end.
struct CutOff(Vec<u8>);

impl Input for CutOff {
    fn open_at(&mut self, _offset: u64) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::Cursor::new(self.0.clone()).chain(Self(Vec::new()))))
    }
}

impl Read for CutOff {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

#[test]
fn a_failure_that_is_met_ahead_comes_after_the_blocks_before_it() {
    let file: String = (0..3000).map(|id| format!("{{\"id\":{id:4},\"note\":\"{:80}\"}}\n", "")).collect();
    let line_bytes = file.len() / 3000;
    let outcome = in_blocks("a.jsonl", Box::new(CutOff(file.into())), &ReadFormat::default(), 10 * line_bytes);
    assert!(outcome.failure.is_some() && outcome.items.len() >= 2990, "{} records", outcome.items.len());
}

#[test]
fn a_cut_is_guessed_outside_quotes() {
    let layout = |outcome: Outcome| outcome.bookmarks[0].layout.clone().unwrap();
    let parser = detect::parser(&layout(read("a.csv", "id,note\n1,a\n")), &options(&ReadFormat::default())).unwrap();
    for (before, after) in [
        ("1,a\n2,b\n", "3,c"),
        ("1,\"a\nb\"\n", "2,\"c\nd"),
        ("1,a\n", "2,\"c \"\"d\"\"\ne\nf"),
        ("1,a\n", "2,\"\"\"c\nd"),
        ("1,27\" wide\n2,b\n", ""),
        ("1,\"a,\"\n2,\"\"\n", "3"),
    ] {
        assert_eq!(parser.guess_last_end(&format!("{before}{after}")), Some(before.len()), "{before}{after}");
    }
}

#[test]
fn batches_that_the_workers_encode_give_the_same_bytes() {
    let batch = |rows: usize, columns: &str| {
        let mut table = TableBuilder::new(Schema::new(columns.split(',').map(str::to_owned).collect()));
        for id in 0..rows {
            table.push(&Cell::text(&id.to_string()));
            table.push(&Cell::text(&format!("a, \"{id:100}\"")));
            table.end_record();
        }
        table.finish()
    };
    let (large, small, swapped) = (batch(1500, "id,note"), batch(3, "id,note"), batch(1500, "note,id"));
    let batches = [&large, &large, &large, &small, &large, &swapped, &large, &large, &large, &large, &large, &large];
    for format in [OutputFormat::Jsonl, OutputFormat::Json, OutputFormat::Csv] {
        for compress in [None, Some(Compression::Gzip)] {
            let options = WriteOptions::new(&WriteFormat { compress, ..written_as(format) }).unwrap();
            let [alone, ahead] = [1, 16].map(|worker_count| {
                let (mut encoder, mut out) = (Encoder::new(&options).unwrap(), Vec::new());
                encoder.use_workers(worker_count);
                for batch in batches {
                    assert_eq!(encoder.encode(batch, 1..batch.len(), None, &mut out).unwrap().taken, batch.len() - 1);
                }
                encoder.finish(&mut out).unwrap();
                out
            });
            assert!(alone == ahead, "{format:?}, {compress:?}");
        }
    }
}
