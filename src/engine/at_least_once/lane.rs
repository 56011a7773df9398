//! The lane of an at-least-once sink: sends requests side by side, tries them again, and records each success
//! before it starts another request, so that a crash repeats only what was in flight.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::Txn;
use tokio::time::Instant;

use super::requests::Requests;
use super::send_queue::{Batching, SendQueue, Serial, Slot};
use super::unreadable_reply;
use crate::connector::sink::{Answer, AtLeastOnceSink, Limits, Member, Request};
use crate::engine::backoff::Backoff;
use crate::engine::dead_letters::writer::DeadLetterWriter;
use crate::engine::followers::writer::FollowerLog;
use crate::engine::pass::context::Pass;
use crate::engine::pass::item::{Body, Inbox, Item, Records};
use crate::engine::pass::marks;
use crate::engine::pass::newer_rows::{NewerRows, Noted};
use crate::engine::pass::sink_batch::{SinkBatch, SinkRecord};
use crate::engine::pass::sink_side::SinkSide;
use crate::failpoint;

/// How far ahead the lane looks for records of other keys.
const LOOK_AHEAD: usize = 16 * 1024;
/// What the sink's own transforms have made, and the lane holds. The reader's pool does not count it.
const TRANSFORMED_BYTES: usize = 8 << 20;
/// The same, while it looks for the rest of a request that is being made again.
const REBUILD_BYTES: usize = 128 << 20;
/// How long a request that is not full waits for more records.
const LINGER: Duration = Duration::from_millis(50);

/// How long one that is being made again waits for the rest of its records, which may be gone.
const REBUILD_WAIT: Duration = Duration::from_secs(2);
/// How long one key's attempts may hold up the others.
const STALL: Duration = Duration::from_secs(1);

struct OpenRequest {
    serials: Vec<Serial>,
    request: Request,
    failures: u32,
    since: Instant,
}

enum Event {
    Answered(OpenRequest, Result<Answer>),
    BackedOff(OpenRequest),
    /// The pass stopped while the request waited under a rate limit.
    CalledOff,
}

pub struct AtLeastOnceLane<'a, 'p> {
    pass: &'a Pass<'p>,
    side: SinkSide<'a>,
    sink: &'a dyn AtLeastOnceSink,
    limits: Limits,
    concurrency: usize,
    letters: DeadLetterWriter<'a>,
    queue: SendQueue,
    events: FuturesUnordered<BoxFuture<'a, Event>>,
    sending: usize,
    /// Have backed off, and wait to be sent again.
    retries: VecDeque<OpenRequest>,
    requests: Requests,
    /// Whether the state has been read, which comes before the first record.
    is_loaded: bool,
    followers: Option<FollowerLog>,
    newer_rows: Option<NewerRows>,

    /// What has succeeded since the last commit, and the dead letters among it.
    succeeded: Vec<Slot>,
    txn: Txn,
    /// The place up to which items have been taken in.
    seen: u64,
    /// An item that was taken in only up to that record of its chunk.
    unfinished: Option<(Arc<Item>, usize)>,
    transformed: Vec<(Weak<SinkBatch>, usize)>,
    /// When records last came. `None` if no more are to be expected for now.
    last_intake: Option<Instant>,
    gap: Option<u64>,
    /// Keys that were given up on for an outage since the last success.
    lost_keys: usize,
    /// Why no record from this serial on is sent.
    halted: Option<(Serial, Error, u32)>,
}

impl<'a, 'p> AtLeastOnceLane<'a, 'p> {
    pub fn new(pass: &'a Pass<'p>, side: SinkSide<'a>, sink: &'a dyn AtLeastOnceSink) -> Self {
        let limits = sink.limits();
        let concurrency = if limits.concurrent { pass.concurrency } else { 1 };
        Self {
            letters: pass.letters(Some(side.point)),
            queue: SendQueue::new(concurrency == 1 || pass.ordering_key.is_some())
                .with_one_of_each_key(sink.judges_records() && pass.ordering_key.is_some()),
            events: FuturesUnordered::new(),
            sending: 0,
            retries: VecDeque::new(),
            requests: Requests::new(pass, side.name, limits),
            is_loaded: false,
            followers: None,
            newer_rows: None,

            succeeded: Vec::new(),
            txn: Txn::default(),
            seen: 0,
            unfinished: None,
            transformed: Vec::new(),
            last_intake: None,
            gap: None,
            lost_keys: 0,
            halted: None,
            pass,
            side,
            sink,
            limits,
            concurrency,
        }
    }

