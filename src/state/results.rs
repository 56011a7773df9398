//! How `trace` follows a record through a stage that stores it.
//!
//! The record's trace names its `Destination`, which the stage works out from the record alone. Each result comes out of the
//! stage with a `ResultId`, under which the pipeline behind it stores what became of that result. Both are made only in a job
//! that traces.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tidepoll_value::time::{Form, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResultId {
    /// A hash of what tells it from the other results of its window or set.
    pub key: u64,
    /// The edges of its window. Both are the time of a sliding row, or the number of a group's set.
    pub start: i64,
    pub end: i64,
}

impl ResultId {
    /// After a reset the same windows come again, with other records.
    #[must_use]
    pub fn in_generation(self, generation: u64) -> Self {
        Self { key: self.key.wrapping_add(generation), ..self }
    }
}

/// The results of a stage that one record goes into.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    /// As in their `ResultId`.
    pub key: u64,
    pub place: Place,
    /// The job's, when the stage took the record.
    pub generation: u64,
    /// Whether the stage may leave those results out, as by `HAVING`.
    pub may_be_filtered: bool,
    /// Whether the record's event time had a zone.
    pub has_zone: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Place {
    /// A tumbling window, or each of some hopping windows. `start` is that of the first.
    Windows {
        start: i64,
        first_end: i64,
        last_end: i64,
    },
    /// The session of the key with this hash that has a row at `micros`. Later rows may still move its edges.
    Session {
        key: u128,
        micros: i64,
    },
    Sliding {
        micros: i64,
    },
    /// The set of a `group`. `None` if an earlier pass stored the record, while another sink was down.
    Set(Option<i64>),
    /// The set of `changes`.
    Snapshot(i64),
}

impl Destination {
    /// The `ResultId::end` of each of its results is among these.
    pub fn ends(&self) -> Option<RangeInclusive<i64>> {
        Some(match self.place {
            Place::Windows { first_end, last_end, .. } => first_end..=last_end,
            Place::Session { micros, .. } => micros..=i64::MAX,
            Place::Sliding { micros } => micros..=micros,
            Place::Set(set) => set?..=set?,
            Place::Snapshot(set) => set..=set,
        })
    }

    /// The start and end of its windows, if the record alone tells them.
    pub fn edges(&self) -> Option<(i64, i64)> {
        match self.place {
            Place::Windows { start, last_end, .. } => Some((start, last_end)),
            Place::Sliding { micros } => Some((micros, micros)),
            Place::Session { .. } | Place::Set(_) | Place::Snapshot(_) => None,
        }
    }

    /// As the query's own columns would have it.
    pub fn spell(&self, micros: i64) -> String {
        Time::new(micros, if self.has_zone { Form::Utc } else { Form::Local }).to_string()
    }
}
