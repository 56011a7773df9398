//! Fetches one page. Its body is set aside whole before any of it is read, so that a reply that is cut
//! short gives no records, and no connection waits for a slow sink.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::{Piece, Reader};
use tidepoll_net::http::body::{More, WebPage, next_link, next_url, total_in, web_page};
use tidepoll_net::http::{Call, Endpoint, Reply, link, shown};
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use super::envelope::Envelope;
use super::export::Exporter;
use super::expressions::{Expressions, NextPage, Variables, variables};
use super::parent::Parent;
use super::rules::PageRequest;
use crate::connector::body::{Body, BodyFormat, extension, media_type};

/// A longer body goes to a temporary file.
const MEMORY_BYTES: usize = 1024 * 1024;
/// Keeps a reply that never ends from filling the disk.
const MAX_REPLY_BYTES: u64 = 64 << 30;
/// Before a parent's request is tried again.
const RETRY_WAIT: Duration = Duration::from_millis(100);

pub struct Pager {
    pub endpoint: Arc<Endpoint>,
    pub method: Method,
    /// Whether the job's `Content-Type` is not JSON, so that a body that is a string is sent without its quotes.
    pub body_is_text: bool,
    pub format: Arc<BodyFormat>,
    pub expressions: Expressions,
    /// With one, each page is a download.
    pub exporter: Option<Exporter>,
    /// The steps of `records`.
    pub records: Vec<String>,
    /// The fields that `key` and `watermark` name.
    pub record_fields: Vec<String>,
    /// Whether the watermark is the last record's cursor, from which the next poll goes on.
    pub goes_on_from_last: bool,
    /// Whether the job's `format` can be meant for a web page.
    pub reads_html: bool,
    /// Whether a first page is one part of a set, whose records would be passed over or deleted if it were taken for empty.
    pub is_part: bool,
    /// Whether such a page may have no body.
    pub allows_empty: bool,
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
    /// Whether the reply says that there is more, and `watermark` is its cursor for that.
    pub has_more_after_watermark: bool,
    /// How many records all the pages hold, if the reply says.
    pub total: Option<u64>,
    /// Of the reply's body.
    pub digest: u64,
    /// The refusal, if its parent has gone or its export has expired.
    pub gone: Option<Error>,
}

/// A reply that has come whole.
struct Fetched {
    request: PageRequest,
    /// Where it came from, after redirects.
    base: Url,
    body: Option<Body>,
    content_type: Option<String>,
    status: StatusCode,
    headers: HeaderMap,
    is_first: bool,
    variables: Variables,
}

impl Pager {
    /// `watermark` and `number`, from 1, are for jq's `$watermark` and `$page`.
    pub async fn fetch(
        self: &Arc<Self>,
        request: &PageRequest,
        watermark: Option<&str>,
        number: u64,
        parent: Option<&Parent>,
    ) -> Result<Page> {
        let mut tries = 1;
        loop {
            match self.fetch_once(request, watermark, number, parent).await {
                // Among many parents some request always fails, and the engine's retry would ask for them all again.
                Err(error)
                    if parent.is_some()
                        && error.class() == Class::Outage
                        && tries < if error.retry_after().is_some() { 4 } else { 2 } => {}
                page => return page,
            }
            tokio::time::sleep(RETRY_WAIT).await;
            tries += 1;
        }
    }

