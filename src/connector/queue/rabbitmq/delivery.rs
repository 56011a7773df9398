//! One message as the server delivered it.

use std::collections::BTreeMap;

use amqprs::channel::ConsumerMessage;
use amqprs::{FieldTable, FieldValue};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidepoll_base::error::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::connector::queue::payload;
use crate::connector::queue::settings::DELETED_HEADER;

/// A quorum queue counts in these how often it has given the message out.
const COUNT_HEADERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];
const STREAM_HEADER: &str = "x-stream-offset";

#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    pub body: Bytes,
    /// As a JSON object. Empty unless the job wants them.
    pub headers: String,
    pub is_delete: bool,
    pub identity: Identity,
}

/// What a message is known by when it comes again.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Of its ID, routing key, headers and body.
    pub hash: [u64; 2],
    /// Without one, another message may look the same.
    pub has_id: bool,
}

pub struct Delivery {
    pub tag: u64,
    pub is_repeat: bool,
    /// How often it has gone back to a quorum queue.
    pub returns: u64,
    pub is_from_stream: bool,
    pub message: Message,
}

impl Delivery {
    pub fn new(given: ConsumerMessage, wants_headers: bool) -> Option<Self> {
        let (deliver, properties, body) = (given.deliver?, given.basic_properties?, given.content?);
        let mut headers = properties.headers().map(fields).unwrap_or_default();
        let returns = COUNT_HEADERS.iter().filter_map(|name| headers.remove(*name)?.as_u64()).max().unwrap_or(0);
        let (is_from_stream, is_delete) =
            (headers.contains_key(STREAM_HEADER), headers.remove(DELETED_HEADER).is_some());
        let mut headers = if headers.is_empty() { String::new() } else { Value::from_iter(headers).to_string() };
        let id = properties.message_id().map_or("", String::as_str);
        let hash = xxh3_128_with_seed(&body, xxh3_64([id, deliver.routing_key(), &headers].join("\0").as_bytes()));
        if !wants_headers {
            headers = String::new();
        }
        let identity = Identity { hash: [(hash >> 64) as u64, hash as u64], has_id: !id.is_empty() };
        let message = Message { body: body.into(), headers, is_delete, identity };
        Some(Self { tag: deliver.delivery_tag(), is_repeat: deliver.redelivered(), returns, is_from_stream, message })
    }
}

impl Message {
    /// As JSON on one line.
    pub fn record(&self, headers_into: Option<&str>, max_record_bytes: usize) -> Result<String> {
        let record = payload::record(&self.body, max_record_bytes)?;
        let record = if self.is_delete { payload::key_of_delete(&record) } else { record.into_owned() };
        match headers_into {
            Some(field) => payload::with_headers(&record, field, &self.headers),
            None => Ok(record),
        }
    }
}

/// By name, so that a message spells them the same way each time.
fn fields(table: &FieldTable) -> BTreeMap<String, Value> {
    table.as_ref().iter().map(|(name, value)| (name.to_string(), json(value))).collect()
}

fn json(value: &FieldValue) -> Value {
    match value {
        FieldValue::t(flag) => (*flag).into(),
        FieldValue::b(number) => (*number).into(),
        FieldValue::B(number) => (*number).into(),
        FieldValue::s(number) => (*number).into(),
        FieldValue::u(number) => (*number).into(),
        FieldValue::I(number) => (*number).into(),
        FieldValue::i(number) => (*number).into(),
        FieldValue::l(number) => (*number).into(),
        FieldValue::T(seconds) => (*seconds).into(),
        FieldValue::f(number) => (*number).into(),
        FieldValue::d(number) => (*number).into(),
        FieldValue::D(decimal) => {
            // It shows its scale and its digits only to serde.
            let parts = serde_json::to_value(decimal).unwrap_or_default();
            format!("{}e-{}", parts[1], parts[0]).parse().unwrap_or(parts)
        }
        FieldValue::S(text) => payload::spell(text.as_ref().as_bytes()).into(),
        FieldValue::x(bytes) => payload::spell(&Vec::<u8>::from(bytes.clone())).into(),
        FieldValue::A(items) => Vec::<FieldValue>::from(items.clone()).iter().map(json).collect(),
        FieldValue::F(table) => Value::from_iter(fields(table)),
        FieldValue::V => Value::Null,
    }
}
