//! Which values a column would change.

use tidepoll_record::DataType::{Date, Decimal, Float, Text, Time, Timestamp, Zoned};

use super::{is_ambiguous_date, loss, rounded, rounds_to_scale};

#[test]
fn only_a_value_that_would_change_is_a_loss() {
    let midnights = ["2026-03-01T00:00:00.000Z", "0044-03-15 BC", "2026-03-01+02:00", "March 1, 2026 12:00 AM"];
    let cases: [(_, &[&str], &[&str]); 9] = [
        (Decimal(Some((9, 2))), &["1.25", "1.2500", "125e-2", "1200e-4", "1.234e1", "0e-9", "NaN"], &["1.251", "1e-3"]),
        (Float { bits: 32 }, &["0.1", "16777217"], &[]),
        (Zoned { digits: 1 }, &["2026-03-01T10:00:00.500+02:00", "infinity"], &["2026-03-01T10:00:00.55Z"]),
        (Timestamp { digits: 0 }, &["2026.03.01", "2026.03.01 10:00:00.0000004"], &["20260301100000.5"]),
        (Timestamp { digits: 6 }, &["2026-03-01 10:00:00.1234567 UTC"], &["2026-03-01 10:00 EST"]),
        (Time { digits: 6 }, &["10:00+00:00", "-10:00:00", "9:30 pm"], &["10:00+02", "2026-03-01 10:00"]),
        (Date, &midnights, &["2026-03-01T00:00:01", "2026/3/1 9:30", "20260301103000", "2026-03-01 12:00 PM"]),
        (Date, &["2026-03-01", "1 March 2026", "20260301T000000"], &["2026-03-01T10", "20260301T1030+02:00"]),
        (Text { max_chars: Some(3) }, &["éé "], &["abc "]),
    ];
    for (data, kept, changed) in cases {
        kept.iter().for_each(|text| assert_eq!(loss(text, &data), None, "{text}"));
        changed.iter().for_each(|text| assert!(loss(text, &data).is_some(), "{text}"));
    }
    assert_eq!(["1200", "0", "1250", "1200.5"].map(|text| rounds_to_scale(text, -2)), [false, false, true, true]);
}

#[test]
fn a_number_is_rounded_half_away_from_zero() {
    for (number, scale, result) in [("5.00", 0, "5"), ("-9.995", 2, "-10.00"), (".4", 0, "0"), ("1.5", 3, "1.500")] {
        assert_eq!(rounded(number, scale).as_deref(), Some(result));
    }
    assert_eq!(["1.5e3", ".", "a.5"].map(|text| rounded(text, 0)), [None, None, None]);
}

#[test]
fn a_date_is_ambiguous_if_its_parts_can_be_swapped() {
    assert!(["03/04/2026", "3.4.2026 10:00", "26-03-01"].into_iter().all(is_ambiguous_date));
    assert!(!["04/13/2026", "04/04/2026", "2026-03-04", "1 Mar 2026", "20260304"].into_iter().any(is_ambiguous_date));
}
