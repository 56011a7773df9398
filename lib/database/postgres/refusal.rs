//! Says why PostgreSQL refused a row, without the values that its own words quote.

use sqlx::postgres::PgDatabaseError;
use tidepoll_base::error::{Class, Error};

use crate::failure::{class_of_state, public_cause};
use crate::write::{keys, refusal};

/// `None` for an error that quotes no row.
pub fn without_values(error: &sqlx::Error) -> Option<Error> {
    let error: &PgDatabaseError = error.as_database_error()?.try_downcast_ref()?;
    let (state, message) = (error.code(), error.message());
    let class = class_of_state(state);
    // A trigger may raise any state.
    if matches!(error.routine(), Some("exec_stmt_raise" | "exec_stmt_assert")) || matches!(state, "P0001" | "P0004") {
        return Some(Error::new(class, refusal::raised(message)));
    } else if class != Class::BadRecord {
        return None;
    }
    let refused = Error::bad_record(match state {
        "22P02" if message.contains(keys::MARK) => keys::MERGED.to_owned(),
        "22P02" | "22P03" | "22007" => "the value is not valid for the column's type".to_owned(),
        "22003" | "22008" | "22009" | "22015" => "the value is out of range for the column's type".to_owned(),
        "22021" | "22P05" => "the database's encoding lacks a character of the value".to_owned(),
        // These name a type, a length or an index.
        "22001" | "22012" | "22026" | "54000" => message.to_owned(),
        _ if state.starts_with("22") => format!("the value cannot be stored (SQLSTATE {state})"),
        // A constraint's message has only names. The values are in its detail.
        _ => message.to_owned(),
    });
    Some(refused.with_public_cause(public_cause(Some(state))))
}
