//! Kafka's messages as records, and their positions.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, SourceTable};
use tidepoll_store::Txn;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keys::with_key;
use super::offsets::{Offsets, Place, Witness};
use crate::connector::queue::payload;
use crate::connector::source::{Naming, Partition, Positions};

pub struct Decoder {
    /// Tells only the key, so that sinks go by it.
    pub key_into: Option<Arc<SourceTable>>,
    pub headers_into: Option<String>,
    pub max_record_bytes: usize,
}

impl Decoder {
    /// As JSON on one line. That of a tombstone is a delete.
    pub fn record<'m>(&self, message: &'m impl Message) -> Result<Cow<'m, str>> {
        let mut record = match (message.payload(), &self.key_into) {
            (Some(bytes), _) => payload::record(bytes, self.max_record_bytes)?,
            (None, Some(_)) if message.key().is_some() => "{}".into(),
            (None, Some(_)) => return Err(Error::bad_record("it is a tombstone without a key")),
            (None, None) => {
                return Err(Error::bad_record("it is a tombstone, which has a key and no record")
                    .with_help("set `key_into` to the field for the key, and tombstones become deletes"));
            }
        };
        if let Some(table) = &self.key_into {
            record = with_key(&record, &table.key, message.key())?.into();
        }
        if let Some(field) = &self.headers_into {
            record = payload::with_headers(&record, field, &headers(message)?)?.into();
        }
        Ok(record)
    }
}

fn headers(message: &impl Message) -> Result<String> {
    let mut values = BTreeMap::<&str, Option<String>>::new();
    let Some(headers) = message.headers() else { return Ok(String::new()) };
    for index in 0..headers.count() {
        // rdkafka has no way to read such a name but to panic.
        let header = catch_unwind(AssertUnwindSafe(|| headers.try_get(index)));
        let header = header.map_err(|_| Error::bad_record("the name of one of its headers is not UTF-8"))?;
        let Some(header) = header else { continue };
        let all = values.entry(header.key).or_default();
        *all = match (all.take(), header.value.map(payload::spell)) {
            (Some(earlier), Some(value)) => Some(format!("{earlier}, {value}")),
            (earlier, value) => earlier.or(value.map(Cow::into_owned)),
        };
    }
    Ok(Value::from_iter(values).to_string())
}

/// It is stored, so it must not change between releases.
pub fn witness(message: &impl Message) -> Witness {
    let time = message.timestamp().to_millis().unwrap_or(0).cast_unsigned();
    let bytes = message.payload().or(message.key()).unwrap_or_default();
    Witness { offset: message.offset(), hash: xxh3_64_with_seed(bytes, time) }
}

impl From<Witness> for Place {
    fn from(last: Witness) -> Self {
        Self { next: last.offset + 1, last: Some(last) }
    }
}

/// Of messages of one partition.
pub struct ChunkOffsets {
    /// Of the other partitions, where they stood when the chunk was read.
    pub others: Offsets,
    pub partition: Partition,
    pub stream: u128,
    pub messages: Vec<Witness>,
}

impl Positions for ChunkOffsets {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        let mut offsets = self.others.clone();
        offsets.places.insert(self.partition.number, self.messages[records.end - 1].into());
        offsets.store(txn);
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: self.stream, version: 0, ordinal: self.messages[index].offset.cast_unsigned() }
    }

    fn item(&self, _batch: &Batch, index: usize) -> Option<String> {
        Some(format!("{}:{}", self.partition.number, self.messages[index].offset))
    }

    fn partition(&self) -> Option<&Partition> {
        Some(&self.partition)
    }
}
