//! Finds and reads job files. A mistake in one file says nothing about the others.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::shared::is_job_file;
use tidepoll_config::text;

use super::family::{self, Listed};
use super::job::{Broken, JobConfig};
use super::list_file::ListFile;
use super::parse::{self, JobFile};
use super::selection::{Named, Selection, is_member};
use crate::state::State;

const PROMPT_LIST: Duration = Duration::from_secs(5);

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

    /// Refuses a word of `chosen` that means no job.
    pub fn check(&self, chosen: &Selection) -> Result<()> {
        chosen.check(&self.names(), self.broken.iter().map(|job| (job.name.as_str(), job.file.as_path(), &job.error)))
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

/// What one job file stands for.
#[derive(Clone, Debug, Default)]
struct FileJobs {
    jobs: Vec<Result<JobConfig, Broken>>,
    families: Vec<Listed>,
    /// If `each` or `holidays` name files: those, and the job file as it was read.
    lists: Option<(Vec<ListFile>, Arc<JobFile>)>,
}

impl FileJobs {
    fn read(path: &Path) -> Self {
        match JobFile::read(path) {
            Ok(file) => Self::of(&Arc::new(file)),
            Err(error) => Self::unreadable(path, error),
        }
    }

    fn unreadable(path: &Path, error: Error) -> Self {
        let broken = Broken { file: path.to_owned(), name: likely_name(path), family: None, error };
        Self { jobs: vec![Err(broken)], ..Self::default() }
    }

    fn of(file: &Arc<JobFile>) -> Self {
        let mut lists = Vec::from_iter(family::list_path(file).map(ListFile::note));
        let watched = |lists: Vec<ListFile>| (!lists.is_empty()).then(|| (lists, Arc::clone(file)));
        let (name, rows) = match family::rows(file) {
            Ok(read) => read,
            Err(error) => return Self { lists: watched(lists), ..Self::unreadable(&file.path, error) },
        };
        let mut this = Self::default();
        for each in rows {
            let job = parse::job(file, &each);
            let holidays = match &job {
                Ok(job) => job.holidays.as_ref().map(|holidays| holidays.file.clone()),
                Err(_) => parse::holidays_path(file, &each).map(ListFile::note),
            };
            let holidays = holidays.filter(|new| lists.last().is_none_or(|last| last.path() != new.path()));
            lists.extend(holidays);
            match job {
                Ok(job) if job.source.kind.settings.family().is_some() => {
                    this.families.push(Listed::new(Arc::clone(file), each, job));
                }
                Ok(job) => this.jobs.push(Ok(job)),
                Err(error) => {
                    let family = (!each.suffix.is_empty()).then(|| name.clone());
                    this.jobs.push(Err(Broken {
                        file: file.path.clone(),
                        name: name.clone() + &each.suffix,
                        family,
                        error,
                    }));
                }
            }
        }
        Self { lists: watched(lists), ..this }
    }
}

/// Job files as they were when they were read. The members of their families can be looked for again.
#[derive(Clone, Debug, Default)]
pub struct JobFiles {
    files: Vec<FileJobs>,
    neighbours: Vec<String>,
}

impl JobFiles {
    /// Reads one job file, or every `*.toml` in a folder. It reaches no server.
    pub async fn read(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        blocking::run(move || {
            let files = job_files(&path)?.iter().map(|file| FileJobs::read(file)).collect();
            let mut neighbours = Vec::new();
            if path.is_file() {
                let beside = job_files(&path.with_file_name(".")).unwrap_or_default();
                let others = beside.iter().filter(|file| file.file_name() != path.file_name());
                neighbours = others.map(|file| likely_name(file)).collect();
            }
            Ok(Self { files, neighbours })
        })
        .await
    }

    fn families(&mut self) -> impl Iterator<Item = &mut Listed> {
        self.files.iter_mut().flat_map(|file| &mut file.families)
    }

    pub fn has_listed_families(&self) -> bool {
        self.files.iter().any(|file| !file.families.is_empty())
    }

    /// Asks the servers of the families that are `wanted` for their members, and says whether any list has changed. Only
    /// with `state` can a family tell what has become of its earlier members, so no job may run from a list without it.
    pub async fn list(&mut self, wanted: impl Fn(&str) -> bool, state: Option<&State>) -> Result<bool> {
        let jobs = match state.filter(|_| self.has_listed_families()) {
            Some(state) => state.catalog().await?,
            None => Vec::new(),
        };
        let stored = state.map(|state| (state, jobs.as_slice()));
        let lists: Vec<_> =
            self.families().filter(|family| wanted(family.name())).map(|family| family.list(stored)).collect();
        Ok(join_all(lists).await.contains(&true))
    }

    /// Lists again, now with the state, the families whose servers have answered without it.
    pub async fn list_again(&mut self, state: &State) -> Result<()> {
        let answered: HashSet<String> =
            self.families().filter(|it| it.has_list()).map(|it| it.name().to_owned()).collect();
        self.list(|family| answered.contains(family), Some(state)).await.map(drop)
    }

    /// As `list`, for a daemon. A family whose server is silent is left for later, so that it holds up no other job.
    pub async fn list_promptly(&mut self, state: &State) -> Result<()> {
        self.list_prompt_ones(|_| true, state).await.map(drop)
    }

    /// As `list_promptly`, for the families that are `wanted`. Gives the names of those that are left for later.
    pub async fn list_prompt_ones(&mut self, wanted: impl Fn(&str) -> bool, state: &State) -> Result<Vec<String>> {
        let jobs = if self.has_listed_families() { state.catalog().await? } else { Vec::new() };
        let stored = Some((state, jobs.as_slice()));
        let families: Vec<&mut Listed> = self.families().filter(|family| wanted(family.name())).collect();
        let mut lists = Vec::new();
        for family in families {
            lists.push(async move {
                let is_late = tokio::time::timeout(PROMPT_LIST, family.list(stored)).await.is_err();
                is_late.then(|| family.name().to_owned())
            });
        }
        Ok(join_all(lists).await.into_iter().flatten().collect())
    }

    /// The same job files with the members and the holidays that they have now. `None` if nothing has changed.
    pub async fn with_present_members(&self, state: &State) -> Result<Option<Self>> {
        if !self.has_listed_families() && self.files.iter().all(|file| file.lists.is_none()) {
            return Ok(None);
        }
        let mut this = self.clone();
        let (mut this, has_new_rows) = blocking::run(move || {
            let mut has_new_rows = false;
            for jobs in &mut this.files {
                if let Some((_, file)) = jobs.lists.take_if(|(lists, _)| lists.iter().any(ListFile::has_changed)) {
                    (*jobs, has_new_rows) = (FileJobs::of(&file), true);
                }
            }
            Ok((this, has_new_rows))
        })
        .await?;
        let has_new_lists = this.list(|_| true, Some(state)).await?;
        Ok((has_new_rows || has_new_lists).then_some(this))
    }

    /// For `check`, which needs no server.
    pub fn use_samples(&mut self) {
        self.families().for_each(Listed::use_sample);
    }

    /// A family that has no list yet stands among the broken jobs.
    pub fn jobs(&self) -> Loaded {
        let mut loaded = Loaded { neighbours: self.neighbours.clone(), ..Loaded::default() };
        let mut files_by_name = HashMap::<String, PathBuf>::new();
        let listed = self.files.iter().flat_map(|file| &file.families).flat_map(Listed::jobs);
        for job in self.files.iter().flat_map(|file| &file.jobs).cloned().chain(listed) {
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

/// Every job at `path`, with the members that servers list now. It is for looking, and not for running.
pub async fn load(path: &Path) -> Result<Loaded> {
    let mut files = JobFiles::read(path).await?;
    files.list(|_| true, None).await?;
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
