//! Reads a queue, and acknowledges a message only once the state says that it has succeeded.
//!
//! A crash between the two makes the server give it again, so the commit also stores its identity. Two messages without an ID
//! may look the same, so the identity of such a one is removed before it is acknowledged: a crash then repeats it, and loses no twin.
//!
//! A quorum queue drops a message that has gone back to it 20 times. So the daemon holds on to what has failed, and reads
//! it again from memory; and a message that has gone back too often is moved into the state.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use amqprs::connection::Connection;
use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy};
use tidepoll_store::{Durability, Scope, Txn};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_128;

use super::consumer::{Consumer, FIRST_WINDOW, MOST_CUTS};
use super::delivery::{Delivery, Identity, Message};
use super::link::Server;
use super::stored::{self, Doubts};
use crate::connector::queue::payload;
use crate::connector::queue::settings::QueueSource;
use crate::connector::source::{Amount, Chunk, Naming, Operable, Positions, Read, ResetTo, Source};
use crate::state::queue;

/// Half of a quorum queue's default `delivery-limit`.
const MOST_RETURNS: u64 = 10;
/// The daemon polls at least this often, to notice a connection that is lost.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A job that has not polled for this long is paused or has moved to another node, and gives its messages back.
const IDLE: Duration = Duration::from_secs(15);
/// The same after a poll that failed, when the job may be backing off.
const IDLE_AFTER_FAILURE: Duration = Duration::from_secs(15 * 60);

/// Between polls: the connection, and when it is to be closed.
type Resting = Arc<Mutex<Option<(Connection, Instant)>>>;

pub struct Reader {
    server: Arc<Server>,
    queue: Arc<str>,
    job: String,
    headers_into: Option<String>,
    max_record_bytes: usize,
    /// During a poll.
    state: Option<Scope>,
    /// Under the daemon it is kept between polls.
    session: Option<Session>,
    /// The poll has ended at a full window, and not at the end of the queue.
    was_full: bool,
    watch: Option<(Arc<Notify>, Resting, AbortOnDropHandle<()>)>,
}

struct Session {
    /// If the state has another, some other node has had the job meanwhile, and these numbers are of other messages.
    id: u64,
    consumer: Consumer,
    doubts: Doubts,
    /// The last message that is known to have succeeded.
    position: u64,
    /// Those that follow it.
    held: VecDeque<Message>,
    /// How many of them this poll has given.
    given: usize,
    /// The last message that is in the state, whether or not it has succeeded.
    rescued: u64,
    /// As it is stored.
    window: u16,
    /// Each delivery that is not acknowledged: its tag, its message's number, and whether that has an ID.
    owed: VecDeque<(u64, u64, bool)>,
    /// As the state has them.
    cuts: u8,
}

impl Session {
    fn last(&self) -> u64 {
        self.position + self.held.len() as u64
    }

    fn add(&mut self, deliveries: Vec<Delivery>) {
        for Delivery { tag, is_repeat, message, .. } in deliveries {
            let known = is_repeat.then(|| self.doubts.take(&message.identity)).flatten();
            self.owed.push_back((tag, known.unwrap_or(self.last() + 1), message.identity.has_id));
            self.held.extend(known.is_none().then_some(message));
        }
    }

    /// Looks at the whole first window before anything can fail, since all of it would go back to the queue. Gives the most
    /// times that one of those has gone back.
    async fn start(&mut self) -> Result<u64> {
        self.consumer.subscribe().await?;
        let mut returns = 0;
        while self.owed.len() < usize::from(self.window) {
            let deliveries = self.consumer.next().await?;
            let Some(most) = deliveries.iter().map(|delivery| delivery.returns).max() else { break };
            returns = returns.max(most);
            self.add(deliveries);
        }
        Ok(returns)
    }

    async fn store_cuts(&mut self, state: &Scope) -> Result<()> {
        let cuts = self.consumer.cuts();
        if cuts != self.cuts {
            stored::set_cuts(state, cuts).await?;
            self.cuts = cuts;
        }
        Ok(())
    }

