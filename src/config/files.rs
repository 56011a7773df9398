//! The keys of sources and sinks of files.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSource {}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSink {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Local,
    Sftp,
    Ftp,
}

impl FileSource {
    pub fn is_raw(&self) -> bool {
        false
    }
}
