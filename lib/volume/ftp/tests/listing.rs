use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn file(name: &str, size: u64) -> ListingLine<'_> {
    ListingLine::File { name: name.as_bytes(), size: Some(size), modified_ns: None }
}

#[test]
fn the_lines_of_real_servers_are_read() {
    for (line, wanted) in [
        ("total 12", ListingLine::Other),
        ("insgesamt 1,2M", ListingLine::Other),
        ("-rw-r--r-- 1 ftp ftp 5  3月  1日 09:00 a", file("a", 5)),
        ("02-29-24  09:00AM                    5  lead", file(" lead", 5)),
        ("-rw-r--r--    1 0        0              12 Feb 29 09:00 a b.csv", file("a b.csv", 12)),
        ("-rw-r--r--+ 1 ftp ftp 5 Dec 31  2025 Jan 1 2026.csv", file("Jan 1 2026.csv", 5)),
        ("-rw-r--r--. 1 ftp Domain Users 5 Jan  1 00:00  lead", file(" lead", 5)),
        ("-rw-r--r--@ 1 ftp 5000000000 29 févr. 2024 a", file("a", 5_000_000_000)),
        ("-rwsr-sr-T 1 ftp ftp 5 2024-02-29 09:00 a -> b", file("a -> b", 5)),
        ("lrwxrwxrwx 1 ftp ftp 5 Mar  1 09:00 latest -> a.csv", ListingLine::Link(b"latest")),
        ("drwxr-xr-x 2 ftp ftp 4096 Mar  1 09:00 day 1", ListingLine::Folder(b"day 1")),
        ("drwxr-xr-x 2 ftp ftp 4096 Mar  1 09:00 ..", ListingLine::Other),
        ("crw-rw-rw- 1 root root 1,   3 Mar  1 09:00 null", ListingLine::Other),
        ("02-29-24  09:00AM                 1234 a b.csv", file("a b.csv", 1234)),
        ("2024/02/29  09:00 PM    1,234 12", file("12", 1234)),
        ("12-31-2025  23:59       <DIR>          day 1", ListingLine::Folder(b"day 1")),
    ] {
        assert_eq!(parse_list(line.as_bytes()), wanted, "{line}");
    }
}

#[test]
fn what_is_no_listing_line_is_unknown() {
    for line in ["rest of a name.csv", "ls: cannot open", "-rw-r--r-- 1 ftp ftp 5 Mar  1 09:00", "1 2 3 4", "<html>"] {
        assert_eq!(parse_list(line.as_bytes()), ListingLine::Unknown, "{line}");
        assert_eq!(parse_facts(line.as_bytes()), ListingLine::Unknown, "{line}");
    }
}

#[test]
fn facts_are_read_in_any_case_and_order() {
    let modified_ns = Some(1_709_197_200 * SECOND_NS);
    let line = b"Modify=20240229090000.123;UNIX.groupname=Domain Users;Size=5;Type=File; A; b=c.csv";
    assert_eq!(parse_facts(line), ListingLine::File { name: b"A; b=c.csv", size: Some(5), modified_ns });
    assert_eq!(parse_facts(b"type=OS.unix=slink:/x;size=2; l"), ListingLine::Link(b"l"));
    assert_eq!(parse_facts(b"type=cdir; /drop"), ListingLine::Other);
    assert_eq!(parse_facts(b"type=file;size=5;modify=20230229090000; a"), file("a", 5));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_line_panics(
        start in "(-rw-r--r-- |drwxr-xr-x |01-02-03 |type=file;)?",
        words in "([0-9]{1,25}|Jan|PM|[0-9]:[0-9]{2}|<DIR>|->|modify=[0-9é]{14}|[; \t.]| ){0,24}",
        junk in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let line = [start.as_bytes(), words.as_bytes(), &junk].concat();
        for parsed in [parse_list(&line), parse_facts(&line)] {
            if let ListingLine::File { name, .. } | ListingLine::Folder(name) = parsed {
                prop_assert!(!name.is_empty() && line.ends_with(name));
            }
        }
    }

    #[test]
    fn any_name_and_size_come_back_whatever_the_date(
        name in prop::collection::vec(any::<u8>(), 1..30),
        lookalike in "(|5 Jan 1 2026 |1 10:00 )",
        size: u64,
        owners in "([a-z]{1,8} |[0-9]{1,5} ){0,2}",
        date in "(Jan|Feb|Dec) ( 1|29|31) ( 2024|00:00|23:59)",
        mark in "[+.@]?",
    ) {
        let name = [lookalike.as_bytes(), &name].concat();
        let wanted = ListingLine::File { name: &name, size: Some(size), modified_ns: None };
        let unix = [format!("-rw-r-----{mark} 1 {owners}{size} {date} ").as_bytes(), &name].concat();
        prop_assert_eq!(parse_list(&unix), wanted);
        let facts = [format!("size={size};type=file; ").as_bytes(), &name].concat();
        prop_assert_eq!(parse_facts(&facts), wanted);
        let dos = [format!("02-29-24  09:00PM {size:>20} ").as_bytes(), &name].concat();
        prop_assert!(name.trim_ascii().is_empty() || parse_list(&dos) == wanted);
    }
}