    /// Gives the error that it stopped at, if any, and how many tries that took.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<Option<(Error, u32)>> {
        let (mut is_open, stop) = (true, &self.pass.stop);
        loop {
            self.start_requests().await?;
            let going = !stop.is_cancelled();
            let takes_more = is_open && going && self.halted.is_none();
            let has_room = self.has_room();
            if let Some((item, first)) = self.unfinished.take_if(|_| takes_more && has_room) {
                self.take_in(item, first).await;
                continue;
            }
            let fills = self.next_serial().filter(|_| going && self.may_start()).map(|head| self.filled_at(head));
            if self.events.is_empty() && !takes_more && fills.is_none() {
                break;
            }
            tokio::select! {
                biased;
                Some(event) = self.events.next() => {
                    self.handle(event).await?;
                    while let Some(Some(event)) = self.events.next().now_or_never() {
                        self.handle(event).await?;
                    }
                }
                item = inbox.recv(), if takes_more && has_room => match item {
                    Some(item) => self.take_in(item, 0).await,
                    None => { is_open = false; self.expect_no_more(); }
                },
                () = tokio::time::sleep_until(fills.flatten().unwrap_or_else(Instant::now)), if fills.is_some() => {}
                () = stop.cancelled(), if going => {}
            }
        }
        Ok(self.halted.map(|(_, error, failures)| (error, failures)))
    }

    fn has_room(&self) -> bool {
        let held = self.transformed.iter().filter(|(work, _)| work.strong_count() > 0).map(|(_, bytes)| bytes);
        // A request must come out the same after a crash, or its records would be repeated under another key.
        let is_filling = self.limits.whole_batches && self.queue.waiting() < self.limits.batch_size;
        let earlier = self.next_serial().and_then(|head| self.queue.slot(head).batching.earlier_request);
        let is_rebuilding = earlier.is_some_and(|earlier| self.requests.lacks_members(earlier));
        let max_bytes = if is_rebuilding { REBUILD_BYTES } else { TRANSFORMED_BYTES };
        self.queue.waiting() < LOOK_AHEAD.max(2 * self.limits.batch_size)
            && (is_filling || held.sum::<usize>() < max_bytes)
    }

    /// Takes in `item` from the record `first` of its chunk.
    async fn take_in(&mut self, item: Arc<Item>, first: usize) {
        match &item.body {
            Body::Records(records) => match self.enqueue(&item, records, first).await {
                Ok(work) => {
                    self.last_intake = Some(Instant::now());
                    self.unfinished = work.has_rest().then(|| (Arc::clone(&item), work.end));
                }
                // Not even a retry may go out now.
                Err(error) if error.class() == Class::Superseded => {
                    self.pass.stop.cancel();
                    return self.halt(0, error, 1);
                }
                Err(error) => return self.halt(Serial::MAX, error, 1),
            },
            Body::Drained => self.expect_no_more(),
            Body::Step | Body::Unreadable | Body::Boundary => {}
        }
        self.seen = self.unfinished.as_ref().map_or(item.end, |(_, end)| item.start + *end as u64);
    }

    async fn enqueue(&mut self, item: &Arc<Item>, records: &Arc<Records>, first: usize) -> Result<Arc<SinkBatch>> {
        if !std::mem::replace(&mut self.is_loaded, true) {
            self.load().await?;
        }
        let mut work = self.side.prepare(self.pass, item, records, first).await?;
        if let (Some(rows), Some(identity)) = (&self.newer_rows, self.side.identity) {
            rows.note(self.pass, identity, &work, Noted::ReadAgain, &work.left_out, &mut self.txn);
            rows.drop_outdated(self.pass, identity, &mut work, &self.txn).await?;
        }
        let work = Arc::new(work);
        // The marks of a later owner may stand for dead letters whose keys this lane does not know to hold back.
        self.pass.claim.verify().await?;
        if !Arc::ptr_eq(&work.batch, &records.batch) {
            self.transformed.retain(|(work, _)| work.strong_count() > 0);
            self.transformed.push((Arc::downgrade(&work), work.batch.size_bytes()));
        }
        for (index, sink_record) in work.sink_records.iter().enumerate() {
            let key = self.requests.key_of(&work, sink_record);
            let batching = Batching {
                limit: self.limits.batch_size.max(1),
                earlier_request: self.requests.earlier_request_of(key),
            };
            self.queue.push(Slot { work: Arc::clone(&work), index, key, batching });
        }
        Ok(work)
    }

    async fn load(&mut self) -> Result<()> {
        unreadable_reply::check(self.pass, self.side.name).await?;
        if let Some(pipeline) = self.side.followers {
            self.followers = Some(FollowerLog::open(self.pass.scope, pipeline).await?);
        }
        if self.side.identity.is_some() {
            self.newer_rows = Some(NewerRows::open(self.pass, self.side.name, &mut self.txn).await?);
        }
        self.letters.load().await?;
        self.requests.load(self.pass, self.side.name).await
    }

    fn expect_no_more(&mut self) {
        self.last_intake = None;
    }

    /// Until when the request that `head` would start waits for more records, if it does.
    fn filled_at(&self, head: Serial) -> Option<Instant> {
        let batching = self.queue.slot(head).batching;
        let wait = match batching.earlier_request {
            Some(earlier) => self.requests.lacks_members(earlier).then_some(REBUILD_WAIT),
            None => (self.limits.whole_batches && self.queue.waiting() < batching.limit).then_some(LINGER),
        };
        Some(self.last_intake? + wait?)
    }

    fn next_serial(&self) -> Option<Serial> {
        self.queue.next_ready().filter(|&serial| serial < self.halt_serial())
    }

    fn halt_serial(&self) -> Serial {
        self.halted.as_ref().map_or(Serial::MAX, |(serial, ..)| *serial)
    }

    /// How many keys may be in trouble at once before the sink is taken to be down as a whole.
    fn most_troubled_keys(&self) -> usize {
        8 * self.concurrency + 32
    }

    /// A request that backs off makes way for another only where others may overtake it.
    fn may_start(&self) -> bool {
        let spare = if self.pass.ordering_key.is_some() { self.most_troubled_keys() } else { 0 };
        self.sending < self.concurrency && self.events.len() + self.retries.len() < self.concurrency + spare
    }

    /// Launches all the requests that may start, and commits what has succeeded. A request goes out only
    /// when `events` is next polled, which is after that commit.
    async fn start_requests(&mut self) -> Result<()> {
        while !self.pass.stop.is_cancelled() && self.sending < self.concurrency {
            let Some(open) = self.retries.pop_front() else { break };
            self.launch(open);
        }
        while !self.pass.stop.is_cancelled() && self.may_start() {
            let Some(head) = self.next_serial() else { break };
            let is_stuck = self.side.stuck.holds(self.pass, self.queue.slot(head).sink_record().key);
            let is_plain = |slot: &Slot| {
                slot.sink_record().output.is_some()
                    && slot
                        .sink_record()
                        .key
                        .is_none_or(|key| !self.letters.holds(Some(key)) && !self.side.stuck.knows(key))
            };
            let (slot, halt) = (self.queue.slot(head), self.halt_serial());
            let (work, sink_record) = (Arc::clone(&slot.work), *slot.sink_record());
            if is_plain(slot) && self.filled_at(head).is_some_and(|at| Instant::now() < at) {
                break;
            }
            let serials = self.queue.take(|serial, slot| serial < halt && is_plain(slot));
            if is_stuck {
                self.pass_over(head);
            } else if self.letters.holds(sink_record.key) {
                self.keep(head, None).await?;
            } else if let Some(error) = work.fault(&sink_record) {
                self.give_up(&serials, error, 1).await?;
            } else {
                let open = self.open(serials);
                self.launch(open);
            }
        }
        self.commit().await
    }

    fn open(&mut self, serials: Vec<Serial>) -> OpenRequest {
        let slots: Vec<&Slot> = serials.iter().map(|&serial| self.queue.slot(serial)).collect();
        let request = self.requests.make(self.pass, &slots, &mut self.txn);
        OpenRequest { serials, request, failures: 0, since: Instant::now() }
    }

    fn launch(&mut self, open: OpenRequest) {
        let (sink, stop) = (self.sink, &self.pass.stop);
        self.sending += 1;
        self.events.push(Box::pin(async move {
            if stop.run_until_cancelled(sink.wait_for_rate_limit()).await.is_none() {
                return Event::CalledOff;
            }
            let answer = sink.send(&open.request).await;
            Event::Answered(open, answer)
        }));
    }

    async fn handle(&mut self, event: Event) -> Result<()> {
        let (open, answer) = match event {
            Event::BackedOff(open) => {
                self.retries.push_back(open);
                return Ok(());
            }
            Event::CalledOff => {
                self.sending -= 1;
                return Ok(());
            }
            Event::Answered(open, answer) => (open, answer),
        };
        self.sending -= 1;
        match answer {
            Ok(answer) => return self.take_answer(open, answer).await,
            Err(error) if error.class() == Class::BadRecord && open.serials.len() > 1 => {
                self.requests.forget(&open.request, &mut self.txn);
                self.queue.put_back(&open.serials, open.serials.len().div_ceil(2));
            }
            Err(error) => return self.fail(open, error).await,
        }
        Ok(())
    }

    async fn take_answer(&mut self, open: OpenRequest, answer: Answer) -> Result<()> {
        failpoint::reach("after-send");
        if open.failures > 0 {
            self.pass.monitor.set_retrying(None);
        }
        let mut verdicts = match answer {
            Answer::Accepted => Vec::new().into_iter(),
            Answer::Each(verdicts) => verdicts.into_iter(),
            Answer::Unreadable(cause) => {
                let head = self.queue.slot(open.serials[0]);
                let cause = head.work.blocked_at(head.sink_record(), cause.with_class(Class::NeedsPerson));
                let error = unreadable_reply::block(self.pass, self.side.name, &cause, &mut self.txn);
                self.halt(0, error, 1);
                return Ok(());
            }
        };
        self.requests.forget(&open.request, &mut self.txn);
        let (mut accepted, mut put_off, mut outage) = (Vec::new(), Vec::new(), None);
        for (&serial, member) in open.serials.iter().zip(&open.request.members) {
            match verdicts.next().transpose() {
                Ok(reply) => {
                    let slot = self.queue.slot(serial);
                    accepted
                        .extend(self.followers.is_some().then(|| (Arc::clone(&slot.work), *slot.sink_record(), reply)));
                    self.succeed(serial, member);
                }
                Err(error) if error.class() == Class::Outage => {
                    put_off.push(serial);
                    outage.get_or_insert(error);
                }
                Err(error) => {
                    if !self.queue.slot(serial).work.keeps_bad_records(self.pass) {
                        self.requests.set_apart(member, &mut self.txn);
                    }
                    self.give_up(&[serial], error, 1).await?;
                }
            }
        }
        if let Some(log) = &mut self.followers {
            for run in accepted.chunk_by(|one, other| Arc::ptr_eq(&one.0, &other.0)) {
                log.write(
                    &run[0].0,
                    run.iter().map(|(_, sink_record, reply)| (sink_record, reply.as_deref())),
                    &mut self.txn,
                );
            }
        }
        let Some(error) = outage else { return Ok(()) };
        let rest = OpenRequest { failures: open.failures, since: open.since, ..self.open(put_off) };
        self.fail(rest, error).await
    }

    fn succeed(&mut self, serial: Serial, member: &Member) {
        (*self.side.has_succeeded, self.lost_keys) = (true, 0);
        if self.side.is_watched {
            self.pass.monitor.note_sent(&member.batch, member.index..member.index + 1);
        }
        let slot = self.queue.resolve(serial);
        self.side.stuck.clear(slot.sink_record().key);
        if let (Some(rows), Some(identity)) = (&self.newer_rows, self.side.identity) {
            rows.note(self.pass, identity, &slot.work, Noted::Written, &[*slot.sink_record()], &mut self.txn);
        }
        self.succeeded.push(slot);
    }

    async fn fail(&mut self, mut open: OpenRequest, error: Error) -> Result<()> {
        open.failures += 1;
        let head = self.queue.slot(open.serials[0]);
        let is_kept = error.class() == Class::BadRecord && head.work.keeps_bad_records(self.pass);
        // What failed in an earlier poll has had its attempts, and gets one try in each poll after that.
        let has_had_attempts =
            self.side.stuck.failures(head.sink_record().key) > 0 || (self.side.was_down && !*self.side.has_succeeded);
        if open.failures >= self.pass.settings.retry.attempts
            || (!is_kept && (has_had_attempts || self.stalls_other_keys(&open)))
        {
            if is_kept {
                self.requests.forget(&open.request, &mut self.txn);
                self.pass.monitor.set_retrying(None);
            }
            return self.give_up(&open.serials, error, open.failures).await;
        }
        self.pass.monitor.set_retrying(Some(error.clone()));
        let (until, stop) = (Backoff::new(error, open.failures, &self.pass.settings.retry).until, &self.pass.stop);
        self.events.push(Box::pin(async move {
            stop.run_until_cancelled(tokio::time::sleep_until(until)).await;
            Event::BackedOff(open)
        }));
        Ok(())
    }

    /// Whether records of other keys cannot be read until this request is out of the way. It then has its
    /// remaining attempts in later polls.
    fn stalls_other_keys(&self, open: &OpenRequest) -> bool {
        let is_full =
            self.queue.waiting() >= LOOK_AHEAD || !self.has_room() || self.pass.shared.is_pool_full.load(Relaxed);
        self.pass.ordering_key.is_some() && is_full && self.next_serial().is_none() && open.since.elapsed() >= STALL
    }

    async fn give_up(&mut self, serials: &[Serial], error: Error, failures: u32) -> Result<()> {
        let head = self.queue.slot(serials[0]);
        if error.class() == Class::BadRecord && head.work.keeps_bad_records(self.pass) {
            return self.keep(serials[0], Some(&error)).await;
        }
        let error = head.work.blocked_at(head.sink_record(), error);
        // Keys that an earlier poll gave up on do not count, or they could starve those behind them.
        if error.class() != Class::BadRecord && self.side.stuck.failures(head.sink_record().key) == 0 {
            self.lost_keys += 1;
        }
        let mut goes_on = self.lost_keys < self.most_troubled_keys();
        for &serial in serials {
            goes_on &= self.side.stuck.add(self.pass, self.queue.slot(serial).sink_record().key, &error, failures);
        }
        if goes_on {
            serials.iter().for_each(|&serial| self.pass_over(serial));
        } else {
            // The records stay unresolved, and so hold back both their lines and the watermark.
            self.halt(serials[0], error, failures);
        }
        Ok(())
    }

    fn halt(&mut self, serial: Serial, error: Error, failures: u32) {
        if self.halted.as_ref().is_none_or(|(earlier, ..)| serial < *earlier) {
            self.halted = Some((serial, error, failures));
        }
        self.expect_no_more();
    }

    async fn keep(&mut self, serial: Serial, error: Option<&Error>) -> Result<()> {
        let slot = self.queue.resolve(serial);
        self.letters.keep(slot.work.withdraw(self.pass, slot.sink_record()), error, &mut self.txn).await?;
        self.succeeded.push(slot);
        Ok(())
    }

    /// Leaves a record for a later poll.
    fn pass_over(&mut self, serial: Serial) {
        let slot = self.queue.resolve(serial);
        let place = slot.work.place(slot.sink_record());
        self.gap = Some(self.gap.map_or(place, |earlier| earlier.min(place)));
    }

    /// Stores the successes: as progress where the watermark can pass them, and as marks where it cannot.
    async fn commit(&mut self) -> Result<()> {
        let mut tracker = self.pass.tracker().await;
        if let Some(gap) = self.gap {
            tracker.set_gap(gap);
        }
        let unresolved = self.queue.first_unresolved().unwrap_or(self.seen);
        tracker.set_done(self.side.index, unresolved.min(self.gap.unwrap_or(u64::MAX)));
        let (safe, mut ahead) = (tracker.safe(), std::mem::take(&mut self.succeeded));
        ahead.retain(|slot| slot.work.place(slot.sink_record()) >= safe);
        ahead.sort_by_key(|slot| (slot.work.item.start, slot.work.end, slot.index));
        let mut txn = std::mem::take(&mut self.txn);
        self.followers.iter_mut().for_each(|log| log.publish(&mut txn));
        for slots in ahead.chunk_by(|one, other| Arc::ptr_eq(&one.work, &other.work)) {
            let sink_records: Vec<SinkRecord> = slots.iter().map(|slot| *slot.sink_record()).collect();
            marks::add(self.pass, self.side.name, 0, &slots[0].work, &sink_records, &mut txn);
        }
        self.pass.advance(&mut tracker, txn).await
    }
}
