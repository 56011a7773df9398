//! What is said of XML that is not well-formed.

use tidepoll_base::error::Error;

use crate::limits::excerpt;

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_record(format!("not well-formed XML: {cause}")).with_help("fix the XML there")
}

pub fn mismatched(closed: &str, open: Option<&str>) -> Error {
    match open {
        Some(open) => {
            malformed(format_args!("the end tag of {} comes while {} is open", excerpt(closed), excerpt(open)))
        }
        None => malformed(format_args!("the end tag of {} closes nothing", excerpt(closed))),
    }
}
