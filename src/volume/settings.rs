//! Where a folder is, and how to log in to its server.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Names, Secret};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Local,
    Sftp,
    Ftp,
}

/// Where a folder is and how to log in: the keys that a source and a sink share.
#[derive(Clone, Copy, Debug, Default)]
pub struct VolumeKeys<'a> {
    pub path: Option<&'a Path>,
    pub url: Option<&'a Secret>,
    pub password: Option<&'a Secret>,
    pub key_file: Option<&'a Path>,
    pub key_passphrase: Option<&'a Secret>,
    pub known_hosts: Option<&'a Path>,
    pub host_key: Option<&'a Names>,
    pub ca_file: Option<&'a Path>,
    pub tls: Option<TlsStart>,
    pub connections: Option<usize>,
    pub max_connections: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TlsStart {
    /// After `AUTH TLS`, on the plain port.
    Explicit,
    /// From the first byte.
    Implicit,
}
