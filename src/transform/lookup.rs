//! Adds the row that a field points to.

use super::Transform;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(_config: &config::transform::Lookup, _context: &Context) -> Result<Box<dyn Transform>> {
    Err(Error::invalid("not built yet"))
}
