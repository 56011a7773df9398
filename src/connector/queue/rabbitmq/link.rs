//! A connection with one channel. One that fails in any way is replaced, and never recovered.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use amqprs::callbacks::{ChannelCallback, ConnectionCallback};
use amqprs::channel::{Channel, ExchangeDeclareArguments, QueueDeclareArguments};
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::error::Error as AmqpError;
use amqprs::security::SecurityCredentials;
use amqprs::tls::TlsAdaptor;
use amqprs::{Ack, BasicProperties, Cancel, Close, CloseChannel, Nack, Return};
use async_trait::async_trait;
use rustls::ClientConfig;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_net::tls::{self, TlsFiles};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::connector::queue::address::{Address, Ports};
use crate::connector::queue::settings;

pub const PORTS: Ports = Ports { plain: 5672, tls: 5671 };
/// AMQP's limit on a name, and on a routing key.
pub const NAME_BYTES: usize = 255;

const HEARTBEAT_SECONDS: u16 = 30;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;

type AmqpResult<T> = std::result::Result<T, AmqpError>;

pub fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

pub struct Server {
    /// The queue or exchange, for errors.
    subject: String,
    address: Address,
    tls: TlsFiles,
    trust: Option<Arc<ClientConfig>>,
    job: String,
    pub timeout: Duration,
}

impl Server {
    pub fn new(subject: String, keys: settings::Connection<'_>, context: &Context) -> Result<Arc<Self>> {
        let address = Address::parse(keys.url, keys.password, PORTS)?;
        if !address.path.is_empty() && !is_name(&address.path) {
            return Err(Error::setting("url", "the path of `url` is not the name of a virtual host"));
        }
        let tls = keys.tls.resolve(context)?;
        let trust = (address.is_tls || !tls.is_empty()).then(|| tls.config().map(Arc::new)).transpose()?;
        Ok(Arc::new(Self { subject, address, tls, trust, job: context.job.clone(), timeout: context.idle_timeout() }))
    }

    pub fn error(&self, class: Class, cause: impl Display) -> Error {
        Error::new(class, format!("{} on {}: {cause}", self.subject, self.address.first_server()))
    }

    pub fn silent(&self) -> Error {
        self.error(Class::Outage, format!("the server was silent for {}", humantime::format_duration(self.timeout)))
            .public()
    }

