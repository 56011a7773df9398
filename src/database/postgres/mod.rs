//! PostgreSQL. Rows are read in bulk as COPY text, which is the fastest form that is exact for every type.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgDatabaseError, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, Connection as _, Executor, Row};
use tokio::sync::Notify;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::failure::classify;
use super::target::{Address, names_tls_mode, parse_url};
use super::{Column, Connection, Database, Dialect, Raw, Role, Rows, Target, Type};
use crate::error::{Class, Error, Result};

/// The application name of sessions that only read.
pub(super) const READER: &str = "tidepoll reader";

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

pub(super) fn trusting(options: PgConnectOptions, url: &str, ca_file: Option<&Path>) -> PgConnectOptions {
    match ca_file {
        Some(path) if names_tls_mode(url) => options.ssl_root_cert(path),
        Some(path) => options.ssl_root_cert(path).ssl_mode(PgSslMode::VerifyFull),
        None => options,
    }
}

pub(super) struct Postgres {
    connection: PgConnection,
    types: HashMap<u32, Type>,
}

pub(super) async fn connect(options: &PgConnectOptions, role: Role, patience: Duration) -> Result<Postgres> {
    let mut options = options.clone();
    if role == Role::Reader && options.get_application_name() == Some("tidepoll") {
        options = options.application_name(READER);
    }
    let mut postgres = Postgres { connection: options.connect().await.map_err(classify)?, types: HashMap::new() };
    // The server would otherwise go on with a query that we have given up. A commit that is reported
    // but not yet on disk could be lost after the watermark has moved.
    let settings = format!(
        "SET statement_timeout = {}; SET bytea_output = hex; SET client_min_messages = error; \
         SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
        (patience.as_millis() + 1000).min(i32::MAX as u128)
    );
    postgres.execute(&settings).await?;
    Ok(postgres)
}

/// The types that have a form of their own in JSON, by the name in `pg_type`.
pub(super) fn type_named(name: &str) -> Type {
    match name {
        "bool" => Type::Bool,
        "int2" | "int4" | "int8" | "oid" | "numeric" => Type::Number,
        "float4" | "float8" => Type::Float,
        "date" => Type::Date,
        "timestamp" => Type::Timestamp,
        "timestamptz" => Type::Zoned,
        "bytea" => Type::Bytes,
        "json" | "jsonb" => Type::Json,
        "text" | "varchar" | "bpchar" | "name" | "citext" => Type::Text,
        _ => Type::Other,
    }
}

/// What follows `FROM` to get one row `r` with the columns of `relation`, without running it.
pub(super) fn row_of_nulls(relation: &str) -> String {
    format!("(SELECT) one LEFT JOIN (SELECT * FROM {relation} LIMIT 0) r ON true")
}

impl Postgres {
    async fn learn_type(&mut self, oid: u32) -> Result<Type> {
        // Follows domains to their base and arrays to their item, outermost first.
        let sql = format!(
            "WITH RECURSIVE chain AS (SELECT 0 AS depth, t.oid, t.typname, t.typtype, t.typinput, t.typbasetype, \
             t.typelem, t.typdelim FROM pg_catalog.pg_type t WHERE t.oid = {oid} \
             UNION ALL SELECT depth + 1, t.oid, t.typname, t.typtype, t.typinput, t.typbasetype, t.typelem, t.typdelim \
             FROM chain c JOIN pg_catalog.pg_type t ON t.oid = CASE WHEN c.typtype = 'd' THEN c.typbasetype \
             WHEN c.typinput = 'array_in'::regproc THEN c.typelem END) \
             SELECT typname, typdelim FROM chain WHERE typtype <> 'd' ORDER BY depth DESC"
        );
        let mut rows = Rows::with_budget(usize::MAX);
        self.fetch(&sql, &mut rows).await?;
        let kind = rows.texts().fold(None, |item, [name, delimiter]| match item {
            None => Some(type_named(&name)),
            Some(item) => Some(Type::Array(Box::new(item), delimiter.bytes().next().unwrap_or(b','))),
        });
        Ok(self.types.entry(oid).or_insert(kind.unwrap_or(Type::Other)).clone())
    }
}

