//! A frontier for each partition of a topic. That of the windows, or of a side of a join, is the lowest of them.
//!
//! The head's `highest` and `jump` are those of the partition that is being read, so `pace` moves on as for any other source. The
//! rest wait here, and put a *ceiling* on the frontier. A partition holds it back once it has given a row, and while it has
//! messages that are still to be read. Under `idle`, one that has been quiet for that long does not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How far a row has come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reached {
    pub micros: i64,
    /// Of its last window. `None` if `WHERE` dropped it.
    pub due: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Partitions {
    /// `None` for a source without partitions, and for replayed records.
    current: Option<i32>,
    /// The entry of the current one is out of date but for its arrival.
    tracks: BTreeMap<i32, Track>,
    #[serde(skip)]
    pub ceiling: Ceiling,
}

/// How far one partition has come. The fields are as in the head.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Track {
    pub highest: Option<i64>,
    pub jump: Option<Reached>,
    pub last_arrival: Option<i64>,
}

/// The event time up to which some partitions have all come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ceiling {
    /// One has not said yet where it is.
    Unknown,
    At(i64),
    /// There are none that count.
    #[default]
    Open,
}

impl Ceiling {
    #[inline(always)]
    pub fn limit(self, micros: i64) -> Option<i64> {
        match self {
            Self::Open => Some(micros),
            Self::At(ceiling) => Some(micros.min(ceiling)),
            Self::Unknown => None,
        }
    }
}

/// When a partition counts as having come somewhere.
#[derive(Clone, Copy)]
pub struct Rules {
    pub max_jump_micros: i64,
    /// A partition without a record since then is idle.
    pub quiet_since: Option<i64>,
}

impl Partitions {
    pub fn are_used(&self) -> bool {
        !self.tracks.is_empty()
    }

    /// Puts `own` away as the track of the current partition, and gives that of `next`. `all` names the partitions that the
    /// job reads, in order, each with whether it has more to be read.
    pub fn switch(&mut self, own: Track, next: Option<(i32, &[(i32, bool)])>, now_micros: i64, rules: Rules) -> Track {
        self.tracks = self.with(own);
        let (current, all) = next.unzip();
        if let Some(all) = all {
            self.tracks.retain(|number, _| all.binary_search_by_key(number, |(known, _)| *known).is_ok());
        }
        self.current = current;
        self.ceiling = ceiling(&self.tracks, current, all.unwrap_or_default(), rules);
        let Some(number) = current else { return Track::default() };
        let track = self.tracks.entry(number).or_default();
        track.last_arrival = Some(now_micros);
        *track
    }

    /// How far all have come, once there is nothing more to be read. `own` is the track of the current partition.
    pub fn reached(&self, own: Track, rules: Rules) -> Option<i64> {
        match ceiling(&self.with(own), None, &[], rules) {
            Ceiling::At(micros) => Some(micros),
            Ceiling::Unknown | Ceiling::Open => None,
        }
    }

    /// The highest due time of a row that jumped ahead, and is the last of another partition than the current one.
    pub fn last_due(&self) -> Option<i64> {
        let others = self.tracks.iter().filter(|(number, _)| Some(**number) != self.current);
        others.filter_map(|(_, track)| track.jump?.due).max()
    }

    fn with(&self, own: Track) -> BTreeMap<i32, Track> {
        let mut tracks = self.tracks.clone();
        if let Some(track) = self.current.and_then(|number| tracks.get_mut(&number)) {
            (track.highest, track.jump) = (own.highest, own.jump);
        }
        tracks
    }
}

fn ceiling(tracks: &BTreeMap<i32, Track>, but: Option<i32>, all: &[(i32, bool)], rules: Rules) -> Ceiling {
    let highest = tracks.values().filter_map(|track| track.highest).max();
    // A partition's first row counts as a jump, but the other partitions can bear it out.
    let is_near = |micros: &i64| highest.is_some_and(|highest| micros - highest <= rules.max_jump_micros);
    let place = |track: &Track| {
        let first = track.jump.map(|jump| jump.micros).filter(is_near);
        track.highest.or(first).map_or(Ceiling::Unknown, Ceiling::At)
    };
    let is_idle = |track: &Track| rules.quiet_since.is_some_and(|since| track.last_arrival <= Some(since));
    let has_rows = |track: &Track| track.highest.is_some() || track.jump.is_some();
    let active = tracks.iter().filter(|(_, track)| has_rows(track) && !is_idle(track)).map(|(number, _)| *number);
    let unread = all.iter().filter(|(_, has_more)| *has_more).map(|(number, _)| *number);
    let holding = active.chain(unread).filter(|number| Some(*number) != but);
    holding.map(|number| tracks.get(&number).map_or(Ceiling::Unknown, place)).min().unwrap_or_default()
}
