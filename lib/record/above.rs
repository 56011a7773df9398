//! What stands above each record of a batch in a file of several layouts: `$meta.above`.

use std::sync::Arc;

/// A JSON object for each run of records.
#[derive(Debug, Default)]
pub struct Above {
    /// Each with the index of its first record.
    runs: Vec<(usize, Arc<str>)>,
    size_bytes: usize,
}

impl Above {
    /// `json` holds from the record at `index` on. Indexes must rise.
    #[inline]
    pub fn push(&mut self, index: usize, json: &Arc<str>) {
        if self.runs.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, json)) {
            self.size_bytes += json.len();
            self.runs.push((index, Arc::clone(json)));
        }
    }

    pub fn get(&self, index: usize) -> Option<&Arc<str>> {
        let run = self.runs.partition_point(|(first, _)| *first <= index).checked_sub(1)?;
        Some(&self.runs[run].1)
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}
