//! Picks, casts and renames fields.

use super::Transform;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(_config: &config::transform::Fields, _context: &Context) -> Result<Box<dyn Transform>> {
    Err(Error::invalid("not built yet"))
}
