//! When a set is not to be believed: it has lost too many keys, it is older than the last one, or the key is another.

use std::sync::LazyLock;

use regex::Regex;
use tidepoll_base::error::{Error, Result};
use tidepoll_store::Scope;

use super::join::Counts;
use super::stored::Head;
use crate::connector::sets::SetKind;
use crate::connector::shrinking::{self, DEFAULT_MAX_DELETES_PERCENT, FREE_DELETES};
use crate::connector::source::FileOrder;

/// Since when the polls have been empty, while their deletes are held back.
pub const EMPTY_SINCE: &[u8] = b"empty-since";

/// Up to this many deletes of a file do not block by default. It is less than for a poll, since a file that is cut short may
/// show no other sign.
const FREE_FILE_DELETES: u64 = 10;

pub struct Guards {
    job: String,
    /// `max_deletes`, if the job sets it.
    percent: Option<f64>,
}

impl Guards {
    pub fn new(job: &str, max_deletes: Option<&str>) -> Result<Self> {
        Ok(Self { job: job.to_owned(), percent: max_deletes.map(shrinking::percent).transpose()? })
    }

    pub fn other_key(&self, stored: &[String], present: &[String]) -> Error {
        let (stored, present, job) = (stored.join(", "), present.join(", "), &self.job);
        Error::needs_person(format!(
            "`changes` knows the last snapshot by the key ({stored}), but `key` is now ({present})"
        ))
        .with_help(format!(
            "change it back, or run `tidepoll watermark reset {job} --to start`. Every record then comes as added, and \
                 none by the former key is deleted"
        ))
    }

    /// Refuses a file that would undo the changes of a newer one.
    pub fn check_order(&self, head: &Head, file: &str, order: Option<&FileOrder>) -> Result<()> {
        let (Some(order), Some(last)) = (order, &head.file_order) else { return Ok(()) };
        let (is_older, by) = match other_dates(file, &head.item) {
            Some((own, last)) => (own < last, "the date in its name"),
            None if matches!(order, FileOrder::Name(_)) => (order.is_before(last), "its name"),
            None => (order.is_before(last), "its time"),
        };
        if !is_older || file == head.item {
            return Ok(());
        }
        let (last, job) = (&head.item, &self.job);
        Err(Error::needs_person(format!("by {by} it is older than the last snapshot, {last}, whose changes it would undo"))
            .at(file).public()
            .with_help(format!(
                "move it away or `exclude` it; to take it as the latest snapshot, run `tidepoll trigger {job} --allow-deletes`"
            )))
    }

    /// For a poll without records: the notice that its deletes are held back for now, if they are. A short list is often
    /// emptied only to be filled again.
    pub async fn wait_for_records(&self, state: &Scope, head: &Head) -> Result<Option<String>> {
        let is_short = self.percent.is_none() && (1..=FREE_DELETES).contains(&head.keys);
        let waits = is_short && shrinking::is_newly_empty(state, EMPTY_SINCE).await?;
        Ok(waits.then(|| shrinking::pending_notice(&head.item, head.keys, &self.job)))
    }

    pub fn check_deletes(&self, item: &str, counts: Counts, kind: &SetKind, is_empty: bool) -> Result<()> {
        let Counts { before, gone, .. } = counts;
        let percent = self.percent.unwrap_or(DEFAULT_MAX_DELETES_PERCENT);
        let free = match self.percent {
            None if *kind == SetKind::Poll => FREE_DELETES,
            None if !is_empty => FREE_FILE_DELETES,
            _ => 0,
        };
        if gone <= free || gone as f64 * 100.0 <= before as f64 * percent {
            return Ok(());
        }
        Err(Error::needs_person(format!(
            "it lacks {gone} of the last snapshot's {before} keys, which is more than max_deletes ({percent}%), so none of its \
             changes is delivered"
        ))
        .at(item).public()
        .with_help(format!(
            "if it is cut short, replace it or move it away; if the records are meant to be gone, run `tidepoll trigger {} \
             --allow-deletes`",
            self.job
        )))
    }
}

/// The dates of two paths, if they differ. Those in the files' own names come first: a folder's may say only when a file came.
fn other_dates(one: &str, other: &str) -> Option<(String, String)> {
    let differing = |one: &str, other: &str| date_in(one).zip(date_in(other)).filter(|(one, other)| one != other);
    differing(one.rsplit('/').next()?, other.rsplit('/').next()?).or_else(|| differing(one, other))
}

/// The first date in a path, such as 2026-03-01 or 20260301, as digits that sort as dates do.
fn date_in(path: &str) -> Option<String> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?:^|[^0-9])(20[0-9]{2})[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12][0-9]|3[01])")
            .expect("it is a constant")
    });
    Some(DATE.captures(path)?.extract::<3>().1.concat())
}
