//! Publishes persistent messages without waiting for each, and answers once the server has confirmed them all.
//!
//! Each is `mandatory`: the server would otherwise confirm one that no queue takes, and drop it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use amqprs::channel::{BasicPublishArguments, ConfirmSelectArguments};
use amqprs::{BasicProperties, FieldName, FieldTable, FieldValue};
use async_trait::async_trait;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::template::Template;
use tidepoll_config::{Context, Raw};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::link::{Event, Link, NAME_BYTES, Server, is_name};
use crate::connector::message;
use crate::connector::queue::confirmed::Confirmed;
use crate::connector::queue::headers::Headers;
use crate::connector::queue::settings::{DELETED_HEADER, QueueSink};
use crate::connector::sink::{Answer, AtLeastOnceSink, Limits, Member, Request};

const BATCH_SIZE: usize = 2048;
/// A larger message goes alone. The server refuses one that is too large by closing the channel, which leaves those around it in doubt.
const ALONE_BYTES: usize = 1 << 20;
/// A message's properties must fit in one frame, of 128 KiB by default.
const HEADER_BYTES: usize = 64 * 1024;
const LOOK_EVERY: Duration = Duration::from_millis(100);

enum Target {
    Queue(String),
    Exchange { name: String, routing_key: Template, key_text: String },
}

pub struct Publisher {
    server: Arc<Server>,
    target: Target,
    headers: Headers,
    batch_size: usize,
    /// With how many messages it has published.
    link: Mutex<Option<(Link, u64)>>,
    confirmed: Confirmed,
}

struct Message {
    id: String,
    properties: BasicProperties,
    payload: Vec<u8>,
    arguments: BasicPublishArguments,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unknown,
    Taken,
    Refused,
    Returned,
}

impl Target {
    fn new(config: &QueueSink) -> Result<Self> {
        match (&config.queue, &config.exchange, &config.routing_key) {
            (Some(queue), None, None) => Ok(Self::Queue(queue.clone())),
            (None, Some(name), key) if is_name(name) => {
                let key_text = key.clone().unwrap_or_default();
                let routing_key = Template::parse("routing_key", &key_text)?;
                Ok(Self::Exchange { name: name.clone(), routing_key, key_text })
            }
            (None, Some(_), _) => Err(Error::setting("exchange", "an exchange's name is from 1 to 255 bytes")
                .with_help("for the default exchange, set `queue`")),
            (Some(_), Some(_), _) => {
                Err(Error::setting("exchange", "`exchange` takes the place of `queue`").with_help("remove one of them"))
            }
            (_, None, Some(_)) => Err(Error::setting("routing_key", "`routing_key` needs an `exchange`")),
            (None, None, None) => Err(Error::invalid("a RabbitMQ sink needs a `queue` or an `exchange`")),
        }
    }
}

impl Publisher {
    pub fn new(config: &QueueSink, context: &Context) -> Result<Self> {
        if config.headers.keys().any(|name| name.len() > NAME_BYTES) {
            return Err(Error::setting("headers", format!("a header's name is at most {NAME_BYTES} bytes")));
        }
        let target = Target::new(config)?;
        let subject = match &target {
            Target::Queue(queue) => format!("queue \"{queue}\""),
            Target::Exchange { name, .. } => format!("exchange \"{name}\""),
        };
        let (server, headers) = (Server::new(subject, config.connection()?, context)?, Headers::new(config)?);
        let batch_size = if context.raw == Raw::No { BATCH_SIZE } else { 1 };
        Ok(Self { server, target, headers, batch_size, link: Mutex::default(), confirmed: Confirmed::default() })
    }

    pub fn default_name(&self) -> String {
        match &self.target {
            Target::Queue(queue) => format!("rabbitmq:{queue}"),
            Target::Exchange { name, key_text, .. } => format!("rabbitmq:{name}/{key_text}"),
        }
    }

