//! What a sink's reply says of each record. A reply that does not say it is never taken for a success or a refusal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use serde_json::Value as Json;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_format::settings::ReadFormat;
use tidepoll_net::http::body::{Complaint, Outline, SentFields, WebPage, complaint, may_complain, web_page};
use tidepoll_net::http::{Endpoint, Reply, shown};
use tidepoll_net::redact::Redactor;
use tidepoll_query::jq::{Jq, Value};

use super::settings::ReplySettings;
use crate::connector::body::{Body, BodyFormat};
use crate::connector::message;
use crate::connector::sink::{Answer, Member, Request};

/// The most that is read of a reply, unless `max_record_size` is more.
const REPLY_BYTES: usize = 16 << 20;
/// How long to wait for a body that is of no use, or that may never end.
const SHORT_WAIT: Duration = Duration::from_millis(200);
const SET_REPLY: &str = "set `reply.ok`, and for a batch `reply.items`, to say which records succeeded; reply.ok = \"true\" \
                         takes every such reply for a success";

pub struct ReplyReader {
    items: Option<Jq>,
    ok: Option<Jq>,
    retry: Option<Jq>,
    /// The job has no `reply.ok`, so a reply counts unless it reports an error.
    looks_for_errors: bool,
    is_followed: bool,
    format: Arc<BodyFormat>,
    max_bytes: usize,
}

/// The texts are what the server said.
enum ReplyReading {
    Answer(Answer),
    /// The server took nothing, so the request may be sent again.
    Refused(String),
    /// It may have taken some of the request.
    PartlyRefused(String),
}

/// A request that has been answered.
struct Sent {
    members: Vec<Member>,
    body: Option<Bytes>,
    redactor: Redactor,
}

impl Sent {
    fn fields(&self) -> SentFields {
        let mut fields = SentFields::default();
        self.members.iter().for_each(|member| fields.add(&message::document(member)));
        if let Some(body) = self.body.as_ref().and_then(|body| serde_json::from_slice(body).ok()) {
            fields.add(&body);
        }
        fields
    }

    /// What the server said of `members`, without their values.
    fn quote(&self, said: &str, members: &[Member]) -> String {
        self.redactor.excerpt_without(said.as_bytes(), &message::values(members))
    }

    /// Whether the server cannot have taken a part of it.
    fn is_one_record(&self) -> bool {
        matches!(self.members.as_slice(), [only] if only.batch.as_file_part().is_none())
    }
}

impl ReplyReader {
    pub fn new(settings: Option<&ReplySettings>, context: &Context) -> Result<Arc<Self>> {
        let compile = |key, text: Option<&String>| {
            text.map(|text| Jq::compile(key, text, &[]).map(|jq| jq.in_zone(context.time_zone))).transpose()
        };
        let ok = settings.and_then(|settings| settings.ok.as_ref());
        Ok(Arc::new(Self {
            items: compile("reply.items", settings.and_then(|settings| settings.items.as_ref()))?,
            // This one holds for any reply, so it needs no JSON.
            ok: compile("reply.ok", ok.filter(|ok| ok.trim() != "true"))?,
            retry: compile("reply.retry", settings.and_then(|settings| settings.retry.as_ref()))?,
            looks_for_errors: ok.is_none(),
            is_followed: context.is_followed,
            format: BodyFormat::new(ReadFormat::default(), context)?,
            max_bytes: REPLY_BYTES.max(context.max_record_bytes),
        }))
    }

    /// Whether a reply can refuse one record and accept another.
    pub fn judges(&self) -> bool {
        self.ok.is_some() || (self.items.is_some() && (self.looks_for_errors || self.retry.is_some()))
    }

    fn needs_json(&self) -> bool {
        self.items.is_some() || self.ok.is_some() || self.retry.is_some()
    }

    fn needs_items(&self) -> bool {
        self.needs_json() || self.is_followed
    }

