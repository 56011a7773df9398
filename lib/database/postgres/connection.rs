//! A connection to PostgreSQL, direct or through a pooler. No setting of ours outlives our use of a server's session.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnection, PgDatabaseError};
use sqlx::{AssertSqlSafe, Column as _, Connection as _, Executor, Row};
use tidepoll_base::error::{Class, Error, Result};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use super::dialect::{DIALECT, row_of_nulls};
use super::refusal::without_values;
use super::session_settings::{self, FIXED, MONEY_HAS_CENTS, PLAIN_MONEY};
use super::{catalog, transactions};
use crate::connection::{Connection, Mode, Pieces, Refusal, query};
use crate::dialect::Dialect;
use crate::driver::Role;
use crate::failure::{self, class_of_state, classify_login};
use crate::rows::{Raw, Rows};
use crate::table::{Column, Identity, Index, Listed, Table};
use crate::transactions::{Counter, OpenTransaction, Polled, Visibility};

pub struct PostgresConnection {
    connection: PgConnection,
    types: HashMap<u32, catalog::Reading>,
    /// Those that are not part of the mode.
    settings: Vec<String>,
    mode: Option<Mode>,
    is_direct: bool,
    /// Behind a pooler, which may give each transaction another session: the `SET LOCAL`s that start each. Else empty.
    local_settings: String,
    in_transaction: bool,
    is_spent: bool,
}

fn classify(error: sqlx::Error) -> Error {
    match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
        Some(error) if error.code() == "55P03" => return failure::locked(error.message()),
        Some(error) if error.routine() == Some("check_enable_rls") => return failure::hidden_rows(error.message()),
        _ => {}
    }
    failure::classify(error, |error| {
        let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else { return Error::outage(error) };
        let detail = error.detail().map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
        let ours = Error::new(class_of_state(error.code()), format!("{}{detail}", error.message()));
        error.hint().map_or(ours.clone(), |hint| ours.with_help(hint))
    })
}

/// For a statement that may hold records.
fn classify_write(error: sqlx::Error) -> Error {
    without_values(&error).unwrap_or_else(|| classify(error))
}

impl PostgresConnection {
    pub async fn open(connected: sqlx::Result<PgConnection>, role: Role, call_timeout: Duration) -> Result<Self> {
        let connection = connected.map_err(|error| classify_login(error, classify))?;
        let (types, local_settings) = (HashMap::new(), String::new());
        let mut this = Self {
            connection,
            types,
            settings: Vec::new(),
            mode: None,
            is_direct: false,
            local_settings,
            in_transaction: false,
            is_spent: false,
        };
        let has_cents = if role == Role::Reader { "false" } else { MONEY_HAS_CENTS };
        // What we sent at login has the source `client` only if the server itself got it.
        let sql = format!(
            "SELECT count(*) = 3, current_setting('synchronous_commit'), {has_cents} FROM pg_settings \
             WHERE name IN ('application_name', 'TimeZone', 'DateStyle') AND source = 'client'"
        );
        let [is_direct, synchronous, has_cents] = query(&mut this, &sql).await?.texts().next().unwrap_or_default();
        // The server would otherwise go on with a query that we have given up.
        let timeout = format!("statement_timeout = {}", (call_timeout.as_millis() + 1000).min(i32::MAX as u128));
        let mut settings = [&FIXED[..], &[&*timeout]].concat();
        settings.extend((has_cents == "t").then_some(PLAIN_MONEY));
        // A commit that is reported but not yet on disk could be lost after the watermark has moved.
        settings.extend((synchronous == "off").then_some("synchronous_commit = on"));
        (this.settings, this.is_direct) = (settings.into_iter().map(str::to_owned).collect(), is_direct == "t");
        Ok(this)
    }

    fn needs_settings(&self) -> bool {
        !self.in_transaction && !self.local_settings.is_empty()
    }

    /// The statements of one message are one transaction.
    fn with_settings<'a>(&self, sql: &'a str) -> Cow<'a, str> {
        if self.needs_settings() { format!("{}{sql}", self.local_settings).into() } else { sql.into() }
    }

    async fn copy_out(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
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

    async fn typed(&mut self, described: Vec<(String, u32)>) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for (name, oid) in described {
            if !self.types.contains_key(&oid) {
                let kind = catalog::type_of(self, oid).await?;
                self.types.insert(oid, kind);
            }
            columns.push(self.types[&oid].column(&name));
        }
        Ok(columns)
    }

    async fn end_transaction(&mut self, how: &str) -> Result<()> {
        let result = self.execute(how).await;
        self.in_transaction = false;
        result.map(drop)
    }
}

