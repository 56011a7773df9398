//! Rows from an HTTP API. Only a 404 means that there is no row; any other failure is the key's or an outage.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use serde_json::Value;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Secret};
use tidepoll_format::settings::ReadFormat;
use tidepoll_net::http::body::{WebPage, reports_error, web_page};
use tidepoll_net::http::{Address, Call, Endpoint, Reply, Settings, shown};
use tidepoll_query::jq::Jq;
use tokio::time::Instant;
use url::Url;

use super::cache::{Cache, Row};
use super::pages::Pages;
use super::settings::Lookup;
use crate::connector::body::{Body, BodyFormat};
use crate::stage::Meta;
use crate::stage::output::FULL_BYTES;

const DEFAULT_CONCURRENCY: usize = 8;
const MAX_CONCURRENCY: usize = 256;
/// After this long the records that have their rows go on, so that a slow API holds back neither them nor a stop.
const PASS_ON_AFTER: Duration = Duration::from_secs(1);

/// By key.
pub type Answers = HashMap<String, Result<Option<Row>>>;

pub fn is_http(url: &Secret) -> bool {
    let scheme = url.expose().trim().split_once(':').unwrap_or_default().0;
    ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
}

pub struct HttpRows {
    client: Arc<RowClient>,
    concurrency: usize,
    cache: Cache,
    /// The keys without a row, kept for the rest of a batch that was passed on in part.
    missing: HashSet<String>,
}

impl HttpRows {
    pub fn new(url: &Secret, config: &Lookup, cache: Cache, context: &Context) -> Result<Self> {
        let address = Address::new(Template::parse_with("url", url.expose(), &["key"])?)?;
        if !address.has_slots() {
            return Err(Error::setting("url", "the url does not use {key}")
                .with_help("write it as \"https://api.example.com/customers/{key}\""));
        }
        let concurrency = config.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
        if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
            return Err(Error::setting("concurrency", format!("concurrency must be from 1 to {MAX_CONCURRENCY}")));
        }
        let settings = Settings {
            address: &address,
            password: config.password.as_ref(),
            headers: &config.headers,
            auth: config.auth.as_ref(),
            rate_limit: config.rate_limit.as_deref(),
            tls: &config.tls,
        };
        let compile = |key: &str, text: &str, variables: &[&str]| {
            Jq::compile(key, text, variables).map(|jq| jq.in_zone(context.time_zone))
        };
        let client = RowClient {
            endpoint: Endpoint::new(&settings, context)?,
            address,
            format: BodyFormat::new(
                ReadFormat { encoding: config.encoding.clone(), ..ReadFormat::default() },
                context,
            )?,
            ok: config.ok.as_deref().map(|ok| compile("ok", ok, &[])).transpose()?,
            next_page: config.next_page.as_deref().map(|jq| compile("next_page", jq, &["url", "page"])).transpose()?,
            max_bytes: context.max_record_bytes,
        };
        Ok(Self { client: Arc::new(client), concurrency, cache, missing: HashSet::new() })
    }

    /// `keys` has each record's. Also gives the record before which it stopped, if it did.
    pub async fn rows(&mut self, keys: Vec<Option<String>>, meta: &dyn Meta) -> Result<(Answers, Option<usize>)> {
        let (client, mut missing) = (Arc::clone(&self.client), std::mem::take(&mut self.missing));
        let (mut answers, mut requests) = (Answers::new(), FuturesUnordered::new());
        let (began, mut bytes, mut stopped_at) = (Instant::now(), 0, None);
        for (index, key) in keys.into_iter().enumerate() {
            if (bytes >= FULL_BYTES || began.elapsed() >= PASS_ON_AFTER) && meta.starts_record(index) {
                stopped_at = Some(index);
                break;
            }
            let Some(key) = key.filter(|key| !answers.contains_key(key)) else { continue };
            let row = self.cache.get(&key);
            bytes += row.as_ref().map_or(0, |row| row.len());
            if row.is_none() && !missing.contains(&key) {
                let (client, key) = (Arc::clone(&client), key.clone());
                requests.push(async move { (client.row(&key).await, key) });
            }
            answers.insert(key, Ok(row));
            if requests.len() == self.concurrency
                && let Some((answer, key)) = requests.next().await
            {
                bytes += self.note(key, answer, &mut answers, &mut missing)?;
            }
        }
        while let Some((answer, key)) = requests.next().await {
            self.note(key, answer, &mut answers, &mut missing)?;
        }
        if stopped_at.is_some() {
            self.missing = missing;
        }
        Ok((answers, stopped_at))
    }

    /// Gives the row's size.
    fn note(
        &mut self,
        key: String,
        answer: Result<Option<Row>>,
        answers: &mut Answers,
        missing: &mut HashSet<String>,
    ) -> Result<usize> {
        let bytes = match &answer {
            Ok(Some(row)) => self.cache.insert(&key, Arc::clone(row)).len(),
            Ok(None) => {
                missing.insert(key.clone());
                0
            }
            Err(error) if error.class() == Class::BadRecord => 0,
            Err(error) => return Err(error.clone().at("lookup")),
        };
        answers.insert(key, answer);
        Ok(bytes)
    }

    pub async fn check(&self) -> Result<Vec<String>> {
        self.client.endpoint.probe().await.map(|()| self.client.endpoint.warnings())
    }
}

