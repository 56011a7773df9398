//! One row by key, for the `lookup` transform. Of rows that differ, the first counts only if the query gives them an order.

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Context, Secret};
use tidepoll_net::tls::TlsKeys;
use tidepoll_record::{Cell, FieldType, Kind, SourceTable, json};

use super::rows::{Rows, Value};
use super::schema::typed_schema;
use super::session::Database;
use super::statement::Statement;
use super::table::Column;
use super::target::Target;
use super::values::{Type, decode, number};

const KEY: &str = ":key";
/// A join may give one row several times. Fewer copies than this, within these bytes, count as that row.
const MOST_COPIES: usize = 100;
const COPIES_BYTES: usize = 64 << 20;
/// Reading stops after the row that passes this.
const ORDERED_BYTES: usize = 1 << 20;

pub struct RowQuery {
    database: Database,
    query: Statement,
    columns: Option<(std::time::Instant, Vec<Column>)>,
}

impl RowQuery {
    /// `query` uses `:key`. Connects at first use.
    pub fn new(
        url: &Secret,
        password: Option<&Secret>,
        tls: &TlsKeys,
        query: &str,
        accepts_row_security: bool,
        context: &Context,
    ) -> Result<Self> {
        let (target, query) = (Target::new(url, password, tls, context)?, Statement::new(query));
        let (dialect, target) = (target.dialect(), target.with_row_security(accepts_row_security));
        if !query.uses(KEY, dialect) {
            return Err(Error::setting("query", "the query does not use :key")
                .with_help("write it as \"select * from cities where code = :key\", without quotes around :key"));
        } else if !query.is_one(dialect) {
            return Err(Error::setting("query", "the query must be one statement"));
        }
        Ok(Self { database: Database::new(target), query, columns: None })
    }

    /// The key's row, as JSON. A key that the database cannot take, or that finds several rows, is a `BadRecord`.
    pub async fn row(&mut self, key: &Cell<'_>) -> Result<Option<String>> {
        self.database.freshen().await;
        let (dialect, columns) = (self.database.dialect().await?, self.columns().await?);
        // In quotes a key takes the type of what it is compared with. An untyped column has none to give.
        let key = match key {
            Cell::Null => Value::Null,
            Cell::Number(text) if dialect.untyped.is_some() && number(text, &mut String::new()) == Kind::Number => {
                Value::Number((*text).to_owned())
            }
            other => Value::Text(other.as_text().unwrap_or("").to_owned()),
        };
        let query = self.query.bind(KEY, &dialect.literal(&key, &Type::Other), dialect);
        let list = columns.iter().map(|column| column.read.as_str()).collect::<Vec<_>>().join(", ");
        let is_plain = columns.iter().all(|column| column.read == dialect.quote(&column.name));
        let is_ordered = self.query.is_ordered(dialect);
        let (count, bytes) = if is_ordered { (1, ORDERED_BYTES) } else { (MOST_COPIES, COPIES_BYTES) };
        let (sql, (list_warnings, coerced)) =
            ((dialect.first_rows)(&list, &query, count, is_plain), dialect.coercion_warning.unzip());
        let (rows, warnings) = self.database.bulk_then(&sql, Rows::with_budget(bytes), list_warnings).await?;
        if warnings.iter().flat_map(|rows| rows.texts::<3>()).any(|[_, code, _]| Some(&*code) == coerced) {
            // The server's own message quotes the value.
            return Err(Error::bad_record("the lookup's query compares text that is no number or time with one")
                .with_help("fix the value in `on`, or compare it with a column of text"));
        } else if !is_ordered && !is_one_row(&rows) {
            return Err(Error::bad_record("the lookup's query finds several rows for this record").with_help(
                "narrow its `where` to one row, or end it with an `order by` that puts the wanted row first",
            ));
        }
        if rows.is_empty() {
            return Ok(None);
        } else if rows.width() != columns.len() {
            self.columns = None;
            return Err(Error::outage("the columns of the lookup's query have just changed"));
        }
        let (mut object, mut cell) = (String::from("{"), String::new());
        for (at, column) in columns.iter().enumerate() {
            object.push_str(if at == 0 { "" } else { "," });
            json::push_string(&column.name, &mut object);
            object.push(':');
            cell.clear();
            match decode(rows.get(0, at), dialect.decoded_as(&column.kind), &mut cell) {
                None => return Err(Error::bad_record(format!("column \"{}\" is not valid text", column.name))),
                Some(Kind::Null) => object.push_str("null"),
                Some(Kind::Text) => json::push_string(&cell, &mut object),
                Some(_) => object.push_str(&cell),
            }
        }
        Ok(Some(object + "}"))
    }

    /// The type of what `row` gives.
    pub async fn row_type(&mut self) -> Result<FieldType> {
        let columns = self.columns().await?;
        let columns: Vec<&Column> = columns.iter().collect();
        let schema = typed_schema(&mut self.database, None, &columns, SourceTable::default()).await?;
        // A row that was kept from before the query's columns changed may have others.
        Ok(FieldType::object(schema.fields().collect(), Some(FieldType::Json)))
    }

    pub async fn check(&mut self) -> Result<()> {
        self.columns().await.map(drop)
    }

    /// Asked for anew each second, so that a new column appears.
    async fn columns(&mut self) -> Result<Vec<Column>> {
        if let Some((_, columns)) = self.columns.as_ref().filter(|(asked, _)| asked.elapsed().as_secs() == 0) {
            return Ok(columns.clone());
        }
        let query = self.query.bind(KEY, "NULL", self.database.dialect().await?);
        let columns = self.database.query_columns(&query).await.map_err(|error| match error.class() {
            Class::Outage => error,
            _ => error.with_class(Class::NeedsPerson).at("the lookup's query"),
        })?;
        self.columns = Some((std::time::Instant::now(), columns.clone()));
        Ok(columns)
    }
}

/// Whether `rows` are a whole result, and hold nothing but copies of the first.
fn is_one_row(rows: &Rows) -> bool {
    let is_copy = |row| (0..rows.width()).all(|column| rows.get(row, column) == rows.get(0, column));
    rows.len() < MOST_COPIES && !rows.is_over_budget() && (1..rows.len()).all(is_copy)
}
