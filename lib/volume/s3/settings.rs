//! The keys of a folder in an S3 bucket.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::Secret;
use tidepoll_config::keys::With;
use tidepoll_net::tls::TlsKeys;

use crate::objects::instance::CredentialSource;

pub type S3Keys = With<TlsKeys, BucketKeys>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct BucketKeys {
    /// The folder, as `s3://bucket/prefix`.
    pub url: Secret,
    /// The URL of a server other than Amazon's, such as MinIO. Requests then name the bucket in the path. Default:
    /// `AWS_ENDPOINT_URL`, else Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region. Default: `AWS_REGION` or `AWS_DEFAULT_REGION`, else `"us-east-1"`.
    pub region: Option<String>,
    /// The access key's ID. Default: `AWS_ACCESS_KEY_ID`.
    pub access_key_id: Option<Secret>,
    /// The access key's secret. Default: `AWS_SECRET_ACCESS_KEY`.
    pub secret_access_key: Option<Secret>,
    /// The token of a temporary key. Default: `AWS_SESSION_TOKEN`.
    pub session_token: Option<Secret>,
    /// Where the credentials come from. Default: `keys`.
    pub credentials: Option<CredentialSource>,
    /// How many connections may transfer small files at the same time, from 1 to 16. Default: 16.
    pub connections: Option<usize>,
}
