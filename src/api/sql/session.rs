//! Answers a signed-in client, in the simple protocol of `psql` and the extended one of JDBC.
//!
//! A transaction changes nothing, and only keeps cursors open. An error or a cancel ends all of a session's queries.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use pgwire::messages::PgWireFrontendMessage as Received;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use tidepoll_base::error::{Error, Result};
use tokio::sync::Notify;

use super::column::{ResultColumn, description, row_of};
use super::command::{self, SqlCommand};
use super::cursor::{RowCursor, SqlFailure};
use super::settings::SessionSettings;
use super::wire::{Wire, code_of};
use super::{built_ins, parameters};
use crate::control::Control;
use crate::control::views::QueryRequest;

/// Of prepared statements, of portals and of cursors, in one session. JDBC keeps 256 statements.
const MAX_NAMED: usize = 512;

/// A prepared statement, or the portal that is made from one.
struct Prepared {
    command: SqlCommand,
    /// Of a statement's parameters. A portal has their values in its query.
    types: Vec<u32>,
    /// What the client was told of a statement, and so expects of each portal.
    columns: Option<Vec<ResultColumn>>,
    rows: Option<RowCursor>,
    /// Of a portal: whether parameters went into its query, and the formats in which the client wants its columns.
    has_values: bool,
    formats: Vec<i16>,
}

impl Prepared {
    fn new(command: SqlCommand) -> Self {
        Self { command, types: Vec::new(), columns: None, rows: None, has_values: false, formats: Vec::new() }
    }

    /// The portal of a statement.
    fn bind(&mut self, bind: &Bind) -> Result<Self> {
        let (mut command, literals) = (self.command.clone(), parameters::literals(bind, &self.types)?);
        if let Some(query) = command.query_mut() {
            *query = parameters::fill(query, Some(&literals))?;
        }
        let (has_values, formats) = (!literals.is_empty(), bind.result_column_format_codes.clone());
        Ok(Self { columns: self.columns.clone(), rows: self.rows.take(), has_values, formats, ..Self::new(command) })
    }
}

pub struct SqlSession {
    wire: Wire,
    control: Arc<Control>,
    statements: HashMap<String, Prepared>,
    portals: HashMap<String, Prepared>,
    cursors: HashMap<String, RowCursor>,
    settings: SessionSettings,
    in_transaction: bool,
}

impl SqlSession {
    pub fn new(mut wire: Wire, control: Arc<Control>) -> Self {
        let settings = SessionSettings::new(std::mem::take(&mut wire.startup_parameters));
        let (statements, portals, cursors) = Default::default();
        Self { wire, control, statements, portals, cursors, settings, in_transaction: false }
    }

    pub async fn run(mut self, cancel: &Notify) -> io::Result<()> {
        self.send_ready()?;
        // After an error, the extended protocol skips all up to the next Sync.
        let mut has_failed = false;
        loop {
            let message = self.wire.receive().await?;
            let is_last = matches!(message, Received::Sync(_) | Received::Query(_));
            if matches!(message, Received::Terminate(_)) {
                return Ok(());
            } else if !has_failed {
                let failure = tokio::select! {
                    biased;
                    () = cancel.notified() => Some(("57014", Error::invalid("the query was cancelled"))),
                    answered = self.answer(message) => match answered {
                        Ok(()) => None,
                        Err(SqlFailure::Statement(error)) => Some((code_of(&error), error)),
                        Err(SqlFailure::Connection(error)) => return Err(error),
                    },
                };
                if let Some((code, error)) = failure {
                    self.wire.send_error("ERROR", code, &error)?;
                    self.end_queries();
                    has_failed = true;
                }
            }
            if is_last {
                has_failed = false;
                self.send_ready()?;
            }
        }
    }

    fn send_ready(&mut self) -> io::Result<()> {
        if !self.in_transaction {
            self.portals.clear();
        }
        let status = if self.in_transaction { TransactionStatus::Transaction } else { TransactionStatus::Idle };
        self.wire.send(ReadyForQuery::new(status))
    }

    fn end_queries(&mut self) {
        self.portals.clear();
        self.cursors.clear();
    }

