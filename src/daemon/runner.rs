//! One job's task in the daemon: waits for a reason to poll, and polls. Being one task, it never has
//! two polls under way. While it waits it holds no thread and no buffer.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::lateness::Lateness;
use super::leases::Tenure;
use super::timetable::{Appointment, Timetable};
use super::{Shared, alarm};
use crate::config::Schedule;
use crate::control::{Entry, Live, views};
use crate::engine::{Job, Outcome};
use crate::error::{Class, Result};
use crate::job_file::JobConfig;
use crate::state::{Durability, KeyRange, Txn, keys};

pub struct Runner {
    pub entry: Arc<Entry>,
    pub live: Arc<Live>,
    pub job: Job,
    pub shared: Arc<Shared>,
}

/// What the runner knows during one tenure.
struct Agenda {
    timetable: Timetable,
    /// The appointment that the state holds.
    kept: Option<Appointment>,
    lateness: Option<Lateness>,
    is_paused: bool,
    /// Until then, only a person can start a poll.
    not_before: Instant,
    /// There is a reason to poll that no whole poll has served yet.
    is_owed: bool,
    is_asked: bool,
    retry_at: Option<Instant>,
    waiters: Vec<oneshot::Sender<views::Outcome>>,
    /// The cron time for which the alarm is set, and its bell.
    alarm: (Option<DateTime<Utc>>, Arc<Notify>),
}

impl Runner {
    /// Returns once the runner is retired.
    pub async fn run(mut self) {
        let (entry, live, shared) = (Arc::clone(&self.entry), Arc::clone(&self.live), Arc::clone(&self.shared));
        let Ok(config) = entry.config() else { return };
        let (not_before, wake) = (Instant::now() + config.start_delay, self.job.watch());
        while let Some(Some(mut tenure)) = live.retired.run_until_cancelled(shared.leases.acquire(entry.name())).await {
            live.set_held(true);
            if let Err(error) = self.serve(config, &mut tenure, &wake, not_before).await {
                if error.class() == Class::Fatal {
                    shared.fail(error.at(format!("job \"{}\"", entry.name())));
                } else {
                    tracing::warn!(job = entry.name(), "its state cannot be read, so it waits: {error}");
                    live.retired.run_until_cancelled(tokio::time::sleep(Duration::from_secs(5))).await;
                }
            }
            live.set_held(false);
        }
    }

    async fn serve(
        &mut self,
        config: &JobConfig,
        tenure: &mut Tenure,
        wake: &Notify,
        not_before: Instant,
    ) -> Result<()> {
        let mut agenda = Box::pin(self.agenda(config, not_before)).await?;
        while !self.live.retired.is_cancelled() && !tenure.ended.is_cancelled() {
            let asked = self.live.take_asked();
            agenda.is_asked |= asked.poll;
            agenda.waiters.extend(asked.waiters);
            if asked.changed {
                Box::pin(self.look_again(config, &mut agenda)).await?;
            }
            if agenda.wants_poll() {
                Box::pin(self.poll(tenure, &mut agenda)).await?;
            }
            if let Some(lateness) = &mut agenda.lateness {
                Box::pin(lateness.review(&self.entry, &mut self.job)).await;
            }
            if !agenda.is_paused && (agenda.is_asked || (agenda.is_owed && not_before <= Instant::now())) {
                tokio::task::yield_now().await;
            } else {
                self.rest(tenure, wake, &mut agenda).await;
            }
        }
        Ok(())
    }

    async fn agenda(&mut self, config: &JobConfig, not_before: Instant) -> Result<Agenda> {
        let (stored, kept) =
            (self.entry.state.stored().await?, self.entry.state.scope().load(keys::APPOINTMENT).await?);
        let mut agenda = Agenda {
            timetable: Timetable::new(&config.schedule, kept.as_ref(), Utc::now()),
            kept,
            lateness: Lateness::load(&self.entry).await?,
            is_paused: stored.paused,
            not_before,
            // Whatever the schedule, a job goes on trying what has failed.
            is_owed: self.job.is_live() || stored.report.trouble.is_some() || self.has_replays().await?,
            is_asked: false,
            retry_at: None,
            waiters: Vec::new(),
            alarm: Default::default(),
        };
        self.keep_appointment(&mut agenda).await?;
        Ok(agenda)
    }

    /// After a pause, a resume, a reset or a replay.
    async fn look_again(&mut self, config: &JobConfig, agenda: &mut Agenda) -> Result<()> {
        agenda.is_paused = self.entry.state.is_paused().await?;
        agenda.lateness = Lateness::load(&self.entry).await?;
        self.job.hurry();
        // A job on a cron or on `manual` keeps to that, unless it has unfinished work.
        let is_eager = self.job.is_live() || matches!(config.schedule, Schedule::Every(_));
        agenda.is_owed |= is_eager || agenda.retry_at.is_some() || self.has_replays().await?;
        Ok(())
    }

