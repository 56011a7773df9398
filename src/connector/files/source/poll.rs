//! One poll: lists the folder, then reads each new file in order, when it is ready.
//!
//! All of it blocks. It works in short steps, each of which may cover many small files.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::{Durability, Txn};
use tidepoll_volume::{Meta, path, side_by_side};

use super::admission::Admission;
use super::attachments::{Attachments, is_message};
use super::backlog::{Backlog, Candidate};
use super::bad_share::BadShare;
use super::folder::{Folder, Omissions};
use super::input::{Fetched, FileInput, SMALL_BYTES, fetch};
use super::ledger::{BEGUN, DAY_NS, FileStatus, Ledger, LedgerDigests, LedgerEntry, ROUND};
use super::mailbox::{Mailbox, UnfinishedFiles};
use super::overlap::list_and_load;
use super::position::{FilePosition, Floor, is_above, now_ns};
use super::proof::PathProof;
use super::reading::{PollContext, Reading};
use super::rotation::{self, ChangedFile, FollowedFile, MAX_FOLLOWED};
use super::skim::passed_over;
use super::stragglers::Stragglers;
use crate::connector::files::settings::{After, Watermark};
use crate::connector::source::Read;

const UPCOMING_FILES: usize = 256;
const FETCH_AHEAD_BYTES: u64 = 8 << 20;
const STEP_TIME: Duration = Duration::from_millis(5);
/// How often one poll waits again for a file that keeps changing. Files that came later wait meanwhile.
const MORE_WAITS: u8 = 3;
const RESTLESS_FILES: usize = 4096;

/// What one step gave.
#[derive(Default)]
pub struct PollStep {
    pub reads: VecDeque<Read>,
    /// Comes after the reads.
    pub failure: Option<Error>,
    /// Nothing more is ready until then.
    pub pause_until: Option<Instant>,
    pub fraction_read: Option<f64>,
    /// From the step that listed the folder: what to tell people about it.
    pub notice: Option<Option<String>>,
}

pub struct FolderPoll {
    folder: Arc<Folder>,
    ledger: Ledger,
    shared: PollContext,
    /// When the listing ended, on both clocks.
    listed: Option<(Instant, i64)>,
    /// Why the listing may lack files or changes. It fails the poll once the other files have been read.
    gap: Option<Error>,
    backlog: Backlog,
    mailbox: Option<Mailbox>,
    unfinished: UnfinishedFiles,
    /// Under `append`: the files of the backlog.
    followed: HashMap<Vec<u8>, FollowedFile>,
    /// The next files of the backlog.
    upcoming: VecDeque<WaitingFile>,
    /// Files that changed after the listing. They come last.
    restless: VecDeque<WaitingFile>,
    current: Option<Reading>,
    concurrency: usize,
    round: u64,
    saw_files: bool,
    watermark: Option<FilePosition>,
    total_bytes: u64,
    finished_bytes: u64,
}

struct WaitingFile {
    path: Vec<u8>,
    meta: Meta,
    entry: Option<LedgerEntry>,
    ready_at: Instant,
    /// Whether it will have settled by then. With a `done_file` it first gets a try without.
    settled: bool,
    waits: u8,
    has_only_grown: bool,
    fetched: Option<Fetched>,
}

impl WaitingFile {
    fn fetch(&self, folder: &Folder, mailbox: Option<&Mailbox>, unfinished: &UnfinishedFiles) -> Result<Fetched> {
        if unfinished.kept.contains_key(&self.path) {
            return Ok(Fetched::Ready(None));
        }
        let fetched = fetch(folder, mailbox, &self.path, &self.meta, self.settled)?;
        // A log that has been rotated since the listing is left to the next poll, which finds where it went.
        match self.entry.as_ref().and_then(|entry| entry.sample).filter(|_| folder.append) {
            Some(sample) if !sample.matches_start(&*folder.volume, &self.path)? => Ok(Fetched::NotReady),
            _ => Ok(fetched),
        }
    }
}

impl FolderPoll {
    pub fn new(folder: Arc<Folder>, ledger: Ledger, partial: Option<PartialCopy>, bad_share: Option<BadShare>) -> Self {
        let (proof, admission) = (PathProof::new(&ledger), Admission::new(&folder, &ledger));
        Self {
            concurrency: if folder.local { 1 } else { folder.volume.concurrency() },
            shared: PollContext { partial, proof, admission, bad_share },
            mailbox: Mailbox::of(&folder, &ledger),
            unfinished: UnfinishedFiles::default(),
            followed: HashMap::new(),
            folder,
            ledger,
            listed: None,
            gap: None,
            backlog: Backlog::default(),
            upcoming: VecDeque::new(),
            restless: VecDeque::new(),
            current: None,
            round: 0,
            saw_files: false,
            watermark: None,
            total_bytes: 0,
            finished_bytes: 0,
        }
    }

