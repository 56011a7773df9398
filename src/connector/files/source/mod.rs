//! Files as a source: each one once, and only when it is whole.
//!
//! The ledger decides what is new; the watermark only shows progress. The logic is written once over
//! `Volume` and blocks, so this module does no more than run it off the async threads.

mod admission;
mod afresh;
mod attachment_cleanup;
mod attachment_control;
mod attachments;
mod backfill;
mod backlog;
mod bad_share;
mod check;
mod cleanup;
mod control;
mod duplicates;
mod folder;
mod input;
mod ledger;
mod log_names;
mod mailbox;
mod move_target;
mod numbering;
mod overlap;
mod poll;
mod position;
mod proof;
mod reading;
mod rotation;
mod rules;
mod sample;
mod sequence;
mod skim;
mod stragglers;
mod temporary;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_record::PartialCopy;
use tidepoll_store::{KeyRange, Scope, Txn};
use tidepoll_volume as volume;
use tidepoll_volume::settings::VolumeSettings;
use tokio::sync::Notify;

use self::attachments::Attachments;
use self::bad_share::BadShare;
use self::folder::{Folder, Omissions};
use self::ledger::Ledger;
use self::poll::{FolderPoll, PollStep};
pub use self::sequence::GAP_ALLOWANCES;
use self::watch::Watch;
use super::settings::{After, FileSource, Watermark};
use crate::connector::ranged::{Ranged, Versions, WatermarkRange};
use crate::connector::source::{Afresh, Amount, Explanation, MaxBad, Operable, Read, ResetTo, Source};

pub fn build(place: &dyn VolumeSettings, config: &FileSource, context: &Context) -> Result<Box<dyn Operable>> {
    Ok(Box::new(source_of(Folder::new(place, config, context)?, place, config, context)))
}

pub fn ranged(
    place: &dyn VolumeSettings,
    config: &FileSource,
    context: &Context,
    range: WatermarkRange,
) -> Result<Box<dyn Ranged>> {
    let (mut folder, mut live) = (Folder::new(place, config, context)?, Folder::new(place, config, context)?);
    live.volume = Arc::clone(&folder.volume);
    backfill::narrow(&mut folder, Arc::new(live), &range, context)?;
    Ok(Box::new(source_of(folder, place, config, context)))
}

fn source_of(folder: Folder, place: &dyn VolumeSettings, config: &FileSource, context: &Context) -> FolderSource {
    let folder = Arc::new(folder);
    let order = match config.watermark {
        Watermark::Modified => "by modification time",
        Watermark::Created => "by creation time",
        Watermark::Name => "by name",
        Watermark::None => "on every poll",
    };
    FolderSource {
        fingerprint: format!("files in {} {order}", place.protocol().lasting_name(&*folder.volume, context)),
        folder,
        watched: config.watch,
        recursive: config.recursive,
        max_bad: None,
        watch: None,
        state: None,
        poll: None,
        step: PollStep::default(),
        may_have_notice: true,
    }
}

/// Whether a local source would take the file at this absolute path.
pub fn would_take(place: &dyn VolumeSettings, config: &FileSource, context: &Context, file: &[u8]) -> Result<bool> {
    let folder = Folder::new(place, config, context)?;
    let inside = volume::path::strip_folder(file, folder.volume.root());
    Ok(folder.rules.marker.is_none() && inside.is_some_and(|file| folder.rules.refuse_path(file).is_none()))
}

struct FolderSource {
    folder: Arc<Folder>,
    fingerprint: String,
    watched: bool,
    recursive: bool,
    max_bad: Option<Arc<Mutex<MaxBad>>>,
    watch: Option<Arc<Mutex<Watch>>>,
    state: Option<Scope>,
    /// Away while a step runs, and lost with it if the read is dropped.
    poll: Option<Box<FolderPoll>>,
    step: PollStep,
    /// Spares an idle poll the request that would clear a notice.
    may_have_notice: bool,
}

impl FolderSource {
    async fn take_step(&mut self) -> Result<()> {
        let mut poll = self.poll.take().ok_or_else(|| Error::outage("the poll was interrupted"))?;
        let watch = self.watch.clone().filter(|_| self.step.fraction_read.is_none());
        let is_brief = self.folder.local && !poll.has_listed();
        let work = move || {
            watch.inspect(|watch| watch.lock().arm());
            let step = poll.step();
            Ok((Some(poll), step))
        };
        (self.poll, self.step) = if is_brief { blocking::run_brief(work).await } else { blocking::run(work).await }?;

        let notice = self.step.notice.take().filter(|notice| notice.is_some() || self.may_have_notice);
        if let (Some(notice), Some(state)) = (notice, &self.state) {
            self.may_have_notice = true;
            if state.set_notice("listing", notice.as_deref()).await? {
                notice.as_ref().inspect(|notice| tracing::warn!("{notice}"));
            }
            self.may_have_notice = notice.is_some();
        }
        Ok(())
    }

    async fn with_ledger<T: Send + 'static>(
        &mut self,
        state: &Scope,
        work: impl FnOnce(&Arc<Folder>, &Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (folder, ledger) = (Arc::clone(&self.folder), Ledger::new(state));
        blocking::run(move || work(&folder, &ledger)).await
    }
}

#[async_trait]
impl Source for FolderSource {
    fn fingerprint(&self) -> Option<String> {
        Some(self.fingerprint.clone())
    }

