//! The state in PostgreSQL, shared by the nodes of a cluster.
//!
//! Every commit is synced, whatever it asks for. A node outlives the server's crash, and the pool may reconnect unseen, so a
//! commit that was undone would leave the node's memory ahead of the state.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgPoolOptions;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, PgPool, Postgres, SqlSafeStr};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tidepoll_store::{Durability, Entry, Guard, KeyRange, SCAN_BYTES, Store, Txn, keys};
use tokio::sync::mpsc;

use crate::state::version::{IMPORTING, check_format};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// The guard is read after its lock is taken, which needs a new snapshot for each statement.
const SESSION: &str = "set default_transaction_isolation = 'read committed';
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

/// Values past the page's size are never read from disk: the length of a stored value is known without it.
const SCAN: &str = "select key, value from (
        select key, value, sum(length(key) + length(value)) over (order by key) - length(key) - length(value) as before
        from (select key, value from tidepoll_state where key >= $1 and key < $2 order by key limit $3) as first
    ) as page where before < $4 order by key";

pub struct PostgresStore {
    pool: PgPool,
    /// The connection of the last commit, kept for the next. The pool spends a round trip on each one that it gets back.
    spare: Mutex<Option<PoolConnection<Postgres>>>,
}

impl Drop for PostgresStore {
    /// Giving a connection back needs a runtime, which may have ended.
    fn drop(&mut self) {
        drop(self.spare.get_mut().take().map(PoolConnection::detach));
    }
}

impl PostgresStore {
    pub async fn connect(url: &Secret) -> Result<Self> {
        let options = tidepoll_database::postgres::options(url.expose(), None)?;
        let mut first = answer(CONNECT_TIMEOUT, options.connect()).await?;
        refuse_newer_format(&mut first).await?;
        migrate(&mut first).await?;
        let _ = first.close().await;
        let pool = PgPoolOptions::new()
            .max_connections(8)
            .acquire_timeout(CONNECT_TIMEOUT)
            .test_before_acquire(false)
            .after_connect(|connection, _| Box::pin(async { connection.execute(SESSION).await.map(drop) }))
            .connect_lazy_with(options);
        Ok(Self { pool, spare: Mutex::default() })
    }
}

/// Comes before the migrations, which must not touch a state that a later release has written.
async fn refuse_newer_format(connection: &mut PgConnection) -> Result<()> {
    let exists = sqlx::query_scalar::<_, bool>("select to_regclass('tidepoll_state') is not null");
    if !answer(QUERY_TIMEOUT, exists.fetch_one(&mut *connection)).await? {
        return Ok(());
    }
    let format = sqlx::query_scalar::<_, Vec<u8>>("select value from tidepoll_state where key = $1").bind(keys::FORMAT);
    match answer(QUERY_TIMEOUT, format.fetch_optional(connection)).await? {
        Some(format) if format != IMPORTING.as_bytes() => check_format(&String::from_utf8_lossy(&format)).map(drop),
        _ => Ok(()),
    }
}

async fn migrate(connection: &mut PgConnection) -> Result<()> {
    let steps = [
        (1, "state", include_str!("../../../migrations/state/0001_state.sql")),
        (2, "format 2", include_str!("../../../migrations/state/0002_format_2.sql")),
        (3, "format 3", include_str!("../../../migrations/state/0003_format_3.sql")),
        (4, "cheaper commits", include_str!("../../../migrations/state/0004_cheaper_commits.sql")),
    ];
    let step = |(number, name, sql): (i64, &'static str, &'static str)| {
        Migration::new(number, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let mut migrator = Migrator::with_migrations(steps.map(step).into());
    // The database may be an application's too, with migrations of its own.
    migrator.dangerous_set_table_name("tidepoll_migrations");
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => classed(error),
        other => Error::needs_person(format!("its tables are not those of this release: {other}"))
            .with_help("upgrade tidepoll to the release that made them, or a later one"),
    })
}

async fn answer<T>(timeout: Duration, query: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    match tokio::time::timeout(timeout, query).await {
        Ok(result) => result.map_err(classed),
        Err(_) => Err(Error::outage(format!("the state's database did not answer in {} s", timeout.as_secs()))),
    }
}

fn classed(error: sqlx::Error) -> Error {
    if let Some(lacking) = tidepoll_database::lacking_tls(&error) {
        return lacking.at("the state's database");
    }
    let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
    match code.get(..2) {
        // Wrong credentials, no such database or schema, no privilege or table, a key that is too long.
        Some("28" | "3D" | "3F" | "42" | "54") => Error::needs_person(format!("the state's database refuses: {error}"))
            .with_help("--state needs a database in which its user may create a table and its functions"),
        _ => Error::outage(format!("the state's database cannot be reached: {error}")),
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn get(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let query = sqlx::query_scalar(
            "select (select value from tidepoll_state where key = wanted.key)
             from unnest($1::bytea[]) with ordinality as wanted(key, n) order by n",
        );
        answer(QUERY_TIMEOUT, query.bind(keys).fetch_all(&self.pool)).await
    }

    async fn scan(&self, range: &KeyRange, limit: usize) -> Result<Vec<Entry>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let query = sqlx::query_as(SCAN).bind(&range.start).bind(&range.end).bind(limit).bind(SCAN_BYTES as i64);
        answer(QUERY_TIMEOUT, query.fetch_all(&self.pool)).await
    }

    async fn commit(&self, txn: Txn, guard: Option<&Guard>, _: Durability) -> Result<()> {
        let (from, to): (Vec<_>, Vec<_>) = txn.cleared.into_iter().map(|range| (range.start, range.end)).unzip();
        let (mut deleted, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (key, value) in txn.writes {
            match value {
                Some(value) => {
                    keys.push(key);
                    values.push(value);
                }
                None => deleted.push(key),
            }
        }
        let (counters, amounts): (Vec<_>, Vec<_>) = txn.counts.into_iter().unzip();
        let (logs, items, entries): (Vec<_>, Vec<_>, Vec<_>) =
            txn.appends.into_iter().map(|entry| (entry.log, entry.items.cast_signed(), entry.value)).collect();
        let query = sqlx::query_scalar("select tidepoll_commit_3($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)")
            .bind(guard.map(|guard| &guard.key))
            .bind(guard.and_then(|guard| guard.expected.as_ref()))
            .bind(from)
            .bind(to)
            .bind(deleted)
            .bind(keys)
            .bind(values)
            .bind(counters)
            .bind(amounts)
            .bind(logs)
            .bind(items)
            .bind(entries);
        let spare = self.spare.lock().take();
        let mut connection = match spare {
            Some(connection) => connection,
            None => answer(QUERY_TIMEOUT, self.pool.acquire()).await?,
        };
        // Unlike `fetch_one`, this waits until the server has committed, not only for the row.
        let passed: Vec<bool> = answer(QUERY_TIMEOUT, query.fetch_all(&mut *connection)).await?;
        *self.spare.lock() = Some(connection);
        if passed == [true] { Ok(()) } else { Err(Guard::refusal()) }
    }

    async fn snapshot(&self, pages: mpsc::Sender<Vec<Entry>>) -> Result<()> {
        let mut rows = sqlx::query_as("select key, value from tidepoll_state order by key").fetch(&self.pool);
        while let Some(entry) = answer(QUERY_TIMEOUT, rows.try_next()).await? {
            if pages.send(vec![entry]).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}
