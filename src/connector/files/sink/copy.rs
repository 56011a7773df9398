//! The copy of a large `raw` file, which carries on where it stopped after a crash or a dropped link.

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::naming::StagedNames;
use crate::error::{Error, Result};
use crate::record::{FilePart, PartialCopy};
use crate::state::{Durability, Scope, Txn};
use crate::volume::{Upload, Volume};

/// The key of the `Copy` in the sink's scope. It is stale once its staged file has gone.
const KEY: &[u8] = b"copy";

#[derive(Serialize, Deserialize)]
pub struct Copy {
    pub staged: String,
    pub file: Vec<u8>,
    version: u128,
    epoch: u64,
    /// How much of the staged file is durable.
    synced: u64,
    /// The open file, and its length.
    #[serde(skip)]
    upload: Option<(Box<dyn Upload>, u64)>,
}

impl Copy {
    pub fn new(part: &FilePart, names: &mut StagedNames) -> Self {
        let (staged, file) = (names.next(), part.path.clone());
        Self { staged, file, version: part.version, epoch: names.epoch, synced: 0, upload: None }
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
        let mut upload = match self.upload.take() {
            Some((upload, _)) => upload,
            None => self.open(part.offset, volume, state)?,
        };
        upload.write_all(&part.data)?;
        if part.last {
            return upload.finish();
        }
        self.upload = Some((upload, part.offset + part.data.len() as u64));
        Ok(())
    }

    /// Makes all that has been written durable, and stores its length.
    pub fn checkpoint(&mut self, state: &Scope) -> Result<()> {
        let Some((upload, length)) = &mut self.upload else { return Ok(()) };
        upload.sync()?;
        let length = *length;
        self.note(length, state)
    }

    /// Lets go of the file and its connection without waiting. The copy goes on from its last checkpoint.
    pub fn close(&mut self) {
        self.upload = None;
    }

    /// Closes the file, keeping all that it has for the next poll.
    pub fn suspend(&mut self, state: &Scope) -> Result<()> {
        let Some((upload, length)) = self.upload.take() else { return Ok(()) };
        upload.finish()?;
        self.note(length, state)
    }

    fn open(&mut self, offset: u64, volume: &dyn Volume, state: &Scope) -> Result<Box<dyn Upload>> {
        // Writing past the end would leave a hole of zeros.
        if offset > 0 && volume.stat(self.staged.as_bytes())?.is_none_or(|meta| meta.stamp.size < offset) {
            return Err(start_lost());
        }
        if offset < self.synced {
            self.note(offset, state)?;
        }
        volume.write(self.staged.as_bytes(), offset).map_err(|error| {
            // Some servers refuse to go on with an upload. Without the file, the next try starts afresh.
            let refused = offset > 0 && volume.remove(self.staged.as_bytes()).is_ok();
            if refused { Error::outage(format!("{}; the copy starts again", error.message())) } else { error }
        })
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
