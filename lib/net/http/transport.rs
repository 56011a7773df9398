//! One request and its reply. No wait on the server is longer than the job's `timeout`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, AsHeaderName, CONTENT_LENGTH, DATE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Body, Client, Method, Request, Response, StatusCode, redirect};
use rustls::ClientConfig;
use tidepoll_base::error::{Error, Result};
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::address::{is_local, shown};
use crate::redact::Redactor;
use crate::tls::{self, TlsFiles};

/// A larger body is sent piece by piece, so that a slow upload is not taken for an idle server.
const PIECE_BYTES: usize = 256 * 1024;
/// How much of a reply that holds no records is read.
const SHORT_REPLY_BYTES: usize = 64 * 1024;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);

/// One for each of: unpacking or not, with or without TLS, and for this machine or another.
type Clients = [OnceLock<Client>; 8];

/// Every job without a `ca_file` or `client_cert` uses these, and so shares their connections.
static SHARED: Clients = [const { OnceLock::new() }; 8];

pub struct Transport {
    own: Option<Box<(ClientConfig, Clients)>>,
    tls: TlsFiles,
    /// Whether a server has asked for a client certificate. A connection that is kept or resumed does not ask again.
    was_asked: AtomicBool,
    idle_timeout: Duration,
    unpacks: bool,
}

impl Transport {
    pub fn new(tls: TlsFiles, idle_timeout: Duration) -> Result<Self> {
        let trust = (!tls.is_empty()).then(|| tls.config()).transpose()?;
        Ok(Self {
            own: trust.map(|trust| Box::new((trust, Clients::default()))),
            tls,
            was_asked: false.into(),
            idle_timeout,
            unpacks: true,
        })
    }

    /// Gives each body as it is sent, whatever its `Content-Encoding`.
    pub fn verbatim(tls: TlsFiles, idle_timeout: Duration) -> Result<Self> {
        Ok(Self { unpacks: false, ..Self::new(tls, idle_timeout)? })
    }

    /// Some servers finish the handshake without the certificate that they asked for, and then refuse each request.
    pub fn lacks_certificate(&self) -> bool {
        self.tls.identity.is_none() && self.was_asked.load(Relaxed)
    }

    fn client(&self, url: &Url) -> Result<&Client> {
        let (secure, local) = (url.scheme() == "https", is_local(url));
        let clients = self.own.as_ref().map_or(&SHARED, |own| &own.1);
        let slot = &clients[usize::from(self.unpacks) * 4 + usize::from(secure) * 2 + usize::from(local)];
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let trust = match &self.own {
            Some(own) => own.0.clone(),
            None if local && !secure => tls::unused_config(),
            None => self.tls.config()?,
        };
        let builder = Client::builder()
            .tls_backend_preconfigured(trust)
            .user_agent(concat!("tidepoll/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .gzip(self.unpacks)
            .http1_title_case_headers()
            // Servers commonly close at 5 s, and a request that meets that close fails.
            .pool_idle_timeout(Duration::from_secs(4));
        // A proxy's loopback is not ours.
        let client = if local { builder.no_proxy() } else { builder }
            .build()
            .map_err(|error| failure(url, &error.without_url()))?;
        Ok(slot.get_or_init(|| client))
    }

    pub async fn send(&self, method: &Method, url: &Url, headers: HeaderMap, body: Option<Bytes>) -> Result<Reply> {
        let signature = headers.get(AUTHORIZATION).cloned();
        let mut request = Request::new(method.clone(), url.clone());
        *request.headers_mut() = headers;
        let heard = Arc::new(Mutex::new(Instant::now()));
        *request.body_mut() = match body {
            Some(body) if body.len() > PIECE_BYTES => {
                request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
                Some(in_pieces(body, Arc::clone(&heard)))
            }
            small => small.map(Body::from),
        };
        let mut pending = std::pin::pin!(tls::noting_request(self.client(url)?.execute(request)));
        loop {
            let since = *heard.lock();
            match timeout_at(since + self.idle_timeout, &mut pending).await {
                Ok((Ok(response), was_asked)) => {
                    self.was_asked.fetch_or(was_asked, Relaxed);
                    return Ok(Reply { response, idle_timeout: self.idle_timeout, signature, redirected_from: None });
                }
                Ok((Err(error), was_asked)) => {
                    let error = error.without_url();
                    return Err(self
                        .tls
                        .help(&error, was_asked)
                        .into_iter()
                        .fold(failure(url, &error), Error::with_help));
                }
                Err(_) if *heard.lock() == since => return Err(silent(url, self.idle_timeout)),
                Err(_) => {}
            }
        }
    }
}

fn in_pieces(body: Bytes, heard: Arc<Mutex<Instant>>) -> Body {
    Body::wrap_stream(stream::iter((0..body.len()).step_by(PIECE_BYTES).map(move |start| {
        *heard.lock() = Instant::now();
        Ok::<_, std::convert::Infallible>(body.slice(start..body.len().min(start + PIECE_BYTES)))
    })))
}

fn silent(url: &Url, idle_timeout: Duration) -> Error {
    Error::outage(format!("{} was silent for {}", shown(url), humantime::format_duration(idle_timeout)))
        .with_public_cause("the HTTP server was silent for too long")
        .with_help("raise `timeout` if the server is only slow")
}

/// `error` must be without its URL.
fn failure(url: &Url, error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |cause| cause.source());
    let last = causes.last();
    let cause = last.map(ToString::to_string).unwrap_or_default();
    let of_system = last.and_then(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error());
    let public_cause = of_system.map(|_| format!(": {cause}")).unwrap_or_default();
    let what = if error.is_connect() { "cannot connect to" } else { "lost the connection to" };
    // The URL may be made of a record's fields.
    Error::outage(format!("{what} {}: {cause}", shown(url)))
        .with_public_cause(format!("{what} the HTTP server{public_cause}"))
}

pub struct Reply {
    response: Response,
    idle_timeout: Duration,
    /// The request's `Authorization`, which the reply may echo.
    signature: Option<HeaderValue>,
    /// The URL that was first asked for, if a redirect was followed.
    pub(super) redirected_from: Option<Url>,
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Where the reply came from, after redirects.
    pub fn url(&self) -> &Url {
        self.response.url()
    }

