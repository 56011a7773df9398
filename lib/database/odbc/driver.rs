//! An ODBC connection string.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tokio::sync::Notify;

use super::connection::OdbcConnection;
use super::dialects::STANDARD;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::driver::{Driver, Login, Role, Timeouts, refuse_tls};
use crate::encryption::is_local;

pub fn open(login: &Login<'_>) -> Result<Arc<dyn Driver>> {
    refuse_tls(login.tls)?;
    Ok(Arc::new(OdbcDriver::new(login.url.split_once(':').unwrap_or_default().1, login.password)?))
}

#[derive(Clone)]
struct OdbcDriver(Secret);

impl OdbcDriver {
    fn new(text: &str, password: Option<&str>) -> Result<Self> {
        if !text.contains('=') {
            return Err(Error::setting("url", "odbc: takes a connection string").with_help(
                "write it as \"odbc:DSN=name\" or \"odbc:Driver={name};Server=host;Database=name;Uid=user\"",
            ));
        }
        let text = text.trim_end_matches(';');
        Ok(Self(Secret::new(match password {
            None => text.to_owned(),
            // Not every driver takes braces off, so they are there only where they must be.
            Some(password) if password.contains([';', '{', '}']) || password.trim() != password => {
                format!("{text};PWD={{{}}}", password.replace('}', "}}"))
            }
            Some(password) => format!("{text};PWD={password}"),
        })))
    }

    fn values(&self, keys: &[&str]) -> Vec<String> {
        let (mut rest, mut values) = (self.0.expose(), Vec::new());
        while let Some((key, after)) = rest.split_once('=') {
            let braced = after.strip_prefix('{').map(|inner| inner.split_once("};").unwrap_or((inner, "")));
            let (value, after) = braced.unwrap_or_else(|| after.split_once(';').unwrap_or((after, "")));
            if keys.iter().any(|wanted| key.trim_matches([' ', ';']).eq_ignore_ascii_case(wanted)) {
                values.push(value.trim_end_matches('}').replace("}}", "}"));
            }
            rest = after;
        }
        values
    }

    /// Some drivers quote the connection string in their errors.
    fn hide_password(&self, error: &Error) -> Error {
        let passwords = self.values(&["PWD", "Password"]).into_iter().filter(|password| !password.is_empty());
        let message = passwords.fold(error.message().to_owned(), |text, password| text.replace(&password, "<secret>"));
        let hidden = Error::new(error.class(), message);
        error.help().map_or(hidden.clone(), |help| hidden.with_help(help))
    }
}

#[async_trait]
impl Driver for OdbcDriver {
    fn scheme(&self) -> &'static str {
        "odbc"
    }

    fn dialect(&self) -> Dialect {
        &STANDARD
    }

    fn place(&self) -> String {
        "ODBC".into()
    }

    fn database_name(&self) -> Option<String> {
        self.values(&["Database"]).first()?.rsplit('/').next().map(str::to_owned)
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    async fn connect(&self, _: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>> {
        let text = self.0.clone();
        let opened = blocking::run(move || OdbcConnection::open(text.expose(), timeouts)).await;
        let mut connection = opened.map_err(|error| self.hide_password(&error))?;
        let host = self.values(&["Server", "Servername"]).pop();
        let may_be_plain = host.as_deref().is_some_and(is_local) || !self.values(&["SSLmode"]).is_empty();
        if !may_be_plain && connection.is_known_to_be_plain(host.is_some()).await? {
            return Err(Error::needs_person("the connection is not encrypted")
                .with_help("add ;SSLmode=require to the url, or on a network that you trust ;SSLmode=disable"));
        }
        Ok(Box::new(connection))
    }

    fn listen(&self, _: String, _: Arc<Notify>, _: Timeouts) -> Option<BoxFuture<'static, ()>> {
        None
    }
}
