//! What is said of XML that is not well-formed.

use tidepoll_base::error::Error;

use crate::limits::excerpt;

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_record(format!("not well-formed XML: {cause}")).with_help("fix the XML there")
}

/// The name that is open is never shown, since text such as `<ann@example.com>` opens an element too.
pub fn mismatched(closed: &str, open: Option<&str>) -> Error {
    let is_name = closed.len() <= 40 && closed.chars().all(|sign| sign.is_alphabetic() || "_-:".contains(sign));
    let closed = if is_name { format!("{closed:?}") } else { excerpt(closed) };
    match open {
        Some(open) => {
            malformed(format_args!("the end tag of {closed} comes while a tag with {} is open", excerpt(open)))
        }
        None => malformed(format_args!("the end tag of {closed} closes nothing")),
    }
}
