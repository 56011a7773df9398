//! The types of MySQL and MariaDB, read from their catalog and spelled for new columns.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::{ColumnType, DataType, NativeType};

use super::dialect::{DIALECT, in_catalog};
use super::row_size::{MOST_KEY_CHARS, USUAL_KEY_CHARS};
use crate::session::Database;
use crate::table::Table;
use crate::values::Type;
use crate::write::declared::{Declaration, Declared, DeclaredColumn, Fill, Types, own_spelling};
use crate::write::guess::Guess;

pub struct MySql;

/// These tell "a" from "A" and from "a ". Each server reads only its own. MySQL before 8.0.17 has none.
macro_rules! exact_collation {
    () => {
        " /*M! COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */"
    };
}

pub const EXACT_COLLATION: &str = exact_collation!();

fn is_loose(collation: &str) -> bool {
    !(collation.is_empty() || collation.ends_with("_nopad_bin") || collation.ends_with("_0900_bin"))
}

/// From a row of `information_schema.columns`.
fn data_type(name: &str, spelling: &str, [length, precision, scale, digits]: [&String; 4]) -> DataType {
    let integer = |bits| DataType::Integer { bits, is_unsigned: spelling.contains("unsigned") };
    let (most, digits) = (length.parse().ok().filter(|most| *most < u32::MAX), digits.parse().unwrap_or(0));
    match name {
        "tinyint" => integer(8),
        "smallint" | "year" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "bit" => DataType::Integer { bits: precision.parse().unwrap_or(64), is_unsigned: true },
        // A float that is declared with a scale is rounded to it.
        "float" | "double" if !spelling.contains(',') => {
            DataType::Float { bits: if name == "float" { 32 } else { 64 } }
        }
        "decimal" | "float" | "double" => DataType::Decimal(precision.parse().ok().zip(scale.parse().ok())),
        "date" => DataType::Date,
        "time" => DataType::Time { digits },
        "datetime" => DataType::Timestamp { digits },
        "timestamp" => DataType::Zoned { digits },
        "json" => DataType::Json,
        "uuid" => DataType::Uuid,
        "enum" | "set" | "inet4" | "inet6" => DataType::Other,
        _ if name.ends_with("char") || name.ends_with("text") => DataType::Text { max_chars: most },
        _ => DataType::Bytes { max_bytes: most },
    }
}

fn kind_of(data: &DataType) -> Type {
    match data {
        DataType::Integer { .. } | DataType::Decimal(_) => Type::Number,
        DataType::Float { .. } => Type::Float,
        DataType::Text { .. } => Type::Text,
        DataType::Bytes { .. } => Type::Bytes,
        DataType::Date => Type::Date,
        DataType::Timestamp { .. } => Type::Timestamp,
        DataType::Zoned { .. } => Type::Zoned,
        DataType::Json => Type::Json,
        _ => Type::Other,
    }
}

fn nearest(data: &DataType) -> Declaration {
    let same = |spelling: &str| Declaration::new(spelling, data.clone());
    match *data {
        DataType::Bool => Declaration::new("BOOLEAN", DataType::Integer { bits: 8, is_unsigned: false }),
        DataType::Integer { bits, is_unsigned } => {
            let (name, bits) = match bits {
                ..=16 => ("SMALLINT", 16),
                17..=32 => ("INT", 32),
                _ => ("BIGINT", 64),
            };
            let sign = if is_unsigned { " UNSIGNED" } else { "" };
            Declaration::new(format!("{name}{sign}"), DataType::Integer { bits, is_unsigned })
        }
        DataType::Decimal(Some((precision @ ..=65, scale @ ..=30))) if scale <= precision => {
            same(&format!("DECIMAL({precision}, {scale})"))
        }
        DataType::Decimal(_) => nearest(&DataType::Decimal(Some((65, 30)))),
        DataType::Float { bits: 32 } => same("FLOAT"),
        DataType::Float { .. } => same("DOUBLE"),
        // Longer ones would soon pass the limit on a row's size.
        DataType::Text { max_chars: Some(most @ ..=255) } => same(&format!("VARCHAR({most})")),
        DataType::Uuid => nearest(&DataType::Text { max_chars: Some(36) }),
        DataType::Text { .. } | DataType::Any | DataType::Other => Declaration::new("LONGTEXT", DataType::TEXT),
        DataType::Bytes { .. } => Declaration::new("LONGBLOB", DataType::BYTES),
        DataType::Date => same("DATE"),
        DataType::Time { .. } => Declaration::new("TIME(6)", DataType::Time { digits: 6 }),
        // A TIMESTAMP ends in 2038.
        DataType::Timestamp { .. } | DataType::Zoned { .. } => {
            Declaration::new("DATETIME(6)", DataType::Timestamp { digits: 6 })
        }
        DataType::Json | DataType::Array(_) => Declaration::new("JSON", DataType::Json),
    }
}

