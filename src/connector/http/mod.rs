//! HTTP APIs and endpoints.

mod reply;
pub mod settings;
mod sink;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::Context;
use tidepoll_config::template::Template;

use self::settings::{HttpSink, HttpSource};
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for HttpSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn gives_versions(&self) -> bool {
        self.key.is_some()
    }

    fn gives_whole_sets(&self) -> bool {
        self.watermark.as_ref().is_none_or(|field| field == "none") && self.update.is_none() && self.key.is_none()
    }
}

impl SinkSettings for HttpSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn key_fields(&self) -> Vec<String> {
        let method = self.method.as_deref().unwrap_or_default().to_uppercase();
        let url =
            Template::parse("url", self.url.expose()).ok().filter(|_| matches!(&*method, "PUT" | "PATCH" | "DELETE"));
        url.iter().flat_map(Template::slots).map(str::to_owned).collect()
    }

    fn distinction(&self) -> String {
        at_server(Some(&self.url))
    }
}
