//! Places in a file. They count bytes of the file's text as UTF-8, whatever it is stored as.
//!
//! All of this is stored in the state: add variants at the end, and change no fields.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::parser::{Layout, line_breaks};
use super::text::Storage;
use crate::record::Cells;

/// A place between two records, with all that is needed to go on from it, and a checksum of what
/// came before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub(super) place: Place,
    /// How many records come before it, bad ones included.
    pub(super) records: u64,
    pub(super) storage: Storage,
    /// `None` before the first record.
    pub(super) layout: Option<Arc<Layout>>,
}

impl Bookmark {
    pub(super) fn beginning() -> Self {
        Self { place: Place::START, records: 0, storage: Storage::default(), layout: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    pub line: u64,
    /// A CRC-32, because its whole state is its value: it can be stored and carried on.
    pub checksum: u32,
}

impl Place {
    pub const START: Self = Self { offset: 0, line: 1, checksum: 0 };

    pub fn after(self, text: &[u8]) -> Self {
        self.after_counted(text, self.line + line_breaks(text))
    }

    /// As `after`, when the `line` at the end of `text` is already known.
    pub fn after_counted(self, text: &[u8], line: u64) -> Self {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(text);
        Self { offset: self.offset + text.len() as u64, line, checksum: checksum.finalize() }
    }
}

/// The places after each record of one batch. They are worked out on demand, from the batch's arena,
/// which starts with the text that the records were read from.
pub struct Bookmarks {
    pub(super) start: Place,
    pub(super) last: Bookmark,
    pub(super) cells: Arc<Cells>,
    pub(super) ends: Vec<u32>,
}

impl Bookmarks {
    /// The place just after the batch's record `index`.
    pub fn after(&self, index: usize) -> Bookmark {
        let mut bookmark = self.last.clone();
        let later = self.ends.len() - 1 - index;
        if later > 0 {
            bookmark.records -= later as u64;
            bookmark.place = self.start.after(&self.cells.arena.as_bytes()[..self.ends[index] as usize]);
        }
        bookmark
    }
}
