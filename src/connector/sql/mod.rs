//! Tables and queries.

pub mod settings;
pub mod sink;
mod source;

use self::settings::{SqlSink, SqlSource, WriteMode};
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;
use crate::config::Context;
use crate::error::Result;

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for SqlSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn gives_whole_sets(&self) -> bool {
        self.watermark.0 == ["none"]
    }
}

impl SinkSettings for SqlSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        let database = url::Url::parse(self.url.expose()).map(|url| url.path().to_owned()).unwrap_or_default();
        at_server(Some(&self.url)) + &database
    }

    fn takes_deletes(&self) -> bool {
        true
    }

    fn replaces(&self) -> bool {
        self.mode == WriteMode::Replace
    }

    fn wants_large_batches(&self) -> bool {
        true
    }
}
