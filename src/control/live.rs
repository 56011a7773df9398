//! What a job's runner shares with those who ask things of it. A request is noted before the runner is
//! woken, so none is lost, and many become one.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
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
    /// Rings when something has been asked.
    pub bell: Notify,
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    shown: Shown,
    asked: Asked,
    /// Stops the poll under way.
    interrupt: Option<CancellationToken>,
}

/// The runner's part of a job's status.
#[derive(Clone, Default)]
pub struct Shown {
    pub is_held: bool,
    /// When the poll under way began, and what the monitor had counted by then.
    pub polling: Option<(DateTime<Utc>, u64)>,
    pub next_poll: Option<DateTime<Utc>>,
    pub polls: u64,
    pub failed_polls: u64,
    /// Why the job runs on older settings than its file has.
    pub stale: Option<String>,
}

#[derive(Default)]
pub struct Asked {
    /// The state was changed from outside, and has to be read again.
    pub changed: bool,
    pub poll: bool,
    /// They wait for a poll that begins after they asked.
    pub waiters: Vec<oneshot::Sender<Outcome>>,
}

impl Live {
    pub fn new(monitor: Arc<Monitor>, hook: Option<Arc<dyn Hook>>, retired: CancellationToken) -> Arc<Self> {
        Arc::new(Self { monitor, hook, retired, bell: Notify::new(), desk: Mutex::default() })
    }

    pub fn shown(&self) -> Shown {
        self.desk.lock().shown.clone()
    }

    pub fn is_held(&self) -> bool {
        self.desk.lock().shown.is_held
    }

    /// Those who wait for a poll here are let go with the job.
    pub fn set_held(&self, is_held: bool) {
        let mut desk = self.desk.lock();
        desk.shown.is_held = is_held;
        if !is_held {
            desk.shown.next_poll = None;
            desk.asked.waiters.clear();
        }
    }

    pub fn set_next_poll(&self, time: Option<DateTime<Utc>>) {
        self.desk.lock().shown.next_poll = time;
    }

    pub fn set_stale(&self, cause: Option<String>) {
        self.desk.lock().shown.stale = cause;
    }

    /// A change also stops the poll under way, which began on the old state.
    pub fn nudge(&self, nudge: Nudge) {
        let mut desk = self.desk.lock();
        match nudge {
            Nudge::Poll => desk.asked.poll = true,
            Nudge::Changed => {
                desk.asked.changed = true;
                desk.interrupt.iter().for_each(CancellationToken::cancel);
            }
        }
        self.bell.notify_one();
    }

    /// Asks for a poll. `None` if the job stopped or was paused before that had ended.
    pub async fn poll_and_wait(&self) -> Option<Outcome> {
        let (waiter, outcome) = oneshot::channel();
        {
            let waiters = &mut self.desk.lock().asked.waiters;
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(waiter);
        }
        self.nudge(Nudge::Poll);
        tokio::select! {
            biased;
            outcome = outcome => outcome.ok(),
            () = self.retired.cancelled() => None,
        }
    }

    pub fn take_asked(&self) -> Asked {
        std::mem::take(&mut self.desk.lock().asked)
    }

    /// Gives the token that stops the poll, or `None` if there is a change to look at first.
    pub fn begin_poll(&self) -> Option<CancellationToken> {
        let mut desk = self.desk.lock();
        if desk.asked.changed {
            return None;
        }
        desk.shown.polling = Some((Utc::now(), self.monitor.sent()));
        Some(desk.interrupt.insert(self.retired.child_token()).clone())
    }

    pub fn end_poll(&self, has_failed: bool) {
        let mut desk = self.desk.lock();
        desk.interrupt = None;
        desk.shown.polling = None;
        desk.shown.polls += 1;
        desk.shown.failed_polls += u64::from(has_failed);
    }
}
