//! Queues on NATS JetStream. A job's place in one is the number of the last message that has succeeded, and
//! it lives in the job's own state: the server only hears of it afterwards.

mod consumer;
mod sink;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::Context;
use tidepoll_net::nats::{self, Server};

use super::broker::{Broker, PLAIN_NAME_RULE, is_plain_name};
use super::headers::Headers;
use super::inbox::Inbox;
use super::settings::{Connection, QueueSink, QueueSource};
use crate::connector::sink::{Built, Sink};
use crate::connector::source::Operable;

pub const BROKER: Broker = Broker {
    name: "JetStream",
    schemes: &["nats", "tls"],
    default_ports: None,
    keys: &["password", "ca_file", "client_cert", "client_key", "replicas", "ack_timeout"],
    is_name: is_plain_name,
    name_rule: PLAIN_NAME_RULE,
    takes_deletes: false,
    source: build_source,
    sink: build_sink,
};

fn client(queue: &str, keys: Connection<'_>, context: &Context) -> Result<nats::Broker> {
    let Connection { url, password, tls, replicas, .. } = keys;
    nats::Broker::new(queue, &Server { url, password, tls, replicas }, context)
}

fn build_source(config: &QueueSource, context: &Context) -> Result<Box<dyn Operable>> {
    let client = client(&config.queue, config.connection()?, context)?;
    Ok(Box::new(source::Reader::new(client, Inbox::new(config), config, context)))
}

fn build_sink(config: &QueueSink, context: &Context) -> Result<Built> {
    let queue = config.required_queue()?;
    let sink = sink::Publisher::new(client(queue, config.connection()?, context)?, Headers::new(config)?, context);
    Ok(Built { default_name: format!("jetstream:{queue}"), sink: Sink::AtLeastOnce(Box::new(sink)) })
}
