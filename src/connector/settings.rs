//! What a connector's settings say of it, and how it is built from them. Nothing here reaches a server.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Secret};
use tidepoll_format::settings::{FixedReading, OutputFormat};
use tidepoll_store::Scope;

use super::audit::{AuditedSink, AuditedSource};
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::channel::Channel;
use super::hook::Hook;
use super::member::{FamilyPast, Member};
use super::ranged::{Ranged, WatermarkRange, no_range};
use super::sink::Built;
use super::source::Operable;

pub trait SourceSettings: Debug + Send + Sync + 'static {
    /// A wrong setting gives an error of class `Invalid`, with the setting's name as its key.
    fn build(&self, context: &Context) -> Result<BuiltSource>;

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities::default()
    }

    /// `Some` if it stands for many sources. It is then never built itself.
    fn family(&self) -> Option<&dyn Family> {
        None
    }

    /// All its records, for an audit. `state` is its scope, and only to be read. `None` if it cannot be audited.
    fn audited(&self, _context: &Context, _state: &Scope) -> Result<Option<Box<dyn AuditedSource>>> {
        Ok(None)
    }

    /// Its records of one range of watermarks, for a backfill. If it has no ranges, an error of class `Invalid` says why.
    fn ranged(&self, _context: &Context, _range: WatermarkRange) -> Result<Box<dyn Ranged>> {
        Err(no_range("only a table, a folder or an API with a watermark has one"))
    }

    /// The fields whose values its watermark may be. `None` if its table decides, as `comparison::CHOSEN_WATERMARK` then tells.
    fn watermark_fields(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    /// The field of each record that is its watermark, if one is.
    fn watermark_field(&self) -> Option<&str> {
        None
    }

    /// Its `[source.fixed]`, if it has one.
    fn fixed_width(&self) -> Option<&FixedReading> {
        None
    }

    /// The folder or queue that it reads, through which another job may feed it.
    fn channel(&self, _context: &Context) -> Option<Channel> {
        None
    }

    /// Whether it would deliver a row again that a sink has changed there.
    fn would_read_again(&self, _context: &Context, _written: &Channel) -> bool {
        false
    }

    /// Whether it would take the local file at this absolute path.
    fn would_take(&self, _context: &Context, _file: &[u8]) -> Result<bool> {
        Ok(false)
    }
}

/// A source whose server lists its members. The daemon asks again every few seconds.
#[async_trait]
pub trait Family: Send + Sync {
    /// The keys of each member's `variables`.
    fn variables(&self) -> &'static [&'static str];

    /// In the same order each time. `past` is missing where there is no state, as in `check`.
    async fn members(&self, context: &Context, past: Option<&FamilyPast>) -> Result<Vec<Member>>;

    /// A made-up member, with which `check` can try the job without a server.
    fn sample(&self) -> Member;

    fn settings_of(&self, member: &Member) -> Arc<dyn SourceSettings>;

    /// The key of `per_table` that is the member's, if one is.
    fn key_of(&self, member: &Member) -> Option<String>;
}

pub struct BuiltSource {
    pub source: Box<dyn Operable>,
    /// Where requests feed the source, if they do.
    pub hook: Option<Arc<dyn Hook>>,
}

impl From<Box<dyn Operable>> for BuiltSource {
    fn from(source: Box<dyn Operable>) -> Self {
        Self { source, hook: None }
    }
}

pub trait SinkSettings: Debug + Send + Sync + 'static {
    /// A wrong setting gives an error of class `Invalid`, with the setting's name as its key.
    fn build(&self, context: &Context) -> Result<Built>;

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities::default()
    }

    /// Its settings in the job of one table of a family, if each table has a target of its own.
    fn for_table(&self, _table: &str) -> Option<Arc<dyn SinkSettings>> {
        None
    }

    /// What tells it from another sink with the same default name: its server, format or arguments. State is kept
    /// under this, so its spelling never changes.
    fn distinction(&self) -> String;

    /// What it holds, for an audit. `None` if that cannot be read back. It does not use `state`.
    fn audited(&self, _context: &Context, _state: &Scope) -> Result<Option<Box<dyn AuditedSink>>> {
        Ok(None)
    }

    /// Where it writes, if a source could read there.
    fn channel(&self, _context: &Context) -> Option<Channel> {
        None
    }

    /// The absolute path of a file such as it writes, if it writes on this machine.
    fn sample_file(&self, _context: &Context) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

/// A sink's `distinction` by its server. Empty if there is none.
pub(super) fn at_server(url: Option<&Secret>) -> String {
    let place = |url: url::Url| {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("at {}{port}", url.host_str().unwrap_or(""))
    };
    url.and_then(|url| url::Url::parse(url.expose()).ok()).map(place).unwrap_or_default()
}

/// A sink's `distinction` by its format.
pub(super) fn as_format(format: Option<OutputFormat>) -> String {
    format!("as {:?}", format.unwrap_or(OutputFormat::Jsonl)).to_lowercase()
}
