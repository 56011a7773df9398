//! Works out how far the watermark can settle. No I/O.
//!
//! A sample is the highest watermark that was visible at some moment. Whoever can still commit a row at or
//! below it had taken that watermark by then, so their transaction began no more than `lookback` later.
//! Hence a sample is ripe once every transaction that is still open began more than `lookback` after it.
//! The caller reads the watermark, then the time, then the open transactions, and scans only after that.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepoll_database::Value;
use tidepoll_database::transactions::OpenTransaction;

/// Microseconds since 1970, on our own clock.
pub type Moment = i64;

/// Dropping a sample only delays settling, so a long `lookback` keeps just this many.
const MOST_SAMPLES: usize = 64;

pub fn micros(time: Duration) -> i64 {
    i64::try_from(time.as_micros()).unwrap_or(i64::MAX)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settling {
    /// When the open transactions were last listed.
    listed_at: Option<Moment>,
    holders: Vec<Holder>,
    samples: Vec<(Moment, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Holder {
    id: String,
    /// It began after this.
    since: Moment,
}

impl Settling {
    /// A moment after all that it holds, even if the clock was set back.
    pub fn next_moment(&self, clock: Moment) -> Moment {
        let latest = self.listed_at.max(self.samples.last().map(|(at, _)| *at));
        latest.map_or(clock, |latest| clock.max(latest + 1))
    }

    pub fn sample(&mut self, now: Moment, watermark: &Value) {
        if self.samples.last().is_some_and(|(_, last)| last == watermark) {
            return;
        }
        if self.samples.len() == MOST_SAMPLES {
            // The one whose loss leaves the smallest gap, so that the rest stay evenly spread.
            let gap = |at: &usize| self.samples[at + 1].0 - self.samples[at - 1].0;
            self.samples.remove((1..MOST_SAMPLES - 1).min_by_key(gap).unwrap_or(1));
        }
        self.samples.push((now, watermark.clone()));
    }

    /// Takes a list that was asked for after `now`. Gives the oldest transaction that was not new in it.
    pub fn list<'a>(&mut self, now: Moment, open: &'a [OpenTransaction]) -> Option<&'a OpenTransaction> {
        let known =
            |open: &OpenTransaction| self.holders.iter().find(|holder| holder.id == open.id).map(|holder| holder.since);
        let since = |open: &OpenTransaction| {
            let former = self
                .holders
                .iter()
                .filter(|holder| open.formerly.as_ref().is_some_and(|start| holder.id.starts_with(start)));
            let unlisted = former.map(|holder| holder.since).fold(self.listed_at.unwrap_or(Moment::MIN), Moment::min);
            let aged = open.age.map_or(Moment::MIN, |age| now.saturating_sub(micros(age)));
            match known(open) {
                Some(since) if open.shares_id => since.max(aged),
                Some(since) => since,
                None => unlisted.max(aged),
            }
        };
        let lasting = open.iter().filter(|open| self.listed_at.is_none() || known(open).is_some());
        let oldest = lasting.min_by_key(|open| since(open));
        self.holders = open.iter().map(|open| Holder { id: open.id.clone(), since: since(open) }).collect();
        self.listed_at = Some(now);
        oldest
    }

    /// Every transaction that began before this has ended.
    pub fn reach(&self) -> Moment {
        self.holders.iter().map(|holder| holder.since).fold(self.listed_at.unwrap_or(Moment::MIN), Moment::min)
    }

    /// The latest ripe sample. Forgets those before it.
    pub fn ripe(&mut self, lookback: Duration) -> Option<Value> {
        let horizon = self.reach().saturating_sub(micros(lookback));
        let latest = self.samples.iter().rposition(|(at, _)| *at <= horizon)?;
        self.samples.drain(..latest);
        Some(self.samples[0].1.clone())
    }

    /// Whether it is worth storing. An older `listed_at` only makes a new transaction seem older.
    pub fn differs_from(&self, stored: &Self) -> bool {
        self.holders != stored.holders || self.samples != stored.samples
    }
}

#[cfg(test)]
#[path = "tests/settling.rs"]
mod tests;
