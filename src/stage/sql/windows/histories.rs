//! The rows that one sliding window of one partition still holds, and their aggregate at a constant cost for each row.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::stage::keyed::KeyedValue;
use crate::stage::sql::eval::aggregate::Partial;
use crate::stage::sql::plan::Frame;

/// The most different times that one `RANGE` may hold.
const MAX_TIMES: usize = 1_000_000;

/// Stored without names.
#[derive(Default, Serialize, Deserialize)]
pub struct History {
    /// With their times, oldest first. Rows that leave the window together are merged.
    rows: VecDeque<(i64, Partial)>,
    expiry: Option<i64>,
    /// For the oldest few of `rows`, oldest last: the merge from that row up to the last of those few.
    #[serde(skip)]
    older: Vec<Partial>,
    /// The merge of all the other rows, once it has been asked for.
    #[serde(skip)]
    newer: Option<Partial>,
}

impl KeyedValue for History {
    fn expiry(&self) -> Option<i64> {
        self.expiry
    }
}

impl History {
    /// Rows come in order of time. Says whether it holds more than before.
    pub fn add(&mut self, frame: Frame, micros: i64, partial: &Partial) -> Result<bool> {
        let before = self.rows.len();
        let (leaving, joins_last) = match frame {
            Frame::Range(None) | Frame::Rows(None) => (0, true),
            Frame::Rows(Some(back)) => (self.rows.len().saturating_sub(back), false),
            Frame::Range(Some(length)) => {
                self.expiry = Some(micros + length + 1);
                let is_tie = self.rows.back().is_some_and(|(last, _)| *last == micros);
                (self.rows.partition_point(|(time, _)| *time < micros - length), is_tie)
            }
        };
        (0..leaving).for_each(|_| self.remove_oldest());
        self.newer().merge(partial);
        match self.rows.back_mut().filter(|_| joins_last) {
            Some((_, last)) => last.merge(partial),
            None => self.rows.push_back((micros, partial.clone())),
        }
        if self.rows.len() > MAX_TIMES {
            return Err(Error::needs_person(format!("a sliding window holds more than {MAX_TIMES} different times"))
                .with_help("use a shorter RANGE, a PARTITION BY, or HOP, and then reset the job"));
        }
        Ok(self.rows.len() > before)
    }

    pub fn merged(&mut self) -> Partial {
        let mut merged = self.older.last().cloned().unwrap_or_default();
        merged.merge(self.newer());
        merged
    }

    fn newer(&mut self) -> &mut Partial {
        self.newer.get_or_insert_with(|| {
            let mut merged = Partial::Empty;
            self.rows.range(self.older.len()..).for_each(|(_, partial)| merged.merge(partial));
            merged
        })
    }

    fn remove_oldest(&mut self) {
        if self.older.is_empty() {
            for (_, partial) in self.rows.iter().rev() {
                let mut merged = partial.clone();
                self.older.last().into_iter().for_each(|later| merged.merge(later));
                self.older.push(merged);
            }
            self.newer = Some(Partial::Empty);
        }
        self.older.pop();
        self.rows.pop_front();
    }
}
