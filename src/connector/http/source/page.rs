//! Fetches one page. Its body is set aside whole before any of it is read, so that a reply that is cut
//! short gives no records, and no connection waits for a slow sink.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, LINK};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use super::expressions::{Expressions, NextPage, Variables};
use super::rules::PageRequest;
use crate::blocking;
use crate::connector::body::{Body, BodyFormat, extension, media_type};
use crate::error::{Class, Error, Result};
use crate::format::{Input, Reader};
use crate::net::http::{Call, Endpoint, Reply, link, shown};

/// A longer body goes to a temporary file.
const MEMORY_BYTES: usize = 1024 * 1024;
/// Keeps a reply that never ends from filling the disk.
const MAX_REPLY_BYTES: u64 = 64 << 30;

pub struct Pager {
    pub endpoint: Endpoint,
    pub method: Method,
    /// Whether the job's `Content-Type` is not JSON, so that a body that is a string is sent without its quotes.
    pub body_is_text: bool,
    pub format: Arc<BodyFormat>,
    pub expressions: Expressions,
    /// The longest reply that jq is run over.
    pub jq_bytes: usize,
}

#[derive(Default)]
pub struct Page {
    /// `None` if the reply has no body.
    pub reader: Option<Reader>,
    pub next: Option<PageRequest>,
    /// What `update` gave.
    pub watermark: Option<String>,
    /// Of the reply's body.
    pub digest: u64,
}

/// A reply that has come whole.
struct Fetched {
    request: PageRequest,
    /// Where it came from, after redirects.
    base: Url,
    body: Option<Body>,
    content_type: Option<String>,
    linked: Option<String>,
    variables: Variables,
}

impl Pager {
    /// `watermark` and `number`, from 1, are for jq's `$watermark` and `$page`.
    pub async fn fetch(self: &Arc<Self>, request: &PageRequest, watermark: Option<&str>, number: u64) -> Result<Page> {
        let (mut reply, was_linked) = (self.endpoint.send(self.call(request), |_| false).await?, number > 1);
        if reply.status() == StatusCode::NOT_MODIFIED && !was_linked {
            return Ok(Page::default());
        }
        if !reply.status().is_success() {
            return Err(self.endpoint.refusal(reply).await);
        }
        let content_type = reply.header(CONTENT_TYPE).map(str::to_owned);
        let mut links = reply.headers().get_all(LINK).iter().filter_map(|value| value.to_str().ok());
        let (linked, mut digest) = (links.find_map(next_link).map(str::to_owned), Box::new(Xxh3::new()));
        let (body, base) = (spool(&mut reply, &mut digest).await?, reply.url().clone());
        let may_be_empty = reply.status() == StatusCode::NO_CONTENT || self.format.is_lines(content_type.as_deref());
        if body.is_none() && was_linked && !may_be_empty {
            // Taking it for the end would move the watermark past the pages that follow.
            return Err(unreadable(Error::outage("it is empty, though another page named it as the next"), &base));
        }
        let variables = [
            Value::from(watermark).to_string(),
            number.to_string(),
            Value::from(request.url.as_str()).to_string(),
            request.body.as_deref().unwrap_or("null").to_owned(),
            headers_as_json(reply.headers()),
        ];
        let fetched = Fetched { request: request.clone(), base, body, content_type, linked, variables };
        let (pager, digest) = (Arc::clone(self), digest.digest());
        blocking::run(move || {
            let (mut page, NextPage { url, body }) =
                pager.read(&fetched).map_err(|error| unreadable(error, &fetched.base))?;
            if url.is_some() || body.is_some() {
                let url = url.map_or(Ok(fetched.request.url), |url| link(&fetched.base, &url))?;
                page.next = Some(PageRequest { url, body: body.or(fetched.request.body) });
            }
            Ok(Page { digest, ..page })
        })
        .await
    }

