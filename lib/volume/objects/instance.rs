//! The way to a cloud machine's own identity. Its metadata service is asked only under `credentials = "instance"`.

use std::time::Duration;

use object_store::client::{HttpClient, HttpConnector};
use object_store::{ClientOptions, RetryConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_net::tls;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CredentialSource {
    /// The job file, or the service's usual environment variables.
    Keys,
    /// The role or managed identity of this cloud machine, from its metadata service.
    Instance,
}

#[derive(Debug)]
pub struct MetadataConnector(reqwest::Client);

impl MetadataConnector {
    pub fn new() -> reqwest::Result<Self> {
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls::unused_config()).no_proxy();
        client.redirect(reqwest::redirect::Policy::none()).timeout(Duration::from_secs(5)).build().map(Self)
    }

    pub fn retry() -> RetryConfig {
        RetryConfig { max_retries: 2, ..RetryConfig::default() }
    }
}

impl HttpConnector for MetadataConnector {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// The signers panic on what a header cannot hold.
pub fn fits_header(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}
