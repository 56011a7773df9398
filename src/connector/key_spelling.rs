//! What a change of a key's type means to both ends of a copy.

use tidepoll_record::DataType;

/// Whether a key that was of type `old` is spelled the same as one of type `new`.
pub fn keeps_spelling(old: &DataType, new: &DataType) -> bool {
    use DataType::{Bytes, Integer, Text};
    old == new
        || matches!(
            (old, new),
            (Integer { .. }, Integer { .. }) | (Text { .. }, Text { .. }) | (Bytes { .. }, Bytes { .. })
        )
}
