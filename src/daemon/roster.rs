//! Turns job files into jobs that are ready to run. One that cannot be built stops no other.

use std::collections::HashSet;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::build::Plan;
use crate::control::{self, Entry, Live};
use crate::engine::Job;
use crate::error::Result;
use crate::job_file::JobConfig;
use crate::job_file::{Broken, Loaded};
use crate::state::State;

/// The jobs named on the command line. None means all.
#[derive(Clone)]
pub struct Selection(pub Vec<String>);

impl Selection {
    pub fn has(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|chosen| chosen == name)
    }
}

/// Job files that have been read and built, with no state yet.
pub struct Roster {
    pub plans: Vec<(JobConfig, Plan)>,
    pub broken: Vec<Broken>,
    /// Every job that exists, run or not.
    names: Arc<HashSet<String>>,
}

/// A job that this process is to run.
pub struct Ready {
    pub entry: Arc<Entry>,
    pub live: Arc<Live>,
    pub job: Job,
}

impl Roster {
    pub fn build(loaded: Loaded) -> Self {
        Self::build_only(loaded, |_| true)
    }

    pub(super) fn build_only(loaded: Loaded, mut is_wanted: impl FnMut(&JobConfig) -> bool) -> Self {
        let names = loaded.names().map(str::to_owned).chain(loaded.neighbours.iter().cloned()).collect();
        let mut roster = Self { plans: Vec::new(), broken: loaded.broken, names: Arc::new(names) };
        for config in loaded.jobs.into_iter().filter(|config| is_wanted(config)) {
            match control::plan(&config) {
                Ok(plan) => roster.plans.push((config, plan)),
                Err(error) => roster.broken.push(Broken { file: config.origin.file, name: config.name, error }),
            }
        }
        roster
    }

    /// Registers every job. Gives the entries of all, the broken ones first, and the chosen jobs, which
    /// retire when `stop` is cancelled.
    pub async fn enlist(
        self,
        state: &State,
        chosen: &Selection,
        stop: &CancellationToken,
    ) -> Result<(Vec<Arc<Entry>>, Vec<Ready>)> {
        let mut entries: Vec<_> = self.broken.into_iter().map(|file| Entry::broken(state, file)).collect();
        let mut ready = Vec::new();
        for (config, plan) in self.plans {
            let hook = plan.hook.clone();
            let mut job = plan.into_job(state);
            job.register(Arc::clone(&self.names))
                .await
                .map_err(|error| error.at(format!("job \"{}\"", config.name)))?;
            let live = chosen.has(&config.name).then(|| Live::new(job.monitor(), hook, stop.child_token()));
            let entry = Entry::new(state, config, live.clone());
            entries.push(Arc::clone(&entry));
            ready.extend(live.map(|live| Ready { entry, live, job }));
        }
        Ok((entries, ready))
    }
}
