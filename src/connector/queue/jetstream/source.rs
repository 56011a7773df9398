//! Reads a queue on JetStream. In a stream that tidepoll made, it removes what every consumer has acknowledged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Message;
use async_trait::async_trait;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_net::nats::{Broker, Stream};
use tidepoll_record::PartialCopy;
use tidepoll_store::{Durability, Scope, Txn};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::consumer::Consumer;
use crate::connector::queue::cursor::{CURSOR, QueueCursor, amount_after, reset_position};
use crate::connector::queue::inbox::Inbox;
use crate::connector::queue::payload;
use crate::connector::queue::settings::{DELETED_HEADER, QueueSource};
use crate::connector::source::{Amount, Operable, Read, ResetTo, Source};
use crate::state::queue::{self, Subscription};

/// A random number that tells this job's consumers from those of a namesake with another state.
const SUBSCRIBER: &[u8] = b"subscriber";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// While messages keep coming, space is freed this often.
const PURGE_EVERY: Duration = Duration::from_secs(1);

pub struct Reader {
    broker: Arc<Broker>,
    job: String,
    ack_timeout: Duration,
    max_record_bytes: usize,
    inbox: Inbox,
    poll: Option<Poll>,
    /// Kept between polls, with the mark of its stream.
    consumer: Option<(Consumer, u64)>,
    /// The latest one, which the watcher tells of the queue's end.
    subscription: Arc<Mutex<Option<Subscription>>>,
    purged_at: Option<Instant>,
    watcher: Option<AbortOnDropHandle<()>>,
}

struct Poll {
    state: Scope,
    /// As it was when the poll began.
    stream: Stream,
    /// Starts the names of the job's consumers. A preview has none.
    family: Option<String>,
    /// What has succeeded, as far as the source has heard.
    position: u64,
    /// In the job's first poll: the stream's last number. What was removed before the job began is no loss of its own.
    older_than_job: u64,
}

impl Poll {
    /// If so, a number that is missing is a message that was removed.
    fn has_stream_to_itself(&self, queue: &str) -> bool {
        self.stream.config.subjects == [queue]
    }
}

impl Reader {
    pub fn new(broker: Broker, inbox: Inbox, config: &QueueSource, context: &Context) -> Self {
        Self {
            broker: Arc::new(broker),
            job: context.job.clone(),
            ack_timeout: config.ack_timeout.map_or(Duration::from_secs(30), |timeout| timeout.0),
            max_record_bytes: context.max_record_bytes,
            inbox,
            poll: None,
            consumer: None,
            subscription: Arc::default(),
            purged_at: None,
            watcher: None,
        }
    }

    fn subscribe(&self, state: &Scope) -> Subscription {
        self.subscription.lock().insert(Subscription::at_broker(state, &self.broker.queue, &self.job)).clone()
    }

    async fn family(&self, state: &Scope) -> Result<String> {
        let stored = state.load::<u64>(SUBSCRIBER).await?;
        let id = stored.unwrap_or_else(|| fastrand::u64(..));
        if stored.is_none() {
            let mut txn = Txn::default();
            txn.save(SUBSCRIBER, &id);
            state.commit(txn, Durability::Synced).await?;
        }
        let job: String = self.job.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(64).collect();
        Ok(format!("tidepoll-{job}-{id:016x}"))
    }

    /// Where the state says to go on in `stream`.
    async fn cursor(&self, state: &Scope, stream: &Stream) -> Result<QueueCursor> {
        let (id, queue) = (stream.id().unwrap_or(0), &self.broker.queue);
        let start = QueueCursor { stream: id, position: stream.trimmed() };
        let Some(cursor) = state.load::<QueueCursor>(CURSOR).await? else { return Ok(start) };
        if cursor.stream != id && cursor.stream != 0 && id != 0 {
            let text = format!("the stream of queue \"{queue}\" was made anew, and is read from its start");
            tracing::warn!("{text}");
            state.set_notice("removed", Some(&text)).await?;
            state.commit(start.progress(), Durability::Logged).await?;
            return Ok(start);
        }
        if cursor.stream != id || cursor.position > stream.state.last_seq {
            let (position, end) = (cursor.position, stream.state.last_seq);
            return Err(Error::needs_person(format!(
                "the stream of queue \"{queue}\" was replaced or has lost messages: \
                 the job is at message {position}, and the stream ends at {end}"
            ))
            .with_help(format!(
                "`tidepoll watermark reset {} --to start` delivers all that it holds",
                queue::as_arguments(&self.job)
            )));
        }
        Ok(cursor)
    }

