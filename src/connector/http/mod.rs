//! HTTP APIs and endpoints.

mod reply;
pub mod settings;
mod sink;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Supply};
use tidepoll_format::settings::FixedReading;

use self::settings::{HttpSink, HttpSource};
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::ranged::{Ranged, WatermarkRange};
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for HttpSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn ranged(&self, context: &Context, range: WatermarkRange) -> Result<Box<dyn Ranged>> {
        source::ranged(self, context, range)
    }

    fn watermark_fields(&self) -> Option<Vec<String>> {
        Some(self.watermark.iter().cloned().collect())
    }

    fn fixed_width(&self) -> Option<&FixedReading> {
        self.fixed.as_ref()
    }

    fn capabilities(&self) -> SourceCapabilities {
        let has_watermark = self.watermark.as_ref().is_some_and(|field| field != "none");
        let gives_whole_sets = !has_watermark && self.update.is_none() && self.key.is_none();
        SourceCapabilities {
            supply: if gives_whole_sets { Supply::WholePolls } else { Supply::Changes },
            gives_whole_sets,
            only_news_by: Some(match () {
                () if has_watermark => ("watermark", "remove it"),
                () if self.update.is_some() => ("update", "remove it"),
                () => ("key", "remove it from the source; `changes` has a `key` of its own"),
            }),
            has_parents: self.parent.is_some(),
            gives_versions: self.key.is_some(),
            ..Default::default()
        }
    }
}

impl SinkSettings for HttpSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn capabilities(&self) -> SinkCapabilities {
        let method = self.method.as_deref().unwrap_or_default().to_uppercase();
        let url =
            Template::parse("url", self.url.expose()).ok().filter(|_| matches!(&*method, "PUT" | "PATCH" | "DELETE"));
        let key_fields = url.iter().flat_map(Template::slots).map(str::to_owned).collect();
        SinkCapabilities { key_fields, ..Default::default() }
    }

    fn distinction(&self) -> String {
        at_server(Some(&self.url))
    }
}
