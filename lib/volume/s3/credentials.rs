//! What requests are signed with.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;

use super::settings::BucketKeys;
use crate::objects::address::variable;
use crate::objects::instance::{CredentialSource, MetadataConnector, fits_header};

pub enum BucketCredentials {
    Keys(Arc<AwsCredential>),
    /// Made for the first request.
    Instance(tokio::sync::OnceCell<AwsCredentialProvider>),
}

impl BucketCredentials {
    pub fn new(keys: &BucketKeys) -> Result<Self> {
        let given = [&keys.access_key_id, &keys.secret_access_key, &keys.session_token].map(Option::as_ref);
        let any_given = given.iter().any(Option::is_some);
        if keys.credentials == Some(CredentialSource::Instance) {
            return match any_given {
                true => Err(Error::setting("credentials", "credentials = \"instance\" takes no keys")),
                false => Ok(Self::Instance(tokio::sync::OnceCell::new())),
            };
        }
        let value = |given: Option<&Secret>, name| given.map(|it| it.expose().to_owned()).or_else(|| variable(&[name]));
        let required = |key: &str, value: Option<String>| {
            value.filter(|value| !value.is_empty()).ok_or_else(|| {
                Error::setting(key, "S3 needs `access_key_id` and `secret_access_key`").with_help(
                    "set them, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or credentials = \"instance\" for this machine's role",
                )
            })
        };
        let key_id = required("access_key_id", value(given[0], "AWS_ACCESS_KEY_ID"))?;
        let secret_key = required("secret_access_key", value(given[1], "AWS_SECRET_ACCESS_KEY"))?;
        // The environment's token belongs to the environment's key.
        let is_own_key = variable(&["AWS_ACCESS_KEY_ID"]).as_ref() != Some(&key_id);
        let token =
            value(given[2], "AWS_SESSION_TOKEN").filter(|it| !it.is_empty() && (given[2].is_some() || !is_own_key));
        let credential = AwsCredential { key_id, secret_key, token };
        match unfit_part(&credential) {
            Some(key) => {
                Err(Error::setting(key, format!("`{key}` holds a line break or another character that no key has")))
            }
            None => Ok(Self::Keys(Arc::new(credential))),
        }
    }

    pub async fn get(&self) -> Result<Arc<AwsCredential>> {
        match self {
            Self::Keys(credential) => Ok(Arc::clone(credential)),
            Self::Instance(provider) => {
                let provider = provider.get_or_try_init(|| async { instance_provider() }).await?;
                let credential = provider.get_credential().await.map_err(no_role)?;
                unfit_part(&credential).map_or(Ok(credential), |key| Err(no_role(format!("its {key} is damaged"))))
            }
        }
    }
}

fn unfit_part(credential: &AwsCredential) -> Option<&'static str> {
    let parts = [("access_key_id", Some(&credential.key_id)), ("session_token", credential.token.as_ref())];
    parts.into_iter().find_map(|(key, text)| text.is_some_and(|text| !fits_header(text)).then_some(key))
}

fn instance_provider() -> Result<AwsCredentialProvider> {
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name("unused")
        .with_retry(MetadataConnector::retry())
        .with_http_connector(MetadataConnector::new().map_err(no_role)?);
    if let Some(endpoint) = variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"]) {
        builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    Ok(Arc::clone(builder.build().map_err(no_role)?.credentials()))
}

fn no_role(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("cannot get the credentials of this machine's role: {cause}"))
        .with_help("give the instance a role, or give the job `access_key_id` and `secret_access_key`")
}
