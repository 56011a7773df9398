//! What the state says of a job's windows, for `status` and for a job that has lost its `sql` transform.

use chrono::{DateTime, Utc};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{trailing_number, unpack};
use tidepoll_store::{KeyRange, Scope, keys};

use super::windows::stored::{CLOSED, Closed, FINISHED, HEAD, Head, WINDOWS, closed_at, due_time};

/// Counting stops here.
pub const MAX_COUNTED: u64 = 1000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Windows {
    pub frontier: Option<DateTime<Utc>>,
    /// Windows, sessions or sliding rows that have not come out.
    pub open: u64,
}

impl Windows {
    /// The lower frontier, and the sum of what is open.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self { frontier: self.frontier.min(other.frontier), open: self.open + other.open }
    }
}

/// Over all the `sql` transforms with windows in the scope of `job`: the lowest frontier, and the sum of the open windows.
pub async fn of_job(job: &Scope, generation: u64) -> Result<Option<Windows>> {
    let (mut rest, mut all) = (KeyRange::prefix(keys::named(keys::SINKS, "sql ")), None::<Windows>);
    while let Some((key, _)) = job.scan(&rest, 1).await?.pop() {
        let scope: Vec<u8> = key.split_inclusive(|&byte| byte == keys::END_OF_NAME).next().unwrap_or_default().to_vec();
        if let Some(own) = of_stage(&job.nested(&scope), generation).await? {
            all = Some(all.map_or(own, |earlier| earlier.with(own)));
        }
        rest.start = KeyRange::prefix(scope).end;
    }
    Ok(all)
}

/// As far as records or closing have moved it.
pub(super) async fn frontier(state: &Scope, head: &Head) -> Result<Option<i64>> {
    Ok(state.load::<Closed>(CLOSED).await?.and_then(|closed| closed.frontier).max(head.frontier))
}

/// `None` unless `state` is the scope of such a transform. What was open before a reset does not count.
pub async fn of_stage(state: &Scope, generation: u64) -> Result<Option<Windows>> {
    let Some(head) = state.load::<Head>(HEAD).await? else { return Ok(None) };
    if head.generation != generation {
        return Ok(Some(Windows::default()));
    }
    let frontier = frontier(state, &head).await?;
    let (mut rest, mut open, mut first_uncounted) = (KeyRange::prefix(WINDOWS), 0, i64::MIN);
    while open < MAX_COUNTED {
        let page = state.scan(&rest, 250).await?;
        let Some((last, _)) = page.last() else { break };
        if let Some(hop) = head.hop {
            for (key, value) in &page {
                let first = hop.window_ending(due_time(key)?);
                // A pane begins with the start of its last window.
                let last =
                    if trailing_number(key)? == FINISHED { first } else { unpack::<i64>(value)? / hop.slide_micros };
                open += u64::try_from(last + 1 - first.max(first_uncounted)).unwrap_or(0);
                first_uncounted = first_uncounted.max(last + 1);
            }
            rest.start = closed_at(due_time(last)?).end;
            continue;
        }
        let mut dues = page.iter().map(|(key, _)| due_time(key)).collect::<Result<Vec<_>>>()?;
        if head.shares_windows {
            dues.dedup();
            rest.start = closed_at(due_time(last)?).end;
        } else {
            rest = rest.after(last);
        }
        open += dues.len() as u64;
    }
    Ok(Some(Windows { frontier: frontier.and_then(DateTime::from_timestamp_micros), open: open.min(MAX_COUNTED) }))
}
