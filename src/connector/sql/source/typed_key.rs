//! Reads a row's key as a person types it for `explain` or `redeliver`.

use tidepoll_base::error::{Error, Result};
use tidepoll_database::Value;
use tidepoll_database::values::unbase64;

use super::layout::{Layout, Term};
use super::scale::Scale;

pub fn parse_key(layout: &Layout, item: &str) -> Result<Vec<Value>> {
    let parts: Vec<&str> = item.splitn(layout.key.len(), ',').collect();
    if layout.key.is_empty() {
        return Err(Error::invalid(format!("{} has no key to find a row by", layout.origin)).with_help("set `key`"));
    } else if parts.len() != layout.key.len() {
        return Err(Error::invalid(format!("give the key as {}", layout.key_names().join(","))));
    }
    let parse = |(term, part): (&Term, &str)| {
        let declared = layout.catalog.column(&term.name).map(|column| &column.kind);
        match (declared.and_then(Scale::of), &layout.dialect.untyped) {
            // As in a record.
            (Some(Scale::Bytes), _) if !part.starts_with("0x") => {
                unbase64(part).map(Value::Bytes).ok_or_else(|| Error::invalid(format!("\"{part}\" is not base64")))
            }
            (None, _) | (Some(Scale::Time), Some(_)) => Ok(Value::Text(part.to_owned())),
            (Some(scale), _) => scale.parse(part, &term.kind),
        }
    };
    layout.key.iter().zip(parts).map(parse).collect()
}
