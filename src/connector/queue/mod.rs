//! Queues, in the state or on NATS JetStream.

pub mod settings;
mod sink;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::settings::{QueueSink, QueueSource};
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::channel::Channel;
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for QueueSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn channel(&self, _context: &Context) -> Option<Channel> {
        Some(Channel::Queue(self.queue.clone()))
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { reads_queue: true, ..Default::default() }
    }
}

impl SinkSettings for QueueSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        at_server(self.url.as_ref())
    }

    fn channel(&self, _context: &Context) -> Option<Channel> {
        Some(Channel::Queue(self.queue.clone()))
    }

    fn capabilities(&self) -> SinkCapabilities {
        // A broker's queue may have other readers, so a delete there is a message with the field `_deleted`.
        SinkCapabilities { takes_deletes: self.url.is_none(), ..Default::default() }
    }
}
