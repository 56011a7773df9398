//! Ties each record to its place in its file: what names it, and what is stored once it has succeeded.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_format::Bookmarks;
use tidepoll_record::Batch;
use tidepoll_store::Txn;
use tidepoll_store::codec::pack;
use tidepoll_volume::path;
use xxhash_rust::xxh3::xxh3_64;

use super::{Reading, hashed_form};
use crate::connector::files::settings::Watermark;
use crate::connector::files::source::ledger::LedgerEntry;
use crate::connector::source::{Chunk, FileOrder, FileStart, Naming, Positions, Read};

impl Reading {
    pub(super) fn chunk(&mut self, batch: Batch, first: u64, success: Success) -> Read {
        Read::Records(self.positioned(batch, first, success))
    }

    pub(super) fn positioned(&mut self, batch: Batch, first: u64, success: Success) -> Chunk {
        let (file, start) = (Arc::clone(&self.input.file), self.start.take());
        let (mode, is_numbered) = (self.input.folder.mode, self.input.folder.numbering.is_some());
        let (entry, mail) = (self.entry.clone(), self.mail.clone());
        let positions = InFile { file, entry, mail, mode, is_numbered, first, start, success };
        Chunk { batch: Arc::new(batch), origin: Arc::clone(&self.origin), positions: Arc::new(positions) }
    }
}

struct InFile {
    file: Arc<[u8]>,
    entry: LedgerEntry,
    mail: Option<Arc<str>>,
    mode: Watermark,
    is_numbered: bool,
    first: u64,
    start: Option<FileStart>,
    success: Success,
}

pub(super) enum Success {
    UpTo(Bookmarks),
    /// A `raw` file is one record.
    Whole(Txn),
}

impl Positions for InFile {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        match &self.success {
            Success::UpTo(bookmarks) => {
                LedgerEntry { bookmark: Some(bookmarks.after(records.end - 1)), ..self.entry.clone() }
                    .save(&self.file, txn);
            }
            Success::Whole(delivered) => txn.merge(delivered.clone()),
        }
    }

    fn mail(&self) -> Option<&Arc<str>> {
        self.mail.as_ref()
    }

    fn file_start(&self) -> Option<FileStart> {
        self.start
    }

    fn item(&self, _batch: &Batch, _index: usize) -> Option<String> {
        Some(path::text(&self.file).into_owned())
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        Naming::Stream {
            stream: self.entry.stream(&self.file),
            version: self.entry.version,
            ordinal: self.first + index as u64,
        }
    }

    fn file_order(&self) -> Option<FileOrder> {
        match self.mode {
            _ if self.is_numbered => Some(FileOrder::Numbered),
            Watermark::Name => Some(FileOrder::Name(self.file.to_vec())),
            Watermark::Created => self.entry.created_ns.map(FileOrder::Created),
            Watermark::Modified | Watermark::None => self.entry.stamp.modified_ns.map(FileOrder::Modified),
        }
    }

    fn stamp(&self) -> u64 {
        xxh3_64(&pack(&hashed_form(self.entry.stamp)))
    }
}
