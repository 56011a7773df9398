//! What a reading stores: the file's ledger entry at each step, and the reads that end the file.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::error::Error;
use tidepoll_format::Bookmark;
use tidepoll_store::Txn;

use super::{Reading, ReadingPhase};
use crate::connector::files::settings::After;
use crate::connector::files::source::attachments::Attachments;
use crate::connector::files::source::cleanup::{self, FileOutcome};
use crate::connector::files::source::folder::Folder;
use crate::connector::files::source::ledger::{FileStatus, LedgerEntry};
use crate::connector::source::{Read, Unreadable};

impl Reading {
    /// The rest of the file cannot be read. It is never deleted, and is read again once it changes.
    pub(super) fn give_up(
        &self,
        error: Error,
        line: Option<u64>,
        raw: Option<String>,
        out: &mut VecDeque<Read>,
    ) -> ReadingPhase {
        let mut progress = self.progress(FileStatus::Failed(error.message().to_owned()), self.reached.clone());
        if self.input.folder.failed_to.is_some() {
            cleanup::schedule(&self.input.file, &self.entry, FileOutcome::Failed, &mut progress);
        }
        let error = match Attachments::of(&self.input.folder) {
            Some(attachments) => attachments.with_way_out(&self.input.file, error),
            None => error,
        };
        out.extend([self.bad(error, line, raw, progress), self.boundary(Txn::default())]);
        ReadingPhase::Done
    }

    pub(super) fn delivered(&self, bookmark: Option<Bookmark>, has_records: bool) -> Txn {
        let Folder { after, failed_to, .. } = &*self.input.folder;
        let removal = (*after != After::Keep).then_some(FileOutcome::Delivered);
        let (stage, pending) = match self.entry.stage {
            FileStatus::StartedWithExcerpt => {
                (FileStatus::DeliveredWithExcerpt, failed_to.as_ref().map(|_| FileOutcome::Failed))
            }
            FileStatus::Duplicate(_) => (self.entry.stage.clone(), removal),
            _ => (FileStatus::Delivered, removal),
        };
        let mailbox = self.input.mailbox.as_ref().filter(|_| stage != FileStatus::DeliveredWithExcerpt);
        let mut txn = self.progress(stage, bookmark);
        self.admission.note_delivered(&self.input.file, has_records, &mut txn);
        mailbox.inspect(|mailbox| mailbox.forget(&self.input.file, self.entry.stamp, &mut txn));
        if let Some(outcome) = pending {
            cleanup::schedule(&self.input.file, &self.entry, outcome, &mut txn);
        }
        if let Some(watermark) = &self.watermark {
            txn.set_watermark(watermark);
        }
        txn
    }

    pub(super) fn progress(&self, stage: FileStatus, bookmark: Option<Bookmark>) -> Txn {
        let mut txn = Txn::default();
        LedgerEntry { stage, bookmark, ..self.entry.clone() }.save(&self.input.file, &mut txn);
        txn
    }

    pub(super) fn bad(&self, error: Error, line: Option<u64>, raw: Option<String>, progress: Txn) -> Read {
        let origin = Arc::clone(&self.origin);
        Read::Bad(Unreadable { item: self.name.to_string(), origin, line, raw, error, result: None, progress })
    }

    /// The boundary of a file that has been read to its end.
    pub(super) fn end(&self, mut progress: Txn) -> Read {
        progress.set_ended_file(&self.origin);
        if self.entry.stamp.size == 0 {
            progress.set_ended_file_empty();
        }
        self.boundary(progress)
    }

    fn boundary(&self, progress: Txn) -> Read {
        Read::Boundary { progress, stream: Some(self.entry.stream(&self.input.file)) }
    }
}
