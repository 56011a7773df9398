//! An HTTP endpoint as a sink. Delivery takes a status that the job calls success, and a reply that does not deny it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode};
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Raw, Scalar};
use tidepoll_net::http::{Address, Call, Endpoint, Settings, header_name};
use tidepoll_query::jq::Jq;

use super::reply::ReplyReader;
use super::settings::{HttpSink, Statuses};
use crate::connector::message;
use crate::connector::sink::{Answer, AtLeastOnceSink, Built, Limits, Request, Sink};

pub fn build(config: &HttpSink, context: &Context) -> Result<Built> {
    let address = Address::new(Template::parse("url", config.url.expose())?)?;
    let settings = Settings {
        address: &address,
        password: config.password.as_ref(),
        headers: &config.headers,
        auth: config.auth.as_ref(),
        rate_limit: config.rate_limit.as_deref(),
        tls: &config.tls,
    };
    let endpoint = Endpoint::new(&settings, context)?;
    let mut field_headers = Vec::new();
    for (name, value) in &config.headers {
        if let Some(template) = message::header_template(value.expose().trim()) {
            field_headers.push((header_name(name)?, template));
        }
    }
    let limits = message::limits(config.batch_size, context)?;
    if limits.batch_size > 1 && (address.has_slots() || !field_headers.is_empty()) {
        return Err(Error::setting("batch_size", "a {field} in `url` or `headers` needs one record in each request")
            .with_help("remove batch_size, and raise `concurrency` for speed"));
    }
    let (method, raw) = (method(config.method.as_deref())?, context.raw != Raw::No);
    if config.body.is_some() && raw {
        return Err(Error::setting("body", "a raw file is sent as it is, so `body` has nothing to work on"));
    }
    if method == Method::GET && (config.body.is_some() || (!address.has_slots() && field_headers.is_empty())) {
        return Err(Error::setting("method", "a GET has no body, so it cannot carry the record")
            .with_help("use POST, or put each {field} in `url` and remove `body`"));
    }
    let content_type = config.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let sink = Http {
        endpoint,
        method,
        field_headers,
        limits,
        body: config
            .body
            .as_deref()
            .map(|body| Jq::compile("body", body, &[]))
            .transpose()?
            .map(|jq| jq.in_zone(context.time_zone)),
        body_is_text: content_type.is_some_and(|(_, value)| !value.expose().to_lowercase().contains("json")),
        verdicts: Verdicts::new(config, address.has_slots())?,
        replies: ReplyReader::new(config.reply.as_ref(), context)?,
        address,
    };
    Ok(Built { default_name: format!("http:{}", sink.address.path()), sink: Sink::AtLeastOnce(Box::new(sink)) })
}

fn method(name: Option<&str>) -> Result<Method> {
    let known = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::GET];
    let name = name.unwrap_or("POST");
    known.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::setting("method", format!("\"{name}\" is not a method")).with_help("use POST, PUT, PATCH, DELETE or GET")
    })
}

struct Http {
    endpoint: Endpoint,
    address: Address,
    method: Method,
    field_headers: Vec<(HeaderName, Template)>,
    limits: Limits,
    body: Option<Jq>,
    /// The job's content type is not JSON, so a string from `body` is sent without its quotes.
    body_is_text: bool,
    verdicts: Verdicts,
    replies: Arc<ReplyReader>,
}

impl Http {
    async fn call(&self, request: &Request) -> Result<Call> {
        let first = &request.members[0];
        let value = |text: String| HeaderValue::try_from(text.into_bytes()).map_err(Error::bad_record);
        let mut call =
            Call::new(self.method.clone(), self.address.fill(|name| message::field(&first.batch, first.index, name))?);
        call.headers.insert("idempotency-key", value(message::key_text(request.key))?);
        for (name, template) in &self.field_headers {
            call.private.insert(name, value(message::fill_header(template, &first.batch, first.index)?)?);
        }
        if self.method != Method::GET {
            let raw = first.batch.as_file_part().is_some();
            let kind = if raw { "application/octet-stream" } else { "application/json" };
            call.headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            call.body = Some(self.body(request).await?);
        }
        Ok(call)
    }

