//! Queues on RabbitMQ, over AMQP 0-9-1. It has no offsets: a message is there until it is acknowledged.

mod consumer;
mod delivery;
mod link;
mod sink;
mod source;
mod stored;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::link::Server;
use super::broker::Broker;
use super::settings::{QueueSink, QueueSource};
use crate::connector::sink::{Built, Sink};
use crate::connector::source::Operable;

pub const BROKER: Broker = Broker {
    name: "RabbitMQ",
    schemes: &["amqp", "amqps"],
    default_ports: Some(link::PORTS),
    keys: &["password", "ca_file", "client_cert", "client_key", "exchange", "routing_key"],
    is_name: link::is_name,
    name_rule: "a queue's name is from 1 to 255 bytes, without control characters",
    takes_deletes: false,
    source: build_source,
    sink: build_sink,
};

fn build_source(config: &QueueSource, context: &Context) -> Result<Box<dyn Operable>> {
    let server = Server::new(format!("queue \"{}\"", config.queue), config.connection()?, context)?;
    Ok(Box::new(source::Reader::new(server, config, context)))
}

fn build_sink(config: &QueueSink, context: &Context) -> Result<Built> {
    let sink = sink::Publisher::new(config, context)?;
    Ok(Built { default_name: sink.default_name(), sink: Sink::AtLeastOnce(Box::new(sink)) })
}
