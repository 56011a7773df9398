//! Asks for a backfill, shows it, and ends it. The job's runner does the work.

use chrono::Utc;
use tidepoll_base::error::{Error, Result};

use super::change::paused;
use super::views::{Backfill, BackfillPhase};
use super::{Control, Entry, Mode, plan};
use crate::build;
use crate::state::backfill::{self, BackfillReport, BackfillRequest, StoredBackfill};
use crate::state::job::Nudge;

/// Under which a job's scope holds nothing.
const NO_STATE: &[u8] = b"backfill-trial/";

impl Control {
    /// Tries the range and the sinks first, so that a refusal changes nothing. To ask again for the backfill that is under way
    /// only has it try again at once.
    pub async fn backfill(&self, job: &Entry, range: [String; 2], sink: Option<String>, who: &str) -> Result<Backfill> {
        let (config, name, [from, to]) = (job.config()?, job.name(), range);
        match self.mode {
            Mode::Once => {
                return Err(
                    Error::needs_person("`tidepoll run --once` holds the state").with_help("wait for it to end")
                );
            }
            Mode::Daemon => _ = self.runner(job)?,
            Mode::Command => {}
        }
        if job.state.is_paused().await? {
            return Err(paused(name));
        }
        let earlier = job.state.backfill().await?;
        if let Some(StoredBackfill { request, .. }) = earlier.as_ref().filter(|earlier| earlier.is_under_way()) {
            if (&request.from, &request.to, &request.sink) != (&from, &to, &sink) {
                let message =
                    format!("job \"{name}\" has a backfill under way, from {} to {}", request.from, request.to);
                return Err(Error::needs_person(message)
                    .with_help(format!("wait for it, or end it with `tidepoll backfill {name} --cancel`")));
            }
            return self.tell_of_backfill(job).await;
        }
        let mut request = BackfillRequest {
            number: earlier.as_ref().map_or(0, |earlier| earlier.request.number) + 1,
            from,
            to,
            sink,
            who: who.to_owned(),
            at: Utc::now(),
            fingerprint: None,
            keyed_sinks: Vec::new(),
            is_cancelled: false,
        };
        let (mut plan, mut source) = (plan(config)?, build::ranged(config, &request, job.state.source_view())?);
        request.fingerprint = source.fingerprint();
        if let Some(identity) = job.state.identity().await? {
            job.state.check_source(&identity, request.fingerprint.as_deref())?;
        }
        let nothing = job.state.scope().nested(NO_STATE).preview();
        request.keyed_sinks = plan.check_backfill(source.as_mut(), request.sink.as_deref(), &nothing).await?;
        self.store_backfill(job, earlier.as_ref(), &request).await?;
        if self.mode != Mode::Command {
            tracing::info!(job = name, from = request.from, to = request.to, who, "a backfill was asked for");
        }
        self.tell_of_backfill(job).await
    }

    /// What it has delivered stays delivered.
    pub async fn cancel_backfill(&self, job: &Entry, who: &str) -> Result<Backfill> {
        let Some(stored) = job.state.backfill().await?.filter(StoredBackfill::is_under_way) else {
            return Err(Error::needs_person(format!("job \"{}\" has no backfill under way", job.name())));
        };
        self.store_backfill(job, Some(&stored), &BackfillRequest { is_cancelled: true, ..stored.request.clone() })
            .await?;
        if self.mode != Mode::Command {
            tracing::info!(job = job.name(), who, "the backfill was cancelled");
        }
        self.tell_of_backfill(job).await
    }

    async fn store_backfill(&self, job: &Entry, earlier: Option<&StoredBackfill>, new: &BackfillRequest) -> Result<()> {
        match job.state.ask_for_backfill(earlier, new).await? {
            true => Ok(()),
            false => Err(Error::needs_person("someone else has just asked for a backfill of this job, or ended one")),
        }
    }

    /// Gives the backfill as it was before the runner heard of it.
    async fn tell_of_backfill(&self, job: &Entry) -> Result<Backfill> {
        let shown = latest(job).await?.ok_or_else(|| Error::needs_person("the job's state has just been forgotten"))?;
        self.tell(&job.state, Nudge::Changed).await.map(|()| shown)
    }
}

pub(super) async fn latest(job: &Entry) -> Result<Option<Backfill>> {
    let Some(StoredBackfill { request, report, .. }) = job.state.backfill().await? else { return Ok(None) };
    // Until it has begun, the source's scope may be that of an earlier one.
    let progress = report.as_ref().map(|_| job.state.source(backfill::SOURCE).view());
    let BackfillReport { turns, mut delivered, dead_letters, failure, ended, .. } = report.unwrap_or_default();
    let mut reached = None;
    if let Some(progress) = progress.filter(|_| ended.is_none()) {
        (delivered, reached) = (progress.count(backfill::DELIVERED).await?.max(delivered), progress.watermark().await?);
    }
    let state = match (&failure, ended) {
        _ if request.is_cancelled => BackfillPhase::Cancelled,
        (None, Some(_)) => BackfillPhase::Done,
        (Some(_), Some(_)) => BackfillPhase::Failed,
        (None, None) => BackfillPhase::Running,
        (Some(failure), None) if failure.is_outage => BackfillPhase::Retrying,
        (Some(_), None) => BackfillPhase::Blocked,
    };
    let public_error = failure.as_ref().and_then(|failure| failure.public_message.clone());
    let (error, help) = failure.filter(|_| !request.is_cancelled).map(|it| (it.message, it.help)).unzip();
    let BackfillRequest { number, from, to, sink, who, at, .. } = request;
    let (job, help) = (job.name().to_owned(), help.flatten());
    Ok(Some(Backfill {
        job,
        number,
        state,
        from,
        to,
        sink,
        who,
        at,
        ended,
        reached,
        delivered,
        dead_letters,
        turns,
        error,
        public_error,
        help,
    }))
}
