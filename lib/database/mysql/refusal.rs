//! Says why MySQL or MariaDB refused a row, without the values that its own words quote.

use sqlx::mysql::MySqlDatabaseError;
use tidepoll_base::error::{Class, Error};

use crate::write::{keys, refusal};

/// Shows in the error of an upsert that met another key's row through another unique index.
pub const OTHER_INDEX: &str = "710710";
/// Shows in the error of an upsert that met a row whose key is spelled in another way.
pub const OTHER_SPELLING: &str = "710711";

/// `None` for an error that quotes no row. `class` is the error's.
pub fn without_values(error: &MySqlDatabaseError, class: Class) -> Option<Error> {
    let (number, message) = (error.number(), error.message());
    if matches!(number, 1643 | 1644) {
        return Some(Error::new(class, refusal::raised(message)));
    } else if class != Class::BadRecord {
        return None;
    }
    let from_last = |words: &str| message.rfind(words).map_or("", |at| &message[at..]);
    // The servers quote the expression that overflowed, each in its own way.
    let overflowed = message.split_once("exp(").map_or("", |(_, rest)| rest);
    Some(Error::bad_record(match number {
        1690 if overflowed.contains(OTHER_SPELLING) => keys::MERGED.to_owned(),
        1690 if overflowed.contains(OTHER_INDEX) => {
            "a row with another key has the same value in a unique column".to_owned()
        }
        1062 | 1586 => format!("Duplicate entry{}", from_last(" for key ")),
        1292 | 1366 | 3140 => format!("Incorrect value{}", from_last(" for column ")),
        1526 => "the table has no partition for the value".to_owned(),
        // These name only a column, a view or a constraint.
        1048 | 1216 | 1217 | 1263..=1265 | 1364 | 1365 | 1369 | 1406 | 1416 | 1451 | 1452 | 3819 | 4025 => {
            message.to_owned()
        }
        _ => format!("the value cannot be stored (error {number})"),
    }))
}
