//! A tick source has no keys.

use schemars::JsonSchema;
use serde::Deserialize;

/// One record a poll: `{"event_time": …}`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TickSource {}
