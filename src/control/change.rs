//! The operations that change something.

use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Durability, Txn, keys};
use tokio::time::Instant;

use super::letters::Chosen;
use super::views::{Amount, LettersHandled, Paused, ResetOutcome, Triggered};
use super::{Control, Entry, Mode, relay};
use crate::build;
use crate::connector::comparison;
use crate::connector::files::GAP_ALLOWANCES;
use crate::connector::source::{Operable, ResetTo};
use crate::job_file::check_name;
use crate::state::JobState;
use crate::state::job::Nudge;
use crate::state::letters::Action;

/// How long `pause` waits for what is in flight.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(5);

impl Control {
    pub async fn reset(&self, job: &Entry, name: &str, to: &str, who: &str) -> Result<ResetOutcome> {
        let mut source = lone_source(job, name)?;
        let fresh = source.reset(&job.state.source(name).view(), &target(to)).await?;
        let reset = job.state.source(name).reset(fresh, source.fingerprint(), who, to).await?;
        if self.mode != Mode::Command {
            let source = (!name.is_empty()).then_some(name);
            tracing::info!(job = job.name(), source, from = reset.from, to = reset.to, who, "the watermark was reset");
        }
        // The reset stands whether or not the runner hears of it: the fence stops its poll too.
        let _ = self.tell(&job.state, Nudge::Changed).await;
        let job = job.name().to_owned();
        Ok(ResetOutcome { job, previous: reset.from, watermark: reset.to, dry_run: false, would_deliver: None })
    }

    pub async fn dry_run(&self, job: &Entry, name: &str, to: &str) -> Result<ResetOutcome> {
        let (mut source, view, to) = (lone_source(job, name)?, job.state.source(name).view(), target(to));
        let fresh = source.reset(&view, &to).await?;
        let amount = source.count_after(&view, &to).await?;
        Ok(ResetOutcome {
            job: job.name().to_owned(),
            previous: view.watermark().await?,
            watermark: fresh
                .value(tidepoll_store::keys::WATERMARK)
                .map(|text| String::from_utf8_lossy(text).into_owned()),
            dry_run: true,
            would_deliver: amount.map(|amount| Amount { count: amount.count, unit: amount.unit.to_owned() }),
        })
    }

    pub async fn set_paused(&self, job: &Entry, paused: bool) -> Result<Paused> {
        job.state.set_paused(paused).await?;
        self.tell(&job.state, Nudge::Changed).await?;
        if self.mode != Mode::Command {
            tracing::info!(job = job.name(), "{}", if paused { "paused" } else { "resumed" });
        }
        let until = Instant::now() + PAUSE_TIMEOUT;
        while paused && job.held().is_some_and(|live| live.shown().polling.is_some()) && Instant::now() < until {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Paused { job: job.name().to_owned(), paused })
    }

    pub async fn trigger(&self, job: &Entry, wait: bool, allows_deletes: bool, allows_gap: bool) -> Result<Triggered> {
        let name = job.name();
        if job.state.is_paused().await? {
            return Err(paused(name));
        }
        let runner = self.runner(job)?;
        self.refuse_while_once_runs(job).await?;
        job.config()?;
        if allows_gap {
            self.allow_gap(job).await?;
        }
        job.state.allow_resending().await?;
        self.ask_to_compare(job, allows_deletes).await?;
        let outcome = match runner {
            _ if !wait => self.tell(&job.state, Nudge::Poll).await.map(|()| None)?,
            Some(live) => Some(live.poll_and_wait().await.ok_or_else(|| {
                Error::outage(format!(
                    "job \"{name}\" was paused, reloaded, moved or stopped before its poll had ended"
                ))
            })?),
            None => Some(relay::poll(&self.state, name).await?),
        };
        Ok(Triggered { job: name.to_owned(), outcome })
    }

    /// No poll would follow a trigger, and its allowances would be left for a later run that nobody has looked at.
    pub async fn refuse_while_once_runs(&self, job: &Entry) -> Result<()> {
        if self.mode == Mode::Once {
            return Err(Error::needs_person("`tidepoll run --once` holds the state").with_help("wait for it to end"));
        }
        if self.state.is_clustered() && job.held().is_none() && self.state.is_held_by_once(job.name()).await? {
            return Err(Error::needs_person(format!("`tidepoll run --once` holds job \"{}\"", job.name()))
                .with_help("wait for it to end; if it was killed, run it again"));
        }
        Ok(())
    }