    async fn connect(&self) -> Result<Link> {
        let link = match &self.target {
            Target::Queue(queue) => self.server.connect_to_queue(queue, true).await?.map(|(link, _)| link),
            Target::Exchange { .. } => Some(self.server.connect().await?),
        };
        let link = link.ok_or_else(|| self.server.error(Class::Outage, "the queue could not be declared"))?;
        link.call(|channel| async move { channel.confirm_select(ConfirmSelectArguments::new(false)).await }).await?;
        Ok(link)
    }

    fn message(&self, member: &Member) -> Result<Message> {
        let (batch, id) = (&member.batch, message::key_text(member.key));
        let mut arguments = match &self.target {
            Target::Queue(queue) => BasicPublishArguments::new("", queue),
            Target::Exchange { name, routing_key, .. } => {
                BasicPublishArguments::new(name, &routing_key.fill(|slot| message::field(batch, member.index, slot))?)
            }
        };
        arguments.mandatory = true;
        if arguments.routing_key.len() > NAME_BYTES {
            return Err(Error::bad_record(format!("its routing key has more than {NAME_BYTES} bytes")));
        }
        let mut headers = self.headers.of(batch, member.index)?;
        headers.extend(batch.is_deletes().then(|| (DELETED_HEADER, "true".to_owned())));
        if headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > HEADER_BYTES {
            return Err(Error::bad_record(format!("its headers have more than {HEADER_BYTES} bytes")));
        }
        let kind = if batch.as_file_part().is_some() { "application/octet-stream" } else { "application/json" };
        let mut properties = BasicProperties::default();
        properties.with_persistence(true).with_message_id(&id).with_content_type(kind);
        if !headers.is_empty() {
            let mut table = FieldTable::new();
            for (name, value) in headers {
                table.insert(FieldName::try_from(name).map_err(Error::bad_record)?, FieldValue::from(value));
            }
            properties.with_headers(table);
        }
        Ok(Message { id, properties, payload: message::payload(member).into(), arguments })
    }

    /// Fills in `fates` as far as it learns them. It stops after a run of which the server has refused some.
    async fn publish(&self, messages: Vec<Message>, fates: &mut [Fate]) -> Result<()> {
        let kept = self.link.lock().await.take().filter(|(link, _)| link.is_open());
        let (mut link, mut published) = match kept {
            Some(kept) => kept,
            None => (self.connect().await?, 0),
        };
        let is_small = |message: &Message| message.payload.len() < ALONE_BYTES;
        let runs = messages.chunk_by(|one, other| is_small(one) && is_small(other));
        let lengths: Vec<usize> = runs.map(<[_]>::len).collect();
        let (mut messages, mut done) = (messages.into_iter(), 0);
        for length in lengths {
            let fates = &mut fates[done..done + length];
            publish_run(&mut link, published, messages.by_ref().take(length).collect(), fates).await?;
            if fates.contains(&Fate::Refused) {
                return Err(self
                    .server
                    .error(Class::Outage, "the server refused a message, as a queue does that is full"));
            }
            (published, done) = (published + length as u64, done + length);
        }
        // A queue that has been deleted is declared again by the next connection.
        if self.judges_records() || !fates.contains(&Fate::Returned) {
            *self.link.lock().await = Some((link, published));
        }
        Ok(())
    }

    fn unrouted(&self) -> Error {
        let cause = "no queue takes the message";
        match &self.target {
            Target::Queue(_) => self.server.error(Class::Outage, "the queue was deleted"),
            Target::Exchange { .. } => self
                .server
                .error(if self.judges_records() { Class::BadRecord } else { Class::NeedsPerson }, cause)
                .with_help("bind a queue to the exchange for its `routing_key`"),
        }
    }
}

