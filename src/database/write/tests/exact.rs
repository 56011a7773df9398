//! Which values a column would change.

use super::loss;
use crate::record::DataType::{Date, Decimal, Float, Text, Zoned};

#[test]
fn only_a_value_that_would_change_is_a_loss() {
    let cases: [(_, &[&str], &[&str]); 6] = [
        (Decimal(Some((9, 2))), &["1.25", "1.2500", "125e-2", "1200e-4", "1.234e1", "0e-9", "NaN"], &["1.251", "1e-3"]),
        (Float { bits: 32 }, &["0.1", "16777216", "Infinity"], &["16777217", "1e-60", "1e60"]),
        (Float { bits: 64 }, &["0.10", "9007199254740992"], &["9007199254740993"]),
        (Zoned { digits: 1 }, &["2026-03-01T10:00:00.500+02:00", "infinity"], &["2026-03-01T10:00:00.55Z"]),
        (Date, &["2026-03-01", "2026-03-01T00:00:00.000Z", "0044-03-15 BC"], &["2026-03-01T00:00:01"]),
        (Text { max_chars: Some(3) }, &["éé "], &["abc "]),
    ];
    for (data, kept, changed) in cases {
        kept.iter().for_each(|text| assert_eq!(loss(text, &data), None));
        changed.iter().for_each(|text| assert!(loss(text, &data).is_some(), "{text}"));
    }
}
