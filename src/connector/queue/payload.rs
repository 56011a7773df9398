//! A message's bytes as a record, or as a bad record that keeps them all. It is the same for every broker.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Cell, DELETED_FIELD, json};
use tidepoll_store::Txn;

use crate::connector::source::{Read, Unreadable};

/// Starts the text that stands for bytes which are no text.
const BASE64: &str = "base64:";

/// Text as it is, and anything else in a spelling from which the bytes can be had again.
pub fn spell(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        // PostgreSQL, where a dead letter may go, takes no NUL in a text.
        Ok(text) if !text.starts_with(BASE64) && !text.contains('\0') => text.into(),
        _ => format!("{BASE64}{}", BASE64_STANDARD.encode(bytes)).into(),
    }
}

pub fn bad(queue: &Arc<str>, item: String, payload: &[u8], error: Error, progress: Txn) -> Read {
    let (origin, raw) = (Arc::clone(queue), Some(spell(payload).into_owned()));
    Read::Bad(Unreadable { origin, line: None, item, raw, error, result: None, progress })
}

/// The message as JSON on one line.
pub fn record(payload: &[u8], max_record_bytes: usize) -> Result<Cow<'_, str>> {
    if payload.len() > max_record_bytes {
        return Err(Error::bad_record(format!("it has {} bytes, more than max_record_size", payload.len())));
    }
    let text = simdutf8::basic::from_utf8(payload).map_err(|_| Error::bad_record("it is not JSON: it is not UTF-8"))?;
    // Publishers on .NET often write a byte order mark.
    let line = tidepoll_format::json_line(text.strip_prefix('\u{feff}').unwrap_or(text));
    // The scanner's advice is for a file, which can be fixed.
    line.map_err(|error| Error::bad_record(error.message()))
}

pub fn object<'a>(members: impl Iterator<Item = (&'a str, &'a Cell<'a>)>) -> String {
    let mut text = vec![b'{'];
    for (name, cell) in members {
        text.extend((text.len() > 1).then_some(b','));
        json::write_string(name, &mut text);
        text.push(b':');
        json::write_cell(cell, &mut text);
    }
    String::from_utf8_lossy(&text).into_owned() + "}"
}

/// A delete's message holds `_deleted` for readers that know nothing of the header.
pub fn key_of_delete(record: &str) -> String {
    let Some(members) = json::members(record) else { return record.to_owned() };
    object(members.iter().map(|(name, cell)| (&**name, cell)).filter(|(name, _)| *name != DELETED_FIELD))
}

/// `headers` is a JSON object, or empty.
pub fn with_headers(record: &str, field: &str, headers: &str) -> Result<String> {
    let members = json::members(record).filter(|members| members.iter().all(|(name, _)| name != field));
    let members = members.ok_or_else(|| {
        Error::bad_record(format!("`headers_into` needs an object that has no field \"{field}\" of its own"))
    })?;
    let open = record.trim_end().strip_suffix('}').unwrap_or(record);
    let (comma, headers) = (if members.is_empty() { "" } else { "," }, if headers.is_empty() { "{}" } else { headers });
    Ok(format!("{open}{comma}{}:{headers}}}", Value::from(field)))
}
