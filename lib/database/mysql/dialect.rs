//! How MySQL and MariaDB spell things.

use crate::dialect::{Clock, Deleting, Dialect, Lexis, Syntax, common};
use crate::table::Table;
use crate::values::hex;

pub static DIALECT: Dialect = &Syntax {
    name: "MySQL",
    quotes: ['`', '`'],
    fold: str::to_owned,
    text,
    bytes: common::bytes,
    number: common::number,
    time: |iso, _| text(&common::spaced(iso)),
    limit: common::limit,
    from_nothing: "",
    compares_rows: false,
    clock: Some(Clock {
        zoned: "UTC_TIMESTAMP(6)",
        local: "LEAST(CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', @@global.time_zone), \
                CONVERT_TZ(UTC_TIMESTAMP(6) + INTERVAL 2 HOUR, '+00:00', @@global.time_zone) - INTERVAL 2 HOUR)",
        digits: 6,
    }),
    // The order of a subquery without a limit would be dropped.
    first_rows: |list, query, count, is_plain| match is_plain {
        true => query.to_owned(),
        false => format!("SELECT {list} FROM (({query}) LIMIT {count}) q"),
    },
    // It compares '12 Main St' with a number as 12.
    coercion_warning: Some(("SHOW WARNINGS", "1292")),
    deleting: Deleting {
        hint: "",
        lock: " FOR UPDATE",
        idle_limit: Some("SET @tidepoll = 0 /*M! , SESSION idle_transaction_timeout = 10 */"),
        explains: true,
    },
    lexis: Lexis { hash_and_backslash: true, dollar_strings: false, brackets: false, top: false },
    untyped: None,
};

fn text(text: &str) -> String {
    if text.contains(['\\', '\0']) { format!("_utf8mb4 X'{}'", hex(text.as_bytes())) } else { common::text(text) }
}

/// The name of the table's database, as an expression.
pub fn schema_of(table: &Table) -> String {
    table.schema().map_or_else(|| "DATABASE()".into(), text)
}

/// A condition on `information_schema` that picks this table.
pub fn in_catalog(table: &Table) -> String {
    format!("table_schema = {} AND table_name = {}", schema_of(table), text(table.name()))
}
