//! Starts an export, and waits until it is ready.
//!
//! The export is stored as soon as it has been started, so that a later poll or another node goes on with it. The commit
//! that moves the watermark past it removes it.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_net::http::body::{More, Outline, WebPage, more_pages, next_link, reports_error, web_page};
use tidepoll_net::http::{Call, Endpoint, Reply, link, shown};
use tidepoll_store::codec::{decode, pack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::expressions::{Expression, Variables, variables};
use super::parent::Parent;
use super::rules::PageRequest;
use super::waiting::WaitingPage;
use crate::connector::http::settings::HttpSource;

const PREFIX: &[u8] = b"export/";
const DEFAULT_EVERY: Duration = Duration::from_secs(5);
/// An export that is not ready after this long is given up.
const LONGEST_WAIT_SECONDS: i64 = 86_400;
/// For how long a poll that is tried again reads the same export. After that, newer records must get their turn.
const REUSE_SECONDS: i64 = 3600;
const ANSWER_BYTES: usize = 16 << 20;
pub const STARTS_AGAIN: &str = "the watermark has not moved, and a new export is started";

pub struct Exporter {
    expressions: Arc<ExportExpressions>,
    every: Duration,
    /// A hash of the settings that say what is exported.
    request: u32,
}

struct ExportExpressions {
    status: Expression,
    ready: Expression,
    failed: Option<Expression>,
    download: Expression,
    update: Option<Expression>,
    /// Whether the job sets `next_page`, and so has said itself what follows what.
    decides_paging: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredExport {
    /// Where to ask how it is doing. Its `since` is from before the export was asked for.
    status: WaitingPage,
    request: u32,
    /// When it was first seen to be ready, in seconds from 1970.
    ready_at: Option<i64>,
}

/// One scan's export.
pub struct Export<'a> {
    pub exporter: &'a Exporter,
    pub endpoint: &'a Endpoint,
    /// The request that starts it, and the same as it is sent.
    pub first: &'a PageRequest,
    pub call: Call,
    pub watermark: Option<&'a str>,
    pub parent: Option<&'a Parent>,
    pub state: Option<&'a Scope>,
}

pub struct Ready {
    pub downloads: Vec<Url>,
    /// What `update` gave.
    pub watermark: Option<String>,
    /// An export may be no snapshot, so it may lack any change after this time.
    pub started: DateTime<Utc>,
}

enum Status {
    Running,
    Ready(Ready),
    Failed(Error),
    Expired(Error),
}

/// A reply that has come whole.
struct Answer {
    url: Url,
    /// `null` if it has no body.
    json: String,
    variables: Variables,
    reports_error: bool,
}

pub fn key(parent: Option<&Parent>) -> Vec<u8> {
    [PREFIX, &parent.map_or(0, Parent::id).to_be_bytes()].concat()
}

/// The next poll starts a new export for `parent`.
pub async fn forget(state: Option<&Scope>, parent: Option<&Parent>) -> Result<()> {
    let Some(state) = state else { return Ok(()) };
    let mut txn = Txn::default();
    txn.delete(key(parent));
    state.commit(txn, Durability::Logged).await
}

/// For a poll that has met a record which someone has to fix: only a new export can show the fix.
pub async fn forget_ready(state: &Scope) -> Result<()> {
    let mut pages = state.pages(KeyRange::prefix(PREFIX));
    while let Some(page) = pages.next().await? {
        let mut txn = Txn::default();
        for (key, value) in page {
            if decode::<StoredExport>(&value)?.ready_at.is_some() {
                txn.delete(key);
            }
        }
        state.commit(txn, Durability::Logged).await?;
    }
    Ok(())
}

impl Exporter {
    pub fn new(config: &HttpSource, context: &Context) -> Result<Option<Self>> {
        let Some(export) = &config.export else { return Ok(None) };
        let compile = |key, text: &String| Expression::new(key, text, context.time_zone);
        let every = export.every.map_or(DEFAULT_EVERY, |every| every.0);
        if every.is_zero() {
            return Err(Error::setting("export.every", "`every` must be above zero"));
        }
        let expressions = ExportExpressions {
            status: compile("export.status", &export.status)?,
            ready: compile("export.ready", &export.ready)?,
            failed: export.failed.as_ref().map(|text| compile("export.failed", text)).transpose()?,
            download: compile("export.download", &export.download)?,
            update: config.update.as_ref().map(|text| compile("update", text)).transpose()?,
            decides_paging: config.next_page.is_some(),
        };
        let request = (xxh3_64(&pack(&(config.url.expose(), &config.body, &export.status))) >> 32) as u32;
        Ok(Some(Self { expressions: Arc::new(expressions), every, request }))
    }
}

impl Export<'_> {
    /// `None` if the parent has gone.
    pub async fn wait(&self) -> Result<Option<Ready>> {
        let mut earlier = self.stored().await?;
        loop {
            let is_new = earlier.is_none();
            let begun = if is_new { self.start().await? } else { earlier.take() };
            let Some((url, mut stored)) = begun else { return Ok(None) };
            let error = loop {
                match self.ask(&url, DateTime::from_timestamp(stored.status.since, 0).unwrap_or_default()).await? {
                    Status::Ready(ready) => {
                        if stored.ready_at.replace(Utc::now().timestamp()).is_none() {
                            self.store(&stored, Durability::Logged).await?;
                        }
                        return Ok(Some(ready));
                    }
                    Status::Expired(_) if !is_new => break None,
                    Status::Failed(error) | Status::Expired(error) => break Some(error),
                    Status::Running if stored.is_too_old() => {
                        break Some(Error::outage(format!(
                            "{} was not ready after a day; check `export.ready`",
                            shown(&url)
                        )));
                    }
                    Status::Running => tokio::time::sleep(self.exporter.every).await,
                }
            };
            forget(self.state, self.parent).await?;
            if let Some(error) = error {
                return Err(error.at("the export has failed").with_help(STARTS_AGAIN));
            }
        }
    }

    /// The one that an earlier poll has started for the same request, and where to ask for it.
    async fn stored(&self) -> Result<Option<(Url, StoredExport)>> {
        let Some(state) = self.state else { return Ok(None) };
        let stored = state.load::<StoredExport>(&key(self.parent)).await?.filter(|stored| {
            stored.request == self.exporter.request
                && stored.status.from.as_deref() == self.watermark
                && !stored.is_too_old()
        });
        Ok(stored.and_then(|stored| Some((stored.status.request(self.first)?.url, stored))))
    }

    async fn store(&self, stored: &StoredExport, durability: Durability) -> Result<()> {
        let Some(state) = self.state else { return Ok(()) };
        let mut txn = Txn::default();
        txn.save(key(self.parent), stored);
        state.commit(txn, durability).await
    }

    async fn start(&self) -> Result<Option<(Url, StoredExport)>> {
        let started = Utc::now().timestamp();
        let reply = self.endpoint.send(self.call.clone(), |status| status == StatusCode::SEE_OTHER).await?;
        if self.parent.is_some() && matches!(reply.status().as_u16(), 404 | 410) {
            return Ok(None);
        }
        let answer = self.read(reply, self.first).await.map_err(|error| error.at("cannot start the export"))?;
        if answer.reports_error {
            let said = self.endpoint.excerpt(answer.json.as_bytes());
            return Err(Error::outage(format!(
                "cannot start the export: {} reports an error: {said}",
                shown(&answer.url)
            )));
        }
        let expressions = Arc::clone(&self.exporter.expressions);
        let url = blocking::run(move || {
            let status = &expressions.status;
            let target = status.as_text(answer.value(status)?)?.ok_or_else(|| status.gave("no URL"))?;
            link(&answer.url, &target)
        })
        .await?;
        let (request, from) = (PageRequest { url, body: None }, self.watermark.map(str::to_owned));
        let status = WaitingPage::new(&request, self.first, 0, from, started);
        let stored = StoredExport { status, request: self.exporter.request, ready_at: None };
        self.store(&stored, Durability::Synced).await?;
        Ok(Some((request.url, stored)))
    }

    async fn ask(&self, url: &Url, started: DateTime<Utc>) -> Result<Status> {
        let call = Call::new(Method::GET, url.clone());
        let reply = self.endpoint.send(call, |status| status == StatusCode::SEE_OTHER).await?;
        if matches!(reply.status().as_u16(), 404 | 410) {
            return Ok(Status::Expired(self.endpoint.refusal(reply).await));
        }
        let (redactor, headers) = (self.endpoint.redactor_for(&reply), reply.headers().clone());
        let answer = self.read(reply, &PageRequest { url: url.clone(), body: None }).await?;
        let expressions = Arc::clone(&self.exporter.expressions);
        blocking::run(move || {
            let any_holds = |test: &Expression| answer.values(test).map(|values| values.iter().any(is_true));
            if expressions.failed.as_ref().map_or(Ok(answer.reports_error), any_holds)? {
                let said = redactor.excerpt(without_urls(&answer.json).as_bytes());
                return Ok(Status::Failed(Error::outage(format!("{} says {said}", shown(&answer.url)))));
            }
            let parts = answer.values(&expressions.ready)?;
            if parts.is_empty() || !parts.iter().all(is_true) {
                return Ok(Status::Running);
            }
            let update = expressions.update.as_ref().map(|update| update.as_text(answer.value(update)?));
            let watermark = update.transpose()?.flatten();
            let downloads = answer.downloads(&expressions.download)?;
            if !expressions.decides_paging {
                answer.check_names_all(&downloads, &headers)?;
            }
            Ok(Status::Ready(Ready { downloads, watermark, started }))
        })
        .await
    }

    async fn read(&self, mut reply: Reply, request: &PageRequest) -> Result<Answer> {
        let is_redirect = reply.status() == StatusCode::SEE_OTHER;
        if !reply.status().is_success() && !is_redirect {
            return Err(self.endpoint.refusal(reply).await);
        }
        let (url, mut body) = (reply.url().clone(), Vec::new());
        while let Some(chunk) = reply.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > ANSWER_BYTES {
                return Err(Error::needs_person(format!("the reply of {} passes 16 MiB", shown(&url)))
                    .with_help("`url` and `export.status` must tell of the export, and `export.download` give it"));
            }
        }
        if matches!(web_page(&reply, &body), Some(WebPage::SignIn)) {
            return Err(self.endpoint.signed_out(&reply).await);
        }
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let json = match serde_json::from_slice(body) {
            Ok(json) => json,
            // Its headers say all there is.
            Err(_) if is_redirect || reply.status() == StatusCode::ACCEPTED || body.trim_ascii().is_empty() => {
                Value::Null
            }
            Err(_) => {
                return Err(Error::outage(format!("the reply of {} is not JSON, which `export` needs", shown(&url))));
            }
        };
        Ok(Answer {
            variables: variables(request, self.watermark, 1, reply.headers(), self.parent),
            reports_error: json.as_object().is_some_and(|fields| reports_error(fields, &[])) || has_failed_state(&json),
            json: json.to_string(),
            url,
        })
    }
}

