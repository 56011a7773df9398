//! Logging in to PostgreSQL, and listening to it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Executor};
use tidepoll_base::error::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use url::Url;

use super::connection::PostgresConnection;
use super::dialect::DIALECT;
use super::transactions::READER;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::driver::{Driver, Login, Role, Timeouts, parse_url, refuse_tls_switched_off};
use crate::encryption::{is_local, names_ssl_mode};
use crate::relay::{Relay, Socket, no_tls, pass_on};

const PARAMETERS: &[&str] = &[
    "sslmode",
    "ssl-mode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// Statements are not logged, and no error holds the password.
pub fn options(url: &str, password: Option<&str>) -> Result<PgConnectOptions> {
    let url = parse_url(url, PARAMETERS)?;
    let mut options = PgConnectOptions::from_url(&url)
        .map_err(|error| Error::setting("url", format!("the url cannot be used: {error}")))?;
    let may_be_plain = matches!(options.get_ssl_mode(), PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer);
    if may_be_plain && !names_ssl_mode(&url) && !stays_on_this_machine(&url, &options) {
        options = options.ssl_mode(PgSslMode::Require);
    }
    if let Some(password) = password {
        options = options.password(password);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("tidepoll");
    }
    Ok(options.disable_statement_logging())
}

/// An address, which sqlx does not tell, is dialled in place of the host.
fn stays_on_this_machine(url: &Url, options: &PgConnectOptions) -> bool {
    let in_url =
        url.query_pairs().filter(|(name, _)| name == "hostaddr").last().map(|(_, address)| address.into_owned());
    let address = in_url.or_else(|| std::env::var("PGHOSTADDR").ok().filter(|address| !address.is_empty()));
    options.get_socket().is_some() || is_local(address.as_deref().unwrap_or(options.get_host()))
}

pub fn open(login: &Login<'_>) -> Result<Arc<dyn Driver>> {
    // PgBouncer refuses this parameter at login, so it is set with the others.
    let options = options(login.url, login.password)?.extra_float_digits(None);
    let names_authority = parse_url(login.url, PARAMETERS)?.query_pairs().any(|(name, _)| name == "sslrootcert");
    let relay = Relay::new(login, options.get_host(), options.get_port())?;
    let options = match (&login.tls.identity, options.get_ssl_mode()) {
        (_, PgSslMode::Disable) => refuse_tls_switched_off(login.tls).map(|()| options)?,
        (Some((cert, key)), PgSslMode::Allow | PgSslMode::Prefer) => {
            options.ssl_client_cert(cert).ssl_client_key(key).ssl_mode(PgSslMode::Require)
        }
        (Some((cert, key)), _) => options.ssl_client_cert(cert).ssl_client_key(key),
        (None, _) => options,
    };
    let options = match (&login.tls.ca_file, options.get_ssl_mode()) {
        (Some(path), PgSslMode::VerifyCa) => options.ssl_root_cert(path),
        (Some(path), _) => options.ssl_root_cert(path).ssl_mode(PgSslMode::VerifyFull),
        // As in libpq.
        (None, PgSslMode::Require) if names_authority => options.ssl_mode(PgSslMode::VerifyCa),
        (None, _) => options,
    };
    Ok(Arc::new(PostgresDriver { options, relay }))
}

#[derive(Clone)]
struct PostgresDriver {
    options: PgConnectOptions,
    relay: Option<Arc<Relay>>,
}

/// The length and the code of a request for TLS.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

impl PostgresDriver {
    /// `connect` makes one connection with the options that it is given.
    async fn reach<T, F: Future<Output = sqlx::Result<T>>>(
        &self,
        connect: impl Fn(PgConnectOptions) -> F,
    ) -> sqlx::Result<T> {
        let Some(relay) = &self.relay else { return connect(self.options.clone()).await };
        let relayed = async {
            let mut server = relay.dial().await?;
            server.write_all(&TLS_REQUEST).await?;
            if server.read_u8().await? != b'S' {
                return Err(no_tls().into());
            }
            let (server, socket) =
                (relay.secure(server).await?, Socket::bind(&format!(".s.PGSQL.{}", self.options.get_port()))?);
            let options = self.options.clone().socket(socket.folder.path()).ssl_mode(PgSslMode::Disable);
            let serve = async {
                pass_on(socket.accept().await?, server);
                Ok::<(), sqlx::Error>(())
            };
            tokio::try_join!(serve, connect(options)).map(|((), connected)| connected)
        };
        relay.either(connect(self.options.clone()), relayed).await
    }
}

#[async_trait]
impl Driver for PostgresDriver {
    fn scheme(&self) -> &'static str {
        "postgres"
    }

    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn place(&self) -> String {
        format!("PostgreSQL at {}:{}", self.options.get_host(), self.options.get_port())
    }

    fn database_name(&self) -> Option<String> {
        Some(self.options.get_database().unwrap_or(self.options.get_username()).to_owned())
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    async fn connect(&self, role: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>> {
        let is_named_reader = role == Role::Reader && self.options.get_application_name() == Some("tidepoll");
        let connect = |options: PgConnectOptions| async move {
            let options = if is_named_reader { options.application_name(READER) } else { options };
            options.connect().await
        };
        Ok(Box::new(PostgresConnection::open(self.reach(connect).await, role, timeouts.call).await?))
    }

    fn listen(&self, channel: String, wake: Arc<Notify>, timeouts: Timeouts) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(listen(self.clone(), channel, wake, timeouts.idle)))
    }
}

/// Also wakes `wake` after each new connection, since a NOTIFY may have been missed before it.
async fn listen(driver: PostgresDriver, channel: String, wake: Arc<Notify>, idle_timeout: Duration) {
    let mut pause = Duration::ZERO;
    loop {
        let connect = |options: PgConnectOptions| async move {
            let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(idle_timeout);
            PgListener::connect_with(&pool.max_lifetime(None).idle_timeout(None).connect_lazy_with(options)).await
        };
        let session = async {
            let mut listener = tokio::time::timeout(idle_timeout, driver.reach(connect)).await.ok()?.ok()?;
            listener.eager_reconnect(false);
            tokio::time::timeout(idle_timeout, listener.listen(&channel)).await.ok()?.ok()?;
            pause = Duration::ZERO;
            wake.notify_one();
            loop {
                if let Ok(received) = tokio::time::timeout(idle_timeout, listener.try_recv()).await {
                    received.ok()??;
                    wake.notify_one();
                } else {
                    // A link that died in silence shows only when something is sent over it.
                    tokio::time::timeout(idle_timeout, listener.execute("SELECT 1")).await.ok()?.ok()?;
                }
            }
        };
        let _: Option<()> = session.await;
        tracing::debug!("not listening on {channel}; trying again");
        pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
        tokio::time::sleep(pause).await;
    }
}
