//! The keys of SQL sources and sinks.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Names, Period, Scalar, Secret};
use tidepoll_database::Target;
use tidepoll_net::tls::TlsKeys;

/// Polls a table or a query.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSource {
    /// `postgres://…`, `mysql://…`, `mariadb://…`, `sqlite:PATH` or `odbc:CONNECTION STRING`.
    pub url: Secret,
    /// The password, apart from the URL.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// The most connections that all jobs of this process open for this login. The lowest setting counts. Default: 16.
    pub max_connections: Option<usize>,
    /// The table or view, with its schema if need be. Give this, `query` or `tables`.
    pub table: Option<String>,
    /// Globs such as `"*"` (the default schema) or `"sales.*"`. Each table that matches becomes a job of its own,
    /// and so does a view that is named without a wildcard.
    pub tables: Option<Names>,
    /// Globs for the tables to leave out.
    pub exclude: Option<Names>,
    /// Under `tables`: keys for one table, by its name.
    #[serde(default)]
    pub per_table: BTreeMap<String, PerTable>,
    /// The table's columns to deliver. Default: all, also those added later.
    pub columns: Option<Names>,
    /// A SQL condition that the table's rows must meet.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// PostgreSQL: rows that row security hides from the user may be left out. Otherwise the job blocks. Default: false.
    #[serde(default)]
    pub row_security: bool,
    /// A `SELECT`, which needs no order or paging. With `start_after` it may use `:watermark`.
    pub query: Option<String>,
    /// An ID, time or other ordered column. A list means the first that is not NULL. `"none"` delivers all rows on
    /// every poll. With `compare` it may be left out. Under `tables`, a table without that column goes by its key if
    /// that is one integer, and else by `compare` alone.
    pub watermark: Option<Names>,
    /// Set for one of `tables` whose watermark is not its own.
    #[serde(skip)]
    pub may_lack_watermark: bool,
    /// For one of `tables`: the keys as they were written.
    #[serde(skip)]
    pub family: Option<Arc<SqlSource>>,
    /// For one of `tables`: why it must not be read.
    #[serde(skip)]
    pub refusal: Option<Error>,
    /// For one of `tables`: its inheritance children are read by jobs of their own.
    #[serde(skip)]
    pub leaves_out_children: bool,
    /// How often to look for deleted rows, and for changes that the watermark does not show: an interval, a cron
    /// expression, `false`, or `"auto"` for about 1% of the time, and up to 10% when the server shows writes.
    /// Default: `"auto"` under `tables`, else `false`.
    pub compare: Option<Compare>,
    /// A comparison that would delete more than this share of the rows, and more than 100, blocks instead. Default:
    /// `"50%"`.
    pub max_deletes: Option<String>,
    /// The column or columns that tell rows apart. Default: the primary key.
    pub key: Option<Names>,
    /// Deliver only rows after this value, or `"now"`. Default: all rows.
    pub start_after: Option<Scalar>,
    /// How late a row may appear, on top of what open transactions explain. Default: `"10s"`, or `"5m"` where open
    /// transactions cannot be seen.
    pub lookback: Option<Period>,
    /// The most rows in one query. Default: tuned to the width of the rows.
    pub page_size: Option<usize>,
    /// `delete` removes each row once it has succeeded. Default: `keep`.
    #[serde(default)]
    pub after: AfterRow,
    /// PostgreSQL: also poll at once on a NOTIFY to this channel.
    pub notify: Option<String>,
}

/// What one of `tables` has in place of the source's keys.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PerTable {
    /// Its watermark column, which it must have.
    pub watermark: Option<Names>,
    /// The column or columns that tell its rows apart.
    pub key: Option<Names>,
    /// Its columns to deliver.
    pub columns: Option<Names>,
    /// A SQL condition that its rows must meet.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// How late its rows may appear.
    pub lookback: Option<Period>,
    /// How often it is compared.
    pub compare: Option<Compare>,
    /// Transforms for it alone, before the job's.
    #[schemars(with = "Option<serde_json::Value>")]
    pub transform: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an interval, a cron expression, \"auto\" or false")]
#[schemars(inline)]
pub enum Compare {
    When(String),
    Wanted(bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AfterRow {
    #[default]
    Keep,
    Delete,
}

/// Writes each record as a row.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSink {
    /// `postgres://…`, `mysql://…`, `mariadb://…` or `sqlite:PATH`.
    pub url: Secret,
    /// The password, apart from the URL.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// The most connections that all jobs of this process open for this login. The lowest setting counts. Default: 16.
    pub max_connections: Option<usize>,
    /// The table, with its schema if need be. Only `mirror` and `history` may leave it out, and then takes its source's name.
    pub table: Option<String>,
    /// What a record does to the table. Default: `insert`.
    #[serde(default)]
    pub mode: WriteMode,
    /// The column or columns that find a record's row, and the primary key of a table that is made. Default for
    /// `mirror` and `history`: the source's key.
    pub key: Option<Names>,
    /// For `upsert`: a column of numbers or times. A record or a delete whose value is not above the row's is passed over.
    /// Default: none.
    pub version: Option<String>,
    /// For `audit --repair`, which puts a row right even if its version is the record's.
    #[serde(skip)]
    pub is_repair: bool,
    /// Make the table from the first records if it is missing. Default: false.
    #[serde(default)]
    pub create: bool,
    /// For `insert` and `upsert`: a new field becomes a column. Default: false.
    #[serde(default)]
    pub add_columns: bool,
    /// What a delete does to its row. Default: `delete`.
    pub on_delete: Option<OnDelete>,
    /// Each source file or poll lands in one transaction, or not at all. Default: false.
    #[serde(default)]
    pub whole: bool,
    /// For `replace`, and a mirror of a table without a key: a file or poll that has fewer rows than the table by more than
    /// this share, and by more than 100, blocks instead. Default: `"50%"`.
    pub max_deletes: Option<String>,
    /// Let the database round or cut a value to fit its column, unless that is part of the key. Default: false, which
    /// makes such a value a bad record.
    #[serde(default)]
    pub round: bool,
    /// The table that makes delivery exactly-once, made if it is missing. `false` gives at-least-once. Default:
    /// `"tidepoll_checkpoints"`.
    pub checkpoint_table: Option<CheckpointTable>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WriteMode {
    /// Add a row.
    #[default]
    Insert,
    /// Update the row that has the record's `key`, or add one.
    Upsert,
    /// Update the row that has the record's `key`. Without one, the record is bad.
    Update,
    /// Each source file, or poll that finds rows, takes the place of all rows, in one transaction.
    Replace,
    /// Keep a copy of the source's table, with its types and key, and follow its columns.
    Mirror,
    /// As `mirror`, but with a row for each version of a key, and the columns `_valid_from` and `_valid_to`.
    History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnDelete {
    /// Remove the row.
    Delete,
    /// Set its column `_deleted_at`. A key that returns clears it.
    Mark,
}

impl SqlSink {
    pub fn target(&self, context: &Context) -> Result<Target> {
        let tls = &self.tls;
        Target::new(&self.url, self.password.as_ref(), tls, context)?.with_max_connections(self.max_connections)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the name of a table, or false")]
#[schemars(inline)]
pub enum CheckpointTable {
    Named(String),
    Wanted(bool),
}