    /// Reads a reply with a status of success. `sent_body` is the request's. `Err` means that the server took nothing.
    pub async fn answer(
        self: &Arc<Self>,
        mut reply: Reply,
        request: &Request,
        sent_body: Option<Bytes>,
        endpoint: &Endpoint,
    ) -> Result<Answer> {
        // A job that takes 409 for success expects an error in the body.
        let is_checked = self.looks_for_errors && reply.status().is_success();
        if !is_checked && !self.needs_items() {
            reply.short_body(SHORT_WAIT).await;
            return Ok(Answer::Accepted);
        }
        let body =
            if self.needs_items() { self.whole_body(&mut reply).await } else { self.body_to_check(&mut reply).await };
        let answered = || format!("{} answered {}", shown(reply.url()), reply.status().as_u16());
        let unusable = |error: Error| {
            Answer::Unreadable(
                error
                    .at(format!("{}, but its reply cannot be used", answered()))
                    .with_public_cause("the HTTP server's reply cannot be used"),
            )
        };
        let doubtful =
            |why: &str| Answer::Unreadable(Error::needs_person(format!("{}{why}", answered())).with_help(SET_REPLY));
        let body = match body {
            Ok(body) => Bytes::from(body),
            Err(error) => return Ok(unusable(error)),
        };
        match web_page(&reply, &body) {
            Some(WebPage::SignIn) if is_checked || self.needs_json() => return Err(endpoint.signed_out(&reply).await),
            Some(WebPage::AfterRedirect) if is_checked => {
                return Ok(doubtful(" with a web page, after a redirect from `url`"));
            }
            _ => {}
        }
        if is_checked && reply.status() == StatusCode::MULTI_STATUS {
            return Ok(doubtful(", which means that it may have refused some records"));
        }
        let is_suspect = is_checked && may_complain(&body);
        if !is_suspect && !self.needs_items() {
            return Ok(Answer::Accepted);
        }
        let copy = |member: &Member| Member { batch: Arc::clone(&member.batch), index: member.index, key: member.key };
        let members = request.members.iter().map(copy).collect();
        let sent = Sent { members, body: sent_body, redactor: endpoint.redactor_for(&reply) };
        let (reader, content_type) = (Arc::clone(self), reply.header(CONTENT_TYPE).map(str::to_owned));
        match blocking::run(move || reader.read(body, content_type.as_deref(), &sent, is_suspect)).await {
            Ok(ReplyReading::Answer(answer)) => Ok(answer),
            Ok(ReplyReading::Refused(said)) => Err(Error::outage(format!("{} with an error: {said}", answered())).with_help(
                "it is sent again. To make such a record a bad one, set `reply.ok` to a test that is true only of a reply \
                 which this API gives on success",
            )),
            Ok(ReplyReading::PartlyRefused(said)) => Ok(doubtful(&format!(" with an error: {said}"))),
            Err(error) => Ok(unusable(error)),
        }
    }