    /// Moves all that it holds into the state.
    async fn rescue(&mut self, state: &Scope) -> Result<()> {
        let mut txn = Txn::default();
        for (number, message) in (self.position + 1..).zip(&self.held).filter(|(number, _)| *number > self.rescued) {
            stored::rescue(number, message, &mut txn);
        }
        state.commit(txn, Durability::Synced).await?;
        self.rescued = self.last();
        self.acknowledge(state).await
    }

    /// Acknowledges the first deliveries, as far as the state has their messages.
    async fn acknowledge(&mut self, state: &Scope) -> Result<()> {
        let safe = self.position.max(self.rescued);
        let count = self.owed.iter().take_while(|(_, number, _)| *number <= safe).count();
        let Some(&(tag, ..)) = count.checked_sub(1).and_then(|last| self.owed.get(last)) else { return Ok(()) };
        if !self.consumer.is_usable() {
            return Err(self.consumer.link.lost());
        }
        let (window, mut txn) = (self.consumer.resize(tag).await?, Txn::default());
        if std::mem::replace(&mut self.window, window) != window {
            stored::set_window(window, &mut txn);
        }
        for (_, number, _) in self.owed.drain(..count).filter(|(.., has_id)| !has_id) {
            stored::remove_doubt(number, &mut txn);
        }
        if !txn.is_empty() {
            state.commit(txn, Durability::Synced).await?;
        }
        self.consumer.acknowledge(tag).await
    }

    async fn release(&mut self, state: &Scope) -> Result<()> {
        let (earlier, position) = (self.position, stored::position(state).await?);
        // Reads are not guarded, so that position may be another node's. It would have stored its session first.
        if stored::session(state).await? != Some(self.id) {
            return Err(Error::new(Class::Superseded, "another node has taken the job over"));
        }
        if (earlier + 1..=self.last()).contains(&position) {
            let (count, mut txn) = ((position - earlier) as usize, Txn::default());
            self.held.drain(..count);
            (self.position, self.given) = (position, self.given.saturating_sub(count));
            stored::forget_doubts(earlier, position, &mut txn);
            if self.rescued > earlier {
                stored::forget_rescued(position, &mut txn);
            }
            if !txn.is_empty() {
                state.commit(txn, Durability::Logged).await?;
            }
        }
        self.acknowledge(state).await
    }
}

impl Reader {
    pub fn new(server: Arc<Server>, config: &QueueSource, context: &Context) -> Self {
        Self {
            server,
            queue: config.queue.as_str().into(),
            job: context.job.clone(),
            headers_into: config.headers_into.clone(),
            max_record_bytes: context.max_record_bytes,
            state: None,
            session: None,
            was_full: false,
            watch: None,
        }
    }

    /// `None` for a preview of a queue that does not exist.
    async fn start_session(&self, state: &Scope, position: u64) -> Result<Option<Session>> {
        let cuts = stored::cuts(state).await?;
        if cuts >= MOST_CUTS {
            let cause = "the connection ends whenever its first message comes, as it does if a property or a text header \
                         of that message is not UTF-8";
            let job = &self.job;
            let help = format!(
                "take that message off the queue with another client, and run `tidepoll watermark reset {job} --to start`"
            );
            return Err(self.server.error(Class::NeedsPerson, cause).with_help(help));
        }
        let Some((link, _)) = self.server.connect_to_queue(&self.queue, !state.is_preview()).await? else {
            return Ok(None);
        };
        let (doubts, held) = (Doubts::load(state).await?, VecDeque::from(stored::rescued(state, position).await?));
        let wake = self.watch.as_ref().map(|(wake, ..)| Arc::clone(wake));
        let window = stored::window(state).await?.unwrap_or(FIRST_WINDOW);
        let consumer = Consumer::new(link, (&self.queue, window), self.headers_into.is_some(), wake, cuts);
        let (id, rescued, owed) = (stored::start_session(state).await?, position + held.len() as u64, VecDeque::new());
        let mut session = Session { id, consumer, doubts, position, held, given: 0, rescued, window, owed, cuts };
        let returns = session.start().await;
        session.store_cuts(state).await?;
        let returns = returns?;
        if returns >= MOST_RETURNS && state.is_preview() {
            let cause = format!("a message has gone back to it {returns} times, and each look adds one");
            let help = "run the job, before the queue drops the message at its `delivery-limit`";
            return Err(self.server.error(Class::NeedsPerson, cause).with_help(help));
        }
        if returns >= MOST_RETURNS {
            let (queue, count) = (&self.queue, session.last() - session.rescued);
            session.rescue(state).await?;
            tracing::warn!(
                "queue \"{queue}\" would soon drop messages that keep going back to it, so {count} now wait in the state"
            );
        }
        Ok(Some(session))
    }

