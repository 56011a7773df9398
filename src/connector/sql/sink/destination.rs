//! The table that a sink writes to: what it is like, and making it.

use std::collections::HashMap;
use std::ops::Range;

use crate::database::table::{Table, TableName, find_column, missing_column};
use crate::database::{Database, Dialect, not_a_record};
use crate::error::{Error, Result};
use crate::record::{Batch, Cell};

pub struct Destination {
    pub dialect: Dialect,
    pub table: Table,
    /// The columns that an upsert matches by. Empty for an insert.
    pub key: Vec<usize>,
    /// COPY does not go through a view, a rule or row security.
    pub takes_copy: bool,
    /// If it takes COPY: the OID of each column's type, by the column's name.
    pub types: HashMap<String, u32>,
    /// MySQL's columns of whole numbers, into which it would round a fraction without a word.
    pub integers: Vec<usize>,
    pub most_statement_bytes: usize,
}

impl Destination {
    pub async fn inspect(database: &mut Database, mut table: Table, upsert_key: &[String]) -> Result<Self> {
        let (dialect, owner) = (database.dialect().await?, format!("table {}", table.name()));
        if dialect.name == "SQLite" {
            let sql = format!("SELECT name, type FROM pragma_table_xinfo({})", dialect.text(table.name()));
            for [name, declared] in database.rows(&sql).await?.texts() {
                if let Some(column) = table.columns.iter_mut().find(|column| column.name == name) {
                    column.kind = crate::database::sqlite::type_declared(&declared);
                }
            }
        }
        let find = |name: &String| {
            find_column(&table.columns, name).ok_or_else(|| missing_column(&table.columns, name, &owner))
        };
        let key: Vec<usize> = upsert_key.iter().map(find).collect::<Result<_>>()?;
        if !key.is_empty() {
            let is_key = |names: &[String]| {
                names.len() == key.len() && key.iter().all(|at| names.contains(&table.columns[*at].name))
            };
            let indexes = database.indexes(&table).await?;
            if !indexes.iter().any(|index| index.is_unique && is_key(&index.columns)) {
                let columns: Vec<String> = key.iter().map(|at| dialect.quote(&table.columns[*at].name)).collect();
                let index = dialect.quote(&format!("{}_key", table.name()));
                return Err(Error::needs_person(format!("{owner} has no unique index on the upsert's key"))
                    .with_help(format!("run CREATE UNIQUE INDEX {index} ON {} ({})", table.sql, columns.join(", "))));
            }
        }
        let (takes_copy, integers, most_statement_bytes) = (false, Vec::new(), 900 << 20);
        let mut destination =
            Self { dialect, table, key, takes_copy, types: HashMap::new(), integers, most_statement_bytes };
        match dialect.name {
            "PostgreSQL" => {
                let sql = format!(
                    "SELECT relkind IN ('r', 'p') AND NOT relhasrules AND NOT relrowsecurity FROM pg_class WHERE oid = {}",
                    crate::database::postgres::regclass(&destination.table)
                );
                destination.takes_copy =
                    destination.key.is_empty() && database.text(&sql).await?.as_deref() == Some("t");
                if destination.takes_copy {
                    destination.types = destination.read_types(database).await?;
                }
            }
            "MySQL" => destination.inspect_mysql(database).await?,
            _ => {}
        }
        Ok(destination)
    }

    /// The table may have been altered, or another may have taken its name.
    pub async fn has_same_types(&self, database: &mut Database) -> Result<bool> {
        Ok(self.read_types(database).await.map_err(not_a_record)? == self.types)
    }

    async fn read_types(&self, database: &mut Database) -> Result<HashMap<String, u32>> {
        let table = crate::database::postgres::regclass(&self.table);
        let sql = format!("SELECT attname, atttypid FROM pg_attribute WHERE attrelid = {table} AND attnum > 0");
        Ok(database.rows(&sql).await?.texts().map(|[name, oid]| (name, oid.parse().unwrap_or(0))).collect())
    }

    async fn inspect_mysql(&mut self, database: &mut Database) -> Result<()> {
        let this = crate::database::mysql::in_catalog(&self.table);
        let sql = format!(
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) \
             WHERE {this} AND transactions <> 'YES'"
        );
        // Aria says that it has transactions when it means that it survives a crash.
        let aria = format!("SELECT engine FROM information_schema.tables WHERE {this} AND engine = 'Aria'");
        if let Some(engine) = database.text(&format!("{sql} UNION {aria}")).await? {
            return Err(Error::needs_person(format!(
                "table {} uses {engine}, which cannot roll back",
                self.table.name()
            ))
            .with_help(format!("run ALTER TABLE {} ENGINE = InnoDB", self.table.sql)));
        }
        let sql = format!("SELECT column_name FROM information_schema.columns WHERE {this} AND data_type LIKE '%int'");
        self.integers =
            database.rows(&sql).await?.texts().filter_map(|[name]| find_column(&self.table.columns, &name)).collect();
        let packet = database.text("SELECT @@max_allowed_packet").await?.and_then(|bytes| bytes.parse::<usize>().ok());
        self.most_statement_bytes = packet.map_or(self.most_statement_bytes, |bytes| bytes.saturating_sub(16));
        Ok(())
    }
}

