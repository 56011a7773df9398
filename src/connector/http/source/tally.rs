//! Counts the records of a walk that must miss none, because `changes` would delete those that it lacks.
//!
//! An API's total may be an estimate, or no count at all. So it is believed only once a walk has had just that many records.

use tidepoll_base::error::{Error, Result};

use super::seen::Recent;

#[derive(Default)]
pub struct Tally {
    /// Without those that an earlier page had.
    records: u64,
    /// The lowest that a page has told, since records may come and go during the walk.
    total: Option<u64>,
    /// By content: the page that had a record.
    pages: Recent<u64>,
    has_numbered_overlap: bool,
}

impl Tally {
    /// A page past the end may count only its own rows, and say 0.
    pub fn add_page(&mut self, total: Option<u64>) {
        let total = total.filter(|total| *total > 0 || self.records == 0);
        self.total = self.total.into_iter().chain(total).min();
    }

    /// False for a record that an earlier page had too.
    pub fn add_record(&mut self, content: u64, page: u64) -> bool {
        let is_new = self.pages.get(content.into()).is_none_or(|earlier| earlier == page);
        if is_new {
            self.pages.insert(content.into(), page);
            self.records += 1;
        }
        is_new
    }

    /// A page that is asked for by its number has repeated a record, perhaps in the place of another.
    pub fn note_numbered_overlap(&mut self) {
        self.has_numbered_overlap = true;
    }

    /// At the end of the walk: fails if it may have missed a record. Gives whether the API's total is known to be exact.
    pub fn verdict(&self, was_exact: bool, origin: &str) -> Result<bool> {
        let (records, is_exact) = (self.records, was_exact || (self.records > 0 && self.total == Some(self.records)));
        match self.total.filter(|_| is_exact) {
            Some(total) if records < total => Err(Error::outage(format!(
                "{origin} gave {records} records, but says that it has {total}"
            ))
            .with_help(format!(
                "{READS_AGAIN}; if the API now counts records that it does not list, run `tidepoll watermark reset \
                         JOB --to now`"
            ))),
            None if self.has_numbered_overlap => {
                Err(Error::outage(format!("{origin} gave a record on two pages, so another may have been missed"))
                    .with_help(format!("{READS_AGAIN}; have the API sort by a field that is unique")))
            }
            _ => Ok(is_exact),
        }
    }
}

pub const READS_AGAIN: &str = "nothing is delivered of this poll, and the next reads all pages again";
