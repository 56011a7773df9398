//! Which jobs run, and when. A reload disturbs only the jobs whose settings have changed, and a job's
//! new runner starts only after its old one has ended.

mod alarm;
mod auditor;
mod feeding;
mod lateness;
mod leases;
pub mod once;
mod roster;
mod runner;
mod services;
pub mod signals;
pub mod systemd;
mod timetable;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::alarm::Scheduler;
use self::leases::{Leases, NodeKind};
use self::roster::Ready;
pub use self::roster::Roster;
use self::runner::Runner;
use self::services::Services;
use crate::control::views::{Mistake, Reloaded};
use crate::control::{Control, Entry, relay};
use crate::job_file::{Broken, JobFiles, Loaded, Selection, is_member};

pub struct Daemon {
    control: Arc<Control>,
    path: PathBuf,
    files: JobFiles,
    chosen: Selection,
    services: Arc<Services>,
    tasks: TaskTracker,
    /// By job name: held by the runner that may poll.
    locks: HashMap<String, Arc<tokio::sync::Mutex<()>>>,
}

impl Daemon {
    /// `files` were read from `path`, and gave `roster`. Every job stops once `stop` is cancelled, which a fatal error does too.
    pub async fn start(
        control: Arc<Control>,
        path: PathBuf,
        (files, roster): (JobFiles, Roster),
        chosen: Selection,
        stop: CancellationToken,
    ) -> Result<Self> {
        let (entries, ready) = roster.enlist(control.state(), &stop).await?;
        control.set_jobs(entries);
        let leases = Leases::join(control.state(), NodeKind::Daemon)?;
        let tasks = TaskTracker::new();
        tasks.spawn(stop.clone().run_until_cancelled_owned(relay::serve(Arc::clone(&control))));
        let services = Arc::new(Services { leases, scheduler: Scheduler::default(), stop, failure: OnceLock::new() });
        let mut daemon = Self { control, path, files, chosen, services, tasks, locks: HashMap::new() };
        ready.into_iter().for_each(|job| daemon.spawn(job));
        Ok(daemon)
    }

    fn spawn(&mut self, Ready { entry, live, job }: Ready) {
        let lock = Arc::clone(self.locks.entry(entry.name().to_owned()).or_default());
        let runner =
            Runner { entry, live, job, services: Arc::clone(&self.services), control: Arc::clone(&self.control) };
        self.tasks.spawn(async move {
            let _held = lock.lock().await;
            runner.run().await;
        });
    }

    /// Reads the job files again. On an error, nothing has changed.
    pub async fn reload(&mut self) -> Result<Reloaded> {
        let mut files = JobFiles::read(&self.path).await?;
        self.services.stop.run_until_cancelled(files.list_promptly(self.control.state())).await.transpose()?;
        let reloaded = self.apply(files.jobs()).await?;
        self.files = files;
        let Reloaded { added, changed, removed, unchanged, broken } = &reloaded;
        let (started, stopped) = (added.len() + changed.len(), changed.len() + removed.len());
        tracing::info!(started, stopped, unchanged, broken = broken.len(), "reloaded the job files");
        Ok(reloaded)
    }

    /// Asks the servers that list a family's members again, and reads the files that `each` and `holidays` name if they have changed. The
    /// job files are not read. It changes no job, and so may be dropped.
    pub async fn find_members(&self) -> Result<Option<JobFiles>> {
        self.files.with_present_members(self.control.state()).await
    }

    /// Runs the jobs that `find_members` has found.
    pub async fn adopt(&mut self, files: JobFiles) -> Result<()> {
        let Reloaded { added, removed, .. } = self.apply(files.jobs()).await?;
        self.files = files;
        if !added.is_empty() || !removed.is_empty() {
            tracing::info!(added = added.len(), removed = removed.len(), "the members of a family have changed");
        }
        Ok(())
    }

