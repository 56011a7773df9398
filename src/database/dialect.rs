//! How each database spells names, values and limits. Whatever goes through here stays data.

use super::values::hex;
use super::{Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
    SqlServer,
    Oracle,
    Db2,
    /// Any other database behind ODBC, taken to follow the SQL standard.
    Standard,
}

impl Dialect {
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::SqlServer => format!("[{}]", name.replace(']', "]]")),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    pub fn quote_path(self, parts: &[String]) -> String {
        parts.iter().map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// What the database makes of a name that is not quoted.
    pub fn fold(self, name: &str) -> String {
        match self {
            Self::Postgres => name.to_ascii_lowercase(),
            Self::Oracle | Self::Db2 | Self::Standard => name.to_ascii_uppercase(),
            Self::MySql | Self::Sqlite | Self::SqlServer => name.to_owned(),
        }
    }

    /// A text literal that means the same whether or not the server takes `\` as an escape.
    pub fn text(self, text: &str) -> String {
        let quoted = || format!("'{}'", text.replace('\'', "''"));
        match self {
            // PostgreSQL has no NUL in text. Spelled as an escape, it is refused as a value, and does
            // not cut the statement short.
            Self::Postgres if text.contains(['\\', '\0']) => {
                format!("E{}", quoted().replace('\\', "\\\\").replace('\0', "\\000"))
            }
            Self::MySql if text.contains(['\\', '\0']) => format!("_utf8mb4 X'{}'", hex(text.as_bytes())),
            Self::Sqlite if text.contains('\0') => format!("({})", quoted().replace('\0', "'||char(0)||'")),
            Self::SqlServer if !text.is_ascii() => format!("N{}", quoted()),
            _ => quoted(),
        }
    }

    pub fn bytes(self, bytes: &[u8]) -> String {
        let hex = hex(bytes);
        match self {
            Self::Postgres => format!("E'\\\\x{hex}'"),
            Self::SqlServer => format!("0x{hex}"),
            Self::Oracle => format!("HEXTORAW('{hex}')"),
            Self::Db2 => format!("BX'{hex}'"),
            _ => format!("X'{hex}'"),
        }
    }

    /// `value`, to be compared with a column of type `kind`.
    pub fn literal(self, value: &Value, kind: &Type) -> String {
        match value {
            Value::Null => "NULL".into(),
            Value::Bytes(bytes) => self.bytes(bytes),
            // A bare 0.1 is a numeric, which no `real` equals. In quotes it takes the column's type.
            Value::Number(number) if self == Self::Postgres && *kind == Type::Float => self.text(number),
            Value::Number(number) if number.starts_with('-') => format!("({number})"),
            Value::Number(number) => number.clone(),
            Value::Text(text) if kind.is_time() => self.time(text, kind),
            Value::Text(text) => self.text(text),
        }
    }

    fn time(self, iso: &str, kind: &Type) -> String {
        let spaced = || iso.trim_end_matches('Z').replacen('T', " ", 1);
        match self {
            Self::Postgres | Self::Sqlite | Self::SqlServer => self.text(iso),
            Self::MySql => self.text(&spaced()),
            _ if !iso.contains('T') => format!("DATE {}", self.text(iso)),
            Self::Oracle | Self::Standard if *kind == Type::Zoned => {
                format!("TIMESTAMP {}", self.text(&format!("{} +00:00", spaced())))
            }
            _ => format!("TIMESTAMP {}", self.text(&spaced())),
        }
    }

    /// What follows `ORDER BY …` to take `count` rows after the first `skip`.
    pub fn limit(self, skip: usize, count: usize) -> String {
        match self {
            Self::Postgres | Self::MySql | Self::Sqlite if skip == 0 => format!("LIMIT {count}"),
            Self::Postgres | Self::MySql | Self::Sqlite => format!("LIMIT {count} OFFSET {skip}"),
            Self::Oracle | Self::Db2 | Self::Standard if skip == 0 => format!("FETCH FIRST {count} ROWS ONLY"),
            _ => format!("OFFSET {skip} ROWS FETCH NEXT {count} ROWS ONLY"),
        }
    }

    pub fn select_value(self, expression: &str) -> String {
        match self {
            Self::Oracle => format!("SELECT {expression} FROM DUAL"),
            Self::Db2 => format!("SELECT {expression} FROM SYSIBM.SYSDUMMY1"),
            _ => format!("SELECT {expression}"),
        }
    }

    /// Inside a transaction: reads rows so that they are as read when the transaction deletes them.
    /// PostgreSQL and SQLite see to that by the kind of transaction, which needs no UPDATE privilege.
    pub fn select_to_delete(self, list: &str, table: &str, condition: &str) -> String {
        let (hint, lock) = match self {
            Self::Postgres | Self::Sqlite => ("", ""),
            Self::SqlServer => (" WITH (UPDLOCK)", ""),
            Self::Db2 => ("", " WITH RS USE AND KEEP UPDATE LOCKS"),
            Self::MySql | Self::Oracle | Self::Standard => ("", " FOR UPDATE"),
        };
        format!("SELECT {list} FROM {table}{hint} WHERE {condition}{lock}")
    }

    /// Whether `(a, b) > (1, 2)` is understood, and read from an index.
    pub fn compares_rows(self) -> bool {
        matches!(self, Self::Postgres | Self::Sqlite)
    }
}