/// `before` messages have been published on `link`, and all are answered.
async fn publish_run(link: &mut Link, before: u64, run: Vec<Message>, fates: &mut [Fate]) -> Result<()> {
    let ids: Vec<String> = run.iter().map(|message| message.id.clone()).collect();
    let (mut returned, mut first_open, mut heard_at) = (HashSet::new(), 0, Instant::now());
    let silent =
        |link: &Link| link.server.silent().with_help("a server that is short of memory or disk stops its publishers");
    for Message { properties, payload, arguments, .. } in run {
        match timeout(link.server.timeout, link.channel.basic_publish(properties, payload, arguments)).await {
            Ok(Ok(())) => heard_at = Instant::now(),
            Ok(Err(_)) => break,
            Err(_) => return Err(silent(link)),
        }
    }
    while first_open < fates.len() {
        let heard = timeout(LOOK_EVERY, link.events.recv()).await;
        match heard {
            Ok(Some(Event::Returned(id))) => _ = returned.insert(id),
            Ok(Some(Event::Answered { number, and_earlier, is_taken })) => {
                let end = usize::try_from(number.saturating_sub(before)).unwrap_or(usize::MAX).min(fates.len());
                for index in if and_earlier { first_open } else { end.saturating_sub(1) }..end {
                    fates[index] = match fates[index] {
                        Fate::Unknown if returned.contains(&ids[index]) => Fate::Returned,
                        Fate::Unknown if is_taken => Fate::Taken,
                        Fate::Unknown => Fate::Refused,
                        known => known,
                    };
                }
                first_open += fates[first_open..].iter().take_while(|fate| **fate != Fate::Unknown).count();
                heard_at = Instant::now();
            }
            Err(_) if link.is_open() && heard_at.elapsed() < link.server.timeout => {}
            Err(_) if link.is_open() => return Err(silent(link)),
            Ok(None) | Err(_) => {
                return Err(match link.closing() {
                    Some((_, text)) if text.contains("message size") => {
                        link.server.error(Class::BadRecord, text).with_help("raise the server's max_message_size")
                    }
                    _ => link.lost(),
                });
            }
        }
    }
    Ok(())
}

#[async_trait]
impl AtLeastOnceSink for Publisher {
    fn limits(&self) -> Limits {
        // Only in whole batches does the engine try a record that blocks by itself, so that no more of them get past it.
        Limits { batch_size: self.batch_size, whole_batches: self.judges_records(), keyed: true, concurrent: false }
    }

    /// Where the route depends on the record, one that has none is at fault.
    fn judges_records(&self) -> bool {
        let Target::Exchange { routing_key, .. } = &self.target else { return false };
        routing_key.slots().next().is_some() || self.headers.vary()
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let members = self.confirmed.rest_of(request);
        let messages = members.iter().map(|member| self.message(member)).collect::<Result<_>>()?;
        let mut fates = vec![Fate::Unknown; members.len()];
        let mut outcome = self.publish(messages, &mut fates).await;
        if outcome.is_ok() && !self.judges_records() && fates.contains(&Fate::Returned) {
            outcome = Err(self.unrouted());
        }
        let with_fates = || members.iter().map(|member| member.key).zip(&fates);
        if let Err(error) = outcome {
            self.confirmed.note(with_fates().take_while(|(_, fate)| **fate == Fate::Taken).map(|(key, _)| key));
            return Err(error);
        }
        self.confirmed.forget(request);
        let returned: HashSet<u128> =
            with_fates().filter(|(_, fate)| **fate == Fate::Returned).map(|it| it.0).collect();
        if returned.is_empty() {
            return Ok(Answer::Accepted);
        }
        let verdict =
            |member: &Member| if returned.contains(&member.key) { Err(self.unrouted()) } else { Ok("null".into()) };
        Ok(Answer::Each(request.members.iter().map(verdict).collect()))
    }

    async fn check(&self) -> Result<Vec<String>> {
        match &self.target {
            Target::Queue(queue) => self.server.connect_to_queue(queue, false).await.map(drop)?,
            Target::Exchange { name, .. } => self.server.connect().await?.find_exchange(name).await?,
        }
        Ok(Vec::new())
    }
}