    async fn fetch_once(
        self: &Arc<Self>,
        request: &PageRequest,
        watermark: Option<&str>,
        number: u64,
        parent: Option<&Parent>,
    ) -> Result<Page> {
        let mut call = self.call(request);
        if self.exporter.is_some() && request.body.is_none() {
            call.method = Method::GET;
        }
        let (mut reply, was_linked) = (self.endpoint.send(call, |_| false).await?, number > 1);
        if reply.status() == StatusCode::NOT_MODIFIED && !was_linked && !self.is_part {
            return Ok(Page::default());
        }
        if reply.status() == StatusCode::ACCEPTED && self.is_part {
            return Err(self.endpoint.refusal(reply).await.with_help("it is not ready yet, and is asked for again"));
        }
        if !reply.status().is_success() {
            let (status, error) = (reply.status().as_u16(), self.endpoint.refusal(reply).await);
            let is_gone = match status {
                // A signed link that has expired gets 400 or 403.
                _ if self.exporter.is_some() => {
                    matches!(status, 400 | 403 | 404 | 410) && error.retry_after().is_none()
                }
                410 if !was_linked && watermark.is_some() && self.expressions.has_update() => {
                    return Err(error.with_class(Class::NeedsPerson).with_help(
                        "the API no longer knows the watermark; `tidepoll watermark reset JOB --to start` reads all \
                         that it has again, but not what was deleted meanwhile",
                    ));
                }
                _ => parent.is_some() && !was_linked && matches!(status, 404 | 410),
            };
            return if is_gone { Ok(Page { gone: Some(error), ..Page::default() }) } else { Err(error) };
        }
        let content_type = self.content_type(&reply);
        let mut digest = Box::new(Xxh3::new());
        let ((body, start), base) = (spool(&mut reply, &mut digest).await?, reply.url().clone());
        self.refuse_web_page(&reply, &start).await?;
        let may_be_empty = reply.status() == StatusCode::NO_CONTENT || self.format.is_lines(content_type.as_deref());
        if body.is_none() && was_linked && !may_be_empty {
            // Taking it for the end would move the watermark past the pages that follow.
            return Err(unreadable(Error::outage("it is empty, though another page named it as the next"), &base));
        }
        // A file of no known format may well have lines.
        let needs_body = self.exporter.is_none() || self.format.is_known(content_type.as_deref());
        if body.is_none() && self.is_part && needs_body && !may_be_empty && !self.allows_empty {
            let help =
                "it is asked for again; set allow_empty = true if this is how the API says that it has no records";
            return Err(unreadable(Error::outage("it is empty").with_help(help), &base));
        }
        let variables = variables(request, watermark, number, reply.headers(), parent);
        let (status, headers) = (reply.status(), reply.headers().clone());
        let fetched = Fetched {
            request: request.clone(),
            base,
            body,
            content_type,
            status,
            headers,
            is_first: !was_linked,
            variables,
        };
        let (pager, digest) = (Arc::clone(self), digest.digest());
        blocking::run(move || {
            let (mut page, mut next, envelope) =
                pager.read(&fetched).map_err(|error| unreadable(error, &fetched.base))?;
            if !pager.expressions.has_next_page() {
                next.url = pager.find_next_page(&fetched, &envelope, &mut page)?;
            } else if next.url.is_none() && next.body.is_none() && !pager.expressions.may_stop_early() {
                pager.check_is_last(&fetched, &envelope)?;
            }
            if next.url.is_some() || next.body.is_some() {
                let url = next
                    .url
                    .map_or(Ok(fetched.request.url), |url| link(&fetched.base, &next_url(&fetched.base, &url)))?;
                page.next = Some(PageRequest { url, body: next.body.or(fetched.request.body) });
            }
            Ok(Page { digest, ..page })
        })
        .await
    }

    /// File stores often give a download no type that tells its format, as its name does.
    fn content_type(&self, reply: &Reply) -> Option<String> {
        let given = reply.header(CONTENT_TYPE);
        let name = reply.url().path().trim_end_matches(".gz").trim_end_matches(".zst");
        let by_name = match name.rsplit_once('.').map(|(_, end)| end) {
            _ if self.exporter.is_none() || extension(given).is_some() => None,
            Some(end @ ("csv" | "json" | "jsonl" | "ndjson" | "xml")) => Some(end),
            Some("tsv") => Some("tab-separated-values"),
            _ => None,
        };
        let parameters = given.and_then(|given| given.split_once(';')).unwrap_or_default().1;
        by_name.map(|kind| format!("text/{kind};{parameters}")).or(given.map(str::to_owned))
    }

