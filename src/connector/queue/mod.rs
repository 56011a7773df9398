//! Queues, in the state or at a broker. Each kind is one folder, and one row of `BROKERS`.

mod address;
mod broker;
mod built_in;
mod confirmed;
mod cursor;
mod headers;
mod inbox;
mod jetstream;
mod kafka;
mod payload;
mod rabbitmq;
pub mod settings;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};

use self::address::Address;
use self::broker::Broker;
use self::settings::{QueueSink, QueueSource};
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::channel::Channel;
use super::settings::{BuiltSource, SinkSettings, SourceSettings, at_server};
use super::sink::Built;

pub const STARTER: &str = include_str!("starter.toml");

const BROKERS: [&Broker; 3] = [&jetstream::BROKER, &kafka::BROKER, &rabbitmq::BROKER];

fn broker(url: Option<&Secret>) -> Result<&'static Broker> {
    let Some(url) = url else { return Ok(&built_in::BROKER) };
    let scheme = url.expose().trim().split_once("://").map_or("", |(scheme, _)| scheme).to_lowercase();
    BROKERS.into_iter().find(|broker| broker.schemes.contains(&scheme.as_str())).ok_or_else(|| {
        let schemes = BROKERS.map(|broker| format!("{}:// for {}", broker.schemes[0], broker.name)).join(", ");
        Error::setting("url", "`url` is not the address of a broker")
            .with_help(format!("start it with {schemes}; or remove it to use the built-in queue"))
    })
}

impl SourceSettings for QueueSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        let broker = broker(self.url.as_ref())?;
        broker.check(Some(&self.queue), self.given_keys())?;
        if self.ack_timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            return Err(Error::setting("ack_timeout", "ack_timeout must be above zero"));
        }
        (broker.source)(self, context).map(BuiltSource::from)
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
        let broker = broker(self.url.as_ref())?;
        broker.check(self.queue.as_deref(), self.given_keys())?;
        (broker.sink)(self, context)
    }

    fn distinction(&self) -> String {
        let url = self.url.as_ref();
        let port = broker(url).ok().and_then(|broker| broker.default_ports);
        match url.zip(port).and_then(|(url, ports)| Address::parse(url, None, ports).ok()) {
            Some(address) => format!("at {}/{}", address.first_server(), address.path),
            None => at_server(url),
        }
    }

    fn channel(&self, _context: &Context) -> Option<Channel> {
        self.queue.clone().map(Channel::Queue)
    }

    fn capabilities(&self) -> SinkCapabilities {
        let takes_deletes = broker(self.url.as_ref()).is_ok_and(|broker| broker.takes_deletes);
        SinkCapabilities { takes_deletes, ..Default::default() }
    }
}
