//! Follows masked fields on their way to a sink, and refuses a job in which a mask would merge keys.

use tidepoll_base::error::{Error, Result};

use crate::job_file::{JobConfig, SinkConfig};
use crate::stage::MaskedField;

pub(super) fn check(job: &JobConfig) -> Result<()> {
    job.sinks.iter().try_for_each(|sink| before(job, sink).map(drop))
}

/// The masked fields of the records that reach `sink`, by the names that they have there.
pub(super) fn before(job: &JobConfig, sink: &SinkConfig) -> Result<Vec<MaskedField>> {
    let mut masked: Vec<MaskedField> = Vec::new();
    for config in job.transforms.iter().chain(&sink.transforms) {
        let stage = config.settings.capabilities();
        check_key(&masked, &stage.key, &format!("`{}`", config.name)).map_err(|error| error.under(&config.path))?;
        masked.extend(stage.masks);
        for field in &mut masked {
            if let Some((_, new)) = stage.renames.iter().find(|(old, _)| field.is_named(old)) {
                field.name.clone_from(new);
            }
        }
    }
    let (own, place) = (sink.kind.settings.capabilities(), &sink.kind.path);
    check_key(&masked, &[own.row_key, own.key_fields].concat(), "the sink").map_err(|error| error.under(place))?;
    Ok(masked)
}

fn check_key(masked: &[MaskedField], key: &[String], owner: &str) -> Result<()> {
    let is_merged = |name: &&String| masked.iter().any(|field| field.merges && field.is_named(name));
    let Some(name) = key.iter().find(is_merged) else { return Ok(()) };
    Err(Error::setting(
        "key",
        format!("{name:?} is part of the key of {owner}, and its mask would merge different keys"),
    )
    .with_help("mask it with \"hash\", which keeps them apart"))
}
