//! The lane of an at-least-once sink: sends requests side by side, tries them again, and records each success
//! before it starts another request, so that a crash repeats only what was in flight.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::gate::Keeper;
use super::item::{Body, Item, record_id};
use super::marks;
use super::parcel::{Parcel, Unit};
use super::pass::Pass;
use super::pipeline::{Inbox, Track};
use super::wait::Wait;
use super::window::{Company, Slot, Ticket, Window};
use crate::error::{Class, Error, Result};
use crate::failpoint;
use crate::sink::{Direct, Limits, Member, Request};
use crate::state::codec::decode;
use crate::state::{KeyRange, Txn};

/// How far ahead the lane looks for records of other keys.
const LOOK_AHEAD: usize = 16 * 1024;
/// How long a request that is not full waits for more records.
const LINGER: Duration = Duration::from_millis(50);

/// How long one key's attempts may hold up the others.
const STALL: Duration = Duration::from_secs(1);

struct Flight {
    tickets: Vec<Ticket>,
    request: Request,
    failures: u32,
    since: Instant,
}

enum Event {
    Answered(Flight, Result<()>),
    BackedOff(Flight),
}

pub struct DirectLane<'a, 'p> {
    pass: &'a Pass<'p>,
    track: Track<'a>,
    sink: &'a dyn Direct,
    limits: Limits,
    concurrency: usize,
    keeper: Keeper,
    window: Window,
    events: FuturesUnordered<BoxFuture<'a, Event>>,
    sending: usize,
    /// Have backed off, and wait for a turn.
    retries: VecDeque<Flight>,
    /// By a record's key: the request that held it when an earlier poll ended. Loaded at the first need.
    earlier_requests: Option<HashMap<u128, u32>>,
    /// Covers the state, the job, the generation and the sink.
    key_seed: u128,
    /// What has succeeded since the last commit, and the dead letters among it.
    succeeded: Vec<Slot>,
    txn: Txn,
    /// The place up to which items have been taken in, and when a request need no longer wait for more.
    seen: u64,
    filled_at: Instant,
    hole: Option<u64>,
    /// Keys that were given up on for an outage since the last success.
    lost_keys: usize,
    /// Why no record from this ticket on is sent.
    halted: Option<(Ticket, Error, u32)>,
}

impl<'a, 'p> DirectLane<'a, 'p> {
    pub fn new(pass: &'a Pass<'p>, track: Track<'a>, sink: &'a dyn Direct) -> Self {
        let limits = sink.limits();
        let concurrency = if limits.concurrent { pass.concurrency } else { 1 };
        let owner = pass.claim.owner(track.name);
        let seed = format!("{}\0{}\0{}\0{}", owner.state, owner.job, pass.claim.fence.generation, owner.sink);
        Self {
            keeper: Keeper::new(pass, Some(track.name)),
            window: Window::new(concurrency == 1 || pass.ordering_key.is_some()),
            events: FuturesUnordered::new(),
            sending: 0,
            retries: VecDeque::new(),
            earlier_requests: None,
            key_seed: xxh3_128(seed.as_bytes()),
            succeeded: Vec::new(),
            txn: Txn::default(),
            seen: 0,
            filled_at: Instant::now(),
            hole: None,
            lost_keys: 0,
            halted: None,
            pass,
            track,
            sink,
            limits,
            concurrency,
        }
    }

