//! The keys of `validate`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

/// Makes a bad record of each record that does not fit a JSON Schema. See [Contracts](contracts.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Validate {
    /// The JSON Schema file that each record must fit. It is read again when it changes.
    pub schema: PathBuf,
}