    async fn has_replays(&mut self) -> Result<bool> {
        Ok(!self.entry.state.scope().scan(&KeyRange::prefix(keys::REPLAYS), 1).await?.is_empty())
    }

    async fn poll(&mut self, tenure: &mut Tenure, agenda: &mut Agenda) -> Result<()> {
        let Some(stop) = self.live.begin_poll() else { return Ok(()) };
        if agenda.is_asked {
            self.job.hurry();
        }
        let outcome = attend(self.job.poll(&stop), &stop, &self.live, tenure).await;
        self.live.end_poll(outcome.error.is_some());
        agenda.retry_at = outcome.retry_at;
        if let Some(lateness) = agenda.lateness.as_mut().filter(|_| outcome.delivered > 0) {
            lateness.note_delivery();
        }
        if let Some(error) = outcome.error.as_ref().filter(|error| error.class() == Class::Fatal) {
            return Err(error.clone());
        }
        if stop.is_cancelled() {
            return Ok(());
        }
        (agenda.is_owed, agenda.is_asked) = (false, false);
        if outcome.error.is_none() {
            self.keep_appointment(agenda).await?;
        }
        if !agenda.waiters.is_empty() {
            let shown = report(&self.entry, &outcome).await;
            agenda.waiters.drain(..).for_each(|waiter| drop(waiter.send(shown.clone())));
        }
        Ok(())
    }

    async fn keep_appointment(&mut self, agenda: &mut Agenda) -> Result<()> {
        let appointment = agenda.timetable.appointment();
        if appointment != agenda.kept {
            let mut txn = Txn::default();
            match &appointment {
                Some(appointment) => txn.save(keys::APPOINTMENT, appointment),
                None => txn.delete(keys::APPOINTMENT),
            }
            self.entry.state.scope().commit(txn, Durability::Logged).await?;
            agenda.kept = appointment;
        }
        Ok(())
    }

    /// Waits until there may be something to do.
    async fn rest(&mut self, tenure: &mut Tenure, wake: &Notify, agenda: &mut Agenda) {
        let (instant, cron_time) = agenda.next();
        let in_wall_time = |instant: Instant| Utc::now() + instant.saturating_duration_since(Instant::now());
        self.live.set_next_poll(instant.map(in_wall_time).into_iter().chain(cron_time).min());
        if let Some(time) = cron_time.filter(|time| agenda.alarm.0.replace(*time) != Some(*time)) {
            Box::pin(self.shared.alarms.set(time, &agenda.alarm.1)).await;
        }
        let time = cron_time.into_iter().chain(agenda.lateness.as_ref().and_then(Lateness::next_review)).min();
        tokio::select! {
            biased;
            () = when(instant.map(sleep_until)) => {}
            () = when(time.map(|time| alarm::nap_towards(time, &agenda.alarm.1))) => {}
            () = wake.notified() => agenda.is_owed = true,
            () = self.live.bell.notified() => {}
            Some(nudge) = tenure.nudges.recv() => self.live.nudge(nudge),
            () = tenure.ended.cancelled() => {}
            () = self.live.retired.cancelled() => {}
        }
    }
}

impl Agenda {
    fn wants_poll(&mut self) -> bool {
        if self.is_paused {
            self.is_asked = false;
            self.waiters.clear();
            return false;
        }
        let now = Instant::now();
        self.is_owed |= self.retry_at.is_some_and(|at| at <= now);
        if self.not_before > now {
            return self.is_asked;
        }
        self.is_owed |= self.timetable.take_due(Utc::now());
        self.is_owed || self.is_asked
    }

    /// When to look again, by the steady clock and by the wall clock.
    fn next(&self) -> (Option<Instant>, Option<DateTime<Utc>>) {
        if self.is_paused {
            (None, None)
        } else if self.not_before > Instant::now() {
            (Some(self.not_before), None)
        } else {
            (self.timetable.next_instant().into_iter().chain(self.retry_at).min(), self.timetable.next_time())
        }
    }
}

async fn when(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}

/// Drives a poll to its end. Meanwhile it passes on what other nodes ask, and stops the poll if the tenure ends.
pub async fn attend(
    poll: impl Future<Output = Outcome>,
    stop: &CancellationToken,
    live: &Live,
    tenure: &mut Tenure,
) -> Outcome {
    let mut poll = std::pin::pin!(poll);
    loop {
        tokio::select! {
            biased;
            outcome = &mut poll => return outcome,
            () = tenure.ended.cancelled(), if !stop.is_cancelled() => stop.cancel(),
            Some(nudge) = tenure.nudges.recv() => live.nudge(nudge),
        }
    }
}

pub async fn report(entry: &Entry, outcome: &Outcome) -> views::Outcome {
    views::Outcome {
        delivered: outcome.delivered,
        dead_letters: outcome.dead_letters,
        watermark: entry.state.watermark().await.unwrap_or_default(),
        error: outcome.error.as_ref().map(|error| error.message().to_owned()),
        help: outcome.error.as_ref().and_then(|error| error.help()).map(str::to_owned),
    }
}
