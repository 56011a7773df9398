//! The keys of a folder on an SFTP server.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::keys::With;
use tidepoll_config::{Names, Secret};

use crate::settings::ServerKeys;

pub type SftpKeys = With<SshKeys, ServerKeys>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct SshKeys {
    /// A private key to log in with. Default: the password if there is one, else ssh-agent.
    pub key_file: Option<PathBuf>,
    /// The passphrase of `key_file`. Default: none.
    pub key_passphrase: Option<Secret>,
    /// The file of trusted host keys. Default: `~/.ssh/known_hosts` and `/etc/ssh/ssh_known_hosts`.
    pub known_hosts: Option<PathBuf>,
    /// In place of `known_hosts`: the server's `SHA256:…` fingerprint, or a list of them. Default: none.
    pub host_key: Option<Names>,
}
