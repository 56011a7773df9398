//! Publishes to JetStream without waiting for each message, and still in order.
//!
//! Each message but the first of a run tells the server to store it only right after the one before. If
//! one is refused or lost, so are all after it, and none can overtake. Its ID lets the server drop a repeat.

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::{Client, HeaderMap, header, jetstream};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};
use tidepoll_net::nats::Broker;

use crate::connector::message;
use crate::connector::queue::headers::Headers;
use crate::connector::queue::settings::DELETED_HEADER;
use crate::connector::sink::{Answer, AtLeastOnceSink, Limits, Member, Request};

/// Room for the protocol's first line and our own two headers.
const OWN_HEADER_BYTES: usize = 128;

pub struct Publisher {
    broker: Broker,
    headers: Headers,
    batch_size: usize,
    /// The stream's limit on a message, once the stream is known to exist.
    largest_bytes: Mutex<Option<usize>>,
}

struct Message {
    id: String,
    headers: HeaderMap,
    payload: Bytes,
}

impl Publisher {
    pub fn new(broker: Broker, headers: Headers, context: &Context) -> Self {
        let batch_size = if context.raw == Raw::No { 512 } else { 1 };
        Self { broker, headers, batch_size, largest_bytes: Mutex::default() }
    }

    fn message(&self, member: &Member, largest_bytes: usize) -> Result<Message> {
        let (id, payload) = (message::key_text(member.key), message::payload(member));
        let (mut headers, mut size) = (HeaderMap::new(), OWN_HEADER_BYTES + payload.len());
        for (name, value) in self.headers.of(&member.batch, member.index)? {
            size += name.len() + value.len() + ": \r\n".len();
            headers.insert(name, value);
        }
        if member.batch.is_deletes() {
            size += DELETED_HEADER.len() + ": true\r\n".len();
            headers.insert(DELETED_HEADER, "true");
        }
        if size > largest_bytes {
            return Err(Error::bad_record(format!(
                "the message has {size} bytes, and JetStream takes {largest_bytes}"
            ))
            .with_help("raise the server's max_payload, or the stream's max_msg_size"));
        }
        headers.insert(header::NATS_MESSAGE_ID, id.as_str());
        Ok(Message { id, headers, payload })
    }

    async fn publish_all(&self, request: &Request) -> Result<()> {
        let known = *self.largest_bytes.lock();
        let largest_bytes = match known {
            Some(bytes) => bytes,
            None => usize::try_from(self.broker.stream().await?.config.max_msg_size).unwrap_or(usize::MAX),
        };
        *self.largest_bytes.lock() = Some(largest_bytes);
        let client = self.broker.client().await?;
        let message = |member| self.message(member, largest_bytes.min(client.max_payload()));
        let messages: Vec<Message> = request.members.iter().map(message).collect::<Result<_>>()?;
        let (mut rest, mut run) = (messages.as_slice(), messages.len());
        while !rest.is_empty() {
            let stored = self.publish_run(&client, &rest[..run.min(rest.len())]).await?;
            // Where other publishers keep cutting in, long runs are mostly wasted.
            (rest, run) = (&rest[stored..], stored * 2);
        }
        Ok(())
    }

    /// How many were stored before another publisher's message came between: at least one.
    async fn publish_run(&self, client: &Client, run: &[Message]) -> Result<usize> {
        let mut context = jetstream::new(client.clone());
        context.set_timeout(self.broker.idle_timeout);
        let mut answers = Vec::with_capacity(run.len());
        for (index, message) in run.iter().enumerate() {
            let mut headers = message.headers.clone();
            if let Some(before) = run[..index].last() {
                headers.insert(header::NATS_EXPECTED_LAST_MESSAGE_ID, before.id.as_str());
            }
            let sent = context.publish_with_headers(self.broker.queue.clone(), headers, message.payload.clone());
            answers.push(self.broker.hear(client, sent).await?.map_err(|error| self.broker.outage(error))?);
        }
        let mut stored = None;
        for (index, answer) in answers.into_iter().enumerate() {
            match self.broker.hear(client, answer.into_future()).await? {
                Ok(_) => {}
                Err(error) if error.kind() == PublishErrorKind::WrongLastMessageId && index > 0 => {
                    stored.get_or_insert(index);
                }
                Err(error) => return Err(self.broker.outage(error)),
            }
        }
        Ok(stored.unwrap_or(run.len()))
    }
}

#[async_trait]
impl AtLeastOnceSink for Publisher {
    fn limits(&self) -> Limits {
        Limits { batch_size: self.batch_size, whole_batches: false, keyed: true, concurrent: false }
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        // The stream may have been deleted, or its limits changed.
        self.publish_all(request).await.inspect_err(|_| *self.largest_bytes.lock() = None).map(|()| Answer::Accepted)
    }

    async fn check(&self) -> Result<Vec<String>> {
        self.broker.warnings().await
    }
}
