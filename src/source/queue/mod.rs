//! Queues as a source.

use super::Source;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(_config: &config::queue::QueueSource, _context: &Context) -> Result<Box<dyn Source>> {
    Err(Error::invalid("not built yet"))
}
