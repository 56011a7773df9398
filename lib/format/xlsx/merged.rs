//! The cells that a merged cell covers. They may still hold a value, which nobody who opens the workbook sees.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use calamine::Dimensions;

pub struct Merged {
    /// Those that start below the last row that was asked about, the next one last.
    below: Vec<Dimensions>,
    /// The others, by their first column.
    reached: BTreeMap<u32, Dimensions>,
}

impl Merged {
    pub fn new(mut areas: Vec<Dimensions>) -> Self {
        areas.sort_by_key(|area| Reverse(area.start));
        Self { below: areas, reached: BTreeMap::new() }
    }

    /// Rows must be asked about from the top down.
    pub fn covers(&mut self, row: u32, column: u32) -> bool {
        while let Some(area) = self.below.pop_if(|area| area.start.0 <= row) {
            self.reached.insert(area.start.1, area);
        }
        while let Some((&first_column, area)) = self.reached.range(..=column).next_back() {
            if area.end.0 >= row {
                return column <= area.end.1 && area.start != (row, column);
            }
            self.reached.remove(&first_column);
        }
        false
    }
}
