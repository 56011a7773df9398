//! Tables and queries.

pub mod settings;
pub mod sink;
mod source;

use self::settings::{SqlSink, SqlSource, WriteMode};
use super::channel::Channel;
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;
use crate::config::Context;
use crate::config::Secret;
use crate::database::Target;
use crate::error::Result;

pub const STARTER: &str = include_str!("starter.toml");

fn table(url: &Secret, name: &str, context: &Context) -> Option<Channel> {
    let target = Target::new(url, None, None, context).ok()?;
    Some(Channel::Table { database: format!("{}/{}", target.place, target.database_name()?), name: name.to_owned() })
}

impl SourceSettings for SqlSource {
    fn would_read_again(&self, context: &Context, written: &Channel) -> bool {
        let read = self.table.as_ref().and_then(|name| table(&self.url, name, context));
        self.condition.is_none() && read.is_some_and(|read| read.meets(written))
    }

    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn watermark_field(&self) -> Option<&str> {
        self.watermark.0.first().map(String::as_str).filter(|name| *name != "none")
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

    fn channel(&self, context: &Context) -> Option<Channel> {
        table(&self.url, self.table.as_ref()?, context)
    }

    fn wants_large_batches(&self) -> bool {
        true
    }
}
