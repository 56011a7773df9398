//! A connection through ODBC, and what differs between the databases behind it.

use async_trait::async_trait;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{DataType, TextType};

use super::dialects::SQL_SERVER;
use super::form::Form;
use super::manager::{Described, Request, Session};
use super::numbers;
use super::product::Product;
use crate::connection::{Connection, Mode, Pieces, Refusal, no_bulk_load, query, unless_unlisted};
use crate::dialect::Dialect;
use crate::driver::Timeouts;
use crate::encryption::is_local;
use crate::postgres::dialect::{row_of_nulls, type_named};
use crate::postgres::session_settings;
use crate::rows::Rows;
use crate::sqlite::dialect::type_declared;
use crate::table::{Column, Identity, Index, Listed, Table, gather_indexes};
use crate::transactions::{Counter, OpenTransaction, Polled, Visibility};
use crate::values::Type;
use crate::{Role, mysql, postgres};

pub struct OdbcConnection {
    /// Away on a blocking thread during each call.
    session: Option<Session>,
    product: Product,
    mode: Option<Mode>,
}

/// Whether `letters` come back as they were sent.
fn keeps(session: &mut Session, dialect: Dialect, letters: &str) -> bool {
    let (request, mut rows) = (Request::Sql(dialect.select_value(&dialect.text(letters))), Rows::with_budget(1024));
    let fetched = session.run(&request).and_then(|outcome| outcome.fetch(&mut rows, |_| Form::Text));
    fetched.is_ok() && !rows.is_empty() && rows.text(0, 0).as_deref() == Some(letters)
}

/// Drivers make up a precision for a decimal that has none, so a decimal's is not asked for.
fn data_type(product: Product, described: &Described, kind: &Type) -> Option<DataType> {
    let name = described.type_name.to_lowercase();
    let integer = |bits| Some(DataType::Integer { bits, is_unsigned: name.contains("unsigned") });
    match (kind, described.code) {
        (Type::Bytes, _) => Some(DataType::BYTES),
        (Type::Float, _) if product == Product::Sqlite => Some(DataType::Float { bits: 64 }),
        (Type::Number, _) if product == Product::Sqlite => name.contains("int").then_some(DataType::BIGINT),
        // SQL Server's TINYINT has no sign, and others' has.
        (Type::Number, -6 | 5) => integer(16),
        (Type::Number, 4) => integer(32),
        (Type::Number, -5) => integer(64),
        (Type::Other, -11) => Some(DataType::Uuid),
        _ => None,
    }
}

fn column(product: Product, described: &Described) -> Column {
    let name = described.type_name.to_lowercase();
    let kind = match described.code {
        _ if described.is_binary() => Type::Bytes,
        _ if product == Product::Sqlite => type_declared(&name),
        _ if product == Product::Postgres && type_named(&name) != Type::Other => type_named(&name),
        _ if product == Product::Postgres && name == "money" => Type::Other,
        _ if product == Product::Postgres && name.starts_with('_') && name != "_box" => {
            Type::Array(type_named(&name[1..]).into(), b',')
        }
        _ if name == "datetimeoffset" || (name.starts_with("timestamp") && name.contains("time zone")) => Type::Zoned,
        _ if product == Product::MySql && name == "timestamp" => Type::Zoned,
        -7 | 16 => Type::Bool,
        -6 | -5 | 2..=5 => Type::Number,
        _ if numbers::is_wide_decimal(product, described) => Type::Number,
        6..=8 | -360 => Type::Float,
        9 | 91 => Type::Date,
        11 | 93 => Type::Timestamp,
        1 | 12 | -1 | -10..=-8 => Type::Text,
        _ => Type::Other,
    };
    let mut column = Column::plain(product.dialect(), &described.name, kind);
    column.data_type = data_type(product, described, &column.kind);
    column.text_type = match described.code {
        _ if product == Product::Sqlite => None,
        _ if name.starts_with("interval") => Some(TextType::Interval),
        // CHAR and NCHAR.
        1 | -8 if column.kind == Type::Text => Some(TextType::Padded),
        _ => None,
    };
    // These drivers would round a fraction, drop an offset or turn infinity into a date.
    column.read = match (product, &column.kind) {
        (Product::Postgres, kind) if kind.is_time() => format!("CAST({} AS text)", column.read),
        (Product::Oracle, Type::Zoned) => format!("SYS_EXTRACT_UTC({})", column.read),
        _ => numbers::read_exactly(product, described, &column).unwrap_or_else(|| column.read.clone()),
    };
    column
}

