//! Makes librdkafka's clients, asks them questions off the job's task, and turns their troubles into errors.
//!
//! A client retries for ever and reports only events. One that has lost all its brokers is replaced, so that an outage shows at once.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_net::redact::Redactor;

use super::config::{self, Role};
use crate::connector::queue::address::Address;
use crate::connector::queue::settings::Connection;

/// A question is asked again with twice the patience, and the client's events are heard in between.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);
/// The most events that are heard at once, of a client that has no messages among them.
const EVENTS_AT_ONCE: usize = 64;

pub type Consumer = BaseConsumer<Listener>;
pub type Producer = BaseProducer<Listener>;

/// Hears a client's events, while that is polled.
#[derive(Default)]
pub struct Listener {
    trouble: Mutex<Trouble>,
    pub reports: Mutex<Vec<Report>>,
}

#[derive(Default)]
struct Trouble {
    is_down: bool,
    /// The last that a connection said. A refusal is kept before a mere disconnect.
    cause: Option<(Code, String)>,
}

/// What became of a message that was produced.
pub struct Report {
    pub index: usize,
    pub partition: i32,
    pub failure: Option<Code>,
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut trouble) = (code_of(&error), self.trouble.lock());
        let is_refusal = |code| matches!(code, Code::Authentication | Code::SSL);
        match code {
            Code::AllBrokersDown => trouble.is_down = true,
            Code::PartitionEOF => {}
            _ if !is_refusal(code) && trouble.cause.as_ref().is_some_and(|(known, _)| is_refusal(*known)) => {}
            _ => trouble.cause = Some((code, reason.to_owned())),
        }
    }
}

impl Listener {
    /// librdkafka's mock cluster ends a transaction with a marker that has no checksum.
    pub fn has_met_bare_marker(&self) -> bool {
        let is_bare = |(_, reason): &(Code, String)| reason.contains("(66 bytes) failed CRC32C check (original 0x0 ");
        self.trouble.lock().cause.as_ref().is_some_and(is_bare)
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        self.reports.lock().push(match result {
            Ok(message) => Report { index, partition: message.partition(), failure: None },
            Err((error, message)) => Report { index, partition: message.partition(), failure: Some(code_of(error)) },
        });
    }
}

pub fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub trait Client: FromClientConfigAndContext<Listener> + Send + Sync + 'static {
    fn native(&self) -> &rdkafka::client::Client<Listener>;

    /// Takes one event, if there is one. A consumer's message would be lost, so this is not for one that fetches.
    fn hear(&self);

    /// Comes before it is dropped, and blocks.
    fn wind_down(&self) {}

    /// Whether it has been without any broker.
    fn was_down(&self) -> bool {
        (0..EVENTS_AT_ONCE).for_each(|_| self.hear());
        self.native().context().trouble.lock().is_down
    }
}

impl Client for Consumer {
    fn native(&self) -> &rdkafka::client::Client<Listener> {
        rdkafka::consumer::Consumer::client(self)
    }

    fn hear(&self) {
        self.poll(Duration::ZERO);
    }

    /// Dropping it does the same, but in steps of 100 ms.
    fn wind_down(&self) {
        if self.close_queue().is_ok() {
            while !self.closed() {
                self.poll(Duration::from_millis(2));
            }
        }
    }
}

impl Client for Producer {
    fn native(&self) -> &rdkafka::client::Client<Listener> {
        rdkafka::producer::Producer::client(self)
    }

    fn hear(&self) {
        self.poll(Duration::ZERO);
    }
}

/// A client, which is ended off the job's task once nobody uses it, since that waits for its threads.
pub struct Handle<C: Client>(Option<C>);

impl<C: Client> Deref for Handle<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.0.as_ref().expect("the client is taken only by `drop`")
    }
}

impl<C: Client> Drop for Handle<C> {
    fn drop(&mut self) {
        let client = self.0.take();
        let end = move || client.iter().for_each(C::wind_down);
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(end)),
            Err(_) => end(),
        }
    }
}

pub fn share<C: Client>(client: C) -> Arc<Handle<C>> {
    Arc::new(Handle(Some(client)))
}

pub struct Cluster {
    pub topic: Arc<str>,
    pub timeout: Duration,
    pub config: ClientConfig,
    server: String,
    redactor: Redactor,
}

