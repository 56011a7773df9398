//! What a sink's reply says of each record. A reply that does not say it is never taken for a success or a refusal.

use std::sync::Arc;

use bytes::Bytes;

use super::settings::ReplySettings;
use crate::blocking;
use crate::config::Context;
use crate::connector::body::{Body, BodyFormat};
use crate::error::{Error, Result};
use crate::format::settings::ReadFormat;
use crate::jq::{Jq, Value};
use crate::net::http::{Reply, shown};
use crate::net::redact::Redactor;

/// The most that is read of a reply, unless `max_record_size` is more.
const REPLY_BYTES: usize = 16 << 20;

pub struct ReplyReader {
    items: Option<Jq>,
    ok: Option<Jq>,
    /// Whether the body is read for a follower alone, and so may be anything.
    is_only_passed_on: bool,
    is_followed: bool,
    format: Arc<BodyFormat>,
    max_bytes: usize,
}

impl ReplyReader {
    /// `None` if nobody wants to know what the replies say.
    pub fn new(settings: Option<&ReplySettings>, context: &Context) -> Result<Option<Arc<Self>>> {
        if settings.is_none() && !context.is_followed {
            return Ok(None);
        }
        let compile = |key, text: Option<&String>| text.map(|text| Jq::compile(key, text, &[])).transpose();
        let items = compile("reply.items", settings.and_then(|settings| settings.items.as_ref()))?;
        let ok = compile("reply.ok", settings.and_then(|settings| settings.ok.as_ref()))?;
        Ok(Some(Arc::new(Self {
            is_only_passed_on: items.is_none() && ok.is_none(),
            items,
            ok,
            is_followed: context.is_followed,
            format: BodyFormat::new(ReadFormat::default(), context)?,
            max_bytes: REPLY_BYTES.max(context.max_record_bytes),
        })))
    }

    /// Whether a reply can refuse a record.
    pub fn judges(&self) -> bool {
        self.ok.is_some()
    }

    /// For each of a request's `records`, its item or why it is bad. `Err` if the reply does not tell.
    pub async fn verdicts(
        self: &Arc<Self>,
        mut reply: Reply,
        records: usize,
        redactor: Redactor,
    ) -> Result<Vec<Result<Arc<str>>>> {
        let answered = format!("{} answered {}", shown(reply.url()), reply.status().as_u16());
        let content_type = reply.header("content-type").map(str::to_owned);
        let unreadable = |error: Error| error.at(format!("{answered}, but its reply cannot be used"));
        let (reader, body) = (Arc::clone(self), self.body(&mut reply).await.map_err(unreadable)?);
        let judge = move || {
            let text = reader.format.text(Body::Memory(body), content_type.as_deref(), reader.max_bytes)?;
            reader.judge(&text.ok_or_else(|| reader.too_large())?, records, &redactor)
        };
        blocking::run(judge).await.map_err(unreadable)
    }

    async fn body(&self, reply: &mut Reply) -> Result<Bytes> {
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > self.max_bytes {
                return Err(self.too_large());
            }
        }
        Ok(body.into())
    }

    fn too_large(&self) -> Error {
        Error::needs_person(format!("it is larger than {} bytes", self.max_bytes))
            .with_help("lower `batch_size`, or raise `max_record_size`")
    }

    fn judge(&self, text: &str, records: usize, redactor: &Redactor) -> Result<Vec<Result<Arc<str>>>> {
        let quoting = |what: &str| Error::needs_person(format!("{what}: {}", redactor.excerpt(text.as_bytes())));
        let body = match (Value::parse(text.trim()), text.trim().is_empty()) {
            (Ok(body), false) => body,
            (_, true) if self.is_only_passed_on => Value::Null,
            (_, false) if self.is_only_passed_on => Value::text(text),
            (_, true) => return Err(Error::needs_person("it is empty, and `reply` needs JSON")),
            (_, false) => return Err(quoting("it is not JSON")),
        };
        let Some(items) = &self.items else {
            let verdict = self.verdict(body, redactor);
            // Each record is stored with its own copy.
            if self.is_followed && verdict.as_ref().is_ok_and(|item| item.len() * records > 4 * self.max_bytes) {
                return Err(Error::needs_person("it is too large to be kept whole for each record")
                    .with_help("set `reply.items`, or lower `batch_size`"));
            }
            return Ok(vec![verdict; records]);
        };
        let mut outputs = Vec::new();
        let collect = |output: Value| output.to_json().map(|json| outputs.push(json));
        items.each_output(body, &[], collect).map_err(|error| {
            quoting(&format!("`reply.items` failed ({}) on", redactor.excerpt(error.message().as_bytes())))
        })?;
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
        list.into_iter().map(|item| Ok(self.verdict(Value::parse(item.get())?, redactor))).collect()
    }

    fn verdict(&self, item: Value, redactor: &Redactor) -> Result<Arc<str>> {
        let json = item.to_json()?;
        let Some(ok) = &self.ok else { return Ok(json.into()) };
        let mut is_ok = None;
        let ran = ok.each_output(item, &[], |answer| {
            is_ok = Some(is_ok.unwrap_or(true) && answer.is_true());
            Ok(())
        });
        let quoted = |text: &str| redactor.excerpt(text.as_bytes());
        match ran {
            Ok(()) if is_ok == Some(true) => Ok(json.into()),
            Ok(()) => Err(Error::bad_record(format!("the reply refuses it: {}", quoted(&json)))),
            Err(error) => {
                Err(Error::bad_record(format!("`reply.ok` failed ({}) on: {}", quoted(error.message()), quoted(&json))))
            }
        }
    }
}
