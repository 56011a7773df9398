//! Where the job files and the state are, when the command line does not say.

use std::path::{Path, PathBuf};

use tidepoll_base::error::{Error, Result};

use super::args::Global;
use crate::state::Location;

pub const LOCAL_JOBS: &str = "jobs";
const SYSTEM_JOBS: &str = "/etc/tidepoll/jobs";
const SYSTEM_STATE: &str = "/var/lib/tidepoll";

pub struct Places {
    /// Absolute.
    pub jobs: PathBuf,
    pub state: Location,
}

impl Places {
    pub fn new(global: &Global) -> Result<Self> {
        let usual = || PathBuf::from(if Path::new(LOCAL_JOBS).exists() { LOCAL_JOBS } else { SYSTEM_JOBS });
        let jobs = absolute(&global.config.clone().unwrap_or_else(usual))?;
        let state = match global.state.as_deref().map(Location::parse).transpose()? {
            Some(Location::Folder(folder)) => Location::Folder(absolute(&folder)?),
            Some(database) => database,
            None => Location::Folder(usual_state(&jobs, std::env::var("STATE_DIRECTORY").ok().as_deref())),
        };
        Ok(Self { jobs, state })
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| Error::invalid(format!("{path:?} is not a path: {error}")))
}

/// systemd's `STATE_DIRECTORY` is a list, joined by colons.
fn usual_state(jobs: &Path, from_systemd: Option<&str>) -> PathBuf {
    match from_systemd.and_then(|list| list.split(':').next()) {
        Some(folder) if !folder.is_empty() => folder.into(),
        _ if jobs.starts_with("/etc/tidepoll") => SYSTEM_STATE.into(),
        _ if jobs.is_file() => jobs.with_file_name(".tidepoll"),
        _ => jobs.join(".tidepoll"),
    }
}

#[cfg(test)]
#[path = "tests/places.rs"]
mod tests;
