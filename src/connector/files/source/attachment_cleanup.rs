//! Deletes or moves a message once the ledger says that all the attachments which the job takes are finished.
//!
//! Each attachment leaves a pending clean-up, as any file does. It stays until the others of its message are finished too.

use std::collections::HashSet;

use tidepoll_base::error::{Class, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, Entry, Txn};
use tidepoll_volume::path;

use super::attachments::Attachments;
use super::cleanup::{self, FileOutcome, Gone, PendingCleanup};
use super::ledger::{self, FileStatus, Ledger};
use super::position::now_ns;
use crate::connector::files::settings::After;

/// As `cleanup::carry_out`.
pub fn carry_out(attachments: Attachments<'_>, ledger: &Ledger, page: Vec<Entry>) -> Result<()> {
    // Were a loss of power to undo a delivery, its message would have to be there still. This checks the fence too.
    ledger.wait(ledger.scope.commit(Txn::default(), Durability::Synced))?;
    let (mut txn, mut settled, mut failure) = (Txn::default(), HashSet::new(), None);
    for (key, value) in page {
        let pending: PendingCleanup = decode(&value)?;
        let folder = path::split(&pending.file).0.to_vec();
        let outcome =
            if settled.contains(&folder) { Ok(true) } else { settle(attachments, ledger, &pending, &mut txn) };
        match outcome {
            Ok(false) => {}
            Ok(true) => {
                txn.delete(key);
                settled.insert(folder);
            }
            Err(error) => {
                if failure.insert(error).class() != Class::NeedsPerson {
                    break;
                }
            }
        }
    }
    cleanup::forget_old(ledger, &mut txn)?;
    ledger.commit(txn)?;
    failure.map_or(Ok(()), Err)
}

/// Says whether nothing more is owed for the file's message.
fn settle(attachments: Attachments<'_>, ledger: &Ledger, pending: &PendingCleanup, txn: &mut Txn) -> Result<bool> {
    let Attachments { folder, messages } = attachments;
    let Some(message) = messages.message_of(&pending.file)? else { return Ok(true) };
    let all = messages.attachments(&message, &[])?;
    let mut entries = ledger.entries(all.iter().map(|it| &*it.path).chain([&*message]))?;
    // A reset has passed over it, and no longer knows what of it was delivered.
    if entries.pop().flatten().is_some() {
        return Ok(true);
    }
    let mut finished = Vec::new();
    for (attachment, entry) in all.iter().zip(entries) {
        let (outcome, duplicate_of) = match entry.map(|entry| entry.stage) {
            Some(FileStatus::Delivered) => (FileOutcome::Delivered, None),
            Some(FileStatus::Duplicate(first)) => (FileOutcome::Delivered, Some(first)),
            Some(FileStatus::Failed(_) | FileStatus::DeliveredWithExcerpt) => (FileOutcome::Failed, None),
            _ if attachments.wants(attachment) => return Ok(false),
            _ => continue,
        };
        finished.push((&attachment.path, outcome, duplicate_of));
    }
    let has_failed = finished.iter().any(|(_, outcome, _)| *outcome == FileOutcome::Failed);
    let target = match folder.after {
        _ if has_failed && folder.failed_to.is_some() => folder.failed_to.as_ref(),
        After::Move if !has_failed => folder.move_to.as_ref(),
        After::Delete if !has_failed => None,
        _ => return Ok(true),
    };
    let moved_to = target.map(|target| target.today(folder.zone)).transpose()?;
    messages.dispose(&message, moved_to.as_deref().map(path::text).as_deref())?;
    for (file, outcome, duplicate_of) in finished {
        Gone { outcome, at_ns: now_ns(), moved_to: moved_to.clone(), duplicate_of }.save(file, txn);
        txn.delete(ledger::key(file));
    }
    Ok(true)
}
