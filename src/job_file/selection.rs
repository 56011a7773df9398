//! Which jobs a command means: by a job's name, a family's, or a glob. An exact name wins.

use std::path::Path;

use globset::Glob;
use tidepoll_base::error::{Class, Error, Result, nearest};
use tidepoll_config::text;

/// A job's name, and its family's if it has one.
pub type Named<'a> = (&'a str, Option<&'a str>);

/// The name that a broken job seems to have, its file, and what is wrong with it.
pub type Fault<'a> = (&'a str, &'a Path, &'a Error);

/// What was written on the command line. Nothing means every job.
#[derive(Clone, Default)]
pub struct Selection(pub Vec<String>);

impl Selection {
    /// The chosen ones of `jobs`, in their order.
    pub fn of<'a>(&self, jobs: &[Named<'a>]) -> Vec<&'a str> {
        let mut is_chosen = vec![self.0.is_empty(); jobs.len()];
        self.0.iter().flat_map(|word| meant(word, jobs)).for_each(|index| is_chosen[index] = true);
        jobs.iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen).map(|(job, _)| job.0).collect()
    }

    /// Whether a member of the family of this name may be chosen.
    pub fn may_reach(&self, family: &str) -> bool {
        let reaches = |word: &String| {
            word == family || is_member(word, family) || is_member(family, word) || word.contains(['*', '?', '[', '{'])
        };
        self.0.is_empty() || self.0.iter().any(reaches)
    }

    /// Refuses a word that means no job.
    pub fn check<'a>(&self, jobs: &[Named], faults: impl IntoIterator<Item = Fault<'a>>) -> Result<()> {
        let unknown = self.0.iter().find(|word| meant(word, jobs).is_empty());
        let known = jobs.iter().flat_map(|(name, family)| family.iter().chain([name]).copied());
        unknown.map_or(Ok(()), |word| Err(blame_broken_file(word, unknown_job(word, known), faults)))
    }
}

fn meant(word: &str, jobs: &[Named]) -> Vec<usize> {
    if let Some(index) = jobs.iter().position(|(name, _)| *name == word) {
        return vec![index];
    }
    let glob = Glob::new(word).ok().map(|glob| glob.compile_matcher());
    let is_meant = |(name, family): &Named| {
        // A family whose server has given no list stands for any of its members.
        family.is_some_and(|family| {
            (word.len() >= family.len() && is_member(name, word)) || (*name == family && is_member(word, name))
        }) || glob.as_ref().is_some_and(|glob| glob.is_match(name))
    };
    (0..jobs.len()).filter(|index| is_meant(&jobs[*index])).collect()
}

/// Whether `name` has the form `family.MEMBER`.
pub fn is_member(name: &str, family: &str) -> bool {
    name.strip_prefix(family).is_some_and(|rest| rest.starts_with('.'))
}

/// A mistake in a file can hide the names of its jobs. Gives the mistake of a file that seems to hold the job `name`, or
/// else `unknown`, with a word on any file that may.
pub fn blame_broken_file<'a>(name: &str, unknown: Error, faults: impl IntoIterator<Item = Fault<'a>>) -> Error {
    let mut faults: Vec<Fault> = faults.into_iter().filter(|(.., error)| error.class() == Class::Invalid).collect();
    faults.dedup_by_key(|(_, file, _)| *file);
    let family = name.split(['.', '*', '?', '[', '{']).next().unwrap_or(name);
    let is_in = |line: &str| {
        line.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter)).any(|word| word == family)
    };
    let seems_to_hold_it = |(own, file, _): &&Fault| {
        *own == family || is_member(name, own) || text::read(file).is_ok_and(|text| text.lines().any(is_in))
    };
    match (faults.iter().find(seems_to_hold_it), faults.first()) {
        (Some((.., mistake)), _) => (*mistake).clone(),
        (None, Some((.., mistake))) if unknown.help().is_none() => {
            unknown.with_help(format!("it may be in a file that has a mistake: {}", mistake.message()))
        }
        _ => unknown,
    }
}

pub fn unknown_job<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = Error::invalid(format!("there is no job \"{name}\"")).public();
    nearest(name, known).first().iter().fold(error, |error, near| error.with_help(format!("did you mean \"{near}\"?")))
}
