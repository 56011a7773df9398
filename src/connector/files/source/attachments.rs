//! The files of a mailbox. Its listing gives messages, and each is replaced by its attachments when its turn comes.
//!
//! The ledger has an entry for each attachment that was read. It has one for a message only if that was passed over.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::ReadOptions;
use tidepoll_format::settings::ReadFormat;
use tidepoll_volume::{Attachment, Content, Messages, Meta, Role};

use super::backlog::Candidate;
use super::folder::{FileContent, Folder};
use super::ledger::{Ledger, LedgerEntry};
use super::rules::SkipReason;

/// Mail programs name these for any text, so they say nothing of it.
const CUSTOMARY_CHARSETS: [&str; 4] = ["us-ascii", "utf-8", "utf8", "iso-8859-1"];

#[derive(Clone, Copy)]
pub struct Attachments<'a> {
    pub folder: &'a Folder,
    pub messages: &'a dyn Messages,
}

pub fn is_message(path: &[u8]) -> bool {
    !path.contains(&b'/')
}

impl<'a> Attachments<'a> {
    /// `None` unless the folder is a mailbox.
    pub fn of(folder: &'a Folder) -> Option<Self> {
        folder.volume.as_messages().map(|messages| Self { folder, messages })
    }

    /// One that is sealed may hold what `include` asks for, so only `exclude` leaves it out.
    pub fn wants(&self, attachment: &Attachment) -> bool {
        let rules = &self.folder.rules;
        let refusal = rules.refuse_path(&attachment.path);
        match attachment.role {
            Role::Sealed => refusal != Some(SkipReason::Excluded),
            Role::Inline if !rules.has_include() => false,
            Role::File | Role::Inline => refusal.or_else(|| rules.refuse_size(attachment.meta.stamp.size)).is_none(),
        }
    }

    /// What a listed message adds to the backlog: itself, if it may hold a new file. `sequence` needs the files' own names.
    pub fn candidates(
        &self,
        (message, meta): (&[u8], Meta),
        mut is_new: impl FnMut(&[u8], &Meta) -> Result<bool>,
    ) -> Result<Vec<Candidate>> {
        let is_numbered = self.folder.numbering.is_some();
        let known = match is_numbered {
            true => Some(self.messages.attachments(message, &[])?),
            false => self.messages.known_attachments(message)?,
        };
        let mut new = Vec::new();
        for attachment in known.iter().flatten().filter(|it| self.wants(it)) {
            if is_new(&attachment.path, &attachment.meta)? {
                new.push(Candidate::new(&attachment.path, attachment.meta, self.folder.mode));
            }
        }
        if is_numbered || (known.is_some() && new.is_empty()) {
            return Ok(new);
        }
        Ok(vec![Candidate { order_ns: self.messages.order_of(message)?, path: message.to_vec(), meta }])
    }

    /// The attachments of a message that are still to be read, each with what the ledger holds of it.
    pub fn unread(
        &self,
        message: &[u8],
        next: &[&[u8]],
        ledger: &Ledger,
    ) -> Result<Vec<(Attachment, Option<LedgerEntry>)>> {
        let mut wanted = self.messages.attachments(message, next)?;
        wanted.retain(|it| self.wants(it));
        let entries = ledger.entries(wanted.iter().map(|it| &*it.path))?;
        let is_unread = |(it, entry): &(Attachment, Option<LedgerEntry>)| {
            !entry.as_ref().is_some_and(|entry| entry.covers(&it.path, &it.meta, self.folder.mode, 0))
        };
        Ok(wanted.into_iter().zip(entries).filter(is_unread).collect())
    }

    /// One that is sealed is read only by a job that copies it, or asks for it by name.
    pub fn content(&self, file: &[u8]) -> Result<Content> {
        let (content, rules) = (self.messages.content(file)?, &self.folder.rules);
        let is_raw = !matches!(self.folder.content, FileContent::Records(_));
        let is_asked_for = rules.refuse_path(file).is_none() && (is_raw || rules.has_include());
        match content.sealed {
            Some(why) if !is_asked_for => Err(Error::bad_record(format!("it may hold attachments, but {why}"))
                .with_help("have them sent as plain attachments. To pass over such parts, put this name in `exclude`")),
            _ => Ok(content),
        }
    }

    /// Adds to the help for an unreadable attachment how to get past it.
    pub fn with_way_out(&self, file: &[u8], error: Error) -> Error {
        let Ok(Some(message)) = self.messages.describe(file) else { return error };
        error.with_more_help(format!("a mail cannot be fixed: to go on without it, take {message} out of the mailbox"))
    }

    /// How to read a text whose message names its charset, if neither the job nor the bytes say better.
    pub fn declared_options(&self, content: &Content) -> Option<Arc<ReadOptions>> {
        let (format, context) = self.folder.undeclared.as_deref()?;
        let charset = content.charset.as_ref().filter(|name| !CUSTOMARY_CHARSETS.contains(&&*name.to_lowercase()))?;
        let has_mark = [b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| content.bytes.starts_with(*mark));
        let is_utf8 = !content.bytes.is_ascii() && simdutf8::basic::from_utf8(&content.bytes).is_ok();
        let declared = ReadFormat { encoding: Some(charset.clone()), ..format.clone() };
        ReadOptions::new(&declared, context).ok().filter(|_| !has_mark && !is_utf8)
    }
}
