//! Signed requests to one bucket or container.
//!
//! object_store signs them. Its own clients cannot list open uploads or complete one on condition, and fail a whole
//! listing for one odd key.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use md5::{Digest, Md5};
use object_store::client::HttpRequest;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, HeaderName, HeaderValue};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_net::http::{Reply, Transport};
use tidepoll_net::redact::Redactor;
use tidepoll_net::tls::TlsKeys;
use tokio::runtime::Runtime;
use url::Url;

use super::address::Address;
use super::document::{Element, odd_reply};

/// A full page of the longest keys, each byte escaped and with all its metadata, takes less.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;
const TRIES: u32 = 3;

/// A volume is called on threads that belong to no runtime.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("objects").enable_all().build().expect("two threads can be started")
});

/// How one service's requests are signed, and what its refusals mean.
pub trait Login: Send + Sync + 'static {
    fn sign(&self, request: &mut HttpRequest) -> impl Future<Output = Result<()>> + Send;

    /// Hides the secrets that a reply might echo.
    fn redactor(&self) -> Redactor;

    /// Gives `message` its class and its help.
    fn explain(&self, status: u16, code: &str, reply: &Reply, message: String) -> Error;
}

pub struct Client<L> {
    pub address: Address,
    login: L,
    transport: Transport,
}

#[derive(Default)]
pub struct Request<'a> {
    pub method: Method,
    /// Empty for the bucket itself.
    pub key: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Bytes,
    /// Whether it must not be tried again by itself, because a refusal would then hide that it had succeeded.
    pub is_once: bool,
}

/// The server's no.
pub struct Refusal {
    pub status: u16,
    /// Such as `NoSuchUpload`. S3's reply to HEAD has none.
    pub code: String,
    pub error: Error,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl Refusal {
    pub fn is_missing_key(&self) -> bool {
        self.status == 404 && matches!(&*self.code, "" | "NoSuchKey" | "BlobNotFound")
    }

    /// Google's API says so with 400, and others with 501.
    pub fn is_not_implemented(&self) -> bool {
        self.status == 501 || self.code == "NotImplemented"
    }

    /// Whether `If-None-Match: *` found an object.
    pub fn is_taken(&self) -> bool {
        self.status == 412 || self.code == "BlobAlreadyExists"
    }
}

impl<L: Login> Client<L> {
    pub fn new(address: Address, login: L, certificates: &TlsKeys, context: &Context) -> Result<Self> {
        if let Some(key) = certificates.first_given().filter(|_| !address.base.starts_with("https:")) {
            return Err(Error::setting(key, format!("`{key}` needs an `endpoint` that starts with https://")));
        }
        let transport = Transport::verbatim(certificates.resolve(context)?, context.idle_timeout())?;
        Ok(Self { address, login, transport })
    }

    /// The outer error means that there was no answer.
    pub fn call(&self, request: Request<'_>) -> Result<Result<Reply, Refusal>> {
        RUNTIME.block_on(self.send(&request))
    }

    /// `None` if there is no such object.
    pub fn head(&self, key: &str) -> Result<Option<Reply>> {
        match self.call(Request { method: Method::HEAD, key, ..Request::default() })? {
            Err(refusal) if refusal.is_missing_key() => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }

    /// One of an object's headers, which is empty if the object lacks it. `None` if there is no such object.
    pub fn header(&self, key: &str, name: &str) -> Result<Option<String>> {
        Ok(self.head(key)?.map(|reply| reply.header(name).unwrap_or_default().to_owned()))
    }

    /// For a reply whose root is `root`.
    pub fn document(&self, request: Request<'_>, root: &str) -> Result<Result<Element, Refusal>> {
        RUNTIME.block_on(async {
            let mut reply = match self.send(&request).await? {
                Ok(reply) => reply,
                Err(refusal) => return Ok(Err(refusal)),
            };
            let document = Element::parse(&body_of(&mut reply).await?)?;
            match &*document.name {
                // What takes long gets its status before its outcome is known.
                "Error" => Ok(Err(self.refusal(&request, 500, &reply, Some(document)))),
                name if name == root => Ok(Ok(document)),
                _ => Err(odd_reply(format!("it is no {root}"))),
            }
        })
    }

    /// Tries again what can safely be done twice, which no POST can.
    pub async fn send(&self, request: &Request<'_>) -> Result<Result<Reply, Refusal>> {
        let most = if request.is_once || request.method == Method::POST { 1 } else { TRIES };
        for tries in 1..most {
            let began = std::time::Instant::now();
            match self.send_once(request).await {
                Ok(Err(Refusal { status: 429 | 500 | 502..=504, .. })) => {}
                Err(_) if began.elapsed() < Duration::from_secs(1) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(50..100)) * tries).await;
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: &Request<'_>) -> Result<Result<Reply, Refusal>> {
        let url = self.address.url(request.key, request.query)?;
        let mut signed = HttpRequest::new(request.body.clone().into());
        *signed.method_mut() = request.method.clone();
        *signed.uri_mut() = url.as_str().parse().map_err(|_| Error::needs_person("the key is too long for a URL"))?;
        for (name, value) in request.headers {
            let name = HeaderName::try_from(*name).map_err(odd_reply)?;
            signed.headers_mut().insert(name, HeaderValue::from_str(value).map_err(odd_reply)?);
        }
        self.login.sign(&mut signed).await?;
        // A signature may stand in the query.
        let url = Url::parse(&signed.uri().to_string()).map_err(Error::needs_person)?;
        let mut headers = std::mem::take(signed.headers_mut());
        let body = matches!(request.method, Method::PUT | Method::POST).then(|| request.body.clone());
        if let Some(body) = &body {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let mut reply = self.transport.send(&request.method, &url, headers, body).await?;
        if reply.status().is_success() {
            return Ok(Ok(reply));
        }
        let document = Element::parse(&reply.short_body(Duration::from_secs(5)).await).ok();
        let mut refusal = self.refusal(request, reply.status().as_u16(), &reply, document);
        if self.transport.lacks_certificate() {
            refusal.error = refusal.error.with_help(tidepoll_net::tls::CERTIFICATE_WANTED);
        }
        Ok(Err(refusal))
    }

    fn refusal(&self, request: &Request<'_>, status: u16, reply: &Reply, document: Option<Element>) -> Refusal {
        let [code, said] = ["Code", "Message"].map(|name| document.as_ref().and_then(|it| it.text(name)));
        let code = code.or_else(|| reply.header("x-ms-error-code").map(str::to_owned)).unwrap_or_default();
        // Azure's further lines hold an ID and a time, which would make each refusal a new one.
        let said = said.as_deref().and_then(|said| said.lines().next()).unwrap_or_default();
        let said = self.login.redactor().excerpt(format!("{status} {code} {said}").trim_end().as_bytes());
        let message =
            format!("{} {}/{} was answered {said}", request.method, self.address.bucket_location, request.key);
        Refusal { status, error: self.login.explain(status, &code, reply, message), code }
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
            return Err(odd_reply("it is larger than 16 MiB"));
        }
    }
    Ok(body)
}
