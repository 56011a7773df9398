//! Runs a job's backfill, in turns between its polls.
//!
//! A turn is one pass of a pipeline that has the backfill's source, progress, marks and generation, and *borrows* the transforms
//! and lanes of the main pipeline. So a sink has one writer, a dead letter outlives its backfill, and what a turn has read is
//! never written after what a later poll reads. A turn ends as a poll does that is stopped.

use std::time::Duration;

use chrono::Utc;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::alerts::{Event, add_alert};
use super::backfill_turn::Backfilling;
use super::caught::caught;
use super::outcome::Outcome;
use super::pipeline::JobContext;
use super::poll::Job;
use crate::connector::ranged::Ranged;
use crate::engine::backoff::Backoff;
use crate::engine::claim::Claim;
use crate::engine::dead_letters::replay::Admitted;
use crate::state::backfill::{self, BackfillFailure, BackfillReport, BackfillRequest, StoredBackfill, source_prefix};
use crate::state::source::NamedSource;

/// Builds a backfill's source from the job file. It is given the scope of the job's own source.
pub type BuildRanged<'a> = &'a (dyn Fn(&BackfillRequest, Scope) -> Result<Box<dyn Ranged>> + Sync);

/// In the job's scope.
fn clear_progress(txn: &mut Txn) {
    txn.clear(KeyRange::prefix(source_prefix()));
    txn.clear(KeyRange::prefix(keys::source_marks(backfill::SOURCE)));
}

/// Starts from nothing, in a generation to which no intent of an earlier backfill can add its progress.
async fn begin(claim: &Claim, request: &BackfillRequest) -> Result<BackfillReport> {
    let (mut txn, report) = (Txn::default(), BackfillReport { number: request.number, ..BackfillReport::default() });
    clear_progress(&mut txn);
    // A column that a transform names, and that is gone, blocks the backfill as it blocks the job.
    for (key, value) in claim.scope.nested(keys::SOURCE).all(KeyRange::prefix(keys::NAMED_COLUMNS)).await? {
        txn.put([source_prefix(), key].concat(), value);
    }
    NamedSource { generation: request.number, fingerprint: request.fingerprint.clone() }
        .save(backfill::SOURCE, &mut txn);
    report.save(&mut txn);
    claim.scope.commit(txn, Durability::Synced).await.map(|()| report)
}

impl Job {
    /// Gives the job's backfill a turn, which ends soon after `poll_is_due` does. The outcome's `retry_at` says when it wants
    /// the next, and is `None` if there is no backfill any more. `stop` is as for a poll.
    pub async fn backfill(
        &mut self,
        build: BuildRanged<'_>,
        poll_is_due: impl Future<Output = ()> + Send,
        stop: &CancellationToken,
    ) -> Outcome {
        let (span, mut outcome) = (self.span.clone(), Outcome::default());
        let turn = Box::pin(self.backfill_under_claim(build, poll_is_due, stop, &mut outcome));
        let result = caught(turn).instrument(span).await;
        self.monitor.set_retrying(None);
        self.monitor.set_fraction_read(None);
        if let Err(error) = result {
            let (failures, is_superseded) =
                (self.backfill_failures.saturating_add(1), error.class() == Class::Superseded);
            if !is_superseded {
                tracing::warn!(parent: &self.span, "the backfill is retrying: {error}");
            }
            outcome.retry_at = Some(Backoff::new(error.clone(), failures, &self.settings.retry).until);
            (self.backfilling, self.backfill_failures, outcome.error) =
                (None, failures, (!is_superseded).then_some(error));
        }
        outcome.error = outcome.error.map(|error| error.at_public("backfill"));
        outcome
    }

    /// For `--once`: runs the backfill to its end, or until it blocks, or `attempts` tries in a row have failed.
    pub async fn drain_backfill(&mut self, build: BuildRanged<'_>, stop: &CancellationToken) -> Outcome {
        let mut total = Outcome::default();
        loop {
            let outcome = self.backfill(build, std::future::pending(), stop).await;
            let (delivered, dead_letters) =
                (total.delivered + outcome.delivered, total.dead_letters + outcome.dead_letters);
            total = Outcome { delivered, filtered: total.filtered + outcome.filtered, dead_letters, ..outcome };
            let has_tries = self.backfill_failures < self.settings.retry.attempts;
            let may_pass = total.error.as_ref().is_none_or(|error| error.class() == Class::Outage && has_tries);
            let Some(until) = total.retry_at.filter(|_| may_pass) else { return total };
            if stop.is_cancelled() || stop.run_until_cancelled(tokio::time::sleep_until(until)).await.is_none() {
                return total;
            }
        }
    }

