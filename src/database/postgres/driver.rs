//! Logging in to PostgreSQL, and listening to it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Executor};
use tokio::sync::Notify;

use super::connection::PostgresConnection;
use super::dialect::DIALECT;
use super::transactions::READER;
use crate::database::connection::Connection;
use crate::database::dialect::Dialect;
use crate::database::driver::{Driver, Login, Role, Timeouts, ca_file_without_tls, parse_url};
use crate::error::{Error, Result};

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
    let mut options = PgConnectOptions::from_url(&parse_url(url, PARAMETERS)?)
        .map_err(|error| Error::setting("url", format!("the url cannot be used: {error}")))?;
    if let Some(password) = password {
        options = options.password(password);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("tidepoll");
    }
    Ok(options.disable_statement_logging())
}

pub fn open(login: &Login<'_>) -> Result<Arc<dyn Driver>> {
    // PgBouncer refuses this parameter at login, so it is set with the others.
    let options = options(login.url, login.password)?.extra_float_digits(None);
    let names_authority = parse_url(login.url, PARAMETERS)?.query_pairs().any(|(name, _)| name == "sslrootcert");
    Ok(Arc::new(PostgresDriver(match (login.ca_file, options.get_ssl_mode()) {
        (Some(_), PgSslMode::Disable) => return Err(ca_file_without_tls()),
        (Some(path), PgSslMode::VerifyCa) => options.ssl_root_cert(path),
        (Some(path), _) => options.ssl_root_cert(path).ssl_mode(PgSslMode::VerifyFull),
        // As in libpq.
        (None, PgSslMode::Require) if names_authority => options.ssl_mode(PgSslMode::VerifyCa),
        (None, _) => options,
    })))
}

struct PostgresDriver(PgConnectOptions);

#[async_trait]
impl Driver for PostgresDriver {
    fn scheme(&self) -> &'static str {
        "postgres"
    }

    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn place(&self) -> String {
        format!("PostgreSQL at {}:{}", self.0.get_host(), self.0.get_port())
    }

    fn database_name(&self) -> Option<String> {
        Some(self.0.get_database().unwrap_or(self.0.get_username()).to_owned())
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    async fn connect(&self, role: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>> {
        let mut options = self.0.clone();
        if role == Role::Reader && options.get_application_name() == Some("tidepoll") {
            options = options.application_name(READER);
        }
        Ok(Box::new(PostgresConnection::open(&options, timeouts.call).await?))
    }

    fn listen(&self, channel: String, wake: Arc<Notify>, timeouts: Timeouts) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(listen(self.0.clone(), channel, wake, timeouts.idle)))
    }
}

/// Also wakes `wake` after each new connection, since a NOTIFY may have been missed before it.
async fn listen(options: PgConnectOptions, channel: String, wake: Arc<Notify>, idle_timeout: Duration) {
    let mut pause = Duration::ZERO;
    loop {
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(idle_timeout);
        let pool = pool.max_lifetime(None).idle_timeout(None).connect_lazy_with(options.clone());
        let session = async {
            let mut listener = PgListener::connect_with(&pool).await.ok()?;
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
