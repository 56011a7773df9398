//! Audits a job at the times of its `audit_every`, in a task beside its runner, so that its polls go on meanwhile.
//!
//! A row may differ only because a change has not been delivered yet. So a fault counts once the job has polled, and a further
//! audit has found the same fault again.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Schedule;
use tidepoll_store::{Durability, Txn, keys};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::alarm::sleep_towards;
use crate::connector::audit::Audited;
use crate::control::{AuditSeries, Control, Entry, Live, last_audit};

/// Of all the daemon's jobs, so that the tables of a family take turns.
const AUDITS_AT_ONCE: usize = 2;
static TURNS: Semaphore = Semaphore::const_new(AUDITS_AT_ONCE);
/// How often an audit that is due looks whether its job is well again.
const RECHECK: Duration = Duration::from_secs(2);

pub struct Auditor {
    pub control: Arc<Control>,
    pub entry: Arc<Entry>,
    pub live: Arc<Live>,
    pub every: Schedule,
    /// Whether the job may be polled at any time. One on a cron or on `manual` is left to its schedule.
    pub may_ask_for_polls: bool,
}

impl Auditor {
    /// Runs until it is dropped.
    pub async fn run(self) {
        let mut outages = 0;
        loop {
            if let Err(error) = self.audit_when_due(&mut outages).await {
                tracing::debug!(job = self.entry.name(), "its audit is tried again: {error}");
                sleep(RECHECK).await;
            }
        }
    }

    /// `outages` counts the tries in a row that have met one.
    async fn audit_when_due(&self, outages: &mut u32) -> Result<()> {
        self.wait_until_due().await?;
        let mut series = AuditSeries::default();
        // A value that switches back and forth can look the same to two audits, so there are three where polls come at once.
        let audits = if self.may_ask_for_polls { 3 } else { 2 };
        for number in 1..=audits {
            // The rows that wait for a paused or failing job are no faults of its copy.
            while self.entry.why_no_poll_is_due().await?.is_some() {
                sleep(RECHECK).await;
            }
            let turn = TURNS.acquire().await;
            let failure = Box::pin(series.audit_again(&self.entry)).await?;
            drop(turn);
            if let Some(outage) = failure.filter(|error| error.class() == Class::Outage) {
                *outages += 1;
                if *outages < self.entry.config()?.retry.attempts {
                    return Err(outage);
                }
            }
            if number == audits || !series.has_faults() {
                break;
            }
            self.wait_for_poll(&series).await?;
        }
        *outages = 0;
        last_audit::store(&self.entry, series.reports).await?;
        self.store_time().await.map(drop)
    }

    /// However many times were missed, they become one audit.
    async fn wait_until_due(&self) -> Result<()> {
        let stored: Option<DateTime<Utc>> = self.entry.state.scope().load(keys::AUDITED_AT).await?;
        // A time that was stored under a clock that ran ahead must not put the audit off until then.
        let last = match stored.filter(|last| *last <= Utc::now()) {
            Some(last) => last,
            None => self.store_time().await?,
        };
        let due = match &self.every {
            Schedule::Every(period) => {
                TimeDelta::from_std(*period).ok().and_then(|period| last.checked_add_signed(period))
            }
            Schedule::Cron(cron) => cron.after(last),
            Schedule::Manual => None,
        };
        let Some(due) = due else { return std::future::pending().await };
        while Utc::now() < due {
            sleep_towards(due).await;
        }
        Ok(())
    }

    async fn store_time(&self) -> Result<DateTime<Utc>> {
        let (mut txn, now) = (Txn::default(), Utc::now());
        txn.save(keys::AUDITED_AT, &now);
        self.entry.state.scope().commit(txn, Durability::Logged).await.map(|()| now)
    }

    /// Waits until a poll has delivered all that the source had when the audit ended, its deletes included.
    async fn wait_for_poll(&self, series: &AuditSeries) -> Result<()> {
        // That may take a day, so the status shows these rows meanwhile, unless it would then hide known faults.
        if !self.may_ask_for_polls && last_audit::load(&self.entry).await?.iter().flatten().all(|report| report.ok) {
            last_audit::store(&self.entry, series.reports.iter().cloned().map(Audited::into_pending).collect()).await?;
        }
        self.control.ask_to_compare(&self.entry, false).await?;
        let mut asks = self.may_ask_for_polls;
        // A job that fails keeps to its back-off.
        while self.live.wait_for_poll(std::mem::take(&mut asks)).await.is_none_or(|outcome| outcome.error.is_some()) {
            sleep(RECHECK).await;
            asks = self.may_ask_for_polls && self.entry.why_no_poll_is_due().await?.is_none();
        }
        Ok(())
    }
}