    async fn answer(&mut self, message: Received) -> Result<(), SqlFailure> {
        match message {
            Received::Query(query) => {
                let mut commands = command::split(&query.query);
                commands.extend(commands.is_empty().then_some(SqlCommand::Empty));
                for command in commands {
                    let mut portal = Prepared::new(command);
                    if let Some(columns) = self.columns(&mut portal).await? {
                        self.wire.send(description(&columns, &[]))?;
                    }
                    self.execute(&mut portal, usize::MAX).await?;
                }
            }
            Received::Parse(parse) => {
                let mut commands = command::split(&parse.query);
                if commands.len() > 1 {
                    return Err(Error::invalid("a prepared statement must be one statement").into());
                }
                let types = parameters::types(&parse.query, &parse.type_oids)?;
                let statement = Prepared { types, ..Prepared::new(commands.pop().unwrap_or(SqlCommand::Empty)) };
                keep(&mut self.statements, parse.name.unwrap_or_default(), statement)?;
                self.wire.send(ParseComplete::new())?;
            }
            Received::Bind(bind) => {
                let name = bind.statement_name.clone().unwrap_or_default();
                let statement = self.statements.get_mut(&name).ok_or_else(|| unknown("statement", &name))?;
                let portal = statement.bind(&bind)?;
                keep(&mut self.portals, bind.portal_name.unwrap_or_default(), portal)?;
                self.wire.send(BindComplete::new())?;
            }
            Received::Describe(describe) => {
                self.describe(describe.target_type, describe.name.unwrap_or_default()).await?
            }
            Received::Execute(execute) => {
                let name = execute.name.unwrap_or_default();
                let mut portal = self.portals.remove(&name).ok_or_else(|| unknown("portal", &name))?;
                let limit = usize::try_from(execute.max_rows).ok().filter(|rows| *rows > 0);
                self.execute(&mut portal, limit.unwrap_or(usize::MAX)).await?;
                self.portals.insert(name, portal);
            }
            Received::Close(close) => {
                self.named(close.target_type).remove(&close.name.unwrap_or_default());
                self.wire.send(CloseComplete::new())?;
            }
            Received::Flush(_) => self.wire.flush().await?,
            Received::Sync(_) => {}
            _ => return Err(io::Error::other("the client sent a message that has no meaning here").into()),
        }
        Ok(self.wire.flush_if_full().await?)
    }

    fn named(&mut self, kind: u8) -> &mut HashMap<String, Prepared> {
        if kind == TARGET_TYPE_BYTE_STATEMENT { &mut self.statements } else { &mut self.portals }
    }

    async fn describe(&mut self, kind: u8, name: String) -> Result<(), SqlFailure> {
        // A cursor is a portal too, and psycopg asks for its columns in this way.
        if kind != TARGET_TYPE_BYTE_STATEMENT
            && !self.portals.contains_key(&name)
            && let Some(rows) = self.cursors.get_mut(&name)
        {
            let columns = rows.describe(&mut self.wire).await?;
            return Ok(self.wire.send(description(&columns, &[]))?);
        }
        let mut described = self.named(kind).remove(&name).ok_or_else(|| unknown("statement or portal", &name))?;
        let (types, formats) = (described.types.clone(), described.formats.clone());
        let columns = match &described.command {
            SqlCommand::Query(query) if !types.is_empty() => {
                self.columns_before_values(query).await.map_err(Into::into)
            }
            _ => self.columns(&mut described).await,
        };
        // A query that waits for its Bind has lost no row meanwhile, but a finite one would give stale rows.
        if kind == TARGET_TYPE_BYTE_STATEMENT && described.rows.as_ref().is_some_and(|rows| !rows.is_stream()) {
            described.rows = None;
        }
        self.named(kind).insert(name, described);
        let columns = columns?;
        if kind == TARGET_TYPE_BYTE_STATEMENT {
            self.wire.send(ParameterDescription::new(types))?;
        }
        match columns {
            Some(columns) => Ok(self.wire.send(description(&columns, &formats))?),
            None => Ok(self.wire.send(NoData::new())?),
        }
    }

    async fn columns_before_values(&mut self, query: &str) -> Result<Option<Vec<ResultColumn>>> {
        let named = self.start(&parameters::fill(query, None)?, None).await?.columns;
        named.map(Some).ok_or_else(|| {
            Error::invalid(
                "the columns of * depend on the rows, and this client asks for them before it gives its parameters",
            )
            .with_help("name the columns in place of *")
        })
    }

