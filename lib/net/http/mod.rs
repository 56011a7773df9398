//! The HTTP client of sources and sinks: signing in, pacing, redirects and time-outs.
//!
//! Credentials, which include the job's own headers, go only to the host that the job names.

mod address;
mod auth;
pub mod body;
mod headers;
mod oauth;
mod pace;
mod settings;
mod transport;

use std::sync::Arc;

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, HeaderMap, LOCATION};
use reqwest::{Method, StatusCode};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use url::Url;

pub use self::address::{Address, may_be_token, shown};
use self::auth::Credentials;
pub use self::headers::header_name;
use self::headers::parse_headers;
pub use self::oauth::{AccessTokens, LoginStore, finish_renewals, keep_logins_in};
use self::pace::Pace;
pub use self::settings::{Auth, Settings};
pub use self::transport::{Reply, Transport};
use super::redact::Redactor;

const MOST_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: Url,
    /// Sent to any host, unless the job has a header of the same name.
    pub headers: HeaderMap,
    /// Sent only to the job's host, in place of the job's headers of the same names.
    pub private: HeaderMap,
    pub body: Option<Bytes>,
}

impl Call {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), private: HeaderMap::new(), body: None }
    }
}

pub struct Endpoint {
    home: Url,
    /// Further URLs that the job names.
    other_homes: Vec<Url>,
    headers: HeaderMap,
    credentials: Credentials,
    pace: Pace,
    transport: Arc<Transport>,
    redactor: Redactor,
}

impl Endpoint {
    pub fn new(settings: &Settings<'_>, context: &Context) -> Result<Self> {
        let mut redactor = Redactor::default();
        settings.address.hide_secrets(&mut redactor);
        let headers = parse_headers(settings.headers, &mut redactor)?;
        let transport = Arc::new(Transport::new(settings.tls.resolve(context)?, context.idle_timeout())?);
        let credentials = Credentials::new(settings, &transport, &mut redactor, context)?;
        if credentials.is_some() && headers.contains_key(AUTHORIZATION) {
            return Err(Error::setting("headers", "the Authorization header would be replaced by the job's sign-in")
                .with_help("keep one of that header, `auth`, and a user in `url`"));
        }
        Ok(Self {
            home: settings.address.sample().clone(),
            other_homes: Vec::new(),
            headers,
            credentials,
            pace: Pace::new(settings.rate_limit)?,
            transport,
            redactor,
        })
    }

    /// Sends the credentials to the host of another `url` of the job too.
    pub fn add_home(&mut self, address: &Address) -> Result<()> {
        if address.user().is_some() {
            return Err(Error::setting("url", "this URL cannot name a user").with_help("it has the source's sign-in"));
        }
        address.hide_secrets(&mut self.redactor);
        self.other_homes.push(address.sample().clone());
        Ok(())
    }

    fn homes(&self) -> impl Iterator<Item = &Url> {
        std::iter::once(&self.home).chain(&self.other_homes)
    }

    fn is_home(&self, url: &Url) -> bool {
        self.homes().any(|home| same_host(home, url))
    }

    /// Waits until `send` would not have to wait for the rate limit. It may be dropped at any point.
    pub async fn wait_ahead(&self) {
        self.pace.wait_ahead().await;
    }

    /// Makes one try, and follows redirects other than those that `is_answer` takes for the answer.
    /// An `Err` is never a record's fault.
    pub async fn send(&self, mut call: Call, is_answer: impl Fn(StatusCode) -> bool) -> Result<Reply> {
        let mut first_url = None;
        for _ in 0..=MOST_REDIRECTS {
            let mut reply = self.send_signed(&call).await?;
            let follows = match reply.status().as_u16() {
                307 | 308 => true,
                // These ask for a GET, whose success would say nothing of the record.
                301..=303 => call.method == Method::GET,
                _ => false,
            };
            match reply.header(LOCATION) {
                Some(location) if follows && !is_answer(reply.status()) => {
                    let next = link(&call.url, location)?;
                    first_url.get_or_insert(std::mem::replace(&mut call.url, next));
                }
                _ => {
                    reply.redirected_from = first_url;
                    return Ok(reply);
                }
            }
        }
        Err(Error::outage(format!("{} redirects more than {MOST_REDIRECTS} times", shown(&call.url))))
    }

