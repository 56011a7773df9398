//! A job's own headers. Their values are taken for secrets.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;

use crate::redact::Redactor;

pub fn header_name(name: &str) -> Result<HeaderName> {
    let parsed = HeaderName::try_from(name)
        .map_err(|_| Error::setting("headers", format!("{name:?} cannot be the name of a header")))?;
    if matches!(parsed.as_str(), "content-length" | "transfer-encoding") {
        return Err(Error::setting("headers", format!("tidepoll sets {name} itself")));
    }
    Ok(parsed)
}

pub(super) fn parse_headers(headers: &BTreeMap<String, Secret>, redactor: &mut Redactor) -> Result<HeaderMap> {
    let mut parsed = HeaderMap::new();
    for (name, value) in headers {
        let (key, text) = (header_name(name)?, value.expose().trim());
        if !matches!(key.as_str(), "accept" | "content-type" | "user-agent") {
            // A server may echo the token of `Bearer TOKEN` alone.
            [text, text.rsplit([' ', '=']).next().unwrap_or(text)].into_iter().for_each(|part| redactor.hide(part));
        }
        parsed.insert(key, secret_header(text).map_err(|error| error.under(name).under("headers"))?);
    }
    Ok(parsed)
}

pub(super) fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    secret_header(&format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue> {
    match token.trim() {
        "" => Err(Error::invalid("the token is empty")),
        token => secret_header(&format!("Bearer {token}")),
    }
}

fn secret_header(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| Error::invalid("a header cannot hold a line break or another control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
