//! What a job's runner shares with those who ask things of it. A request is noted before the runner is
//! woken, so none is lost, and many become one.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::views::Outcome;
use crate::connector::hook::Hook;
use crate::engine::Monitor;
use crate::state::job::Nudge;

pub struct Live {
    pub monitor: Arc<Monitor>,
    pub hook: Option<Arc<dyn Hook>>,
    /// Cancelled when the runner is to end for good.
    pub retired: CancellationToken,
    /// Notified when there is a request.
    pub wake: Notify,
    exchange: Mutex<Exchange>,
}

#[derive(Default)]
struct Exchange {
    shown: RunnerStatus,
    requests: Requests,
    /// Stops the poll under way.
    interrupt: Option<CancellationToken>,
}

/// The runner's part of a job's status.
#[derive(Clone, Default)]
pub struct RunnerStatus {
    pub is_held: bool,
    /// When the poll under way began, and what the monitor had counted by then.
    pub polling: Option<(DateTime<Utc>, u64)>,
    /// Whether that poll is a turn of a backfill, which says nothing of how far behind the job is.
    pub is_backfilling: bool,
    pub next_poll: Option<DateTime<Utc>>,
    pub polls: u64,
    pub failed_polls: u64,
    /// Why the job runs on older settings than its file has.
    pub stale: Option<String>,
}

#[derive(Default)]
pub struct Requests {
    /// The state was changed from outside, and has to be read again.
    pub changed: bool,
    pub poll: bool,
    /// Alerts were put in the state from outside.
    pub alerts: bool,
    /// They wait for a poll that begins after they asked.
    pub waiters: Vec<oneshot::Sender<Outcome>>,
}

impl Live {
    pub fn new(monitor: Arc<Monitor>, hook: Option<Arc<dyn Hook>>, retired: CancellationToken) -> Arc<Self> {
        Arc::new(Self { monitor, hook, retired, wake: Notify::new(), exchange: Mutex::default() })
    }

    pub fn shown(&self) -> RunnerStatus {
        self.exchange.lock().shown.clone()
    }

    pub fn is_held(&self) -> bool {
        self.exchange.lock().shown.is_held
    }

    /// Those who wait for a poll here are let go with the job.
    pub fn set_held(&self, is_held: bool) {
        let mut exchange = self.exchange.lock();
        exchange.shown.is_held = is_held;
        if !is_held {
            exchange.shown.next_poll = None;
            exchange.requests.waiters.clear();
        }
    }

    pub fn set_next_poll(&self, time: Option<DateTime<Utc>>) {
        self.exchange.lock().shown.next_poll = time;
    }

    pub fn set_stale(&self, cause: Option<String>) {
        self.exchange.lock().shown.stale = cause;
    }

    /// A change also stops the poll under way, which began on the old state.
    pub fn nudge(&self, nudge: Nudge) {
        let mut exchange = self.exchange.lock();
        match nudge {
            Nudge::Poll => exchange.requests.poll = true,
            Nudge::Changed => {
                exchange.requests.changed = true;
                exchange.interrupt.iter().for_each(CancellationToken::cancel);
            }
        }
        self.wake.notify_one();
    }

    /// Asks for a poll. `None` if the job stopped or was paused before that had ended.
    pub async fn poll_and_wait(&self) -> Option<Outcome> {
        self.wait_for_poll(true).await
    }

    /// Waits for a whole poll that begins after this call. Unless `asks_for_it`, that is the job's own next one.
    pub async fn wait_for_poll(&self, asks_for_it: bool) -> Option<Outcome> {
        let (waiter, outcome) = oneshot::channel();
        {
            let waiters = &mut self.exchange.lock().requests.waiters;
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(waiter);
        }
        if asks_for_it {
            self.nudge(Nudge::Poll);
        } else {
            self.wake.notify_one();
        }
        tokio::select! {
            biased;
            outcome = outcome => outcome.ok(),
            () = self.retired.cancelled() => None,
        }
    }

    pub(super) fn ask_to_send_alerts(&self) {
        self.exchange.lock().requests.alerts = true;
        self.wake.notify_one();
    }

    /// Some of the records being delivered, as JSON, until the runner ends.
    pub(super) fn sample(&self) -> BoxStream<'static, String> {
        let records = stream::unfold(self.monitor.tail(), |mut records| async {
            loop {
                match records.recv().await {
                    Ok(record) => return Some((record.to_string(), records)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        records.take_until(self.retired.clone().cancelled_owned()).boxed()
    }

    pub fn take_requests(&self) -> Requests {
        std::mem::take(&mut self.exchange.lock().requests)
    }

    /// Gives the token that stops the poll, or `None` if there is a change to look at first.
    pub fn begin_poll(&self) -> Option<CancellationToken> {
        let mut exchange = self.exchange.lock();
        if exchange.requests.changed {
            return None;
        }
        exchange.shown.polling = Some((Utc::now(), self.monitor.sent()));
        Some(exchange.interrupt.insert(self.retired.child_token()).clone())
    }

    /// As `begin_poll`, for a turn of a backfill.
    pub fn begin_turn(&self) -> Option<CancellationToken> {
        self.begin_poll().inspect(|_| self.exchange.lock().shown.is_backfilling = true)
    }

    pub fn end_poll(&self, has_failed: bool) {
        let mut exchange = self.exchange.lock();
        exchange.interrupt = None;
        exchange.shown.polling = None;
        let was_turn = std::mem::take(&mut exchange.shown.is_backfilling);
        exchange.shown.polls += u64::from(!was_turn);
        exchange.shown.failed_polls += u64::from(has_failed);
    }
}