impl OdbcConnection {
    /// Blocks.
    pub fn open(text: &str, timeouts: Timeouts) -> Result<Self> {
        let mut session = Session::connect(text, timeouts.idle, timeouts.call)?;
        let product = Product::named(&session.product()?);
        if let Some(settings) = product.settings() {
            session.run(&Request::Sql(settings))?;
        }
        if product == Product::MySql {
            let mut modes = Rows::with_budget(usize::MAX);
            session.run(&Request::Sql("SELECT @@sql_mode".into()))?.fetch(&mut modes, |_| Form::Text)?;
            let mode = mysql::session_settings::sql_mode(&modes.first_text().unwrap_or_default(), Role::Reader);
            session.run(&Request::Sql(format!("SET {mode}")))?;
        }
        // For a driver without the wide functions, such as SQLite's, the manager converts statements by the
        // process's locale, which another driver may have set, and garbles some letters or most.
        let ways = [("€🌊", false), ("€🌊", true), ("€", false), ("€", true)];
        let way = ways.into_iter().find(|&(letters, is_utf8)| {
            session.is_utf8 = is_utf8;
            keeps(&mut session, product.dialect(), letters)
        });
        session.is_utf8 = way.is_some_and(|(_, is_utf8)| is_utf8);
        Ok(Self { session: Some(session), product, mode: None })
    }

    /// Only PostgreSQL is asked. Its driver does without TLS unless it is told otherwise.
    pub async fn is_known_to_be_plain(&mut self, is_host_remote: bool) -> Result<bool> {
        if self.product != Product::Postgres {
            return Ok(false);
        }
        let sql = "SELECT host(inet_client_addr()) FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND NOT ssl";
        Ok(query(self, sql).await?.first_text().is_some_and(|client| is_host_remote || !is_local(&client)))
    }

    async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut session = self.session.take().ok_or_else(|| Error::outage("the connection was lost"))?;
        let (result, session) = blocking::run(move || Ok((work(&mut session), session))).await?;
        self.session = Some(session);
        result
    }

    async fn ask(&mut self, request: Request, mut rows: Rows) -> Result<Rows> {
        self.ask_into(request, &mut rows).await.map(|()| rows)
    }

    async fn ask_into(&mut self, request: Request, rows: &mut Rows) -> Result<()> {
        let (product, mut lent) = (self.product, std::mem::replace(rows, Rows::with_budget(0)));
        let work = move |session: &mut Session| {
            let form = |described: &Described| numbers::form(product, described);
            let result = session.run(&request).and_then(|outcome| outcome.fetch(&mut lent, form));
            Ok((result, lent))
        };
        let (result, lent) = self.with(work).await?;
        *rows = lent;
        result
    }

    async fn ask_catalog(&mut self, request: Request) -> Result<Rows> {
        self.ask(request, Rows::with_budget(usize::MAX)).await
    }

    async fn described(&mut self, relation: &str) -> Result<Vec<Described>> {
        let request = Request::Sql(format!("SELECT * FROM {relation} WHERE 1 = 0"));
        self.with(move |session| session.run(&request)?.columns()).await
    }

    async fn columns(&mut self, relation: &str) -> Result<Vec<Column>> {
        if self.product == Product::Sqlite {
            // Its driver describes a statement by the schema that it last read.
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1").await?;
        }
        let mut described = self.described(relation).await?;
        if self.product == Product::Postgres && !described.is_empty() {
            // psqlODBC calls every time `timestamptz` and JSON `text`, so the server is asked.
            let name = |column: &Described| {
                format!(
                    "(SELECT typname FROM pg_type WHERE oid = pg_typeof(r.{}))",
                    self.product.dialect().quote(&column.name)
                )
            };
            let names = described.iter().map(name).collect::<Vec<_>>().join(", ");
            let sql = format!("SELECT {names} FROM {}", row_of_nulls(relation));
            let names = self.ask(Request::Sql(sql), Rows::with_budget(usize::MAX)).await?;
            for (at, column) in described.iter_mut().enumerate() {
                column.type_name = names.text(0, at).unwrap_or_default().into_owned();
            }
        }
        Ok(described.iter().map(|described| column(self.product, described)).collect())
    }

    async fn end_transaction(&mut self, commit: bool) -> Result<()> {
        self.with(move |session| session.end_transaction(commit).and_then(|()| session.set_autocommit(true))).await
    }
}

impl Drop for OdbcConnection {
    fn drop(&mut self) {
        // Disconnecting waits for the server.
        if let (Some(session), Ok(runtime)) = (self.session.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(session));
        }
    }
}

#[async_trait]
impl Connection for OdbcConnection {
    fn dialect(&self) -> Dialect {
        self.product.dialect()
    }

    fn is_spent(&self) -> bool {
        self.session.is_none()
    }

    async fn set_mode(&mut self, mode: Mode) -> Result<()> {
        if self.product == Product::Postgres && self.mode.replace(mode) != Some(mode) {
            self.execute(&session_settings::statements("SESSION", &session_settings::of_mode(mode))).await?;
        }
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let request = Request::Sql(sql.to_owned());
        self.with(move |session| session.run(&request)?.rows_changed()).await
    }

    async fn fetch(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        self.ask_into(Request::Sql(sql.to_owned()), rows).await
    }

    async fn fetch_bulk(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        self.fetch(sql, rows).await
    }

    async fn copy_in(&mut self, _: &str, _: Pieces) -> Result<Option<Refusal>> {
        Err(no_bulk_load(self.dialect()))
    }