    async fn start_consumer(&mut self) -> Result<()> {
        let Some(Poll { stream, family, position, .. }) = &self.poll else { return Ok(()) };
        self.consumer = None;
        let name = &stream.config.name;
        let consumer = Consumer::start(&self.broker, name, family.as_deref(), *position, self.ack_timeout).await?;
        self.consumer = Some((consumer, self.inbox.last.stream));
        Ok(())
    }

    /// Takes the next messages into the inbox. False if there are none.
    async fn fetch(&mut self) -> Result<bool> {
        let mut restarts = 0;
        let messages = loop {
            if let Some((consumer, _)) = self.consumer.as_mut().filter(|(consumer, _)| !consumer.in_doubt)
                && let Some(messages) = consumer.fetch(&self.broker).await?
            {
                break messages;
            }
            restarts += 1;
            let same = self.broker.find_stream().await?.is_some_and(|stream| {
                stream.id().unwrap_or(0) == self.inbox.last.stream && stream.state.last_seq >= self.inbox.last.position
            });
            if restarts > 2 || !same {
                return Err(self.broker.outage("the server has dropped the job's consumer"));
            }
            self.start_consumer().await?;
        };
        let Some(poll) = &self.poll else { return Ok(false) };
        for (number, message) in &messages {
            let follows_gap = *number > self.inbox.last.position + 1 && *number > poll.older_than_job;
            if follows_gap && poll.has_stream_to_itself(&self.broker.queue) {
                self.inbox.push_removed(number - 1, &self.job);
            }
            if *number > self.inbox.last.position {
                match payload::record(&message.payload, self.max_record_bytes) {
                    Ok(record) => {
                        let headers = if self.inbox.headers_into.is_some() { headers(message) } else { String::new() };
                        let is_delete = message.headers.as_ref().is_some_and(|all| all.get(DELETED_HEADER).is_some());
                        let (record, description) = if is_delete {
                            (payload::key_of_delete(&record).into(), r#"{"is_deletes":true,"keeps_fields":true}"#)
                        } else {
                            (record, "")
                        };
                        let (headers, record, json_nulls) = (&*headers, &*record, Vec::new());
                        let parsed = queue::Message { number: *number, headers, record, description, json_nulls };
                        self.inbox.push(&parsed, &message.payload);
                    }
                    Err(error) => self.inbox.push_bad(*number, &message.payload, error),
                }
            }
        }
        Ok(!messages.is_empty())
    }

    async fn purge(&mut self) -> Result<()> {
        let Some(Poll { state, stream, position, .. }) = &self.poll else { return Ok(()) };
        if stream.id().is_none() || *position <= stream.trimmed() {
            return Ok(());
        }
        // A job of this state that has never polled, or has just been reset, has no consumer that says so.
        let Some(slowest) = self.subscribe(state).slowest().await? else { return Ok(()) };
        self.purged_at = Some(Instant::now());
        let floors = self.broker.consumers(&stream.config.name).await?;
        match floors.iter().map(|consumer| consumer.floor.min(slowest)).min() {
            Some(floor) if floor > stream.trimmed() => self.broker.purge(&stream.config.name, floor).await,
            _ => Ok(()),
        }
    }

    async fn span(&self) -> Result<(Option<Stream>, (u64, u64))> {
        let stream = self.broker.find_stream().await?;
        let span = stream.as_ref().map_or((0, 0), |stream| (stream.trimmed(), stream.state.last_seq));
        Ok((stream, span))
    }
}

fn headers(message: &Message) -> String {
    let pairs = message.headers.iter().flat_map(|headers| headers.iter()).map(|(name, values)| {
        (name.to_string(), values.iter().map(|value| value.as_str()).collect::<Vec<_>>().join(", "))
    });
    let mut pairs: Vec<(String, String)> =
        pairs.filter(|(name, _)| !name.starts_with("Nats-") && name != DELETED_HEADER).collect();
    pairs.sort();
    Value::from_iter(pairs).to_string()
}

/// Wakes the job for a message on the subject, and whenever the stream's end has moved.
async fn watch(broker: Arc<Broker>, subscription: Arc<Mutex<Option<Subscription>>>, wake: Arc<Notify>) {
    let (mut end, mut looked_at) = (None, None::<Instant>);
    loop {
        let listening = async { broker.client().await.ok()?.subscribe(broker.queue.clone()).await.ok() }.await;
        if looked_at.is_none_or(|at| at.elapsed() >= LOOK_EVERY) {
            looked_at = Some(Instant::now());
            let now = broker.find_stream().await.ok().flatten().map(|stream| stream.state.last_seq);
            if std::mem::replace(&mut end, now) != now {
                wake.notify_one();
                let subscription = subscription.lock().clone();
                if let (Some(subscription), Some(end)) = (subscription, end) {
                    // It only feeds the depth in `status`, and the next poll notes it too.
                    let _ = subscription.note_end(end).await;
                }
            }
        }
        let Some(mut messages) = listening else {
            sleep(LOOK_EVERY).await;
            continue;
        };
        // One message is enough to hear: the rest would cross the network twice.
        let _ = messages.unsubscribe_after(1).await;
        if timeout(LOOK_EVERY, messages.next()).await.is_ok() {
            // It may be heard before it is stored, and others may come while nobody listens.
            wake.notify_one();
            sleep(Duration::from_millis(10)).await;
            wake.notify_one();
        }
    }
}

#[async_trait]
impl Source for Reader {
    fn fingerprint(&self) -> Option<String> {
        Some(format!("JetStream queue {}", self.broker.queue))
    }

