//! The keys of SQL sources and sinks.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Names, Period, Scalar, Secret};
use tidepoll_database::Target;
use tidepoll_net::tls::TlsKeys;

/// Reads the rows of a table or a query. See [SQL](sql.md) and [Mirroring](mirror.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSource {
    /// `postgres://…`, `mysql://…`, `mariadb://…`, `sqlite:PATH` or `odbc:CONNECTION STRING`.
    pub url: Secret,
    /// The user's password. Default: the one in `url`.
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
    /// PostgreSQL: whether to accept that row-level security hides rows from the user. If false, such a table blocks
    /// the job. Default: false.
    #[serde(default)]
    pub row_security: bool,
    /// In place of `table`: a `SELECT`. It needs no `ORDER BY` or paging. With `start_after` it may use `:watermark`.
    pub query: Option<String>,
    /// The column that shows which rows are new, such as an ID or `updated_at`. Of a list of columns, the first that is
    /// not NULL is used. `"none"` delivers all rows on every poll. With `compare` it may be left out. Under `tables`, a
    /// table without that column uses its key if that is one integer, and otherwise only `compare`.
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
    /// expression, `false`, or `"auto"`, which spends about 1% of the time on comparing, and up to 10% while the server
    /// reports writes. Default: `"auto"` under `tables`, else `false`.
    pub compare: Option<Compare>,
    /// A comparison that would delete more than this share of the rows, and more than 100 rows, blocks the job instead.
    /// Default: `"50%"`.
    pub max_deletes: Option<String>,
    /// The column or columns that identify a row. Default: the primary key.
    pub key: Option<Names>,
    /// Deliver only rows after this value, or `"now"`. Default: all rows.
    pub start_after: Option<Scalar>,
    /// How long polls keep looking for rows that commit late, below the watermark. They also keep looking until the
    /// transactions that were open have ended. Default: `"10s"`, or `"5m"` where open transactions cannot be seen.
    pub lookback: Option<Period>,
    /// The most rows in one query. Default: tuned to the width of the rows.
    pub page_size: Option<usize>,
    /// Whether to `keep` or `delete` each row once it has succeeded. Default: `keep`.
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
    /// The column or columns that identify its rows.
    pub key: Option<Names>,
    /// Its columns to deliver.
    pub columns: Option<Names>,
    /// A SQL condition that its rows must meet.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// Its `lookback`.
    pub lookback: Option<Period>,
    /// Its `compare`.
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

/// Writes each record as a row of a table. See [SQL sink](sql-sink.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSink {
    /// `postgres://…`, `mysql://…`, `mariadb://…` or `sqlite:PATH`.
    pub url: Secret,
    /// The user's password. Default: the one in `url`.
    pub password: Option<Secret>,
    #[serde(skip)]
    pub tls: TlsKeys,
    /// The most connections that all jobs of this process open for this login. The lowest setting counts. Default: 16.
    pub max_connections: Option<usize>,
    /// The table, with its schema if need be. Default for `mirror` and `history`: the source table's name. The other
    /// modes need it.
    pub table: Option<String>,
    /// What a record does to the table. Default: `insert`.
    #[serde(default)]
    pub mode: WriteMode,
    /// The column or columns that find a record's row, and the primary key if tidepoll creates the table. Default for
    /// `mirror` and `history`: the source's key.
    pub key: Option<Names>,
    /// For `upsert`: a column of numbers or times. A record or a delete whose value is not above the row's is skipped.
    /// Default: none.
    pub version: Option<String>,
    /// For `audit --repair`, which puts a row right even if its version is the record's.
    #[serde(skip)]
    pub is_repair: bool,
    /// Whether a missing table is created from the first records. Default: false.
    #[serde(default)]
    pub create: bool,
    /// For `insert` and `upsert`: whether a new field becomes a column. Default: false.
    #[serde(default)]
    pub add_columns: bool,
    /// What a delete does to its row. Default: `delete`.
    pub on_delete: Option<OnDelete>,
    /// Whether each source file or poll is written in one transaction. Default: false.
    #[serde(default)]
    pub whole: bool,
    /// For `replace`, and a mirror of a table without a key: the job blocks if a file or poll would shrink the table by
    /// more than this share, and by more than 100 rows. Default: `"50%"`.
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
    /// Update the row that has the record's `key`. If there is no such row, it is a bad record.
    Update,
    /// Replace all rows with those of each source file, or of each poll that finds rows, in one transaction.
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
    /// Keep the row, and set its column `_deleted_at`. That is cleared if the key comes back.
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
