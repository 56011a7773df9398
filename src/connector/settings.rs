//! What a connector's settings say of it, and how it is built from them. Nothing here reaches a server.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Secret, Supply};
use tidepoll_format::settings::OutputFormat;
use tidepoll_store::Scope;

use super::audit::{AuditedSink, AuditedSource};
use super::channel::Channel;
use super::hook::Hook;
use super::member::{FamilyPast, Member};
use super::sink::Built;
use super::source::Operable;

pub trait SourceSettings: Debug + Send + Sync + 'static {
    /// A wrong setting gives an error of class `Invalid`, with the setting's name as its key.
    fn build(&self, context: &Context) -> Result<BuiltSource>;

    /// `Some` if it stands for many sources. It is then never built itself.
    fn family(&self) -> Option<&dyn Family> {
        None
    }

    /// Whether it compares its rows with those that it has delivered, and so gives deletes.
    fn compares(&self) -> bool {
        false
    }

    /// All its records, for an audit. `state` is its scope, and only to be read. `None` if it cannot be audited.
    fn audited(&self, _context: &Context, _state: &Scope) -> Result<Option<Box<dyn AuditedSource>>> {
        Ok(None)
    }

    /// Whether a record is a version of a row with a key, so that a later record of that key takes its place.
    fn gives_versions(&self) -> bool {
        false
    }

    /// Whether it gives files as they are, and no records.
    fn is_raw(&self) -> bool {
        false
    }

    /// The field of each record that is its watermark, if one is.
    fn watermark_field(&self) -> Option<&str> {
        None
    }

    /// Whether another job's sink can feed it through a queue.
    fn reads_queue(&self) -> bool {
        false
    }

    /// Whether each of its files or polls is all that there is, and not just what is new.
    fn gives_whole_sets(&self) -> bool {
        false
    }

    fn supply(&self) -> Supply {
        if self.gives_whole_sets() { Supply::WholePolls } else { Supply::Changes }
    }

    /// The folder or queue that it reads, through which another job may feed it.
    fn channel(&self, _context: &Context) -> Option<Channel> {
        None
    }

    /// Whether it would deliver a row again that a sink has changed there.
    fn would_read_again(&self, _context: &Context, _written: &Channel) -> bool {
        false
    }

    /// Whether reading its first records is sure to change nothing, so that `check --connect` may.
    fn can_be_sampled(&self) -> bool {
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

    /// What tells it from another sink with the same default name: its server, format or arguments. State is kept
    /// under this, so its spelling never changes.
    fn distinction(&self) -> String;

    /// Whether every poll makes an output, even with no records.
    fn writes_empty(&self) -> bool {
        false
    }

    /// What it holds, for an audit. `None` if that cannot be read back. It does not use `state`.
    fn audited(&self, _context: &Context, _state: &Scope) -> Result<Option<Box<dyn AuditedSink>>> {
        Ok(None)
    }

    /// Whether it takes a `raw` file part by part.
    fn streams_files(&self) -> bool {
        false
    }

    /// Whether it pays so much for each batch that larger ones are worth their memory.
    fn wants_large_batches(&self) -> bool {
        false
    }

    /// Whether it has columns that a record may not fit, and so has something to say of a sample.
    fn has_columns(&self) -> bool {
        false
    }

    /// Whether it knows a delete for what it is. Any other sink gets it with the field `_deleted`.
    fn takes_deletes(&self) -> bool {
        false
    }

    /// As `replaces`, but perhaps only for a table without a key.
    fn may_replace(&self) -> bool {
        self.replaces()
    }

    /// Whether it only adds rows, and has no way to show a delete.
    fn refuses_deletes(&self) -> bool {
        false
    }

    /// Whether each source file or poll lands whole or not at all.
    fn is_whole(&self) -> bool {
        false
    }

    /// Whether it is a copy of the source's table that nothing else writes to.
    fn is_mirror(&self) -> bool {
        false
    }

    /// For an at-least-once sink: the fields that name what a record overwrites at the target, if it does.
    fn key_fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether each source file or poll takes the place of all that it holds.
    fn replaces(&self) -> bool {
        false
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