    async fn body(&self, request: &Request) -> Result<Bytes> {
        let records = if self.limits.batch_size == 1 { message::payload(&request.members[0]) } else { array(request) };
        let Some(jq) = self.body.clone() else { return Ok(records) };
        let outputs = blocking::run(move || jq.run(&String::from_utf8_lossy(&records), &[])).await?;
        let [body] = <[String; 1]>::try_from(outputs).map_err(|outputs| {
            Error::bad_record(format!("`body` gave {} values, and a request takes one", outputs.len()))
                .with_help("collect several with [ ], and drop records with a filter transform")
        })?;
        let text = self.body_is_text.then(|| serde_json::from_str::<String>(&body).ok()).flatten();
        Ok(text.unwrap_or(body).into())
    }
}

fn array(request: &Request) -> Bytes {
    let mut out = Vec::new();
    for member in &request.members {
        out.push(if out.is_empty() { b'[' } else { b',' });
        member.record().write_json(&mut out);
    }
    out.push(b']');
    out.into()
}

#[async_trait]
impl AtLeastOnceSink for Http {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn wait_for_rate_limit(&self) {
        self.endpoint.wait_ahead().await;
    }

    fn judges_records(&self) -> bool {
        self.replies.judges()
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let call = self.call(request).await?;
        let body = call.body.clone();
        let reply = self.endpoint.send(call, |status| self.verdicts.of(status) != Some(Class::Outage)).await?;
        let Some(class) = self.verdicts.of(reply.status()) else {
            return self.replies.answer(reply, request, body, &self.endpoint).await;
        };
        let error = self.endpoint.refusal_without(reply, &message::values(&request.members)).await;
        // A server that asks for patience does not blame the record: 409 may mean "still in progress".
        let is_outage = class == Class::Outage || error.retry_after().is_some();
        Err(if is_outage {
            error
        } else {
            Error::new(class, error.message()).with_public_cause(error.public_message())
        })
    }

    async fn check(&self) -> Result<Vec<String>> {
        self.endpoint.probe().await?;
        Ok(self.endpoint.warnings())
    }
}

/// What each status means. The narrowest range that holds it decides, and the job's own come before the defaults.
struct Verdicts(Vec<(RangeInclusive<u16>, Option<Class>)>);

impl Verdicts {
    fn new(config: &HttpSink, url_has_field: bool) -> Result<Self> {
        let success = config.success_status.as_ref().map(|list| ranges("success_status", list)).transpose()?;
        let bad = config.bad_record_status.as_ref().map(|list| ranges("bad_record_status", list)).transpose()?;
        if success.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::setting("success_status", "with an empty list, no request could succeed"));
        }
        let tagged = |ranges: &Option<Vec<RangeInclusive<u16>>>, verdict| {
            ranges.iter().flatten().map(|range| (range.clone(), verdict)).collect::<Vec<_>>()
        };
        let mut rules = tagged(&success, None);
        for (range, verdict) in tagged(&bad, Some(Class::BadRecord)) {
            if success.iter().flatten().any(|other| *other == range) {
                return Err(Error::setting("bad_record_status", format!("{} is in success_status too", range.start())));
            }
            rules.push((range, verdict));
        }
        rules.sort_by_key(|(range, _)| range.len());
        if success.is_none() {
            rules.push((200..=299, None));
        }
        if bad.is_none() {
            let blamed = [400, 409, 410, 413, 422].into_iter().chain(url_has_field.then_some(404));
            rules.extend(blamed.map(|status| (status..=status, Some(Class::BadRecord))));
        }
        Ok(Self(rules))
    }

    /// `None` is success.
    fn of(&self, status: StatusCode) -> Option<Class> {
        let rule = self.0.iter().find(|(range, _)| range.contains(&status.as_u16()));
        rule.map_or(Some(Class::Outage), |(_, verdict)| *verdict)
    }
}

fn ranges(key: &str, statuses: &Statuses) -> Result<Vec<RangeInclusive<u16>>> {
    let range = |Scalar(text): &Scalar| {
        let class = text.to_lowercase().strip_suffix("xx").map(|digit| format!("{digit}00-{digit}99"));
        let span = class.as_ref().unwrap_or(text);
        let (low, high) = span.split_once('-').unwrap_or((span, span));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low @ 200..=599), Ok(high @ 200..=599)) if low <= high => Ok(low..=high),
            _ => Err(Error::setting(key, format!("\"{text}\" is not a status"))
                .with_help("write a status such as 409, a class such as \"2xx\", or a range such as \"200-204\"")),
        }
    };
    match statuses {
        Statuses::Many(list) => list.iter().map(range).collect(),
        Statuses::One(one) => Ok(vec![range(one)?]),
    }
}

#[cfg(test)]
#[path = "tests/sink.rs"]
mod tests;
