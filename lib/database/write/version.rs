//! A column that says which of two versions of a row is the newer. The database compares it in the statement that writes the
//! row, so the newer one wins among several writers too.

use tidepoll_base::error::{Error, Result};
use tidepoll_record::DataType;
use tidepoll_value::Number;

use super::convert::Given;
use super::destination::TargetColumn;
use crate::values::parse_time;

/// Whether the database orders the values of this type as numbers or times.
pub fn is_ordered(data: &DataType) -> bool {
    use DataType::{Any, Bytes, Date, Timestamp, Zoned};
    data.is_number() || matches!(data, Any | Bytes { .. } | Date | Timestamp { .. } | Zoned { .. })
}

/// Refuses a value that could not be compared.
pub fn check(given: &Given<'_>, column: &TargetColumn, is_delete: bool) -> Result<()> {
    let is_time = |text: &str| text.get(4..5) == Some("-") && parse_time(text).is_some();
    match given {
        Given::Null if !is_delete => Err(Error::bad_record("a version cannot be empty")),
        // SQLite takes any text in any column.
        Given::Text(text) if column.habits.keeps_integers && Number::parse(text).is_none() && !is_time(text) => {
            Err(Error::bad_record("a version must be a number, or a time in ISO 8601"))
        }
        _ => Ok(()),
    }
}
