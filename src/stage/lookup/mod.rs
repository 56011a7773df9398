//! Adds the row that a field points to. Null means that there is no such row, never that the lookup
//! could not be made.

mod cache;
mod file;
mod http;
mod pages;
pub mod settings;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cache::{Cache, Row};
use file::FileTable;
use http::{Answers, HttpRows, is_http};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_database::lookup::RowQuery;
use tidepoll_query::missing;
use tidepoll_record::{Batch, Cell, FieldType};

use super::output::{self, Documents};
use super::{Meta, Stage, StageCapabilities, StageSettings, Transform, Transformed};

const DEFAULT_CACHE_BYTES: u64 = 8 << 20;
const DEFAULT_CACHE_TIME: Duration = Duration::from_secs(60);

impl StageSettings for settings::Lookup {
    fn capabilities(&self) -> StageCapabilities {
        StageCapabilities { may_vary: true, ..StageCapabilities::default() }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        build(self, context).map(Stage::Stateless)
    }
}

fn build(config: &settings::Lookup, context: &Context) -> Result<Box<dyn Transform>> {
    let refuse = |keys: &[(&str, bool)], other: &str| match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(Error::setting(key, format!("`{key}` has no meaning in a lookup with {other}"))),
        None => Ok(()),
    };
    let of_api = [
        ("headers", !config.headers.is_empty()),
        ("auth", config.auth.is_some()),
        ("rate_limit", config.rate_limit.is_some()),
        ("concurrency", config.concurrency.is_some()),
        ("ok", config.ok.is_some()),
        ("next_page", config.next_page.is_some()),
    ];
    let of_file = [
        ("key", config.key.is_some()),
        ("records", config.records.is_some()),
        ("csv", config.csv.is_some()),
        ("format", config.format.is_some()),
        ("fixed", config.fixed.is_some()),
        ("sheet", config.sheet.is_some()),
        ("members", !config.members.0.is_empty()),
    ];
    let cache = Cache::new(
        config.cache_size.map_or(DEFAULT_CACHE_BYTES, |size| size.0),
        config.cache_for.map_or(DEFAULT_CACHE_TIME, |time| time.0),
    );
    let rows = match (&config.file, &config.url) {
        (Some(path), _) => {
            let keys = [
                ("url", config.url.is_some()),
                ("query", config.query.is_some()),
                ("row_security", config.row_security),
                ("password", config.password.is_some()),
                config.tls.first_given().map_or(("", false), |key| (key, true)),
                ("cache_size", config.cache_size.is_some()),
                ("cache_for", config.cache_for.is_some()),
            ];
            refuse(&keys, "`file`")?;
            refuse(&of_api, "`file`")?;
            let key = config.key.as_ref().ok_or_else(|| {
                Error::setting("file", "`key` is missing")
                    .with_help("set it to the file's field that `on` is matched against")
            })?;
            Rows::File(FileTable::new(context.path(path), key, config, context)?)
        }
        (None, Some(url)) if is_http(url) => {
            refuse(&of_file, "an API")?;
            refuse(&[("query", config.query.is_some()), ("row_security", config.row_security)], "an API")?;
            Rows::Api(Box::new(HttpRows::new(url, config, cache, context)?))
        }
        (None, Some(url)) => {
            refuse(&of_file, "`url`")?;
            refuse(&[("encoding", config.encoding.is_some())], "a database")?;
            refuse(&of_api, "a database")?;
            let query = config.query.as_ref().ok_or_else(|| {
                Error::setting("url", "`query` is missing")
                    .with_help("such as \"select * from cities where code = :key\"")
            })?;
            let query = RowQuery::new(url, config.password.as_ref(), &config.tls, query, config.row_security, context)?;
            Rows::Query(Box::new(query), cache)
        }
        (None, None) => {
            return Err(Error::setting(
                "on",
                "a lookup needs `file` with `key`, a database's `url` with `query`, or an API's `url`",
            ));
        }
    };
    let (on, into) = (config.on.clone(), config.into.as_str().into());
    Ok(Box::new(Lookup { on, into, rows, max_record_bytes: context.max_record_bytes }))
}

enum Rows {
    File(FileTable),
    Query(Box<RowQuery>, Cache),
    Api(Box<HttpRows>),
}

struct Lookup {
    on: String,
    into: Arc<str>,
    rows: Rows,
    max_record_bytes: usize,
}

/// An empty cell points to nothing.
fn key<'a>(batch: &'a Batch, index: usize, on: &str) -> Option<Cell<'a>> {
    batch.record(index).field(on).filter(|key| key.as_text().is_some_and(|text| !text.is_empty()))
}

