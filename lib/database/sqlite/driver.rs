//! Finding a SQLite file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tidepoll_base::error::{Error, Result};
use tokio::sync::Notify;

use super::connection::SqliteSession;
use super::dialect::DIALECT;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::driver::{Driver, Login, Role, Timeouts, refuse_tls};

pub fn open(login: &Login<'_>) -> Result<Arc<dyn Driver>> {
    let rest = login.url.split_once(':').unwrap_or_default().1;
    let path = rest.strip_prefix("//").unwrap_or(rest);
    refuse_tls(login.tls)?;
    if login.password.is_some() {
        return Err(Error::setting("password", "a SQLite file has no password"));
    } else if path.is_empty() || path == ":memory:" || path.contains("?mode=") {
        return Err(Error::setting("url", "sqlite: takes the path of a file, as in \"sqlite:shop.db\""));
    }
    Ok(Arc::new(SqliteDriver(login.context.path(path))))
}

struct SqliteDriver(PathBuf);

#[async_trait]
impl Driver for SqliteDriver {
    fn scheme(&self) -> &'static str {
        "sqlite"
    }

    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn place(&self) -> String {
        self.0.display().to_string()
    }

    fn database_name(&self) -> Option<String> {
        self.0.file_name().map(|name| name.to_string_lossy().into_owned())
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.0)
    }

    async fn connect(&self, role: Role, timeouts: Timeouts) -> Result<Box<dyn Connection>> {
        Ok(Box::new(SqliteSession::open(&self.0, role, timeouts.idle).await?))
    }

    fn listen(&self, _: String, _: Arc<Notify>, _: Timeouts) -> Option<BoxFuture<'static, ()>> {
        None
    }
}
