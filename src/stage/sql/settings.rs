//! The keys of the `sql` transform.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Period;

/// Runs a streaming query over the records. See [Streaming SQL](streaming-sql.md) and [Joins](joins.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// A `SELECT STREAM` over the job's records, which are `FROM input`. The word `STREAM` may be left out.
    pub query: String,
    /// The field that `ROWTIME` stands for, which windows need. Default: a `sql` source's watermark.
    pub event_time: Option<String>,
    /// How far out of order rows may come. A window closes once a row is this far past its end. Default: `0s`.
    pub lateness: Option<Period>,
    /// Guards against a wrong time: a single row that is further than this ahead of the rows around it closes no
    /// window. Default: `1d`, or `lateness` if that is more.
    pub max_jump: Option<Period>,
    /// All windows close once no record has come for this long; with `0s`, at the end of each poll. In a
    /// [join](joins.md#when-a-row-comes-out), it is how long a silent side may hold the other back. Default: never.
    pub idle: Option<Period>,
}
