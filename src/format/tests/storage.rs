use std::io::{self, Read};
use std::time::Duration;

use super::*;
use crate::error::Error;

const TEXT: &str = "id,name\n1,Chloé\n2,Zürich\n";
const RECORDS: [&str; 2] = [r#"{"id":"1","name":"Chloé"}"#, r#"{"id":"2","name":"Zürich"}"#];

fn through(command: &[&str]) -> ReadFormat {
    ReadFormat {
        decode_command: Some(command.iter().map(|word| (*word).to_owned()).collect()),
        ..ReadFormat::default()
    }
}

#[test]
fn any_encoding_or_packing_gives_the_same_records() {
    let marked = format!("\u{feff}{TEXT}");
    let stored = [
        marked.clone().into_bytes(),
        utf16(&marked),
        utf16(TEXT),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect(),
        TEXT.chars().flat_map(|character| u32::from(character).to_be_bytes()).collect(),
        windows_1252(TEXT),
        gzip(gzip(utf16(&marked))),
        [gzip(&TEXT.as_bytes()[..15]), gzip(&TEXT.as_bytes()[15..])].concat(),
        zstd::encode_all(TEXT.as_bytes(), 1).unwrap(),
    ];
    for bytes in stored {
        assert_eq!(read("a.csv", &bytes).records(), RECORDS, "{bytes:?}");
    }
}

#[test]
fn older_encodings_are_told_apart() {
    let samples = [
        (encoding_rs::WINDOWS_1252, "£5"),
        (encoding_rs::WINDOWS_1252, "Inês"),
        (encoding_rs::WINDOWS_1252, "Größe 5 € – “São João”"),
        (encoding_rs::WINDOWS_1252, "Søren Kjær på Åland"),
        (encoding_rs::WINDOWS_1252, "5 m² at 20°C: l’été: CAFÉ"),
        (encoding_rs::MACINTOSH, "Chloé in Zürich and São Paulo"),
        (encoding_rs::WINDOWS_1250, "Zażółć gęślą jaźń w Łodzi"),
        (encoding_rs::WINDOWS_1251, "Москва и Санкт-Петербург"),
        (encoding_rs::SHIFT_JIS, "東京都の山田さん、こんにちは"),
    ];
    for (encoding, value) in samples {
        let bytes = encoding.encode(&format!("v\n{value}\n")).0.into_owned();
        assert_eq!(read("a.csv", bytes).records(), [format!(r#"{{"v":"{value}"}}"#)]);
    }
    let declared = b"<?xml version='1.0' encoding='ISO-8859-2'?><r><v>\xB3</v></r>";
    assert_eq!(read("a.xml", declared).records(), [r#"{"v":"ł"}"#]);
}

#[test]
fn accents_of_a_dos_code_page_are_bad_records_rather_than_garbled() {
    read("a.csv", b"v\nChlo\x82\nplain\nZ\x81rich\n").is(&[(2, "! Chlo"), (3, "{"), (4, "! Z")]);
}

#[test]
fn the_first_accent_may_come_late() {
    let text = format!("id,name\n{}2,Zürich\n", "1,plain\n".repeat(50_000));
    for bytes in [text.clone().into_bytes(), windows_1252(&text)] {
        assert_eq!(read("a.csv", bytes).records().last(), RECORDS.last());
    }
}

#[test]
fn a_byte_that_cannot_be_decoded_makes_its_record_bad() {
    for filler in [0, 50_000] {
        let bytes = [TEXT.as_bytes(), &b"1,plain\n".repeat(filler), b"3,caf\xE9\n4,ok\n5,\xC3"].concat();
        let outcome = read("a.csv", bytes);
        let expected = [
            r"! 3,caf\xE9: the byte 0xE9 is not valid UTF-8",
            r#"{"id":"4","name":"ok"}"#,
            r"! 5,\xC3: the byte 0xC3 is not valid UTF-8",
        ];
        assert_eq!(outcome.records()[2 + filler..], expected);
    }
    let half_pair = [utf16("\u{feff}v\na"), vec![0x00, 0xD8], utf16("b\nc")].concat();
    read("a.csv", half_pair).is(&[(2, "! a"), (3, r#"{"v":"c"}"#)]);
    read("a.json", b"[\"\xC3\xA9\",\"\xE9\",1]").is(&[(1, "\"é\""), (1, "! "), (1, "1")]);
    read("a.csv", b"caf\xE9\n\xC3\xA9\n").fails_with("line 1: the byte 0xE9");
}

#[test]
fn a_file_that_is_not_text_is_named_as_what_it_is() {
    let noise: Vec<u8> = (0..1000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    read("a.csv", b"PK\x03\x04\x14\0xl/workbook.xml").fails_with("spreadsheet");
    read("a.csv", gzip("%PDF-1.7")).fails_with("PDF");
    read("a.csv", "<!DOCTYPE html><html>").fails_with("web page");
    read("a.csv", noise).fails_with("binary");
    read("a.csv", "v\na\0b\n").is(&[(2, r#"{"v":"a\u0000b"}"#)]);
}

#[test]
fn a_packed_file_that_is_cut_short_fails() {
    for packed in [gzip(TEXT), zstd::encode_all(TEXT.as_bytes(), 1).unwrap()] {
        for length in 4..packed.len() {
            read("a.csv", &packed[..length]).fails_with("cut short");
        }
    }
}

#[test]
fn a_broken_connection_stays_an_outage_behind_any_filter() {
    struct Breaking(Vec<u8>);
    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }

    impl Input for Breaking {
        fn open_at(&mut self, _: u64) -> Result<Box<dyn Read + Send>> {
            Ok(Box::new(io::Cursor::new(self.0.clone()).chain(Broken)))
        }
    }

    let long: String = (0..20_000).map(|n| format!("n{n}\n")).collect();
    for (bytes, format) in [(gzip(long)[..9000].to_vec(), ReadFormat::default()), (TEXT.into(), through(&["cat"]))] {
        let outcome = drain(Reader::open(Box::new(Breaking(bytes)), "a.csv", &options(&format), Start::Beginning));
        assert_eq!(outcome.failure.as_ref().map(Error::class), Some(Class::Outage));
    }
}

#[test]
fn a_decode_command_counts_only_if_it_succeeds() {
    assert_eq!(read_with("a.csv.gpg", TEXT.replace('\n', "#"), &through(&["tr", "#", "\n"])).records(), RECORDS);
    let failing = read_with("a.csv", TEXT, &through(&["sh", "-c", "cat; echo bad signature >&2; exit 2"]));
    failing.fails_with("bad signature");
    assert!(failing.items.is_empty());
    let missing = read_with("a.csv", TEXT, &through(&["/no/such/program"]));
    assert_eq!(missing.failure.unwrap().class(), Class::NeedsPerson);
}

#[test]
fn a_silent_decode_command_is_ended() {
    let context = Context { timeout: Some(Duration::from_millis(50)), ..Context::for_test(Path::new("/")) };
    let options = ReadOptions::new(&through(&["sh", "-c", "sleep 600; true"]), &context).unwrap();
    let outcome = drain(Reader::open(input(vec![b'a'; 1 << 20]), "a.csv", &options, Start::Beginning));
    assert_eq!(outcome.failure.unwrap().class(), Class::Outage);
}
