//! One session with a database, under time limits. A connection whose call was dropped or timed out is never used again.

use std::time::{Duration, Instant};

use chrono::{NaiveDateTime, Utc};
use tidepoll_base::error::{Class, Error, Result, nearest};
use tokio::time::timeout;

use super::connection::{Connection, Mode, Refusal, query};
use super::dialect::Dialect;
use super::driver::Role;
use super::failure::is_locked;
use super::locks::{PATIENCE_WAIT, STATEMENT_WAIT, TRANSACTION_WAIT, Tries};
use super::pool::{Patience, Pool, Slot};
use super::rows::{Rows, Spool};
use super::table::{Column, Identity, Index, Listed, Table, TableName};
use super::target::Target;
use super::transactions::{Counter, OpenTransaction, Polled, Visibility};
use super::values::{Type, parse_time};

/// It has a connection to itself only in a transaction. Each other call may run on another of its pool's.
pub struct Database {
    target: Target,
    /// In a transaction, or to a file.
    held: Option<Held>,
    in_transaction: bool,
    /// Its transactions wait for other work of its job.
    has_long_transactions: bool,
    /// Its last transaction gave up waiting for a lock.
    has_met_lock: bool,
    dialect: Option<Dialect>,
}

struct Held {
    connection: Box<dyn Connection>,
    /// `None` for a file.
    slot: Option<Slot>,
    _patience: Option<Patience>,
    /// The rest of a result could be of any size, and hanging up is the only way to refuse it.
    is_in_mid_result: bool,
}

/// What a connection is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Statement,
    Transaction,
}

/// A connection that has rested this long may have been closed by the server or a firewall.
const REST: Duration = Duration::from_secs(2);

/// The connection is out of the session during the work, so that it is dropped if the work is.
macro_rules! call {
    ($session:ident, |$connection:ident| $work:expr) => {{
        let mut tries = Tries::begin();
        loop {
            let mut held = $session.take(Use::Statement, tries.patience.take()).await?;
            let $connection = &mut held.connection;
            let outcome = timeout($session.target.timeouts.call, $work).await.ok();
            match $session.put_back(held, outcome) {
                Err(error) if $session.may_try_again(&error) => tries.pause(&$session.target, error).await?,
                result => break result,
            }
        }
    }};
}

/// Where the server allows a login few connections, a sink must not wait for those that a source has left idle.
async fn connect_making_room(target: &Target, pool: &Pool) -> Result<Box<dyn Connection>> {
    let refusal = match target.connect().await {
        Err(error) if target.role != Role::Reader => error,
        outcome => return outcome,
    };
    let idle = pool.forget_idle();
    if idle.is_empty() {
        return Err(refusal);
    }
    for idle in idle {
        close(idle.connection).await;
    }
    target.connect().await
}

async fn close(connection: Box<dyn Connection>) {
    let _ = timeout(Duration::from_secs(1), connection.close()).await;
}