#[async_trait]
impl Types for MySql {
    fn name(&self) -> &'static str {
        "mysql"
    }

    async fn declared(&self, database: &mut Database, table: &Table) -> Result<Declared> {
        // The upper part of UUID_SHORT() is the server's id, and the time at which it started. MariaDB gives the word NULL
        // as the default of a column that has none.
        let sql = format!(
            "SELECT column_name, data_type, column_type, is_nullable, \
             column_default IS NOT NULL AND (column_default <> 'NULL' OR VERSION() NOT LIKE '%MariaDB%'), extra, \
             character_maximum_length, numeric_precision, numeric_scale, datetime_precision, collation_name, table_schema, DATABASE(), \
             table_name, @@hostname, @@port, UUID_SHORT() >> 24 FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
            in_catalog(table)
        );
        let mut found = Declared { columns: Vec::new(), schema: None, place: String::new() };
        for row in database.rows(&sql).await?.texts::<17>() {
            let [
                name,
                base,
                spelling,
                is_nullable,
                has_default,
                extra,
                length,
                precision,
                scale,
                digits,
                collation,
                schema,
                own,
                rest @ ..,
            ] = row;
            // MariaDB's JSON is a LONGTEXT with a check, which only the table's definition shows.
            let is_json = table.columns.iter().any(|column| column.name == name && column.kind == Type::Json);
            let (base, spelling) = if is_json { ("json".to_owned(), "json".to_owned()) } else { (base, spelling) };
            let data = data_type(&base, &spelling, [&length, &precision, &scale, &digits]);
            // Only MariaDB has these types, and what a backslash means depends on the session.
            let is_portable = !matches!(&*base, "uuid" | "inet4" | "inet6") && !spelling.contains('\\');
            let native = NativeType {
                database: self.name().into(),
                spelling: is_portable.then(|| spelling.clone()),
                loose_collation: Some(collation).filter(|collation| is_loose(collation) && data != DataType::Other),
                text_type: None,
            };
            let fill = match () {
                () if extra.contains("STORED GENERATED") || extra.contains("VIRTUAL GENERATED") => Fill::Computed,
                () if has_default == "1" || extra.contains("auto_increment") => Fill::Default,
                () => Fill::Nothing,
            };
            let kind = kind_of(&data);
            let column_type = ColumnType { data, is_required: is_nullable == "NO", native: Some(native) };
            found.columns.push(DeclaredColumn { name, kind, column_type, spelling, fill });
            found.place = format!("{schema} {}", rest.join(" "));
            found.schema = Some(schema).filter(|schema| *schema != own);
        }
        Ok(found)
    }

    fn declare(&self, source: &ColumnType, is_key: bool) -> Declaration {
        let own = own_spelling(source, self.name()).map(|own| Declaration::new(own, source.data.clone()));
        let declaration = own.unwrap_or_else(|| nearest(&source.data));
        let within_index = |most: Option<u32>| most.filter(|most| *most <= MOST_KEY_CHARS).unwrap_or(USUAL_KEY_CHARS);
        match (&declaration.data, &source.data) {
            (DataType::Text { max_chars }, wanted) if is_key => {
                let most = within_index(if let DataType::Text { max_chars: own } = wanted { *own } else { *max_chars });
                let is_fixed = declaration.spelling.starts_with("char(");
                let spelling = format!("{}({most}){}", if is_fixed { "CHAR" } else { "VARCHAR" }, exact_collation!());
                Declaration::new(spelling, DataType::Text { max_chars: Some(most) })
            }
            (DataType::Bytes { max_bytes }, _) if is_key && !declaration.spelling.contains("binary(") => {
                let most = within_index(*max_bytes);
                Declaration::new(format!("VARBINARY({most})"), DataType::Bytes { max_bytes: Some(most) })
            }
            // No index takes JSON.
            (DataType::Json, _) if is_key => self.declare(&DataType::TEXT.into(), true),
            // Without this, some servers give it the present time in place of NULL, and at each update.
            (DataType::Zoned { .. }, _) if !is_key => {
                Declaration::new(declaration.spelling + " NULL", declaration.data)
            }
            _ => declaration,
        }
    }

    fn declare_guess(&self, guess: Guess, is_key: bool) -> &'static str {
        match guess {
            Guess::Bool => "BOOLEAN",
            Guess::Integer => "BIGINT",
            Guess::Decimal | Guess::Long => "DECIMAL(65, 30)",
            Guess::Json => "JSON",
            Guess::Nothing | Guess::Text if is_key => concat!("VARCHAR(255)", exact_collation!()),
            Guess::Nothing | Guess::Text => "LONGTEXT",
        }
    }

    fn extends(&self, wider: &str, narrower: &str) -> bool {
        let members = |spelling: &str| -> Option<(String, Vec<String>)> {
            let (kind, list) = spelling.strip_suffix("')")?.split_once("('")?;
            Some((kind.to_owned(), list.split("','").map(str::to_owned).collect()))
        };
        match members(wider).zip(members(narrower)) {
            Some(((kind, more), (same, fewer))) => kind == same && fewer.iter().all(|member| more.contains(member)),
            None => wider == narrower,
        }
    }

    fn table_options(&self) -> &'static str {
        " ENGINE = InnoDB CHARACTER SET utf8mb4"
    }

    fn most_name_bytes(&self) -> usize {
        usize::MAX
    }

    fn has_schemas(&self) -> bool {
        false
    }

    fn change_type(&self, table: &Table, column: &DeclaredColumn, spelling: &str) -> Option<String> {
        Some(format!("ALTER TABLE {} MODIFY {} {spelling}", table.sql, DIALECT.quote(&column.name)))
    }

    fn allow_null(&self, table: &Table, column: &DeclaredColumn) -> Option<String> {
        self.change_type(table, column, &format!("{} NULL", column.spelling))
    }
}