    /// An `Err` costs the claim. Any other failure is the outcome's.
    async fn backfill_under_claim(
        &mut self,
        build: BuildRanged<'_>,
        poll_is_due: impl Future<Output = ()> + Send,
        stop: &CancellationToken,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let Some(StoredBackfill { request, report, .. }) = self.own.backfill().await?.filter(|it| !it.has_ended())
        else {
            self.backfilling = None;
            return Ok(());
        };
        let claim = self.take_claim().await?;
        let mut report = match report {
            Some(report) => report,
            None => begin(&claim, &request).await?,
        };
        let ending = match self.prepare_backfill(build, &request, &claim).await {
            _ if request.is_cancelled => Ok(true),
            Ok(mut backfilling) => {
                let job = JobContext {
                    settings: &self.settings,
                    claim: &claim,
                    monitor: &self.monitor,
                    replays: &Admitted::default(),
                    reads_source: true,
                    has_several_sources: false,
                    wake: None,
                    stop,
                };
                let ending = backfilling.take_turn(&mut self.pipelines, &job, poll_is_due, outcome).await?;
                self.backfilling = Some(Box::new(backfilling));
                ending
            }
            Err(error) => Err(Backoff::new(error, self.backfill_failures.saturating_add(1), &self.settings.retry)),
        };
        self.backfill_failures = ending.as_ref().err().map_or(0, |wait| wait.failures);
        // No later turn would make sense of what is invalid.
        let has_ended =
            ending.as_ref().map_or_else(|wait| wait.error.class() == Class::Invalid, |has_ended| *has_ended);
        outcome.retry_at = (!has_ended).then(|| ending.as_ref().err().map_or_else(Instant::now, |wait| wait.until));
        outcome.error = ending.err().map(|wait| wait.error);
        report.delivered = claim.scope.nested(&source_prefix()).count(backfill::DELIVERED).await?;
        let has_used_attempts = self.backfill_failures >= self.settings.retry.attempts;
        let alert = alert_of_turn(&mut report, outcome, has_ended, has_used_attempts);
        note_turn(&mut report, outcome, &request, has_ended);
        let mut txn = Txn::default();
        if let Some((event, message)) = alert.filter(|_| self.has_alert_sinks()) {
            add_alert(&self.settings.job, event, &message, &mut txn)?;
        }
        report.save(&mut txn);
        if has_ended {
            clear_progress(&mut txn);
            self.backfilling = None;
        }
        claim.scope.commit(txn, if has_ended { Durability::Synced } else { Durability::Logged }).await?;
        self.may_have_new_letters |= outcome.dead_letters > 0;
        self.store(claim, Txn::default(), None, stop).await
    }

    /// What the last turn has left, or else a new start from the state.
    async fn prepare_backfill(
        &mut self,
        build: BuildRanged<'_>,
        request: &BackfillRequest,
        claim: &Claim,
    ) -> Result<Backfilling> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        // What `redeliver` has read would otherwise be written over a newer version.
        if !claim.scope.scan(&KeyRange::prefix(keys::REPLAYS), 1).await?.is_empty() {
            let error = Error::outage("records that were replayed or redelivered have to go first");
            return Err(error.with_help("the job's next poll delivers them").with_retry_after(Duration::from_secs(1)));
        }
        if let Some(last) = self.backfilling.take().filter(|last| last.is_for(request, claim)) {
            return Ok(*last);
        }
        let source = build(request, claim.scope.nested(keys::SOURCE))?;
        if source.fingerprint() != request.fingerprint {
            return Err(Error::invalid("the job's source has changed since the backfill was asked for"));
        }
        Backfilling::new(source, request, claim, &mut self.pipelines)
    }
}

/// As for a poll: each change of the backfill's health is told once. `report` is still that of the turn before.
fn alert_of_turn(
    report: &mut BackfillReport,
    outcome: &Outcome,
    has_ended: bool,
    has_used_attempts: bool,
) -> Option<(Event, String)> {
    let Some(error) = &outcome.error else {
        // A turn that was cut short proves nothing about the trouble before it.
        let has_recovered = (has_ended || outcome.has_advanced) && std::mem::take(&mut report.is_announced);
        return has_recovered.then(|| (Event::Recovered, "the backfill is no longer held up".to_owned()));
    };
    let is_outage = error.class() == Class::Outage;
    let is_same = report.failure.as_ref().is_none_or(|earlier| earlier.is_outage == is_outage);
    let is_new = match report.is_announced {
        true => !is_same || has_ended || (!is_outage && outcome.delivered > 0),
        false => !is_outage || has_used_attempts,
    };
    report.is_announced |= is_new;
    let event = if is_outage { Event::Failing } else { Event::Blocked };
    is_new.then(|| (event, format!("backfill: {}", error.message())))
}

/// Logs the backfill's end, and each new failure.
fn note_turn(report: &mut BackfillReport, outcome: &Outcome, request: &BackfillRequest, has_ended: bool) {
    let failure = outcome.error.as_ref().map(|error| BackfillFailure {
        is_outage: error.class() == Class::Outage,
        message: error.message().to_owned(),
        public_message: Some(error.public_message()),
        help: error.help().map(str::to_owned),
    });
    (report.turns, report.dead_letters) = (report.turns + 1, report.dead_letters + outcome.dead_letters);
    let (from, to, delivered) = (request.from.as_str(), request.to.as_str(), report.delivered);
    let was_outage = report.failure.as_ref().is_some_and(|earlier| earlier.is_outage);
    match &outcome.error {
        Some(error) if has_ended => tracing::error!(from, to, delivered, "the backfill has failed: {error}"),
        Some(error) if error.class() == Class::Outage && was_outage => {}
        Some(error) if error.class() == Class::Outage => tracing::warn!("the backfill is retrying: {error}"),
        Some(error) if failure != report.failure => tracing::error!("the backfill is blocked: {error}"),
        None if has_ended && !request.is_cancelled => tracing::info!(from, to, delivered, "the backfill is done"),
        _ => {}
    }
    (report.failure, report.ended) = (failure, has_ended.then(Utc::now));
}