    async fn whole_body(&self, reply: &mut Reply) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        self.read_to_end(reply, &mut body).await.map(|()| body)
    }

    /// Waits for the end only of a body that may hold an error, and fails only if such a body is incomplete.
    async fn body_to_check(&self, reply: &mut Reply) -> Result<Vec<u8>> {
        let kind = reply.header(CONTENT_TYPE).unwrap_or("").to_lowercase();
        let is_announced =
            ["json", "xml", "html"].iter().any(|word| kind.contains(word)) || reply.header(CONTENT_LENGTH).is_some();
        let mut body = if is_announced { Vec::new() } else { reply.short_body(SHORT_WAIT).await };
        let starts_as_json = |body: &[u8]| matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
        if !is_announced && !starts_as_json(&body) {
            return Ok(body);
        }
        let Err(error) = self.read_to_end(reply, &mut body).await else { return Ok(body) };
        let may_be_json = starts_as_json(&body) || (body.is_empty() && kind.contains("json"));
        let is_whole = serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok();
        if may_be_json && !is_whole { Err(error) } else { Ok(body) }
    }

    async fn read_to_end(&self, reply: &mut Reply, body: &mut Vec<u8>) -> Result<()> {
        while let Some(chunk) = reply.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > self.max_bytes {
                return Err(self.too_large());
            }
        }
        Ok(())
    }

    fn too_large(&self) -> Error {
        Error::needs_person(format!("it is larger than {} bytes", self.max_bytes))
            .with_help("lower `batch_size`, or raise `max_record_size`")
    }

    /// `is_suspect` says that the body may report an error. Blocks.
    fn read(&self, body: Bytes, content_type: Option<&str>, sent: &Sent, is_suspect: bool) -> Result<ReplyReading> {
        let text = match self.format.text(Body::Memory(body.clone()), content_type, self.max_bytes) {
            Ok(Some(text)) => text,
            // The names of errors can be found in any encoding that is like ASCII.
            _ if !self.needs_items() => String::from_utf8_lossy(&body).into_owned(),
            Ok(None) => return Err(self.too_large()),
            Err(error) => return Err(error),
        };
        let sent_fields = is_suspect.then(|| sent.fields());
        let complaint = sent_fields.as_ref().and_then(|fields| complaint_in(&text, fields));
        let said = || sent.quote(&text, &sent.members);
        let asks_for_retry =
            || Value::parse(text.trim()).is_ok_and(|body| matches!(holds(self.retry.as_ref(), body), Ok(true)));
        // Without `items`, `retry` speaks for the whole request.
        let complaint = complaint.filter(|_| self.items.is_some() || !asks_for_retry());
        Ok(match complaint {
            Some(Complaint::OnlyAnError) if sent.is_one_record() => ReplyReading::Refused(said()),
            Some(_) if self.items.is_none() => ReplyReading::PartlyRefused(said()),
            None if !self.needs_items() => ReplyReading::Answer(Answer::Accepted),
            _ => match self.judge(&text, sent, sent_fields.as_ref())? {
                verdicts if complaint.is_some() && verdicts.iter().all(Result::is_ok) => {
                    ReplyReading::PartlyRefused(said())
                }
                verdicts => ReplyReading::Answer(Answer::Each(verdicts)),
            },
        })
    }

    /// For each record, its item or why it is bad. With `sent_fields`, an item that reports an error is bad.
    fn judge(&self, text: &str, sent: &Sent, sent_fields: Option<&SentFields>) -> Result<Vec<Result<Arc<str>>>> {
        let (records, quoted) = (sent.members.len(), |text: &str| sent.quote(text, &sent.members));
        let quoting = |what: &str| Error::needs_person(format!("{what}: {}", quoted(text)));
        let body = match (Value::parse(text.trim()), text.trim().is_empty()) {
            (Ok(body), false) => body,
            (_, true) if !self.needs_json() => Value::Null,
            (_, false) if !self.needs_json() => Value::text(text),
            (_, true) => return Err(Error::needs_person("it is empty, and `reply` needs JSON")),
            (_, false) => return Err(quoting("it is not JSON")),
        };
        let Some(items) = &self.items else {
            let verdict = self.verdict(body, None, quoted);
            // Each record is stored with its own copy.
            if self.is_followed && verdict.as_ref().is_ok_and(|item| item.len() * records > 4 * self.max_bytes) {
                return Err(Error::needs_person("it is too large to be kept whole for each record")
                    .with_help("set `reply.items`, or lower `batch_size`"));
            }
            return Ok(vec![verdict; records]);
        };
        let mut outputs = Vec::new();
        let collect = |output: Value| output.to_json().map(|json| outputs.push(json));
        items
            .each_output(body, &[], collect)
            .map_err(|error| quoting(&format!("`reply.items` failed ({}) on", quoted(error.message()))))?;
        let list = match outputs.as_slice() {
            [list] => serde_json::from_str::<Vec<&serde_json::value::RawValue>>(list).ok(),
            _ => None,
        };
        let list = list.ok_or_else(|| {
            quoting("`reply.items` gives no single list of")
                .with_help("write `.results`, not `.results[]`, or collect the items with [ ]")
        })?;
        if list.len() != records {
            return Err(quoting(&format!("`reply.items` gives {} items for {records} records, of", list.len()))
                .with_help("it must give one item for each record, in the order of the request"));
        }
        let verdict = |(item, member): (&serde_json::value::RawValue, &Member)| {
            let quoted = |text: &str| sent.quote(text, std::slice::from_ref(member));
            Ok(self.verdict(Value::parse(item.get())?, sent_fields, quoted))
        };
        list.into_iter().zip(&sent.members).map(verdict).collect()
    }

    fn verdict(
        &self,
        item: Value,
        sent_fields: Option<&SentFields>,
        quoted: impl Fn(&str) -> String,
    ) -> Result<Arc<str>> {
        let json = item.to_json()?;
        let failed = |key: &str, error: Error| {
            Error::bad_record(format!("`reply.{key}` failed ({}) on: {}", quoted(error.message()), quoted(&json)))
        };
        let retry = holds(self.retry.as_ref(), item.clone());
        if matches!(retry, Ok(true)) {
            return Err(Error::outage(format!("the reply refuses it for now: {}", quoted(&json))));
        }
        let is_ok = match &self.ok {
            Some(ok) => holds(Some(ok), item).map_err(|error| failed("ok", error))?,
            None => sent_fields.and_then(|fields| complaint_in(&json, fields)).is_none(),
        };
        match retry {
            // A test that is written for failures may not apply to a success.
            Err(error) if !is_ok || self.ok.is_none() => Err(failed("retry", error)),
            _ if is_ok => Ok(json.into()),
            _ => Err(Error::bad_record(format!("the reply refuses it: {}", quoted(&json)))),
        }
    }
}

/// Whether there is a test, and it gives something, all of which is true.
fn holds(test: Option<&Jq>, item: Value) -> Result<bool> {
    let Some(test) = test else { return Ok(false) };
    let mut is_true = None;
    test.each_output(item, &[], |answer| {
        is_true = Some(is_true.unwrap_or(true) && answer.is_true());
        Ok(())
    })?;
    Ok(is_true == Some(true))
}

/// In a reply that is JSON, JSON Lines or XML.
fn complaint_in(text: &str, sent: &SentFields) -> Option<Complaint> {
    if text.trim_start().starts_with('<') {
        let (root, Outline { fields, .. }) = Outline::of_xml(text.as_bytes())?;
        if ["error", "errors"].iter().any(|name| root.eq_ignore_ascii_case(name)) {
            return Some(Complaint::WithResults);
        }
        // SOAP keeps its `Fault` in a `Body`.
        let content = Json::Object(fields);
        return complaint(content.get("Body").unwrap_or(&content), sent);
    }
    let documents: Vec<Json> = serde_json::Deserializer::from_str(text).into_iter().map_while(Result::ok).collect();
    match documents.as_slice() {
        [only] => complaint(only, sent),
        _ => complaint(&Json::Array(documents), sent),
    }
}
