//! Files as a sink, exactly-once: staged out of sight, made durable, and published once their intent is stored.
//!
//! The logic is written once over `Volume` and blocks, so this module does no more than run it off the
//! async threads.

mod commit;
mod copy;
mod done_text;
mod empty;
mod ended;
mod file_encoder;
mod folder_fields;
mod hidden_fields;
pub mod name_parts;
mod naming;
mod options;
mod overflow;
mod parquet_columns;
mod partitions;
mod receipt;
mod replacing;
mod shared_folder;
mod spool;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_format::WriteOptions;
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::Txn;
use tidepoll_store::codec::{decode, encode};
use tidepoll_volume as volume;
use tidepoll_volume::settings::{Protocol, VolumeSettings};

use self::commit::CommitFiles;
use self::commit::emptied::LastSnapshot;
use self::name_parts::NamePart;
use self::naming::{Namer, StagedNames};
use self::options::SinkOptions;
use self::receipt::Receipt;
use self::replacing::{Replacing, row_key};
use super::settings::FileSink;
use crate::connector::sink::{
    Built, Emptiable, ExactlyOnceSink, Expected, FolderTarget, Landing, Readiness, Recovery, Sink, Snapshots,
    Wholeness, Written,
};

pub fn build(place: &dyn VolumeSettings, config: &FileSink, context: &Context) -> Result<Built> {
    let (protocol, settings) = (place.protocol(), Arc::new(SinkOptions::new(place, config, context)?));
    let default_name = format!("{}:{}", protocol.type_name(), protocol.lasting_name(&*settings.volume, context));
    let sink =
        FolderSink { settings, local: protocol == Protocol::Local, work: None, outputs: Vec::new(), snapshot: None };
    Ok(Built { default_name, sink: Sink::ExactlyOnce(Box::new(sink)) })
}

/// The absolute path of a file that a local sink might publish.
pub fn sample_path(place: &dyn VolumeSettings, config: &FileSink, context: &Context) -> Result<Vec<u8>> {
    let extension = WriteOptions::new(&config.write_format(context.time_zone))
        .map_or_else(|_| "bin".into(), |options| options.extension());
    let name = Namer::new(config.file_name.as_deref(), extension, context)?.sample();
    Ok(volume::path::join(place.open(context)?.root(), &name))
}

struct FolderSink {
    settings: Arc<SinkOptions>,
    local: bool,
    /// There after `recover`.
    work: Option<Box<CommitFiles>>,
    /// The origin and the name of each file of the commit that was last prepared.
    outputs: Vec<(String, String)>,
    /// Of the commit under way, if it is the snapshot of a source file.
    snapshot: Option<LastSnapshot>,
}

impl FolderSink {
    /// Runs `step` here if it is `quick`, and otherwise on a blocking thread. It is told which.
    async fn run<T: Send + 'static>(
        &mut self,
        quick: impl FnOnce(&CommitFiles) -> bool + Send,
        step: impl FnOnce(&mut CommitFiles, bool) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut work = self.work.take().ok_or_else(|| Error::outage("the sink has not been recovered"))?;
        let (outcome, work) = if quick(&work) {
            (step(&mut work, false), work)
        } else {
            blocking::run(move || Ok((step(&mut work, true), work))).await?
        };
        self.work = Some(work);
        outcome
    }
}