#[async_trait]
impl Connection for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.connection.execute(AssertSqlSafe(sql)).await.map_err(classify)?.rows_affected())
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let mut result = self.connection.fetch(AssertSqlSafe(sql));
        while let Some(row) = result.try_next().await.map_err(classify)? {
            for column in 0..row.len() {
                rows.push(row.try_get_raw(column).map_err(classify)?.as_bytes().map_or(Raw::Null, Raw::Text));
            }
            if !rows.end_row() {
                break;
            }
        }
        Ok(())
    }

    async fn fetch_bulk(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let sql = format!("COPY ({sql}) TO STDOUT");
        // sqlx would otherwise enter and leave the job's span for each row.
        let mut lines = self.connection.copy_out_raw(&sql).with_subscriber(Dispatch::none()).await.map_err(classify)?;
        // The server sends each row as a message of its own.
        while let Some(line) = lines.try_next().await.map_err(classify)? {
            rows.push_copy_line(&line);
            if !rows.end_row() {
                break;
            }
        }
        Ok(())
    }

    async fn columns(&mut self, relation: &str) -> Result<Vec<Column>> {
        let mut described: Vec<(String, u32)> = Vec::new();
        if relation.starts_with('(') {
            // sqlx shows a result's columns only on a row.
            let sql = format!("SELECT r.* FROM {}", row_of_nulls(relation));
            for column in
                self.connection.fetch_all(AssertSqlSafe(sql)).await.map_err(classify)?.iter().flat_map(Row::columns)
            {
                described.push((column.name().to_owned(), column.type_info().oid().map_or(0, |oid| oid.0)));
            }
        } else {
            // The catalog also answers a user who may only insert, or read only some columns.
            let sql = format!(
                "SELECT attname, atttypid FROM pg_attribute WHERE attrelid = {}::regclass AND attnum > 0 \
                 AND NOT attisdropped ORDER BY attnum",
                Dialect::Postgres.text(relation)
            );
            let mut rows = Rows::with_budget(usize::MAX);
            self.fetch(&sql, &mut rows).await?;
            described.extend(rows.texts().map(|[name, oid]| (name, oid.parse().unwrap_or(0))));
        }
        let mut columns = Vec::new();
        for (name, oid) in described {
            let kind = match self.types.get(&oid) {
                Some(kind) => kind.clone(),
                None => self.learn_type(oid).await?,
            };
            columns.push(Column::plain(Dialect::Postgres, &name, kind));
        }
        Ok(columns)
    }

    async fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ").await.map(drop)
    }

    async fn close(self: Box<Self>) {
        let _ = self.connection.close().await;
    }

    fn as_postgres(&mut self) -> Option<&mut Postgres> {
        Some(self)
    }
}

/// A row that the database will not take.
pub struct Refusal {
    /// Counted from 0, if the server says.
    pub row: Option<usize>,
    pub error: Error,
}

impl Database {
    /// Runs `COPY … FROM STDIN`. Each piece is made while the server works on the one before it.
    pub async fn copy_in(
        &mut self,
        sql: &str,
        pieces: impl Iterator<Item = Vec<u8>> + Send + 'static,
    ) -> Result<Option<Refusal>> {
        let sql = sql.to_owned();
        self.call(|connection| {
            Box::pin(async move {
                let postgres = connection.as_postgres().ok_or_else(|| Error::invalid("COPY needs PostgreSQL"))?;
                let mut copy = postgres.connection.copy_in_raw(&sql).await.map_err(classify)?;
                for piece in pieces {
                    copy.send(piece).await.map_err(classify)?;
                    // A send seldom has to wait, and the job's other work shares this task.
                    tokio::task::yield_now().await;
                }
                match copy.finish().await.map_err(refusal) {
                    Err(refusal) if refusal.error.class() != Class::BadRecord => Err(refusal.error),
                    outcome => Ok(outcome.err()),
                }
            })
        })
        .await
    }
}

/// The error's context ends in `COPY table, line 3, column id: "seven"`, in the server's language.
fn refusal(error: sqlx::Error) -> Refusal {
    let details = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    let context = details.and_then(PgDatabaseError::r#where).unwrap_or("");
    let place = context.lines().find(|line| line.starts_with("COPY ")).and_then(|line| line.split_once(", line "));
    let (line, rest) = place.map_or(("", ""), |(_, rest)| rest.split_at(rest.find([',', ':']).unwrap_or(rest.len())));
    let row = line.parse::<usize>().ok().and_then(|line| line.checked_sub(1));
    let column = rest.strip_prefix(", column ").map(|rest| rest.split(": ").next().unwrap_or(rest).to_owned());
    let error = classify(error);
    Refusal { row, error: column.map_or(error.clone(), |column| error.at(format!("column \"{column}\""))) }
}

/// Wakes `wake` at each NOTIFY on `channel`, and after each new connection, since one may have been
/// missed before it. Never ends.
pub async fn listen(target: Target, channel: String, wake: Arc<Notify>) {
    let Address::Postgres(options) = &target.address else { return };
    let mut pause = Duration::ZERO;
    loop {
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(target.silence);
        let pool = pool.max_lifetime(None).idle_timeout(None).connect_lazy_with((**options).clone());
        let session = async {
            let mut listener = PgListener::connect_with(&pool).await.ok()?;
            listener.eager_reconnect(false);
            tokio::time::timeout(target.silence, listener.listen(&channel)).await.ok()?.ok()?;
            pause = Duration::ZERO;
            wake.notify_one();
            loop {
                if let Ok(received) = tokio::time::timeout(target.silence, listener.try_recv()).await {
                    received.ok()??;
                    wake.notify_one();
                } else {
                    // A link that died in silence shows only when something is sent over it.
                    tokio::time::timeout(target.silence, listener.execute("SELECT 1")).await.ok()?.ok()?;
                }
            }
        };
        let _: Option<()> = session.await;
        tracing::debug!("not listening on {channel}; trying again");
        pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
        tokio::time::sleep(pause).await;
    }
}
