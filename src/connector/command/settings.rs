//! The keys of a command sink.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Secret};

/// A program that is run for each batch. Exit status 0 is success, 65 blames the record, and any other is an outage.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandSink {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<Secret>,
    /// Records on each run's stdin, as JSON Lines. Default: 1.
    pub batch_size: Option<usize>,
    /// Variables that the program gets although a job file names them, or they hold the API token. Default: none.
    #[serde(default)]
    pub pass_env: Names,
}
