//! How texts compare.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::TextType::{self, Interval, Open, Padded, String, Time, TimeOfDay, Untyped, Uuid};
use crate::{Number, TypedStr};

fn compare(left: (&str, TextType), right: (&str, TextType)) -> Option<Ordering> {
    TypedStr(left.0, left.1).compare(TypedStr(right.0, right.1)).unwrap()
}

#[test]
fn untyped_text_is_ordered_as_numbers_but_equal_only_as_text() {
    assert_eq!(compare(("9", Untyped), ("10", Untyped)), Some(Less));
    assert_eq!(compare(("9", Untyped), ("10", Open)), Some(Less));
    assert_eq!(compare(("9", String), ("10", Open)), Some(Greater));
    assert_eq!(compare(("10", Untyped), ("-", Untyped)), Some(Less));
    assert_eq!(compare(("", Untyped), ("10", Untyped)), None);
    assert_eq!(compare(("5", Untyped), ("", Open)), Some(Greater));
    assert!(!TypedStr("1.0", Untyped).equals(TypedStr("1", Untyped)));
}

#[test]
fn text_is_ordered_against_a_number_only_if_it_spells_one() {
    let against_ten = |text, text_type| TypedStr(text, text_type).compare_with_number(&Number::Int(10));
    assert_eq!(against_ten(" 009.5", Untyped), Ok(Some(Less)));
    assert_eq!(against_ten(" ", Untyped), Ok(None));
    assert_eq!(against_ten("-Infinity", TextType::Number), Ok(Some(Less)));
    assert_eq!(against_ten("NaN", TextType::Number), Ok(None));
    assert!(against_ten("Infinity", Untyped).is_err() && against_ten("2026-03-01", Time).is_err());
}

#[test]
fn a_literal_is_read_as_the_time_that_it_is_compared_with() {
    let noon = ("2026-01-01T12:00:00Z", Time);
    for (literal, order) in [
        ("2026-01-01 12:00:00", Equal),
        ("2026-01-01T13:00:00+01:00", Equal),
        ("2026-01-01 12:00:00.000000001", Less),
        ("2026-01-01 11:59", Greater),
        ("1 Jan 2026", Greater),
        ("2026-02", Less),
        ("infinity", Less),
        ("", Greater),
    ] {
        assert_eq!(compare(noon, (literal, Open)), Some(order), "{literal}");
    }
    assert!(TypedStr(noon.0, Time).compare(TypedStr("01/02/2026", Open)).is_err());
    assert_eq!(compare(("10:00:00", TimeOfDay), ("9:30", Open)), Some(Greater));
    assert_eq!(compare(("-10:00:00", TimeOfDay), ("100:00:00", TimeOfDay)), Some(Less));
    assert!(TypedStr("0a1b-2c", Uuid).equals(TypedStr("0A1B2C", Open)));
}

#[test]
fn the_order_of_sorts_has_no_circle() {
    let texts = [
        "",
        "9",
        "10",
        "1.0",
        "1",
        "a",
        "-",
        "NaN",
        "2026-01-01",
        "2026-01-01T00:00:00Z",
        "9:00",
        "infinity",
        "a ",
        "9h",
    ];
    let types = [Open, String, Untyped, Time, TimeOfDay, Uuid, TextType::Number, Padded, Interval];
    let all: Vec<_> = texts.iter().flat_map(|text| types.map(|own| TypedStr(text, own))).collect();
    let orders: Vec<Vec<_>> = all.iter().map(|one| all.iter().map(|other| one.order(*other)).collect()).collect();
    for (a, b) in (0..all.len()).flat_map(|a| (0..all.len()).map(move |b| (a, b))) {
        assert_eq!(orders[a][b], orders[b][a].reverse());
        let is_circle = |c: &usize| orders[a][b].is_le() && orders[b][*c].is_le() && orders[a][*c].is_gt();
        assert_eq!((0..all.len()).find(is_circle), None, "{:?} {:?}", all[a], all[b]);
    }
}

#[test]
fn intervals_compare_by_length_and_padding_does_not_count() {
    for (stored, literal, order) in [
        ("1 day 02:00:00", "26 hours", Equal),
        ("1 year 2 mons -3 days +04:00:00", "P1Y1M27DT4H", Equal),
        ("-1 days -02:00:00", "-1 02:00:00", Equal),
        ("100000:00:00.5", "100000h 0.5s", Equal),
        ("1 year 2 mons", "+01-02", Equal),
        ("10 days", "9 days", Greater),
        ("-00:00:01", "0 seconds", Less),
        ("01:29:00", "1h30m", Less),
        ("-infinity", "-PT1S", Less),
    ] {
        assert_eq!(compare((stored, Interval), (literal, Open)), Some(order), "{stored}");
    }
    for literal in ["soon", "5", "P", "2026-03-01", "1 day,,x"] {
        assert!(TypedStr("1 day", Interval).compare(TypedStr(literal, Open)).is_err(), "{literal}");
    }
    assert!(
        TypedStr("ab   ", Padded).equals(TypedStr("ab", Open)) && !TypedStr("ab ", String).equals(TypedStr("ab", Open))
    );
}
