//! Where a database is and how to log in. Nothing that leaves this module holds the password.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::{Connection, Dialect, mysql, odbc, postgres, sqlite};
use crate::config::{Context, Secret};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only reads, so its transactions never keep a window open.
    Reader,
    /// Changes rows of a database that exists.
    Writer,
    /// May also make a SQLite file.
    Creator,
}

#[derive(Clone)]
pub(super) enum Address {
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
    Sqlite(PathBuf),
    Odbc(odbc::Login),
}

#[derive(Clone)]
pub struct Target {
    pub(super) address: Address,
    role: Role,
    /// Names the server in messages.
    pub place: String,
    pub(super) silence: Duration,
    pub(super) patience: Duration,
}

impl Target {
    pub fn new(url: &Secret, password: Option<&Secret>, ca_file: Option<&Path>, context: &Context) -> Result<Self> {
        let (url, password) = (url.expose().trim(), password.map(Secret::expose));
        let ca_file = ca_file.map(|path| context.path(path));
        if let Some(path) = &ca_file {
            crate::net::tls::client_config(Some(path))?;
        }
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let (address, place) = match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => {
                let options = postgres::trusting(postgres::options(url, password)?, url, ca_file.as_deref());
                let place = format!("PostgreSQL at {}:{}", options.get_host(), options.get_port());
                (Address::Postgres(options.into()), place)
            }
            "mysql" | "mariadb" => {
                let options = mysql::options(url, password, ca_file.as_deref())?;
                let place = format!("MySQL at {}:{}", options.get_host(), options.get_port());
                (Address::MySql(options.into()), place)
            }
            "sqlite" | "odbc" if ca_file.is_some() => {
                return Err(Error::setting("ca_file", "ca_file applies only to PostgreSQL and MySQL")
                    .with_help("an ODBC driver takes its TLS settings in the connection string"));
            }
            "sqlite" if password.is_some() => return Err(Error::setting("password", "a SQLite file has no password")),
            "sqlite" => {
                let path = rest.strip_prefix("//").unwrap_or(rest);
                if path.is_empty() || path == ":memory:" || path.contains("?mode=") {
                    return Err(Error::setting("url", "sqlite: takes the path of a file, as in \"sqlite:shop.db\""));
                }
                let path = context.path(path);
                (Address::Sqlite(path.clone()), path.display().to_string())
            }
            "odbc" => (Address::Odbc(odbc::Login::new(rest, password)?), "ODBC".to_owned()),
            _ => {
                return Err(Error::setting("url", "the url names no known kind of database")
                    .with_help("start it with postgres://, mysql://, mariadb://, sqlite: or odbc:"));
            }
        };
        Ok(Self {
            address,
            role: Role::Reader,
            place,
            silence: context.idle_timeout(),
            patience: context.call_timeout(),
        })
    }

    #[must_use]
    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// `None` for ODBC, where only the driver can tell.
    pub fn dialect(&self) -> Option<Dialect> {
        match self.address {
            Address::Postgres(_) => Some(Dialect::Postgres),
            Address::MySql(_) => Some(Dialect::MySql),
            Address::Sqlite(_) => Some(Dialect::Sqlite),
            Address::Odbc(_) => None,
        }
    }

    /// Tells this database from the others on its server.
    pub fn database_name(&self) -> Option<String> {
        match &self.address {
            Address::Postgres(options) => Some(options.get_database().unwrap_or(options.get_username()).to_owned()),
            Address::MySql(options) => options.get_database().map(str::to_owned),
            Address::Sqlite(path) => path.file_name().map(|name| name.to_string_lossy().into_owned()),
            Address::Odbc(login) => login.database(),
        }
    }

    /// Tells its server from any other that this process reaches.
    pub(super) fn server(&self) -> String {
        match &self.address {
            Address::MySql(options) => format!("{} {:?}", self.place, options.get_socket()),
            _ => self.place.clone(),
        }
    }

    /// Whether it is a SQLite file that is not there.
    pub fn is_missing_file(&self) -> bool {
        matches!(&self.address, Address::Sqlite(path) if !path.exists())
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Connection>> {
        let attempt = async {
            Ok::<Box<dyn Connection>, Error>(match &self.address {
                Address::Postgres(options) => Box::new(postgres::connect(options, self.role, self.patience).await?),
                Address::MySql(options) => Box::new(mysql::connect(options, self.role, self.patience).await?),
                Address::Sqlite(path) => Box::new(sqlite::connect(path, self.role, self.silence).await?),
                Address::Odbc(login) => Box::new(odbc::connect(login, self.silence, self.patience).await?),
            })
        };
        let silent = || Error::outage(format!("no answer within {}", humantime::format_duration(self.silence)));
        let result = tokio::time::timeout(self.silence, attempt).await.unwrap_or_else(|_| Err(silent()));
        result.map_err(|error| error.at(format!("cannot connect to {}", self.place)))
    }
}

/// Refuses a parameter that is not `known`: sqlx would ignore it, or log its value.
pub(super) fn parse_url(url: &str, known: &[&str]) -> Result<Url> {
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

/// Whether the URL itself says how strictly to check the server's certificate.
pub(super) fn names_tls_mode(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.query_pairs().any(|(name, _)| name == "sslmode" || name == "ssl-mode"))
}
