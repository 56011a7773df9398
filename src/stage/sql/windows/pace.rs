//! How the frontier of windows, or of one side of a join, moves: by rows, by a source's settled time, and under `idle`.
//!
//! A row that jumps far ahead may be the first after a pause, or have a mistyped date. The next row tells which, so the
//! jump waits in the head until then. The very first row has nothing before it, and counts as a jump.

use chrono::Utc;
use tidepoll_value::time::{DAY, SECOND};

use super::partitions::{Rules, Track};
use super::stored::{Head, Reached};
use crate::connector::source::Partition;

/// A frontier that closes nothing is stored only once it has moved this far, so that an idle poll seldom writes.
pub const WORTH_STORING: i64 = 5 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// `None` where rows do not move the frontier.
    pub lateness_micros: Option<i64>,
    pub max_jump_micros: i64,
}

impl Pace {
    /// By default no row is a jump that is only as far ahead as rows may be out of order.
    pub fn new(lateness_micros: i64, max_jump_micros: Option<i64>) -> Self {
        Self {
            lateness_micros: Some(lateness_micros),
            max_jump_micros: max_jump_micros.unwrap_or(DAY.max(lateness_micros)),
        }
    }

    /// The same, unless something other than the rows moves the frontier.
    #[must_use]
    pub fn only_if(self, rows_move_frontier: bool) -> Self {
        Self { lateness_micros: self.lateness_micros.filter(|_| rows_move_frontier), ..self }
    }

    /// Comes before the rows of a batch, which are of `partition` if their source has partitions.
    pub fn enter(self, head: &mut Head, partition: Option<&Partition>, idle_micros: Option<i64>) {
        if partition.is_some() || head.partitions.are_used() {
            let (now, next) = (Utc::now().timestamp_micros(), partition.map(|it| (it.number, it.all.as_slice())));
            let track = head.partitions.switch(own_track(head), next, now, self.rules(idle_micros));
            (head.highest, head.jump) = (track.highest, track.jump);
        }
    }

    /// The frontier of a source with partitions, once a poll has read all there is.
    pub fn of_partitions(self, head: &Head, idle_micros: Option<i64>) -> Option<i64> {
        Some(head.partitions.reached(own_track(head), self.rules(idle_micros))? - self.lateness_micros?)
    }

    fn rules(self, idle_micros: Option<i64>) -> Rules {
        let quiet_since = idle_micros.map(|idle| Utc::now().timestamp_micros().saturating_sub(idle));
        Rules { max_jump_micros: self.max_jump_micros, quiet_since }
    }

    /// The frontier that a row at `micros` meets: it includes a jump that the row bears out. A row that is later than
    /// `future_micros` moves no frontier.
    #[inline(always)]
    pub fn met_by(self, head: &Head, micros: i64, future_micros: i64) -> i64 {
        let jump = self.borne_out(head, micros).filter(|_| micros <= future_micros);
        jump.map_or(head.frontier, |jump| self.frontier_after(head, jump)).unwrap_or(i64::MIN)
    }

    /// Takes note of a row that was counted, or that `WHERE` dropped.
    #[inline(always)]
    pub fn follow(self, head: &mut Head, row: Reached, future_micros: i64) {
        if row.micros <= future_micros && (row.due.is_some() || Some(row.micros) >= head.frontier) {
            self.note(head, row);
        }
    }

    #[inline]
    fn note(self, head: &mut Head, row: Reached) {
        if let Some(jump) = self.borne_out(head, row.micros) {
            self.advance(head, jump);
        }
        if head.highest.is_some_and(|highest| row.micros - highest <= self.max_jump_micros) {
            head.jump = None;
            self.advance(head, row);
        } else {
            head.jump = Some(row);
        }
    }

    #[inline]
    fn borne_out(self, head: &Head, micros: i64) -> Option<Reached> {
        head.jump.filter(|jump| jump.micros - micros <= self.max_jump_micros)
    }

    #[inline]
    fn frontier_after(self, head: &Head, row: Reached) -> Option<i64> {
        head.frontier
            .max(self.lateness_micros.zip(head.partitions.ceiling.limit(row.micros)).map(|(late, at)| at - late))
    }

    #[inline]
    fn advance(self, head: &mut Head, row: Reached) {
        head.frontier = self.frontier_after(head, row);
        head.highest = head.highest.max(Some(row.micros));
        head.last_due = head.last_due.max(row.due);
    }
}

/// The frontier of rows whose event time is their source's watermark, once a poll has read all there is.
pub fn settled(head: &Head, settled_micros: Option<i64>, lateness_micros: i64) -> Option<i64> {
    // A column may keep whole seconds, so a row may still come for the second that is under way.
    let settled = settled_micros.map(|micros| micros.saturating_sub(micros.rem_euclid(SECOND))).or(head.highest);
    settled.and_then(|micros| micros.checked_sub(lateness_micros)).filter(|it| *it > i64::MIN)
}

/// It counts only when the poll has read all there is: an outage closes nothing.
pub fn is_idle(head: &Head, idle_micros: i64) -> bool {
    head.last_arrival.map_or(0, |last| Utc::now().timestamp_micros().saturating_sub(last).max(0)) >= idle_micros
}

/// Where `idle` moves the frontier. No row has contradicted the last one, however far it jumped.
pub fn last_due(head: &Head) -> Option<i64> {
    head.last_due.max(head.jump.and_then(|jump| jump.due)).max(head.partitions.last_due())
}

fn own_track(head: &Head) -> Track {
    Track { highest: head.highest, jump: head.jump, last_arrival: head.last_arrival }
}