    fn set_max_bad(&mut self, max_bad: MaxBad) -> Result<()> {
        self.max_bad = Some(Arc::new(Mutex::new(max_bad)));
        Ok(())
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        if self.watched {
            let watch = Arc::new(Mutex::new(Watch::new(Arc::clone(&self.folder), self.recursive, wake)));
            self.watch = Some(Arc::clone(&watch));
            // The first poll may be far off.
            tokio::task::spawn_blocking(move || watch.lock().arm());
        }
    }

    async fn open(&mut self, state: &Scope, partial: Option<PartialCopy>) -> Result<()> {
        self.folder.begin(Some(state));
        let bad_share = self.max_bad.as_ref().map(BadShare::new);
        self.poll = Some(Box::new(FolderPoll::new(Arc::clone(&self.folder), Ledger::new(state), partial, bad_share)));
        (self.state, self.step) = (Some(state.clone()), PollStep::default());
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        loop {
            if let Some(read) = self.step.reads.pop_front() {
                return Ok(read);
            }
            if let Some(failure) = self.step.failure.take() {
                return Err(failure);
            }
            if let Some(until) = self.step.pause_until.take() {
                tokio::time::sleep(until.saturating_duration_since(std::time::Instant::now())).await;
            }
            self.take_step().await?;
        }
    }

    async fn release(&mut self) -> Result<()> {
        let removes = self.folder.after != After::Keep || self.folder.failed_to.is_some();
        let Some(state) = self.state.clone().filter(|state| removes && !state.is_preview()) else { return Ok(()) };
        let (mut pages, mut refusal) = (state.pages(KeyRange::prefix(cleanup::PENDING)), None);
        while let Some(page) = pages.next().await? {
            let carry_out = |folder: &Arc<Folder>, ledger: &Ledger| match Attachments::of(folder) {
                Some(attachments) => attachment_cleanup::carry_out(attachments, ledger, page),
                None => cleanup::carry_out(folder, ledger, page),
            };
            match self.with_ledger(&state, carry_out).await {
                // A server may allow only the connection that a download is using, so this can wait.
                Err(error)
                    if error.class() == Class::Outage && self.poll.as_ref().is_some_and(|it| it.is_reading()) =>
                {
                    break;
                }
                Err(error) if error.class() == Class::NeedsPerson => refusal = refusal.or(Some(error)),
                outcome => outcome?,
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    async fn close(&mut self, _failure: Option<&Error>) {
        if let Some(poll) = self.poll.take().filter(|poll| poll.is_reading()) {
            tokio::task::spawn_blocking(move || drop(poll));
        }
        (self.state, self.step) = (None, PollStep::default());
        self.folder.volume.rest();
    }

    async fn read_afresh(&mut self, state: &Scope, item: &str) -> Result<Afresh> {
        let item = item.to_owned();
        self.folder.begin(Some(&state.preview()));
        let read = self.with_ledger(state, move |folder, ledger| afresh::read(folder, ledger, &item)).await;
        self.folder.volume.rest();
        read
    }

    fn fraction_read(&self) -> Option<f64> {
        self.step.fraction_read
    }
}

#[async_trait]
impl Operable for FolderSource {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        let to = to.clone();
        // A mailbox must name its messages as it will once the state is empty.
        self.folder.begin(None);
        self.with_ledger(state, move |folder, ledger| control::reset(folder, ledger, &to)).await
    }

    async fn count_after(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        let to = to.clone();
        self.folder.begin(Some(&state.preview()));
        let count = self.with_ledger(state, move |folder, ledger| control::count_after(folder, ledger, &to)).await?;
        Ok(Some(Amount { count, unit: if Attachments::of(&self.folder).is_some() { "messages" } else { "files" } }))
    }

    async fn full_name(&mut self, state: &Scope, item: &str) -> Result<String> {
        let item = item.to_owned();
        self.folder.begin(Some(&state.preview()));
        self.with_ledger(state, move |folder, ledger| match Attachments::of(folder) {
            Some(attachments) => attachment_control::full_path(attachments, ledger, &item),
            None => Ok(item),
        })
        .await
    }

    async fn explain(&mut self, state: &Scope, item: &str) -> Result<Explanation> {
        let item = item.to_owned();
        self.folder.begin(Some(&state.preview()));
        self.with_ledger(state, move |folder, ledger| match Attachments::of(folder) {
            Some(attachments) => attachment_control::explain(attachments, ledger, &item),
            None => control::explain(folder, ledger, &item),
        })
        .await
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let folder = Arc::clone(&self.folder);
        folder.begin(None);
        let usable = move |folder: &Folder| {
            folder
                .list(|file, meta| position::is_above(folder.start_after.as_ref(), file, &meta, folder.mode).map(drop))
        };
        let Omissions { gap, link } = blocking::run(move || usable(&folder)).await?;
        gap.map_or_else(|| Ok(link.into_iter().collect()), Err)
    }
}

#[async_trait]
impl Ranged for FolderSource {
    fn versions(&self) -> Versions {
        let is_moved = self.folder.range.as_ref().is_some_and(|range| range.after() == After::Move);
        if is_moved { Versions::MovedFiles } else { Versions::Files }
    }

    async fn check_range(&mut self) -> Result<()> {
        let folder = Arc::clone(&self.folder);
        folder.begin(None);
        let checked = blocking::run(move || backfill::check(&folder)).await;
        self.folder.volume.rest();
        checked
    }
}
