//! The keys of queue sources and sinks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, Error as _};
use tidepoll_base::error::Result;
use tidepoll_config::{Period, Secret};
use tidepoll_net::nats::Server;
use tidepoll_net::tls::TlsKeys;

/// A queue, read first in, first out. Each job that reads it gets all of it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSource {
    /// The queue's name: letters, digits, `_`, `-` and `.`. On JetStream it is the subject.
    #[serde(deserialize_with = "name")]
    pub queue: String,
    /// `nats://host:4222`, or `tls://…`, for JetStream; commas part the servers of a cluster.
    /// Default: the queue built into the state.
    pub url: Option<Secret>,
    /// JetStream: the password of the user that `url` names, or a token if it names none. Default: the one in `url`.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// JetStream: how many servers keep a stream that tidepoll makes. Default: 1.
    pub replicas: Option<u8>,
    /// How long JetStream waits for a message to succeed before it offers it again. The job still
    /// delivers it once. Default: `30s`.
    pub ack_timeout: Option<Period>,
    /// A field to add to each record, holding the message's headers. Default: none.
    pub headers_into: Option<String>,
}

/// A queue, which takes each record as one JSON message.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSink {
    /// The queue's name: letters, digits, `_`, `-` and `.`. On JetStream it is the subject.
    #[serde(deserialize_with = "name")]
    pub queue: String,
    /// `nats://host:4222`, or `tls://…`, for JetStream; commas part the servers of a cluster.
    /// Default: the queue built into the state.
    pub url: Option<Secret>,
    /// JetStream: the password of the user that `url` names, or a token if it names none. Default: the one in `url`.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// JetStream: how many servers keep a stream that tidepoll makes. Default: 1.
    pub replicas: Option<u8>,
    /// Headers of each message. A value may hold `{field}`. Default: none.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
}

impl QueueSource {
    pub fn server(&self) -> Result<Option<Server<'_>>> {
        let tls = &self.tls;
        Server::new(self.url.as_ref(), self.password.as_ref(), tls, self.replicas)
    }
}

impl QueueSink {
    pub fn server(&self) -> Result<Option<Server<'_>>> {
        let tls = &self.tls;
        Server::new(self.url.as_ref(), self.password.as_ref(), tls, self.replicas)
    }
}

/// Both kinds of queue take the same names, so that adding `url` is all it takes to change kind.
fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let name = String::deserialize(input)?;
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if name.len() <= 200 && name.split('.').all(is_word) {
        return Ok(name);
    }
    Err(D::Error::custom("a queue's name is up to 200 letters, digits, `_` and `-`, with `.` between words"))
}

/// The header that makes a message at a broker a delete.
pub const DELETED_HEADER: &str = "Tidepoll-Deleted";
