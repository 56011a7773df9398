use super::*;
use crate::connector::channel::Channel;

/// The rounds of jobs that each read one queue and write another, if the first `busy_rounds` all do work.
fn rounds(jobs: &[(&str, &str)], busy_rounds: usize) -> Vec<Vec<usize>> {
    let queue = |name: &str| Channel::Queue(name.to_owned());
    let channels = |&(from, to): &(&str, &str)| Channels { read: vec![queue(from)], written: vec![queue(to)] };
    let (mut order, mut rounds) = (FeedingOrder::new(&jobs.iter().map(channels).collect::<Vec<_>>()), Vec::new());
    while let Some(round) = order.next_round() {
        round.iter().filter(|_| rounds.len() < busy_rounds).for_each(|&job| order.note_work(job));
        rounds.push(round.into_iter().collect());
    }
    rounds
}

#[test]
fn a_job_runs_once_after_all_that_feed_it() {
    let jobs = [("c", "d"), ("b", "c"), ("a", "b"), ("x", "c"), ("y", "z")];
    assert_eq!(rounds(&jobs, 99), [vec![2, 3, 4], vec![1], vec![0]]);
}

#[test]
fn a_circle_runs_until_it_is_dry_or_has_had_its_rounds() {
    let circle = [("a", "b"), ("b", "a")];
    assert_eq!(rounds(&circle, 1), [[0, 1], [0, 1]]);
    assert_eq!(rounds(&circle, 99).len(), 4);
}
