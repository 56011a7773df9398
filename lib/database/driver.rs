//! One login to one database, before any connection is made.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_net::tls::TlsFiles;
use tokio::sync::Notify;
use url::Url;

use super::connection::Connection;
use super::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Only reads, so its transactions never keep a watermark from settling.
    Reader,
    /// Changes rows of a database that exists.
    Writer,
    /// May also make the database's file.
    Creator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timeouts {
    /// For a server that says nothing.
    pub idle: Duration,
    /// For one statement.
    pub call: Duration,
}

/// What a job file says of a database.
pub struct Login<'a> {
    pub url: &'a str,
    pub password: Option<&'a str>,
    pub tls: &'a TlsFiles,
    pub context: &'a Context,
}

/// Nothing that a driver gives holds the password.
#[async_trait]
pub trait Driver: Send + Sync {
    /// The one name of this kind of database, whichever the url used.
    fn scheme(&self) -> &'static str;

    /// The best that is known before connecting. A connection knows for certain.
    fn dialect(&self) -> Dialect;

    /// Names the server in messages.
    fn place(&self) -> String;

    /// Tells this database from the others on its server.
    fn database_name(&self) -> Option<String>;

    /// The file that is the database, if it is one.
    fn file(&self) -> Option<&Path>;

    async fn connect(&self, role: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>>;

    /// Work that wakes `wake` at each notification on `channel`, and never ends. `None` if there are no notifications.
    fn listen(&self, channel: String, wake: Arc<Notify>, timeouts: Timeouts) -> Option<BoxFuture<'static, ()>>;
}

/// Refuses a parameter that is not `known`: sqlx would ignore it, or log its value.
pub fn parse_url(url: &str, known: &[&str]) -> Result<Url> {
    let url = Url::parse(url).map_err(|error| {
        Error::setting("url", format!("the url cannot be read: {error}"))
            .with_help("write it as scheme://user@host:port/database, and give the password as `password`")
    })?;
    if url.fragment().is_some() || url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@')) {
        return Err(Error::setting("url", "the url holds a /, ?, # or @ that is not percent-encoded")
            .with_help("give the password as `password`, where it needs no encoding"));
    }
    let is_known = |name: &str| known.contains(&name.split('[').next().unwrap_or(name));
    match url.query_pairs().find(|(name, _)| !is_known(name)) {
        Some((name, _)) => Err(Error::setting("url", format!("the url has an unknown parameter \"{name}\""))
            .with_help(format!("the known ones are {}", known.join(", ")))),
        None => Ok(url),
    }
}

/// Refuses the keys for TLS under a url that switches it off.
pub fn refuse_tls_switched_off(tls: &TlsFiles) -> Result<()> {
    tls.first_given().map_or(Ok(()), |key| {
        Err(Error::setting(key, format!("{key} asks for TLS, which the url switches off"))
            .with_help(format!("remove {key}, or the url's sslmode")))
    })
}

/// Refuses them for a driver that has no TLS of ours.
pub fn refuse_tls(tls: &TlsFiles) -> Result<()> {
    tls.first_given().map_or(Ok(()), |key| {
        Err(Error::setting(key, format!("{key} applies only to PostgreSQL and MySQL"))
            .with_help("an ODBC driver takes its TLS settings in the connection string"))
    })
}
