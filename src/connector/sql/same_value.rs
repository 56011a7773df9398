//! Tells whether two cells are one value, however each is spelled: `1.50` is `1.5`.

use super::source::scale::Scale;
use crate::database::values::{hex, iso, number, parse_time};
use crate::database::{Type, Value};
use crate::record::{Cell, Kind, json};

/// One spelling of what `cell` is in a column of type `kind`. `None` for NULL.
pub fn canonical(cell: &Cell<'_>, kind: &Type) -> Option<String> {
    let text = cell.as_text()?;
    Some(match (cell, kind) {
        (_, Type::Text | Type::Bytes) => text.to_owned(),
        (Cell::Json(_), _) | (_, Type::Json | Type::Array(..)) => nested(cell),
        (_, Type::Bool | Type::Number) if matches!(text, "true" | "t") => exact("1"),
        (_, Type::Bool | Type::Number) if matches!(text, "false" | "f") => exact("0"),
        (_, Type::Bool | Type::Number | Type::Float | Type::Single) | (Cell::Number(_), _) => exact(text.trim()),
        (_, Type::Date | Type::Timestamp | Type::Zoned) => {
            parse_time(text).map_or(text.to_owned(), |(time, _)| iso(time))
        }
        // A time of day.
        (_, Type::Other) if text.get(2..3) == Some(":") && text.get(8..9) == Some(".") => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        // A UUID.
        (_, Type::Other) if text.len() == 36 && text.matches('-').count() == 4 => text.to_ascii_lowercase(),
        (_, Type::Other) => text.to_owned(),
    })
}

fn exact(text: &str) -> String {
    let mut spelled = String::new();
    if number(text, &mut spelled) == Kind::Number {
        format!("#{}", hex(&Scale::Number.order(&Value::Number(spelled))))
    } else {
        spelled
    }
}

/// JSON with its members in order.
pub fn nested(cell: &Cell<'_>) -> String {
    match cell {
        Cell::Json(object) if object.starts_with('{') => {
            let members = json::members(object).unwrap_or_default();
            let mut members: Vec<String> =
                members.iter().map(|(name, cell)| format!("{name:?}:{}", nested(cell))).collect();
            members.sort();
            format!("{{{}}}", members.join(","))
        }
        Cell::Json(items) => {
            let items: Vec<String> = json::each_item(items).into_iter().flatten().map(|item| nested(&item)).collect();
            format!("[{}]", items.join(","))
        }
        Cell::Number(number) => exact(number),
        Cell::Text(text) => format!("{text:?}"),
        Cell::Null | Cell::Bool(_) => cell.as_text().unwrap_or("null").to_owned(),
    }
}

#[cfg(test)]
#[path = "tests/same_value.rs"]
mod tests;
