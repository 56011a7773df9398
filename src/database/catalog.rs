//! What a database says of its tables: their names, keys and indexes, and its clock.

use chrono::{NaiveDateTime, Utc};

use super::odbc::Request;
use super::values::parse_time;
use super::{Column, Database, Dialect, Rows, Type, sqlite};
use crate::error::{Class, Error, Result, nearest};

/// A table's name as a user wrote it: `orders`, `shop.orders` or `"Shop"."a.b"`.
#[derive(Clone, Debug)]
pub struct TableName {
    written: String,
    /// Each part, and whether it was in quotes.
    parts: Vec<(String, bool)>,
}

impl TableName {
    /// `key` is the setting that holds it.
    pub fn parse(key: &str, written: &str) -> Result<Self> {
        let wrong = || Error::setting(key, format!("\"{written}\" is not the name of a table"));
        let (mut parts, mut letters) = (Vec::new(), written.chars().peekable());
        loop {
            let open = letters.next_if(|letter| matches!(letter, '"' | '`' | '['));
            let close = open.map_or('.', |open| if open == '[' { ']' } else { open });
            let mut part = String::new();
            loop {
                part.extend(std::iter::from_fn(|| letters.next_if(|letter| *letter != close)));
                if open.is_none() {
                    break;
                }
                letters.next().ok_or_else(wrong)?;
                match letters.next_if_eq(&close) {
                    Some(doubled) => part.push(doubled),
                    None => break,
                }
            }
            if part.is_empty() || part.contains('\0') {
                return Err(wrong());
            }
            parts.push((part, open.is_some()));
            match letters.next() {
                None => return Ok(Self { written: written.to_owned(), parts }),
                Some('.') => {}
                Some(_) => return Err(wrong()),
            }
        }
    }

    pub fn exact(&self) -> Vec<String> {
        self.parts.iter().map(|(part, _)| part.clone()).collect()
    }

    /// As the database reads the name when it is typed into a statement.
    pub fn folded(&self, dialect: Dialect) -> Vec<String> {
        self.parts.iter().map(|(part, quoted)| if *quoted { part.clone() } else { dialect.fold(part) }).collect()
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.written)
    }
}

/// A table or view that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub path: Vec<String>,
    /// The path in quotes.
    pub sql: String,
    pub columns: Vec<Column>,
}

impl Table {
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    fn schema(&self) -> Option<&str> {
        self.path.iter().rev().nth(1).map(String::as_str)
    }

    /// A condition on MySQL's `information_schema` that picks this table.
    pub fn in_mysql_catalog(&self) -> String {
        let schema = self.schema().map_or_else(|| "DATABASE()".into(), |schema| Dialect::MySql.text(schema));
        format!("table_schema = {schema} AND table_name = {}", Dialect::MySql.text(self.name()))
    }

