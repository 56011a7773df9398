//! A job as its file describes it, ready to be given a state.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Supply;
use tidepoll_store::Scope;

use super::parts::built_source;
use super::pipelines::pipelines;
use super::{above, fit, masks, readers, snapshots};
use crate::catalog::STORED_STAGES;
use crate::connector::BuiltSource;
use crate::connector::hook::Hook;
use crate::connector::ranged::Ranged;
use crate::engine::{self, Job, JobSettings, Pipeline};
use crate::job_file::JobConfig;
use crate::state::State;

/// A job that has been checked and put together, but has no state yet.
pub struct JobPlan {
    settings: JobSettings,
    pub(super) pipelines: Vec<Pipeline>,
    pub hook: Option<Arc<dyn Hook>>,
}

impl JobPlan {
    /// A wrong setting gives an error of class `Invalid`, with the setting's path as its key.
    pub fn new(job: &JobConfig) -> Result<Self> {
        for (key, _) in job.source.member_transforms.iter().filter(|(_, stages)| !stages.is_empty()) {
            Self::new(&job.clone().for_member(Some(key)))?;
        }
        masks::check(job)?;
        Self::put_together(job).map_err(|error| job.as_written(error))
    }

    fn put_together(job: &JobConfig) -> Result<Self> {
        let BuiltSource { source, mut hook } = built_source(job)?;
        snapshots::check(job)?;
        fit::check_deletes(job)?;
        fit::check_made_deletes(job)?;
        let pipelines = pipelines(job, source, &mut hook)?;
        above::check(job)?;
        if job.audit_every.is_some() {
            let refused = |error: Error| {
                let own = Error::setting("audit_every", error.message());
                error.help().into_iter().fold(own, Error::with_help)
            };
            readers::auditable(job).map_err(refused)?;
        }
        let stages = job.transforms.iter().chain(job.sinks.iter().flat_map(|sink| &sink.transforms));
        let settings = JobSettings {
            job: job.name.as_str().into(),
            on_error: job.context(None).on_error,
            retry: job.retry,
            concurrency: job.concurrency,
            ordering_key: job.ordering_key.clone(),
            keep_history: job.keep_history,
            trace: job.trace.clone(),
            expect: job.expect.clone(),
            naming_text: stages
                .filter_map(|stage| stage.settings.capabilities().naming_text)
                .collect::<Vec<_>>()
                .join("\n"),
            pushes_letters: job.dead_letter.is_some(),
            announces_letters: job.announces(engine::Event::DeadLetters),
            reads_files: matches!(job.context(None).supply, Supply::WholeFiles | Supply::FileParts),
            stored_stages: &STORED_STAGES,
        };
        Ok(Self { settings, pipelines, hook })
    }

    /// Refuses to deliver a file or row again where the job cannot take it. `is_newest`: nothing has come since.
    pub fn check_redelivery(&self, source: &str, sink: Option<&str>, is_newest: bool) -> Result<()> {
        engine::check_redelivery(&self.pipelines, source, sink, is_newest)
    }

    /// Refuses a backfill that the job cannot take, and gives the labels of the sinks that write by key.
    pub async fn check_backfill(
        &mut self,
        source: &mut dyn Ranged,
        sink: Option<&str>,
        nothing: &Scope,
    ) -> Result<Vec<String>> {
        engine::check_backfill(&mut self.pipelines, &self.settings.job, source, sink, nothing).await
    }

    pub fn into_job(self, state: &State) -> Job {
        Job::new(self.settings, self.pipelines, state)
    }
}