    /// `None` if it gives no rows. Starts a query.
    async fn columns(&mut self, portal: &mut Prepared) -> Result<Option<Vec<ResultColumn>>, SqlFailure> {
        match &portal.command {
            SqlCommand::Query(query) => {
                let mut rows = match portal.rows.take() {
                    Some(rows) => rows,
                    None => self.start(query, portal.columns.take()).await?,
                };
                // A client may keep the types of a statement's first run, so they must not depend on its parameters.
                rows.takes_types &= !portal.has_values;
                portal.columns = Some(portal.rows.insert(rows).describe(&mut self.wire).await?);
                Ok(portal.columns.clone())
            }
            SqlCommand::Fetch { cursor, .. } => {
                let rows = self.cursors.get_mut(cursor).ok_or_else(|| unknown("cursor", cursor))?;
                rows.describe(&mut self.wire).await.map(Some)
            }
            SqlCommand::Show(name) => Ok(Some(vec![ResultColumn::text(name.clone())])),
            _ => Ok(None),
        }
    }

    async fn start(&mut self, query: &str, columns: Option<Vec<ResultColumn>>) -> Result<RowCursor> {
        let query = built_ins::respell(query, &mut self.settings, &|name| self.cursors.contains_key(name))?;
        let request = QueryRequest {
            query,
            event_time: self.settings.get("event_time")?.map(str::to_owned),
            lateness: self.settings.get("lateness")?.map(str::to_owned),
        };
        let mut rows = RowCursor::new(self.control.query(request).await?);
        rows.takes_types &= columns.is_none();
        rows.columns = columns.or(rows.columns.take());
        Ok(rows)
    }

    async fn execute(&mut self, portal: &mut Prepared, limit: usize) -> Result<(), SqlFailure> {
        self.columns(portal).await?;
        let tag = match (&portal.command, &mut portal.rows) {
            (_, Some(rows)) => match rows.send(&mut self.wire, limit, &portal.formats).await? {
                sent if sent == limit => return Ok(self.wire.send(PortalSuspended::new())?),
                sent => format!("SELECT {sent}"),
            },
            (SqlCommand::Empty | SqlCommand::Query(_), None) => return Ok(self.wire.send(EmptyQueryResponse::new())?),
            (SqlCommand::Begin, _) => {
                self.in_transaction = true;
                "BEGIN".into()
            }
            (SqlCommand::EndTransaction(tag), _) => {
                self.in_transaction = false;
                self.portals.clear();
                self.cursors.retain(|_, rows| rows.is_held);
                (*tag).into()
            }
            (SqlCommand::Set { name, value }, _) => {
                self.settings.set(name, value.as_deref())?;
                "SET".into()
            }
            (SqlCommand::Show(name), _) => {
                self.wire.send(row_of(&[self.settings.get(name)?], &[ResultColumn::text(name.clone())], &[])?)?;
                "SHOW".into()
            }
            (SqlCommand::Declare { cursor, query, is_held }, _) => {
                let mut rows = self.start(query, None).await?;
                rows.is_held = *is_held;
                keep(&mut self.cursors, cursor.clone(), rows)?;
                "DECLARE CURSOR".into()
            }
            (SqlCommand::Fetch { cursor, step }, _) => {
                let rows = self.cursors.get_mut(cursor).ok_or_else(|| unknown("cursor", cursor))?;
                format!("FETCH {}", rows.fetch(&mut self.wire, *step, &portal.formats).await?)
            }
            (SqlCommand::Move { cursor, step }, _) => {
                let rows = self.cursors.get_mut(cursor).ok_or_else(|| unknown("cursor", cursor))?;
                format!("MOVE {}", rows.pass_over(&mut self.wire, *step).await?)
            }
            (SqlCommand::Close(cursor), _) => {
                self.cursors.retain(|name, _| cursor.as_ref().is_some_and(|closed| closed != name));
                "CLOSE CURSOR".into()
            }
            (SqlCommand::Deallocate(statement), _) => {
                self.statements.retain(|name, _| statement.as_ref().is_some_and(|dropped| dropped != name));
                String::from(if statement.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" })
            }
            (SqlCommand::DiscardAll, _) => {
                self.end_queries();
                self.statements.clear();
                self.settings.set("all", None)?;
                "DISCARD ALL".into()
            }
            (SqlCommand::Ignored(tag), _) => (*tag).into(),
        };
        Ok(self.wire.send(CommandComplete::new(tag))?)
    }
}

fn keep<T>(named: &mut HashMap<String, T>, name: String, value: T) -> Result<()> {
    if named.len() >= MAX_NAMED && !named.contains_key(&name) {
        return Err(Error::invalid(format!(
            "a session may hold {MAX_NAMED} statements, portals or cursors; close some"
        )));
    }
    named.insert(name, value);
    Ok(())
}

fn unknown(kind: &str, name: &str) -> Error {
    Error::invalid(format!("there is no {kind} \"{name}\""))
}
