//! The keys of `group`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Names;

/// Combines records that share some values into one. See [Transforms](transforms.md#group).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    /// The fields whose values make a group.
    pub by: Names,
    /// The field that holds a group's members. Default: `records`.
    pub into: Option<String>,
}
