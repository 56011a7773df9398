//! The limits that hold for every format, and the errors past them.

use tidepoll_base::error::Error;
use tidepoll_record::MAX_DEPTH;

pub const MAX_COLUMNS: usize = 65_536;

pub fn too_many_columns() -> Error {
    Error::bad_record(format!("the row has more than {MAX_COLUMNS} columns"))
        .with_help("check the file's line ends, and `delimiter`")
}

pub fn too_large(max_record_bytes: usize) -> Error {
    Error::bad_record(format!("the record is larger than max_record_size ({max_record_bytes} bytes)")).with_help(
        "raise `max_record_size`; if this is many records in one, set `records` to their path or check `format`",
    )
}

pub fn too_deep() -> Error {
    Error::bad_record(format!("the record is nested more than {MAX_DEPTH} deep"))
        .with_help("have the sender flatten it")
}

/// Describes the start of `text` for a message. That reaches logs and alerts, so it shows only the punctuation, with `9`
/// for each digit and `x` for any other character.
pub fn excerpt(text: &str) -> String {
    let hide = |sign: char| match sign {
        _ if sign.is_numeric() => '9',
        _ if sign.is_ascii() && !sign.is_ascii_alphabetic() => sign,
        _ => 'x',
    };
    let start = &text[..text.floor_char_boundary(40)];
    let form: String = start.chars().map(hide).collect();
    format!("text of the form {form:?}{}", if start.len() < text.len() { "…" } else { "" })
}

/// Whether a message may show `name`. Keys and tags can be values too, such as an address or an ID.
pub fn is_plain_name(name: &str) -> bool {
    let digits = name.chars().filter(|sign| sign.is_numeric()).count();
    let is_word =
        name.trim_start_matches(['@', '$']).chars().all(|sign| sign.is_alphanumeric() || "_-:.".contains(sign));
    is_word && digits <= 3
}
