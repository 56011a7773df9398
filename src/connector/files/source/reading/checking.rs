//! Reads a file of records ahead, and holds back all of it for what its check or `max_bad` finds.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::{Piece, ReadOptions};
use tidepoll_store::Txn;

use super::positions::Success;
use super::{Reading, ReadingPhase};
use crate::connector::files::source::bad_share::BadShare;
use crate::connector::files::source::check::{Check, Checking, MemberPiece, Pieces};
use crate::connector::files::source::ledger::{FileStatus, LedgerEntry};
use crate::connector::source::{HELD_BACK, Read};

impl Reading {
    pub(super) fn start_checking(&mut self, options: Arc<ReadOptions>) -> Result<ReadingPhase> {
        // A file that has been begun has passed `max_bad`, though what is left of it might not.
        let is_begun = |earlier: &LedgerEntry| {
            earlier.stamp == self.entry.stamp
                && matches!(earlier.stage, FileStatus::Started | FileStatus::StartedWithExcerpt)
                && earlier.bookmark.is_some()
        };
        if self.earlier.as_ref().is_some_and(is_begun) {
            self.bad_share = None;
        }
        Ok(ReadingPhase::Checking(Checking::new(self.reader(&options)?), options))
    }

    pub(super) fn check(
        &mut self,
        mut checking: Checking,
        options: Arc<ReadOptions>,
        out: &mut VecDeque<Read>,
    ) -> Result<ReadingPhase> {
        match checking.next().map_err(held_back)? {
            Some((Piece::Bad { line, raw, error, .. }, member))
                if self.input.folder.check == Some(Check::EveryRecord) =>
            {
                self.enter_member(member.as_deref());
                let help = match (&self.mail, error.help()) {
                    (Some(_), Some(own)) => format!("{own}\n  help: {HELD_BACK} attachment"),
                    (Some(_), None) => format!("{HELD_BACK} attachment"),
                    _ => format!("{HELD_BACK} file: fix the record, and the file is read again"),
                };
                Ok(self.give_up(error.with_help(help), Some(line), Some(raw), out))
            }
            Some(piece) => {
                self.count_bad(&piece)?;
                checking.hold(piece);
                Ok(ReadingPhase::Checking(checking, options))
            }
            None => {
                self.bad_share.take().map_or(Ok(()), BadShare::verdict).map_err(held_back)?;
                let pieces = match checking.finish() {
                    Some(pieces) => pieces,
                    None => Pieces::new(self.reader(&options)?),
                };
                Ok(self.start_parsing(pieces, out))
            }
        }
    }

    fn count_bad(&mut self, (piece, member): &MemberPiece) -> Result<()> {
        let Some(mut share) = self.bad_share.take() else { return Ok(()) };
        self.enter_member(member.as_deref());
        match piece {
            Piece::Records { batch, first, .. } => {
                let chunk = self.positioned(batch.clone(), *first, Success::Whole(Txn::default()));
                share.add_records(chunk, *first, member.as_deref())?;
            }
            Piece::Bad { line, error, .. } => share.add_unreadable(*line, member.as_deref(), error),
        }
        self.bad_share = Some(share);
        Ok(())
    }
}

/// Without a help of its own, the error would be given one which says that the records before it were delivered.
fn held_back(error: Error) -> Error {
    if error.class() == Class::BadRecord && error.help().is_none() {
        return error.with_help("the whole file is held back, and is read again once it has been fixed or sent again");
    }
    error
}
