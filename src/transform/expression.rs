//! `filter` and `map`.

use super::Transform;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn filter(_config: &config::transform::Expression, _context: &Context) -> Result<Box<dyn Transform>> {
    Err(Error::invalid("not built yet"))
}

pub fn map(_config: &config::transform::Expression, _context: &Context) -> Result<Box<dyn Transform>> {
    Err(Error::invalid("not built yet"))
}