    async fn send_signed(&self, call: &Call) -> Result<Reply> {
        let at_home = self.is_home(&call.url);
        let mut renewed = false;
        loop {
            self.pace.wait().await.map_err(|error| error.at(shown(&call.url)))?;
            let mut headers = call.headers.clone();
            if at_home {
                headers.extend(self.headers.clone());
                headers.extend(call.private.clone());
                if let Some(value) = self.credentials.authorization().await? {
                    headers.insert(AUTHORIZATION, value);
                }
            }
            let signature = headers.get(AUTHORIZATION).cloned();
            let reply = self.transport.send(&call.method, &call.url, headers, call.body.clone()).await?;
            if !signature.is_some_and(|sent| self.credentials.renews(&sent, reply.status(), renewed)) {
                return Ok(reply);
            }
            renewed = true;
        }
    }

    /// The outage that an unwanted reply stands for. Its `Retry-After` holds back every other request too.
    pub async fn refusal(&self, reply: Reply) -> Error {
        self.refusal_without(reply, &[]).await
    }

    /// As `refusal`, for a request with records, whose `values` it hides.
    pub async fn refusal_without(&self, reply: Reply, values: &[String]) -> Error {
        let (status, wait) = (reply.status(), reply.retry_after());
        if let Some(wait) = wait {
            self.pace.hold(wait);
        }
        let help = match status.as_u16() {
            401 | 403 if !self.is_home(reply.url()) => {
                Some("credentials are not sent to another host; set `url` to the host that serves the request")
            }
            400 | 401 | 403 | 496 if self.transport.lacks_certificate() => Some(
                "check `auth` and `headers`; the server also asks for a certificate: set `client_cert` and `client_key`",
            ),
            401 | 403 => Some("check `auth` and `headers`"),
            301..=303 => Some("a redirect that would drop the body is not followed; set `url` to the new address"),
            402 => Some("if a sink gets this for a record that is itself at fault, add 402 to its `bad_record_status`"),
            404 | 405 => Some("check `url`"),
            _ => None,
        };
        let mut error = reply.into_error(&self.redactor, values).await;
        if let Some(help) = help {
            error = error.with_help(help);
        }
        match wait {
            Some(wait) => error.with_retry_after(wait),
            None => error,
        }
    }

    /// The outage that a sign-in page stands for. The next request signs in anew.
    pub async fn signed_out(&self, reply: &Reply) -> Error {
        self.credentials.sign_out();
        let message = match reply.redirected_from() {
            Some(asked) => {
                format!("{} redirects to a sign-in or maintenance page, {}", shown(asked), shown(reply.url()))
            }
            None => format!("{} answered with a sign-in page", shown(reply.url())),
        };
        Error::outage(message).with_help("the request is tried again; check `url`, `auth` and `headers`")
    }

    /// What the server said, fit for a message.
    pub fn excerpt(&self, said: &[u8]) -> String {
        self.redactor.excerpt(said)
    }

    /// For quoting several parts of `reply`.
    pub fn redactor_for(&self, reply: &Reply) -> Redactor {
        reply.hiding_signature(self.redactor.clone())
    }

    /// Reaches the server and signs in, without a request that could change anything.
    pub async fn probe(&self) -> Result<()> {
        self.credentials.authorization().await?;
        let mut root = self.home.clone();
        root.set_path("/");
        root.set_query(None);
        self.transport.send(&Method::HEAD, &root, HeaderMap::new(), None).await.map(drop)
    }

    pub fn warnings(&self) -> Vec<String> {
        let is_exposed =
            |home: &&Url| self.credentials.is_some() && home.scheme() == "http" && !address::is_local(home);
        self.homes()
            .filter(is_exposed)
            .map(|home| format!("credentials go to {} unencrypted; use https", shown(home)))
            .collect()
    }
}

/// Resolves a redirect or a next-page link that was found at `base`.
pub fn link(base: &Url, target: &str) -> Result<Url> {
    let refused = |why: &str| Error::outage(format!("{} points to {why}", shown(base)));
    let mut url = base.join(target).map_err(|_| refused("something that is not a URL"))?;
    match (base.scheme(), url.scheme()) {
        (_, "https") | ("http", "http") => {}
        (_, "http") => return Err(refused("an address without TLS, which is not followed")),
        _ => return Err(refused("an address that is not HTTP")),
    }
    address::strip_user(&mut url);
    Ok(url)
}

/// The same origin, or its move from port 80 to TLS on port 443.
fn same_host(home: &Url, url: &Url) -> bool {
    home.host() == url.host()
        && home.port() == url.port()
        && (home.scheme() == url.scheme() || (url.scheme() == "https" && url.port().is_none()))
}

#[cfg(test)]
mod tests;
