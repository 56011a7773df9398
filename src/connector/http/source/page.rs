//! Fetches one page. Its body is set aside whole before any of it is read, so that a reply that is cut
//! short gives no records, and no connection waits for a slow sink.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, LINK};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use crate::blocking;
use crate::connector::body::{Body, BodyFormat, media_type};
use crate::error::{Class, Error, Result};
use crate::format::{Input, Reader};
use crate::jq::Jq;
use crate::net::http::{Call, Endpoint, Reply, link, shown};

/// A longer body goes to a temporary file.
const MEMORY_BYTES: usize = 1024 * 1024;

pub struct Pager {
    pub endpoint: Endpoint,
    pub format: Arc<BodyFormat>,
    pub next_page: Option<Jq>,
    pub update: Option<Jq>,
    /// The longest reply that jq is run over.
    pub jq_bytes: usize,
}

#[derive(Default)]
pub struct Page {
    /// `None` if the reply has no body.
    pub reader: Option<Reader>,
    pub next: Option<Url>,
    /// What `update` gave.
    pub watermark: Option<String>,
}

impl Pager {
    /// `watermark` is for jq's `$watermark`.
    pub async fn fetch(self: &Arc<Self>, url: &Url, watermark: Option<&str>, was_linked: bool) -> Result<Page> {
        let mut reply = self.endpoint.send(Call::new(Method::GET, url.clone()), |_| false).await?;
        if reply.status() == StatusCode::NOT_MODIFIED && !was_linked {
            return Ok(Page::default());
        }
        if !reply.status().is_success() {
            return Err(self.endpoint.refusal(reply).await);
        }
        let content_type = reply.header(CONTENT_TYPE).map(str::to_owned);
        let mut links = reply.headers().get_all(LINK).iter().filter_map(|value| value.to_str().ok());
        let linked = links.find_map(next_link).map(str::to_owned);
        let (body, base) = (spool(&mut reply).await?, reply.url().clone());
        let may_be_empty = reply.status() == StatusCode::NO_CONTENT || self.format.is_lines(content_type.as_deref());
        if body.is_none() && was_linked && !may_be_empty {
            // Taking it for the end would move the watermark past the pages that follow.
            return Err(unreadable(Error::outage("it is empty, though another page named it as the next"), &base));
        }
        let (pager, watermark) = (Arc::clone(self), Value::from(watermark).to_string());
        blocking::run(move || {
            let (mut page, mut next) = (Page::default(), linked.filter(|_| pager.next_page.is_none()));
            if let Some(body) = body {
                let evaluate = |key, jq: &Option<Jq>| match jq {
                    Some(jq) => pager.evaluate(jq, body.clone(), &watermark).map_err(|error| error.at(key)),
                    None => Ok(None),
                };
                let mut read = || {
                    pager.refuse_web_page(&body, content_type.as_deref())?;
                    next = evaluate("`next_page`", &pager.next_page)?.or(next.take());
                    page.watermark = evaluate("`update`", &pager.update)?;
                    pager.format.reader(body.clone(), content_type.as_deref())
                };
                page.reader = Some(read().map_err(|error| unreadable(error, &base))?);
            }
            page.next = next.map(|next| link(&base, &next)).transpose()?;
            Ok(page)
        })
        .await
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

    /// The last value that `jq` gives, unless it is null, false or empty.
    fn evaluate(&self, jq: &Jq, mut body: Body, watermark: &str) -> Result<Option<String>> {
        let mut text = String::new();
        body.open_at(0)?.take(self.jq_bytes as u64 + 1).read_to_string(&mut text)?;
        if text.len() > self.jq_bytes {
            return Err(Error::needs_person(format!(
                "jq needs the whole reply in memory, and it passes {} bytes",
                self.jq_bytes
            ))
            .with_help("ask the API for smaller pages, or raise max_record_size"));
        }
        let last = jq.run(text.trim_start_matches('\u{feff}'), &[watermark])?.pop();
        match last.map_or(Ok(Value::Null), |json| serde_json::from_str(&json)) {
            Ok(Value::Null | Value::Bool(false)) => Ok(None),
            Ok(Value::String(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
            Ok(Value::Number(number)) => Ok(Some(number.to_string())),
            _ => Err(Error::needs_person("it gave neither text, a number nor null")),
        }
    }
}

/// A reply that cannot be read as a whole is the server's failure, and no record's.
pub fn unreadable(error: Error, url: &Url) -> Error {
    let class = if error.class() == Class::BadRecord { Class::Outage } else { error.class() };
    error.with_class(class).at(format!("cannot read the reply of {}", shown(url)))
}

/// `None` if the body is empty.
async fn spool(reply: &mut Reply) -> Result<Option<Body>> {
    let (mut held, mut file) = (Vec::new(), None);
    while let Some(chunk) = reply.chunk().await? {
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
