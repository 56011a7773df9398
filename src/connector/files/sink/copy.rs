//! The copy of a large `raw` file, which carries on where it stopped after a crash or a dropped link.
//!
//! A resumed upload is read back where it joins the earlier one, since servers misplace it without a word.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{FilePart, PartialCopy};
use tidepoll_store::{Durability, Scope, Txn};
use tidepoll_volume::{Access, Upload, Volume};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_64;

use super::naming::StagedNames;

/// The key of the `RawCopy` in the sink's scope. It is stale once its staged file has gone.
const KEY: &[u8] = b"copy";

#[derive(Serialize, Deserialize)]
pub struct RawCopy {
    pub staged: String,
    pub file: Vec<u8>,
    version: u128,
    epoch: u64,
    /// How much of the staged file is durable.
    synced: u64,
    /// The open file, and its length.
    #[serde(skip)]
    upload: Option<(Box<dyn Upload>, u64)>,
    /// Where uploads were resumed, until that has been checked.
    #[serde(default)]
    joints: Vec<Joint>,
    /// While the open upload is a resumed one: the staged file's size before it.
    #[serde(skip)]
    size_before: Option<u64>,
    /// Counts only until the staged file has been made.
    #[serde(skip)]
    access: Access,
}

/// How much is read back on each side of the place where an upload was resumed.
const JOINT_BYTES: u64 = 4096;

/// A stretch of the staged file, and the hash of what it must hold.
#[derive(Serialize, Deserialize)]
struct Joint {
    range: Range<u64>,
    hash: u64,
}

impl RawCopy {
    pub fn new(part: &FilePart, names: &mut StagedNames, access: Access) -> Self {
        let (staged, file) = (names.next(), part.path.clone());
        Self {
            staged,
            file,
            version: part.version,
            epoch: names.owner.epoch,
            synced: 0,
            upload: None,
            joints: Vec::new(),
            size_before: None,
            access,
        }
    }

    /// What an earlier poll left. Another epoch's copy is not adopted, since its owner may still be writing.
    pub fn recover(volume: &dyn Volume, state: &Scope, epoch: u64) -> Result<Option<Self>> {
        let stored = Handle::current().block_on(state.load::<Self>(KEY))?;
        let Some(copy) = stored.filter(|copy| copy.epoch == epoch) else { return Ok(None) };
        // FTP cannot sync, so the server may hold less than was sent.
        let size = volume.stat(copy.staged.as_bytes())?.map(|meta| meta.stamp.size);
        Ok(size.map(|size| Self { synced: copy.synced.min(size), ..copy }))
    }

    pub fn partial(&self) -> PartialCopy {
        PartialCopy { version: self.version, length: self.synced }
    }

    pub fn is_open(&self) -> bool {
        self.upload.is_some()
    }

    pub fn is_continued_by(&self, part: &FilePart) -> bool {
        let fits = self.upload.as_ref().map_or(part.offset <= self.synced, |(_, length)| part.offset == *length);
        part.version == self.version && part.offset > 0 && fits
    }

    /// After the last part, the staged file is whole and durable.
    pub fn write(&mut self, part: &FilePart, volume: &dyn Volume, state: &Scope) -> Result<()> {
        let length = part.offset + part.data.len() as u64;
        let mut upload = match self.upload.take() {
            Some((upload, _)) => upload,
            None => self.open(part, volume, state)?,
        };
        if let Err(error) = upload.write_all(&part.data) {
            drop(upload);
            return Err(self.after_failure(error.into(), volume, state));
        }
        if part.last {
            return self.finish(upload, length..length + 1, volume, state);
        }
        self.upload = Some((upload, length));
        Ok(())
    }

    /// Makes all that has been written durable, and stores its length.
    pub fn checkpoint(&mut self, volume: &dyn Volume, state: &Scope) -> Result<()> {
        let Some((mut upload, length)) = self.upload.take() else { return Ok(()) };
        if let Err(error) = upload.sync() {
            drop(upload);
            return Err(self.after_failure(error, volume, state));
        }
        self.upload = Some((upload, length));
        self.note(length, state)
    }

