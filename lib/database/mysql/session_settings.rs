//! The settings of a MySQL session, so that none of the server's changes a value or hides a row.

use std::time::Duration;

use crate::driver::Role;

/// `GROUP_CONCAT` would cut a user's text at 1,024 bytes, and a chained `COMMIT` would keep an old snapshot open.
pub const FIXED: &str = "autocommit = 1, completion_type = 0, sql_select_limit = 18446744073709551615, \
     sql_big_selects = 1, sql_auto_is_null = 0, sql_safe_updates = 0, sql_quote_show_create = 1, unique_checks = 1, \
     group_concat_max_len = 1073741824";

/// Without it, NULL in a `TIMESTAMP` column becomes the present time. Older servers do not let a session set it.
pub const EXPLICIT_TIMESTAMPS: &str = "SET explicit_defaults_for_timestamp = 1";

/// MySQL 8 would otherwise give the time of a table's last write as it was up to a day ago.
pub const FRESH_STATISTICS: &str = "SET information_schema_stats_expiry = 0";

/// These change a value as it is read, or what a literal of ours stands for.
const CHANGE_VALUES: [&str; 4] = ["PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL", "NO_ZERO_DATE", "NO_ZERO_IN_DATE"];
/// An outbox's `where` runs in a writer's session too.
const SYNTAX: [&str; 5] =
    ["ANSI_QUOTES", "PIPES_AS_CONCAT", "IGNORE_SPACE", "NO_BACKSLASH_ESCAPES", "HIGH_NOT_PRECEDENCE"];
/// Without strict mode the server changes a value that does not fit, and only warns.
const OF_WRITERS: [&str; 4] =
    ["STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO", "ERROR_FOR_DIVISION_BY_ZERO", "NO_ENGINE_SUBSTITUTION"];

/// Keeps those of the server's modes that give a user's query the meaning that it has in their own client.
pub fn sql_mode(servers: &str, role: Role) -> String {
    let servers = servers.split(',');
    let modes: Vec<&str> = match role {
        Role::Reader => servers.filter(|mode| !CHANGE_VALUES.contains(mode) && *mode != "TRADITIONAL").collect(),
        Role::Writer | Role::Creator => servers.filter(|mode| SYNTAX.contains(mode)).chain(OF_WRITERS).collect(),
    };
    // Under EMPTY_STRING_IS_NULL an empty text would be refused.
    let modes = modes.join(",");
    if modes.is_empty() {
        "sql_mode = 0".to_owned()
    } else {
        format!("sql_mode = {}", super::dialect::DIALECT.text(&modes))
    }
}

/// For the locks on tables, and those on rows. The server counts in seconds.
pub fn lock_wait(wait: Option<Duration>) -> String {
    let seconds = wait.map_or_else(|| "DEFAULT".to_owned(), |wait| wait.as_secs().max(1).to_string());
    format!("SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
}
