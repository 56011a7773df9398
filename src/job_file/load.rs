//! Finds and reads job files. A mistake in one file says nothing about the others.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;

use super::family::{self, Listed};
use super::job::{Broken, JobConfig};
use super::parse::{self, JobFile};
use super::selection::{Named, is_member};
use crate::blocking;
use crate::config::shared::is_job_file;
use crate::config::text;
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Loaded {
    /// In the order of their names, which are all different.
    pub jobs: Vec<JobConfig>,
    pub broken: Vec<Broken>,
    /// When one file was asked for: the jobs and families beside it, which share its state and so are not gone.
    pub neighbours: Vec<String>,
}

impl Loaded {
    pub fn names(&self) -> Vec<Named<'_>> {
        let jobs = self.jobs.iter().map(|job| (job.name.as_str(), job.family.as_deref()));
        jobs.chain(self.broken.iter().map(|job| (job.name.as_str(), job.family.as_deref()))).collect()
    }

    /// Where a server gave no list, the members among `known` stand in for it, so that their state can be looked at.
    pub fn add_unlisted(&mut self, known: &[String]) {
        for family in self.broken.extract_if(.., |job| job.is_unlisted()).collect::<Vec<_>>() {
            let (members, before) = (known.iter().filter(|name| is_member(name, &family.name)), self.broken.len());
            self.broken.extend(members.map(|name| Broken { name: name.clone(), ..family.clone() }));
            if self.broken.len() == before {
                self.broken.push(family);
            }
        }
    }
}

/// Job files as they were when they were read. Families whose members a server lists can be asked again.
#[derive(Clone, Debug, Default)]
pub struct JobFiles {
    jobs: Vec<Result<JobConfig, Broken>>,
    families: Vec<Listed>,
    neighbours: Vec<String>,
}

impl JobFiles {
    /// Reads one job file, or every `*.toml` in a folder. It reaches no server.
    pub async fn read(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        blocking::run(move || {
            let mut files = Self::default();
            job_files(&path)?.iter().for_each(|file| files.add(file));
            if path.is_file() {
                let beside = job_files(&path.with_file_name(".")).unwrap_or_default();
                let others = beside.iter().filter(|file| file.file_name() != path.file_name());
                files.neighbours = others.map(|file| likely_name(file)).collect();
            }
            Ok(files)
        })
        .await
    }

    fn add(&mut self, path: &Path) {
        let read = JobFile::read(path).and_then(|file| Ok((family::rows(&file)?, Arc::new(file))));
        let broken = |name, family, error| Err(Broken { file: path.to_owned(), name, family, error });
        let ((name, rows), file) = match read {
            Ok(read) => read,
            Err(error) => return self.jobs.push(broken(likely_name(path), None, error)),
        };
        for each in rows {
            match parse::job(&file, &each) {
                Ok(job) if job.source.kind.settings.family().is_some() => {
                    self.families.push(Listed::new(Arc::clone(&file), each, job));
                }
                Ok(job) => self.jobs.push(Ok(job)),
                Err(error) => {
                    let family = (!each.suffix.is_empty()).then(|| name.clone());
                    self.jobs.push(broken(name.clone() + &each.suffix, family, error));
                }
            }
        }
    }

    pub fn has_listed_families(&self) -> bool {
        !self.families.is_empty()
    }

    /// Asks the servers of the families that are `wanted` for their members, and says whether any list has changed.
    pub async fn list(&mut self, wanted: impl Fn(&str) -> bool) -> bool {
        let families = self.families.iter_mut().filter(|family| wanted(family.name()));
        join_all(families.map(Listed::list)).await.contains(&true)
    }

    /// For `check`, which needs no server.
    pub fn use_samples(&mut self) {
        self.families.iter_mut().for_each(Listed::use_sample);
    }

    /// A family that has no list yet stands among the broken jobs.
    pub fn jobs(&self) -> Loaded {
        let mut loaded = Loaded { neighbours: self.neighbours.clone(), ..Loaded::default() };
        let mut files_by_name = HashMap::<String, PathBuf>::new();
        for job in self.jobs.iter().cloned().chain(self.families.iter().flat_map(Listed::jobs)) {
            match job {
                Ok(job) if let Some(first) = files_by_name.get(&job.name) => {
                    let error = match *first == job.origin.file {
                        true => Error::setting("each", "two members have the same name"),
                        false => Error::setting(
                            "name",
                            format!("a job in {} is named \"{}\" too", first.display(), job.name),
                        ),
                    };
                    let error = error.with_help("state is kept under a job's name, so give each its own");
                    loaded.broken.push(job.broken(job.origin.locate(&error)));
                }
                Ok(job) => {
                    files_by_name.insert(job.name.clone(), job.origin.file.clone());
                    loaded.jobs.push(job);
                }
                Err(broken) => loaded.broken.push(broken),
            }
        }
        loaded.jobs.sort_by(|a, b| a.name.cmp(&b.name));
        loaded
    }
}

/// Every job at `path`, with the members that servers list now.
pub async fn load(path: &Path) -> Result<Loaded> {
    let mut files = JobFiles::read(path).await?;
    files.list(|_| true).await;
    Ok(files.jobs())
}

/// The name of a file's job or family, even if the file has a mistake.
pub(super) fn likely_name(file: &Path) -> String {
    let written = text::read(file).ok().and_then(|text| {
        let (table, _) = toml::de::DeTable::parse_recoverable(&text);
        table.get_ref().get("name")?.get_ref().as_str().map(str::to_owned)
    });
    written.unwrap_or_else(|| parse::default_name(file))
}

pub(super) fn job_files(path: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |error: std::io::Error| {
        Error::invalid(format!("cannot read jobs from {}: {error}", path.display()))
            .with_help("name a job file or a folder of them with -c, or write one with `tidepoll init`")
    };
    let path = std::path::absolute(path).map_err(unreadable)?;
    if !fs::metadata(&path).map_err(unreadable)?.is_dir() {
        return Ok(vec![path]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(&path).map_err(unreadable)? {
        files.push(entry.map_err(unreadable)?.path());
    }
    files.retain(|file| is_job_file(file));
    files.sort();
    Ok(files)
}