    async fn begin(&mut self) -> Result<()> {
        self.with(|session| session.set_autocommit(false)).await?;
        if self.product == Product::Postgres {
            self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.end_transaction(true).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.end_transaction(false).await
    }

    async fn close(self: Box<Self>) {}

    async fn tables(&mut self) -> Result<Vec<Listed>> {
        if self.product == Product::Postgres {
            return postgres::catalog::tables(self).await;
        }
        let default = match self.product.default_schema() {
            Some(sql) => query(self, sql).await?.first_text(),
            None => None,
        };
        let listed = |[_, schema, name, kind]: [String; 4]| Listed {
            is_default: default.as_ref().is_none_or(|default| *default == schema),
            is_table: kind.eq_ignore_ascii_case("table") && !name.starts_with("sqlite_"),
            schema,
            name,
            ..Listed::default()
        };
        Ok(self.ask_catalog(Request::Tables).await?.texts().map(listed).collect())
    }

    async fn table_columns(&mut self, path: &[String]) -> Result<Option<Vec<Column>>> {
        let described = self.columns(&self.product.dialect().quote_path(path)).await;
        unless_unlisted(self, path, described).await
    }

    async fn invisible_columns(&mut self, table: &Table) -> Result<Vec<Column>> {
        if self.product == Product::MySql {
            mysql::catalog::invisible_columns(self, table).await
        } else {
            Ok(Vec::new())
        }
    }

    async fn has_open_policy(&mut self, table: &Table) -> Result<bool> {
        Ok(self.product == Product::Postgres && postgres::catalog::has_open_policy(self, table).await?)
    }

    async fn query_columns(&mut self, query: &str) -> Result<Vec<Column>> {
        self.columns(&format!("({query}) tp_query")).await
    }

    async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        let (schema, name) = (table.schema().map(str::to_owned), table.name().to_owned());
        let keys = self.ask_catalog(Request::PrimaryKeys { schema: schema.clone(), table: name.clone() }).await?;
        let mut keys: Vec<[String; 5]> = keys.texts().collect();
        // Without a schema, a driver may answer for every table of that name.
        if keys.iter().any(|key| key[1] != keys[0][1]) {
            keys.clear();
        }
        keys.sort_by_key(|[.., place]| place.parse::<u32>().ok());
        let others: Vec<[String; 9]> = match self.ask_catalog(Request::Indexes { schema, table: name }).await {
            Ok(rows) => rows.texts().collect(),
            Err(_) => Vec::new(),
        };
        // A driver's word on uniqueness is not relied on, so no index counts as total.
        let row = |index: &str, column: &str, flag: &str| [index, column, flag, flag, "0"].map(str::to_owned);
        let keys = keys.iter().map(|key| row("", &key[3], "1"));
        Ok(gather_indexes(
            keys.chain(others.iter().filter(|other| !other[5].is_empty()).map(|other| row(&other[5], &other[8], "0"))),
        ))
    }

    async fn identity(&mut self, _: &Table) -> Result<Identity> {
        Ok(Identity::default())
    }

    /// SQL Server calls a `rowversion` a binary `timestamp`, in a table and in a query alike.
    async fn counter(&mut self, polled: &Polled<'_>) -> Result<Option<Counter>> {
        let Some(column) = polled.column.filter(|_| self.product == Product::SqlServer) else { return Ok(None) };
        let is_rowversion = |described: &Described| {
            described.name == column.name
                && described.is_binary()
                && described.type_name.eq_ignore_ascii_case("timestamp")
        };
        let mut found = self.described(polled.relation).await?.iter().any(is_rowversion);
        if let Some(table) = polled.table.filter(|_| !found) {
            let (table, name) = (SQL_SERVER.text(&table.sql), SQL_SERVER.text(&column.name));
            let sql = format!(
                "SELECT 1 FROM sys.columns WHERE object_id = OBJECT_ID({table}) AND name = {name} AND system_type_id = 189"
            );
            found = !query(self, &sql).await?.is_empty();
        }
        Ok(found.then(|| Counter {
            name: "the oldest open transaction's row version".into(),
            id: String::new(),
            ceiling: Some(("SELECT MIN_ACTIVE_ROWVERSION()".into(), "<")),
            width_bytes: Some(8),
            cache: None,
        }))
    }

    /// A row version says by itself how far it is final.
    async fn visibility(&mut self, _: &Polled<'_>, counter: Option<&Counter>) -> Result<Visibility> {
        Ok(if counter.is_some() { Visibility::InOrder } else { Visibility::Hidden("ODBC has no way to list them") })
    }

    async fn open_transactions(&mut self, _: &str) -> Result<Option<Vec<OpenTransaction>>> {
        Ok(None)
    }

    async fn warnings(&mut self) -> Result<Vec<String>> {
        if self.product != Product::SqlServer {
            return Ok(Vec::new());
        }
        let sql = "SELECT name FROM sys.databases WHERE database_id = DB_ID() AND is_read_committed_snapshot_on = 0";
        let warn = |[name]: [String; 1]| {
            format!(
                "a poll waits for each open writer of the rows that it reads, and fails if that takes longer than \
                 `timeout`; to avoid that, run ALTER DATABASE {} SET READ_COMMITTED_SNAPSHOT ON",
                SQL_SERVER.quote(&name)
            )
        };
        Ok(query(self, sql).await?.texts().map(warn).collect())
    }
}
