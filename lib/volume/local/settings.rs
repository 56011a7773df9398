//! The key of a folder on this machine.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct LocalKeys {
    /// The folder.
    pub path: PathBuf,
}
