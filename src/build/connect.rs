//! `check --connect`: reaches every part of a job, and delivers nothing.

use tidepoll_base::error::Result;

use super::joined::named_source;
use super::parts::source;
use super::plan::JobPlan;
use crate::engine::Lane;
use crate::job_file::JobConfig;
use crate::stage::Transform;
use crate::stage::sample::Sample;

/// What `check --connect` found at one source, lookup or sink.
pub struct Finding {
    pub part: String,
    /// Its warnings, or why it cannot be used.
    pub result: Result<Vec<String>>,
}

impl JobPlan {
    /// For `check --connect`: tries the source, every lookup and every sink. Delivers nothing.
    pub async fn check(mut self, job: &JobConfig) -> Vec<Finding> {
        let result = async { source(job)?.check().await }.await;
        let mut sample = if result.is_ok() { sample(job).await } else { None };
        let mut findings = vec![Finding { part: "source".to_owned(), result }];
        for name in job.joined_sources().map(|(_, own)| own.name.as_str()).collect::<Vec<_>>() {
            let result = async { named_source(job, name)?.check().await }.await;
            findings.push(Finding { part: format!("source \"{name}\""), result });
        }
        for pipeline in &mut self.pipelines {
            // Only the first pipeline reads the source.
            let shared = match sample.take() {
                Some(sample) => sample.through(&mut pipeline.transforms).await.unwrap_or_else(|error| {
                    findings.push(Finding { part: "transform".to_owned(), result: Err(error) });
                    None
                }),
                None => None,
            };
            let of_lanes = pipeline.lanes.iter_mut().flat_map(|lane| &mut lane.transforms);
            let transforms: Vec<_> = pipeline.transforms.iter_mut().chain(of_lanes).collect();
            for transform in transforms {
                let result = transform.check().await;
                if !result.as_ref().is_ok_and(Vec::is_empty) {
                    findings.push(Finding { part: "transform".to_owned(), result });
                }
            }
            for lane in pipeline.lanes.iter_mut().filter(|lane| lane.delivers) {
                let result = check_sink(lane, shared.clone()).await;
                findings.push(Finding { part: format!("sink \"{}\"", lane.label), result });
            }
        }
        findings
    }
}

async fn sample(job: &JobConfig) -> Option<Sample> {
    let mut stages = job.transforms.iter().chain(job.sinks.iter().flat_map(|sink| &sink.transforms));
    let has_mask = stages.any(|stage| !stage.settings.capabilities().masks.is_empty());
    let is_wanted = job.source.kind.settings.capabilities().can_be_sampled
        && (has_mask || job.sinks.iter().any(|sink| sink.kind.settings.capabilities().has_columns));
    let mut source = is_wanted.then(|| source(job).ok())??;
    Sample::of(source.as_mut(), &job.name).await
}

async fn check_sink(lane: &mut Lane, sample: Option<Sample>) -> Result<Vec<String>> {
    let mut warnings = lane.sink.check().await?;
    let is_mask = |transform: &dyn Transform| transform.as_pure().is_some_and(|pure| pure.as_mask().is_some());
    let is_wanted = lane.sink.as_table().is_some() || lane.transforms.iter().any(|transform| is_mask(&**transform));
    if let Some(sample) = sample.filter(|_| is_wanted)
        && let Some(sample) = sample.through(&mut lane.transforms).await?
        && let Some(table) = lane.sink.as_table()
    {
        warnings.extend(table.check_records(&sample.batch).await?);
    }
    Ok(warnings)
}
