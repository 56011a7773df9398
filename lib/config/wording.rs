//! Puts the messages of the TOML parser and of serde into the words of a job file, without the values
//! that they would quote.

use tidepoll_base::error::{Error, nearest};

use super::schema;

/// `line` is only looked at for a hint.
pub fn syntax(message: &str, line: &str) -> Error {
    let error = Error::invalid(format!("this is not valid TOML: {message}"));
    if line.contains(['“', '”', '„', '‘', '’']) {
        error.with_help("replace the curly quotes with straight ones")
    } else if line.contains('\u{a0}') {
        error.with_help("replace the no-break spaces with plain ones")
    } else if line.contains('\\') {
        error.with_help("put text that holds a backslash in 'single quotes'")
    } else if message.contains("duplicate") && line.trim_start().starts_with("[sink") {
        error.with_help("for several sinks, write [[sink]] above each")
    } else {
        error
    }
}

/// `key` is the one whose value was being read. `table` names the table, and `shared` the keys of it
/// that the loader has taken out.
pub fn serde(message: &str, key: Option<&str>, table: &str, shared: &[&str]) -> Error {
    let quoted = |text| str::split(text, '`').skip(1).step_by(2);
    let of_key = |text: &str| Error::invalid(key.map_or_else(|| text.to_owned(), |key| format!("`{key}`: {text}")));
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    if found.starts_with("unknown field") {
        let known: Vec<&str> = quoted(expected).chain(shared.iter().copied()).collect();
        unknown_key(quoted(found).next().unwrap_or_default(), table, &known)
    } else if found.starts_with("unknown variant") {
        let (value, known) = (quoted(found).next().unwrap_or_default(), quoted(expected).collect::<Vec<_>>());
        of_key(&format!("\"{value}\" is not one of the choices")).with_help(choices(value, &known))
    } else if found.starts_with("missing field") {
        Error::invalid(format!("{table} needs the key `{}`", quoted(found).next().unwrap_or_default()))
    } else if found.starts_with("invalid type") || found.starts_with("invalid value") {
        of_key(&format!("expected {}", kind_of_value(expected)))
    } else if found.starts_with("wanted ") {
        of_key("expected text in quotes")
    } else {
        of_key(message)
    }
}

fn unknown_key(key: &str, table: &str, known: &[&str]) -> Error {
    let error = Error::invalid(format!("unknown key `{key}` in {table}"));
    if !known.contains(&"schedule") && schema::job_keys().iter().any(|job_key| job_key == key) && !known.contains(&key)
    {
        return error.with_help(format!("`{key}` is a key of the job: move it above the first [table]"));
    }
    error.with_help(choices(key, known))
}

pub fn choices(wanted: &str, known: &[&str]) -> String {
    match nearest(wanted, known.iter().copied()).first() {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}

fn kind_of_value(expected: &str) -> &str {
    match expected {
        "a string" | "path string" => "text in quotes",
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list, such as [\"a\", \"b\"]",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative, within this key's range",
        "i32" | "i64" => "a whole number",
        _ if expected.contains("nonzero") => "a whole number, 1 or more",
        _ if expected == "a map" || expected.contains("struct ") || expected.contains("tagged enum") => {
            "a table, such as { key = \"value\" }"
        }
        _ => expected,
    }
}