    pub fn redirected_from(&self) -> Option<&Url> {
        self.redirected_from.as_ref()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        std::str::from_utf8(self.headers().get(name)?.as_bytes()).ok()
    }

    /// The next piece of the body. A body that is cut short is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        match timeout(self.idle_timeout, self.response.chunk()).await {
            Ok(chunk) => chunk.map_err(|error| failure(self.url(), &error.without_url())),
            Err(_) => Err(silent(self.url(), self.idle_timeout)),
        }
    }

    /// As much of a short body as comes within `limit`. Reading to its end frees the connection.
    pub async fn short_body(&mut self, limit: Duration) -> Vec<u8> {
        let (deadline, mut body) = (Instant::now() + limit, Vec::new());
        while body.len() < SHORT_REPLY_BYTES
            && let Ok(Ok(Some(chunk))) = timeout_at(deadline, self.response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        body
    }

    pub(super) fn idle_timeout(&self) -> Duration {
        self.idle_timeout
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        retry_after(self.header(RETRY_AFTER)?, self.header(DATE))
    }

    /// `redactor`, which also hides the token that the request was signed with.
    pub(super) fn hiding_signature(&self, mut redactor: Redactor) -> Redactor {
        if let Some((_, token)) = self.signature.as_ref().and_then(|value| value.to_str().ok()?.split_once(' ')) {
            redactor.hide(token);
        }
        redactor
    }

    /// `values` are those of the records that were sent.
    pub(super) async fn into_error(mut self, redactor: &Redactor, values: &[String]) -> Error {
        let body = self.short_body(Duration::from_secs(1)).await;
        self.error_quoting(&body, redactor, values)
    }

    /// As `into_error`, with a body that has been read.
    pub(super) fn error_quoting(&self, body: &[u8], redactor: &Redactor, values: &[String]) -> Error {
        let said = self.hiding_signature(redactor.clone()).excerpt_without(body, values);
        let (code, reason) = (self.status().as_u16(), self.status().canonical_reason().unwrap_or("(unknown)"));
        let colon = if said.is_empty() { "" } else { ": " };
        Error::outage(format!("{} answered {code} {reason}{colon}{said}", shown(self.url())))
            .with_public_cause(format!("the HTTP server answered {code} {reason}"))
    }
}

/// A date counts from the server's own clock, if it tells it.
fn retry_after(value: &str, server_date: Option<&str>) -> Option<Duration> {
    let wait = match value.trim().parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        Ok(_) => return None,
        Err(_) => {
            let now = server_date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now);
            httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?
        }
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
#[path = "tests/transport.rs"]
mod tests;
