//! A tick source has no keys.

use schemars::JsonSchema;
use serde::Deserialize;

/// Gives one record at each poll, `{"event_time": …}`, to drive a job that has no other source.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TickSource {}
