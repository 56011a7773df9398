//! Queues as a sink.

use super::Built;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(_config: &config::queue::QueueSink, _context: &Context) -> Result<Built> {
    Err(Error::invalid("not built yet"))
}
