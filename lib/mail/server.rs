//! A mail server's address, and when the way to it must be encrypted: always, unless it is on this machine.

use std::net::IpAddr;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};
use tidepoll_net::redact::Redactor;
use tidepoll_net::tls::{self, TlsFiles, TlsKeys};
use tidepoll_volume::ServerAddress;
use tidepoll_volume::settings::ServerKeys;

use crate::link::Link;

pub struct Server {
    pub address: ServerAddress,
    pub redactor: Redactor,
    tls: TlsFiles,
}

impl Server {
    /// `schemes` pairs each with its default port. One that ends in `s` speaks TLS from the start.
    pub fn new(
        (url, password): (&Secret, Option<&Secret>),
        schemes: &[(&str, u16)],
        tls: &TlsKeys,
        context: &Context,
    ) -> Result<Self> {
        let keys =
            ServerKeys { url: url.clone(), password: password.cloned(), connections: None, max_connections: None };
        let (address, mut redactor) =
            (ServerAddress::new(&keys, schemes, context.idle_timeout())?, Redactor::default());
        if let Some(password) = &address.password {
            redactor.hide(password.expose());
        }
        Ok(Self { address, redactor, tls: tls.resolve(context)? })
    }

    /// Also says whether STARTTLS must follow.
    pub async fn dial(&self) -> Result<(Link, bool)> {
        let ServerAddress { scheme, host, port, timeout, .. } = &self.address;
        let link = Link::dial(host, *port, *timeout).await.map_err(|error| Error::outage(error).public())?;
        if scheme.ends_with('s') {
            return Ok((self.secure(link).await?, false));
        }
        let is_named_local =
            host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let may_be_plain = is_named_local && link.peer.ip().is_loopback() && self.tls.is_empty();
        Ok((link, !may_be_plain))
    }

    pub async fn secure(&self, link: Link) -> Result<Link> {
        let (outcome, was_asked) = tls::noting_request(link.secure(&self.address.host, self.tls.config()?)).await;
        outcome.map_err(|cause| {
            let error = Error::outage(format!("TLS failed: {cause}"));
            match self.tls.help(&cause, was_asked) {
                Some(help) => error.with_help(help),
                None => error.with_help("check that the scheme in `url` fits its port"),
            }
        })
    }

    pub fn lacks_starttls(&self) -> Error {
        Error::needs_person("the server does not offer STARTTLS, so nothing is sent to it")
            .with_help(format!("turn TLS on at the server, or use its {}s:// port", self.address.scheme))
    }

    /// What the server said, fit for a message.
    pub fn quote(&self, said: &str) -> String {
        self.redactor.excerpt(said.as_bytes())
    }
}
