//! Finds and reads job files. A mistake in one file says nothing about the others.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::job::JobConfig;
use super::parse;
use crate::config::text;
use crate::error::{Error, Result};

/// A job file that could not be read.
#[derive(Clone, Debug)]
pub struct Broken {
    pub file: PathBuf,
    /// The job's name, as far as that can be told.
    pub name: String,
    pub error: Error,
}

#[derive(Debug, Default)]
pub struct Loaded {
    /// In the order of their names, which are all different.
    pub jobs: Vec<JobConfig>,
    pub broken: Vec<Broken>,
    /// When one file was asked for: the jobs beside it, which share its state and so are not gone.
    pub neighbours: Vec<String>,
}

impl Loaded {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.jobs.iter().map(|job| job.name.as_str()).chain(self.broken.iter().map(|file| file.name.as_str()))
    }
}

/// Reads one job file, or every `*.toml` in a folder.
pub fn load(path: &Path) -> Result<Loaded> {
    let (mut loaded, mut files_by_name) = (Loaded::default(), HashMap::<String, PathBuf>::new());
    for file in job_files(path)? {
        let text = fs::read(&file).map(|bytes| text::decode(&bytes));
        let job = match &text {
            Ok(text) => parse(text, &file),
            Err(error) => Err(Error::invalid(format!("cannot read {}: {error}", file.display()))),
        };
        let job = job.and_then(|job| match files_by_name.get(&job.name) {
            None => Ok(job),
            Some(first) => Err(job.origin.locate(
                &Error::setting("name", format!("the job in {} is named \"{}\" too", first.display(), job.name))
                    .with_help("state is kept under a job's name, so give each its own"),
            )),
        });
        match job {
            Ok(job) => {
                files_by_name.insert(job.name.clone(), file);
                loaded.jobs.push(job);
            }
            Err(error) => loaded.broken.push(Broken { name: likely_name(&file, text.ok()), file, error }),
        }
    }
    if path.is_file() {
        let beside = job_files(&path.with_file_name(".")).unwrap_or_default();
        let name = |file: &PathBuf| likely_name(file, fs::read(file).ok().map(|bytes| text::decode(&bytes)));
        loaded.neighbours = beside.iter().map(name).collect();
    }
    loaded.jobs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(loaded)
}

/// Reads `text` as if it stood in `file`, an absolute path.
pub fn parse(text: &str, file: &Path) -> Result<JobConfig> {
    parse::parse(text, file, &|name| std::env::var(name).ok())
}

fn likely_name(file: &Path, text: Option<String>) -> String {
    let written = text.and_then(|text| {
        let (table, _) = toml::de::DeTable::parse_recoverable(&text);
        table.get_ref().get("name")?.get_ref().as_str().map(str::to_owned)
    });
    written.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into_owned())
}

fn job_files(path: &Path) -> Result<Vec<PathBuf>> {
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
        let file = entry.map_err(unreadable)?.path();
        // Editors leave dot files behind.
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if !hidden && file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) && !file.is_dir() {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}
