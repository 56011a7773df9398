//! The keys of `changes`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Names;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    /// The field, or the fields, whose values tell a record from the others of its file or poll.
    pub key: Names,
    /// A file or poll that lacks more than this share of the last one's keys blocks the job. Default: `"50%"`, and more than 10 keys of a file or 100 of a poll.
    pub max_deletes: Option<String>,
}
