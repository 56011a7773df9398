//! Files as a sink, exactly-once: staged out of sight, made durable, and published once their intent is stored.
//!
//! The logic is written once over `Volume` and blocks, so this module does no more than run it off the
//! async threads.

mod copy;
mod naming;
mod receipt;
mod shared_folder;
mod spool;
mod stage;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use self::naming::{Namer, StagedNames, Subject};
use self::receipt::Receipt;
use self::stage::{CommitFiles, SinkOptions};
use super::settings::{FileSink, IfExists};
use crate::config::{Context, Raw};
use crate::connector::sink::{Built, ExactlyOnceSink, Readiness, Recovery, Sink, Written};
use crate::error::{Error, Result};
use crate::format::WriteOptions;
use crate::format::settings::{OutputFormat, WriteFormat};
use crate::record::{Batch, PartialCopy};
use crate::state::Txn;
use crate::state::codec::{decode, encode};
use crate::volume::settings::Protocol;
use crate::{blocking, volume};

pub fn build(protocol: Protocol, config: &FileSink, context: &Context) -> Result<Built> {
    let volume = volume::open(protocol, config.place(), context)?;
    let raw = context.raw != Raw::No;
    let options = WriteOptions::new(&if raw { WriteFormat::default() } else { config.write_format() })?;
    let namer = Namer::new(config.file_name.as_deref(), options.extension(), context)?;
    let (max_records, max_bytes) = (config.max_records, config.max_size.map(|size| size.0));
    let one_name = !namer.uses("seq") && (max_records.is_some() || max_bytes.is_some());
    let as_is = "a `raw` file is copied as it is, so this key has no use";
    let conflicts = [
        ("format", raw && config.format.is_some_and(|format| format != OutputFormat::Raw), as_is),
        ("compress", raw && config.compress.is_some(), as_is),
        ("encoding", raw && config.encoding.is_some(), as_is),
        ("xml", raw && !config.xml.namespaces.is_empty(), as_is),
        ("root", raw && config.root.is_some(), as_is),
        ("element", raw && config.element.is_some(), as_is),
        ("max_records", raw && max_records.is_some(), as_is),
        ("max_size", raw && max_bytes.is_some(), as_is),
        ("max_records", max_records == Some(0), "`max_records` must be at least 1"),
        ("max_size", max_bytes == Some(0), "`max_size` must be above 0"),
        (
            "file_name",
            one_name && config.if_exists == Some(IfExists::Replace),
            "each file would replace the one before it: put {seq} in `file_name`",
        ),
        (
            "file_name",
            raw && config.if_exists.is_none() && !namer.uses("seq") && !namer.uses("stem"),
            "each file would replace the one before it: put {stem} or {seq} in `file_name`, or set `if_exists`",
        ),
    ];
    if let Some((key, _, why)) = conflicts.iter().find(|(_, applies, _)| *applies) {
        return Err(Error::setting(key, why));
    }
    let default_name = format!("{}:{}", volume::type_name(protocol), volume::lasting_name(protocol, &*volume, context));
    let (if_exists, compressed) = (config.if_exists, options.is_compressed());
    let settings = Arc::new(SinkOptions { volume, options, namer, if_exists, max_records, max_bytes, compressed });
    let sink = FolderSink { settings, local: protocol == Protocol::Local, work: None };
    Ok(Built { default_name, sink: Sink::ExactlyOnce(Box::new(sink)) })
}

/// The absolute path of a file that a local sink might publish.
pub fn sample_path(config: &FileSink, context: &Context) -> Result<Vec<u8>> {
    let extension =
        WriteOptions::new(&config.write_format()).map_or_else(|_| "bin".into(), |options| options.extension());
    let name = Namer::new(config.file_name.as_deref(), extension, context)?.name(&Subject::Records("a".into()), 1);
    Ok(volume::path::join(volume::open(Protocol::Local, config.place(), context)?.root(), &name))
}

struct FolderSink {
    settings: Arc<SinkOptions>,
    local: bool,
    /// There after `recover`.
    work: Option<Box<CommitFiles>>,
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
            if let Some(receipt) = &intent {
                receipt.publish(&*staging, settings.may_number())?;
            }
            if shared {
                shared_folder::check(&*volume, &names.owner)?;
            }
            let stage = CommitFiles::new(settings, staging, names, intent.as_ref())?;
            stage.staging.discard_stale(stage.copy.as_ref().map(|copy| &*copy.staged))?;
            Ok(stage)
        });
        self.work = Some(Box::new(work.await?));
        Ok(recovery.intent.is_some())
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        let (owned, origin) = (Arc::clone(batch), origin.to_owned());
        let write = move |work: &mut CommitFiles, may_block| work.write(&owned, records, &origin, may_block);
        self.run(|stage| stage.writes_quickly(batch), write).await
    }

    async fn cut(&mut self) -> Result<()> {
        if self.work.is_none() { Ok(()) } else { self.run(CommitFiles::cuts_quickly, |work, _| work.cut()).await }
    }

    fn expect_fragment(&mut self) {
        self.work.iter_mut().for_each(|work| work.fragment = true);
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
        Ok(receipt.as_ref().map(encode))
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        let (may_number, receipt) = (self.settings.may_number(), decode::<Receipt>(receipt)?);
        self.run(|_| false, move |work, _| receipt.publish(&*work.staging, may_number)).await
    }

    async fn abandon(&mut self) {
        let (Some(work), volume, local) = (self.work.take(), Arc::clone(&self.settings.volume), self.local) else {
            return;
        };
        // This frees a full disk at once. A server that has just failed is left to the next `recover`.
        let _ = blocking::run(move || {
            let unprepared = work.into_unprepared();
            unprepared.iter().filter(|_| local).try_for_each(|staged| volume.remove(staged.as_bytes()))
        })
        .await;
    }

    fn rest(&mut self) {
        if let Some(work) = &mut self.work {
            work.fragment = false;
            work.copy.iter_mut().for_each(copy::RawCopy::close);
        }
        self.settings.volume.rest();
    }

    fn partial_copy(&self) -> Option<PartialCopy> {
        self.work.as_ref()?.copy.as_ref().map(copy::RawCopy::partial)
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let volume = Arc::clone(&self.settings.volume);
        blocking::run(move || {
            let mut warnings = Vec::from_iter(volume::warn_of_braces(&*volume, "`file_name` can make such folders"));
            if volume.identity()?.is_none() {
                warnings.push(format!("the folder {} does not exist yet, and will be made", volume.location()));
                return Ok(warnings);
            }
            let probe = format!("{}check-{:08x}", volume::OWN_PREFIX, fastrand::u32(..));
            volume.write(probe.as_bytes(), 0)?.finish()?;
            let visible = volume::expect_visible(&*volume, probe.as_bytes());
            visible.and(volume.remove(probe.as_bytes())).map(|()| warnings)
        })
        .await
    }
}
