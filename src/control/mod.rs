//! What people ask of jobs: status, reset, pause, explain, replay. Each is written once, for the API and
//! the command line. A change is made in the state first, and only then is the job's runner told.

pub mod actions;
mod audit;
mod backfill;
mod change;
pub mod expectation;
mod history;
mod inspect;
pub mod last_audit;
pub mod letters;
mod live;
pub mod masked_watermark;
mod query;
pub mod relay;
mod sources;
mod status;
pub mod tokens;
mod trace;
pub mod viewer;
pub mod views;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tokio::sync::{mpsc, oneshot};

pub use self::audit::AuditSeries;
pub use self::change::paused;
pub use self::live::Live;
pub use self::query::{QueryEvent, QueryResult};
use crate::build::JobPlan;
use crate::job_file::{Broken, Fault, JobConfig, Loaded, Named, Selection, blame_broken_file, unknown_job};
use crate::state::{JobState, State};

/// What this process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    Once,
    /// It runs no job.
    Command,
}

/// A job file, as this process knows it.
pub struct Entry {
    pub state: JobState,
    /// Or why the file cannot be used. Its state can still be looked at.
    config: Result<JobConfig>,
    file: PathBuf,
    family: Option<String>,
    /// `None` if this process does not run the job.
    pub live: Option<Arc<Live>>,
}

impl Entry {
    pub fn new(state: &State, config: JobConfig, live: Option<Arc<Live>>) -> Arc<Self> {
        Arc::new(Self {
            state: state.job(&config.name),
            file: config.origin.file.clone(),
            family: config.family.clone(),
            config: Ok(config),
            live,
        })
    }

    pub fn broken(state: &State, file: Broken) -> Arc<Self> {
        Arc::new(Self {
            state: state.job(&file.name),
            config: Err(file.error),
            file: file.file,
            family: file.family,
            live: None,
        })
    }

    pub fn name(&self) -> &str {
        self.state.name()
    }

    pub fn family(&self) -> Option<&str> {
        self.family.as_deref()
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn config(&self) -> Result<&JobConfig> {
        self.config.as_ref().map_err(Error::clone)
    }

    fn fault(&self) -> Option<Fault<'_>> {
        self.config.as_ref().err().map(|error| (self.name(), self.file(), error))
    }

    /// Its runner, if the job is this process's to poll right now.
    pub fn held(&self) -> Option<&Arc<Live>> {
        self.live.as_ref().filter(|live| live.is_held())
    }
}

/// Where the outcome of a reload is wanted.
pub type ReloadRequest = oneshot::Sender<Result<views::Reloaded>>;

pub struct Control {
    state: State,
    mode: Mode,
    jobs: RwLock<BTreeMap<String, Arc<Entry>>>,
    reloads: OnceLock<mpsc::Sender<ReloadRequest>>,
}

impl Control {
    pub fn new(state: State, mode: Mode) -> Arc<Self> {
        Arc::new(Self { state, mode, jobs: RwLock::default(), reloads: OnceLock::new() })
    }

    /// For a command, which builds a job only if it has to.
    pub fn for_command(state: State, loaded: Loaded) -> Arc<Self> {
        let control = Self::new(state.clone(), Mode::Command);
        let broken = loaded.broken.into_iter().map(|file| Entry::broken(&state, file));
        control.set_jobs(broken.chain(loaded.jobs.into_iter().map(|job| Entry::new(&state, job, None))));
        control
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Of two with one name, the later counts.
    pub fn set_jobs(&self, jobs: impl IntoIterator<Item = Arc<Entry>>) {
        *self.jobs.write() = jobs.into_iter().map(|job| (job.name().to_owned(), job)).collect();
    }

    /// By name.
    pub fn jobs(&self) -> Vec<Arc<Entry>> {
        self.jobs.read().values().cloned().collect()
    }

    pub fn job(&self, name: &str) -> Result<Arc<Entry>> {
        let jobs = self.jobs.read();
        jobs.get(name).cloned().ok_or_else(|| {
            let unknown = unknown_job(name, jobs.keys().map(String::as_str));
            let error = blame_broken_file(name, unknown, jobs.values().filter_map(|job| job.fault()));
            if error.help().is_none() && self.mode == Mode::Daemon {
                return error.with_help("the daemon reads a new job file at `tidepoll reload`, or SIGHUP");
            }
            error
        })
    }

    /// The jobs that these names, families and globs mean, by name. No word means all.
    pub fn select(&self, words: &[String]) -> Result<Vec<Arc<Entry>>> {
        let (jobs, selection) = (self.jobs(), Selection(words.to_vec()));
        let names: Vec<Named> = jobs.iter().map(|job| (job.name(), job.family())).collect();
        selection.check(&names, jobs.iter().filter_map(|job| job.fault()))?;
        selection.of(&names).into_iter().map(|name| self.job(name)).collect()
    }

    /// Called once, by the daemon.
    pub fn take_reloads(&self) -> mpsc::Receiver<ReloadRequest> {
        let (sender, requests) = mpsc::channel(1);
        let _ = self.reloads.set(sender);
        requests
    }

    pub async fn reload(&self) -> Result<views::Reloaded> {
        let (request, outcome) = oneshot::channel();
        let none = || {
            Error::needs_person("this process is no daemon, and has nothing to reload")
                .with_help("in a cluster, send each node SIGHUP, or POST /v1/reload")
        };
        let _ = self.reloads.get().ok_or_else(none)?.send(request).await;
        outcome.await.map_err(|_| Error::outage("the daemon is stopping"))?
    }

    pub async fn is_ready(&self) -> bool {
        matches!(tokio::time::timeout(Duration::from_secs(2), self.state.uuid()).await, Ok(Ok(_)))
    }

    pub async fn token(&self) -> Result<Secret> {
        let Some(token) = std::env::var_os("TIDEPOLL_TOKEN") else { return self.state.token().await };
        let fit = |token: &&str| !token.is_empty() && !token.contains(char::is_control);
        token.to_str().map(str::trim).filter(fit).map(Secret::new).ok_or_else(|| {
            Error::invalid("TIDEPOLL_TOKEN is empty, or is not one line of text")
                .with_help("set it to a long random text, or unset it to have a token made")
        })
    }
}

/// Builds a job. A failure, even a panic, is a mistake in its file, and is shown with its line.
pub fn plan(config: &JobConfig) -> Result<JobPlan> {
    let built = catch_unwind(AssertUnwindSafe(|| JobPlan::new(config)));
    let built =
        built.unwrap_or_else(|_| Err(Error::invalid("tidepoll failed on this job; please report this as a bug")));
    built.map_err(|error| config.origin.locate(&error))
}
