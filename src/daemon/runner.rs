//! One job's task in the daemon: waits for a reason to poll, and polls. Being one task, it never has
//! two polls under way. While it waits it holds no thread and no buffer.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Schedule;
use tidepoll_store::{Durability, Scope, Txn, keys};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::alarm::{self, Alarm};
use super::auditor::Auditor;
use super::lateness::Lateness;
use super::leases::Lease;
use super::services::Services;
use super::timetable::{NextCronTime, Timetable};
use crate::build;
use crate::control::{Control, Entry, Live, views};
use crate::engine::{Job, Outcome};
use crate::job_file::JobConfig;
use crate::state::backfill::BackfillRequest;

/// A poll that takes this long, and leaves work for the next, does not make its job wait for `commit_every`.
const CATCHING_UP: Duration = Duration::from_secs(2);

pub struct Runner {
    pub entry: Arc<Entry>,
    pub live: Arc<Live>,
    pub job: Job,
    pub services: Arc<Services>,
    pub control: Arc<Control>,
}

/// What the runner knows during one lease.
struct Pending {
    timetable: Timetable,
    /// The cron time that the state holds.
    kept: Option<NextCronTime>,
    lateness: Option<Lateness>,
    is_paused: bool,
    /// The job is live or on an interval, so it polls as soon as it is started or resumed.
    is_eager: bool,
    /// The state says that a poll is owed. Only a job that is not eager needs that.
    is_unfinished: bool,
    /// Until then, only a person can start a poll.
    not_before: Instant,
    /// There is a reason to poll that no whole poll has served yet.
    is_due: bool,
    is_asked: bool,
    /// The schedule is among those reasons.
    is_scheduled: bool,
    retry_at: Option<Instant>,
    /// When the job's backfill wants its next turn, if it has one.
    backfill_at: Option<Instant>,
    waiters: Vec<oneshot::Sender<views::Outcome>>,
    alarm: Alarm,
}

impl Runner {
    /// Returns once the runner is retired.
    pub async fn run(mut self) {
        let (entry, live, services) = (Arc::clone(&self.entry), Arc::clone(&self.live), Arc::clone(&self.services));
        let Ok(config) = entry.config() else { return };
        let (not_before, wake) = (Instant::now() + config.start_delay, self.job.watch());
        while let Some(Some(mut lease)) = live.retired.run_until_cancelled(services.leases.acquire(entry.name())).await
        {
            live.set_held(true);
            if let Err(error) = self.serve(config, &mut lease, &wake, not_before).await {
                if error.class() == Class::Fatal {
                    services.fail(error.at(format!("job \"{}\"", entry.name())));
                } else {
                    tracing::warn!(job = entry.name(), "its state cannot be read, so it waits: {error}");
                    live.retired.run_until_cancelled(tokio::time::sleep(Duration::from_secs(5))).await;
                }
            }
            Box::pin(self.job.finish_alerts()).await;
            live.set_held(false);
        }
    }

    async fn serve(&mut self, config: &JobConfig, lease: &mut Lease, wake: &Notify, not_before: Instant) -> Result<()> {
        let mut pending = Box::pin(self.load(config, not_before)).await?;
        let _auditor = self.start_auditor(config);
        while !self.live.retired.is_cancelled() && !lease.ended.is_cancelled() {
            let asked = self.live.take_requests();
            pending.is_asked |= asked.poll;
            pending.waiters.extend(asked.waiters);
            if asked.changed {
                // What a person has set going does not wait for `commit_every`.
                pending.not_before = not_before;
                Box::pin(self.look_again(&mut pending)).await?;
            }
            if asked.alerts {
                Box::pin(self.job.send_alerts(None, &self.live.retired)).await;
            }
            Box::pin(self.job.retry_alerts(&self.live.retired)).await;
            if pending.wants_poll() {
                Box::pin(self.poll(lease, wake, &mut pending)).await?;
            }
            if !pending.is_paused && pending.backfill_at.is_some_and(|at| at <= Instant::now()) {
                Box::pin(self.backfill(config, lease, wake, &mut pending)).await?;
            }
            if let Some(lateness) = &mut pending.lateness {
                Box::pin(lateness.review(&self.entry, &mut self.job)).await;
            }
            if !pending.is_paused && (pending.is_asked || (pending.is_due && pending.not_before <= Instant::now())) {
                tokio::task::yield_now().await;
            } else {
                self.wait(lease, wake, &mut pending).await;
            }
        }
        Ok(())
    }

    fn start_auditor(&self, config: &JobConfig) -> Option<AbortOnDropHandle<()>> {
        let auditor = Auditor {
            every: config.audit_every.clone()?,
            control: Arc::clone(&self.control),
            entry: Arc::clone(&self.entry),
            live: Arc::clone(&self.live),
            may_ask_for_polls: matches!(config.schedule, Schedule::Every(_)),
        };
        Some(AbortOnDropHandle::new(tokio::spawn(auditor.run())))
    }

