//! One row by key, for the `lookup` transform.

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Context, Secret};
use tidepoll_net::tls::TlsKeys;
use tidepoll_record::{Cell, FieldType, Kind, SourceTable, json};

use super::rows::Value;
use super::schema::typed_schema;
use super::session::Database;
use super::statement::Statement;
use super::table::Column;
use super::target::Target;
use super::values::{Type, decode, number};

const KEY: &str = ":key";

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

    /// The first row, as JSON. A key that the database cannot take is a `BadRecord`.
    pub async fn first_row(&mut self, key: &Cell<'_>) -> Result<Option<String>> {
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
        let (sql, (list_warnings, coerced)) =
            ((dialect.first_row)(&list, &query, is_plain), dialect.coercion_warning.unzip());
        let (rows, warnings) =
            self.database.bulk_then(&sql, super::rows::Rows::with_budget(1 << 20), list_warnings).await?;
        if let Some([.., message]) =
            warnings.iter().flat_map(|rows| rows.texts::<3>()).find(|[_, code, _]| Some(&**code) == coerced)
        {
            return Err(Error::bad_record(message));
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

    /// The type of what `first_row` gives.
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
