//! Topics on Kafka, through librdkafka. A job's offsets are progress like any other, and live in its state.

mod client;
mod config;
mod fetcher;
mod keys;
mod offsets;
mod records;
mod sink;
mod source;
mod topic;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::client::Cluster;
use super::broker::Broker;
use super::settings::{QueueSink, QueueSource};
use crate::connector::sink::{Built, Sink};
use crate::connector::source::Operable;

pub const BROKER: Broker = Broker {
    name: "Kafka",
    schemes: &["kafka", "kafkas"],
    default_ports: Some(config::PORTS),
    keys: &[
        "password",
        "ca_file",
        "client_cert",
        "client_key",
        "sasl",
        "properties",
        "message_key",
        "key_into",
        "partitions",
        "group",
    ],
    is_name: is_topic,
    name_rule: "a topic's name is up to 249 ASCII letters, digits, `_`, `-` and `.`",
    takes_deletes: true,
    source: build_source,
    sink: build_sink,
};

fn is_topic(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    name.len() <= 249 && name.bytes().all(is_allowed) && !matches!(name, "" | "." | "..")
}

fn build_source(config: &QueueSource, context: &Context) -> Result<Box<dyn Operable>> {
    let cluster = Cluster::new(&config.queue, config.connection()?, config::CONSUMER, context)?;
    Ok(Box::new(source::Reader::new(cluster, config, context)?))
}

fn build_sink(config: &QueueSink, context: &Context) -> Result<Built> {
    let topic = config.required_queue()?;
    let cluster = Cluster::new(topic, config.connection()?, config::PRODUCER, context)?;
    let sink = sink::Publisher::new(cluster, config, context)?;
    Ok(Built { default_name: format!("kafka:{topic}"), sink: Sink::AtLeastOnce(Box::new(sink)) })
}
