//! SQL Server, Oracle, Db2 and anything else that has an ODBC driver.

mod manager;

use std::time::Duration;

use async_trait::async_trait;
pub(super) use manager::Request;
use manager::{Described, Session};

use super::{Column, Connection, Dialect, Rows, Type, postgres, sqlite};
use crate::blocking;
use crate::config::Secret;
use crate::error::{Error, Result};

/// A connection string.
#[derive(Clone)]
pub(super) struct Login(Secret);

impl Login {
    pub fn new(text: &str, password: Option<&str>) -> Result<Self> {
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

    pub fn database(&self) -> Option<String> {
        self.values(&["Database"]).first()?.rsplit('/').next().map(str::to_owned)
    }

    /// Some drivers quote the connection string in their errors.
    fn hide_password(&self, error: &Error) -> Error {
        let passwords = self.values(&["PWD", "Password"]).into_iter().filter(|password| !password.is_empty());
        let message = passwords.fold(error.message().to_owned(), |text, password| text.replace(&password, "<secret>"));
        let hidden = Error::new(error.class(), message);
        error.help().map_or(hidden.clone(), |help| hidden.with_help(help))
    }
}

pub(super) struct Odbc {
    /// Away on a blocking thread during each call.
    session: Option<Session>,
    dialect: Dialect,
}

pub(super) async fn connect(login: &Login, silence: Duration, patience: Duration) -> Result<Odbc> {
    let login = login.clone();
    blocking::run(move || {
        let connected = Session::connect(login.0.expose(), silence, patience);
        let mut session = connected.map_err(|error| login.hide_password(&error))?;
        let dialect = dialect_of(&session.product()?);
        if let Some(settings) = settings(dialect) {
            session.run(&Request::Sql(settings.into()))?;
        }
        // For a driver without the wide functions, such as SQLite's, the manager converts statements by the
        // process's locale, which another driver may have set, and garbles some letters or most.
        let ways = [("€🌊", false), ("€🌊", true), ("€", false), ("€", true)];
        let way = ways.into_iter().find(|&(letters, is_utf8)| {
            session.is_utf8 = is_utf8;
            keeps(&mut session, dialect, letters)
        });
        session.is_utf8 = way.is_some_and(|(_, is_utf8)| is_utf8);
        Ok(Odbc { session: Some(session), dialect })
    })
    .await
}

/// Whether `letters` come back as they were sent.
fn keeps(session: &mut Session, dialect: Dialect, letters: &str) -> bool {
    let (request, mut rows) = (Request::Sql(dialect.select_value(&dialect.text(letters))), Rows::with_budget(1024));
    let fetched = session.run(&request).and_then(|outcome| outcome.fetch(&mut rows));
    fetched.is_ok() && !rows.is_empty() && rows.text(0, 0).as_deref() == Some(letters)
}

fn dialect_of(product: &str) -> Dialect {
    let names = [
        ("postgresql", Dialect::Postgres),
        ("mysql", Dialect::MySql),
        ("mariadb", Dialect::MySql),
        ("sqlite", Dialect::Sqlite),
        ("sql server", Dialect::SqlServer),
        ("oracle", Dialect::Oracle),
        ("db2", Dialect::Db2),
    ];
    let product = product.to_lowercase();
    names.into_iter().find(|(name, _)| product.contains(name)).map_or(Dialect::Standard, |(_, dialect)| dialect)
}

/// Puts the session in UTC, and has it spell times and numbers in full.
fn settings(dialect: Dialect) -> Option<&'static str> {
    match dialect {
        Dialect::Postgres => Some("SET TIME ZONE 'UTC'"),
        Dialect::MySql => Some("SET time_zone = '+00:00'"),
        Dialect::Oracle => Some(
            "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY \
             NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'",
        ),
        _ => None,
    }
}

