use tidepoll_config::Names;

use super::*;

fn day(second: &str) -> Vec<u8> {
    let inner = zipped(&[("d.jsonl.gz", &gzip("{\"id\":5}"))]);
    zipped(&[
        ("sub/c.zip", &inner),
        ("b.csv", second.as_bytes()),
        ("a.json", b"[1,2]"),
        ("empty.csv", b""),
        ("__MACOSX/._a.json", b"\0\x05"),
        ("sub/.DS_Store", b"\0\0"),
    ])
}

#[test]
fn members_are_read_in_the_order_of_their_names_each_in_its_format() {
    let bytes = day("id;v\n3;a\n4\n");
    let outcome = read("day.dat", gzip(&bytes));
    outcome.is(&[(1, "1"), (1, "2"), (2, r#"{"id":"3""#), (3, "! 4"), (1, r#"{"id":5}"#)]);
    assert_eq!(
        outcome.members.into_iter().flatten().collect::<Vec<_>>(),
        ["a.json", "b.csv", "b.csv", "sub/c.zip/d.jsonl.gz"]
    );
    resumes_anywhere("day.zip", &bytes, &ReadFormat::default());

    let only = |glob: &str| {
        read_with("day.zip", &bytes, &ReadFormat { members: Names(vec![glob.into()]), ..ReadFormat::default() })
    };
    assert_eq!(only("*.JSON").records(), ["1", "2"]);
    only("*.xml").fails_with("a.json, b.csv");
}

#[test]
fn a_fixed_archive_goes_on_unless_an_earlier_member_has_changed() {
    let (bookmark, options) = (&read("day.zip", day("id;v\n3;a\n4\n")).bookmarks[2], options(&ReadFormat::default()));
    let again = |bytes: Vec<u8>| drain(Reader::open(input(bytes), "day.zip", &options, resume(bookmark, false)));
    again(day("id;v\n3;a\n4;b\n")).is(&[(3, r#"{"id":"4""#), (1, r#"{"id":5}"#)]);
    assert!(!again(zipped(&[("a.json", b"[7,8]"), ("b.csv", b"id;v\n3;a\n")])).resumed);
}

#[test]
fn a_large_member_streams_and_resumes() {
    let text: String = (0..80_000).map(|n| format!("{n}\n")).collect();
    let bytes = zipped(&[("a.jsonl", text.as_bytes())]);
    let whole = read("a.zip", &bytes);
    let bookmark = whole.bookmarks.iter().find(|bookmark| bookmark.records > 60_000).unwrap();
    let tail = drain(Reader::open(input(&bytes), "a.zip", &options(&ReadFormat::default()), resume(bookmark, true)));
    assert_eq!((whole.records().len(), &tail.items[..]), (80_000, &whole.items[bookmark.records as usize..]));
}

#[test]
fn what_cannot_be_unpacked_is_refused_before_any_record() {
    let good = zipped(&[("a.json", b"[1]"), ("b.csv", b"id\n1\n")]);
    let entry = good.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    let patched = |offset: usize, bytes: &[u8]| {
        let mut file = good.clone();
        file[entry + offset..][..bytes.len()].copy_from_slice(bytes);
        file
    };
    let nested = (0..4).fold(good.clone(), |inner, _| zipped(&[("a.zip", &inner)]));
    for (bytes, cause) in [
        (good[..good.len() - 30].to_vec(), "cut short"),
        (patched(8, &[1]), "b.csv: it is encrypted"),
        (patched(16, b"crc!"), "damaged"),
        (patched(24, &[0, 0, 0, 0x70]), "500 times its size"),
        (nested, "nested more than 3 deep"),
        (zipped(&[("[Content_Types].xml", b"<a/>"), ("word/document.xml", b"<a><b/></a>")]), "Office document"),
        (zipped(&[("a.pdf", b"%PDF-1.7")]), "leave it out with `members`"),
    ] {
        let outcome = read("a.zip", bytes);
        outcome.fails_with(cause);
        assert!(outcome.items.is_empty());
    }
    read("a.zip", "Access denied").fails_with("not the zip file");
}