#[async_trait]
impl ExactlyOnceSink for FolderSink {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        let (settings, earlier) = (Arc::clone(&self.settings), self.work.take());
        let (names, shared) =
            (StagedNames::new(recovery.owner, recovery.state), recovery.owner.clustered && self.local);
        let intent: Option<Receipt> = recovery.intent.map(decode).transpose()?;
        let work = blocking::run(move || {
            drop(earlier);
            let volume = Arc::clone(&settings.volume);
            let staging = Arc::clone(&volume).staging(names.owner.clone());
            // The intent comes first, since the marker that a first check leaves would vouch for any folder.
            let is_void = intent.as_ref().map_or(Ok(false), |receipt| staging.is_void(&receipt.files))?;
            let intent = intent.filter(|_| !is_void);
            if let Some(receipt) = &intent {
                receipt.publish(&settings, &*staging)?;
            }
            if shared {
                shared_folder::check(&*volume, &names.owner)?;
            }
            let stage = CommitFiles::new(settings, staging, names, intent.as_ref())?;
            // The files of a void intent stay until the engine has dropped it, since files that are gone count as landed.
            if !is_void {
                stage.staging.discard_stale(stage.copy.as_ref().map(|copy| &*copy.staged))?;
            }
            Ok((stage, intent.is_some()))
        });
        let (work, has_landed) = work.await?;
        self.work = Some(Box::new(work));
        Ok(has_landed)
    }

    fn landing(&self, batch: &Batch) -> Landing {
        let key_fields = row_key(self.settings.replacing, &self.settings.namer, batch).unwrap_or_default().to_vec();
        // A `raw` file is one record, as is a row that has a file of its own, and is never published in part.
        let is_own_file = batch.as_file_part().is_some() || !key_fields.is_empty();
        Landing {
            wholeness: if is_own_file { Wholeness::Parts } else { self.settings.wholeness },
            key_fields,
            counts_records: false,
        }
    }

    fn expect(&mut self, batch: Expected) {
        if let Some(work) = &mut self.work {
            work.fragment |= batch.is_fragment;
        }
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        if self.snapshot.is_none() && !records.is_empty() && self.keeps_snapshot_of_files() {
            self.snapshot = Some(LastSnapshot::of(batch.record(records.start), origin));
        }
        let (owned, origin) = (Arc::clone(batch), origin.to_owned());
        let write = move |work: &mut CommitFiles, may_block| work.write(&owned, records, &origin, may_block);
        self.run(|stage| stage.writes_quickly(batch), write).await
    }

    async fn cut(&mut self) -> Result<()> {
        if self.work.is_none() { Ok(()) } else { self.run(CommitFiles::cuts_quickly, |work, _| work.cut()).await }
    }

    async fn write_none(&mut self, batch: &Batch, _was_filtered: bool) -> Result<()> {
        if let (Some(work), Some(schema)) = (&mut self.work, batch.schema().filter(|_| !batch.is_deletes())) {
            work.described = Some(Arc::clone(schema));
        }
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        self.work.as_ref().map_or(Readiness::Ready, |work| work.readiness())
    }

    async fn prepare(&mut self, _number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        let prepare = |work: &mut CommitFiles, _| {
            let mut changes = Txn::default();
            Ok((work.prepare(&mut changes)?, changes))
        };
        let (receipt, changes) = self.run(|_| false, prepare).await?;
        txn.merge(changes);
        if let Some(snapshot) = self.snapshot.take() {
            snapshot.save(txn);
        }
        let files = receipt.iter().flat_map(|receipt| receipt.origins.iter().zip(&receipt.files));
        self.outputs = files
            .map(|(origin, file)| (origin.clone(), tidepoll_volume::path::text(&file.name).into_owned()))
            .collect();
        Ok(receipt.as_ref().map(encode))
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        let (settings, receipt) = (Arc::clone(&self.settings), decode::<Receipt>(receipt)?);
        self.run(|_| false, move |work, _| receipt.publish(&settings, &*work.staging)).await
    }

    async fn abandon(&mut self) {
        self.snapshot = None;
        let (Some(work), local) = (self.work.take(), self.local) else { return };
        // This frees a full disk at once, and leaves no upload open. Other servers are left to the next `recover`.
        let _ =
            blocking::run(move || if local || work.staging.needs_names() { work.discard_unprepared() } else { Ok(()) })
                .await;
    }

    fn rest(&mut self) {
        if let Some(work) = &mut self.work {
            work.start_next_origin();
            (work.has_just_landed, work.narrowed) = Default::default();
            work.copy.iter_mut().for_each(copy::RawCopy::close);
        }
        self.settings.volume.rest();
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let volume = Arc::clone(&self.settings.volume);
        blocking::run(move || {
            if volume.identity()?.is_none() {
                return Ok(vec![format!("the folder {} does not exist yet, and will be made", volume.location())]);
            }
            let probe = format!("{}check-{:08x}", volume::OWN_PREFIX, fastrand::u32(..));
            volume.write(probe.as_bytes(), 0)?.finish()?;
            let visible = volume::expect_visible(&*volume, probe.as_bytes());
            visible.and(volume.remove(probe.as_bytes())).map(|()| Vec::new())
        })
        .await
    }

    fn as_folder(&mut self) -> Option<&mut dyn FolderTarget> {
        Some(self)
    }

    fn as_emptiable(&mut self) -> Option<&mut dyn Emptiable> {
        Some(self)
    }
}

#[async_trait]
impl Emptiable for FolderSink {
    fn writes_empty(&self) -> bool {
        self.settings.writes_empty()
    }

    async fn write_empty(&mut self) -> Result<()> {
        self.run(|_| false, |work, _| work.write_empty()).await
    }

    fn keeps_snapshot_of_files(&self) -> bool {
        let SinkOptions { replacing, follows_emptied_source, namer, partition_layout, .. } = &*self.settings;
        let knows_its_files = !namer.uses_fields() || partition_layout.is_some();
        *replacing == Replacing::Snapshots && !follows_emptied_source && knows_its_files
    }

    async fn empty_snapshot(&mut self, origin: &str, may_be_routed: bool) -> Result<()> {
        let origin = origin.to_owned();
        self.run(|_| false, move |work, _| work.empty_snapshot(&origin, may_be_routed)).await
    }
}

impl FolderTarget for FolderSink {
    fn snapshots(&self) -> Option<Snapshots> {
        let SinkOptions { replacing, follows_emptied_source, namer, .. } = &*self.settings;
        let of_files = if namer.uses(&NamePart::Stem) { Snapshots::EachFile } else { Snapshots::LatestFile };
        (*replacing == Replacing::Snapshots).then_some(if *follows_emptied_source {
            Snapshots::Polls
        } else {
            of_files
        })
    }

    fn joins_requests(&self) -> bool {
        let SinkOptions { wholeness, replacing, namer, .. } = &*self.settings;
        // A file that is named by a field, as by an order's number, is expected to hold what one request said of it.
        *wholeness == Wholeness::Parts
            && !matches!(replacing, Replacing::Snapshots | Replacing::Versions)
            && !namer.names_file_by_field()
    }

    fn take_outputs(&mut self) -> Vec<(String, String)> {
        std::mem::take(&mut self.outputs)
    }

    fn partial_copy(&self) -> Option<PartialCopy> {
        self.work.as_ref()?.copy.as_ref().map(copy::RawCopy::partial)
    }
}
