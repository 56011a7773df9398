//! jq expressions, without access to the environment or to files.

use crate::error::{Error, Result};

/// Compiled once; cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Jq {}

impl Jq {
    /// `key` names the setting in errors. `variables` are named without their `$`.
    pub fn compile(_key: &str, _expression: &str, _variables: &[&str]) -> Result<Self> {
        Err(Error::invalid("not built yet"))
    }

    /// JSON in, each output as JSON on one line. `variables` are JSON too. A failure is a `BadRecord`.
    pub fn run(&self, _input: &str, _variables: &[&str]) -> Result<Vec<String>> {
        Err(Error::invalid("not built yet"))
    }
}
