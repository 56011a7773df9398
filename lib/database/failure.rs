//! Gives a database's error its class.

use std::time::Duration;

use sqlx::error::DatabaseError;
use tidepoll_base::error::{Class, Error};
use tidepoll_net::tls;

use super::encryption::lacking_tls;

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

/// What may be said of a refusal with this SQLSTATE, without the server's words.
pub fn public_cause(state: Option<&str>) -> String {
    let Some(state) = state else { return "the database has refused a statement".to_owned() };
    let what = match (state, state.get(..2).unwrap_or("")) {
        ("42501", _) => "the database user lacks a permission",
        ("23505", _) => "the table has a row with that key already",
        ("53100", _) => "the database's disk is full",
        ("25006", _) => "the database is read-only",
        (_, "22") if state.len() == 5 => "a value does not fit its column or type",
        (_, "23") if state.len() == 5 => "a row breaks a constraint",
        _ => "the database has refused a statement",
    };
    format!("{what} (code {state})")
}

/// `refusal` reads what the server itself said.
pub fn classify(error: sqlx::Error, refusal: fn(&dyn DatabaseError) -> Error) -> Error {
    if let Some(lacking) = lacking_tls(&error) {
        return lacking;
    }
    match error {
        sqlx::Error::Database(error) => refusal(&*error).with_public_cause(public_cause(error.code().as_deref())),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => untrusted(error),
        sqlx::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Error::outage("the server closed the connection").public()
        }
        sqlx::Error::Io(error) => Error::outage(&error).with_public_cause(error.kind()),
        sqlx::Error::Tls(error) => untrusted(error),
        sqlx::Error::Configuration(error) => Error::needs_person(error),
        other => Error::outage(other),
    }
}

/// As `classify` gives it, for a failure to log in. A server that misses a certificate refuses like a wrong user.
pub fn classify_login(error: sqlx::Error, classify: fn(sqlx::Error) -> Error) -> Error {
    let is_refused = error.as_database_error().and_then(DatabaseError::code).is_some_and(|state| state == "28000");
    let is_alert = matches!(tls::cause(&error), Some(rustls::Error::AlertReceived(_)));
    let error = classify(error);
    if is_refused || is_alert {
        error.with_help(
            "check the user and password; if the server wants a certificate, check `client_cert` and `client_key`",
        )
    } else {
        error
    }
}

/// A statement has given up waiting for a lock. Among a database's errors, only this one asks for a pause.
pub fn locked(message: impl std::fmt::Display) -> Error {
    Error::outage(format!("another session holds a lock: {message}"))
        .with_retry_after(Duration::from_millis(50))
        .with_public_cause("another session holds a lock")
}

pub fn is_locked(error: &Error) -> bool {
    error.retry_after().is_some()
}

/// PostgreSQL has refused a query under `Mode::refuses_hidden_rows`.
pub fn hidden_rows(message: impl std::fmt::Display) -> Error {
    Error::needs_person(format!("row security may hide rows from this user, so none is read: {message}")).with_help(
        "to read all rows, give the user (behind a view, its owner) BYPASSRLS with ALTER ROLE; to read only those \
         that the policies show, set row_security = true",
    )
}

pub const GRANT_SELECT: &str = "grant this user SELECT on it, if it exists";

/// For a statement that holds no record: a value that the database refuses then needs a person.
pub fn not_a_record(error: Error) -> Error {
    if error.class() == Class::BadRecord { error.with_class(Class::NeedsPerson) } else { error }
}

fn untrusted(cause: impl std::fmt::Display) -> Error {
    Error::needs_person(format!("TLS failed: {cause}"))
        .with_help("give the certificate of the server's authority as `ca_file`, and check the url's host and sslmode")
}