    /// To the first server that answers.
    pub async fn connect(self: &Arc<Self>) -> Result<Link> {
        let mut failure = None;
        for (host, port) in &self.address.servers {
            match self.connect_to(host, *port).await {
                Ok(link) => return Ok(link),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        Err(failure.unwrap_or_else(|| self.silent()))
    }

    fn arguments(&self, host: &str, port: u16) -> OpenConnectionArguments {
        let Address { user, password, path, .. } = &self.address;
        let default_password = if user.is_none() { "guest" } else { "" };
        let secret = password.as_ref().map_or(default_password, |password| password.expose());
        let mut arguments = OpenConnectionArguments::new(host, port, user.as_deref().unwrap_or("guest"), secret);
        arguments.virtual_host(if path.is_empty() { "/" } else { path });
        arguments.connection_name(&format!("tidepoll {}", self.job)).heartbeat(HEARTBEAT_SECONDS);
        if user.is_none() && password.is_none() && self.tls.identity.is_some() {
            arguments.credentials(SecurityCredentials::new_external());
        }
        if let Some(trust) = &self.trust {
            let name = host.trim_matches(['[', ']']).to_owned();
            arguments.tls_adaptor(TlsAdaptor::new(TlsConnector::from(Arc::clone(trust)), name));
        }
        arguments
    }

    async fn connect_to(self: &Arc<Self>, host: &str, port: u16) -> Result<Link> {
        let (arguments, (sender, events), closed) =
            (self.arguments(host, port), mpsc::unbounded_channel(), Arc::<OnceLock<Closing>>::default());
        let listener = Listener { events: sender, closed: Arc::clone(&closed) };
        let open = async move {
            let connection = Connection::open(&arguments).await?;
            connection.register_callback(listener.clone()).await?;
            let channel = connection.open_channel(None).await?;
            channel.register_callback(listener).await?;
            AmqpResult::Ok((connection, channel))
        };
        // A task of its own, for the reason that `Link::call` gives.
        let mut task = tokio::spawn(tls::noting_request(open));
        let Ok(Ok((opened, was_asked))) = timeout(self.timeout, &mut task).await else {
            task.abort();
            return Err(self.silent());
        };
        let (connection, channel) = opened.map_err(|error| self.refusal(&error, was_asked))?;
        Ok(Link { server: Arc::clone(self), channel, connection, events, closed })
    }

    /// amqprs gives only the text of what went wrong, and RabbitMQ refuses a login by hanging up.
    fn refusal(&self, error: &AmqpError, was_asked: bool) -> Error {
        let (text, outage) =
            (error.to_string(), self.error(Class::Outage, format!("cannot connect: {error}")).public());
        match error {
            AmqpError::ConnectionOpenError(reason) => self
                .error(Class::NeedsPerson, format!("cannot connect: {}", reason.split('"').nth(1).unwrap_or(reason)))
                .with_help("check the virtual host in `url`, and that its user may use it"),
            _ if text.contains("invalid peer certificate") => outage.with_help(
                "set `ca_file` to the certificate of the server's authority, and use a host name that the server's \
                 certificate holds",
            ),
            _ if was_asked && text.contains("alert") => outage.with_help(self.tls.certificate_help()),
            _ if text.contains("refused") || text.contains("lookup") => outage,
            _ => outage.with_help("check the user in `url` and `password`, and whether the port needs amqps://"),
        }
    }

    /// With how many messages are ready in `queue`. One that is missing is declared if it `may_declare`, and else gives `None`.
    pub async fn connect_to_queue(self: &Arc<Self>, queue: &str, may_declare: bool) -> Result<Option<(Link, u32)>> {
        // Declaring one that exists would need the right to configure it, and all its arguments.
        let link = self.connect().await?;
        match link.ready_messages(queue).await {
            Ok(count) => Ok(Some((link, count))),
            Err(error) if link.closing().is_none_or(|(code, _)| *code != NOT_FOUND) => Err(error),
            Err(_) if !may_declare => Ok(None),
            Err(_) => {
                let link = self.connect().await?;
                let count = link.declare(QueueDeclareArguments::durable_client_named(queue)).await?;
                Ok(Some((link, count)))
            }
        }
    }
}

/// The code and the text with which the server closed a channel or a connection.
type Closing = (u16, String);

/// What the server says of published messages. A number counts them on their channel, from 1.
pub enum Event {
    Answered {
        number: u64,
        and_earlier: bool,
        is_taken: bool,
    },
    /// No queue took the message with this ID. It comes before the message's answer.
    Returned(String),
}

pub struct Link {
    pub server: Arc<Server>,
    pub channel: Channel,
    pub connection: Connection,
    pub events: mpsc::UnboundedReceiver<Event>,
    closed: Arc<OnceLock<Closing>>,
}

impl Link {
    pub fn is_open(&self) -> bool {
        self.channel.is_open() && self.connection.is_open() && self.closing().is_none()
    }

    /// Whether it has ended without a word from the server.
    pub fn is_cut(&self) -> bool {
        !self.connection.is_open() && self.closing().is_none()
    }

    pub fn closing(&self) -> Option<&Closing> {
        self.closed.get()
    }

    /// Why it is of no more use.
    pub fn lost(&self) -> Error {
        match self.closing() {
            Some((ACCESS_REFUSED, text)) => self.server.error(Class::NeedsPerson, text).with_help(
                "grant the user read on the queue of a source, write on the exchange of a sink, and configure on a \
                 queue that is to be declared",
            ),
            Some((NOT_FOUND, text)) if text.contains("no exchange") => {
                self.server.error(Class::NeedsPerson, text).with_help("declare the exchange, or correct `exchange`")
            }
            Some((_, text)) => self.server.error(Class::Outage, text),
            None => self.server.error(Class::Outage, "the connection was lost"),
        }
    }

    /// Makes a request in a task of its own, since amqprs panics if one is dropped half way.
    pub async fn call<T, F>(&self, request: impl FnOnce(Channel) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = AmqpResult<T>> + Send + 'static,
    {
        match timeout(self.server.timeout, tokio::spawn(request(self.channel.clone()))).await {
            Ok(Ok(Ok(answer))) => Ok(answer),
            Ok(_) => Err(self.lost()),
            Err(_) => Err(self.server.silent()),
        }
    }

    async fn declare(&self, arguments: QueueDeclareArguments) -> Result<u32> {
        let answer = self.call(|channel| async move { channel.queue_declare(arguments).await }).await?;
        Ok(answer.map_or(0, |(_, messages, _)| messages))
    }

    /// Those that no consumer holds.
    pub async fn ready_messages(&self, queue: &str) -> Result<u32> {
        self.declare(QueueDeclareArguments::new(queue).passive(true).finish()).await
    }

    pub async fn find_exchange(&self, exchange: &str) -> Result<()> {
        let arguments = ExchangeDeclareArguments::new(exchange, "direct").passive(true).finish();
        self.call(|channel| async move { channel.exchange_declare(arguments).await }).await
    }
}

#[derive(Clone)]
struct Listener {
    events: mpsc::UnboundedSender<Event>,
    closed: Arc<OnceLock<Closing>>,
}

#[async_trait]
impl ConnectionCallback for Listener {
    async fn close(&mut self, _: &Connection, close: Close) -> AmqpResult<()> {
        self.closed.get_or_init(|| (close.reply_code(), close.reply_text().clone()));
        Ok(())
    }

    async fn blocked(&mut self, _: &Connection, _: String) {}

    async fn unblocked(&mut self, _: &Connection) {}

    async fn secret_updated(&mut self, _: &Connection) {}
}

#[async_trait]
impl ChannelCallback for Listener {
    async fn close(&mut self, _: &Channel, close: CloseChannel) -> AmqpResult<()> {
        self.closed.get_or_init(|| (close.reply_code(), close.reply_text().clone()));
        Ok(())
    }

    async fn cancel(&mut self, _: &Channel, _: Cancel) -> AmqpResult<()> {
        self.closed.get_or_init(|| (0, "the queue was deleted, or its node is down".into()));
        Ok(())
    }

    async fn flow(&mut self, _: &Channel, is_active: bool) -> AmqpResult<bool> {
        Ok(is_active)
    }

    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        let (number, and_earlier) = (ack.delivery_tag(), ack.mutiple());
        let _ = self.events.send(Event::Answered { number, and_earlier, is_taken: true });
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        let (number, and_earlier) = (nack.delivery_tag(), nack.multiple());
        let _ = self.events.send(Event::Answered { number, and_earlier, is_taken: false });
    }

    async fn publish_return(&mut self, _: &Channel, _: Return, properties: BasicProperties, _: Vec<u8>) {
        let _ = self.events.send(Event::Returned(properties.message_id().cloned().unwrap_or_default()));
    }
}
