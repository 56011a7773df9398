//! Which format a state has, and which ones this release opens.

use tidepoll_base::error::{Error, Result};

/// The format that this release writes. It migrates every earlier one.
pub const FORMAT_VERSION: u32 = 3;

/// Stands in for the format while an import is under way, so that half a state is never used.
pub const IMPORTING: &str = "importing";

pub fn check_format(format: &str) -> Result<u32> {
    match format.trim().parse::<u32>() {
        Ok(known @ 1..=FORMAT_VERSION) => Ok(known),
        Ok(newer) if newer > FORMAT_VERSION => Err(Error::needs_person(format!(
            "it has format {newer}, which is newer than this release's format {FORMAT_VERSION}; nothing was changed"
        ))
        .with_help("upgrade tidepoll to the release that wrote it, or a later one")),
        _ => Err(Error::needs_person("its format version cannot be read; nothing was changed")
            .with_help("restore it from a backup, or point --state at the right place")),
    }
}
