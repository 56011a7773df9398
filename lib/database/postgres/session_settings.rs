//! The settings of a PostgreSQL session, so that none of a server, a database or a role changes a value or hides a row.

use crate::connection::Mode;

/// Each decides how a value or a type is spelled or read, or whether a query finds all its rows.
pub const FIXED: [&str; 10] = [
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO, MDY'",
    "IntervalStyle = postgres",
    "bytea_output = hex",
    "extra_float_digits = 3",
    "array_nulls = on",
    "xmloption = content",
    "quote_all_identifiers = off",
    "gin_fuzzy_search_limit = 0",
    "client_min_messages = error",
];

/// Has a writer's `12.50` mean that in a `money` column. Under a German locale it would be 1250.
pub const PLAIN_MONEY: &str = "lc_monetary = 'C'";
/// The locale also says where the point stands in a stored amount, so it is only replaced by one that agrees.
pub const MONEY_HAS_CENTS: &str = "1::money::numeric::text = '1.00'";

pub fn of_mode(mode: Mode) -> [String; 2] {
    let lock_timeout = mode.lock_wait.map_or_else(|| "DEFAULT".to_owned(), |wait| wait.as_millis().to_string());
    // "off" lifts no policy. It makes a query fail to which one applies.
    let row_security = if mode.refuses_hidden_rows { "off" } else { "on" };
    [format!("lock_timeout = {lock_timeout}"), format!("row_security = {row_security}")]
}

/// `scope` is `SESSION` or `LOCAL`.
pub fn statements(scope: &str, settings: &[impl AsRef<str>]) -> String {
    settings.iter().map(|setting| format!("SET {scope} {}; ", setting.as_ref())).collect()
}
