//! The lane of an at-least-once sink: sends requests side by side, tries them again, and records each success
//! before it starts another request, so that a crash repeats only what was in flight.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::gate::Keeper;
use super::item::{Body, Inbox, Item, Records};
use super::marks;
use super::parcel::{Parcel, Track, Unit};
use super::pass::Pass;

use super::requests::Requests;
use super::wait::Wait;
use super::window::{Company, Slot, Ticket, Window};
use crate::connector::sink::{Direct, Limits, Request};
use crate::error::{Class, Error, Result};
use crate::failpoint;

use crate::state::Txn;

/// How far ahead the lane looks for records of other keys.
const LOOK_AHEAD: usize = 16 * 1024;
/// How long a request that is not full waits for more records.
const LINGER: Duration = Duration::from_millis(50);

/// How long one that is being made again waits for the rest of its records, which may be gone.
const REUNION: Duration = Duration::from_secs(2);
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
    /// The pass stopped before the request's turn under a rate limit.
    CalledOff,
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
    requests: Requests,

    /// What has succeeded since the last commit, and the dead letters among it.
    succeeded: Vec<Slot>,
    txn: Txn,
    /// The place up to which items have been taken in.
    seen: u64,
    /// When records last came. `None` if no more are to be expected for now.
    last_intake: Option<Instant>,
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
        Self {
            keeper: Keeper::new(pass, Some(track.gate)),
            window: Window::new(concurrency == 1 || pass.ordering_key.is_some()),
            events: FuturesUnordered::new(),
            sending: 0,
            retries: VecDeque::new(),
            requests: Requests::new(pass, track.name, limits),

            succeeded: Vec::new(),
            txn: Txn::default(),
            seen: 0,
            last_intake: None,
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
            let fills = self.next_ticket().filter(|_| going && self.has_turn()).map(|head| self.filled_at(head));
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
                    Some(item) => self.take_in(item).await,
                    None => { open = false; self.expect_no_more(); }
                },
                () = tokio::time::sleep_until(fills.flatten().unwrap_or_else(Instant::now)), if fills.is_some() => {}
                () = stop.cancelled(), if going => {}
            }
        }
        Ok(self.halted.map(|(_, error, failures)| (error, failures)))
    }

    async fn take_in(&mut self, item: Arc<Item>) {
        let end = item.end;
        match &item.body {
            Body::Records(records) => match self.queue(Arc::clone(&item), Arc::clone(records)).await {
                Ok(()) => self.last_intake = Some(Instant::now()),
                Err(error) => return self.halt(Ticket::MAX, error, 1),
            },
            Body::Drained => self.expect_no_more(),
            Body::Step | Body::Unreadable | Body::Boundary => {}
        }
        self.seen = end;
    }

    async fn queue(&mut self, item: Arc<Item>, records: Arc<Records>) -> Result<()> {
        self.keeper.load(self.pass).await?;
        self.requests.load(self.pass).await?;
        let parcel = Arc::new(Parcel::new(self.pass, &mut self.track, item, records).await?);
        for (index, unit) in parcel.units.iter().enumerate() {
            let company =
                Company { limit: self.limits.batch_size.max(1), earlier_request: self.requests.rejoin(&parcel, unit) };
            self.window.push(Slot { parcel: Arc::clone(&parcel), index, company });
        }
        Ok(())
    }

    fn expect_no_more(&mut self) {
        self.last_intake = None;
    }

    /// Until when the request that `head` would start waits for more records, if it does.
    fn filled_at(&self, head: Ticket) -> Option<Instant> {
        let company = self.window.slot(head).company;
        let wait = match company.earlier_request {
            Some(earlier) => self.requests.lacks_members(earlier).then_some(REUNION),
            None => (self.limits.whole_batches && self.window.waiting() < company.limit).then_some(LINGER),
        };
        Some(self.last_intake? + wait?)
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
            if is_plain(slot) && self.filled_at(head).is_some_and(|at| Instant::now() < at) {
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
        let slots: Vec<&Slot> = tickets.iter().map(|&ticket| self.window.slot(ticket)).collect();
        let request = self.requests.make(self.pass, &slots, &mut self.txn);
        Flight { tickets, request, failures: 0, since: Instant::now() }
    }

    fn launch(&mut self, flight: Flight) {
        let (sink, stop) = (self.sink, &self.pass.stop);
        self.sending += 1;
        self.events.push(Box::pin(async move {
            if stop.run_until_cancelled(sink.approach()).await.is_none() {
                return Event::CalledOff;
            }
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
            Event::CalledOff => {
                self.sending -= 1;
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
                self.requests.forget(&flight.request, &mut self.txn);
                self.window.put_back(&flight.tickets, flight.tickets.len().div_ceil(2));
            }
            Err(error) => return self.fail(flight, error).await,
        }
        Ok(())
    }

    fn succeed(&mut self, flight: &Flight) {
        self.requests.forget(&flight.request, &mut self.txn);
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
                self.requests.forget(&flight.request, &mut self.txn);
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
        self.expect_no_more();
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