impl Database {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            held: None,
            in_transaction: false,
            has_long_transactions: false,
            has_met_lock: false,
            dialect: None,
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub async fn dialect(&mut self) -> Result<Dialect> {
        if let Some(dialect) = self.dialect {
            return Ok(dialect);
        }
        let held = self.take(Use::Statement, None).await?;
        let dialect = *self.dialect.insert(held.connection.dialect());
        self.put_back(held, Some(Ok(dialect)))
    }

    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        call!(self, |connection| connection.execute(sql))
    }

    /// A result that is known to be small.
    pub async fn rows(&mut self, sql: &str) -> Result<Rows> {
        call!(self, |connection| query(&mut **connection, sql))
    }

    /// As `rows`, but it gives up soon at a lock. Also gives how long it took, without the wait for a connection.
    pub(super) async fn rows_unless_locked(&mut self, sql: &str) -> Result<(Rows, Duration)> {
        let mut held = self.take(Use::Statement, None).await?;
        let began = Instant::now();
        let outcome = timeout(self.target.timeouts.call, query(&mut *held.connection, sql)).await.ok();
        self.put_back(held, outcome).map(|rows| (rows, began.elapsed()))
    }

    /// The text of the first value, unless it is NULL or there is no row.
    pub async fn text(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.first_text())
    }

    /// The first rows of a `SELECT`, up to the one that passes `budget_bytes`.
    pub async fn bulk(&mut self, sql: &str, budget_bytes: usize) -> Result<Rows> {
        self.bulk_into(sql, Rows::with_budget(budget_bytes)).await
    }

    pub async fn bulk_into(&mut self, sql: &str, rows: Rows) -> Result<Rows> {
        Ok(self.bulk_then(sql, rows, None).await?.0)
    }

    /// As `bulk_into`, and then asks `next` on the same connection, unless the result was cut short.
    pub async fn bulk_then(&mut self, sql: &str, mut rows: Rows, next: Option<&str>) -> Result<(Rows, Option<Rows>)> {
        let mut tries = Tries::begin();
        loop {
            let mut held = self.take(Use::Statement, tries.patience.take()).await?;
            let work = async {
                held.connection.fetch_bulk(sql, &mut rows).await?;
                match next.filter(|_| !rows.is_over_budget()) {
                    Some(next) => query(&mut *held.connection, next).await.map(Some),
                    None => Ok(None),
                }
            };
            let outcome = timeout(self.target.timeouts.call, work).await.ok();
            held.is_in_mid_result = rows.is_over_budget();
            match self.put_back(held, outcome) {
                Err(error) if self.may_try_again(&error) && rows.is_untouched() => {
                    tries.pause(&self.target, error).await?
                }
                answer => return Ok((rows, answer?)),
            }
        }
    }

    /// All the rows of a `SELECT`, in a temporary file.
    pub async fn spool(&mut self, sql: &str) -> Result<Spool> {
        self.bulk_into(sql, Rows::spooling(1 << 20)?).await?.into_spool()
    }

    /// Each piece is made while the server works on the one before it.
    pub async fn copy_in(
        &mut self,
        sql: &str,
        pieces: impl Iterator<Item = Vec<u8>> + Send + 'static,
    ) -> Result<Option<Refusal>> {
        let mut held = self.take(Use::Statement, None).await?;
        let outcome = timeout(self.target.timeouts.call, held.connection.copy_in(sql, Box::new(pieces))).await.ok();
        self.put_back(held, outcome)
    }

    /// Says whether the next transactions may stay open while their job waits for another connection.
    pub fn expect_long_transactions(&mut self, are_long: bool) {
        self.has_long_transactions = are_long;
    }

    pub async fn begin(&mut self) -> Result<()> {
        let wait = if std::mem::take(&mut self.has_met_lock) { PATIENCE_WAIT } else { Duration::ZERO };
        let patience = match &self.target.pool {
            Some(pool) => pool.patience(wait).await,
            None => None,
        };
        let mut held = self.take(Use::Transaction, patience).await?;
        let outcome = timeout(self.target.timeouts.call, held.connection.begin()).await.ok();
        self.in_transaction = true;
        self.put_back(held, outcome).inspect_err(|_| (self.held, self.in_transaction) = (None, false))
    }

    pub async fn commit(&mut self) -> Result<()> {
        call!(self, |connection| connection.commit())?;
        self.end_transaction();
        Ok(())
    }

    pub async fn rollback(&mut self) -> Result<()> {
        call!(self, |connection| connection.rollback())?;
        self.end_transaction();
        Ok(())
    }

    fn end_transaction(&mut self) {
        self.in_transaction = false;
        if let Some(held) = self.held.take() {
            self.keep(held);
        }
    }

    /// Rolls back what is open.
    pub async fn disconnect(&mut self) {
        self.in_transaction = false;
        if let Some(Held { connection, slot: _kept_until_closed, .. }) = self.held.take() {
            close(connection).await;
        }
    }

    /// Before a new piece of work: gives up a transaction that an earlier one left open.
    pub async fn freshen(&mut self) {
        if self.in_transaction {
            self.disconnect().await;
        }
    }

    /// After a piece of work. A connection to a file is a thread, and would miss a file that is replaced.
    pub fn rest(&mut self) {
        if !self.in_transaction {
            self.held = None;
        }
    }

    async fn take(&mut self, purpose: Use, patience: Option<Patience>) -> Result<Held> {
        if let Some(held) = self.held.take() {
            return Ok(held);
        } else if self.in_transaction {
            return Err(Error::outage("the connection was lost in a transaction"));
        }
        let target = &self.target;
        let Some(pool) = &target.pool else {
            return Ok(Held {
                connection: target.connect().await?,
                slot: None,
                _patience: None,
                is_in_mid_result: false,
            });
        };
        let slot = pool.slot(&target.job, purpose == Use::Transaction && self.has_long_transactions).await;
        let (mut found, surplus) = slot.take_idle((target.role, target.timeouts));
        for idle in surplus {
            close(idle.connection).await;
        }
        // One that died while it rested is no outage.
        if let Some(idle) = found.as_mut().filter(|idle| idle.since.elapsed() > REST) {
            let ping = idle.connection.dialect().select_value("1");
            if !matches!(timeout(target.timeouts.idle, query(&mut *idle.connection, &ping)).await, Ok(Ok(_))) {
                found = None;
                pool.forget_idle();
            }
        }
        let mut connection = match found {
            Some(idle) => idle.connection,
            None => connect_making_room(target, pool).await?,
        };
        let lock_wait = if purpose == Use::Transaction { TRANSACTION_WAIT } else { STATEMENT_WAIT };
        let mode = Mode {
            lock_wait: patience.is_none().then_some(lock_wait),
            refuses_hidden_rows: target.refuses_hidden_rows(),
        };
        let failure = match timeout(target.timeouts.idle, connection.set_mode(mode)).await {
            Ok(Ok(())) => {
                return Ok(Held { connection, slot: Some(slot), _patience: patience, is_in_mid_result: false });
            }
            Ok(Err(error)) => error,
            Err(_) => Error::outage(format!("no answer within {}", humantime::format_duration(target.timeouts.idle))),
        };
        pool.forget_idle();
        Err(failure.at(&target.place).public())
    }

    /// Outside a transaction, a statement that gave up waiting for a lock has changed nothing.
    fn may_try_again(&self, error: &Error) -> bool {
        !self.in_transaction && is_locked(error)
    }

    /// `outcome` is `None` after a timeout.
    fn put_back<T>(&mut self, held: Held, outcome: Option<Result<T>>) -> Result<T> {
        let result = outcome.unwrap_or_else(|| {
            Err(Error::outage(format!("no answer within {}", humantime::format_duration(self.target.timeouts.call)))
                .public()
                .with_help("if the query is only slow, raise `timeout`, or run `tidepoll check --connect` for advice"))
        });
        match result {
            Err(error) if is_locked(&error) => {
                self.has_met_lock |= self.in_transaction;
                if !self.in_transaction && !held.connection.is_spent() {
                    self.keep(held);
                }
                Err(error.at_public(&self.target.place))
            }
            Err(error) if error.class() == Class::Outage => {
                self.target.pool.iter().for_each(|pool| drop(pool.forget_idle()));
                Err(error.at_public(&self.target.place))
            }
            result if held.is_in_mid_result || held.connection.is_spent() => result,
            result => {
                self.keep(held);
                result
            }
        }
    }

    fn keep(&mut self, mut held: Held) {
        match held.slot.take_if(|_| !self.in_transaction) {
            Some(slot) => slot.give_back(held.connection, (self.target.role, self.target.timeouts)),
            None => self.held = Some(held),
        }
    }
}

