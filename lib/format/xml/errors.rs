//! What is said of XML that is not well-formed.

use tidepoll_base::error::Error;

use crate::limits::{excerpt, is_plain_name};

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_record(format!("not well-formed XML: {cause}")).with_help("fix the XML there")
}

/// The name that is open is never shown, since text such as `<ann@example.com>` opens an element too.
pub fn mismatched(closed: &str, open: Option<&str>) -> Error {
    let closed = if closed.len() <= 40 && is_plain_name(closed) { format!("{closed:?}") } else { excerpt(closed) };
    match open {
        Some(open) => {
            malformed(format_args!("the end tag of {closed} comes while a tag with {} is open", excerpt(open)))
        }
        None => malformed(format_args!("the end tag of {closed} closes nothing")),
    }
}