    /// The next of the messages that `session` holds, if there are any.
    fn give(&self, session: &mut Session) -> Option<Read> {
        let (before, is_deletes) =
            (session.position + session.given as u64, session.held.get(session.given)?.is_delete);
        let (mut records, mut identities) = (DocumentBuilder::default(), Vec::new());
        while let Some(message) = session.held.get(session.given).filter(|it| it.is_delete == is_deletes) {
            match message.record(self.headers_into.as_deref(), self.max_record_bytes) {
                Ok(record) if !records.is_full() => records.push(&record),
                Err(error) if identities.is_empty() => {
                    let (error, mut progress) = (error.at(format!("message {}", before + 1)), Txn::default());
                    stored::add_doubt(before + 1, &message.identity, &mut progress);
                    stored::set_position(before + 1, &mut progress);
                    session.given += 1;
                    return Some(payload::bad(&self.queue, self.queue.to_string(), &message.body, error, progress));
                }
                _ => break,
            }
            identities.push(message.identity);
            session.given += 1;
        }
        let positions = Arc::new(Numbers { stream: xxh3_128(self.queue.as_bytes()), before, identities });
        let batch = Arc::new(if is_deletes { records.finish().into_deletes_with_fields() } else { records.finish() });
        Some(Read::Records(Chunk { batch, origin: Arc::clone(&self.queue), positions }))
    }
}

struct Numbers {
    stream: u128,
    before: u64,
    identities: Vec<Identity>,
}

impl Positions for Numbers {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        stored::set_position(self.before + records.end as u64, txn);
        for index in records {
            stored::add_doubt(self.before + index as u64 + 1, &self.identities[index], txn);
        }
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: self.stream, version: 0, ordinal: self.before + index as u64 }
    }
}

async fn hang_up(connection: Connection, patience: Duration) {
    let _ = timeout(patience, tokio::spawn(connection.close())).await;
}

#[async_trait]
impl Source for Reader {
    fn fingerprint(&self) -> Option<String> {
        Some(format!("RabbitMQ queue {}", self.queue))
    }

    fn is_live(&self) -> bool {
        true
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        let resting = Resting::default();
        let (woken, watched) = (Arc::clone(&wake), Arc::clone(&resting));
        let ticks = tokio::spawn(async move {
            loop {
                sleep(LOOK_EVERY).await;
                let idle = watched.lock().take_if(|(_, until)| *until <= Instant::now());
                if let Some((connection, _)) = idle {
                    hang_up(connection, LOOK_EVERY).await;
                }
                woken.notify_one();
            }
        });
        self.watch = Some((wake, resting, AbortOnDropHandle::new(ticks)));
    }

