//! How the databases that are reached only through ODBC spell things.

use crate::dialect::{Clock, Deleting, Lexis, Syntax, common};
use crate::values::{Type, hex};

const PLAIN: Lexis = Lexis { hash_and_backslash: false, dollar_strings: false, brackets: false, top: false };
const FOR_UPDATE: Deleting = Deleting { hint: "", lock: " FOR UPDATE", idle_limit: None, explains: false };

pub static SQL_SERVER: Syntax = Syntax {
    name: "SQL Server",
    quotes: ['[', ']'],
    fold: str::to_owned,
    text: |text| if text.is_ascii() { common::text(text) } else { format!("N{}", common::text(text)) },
    bytes: |bytes| format!("0x{}", hex(bytes)),
    number: common::number,
    time: |iso, _| common::text(iso),
    limit: offset_and_fetch,
    from_nothing: "",
    compares_rows: false,
    // A datetime refuses a literal with more digits than it has.
    clock: Some(Clock { zoned: "SYSUTCDATETIME()", local: "SYSDATETIME()", digits: 3 }),
    first_rows,
    coercion_warning: None,
    deleting: Deleting { hint: " WITH (UPDLOCK)", lock: "", idle_limit: None, explains: false },
    lexis: Lexis { hash_and_backslash: false, dollar_strings: false, brackets: true, top: true },
    untyped: None,
};

pub static ORACLE: Syntax = Syntax {
    name: "Oracle",
    quotes: ['"', '"'],
    fold: str::to_ascii_uppercase,
    // Empty text is NULL, which no row comes after. This is the least text that there is.
    text: |text| if text.is_empty() { "CHR(0)".into() } else { common::text(text) },
    bytes: |bytes| format!("HEXTORAW('{}')", hex(bytes)),
    number: common::number,
    // A DATE column that meets a TIMESTAMP is converted row by row, and loses its index. The other way round, only the
    // literal is.
    time: |iso, kind| match *kind == Type::Timestamp && iso.len() == "2026-03-01T09:00:00".len() {
        true => format!("TO_DATE({}, 'YYYY-MM-DD HH24:MI:SS')", common::text(&common::spaced(iso))),
        false => time(iso, kind),
    },
    limit,
    from_nothing: " FROM DUAL",
    compares_rows: false,
    clock: Some(Clock { zoned: "SYS_EXTRACT_UTC(SYSTIMESTAMP)", local: "CAST(SYSTIMESTAMP AS TIMESTAMP)", digits: 0 }),
    first_rows,
    coercion_warning: None,
    deleting: FOR_UPDATE,
    lexis: PLAIN,
    untyped: None,
};

pub static DB2: Syntax = Syntax {
    name: "Db2",
    quotes: ['"', '"'],
    fold: str::to_ascii_uppercase,
    text: common::text,
    bytes: |bytes| format!("BX'{}'", hex(bytes)),
    number: common::number,
    time: |iso, _| time(iso, &Type::Timestamp),
    limit,
    from_nothing: " FROM SYSIBM.SYSDUMMY1",
    compares_rows: false,
    clock: Some(Clock { zoned: "CURRENT TIMESTAMP", local: "CURRENT TIMESTAMP", digits: 6 }),
    first_rows,
    coercion_warning: None,
    deleting: Deleting { hint: "", lock: " WITH RS USE AND KEEP UPDATE LOCKS", idle_limit: None, explains: false },
    lexis: PLAIN,
    untyped: None,
};

/// Any other database is taken to follow the standard.
pub static STANDARD: Syntax = Syntax {
    name: "ODBC",
    quotes: ['"', '"'],
    fold: str::to_ascii_uppercase,
    text: common::text,
    bytes: common::bytes,
    number: common::number,
    time,
    limit,
    from_nothing: "",
    compares_rows: false,
    clock: None,
    first_rows,
    coercion_warning: None,
    deleting: FOR_UPDATE,
    lexis: PLAIN,
    untyped: None,
};

fn time(iso: &str, kind: &Type) -> String {
    if !iso.contains('T') {
        return format!("DATE {}", common::text(iso));
    }
    let zone = if *kind == Type::Zoned { " +00:00" } else { "" };
    format!("TIMESTAMP {}", common::text(&(common::spaced(iso) + zone)))
}

fn limit(skip: usize, count: usize) -> String {
    if skip == 0 { format!("FETCH FIRST {count} ROWS ONLY") } else { offset_and_fetch(skip, count) }
}

fn offset_and_fetch(skip: usize, count: usize) -> String {
    format!("OFFSET {skip} ROWS FETCH NEXT {count} ROWS ONLY")
}

fn first_rows(list: &str, query: &str, _count: usize, is_plain: bool) -> String {
    if is_plain { query.to_owned() } else { format!("SELECT {list} FROM ({query}) q") }
}

#[cfg(test)]
#[path = "../tests/odbc_dialects.rs"]
mod tests;
