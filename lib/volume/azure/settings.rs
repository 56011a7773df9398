//! The keys of a folder in an Azure Blob container.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Secret;
use tidepoll_config::keys::With;
use tidepoll_net::tls::TlsKeys;

use crate::objects::instance::CredentialSource;

pub type AzureKeys = With<TlsKeys, ContainerKeys>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ContainerKeys {
    /// The folder, as `az://container/prefix`.
    pub url: Secret,
    /// The storage account's name.
    pub account: String,
    /// One of the account's access keys.
    pub access_key: Option<Secret>,
    /// A shared access signature for the container, in place of `access_key`.
    pub sas_token: Option<Secret>,
    /// The URL of the account's blob service. Default: `https://ACCOUNT.blob.core.windows.net`.
    pub endpoint: Option<String>,
    /// Where the credentials come from. Default: `keys`.
    pub credentials: Option<CredentialSource>,
    /// How many connections may transfer small files at the same time, from 1 to 16. Default: 16.
    pub connections: Option<usize>,
}
