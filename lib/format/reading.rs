//! What each format's reader does. Every record is given exactly once, as good or as bad, and the
//! same way however the bytes arrive and wherever reading was resumed.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use super::bookmark::Bookmark;

/// One file, open at its start or at a bookmark that this format gave.
pub trait FormatReader: Send {
    /// An error of class `BadRecord` means that the rest of the file cannot be read.
    fn next_piece(&mut self) -> Result<Option<Piece>>;

    /// The place after all that has been given.
    fn bookmark(&self) -> Bookmark;

    /// False if it starts from the beginning, as it does when the file differs before the bookmark.
    fn resumed(&self) -> bool;

    /// The path, inside an archive, of the member that the last piece came from.
    fn member(&self) -> Option<String> {
        None
    }

    /// The lines above the header of the file, or member, that the last piece came from.
    fn title_lines(&self) -> Option<Arc<[String]>> {
        None
    }

    /// Whether a document has been taken for empty only because `records` is a proven path.
    fn lacked_records(&self) -> bool {
        false
    }
}

pub enum Start {
    Beginning,
    /// If the file is not known to be `unchanged`, what comes before the bookmark is checked first.
    Resume {
        bookmark: Bookmark,
        unchanged: bool,
    },
}

pub enum Piece {
    /// `first` is the first record's ordinal in the file, from 0. Bad records count too.
    Records { batch: Batch, first: u64, bookmarks: Bookmarks },
    /// One bad record. Reading can go on after it. With `is_excerpt`, `raw` is only its start, or nothing of it.
    Bad { line: u64, raw: String, is_excerpt: bool, error: Error, after: Bookmark },
}

/// The places after each record of one batch. Few are ever asked for, so they are worked out on demand.
pub struct Bookmarks(Box<dyn Fn(usize) -> Bookmark + Send + Sync>);

impl Bookmarks {
    pub(super) fn new(after: impl Fn(usize) -> Bookmark + Send + Sync + 'static) -> Self {
        Self(Box::new(after))
    }

    /// The place just after the batch's record `index`.
    pub fn after(&self, index: usize) -> Bookmark {
        self.0(index)
    }
}
