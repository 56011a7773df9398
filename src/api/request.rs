//! Reads a request's token, job, parameters and body. What is not understood is refused, never ignored.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use tidepoll_base::error::{Error, Result};
use tokio::time::{Instant, timeout_at};

use super::access::Api;
use super::problem::{Answer, Problem};
use crate::control::Entry;

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The job that the path names.
pub struct Job(pub Arc<Entry>);

impl FromRequestParts<Api> for Job {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Answer<Self> {
        let name = Path::<String>::from_request_parts(parts, api).await.map(|name| name.0).unwrap_or_default();
        api.control.job(&name).map(Self).map_err(|error| Problem::of(StatusCode::NOT_FOUND, &error))
    }
}

/// The query string.
pub struct Parameters(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()))
    }
}

impl Parameters {
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        let Some((name, _)) = self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) else { return Ok(()) };
        let help = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Err(Error::invalid(format!("unknown parameter `{name}`"))
            .public()
            .with_help(format!("this route takes {help}")))
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        match self.values(name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [text] => parse(name, text).map(Some),
            _ => Err(Error::invalid(format!("the parameter `{name}` is given twice")).public()),
        }
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(format!("the parameter `{name}` is missing")).public())
    }

    /// The name of the source that a route is about. Empty for the main one.
    pub fn source(&self) -> Result<String> {
        self.optional("source").map(Option::unwrap_or_default)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name).map_err(|error| error.with_help("write true or false"))?.unwrap_or(false))
    }

    /// The parameter may be repeated, or hold a list with commas.
    pub fn list<T: FromStr>(&self, name: &str) -> Result<Vec<T>> {
        self.values(name).flat_map(|list| list.split(',')).map(|text| parse(name, text)).collect()
    }

    /// For a parameter that may be repeated, and whose values may hold commas.
    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        self.values(name).map(|text| parse(name, text)).collect()
    }

    pub fn pairs(&self) -> &[(String, String)] {
        &self.0
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

fn parse<T: FromStr>(name: &str, text: &str) -> Result<T> {
    let parsed = text.parse().ok().filter(|_| !text.is_empty());
    parsed.ok_or_else(|| Error::invalid(format!("the parameter `{name}` cannot be \"{text}\"")).public())
}

/// A body has ten seconds, and one more for each 16 KiB that has come.
pub async fn read_body(mut body: Body, limit_bytes: usize) -> Answer<Bytes> {
    let too_large =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {limit_bytes} bytes"));
    if body.size_hint().lower() > limit_bytes as u64 {
        return Err(too_large());
    }
    let (start, mut bytes) = (Instant::now(), BytesMut::with_capacity(body.size_hint().lower() as usize));
    loop {
        let deadline = start + Duration::from_secs(10 + bytes.len() as u64 / (16 << 10));
        let frame = match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => return Ok(bytes.freeze()),
            Ok(Some(Err(_))) => return Err(Problem::new(StatusCode::BAD_REQUEST, "the body is cut short")),
            Err(_) => return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        };
        match frame.data_ref() {
            Some(data) if bytes.len() + data.len() > limit_bytes => return Err(too_large()),
            Some(data) => bytes.extend_from_slice(data),
            None => {}
        }
    }
}

#[cfg(test)]
#[path = "tests/request.rs"]
mod tests;
