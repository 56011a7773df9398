//! One queue on NATS JetStream: the connection, the stream that holds the queue's subject, and its consumers.
//!
//! A connection that breaks is replaced rather than fixed, so that nothing buffered in it is sent late.

use std::fmt::Display;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, RequestErrorKind, ServerAddr};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};
use tokio::sync::Mutex;
use tokio::time::timeout;
use url::Url;

use super::tls::{self, TlsFiles, TlsKeys};

/// Starts the description of a stream that tidepoll made. A random number follows.
const OUR_STREAM: &str = "tidepoll queue ";

/// The keys that say which JetStream to use.
pub struct Server<'a> {
    pub url: &'a Secret,
    pub password: Option<&'a Secret>,
    pub tls: &'a TlsKeys,
    pub replicas: Option<u8>,
}

impl<'a> Server<'a> {
    /// `None` for the built-in queue.
    pub fn new(
        url: Option<&'a Secret>,
        password: Option<&'a Secret>,
        tls: &'a TlsKeys,
        replicas: Option<u8>,
    ) -> Result<Option<Self>> {
        match password.map(|_| "password").or(tls.first_given()).or(replicas.map(|_| "replicas")) {
            Some(key) if url.is_none() => Err(Error::setting(key, format!("the built-in queue has no `{key}`"))
                .with_help("remove it, or set `url` to a NATS server")),
            _ => Ok(url.map(|url| Self { url, password, tls, replicas })),
        }
    }
}

pub struct Broker {
    /// The subject.
    pub queue: String,
    pub idle_timeout: Duration,
    /// Without credentials.
    servers: Vec<ServerAddr>,
    user: Option<Secret>,
    password: Option<Secret>,
    tls: TlsFiles,
    trust: Option<ClientConfig>,
    replicas: u8,
    job: String,
    client: Mutex<Option<Client>>,
}

#[derive(Clone, Deserialize)]
pub struct Stream {
    pub config: StreamConfig,
    pub state: StreamState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    description: String,
    pub subjects: Vec<String>,
    pub retention: String,
    pub storage: String,
    /// Negative for no limit.
    pub max_msg_size: i64,
}

#[derive(Clone, Copy, Deserialize)]
pub struct StreamState {
    messages: u64,
    first_seq: u64,
    pub last_seq: u64,
}

impl Stream {
    /// Tells a stream that tidepoll made from a later one of the same name. `None` for anyone else's.
    pub fn id(&self) -> Option<u64> {
        self.config.description.strip_prefix(OUR_STREAM)?.parse().ok()
    }

    /// The last message before those that it still holds.
    pub fn trimmed(&self) -> u64 {
        if self.state.messages == 0 { self.state.last_seq } else { self.state.first_seq.saturating_sub(1) }
    }
}

pub struct ConsumerFloor {
    pub name: String,
    /// It needs no message up to this one.
    pub floor: u64,
}