impl StoredExport {
    fn is_too_old(&self) -> bool {
        let last = self.ready_at.map_or(self.status.since + LONGEST_WAIT_SECONDS, |time| time + REUSE_SECONDS);
        Utc::now().timestamp() > last
    }
}

impl Answer {
    fn values(&self, expression: &Expression) -> Result<Vec<Value>> {
        expression.values(&self.json, &self.variables).map_err(|error| error.with_class(Class::NeedsPerson))
    }

    fn value(&self, expression: &Expression) -> Result<Value> {
        Ok(self.values(expression)?.pop().unwrap_or_default())
    }

    fn downloads(&self, download: &Expression) -> Result<Vec<Url>> {
        let items = self.values(download)?.into_iter().flat_map(|value| match value {
            Value::Array(items) => items,
            other => vec![other],
        });
        let url = |item: Value| match item.as_str().filter(|target| !target.is_empty()) {
            Some(target) => link(&self.url, target),
            // Taking that for an empty export would move the watermark past its records.
            None => Err(download
                .gave("something that is not a URL, though the export is ready")
                .with_help("correct it; if the API names no file for an export without records, end it with `// []`")),
        };
        items.map(url).collect()
    }

    /// Fails if it is only the first page of the export's files, since the watermark would pass the others.
    fn check_names_all(&self, downloads: &[Url], headers: &HeaderMap) -> Result<()> {
        // It is then read as a page too, and its links are followed.
        if downloads.iter().any(|url| url.path() == self.url.path()) {
            return Ok(());
        }
        let outline = Outline::of_json(self.json.as_bytes()).unwrap_or_default();
        let sign = match next_link(headers).map_or_else(|| more_pages(&outline, &[], headers, false), More::At) {
            More::No => return Ok(()),
            More::At(next) if self.url.join(&next).is_ok_and(|next| downloads.contains(&next)) => return Ok(()),
            More::At(_) => "it names a next page".to_owned(),
            More::Claimed(name) | More::Cursor(name) => format!("see its `{name}`"),
        };
        let message = format!(
            "{} may list only some of the export's files ({sign}); the watermark has not moved",
            shown(&self.url)
        );
        Err(Error::needs_person(message).with_help(
            "have `export.status` ask for all of them at once; if `export.download` does lead to every record, set \
             `next_page`, which is \"null\" for files that have no pages",
        ))
    }
}

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

fn has_failed_state(answer: &Value) -> bool {
    const ENDINGS: [&str; 7] = ["failed", "failure", "error", "aborted", "cancelled", "canceled", "expired"];
    let states = ["state", "status"].into_iter().filter_map(|name| answer[name].as_str());
    states.map(str::to_lowercase).any(|state| ENDINGS.contains(&state.as_str()))
}

/// A link to a file may carry the signature that opens it.
fn without_urls(json: &str) -> String {
    let is_url = |part: &str| part.contains("://") || (part.starts_with('/') && part.contains('?'));
    json.split('"').map(|part| if is_url(part) { "…" } else { part }).collect::<Vec<_>>().join("\"")
}