impl Cluster {
    pub fn new(topic: &str, keys: Connection<'_>, role: Role, context: &Context) -> Result<Arc<Self>> {
        let address = Address::parse(keys.url, keys.password, config::PORTS)?;
        let (config, mut redactor) = (config::settings(&address, keys, role, context)?, Redactor::default());
        let secret_properties = keys.properties.iter().filter(|(name, _)| name.starts_with("ssl.key"));
        for secret in address.password.iter().chain(secret_properties.map(|(_, value)| value)) {
            redactor.hide(secret.expose());
        }
        let (topic, timeout, server) = (topic.into(), context.idle_timeout(), address.first_server());
        Ok(Arc::new(Self { topic, timeout, config, server, redactor }))
    }

    /// With these settings beside the job's.
    pub fn connect<C: Client>(&self, settings: &[(&str, &str)]) -> Result<C> {
        let mut config = self.config.clone();
        for (name, value) in settings {
            config.set(*name, *value);
        }
        config.create_with_context(Listener::default()).map_err(|error| {
            let why = if let KafkaError::ClientCreation(why) = &error { why.as_str() } else { "a setting is wrong" };
            self.error(Class::NeedsPerson, why).with_help("look at `properties`, and the files for TLS")
        })
    }

    /// `question` blocks for as long as it is told to. It may be asked several times.
    pub async fn ask<C: Client, T: Send + 'static>(
        self: &Arc<Self>,
        client: &Arc<Handle<C>>,
        question: impl Fn(&C, Duration) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (cluster, client, began) = (Arc::clone(self), Arc::clone(client), Instant::now());
        let answer = blocking::detach(move || {
            let (client, mut patience): (&C, _) = (&client, FIRST_PATIENCE);
            loop {
                let (asked, left) = (Instant::now(), cluster.timeout.saturating_sub(began.elapsed()));
                let code = match question(client, patience.min(left)) {
                    Ok(answer) => return Ok(answer),
                    Err(error) => code_of(&error),
                };
                if client.was_down() || !may_pass(code) || left <= patience {
                    return Err(cluster.failure(client, code));
                }
                std::thread::sleep((patience / 4).saturating_sub(asked.elapsed()));
                patience *= 2;
            }
        });
        answer?.await.map_err(|_| self.error(Class::Outage, "the client has failed"))?
    }

    pub fn error(&self, class: Class, cause: impl Display) -> Error {
        let cause = self.redactor.excerpt(cause.to_string().as_bytes());
        Error::new(class, format!("topic \"{}\" on {}: {cause}", self.topic, self.server))
            .with_public_place(format!("topic \"{}\" on {}", self.topic, self.server))
    }

    /// The error for `code`, with what `client` has heard of its cause.
    pub fn failure(&self, client: &impl Client, code: Code) -> Error {
        let cause = client.native().context().trouble.lock().cause.clone();
        let blocked = |cause: &dyn Display, help: &str| self.error(Class::NeedsPerson, cause).with_help(help);
        match (code, cause) {
            (Code::UnknownTopic | Code::UnknownTopicOrPartition, _) => {
                blocked(&"the topic does not exist", "create it, or correct `queue`")
            }
            (Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed, _) => {
                blocked(&code, "grant the user Describe on the topic, and Read for a source or Write for a sink")
            }
            (_, Some((Code::Authentication, reason))) => blocked(
                &reason,
                "check the user in `url`, `password` and `sasl`, and whether the listener needs kafkas://",
            ),
            (_, Some((Code::SSL, reason))) => self.error(Class::Outage, reason).with_help(
                "check that the port speaks TLS, that `ca_file` holds the authority of a certificate for this host name, \
                 and whether the broker wants `client_cert`",
            ),
            (_, Some((_, reason))) if may_pass(code) || code == Code::AllBrokersDown => {
                self.error(Class::Outage, reason).with_public_cause(code)
            }
            (_, Some((_, reason))) => self.error(Class::Outage, format!("{code}; {reason}")),
            (Code::BrokerTransportFailure, None) => self
                .error(Class::Outage, "the broker hung up")
                .with_help("check whether its listener needs kafkas://, or a user in `url`"),
            (_, None) => self.error(Class::Outage, code).public(),
        }
    }
}

/// Whether the client gets over it by itself, as when one broker of several restarts.
pub fn may_pass(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::Resolve
            | Code::OperationTimedOut
            | Code::TimedOutQueue
            | Code::WaitCache
            | Code::DestroyBroker
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::OffsetNotAvailable
            | Code::RequestTimedOut
    )
}
