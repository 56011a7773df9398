//! Chooses how many rows to try at once. Few after a refusal and more with each success, so that the work is in step
//! with the rows however many are bad.

use std::ops::Range;

#[derive(Default)]
pub struct Search {
    most: Option<usize>,
    /// The database refused one of this many next rows.
    suspects: usize,
}

impl Search {
    pub fn next(&self, records: &Range<usize>) -> Range<usize> {
        records.start..records.start + self.most.map_or(records.len(), |most| most.min(records.len()))
    }

    pub fn refused(&mut self, tried: usize, row: Option<usize>) {
        self.suspects = row.map_or(tried, |row| tried.min(row + 1));
        self.most = Some(if row.is_some() { self.suspects - 1 } else { self.suspects / 2 }.max(1));
    }

    pub fn found(&mut self) {
        *self = Self { most: Some(4), suspects: 0 };
    }

    pub fn took(&mut self, rows: usize) {
        self.suspects = self.suspects.saturating_sub(rows);
        self.most = match self.suspects {
            0 => self.most.map(|most| most.max(4) * 4).filter(|most| *most < 100_000),
            suspects => Some((suspects / 2).max(1)),
        };
    }
}
