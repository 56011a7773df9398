//! The keys of queue sources and sinks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, Error as _};
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Names, Period, Secret};
use tidepoll_net::tls::TlsKeys;

/// Reads a queue, first in, first out. Each job gets every message, except on RabbitMQ, where the jobs share them. See
/// [Order and queues](order-and-queues.md) and [Kafka and RabbitMQ](brokers.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSource {
    /// The queue's name. On JetStream it is the subject, and on Kafka the topic.
    pub queue: String,
    /// `nats://host:4222` or `tls://…` for JetStream, `kafka://host:9092` or `kafkas://…` for Kafka,
    /// `amqp://user@host/vhost` or `amqps://…` for RabbitMQ. Separate the servers of a cluster with commas. Default:
    /// the queue built into the state.
    pub url: Option<Secret>,
    /// The password of the user that `url` names, or for JetStream a token if it names none. Default: the one in `url`.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// JetStream: the number of replicas of a stream that tidepoll creates. Default: 1.
    pub replicas: Option<u8>,
    /// How long JetStream waits for a message to succeed before it offers it again. The job still
    /// delivers it once. Default: `30s`.
    pub ack_timeout: Option<Period>,
    /// A field to add to each record, holding the message's headers. Default: none.
    pub headers_into: Option<String>,
    /// Kafka: how the user in `url` signs in. Default: `plain`.
    pub sasl: Option<Sasl>,
    /// Kafka: settings for librdkafka, but none that would weaken a guarantee. Default: none.
    #[serde(default, deserialize_with = "properties")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub properties: BTreeMap<String, Secret>,
    /// Kafka: the field that gets the message's key, as text, replacing any field of that name. For a key that is a
    /// JSON object, give a list of its members. A tombstone then becomes a delete. Default: none, and a tombstone is a
    /// bad record.
    pub key_into: Option<Names>,
    /// Kafka: the partitions that this job reads. Default: all, also new ones.
    pub partitions: Option<Vec<u32>>,
    /// Kafka: the group to which the job's offsets are reported, for lag monitors. Default: `tidepoll-JOB`.
    pub group: Option<String>,
}

/// Sends each record to a queue, as one JSON message. See [Order and queues](order-and-queues.md) and [Kafka and
/// RabbitMQ](brokers.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSink {
    /// The queue's name. On JetStream it is the subject, and on Kafka the topic. Required without `exchange`.
    pub queue: Option<String>,
    /// `nats://host:4222` or `tls://…` for JetStream, `kafka://host:9092` or `kafkas://…` for Kafka,
    /// `amqp://user@host/vhost` or `amqps://…` for RabbitMQ. Separate the servers of a cluster with commas. Default:
    /// the queue built into the state.
    pub url: Option<Secret>,
    /// The password of the user that `url` names, or for JetStream a token if it names none. Default: the one in `url`.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// JetStream: the number of replicas of a stream that tidepoll creates. Default: 1.
    pub replicas: Option<u8>,
    /// Headers of each message. A value may hold `{field}`. Default: none.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// Kafka: how the user in `url` signs in. Default: `plain`.
    pub sasl: Option<Sasl>,
    /// Kafka: settings for librdkafka, but none that would weaken a guarantee. Default: none.
    #[serde(default, deserialize_with = "properties")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub properties: BTreeMap<String, Secret>,
    /// Kafka: each message's key, such as `{order_id}`. Default: the key of the source table, of a `changes` transform
    /// or of the source's `key_into`; else the job's `ordering_key`.
    pub message_key: Option<String>,
    /// RabbitMQ: the exchange to publish to, in place of `queue`. Default: none.
    pub exchange: Option<String>,
    /// RabbitMQ: each message's routing key at `exchange`. It may hold `{field}`. Default: empty.
    pub routing_key: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub enum Sasl {
    #[serde(rename = "plain")]
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

/// The keys by which a source or a sink reaches its broker.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub url: &'a Secret,
    pub password: Option<&'a Secret>,
    pub tls: &'a TlsKeys,
    pub replicas: Option<u8>,
    pub sasl: Option<Sasl>,
    pub properties: &'a BTreeMap<String, Secret>,
}

/// Writes what both tables have. The keys that follow the table's name are the optional ones that not every queue takes.
macro_rules! shared {
    ($table:ty: $($key:ident),+) => {
        impl $table {
            pub fn connection(&self) -> Result<Connection<'_>> {
                let url = self.url.as_ref().ok_or_else(|| Error::setting("url", "a broker needs a `url`"))?;
                let (password, tls, properties) = (self.password.as_ref(), &self.tls, &self.properties);
                Ok(Connection { url, password, tls, replicas: self.replicas, sasl: self.sasl, properties })
            }

            pub fn given_keys(&self) -> Vec<&'static str> {
                let properties = (!self.properties.is_empty()).then_some("properties");
                let keys = [$(self.$key.as_ref().map(|_| stringify!($key)),)+ self.tls.first_given(), properties];
                keys.into_iter().flatten().collect()
            }
        }
    };
}

shared!(QueueSource: password, replicas, ack_timeout, sasl, key_into, partitions, group);
shared!(QueueSink: password, replicas, sasl, message_key, exchange, routing_key);

impl QueueSink {
    pub fn required_queue(&self) -> Result<&str> {
        self.queue.as_deref().ok_or_else(|| Error::invalid("the key `queue` is missing"))
    }
}

/// TOML makes tables of a name with dots unless it is in quotes, so both spellings are taken.
fn properties<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, Secret>, D::Error> {
    let mut unread = Vec::from_iter(BTreeMap::<String, Value>::deserialize(input)?);
    let mut properties = BTreeMap::new();
    while let Some((name, value)) = unread.pop() {
        match value {
            Value::Object(inner) => unread.extend(inner.into_iter().map(|(part, it)| (format!("{name}.{part}"), it))),
            Value::String(text) => _ = properties.insert(name, Secret::new(text)),
            Value::Number(_) | Value::Bool(_) => _ = properties.insert(name, Secret::new(value.to_string())),
            Value::Array(_) | Value::Null => return Err(D::Error::custom(format!("{name} takes a single value"))),
        }
    }
    Ok(properties)
}

/// The header that makes a message at a broker a delete.
pub const DELETED_HEADER: &str = "Tidepoll-Deleted";