    fn call(&self, request: &PageRequest) -> Call {
        let mut call = Call::new(self.method.clone(), request.url.clone());
        if let Some(json) = &request.body {
            let text = self.body_is_text.then(|| serde_json::from_str::<String>(json).ok()).flatten();
            call.body = Some(text.unwrap_or_else(|| json.clone()).into());
            call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        call
    }

    /// Blocks.
    fn read(&self, fetched: &Fetched) -> Result<(Page, NextPage)> {
        let Fetched { body, linked, variables, .. } = fetched;
        let content_type = fetched.content_type.as_deref();
        let json = body.as_ref().map(|body| self.json_of(body, content_type)).transpose()?.flatten();
        let json = json.as_deref();
        if let Some((objection, help)) = self.expressions.objection(json, variables)? {
            let said = self.endpoint.excerpt(json.unwrap_or("it holds no JSON").as_bytes());
            return Err(Error::outage(format!("{objection}: {said}")).with_help(help));
        }
        let next = self.expressions.next_page(json, variables, linked.clone())?;
        let watermark = self.expressions.update(json, variables)?;
        let reader = body.clone().map(|body| self.format.reader(body, content_type)).transpose()?;
        Ok((Page { reader, watermark, ..Page::default() }, next))
    }

    /// The reply's text, if an expression needs it, or if it may be the report of an error.
    fn json_of(&self, body: &Body, content_type: Option<&str>) -> Result<Option<String>> {
        self.refuse_web_page(body, content_type)?;
        let is_not_json = self.format.is_not_json(content_type);
        if self.expressions.need_json(is_not_json) {
            return self.format.text(body.clone(), content_type, self.jq_bytes)?.map(Some).ok_or_else(|| {
                Error::needs_person(format!(
                    "jq needs the whole reply in memory, and it passes {} bytes",
                    self.jq_bytes
                ))
                .with_help("ask the API for smaller pages, or raise max_record_size")
            });
        }
        // An API that gives CSV still reports its errors in JSON. A body that cannot be decoded is left to the reader.
        let may_be_error = matches!(body, Body::Memory(_)) && (!is_not_json || extension(content_type) == Some("json"));
        Ok(may_be_error.then(|| self.format.text(body.clone(), content_type, MEMORY_BYTES).ok().flatten()).flatten())
    }

    /// A sign-in or maintenance page often comes with status 200, and might pass for XML.
    fn refuse_web_page(&self, body: &Body, content_type: Option<&str>) -> Result<()> {
        let mut start = Vec::new();
        body.clone().open_at(0)?.take(256).read_to_end(&mut start)?;
        let is_markup = start.trim_ascii_start().starts_with(b"<");
        if is_markup && media_type(content_type) == "text/html" && !self.format.is_known(content_type) {
            return Err(Error::outage("it is a web page").with_help("check `url` and `auth`, or set `format`"));
        }
        Ok(())
    }
}

/// By name, in lower case. A header that comes twice has its values joined.
fn headers_as_json(headers: &HeaderMap) -> String {
    let joined = headers.keys().map(|name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        (name.as_str(), values.join(", "))
    });
    joined.collect::<Value>().to_string()
}

/// A reply that cannot be read as a whole is the server's failure, and no record's.
pub fn unreadable(error: Error, url: &Url) -> Error {
    let class = if error.class() == Class::BadRecord { Class::Outage } else { error.class() };
    error.with_class(class).at(format!("cannot read the reply of {}", shown(url)))
}

/// `None` if the body is empty.
async fn spool(reply: &mut Reply, digest: &mut Xxh3) -> Result<Option<Body>> {
    let (mut held, mut file, mut bytes) = (Vec::new(), None, 0);
    while let Some(chunk) = reply.chunk().await? {
        bytes += chunk.len() as u64;
        if bytes > MAX_REPLY_BYTES {
            let message = format!("the reply of {} passes {} GiB", shown(reply.url()), MAX_REPLY_BYTES >> 30);
            return Err(Error::needs_person(message).with_help("ask the API for smaller pages"));
        }
        digest.update(&chunk);
        held.extend_from_slice(&chunk);
        if held.len() > MEMORY_BYTES {
            file = Some(spill(file, std::mem::take(&mut held)).await?);
        }
    }
    Ok(match file {
        Some(_) => Some(Body::File(Arc::new(spill(file, held).await?))),
        None => (!held.trim_ascii().is_empty()).then(|| Body::Memory(held.into())),
    })
}

async fn spill(file: Option<File>, bytes: Vec<u8>) -> Result<File> {
    let write = move || {
        let mut file = file.map_or_else(tempfile::tempfile, Ok)?;
        file.write_all(&bytes)?;
        Ok(file)
    };
    blocking::run(write).await.map_err(|error| error.at("cannot hold a large reply in TMPDIR"))
}

/// The target of `<…>; rel="next"` in a `Link` header (RFC 8288).
fn next_link(header: &str) -> Option<&str> {
    header.split('<').skip(1).find_map(|entry| {
        let (target, parameters) = entry.split_once('>')?;
        let mut parameters = parameters.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
        let (_, relations) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
        relations.split([' ', '"', '\'']).any(|relation| relation.eq_ignore_ascii_case("next")).then_some(target)
    })
}

#[cfg(test)]
#[path = "tests/page.rs"]
mod tests;