struct RowClient {
    endpoint: Endpoint,
    address: Address,
    format: Arc<BodyFormat>,
    ok: Option<Jq>,
    next_page: Option<Jq>,
    max_bytes: usize,
}

impl RowClient {
    async fn row(self: Arc<Self>, key: &str) -> Result<Option<Row>> {
        let (mut url, mut pages, mut bytes) = (self.address.fill(|_| Ok(key.to_owned()))?, Pages::default(), 0);
        loop {
            let Some((reply, body)) = self.fetch(url, pages.is_empty(), self.max_bytes - bytes).await? else {
                return Ok(None);
            };
            bytes += body.len();
            let (client, base, headers) = (Arc::clone(&self), reply.url().clone(), reply.headers().clone());
            let content_type = reply.header(CONTENT_TYPE).map(str::to_owned);
            let read = blocking::run(move || {
                let page = client.read(Body::Memory(body.into()), content_type.as_deref());
                let next = page.and_then(|page| pages.add(page, &base, &headers, client.next_page.as_ref()));
                Ok((next.map_err(|error| error.at(format!("cannot read the reply of {}", shown(&base))))?, pages))
            });
            match read.await? {
                (Some(next), so_far) => (url, pages) = (next, so_far),
                (None, all) => return Ok(Some(all.into_row())),
            }
        }
    }

    /// The reply and its body, or `None` if there is no row. Only the first page can say that, or blame the key.
    async fn fetch(&self, url: Url, is_first: bool, max_bytes: usize) -> Result<Option<(Reply, Vec<u8>)>> {
        let mut call = Call::new(Method::GET, url);
        call.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let mut reply = self.endpoint.send(call, |_| false).await?;
        match reply.status().as_u16() {
            200..=299 => {}
            404 if is_first => {
                // Reading to its end frees the connection.
                let body = reply.short_body(Duration::from_secs(1)).await;
                let is_sign_in = reply.redirected_from().is_some() && web_page(&reply, &body) == Some(WebPage::SignIn);
                return if is_sign_in { Err(self.endpoint.signed_out(&reply).await) } else { Ok(None) };
            }
            status => {
                let error = self.endpoint.refusal(reply).await;
                let blames_key = is_first && matches!(status, 400 | 410 | 414 | 422) && error.retry_after().is_none();
                return Err(if blames_key { error.with_class(Class::BadRecord) } else { error });
            }
        }
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await? {
            if body.len() + chunk.len() > max_bytes {
                return Err(self.too_large());
            }
            body.extend_from_slice(&chunk);
        }
        if web_page(&reply, &body) == Some(WebPage::SignIn) {
            return Err(self.endpoint.signed_out(&reply).await);
        }
        Ok(Some((reply, body)))
    }

    /// Blocks.
    fn read(&self, body: Body, content_type: Option<&str>) -> Result<Value> {
        let outage = |error: Error| error.with_class(Class::Outage);
        let text =
            self.format.text(body, content_type, self.max_bytes).map_err(outage)?.ok_or_else(|| self.too_large())?;
        let refused = |why: &str| Error::outage(format!("{why}: {}", self.endpoint.excerpt(text.as_bytes())));
        let row = serde_json::from_str::<Value>(&text).map_err(|_| refused("it is not JSON"))?;
        match &self.ok {
            Some(ok)
                if ok.run(&row.to_string(), &[]).map_err(outage)?.last().is_none_or(|verdict| verdict != "true") =>
            {
                Err(refused("`ok` is not true of it"))
            }
            None if row.as_object().is_some_and(|fields| reports_error(fields, &[])) => {
                Err(refused("it reports an error").with_help("if such a reply is a row, set `ok`"))
            }
            _ => Ok(row),
        }
    }

    fn too_large(&self) -> Error {
        Error::bad_record(format!("the row that was looked up passes {} bytes", self.max_bytes))
            .with_help("raise max_record_size")
    }
}
