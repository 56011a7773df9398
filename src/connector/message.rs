//! What the sinks that send messages share: a record's fields in URLs and headers, its bytes, and its key.

use bytes::Bytes;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Raw};
use tidepoll_record::Batch;

use super::sink::{Limits, Member};

const LARGEST_BATCH: usize = 1_000_000;

/// The limits of a sink that sends `batch_size` records at a time, under an idempotency key.
pub fn limits(batch_size: Option<usize>, context: &Context) -> Result<Limits> {
    let batch_size = batch_size.unwrap_or(1);
    if !(1..=LARGEST_BATCH).contains(&batch_size) {
        return Err(Error::setting("batch_size", format!("batch_size must be from 1 to {LARGEST_BATCH}")));
    }
    if batch_size > 1 && context.raw != Raw::No {
        return Err(Error::setting("batch_size", "raw files are sent one at a time").with_help("remove batch_size"));
    }
    Ok(Limits { batch_size, whole_batches: batch_size > 1, keyed: true, concurrent: true })
}

/// An idempotency key in the shape of a UUID, which some servers insist on.
pub fn key_text(key: u128) -> String {
    key_bytes(key).into_iter().map(char::from).collect()
}

pub fn key_bytes(key: u128) -> [u8; 36] {
    // RFC 9562: version 8, "custom", and its variant.
    let key = (key & !(0xf << 76) & !(0x3 << 62)) | (0x8 << 76) | (0x2 << 62);
    let (mut text, mut rest) = ([b'-'; 36], key);
    for at in (0..text.len()).rev().filter(|at| !matches!(at, 8 | 13 | 18 | 23)) {
        (text[at], rest) = (b"0123456789abcdef"[(rest & 0xf) as usize], rest >> 4);
    }
    text
}

/// The record as JSON, or a `raw` file's bytes.
pub fn payload(member: &Member) -> Bytes {
    member.batch.as_file_part().map_or_else(|| member.record().to_json().into(), |part| part.data.clone())
}

/// The record as a JSON value. Null for a `raw` file.
pub fn document(member: &Member) -> Value {
    let json = member.batch.as_file_part().is_none().then(|| member.record().to_json());
    json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

/// The texts and numbers in these records, also as JSON spells them, so that a message can leave them out.
pub fn values(members: &[Member]) -> Vec<String> {
    let (mut values, mut unread) = (Vec::new(), members.iter().map(document).collect::<Vec<_>>());
    while let Some(value) = unread.pop() {
        match value {
            Value::Array(items) => unread.extend(items),
            Value::Object(fields) => unread.extend(fields.into_values()),
            Value::Number(number) => values.push(number.to_string()),
            Value::String(text) => {
                let quoted = Value::from(text.as_str()).to_string();
                values.extend((quoted.len() > text.len() + 2).then(|| quoted[1..quoted.len() - 1].to_owned()));
                values.push(text);
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
    values
}

/// The text of a field for a `{slot}`. A `raw` file has the fields `path` and `name`.
pub fn field(batch: &Batch, index: usize, name: &str) -> Result<String> {
    let value = match batch.as_file_part().map(|part| String::from_utf8_lossy(&part.path)) {
        Some(path) if name == "path" => Some(path.into_owned()),
        Some(path) if name == "name" => path.rsplit('/').next().map(str::to_owned),
        Some(_) => None,
        None => batch.record(index).field(name).and_then(|cell| cell.as_text().map(str::to_owned)),
    };
    value.ok_or_else(|| {
        let error = Error::bad_record(format!("the record has no value for {{{name}}}"));
        let help = "it is a delete, which may have only the fields of its source's key: name no other in the sink";
        if batch.is_deletes() { error.with_help(help) } else { error }
    })
}

/// A header's value as a template, if it holds a `{field}`. Any other braces, as in JSON or a password, are text.
pub fn header_template(value: &str) -> Option<Template> {
    let is_field = |slot: &str| slot.chars().all(|c| c.is_alphanumeric() || "_-. $@".contains(c));
    let template = Template::parse("headers", value).ok()?;
    (template.slots().next().is_some() && template.slots().all(is_field)).then_some(template)
}

/// Control characters in a field are percent-encoded, so that it cannot start another header.
pub fn fill_header(template: &Template, batch: &Batch, index: usize) -> Result<String> {
    let escape = |c: char| match c.is_ascii_control() {
        true => utf8_percent_encode(&c.to_string(), CONTROLS).to_string(),
        false => c.to_string(),
    };
    template.fill(|name| Ok(field(batch, index, name)?.chars().map(escape).collect()))
}

#[cfg(test)]
pub mod testing {
    use std::sync::Arc;

    use tidepoll_record::DocumentBuilder;

    use crate::connector::sink::{Member, Request};

    /// A request of these JSON documents, whose keys count from `key`.
    pub fn request(documents: &[&str], key: u128) -> Request {
        let mut builder = DocumentBuilder::default();
        documents.iter().for_each(|document| builder.push(document));
        let batch = Arc::new(builder.finish());
        let member = |index| Member { batch: Arc::clone(&batch), index, key: key + index as u128 };
        Request { members: (0..documents.len()).map(member).collect(), key }
    }
}

#[cfg(test)]
#[path = "tests/message.rs"]
mod tests;
