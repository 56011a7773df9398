//! The keys of `changes`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Names;

/// Compares each file or poll with the previous one, and gives the added, changed and deleted records. See
/// [Snapshots](snapshots.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    /// The field, or the fields, that identify a record within its file or poll.
    pub key: Names,
    /// The job blocks if a file or poll lacks more than this share of the previous one's keys. Default: `"50%"`, and
    /// only if a file lacks more than 10 keys, or a poll more than 100.
    pub max_deletes: Option<String>,
}