    /// Its `pg_class.oid`.
    pub fn regclass(&self) -> String {
        format!("{}::regclass", Dialect::Postgres.text(&self.sql))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub columns: Vec<String>,
    pub is_primary: bool,
    /// No two rows have the same values in it, NULLs aside.
    pub is_unique: bool,
    /// None of its columns can be NULL.
    pub is_total: bool,
}

/// The column of that name, or else the only one that differs from it in case alone.
pub fn find_column(columns: &[Column], name: &str) -> Option<usize> {
    columns.iter().position(|column| column.name == name).or_else(|| {
        let name = name.to_lowercase();
        let mut alike = (0..columns.len()).filter(|at| columns[*at].name.to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// Says that `owner` lacks the column, and which one may be meant.
pub fn missing_column(columns: &[Column], name: &str, owner: &str) -> Error {
    let names = || columns.iter().map(|column| column.name.as_str());
    let help = match nearest(name, names()) {
        close if close.is_empty() => format!("its columns are {}", names().collect::<Vec<_>>().join(", ")),
        close => format!("did you mean {}?", close.join(" or ")),
    };
    Error::needs_person(format!("{owner} has no column \"{name}\"")).with_help(help)
}

impl Database {
    /// Finds a table by its name as written, or as the database would fold it. The inner error says
    /// that there is no such table.
    pub async fn find_table(&mut self, name: &TableName) -> Result<Result<Table>> {
        let dialect = self.dialect().await?;
        let mut paths = vec![name.exact(), name.folded(dialect), vec![name.written.clone()]];
        paths.dedup();
        let mut refusal = None;
        for path in paths {
            let sql = dialect.quote_path(&path);
            match self.columns(&sql).await {
                Ok(columns) => return Ok(Ok(Table { path, sql, columns })),
                Err(error) if error.class() == Class::Outage => return Err(error),
                Err(error) if error.message().contains("denied") => {
                    refusal = refusal.or(Some(error.with_help("grant this user SELECT on it, if it exists")));
                }
                Err(error)
                    if ["no such", "not exist", "n't exist"].iter().any(|words| error.message().contains(words)) => {}
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let (tables, wanted) = (self.tables().await?, name.exact().pop().unwrap_or_default());
        let close = nearest(&wanted, tables.iter().map(|[_, table]| table.as_str()));
        if let Some(refusal) = refusal.filter(|_| close.is_empty() || close.contains(&wanted.as_str())) {
            return Err(refusal.at(format!("table {name}")).with_class(Class::NeedsPerson));
        }
        let close = tables.iter().filter(|[_, table]| close.contains(&table.as_str())).take(3);
        let close: Vec<String> = close.map(|path| path.join(".").trim_start_matches('.').to_owned()).collect();
        Ok(Err(Error::needs_person(format!("there is no table {name}")).with_help(match close.is_empty() {
            true => "check its name and the url's database".to_owned(),
            false => format!("did you mean {}?", close.join(" or ")),
        })))
    }

    /// Each table's schema, which is empty if it need not be named, and its name.
    async fn tables(&mut self) -> Result<Vec<[String; 2]>> {
        let sql = match self.target.dialect() {
            Some(Dialect::Postgres) => {
                "SELECT CASE WHEN NOT pg_table_is_visible(c.oid) THEN nspname END, relname FROM pg_class c \
                 JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f') \
                 AND nspname NOT IN ('pg_catalog', 'information_schema')"
            }
            Some(Dialect::MySql) => {
                "SELECT NULLIF(table_schema, DATABASE()), table_name FROM information_schema.tables \
                 WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
            }
            Some(_) => "SELECT NULL, name FROM sqlite_schema WHERE type IN ('table', 'view')",
            None => {
                return Ok(self.ask(Request::Tables).await?.texts().map(|[_, schema, name]| [schema, name]).collect());
            }
        };
        Ok(self.rows(sql).await?.texts().collect())
    }

    async fn ask(&mut self, request: Request) -> Result<Rows> {
        self.call(|connection| {
            Box::pin(async {
                let odbc = connection.as_odbc().ok_or_else(|| Error::invalid("not an ODBC connection"))?;
                odbc.ask(request, Rows::with_budget(usize::MAX)).await
            })
        })
        .await
    }

    /// The indexes that cover every row, the primary key first.
    pub async fn indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        // Each row is the index, its column, and whether that is primary, unique and NOT NULL.
        let sql = match self.target.dialect() {
            // Rows of a child table are read too, and the parent's index does not hold them.
            Some(Dialect::Postgres) => format!(
                "SELECT indexrelid, attname, indisprimary::int, indisunique::int, \
                 (attnotnull AND NOT (relkind = 'r' AND relhassubclass))::int \
                 FROM pg_index JOIN pg_class c ON c.oid = indrelid CROSS JOIN unnest(indkey) WITH ORDINALITY k(number, place) \
                 LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number \
                 WHERE indrelid = {} AND indisvalid AND indpred IS NULL AND place <= indnkeyatts ORDER BY 1, place",
                table.regclass()
            ),
            Some(Dialect::MySql) => format!(
                "SELECT index_name, column_name, index_name = 'PRIMARY', non_unique = 0, nullable <> 'YES' \
                 FROM information_schema.statistics WHERE {} ORDER BY index_name, seq_in_index",
                table.in_mysql_catalog()
            ),
            // An INTEGER PRIMARY KEY has no index of its own. Any other primary key may hold NULL.
            Some(_) => format!(
                "SELECT * FROM (SELECT l.name, i.name, l.origin = 'pk', l.\"unique\", c.\"notnull\" FROM pragma_index_list({0}) l \
                 JOIN pragma_index_info(l.name) i LEFT JOIN pragma_table_xinfo({0}) c ON c.cid = i.cid \
                 WHERE NOT l.partial ORDER BY l.name, i.seqno) UNION ALL SELECT '', name, 1, 1, 1 FROM pragma_table_info({0}) \
                 WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({0}) WHERE origin = 'pk')",
                Dialect::Sqlite.text(table.name())
            ),
            None => return self.odbc_indexes(table).await,
        };
        Ok(gather(self.rows(&sql).await?.texts()))
    }

    async fn odbc_indexes(&mut self, table: &Table) -> Result<Vec<Index>> {
        let (schema, name) = (table.schema().map(str::to_owned), table.name().to_owned());
        let keys = self.ask(Request::PrimaryKeys { schema: schema.clone(), table: name.clone() }).await?;
        let mut keys: Vec<[String; 5]> = keys.texts().collect();
        // Without a schema, a driver may answer for every table of that name.
        if keys.iter().any(|key| key[1] != keys[0][1]) {
            keys.clear();
        }
        keys.sort_by_key(|[.., place]| place.parse::<u32>().ok());
        let others: Vec<[String; 9]> = match self.ask(Request::Indexes { schema, table: name }).await {
            Ok(rows) => rows.texts().collect(),
            Err(_) => Vec::new(),
        };
        // A driver's word on uniqueness is not relied on, so no index counts as total.
        let row = |index: &str, column: &str, flag: &str| [index, column, flag, flag, "0"].map(str::to_owned);
        let keys = keys.iter().map(|key| row("", &key[3], "1"));
        Ok(gather(
            keys.chain(others.iter().filter(|other| !other[5].is_empty()).map(|other| row(&other[5], &other[8], "0"))),
        ))
    }

    /// SQLite's columns as they were declared, which says more than a statement does.
    pub async fn declared_types(&mut self, table: &mut Table) -> Result<()> {
        let sql = format!("SELECT name, type FROM pragma_table_xinfo({})", Dialect::Sqlite.text(table.name()));
        for [name, declared] in self.rows(&sql).await?.texts() {
            if let Some(column) = table.columns.iter_mut().find(|column| column.name == name) {
                column.kind = sqlite::type_declared(&declared);
            }
        }
        Ok(())
    }

    /// The time that a column of type `kind` would get now: UTC with a zone, else the server's own.
    pub async fn clock(&mut self, kind: &Type) -> Result<NaiveDateTime> {
        let dialect = self.dialect().await?;
        let expression = match (dialect, *kind == Type::Zoned) {
            (Dialect::Postgres, true) => "clock_timestamp()::text",
            // The session's UTC hides the zone that the server would have chosen. Unless the database
            // has one of its own, that is all but always the zone of the log.
            (Dialect::Postgres, false) => {
                "(clock_timestamp() AT TIME ZONE COALESCE((SELECT substr(setting, 10) FROM pg_db_role_setting, \
                 unnest(setconfig) setting WHERE setrole = 0 AND lower(setting) LIKE 'timezone=%' AND setdatabase IN \
                 (0, (SELECT oid FROM pg_database WHERE datname = current_database())) ORDER BY setdatabase DESC LIMIT 1), \
                 current_setting('log_timezone')))::text"
            }
            (Dialect::MySql, true) => "UTC_TIMESTAMP(6)",
            (Dialect::MySql, false) => "CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', @@global.time_zone)",
            (Dialect::SqlServer, true) => "SYSUTCDATETIME()",
            (Dialect::SqlServer, false) => "SYSDATETIME()",
            (Dialect::Oracle, true) => "SYS_EXTRACT_UTC(SYSTIMESTAMP)",
            (Dialect::Oracle, false) => "CAST(SYSTIMESTAMP AS TIMESTAMP)",
            (Dialect::Db2, _) => "CURRENT TIMESTAMP",
            (Dialect::Sqlite | Dialect::Standard, _) => return Ok(Utc::now().naive_utc()),
        };
        let text = self.text(&dialect.select_value(expression)).await?.unwrap_or_default();
        let time = parse_time(&text).map(|(time, _)| time);
        time.ok_or_else(|| Error::needs_person(format!("the database gave \"{text}\" as its time")))
    }
}

fn gather(rows: impl Iterator<Item = [String; 5]>) -> Vec<Index> {
    let rows: Vec<[String; 5]> = rows.collect();
    let index = |rows: &[[String; 5]]| Index {
        columns: rows.iter().map(|row| row[1].clone()).collect(),
        is_primary: rows[0][2] == "1",
        // A part without a name is an expression.
        is_unique: rows.iter().all(|row| row[3] == "1" && !row[1].is_empty()),
        is_total: rows.iter().all(|row| row[4] == "1"),
    };
    let mut indexes: Vec<Index> = rows.chunk_by(|a, b| a[0] == b[0]).map(index).collect();
    indexes.sort_by_key(|index| !index.is_primary);
    indexes
}
