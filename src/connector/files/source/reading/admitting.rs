//! The first phases of a reading: the file is fetched and hashed if need be, and held against `duplicates` and `sequence`.

use std::collections::VecDeque;

use tidepoll_base::error::Result;
use tidepoll_format::Input as _;
use tidepoll_store::Txn;

use super::{Reading, ReadingPhase};
use crate::connector::files::source::attachments::Attachments;
use crate::connector::files::source::check::Fetching;
use crate::connector::files::source::duplicates::{self, Hashing};
use crate::connector::files::source::folder::FileContent;
use crate::connector::files::source::ledger::FileStatus;
use crate::connector::files::source::mailbox::MAX_HELD_BYTES;
use crate::connector::source::Read;

impl Reading {
    pub(super) fn look(&mut self, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        self.entry.version = self.continued_version().unwrap_or_else(|| self.new_version());
        if let Some(attachments) = Attachments::of(&self.input.folder) {
            let content = attachments.content(&self.input.file)?;
            self.declared = attachments.declared_options(&content);
            (self.input.content, self.mail) = (Some(content.bytes), Some(content.mail));
        }
        let (folder, is_hashed) = (&self.input.folder, self.admission.look_at(&self.input.file)?);
        let is_checked = folder.check.is_some() && matches!(folder.content, FileContent::Records(_));
        if (is_hashed || is_checked) && folder.may_be_mailbox && self.entry.stamp.size > MAX_HELD_BYTES {
            return Ok(ReadingPhase::Fetching(Fetching::new(self.input.open_at(0)?)?, is_hashed));
        }
        self.start_reading(is_hashed, out)
    }

    pub(super) fn fetch(
        &mut self,
        mut fetching: Fetching,
        is_hashed: bool,
        out: &mut VecDeque<Read>,
    ) -> Result<ReadingPhase> {
        self.local_copy = fetching.step()?;
        if self.local_copy.is_none() {
            return Ok(ReadingPhase::Fetching(fetching, is_hashed));
        }
        drop(fetching);
        self.start_reading(is_hashed, out)
    }

    fn start_reading(&mut self, is_hashed: bool, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        if is_hashed {
            Ok(ReadingPhase::Hashing(Hashing::new(self.bytes().open_at(0)?)))
        } else {
            self.admit(None, out)
        }
    }

    pub(super) fn hash(&mut self, mut hashing: Hashing, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let Some(hash) = hashing.step()? else { return Ok(ReadingPhase::Hashing(hashing)) };
        drop(hashing);
        self.admit(Some(hash), out)
    }

    fn admit(&mut self, hash: Option<u128>, out: &mut VecDeque<Read>) -> Result<ReadingPhase> {
        let (mut progress, file) = (Txn::default(), (&*self.input.file, self.entry.stamp));
        let Some(first) = self.admission.admit(file, hash, self.reached.is_some(), &mut progress)? else {
            out.extend((!progress.is_empty()).then_some(Read::Progress(progress)));
            return self.open(out);
        };
        tracing::info!("{} is skipped: {}", self.name, duplicates::reason(&first));
        self.entry.stage = FileStatus::Duplicate(first);
        progress.merge(self.delivered(None, false));
        out.push_back(Read::Progress(progress));
        Ok(ReadingPhase::Done)
    }
}
