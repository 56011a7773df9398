//! A JetStream consumer that gives a stream's messages in order and without a gap, or says that it cannot.
//!
//! The server would let new messages overtake those that it thinks are in flight. So a consumer is used only
//! while every delivery is accounted for; after any doubt, another is started from the job's position.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tidepoll_base::error::Result;
use tidepoll_net::nats::Broker;

const FETCH_MESSAGES: usize = 2048;

pub struct Consumer {
    stream: String,
    name: String,
    config: Value,
    /// How many deliveries have arrived, repeats included.
    deliveries: u64,
    /// The highest message that has arrived, or the one before the first.
    pub highest: u64,
    /// Whether a fetch was cut short, so that deliveries may have gone astray.
    pub in_doubt: bool,
    /// The last message of each fetch, and where to acknowledge it and all before it.
    unacknowledged: VecDeque<(u64, Subject)>,
}

impl Consumer {
    /// Starts after `position`. A job's durable consumers are all named from its `family`; the new one is made
    /// before the old are deleted, so that the stream is never without the job's claim on it.
    pub async fn start(
        broker: &Broker,
        stream: &str,
        family: Option<&str>,
        position: u64,
        ack_timeout: Duration,
    ) -> Result<Self> {
        let name = format!("{}-{:08x}", family.unwrap_or("tidepoll-preview"), fastrand::u32(..));
        let mut config = json!({
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": position + 1,
            "filter_subject": broker.queue,
            "ack_policy": "all",
            "ack_wait": nanos(ack_timeout),
            // The engine bounds what is in flight, and must be able to read past a stuck key.
            "max_ack_pending": -1,
        });
        let mut earlier = Vec::new();
        if let Some(family) = family {
            config["durable_name"] = name.as_str().into();
            let id = family.rsplit('-').next();
            earlier = broker.consumers(stream).await?;
            // By the ID alone, since the job may have been renamed.
            earlier.retain(|consumer| consumer.name.starts_with("tidepoll-") && consumer.name.rsplit('-').nth(1) == id);
        } else {
            config["name"] = name.as_str().into();
            config["inactive_threshold"] = nanos(Duration::from_secs(10)).into();
        }
        broker.put_consumer(stream, &name, &config).await?;
        for consumer in earlier {
            broker.delete_consumer(stream, &consumer.name).await?;
        }
        let (stream, unacknowledged) = (stream.to_owned(), VecDeque::new());
        Ok(Self { stream, name, config, deliveries: 0, highest: position, in_doubt: false, unacknowledged })
    }

    /// The next messages with their numbers; empty if there are none. `None` if this consumer is of no more use.
    pub async fn fetch(&mut self, broker: &Broker) -> Result<Option<Vec<(u64, Message)>>> {
        loop {
            self.in_doubt = true;
            let before = self.deliveries;
            let Some(messages) = self.pull(broker).await? else { return Ok(None) };
            self.in_doubt = false;
            if !messages.is_empty() || self.deliveries == before {
                return Ok(Some(messages));
            }
            // Only repeats came. With enough messages in flight they would crowd out the new ones for good.
            if self.deliveries - before >= FETCH_MESSAGES as u64 {
                let wait = Duration::from_nanos(self.config["ack_wait"].as_u64().unwrap_or(0));
                self.config["ack_wait"] = nanos(wait * 2).into();
                broker.put_consumer(&self.stream, &self.name, &self.config).await?;
            }
        }
    }

    async fn pull(&mut self, broker: &Broker) -> Result<Option<Vec<(u64, Message)>>> {
        let client = broker.client().await?;
        let inbox = client.new_inbox();
        let mut replies = client.subscribe(inbox.clone()).await.map_err(|error| broker.outage(error))?;
        let max_bytes = client.max_payload() + 1024 * 1024;
        let request = json!({ "batch": FETCH_MESSAGES, "max_bytes": max_bytes, "no_wait": true }).to_string();
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", self.stream, self.name);
        client.publish_with_reply(subject, inbox, request.into()).await.map_err(|error| broker.outage(error))?;

        let (mut messages, mut room) = (Vec::new(), max_bytes);
        for _ in 0..FETCH_MESSAGES {
            let Some(message) = broker.hear(&client, replies.next()).await? else { return Ok(None) };
            match message.status {
                None | Some(StatusCode::OK) => {}
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => break,
                Some(_) if room < max_bytes && message.description.is_some_and(|text| text.contains("MaxBytes")) => {
                    break;
                }
                Some(_) => return Ok(None),
            }
            let Some((number, delivery)) = message.reply.as_deref().and_then(numbers) else { return Ok(None) };
            self.deliveries += 1;
            if delivery != self.deliveries {
                return Ok(None);
            }
            room = room.saturating_sub(message.length);
            if number > self.highest {
                self.highest = number;
                messages.push((number, message));
            }
            if room == 0 {
                break;
            }
        }
        if let Some((number, Message { reply: Some(reply), .. })) = messages.last() {
            self.unacknowledged.push_back((*number, reply.clone()));
        }
        Ok(Some(messages))
    }

    /// Acknowledges the whole fetches up to `position`, and waits until the server has taken that in.
    pub async fn acknowledge(&mut self, broker: &Broker, position: u64) -> Result<()> {
        let done = self.unacknowledged.partition_point(|(number, _)| *number <= position);
        let Some((_, subject)) = self.unacknowledged.drain(..done).next_back() else { return Ok(()) };
        let was_in_doubt = std::mem::replace(&mut self.in_doubt, true);
        let client = broker.client().await?;
        let answer = broker.hear(&client, client.request(subject, "+ACK".into())).await?;
        self.in_doubt = was_in_doubt || answer.is_err();
        Ok(())
    }
}

fn nanos(period: Duration) -> u64 {
    u64::try_from(period.min(Duration::from_secs(30 * 86_400)).as_nanos()).unwrap_or(0)
}

/// A message's number in its stream, and this delivery's in its consumer, from the subject for its
/// acknowledgement: `$JS.ACK.[domain.account.]stream.consumer.tries.NUMBER.DELIVERY.time.pending[.token]`.
fn numbers(subject: &str) -> Option<(u64, u64)> {
    let before = if subject.split('.').count() == 9 { 5 } else { 7 };
    let mut tokens = subject.split('.').skip(before).map(str::parse);
    Some((tokens.next()?.ok()?, tokens.next()?.ok()?))
}
