//! Standard output.

pub mod settings;
mod sink;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::settings::StdoutSink;
use super::settings::{SinkSettings, as_format};
use super::sink::Built;

impl SinkSettings for StdoutSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        as_format(self.format)
    }
}
