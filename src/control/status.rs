//! A job's status: what the state holds, brought up to date by its runner if that is here.

use chrono::{DateTime, Utc};
use futures_util::{StreamExt, TryStreamExt, stream};
use tidepoll_base::error::Result;
use tidepoll_store::{KeyRange, keys};

use super::expectation::Expectation;
use super::views::{JobStatus, Phase};
use super::{Control, Entry, Mode, backfill, last_audit, sources, viewer};
use crate::connector::comparison;
use crate::job_file::JobConfig;
use crate::stage::sql;
use crate::state::queue;

impl Control {
    pub async fn statuses(&self) -> Result<Vec<JobStatus>> {
        stream::iter(self.jobs()).map(|job| async move { self.status(&job).await }).buffered(4).try_collect().await
    }

    pub async fn status(&self, job: &Entry) -> Result<JobStatus> {
        // The runner is asked first: a job that looks idle then has all its work in the counts below.
        let shown = job.live.as_ref().map(|live| live.shown()).unwrap_or_default();
        let monitor = job.held().map(|live| &live.monitor);
        let (fresh, retrying) = monitor.map(|monitor| (monitor.report(), monitor.retrying())).unwrap_or_default();
        let (stored, config, now) = (job.state.stored().await?, job.config(), Utc::now());
        let report = fresh.unwrap_or(stored.report);
        let trouble = report.trouble.as_ref();

        let state = match trouble {
            _ if config.is_err() => Phase::Blocked,
            _ if stored.paused => Phase::Paused,
            _ if self.mode == Mode::Daemon && self.state.is_clustered() && !shown.is_held => Phase::Standby,
            Some(trouble) if trouble.blocked => Phase::Blocked,
            _ if trouble.is_some() || retrying.is_some() => Phase::Retrying,
            _ if shown.polling.is_some() => Phase::Running,
            _ => Phase::Idle,
        };
        let public_error = match (&config, trouble) {
            (Err(error), _) => Some(error.public_message()),
            (_, Some(trouble)) => trouble.public_message.clone(),
            _ => retrying.as_ref().map(|error| error.public_message()),
        };
        let (last_error, help) = match (&config, trouble) {
            (Err(error), _) => (Some(error.message().to_owned()), error.help().map(str::to_owned)),
            (_, Some(trouble)) => (Some(trouble.message.clone()), trouble.help.clone()),
            _ => (retrying.map(|error| error.message().to_owned()), None),
        };
        let polling = shown.polling.filter(|_| !shown.is_backfilling);
        let behind_since = (trouble.map(|trouble| trouble.since))
            .or(polling.map(|(began, _)| began))
            .or(report.last_poll.map(|last| if stored.paused { last } else { now }));
        let is_delivering = polling.zip(monitor).is_some_and(|((_, before), monitor)| monitor.sent() > before);
        let last_delivery = if is_delivering && state == Phase::Running { Some(now) } else { report.last_delivery };

        let blocked = config.is_err() || trouble.is_some_and(|trouble| trouble.blocked);
        let config = config.ok();
        let late = self.lateness(job, config, last_delivery).await?;
        let stale = shown.stale.map(|cause| format!("it runs on its last good settings: {cause}"));
        let unselected = (self.mode == Mode::Daemon && job.live.is_none() && config.is_some())
            .then(|| "this daemon was not asked to run it".to_owned());
        let unfinished = (stored.paused && job.state.is_unfinished().await?).then(|| {
            "its last poll did not reach its end, so work may be left; it goes on when it is resumed".to_owned()
        });
        let has_any = |prefix: &'static [u8]| async move {
            job.state.scope().scan(&KeyRange::prefix(prefix), 1).await.map(|found| !found.is_empty())
        };
        let windows = match config.is_some_and(JobConfig::may_have_windows) {
            true => {
                sql::status::of_job(job.state.scope(), job.state.fence().await?.unwrap_or_default().generation).await?
            }
            false => None,
        };
        let joins = sources::status(&job.state, config, &report).await?;
        let windows = windows.into_iter().chain(joins.waiting).reduce(sql::status::Windows::with);
        let last_audit = last_audit::load(job).await?;
        let holidays = config.and_then(|config| config.holidays.as_ref()?.notice());
        let faults = last_audit::notices(last_audit.as_deref().unwrap_or_default());
        let public_notices: Vec<String> = [&unselected, &unfinished, &late, &holidays]
            .into_iter()
            .flatten()
            .chain(stored.notices.iter().filter(|notice| viewer::is_public(notice)).map(|notice| &notice.text))
            .cloned()
            .collect();
        Ok(JobStatus {
            name: job.name().to_owned(),
            state,
            watermark: stored.watermark,
            delivered: stored.delivered,
            filtered: stored.filtered,
            sent: job.live.as_ref().map_or(0, |live| live.monitor.sent()),
            dead_letters: stored.dead_letters,
            dead_letter_changes: stored.letter_changes,
            last_error,
            public_error,
            help,
            last_poll: report.last_poll,
            last_delivery,
            next_poll: shown.next_poll.filter(|_| !stored.paused),
            lag_seconds: behind_since.map(|since| (now - since).num_milliseconds().max(0) as f64 / 1000.0),
            late: late.is_some(),
            blocked,
            public_notices,
            notices: [stale, unselected, unfinished, late, holidays]
                .into_iter()
                .flatten()
                .chain(faults)
                .chain(stored.notices.into_iter().map(|notice| notice.text))
                .chain(joins.notices)
                .collect(),
            method: stored.method,
            queue_depth: match config {
                Some(config) if config.source.kind.settings.capabilities().reads_queue => {
                    let noted = job.state.source_view().load(queue::WAITING).await?;
                    noted.or(queue::depth(&self.state.root(), job.name()).await?)
                }
                _ => None,
            },
            frontier: windows.and_then(|windows| windows.frontier),
            open_windows: windows.map(|windows| windows.open),
            polls: shown.polls,
            failed_polls: shown.failed_polls,
            schedule: config.map(|config| config.schedule.to_string()),
            source: config.map(|config| config.source.kind.name.to_owned()),
            sources: joins.sources,
            sinks: (config.iter().flat_map(|config| &config.sinks))
                .map(|sink| sink.name.as_deref().unwrap_or(sink.kind.name).to_owned())
                .collect(),
            node: self.node_of(job).await?,
            last_comparison: job.state.source_view().load(comparison::LAST).await?,
            last_audit,
            can_be_audited: config.is_some_and(JobConfig::can_be_audited),
            family: job.family().map(str::to_owned),
            parked: config.is_some_and(|config| config.ordering_key.is_some()) && has_any(keys::PARKED).await?,
            backfill: backfill::latest(job).await?,
            replaying: job.state.has_replays().await?,
            trace: config.and_then(|config| config.trace.clone()),
        })
    }

    async fn lateness(
        &self,
        job: &Entry,
        config: Option<&JobConfig>,
        last_delivery: Option<DateTime<Utc>>,
    ) -> Result<Option<String>> {
        let Some(expect) = config.and_then(|config| config.expect.as_ref()) else { return Ok(None) };
        let Some(known) = Expectation::load(&job.state).await? else { return Ok(None) };
        Ok(known.standing(&job.state, expect, last_delivery).await?.lateness())
    }

    async fn node_of(&self, job: &Entry) -> Result<Option<String>> {
        if !self.state.is_clustered() {
            return Ok(None);
        }
        // The lease of a node that has left is free, though it still names that node.
        let root = self.state.root();
        let Some(node) = root.get(&keys::named(keys::LEASES, job.name())).await? else { return Ok(None) };
        let node = String::from_utf8_lossy(&node).into_owned();
        Ok(root.get(&keys::named(keys::NODES, &node)).await?.map(|_| node))
    }
}
