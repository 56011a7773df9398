//! The keys of a command sink.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Secret};

/// Runs a program for each batch. Exit status 0 means success, 65 a bad record, and any other an outage.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandSink {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<Secret>,
    /// The most records for one run. The program reads them from stdin, as JSON Lines. Default: 1.
    pub batch_size: Option<usize>,
    /// Environment variables to pass to the program although they count as secrets, because a job file names them or
    /// they hold the API token. Default: none.
    #[serde(default)]
    pub pass_env: Names,
}
