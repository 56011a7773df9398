//! Where a database is and how to log in. Nothing that leaves this module holds the password.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tokio::sync::Notify;

use super::connection::Connection;
use super::dialect::Dialect;
use super::driver::{Driver, Role, Timeouts};
use super::pool::{MOST_CONNECTIONS, Pool};

#[derive(Clone)]
pub struct Target {
    driver: Arc<dyn Driver>,
    /// `None` for a file, which has no connections to spare.
    pub(super) pool: Option<Arc<Pool>>,
    /// This job's `max_connections`, which counts for as long as it is kept.
    _limit: Option<Arc<usize>>,
    pub(super) job: Arc<str>,
    /// `None` if rows that row security hides may be left out. Else whether the one table that is read through this and
    /// its clones has a policy that shows them all.
    open_policy: Option<Arc<AtomicBool>>,
    pub role: Role,
    /// Names the server in messages.
    pub place: String,
    pub timeouts: Timeouts,
}

impl Target {
    /// `login_id` is the same for targets that log in to one database in one way.
    pub(super) fn of(driver: Arc<dyn Driver>, login_id: u128, context: &Context) -> Self {
        Self {
            pool: driver.file().is_none().then(|| Pool::of(login_id)),
            _limit: None,
            job: context.job.as_str().into(),
            open_policy: None,
            role: Role::Reader,
            place: driver.place(),
            timeouts: Timeouts { idle: context.idle_timeout(), call: context.call_timeout() },
            driver,
        }
    }

    /// Its sessions neither wait for the login's other connections nor leave theirs behind.
    #[must_use]
    pub fn without_pool(self) -> Self {
        Self { pool: None, ..self }
    }

    #[must_use]
    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Unless `is_accepted`, a query fails if row security applies to it.
    #[must_use]
    pub fn with_row_security(self, is_accepted: bool) -> Self {
        Self { open_policy: (!is_accepted).then(Arc::default), ..self }
    }

    pub fn has_open_policy(&self) -> bool {
        self.open_policy.as_ref().is_some_and(|is_open| is_open.load(Relaxed))
    }

    pub fn note_open_policy(&self, is_open: bool) {
        if let Some(open_policy) = &self.open_policy {
            open_policy.store(is_open, Relaxed);
        }
    }

    pub(super) fn refuses_hidden_rows(&self) -> bool {
        self.open_policy.is_some() && !self.has_open_policy()
    }

    pub fn with_max_connections(self, most: Option<usize>) -> Result<Self> {
        let wrong = |message: String| Err(Error::setting("max_connections", message));
        match (most, &self.pool) {
            (None, _) => Ok(self),
            (Some(_), None) => wrong("max_connections applies to a server, and not to a file".into()),
            (Some(most @ 1..=MOST_CONNECTIONS), Some(pool)) => Ok(Self { _limit: Some(pool.limit_to(most)), ..self }),
            (Some(_), Some(_)) => wrong(format!("max_connections must be from 1 to {MOST_CONNECTIONS}")),
        }
    }

    /// False for a file, where a second would gain nothing.
    pub fn allows_two_connections(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.limit() > 1)
    }

    pub fn scheme(&self) -> &'static str {
        self.driver.scheme()
    }

    /// The best that is known before connecting.
    pub fn dialect(&self) -> Dialect {
        self.driver.dialect()
    }

    /// Tells this database from the others on its server.
    pub fn database_name(&self) -> Option<String> {
        self.driver.database_name()
    }

    /// The file that is the database, if it is one.
    pub fn file(&self) -> Option<&Path> {
        self.driver.file()
    }

    pub fn is_missing_file(&self) -> bool {
        self.file().is_some_and(|path| !path.exists())
    }

    /// See `Driver::listen`.
    pub fn listen(&self, channel: String, wake: Arc<Notify>) -> Option<BoxFuture<'static, ()>> {
        self.driver.listen(channel, wake, self.timeouts)
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Connection>> {
        let silent = || Error::outage(format!("no answer within {}", humantime::format_duration(self.timeouts.idle)));
        let attempt = tokio::time::timeout(self.timeouts.idle, self.driver.connect(self.role, self.timeouts));
        let result = attempt.await.unwrap_or_else(|_| Err(silent()));
        result.map_err(|error| error.at(format!("cannot connect to {}", self.place)).public())
    }
}
