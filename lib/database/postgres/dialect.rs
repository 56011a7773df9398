//! How PostgreSQL spells things.

use crate::dialect::{Clock, Deleting, Dialect, Lexis, Syntax, common};
use crate::table::Table;
use crate::values::{Type, hex};

pub static DIALECT: Dialect = &Syntax {
    name: "PostgreSQL",
    quotes: ['"', '"'],
    fold: str::to_ascii_lowercase,
    text,
    bytes: |bytes| format!("E'\\\\x{}'", hex(bytes)),
    // A bare 0.1 is a numeric, which no `real` equals. In quotes it takes the column's type.
    number: |number, kind| if *kind == Type::Float { text(number) } else { common::number(number, kind) },
    time: |iso, _| text(iso),
    limit: common::limit,
    from_nothing: "",
    compares_rows: true,
    clock: Some(Clock { zoned: "clock_timestamp()::text", local: LOCAL_CLOCK, digits: 6 }),
    first_rows: common::first_rows,
    coercion_warning: None,
    // The kind of transaction sees to it, which needs no UPDATE privilege.
    deleting: Deleting {
        hint: "",
        lock: "",
        idle_limit: Some("SET LOCAL idle_in_transaction_session_timeout = '10s'"),
        explains: true,
    },
    lexis: Lexis { hash_and_backslash: false, dollar_strings: true, brackets: false, top: false },
    untyped: None,
};

/// The session's UTC hides the zone that the server would have chosen. Unless the database has one of its own, that is all
/// but always the zone of the log. A writer's role may have another, so the clock is held back for each zone that is set.
const LOCAL_CLOCK: &str = "(WITH zones AS (SELECT substr(setting, 10) AS zone, setrole, setdatabase \
     FROM pg_db_role_setting, unnest(setconfig) setting WHERE lower(setting) LIKE 'timezone=%' \
     AND lower(setting) NOT LIKE '%interval%' \
     AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))), \
     usual AS (SELECT COALESCE((SELECT zone FROM zones WHERE setrole = 0 ORDER BY setdatabase DESC LIMIT 1), \
     current_setting('log_timezone')) AS zone) \
     SELECT (clock_timestamp() AT TIME ZONE zone) - (SELECT GREATEST(interval '0', \
     max((now() AT TIME ZONE zone) + interval '2 hours' - ((now() + interval '2 hours') AT TIME ZONE zone))) \
     FROM (SELECT zone FROM usual UNION ALL SELECT zone FROM zones WHERE setrole <> 0) used) FROM usual)::text";

/// There is no NUL in text. Spelled as an escape, it is refused as a value, and does not cut the statement short.
fn text(text: &str) -> String {
    let quoted = common::text(text);
    if text.contains(['\\', '\0']) {
        format!("E{}", quoted.replace('\\', "\\\\").replace('\0', "\\000"))
    } else {
        quoted
    }
}

/// The table's `pg_class.oid`.
pub fn regclass(table: &Table) -> String {
    format!("{}::regclass", text(&table.sql))
}

/// The types that have a form of their own in JSON, by the name in `pg_type`.
pub fn type_named(name: &str) -> Type {
    match name {
        "bool" => Type::Bool,
        "int2" | "int4" | "int8" | "oid" | "numeric" => Type::Number,
        "float4" | "float8" => Type::Float,
        "date" => Type::Date,
        "timestamp" => Type::Timestamp,
        "timestamptz" => Type::Zoned,
        "bytea" => Type::Bytes,
        "json" | "jsonb" => Type::Json,
        "text" | "varchar" | "bpchar" | "name" | "citext" => Type::Text,
        _ => Type::Other,
    }
}

/// What follows `FROM` to get one row `r` with the columns of `relation`, without running it.
pub fn row_of_nulls(relation: &str) -> String {
    format!("(SELECT) one LEFT JOIN (SELECT * FROM {relation} LIMIT 0) r ON true")
}
