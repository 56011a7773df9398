//! Which jobs run, and when. A reload disturbs only the jobs whose settings have changed, and a job's
//! new runner starts only after its old one has ended.

mod alarm;
mod lateness;
mod leases;
pub mod once;
mod roster;
mod runner;
mod services;
pub mod signals;
pub mod systemd;
mod timetable;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::alarm::Scheduler;
use self::leases::{Leases, NodeKind};
use self::roster::Ready;
pub use self::roster::{Roster, Selection};
use self::runner::Runner;
use self::services::Services;
use crate::blocking;
use crate::control::{Control, Entry, relay};
use crate::error::Result;
use crate::job_file;
use crate::job_file::Loaded;

pub struct Daemon {
    control: Arc<Control>,
    path: PathBuf,
    chosen: Selection,
    services: Arc<Services>,
    tasks: TaskTracker,
    /// By job name: held by the runner that may poll.
    locks: HashMap<String, Arc<tokio::sync::Mutex<()>>>,
}

impl Daemon {
    /// `roster` was read from `path`. Every job stops once `stop` is cancelled, which a fatal error does too.
    pub async fn start(
        control: Arc<Control>,
        path: PathBuf,
        roster: Roster,
        chosen: Selection,
        stop: CancellationToken,
    ) -> Result<Self> {
        let (entries, ready) = roster.enlist(control.state(), &chosen, &stop).await?;
        control.set_jobs(entries);
        let leases = Leases::join(control.state(), NodeKind::Daemon)?;
        let tasks = TaskTracker::new();
        tasks.spawn(stop.clone().run_until_cancelled_owned(relay::serve(Arc::clone(&control))));
        let services = Arc::new(Services { leases, scheduler: Scheduler::default(), stop, failure: OnceLock::new() });
        let mut daemon = Self { control, path, chosen, services, tasks, locks: HashMap::new() };
        ready.into_iter().for_each(|job| daemon.spawn(job));
        Ok(daemon)
    }

    fn spawn(&mut self, Ready { entry, live, job }: Ready) {
        let lock = Arc::clone(self.locks.entry(entry.name().to_owned()).or_default());
        let runner = Runner { entry, live, job, services: Arc::clone(&self.services) };
        self.tasks.spawn(async move {
            let _held = lock.lock().await;
            runner.run().await;
        });
    }

    /// Reads the job files again. On an error, nothing has changed.
    pub async fn reload(&mut self) -> Result<()> {
        let (path, before) = (self.path.clone(), self.control.jobs());
        let known = before.clone();
        let (mut roster, mut kept) = blocking::run(move || Ok(compare(job_file::load(&path)?, &known))).await?;

        // A file that has gone wrong keeps its last good job, even against another file that takes the name.
        let mut stale = HashMap::new();
        for file in &roster.broken {
            let is_named_elsewhere = || roster.plans.iter().any(|(job, _)| job.name == file.name);
            let good = || before.iter().filter(|old| old.config().is_ok());
            let by_name = || good().find(|old| old.name() == file.name && !is_named_elsewhere());
            match good().find(|old| old.file() == file.file).or_else(by_name) {
                Some(old) => {
                    tracing::error!(job = old.name(), "it keeps its last good settings: {}", file.error);
                    stale.insert(old.name().to_owned(), file.error.message().to_owned());
                    kept.insert(old.name().to_owned(), Arc::clone(old));
                }
                None => tracing::error!(job = file.name, "it is not started: {}", file.error),
            }
        }
        roster.plans.retain(|(job, _)| !kept.contains_key(&job.name));
        let (started, broken) = (roster.plans.len(), roster.broken.len());
        roster.broken.retain(|file| !kept.values().any(|old| old.file() == file.file));

        let (entries, ready) = roster.enlist(self.control.state(), &self.chosen, &self.services.stop).await?;
        let mut stopped = 0;
        for (name, live) in before.iter().filter_map(|old| Some((old.name(), old.live.as_ref()?))) {
            live.set_stale(stale.remove(name));
            if !kept.contains_key(name) {
                live.retired.cancel();
                stopped += 1;
            }
        }
        let unchanged = kept.len();
        self.control.set_jobs(entries.into_iter().chain(kept.into_values()));
        self.locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        ready.into_iter().for_each(|job| self.spawn(job));
        tracing::info!(started, stopped, unchanged, broken, "reloaded the job files");
        Ok(())
    }

    /// Finishes what is in flight, and hands a cluster's jobs over.
    pub async fn stop(self) -> Result<()> {
        self.services.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.services.leases.leave().await;
        self.services.failure.get().cloned().map_or(Ok(()), Err)
    }
}

/// Builds the jobs that are new or have changed, and gives the others by name.
fn compare(loaded: Loaded, known: &[Arc<Entry>]) -> (Roster, HashMap<String, Arc<Entry>>) {
    let (known, mut kept): (HashMap<_, _>, _) = (known.iter().map(|old| (old.name(), old)).collect(), HashMap::new());
    let roster = Roster::build_only(loaded, |new| {
        let is_same = |old: &&&Arc<Entry>| old.config().is_ok_and(|old| old.origin.digest == new.origin.digest);
        let same = known.get(new.name.as_str()).filter(is_same);
        kept.extend(same.map(|old| (new.name.clone(), Arc::clone(old))));
        same.is_none()
    });
    (roster, kept)
}
