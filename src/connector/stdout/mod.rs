//! Standard output.

pub mod settings;
mod sink;

use self::settings::StdoutSink;
use super::settings::{SinkSettings, as_format};
use super::sink::Built;
use crate::config::Context;
use crate::error::Result;

impl SinkSettings for StdoutSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        as_format(self.format)
    }
}