    /// Has the job's next poll compare its table, if it is one that does. `allows_deletes` is for its sinks too.
    pub async fn ask_to_compare(&self, job: &Entry, allows_deletes: bool) -> Result<()> {
        if allows_deletes {
            let mut txn = Txn::default();
            txn.add(keys::DELETE_ALLOWANCES, 1);
            job.state.scope().commit(txn, Durability::Synced).await?;
        }
        if !job.config()?.source.kind.settings.capabilities().compares {
            return Ok(());
        }
        let mut txn = Txn::default();
        txn.add(comparison::REQUESTS, 1);
        txn.add(comparison::ALLOWANCES, allows_deletes.into());
        job.state.scope().nested(keys::SOURCE).commit(txn, Durability::Synced).await
    }

    /// Lets the job's next poll deliver one file that is not due in its `sequence`.
    pub async fn allow_gap(&self, job: &Entry) -> Result<()> {
        let config = job.config()?;
        let joined = config.joined_sources().map(|(_, own)| (own.name.as_str(), &own.settings));
        let sources = std::iter::once(("", &config.source.kind.settings)).chain(joined);
        let mut txn = Txn::default();
        for (name, _) in sources.filter(|(_, settings)| settings.capabilities().has_sequence) {
            txn.add([keys::of_source(name, keys::SOURCE).as_slice(), GAP_ALLOWANCES].concat(), 1);
        }
        if txn.is_empty() {
            return Err(Error::invalid(format!("job \"{}\" has no `sequence`, and so no gap to allow", job.name())));
        }
        if job.state.is_paused().await? {
            return Err(paused(job.name()));
        }
        job.state.scope().commit(txn, Durability::Synced).await
    }

    pub async fn handle_letters(&self, job: &Entry, action: Action, ids: &Chosen, who: &str) -> Result<LettersHandled> {
        let handled = job.handle_chosen(action, ids).await?;
        if handled.count > 0 && self.mode != Mode::Command {
            let done = if matches!(action, Action::Discard) { "discarded" } else { "queued for a replay" };
            let ids = ids.to_string();
            tracing::info!(job = job.name(), count = handled.count, ids, who, "dead letters were {done}");
        }
        if handled.count > 0 {
            self.tell(&job.state, Nudge::Changed).await?;
        }
        Ok(LettersHandled { job: job.name().to_owned(), count: handled.count, unreadable: handled.unreadable })
    }

    pub async fn rename(&self, old: &str, new: &str) -> Result<()> {
        check_name(new)?;
        if self.job(old).is_ok_and(|job| job.live.is_some()) {
            return Err(Error::needs_person(format!("job \"{old}\" is running, and would deliver everything again"))
                .with_help("rename its file and reload the daemon first"));
        }
        self.state.rename(old, new).await?;
        self.tell(&self.state.job(new), Nudge::Changed).await
    }

    pub async fn forget(&self, name: &str) -> Result<()> {
        self.state.forget(name).await?;
        // A job that was blocked as its likely heir can now go on.
        for job in self.jobs() {
            if job.name() == name || job.state.identity().await?.is_none() {
                self.tell(&job.state, Nudge::Changed).await?;
            }
        }
        Ok(())
    }

    /// The job's runner if it is here, or `None` if another node may have it.
    pub(super) fn runner<'j>(&self, job: &'j Entry) -> Result<Option<&'j super::Live>> {
        match (&job.live, self.state.is_clustered()) {
            (_, true) => Ok(job.held().map(|live| &**live)),
            (Some(live), false) => Ok(Some(live)),
            (None, false) => {
                let error = Error::needs_person(format!("job \"{}\" is not running", job.config()?.name));
                Err(error.with_help("start it with `tidepoll run`"))
            }
        }
    }

    pub(super) async fn tell(&self, job: &JobState, nudge: Nudge) -> Result<()> {
        let here = self.job(job.name()).ok();
        match here.as_ref().and_then(|entry| entry.live.as_ref()) {
            Some(live) if live.is_held() || !self.state.is_clustered() => live.nudge(nudge),
            _ if self.state.is_clustered() => job.nudge(nudge).await?,
            _ => {}
        }
        Ok(())
    }
}

pub fn paused(job: &str) -> Error {
    Error::needs_person(format!("job \"{job}\" is paused")).with_help(format!("run `tidepoll resume {job}`"))
}

/// `name` is empty for the main source.
pub(super) fn lone_source(job: &Entry, name: &str) -> Result<Box<dyn Operable>> {
    let config = job.config()?;
    job.check_source_name(name)?;
    build::named_source(config, name).map_err(|error| config.origin.locate(&error))
}

fn target(text: &str) -> ResetTo {
    match text {
        "start" => ResetTo::Start,
        "now" => ResetTo::Now,
        value => ResetTo::Value(value.to_owned()),
    }
}
