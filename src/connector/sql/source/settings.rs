//! A SQL source's keys, checked against each other.

use std::sync::Arc;
use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Cron, Names, Schedule};
use tidepoll_database::Target;
use tidepoll_database::statement::Statement;
use tidepoll_database::table::TableName;

use crate::connector::shrinking::{DEFAULT_MAX_DELETES_PERCENT, percent};
use crate::connector::sql::settings::{AfterRow, Compare, SqlSource};

pub const PLACEHOLDER: &str = ":watermark";

pub enum Relation {
    Table(TableName),
    Query(Statement),
}

#[derive(PartialEq, Eq)]
pub enum Start {
    Beginning,
    Now,
    After(String),
}

/// When a table is compared.
pub enum When {
    Auto,
    Every(Duration),
    Cron(Cron),
}

impl When {
    fn parse(given: &Compare, context: &Context) -> Result<Option<Self>> {
        let text = match given {
            Compare::Wanted(wanted) => return Ok(wanted.then_some(Self::Auto)),
            Compare::When(text) if text == "auto" => return Ok(Some(Self::Auto)),
            Compare::When(text) => text,
        };
        match Schedule::parse(text, context.time_zone) {
            Ok(Schedule::Every(period)) => Ok(Some(Self::Every(period))),
            Ok(Schedule::Cron(cron)) => Ok(Some(Self::Cron(cron))),
            Ok(Schedule::Manual) | Err(_) => {
                Err(Error::setting("compare", format!("\"{text}\" does not say when to compare")).with_help(
                    "write an interval such as \"1h\", a cron expression such as \"30 2 * * *\", \"auto\" or false",
                ))
            }
        }
    }
}

pub struct Settings {
    pub job: String,
    pub may_be_replaced: bool,
    pub target: Target,
    pub relation: Relation,
    pub columns: Option<Vec<String>>,
    pub condition: Option<String>,
    /// Empty for `"none"`.
    pub watermark: Vec<String>,
    /// It is one of `tables`, whose `watermark` may be meant for others.
    pub may_lack_watermark: bool,
    pub leaves_out_children: bool,
    /// Why it must not be read.
    pub refusal: Option<Error>,
    pub compare: Option<When>,
    pub max_deletes_percent: f64,
    pub key: Option<Vec<String>>,
    pub start: Start,
    pub lookback: Option<Duration>,
    pub page_size: Option<usize>,
    pub deletes: bool,
    pub notify: Option<String>,
    pub max_record_bytes: usize,
}

pub fn target(config: &SqlSource, context: &Context) -> Result<Target> {
    let tls = &config.tls;
    Target::new(&config.url, config.password.as_ref(), tls, context)?.with_max_connections(config.max_connections)
}