    fn is_live(&self) -> bool {
        true
    }

    async fn register(&mut self, state: &Scope) -> Result<()> {
        self.subscribe(state).offer().await
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        let task = watch(Arc::clone(&self.broker), Arc::clone(&self.subscription), wake);
        self.watcher = Some(AbortOnDropHandle::new(tokio::spawn(task)));
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        self.poll = None;
        self.inbox.start_after(QueueCursor::default());
        let subscription = self.subscribe(state);
        subscription.claim().await?;
        let stream =
            if state.is_preview() { self.broker.find_stream().await? } else { Some(self.broker.stream().await?) };
        let Some(stream) = stream else { return Ok(()) };
        if stream.config.retention == "workqueue" {
            return Err(Error::needs_person(format!("the stream {} is a work queue", stream.config.name))
                .with_help("such a stream cannot be read again from a position; give it the retention \"limits\""));
        }
        let cursor = self.cursor(state, &stream).await?;
        let family = if state.is_preview() { None } else { Some(self.family(state).await?) };
        let older_than_job = if state.get(CURSOR).await?.is_none() { stream.state.last_seq } else { 0 };
        let poll = Poll { state: state.clone(), stream, family, position: cursor.position, older_than_job };
        self.inbox.start_after(cursor);
        if poll.stream.trimmed() > cursor.position && poll.has_stream_to_itself(&self.broker.queue) {
            self.inbox.push_removed(poll.stream.trimmed(), &self.job);
        }
        if poll.stream.state.last_seq > cursor.position {
            subscription.note_end(poll.stream.state.last_seq).await?;
        }
        self.poll = Some(poll);
        let fits = |(consumer, stream): &(Consumer, u64)| {
            !consumer.in_doubt && (QueueCursor { stream: *stream, position: consumer.highest }) == cursor
        };
        if !self.consumer.as_ref().is_some_and(fits) {
            self.start_consumer().await?;
            subscription.note(cursor.position).await?;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let mut tries = 0..10;
        loop {
            if let Some(read) = self.inbox.pop() {
                return Ok(read);
            }
            let Some(poll) = &self.poll else { return Ok(Read::End) };
            let known_to_hold_more =
                poll.has_stream_to_itself(&self.broker.queue) && poll.stream.state.last_seq > self.inbox.last.position;
            if !self.fetch().await? {
                // A consumer learns of a message a moment after its stream.
                if !known_to_hold_more || tries.next().is_none() {
                    return Ok(Read::End);
                }
                sleep(Duration::from_millis(10)).await;
            }
        }
    }

    async fn release(&mut self) -> Result<()> {
        let (Some(poll), Some((consumer, _))) = (&mut self.poll, &mut self.consumer) else { return Ok(()) };
        if poll.state.is_preview() {
            return Ok(());
        }
        poll.position = poll.state.load::<QueueCursor>(CURSOR).await?.map_or(poll.position, |cursor| cursor.position);
        let (position, state) = (poll.position, poll.state.clone());
        consumer.acknowledge(&self.broker, position).await?;
        self.subscribe(&state).note(position).await?;
        if position == self.inbox.last.position || self.purged_at.is_none_or(|at| at.elapsed() >= PURGE_EVERY) {
            self.purge().await?;
        }
        Ok(())
    }

    async fn close(&mut self, _failure: Option<&Error>) {
        self.poll = None;
        self.inbox.start_after(QueueCursor::default());
    }
}

#[async_trait]
impl Operable for Reader {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        let (stream, span) = self.span().await?;
        let position = reset_position(to, span)?;
        let cursor = stream.map(|stream| QueueCursor { stream: stream.id().unwrap_or(0), position });
        let mut txn = cursor.map(QueueCursor::progress).unwrap_or_default();
        if let Some(id) = state.get(SUBSCRIBER).await? {
            txn.put(SUBSCRIBER, id);
        }
        Ok(txn)
    }

    async fn count_after(&mut self, _state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        amount_after(to, self.span().await?.1)
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        self.broker.warnings().await
    }
}
