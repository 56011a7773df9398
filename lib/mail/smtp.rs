//! Sends mail over SMTP: to all its recipients, or to none.
//!
//! A 4xx is an outage. A 5xx blames the mail if it answers its content, and otherwise needs a person.

use std::error::Error as _;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{AsyncSmtpConnection, AsyncTokioStream};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt, Rset};
use lettre::transport::smtp::extension::ClientId;
use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Context, Secret};
use tidepoll_net::tls::TlsKeys;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::link::Link;
use crate::outgoing::{Addresses, Outgoing};
use crate::server::Server;

const MAX_REPLY_BYTES: usize = 64 << 10;
const MECHANISMS: [Mechanism; 2] = [Mechanism::Plain, Mechanism::Login];

pub struct Smtp {
    server: Server,
    addresses: Arc<Addresses>,
    /// A server may scan a mail before it answers. Giving up meanwhile would send it twice.
    verdict_timeout: Duration,
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    client: AsyncSmtpConnection,
    patience: Arc<Mutex<Duration>>,
}

impl AsyncTokioStream for Link {
    fn peer_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.peer)
    }
}

impl Smtp {
    /// Connects to nothing.
    pub fn new(
        login: (&Secret, Option<&Secret>),
        tls: &TlsKeys,
        addresses: Addresses,
        context: &Context,
    ) -> Result<Self> {
        let server = Server::new(login, &[("smtp", 587), ("smtps", 465)], tls, context)?;
        if !server.address.user.is_empty() && server.address.password.is_none() {
            return Err(Error::setting("url", "`url` names a user, and there is no `password`"));
        }
        let (addresses, verdict_timeout) = (Arc::new(addresses), context.call_timeout());
        Ok(Self { server, addresses, verdict_timeout, idle: Mutex::default() })
    }

    /// `values` gives the texts that an error must not quote.
    pub async fn send(&self, mail: Outgoing, values: impl FnOnce() -> Vec<String>) -> Result<()> {
        let addresses = Arc::clone(&self.addresses);
        let content = blocking::run(move || mail.compose(&addresses)).await?;
        let sent = async {
            let mut connection = self.addressed().await?;
            let answer = connection.client.command(Data).await;
            answer.map_err(|error| self.failure(&error, "the mail", Class::NeedsPerson, &[]))?;
            *connection.patience.lock() = self.verdict_timeout;
            let answer = connection.client.message(&content).await;
            let answer = answer.map_err(|error| self.failure(&error, "the mail", Class::BadRecord, &values()))?;
            if !answer.code().to_string().starts_with('2') {
                return Err(Error::outage(format!("the server answered the mail with {}", answer.code())));
            }
            *connection.patience.lock() = self.server.address.timeout;
            self.idle.lock().push(connection);
            Ok(())
        };
        sent.await.map_err(|error| self.placed(error))
    }

    /// Signs in and names the addresses, but sends nothing.
    pub async fn check(&self) -> Result<()> {
        let mut connection = self.addressed().await.map_err(|error| self.placed(error))?;
        let _ = connection.client.command(Rset).await;
        let _ = connection.client.quit().await;
        Ok(())
    }

    /// Ends the connections that were kept.
    pub async fn rest(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for mut connection in idle {
            *connection.patience.lock() = Duration::from_secs(1);
            let _ = connection.client.quit().await;
        }
    }

    fn placed(&self, error: Error) -> Error {
        error.at_public(format!("cannot send through {}", self.server.address.location))
    }

    /// A connection whose server has accepted the sender and every recipient.
    async fn addressed(&self) -> Result<Connection> {
        let kept = self.idle.lock().pop();
        // A server may have closed it since, or allow only so many mails on one.
        if let Some(mut kept) = kept
            && self.address(&mut kept).await.is_ok()
        {
            return Ok(kept);
        }
        let mut connection = self.connect().await?;
        self.address(&mut connection).await.map(|()| connection)
    }