/// Questions to the catalog. `Connection` says what each means.
impl Database {
    pub async fn tables(&mut self) -> Result<Vec<Listed>> {
        call!(self, |connection| connection.tables())
    }

    pub async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>> {
        call!(self, |connection| connection.table_columns(path))
    }

    pub async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>> {
        call!(self, |connection| connection.query_columns(query))
    }

    pub async fn invisible_columns(&mut self, table: &Table) -> Result<Vec<Column>> {
        call!(self, |connection| connection.invisible_columns(table))
    }

    pub async fn has_open_policy(&mut self, table: &Table) -> Result<bool> {
        call!(self, |connection| connection.has_open_policy(table))
    }

    pub async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        call!(self, |connection| connection.indexes(table))
    }

    pub async fn identity(&mut self, table: &Table) -> Result<Identity> {
        call!(self, |connection| connection.identity(table))
    }

    pub async fn counter(&mut self, polled: &Polled<'_>) -> Result<Option<Counter>> {
        call!(self, |connection| connection.counter(polled))
    }

    pub async fn visibility(&mut self, polled: &Polled<'_>, counter: Option<&Counter>) -> Result<Visibility> {
        call!(self, |connection| connection.visibility(polled, counter))
    }

    pub async fn open_transactions(&mut self, visibility: &Visibility) -> Result<Option<Vec<OpenTransaction>>> {
        let (Visibility::Listed(query) | Visibility::Replayed(query)) = visibility else { return Ok(Some(Vec::new())) };
        call!(self, |connection| connection.open_transactions(query))
    }

    pub async fn warnings(&mut self) -> Result<Vec<String>> {
        call!(self, |connection| connection.warnings())
    }

    /// Finds a table by its name as written, or as the database would fold it. The inner error says that there is no
    /// such table.
    pub async fn find_table(&mut self, name: &TableName) -> Result<Result<Table>> {
        let dialect = self.dialect().await?;
        let mut paths = vec![name.exact(), name.folded(dialect), vec![name.to_string()]];
        paths.dedup();
        let mut refusal = None;
        for path in paths {
            match self.table_columns(&path).await {
                Ok(Some(columns)) => return Ok(Ok(Table { sql: dialect.quote_path(&path), path, columns })),
                Ok(None) => {}
                Err(error) if error.class() == Class::Outage => return Err(error),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let (tables, wanted) = (self.tables().await?, name.exact().pop().unwrap_or_default());
        let close = nearest(&wanted, tables.iter().map(|table| table.name.as_str()));
        if let Some(refusal) = refusal.filter(|_| close.is_empty() || close.contains(&wanted.as_str())) {
            return Err(refusal.at(format!("table {name}")).with_class(Class::NeedsPerson));
        }
        let close = tables.iter().filter(|table| close.contains(&table.name.as_str())).take(3);
        let close: Vec<String> = close.map(|table| table.path().join(".")).collect();
        Ok(Err(Error::needs_person(format!("there is no table {name}")).public().with_help(match close.is_empty() {
            true => "check its name and the url's database".to_owned(),
            false => format!("did you mean {}?", close.join(" or ")),
        })))
    }

    /// The time that a column of type `kind` would get now: UTC with a zone, else the server's own.
    pub async fn clock(&mut self, kind: &Type) -> Result<NaiveDateTime> {
        let dialect = self.dialect().await?;
        let Some(clock) = &dialect.clock else { return Ok(Utc::now().naive_utc()) };
        let expression = if *kind == Type::Zoned { clock.zoned } else { clock.local };
        let text = self.text(&dialect.select_value(expression)).await?.unwrap_or_default();
        let time = parse_time(&text).map(|(time, _)| time);
        time.ok_or_else(|| Error::needs_person(format!("the database gave \"{text}\" as its time")))
    }
}
