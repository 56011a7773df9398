//! The keys at the top of a job file.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{OnError, Percent, Period, Scalar, Size};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The name under which the job's state is kept. Default: the file's name without `.toml`.
    pub name: Option<String>,
    /// An interval such as `5s`, a cron expression of 5, 6 or 7 fields, or `manual`. Default: `10s`.
    pub schedule: Option<Scalar>,
    /// The IANA zone of cron expressions and of `{date}`. Default: the host's.
    pub time_zone: Option<String>,
    /// How long the daemon waits before the job's first poll. Default: `0s`.
    pub start_delay: Option<Period>,
    /// What happens to a record that is itself at fault. Default: `block`.
    pub on_error: Option<OnError>,
    /// Under `dead-letter`: a file in which more than this share of the records is bad, such as `"10%"`, gives none.
    /// Default: no limit.
    pub max_bad: Option<Percent>,
    /// How a failure is tried again.
    pub retry: Option<RetrySettings>,
    /// Requests in flight at one sink, at most 4,096. Default: 1.
    pub concurrency: Option<usize>,
    /// Records that share this field's value stay in order; the rest do not wait for them. Default: none.
    pub ordering_key: Option<String>,
    /// The longest silence from a server. Default: `30s`, and `10m` for a query or a command.
    pub timeout: Option<Period>,
    /// A larger record is a bad record. At most `1GiB`. Default: `16MiB`.
    pub max_record_size: Option<Size>,
    /// The job is late if it has delivered nothing by then. Default: never late.
    pub expect: Option<ExpectSettings>,
    /// A file with one date on each line. On those days, in the job's `time_zone`, a cron `schedule` and `expect` do not
    /// apply. Default: none.
    pub holidays: Option<PathBuf>,
    /// How often the daemon audits the job's copies: an interval such as `24h`, or a cron expression. Default: never.
    pub audit_every: Option<Scalar>,
    /// How long `history` and `trace` remember. `0s` turns them off. Default: `90d`.
    pub keep_history: Option<Period>,
    /// The field by whose value `tidepoll trace` finds a record. Default: none.
    pub trace: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetrySettings {
    /// Tries before `on_error` applies, or before `run --once` gives up. Default: 3.
    pub attempts: Option<u32>,
    /// The wait after the first failure. It doubles with each further one. Default: `200ms`.
    pub backoff: Option<Period>,
    /// The longest wait between tries. Default: `30s`.
    pub max_backoff: Option<Period>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectSettings {
    /// The longest time between two deliveries, such as `26h`.
    pub every: Option<Period>,
    /// A cron expression. A delivery is due between each of its times and the one before it.
    pub by: Option<String>,
    /// With `by`: only what arrives within this time before a deadline counts for it.
    pub after: Option<Period>,
    /// With `by`: only a file whose name matches this glob counts. `{date}` is the deadline's day, and takes a
    /// shift and a pattern, as in `{date-1d:%Y%m%d}`.
    pub file: Option<String>,
}
