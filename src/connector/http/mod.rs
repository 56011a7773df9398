//! HTTP APIs and endpoints.

mod reply;
pub mod settings;
mod sink;
mod source;

use self::settings::{HttpSink, HttpSource};
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;
use crate::config::Context;
use crate::error::Result;

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for HttpSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn gives_whole_sets(&self) -> bool {
        self.watermark.as_ref().is_none_or(|field| field == "none") && self.update.is_none() && self.key.is_none()
    }
}

impl SinkSettings for HttpSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        at_server(Some(&self.url))
    }
}