    async fn apply(&mut self, loaded: Loaded) -> Result<Reloaded> {
        let (before, chosen) = (self.control.jobs(), self.chosen.clone());
        let known = before.clone();
        let (mut roster, mut kept) = blocking::run(move || Ok(compare(loaded, &chosen, &known))).await?;
        let mut reloaded = Reloaded { broken: Mistake::list(&roster.broken), ..Reloaded::default() };

        // A file that has gone wrong keeps its last good jobs, even against another file that takes a name.
        let (mut stale, mut logged) = (HashMap::new(), HashSet::new());
        for job in std::mem::take(&mut roster.broken) {
            let is_named_elsewhere = roster.plans.iter().any(|(other, _)| other.name == job.name);
            let last_good = last_good(&job, &before, is_named_elsewhere);
            if logged.insert(job.error.to_string()) {
                let outcome =
                    if last_good.is_empty() { "it is not started" } else { "it keeps its last good settings" };
                tracing::error!(job = job.name, "{outcome}: {}", job.error);
            }
            stale.extend(last_good.iter().map(|old| (old.name().to_owned(), job.error.message().to_owned())));
            kept.extend(last_good.iter().map(|old| (old.name().to_owned(), Arc::clone(old))));
            roster.broken.extend(last_good.is_empty().then_some(job));
        }
        roster.plans.retain(|(job, _)| !kept.contains_key(&job.name));
        let was_good: HashSet<&str> = before.iter().filter(|old| old.config().is_ok()).map(|old| old.name()).collect();
        (reloaded.changed, reloaded.added) =
            roster.plans.iter().map(|(job, _)| job.name.clone()).partition(|name| was_good.contains(name.as_str()));
        let is_gone =
            |name: &&str| !kept.contains_key(*name) && !reloaded.changed.iter().any(|changed| changed == name);
        reloaded.removed = before
            .iter()
            .map(|old| old.name())
            .filter(|name| was_good.contains(name) && is_gone(name))
            .map(str::to_owned)
            .collect();
        reloaded.unchanged = kept.len();

        let (entries, ready) = roster.enlist(self.control.state(), &self.services.stop).await?;
        for (name, live) in before.iter().filter_map(|old| Some((old.name(), old.live.as_ref()?))) {
            live.set_stale(stale.remove(name));
            if !kept.contains_key(name) {
                live.retired.cancel();
            }
        }
        self.control.set_jobs(entries.into_iter().chain(kept.into_values()));
        self.locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        ready.into_iter().for_each(|job| self.spawn(job));
        Ok(reloaded)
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

/// The running jobs that `broken` stands for: all of its file's, unless it is one member of a family.
fn last_good<'a>(broken: &Broken, running: &'a [Arc<Entry>], is_named_elsewhere: bool) -> Vec<&'a Arc<Entry>> {
    let good = || running.iter().filter(|old| old.config().is_ok());
    let is_covered = |name: &str| broken.family.is_none() || name == broken.name || is_member(name, &broken.name);
    let of_file: Vec<_> = good().filter(|old| old.file() == broken.file && is_covered(old.name())).collect();
    if of_file.is_empty() && !is_named_elsewhere {
        good().filter(|old| old.name() == broken.name).collect()
    } else {
        of_file
    }
}

/// Builds the jobs that are new or have changed, and gives the others by name.
fn compare(loaded: Loaded, chosen: &Selection, known: &[Arc<Entry>]) -> (Roster, HashMap<String, Arc<Entry>>) {
    let (known, mut kept): (HashMap<_, _>, _) = (known.iter().map(|old| (old.name(), old)).collect(), HashMap::new());
    let roster = Roster::build_only(loaded, chosen, |new| {
        let is_same = |old: &&&Arc<Entry>| old.config().is_ok_and(|old| old.origin.digest == new.origin.digest);
        let same = known.get(new.name.as_str()).filter(is_same);
        kept.extend(same.map(|old| (new.name.clone(), Arc::clone(old))));
        same.is_none()
    });
    (roster, kept)
}
