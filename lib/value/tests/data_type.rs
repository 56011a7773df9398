//! Which types hold which.

use crate::DataType::{self, Decimal, Integer, Text, Timestamp, Zoned};

#[test]
fn a_type_holds_only_what_loses_nothing_in_it() {
    let integer = |bits, is_unsigned| Integer { bits, is_unsigned };
    let wider_and_narrower = [
        (integer(64, false), integer(32, true)),
        (Decimal(Some((20, 0))), integer(64, true)),
        (Decimal(Some((12, 4))), Decimal(Some((6, 2)))),
        (Decimal(None), Decimal(Some((65, 30)))),
        (DataType::TEXT, Text { max_chars: Some(8) }),
        (Timestamp { digits: 6 }, Timestamp { digits: 0 }),
    ];
    for (wider, narrower) in wider_and_narrower {
        assert!(wider.holds(&narrower) && !narrower.holds(&wider), "{wider:?} and {narrower:?}");
    }
    let neither = [
        (integer(32, false), integer(32, true)),
        (Decimal(Some((19, 0))), integer(64, true)),
        (Decimal(Some((10, 4))), Decimal(Some((10, 2)))),
        (Zoned { digits: 6 }, Timestamp { digits: 6 }),
        (DataType::TEXT, integer(8, false)),
    ];
    for (one, other) in neither {
        assert!(!one.holds(&other) && !other.holds(&one), "{one:?} and {other:?}");
    }
}
