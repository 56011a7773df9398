//! Signs requests to S3, and says what its refusals mean.

use object_store::aws::AwsAuthorizer;
use object_store::client::HttpRequest;
use tidepoll_base::error::{Error, Result};
use tidepoll_net::http::Reply;
use tidepoll_net::redact::Redactor;

use super::credentials::BucketCredentials;
use crate::objects::client::Login;

pub struct S3 {
    pub credentials: BucketCredentials,
    pub region: String,
}

impl Login for S3 {
    async fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        let credential = self.credentials.get().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(request, None).map_err(Error::outage)
    }

    fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        if let BucketCredentials::Keys(keys) = &self.credentials {
            keys.token.iter().chain([&keys.secret_key]).for_each(|secret| redactor.hide(secret));
        }
        redactor
    }

    fn explain(&self, status: u16, code: &str, reply: &Reply, message: String) -> Error {
        let error = match (status, code) {
            (_, "RequestTimeout" | "NoSuchUpload") | (408 | 409 | 429 | 500.., _) => Error::outage(message),
            (_, "NoSuchBucket") => Error::needs_person(message).with_help("create the bucket, or correct `url`"),
            (_, "RequestTimeTooSkewed") => Error::needs_person(message).with_help("set this machine's clock"),
            (_, "InvalidObjectState") => Error::needs_person(format!("the object is archived: {message}")).with_help(
                "restore it, as with `aws s3api restore-object`, and the job goes on; or leave it out with `exclude`",
            ),
            (401 | 403, _) => Error::needs_person(message)
                .with_help("check `access_key_id` and `secret_access_key`, and their rights on the bucket"),
            _ => Error::needs_person(message).with_help("check `endpoint` and `region`"),
        };
        match reply.header("x-amz-bucket-region").filter(|region| *region != self.region) {
            Some(region) => error.with_help(format!("the bucket is in the `region` {region:?}")),
            None => error,
        }
    }
}