impl Broker {
    pub fn new(queue: &str, server: &Server<'_>, context: &Context) -> Result<Self> {
        let wrong = || {
            Error::setting("url", "`url` is not a NATS address")
                .with_help("write it as nats://host:4222 or tls://host:4222, or remove it to use the built-in queue")
        };
        let decode = |text: &str| Secret::new(percent_decode_str(text).decode_utf8_lossy());
        let (mut servers, mut user, mut password) = (Vec::new(), None, server.password.cloned());
        for text in server.url.expose().split(',') {
            let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "nats" | "tls"));
            let url = url.ok_or_else(wrong)?;
            user = user.or_else(|| Some(url.username()).filter(|name| !name.is_empty()).map(decode));
            password = password.or_else(|| url.password().map(decode));
            let bare = format!("{}://{}:{}", url.scheme(), url.host().ok_or_else(wrong)?, url.port().unwrap_or(4222));
            servers.push(bare.parse().map_err(|_| wrong())?);
        }
        let replicas = server.replicas.unwrap_or(1);
        if !(1..=5).contains(&replicas) {
            return Err(Error::setting("replicas", "JetStream keeps from 1 to 5 replicas"));
        }
        let tls = server.tls.resolve(context)?;
        let wants_tls = !tls.is_empty() || servers.iter().any(ServerAddr::tls_required);
        let trust = wants_tls.then(|| tls.config()).transpose()?;
        let (queue, job, idle_timeout) = (queue.to_owned(), context.job.clone(), context.idle_timeout());
        Ok(Self { queue, idle_timeout, servers, user, password, tls, trust, replicas, job, client: Mutex::default() })
    }

    pub fn outage(&self, cause: impl Display) -> Error {
        let server = &self.servers[0];
        Error::outage(format!("queue \"{}\" on {}:{}: {cause}", self.queue, server.host(), server.port()))
            .with_public_place(format!("queue \"{}\"", self.queue))
    }

    pub fn silent(&self) -> Error {
        self.outage(format!("the server was silent for {}", humantime::format_duration(self.idle_timeout))).public()
    }

    pub async fn client(&self) -> Result<Client> {
        let mut slot = self.client.lock().await;
        if let Some(client) = slot.as_ref().filter(|client| client.connection_state() == State::Connected) {
            return Ok(client.clone());
        }
        *slot = None;
        let mut options = ConnectOptions::new()
            .name(format!("tidepoll {}", self.job))
            .connection_timeout(self.idle_timeout)
            .request_timeout(None)
            .max_reconnects(1);
        options = match (&self.user, &self.password) {
            (Some(user), Some(password)) => options.user_and_password(user.expose().into(), password.expose().into()),
            (Some(token), None) | (None, Some(token)) => options.token(token.expose().into()),
            (None, None) => options,
        };
        if let Some(trust) = &self.trust {
            options = options.tls_client_config(trust.clone()).require_tls(true);
        }
        let (client, was_asked) = tls::noting_request(options.connect(self.servers.as_slice())).await;
        let client = client.map_err(|error| {
            let outage = self.outage(format!("cannot connect: {error}")).public();
            self.tls.help(&error, was_asked).into_iter().fold(outage, Error::with_help)
        })?;
        Ok(slot.insert(client).clone())
    }

    /// The next use makes a new connection.
    pub async fn hang_up(&self) {
        *self.client.lock().await = None;
    }

    /// Waits for the server's answer, but no longer than `timeout`, nor than the connection lasts.
    pub async fn hear<T>(&self, client: &Client, answer: impl Future<Output = T>) -> Result<T> {
        let connects = || client.statistics().connects.load(std::sync::atomic::Ordering::Relaxed);
        let before = connects();
        let broken = async {
            while client.connection_state() == State::Connected && connects() == before {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let error = tokio::select! {
            biased;
            heard = timeout(self.idle_timeout, answer) => match heard {
                Ok(answer) => return Ok(answer),
                Err(_) => self.silent(),
            },
            () = broken => self.outage("the connection was lost"),
        };
        self.hang_up().await;
        Err(error)
    }

    /// One call of JetStream's API. `None` if the stream or consumer does not exist.
    async fn call<T: DeserializeOwned>(&self, operation: &str, request: Value) -> Result<Option<T>> {
        let client = self.client().await?;
        let body = if request.is_null() { String::new() } else { request.to_string() };
        let reply = self.hear(&client, client.request(format!("$JS.API.{operation}"), body.into())).await?;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => {
                self.outage("JetStream does not answer").with_help("start nats-server with --jetstream")
            }
            _ => self.outage(error),
        })?;
        let reply: Value = serde_json::from_slice(&reply.payload).map_err(|error| self.outage(error))?;
        match (reply["error"]["code"].as_u64(), reply["error"]["description"].as_str()) {
            (None, _) => serde_json::from_value(reply).map(Some).map_err(|error| self.outage(error)),
            (Some(404), _) => Ok(None),
            (_, description) => Err(self.outage(format!("{operation}: {}", description.unwrap_or("refused")))),
        }
    }

    async fn expect<T: DeserializeOwned>(&self, operation: &str, request: Value) -> Result<T> {
        self.call(operation, request).await?.ok_or_else(|| self.outage("the stream was deleted"))
    }

    pub async fn find_stream(&self) -> Result<Option<Stream>> {
        let names: Value = self.expect("STREAM.NAMES", json!({ "subject": self.queue })).await?;
        let Some(name) = names["streams"][0].as_str() else { return Ok(None) };
        self.call(&format!("STREAM.INFO.{name}"), Value::Null).await
    }

    /// Makes the stream if there is none. It keeps every message until that is purged: under JetStream's
    /// own rule of interest, what is published before the first subscriber comes would be lost.
    pub async fn stream(&self) -> Result<Stream> {
        if let Some(stream) = self.find_stream().await? {
            return Ok(stream);
        }
        let name = self.queue.replace('.', "~");
        let config = json!({
            "name": name,
            "description": format!("{OUR_STREAM}{}", fastrand::u64(1..)),
            "subjects": [self.queue],
            "retention": "limits",
            "storage": "file",
            "discard": "new",
            "num_replicas": self.replicas,
        });
        match self.expect(&format!("STREAM.CREATE.{name}"), config).await {
            Ok(stream) => Ok(stream),
            // Another job may have been quicker.
            Err(error) => self.find_stream().await?.ok_or(error),
        }
    }

    pub async fn consumers(&self, stream: &str) -> Result<Vec<ConsumerFloor>> {
        let mut consumers = Vec::new();
        loop {
            let request = json!({ "offset": consumers.len() });
            let page: Value = self.expect(&format!("CONSUMER.LIST.{stream}"), request).await?;
            let listed = page["consumers"].as_array().map_or(&[][..], Vec::as_slice);
            let number = |value: &Value| value.as_u64().unwrap_or(0);
            consumers.extend(listed.iter().map(|consumer| {
                ConsumerFloor {
                    name: consumer["name"].as_str().unwrap_or("").to_owned(),
                    floor: number(&consumer["ack_floor"]["stream_seq"])
                        .max(number(&consumer["config"]["opt_start_seq"]).saturating_sub(1)),
                }
            }));
            // A cluster names the consumers whose servers did not answer. They may need anything.
            let missing = page["missing"].as_array().into_iter().flatten().filter_map(Value::as_str);
            consumers.extend(missing.map(|name| ConsumerFloor { name: name.to_owned(), floor: 0 }));
            if listed.is_empty() || consumers.len() as u64 >= number(&page["total"]) {
                return Ok(consumers);
            }
        }
    }

    /// Makes or changes the consumer `name`.
    pub async fn put_consumer(&self, stream: &str, name: &str, config: &Value) -> Result<()> {
        let operation = match config.get("durable_name") {
            Some(_) => format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"),
            None => format!("CONSUMER.CREATE.{stream}.{name}"),
        };
        self.expect::<Value>(&operation, json!({ "stream_name": stream, "config": config })).await.map(drop)
    }

    pub async fn delete_consumer(&self, stream: &str, name: &str) -> Result<()> {
        self.call::<Value>(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null).await.map(drop)
    }

    /// Removes every message up to `last`.
    pub async fn purge(&self, stream: &str, last: u64) -> Result<()> {
        self.expect::<Value>(&format!("STREAM.PURGE.{stream}"), json!({ "seq": last + 1 })).await.map(drop)
    }

    /// For `check --connect`.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        let Some(Stream { config, .. }) = self.find_stream().await? else { return Ok(Vec::new()) };
        let risks = [
            (config.storage == "memory", "is kept in memory, so a restart of the server loses its messages"),
            (config.retention == "interest", "drops what is published while it has no consumer"),
        ];
        let real = risks.iter().filter(|(is_so, _)| *is_so);
        Ok(real.map(|(_, risk)| format!("the stream {} {risk}", config.name)).collect())
    }
}
