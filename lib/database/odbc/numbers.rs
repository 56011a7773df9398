//! Gets every digit of a number through a driver, whose own text for a float has too few or too many.

use super::form::{Form, SQLITE_NUMBER};
use super::manager::Described;
use super::product::Product;
use crate::table::Column;
use crate::values::Type;

/// Drivers report Db2's `DECFLOAT` and Oracle's bare `NUMBER` as doubles, though they hold over 30 decimal digits.
pub fn is_wide_decimal(product: Product, described: &Described) -> bool {
    let name = described.type_name.to_lowercase();
    let is_decimal = name.contains("dec") || name.contains("num");
    described.is_float() && (is_decimal || (product == Product::Oracle && !name.contains("binary")))
}

pub fn form(product: Product, described: &Described) -> Form {
    // PostgreSQL's driver passes on the server's text, which is exact. SQLite's has only text, of 15 digits.
    let has_binary_floats = !matches!(product, Product::Postgres | Product::Sqlite);
    let is_float = has_binary_floats && described.is_float() && !is_wide_decimal(product, described);
    match described.code {
        _ if described.is_binary() => Form::Bytes,
        7 if is_float => Form::Single,
        _ if is_float => Form::Double,
        _ if described.is_number() => Form::Digits,
        _ if product == Product::Sqlite => Form::TextOrMarked,
        _ => Form::Text,
    }
}

/// An expression with which the server spells the column's numbers, where the driver would pass them through a double or
/// round them.
pub fn read_exactly(product: Product, described: &Described, column: &Column) -> Option<String> {
    let (name, type_name) = (&column.read, described.type_name.to_lowercase());
    match product {
        Product::Oracle if is_wide_decimal(product, described) => Some(format!("TO_CHAR({name}, 'TM9')")),
        Product::Db2 if is_wide_decimal(product, described) => Some(format!("CAST({name} AS VARCHAR(42))")),
        Product::Postgres if type_name == "money" => Some(format!("{name}::numeric::text")),
        Product::Postgres if type_name == "_money" => Some(format!("{name}::numeric[]::text")),
        Product::Sqlite if matches!(column.kind, Type::Float | Type::Number) && !type_name.contains("int") => {
            Some(format!(
                "CASE WHEN typeof({name}) IN ('real', 'integer') THEN '{SQLITE_NUMBER}' || quote({name}) ELSE {name} END"
            ))
        }
        _ => None,
    }
}