    async fn load(&mut self, config: &JobConfig, not_before: Instant) -> Result<Pending> {
        let (stored, kept) =
            (self.entry.state.stored().await?, self.entry.state.scope().load(keys::APPOINTMENT).await?);
        let is_unfinished = self.entry.state.is_unfinished().await?;
        let mut pending = Pending {
            timetable: Timetable::new(&config.schedule, kept.as_ref(), Utc::now()),
            kept,
            lateness: Lateness::load(&self.entry).await?,
            is_paused: stored.paused,
            is_eager: self.job.is_live() || matches!(config.schedule, Schedule::Every(_)),
            is_unfinished,
            not_before,
            // Whatever the schedule, a job goes on with what has failed or was cut short.
            is_due: self.job.is_live()
                || is_unfinished
                || stored.report.trouble.is_some()
                || self.has_replays().await?,
            is_asked: false,
            is_scheduled: false,
            retry_at: None,
            backfill_at: self.backfill_due_at().await?,
            waiters: Vec::new(),
            alarm: Alarm::default(),
        };
        self.store_cron_time(&mut pending).await?;
        self.job.look_for_alerts().await?;
        Ok(pending)
    }

    /// After a pause, a resume, a reset or a replay.
    async fn look_again(&mut self, pending: &mut Pending) -> Result<()> {
        pending.is_paused = self.entry.state.is_paused().await?;
        pending.lateness = Lateness::load(&self.entry).await?;
        pending.backfill_at = self.backfill_due_at().await?;
        self.job.hurry();
        // A job on a cron or on `manual` keeps to that, unless it has unfinished work.
        pending.is_due |=
            pending.is_eager || pending.is_unfinished || pending.retry_at.is_some() || self.has_replays().await?;
        Ok(())
    }

    async fn has_replays(&mut self) -> Result<bool> {
        self.entry.state.has_replays().await
    }

    async fn backfill_due_at(&mut self) -> Result<Option<Instant>> {
        Ok(self.entry.state.backfill().await?.filter(|backfill| !backfill.has_ended()).map(|_| Instant::now()))
    }

    /// Gives the backfill a turn, which lasts until there is something else to do.
    async fn backfill(
        &mut self,
        config: &JobConfig,
        lease: &mut Lease,
        wake: &Notify,
        pending: &mut Pending,
    ) -> Result<()> {
        let Some(stop) = self.live.begin_turn() else { return Ok(()) };
        let ((instant, cron_time), review) =
            (pending.next(), pending.lateness.as_ref().and_then(Lateness::next_review));
        let (live, is_due) = (&self.live, &mut pending.is_due);
        let time = cron_time.into_iter().chain(review).min();
        let alerts_are_due = self.job.alerts_are_due();
        let poll_is_due = async {
            tokio::select! {
                biased;
                () = wake.notified() => *is_due = true,
                () = live.wake.notified() => live.wake.notify_one(),
                () = when(instant.map(sleep_until)) => {}
                () = when(time.map(alarm::sleep_towards)) => {}
                () = alerts_are_due => {}
            }
        };
        let build = |request: &BackfillRequest, live: Scope| build::ranged(config, request, live);
        let outcome = drive(self.job.backfill(&build, poll_is_due, &stop), &stop, live, lease).await;
        live.end_poll(false);
        pending.backfill_at = outcome.retry_at;
        outcome.error.filter(|error| error.class() == Class::Fatal).map_or(Ok(()), Err)
    }

    async fn poll(&mut self, lease: &mut Lease, wake: &Notify, pending: &mut Pending) -> Result<()> {
        if !pending.is_eager {
            // Stored first, so that the poll is finished after a pause, a reload, a crash or a move to another node.
            self.set_unfinished(pending, true).await?;
        }
        let Some(stop) = self.live.begin_poll() else { return Ok(()) };
        if pending.is_asked {
            self.job.hurry();
        }
        if std::mem::take(&mut pending.is_scheduled) {
            self.job.keep_to_schedule();
        }
        let began = Instant::now();
        let outcome = drive(self.job.poll(&stop), &stop, &self.live, lease).await;
        self.live.end_poll(outcome.error.is_some());
        pending.retry_at = outcome.retry_at;
        if let Some(lateness) = pending.lateness.as_mut().filter(|_| outcome.has_advanced)
            && let Err(error) = lateness.note_poll(&self.entry, outcome.delivered > 0).await
        {
            tracing::debug!(job = self.entry.name(), "`expect` may have missed an arrival: {error}");
        }
        if let Some(error) = outcome.error.as_ref().filter(|error| error.class() == Class::Fatal) {
            return Err(error.clone());
        }
        if outcome.is_cut_short(&stop) {
            return Ok(());
        }
        (pending.is_due, pending.is_asked) = (false, false);
        if let Some(every) = self.job.commit_every().filter(|_| outcome.delivered > 0 && outcome.error.is_none()) {
            // A load or a backlog comes in polls of some seconds, each of which asks for the next.
            pending.is_due = wake.notified().now_or_never().is_some();
            if !pending.is_due || began.elapsed() < CATCHING_UP {
                pending.not_before = Instant::now() + every;
            }
        }
        if outcome.error.is_none() {
            // A load that has asked for a further poll is not finished.
            let goes_on = !pending.is_eager && (pending.is_due || wake.notified().now_or_never().is_some());
            pending.is_due |= goes_on;
            self.set_unfinished(pending, goes_on).await?;
            self.store_cron_time(pending).await?;
        }
        if !pending.waiters.is_empty() {
            let shown = report(&self.entry, &outcome).await;
            pending.waiters.drain(..).for_each(|waiter| drop(waiter.send(shown.clone())));
        }
        Ok(())
    }

