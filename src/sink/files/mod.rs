//! Files as a sink.

use super::Built;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(
    _protocol: config::files::Protocol,
    _config: &config::files::FileSink,
    _context: &Context,
) -> Result<Built> {
    Err(Error::invalid("not built yet"))
}
