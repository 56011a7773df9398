//! One record a poll.

use super::Source;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(_config: &config::simple::TickSource, _context: &Context) -> Result<Box<dyn Source>> {
    Err(Error::invalid("not built yet"))
}
