//! A prefix in a bucket or container, and the URLs of its objects.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tidepoll_base::error::{Error, Result};
use url::Url;

use crate::{braces, path};

/// What a signature wants escaped.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub struct Address {
    pub bucket: String,
    /// As people know the bucket: `s3://lake`.
    pub bucket_location: String,
    /// The bucket's URL, without a last slash.
    pub base: String,
    /// The prefix as an absolute, normalized path.
    pub root: Vec<u8>,
    pub location: String,
}

/// The first of these variables that is set and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// Whether it can stand in a host name or a path as it is.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

pub fn escaped(key: &str) -> String {
    percent_encode(key.as_bytes(), IN_PATH).to_string()
}

impl Address {
    /// `noun` is the service's word for a bucket, and `base_of` gives a bucket's URL.
    pub fn new(url: &str, scheme: &str, noun: &str, base_of: impl FnOnce(&str) -> Result<String>) -> Result<Self> {
        let wrong = |why: &str| {
            Error::setting("url", format!("`url` {why}")).with_help(format!("write it as {scheme}{noun}/prefix"))
        };
        let rest = url.strip_prefix(scheme).ok_or_else(|| wrong(&format!("must start with {scheme}")))?;
        // As in other tools, the prefix is taken as it is written, with no escapes.
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_name(bucket) {
            return Err(wrong(&format!("must name a {noun}, and no host, port or user")));
        }
        let prefix = braces::plain_folder("url", prefix.as_bytes())?;
        let prefix = path::text(&prefix);
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() && !path::is_inside(prefix.as_bytes()) {
            return Err(wrong("holds `//`, `.` or `..`"));
        }
        Ok(Self {
            bucket: bucket.into(),
            bucket_location: format!("{scheme}{bucket}"),
            base: base_of(bucket)?,
            root: format!("/{prefix}").into(),
            location: format!("{scheme}{bucket}/{prefix}").trim_end_matches('/').to_owned(),
        })
    }

    /// The key of a path that starts at the prefix, or at the bucket if it is absolute.
    pub fn key(&self, file: &[u8]) -> Result<String> {
        let whole = path::normalize(&path::join(&self.root, file));
        let key = std::str::from_utf8(&whole[1..]).ok().filter(|key| key.is_empty() || path::is_inside(key.as_bytes()));
        key.map(str::to_owned)
            .ok_or_else(|| Error::needs_person(format!("{:?} is no key in {}", path::text(file), self.location)))
    }

    pub fn url(&self, key: &str, query: &[(&str, &str)]) -> Result<Url> {
        let mut url = format!("{}/{}", self.base, escaped(key));
        for (index, (name, value)) in query.iter().enumerate() {
            url +=
                &format!("{}{name}={}", if index == 0 { '?' } else { '&' }, percent_encode(value.as_bytes(), IN_QUERY));
        }
        Url::parse(&url).map_err(Error::needs_person)
    }

    /// Changes when the job is pointed at another bucket or server.
    pub fn identity(&self) -> Option<u128> {
        Some(xxhash_rust::xxh3::xxh3_128(self.base.as_bytes()))
    }
}

/// The URL of `bucket` on a server that has the bucket in its paths.
pub fn at_endpoint(endpoint: &str, bucket: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    };
    let wrong = || {
        Error::setting("endpoint", "`endpoint` must be a URL such as https://files.example.com, with no user or query")
    };
    let url = Url::parse(endpoint).ok().filter(is_plain).ok_or_else(wrong)?;
    Ok(format!("{}/{bucket}", url.as_str().trim_end_matches('/')))
}
