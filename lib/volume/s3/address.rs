//! Where a bucket is, and the URLs of its objects.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tidepoll_base::error::{Error, Result};
use url::Url;

use super::settings::BucketKeys;
use crate::{braces, path};

/// What a signature wants escaped.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub struct BucketAddress {
    pub bucket: String,
    pub region: String,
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

impl BucketAddress {
    pub fn new(keys: &BucketKeys) -> Result<Self> {
        let wrong =
            |why: &str| Error::setting("url", format!("`url` {why}")).with_help("write it as s3://bucket/prefix");
        let url = keys.url.expose();
        let rest = url.strip_prefix("s3://").ok_or_else(|| wrong("must start with s3://"))?;
        // As in other S3 tools, the prefix is taken as it is written, with no escapes.
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        if !is_name(bucket) {
            return Err(wrong("must name a bucket, and no host, port or user"));
        }
        let prefix = braces::plain_folder("url", prefix.as_bytes())?;
        let prefix = path::text(&prefix);
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() && !path::is_inside(prefix.as_bytes()) {
            return Err(wrong("holds `//`, `.` or `..`"));
        }
        let region = keys.region.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let region = region.unwrap_or_else(|| "us-east-1".into());
        if !is_name(&region) {
            return Err(Error::setting("region", "`region` must be a name such as \"eu-west-1\""));
        }
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let base = match keys.endpoint.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])) {
            Some(endpoint) => format!("{}/{bucket}", checked_endpoint(&endpoint)?.as_str().trim_end_matches('/')),
            // Amazon's certificate covers no such name.
            None if bucket.contains(|char: char| matches!(char, '.' | '_' | 'A'..='Z')) => {
                format!("https://s3.{region}.{domain}/{bucket}")
            }
            None => format!("https://{bucket}.s3.{region}.{domain}"),
        };
        let location = format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned();
        Ok(Self { bucket: bucket.into(), region, base, root: format!("/{prefix}").into(), location })
    }

    /// The key of a path that starts at the prefix, or at the bucket if it is absolute.
    pub fn key(&self, file: &[u8]) -> Result<String> {
        let whole = path::normalize(&path::join(&self.root, file));
        let key = std::str::from_utf8(&whole[1..]).ok().filter(|key| key.is_empty() || path::is_inside(key.as_bytes()));
        key.map(str::to_owned)
            .ok_or_else(|| Error::needs_person(format!("{:?} is no key in {}", path::text(file), self.location)))
    }

    pub fn url(&self, key: &str, query: &[(&str, &str)]) -> Result<Url> {
        let mut url = format!("{}/{}", self.base, percent_encode(key.as_bytes(), IN_PATH));
        for (index, (name, value)) in query.iter().enumerate() {
            url +=
                &format!("{}{name}={}", if index == 0 { '?' } else { '&' }, percent_encode(value.as_bytes(), IN_QUERY));
        }
        Url::parse(&url).map_err(Error::needs_person)
    }

    pub fn copy_source(&self, key: &str) -> String {
        format!("/{}/{}", self.bucket, percent_encode(key.as_bytes(), IN_PATH))
    }
}

fn checked_endpoint(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    };
    let wrong =
        || Error::setting("endpoint", "`endpoint` must be a URL such as https://s3.example.com, with no user or query");
    Url::parse(text).ok().filter(is_plain).ok_or_else(wrong)
}

/// A key as a listing spells it under `encoding-type=url`.
pub fn decode_key(text: &str) -> Vec<u8> {
    percent_decode_str(&text.replace('+', " ")).collect()
}
