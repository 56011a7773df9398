//! Logging in to MySQL or MariaDB.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use tokio::sync::Notify;

use super::connection::MySqlSession;
use super::dialect::DIALECT;
use crate::database::connection::Connection;
use crate::database::dialect::Dialect;
use crate::database::driver::{Driver, Login, Role, Timeouts, ca_file_without_tls, parse_url};
use crate::error::{Error, Result};

const PARAMETERS: &[&str] = &["ssl-mode", "sslmode", "ssl-ca", "ssl-cert", "ssl-key", "tls-sni-servername", "socket"];

pub fn open(login: &Login<'_>) -> Result<Arc<dyn Driver>> {
    let url = parse_url(login.url, PARAMETERS)?;
    let mut options = MySqlConnectOptions::from_url(&url)
        .map_err(|error| Error::setting("url", format!("the url cannot be used: {error}")))?;
    if let Some(password) = login.password {
        options = options.password(password);
    }
    let names_authority = url.query_pairs().any(|(name, _)| name == "ssl-ca");
    let options = match (login.ca_file, options.get_ssl_mode()) {
        (Some(_), MySqlSslMode::Disabled) => return Err(ca_file_without_tls()),
        (Some(path), MySqlSslMode::VerifyCa) => options.ssl_ca(path),
        (Some(path), _) => options.ssl_ca(path).ssl_mode(MySqlSslMode::VerifyIdentity),
        (None, MySqlSslMode::Preferred | MySqlSslMode::Required) if names_authority => {
            options.ssl_mode(MySqlSslMode::VerifyCa)
        }
        (None, _) => options,
    };
    // A user's query means here what it means in their own client.
    Ok(Arc::new(MySqlDriver(options.pipes_as_concat(false).disable_statement_logging())))
}

struct MySqlDriver(MySqlConnectOptions);

#[async_trait]
impl Driver for MySqlDriver {
    fn scheme(&self) -> &'static str {
        "mysql"
    }

    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn place(&self) -> String {
        format!("MySQL at {}:{}", self.0.get_host(), self.0.get_port())
    }

    fn database_name(&self) -> Option<String> {
        self.0.get_database().map(str::to_owned)
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    async fn connect(&self, role: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>> {
        Ok(Box::new(MySqlSession::open(&self.0, role, timeouts.call).await?))
    }

    fn listen(&self, _: String, _: Arc<Notify>, _: Timeouts) -> Option<BoxFuture<'static, ()>> {
        None
    }
}
