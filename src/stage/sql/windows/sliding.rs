//! Intake's side of sliding windows: it computes the rows that the frontier has passed, so that they need not be stored.
//!
//! It may do so only while it holds every row that waits. Otherwise it stores the rows and leaves the histories alone,
//! and closing computes them.

use tidepoll_base::error::Result;
use tidepoll_query::sql::plan::Sliding;

use super::finished;
use super::histories::{DueRows, Histories};
use super::round::{Limits, Round};
use super::stored::{due_time, open_at};
use super::waiting::{WaitingRows, due};

#[derive(Default)]
pub struct SlidingRows {
    pub waiting: WaitingRows,
    histories: Histories,
    mode: Mode,
    /// Of the rows that the last round left waiting.
    left_bytes: usize,
    /// Of the last row that was computed since the last commit.
    last_micros: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    /// It has not looked for stored rows yet.
    #[default]
    Unknown,
    Computing,
    /// With how much it has stored since it last looked, which tells when another look is worth its cost.
    Storing {
        bytes: usize,
    },
}

impl SlidingRows {
    pub fn is_full(&self) -> bool {
        self.histories.is_full()
    }

    pub fn rest(&mut self) {
        self.histories.forget_loaded();
    }

    /// Closing has run. `has_moved` says that it went past intake's frontier, and so took rows that waited.
    pub fn after_closing(&mut self, has_moved: bool, limits: Limits) {
        let looks_again = match self.mode {
            Mode::Storing { bytes } => has_moved || bytes >= limits.round_bytes,
            Mode::Unknown | Mode::Computing => has_moved,
        };
        if looks_again {
            *self = Self::default();
        }
    }

    /// Comes before rows are added. Loads the stored rows if none of them is closed and all fit in memory.
    pub async fn begin(&mut self, sliding: &Sliding, rows_move_frontier: bool, round: Round<'_>) -> Result<()> {
        if self.mode != Mode::Unknown {
            return Ok(());
        }
        self.mode = Mode::Storing { bytes: 0 };
        if !rows_move_frontier || !round.plan.order.is_empty() || round.limits.open_bytes == 0 {
            return Ok(());
        }
        let mut pages = round.state.pages(open_at(round.head.computed.unwrap_or(i64::MIN)));
        let mut waiting = WaitingRows::default();
        while let Some(page) = pages.next().await? {
            for (key, value) in page {
                if Some(due_time(&key)?) <= round.head.frontier || waiting.size_bytes() > round.limits.open_bytes / 2 {
                    return Ok(());
                }
                waiting.push_stored(sliding, &key, &value)?;
            }
        }
        (self.left_bytes, self.waiting, self.mode) = (waiting.size_bytes(), waiting, Mode::Computing);
        Ok(())
    }

    /// Whether so many rows have come that `advance` is worth sorting all of them.
    #[inline]
    pub fn wants_round(&self, limits: Limits) -> bool {
        self.waiting.size_bytes() >= 2 * self.left_bytes + limits.round_bytes
    }

    /// Computes the rows that the frontier has passed, or else stores all.
    pub async fn advance(&mut self, sliding: &Sliding, round: &mut Round<'_>) -> Result<()> {
        round.head.longest_bytes = round.head.longest_bytes.max(self.waiting.longest_bytes);
        if self.mode == Mode::Computing {
            self.compute(sliding, round).await?;
        }
        if let Mode::Storing { bytes } = &mut self.mode {
            (*bytes, self.left_bytes) = (*bytes + self.waiting.size_bytes(), 0);
            std::mem::take(&mut self.waiting).store(sliding, &mut round.head.next_row, round.txn);
        }
        Ok(())
    }

    async fn compute(&mut self, sliding: &Sliding, round: &mut Round<'_>) -> Result<()> {
        let (rows, order) = (&self.waiting, self.waiting.order());
        let closed = order.partition_point(|&index| Some(due(rows.micros(index))) <= round.head.frontier);
        // Histories and finished rows may overrun their limits by one slice, and once more before the commit that is then due.
        let slice_rows = 2 * round.limits.round_bytes * rows.len() / rows.size_bytes().max(1);
        let slice_rows = slice_rows.clamp(1, round.head.rows_at_once(sliding.calls.len()));
        let (mut done, mut slices_when_full) = (0, 0);
        while done < closed && slices_when_full < 2 {
            let is_full = self.histories.is_full() || round.txn.size_bytes() >= 2 * round.limits.staged_bytes;
            slices_when_full += usize::from(is_full);
            let last_micros = rows.micros(order[closed.min(done + slice_rows) - 1]);
            let end = order.partition_point(|&index| rows.micros(index) <= last_micros);
            // Only closing can give a tie in parts.
            if end - done > 2 * round.head.rows_at_once(sliding.calls.len()) {
                break;
            }
            let slice = DueRows { rows, order: &order[done..end], added: 0, given: end - done };
            let results = self.histories.slide(round.state, sliding, slice).await?;
            finished::store(finished::of_sliding_rows(round.plan, sliding, slice, &results), round.txn);
            (round.head.computed, self.last_micros, done) = (Some(due(last_micros)), Some(last_micros), end);
        }
        if done > 0 {
            self.waiting.retain(sliding, &order[..done], &order[done..], round.txn);
        }
        self.left_bytes = self.waiting.size_bytes();
        if done < closed || self.left_bytes > round.limits.open_bytes / 2 {
            self.mode = Mode::Storing { bytes: 0 };
        }
        Ok(())
    }

    /// Adds all that has changed to the round's transaction.
    pub async fn store(&mut self, sliding: &Sliding, round: &mut Round<'_>) -> Result<()> {
        self.advance(sliding, round).await?;
        self.waiting.store(sliding, &mut round.head.next_row, round.txn);
        if let Some(now) = self.last_micros.take() {
            self.histories.store(round.state, now, round.txn).await?;
        }
        if self.mode != Mode::Computing {
            self.histories = Histories::default();
        }
        Ok(())
    }
}
