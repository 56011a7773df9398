//! A viewer sees watermarks, except those that are values of a field which the job masks.

use std::collections::HashMap;

use tidepoll_base::error::Result;

use super::actions::ActionLine;
use super::views::{History, JobStatus, Watermark};
use super::{Control, Entry};
use crate::connector::comparison::CHOSEN_WATERMARK;
use crate::job_file::JobConfig;
use crate::state::tokens::Role;

const WITHHELD: &str = "(withheld)";

/// An answer that holds watermarks of one job.
pub trait HasWatermarks {
    fn job(&self) -> Option<&str>;

    fn withhold_watermarks(&mut self);
}

impl Control {
    pub async fn withhold_masked(&self, role: Role, answers: &mut [impl HasWatermarks]) -> Result<()> {
        if role != Role::Viewer {
            return Ok(());
        }
        let mut known = HashMap::<String, bool>::new();
        for answer in answers {
            let Some(name) = answer.job().map(str::to_owned) else { continue };
            let job = self.jobs.read().get(&name).cloned();
            let is_masked = match (known.get(&name).copied(), job) {
                (Some(is_masked), _) => is_masked,
                (None, Some(job)) => job.may_mask_watermark().await?,
                // Nothing tells what a job that is gone has masked.
                (None, None) => true,
            };
            known.insert(name, is_masked);
            if is_masked {
                answer.withhold_watermarks();
            }
        }
        Ok(())
    }
}

impl Entry {
    /// Also true where that cannot be told, as while the job's file is broken.
    async fn may_mask_watermark(&self) -> Result<bool> {
        let Ok(config) = self.config() else { return Ok(true) };
        let masked = masked_names(config);
        if masked.is_empty() {
            return Ok(false);
        }
        let own = match config.source.kind.settings.watermark_fields() {
            None => self.state.source_view().load::<Vec<String>>(CHOSEN_WATERMARK).await?,
            named => named,
        };
        let Some(mut fields) = own else { return Ok(true) };
        fields.extend(config.joined_sources().filter_map(|(_, source)| source.settings.watermark_fields()).flatten());
        Ok(fields.iter().any(|field| masked.iter().any(|name| is_within(field, name))))
    }
}

/// The names of the masked fields, with those that they had before a `rename`.
fn masked_names(config: &JobConfig) -> Vec<String> {
    let joined = config.joined_sources().flat_map(|(_, source)| &source.transforms).map(|(_, it)| it.capabilities());
    let of_sinks = config.sinks.iter().flat_map(|sink| &sink.transforms);
    let own = config.transforms.iter().chain(of_sinks).map(|stage| stage.settings.capabilities());
    let (stages, mut names) = (joined.chain(own).collect::<Vec<_>>(), Vec::<String>::new());
    for stage in stages.into_iter().rev() {
        let mut renames = stage.renames;
        renames.retain(|(_, new)| names.iter().any(|name| is_within(new, name)));
        names.extend(renames.into_iter().map(|(old, _)| old));
        names.extend(stage.masks.into_iter().map(|field| field.name));
    }
    names
}

/// Whether `path` is the field `name`, or leads into it.
fn is_within(path: &str, name: &str) -> bool {
    path.to_lowercase().strip_prefix(&name.to_lowercase()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn withhold<'a>(watermarks: impl IntoIterator<Item = &'a mut String>) {
    for watermark in watermarks {
        WITHHELD.clone_into(watermark);
    }
}

impl HasWatermarks for JobStatus {
    fn job(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn withhold_watermarks(&mut self) {
        withhold(&mut self.watermark);
        withhold(self.sources.iter_mut().filter_map(|source| source.watermark.as_mut()));
        if let Some(backfill) = &mut self.backfill {
            withhold([&mut backfill.from, &mut backfill.to]);
            withhold(&mut backfill.reached);
        }
    }
}

impl HasWatermarks for Watermark {
    fn job(&self) -> Option<&str> {
        Some(&self.job)
    }

    fn withhold_watermarks(&mut self) {
        withhold(&mut self.watermark);
    }
}

impl HasWatermarks for History {
    fn job(&self) -> Option<&str> {
        Some(&self.job)
    }

    fn withhold_watermarks(&mut self) {
        withhold(self.positions.iter_mut().map(|position| &mut position.watermark));
        for reset in &mut self.resets {
            withhold([&mut reset.asked]);
            withhold(&mut reset.from);
            withhold(&mut reset.to);
        }
    }
}

impl HasWatermarks for ActionLine {
    fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    fn withhold_watermarks(&mut self) {
        self.public_detail.clone_from(&self.detail_without_watermarks);
    }
}
