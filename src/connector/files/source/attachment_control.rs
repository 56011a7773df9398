//! What operators ask of a mailbox: the story of an attachment or a message, and an attachment once more.

use tidepoll_base::error::{Error, Result};
use tidepoll_volume::{Attachment, Content, Role, path};

use super::attachments::{Attachments, is_message};
use super::cleanup;
use super::control::{explain_missing, explain_present};
use super::ledger::Ledger;
use crate::connector::source::{Explanation, Verdict};

/// A bare name stands for the latest attachment that has it.
pub fn full_path(attachments: Attachments<'_>, ledger: &Ledger, item: &str) -> Result<String> {
    let name = item.as_bytes();
    if !is_message(name) || attachments.folder.volume.stat(name)?.is_some() {
        return Ok(item.to_owned());
    }
    let found = match attachments.messages.find(name)? {
        Some(found) => Some(found),
        None => cleanup::last_gone_named(ledger, name)?,
    };
    Ok(found.map_or_else(|| item.to_owned(), |found| path::text(&found).into_owned()))
}

pub fn explain(attachments: Attachments<'_>, ledger: &Ledger, item: &str) -> Result<Explanation> {
    let (Attachments { folder, messages }, item) = (attachments, item.as_bytes());
    let message = if is_message(item) { Some(item.to_vec()) } else { messages.message_of(item)? };
    let meta = message.as_ref().map(|message| folder.volume.stat(message)).transpose()?.flatten();
    let Some((message, meta)) = message.zip(meta) else {
        return explain_missing(folder, ledger, item).map(|(verdict, reason)| Explanation { verdict, reason });
    };
    let passed_over = match messages.refused_sender(&message)? {
        Some(sender) => Some((Verdict::Skipped, format!("its sender, {sender:?}, does not match `from`"))),
        None => Some(explain_present(folder, ledger, &message, &meta)?).filter(|story| story.0 == Verdict::Skipped),
    };
    let mut stories = Vec::new();
    for attachment in messages.attachments(&message, &[])?.iter().filter(|it| is_message(item) || it.path == item) {
        let story = match (story_of(attachments, ledger, attachment)?, &passed_over) {
            ((Verdict::Pending, _), Some(passed_over)) => passed_over.clone(),
            (story, _) => story,
        };
        stories.push((path::text(&attachment.path).into_owned(), story));
    }
    let gravest = [Verdict::Failed, Verdict::Pending, Verdict::Delivered]
        .into_iter()
        .find(|verdict| stories.iter().any(|(_, story)| story.0 == *verdict));
    let reason = match stories.as_slice() {
        [] => "the message has no attachment".into(),
        [(_, (_, reason))] if !is_message(item) => match messages.describe(item)? {
            Some(message) => format!("{reason}. It is in {message}"),
            None => reason.clone(),
        },
        all => all.iter().map(|(file, (_, reason))| format!("{file}: {reason}")).collect::<Vec<_>>().join(". "),
    };
    Ok(Explanation { verdict: gravest.unwrap_or(Verdict::Skipped), reason })
}

fn story_of(attachments: Attachments<'_>, ledger: &Ledger, attachment: &Attachment) -> Result<(Verdict, String)> {
    let Attachment { path, meta, role } = attachment;
    match explain_present(attachments.folder, ledger, path, meta)? {
        (Verdict::Skipped, _) if *role == Role::Sealed && attachments.wants(attachment) => {
            Ok((Verdict::Pending, "it may hold attachments that cannot be read, and so is a bad record".into()))
        }
        (Verdict::Pending, _) if *role == Role::Inline && !attachments.wants(attachment) => Ok((
            Verdict::Skipped,
            "it is a picture or another piece of the mail's text, which only `include` takes".into(),
        )),
        story => Ok(story),
    }
}

/// For `redeliver`: from the source's mailbox, or from the one that its message was moved to.
pub fn find(attachments: Attachments<'_>, ledger: &Ledger, item: &str) -> Result<Content> {
    let (Attachments { folder, messages }, file) = (attachments, item.as_bytes());
    if is_message(file) {
        return Err(Error::invalid("that is not the whole path of an attachment")
            .with_help("`tidepoll history` and `tidepoll explain JOB NAME` show it"));
    }
    if let Some(refusal) = folder.rules.refuse_path(file) {
        return Err(Error::invalid(format!("the job does not take that file: {refusal}")));
    }
    if let Some(message) = messages.message_of(file)? {
        let story = explain(attachments, ledger, item)?;
        if story.verdict == Verdict::Pending || messages.refused_sender(&message)?.is_some() {
            return Err(Error::invalid(format!("it has not been delivered: {}", story.reason)));
        }
        return attachments.content(file);
    }
    let noted = cleanup::gone(ledger, file)?.and_then(|gone| gone.moved_to);
    let today = folder.move_to.as_ref().map(|target| target.today(folder.zone)).transpose()?;
    let fixed = today.filter(|today| folder.move_to.as_ref().is_some_and(|target| target.base == *today));
    let other = noted.or(fixed).map(|mailbox| messages.other_mailbox(&path::text(&mailbox)));
    match other {
        Some(other) if other.message_of(file)?.is_some() => Attachments { folder, messages: &*other }.content(file),
        _ => Err(Error::invalid(format!("there is no such attachment in {}", folder.volume.location()))
            .with_help("if its message is in another mailbox, move it back")),
    }
}
