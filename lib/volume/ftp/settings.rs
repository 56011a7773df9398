//! The keys of a folder on an FTP server.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::keys::With;
use tidepoll_net::tls::TlsKeys;

use crate::settings::ServerKeys;

pub type FtpKeys = With<With<TlsKeys, FtpsKeys>, ServerKeys>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FtpsKeys {
    /// For `ftps://`: when TLS starts. Default: `implicit` on port 990, else `explicit`.
    pub tls: Option<TlsStart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TlsStart {
    /// After `AUTH TLS`, on the plain port.
    Explicit,
    /// From the first byte.
    Implicit,
}
