//! Gives a database's error its class.

use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::error::{Class, Error};

/// By the standard's SQLSTATE, and PostgreSQL's additions to it.
pub fn class_of_state(state: &str) -> Class {
    match (state, state.get(..2).unwrap_or("")) {
        // A sequence that has run out.
        ("2200H", _) => Class::NeedsPerson,
        // A trigger's RAISE or SIGNAL, and a value too large for its index.
        ("P0001" | "P0004" | "45000" | "54000", _) | (_, "21" | "22" | "23" | "44") => Class::BadRecord,
        ("55000", _) | (_, "0A" | "28" | "37" | "3D" | "3F" | "42" | "IM") => Class::NeedsPerson,
        _ => Class::Outage,
    }
}

fn class_of_mysql(error: &MySqlDatabaseError) -> Class {
    match error.number() {
        // Too many connections for this user, or a used-up quota.
        1203 | 1226 => Class::Outage,
        // Truncated, no default, a wrong string or number, a failed CHECK, no partition for the value.
        1265 | 1364 | 1366 | 1411 | 1526 | 3819 | 4025 => Class::BadRecord,
        // An ambiguous column, a refused host, mixed collations, a broken view, a generated column.
        1052 | 1130 | 1267 | 1271 | 1356 | 1471 | 1906 | 3105 => Class::NeedsPerson,
        _ => class_of_state(error.code().unwrap_or("")),
    }
}

fn class_of_sqlite(code: &str) -> Class {
    match code.parse::<u32>().unwrap_or(0) & 0xff {
        // TOOBIG, CONSTRAINT, MISMATCH
        18..=20 => Class::BadRecord,
        // ERROR, PERM, READONLY, CORRUPT, CANTOPEN, NOTADB
        1 | 3 | 8 | 11 | 14 | 26 => Class::NeedsPerson,
        _ => Class::Outage,
    }
}

pub fn classify(error: sqlx::Error) -> Error {
    let sqlx::Error::Database(error) = error else {
        return match error {
            sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => untrusted(error),
            sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                Error::outage("the server closed the connection")
            }
            sqlx::Error::Io(error) => Error::outage(error),
            sqlx::Error::Tls(error) => untrusted(error),
            sqlx::Error::Configuration(error) => Error::needs_person(error),
            other => Error::outage(other),
        };
    };
    if let Some(error) = error.try_downcast_ref::<PgDatabaseError>() {
        let detail = error.detail().map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
        let ours = Error::new(class_of_state(error.code()), format!("{}{detail}", error.message()));
        return match error.hint() {
            Some(hint) => ours.with_help(hint),
            None => ours,
        };
    }
    match error.try_downcast_ref::<MySqlDatabaseError>() {
        Some(error) => Error::new(class_of_mysql(error), error.message()),
        None => Error::new(class_of_sqlite(&error.code().unwrap_or_default()), error.message()),
    }
}

/// For a statement that holds no record: a value that the database refuses then needs a person.
pub fn not_a_record(error: Error) -> Error {
    if error.class() == Class::BadRecord { error.with_class(Class::NeedsPerson) } else { error }
}

fn untrusted(cause: impl std::fmt::Display) -> Error {
    Error::needs_person(format!("TLS failed: {cause}"))
        .with_help("give the certificate of the server's authority as `ca_file`, and check the url's host and sslmode")
}