/// Each key is asked for once a batch. That it has no row is not remembered for longer, since the row
/// may be added at any moment. Gives the record before which it stopped too, if the rows grew large.
async fn query_rows(
    query: &mut RowQuery,
    cache: &mut Cache,
    batch: &Batch,
    meta: &dyn Meta,
    on: &str,
) -> Result<(Answers, Option<usize>)> {
    let (mut answers, mut bytes) = (Answers::new(), 0);
    for index in 0..batch.len() {
        if bytes >= output::FULL_BYTES && meta.starts_record(index) {
            return Ok((answers, Some(index)));
        }
        let Some(key) = key(batch, index, on) else { continue };
        let text = key.as_text().unwrap_or_default();
        if answers.contains_key(text) {
            continue;
        }
        let answer = match cache.get(text) {
            Some(row) => Ok(Some(row)),
            None => match query.row(&key).await {
                Err(error) if error.class() != Class::BadRecord => return Err(error),
                answer => answer.map(|row| row.map(|row| cache.insert(text, row.into()))),
            },
        };
        bytes += answer.iter().flatten().map(|row| row.len()).sum::<usize>();
        answers.insert(text.to_owned(), answer);
    }
    Ok((answers, None))
}

type Find = Box<dyn Fn(&str) -> Result<Option<Row>> + Send>;

#[async_trait]
impl Transform for Lookup {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        if batch.is_deletes() {
            return Ok(output::unchanged(batch));
        }
        let outer = self.on.split('.').next().unwrap_or_default();
        if let Some(schema) = batch.schema().filter(|schema| {
            !schema.may_lack_fields() && schema.position(&self.on).or(schema.position(outer)).is_none()
        }) {
            return Ok(output::all_bad(&batch, &missing::no_such_field("on", &self.on, schema.names())));
        }
        let answered = |(answers, stopped_at): (Answers, Option<usize>)| -> (Find, Option<usize>) {
            (Box::new(move |key| answers.get(key).cloned().unwrap_or(Ok(None))), stopped_at)
        };
        let mut row_type = FieldType::Json;
        let (find, stopped_at) = match &mut self.rows {
            Rows::File(file) => {
                let rows = file.rows().await?;
                row_type = rows.row_type.clone();
                (Box::new(move |key: &str| Ok(rows.by_key.get(key).cloned())) as Find, None)
            }
            Rows::Query(query, cache) => {
                let answers = query_rows(query, cache, &batch, meta.as_ref(), &self.on).await?;
                row_type = query.row_type().await?;
                answered(answers)
            }
            Rows::Api(api) => {
                let keys =
                    (0..batch.len()).map(|index| Some(key(&batch, index, &self.on)?.as_text()?.to_owned())).collect();
                answered(api.rows(keys, meta.as_ref()).await?)
            }
        };
        let batch = match stopped_at {
            Some(end) => Arc::new(batch.select(&Vec::from_iter(0..end))),
            None => batch,
        };
        let (on, into, max_record_bytes) = (self.on.clone(), Arc::clone(&self.into), self.max_record_bytes);
        tidepoll_base::blocking::run(move || {
            let row = |index| key(&batch, index, &on).map_or(Ok(None), |key| find(key.as_text().unwrap_or_default()));
            match batch.schema() {
                Some(schema) => {
                    Ok(output::with_column(&batch, meta.as_ref(), schema, (&*into, row_type), |index, rows| {
                        rows.push(&row(index)?.as_deref().map_or(Cell::Null, Cell::Json));
                        Ok(())
                    }))
                }
                None => Documents::from_each(
                    &batch,
                    meta.as_ref(),
                    batch.record_type().with_field(&into, row_type),
                    max_record_bytes,
                    |index, documents| {
                        let fields = batch.record(index).fields().ok_or_else(|| missing::not_an_object("lookup"))?;
                        let row = row(index)?;
                        let added = row.as_deref().map_or(Cell::Null, Cell::Json);
                        let kept =
                            fields.iter().map(|(name, cell)| (&**name, cell)).filter(|(name, _)| **name != *into);
                        documents.push_object(kept.chain([(&*into, &added)]))
                    },
                ),
            }
        })
        .await
        .map(|made| Transformed { stopped_at: made.stopped_at.or(stopped_at), ..made })
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        match &mut self.rows {
            Rows::File(file) => drop(file.rows().await?),
            Rows::Query(query, _) => query.check().await?,
            Rows::Api(api) => return api.check().await,
        }
        Ok(Vec::new())
    }
}
