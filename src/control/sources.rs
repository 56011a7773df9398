//! What `status`, `watermark` and `explain` say of the sources that a job's transforms join.

use tidepoll_base::error::Result;
use tidepoll_store::{Scope, keys};

use super::Entry;
use super::views::{SourceStatus, Watermark};
use crate::job_file::JobConfig;
use crate::stage::settings::JoinedSource;
use crate::stage::sql::join::standing;
use crate::stage::sql::status::Windows;
use crate::state::JobState;
use crate::state::job::Report;
use crate::state::source::MAIN_SOURCE;

impl Entry {
    /// The main source needs no job file to be looked at.
    pub(super) fn check_source_name(&self, name: &str) -> Result<()> {
        if name == MAIN_SOURCE { Ok(()) } else { self.config()?.joined_source(name).map(drop) }
    }

    pub async fn watermark(&self, source: &str) -> Result<Watermark> {
        self.check_source_name(source)?;
        Ok(Watermark { job: self.name().to_owned(), watermark: self.state.source(source).view().watermark().await? })
    }
}

#[derive(Default)]
pub struct Joins {
    pub sources: Vec<SourceStatus>,
    /// For each side of each join.
    pub waiting: Vec<Windows>,
    pub notices: Vec<String>,
}

fn stage_scope(job: &JobState, source: &JoinedSource) -> Scope {
    job.scope().nested(&keys::sink(&source.stage_name()))
}

pub async fn status(job: &JobState, config: Option<&JobConfig>, report: &Report) -> Result<Joins> {
    let mut joins = Joins::default();
    let sources: Vec<_> = config.into_iter().flat_map(JobConfig::joined_sources).collect();
    for (_, source) in sources {
        let (name, own, stage) = (&source.name, job.source(&source.name), stage_scope(job, source));
        let input = standing::of_side(&stage, true, job.source(MAIN_SOURCE).generation().await?).await?;
        let other = standing::of_side(&stage, false, own.generation().await?).await?;
        joins.waiting.extend([input, other]);
        joins.notices.extend(own.view().notices().await?.iter().map(|notice| format!("source \"{name}\": {notice}")));
        joins.sources.push(SourceStatus {
            name: name.clone(),
            kind: source.kind.to_owned(),
            watermark: own.view().watermark().await?,
            frontier: other.frontier,
            input_frontier: input.frontier,
            last_error: report.sources.get(name).and_then(|it| Some(it.trouble.as_ref()?.message.clone())),
            public_error: report.sources.get(name).and_then(|it| it.trouble.as_ref()?.public_message.clone()),
        });
    }
    Ok(joins)
}

/// The source whose records `pipeline` has: a joined one, or else the main one.
pub fn reader_of<'a>(config: &'a JobConfig, pipeline: &str) -> &'a str {
    let mut names = config.joined_sources().map(|(_, source)| source.name.as_str());
    names.find(|name| keys::source_pipeline(name) == pipeline).unwrap_or(MAIN_SOURCE)
}

/// Why the sinks behind the join still lack something of `item`, if they do.
pub async fn held_in_join(job: &JobState, source: &JoinedSource, item: Option<&str>) -> Result<Option<String>> {
    let generation = job.source(&source.name).generation().await?;
    let held = standing::holds(&stage_scope(job, source), false, generation, item).await?;
    Ok(held.map(|held| format!("it was read into \"{}\", where {held}", source.stage_name())))
}
