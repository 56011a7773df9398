//! Turns job files into jobs that are ready to run. One that cannot be built stops no other.

use std::collections::HashSet;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tokio_util::sync::CancellationToken;

use crate::build::JobPlan;
use crate::control::{self, Entry, Live};
use crate::engine::Job;
use crate::job_file::{Broken, JobConfig, Loaded, Selection, is_member};
use crate::state::State;

/// Job files that have been read and built, with no state yet.
pub struct Roster {
    pub plans: Vec<(JobConfig, JobPlan)>,
    pub broken: Vec<Broken>,
    /// Every job that exists, run or not.
    names: HashSet<String>,
    /// Families that may have members besides those.
    open_families: Vec<String>,
    chosen: HashSet<String>,
}

/// A job that this process is to run.
pub struct Ready {
    pub entry: Arc<Entry>,
    pub live: Arc<Live>,
    pub job: Job,
}

impl Roster {
    pub fn build(loaded: Loaded, selection: &Selection) -> Self {
        Self::build_only(loaded, selection, |_| true)
    }

    pub fn is_chosen(&self, name: &str) -> bool {
        self.chosen.contains(name)
    }

    pub fn build_only(loaded: Loaded, selection: &Selection, mut is_wanted: impl FnMut(&JobConfig) -> bool) -> Self {
        let chosen = selection.of(&loaded.names()).into_iter().map(str::to_owned).collect();
        let names =
            loaded.names().iter().map(|(name, _)| (*name).to_owned()).chain(loaded.neighbours.clone()).collect();
        let open_families = loaded.broken.iter().map(|job| job.name.clone()).chain(loaded.neighbours).collect();
        let mut roster = Self { plans: Vec::new(), broken: loaded.broken, names, open_families, chosen };
        for config in loaded.jobs.into_iter().filter(|config| is_wanted(config)) {
            match control::plan(&config) {
                Ok(plan) => roster.plans.push((config, plan)),
                Err(error) => roster.broken.push(config.broken(error)),
            }
        }
        roster
    }

    /// Registers every job. Gives the entries of all, the broken ones first, and the chosen jobs, which
    /// retire when `stop` is cancelled.
    pub async fn enlist(self, state: &State, stop: &CancellationToken) -> Result<(Vec<Arc<Entry>>, Vec<Ready>)> {
        let mut names = self.names;
        if !self.open_families.is_empty() {
            let stored = state.catalog().await?.into_iter().map(|(name, _)| name);
            names.extend(stored.filter(|name| self.open_families.iter().any(|family| is_member(name, family))));
        }
        let names = Arc::new(names);
        let mut entries: Vec<_> = self.broken.into_iter().map(|file| Entry::broken(state, file)).collect();
        let mut ready = Vec::new();
        for (config, plan) in self.plans {
            let hook = plan.hook.clone();
            let mut job = plan.into_job(state);
            job.register(Arc::clone(&names)).await.map_err(|error| error.at(format!("job \"{}\"", config.name)))?;
            let live = self.chosen.contains(&config.name).then(|| Live::new(job.monitor(), hook, stop.child_token()));
            let entry = Entry::new(state, config, live.clone());
            entries.push(Arc::clone(&entry));
            ready.extend(live.map(|live| Ready { entry, live, job }));
        }
        Ok((entries, ready))
    }
}