    async fn set_unfinished(&mut self, pending: &mut Pending, is_unfinished: bool) -> Result<()> {
        if pending.is_unfinished != is_unfinished {
            self.entry.state.set_unfinished(is_unfinished).await?;
            pending.is_unfinished = is_unfinished;
        }
        Ok(())
    }

    async fn store_cron_time(&mut self, pending: &mut Pending) -> Result<()> {
        let next_cron_time = pending.timetable.next_cron_time();
        if next_cron_time != pending.kept {
            let mut txn = Txn::default();
            match &next_cron_time {
                Some(next_cron_time) => txn.save(keys::APPOINTMENT, next_cron_time),
                None => txn.delete(keys::APPOINTMENT),
            }
            self.entry.state.scope().commit(txn, Durability::Logged).await?;
            pending.kept = next_cron_time;
        }
        Ok(())
    }

    /// Waits until there may be something to do.
    async fn wait(&mut self, lease: &mut Lease, wake: &Notify, pending: &mut Pending) {
        let (instant, cron_time) = pending.next();
        let in_wall_time = |instant: Instant| Utc::now() + instant.saturating_duration_since(Instant::now());
        self.live.set_next_poll(instant.map(in_wall_time).into_iter().chain(cron_time).min());
        if let Some(time) = cron_time {
            Box::pin(pending.alarm.set(&self.services.scheduler, time)).await;
        }
        let review = pending.lateness.as_ref().and_then(Lateness::next_review);
        let backfill_at = pending.backfill_at.filter(|_| !pending.is_paused);
        let alerts_are_due = self.job.alerts_are_due();
        tokio::select! {
            biased;
            () = when(instant.map(sleep_until)) => {}
            () = when(cron_time.map(|_| pending.alarm.fired())) => {}
            () = when(review.map(alarm::sleep_towards)) => {}
            () = wake.notified() => pending.is_due = true,
            () = self.live.wake.notified() => {}
            Some(nudge) = lease.nudges.recv() => self.live.nudge(nudge),
            () = when(backfill_at.map(sleep_until)) => {}
            () = alerts_are_due => {}
            () = lease.ended.cancelled() => {}
            () = self.live.retired.cancelled() => {}
        }
    }
}

impl Pending {
    fn wants_poll(&mut self) -> bool {
        if self.is_paused {
            // A poll that was asked for before the pause is made after it.
            self.is_due |= std::mem::take(&mut self.is_asked);
            self.waiters.clear();
            return false;
        }
        let now = Instant::now();
        self.is_due |= self.retry_at.is_some_and(|at| at <= now);
        if self.not_before > now {
            return self.is_asked;
        }
        self.is_scheduled |= self.timetable.take_due(Utc::now());
        self.is_due |= self.is_scheduled;
        self.is_due || self.is_asked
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
        None => std::future::pending().await,
    }
}

/// Drives a poll to its end. Meanwhile it passes on what other nodes ask, and stops the poll if the lease ends.
pub async fn drive(
    poll: impl Future<Output = Outcome>,
    stop: &CancellationToken,
    live: &Live,
    lease: &mut Lease,
) -> Outcome {
    let mut poll = std::pin::pin!(poll);
    loop {
        tokio::select! {
            biased;
            outcome = &mut poll => return outcome,
            () = lease.ended.cancelled(), if !stop.is_cancelled() => stop.cancel(),
            Some(nudge) = lease.nudges.recv() => live.nudge(nudge),
        }
    }
}

pub async fn report(entry: &Entry, outcome: &Outcome) -> views::Outcome {
    views::Outcome {
        delivered: outcome.delivered,
        filtered: outcome.filtered,
        dead_letters: outcome.dead_letters,
        watermark: entry.state.watermark().await.unwrap_or_default(),
        error: outcome.error.as_ref().map(|error| error.message().to_owned()),
        help: outcome.error.as_ref().and_then(|error| error.help()).map(str::to_owned),
        blocked: outcome.error.as_ref().is_some_and(|error| error.class() != Class::Outage),
    }
}
