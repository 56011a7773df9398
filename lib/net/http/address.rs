//! A job's URL, with its `{slots}`. What fills a slot can change neither the host nor the path's shape,
//! and what is shown of a URL leaves out all that may be a secret.

use percent_encoding::percent_decode_str;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tidepoll_config::template::Template;
use url::{Host, Url};

use crate::redact::{Redactor, percent_encode};

pub struct Address {
    template: Template,
    /// With `_` in each slot, and without the user.
    sample: Url,
    user: Option<(String, Option<String>)>,
    /// How many of the slots, from the first, lie in the path.
    path_slots: usize,
}

impl Address {
    pub fn new(template: Template) -> Result<Self> {
        let with = |filler: &str| parse("url", &template.fill(|_| Ok(filler.to_owned()))?);
        let (one, other) = (with("0")?, with("1")?);
        if one.authority() != other.authority() {
            return Err(Error::setting("url", "only the path and the query of `url` may hold a {name}")
                .with_help("a password with braces in it goes in `password`"));
        }
        let mut sample = with("_")?;
        let user = (!sample.username().is_empty() || sample.password().is_some())
            .then(|| (decode(sample.username()), sample.password().map(decode)));
        strip_user(&mut sample);
        let path_slots = one.path().bytes().zip(other.path().bytes()).filter(|(a, b)| a != b).count();
        Ok(Self { template, sample, user, path_slots })
    }

    pub fn has_slots(&self) -> bool {
        self.template.slots().next().is_some()
    }

    pub fn slots(&self) -> impl Iterator<Item = &str> {
        self.template.slots()
    }

    pub fn has_in_path(&self, slot: &str) -> bool {
        self.slots().take(self.path_slots).any(|name| name == slot)
    }

    /// The path as it may be shown.
    pub fn path(&self) -> String {
        shown_path(&self.sample)
    }

    /// A value that would name another resource is a `BadRecord`.
    pub fn fill(&self, mut value: impl FnMut(&str) -> Result<String>) -> Result<Url> {
        if !self.has_slots() {
            return Ok(self.sample.clone());
        }
        let mut filled = 0;
        let text = self.template.fill(|name| {
            let value = value(name)?;
            filled += 1;
            // Percent-encoding does not help here: `%2E%2E` means the parent too.
            if filled <= self.path_slots && matches!(value.as_str(), "" | "." | "..") {
                return Err(Error::bad_record(format!("{{{name}}} is {value:?}, which cannot stand in a URL's path")));
            }
            Ok(percent_encode(&value))
        })?;
        // The longest that the HTTP library takes.
        if text.len() >= usize::from(u16::MAX) {
            return Err(Error::bad_record(format!("the URL would be {} bytes long", text.len())));
        }
        let mut url = Url::parse(&text).map_err(|error| Error::bad_record(format!("the URL is not valid: {error}")))?;
        strip_user(&mut url);
        Ok(url)
    }

    /// With `_` in each slot, and without the user.
    pub fn sample(&self) -> &Url {
        &self.sample
    }

    pub(super) fn user(&self) -> Option<(&str, Option<&str>)> {
        self.user.as_ref().map(|(name, password)| (name.as_str(), password.as_deref()))
    }

    pub(super) fn hide_secrets(&self, redactor: &mut Redactor) {
        hide_secrets(&self.sample, redactor);
    }
}

fn parse(key: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| error.to_string()).and_then(|url| match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("it does not start with http:// or https://".to_owned()),
    });
    url.map_err(|cause| {
        Error::setting(key, format!("`{key}` is not an HTTP URL: {cause}"))
            .with_help("write it as https://example.com/path")
    })
}

/// A URL without slots, whose secrets are handed to `redactor`.
pub(super) fn parse_fixed(key: &str, text: &Secret, redactor: &mut Redactor) -> Result<Url> {
    let mut url = parse(key, text.expose())?;
    strip_user(&mut url);
    hide_secrets(&url, redactor);
    Ok(url)
}

fn hide_secrets(url: &Url, redactor: &mut Redactor) {
    url.path().split('/').filter(|segment| may_be_token(segment)).for_each(|segment| redactor.hide(segment));
    for pair in url.query().unwrap_or("").split('&') {
        let value = pair.split_once('=').map_or(pair, |(_, value)| value);
        redactor.hide(value);
        redactor.hide(&decode(value));
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub(super) fn strip_user(url: &mut Url) {
    // These fail only for a URL without a host, which has no user either.
    let _ = url.set_username("");
    let _ = url.set_password(None);
}

pub(super) fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The URL for a message: without user, query, or any part of the path that looks like a token.
pub fn shown(url: &Url) -> String {
    url.origin().ascii_serialization() + &shown_path(url)
}

fn shown_path(url: &Url) -> String {
    let segments = url.path().split('/').map(|segment| if may_be_token(segment) { "*" } else { segment });
    segments.collect::<Vec<_>>().join("/")
}

/// Chat services and the like put the secret of a hook in its path.
pub fn may_be_token(segment: &str) -> bool {
    let has = |wanted: fn(&u8) -> bool| segment.as_bytes().iter().any(wanted);
    (segment.len() > 10 && has(u8::is_ascii_digit)) || (segment.len() >= 20 && has(u8::is_ascii_uppercase))
}

#[cfg(test)]
#[path = "tests/address.rs"]
mod tests;
