//! The order in which `run --once` runs jobs that feed each other, so that one run takes a record to the end of a chain.

use std::collections::BTreeSet;

use crate::build::Channels;

/// Jobs are known by their places in the list that `new` was given.
pub struct FeedingOrder {
    /// For each job, the others that write what it reads.
    feeders: Vec<Vec<usize>>,
    /// Have not run yet, or have been fed since.
    pending: BTreeSet<usize>,
    /// Ends a circle of jobs that never runs dry.
    rounds_left: usize,
}

impl FeedingOrder {
    pub fn new(jobs: &[Channels]) -> Self {
        let feeders_of = |reader: usize| {
            let read = &jobs[reader].read;
            let feeds =
                |&writer: &usize| jobs[writer].written.iter().any(|written| read.iter().any(|it| written.meets(it)));
            (0..jobs.len()).filter(|&writer| writer != reader).filter(feeds).collect()
        };
        Self {
            feeders: (0..jobs.len()).map(feeders_of).collect(),
            pending: (0..jobs.len()).collect(),
            rounds_left: 2 * jobs.len(),
        }
    }

    /// Only these jobs are yet to run. The others run again if they are fed.
    pub fn start_with(&mut self, jobs: impl Iterator<Item = usize>) {
        self.pending = jobs.collect();
    }

    /// The jobs to run next, side by side: those whose feeders have all ended or, in a circle, all that are left.
    pub fn next_round(&mut self) -> Option<BTreeSet<usize>> {
        self.rounds_left = self.rounds_left.checked_sub(1).filter(|_| !self.pending.is_empty())?;
        let is_free = |&job: &usize| self.feeders[job].iter().all(|feeder| !self.pending.contains(feeder));
        let free: BTreeSet<usize> = self.pending.iter().copied().filter(is_free).collect();
        let round = if free.is_empty() { self.pending.clone() } else { free };
        self.pending.retain(|job| !round.contains(job));
        Some(round)
    }

    /// `job` has written something in the last round.
    pub fn note_work(&mut self, job: usize) {
        self.pending.extend((0..self.feeders.len()).filter(|&reader| self.feeders[reader].contains(&job)));
    }
}

#[cfg(test)]
#[path = "tests/feeding.rs"]
mod tests;