impl Settings {
    pub fn new(config: &SqlSource, context: &Context) -> Result<Self> {
        let target = target(config, context)?.with_row_security(config.row_security);
        let dialect = target.dialect();
        let names = |key, names: &Option<Names>| names.as_ref().map(|names| names.distinct(key)).transpose();
        let compare = config.compare.as_ref().map(|given| When::parse(given, context)).transpose()?.flatten();
        let mut watermark = names("watermark", &config.watermark)?.unwrap_or_default();
        let may_lack_watermark = config.may_lack_watermark && watermark != ["none"];
        if watermark == ["none"] {
            watermark.clear();
        } else if watermark.is_empty() && compare.is_none() && !may_lack_watermark {
            return Err(Error::invalid("a sql source needs the key `watermark`").with_help(
                "name an ID or a time column, or \"none\" to deliver all rows on every poll, or set `compare`",
            ));
        }
        let start =
            match config.start_after.as_ref().filter(|_| !context.ignores_start_after).map(|value| value.0.as_str()) {
                None => Start::Beginning,
                Some("now") => Start::Now,
                Some(value) => Start::After(value.to_owned()),
            };
        let relation = match (&config.table, &config.query) {
            (Some(table), None) => Relation::Table(TableName::parse("table", table)?),
            (None, Some(query)) => Relation::Query(Statement::new(query)),
            (Some(_), Some(_)) => return Err(Error::setting("query", "give either table or query, not both")),
            (None, None) => return Err(Error::invalid("a sql source needs a table, a query or tables")),
        };
        let deletes = config.after == AfterRow::Delete;
        let query = config.query.as_deref().map(Statement::new);
        let condition = config.condition.as_deref().map(Statement::new);
        let binds = |text: &Option<Statement>| text.as_ref().is_some_and(|text| text.uses(PLACEHOLDER, dialect));
        let is_odd = |text: &Option<Statement>| text.as_ref().is_some_and(|text| !text.is_one(dialect));
        let (is_query, has_none) = (query.is_some(), watermark.is_empty() && !may_lack_watermark);
        let is_limited = query.as_ref().is_some_and(|query| query.is_limited(dialect));
        let can_listen = target.listen(String::new(), Arc::default()).is_some();
        let channel_fits = config.notify.as_ref().is_none_or(|channel| (1..64).contains(&channel.len()));
        let mistakes = [
            (is_query && config.columns.is_some(), "columns", "columns goes with table; a query selects its own"),
            (is_query && condition.is_some(), "where", "where goes with table; put the condition in the query"),
            (is_query && deletes, "after", "after = \"delete\" needs a table to delete from, not a query"),
            (is_odd(&query), "query", "the query must be one SELECT"),
            (is_odd(&condition), "where", "where must be one SQL condition"),
            (binds(&condition), "where", "where cannot use :watermark; tidepoll adds that condition itself"),
            (binds(&query) && has_none, "query", "the query uses :watermark, but watermark is \"none\""),
            (binds(&query) && start == Start::Beginning, "query", ":watermark needs start_after as its first value"),
            (binds(&query) && is_limited, "query", "a limit in the query would hold rows back; use page_size instead"),
            (has_none && start != Start::Beginning, "start_after", "start_after needs a watermark column"),
            (has_none && config.lookback.is_some(), "lookback", "lookback needs a watermark column"),
            (
                compare.is_some() && deletes,
                "compare",
                "compare would take the rows that after = \"delete\" removes for deletes",
            ),
            (
                compare.is_some() && binds(&query),
                "query",
                "compare needs all the query's rows, so it cannot use :watermark",
            ),
            (compare.is_none() && config.max_deletes.is_some(), "max_deletes", "max_deletes goes with compare"),
            (config.exclude.is_some(), "exclude", "exclude goes with tables"),
            (!config.per_table.is_empty(), "per_table", "per_table goes with tables"),
            (config.page_size == Some(0), "page_size", "page_size must be at least 1"),
            (config.notify.is_some() && !can_listen, "notify", "notify needs a postgres:// url"),
            (!channel_fits, "notify", "a channel's name has 1 to 63 bytes"),
        ];
        if let Some((_, key, message)) = mistakes.into_iter().find(|(is_made, ..)| *is_made) {
            return Err(Error::setting(key, message));
        }
        Ok(Self {
            job: context.job.clone(),
            may_be_replaced: context.may_be_replaced,
            may_lack_watermark,
            leaves_out_children: config.leaves_out_children,
            refusal: config.refusal.clone(),
            compare,
            max_deletes_percent: config.max_deletes.as_deref().map_or(Ok(DEFAULT_MAX_DELETES_PERCENT), percent)?,
            target,
            relation,
            columns: names("columns", &config.columns)?,
            condition: condition.map(|condition| condition.bind(PLACEHOLDER, "", dialect)),
            watermark,
            key: names("key", &config.key)?,
            start,
            lookback: config.lookback.map(|period| period.0),
            page_size: config.page_size,
            deletes,
            notify: config.notify.clone(),
            max_record_bytes: context.max_record_bytes,
        })
    }

    /// The table's name, or that of the query's first table.
    pub fn origin(&self) -> String {
        match &self.relation {
            Relation::Table(name) => name.exact().join("."),
            Relation::Query(query) => query.first_table(self.target.dialect()).unwrap_or_else(|| "query".into()),
        }
    }

    /// A table and a query of that table share it, so that a filter can grow into a query.
    pub fn fingerprint(&self) -> String {
        let watermark = if self.watermark.is_empty() { "none".into() } else { self.watermark.join(", ") };
        format!("{} by {}", self.table_in_database(), watermark.to_lowercase())
    }

    pub fn table_in_database(&self) -> String {
        let database = self.target.database_name().map(|name| format!(" in {name}")).unwrap_or_default();
        format!("table {}{database}", self.origin().to_lowercase())
    }
}
