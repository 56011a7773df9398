//! Signs requests to Azure Blob, and says what its refusals mean.

use std::sync::Arc;

use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder,
};
use object_store::client::HttpRequest;
use reqwest::header::CONTENT_LENGTH;
use tidepoll_base::error::{Error, Result};
use tidepoll_net::http::Reply;
use tidepoll_net::redact::Redactor;
use tokio::sync::OnceCell;

use super::settings::ContainerKeys;
use crate::objects::address::variable;
use crate::objects::client::Login;
use crate::objects::instance::{CredentialSource, MetadataConnector, fits_header};

pub struct Azure {
    account: String,
    /// `None` for the machine's identity.
    given: Option<Arc<AzureCredential>>,
    /// Made for the first request.
    instance: OnceCell<AzureCredentialProvider>,
}

impl Azure {
    pub fn new(keys: &ContainerKeys) -> Result<Self> {
        let [key, token] = [&keys.access_key, &keys.sas_token]
            .map(|secret| secret.as_ref().map(|secret| secret.expose().trim()).filter(|text| !text.is_empty()));
        let given = match (keys.credentials == Some(CredentialSource::Instance), key, token) {
            (true, None, None) => None,
            (true, ..) => return Err(Error::setting("credentials", "credentials = \"instance\" takes no keys")),
            (false, Some(key), None) => Some(access_key(key)?),
            (false, None, Some(token)) => Some(signature(token)?),
            (false, ..) => {
                return Err(Error::setting("access_key", "Azure needs either `access_key` or `sas_token`")
                    .with_help("set one of them, or credentials = \"instance\" for this machine's managed identity"));
            }
        };
        Ok(Self { account: keys.account.clone(), given: given.map(Arc::new), instance: OnceCell::new() })
    }

    async fn credential(&self) -> Result<Arc<AzureCredential>> {
        if let Some(given) = &self.given {
            return Ok(Arc::clone(given));
        }
        let provider = self.instance.get_or_try_init(|| async { instance_provider() }).await?;
        let credential = provider.get_credential().await.map_err(no_identity)?;
        match &*credential {
            AzureCredential::BearerToken(token) if !fits_header(token) => Err(no_identity("its token is damaged")),
            _ => Ok(credential),
        }
    }
}

impl Login for Azure {
    async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        let (credential, length) = (self.credential().await?, request.body().content_length());
        if length > 0 {
            request.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        AzureAuthorizer::new(&credential, &self.account).try_authorize(request).map_err(Error::outage)
    }

    fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        if let Some(AzureCredential::SASToken(pairs)) = self.given.as_deref() {
            pairs.iter().filter(|(name, _)| name == "sig").for_each(|(_, secret)| redactor.hide(secret));
        }
        redactor
    }

    fn explain(&self, status: u16, code: &str, _reply: &Reply, message: String) -> Error {
        let help = match (status, code) {
            (_, "ContainerNotFound") => "create the container, or correct `url`",
            (_, "BlobArchived" | "BlobBeingRehydrated") => {
                "move the blob to an online tier, and the job goes on; or leave it out with `exclude`"
            }
            (_, "SnapshotsPresent") => "it has been read: delete the blob with its snapshots, and the job goes on",
            (_, "LeaseIdMissing") | (408 | 429 | 500.., _) => return Error::outage(message),
            (401 | 403, _) => {
                "check `account`, and `access_key` or the rights and the expiry of `sas_token`, and this machine's clock"
            }
            (409, _) => "see to that blob, and the job goes on",
            _ => "check `account` and `endpoint`",
        };
        Error::needs_person(message).with_help(help)
    }
}

fn access_key(text: &str) -> Result<AzureCredential> {
    AzureAccessKey::try_new(text).map(AzureCredential::AccessKey).map_err(|_| {
        Error::setting("access_key", "`access_key` is not base64")
            .with_help("give the key alone, which in a connection string follows `AccountKey=`")
    })
}

/// Takes the token as the portal shows it: alone, or as the query of a URL. A `+` in it is no space.
fn signature(text: &str) -> Result<AzureCredential> {
    let query = text.split_once('?').map_or(text, |(_, query)| query).replace('+', "%2B");
    let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    match pairs.iter().any(|(name, _)| name == "sig") {
        true => Ok(AzureCredential::SASToken(pairs)),
        false => Err(Error::setting("sas_token", "`sas_token` has no `sig`")
            .with_help("give the whole token, such as \"sv=2024-11-04&sr=c&sp=rwdl&se=…&sig=…\"")),
    }
}

fn instance_provider() -> Result<AzureCredentialProvider> {
    let mut builder = MicrosoftAzureBuilder::new()
        .with_account("unused")
        .with_container_name("unused")
        .with_credential_type("managed_identity")
        .with_retry(MetadataConnector::retry())
        .with_http_connector(MetadataConnector::new().map_err(no_identity)?);
    if let Some(endpoint) = variable(&["IDENTITY_ENDPOINT"]) {
        builder = builder.with_msi_endpoint(endpoint);
    }
    if let Some(id) = variable(&["AZURE_CLIENT_ID"]) {
        builder = builder.with_client_id(id);
    }
    Ok(Arc::clone(builder.build().map_err(no_identity)?.credentials()))
}

fn no_identity(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("cannot get a token for this machine's managed identity: {cause}"))
        .with_help("give the machine an identity, or give the job `access_key` or `sas_token`")
}
