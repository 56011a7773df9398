//! Finds a file that was delivered, also where it was moved to, and reads all of it again.

use std::io::Read as _;
use std::sync::Arc;

use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use tidepoll_format::{Input as _, Piece, Reader, Start};
use tidepoll_record::{Batch, FilePart};
use tidepoll_store::Txn;
use tidepoll_volume::{Meta, Stamp, path};

use super::attachment_control;
use super::attachments::Attachments;
use super::cleanup::{self, FileOutcome};
use super::control;
use super::folder::{FileContent, Folder};
use super::input::FileInput;
use super::ledger::Ledger;
use super::move_target::MoveTarget;
use super::proof::PathProof;
use crate::connector::files::settings::After;
use crate::connector::source::{Afresh, Unreadable, Verdict};

/// How far back the folders of a `move_to` with `{date}` are searched.
const MOVED_DAYS: usize = 400;

pub fn read(folder: &Arc<Folder>, ledger: &Ledger, item: &str) -> Result<Afresh> {
    let named = path::normalize(item.as_bytes());
    let mut targets = folder.move_to.iter().chain(&folder.failed_to);
    let moved = targets.find_map(|target| target.strip_from(&named, &*folder.volume).transpose()).transpose()?;
    let attached = Attachments::of(folder).map(|it| attachment_control::find(it, ledger, item)).transpose()?;
    let declared =
        Attachments::of(folder).zip(attached.as_ref()).and_then(|(it, content)| it.declared_options(content));
    // `file` is where it stood in the source's folder, and `place` where it is now.
    let (file, (place, meta)) = match moved {
        _ if let Some(content) = &attached => {
            let meta = Meta::from(Stamp::new(content.bytes.len() as u64, None));
            (path::split(&named).1.to_vec(), (named.clone(), meta))
        }
        Some(file) => (file, (named.clone(), moved_file(folder, &named)?)),
        None => (named.clone(), find(folder, ledger, &named, item)?),
    };
    let (content, mail) = attached.map(|content| (content.bytes, content.mail)).unzip();
    let mut input = FileInput { content, ..FileInput::of(folder, &place, meta.stamp) };
    let mut afresh =
        Afresh { origin: path::text(&named).into(), is_row: false, mail, batches: Vec::new(), unreadable: Vec::new() };
    let FileContent::Records(options) = &folder.content else {
        let mut data = Vec::new();
        refuse_large(usize::try_from(meta.stamp.size).unwrap_or(usize::MAX))?;
        let stream = input.open_at(0)?;
        input.decoded(stream)?.take(Afresh::MAX_BYTES as u64 + 1).read_to_end(&mut data)?;
        refuse_large(data.len())?;
        afresh.batches.push(Batch::file_part(FilePart {
            path: file,
            version: fastrand::u128(..),
            offset: 0,
            data: data.into(),
            last: true,
            mode: meta.mode,
            is_moved: folder.after != After::Keep || afresh.mail.is_some(),
        }));
        return Ok(afresh);
    };
    let options = PathProof::new(ledger).applied_to(declared.as_ref().unwrap_or(options))?;
    let (mut reader, mut bytes) = (Reader::open(Box::new(input), &afresh.origin, &options, Start::Beginning)?, 0);
    while let Some(piece) = reader.next_piece()? {
        match piece {
            Piece::Records { batch, .. } => {
                bytes += batch.size_bytes();
                afresh.batches.push(batch);
            }
            Piece::Bad { line, raw, error, .. } => {
                bytes += raw.len() + 1024;
                let (origin, item) = (Arc::clone(&afresh.origin), afresh.origin.to_string());
                afresh.unreadable.push(Unreadable {
                    origin,
                    line: Some(line),
                    item,
                    raw: Some(raw),
                    error,
                    result: None,
                    progress: Txn::default(),
                });
            }
        }
        refuse_large(bytes)?;
    }
    Ok(afresh)
}

/// A file by its path in the source's folder: there, or else where the last one of that name was moved to.
fn find(folder: &Folder, ledger: &Ledger, file: &[u8], item: &str) -> Result<(Vec<u8>, Meta)> {
    if !path::is_inside(file) {
        return Err(Error::invalid(format!("that is not the path of a file inside {}", folder.volume.location())));
    }
    if let Some(refusal) = folder.rules.refuse_path(file) {
        return Err(Error::invalid(format!("the job does not take that file: {refusal}")));
    }
    let Some(meta) = folder.volume.stat(file)? else {
        let has_failed = cleanup::gone(ledger, file)?.is_some_and(|gone| matches!(gone.outcome, FileOutcome::Failed));
        let target = if has_failed { folder.failed_to.as_ref() } else { folder.move_to.as_ref() };
        return last_moved(folder, target, file)?.ok_or_else(|| {
            let moved = target.map(|target| format!(", or in `{}`", target.key)).unwrap_or_default();
            Error::invalid(format!("there is no such file in {}{moved}", folder.volume.location()))
        });
    };
    match control::explain(folder, ledger, item)? {
        story if story.verdict == Verdict::Pending => {
            Err(Error::invalid(format!("it has not been delivered as it is now: {}", story.reason)))
        }
        _ => Ok((file.to_vec(), meta)),
    }
}

/// A file by its own path under `move_to` or `failed_to`. It may have been given a number there, so `include` is not asked.
fn moved_file(folder: &Folder, place: &[u8]) -> Result<Meta> {
    if folder.rules.marker.as_ref().is_some_and(|marker| marker.matches(path::split(place).1)) {
        return Err(Error::invalid("that is a `done_file` marker"));
    }
    folder.volume.stat(place)?.ok_or_else(|| Error::invalid("there is no such file in `move_to` or `failed_to`"))
}

fn refuse_large(bytes: usize) -> Result<()> {
    if bytes <= Afresh::MAX_BYTES {
        return Ok(());
    }
    let error = Error::invalid(format!(
        "it takes more than the {} MiB that can be delivered again at once",
        Afresh::MAX_BYTES >> 20
    ));
    Err(error.with_help("copy it into the source's folder under a new name"))
}

/// On the last day that has a file of this name, the one with the highest number.
fn last_moved(folder: &Folder, move_to: Option<&MoveTarget>, file: &[u8]) -> Result<Option<(Vec<u8>, Meta)>> {
    let Some(move_to) = move_to else { return Ok(None) };
    let today = Utc::now().with_timezone(&folder.zone).date_naive();
    let days = std::iter::successors(Some(today), |day| day.pred_opt()).take(MOVED_DAYS);
    let mut targets = days.map(|day| Ok(path::join(&move_to.on(day)?, file))).collect::<Result<Vec<_>>>()?;
    targets.dedup();
    for target in targets {
        let mut last = None;
        for place in (0..).map(|number| path::numbered(&target, number)) {
            let Some(meta) = folder.volume.stat(&place)? else { break };
            last = Some((place, meta));
        }
        if last.is_some() {
            return Ok(last);
        }
    }
    Ok(None)
}
