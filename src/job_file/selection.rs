//! Which jobs a command means: by a job's name, a family's, or a glob. An exact name wins.

use globset::Glob;

use crate::error::{Error, Result, nearest};

/// A job's name, and its family's if it has one.
pub type Named<'a> = (&'a str, Option<&'a str>);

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
    pub fn check(&self, jobs: &[Named]) -> Result<()> {
        let unknown = self.0.iter().find(|word| meant(word, jobs).is_empty());
        let known = jobs.iter().flat_map(|(name, family)| family.iter().chain([name]).copied());
        unknown.map_or(Ok(()), |word| Err(unknown_job(word, known)))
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

pub fn unknown_job<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = Error::invalid(format!("there is no job \"{name}\""));
    nearest(name, known).first().iter().fold(error, |error, near| error.with_help(format!("did you mean \"{near}\"?")))
}
