//! Publishes with an idempotent producer, and answers once every in-sync replica has each message of a request.
//!
//! After any failure the producer is replaced, so that nothing which it still holds is sent late.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Raw};

use super::client::{Client, Cluster, Handle, Producer, Report, code_of, share};
use super::keys::MessageKey;
use super::topic::partition_count;
use crate::connector::message;
use crate::connector::queue::confirmed::Confirmed;
use crate::connector::queue::headers::Headers;
use crate::connector::queue::settings::QueueSink;
use crate::connector::sink::{Answer, AtLeastOnceSink, Limits, Member, Request};

const KEY_HEADER: &str = "Idempotency-Key";
/// Room for the framing of a message, and our own header.
const OWN_BYTES: usize = 160;
const BATCH_SIZE: usize = 16 * 1024;
/// Reports are taken while messages go out, so that the client's memory is used again while it is in the cache.
const HEAR_EVERY: usize = 256;
const PAUSES: Range<Duration> = Duration::from_micros(200)..Duration::from_millis(10);
/// How long a topic that a broker creates on demand may take to appear.
const CREATION_MS: &str = "3000";

pub struct Publisher {
    cluster: Arc<Cluster>,
    encoder: Encoder,
    batch_size: usize,
    producer: Mutex<Option<Arc<Handle<Producer>>>>,
    confirmed: Confirmed,
}

#[derive(Clone)]
struct Encoder {
    key: MessageKey,
    headers: Arc<Headers>,
    largest_bytes: usize,
}

/// What became of the messages of a request.
struct Published {
    /// Of those that were sent, which are the first.
    reports: Vec<Report>,
    /// Why the next could not be made.
    bad_record: Option<Error>,
}

impl Publisher {
    pub fn new(cluster: Arc<Cluster>, config: &QueueSink, context: &Context) -> Result<Self> {
        if let Some(name) = config.headers.keys().find(|name| name.eq_ignore_ascii_case(KEY_HEADER)) {
            return Err(Error::setting("headers", format!("{name:?} is reserved: tidepoll sets it")));
        }
        let template = config.message_key.as_deref().map(|text| Template::parse("message_key", text)).transpose()?;
        let largest_bytes = cluster.config.get("message.max.bytes").and_then(|text| text.parse().ok());
        let encoder = Encoder {
            key: MessageKey { template, ordering_key: None },
            headers: Arc::new(Headers::new(config)?),
            largest_bytes: largest_bytes.unwrap_or(usize::MAX),
        };
        let batch_size = if context.raw == Raw::No { BATCH_SIZE } else { 1 };
        Ok(Self { cluster, encoder, batch_size, producer: Mutex::default(), confirmed: Confirmed::default() })
    }

    async fn producer(&self) -> Result<Arc<Handle<Producer>>> {
        if let Some(producer) = self.producer.lock().take().filter(|producer| !producer.was_down()) {
            return Ok(producer);
        }
        let timeout_ms = self.cluster.timeout.as_millis().clamp(1000, i32::MAX as u128).to_string();
        let settings =
            [("message.timeout.ms", timeout_ms.as_str()), ("topic.metadata.propagation.max.ms", CREATION_MS)];
        let producer = share(self.cluster.connect(&settings)?);
        // A message would wait out its timeout for a cluster that is down.
        partition_count(&self.cluster, &producer).await?;
        Ok(producer)
    }

    /// The error for a request in which some messages have failed.
    fn failure(&self, producer: &Producer, reports: &[Report]) -> Error {
        // One failure stops the producer, and the rest are purged.
        let is_cause = |code: &Code| !matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal);
        match reports.iter().filter_map(|report| report.failure).find(is_cause).unwrap_or(Code::Fatal) {
            code @ (Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize) => {
                self.cluster.error(Class::BadRecord, code).with_help("raise the topic's max.message.bytes")
            }
            code @ Code::InvalidRecord => self
                .cluster
                .error(Class::BadRecord, code)
                .with_help("a compacted topic takes no message without a key: see `message_key`"),
            code => self.cluster.failure(producer, code),
        }
    }
}

impl Encoder {
    /// Blocks until it is known what became of each message that was sent. It sends none after a bad record.
    fn publish(&self, producer: &Producer, topic: &str, members: &[Member]) -> Published {
        let (reports, mut buffer) = (&producer.native().context().reports, Vec::new());
        let (mut sent, mut bad_record) = (0, None);
        for (index, member) in members.iter().enumerate() {
            match self.send(producer, topic, (index, member), &mut buffer) {
                Ok(Ok(())) => sent += 1,
                Ok(Err(code)) => {
                    reports.lock().push(Report { index, partition: -1, failure: Some(code) });
                    sent += 1;
                    break;
                }
                Err(error) => {
                    bad_record = Some(error);
                    break;
                }
            }
            if sent % HEAR_EVERY == 0 {
                producer.hear();
            }
        }
        // The client reports on every message, at the latest when that times out.
        let mut pause = PAUSES.start;
        loop {
            let before = reports.lock().len();
            producer.hear();
            let heard = reports.lock().len();
            if heard >= sent {
                return Published { reports: std::mem::take(&mut *reports.lock()), bad_record };
            }
            if heard == before {
                std::thread::sleep(pause);
                pause = PAUSES.end.min(pause + pause / 8);
            }
        }
    }

