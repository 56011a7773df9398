//! Errors for a record that lacks what a transform names.

use tidepoll_base::error::Error;

/// For a field that a table lacks. `key` is the setting that names it.
pub fn no_such_field(key: &str, name: &str, known: &[String]) -> Error {
    let near = tidepoll_base::error::nearest(name, known.iter().map(String::as_str));
    let help = match near.first() {
        Some(near) => format!("did you mean {near:?}?"),
        None => format!("the fields are: {}", known[..known.len().min(30)].join(", ")),
    };
    Error::bad_record(format!("`{key}` names the field {name:?}, which the record does not have")).with_help(help)
}

pub fn not_an_object(transform: &str) -> Error {
    Error::bad_record(format!("`{transform}` needs a record with fields, but this one is not an object"))
        .with_help("name the value with a `map` first: {value: .}")
}