    pub fn has_listed(&self) -> bool {
        self.listed.is_some()
    }

    /// Whether dropping it could block.
    pub fn is_reading(&self) -> bool {
        self.current.is_some()
    }

    pub fn step(&mut self) -> PollStep {
        let mut step = PollStep::default();
        step.failure = self.work(&mut step).err();
        let position = self.current.as_ref().map_or(0, |reading| reading.input().position.load(Ordering::Relaxed));
        let fraction = (self.finished_bytes + position) as f64 / self.total_bytes as f64;
        step.fraction_read = (self.total_bytes > 0).then_some(fraction.min(1.0));
        step
    }

    fn work(&mut self, step: &mut PollStep) -> Result<()> {
        let listed = match self.listed {
            Some(listed) => listed,
            None => {
                let Omissions { gap, link } = self.list()?;
                (self.gap, step.notice) = (gap, Some(link));
                *self.listed.insert((Instant::now(), now_ns()))
            }
        };
        let (began, bytes_before, mut batch_bytes) = (Instant::now(), self.finished_bytes, 0);
        while began.elapsed() < STEP_TIME && self.finished_bytes - bytes_before < Batch::TARGET_BYTES as u64 {
            if let Some(reading) = &mut self.current {
                reading.step(&mut step.reads)?;
                if reading.is_done() {
                    self.finished_bytes += reading.input().stamp.size;
                    self.current = None;
                } else if let (None, Some(Read::Records(chunk))) = (&reading.input().content, step.reads.back()) {
                    batch_bytes += chunk.batch.size_bytes();
                    // What has been read must not wait for a server.
                    if !self.folder.local || batch_bytes >= Batch::TARGET_BYTES {
                        break;
                    }
                }
                continue;
            }
            if self.upcoming.is_empty() {
                self.refill(listed)?;
            }
            match self.upcoming.front() {
                Some(next) if next.ready_at > Instant::now() => {
                    step.pause_until = Some(next.ready_at);
                    break;
                }
                // What has been read must not wait for a server.
                Some(next) if next.fetched.is_none() && !self.folder.local && !step.reads.is_empty() => break,
                Some(_) => self.begin_next()?,
                None => {
                    self.shared.admission.end()?;
                    self.gap.clone().map_or(Ok(()), Err)?;
                    if self.folder.has_rounds() && std::mem::take(&mut self.saw_files) {
                        let mut txn = Txn::default();
                        txn.save(ROUND, &(self.round + 1));
                        step.reads.push_back(Read::Progress(txn));
                    }
                    step.reads.push_back(Read::End);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Fills the backlog. An empty local folder costs no request to the state.
    fn list(&mut self) -> Result<Omissions> {
        let Self { folder, ledger, backlog, total_bytes, round, mailbox, unfinished, followed, shared, .. } = self;
        shared.admission.load(folder)?;
        if folder.start_after == Some(Floor::Existing) && ledger.floor_and_round(folder)?.0 == Some(Floor::Existing) {
            return self.pass_over_all();
        }
        if let Some(mailbox) = mailbox {
            *unfinished = mailbox.unfinished(folder)?;
        }
        let (mut changed, mut any_new, mut any_undated) = (Vec::new(), false, false);
        let mut push = |file: Candidate| {
            any_new = true;
            *total_bytes = total_bytes.saturating_add(file.meta.stamp.size);
            backlog.push(Candidate { order_ns: shared.admission.order_of(&file.path).unwrap_or(file.order_ns), ..file })
        };
        // A new file under the name of a kept one waits until that is delivered.
        let is_new = |(floor, known): &mut (Option<Floor>, LedgerDigests), file: &[u8], meta: &Meta| {
            Ok(!known.covers(file, meta)
                && !unfinished.kept.contains_key(file)
                && is_above(floor.as_ref(), file, meta, folder.mode)?)
        };
        let mut stragglers = Stragglers::new();
        let load = || {
            let (floor, round) = ledger.floor_and_round(folder)?;
            Ok((floor, LedgerDigests::load(ledger, folder.mode, round, |_| true)?))
        };
        let (mut omissions, mut loaded) = list_and_load(
            |found| folder.list_with_rotated(found),
            load,
            |loaded, file, meta| {
                any_undated |= meta.stamp.modified_ns.is_none();
                unfinished.unseen.remove(file);
                if !is_new(loaded, file, &meta)? {
                    Ok(())
                } else if let Some(attachments) = Attachments::of(folder) {
                    let candidates = attachments.candidates((file, meta), |file, meta| is_new(loaded, file, meta))?;
                    candidates.into_iter().try_for_each(&mut push)
                } else if folder.append && changed.len() < MAX_FOLLOWED {
                    changed.push(ChangedFile::new(file, meta));
                    Ok(())
                } else if folder.rules.is_rotated_log(file) {
                    Ok(())
                } else {
                    let file = Candidate::new(file, meta, folder.mode);
                    stragglers.note_listed(&file);
                    push(file)
                }
            },
        )?;
        // Logs are always changing, and have no order among each other.
        if let Some(loaded) = loaded.as_mut().filter(|_| !folder.append) {
            stragglers.find(folder, |file, meta| is_new(loaded, file, meta), &mut push)?;
        }
        *round = loaded.as_ref().map_or(*round, |(_, known)| known.round);
        // A folder with no files may be a share that is not mounted, so it never ages an entry.
        if let Some((_, known)) = loaded.as_ref().filter(|_| omissions.gap.is_none() && omissions.link.is_none()) {
            known.sweep(ledger, folder)?;
        }
        if let Some((_, known)) = loaded.as_ref().filter(|_| !changed.is_empty()) {
            *followed = rotation::follow(folder, ledger, known, changed)?;
            for (file, it) in &*followed {
                let file = Candidate::new(file, it.meta, folder.mode);
                push(Candidate { order_ns: file.order_ns.saturating_sub(it.age), ..file })?;
            }
        }
        unfinished.kept.iter().try_for_each(|(file, meta)| push(Candidate::new(file, *meta, folder.mode)))?;
        mailbox.as_ref().map_or(Ok(()), |mailbox| mailbox.report_lost(folder, &unfinished.unseen))?;
        if any_new && let Some(shown) = ledger.wait(ledger.scope.watermark())? {
            self.watermark = FilePosition::parse(&shown, folder.mode, folder.zone).ok();
        }
        self.saw_files = loaded.is_some();
        if any_undated && folder.mode == Watermark::Modified && folder.after == After::Keep && !folder.append {
            omissions.gap.get_or_insert_with(undated);
        }
        Ok(omissions)
    }

    fn pass_over_all(&self) -> Result<Omissions> {
        let mut txn = Txn::default();
        let omissions = self.folder.list_first(|file, meta| {
            passed_over(&self.folder, file, &meta, FileStatus::Preceded)?.save(file, &mut txn);
            self.ledger.commit_if_large(&mut txn)
        })?;
        txn.put(BEGUN, []);
        // If a loss of power undid this, the next poll would also pass over what has come since.
        self.ledger.wait(self.ledger.scope.commit(txn, Durability::Synced))?;
        Ok(omissions)
    }

    fn refill(&mut self, (listed_at, listed_ns): (Instant, i64)) -> Result<()> {
        let next = std::iter::from_fn(|| self.backlog.pop().transpose()).take(UPCOMING_FILES);
        let next = next.collect::<Result<Vec<Candidate>>>()?;
        if next.is_empty() {
            std::mem::swap(&mut self.upcoming, &mut self.restless);
            return Ok(());
        }
        let entries = self.ledger.entries(next.iter().map(|candidate| &*candidate.path))?;
        for (Candidate { path, meta, .. }, entry) in next.into_iter().zip(entries) {
            // A preview has stored nothing.
            let followed = self.followed.remove(&path);
            let has_only_grown = followed.as_ref().is_some_and(|it| it.has_only_grown);
            let entry = followed.map(|it| it.entry).or(entry);
            // A retry does not wait again for a file that had settled and is still the same.
            let settled = self.unfinished.kept.contains_key(&path)
                || entry.as_ref().is_some_and(|entry| entry.stamp == meta.stamp);
            let waits = !settled && self.folder.rules.marker.is_none();
            let ready_at = if waits { listed_at + self.folder.time_to_settle(&meta, listed_ns) } else { listed_at };
            self.upcoming.push_back(WaitingFile {
                path,
                meta,
                entry,
                ready_at,
                settled: settled || waits,
                waits: 0,
                has_only_grown,
                fetched: None,
            });
        }
        Ok(())
    }

    fn begin_next(&mut self) -> Result<()> {
        self.fetch_ahead();
        let Some(mut next) = self.upcoming.pop_front() else { return Ok(()) };
        if let Some(attachments) = Attachments::of(&self.folder).filter(|_| is_message(&next.path)) {
            let following: Vec<&[u8]> = self.upcoming.iter().map(|it| &*it.path).collect();
            let unread = attachments.unread(&next.path, &following, &self.ledger)?;
            let unread_bytes = unread.iter().map(|(it, _)| it.meta.stamp.size).sum();
            self.finished_bytes += next.meta.stamp.size.saturating_sub(unread_bytes);
            for (it, entry) in unread.into_iter().rev() {
                self.upcoming.push_front(WaitingFile { path: it.path, meta: it.meta, entry, fetched: None, ..next });
            }
            return Ok(());
        }
        match next
            .fetched
            .take()
            .map_or_else(|| next.fetch(&self.folder, self.mailbox.as_ref(), &self.unfinished), Ok)?
        {
            Fetched::NotReady => self.finished_bytes += next.meta.stamp.size,
            Fetched::Changed(meta) => {
                let covered = |entry: &LedgerEntry| entry.covers(&next.path, &meta, self.folder.mode, self.round);
                let admitted = self.folder.rules.refuse_size(meta.stamp.size).is_none()
                    && !next.entry.as_ref().is_some_and(covered);
                if admitted && next.waits < MORE_WAITS && self.restless.len() < RESTLESS_FILES {
                    let ready_at = Instant::now() + self.folder.time_to_settle(&meta, now_ns());
                    let waiting = WaitingFile { meta, ready_at, settled: true, waits: next.waits + 1, ..next };
                    // The files after it would report a gap.
                    match self.folder.numbering {
                        Some(_) => self.upcoming.push_front(waiting),
                        None => self.restless.push_back(waiting),
                    }
                } else {
                    tracing::debug!("{} is still changing, and is left to the next poll", path::text(&next.path));
                }
            }
            Fetched::Ready(content) => {
                let watermark = self.raise_watermark(&next.path, &next.meta);
                let stamp = next.meta.stamp;
                let input = FileInput {
                    content,
                    mailbox: self.mailbox.clone(),
                    ..FileInput::of(&self.folder, &next.path, stamp)
                };
                if let Some(entry) = next.entry.as_mut().filter(|_| next.has_only_grown) {
                    entry.stamp = stamp;
                }
                self.current =
                    Some(Reading::new(input, &next.meta, next.entry, self.round, watermark, self.shared.clone()));
            }
        }
        Ok(())
    }

    /// Fetches the small files that come next on several connections, which hides their round trips.
    fn fetch_ahead(&mut self) {
        if self.concurrency == 1 || self.upcoming.front().is_none_or(|next| next.fetched.is_some()) {
            return;
        }
        let (now, mut bytes) = (Instant::now(), 0);
        let due = self.upcoming.iter().take_while(|next| {
            bytes += next.meta.stamp.size.min(FETCH_AHEAD_BYTES);
            next.ready_at <= now && next.meta.stamp.size <= SMALL_BYTES && bytes <= FETCH_AHEAD_BYTES
        });
        let due: Vec<&WaitingFile> = due.collect();
        let (folder, mailbox, unfinished) = (&*self.folder, self.mailbox.as_ref(), &self.unfinished);
        let fetched = side_by_side(self.concurrency, &due, |it| it.fetch(folder, mailbox, unfinished));
        if fetched.len() >= 4 * self.concurrency && fetched.iter().any(Option::is_none) {
            self.concurrency = 1;
        }
        self.upcoming.iter_mut().zip(fetched).for_each(|(next, fetched)| next.fetched = fetched);
    }

    /// The watermark only shows progress, so neither an old file nor one from the future moves it.
    fn raise_watermark(&mut self, file: &[u8], meta: &Meta) -> Option<String> {
        let position =
            FilePosition::of(file, meta, self.folder.mode).filter(|_| self.folder.mode != Watermark::None)?;
        if !matches!(position, FilePosition::Time(ns) if ns > now_ns() + DAY_NS) {
            self.watermark = self.watermark.take().max(Some(position));
        }
        self.watermark.as_ref().map(FilePosition::to_string)
    }
}

fn undated() -> Error {
    Error::needs_person("the server gives no exact times, so a file that is rewritten with the same size would be missed").with_help(
        "new files are delivered. Have the server allow MDTM, or set after = \"move\" and move the delivered files away. \
         If files never change, set watermark = \"name\" and run `tidepoll watermark reset JOB --to now`",
    )
}