    /// Hands one message to the client. The outer error is a bad record, and the inner one the client's refusal.
    fn send(
        &self,
        producer: &Producer,
        topic: &str,
        (index, member): (usize, &Member),
        buffer: &mut Vec<u8>,
    ) -> Result<Result<(), Code>> {
        let batch = &member.batch;
        let (key, given) = (self.key.of(batch, member.index)?, self.headers.of(batch, member.index)?);
        let payload = match batch.as_file_part() {
            Some(part) => Some(&part.data[..]),
            None if batch.is_deletes() => None,
            None => {
                buffer.clear();
                member.record().write_json(buffer);
                Some(&buffer[..])
            }
        };
        let of_headers: usize = given.iter().map(|(name, value)| name.len() + value.len() + 10).sum();
        let size = OWN_BYTES + payload.map_or(0, <[u8]>::len) + key.as_ref().map_or(0, String::len) + of_headers;
        if size > self.largest_bytes {
            let why = format!("the message has {size} bytes, and the Kafka client takes {}", self.largest_bytes);
            return Err(Error::bad_record(why).with_help(
                "raise \"message.max.bytes\" in the sink's `properties`, and the topic's max.message.bytes",
            ));
        }
        let id = message::key_bytes(member.key);
        let own = Header { key: KEY_HEADER, value: Some(&id[..]) };
        let mut headers = OwnedHeaders::new_with_capacity(1 + given.len()).insert(own);
        for (key, value) in &given {
            headers = headers.insert(Header { key, value: Some(value) });
        }
        let mut record = BaseRecord::<str, [u8], usize>::with_opaque_to(topic, index).headers(headers);
        (record.key, record.payload) = (key.as_deref(), payload);
        Ok(enqueue(producer, record))
    }
}

fn enqueue(producer: &Producer, mut record: BaseRecord<'_, str, [u8], usize>) -> Result<(), Code> {
    loop {
        record = match producer.send(record) {
            Ok(()) => return Ok(()),
            // Only where `properties` have made its queue smaller than a request. An empty one will never have room.
            Err((error, record)) if code_of(&error) == Code::QueueFull && in_flight(producer) => record,
            Err((error, _)) => return Err(code_of(&error)),
        };
        producer.poll(PAUSES.end);
    }
}

fn in_flight(producer: &Producer) -> bool {
    rdkafka::producer::Producer::in_flight_count(producer) > 0
}

#[async_trait]
impl AtLeastOnceSink for Publisher {
    fn limits(&self) -> Limits {
        Limits { batch_size: self.batch_size, whole_batches: false, keyed: true, concurrent: false }
    }

    fn set_ordering_key(&mut self, field: &str) {
        self.encoder.key.ordering_key = Some(field.to_owned());
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let members: Arc<[Member]> = self.confirmed.rest_of(request).into_iter().cloned().collect();
        let producer = self.producer().await?;
        let (encoder, topic) = (self.encoder.clone(), Arc::clone(&self.cluster.topic));
        let (client, given) = (Arc::clone(&producer), Arc::clone(&members));
        let Published { mut reports, bad_record } =
            blocking::run(move || Ok(encoder.publish(&client, &topic, &given))).await?;
        if reports.iter().all(|report| report.failure.is_none()) {
            *self.producer.lock() = Some(producer);
            if let Some(error) = bad_record {
                self.confirmed.note(reports.iter().map(|report| members[report.index].key));
                return Err(error);
            }
            self.confirmed.forget(request);
            return Ok(Answer::Accepted);
        }
        let mut broken = HashSet::new();
        reports.sort_by_key(|report| report.index);
        let in_order = reports.iter().filter(|report| {
            broken.extend(report.failure.map(|_| report.partition));
            !broken.contains(&report.partition) && !broken.contains(&-1)
        });
        self.confirmed.note(in_order.map(|report| members[report.index].key));
        Err(self.failure(&producer, &reports))
    }

    async fn check(&self) -> Result<Vec<String>> {
        let producer = share(self.cluster.connect::<Producer>(&[("allow.auto.create.topics", "false")])?);
        let is_missing = partition_count(&self.cluster, &producer).await?.is_none();
        let topic = &self.cluster.topic;
        let warning =
            format!("the topic {topic} does not exist, so the job needs a broker that creates topics on demand");
        Ok(is_missing.then_some(warning).into_iter().collect())
    }
}