    /// Gives the error that it stopped at, if any, and how many tries that took.
    pub async fn run(mut self, inbox: &mut Inbox) -> Result<Option<(Error, u32)>> {
        let (mut open, stop) = (true, &self.pass.stop);
        loop {
            self.start_requests().await?;
            let going = !stop.is_cancelled();
            let takes_more = open && going && self.halted.is_none();
            let has_room = self.window.waiting() < LOOK_AHEAD.max(2 * self.limits.batch_size);
            let fills = going && self.next_ticket().is_some() && self.has_turn();
            if self.events.is_empty() && !takes_more && !fills {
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
                    Some(item) => self.take_in(item).await,
                    None => (open, self.filled_at) = (false, Instant::now()),
                },
                () = tokio::time::sleep_until(self.filled_at), if fills => {}
                () = stop.cancelled(), if going => {}
            }
        }
        Ok(self.halted.map(|(_, error, failures)| (error, failures)))
    }

    async fn take_in(&mut self, item: Arc<Item>) {
        let end = item.end;
        match &item.body {
            Body::Records(records) => match self.queue(Arc::clone(&item), Arc::clone(records)).await {
                Ok(()) => self.filled_at = Instant::now() + LINGER,
                Err(error) => return self.halt(Ticket::MAX, error, 1),
            },
            Body::Drained => self.filled_at = Instant::now(),
            Body::Step | Body::Boundary => {}
        }
        self.seen = end;
    }

    async fn queue(&mut self, item: Arc<Item>, records: Arc<super::item::Records>) -> Result<()> {
        self.keeper.load(self.pass).await?;
        self.load_earlier_requests().await?;
        let parcel = Arc::new(Parcel::new(self.pass, self.track.name, self.track.transforms, item, records).await?);
        let earlier = self.earlier_requests.as_ref().filter(|requests| !requests.is_empty());
        for (index, unit) in parcel.units.iter().enumerate() {
            let earlier_request = earlier.and_then(|requests| requests.get(&self.key_of(&parcel, unit)).copied());
            let company = Company { limit: self.limits.batch_size.max(1), earlier_request };
            self.window.push(Slot { parcel: Arc::clone(&parcel), index, company });
        }
        Ok(())
    }

    fn remembers_requests(&self) -> bool {
        self.limits.keyed && self.limits.whole_batches && self.limits.batch_size > 1
    }

    async fn load_earlier_requests(&mut self) -> Result<()> {
        if self.remembers_requests() && self.earlier_requests.is_none() {
            let mut members = HashMap::new();
            for ((_, value), number) in
                self.pass.scope.all(KeyRange::prefix(self.requests_prefix())).await?.iter().zip(0..)
            {
                members.extend(decode::<Vec<u128>>(value)?.into_iter().map(|key| (key, number)));
            }
            self.earlier_requests = Some(members);
        }
        Ok(())
    }

    fn requests_prefix(&self) -> Vec<u8> {
        [self.pass.marks_prefix, &marks::requests(self.track.name)].concat()
    }

    fn request_entry(&self, request: &Request) -> Option<Vec<u8>> {
        self.remembers_requests().then(|| [self.requests_prefix().as_slice(), &request.key.to_be_bytes()].concat())
    }

    fn key_of(&self, parcel: &Parcel, unit: &Unit) -> u128 {
        if !self.limits.keyed {
            return 0;
        }
        let id = record_id(&parcel.records.chunk, unit.input);
        xxh3_128(&[self.key_seed.to_be_bytes().as_slice(), &id.to_be_bytes(), &unit.part.to_be_bytes()].concat())
    }

    fn next_ticket(&self) -> Option<Ticket> {
        self.window.next_ready().filter(|&ticket| ticket < self.halt_ticket())
    }

    fn halt_ticket(&self) -> Ticket {
        self.halted.as_ref().map_or(Ticket::MAX, |(ticket, ..)| *ticket)
    }

    /// How many keys may be in trouble at once before the sink is taken to be down as a whole.
    fn most_troubled_keys(&self) -> usize {
        8 * self.concurrency + 32
    }

    /// A request that backs off gives up its turn only where others may overtake it.
    fn has_turn(&self) -> bool {
        let spare = if self.pass.ordering_key.is_some() { self.most_troubled_keys() } else { 0 };
        self.sending < self.concurrency && self.events.len() + self.retries.len() < self.concurrency + spare
    }

    /// Launches all the requests that may start, and commits what has succeeded. A request goes out only
    /// when `events` is next polled, which is after that commit.
    async fn start_requests(&mut self) -> Result<()> {
        while !self.pass.stop.is_cancelled() && self.sending < self.concurrency {
            let Some(flight) = self.retries.pop_front() else { break };
            self.launch(flight);
        }
        while !self.pass.stop.is_cancelled() && self.has_turn() {
            let Some(head) = self.next_ticket() else { break };
            let is_stuck = self.track.stuck.holds(self.pass, self.window.slot(head).unit().key);
            let is_plain = |slot: &Slot| {
                slot.unit().output.is_some()
                    && slot.unit().key.is_none_or(|key| !self.keeper.holds(Some(key)) && !self.track.stuck.knows(key))
            };
            let (slot, halt) = (self.window.slot(head), self.halt_ticket());
            let (parcel, unit) = (Arc::clone(&slot.parcel), *slot.unit());
            let is_short = self.limits.whole_batches && self.window.waiting() < slot.company.limit;
            if is_plain(slot) && is_short && Instant::now() < self.filled_at {
                break;
            }
            let tickets = self.window.take(|ticket, slot| ticket < halt && is_plain(slot));
            if is_stuck {
                self.pass_over(head);
            } else if self.keeper.holds(unit.key) {
                self.keep(head, None).await?;
            } else if let Some(error) = parcel.fault(&unit) {
                self.give_up(&tickets, error, 1).await?;
            } else {
                let flight = self.flight(tickets);
                self.launch(flight);
            }
        }
        self.commit().await
    }

    fn flight(&mut self, tickets: Vec<Ticket>) -> Flight {
        let member = |&ticket: &Ticket| {
            let slot = self.window.slot(ticket);
            let (batch, index) = (Arc::clone(&slot.parcel.batch), slot.unit().output.unwrap_or_default());
            Member { batch, index, key: self.key_of(&slot.parcel, slot.unit()) }
        };
        let members: Vec<Member> = tickets.iter().map(member).collect();
        let key = match members.as_slice() {
            [only] => only.key,
            _ if !self.limits.keyed => 0,
            _ => {
                let mut hasher = Xxh3::new();
                members.iter().for_each(|member| hasher.update(&member.key.to_be_bytes()));
                hasher.digest128()
            }
        };
        let request = Request { members, key };
        if let Some(entry) = self.request_entry(&request) {
            self.pass.note_marks_written();
            self.txn.save(entry, &request.members.iter().map(|member| member.key).collect::<Vec<_>>());
        }
        Flight { tickets, request, failures: 0, since: Instant::now() }
    }

    fn launch(&mut self, flight: Flight) {
        let sink = self.sink;
        self.sending += 1;
        self.events.push(Box::pin(async move {
            let answer = sink.send(&flight.request).await;
            Event::Answered(flight, answer)
        }));
    }

    async fn handle(&mut self, event: Event) -> Result<()> {
        let (flight, answer) = match event {
            Event::BackedOff(flight) => {
                self.retries.push_back(flight);
                return Ok(());
            }
            Event::Answered(flight, answer) => (flight, answer),
        };
        self.sending -= 1;
        match answer {
            Ok(()) => {
                failpoint::reach("after-send");
                self.succeed(&flight);
            }
            Err(error) if error.class() == Class::BadRecord && flight.tickets.len() > 1 => {
                self.forget_request(&flight.request);
                self.window.put_back(&flight.tickets, flight.tickets.len().div_ceil(2));
            }
            Err(error) => return self.fail(flight, error).await,
        }
        Ok(())
    }

    fn forget_request(&mut self, request: &Request) {
        if let Some(entry) = self.request_entry(request) {
            self.txn.delete(entry);
        }
    }

    fn succeed(&mut self, flight: &Flight) {
        self.forget_request(&flight.request);
        if flight.failures > 0 {
            self.pass.monitor.set_retrying(None);
        }
        (*self.track.has_succeeded, self.lost_keys) = (true, 0);
        for (&ticket, member) in flight.tickets.iter().zip(&flight.request.members) {
            if self.track.is_watched {
                self.pass.monitor.note_sent(&member.batch, member.index..member.index + 1);
            }
            let slot = self.window.resolve(ticket);
            self.track.stuck.clear(slot.unit().key);
            self.succeeded.push(slot);
        }
    }

    async fn fail(&mut self, mut flight: Flight, error: Error) -> Result<()> {
        flight.failures += 1;
        let head = self.window.slot(flight.tickets[0]);
        let is_kept = error.class() == Class::BadRecord && head.parcel.keeps_bad_records(self.pass);
        // What failed in an earlier poll has had its attempts, and gets one try in each poll after that.
        let has_had_attempts =
            self.track.stuck.failures(head.unit().key) > 0 || (self.track.was_down && !*self.track.has_succeeded);
        if flight.failures >= self.pass.settings.retry.attempts
            || (!is_kept && (has_had_attempts || self.stalls_other_keys(&flight)))
        {
            if is_kept {
                self.forget_request(&flight.request);
                self.pass.monitor.set_retrying(None);
            }
            return self.give_up(&flight.tickets, error, flight.failures).await;
        }
        self.pass.monitor.set_retrying(Some(error.message().to_owned()));
        let (until, stop) = (Wait::new(error, flight.failures, &self.pass.settings.retry).until, &self.pass.stop);
        self.events.push(Box::pin(async move {
            stop.run_until_cancelled(tokio::time::sleep_until(until)).await;
            Event::BackedOff(flight)
        }));
        Ok(())
    }

    /// Whether records of other keys cannot be read until this request is out of the way. It then has its
    /// remaining attempts in later polls.
    fn stalls_other_keys(&self, flight: &Flight) -> bool {
        let is_full = self.window.waiting() >= LOOK_AHEAD || self.pass.shared.is_pool_full.load(Relaxed);
        self.pass.ordering_key.is_some() && is_full && self.next_ticket().is_none() && flight.since.elapsed() >= STALL
    }

    async fn give_up(&mut self, tickets: &[Ticket], error: Error, failures: u32) -> Result<()> {
        let head = self.window.slot(tickets[0]);
        if error.class() == Class::BadRecord && head.parcel.keeps_bad_records(self.pass) {
            return self.keep(tickets[0], Some(&error)).await;
        }
        let error = head.parcel.blocked_at(head.unit(), error);
        // Keys that an earlier poll gave up on do not count, or they could starve those behind them.
        if error.class() != Class::BadRecord && self.track.stuck.failures(head.unit().key) == 0 {
            self.lost_keys += 1;
        }
        let mut goes_on = self.lost_keys < self.most_troubled_keys();
        for &ticket in tickets {
            goes_on &= self.track.stuck.add(self.pass, self.window.slot(ticket).unit().key, &error, failures);
        }
        if goes_on {
            tickets.iter().for_each(|&ticket| self.pass_over(ticket));
        } else {
            // The records stay unresolved, and so hold back both their lines and the frontier.
            self.halt(tickets[0], error, failures);
        }
        Ok(())
    }

    fn halt(&mut self, ticket: Ticket, error: Error, failures: u32) {
        if self.halted.as_ref().is_none_or(|(earlier, ..)| ticket < *earlier) {
            self.halted = Some((ticket, error, failures));
        }
        self.filled_at = Instant::now();
    }

    async fn keep(&mut self, ticket: Ticket, error: Option<&Error>) -> Result<()> {
        let slot = self.window.resolve(ticket);
        self.keeper.keep(self.pass, slot.parcel.withdraw(slot.unit()), error, &mut self.txn).await?;
        self.succeeded.push(slot);
        Ok(())
    }

    /// Leaves a record for a later poll.
    fn pass_over(&mut self, ticket: Ticket) {
        let slot = self.window.resolve(ticket);
        let place = slot.parcel.place(slot.unit());
        self.hole = Some(self.hole.map_or(place, |earlier| earlier.min(place)));
    }

    /// Stores the successes: as progress where the watermark can pass them, and as marks where it cannot.
    async fn commit(&mut self) -> Result<()> {
        let mut tracker = self.pass.tracker().await;
        if let Some(hole) = self.hole {
            tracker.set_hole(hole);
        }
        let frontier = self.window.frontier().unwrap_or(self.seen);
        tracker.set_done(self.track.index, frontier.min(self.hole.unwrap_or(u64::MAX)));
        let (safe, mut ahead) = (tracker.safe(), std::mem::take(&mut self.succeeded));
        ahead.retain(|slot| slot.parcel.place(slot.unit()) >= safe);
        ahead.sort_by_key(|slot| (slot.parcel.item.start, slot.index));
        let mut txn = std::mem::take(&mut self.txn);
        for slots in ahead.chunk_by(|one, other| Arc::ptr_eq(&one.parcel, &other.parcel)) {
            let units: Vec<Unit> = slots.iter().map(|slot| *slot.unit()).collect();
            marks::add(self.pass, self.track.name, 0, &slots[0].parcel, &units, &mut txn);
        }
        self.pass.advance(&mut tracker, txn).await
    }
}
