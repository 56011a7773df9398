//! Files as a source.

use super::Source;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(
    _protocol: config::files::Protocol,
    _config: &config::files::FileSource,
    _context: &Context,
) -> Result<Box<dyn Source>> {
    Err(Error::invalid("not built yet"))
}
