//! The keys of `dedupe`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Period};

/// Drops each record whose key has been seen before. See [Transforms](transforms.md#dedupe).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dedupe {
    /// The field, or the fields, that identify a record. Only the first record of each key passes.
    pub key: Names,
    /// How long a key is remembered after its first record. Default: `90d`.
    pub keep_for: Option<Period>,
}
