//! What the database says of a source's table or query. Only its columns are asked for at every poll.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::table::{Index, Table, find_column};
use tidepoll_database::transactions::{Counter, Polled, Visibility};
use tidepoll_database::{Column, Database, Type};

use super::settings::{PLACEHOLDER, Relation, Settings};

pub struct Catalog {
    pub table: Option<Table>,
    pub columns: Vec<Column>,
    /// Columns that a key or a setting names, and that are not among the table's, such as a row ID.
    pub invisible: Vec<Column>,
    pub indexes: Vec<Index>,
    /// The names of the key's and the watermark's columns: those of the settings, or what stands in for them.
    pub key: Vec<String>,
    pub watermark: Vec<String>,
    pub counter: Option<Counter>,
    pub visibility: Visibility,
    /// The watermark is a number that a table hands out, one to each row.
    pub is_id: bool,
    asked: Instant,
}

impl Catalog {
    /// Gives `known` back if it is recent and the columns are the same.
    pub async fn read(database: &mut Database, settings: &Settings, known: Option<Arc<Self>>) -> Result<Arc<Self>> {
        if let Some(refusal) = &settings.refusal {
            return Err(refusal.clone());
        }
        let dialect = database.dialect().await?;
        let known = known.filter(|known| known.asked.elapsed() < Duration::from_secs(60));
        let (table, columns, relation, words) = match &settings.relation {
            Relation::Table(name) => {
                let mut table = database.find_table(name).await??;
                let invisible = database.invisible_columns(&table).await?;
                table.columns.extend(invisible);
                // Where rows are read under a policy, every poll makes sure that it still hides none.
                if known.is_none() || settings.target.has_open_policy() {
                    settings.target.note_open_policy(database.has_open_policy(&table).await?);
                }
                (Some(table.clone()), table.columns, table.sql, Vec::new())
            }
            Relation::Query(query) => {
                let sql = query.bind(PLACEHOLDER, "NULL", dialect);
                let columns = database.query_columns(&sql).await.map_err(|error| error.at("the query"))?;
                (None, columns, format!("({sql}) tp_query"), query.names(dialect))
            }
        };
        if let Some(known) = known.filter(|known| known.columns == columns && known.table == table) {
            return Ok(known);
        }
        if let Some((_, twice)) =
            columns.iter().enumerate().find(|(at, a)| columns[..*at].iter().any(|b| a.name == b.name))
        {
            return Err(Error::needs_person(format!("the query has two columns named \"{}\"", twice.name))
                .with_help("give each a name of its own with AS"));
        }
        let (mut indexes, mut invisible) = (Vec::new(), Vec::new());
        if let Some(table) = &table {
            indexes = database.indexes(table).await?;
            invisible = unlisted_columns(database, settings, table, &indexes).await?;
        }
        let all = [&columns[..], &invisible].concat();
        let key =
            settings.key.clone().or_else(|| indexes.iter().find(|index| is_usable(index)).map(|it| it.columns.clone()));
        let key = key.unwrap_or_default();
        let watermark = watermark_of(settings, &all, &key)?;
        let column = match &watermark[..] {
            [name] => find_column(&all, name).map(|at| &all[at]),
            _ => None,
        };
        let number = column.filter(|column| column.kind == Type::Number);
        let is_key =
            number.is_some_and(|it| indexes.iter().any(|index| index.is_unique && index.columns == [&*it.name]));
        let polled = Polled { table: table.as_ref(), relation: &relation, words: &words, column, is_key };
        let counter = database.counter(&polled).await?;
        let visibility = database.visibility(&polled, counter.as_ref()).await?;
        let is_id = is_key || (number.is_some() && counter.is_some());
        Ok(Arc::new(Self {
            table,
            columns,
            invisible,
            indexes,
            key,
            watermark,
            counter,
            visibility,
            is_id,
            asked: Instant::now(),
        }))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        [&self.columns, &self.invisible].into_iter().find_map(|columns| Some(&columns[find_column(columns, name)?]))
    }
}

/// Whether it can be the key.
pub fn is_usable(index: &Index) -> bool {
    index.is_unique && (index.is_total || index.is_primary)
}

fn watermark_of(settings: &Settings, columns: &[Column], key: &[String]) -> Result<Vec<String>> {
    let column = |name: &String| find_column(columns, name).map(|at| &columns[at]);
    if key.is_empty() && settings.compare.is_some() {
        return Ok(Vec::new());
    } else if !settings.may_lack_watermark {
        return Ok(settings.watermark.clone());
    }
    let present: Vec<String> = settings.watermark.iter().filter(|name| column(name).is_some()).cloned().collect();
    match key {
        _ if !present.is_empty() => Ok(present),
        [only] if column(only).is_some_and(|it| it.kind == Type::Number) => Ok(key.to_vec()),
        _ if settings.compare.is_some() => Ok(Vec::new()),
        _ => Err(Error::needs_person(format!(
            "{} has no watermark column, and no key that is one integer",
            settings.origin()
        ))
        .with_help("give it a `watermark` under [source.per_table], leave it out with `exclude`, or let `compare` be")),
    }
}

async fn unlisted_columns(
    database: &mut Database,
    settings: &Settings,
    table: &Table,
    indexes: &[Index],
) -> Result<Vec<Column>> {
    let (dialect, mut found) = (database.dialect().await?, Vec::new());
    let indexed = indexes.iter().filter(|index| index.is_unique).flat_map(|index| &index.columns);
    let named = settings.key.iter().chain(&settings.columns).flatten().chain(&settings.watermark);
    let names: Vec<&String> = indexed.chain(named).collect();
    for name in names {
        if find_column(&table.columns, name).or(find_column(&found, name)).is_some() {
            continue;
        }
        // A name in quotes that is no column may be taken for text, unless its table is named too.
        match database.query_columns(&format!("SELECT t.{0} AS {0} FROM {1} t", dialect.quote(name), table.sql)).await {
            Ok(columns) => found.extend(columns),
            Err(error) if error.class() == Class::Outage => return Err(error),
            Err(_) => {}
        }
    }
    Ok(found)
}
