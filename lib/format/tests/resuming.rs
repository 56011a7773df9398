use super::*;

/// Reads `after` from the bookmark that follows so many `records` of `before`.
fn changed(name: &str, before: impl AsRef<[u8]>, records: usize, after: impl AsRef<[u8]>) -> Outcome {
    let start = resume(&read(name, before).bookmarks[records - 1], false);
    drain(Reader::open(input(after), name, &options(&ReadFormat::default()), start))
}

#[test]
fn a_fixed_file_goes_on_from_the_bad_row_even_if_it_was_saved_in_another_encoding() {
    let (broken, fixed) = ("id;v\n1;é\n2;b;extra\n3;c\n", "id;v\n1;é\n2;ü\n3;c\n");
    for saved in [fixed.into(), windows_1252(fixed), utf16(&format!("\u{feff}{fixed}")), gzip(fixed)] {
        changed("a.csv", windows_1252(broken), 1, saved).is(&[(3, r#"{"id":"2","v":"ü"}"#), (4, "{")]);
    }
}

#[test]
fn a_file_that_grew_gives_only_its_new_records() {
    changed("a.csv", "id\n1\n", 1, "id\n1\n2\n").is(&[(3, r#"{"id":"2"}"#)]);
    changed("a.csv", "id\n1", 1, "id\n1\x1a").is(&[]);
    changed("a.log", "a", 1, "a\r\nb").is(&[(2, r#"{"line":"b"}"#)]);
    changed("a.log", "a\r", 1, "a\r\nb").is(&[(2, r#"{"line":"b"}"#)]);
    changed("a.json", "[\n{}\n]", 1, "[\n{},\n2\n]").is(&[(3, "2")]);
    changed("a.xml", "<r><i/></r>", 1, "<r><i/><i>2</i></r>").is(&[(1, r#"{"i":"2"}"#)]);
}

#[test]
fn a_file_that_differs_before_the_bookmark_starts_again() {
    let cases = [
        ("a.csv", "id\n1\n", "id\n7\n2\n"),
        ("a.csv", "id\n1\n", "no\n1\n"),
        ("a.csv", "id\n111\n", "id\n1"),
        ("a.csv", "id\n1", "id\n12\n"),
        ("a.csv", "id\n1\n", "id\n1é\n"),
        ("a.json", "[1]", "[12]"),
    ];
    for (name, before, after) in cases {
        let outcome = changed(name, before, 1, after);
        assert!(!outcome.resumed, "{after}");
        assert_eq!(outcome.records(), read(name, after).records());
    }
}

#[test]
fn an_unchanged_plain_file_is_not_read_before_the_bookmark() {
    let bookmark = &read("a.csv", "\u{feff}id\n1\n2\n").bookmarks[0];
    let options = options(&ReadFormat::default());
    drain(Reader::open(input("\0\0\0\0\0\0\0\x002\n"), "a.csv", &options, resume(bookmark, true)))
        .is(&[(3, r#"{"id":"2"}"#)]);
}

#[test]
fn a_setting_that_was_changed_holds_from_the_bookmark_on() {
    let text = "id,v\n1,a\n2,\"b\\\"\"\n3\n";
    let (start, options) =
        (resume(&read("a.csv", text).bookmarks[0], true), options(&csv_with("escape = '\\'\nragged = 'pad'")));
    drain(Reader::open(input(text), "a.csv", &options, start)).is(&[(3, r#"{"id":"2","v":"b\""}"#), (4, "{")]);
}

#[test]
fn a_growing_file_gives_each_record_once_wherever_the_writer_pauses() {
    let csv = "id,v\r\n1,\"é\r\n😀\"\r\n2,b\r\n";
    let files = [
        ("a.csv", csv.into()),
        ("a.csv", utf16(&format!("\u{feff}{csv}"))),
        ("a.jsonl", b"{\"a\":1}\n12\n".to_vec()),
        ("a.json", b"[{\"a\":1},\n12]".to_vec()),
        ("a.xml", b"<r><i>1</i><i>&amp;</i></r>".to_vec()),
        ("a.log", b"a\r\nb\r\n".to_vec()),
    ];
    let options = options(&ReadFormat { growing: true, ..ReadFormat::default() });
    for (name, bytes) in files {
        let (mut items, mut bookmark) = (Vec::new(), Bookmark::beginning());
        for length in 0..=bytes.len() {
            let mut outcome = drain(Reader::open(input(&bytes[..length]), name, &options, resume(&bookmark, false)));
            assert!(outcome.failure.is_none(), "{name} at {length}: {:?}", outcome.failure);
            bookmark = outcome.bookmarks.pop().unwrap_or(bookmark);
            items.extend(outcome.items);
        }
        assert_eq!(items, read(name, &bytes).items);
    }
}

#[test]
fn a_bookmark_that_an_earlier_release_stored_still_resumes() {
    const STORED: &[u8] =
        &[9, 3, 136, 217, 246, 154, 8, 1, 0, 1, 0, 1, 0, 59, 1, 34, 0, 0, 2, 2, 105, 100, 1, 118, 2, 2];
    let text = "id;v\n1;a\n2;b\n";
    let stored = postcard::to_stdvec(&read("a.csv", text).bookmarks[0]).unwrap();
    assert_eq!(stored, STORED);
    let start = Start::Resume { bookmark: postcard::from_bytes(STORED).unwrap(), unchanged: false };
    drain(Reader::open(input(text), "a.csv", &options(&ReadFormat::default()), start)).is(&[(3, r#"{"id":"2""#)]);
}
