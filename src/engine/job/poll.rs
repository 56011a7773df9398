//! A job's polls: takes its claim, runs its pipelines in turn, and reports.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::{Durability, KeyRange, Txn, keys};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::alert_sender::AlertSender;
use super::alerts::{Event, add_alert, announce_letters};
use super::backfill_turn::Backfilling;
use super::caught::caught;
use super::impatient::make_impatient;
use super::outcome::Outcome;
use super::pipeline::{JobContext, Pipeline, Role};
use super::report::{Reporter, SourceOutcome};
use super::{changes, feeding, redeliver, shared_sinks, sink_names, split};
use crate::connector::source::Upstream;
use crate::engine::backoff::{Backoff, severity};
use crate::engine::claim::Claim;
use crate::engine::commits::Commits;
use crate::engine::dead_letters::{deferred, replay};
use crate::engine::monitor::Monitor;
use crate::engine::settings::JobSettings;
use crate::state::job::Report;
use crate::state::letters::FailurePoint;
use crate::state::{JobState, State, history};

pub struct Job {
    pub(super) settings: Arc<JobSettings>,
    state: State,
    pub(super) own: JobState,
    pub(super) pipelines: Vec<Pipeline>,
    points: Vec<FailurePoint>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) span: tracing::Span,
    /// The jobs that exist, to tell a renamed job from a new one.
    siblings: Arc<HashSet<String>>,
    wake: Option<Arc<Notify>>,
    /// Taken out during a poll, and put back only if the poll ends in good order.
    pub(super) claim: Option<Claim>,
    epoch: Option<u64>,
    /// Why the state does not fit the job as it is now.
    pub(super) refusal: Option<Error>,
    /// A failure outside any pipeline: of the state, or a panic.
    down: Option<Backoff>,
    reporter: Reporter,
    alerts: AlertSender,
    /// When old history is next removed.
    prune_at: Instant,
    /// Records may have been deferred by a step that the job has lost since, so the first poll looks for some in any case.
    has_polled: bool,
    /// Whether there may be dead letters that no alert has told of. An idle poll does not read the state to learn that.
    pub(super) may_have_new_letters: bool,
    pub(super) backfilling: Option<Box<Backfilling>>,
    /// How many of the backfill's tries have failed in a row.
    pub(super) backfill_failures: u32,
}

impl Job {
    /// The first pipeline reads the job's main source. Each comes before the pipelines that it feeds.
    pub fn new(settings: JobSettings, pipelines: Vec<Pipeline>, state: &State) -> Self {
        // Other nodes know of this job's polls only what is stored.
        let store_every = Duration::from_secs(if state.is_clustered() { 5 } else { 60 });
        let settings = Arc::new(settings);
        Self {
            span: tracing::error_span!("job", name = &*settings.job),
            own: state.job(&settings.job),
            state: state.clone(),
            points: Vec::new(),
            alerts: AlertSender::new(Arc::clone(&settings)),
            settings,
            pipelines,
            monitor: Arc::default(),
            siblings: Arc::default(),
            wake: None,
            claim: None,
            epoch: None,
            refusal: None,
            down: None,
            prune_at: Instant::now(),
            has_polled: false,
            may_have_new_letters: true,
            backfilling: None,
            backfill_failures: 0,
            reporter: Reporter { report: Report::default(), store_at: Instant::now(), store_every },
        }
    }

    pub fn monitor(&self) -> Arc<Monitor> {
        Arc::clone(&self.monitor)
    }

    /// Whether it takes records as they come. It should then be polled at once, and whenever it is woken.
    pub fn is_live(&self) -> bool {
        self.pipelines.iter().any(|pipeline| pipeline.source.is_live())
    }

    /// How long the daemon should wait after a poll that has delivered records.
    pub fn commit_every(&self) -> Option<Duration> {
        let of_records = self.pipelines.iter().filter(|pipeline| pipeline.role == Role::Records);
        of_records.filter_map(Pipeline::commit_every).max().filter(|_| self.pipelines[0].backs_off)
    }

    /// Comes before the first poll of any job, for every job that is loaded. `siblings` names them all.
    pub async fn register(&mut self, siblings: Arc<HashSet<String>>) -> Result<()> {
        self.siblings = siblings;
        for pipeline in self.pipelines.iter_mut().filter(|pipeline| pipeline.source_name.is_some()) {
            pipeline.source.register(&self.own.scope().nested(&pipeline.source_prefix)).await?;
        }
        Ok(())
    }

