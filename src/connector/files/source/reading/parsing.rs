//! Gives a file's records, from its start or from where an earlier poll stopped.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_format::{Piece, ReadOptions, Reader, Start};
use tidepoll_record::DocumentBuilder;
use tidepoll_store::Txn;

use super::positions::Success;
use super::{Reading, ReadingPhase};
use crate::connector::files::settings::After;
use crate::connector::files::source::check::Pieces;
use crate::connector::files::source::ledger::{FileStatus, LedgerEntry};
use crate::connector::files::source::proof::note_empty;
use crate::connector::source::{FileStart, Read};

impl Reading {
    pub(super) fn reader(&mut self, options: &Arc<ReadOptions>) -> Result<Reader> {
        // A file may have failed before its bookmark could be checked.
        let checked = |earlier: &LedgerEntry| {
            earlier.stamp == self.entry.stamp && !matches!(earlier.stage, FileStatus::Failed(_))
        };
        let unchanged = self.earlier.as_ref().is_some_and(checked);
        let start = self.reached.clone().map_or(Start::Beginning, |bookmark| Start::Resume { bookmark, unchanged });
        let reader = Reader::open(self.bytes(), &self.name, &self.proof.applied_to(options)?, start)?;
        if self.reached.is_some() && !reader.resumed() {
            tracing::info!("{} cannot go on from where it stopped, so it is read from its start", self.origin);
            (self.reached, self.entry.version) = (None, self.new_version());
        }
        Ok(reader)
    }

    pub(super) fn start_parsing(&mut self, pieces: Pieces, out: &mut VecDeque<Read>) -> ReadingPhase {
        self.start = Some(FileStart::Resumed);
        if self.reached.is_none() {
            // Once a delivered file has been moved or deleted, one of its name is another file.
            let folder = &self.input.folder;
            let is_same = |earlier: &LedgerEntry| earlier.stage != FileStatus::Delivered || folder.after == After::Keep;
            let is_again = self.earlier.as_ref().is_some_and(is_same) && !folder.has_rounds();
            self.start = Some(if is_again { FileStart::Again } else { FileStart::New });
            // This pins the version, so that it outlives a fix of the very first record.
            out.push_back(Read::Progress(self.progress(FileStatus::Started, None)));
        } else if self.earlier.as_ref().is_some_and(|earlier| earlier.stage == FileStatus::StartedWithExcerpt) {
            self.entry.stage = FileStatus::StartedWithExcerpt;
        }
        ReadingPhase::Parsing(pieces)
    }

    pub(super) fn enter_member(&mut self, member: Option<&str>) {
        self.origin = member.map_or_else(|| Arc::clone(&self.name), |member| format!("{}/{member}", self.name).into());
    }

    pub(super) fn parse(&mut self, mut pieces: Pieces, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let (piece, member) = pieces.next()?.unzip();
        self.enter_member(member.unwrap_or_else(|| pieces.reader.member()).as_deref());
        match piece {
            Some(Piece::Records { batch, first, bookmarks }) => {
                if let Some(last) = batch.len().checked_sub(1) {
                    self.reached = Some(bookmarks.after(last));
                    out.push_back(self.chunk(batch, first, Success::UpTo(bookmarks)));
                    out.extend(self.proof.prove().map(Read::Progress));
                }
            }
            Some(Piece::Bad { line, raw, is_excerpt, error, after }) => {
                self.reached = Some(after);
                // The dead letter has only an excerpt, so the file is the only copy of that record.
                if is_excerpt && self.input.folder.after == After::Delete {
                    self.entry.stage = FileStatus::StartedWithExcerpt;
                }
                let progress = self.progress(self.entry.stage.clone(), self.reached.clone());
                out.push_back(self.bad(error, Some(line), Some(raw), progress));
            }
            None => {
                // A sink that keeps a snapshot of the file must learn that it has no records.
                if self.reached.is_none() && !self.input.folder.append {
                    out.push_back(self.chunk(DocumentBuilder::default().finish(), 0, Success::Whole(Txn::default())));
                }
                let bookmark = self.input.folder.append.then(|| pieces.reader.bookmark());
                let mut progress = self.delivered(bookmark, self.reached.is_some());
                self.proof.note_neighbours(&mut progress);
                if pieces.reader.lacked_records() {
                    note_empty(&self.origin, &mut progress);
                }
                out.push_back(self.end(progress));
                return Ok(ReadingPhase::Done);
            }
        }
        Ok(ReadingPhase::Parsing(pieces))
    }
}
