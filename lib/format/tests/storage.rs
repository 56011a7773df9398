use std::io::{self, Read};
use std::time::Duration;

use tidepoll_base::error::Error;

use super::*;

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
        (encoding_rs::WINDOWS_1252, "Inês"),
        (encoding_rs::WINDOWS_1252, "Größe 5 € – “São João”"),
        (encoding_rs::WINDOWS_1252, "Søren Kjær på Åland"),
        (encoding_rs::WINDOWS_1252, "5 m² at 20°C: l’été: CAFÉ"),
        (encoding_rs::WINDOWS_1252, "SaintÉtienne"),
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
fn padding_at_the_end_is_no_data() {
    let files = [
        ("a.csv", "v\n1"),
        ("a.csv", "v\r\n1\r\n"),
        ("a.json", r#"[{"v":"1"}]"#),
        ("a.jsonl", r#"{"v":"1"}"#),
        ("a.xml", "<r><v>1</v></r>"),
    ];
    for (name, text) in files {
        let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
        for stored in [text.into(), gzip(text), zstd, utf16(&format!("\u{feff}{text}"))] {
            for padding in [vec![0x1A], vec![0; 511], vec![0; 200_000]] {
                let outcome = read(name, [stored.clone(), padding].concat());
                assert_eq!(outcome.records(), [r#"{"v":"1"}"#], "{stored:?}");
            }
        }
    }
    read("a.log", "a\n\x1a").is(&[(1, r#"{"line":"a"}"#)]);
    read("a.csv", [gzip(TEXT), vec![0; 9], b"more".to_vec()].concat()).fails_with("damaged");
}

#[test]
fn a_skippable_frame_hides_no_zstd() {
    let packed = [b"\x50\x2a\x4d\x18\x04\0\0\0", &[7; 4][..], &zstd::encode_all(TEXT.as_bytes(), 1).unwrap()].concat();
    assert!(is_packed(&packed) && !is_packed(TEXT.as_bytes()));
    assert_eq!(read("a.csv", packed).records(), RECORDS);
}

#[test]
fn a_whole_text_is_decoded_as_its_records_are() {
    let decode =
        |bytes: Vec<u8>, max_bytes| decode_text(input(bytes).as_mut(), &options(&ReadFormat::default()), max_bytes);
    for bytes in [windows_1252(TEXT), gzip(utf16(&format!("\u{feff}{TEXT}")))] {
        assert_eq!(decode(bytes.clone(), 100).unwrap().as_deref(), Some(TEXT));
        assert_eq!(decode(bytes, 10).unwrap(), None);
    }
    assert!(decode([TEXT.as_bytes(), b"\xE9 "].concat(), 100).is_err());
}

#[test]
fn what_a_decode_command_says_shows_no_secret() {
    for command in [
        &["sh", "-c", "echo \"no ${0#*=}\" >&2; exit 1", "--key=horse battery"][..],
        &["sh", "-c", "echo no Horse4battery >&2; exit 1"],
    ] {
        let outcome = read_with("a.csv", TEXT, &through(command));
        outcome.fails_with("no ***");
        assert!(!outcome.failure.unwrap().to_string().contains("battery"));
    }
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
    read("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01").fails_with("an image (PNG)");
    read("a.csv", b"SQLite format 3\0\x10\0\x01\x01\0@  \0\0\0\x02\0\0\0\x02").fails_with("`sql` source");
    read("a.csv", [0; 5000]).fails_with("binary");
    for name in ["BMI", "MZ", "ID3", "GIF", "BZh", "CWS"] {
        read("a.csv", format!("{name},v\n1,2\n")).is(&[(2, &format!("{{\"{name}"))]);
    }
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
    let context = Context { timeout: Some(Duration::from_millis(50)), ..Context::in_folder(Path::new("/")) };
    let options = ReadOptions::new(&through(&["sh", "-c", "sleep 600; true"]), &context).unwrap();
    let outcome = drain(Reader::open(input(vec![b'a'; 1 << 20]), "a.csv", &options, Start::Beginning));
    assert_eq!(outcome.failure.unwrap().class(), Class::Outage);
}