    fn has_more(&self) -> bool {
        self.was_full
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        (self.state, self.was_full) = (Some(state.clone()), false);
        self.watch.iter().for_each(|(_, resting, _)| *resting.lock() = None);
        let (position, id) = (stored::position(state).await?, stored::session(state).await?);
        let fits = |kept: &Session| Some(kept.id) == id && (kept.position..=kept.last()).contains(&position);
        match self.session.take() {
            Some(kept) if kept.consumer.is_usable() && fits(&kept) => {
                self.session = Some(kept);
            }
            kept => {
                // What it holds must be back in the queue before a new one starts, or later messages would overtake it.
                if let Some(mut kept) = kept {
                    if Some(kept.id) == id {
                        kept.store_cuts(state).await?;
                    }
                    hang_up(kept.consumer.link.connection.clone(), self.server.timeout).await;
                }
                self.session = self.start_session(state, position).await?;
            }
        }
        if let Some(session) = &mut self.session {
            // Recovery may have moved the position since the last poll.
            session.given = (position - session.position) as usize;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        self.was_full = false;
        loop {
            let Some(mut session) = self.session.take() else { return Ok(Read::End) };
            let read = self.give(&mut session);
            let session = self.session.insert(session);
            if let Some(read) = read {
                return Ok(read);
            }
            let deliveries = session.consumer.next().await?;
            if deliveries.is_empty() {
                self.was_full = session.consumer.is_full();
                break;
            }
            session.add(deliveries);
        }
        let is_preview = self.state.as_ref().is_some_and(Scope::is_preview);
        if let Some(Session { window, .. }) = self.session.as_ref().filter(|_| self.was_full && is_preview) {
            let cause = format!("only its first {window} messages can be looked at without taking them");
            return Err(self.server.error(Class::Invalid, cause));
        }
        Ok(Read::End)
    }

    async fn release(&mut self) -> Result<()> {
        let Some(state) = self.state.as_ref().filter(|state| !state.is_preview()) else { return Ok(()) };
        let Some(session) = &mut self.session else { return Ok(()) };
        let released = session.release(state).await;
        if released.is_err() {
            hang_up(session.consumer.link.connection.clone(), self.server.timeout).await;
        }
        released
    }

    async fn close(&mut self, failure: Option<&Error>) {
        let (Some(state), Some(session)) = (self.state.take(), &mut self.session) else { return };
        if let Err(error) = session.store_cuts(&state).await {
            tracing::debug!("the count of lost connections was not stored: {error}");
        }
        // Unless something has been acknowledged, another pass would only meet the same window.
        self.was_full &= !session.consumer.is_full();
        // It only feeds `status`.
        let _ = queue::note_waiting(&state, u64::from(session.consumer.ready) + session.held.len() as u64).await;
        let connection = session.consumer.link.connection.clone();
        let is_superseded = failure.is_some_and(|error| error.class() == Class::Superseded);
        match &self.watch {
            Some((_, resting, _)) if !is_superseded => {
                let idle = if failure.is_some() { IDLE_AFTER_FAILURE } else { IDLE };
                *resting.lock() = Some((connection, Instant::now() + idle));
            }
            // `--once` goes on, with its next window or its next try.
            None if !is_superseded && !state.is_preview() && (self.was_full || failure.is_some()) => {}
            _ => {
                self.session = None;
                hang_up(connection, self.server.timeout).await;
            }
        }
    }
}

#[async_trait]
impl Operable for Reader {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        if *to != ResetTo::Start {
            return Err(Error::invalid(
                "a RabbitMQ queue has no place to go to: it gives what is not yet acknowledged",
            )
            .with_help("`--to start` goes on with all that it holds; to skip that, purge the queue"));
        }
        let mut txn = Txn::default();
        txn.set_watermark(&stored::position(state).await?.to_string());
        Ok(txn)
    }

    async fn count_after(&mut self, _state: &Scope, _to: &ResetTo) -> Result<Option<Amount>> {
        let found = self.server.connect_to_queue(&self.queue, false).await?;
        Ok(Some(Amount { count: found.map_or(0, |(_, ready)| ready.into()), unit: "messages" }))
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let is_missing = self.server.connect_to_queue(&self.queue, false).await?.is_none();
        Ok(is_missing
            .then(|| format!("the queue {} does not exist, and will be declared", self.queue))
            .into_iter()
            .collect())
    }
}