    pub fn call(&self, request: &PageRequest) -> Call {
        let mut call = Call::new(self.method.clone(), request.url.clone());
        if let Some(json) = &request.body {
            let text = self.body_is_text.then(|| serde_json::from_str::<String>(json).ok()).flatten();
            call.body = Some(text.unwrap_or_else(|| json.clone()).into());
            call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        call
    }

    /// Blocks.
    fn read(&self, fetched: &Fetched) -> Result<(Page, NextPage, Envelope)> {
        let Fetched { body, variables, .. } = fetched;
        let content_type = fetched.content_type.as_deref();
        let json = body.as_ref().map(|body| self.json_of(body, content_type)).transpose()?.flatten();
        let json = json.as_deref();
        // An API that gives CSV still reports its errors in JSON, but a line of JSON Lines is a record.
        let is_lines = self.format.is_lines(content_type) && extension(content_type) != Some("json");
        let envelope = body
            .as_ref()
            .filter(|_| !is_lines)
            .map(|body| Envelope::read(body, content_type, &self.format, &self.records));
        let mut envelope = envelope.transpose()?.unwrap_or_default();
        if let Some((objection, help)) = self.expressions.objection(json, &envelope, variables)? {
            let said = envelope.without_records().map(|said| format!(": {}", self.endpoint.excerpt(said.as_bytes())));
            return Err(Error::outage(format!("{objection}{}", said.unwrap_or_default())).with_help(help));
        }
        let compares_total =
            fetched.is_first && !self.expressions.has_next_page() && total_in(&fetched.headers).is_some();
        if let Some(body) = body.clone().filter(|_| compares_total) {
            envelope.note_records(count_records(self.format.reader(body, content_type)?)?);
        }
        let next = self.expressions.next_page(json, variables)?;
        let watermark = self.expressions.update(json, variables)?;
        let reader = body.clone().map(|body| self.format.reader(body, content_type)).transpose()?;
        let total = envelope.total().or_else(|| total_in(&fetched.headers).map(|(_, total)| total));
        Ok((Page { reader, watermark, total, ..Page::default() }, next, envelope))
    }

    /// For a job without `next_page`. To end the walk at a page that is not the last would move the watermark past the rest.
    fn find_next_page(&self, fetched: &Fetched, envelope: &Envelope, page: &mut Page) -> Result<Option<String>> {
        if let Some(url) = next_link(&fetched.headers) {
            return Ok(Some(url));
        }
        let more = envelope.more_pages(&self.record_fields, &fetched.headers, fetched.is_first);
        let sign = match &more {
            More::No if fetched.status == StatusCode::PARTIAL_CONTENT => "its status is 206".to_owned(),
            More::No => return Ok(None),
            More::At(url)
                if fetched.request.body.is_some() && fetched.base.join(url).is_ok_and(|url| url == fetched.base) =>
            {
                "it names its own URL, so the next request needs another body".to_owned()
            }
            More::At(url) => return Ok(Some(url.clone())),
            // The next request goes on from this cursor, so nothing is passed over.
            _ if page.watermark.as_ref().is_some_and(|watermark| envelope.has_cursor(watermark)) => {
                page.has_more_after_watermark = matches!(more, More::Claimed(_));
                return Ok(None);
            }
            More::Cursor(_) if self.goes_on_from_last => return Ok(None),
            More::Claimed(name) | More::Cursor(name) => format!("see its `{name}`"),
        };
        let message = format!(
            "the reply of {} has more pages ({sign}), and the job does not say how to ask for them; the watermark has not moved",
            shown(&fetched.base)
        );
        Err(Error::needs_person(message).with_help(
            "set `next_page`, for which \"Paging\" in http.md has recipes; next_page = \"null\" reads only the first page",
        ))
    }

    /// For a page at which `next_page` ends the walk. Only a flag counts, since a last page may have a cursor or a total too.
    fn check_is_last(&self, fetched: &Fetched, envelope: &Envelope) -> Result<()> {
        let More::Claimed(name) = envelope.more_pages(&self.record_fields, &fetched.headers, false) else {
            return Ok(());
        };
        let message = format!(
            "`next_page` ends the walk, but the reply of {} has more pages (see its `{name}`); the watermark has not moved",
            shown(&fetched.base)
        );
        Err(Error::needs_person(message)
            .with_help(format!("correct `next_page`, so that it goes on while `{name}` says so")))
    }

    /// The reply's text, if an expression needs it.
    fn json_of(&self, body: &Body, content_type: Option<&str>) -> Result<Option<String>> {
        if !self.expressions.need_json(self.format.is_not_json(content_type)) {
            return Ok(None);
        }
        self.format.text(body.clone(), content_type, self.jq_bytes)?.map(Some).ok_or_else(|| {
            Error::needs_person(format!("jq needs the whole reply in memory, and it passes {} bytes", self.jq_bytes))
                .with_help("ask the API for smaller pages, or raise max_record_size")
        })
    }

    /// A web page might pass for XML, CSV or lines. `start` is the start of the body.
    async fn refuse_web_page(&self, reply: &Reply, start: &[u8]) -> Result<()> {
        let content_type = reply.header(CONTENT_TYPE);
        let is_web_page = match web_page(reply, start) {
            Some(WebPage::SignIn) => return Err(self.endpoint.signed_out(reply).await),
            Some(WebPage::AfterRedirect) => true,
            Some(WebPage::Plain) => !self.reads_html,
            None => {
                let is_markup = start.trim_ascii_start().starts_with(b"<");
                is_markup && media_type(content_type) == "text/html" && !self.format.is_known(content_type)
            }
        };
        if is_web_page {
            let help =
                "check `url` and `auth`; to read the page itself, give its own URL and set `format` to xml or lines";
            return Err(unreadable(Error::outage("it is a web page").with_help(help), reply.url()));
        }
        Ok(())
    }
}

/// Bad ones count too. Blocks.
fn count_records(mut reader: Reader) -> Result<u64> {
    let mut count = 0;
    while let Some(piece) = reader.next_piece()? {
        count += if let Piece::Records { batch, .. } = piece { batch.len() as u64 } else { 1 };
    }
    Ok(count)
}

/// A reply that cannot be read as a whole is the server's failure, and no record's.
pub fn unreadable(error: Error, url: &Url) -> Error {
    let class = if error.class() == Class::BadRecord { Class::Outage } else { error.class() };
    error.with_class(class).at(format!("cannot read the reply of {}", shown(url)))
}

/// The body, or `None` if it is empty, and its start.
async fn spool(reply: &mut Reply, digest: &mut Xxh3) -> Result<(Option<Body>, Bytes)> {
    let (mut held, mut file, mut bytes, mut start) = (Vec::new(), None, 0, None);
    while let Some(chunk) = reply.chunk().await? {
        bytes += chunk.len() as u64;
        if bytes > MAX_REPLY_BYTES {
            let message = format!("the reply of {} passes {} GiB", shown(reply.url()), MAX_REPLY_BYTES >> 30);
            return Err(Error::needs_person(message).with_help("ask the API for smaller pages"));
        }
        digest.update(&chunk);
        held.extend_from_slice(&chunk);
        if held.len() > MEMORY_BYTES {
            start.get_or_insert_with(|| Bytes::copy_from_slice(&held));
            file = Some(spill(file, std::mem::take(&mut held)).await?);
        }
    }
    if let Some(start) = start {
        return Ok((Some(Body::File(Arc::new(spill(file, held).await?))), start));
    }
    let held = Bytes::from(held);
    Ok(((!held.trim_ascii().is_empty()).then(|| Body::Memory(held.clone())), held))
}

async fn spill(file: Option<File>, bytes: Vec<u8>) -> Result<File> {
    let write = move || {
        let mut file = file.map_or_else(tempfile::tempfile, Ok)?;
        file.write_all(&bytes)?;
        Ok(file)
    };
    blocking::run(write).await.map_err(|error| error.at("cannot hold a large reply in TMPDIR"))
}
