//! Where a folder is, and how to log in to its server.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Names, Secret};
use tidepoll_net::tls::TlsKeys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Local,
    Sftp,
    Ftp,
    S3,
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
    pub certificates: TlsKeys<'a>,
    pub tls: Option<TlsStart>,
    pub connections: Option<usize>,
    pub max_connections: Option<usize>,
    pub endpoint: Option<&'a str>,
    pub region: Option<&'a str>,
    pub access_key_id: Option<&'a Secret>,
    pub secret_access_key: Option<&'a Secret>,
    pub session_token: Option<&'a Secret>,
    pub credentials: Option<CredentialSource>,
}

impl VolumeKeys<'_> {
    pub fn connections(&self, default: usize) -> Result<usize> {
        let connections = Some(self.connections.unwrap_or(default)).filter(|count| (1..=16).contains(count));
        connections.ok_or_else(|| Error::setting("connections", "`connections` must be from 1 to 16"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CredentialSource {
    /// The job's keys, or the `AWS_*` variables.
    Keys,
    /// The role of the EC2 instance, from its metadata service.
    Instance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TlsStart {
    /// After `AUTH TLS`, on the plain port.
    Explicit,
    /// From the first byte.
    Implicit,
}
