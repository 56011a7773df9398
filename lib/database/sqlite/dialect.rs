//! How SQLite spells things.

use crate::dialect::{Deleting, Dialect, Lexis, Syntax, Untyped, common};
use crate::values::Type;

pub static DIALECT: Dialect = &Syntax {
    name: "SQLite",
    quotes: ['"', '"'],
    fold: str::to_owned,
    text,
    bytes: common::bytes,
    number: common::number,
    time: |iso, _| text(iso),
    limit: common::limit,
    from_nothing: "",
    compares_rows: true,
    clock: None,
    first_rows: common::first_rows,
    coercion_warning: None,
    // There is one writer at a time.
    deleting: Deleting { hint: "", lock: "", idle_limit: None, explains: false },
    lexis: Lexis { hash_and_backslash: false, dollar_strings: false, brackets: true, top: false },
    untyped: Some(Untyped {
        // Any number sorts before any text.
        lowest: "-9e999",
        sortable_time,
        days_later: |stored, days| format!("date(substr({stored}, 1, 10), '+{days} days')"),
    }),
};

fn text(text: &str) -> String {
    let quoted = common::text(text);
    if text.contains('\0') { format!("({})", quoted.replace('\0', "'||char(0)||'")) } else { quoted }
}

fn sortable_time(stored: &str) -> String {
    let fraction =
        format!("substr({stored}, 20, length({stored}) - 19 - length(ltrim(substr({stored}, 21), '0123456789')))");
    format!(
        "(CASE WHEN substr({stored}, 5, 1) = '-' THEN strftime('%Y-%m-%dT%H:%M:%S', {stored}) || \
         CASE WHEN substr({stored}, 20, 1) = '.' THEN rtrim(rtrim({fraction}, '0'), '.') ELSE '' END END)"
    )
}

/// What a declared type suggests. A value that is stored otherwise still comes as it is stored.
pub fn type_declared(declared: &str) -> Type {
    let declared = declared.to_ascii_uppercase();
    let says = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if says(&["INT"]) => Type::Number,
        () if declared.is_empty() || says(&["CHAR", "CLOB", "TEXT"]) => Type::Text,
        () if says(&["BLOB"]) => Type::Bytes,
        () if says(&["REAL", "FLOA", "DOUB"]) => Type::Float,
        () if says(&["NUM", "DEC"]) => Type::Number,
        () if says(&["BOOL"]) => Type::Bool,
        () if says(&["DATE", "TIMESTAMP"]) => Type::Timestamp,
        () => Type::Other,
    }
}