    /// Lets go of the file and its connection without waiting. The copy goes on from its last checkpoint.
    pub fn close(&mut self) {
        (self.upload, self.size_before) = (None, None);
    }

    /// Closes the file, keeping all that it has for the next poll.
    pub fn suspend(&mut self, volume: &dyn Volume, state: &Scope) -> Result<()> {
        let Some((upload, length)) = self.upload.take() else { return Ok(()) };
        self.finish(upload, length..u64::MAX, volume, state)?;
        self.note(length, state)
    }

    fn open(&mut self, part: &FilePart, volume: &dyn Volume, state: &Scope) -> Result<Box<dyn Upload>> {
        let (staged, offset) = (self.staged.as_bytes(), part.offset);
        if offset > 0 {
            // Writing past the end would leave a hole of zeros.
            let size = volume.stat(staged)?.map(|meta| meta.stamp.size);
            self.size_before = Some(size.filter(|size| *size >= offset).ok_or_else(start_lost)?);
            let start = offset.saturating_sub(JOINT_BYTES);
            let before = volume.read_range(staged, start..offset);
            let mut bytes = before.map_err(|error| self.after_failure(error, volume, state))?.ok_or_else(start_lost)?;
            bytes.extend(part.data.iter().take(JOINT_BYTES as usize));
            self.joints.retain(|joint| joint.range.start < start);
            self.joints.push(Joint { range: start..start + bytes.len() as u64, hash: xxh3_64(&bytes) });
        }
        if offset == 0 {
            return volume.create(self.staged.as_bytes(), &self.access);
        }
        self.note(offset, state)?;
        volume.write(self.staged.as_bytes(), offset).map_err(|error| self.after_failure(error, volume, state))
    }

    /// `sizes` are those that the staged file may then have.
    fn finish(&mut self, upload: Box<dyn Upload>, sizes: Range<u64>, volume: &dyn Volume, state: &Scope) -> Result<()> {
        upload.finish().map_err(|error| self.after_failure(error, volume, state))?;
        self.size_before = None;
        let (staged, joints) = (self.staged.as_bytes(), std::mem::take(&mut self.joints));
        let mut is_sound = joints.is_empty() || volume.stat(staged)?.is_some_and(|it| sizes.contains(&it.stamp.size));
        for Joint { range, hash } in joints.into_iter().filter(|joint| joint.range.end <= sizes.start) {
            is_sound = is_sound && volume.read_range(staged, range)?.is_some_and(|bytes| xxh3_64(&bytes) == hash);
        }
        if is_sound {
            return Ok(());
        }
        Err(self.give_up(Error::outage("the server did not put a resumed upload where it belongs"), volume, state))
    }

    /// A server that answers, and yet has taken nothing of a resumed upload, would refuse the next one too.
    fn after_failure(&mut self, error: Error, volume: &dyn Volume, state: &Scope) -> Error {
        let Some(size_before) = self.size_before.take() else { return error };
        match volume.stat(self.staged.as_bytes()) {
            Ok(now) if now.is_none_or(|now| now.stamp.size <= size_before) => self.give_up(error, volume, state),
            _ => error,
        }
    }

    fn give_up(&mut self, error: Error, volume: &dyn Volume, state: &Scope) -> Error {
        let mut txn = Txn::default();
        txn.delete(KEY);
        if let Err(error) = Handle::current().block_on(state.commit(txn, Durability::Synced)) {
            return error;
        }
        // The next recovery discards it otherwise.
        let _ = volume.remove(self.staged.as_bytes());
        Error::outage(format!("{}; the copy starts again", error.message()))
    }

    fn note(&mut self, synced: u64, state: &Scope) -> Result<()> {
        self.synced = synced;
        let mut txn = Txn::default();
        txn.save(KEY, self);
        Handle::current().block_on(state.commit(txn, Durability::Logged))
    }
}

pub fn start_lost() -> Error {
    Error::outage("the start of an unfinished copy is no longer there, so the copy starts again")
}