fn column(dialect: Dialect, described: &Described) -> Column {
    let name = described.type_name.to_lowercase();
    let kind = match described.code {
        _ if described.is_binary() => Type::Bytes,
        _ if dialect == Dialect::Sqlite => sqlite::type_declared(&name),
        _ if dialect == Dialect::Postgres && postgres::type_named(&name) != Type::Other => postgres::type_named(&name),
        _ if dialect == Dialect::Postgres && name.starts_with('_') && name != "_box" => {
            Type::Array(postgres::type_named(&name[1..]).into(), b',')
        }
        _ if name == "datetimeoffset" || (name.starts_with("timestamp") && name.contains("time zone")) => Type::Zoned,
        _ if dialect == Dialect::MySql && name == "timestamp" => Type::Zoned,
        -7 | 16 => Type::Bool,
        -6 | -5 | 2..=5 => Type::Number,
        6..=8 | -360 => Type::Float,
        9 | 91 => Type::Date,
        11 | 93 => Type::Timestamp,
        1 | 12 | -1 | -10..=-8 => Type::Text,
        _ => Type::Other,
    };
    let mut column = Column::plain(dialect, &described.name, kind);
    // These drivers would round a fraction, drop an offset or turn infinity into a date.
    column.read = match (dialect, &column.kind) {
        (Dialect::Postgres, kind) if kind.is_time() => format!("CAST({} AS text)", column.read),
        (Dialect::Oracle, Type::Zoned) => format!("SYS_EXTRACT_UTC({})", column.read),
        _ => column.read,
    };
    column
}

impl Odbc {
    async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut session = self.session.take().ok_or_else(|| Error::outage("the connection was lost"))?;
        let (result, session) = blocking::run(move || Ok((work(&mut session), session))).await?;
        self.session = Some(session);
        result
    }

    pub async fn ask(&mut self, request: Request, mut rows: Rows) -> Result<Rows> {
        self.with(move |session| session.run(&request)?.fetch(&mut rows).map(|()| rows)).await
    }
}

impl Drop for Odbc {
    fn drop(&mut self) {
        // Disconnecting waits for the server.
        if let (Some(session), Ok(runtime)) = (self.session.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(session));
        }
    }
}

#[async_trait]
impl Connection for Odbc {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let request = Request::Sql(sql.to_owned());
        self.with(move |session| session.run(&request)?.rows_changed()).await
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        *rows = self.ask(Request::Sql(sql.to_owned()), std::mem::replace(rows, Rows::with_budget(0))).await?;
        Ok(())
    }

    async fn columns(&mut self, relation: &str) -> Result<Vec<Column>> {
        if self.dialect == Dialect::Sqlite {
            // Its driver describes a statement by the schema that it last read.
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1").await?;
        }
        let request = Request::Sql(format!("SELECT * FROM {relation} WHERE 1 = 0"));
        let mut described = self.with(move |session| session.run(&request)?.columns()).await?;
        if self.dialect == Dialect::Postgres && !described.is_empty() {
            // psqlODBC calls every time `timestamptz` and JSON `text`, so the server is asked.
            let name = |column: &Described| {
                format!("(SELECT typname FROM pg_type WHERE oid = pg_typeof(r.{}))", self.dialect.quote(&column.name))
            };
            let names = described.iter().map(name).collect::<Vec<_>>().join(", ");
            let sql = format!("SELECT {names} FROM {}", postgres::row_of_nulls(relation));
            let names = self.ask(Request::Sql(sql), Rows::with_budget(usize::MAX)).await?;
            for (at, column) in described.iter_mut().enumerate() {
                column.type_name = names.text(0, at).unwrap_or_default().into_owned();
            }
        }
        Ok(described.iter().map(|described| column(self.dialect, described)).collect())
    }

    async fn begin(&mut self) -> Result<()> {
        self.with(|session| session.set_autocommit(false)).await?;
        if self.dialect == Dialect::Postgres {
            self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.with(|session| session.end_transaction(true).and_then(|()| session.set_autocommit(true))).await
    }

    async fn close(self: Box<Self>) {}

    fn as_odbc(&mut self) -> Option<&mut Odbc> {
        Some(self)
    }
}