#[async_trait]
impl Connection for PostgresConnection {
    fn dialect(&self) -> Dialect {
        DIALECT
    }

    fn is_spent(&self) -> bool {
        self.is_spent
    }

    async fn set_mode(&mut self, mode: Mode) -> Result<()> {
        if self.mode.replace(mode) == Some(mode) {
            return Ok(());
        }
        let settings = [&self.settings[..], &session_settings::of_mode(mode)].concat();
        if self.is_direct {
            // The session keeps the others.
            self.settings.clear();
            self.execute(&session_settings::statements("SESSION", &settings)).await?;
        } else {
            self.local_settings = session_settings::statements("LOCAL", &settings);
        }
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let sql = self.with_settings(sql);
        Ok(self.connection.execute(AssertSqlSafe(&*sql)).await.map_err(classify_write)?.rows_affected())
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let sql = self.with_settings(sql);
        let mut result = self.connection.fetch(AssertSqlSafe(&*sql));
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
        // After a COPY that failed, sqlx would take the server's last message for the answer to the next statement.
        self.is_spent = true;
        // Nor does it take another statement before a COPY.
        let is_wrapped = self.needs_settings();
        if is_wrapped {
            self.begin().await?;
        }
        self.copy_out(sql, rows).await?;
        self.is_spent = rows.is_over_budget();
        if is_wrapped && !self.is_spent { self.commit().await } else { Ok(()) }
    }

    async fn copy_in(&mut self, sql: &str, pieces: Pieces) -> Result<Option<Refusal>> {
        let mut copy = self.connection.copy_in_raw(sql).await.map_err(classify)?;
        for piece in pieces {
            copy.send(piece).await.map_err(classify_write)?;
            // A send seldom has to wait, and the job's other work shares this task.
            tokio::task::yield_now().await;
        }
        match copy.finish().await.map_err(refusal) {
            Err(refusal) if refusal.error.class() != Class::BadRecord => Err(refusal.error),
            outcome => Ok(outcome.err()),
        }
    }

    async fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        let sql = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {}", self.local_settings);
        self.execute(&sql).await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.end_transaction("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.end_transaction("ROLLBACK").await
    }

    async fn close(self: Box<Self>) {
        let _ = self.connection.close().await;
    }

    async fn tables(&mut self) -> Result<Vec<Listed>> {
        catalog::tables(self).await
    }

    async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>> {
        let Some(described) = catalog::columns(self, path).await? else { return Ok(None) };
        self.typed(described).await.map(Some)
    }

    async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>> {
        // sqlx shows a result's columns only on a row.
        let sql = format!("SELECT r.* FROM {}", row_of_nulls(&format!("({query}) tp_query")));
        let sql = self.with_settings(&sql).into_owned();
        let rows = self.connection.fetch_all(AssertSqlSafe(sql)).await.map_err(classify)?;
        let described = rows.iter().flat_map(Row::columns);
        let described =
            described.map(|column| (column.name().to_owned(), column.type_info().oid().map_or(0, |oid| oid.0)));
        let described: Vec<_> = described.collect();
        self.typed(described).await
    }

    async fn invisible_columns(&mut self, _: &Table) -> Result<Vec<Column>> {
        Ok(Vec::new())
    }

    async fn has_open_policy(&mut self, table: &Table) -> Result<bool> {
        catalog::has_open_policy(self, table).await
    }

    async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        catalog::indexes(self, table).await
    }

    async fn identity(&mut self, table: &Table) -> Result<Identity> {
        catalog::identity(self, table).await
    }

    async fn counter(&mut self, polled: &Polled<'_>) -> Result<Option<Counter>> {
        transactions::sequence(self, polled).await
    }

    async fn visibility(&mut self, polled: &Polled<'_>, counter: Option<&Counter>) -> Result<Visibility> {
        transactions::visibility(self, polled, counter).await
    }

    async fn open_transactions(&mut self, query: &str) -> Result<Option<Vec<OpenTransaction>>> {
        transactions::list(self, query).await.map(Some)
    }

    async fn warnings(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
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
    let error = classify_write(error);
    Refusal { row, error: column.map_or(error.clone(), |column| error.at(format!("column \"{column}\""))) }
}