/// Whether it is a number that would lose digits, since SQLite has only 64-bit integers and floats.
pub fn is_too_long_for_sqlite(text: &str) -> bool {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
        mantissa.replace(['+', '-', '.'], "").trim_matches('0').to_owned()
    };
    let is_changed = |float: f64| digits(&format!("{float:e}")) != digits(text);
    text.bytes().any(|byte| byte.is_ascii_digit()) && text.parse::<i64>().is_err() && text.parse().is_ok_and(is_changed)
}

/// What a field's values have been so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Guess {
    Nothing,
    Bool,
    Integer,
    Decimal,
    /// A number with more digits than a float holds.
    Long,
    Json,
    Text,
}

impl Guess {
    fn with(self, cell: &Cell<'_>) -> Self {
        let seen = match cell {
            Cell::Null => return self,
            Cell::Bool(_) => Self::Bool,
            Cell::Number(number) if number.parse::<i64>().is_ok() => Self::Integer,
            Cell::Number(number) if is_too_long_for_sqlite(number) => Self::Long,
            Cell::Number(_) => Self::Decimal,
            Cell::Json(_) => Self::Json,
            Cell::Text(_) => Self::Text,
        };
        match (self, seen) {
            (Self::Integer | Self::Decimal | Self::Long, Self::Integer | Self::Decimal | Self::Long) => self.max(seen),
            _ if self == Self::Nothing || self == seen => seen,
            _ => Self::Text,
        }
    }

    /// The widest type of its kind, since later records are yet to be seen.
    fn declared(self, dialect: Dialect, is_key: bool) -> &'static str {
        match (self, dialect.name) {
            (Self::Bool, _) => "BOOLEAN",
            (Self::Integer, "PostgreSQL") if is_key => "BIGINT",
            (Self::Integer, "MySQL" | "SQLite") => "BIGINT",
            (Self::Decimal | Self::Long, "MySQL") => "DECIMAL(65, 30)",
            (Self::Long, "PostgreSQL") => "NUMERIC",
            (Self::Integer | Self::Decimal, _) => "NUMERIC",
            (Self::Json, "PostgreSQL") => "JSONB",
            (Self::Json, "MySQL") => "JSON",
            (_, "MySQL") if is_key => {
                // These tell "a" from "A" and from "a ". Each server reads only its own.
                "VARCHAR(255) /*M! COLLATE utf8mb4_nopad_bin */ /*!80000 COLLATE utf8mb4_0900_bin */"
            }
            (_, "MySQL") => "LONGTEXT",
            _ => "TEXT",
        }
    }
}

/// A column for each field of `records`.
pub fn create_statement(
    dialect: Dialect,
    name: &TableName,
    key: &[String],
    batch: &Batch,
    records: Range<usize>,
) -> Result<String> {
    let mut columns: Vec<(String, Guess)> = Vec::new();
    let alike = |a: &str, b: &str| a == b || a.to_lowercase() == b.to_lowercase();
    for (field, cell) in records.filter_map(|index| batch.record(index).fields()).flatten() {
        let exact = columns.iter().position(|(name, _)| *name == field);
        match exact.or_else(|| columns.iter().position(|(name, _)| alike(name, &field))) {
            Some(at) => columns[at].1 = columns[at].1.with(&cell),
            None => columns.push((field.into_owned(), Guess::Nothing.with(&cell))),
        }
    }
    // PostgreSQL would cut a longer name short, and the field would then match no column.
    let most_bytes = if dialect.name == "PostgreSQL" { 63 } else { usize::MAX };
    if let Some((field, _)) =
        columns.iter().find(|(field, _)| field.is_empty() || field.contains('\0') || field.len() > most_bytes)
    {
        return Err(Error::needs_person(format!("the field {field:?} cannot be the name of a column"))
            .with_help("rename it with a `fields` transform"));
    }
    let mut primary = Vec::new();
    for wanted in key {
        let missing = || Error::needs_person(format!("the key \"{wanted}\" is no field of the records"));
        primary.push(dialect.quote(&columns.iter().find(|(name, _)| alike(name, wanted)).ok_or_else(missing)?.0));
    }
    let declare = |(name, guess): &(String, Guess)| {
        let is_key = primary.contains(&dialect.quote(name));
        format!("{} {}{}", dialect.quote(name), guess.declared(dialect, is_key), if is_key { " NOT NULL" } else { "" })
    };
    let mut parts: Vec<String> = columns.iter().map(declare).collect();
    parts.extend((!primary.is_empty()).then(|| format!("PRIMARY KEY ({})", primary.join(", "))));
    let options = if dialect.name == "MySQL" { " ENGINE = InnoDB CHARACTER SET utf8mb4" } else { "" };
    Ok(format!(
        "CREATE TABLE IF NOT EXISTS {} ({}){options}",
        dialect.quote_path(&name.folded(dialect)),
        parts.join(", ")
    ))
}
