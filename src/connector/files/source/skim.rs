//! Reads a file only to learn where it ends or what it starts with. None of its records is given.

use std::sync::Arc;

use tidepoll_base::error::{Class, Result};
use tidepoll_format::{Bookmark, Reader, Start};
use tidepoll_volume::{Meta, path};

use super::folder::{FileContent, Folder};
use super::input::FileInput;
use super::ledger::{FileStatus, LedgerEntry};

/// The entry that passes over a file as it is now. Under `append` that takes reading it, so that what
/// is appended later still arrives.
pub fn passed_over(folder: &Arc<Folder>, file: &[u8], meta: &Meta, stage: FileStatus) -> Result<LedgerEntry> {
    let mut entry = LedgerEntry::new(meta, stage);
    let (FileContent::Records(options), true) = (&folder.content, folder.append) else { return Ok(entry) };
    let input = FileInput::of(folder, file, meta.stamp);
    entry.skipped_start = entry.stage != FileStatus::Delivered;
    let end = Reader::open(Box::new(input), &path::text(file), options, Start::Beginning).and_then(|mut reader| {
        while reader.next_piece()?.is_some() {}
        Ok(reader.bookmark())
    });
    match end {
        Ok(end) => entry.bookmark = Some(end),
        Err(error) if error.class() == Class::BadRecord => {}
        Err(error) => return Err(error.at_public(path::text(file))),
    }
    Ok(entry)
}

/// Whether the file, once unpacked and decoded, starts with all that came before the bookmark.
pub fn holds_bookmark(folder: &Arc<Folder>, file: &[u8], meta: &Meta, bookmark: &Bookmark) -> Result<bool> {
    let FileContent::Records(options) = &folder.content else { return Ok(false) };
    let start = Start::Resume { bookmark: bookmark.clone(), unchanged: false };
    match Reader::open(Box::new(FileInput::of(folder, file, meta.stamp)), &path::text(file), options, start) {
        Err(error) if error.class() == Class::BadRecord => Ok(false),
        opened => opened.map(|reader| reader.resumed()).map_err(|error| error.at_public(path::text(file))),
    }
}
