use super::*;

#[test]
fn a_number_goes_before_the_whole_extension() {
    for (name, wanted) in [
        ("a.csv", "a-2.csv"),
        ("in/a.b.csv.gz", "in/a.b-2.csv.gz"),
        ("a.b.json.PGP", "a.b-2.json.PGP"),
        ("a.csv.gz.gpg", "a-2.csv.gz.gpg"),
        ("a.tar.bz2.asc", "a-2.tar.bz2.asc"),
        ("a.2026-03-01.zip", "a.2026-03-01-2.zip"),
        ("a.gz", "a-2.gz"),
        ("v1.0/README", "v1.0/README-2"),
        ("/.profile", "/.profile-2"),
    ] {
        assert_eq!(text(&numbered(name.as_bytes(), 2)), wanted);
    }
}

#[test]
fn a_numbered_name_stays_short_enough_and_stays_text() {
    let name = format!("{}.csv", "é".repeat(125));
    assert_eq!(text(&numbered(name.as_bytes(), 1)), format!("{}-1.csv", "é".repeat(124)));
}

#[test]
fn only_paths_that_lead_downwards_are_inside() {
    assert!(["a", "a/b", "..a", "a/...", "a\nb"].iter().all(|path| is_inside(path.as_bytes())));
    assert!(["", "/a", "..", "a/../b", "a//b", "a/", "./a", "a\0"].iter().all(|path| !is_inside(path.as_bytes())));
}

#[test]
fn spellings_of_one_folder_are_the_same() {
    assert_eq!(normalize(b"/srv/./jobs/../in//"), b"/srv/in");
    assert_eq!(normalize(b"a/../../b"), b"../b");
    assert_eq!(strip_folder(b"/srv/in", b"/srv"), Some(&b"in"[..]));
    assert_eq!(strip_folder(b"/srv2/in", b"/srv"), None);
    assert_eq!(strip_folder(b"../in", b""), None);
}