    async fn address(&self, Connection { client, .. }: &mut Connection) -> Result<()> {
        let Addresses { from, to } = &*self.addresses;
        let answer = client.command(Mail::new(Some(from.email.clone()), Vec::new())).await;
        answer.map_err(|error| self.failure(&error, &format!("the sender {}", from.email), Class::NeedsPerson, &[]))?;
        for to in to {
            let answer = client.command(Rcpt::new(to.email.clone(), Vec::new())).await;
            answer.map_err(|error| {
                self.failure(&error, &format!("the recipient {}", to.email), Class::NeedsPerson, &[])
            })?;
        }
        Ok(())
    }

    async fn connect(&self) -> Result<Connection> {
        let (mut link, needs_starttls) = self.server.dial().await?;
        let name = match link.local.ip() {
            IpAddr::V4(ip) => ClientId::Ipv4(ip),
            IpAddr::V6(ip) => ClientId::Ipv6(ip),
        };
        if needs_starttls {
            link = self.start_tls(link, &name).await?;
        }
        let patience = Arc::clone(&link.patience);
        let client = AsyncSmtpConnection::connect_with_transport(Box::new(link), &name).await;
        let mut client = client.map_err(|error| self.failure(&error, "the connection", Class::NeedsPerson, &[]))?;
        if let Some(password) = &self.server.address.password {
            if client.server_info().get_auth_mechanism(&MECHANISMS).is_none() {
                return Err(Error::needs_person("the server offers no sign-in by password")
                    .with_help("use its port for submission, which is often 587, or remove `password`"));
            }
            let user = Some(self.server.address.user.clone()).filter(|user| !user.is_empty());
            let user = user.unwrap_or_else(|| self.addresses.from.email.to_string());
            let answer = client.auth(&MECHANISMS, &Credentials::new(user, password.expose().to_owned())).await;
            answer.map_err(|error| self.failure(&error, "the user or the password", Class::NeedsPerson, &[]))?;
        }
        Ok(Connection { client, patience })
    }

    /// lettre's own STARTTLS cannot use our verifier. So it gets a link that is already encrypted, and a greeting to read.
    async fn start_tls(&self, mut link: Link, name: &ClientId) -> Result<Link> {
        self.expect_success(&mut link).await?;
        link.write_all(format!("EHLO {name}\r\n").as_bytes()).await?;
        let offers = self.expect_success(&mut link).await?;
        if !offers.lines().any(|line| line.get(4..).is_some_and(|offer| offer.trim().eq_ignore_ascii_case("STARTTLS")))
        {
            return Err(self.server.lacks_starttls());
        }
        link.write_all(b"STARTTLS\r\n").await?;
        self.expect_success(&mut link).await?;
        let mut link = self.server.secure(link).await?;
        link.unread = b"220 encrypted\r\n";
        Ok(link)
    }

    /// Reads one reply byte by byte, so that nothing unencrypted is left in a buffer.
    async fn expect_success(&self, link: &mut Link) -> Result<String> {
        let (mut reply, mut line_start) = (Vec::new(), 0);
        while reply.len() < MAX_REPLY_BYTES {
            reply.push(link.read_u8().await?);
            if reply.ends_with(b"\n") {
                if reply.get(line_start + 3) != Some(&b'-') {
                    break;
                }
                line_start = reply.len();
            }
        }
        let reply = String::from_utf8_lossy(&reply).into_owned();
        if reply.starts_with('2') {
            Ok(reply)
        } else {
            Err(Error::outage(format!("the server said: {}", self.server.quote(&reply))))
        }
    }

    /// `if_permanent` is the class of a 5xx.
    fn failure(
        &self,
        error: &lettre::transport::smtp::Error,
        what: &str,
        if_permanent: Class,
        values: &[String],
    ) -> Error {
        let said = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let said = self.server.redactor.excerpt_without(said.as_bytes(), values);
        match error.status() {
            Some(code) if !error.is_permanent() => Error::outage(format!("the server put off {what}: {code} {said}")),
            Some(code) => {
                let error = Error::new(if_permanent, format!("the server refused {what}: {code} {said}"));
                match if_permanent {
                    Class::BadRecord => error,
                    _ => error.with_help("nobody has got the mail. Check `url`, `password`, `from` and `to`"),
                }
            }
            None => Error::outage(format!("the connection failed: {said}")),
        }
    }
}
