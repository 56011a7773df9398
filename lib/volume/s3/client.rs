//! Signed requests to one bucket.
//!
//! object_store signs them. Its own client cannot list open uploads or complete one on condition, and fails a whole
//! listing for one odd key.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use md5::{Digest, Md5};
use object_store::aws::AwsAuthorizer;
use object_store::client::HttpRequest;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, HeaderValue};
use tidepoll_base::error::{Error, Result};
use tidepoll_net::http::{Reply, Transport};
use tidepoll_net::redact::Redactor;
use tokio::runtime::Runtime;

use super::address::BucketAddress;
use super::credentials::BucketCredentials;
use super::document::{S3Element, not_s3};

/// A full page of the longest keys, each byte escaped, takes less.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;
const TRIES: u32 = 3;

/// A volume is called on threads that belong to no runtime.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("s3").enable_all().build().expect("two threads can be started")
});

pub struct S3Client {
    pub address: BucketAddress,
    pub credentials: BucketCredentials,
    pub transport: Transport,
}

#[derive(Default)]
pub struct S3Request<'a> {
    pub method: Method,
    /// Empty for the bucket itself.
    pub key: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    pub headers: &'a [(&'static str, &'a str)],
    pub body: Bytes,
}

/// The server's no.
pub struct S3Refusal {
    pub status: u16,
    /// Such as `NoSuchUpload`. A reply to HEAD has none.
    pub code: String,
    pub error: Error,
}

impl From<S3Refusal> for Error {
    fn from(refusal: S3Refusal) -> Self {
        refusal.error
    }
}

impl S3Refusal {
    pub fn is_missing_key(&self) -> bool {
        self.status == 404 && matches!(&*self.code, "" | "NoSuchKey")
    }

    /// Google's API says so with 400, and others with 501.
    pub fn is_not_implemented(&self) -> bool {
        self.status == 501 || self.code == "NotImplemented"
    }

    pub fn is_missing_upload(&self) -> bool {
        self.code == "NoSuchUpload"
    }
}

impl S3Client {
    /// The outer error means that there was no answer.
    pub fn call(&self, request: S3Request<'_>) -> Result<Result<Reply, S3Refusal>> {
        RUNTIME.block_on(self.send(&request))
    }

    /// For a reply whose root is `root`.
    pub fn document(&self, request: S3Request<'_>, root: &str) -> Result<Result<S3Element, S3Refusal>> {
        RUNTIME.block_on(async {
            let document = match self.send(&request).await? {
                Ok(mut reply) => S3Element::parse(&body_of(&mut reply).await?)?,
                Err(refusal) => return Ok(Err(refusal)),
            };
            match &*document.name {
                // What takes long gets its status before its outcome is known.
                "Error" => Ok(Err(self.refusal(&request, 500, Some(document)))),
                name if name == root => Ok(Ok(document)),
                _ => Err(not_s3(format!("it is no {root}"))),
            }
        })
    }

    /// Tries again what can safely be done twice, which is all but a POST.
    pub async fn send(&self, request: &S3Request<'_>) -> Result<Result<Reply, S3Refusal>> {
        let most = if request.method == Method::POST { 1 } else { TRIES };
        for tries in 1..most {
            let began = std::time::Instant::now();
            match self.send_once(request).await {
                Ok(Err(S3Refusal { status: 429 | 500 | 502..=504, .. })) => {}
                Err(_) if began.elapsed() < Duration::from_secs(1) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(50..100)) * tries).await;
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: &S3Request<'_>) -> Result<Result<Reply, S3Refusal>> {
        let (url, credential) = (self.address.url(request.key, request.query)?, self.credentials.get().await?);
        let mut signed = HttpRequest::new(request.body.clone().into());
        *signed.method_mut() = request.method.clone();
        *signed.uri_mut() = url.as_str().parse().map_err(|_| Error::needs_person("the key is too long for a URL"))?;
        for (name, value) in request.headers {
            signed.headers_mut().insert(*name, HeaderValue::from_str(value).map_err(not_s3)?);
        }
        AwsAuthorizer::new(&credential, "s3", &self.address.region)
            .try_authorize(&mut signed, None)
            .map_err(Error::outage)?;
        let mut headers = std::mem::take(signed.headers_mut());
        let body = matches!(request.method, Method::PUT | Method::POST).then(|| request.body.clone());
        headers.extend(body.iter().map(|body| (CONTENT_LENGTH, HeaderValue::from(body.len()))));
        let mut reply = self.transport.send(&request.method, &url, headers, body).await?;
        if reply.status().is_success() {
            return Ok(Ok(reply));
        }
        let document = S3Element::parse(&reply.short_body(Duration::from_secs(5)).await).ok();
        let mut refusal = self.refusal(request, reply.status().as_u16(), document);
        if let Some(region) = reply.header("x-amz-bucket-region").filter(|it| *it != self.address.region) {
            refusal.error = refusal.error.with_help(format!("the bucket is in the `region` {region:?}"));
        } else if self.transport.lacks_certificate() {
            refusal.error = refusal.error.with_help(tidepoll_net::tls::CERTIFICATE_WANTED);
        }
        Ok(Err(refusal))
    }

    fn refusal(&self, request: &S3Request<'_>, status: u16, document: Option<S3Element>) -> S3Refusal {
        let [code, said] =
            ["Code", "Message"].map(|name| document.as_ref().and_then(|it| it.text(name)).unwrap_or_default());
        let mut redactor = Redactor::default();
        if let BucketCredentials::Keys(keys) = &self.credentials {
            keys.token.iter().chain([&keys.secret_key]).for_each(|secret| redactor.hide(secret));
        }
        let said = redactor.excerpt(format!("{status} {code} {said}").trim_end().as_bytes());
        let message = format!("{} s3://{}/{} was answered {said}", request.method, self.address.bucket, request.key);
        let error = match (status, &*code) {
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
        S3Refusal { status, code, error }
    }
}

/// The value of `Content-MD5`, without which a bucket with Object Lock takes no bytes.
pub fn content_md5(body: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(Md5::digest(body))
}

async fn body_of(reply: &mut Reply) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_DOCUMENT_BYTES {
            return Err(not_s3("it is larger than 8 MiB"));
        }
    }
    Ok(body)
}