    /// For the daemon: starts watching the sources. Poll whenever the answer is notified.
    pub fn watch(&mut self) -> Arc<Notify> {
        let _entered = self.span.enter();
        self.alerts.is_in_daemon = true;
        Arc::clone(self.wake.get_or_insert_with(|| {
            for alerts in self.pipelines.iter_mut().filter(|it| it.role == Role::Alerts && it.lanes.len() > 1) {
                alerts.lanes = std::mem::take(&mut alerts.lanes).into_iter().map(make_impatient).collect();
            }
            let wake = Arc::default();
            for pipeline in self.pipelines.iter_mut().filter(|pipeline| pipeline.source_name.is_some()) {
                pipeline.source.watch(Arc::clone(&wake));
            }
            wake
        }))
    }

    /// For a poll that someone asked for: it tries everything, even what is backing off, and its report is stored.
    pub fn hurry(&mut self) {
        self.down = None;
        self.pipelines.iter_mut().for_each(Pipeline::forget_backoffs);
        self.pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.lanes).for_each(|lane| lane.watched_at = None);
        self.reporter.store_at = Instant::now();
        self.backfilling.iter_mut().for_each(|backfilling| backfilling.hurry());
    }

    /// Comes before a poll that the schedule wants, and not just a retry.
    pub fn keep_to_schedule(&mut self) {
        self.pipelines.iter_mut().for_each(Pipeline::keep_to_schedule);
    }

    /// Delivers all that the sources have. Once `stop` is cancelled it starts nothing new, finishes what is
    /// in flight and returns; do that rather than drop it. It catches panics, and does its own logging and
    /// its own `blocked`, `failing` and `recovered` alerts. It does not look at whether the job is paused.
    pub async fn poll(&mut self, stop: &CancellationToken) -> Outcome {
        let span = self.span.clone();
        Box::pin(self.poll_and_report(stop)).instrument(span).await
    }

    /// For `--once`: polls again after an outage, until `attempts` tries in a row have failed.
    pub async fn drain(&mut self, stop: &CancellationToken) -> Outcome {
        let mut total = Outcome::default();
        loop {
            let outcome = self.poll(stop).await;
            let (delivered, dead_letters) =
                (total.delivered + outcome.delivered, total.dead_letters + outcome.dead_letters);
            total = Outcome { delivered, filtered: total.filtered + outcome.filtered, dead_letters, ..outcome };
            if total.error.is_none() && total.is_superseded && !stop.is_cancelled() {
                continue;
            }
            let may_pass =
                |wait: &&Backoff| wait.error.class() == Class::Outage && wait.failures < self.settings.retry.attempts;
            let Some(until) = self.backoffs().filter(may_pass).map(|wait| wait.until).min() else { return total };
            let until = until.max(total.retry_at.unwrap_or(until));
            if stop.run_until_cancelled(tokio::time::sleep_until(until)).await.is_none() {
                return total;
            }
        }
    }

    /// Sends an alert, if the job has an `[[alert]]` sink. One that cannot be sent now waits in the state.
    pub async fn alert(&mut self, event: Event, message: &str, stop: &CancellationToken) {
        self.send_alerts(Some((event, message.to_owned())), stop).await;
    }

    /// Sends the alerts that wait in the state, and then `new`.
    pub async fn send_alerts(&mut self, new: Option<(Event, String)>, stop: &CancellationToken) {
        let span = self.span.clone();
        let raise = async {
            let claim = self.take_claim().await?;
            self.store(claim, Txn::default(), new, stop).await
        };
        if let Err(error) = caught(raise).instrument(span).await {
            tracing::warn!(parent: &self.span, "an alert could not be stored: {error}");
            self.alerts.try_at(Instant::now() + self.settings.retry.max_backoff);
        }
    }

    pub(super) fn has_alert_sinks(&self) -> bool {
        self.alerts.has_sinks(&self.pipelines)
    }

    /// For the daemon, when it starts the job: alerts from before must not wait for a poll.
    pub async fn look_for_alerts(&mut self) -> Result<()> {
        let outbox = KeyRange::prefix(keys::ALERT_OUTBOX);
        if self.has_alert_sinks() && !self.own.scope().scan(&outbox, 1).await?.is_empty() {
            self.alerts.try_at(Instant::now());
        }
        Ok(())
    }

    /// Ends when `retry_alerts` has something to do.
    pub fn alerts_are_due(&self) -> impl Future<Output = ()> + Send + use<> {
        self.alerts.until_due()
    }

    /// For the daemon, between polls.
    pub async fn retry_alerts(&mut self, stop: &CancellationToken) {
        if self.alerts.join_if_ended(&mut self.pipelines).await.is_err() {
            self.claim = None;
        }
        if self.alerts.is_due() {
            self.send_alerts(None, stop).await;
        }
    }

    /// Waits for the alerts that are in flight. The daemon calls it before it lets go of the job.
    pub async fn finish_alerts(&mut self) {
        if self.alerts.finish(&mut self.pipelines).await.is_err() {
            self.claim = None;
        }
    }

    async fn poll_and_report(&mut self, stop: &CancellationToken) -> Outcome {
        let (began, mut outcome) = (Utc::now(), Outcome::default());
        if self.down.as_ref().is_none_or(Backoff::is_due) {
            let result = caught(self.run_pipelines(stop, &mut outcome)).await;
            match result {
                // A reset. In a cluster it may also be a new owner, whom `stop` tells of before long.
                Err(error) if error.class() == Class::Superseded => {
                    self.pipelines.iter_mut().for_each(Pipeline::forget_backoffs);
                    outcome.retry_at = Some(Instant::now() + self.settings.retry.backoff);
                    outcome.is_superseded = true;
                    return outcome;
                }
                result => {
                    self.down =
                        result.err().map(|error| Backoff::after(self.down.as_ref(), error, &self.settings.retry))
                }
            }
        }
        self.may_have_new_letters |= outcome.dead_letters > 0;
        self.monitor.set_retrying(None);
        self.monitor.set_fraction_read(None);
        let of_pipelines = self.reported_pipelines().filter_map(Pipeline::worst_backoff);
        let worst = self.down.iter().cloned().chain(of_pipelines).max_by_key(Backoff::rank);
        let has_used_attempts = worst.as_ref().is_some_and(|wait| wait.failures >= self.settings.retry.attempts);
        outcome.error = worst
            .map(|wait| wait.error)
            .filter(|error| severity(error) > 1 || self.refusal.is_none())
            .or_else(|| self.refusal.clone());

        // A poll that was cut short proves nothing about the trouble before it.
        if outcome.error.is_some() || !outcome.is_cut_short(stop) || outcome.has_advanced {
            let watermark = if outcome.has_advanced { self.own.watermark().await.unwrap_or_default() } else { None };
            self.report_sources(outcome.has_advanced).await;
            self.reporter.note_blockers(self.pipelines.iter().flat_map(|pipeline| &pipeline.blockers));
            let (is_due, alert) = self.reporter.note(began, &outcome, watermark, has_used_attempts);
            self.monitor.set_report(&self.reporter.report);
            let mut txn = Txn::default();
            if is_due {
                txn.save(keys::REPORT, &self.reporter.report);
            }
            if let Some(claim) = self.claim.take()
                && let Err(error) = caught(self.store(claim, txn, alert, stop)).await
                && error.class() == Class::Fatal
            {
                outcome.error = Some(error);
            }
        }
        let of_pipelines = self.reported_pipelines().filter_map(Pipeline::retry_at).min();
        let of_refusal = self.refusal.as_ref().map(|_| Instant::now() + self.settings.retry.max_backoff);
        outcome.retry_at = self.down.as_ref().map(|wait| wait.until).or(of_pipelines).or(of_refusal);
        outcome
    }

    /// The job's own report says all there is to say of a single source.
    async fn report_sources(&mut self, has_advanced: bool) {
        let (has_several, mut outcomes) = (self.has_several_sources(), Vec::new());
        for pipeline in self.pipelines.iter_mut().filter(|_| has_several) {
            let Some(name) = pipeline.source_name.as_deref().map(str::to_owned) else { continue };
            let state = self.own.source(&name).view();
            let watermark = if has_advanced { state.watermark().await.unwrap_or_default() } else { None };
            outcomes.push(SourceOutcome { name, watermark, error: pipeline.worst_backoff().map(|wait| wait.error) });
        }
        self.reporter.note_sources(outcomes);
    }

    fn has_several_sources(&self) -> bool {
        self.pipelines.iter().filter(|pipeline| pipeline.source_name.is_some()).count() > 1
    }

    /// A failing `[[alert]]` sink is no trouble of the job's, or it would raise alerts about itself.
    fn reported_pipelines(&self) -> impl Iterator<Item = &Pipeline> {
        self.pipelines.iter().filter(|pipeline| pipeline.role != Role::Alerts)
    }

    fn backoffs(&self) -> impl Iterator<Item = &Backoff> {
        self.down.iter().chain(self.reported_pipelines().flat_map(Pipeline::backoffs))
    }

    async fn run_pipelines(&mut self, stop: &CancellationToken, outcome: &mut Outcome) -> Result<()> {
        let claim = self.take_claim().await?;
        if self.refusal.is_none() {
            redeliver::store_as_replays(&self.own, &claim, &self.settings, &mut self.pipelines).await?;
            if self.prune_at <= Instant::now() {
                history::prune(&claim.scope, self.settings.keep_history).await?;
                let every =
                    (self.settings.keep_history / 10).clamp(Duration::from_secs(1), Duration::from_secs(6 * 3600));
                self.prune_at = Instant::now() + every;
            }
            // First what a crash has left, since a record that is read later may have the same key.
            self.replay_deferred(&claim).await?;
            self.run_each_pipeline(&claim, true, stop, outcome).await?;
            // These rounds leave the source alone. One that gives all its rows each time would never let them end.
            while !stop.is_cancelled() && self.replay_deferred(&claim).await? {
                self.run_each_pipeline(&claim, false, stop, outcome).await?;
            }
        }
        self.claim = Some(claim);
        Ok(())
    }

    /// Says whether a step had deferred any record.
    async fn replay_deferred(&mut self, claim: &Claim) -> Result<bool> {
        if self.pipelines.iter_mut().flat_map(Pipeline::steps).next().is_none() && self.has_polled {
            return Ok(false);
        }
        self.has_polled = true;
        deferred::store_as_replays(&Commits::new(claim, CancellationToken::new()), &self.settings).await
    }

    async fn run_each_pipeline(
        &mut self,
        claim: &Claim,
        reads_source: bool,
        stop: &CancellationToken,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let points = &self.points;
        let replays = replay::admit(&claim.scope, |point| points.contains(point)).await?;
        let (settings, monitor, wake) = (&*self.settings, &*self.monitor, self.wake.as_deref());
        let has_several_sources = self.has_several_sources();
        let job =
            JobContext { settings, claim, monitor, replays: &replays, reads_source, has_several_sources, wake, stop };
        let mut upstream = Upstream::AtRest { settled_micros: None };
        let mut settled = Vec::<(Arc<str>, Option<i64>)>::new();
        // A step may defer records to a further round.
        let mut is_whole = self.pipelines.iter_mut().flat_map(Pipeline::steps).next().is_none();
        let ran = feeding::run_first(&mut self.pipelines, &job).await;
        for (pipeline, ran) in self.pipelines.iter_mut().zip(ran).filter(|(pipeline, _)| pipeline.role != Role::Alerts)
        {
            let has_work = pipeline.role == Role::Records || outcome.dead_letters > 0;
            let was_fed = ran.is_some() && pipeline.source_name.is_none();
            let passed = match ran {
                Some(passed) => passed,
                None if stop.is_cancelled() => {
                    is_whole &= !has_work;
                    continue;
                }
                None => {
                    pipeline.source.set_upstream(upstream);
                    settled.iter().for_each(|(source, micros)| pipeline.source.set_settled(source, *micros));
                    pipeline.run_with_loads(&job).await
                }
            };
            settled.extend(pipeline.source_name.clone().map(|source| (source, pipeline.source.settled_micros())));
            upstream = match upstream {
                Upstream::AtRest { settled_micros } if pipeline.is_at_rest => Upstream::AtRest {
                    settled_micros: settled_micros.into_iter().chain(pipeline.source.settled_micros()).min(),
                },
                _ => Upstream::Unfinished,
            };
            outcome.delivered += passed.delivered;
            outcome.filtered += passed.filtered;
            outcome.dead_letters += passed.dead_letters;
            outcome.has_advanced |= passed.has_advanced;
            // The pass that feeds another is whole only once each of its sets has succeeded there. An empty poll has no set.
            is_whole &= passed.is_whole || !has_work || (was_fed && outcome.delivered > 0);
            passed.broken.map_or(Ok(()), Err)?;
        }
        outcome.is_whole = is_whole;
        Ok(())
    }

    /// Commits `txn` along with `alert`, and sends the alerts that are waiting.
    pub(super) async fn store(
        &mut self,
        claim: Claim,
        mut txn: Txn,
        alert: Option<(Event, String)>,
        stop: &CancellationToken,
    ) -> Result<()> {
        if std::mem::take(&mut self.may_have_new_letters) && self.settings.announces_letters {
            announce_letters(&self.settings.job, &claim.scope, &mut txn).await?;
        }
        if let Some((event, message)) = alert.filter(|_| self.has_alert_sinks()) {
            add_alert(&self.settings.job, event, &message, &mut txn)?;
        }
        claim.scope.commit(txn, Durability::Logged).await?;
        self.alerts.pass(&mut self.pipelines, &claim, stop).await?;
        self.claim = Some(claim);
        Ok(())
    }

    /// The claim in hand if the fence has not moved, and else a new one.
    pub(super) async fn take_claim(&mut self) -> Result<Claim> {
        let (held, fence) = (self.claim.take().filter(|claim| !claim.scope.is_in_doubt()), self.own.fence().await?);
        if let Some(claim) = held.filter(|claim| Some(claim.fence) == fence && self.refusal.is_none()) {
            return Ok(claim);
        }
        self.finish_alerts().await;
        self.may_have_new_letters = true;
        let fingerprint = self.pipelines[0].source.fingerprint();
        let stored = self.own.identity().await?;
        self.refusal = match &stored {
            Some(identity) => self.own.check_source(identity, fingerprint.as_deref()).err(),
            None => self.predecessor(fingerprint.as_deref()).await?,
        };
        let is_new = stored.is_none() && self.refusal.is_none();
        let identity = match stored {
            Some(identity) => identity,
            None => crate::state::job::Identity { fingerprint, ..self.own.identity_or_new().await? },
        };
        let claim = Claim::take(&self.state, &self.own, fence, identity, is_new, self.epoch).await?;
        if self.epoch.replace(claim.fence.epoch) != Some(claim.fence.epoch) || is_new {
            self.reporter.report = claim.scope.load(keys::REPORT).await?.unwrap_or_default();
        }
        for pipeline in &mut self.pipelines {
            pipeline.start_afresh(&claim).await?;
        }
        if self.refusal.is_none() {
            self.refusal = changes::changed_source(&self.own, &claim, &mut self.pipelines).await?;
        }
        if self.refusal.is_none() {
            // First, since a pipeline's name may depend on a sink's.
            sink_names::follow(&claim.scope, &mut self.pipelines).await?;
            split::split_where_needed(&claim.scope, &mut self.pipelines, self.settings.reads_files).await?;
            self.refusal = changes::stranded_stage(&claim, &mut self.pipelines, self.settings.stored_stages).await?;
        }
        if self.refusal.is_none() {
            changes::end_lost_subscriptions(&self.own, &claim, &mut self.pipelines).await?;
            changes::name_points(&claim.scope, &mut self.pipelines).await?;
            shared_sinks::link(&mut self.pipelines);
            changes::disown_intents(&claim.scope, &mut self.pipelines).await?;
            self.points = self.pipelines.iter().flat_map(Pipeline::points).collect();
        }
        Ok(claim)
    }

    /// A job file that was renamed would otherwise deliver everything again.
    async fn predecessor(&mut self, fingerprint: Option<&str>) -> Result<Option<Error>> {
        let Some(source) = fingerprint else { return Ok(None) };
        let siblings = &self.siblings;
        let gone = self.state.job_reading(source, |name| !siblings.contains(name)).await?;
        let (new, source) = (&self.settings.job, crate::state::source::in_words(source));
        Ok(gone.map(|old| {
            Error::needs_person(format!("it has no state yet, but job \"{old}\", which is gone, has state for {source}"))
                .with_public_cause(format!("it has no state yet, but job \"{old}\", which is gone, has state for its source"))
                .with_help(format!(
                "if the job was renamed, run `tidepoll state rename {old} {new}`; to start afresh, run `tidepoll state forget {old}`"
            ))
        }))
    }
}
