//! Queues, in the state or on NATS JetStream.

pub mod settings;
mod sink;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::settings::{QueueSink, QueueSource};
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

    fn reads_queue(&self) -> bool {
        true
    }
}

impl SinkSettings for QueueSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        at_server(self.url.as_ref())
    }

    /// A broker's queue may have other readers, so its messages hold the field too.
    fn takes_deletes(&self) -> bool {
        self.url.is_none()
    }

    fn channel(&self, _context: &Context) -> Option<Channel> {
        Some(Channel::Queue(self.queue.clone()))
    }
}
